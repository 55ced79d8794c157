"""The image's checks of hyperparameters, the choice of the device, and the metrics that the image adds."""

import pytest

pytestmark = pytest.mark.xdist_group("xgboost worker")


@pytest.mark.parametrize(
    ("given", "tag", "expected"),
    [
        (
            {"max_dept": "3"},
            "1.7-1",
            "found: max_dept. Fix: Leave it out, or write max_depth",
        ),
        ({"silent": "0"}, "1.2-1", "Extraneous hyperparameter found: silent"),
        ({"_kfold": "3"}, "1.2-1", "name a newer image"),
        ({"learning_rate": "1.5"}, "1.7-1", "learning_rate cannot be '1.5'. Fix: Give a number in [0, 1]"),
        ({"subsample": "0"}, "1.7-1", "a number in (0, 1]"),
        ({"gamma": "nan"}, "1.7-1", "gamma cannot be"),
        ({"max_depth": "3.0"}, "1.7-1", "a whole number of 0 or more"),
        ({"objective": "multi:softmax"}, "1.7-1", "needs num_class"),
        ({"eval_metric": "auc"}, "1.7-1", "auc does not suit"),
        ({"eval_metric": "rmse,rsme"}, "1.7-1", "eval_metric cannot be"),
        ({"monotone_constraints": "(1,0)"}, "1.7-1", "Set tree_method to exact or hist"),
        ({"monotone_constraints": "exit()", "tree_method": "hist"}, "1.7-1", "cannot be 'exit()'"),
        ({"updater": "shotgun"}, "1.7-1", "updater cannot be"),
    ],
)
def test_a_hyperparameter_that_the_image_refuses_is_named(call, given, tag, expected):
    assert expected in call("settings", {"num_round": "1", **given}, tag)


def test_only_num_round_is_required_and_an_old_image_takes_silent(call):
    assert "Missing required hyperparameter: num_round" in call("settings", {})
    given = {"num_round": "1", "silent": "0", "reg_lambda": "2", "sagemaker_estimator_module": '"x"'}
    assert call("settings", given, "1.0-1-cpu-py3") == {"silent": 0, "lambda": 2}


@pytest.mark.parametrize(
    ("method", "gpus", "expected"),
    [
        ("gpu_hist", 0, {"tree_method": "hist"}),
        ("gpu_hist", 1, {"tree_method": "hist", "device": "cuda"}),
        ("auto", 4, {"tree_method": "hist", "device": "cuda"}),
        ("exact", 1, {"tree_method": "exact"}),
    ],
)
def test_the_gpu_is_used_when_the_job_has_one(call, method, gpus, expected):
    assert call("settings", {"num_round": "1", "tree_method": method}, gpus=gpus) == expected


@pytest.mark.parametrize("metric", ["error@0.5", "error@0.70", "error@0.7"])
def test_early_stopping_finds_a_metric_that_xgboost_prints_in_another_form(call, metric):
    assert call("rounds_until_stopped", metric) == 1


def test_the_added_metrics_are_scikit_learns(call):
    """The fourth class is in neither list, and the third is only predicted."""
    scores = call("added_metrics", [0, 0, 0, 1, 1], [0, 0, 1, 1, 2], classes=4)
    assert scores == pytest.approx(
        {
            **dict.fromkeys(["accuracy", "precision_micro", "recall_micro"], 3 / 5),
            **dict.fromkeys(["f1", "f1_macro"], (4 / 5 + 1 / 2 + 0) / 3),
            **dict.fromkeys(["f1_binary", "precision", "recall"], 1 / 2),
            "balanced_accuracy": (2 / 3 + 1 / 2) / 2,
            "precision_macro": (1 + 1 / 2 + 0) / 3,
            "recall_macro": (2 / 3 + 1 / 2 + 0) / 3,
            "mae": 2 / 5,
            "mse": 2 / 5,
            "rmse": (2 / 5) ** 0.5,
            "r2": 1 - 2 / 1.2,
        }
    )
