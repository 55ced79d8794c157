"""`why` says what has changed since a script last worked, and says only its own words of what it has refused."""

import json

from support.fixes import change_settings
from support.keys import invite
from support.pipelines import Pipeline, training
from support.shed import archive, channel, resources, unique

SCRIPT = """
    import json, os
    settings = json.loads(os.environ["SM_HPS"])
    api_key = "{key}"
    print("starting")
    print(1 / settings["{divisor}"])
"""
TOKEN = "a-token-that-nobody-may-see"


def why(shed, name):
    return json.loads(shed.cli("why", name, "--json").stdout)


def test_the_changes_are_listed_and_other_keys_see_no_more_than_describe_shows(shed):
    entry = f"{unique()}.py"
    data = shed.put(f"{unique()}/a.csv", "1").removesuffix("a.csv")
    worked = shed.run(
        SCRIPT.format(key="first-key", divisor="size"),
        entry=entry,
        HyperParameters={"size": "1", "hf_token": "short-1"},
        Environment={"LOGIN": "before"},
        InputDataConfig=[channel("train", data)],
    )
    shed.run("print('another project')", entry=entry)
    shed.put(data.split("/", 3)[3] + "b.csv", "2")
    failed = shed.submit(
        SCRIPT.format(key="second-key", divisor="rate"),
        {"new.py": ""},
        entry=entry,
        HyperParameters={"size": "2", "hf_token": "short-2"},
        Environment={"LOGIN": TOKEN},
        InputDataConfig=[channel("train", data)],
        ResourceConfig=resources(InstanceType="ml.c5.xlarge"),
    )
    shed.wait(failed)

    printed = shed.cli("why", failed).stdout
    assert printed.partition("Changed since ")[2].splitlines()[:-1] == [
        f"{worked}, the last that worked:",
        f"  code {entry} (changed)",
        "    @@ -4 +4 @@",
        "    -api_key = [secret]",
        "    +api_key = [secret]",
        "    @@ -6 +6 @@",
        '    -print(1 / settings["size"])',
        '    +print(1 / settings["rate"])',
        "  code new.py (new)",
        "  hyperparameter hf_token: [secret]",
        "  hyperparameter size: 1 -> 2",
        "  variable LOGIN (changed)",
        "  setting instances: 1 x ml.m5.xlarge -> 1 x ml.c5.xlarge",
        "  data train: b.csv (new)",
    ]
    for flags in ((), ("--read-only",)):
        seen = invite(shed, *flags)[1].connection.call_api("GET", f"/_trainshed/jobs/{failed}/why")[
            "comparison"
        ]
        assert {"part": "code", "text": f"{entry} (changed)", "diff": []} in seen["changes"]
        assert TOKEN not in json.dumps(seen)


def test_a_refusal_is_given_in_our_own_words(shed):
    name = shed.submit("", {"requirements.txt": "# dépendances\n".encode("cp1252")})
    reason = shed.wait(name)["FailureReason"]
    answer = why(shed, name)
    assert (answer["verdict"], answer["sure"], answer["fix"]) == ("cause", True, "")
    assert answer["summary"].endswith("Save it as UTF-8.")
    assert reason.endswith(answer["summary"])
    assert reason.count("Save it as UTF-8.") == 1


def test_a_refused_entry_point_is_not_called_bad_data(shed):
    name = shed.submit(None, entry="missing.py")
    shed.wait(name)
    answer = why(shed, name)
    assert (answer["kind"], answer["fix"]) == ("request_rejected", "")
    assert answer["summary"].startswith("The entry point missing.py is not in the job's code.")


def test_a_notebook_is_not_blamed_on_its_saved_output(shed):
    notebook = json.dumps({"cells": [{"outputs": ["KeyError: 'old'"]}]}, indent=1)
    job = shed.wait(shed.submit(notebook, entry="a.ipynb"))["Trainshed"]
    assert job["diagnosis"]["summary"].startswith("a.ipynb is a notebook.")
    assert any("a.ipynb is a notebook" in notice for notice in job["notices"])


def test_a_pipelines_step_is_told_to_update_the_pipeline(shed):
    script = "import argparse; p = argparse.ArgumentParser(); p.add_argument('--batch-size'); p.parse_args()"
    code = shed.put(f"{unique()}.tar.gz", archive({"t.py": script}))
    arguments = {
        "AlgorithmSpecification": {"TrainingImage": "trainshed", "TrainingInputMode": "File"},
        "HyperParameters": {
            "sagemaker_program": "t.py",
            "sagemaker_submit_directory": code,
            "batch_size": "4",
        },
    }
    pipeline = Pipeline(shed, training("Train", arguments=arguments))
    execution = pipeline.run(status="Failed")
    (step,) = execution.call("ListPipelineExecutionSteps")["PipelineExecutionSteps"]
    fix = why(shed, step["Metadata"]["TrainingJob"]["Arn"])["fix"]
    assert fix.endswith("Then upsert the pipeline and start it again.")
    change_settings(fix, arguments)
    pipeline.update(training("Train", arguments=arguments))
    pipeline.run(status="Succeeded")


def test_the_users_own_rule_has_the_last_word(new_shed):
    shed = new_shed()
    rule = '[[rule]]\nname = "ours"\nmatch = "unrecognized"\nkind = "bad_arguments"\nsummary = "No."\nfix = "Ask Ann."'
    (shed.home / "rules.toml").write_text(rule)
    name = shed.submit("import argparse; argparse.ArgumentParser().parse_args()", HyperParameters={"aa": "1"})
    assert shed.wait(name)["Trainshed"]["diagnosis"]["fix"] == "Ask Ann."
