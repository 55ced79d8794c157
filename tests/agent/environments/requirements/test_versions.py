"""A job's log states the versions that its script really gets."""

from support.wheels import make_venv, make_wheel, offline_variables

IMAGE = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"


def test_the_versions_are_those_after_the_requirements(shed, tmp_path):
    wheels = tmp_path / "wheels"
    make_wheel(wheels, "scikit-learn", "1.4.0", requires=["extra"])
    make_wheel(wheels, "extra", "3.0")
    python = make_venv(tmp_path / "venv", make_wheel(wheels, "scikit-learn", "1.9.1"))
    options = {"interpreter": python, "own_python": True, "environment": offline_variables(wheels)}
    image = {"TrainingImage": IMAGE, "TrainingInputMode": "File"}

    for _ in ("installs", "reuses the layer"):
        name = shed.run(
            "", {"requirements.txt": "scikit-learn==1.4.0"}, options, AlgorithmSpecification=image
        )

        log, shown = shed.log(name), shed.cli("show", name, "--json").stdout
        assert "From requirements.txt: scikit-learn 1.4.0 (in place of 1.9.1), extra 3.0." in log
        for text in (log, shown):
            assert text.count("scikit-learn is 1.4.0; the image has 1.2") == 1
            assert "scikit-learn is 1.9.1" not in text
