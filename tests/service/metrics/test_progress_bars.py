import pytest

from trainshed.service.metrics.progress_bars import read_bar


def folds(first, second):
    before, after = read_bar(first), read_bar(second)
    return bool(before and after and before.is_unfinished and before.label == after.label)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("fit: 100%|####| 4999/5000 [00:09<00:01]", "fit: 100%|####| 5000/5000 [00:09<00:00]"),
        ("Epoch 2:  9%|# | 9/99 [00:01<00:09]", "Epoch 2: 10%|# | 10/99 [00:01<00:09]"),
        (" 1/99 [............] - loss: 2.3", "99/99 [============] - loss: 0.4"),
        ("10/99 ━━━━━━━━━━━━ 1s - loss: 2.3", "11/99 ━━━━━━━━━━━━ 1s - loss: 2.2"),
        ("copying [###       ] 30%", "copying [####      ] 40%"),
        ("copying [===>      ]", "copying [=====>    ]"),
        ("7it [00:01, 7.0it/s]", "15it [00:02, 7.0it/s]"),
    ],
)
def test_the_states_of_one_bar_fold(first, second):
    assert folds(first, second)


@pytest.mark.parametrize(
    "line",
    [
        "Epoch N/5 [====================] loss: 0.N",
        "Epoch N/5 [====>...............] loss: 0.N",
        "Step N/5 [====================] loss: 0.N",
        "[----------] fold N: accuracy 0.N",
        "[----------] fold N/3: accuracy 0.N",
        "99/99 ━━━━━━━━━━━━ 1s - loss: 0.N",
        "100%|####| 50/50 [00:09<00:00, loss=0.N]",
    ],
)
def test_separate_results_do_not_fold(line):
    assert not folds(line.replace("N", "1"), line.replace("N", "2"))
