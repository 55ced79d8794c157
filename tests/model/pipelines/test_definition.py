import json

from trainshed.model.pipelines.definition import parse_definition


def test_a_definition_saved_on_windows_reads_the_same():
    steps = [{"Name": "Stop", "Type": "Fail", "Arguments": {"ErrorMessage": "too high"}}]
    text = json.dumps({"Version": "2020-12-01", "Steps": steps}, indent=2)

    saved = parse_definition("\ufeff" + text.replace("\n", "\r\n"))

    assert list(saved.steps) == ["Stop"]
    assert saved.steps == parse_definition(text).steps
