from types import SimpleNamespace

import pytest

from memtui.commands.heads.head_report import length_limit


@pytest.mark.parametrize(
    ("copied", "sentence"),
    [
        ((0.9, 0.8, 0.6), "holds to 400 tokens, the longest tried"),
        (
            (0.9, 0.8, 0.2),
            "between 200 and 400 tokens, where the share that the model copies falls",
        ),
        ((0.3, 0.9, 0.2), "between 200 and 400"),
        ((0.4, 0.3, 0.2), "under half of the tokens even at 100"),
    ],
)
def test_it_says_where_recall_gives_out(copied, sentence):
    runs = [
        [SimpleNamespace(tokens=tokens, run=SimpleNamespace(copy_accuracy=share))]
        for tokens, share in zip((100, 200, 400), copied, strict=True)
    ]
    assert sentence in length_limit(runs)
