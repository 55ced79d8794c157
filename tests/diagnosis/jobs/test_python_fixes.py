"""Each test makes a mistake with the Python API, does what the exception says, and sees the job complete."""

import pytest

import trainshed
from support.fixes import change_settings, edit_files, write_files

READS_ROWS = "import os\nopen(os.environ['SM_CHANNEL_TRAIN'] + '/rows.csv')"
WANTS_EPOCHS = (
    "import argparse; p = argparse.ArgumentParser(); p.add_argument('--num-epochs'); p.parse_args()"
)
# The files, and the settings that differ from those of a plain job of src/t.py.
MISTAKES = {
    "script-alone": ({"src/t.py": "import helper", "src/helper.py": ""}, {}),
    "ignored-file": (
        {"src/t.py": "open('a.json')", "src/a.json": "", "src/.gitignore": "a.json"},
        {"estimator": {"entry_point": "t.py", "source_dir": "src"}},
    ),
    "hyperparameter": ({"src/t.py": WANTS_EPOCHS}, {"hyperparameters": {"num_epochs": 1}}),
    "channel-one-level-up": ({"src/t.py": READS_ROWS, "d/2024/rows.csv": "1"}, {"fit": {"train": "d"}}),
}


def fit(settings):
    estimator = trainshed.Estimator(hyperparameters=settings["hyperparameters"], **settings["estimator"])
    estimator.fit(settings["fit"], logs=False)


@pytest.mark.full
@pytest.mark.parametrize("name", MISTAKES)
def test_the_fix_for_a_mistake_works(shed, tmp_path, monkeypatch, name):
    monkeypatch.setenv("TRAINSHED_HOME", str(shed.home))
    monkeypatch.chdir(tmp_path)
    files, mistake = MISTAKES[name]
    write_files(tmp_path, files)
    settings = {"estimator": {"entry_point": "src/t.py"}, "hyperparameters": {}, "fit": {}, **mistake}
    with pytest.raises(trainshed.JobFailed) as raised:
        fit(settings)

    fix = raised.value.diagnosis.fix
    assert fix.endswith("Then submit the job again.")
    edit_files(fix, tmp_path)
    change_settings(fix, settings)
    fit(settings)
