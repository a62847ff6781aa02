from types import SimpleNamespace

import numpy as np
import pytest

from memtui.errors import InputError
from memtui.sources.captures.prompts import Prompt, targets_of


def vocabulary(size=1000, context=None):
    return SimpleNamespace(
        size=size,
        context=context,
        start_and_ordinary_tokens=lambda: (0, np.arange(1, size)),
        encode=lambda text: list(map(ord, text)),
    )


def test_targets_follow_the_rule():
    random, found = np.random.default_rng(0), 0
    for length in [*range(40)] * 10:
        ids, expected = random.integers(5, size=length).tolist(), [-1] * length
        for t in range(length - 1):
            if ids[:t].count(ids[t]) == 1 and ids[(p := ids.index(ids[t])) + 1] == ids[t + 1]:
                expected[t] = p + 1
                found += 1
        assert targets_of(ids).tolist() == expected
    assert found > 100


def test_the_probe_repeats_distinct_tokens():
    ids = Prompt(pairs="5").contexts(vocabulary()).ids[0]
    assert (ids[0], len(set(ids))) == (0, 6)
    assert targets_of(ids).tolist() == [-1] * 6 + [2, 3, 4, 5, -1]
    assert Prompt(pairs=9).contexts(vocabulary()).ids[0][:6].tolist() == ids[:6].tolist()
    assert Prompt(pairs=5, seed=1).contexts(vocabulary()).ids[0].tolist() != ids.tolist()


@pytest.mark.parametrize(
    ("size", "context", "length"), [(999, None, 401), (999, 64, 63), (9, 64, 17)]
)
def test_the_default_probe_fits_the_model(size, context, length):
    assert len(Prompt().contexts(vocabulary(size, context)).ids[0]) == length


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_read_alike_however_they_were_saved(tmp_path, encoding, newline):
    (path := tmp_path / "input").write_text(" 7\t8\n9\n", encoding, newline=newline)
    assert Prompt(ids=path).contexts(vocabulary()).ids[0].tolist() == [7, 8, 9]
    assert bytes(Prompt(text=str(path)).contexts(vocabulary()).ids[0].tolist()) == b" 7\t8\n9\n"


def test_tokens_keeps_the_first():
    prompt = Prompt(ids=np.array([4, 5, 6, 5000]), tokens=2)
    assert prompt.contexts(vocabulary(context=2)).ids[0].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"pairs": 1}, "pairs must be a whole number from 2"),
        ({"pairs": 4}, "context of 8 tokens; give at most --pairs 3"),
        ({"seed": -1}, "seed must be"),
        ({"pairs": 3, "ids": [1]}, "pairs and ids are different inputs"),
        ({"tokens": 5}, "give pairs"),
        ({"text": 5}, "text must be a file's path"),
        ({"text": "no-such-file"}, "cannot read 'no-such-file'"),
        ({"ids": [[1, 2]]}, "one list of whole numbers"),
        ({"ids": [1.5]}, "one list of whole numbers"),
        ({"ids": []}, "no tokens"),
        ({"ids": [1, 1000]}, "id 1000, at position 1, is outside"),
        ({"ids": [-1]}, "id -1"),
        ({"ids": range(9)}, "--tokens 8"),
    ],
)
def test_bad_prompts(options, complaint):
    with pytest.raises(InputError, match=complaint):
        Prompt(**options).contexts(vocabulary(context=8)).ids[0]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b" \n", "is empty"),
        (b"caf\xe9", "not UTF-8"),
        (b"1\0002\0", "not UTF-8"),
        (b"1 b", "'b' in"),
    ],
)
def test_bad_files(tmp_path, content, complaint):
    (path := tmp_path / "input").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        Prompt(ids=path).contexts(vocabulary()).ids[0]


@pytest.mark.parametrize("kind", ["text", "ids"])
def test_only_the_start_of_a_large_file_is_read(tmp_path, kind):
    (path := tmp_path / "input").write_bytes(b"123 " * 100_000 + b"\xff")
    [ids] = Prompt(tokens="1k", **{kind: path}).contexts(vocabulary()).ids
    assert ids.tolist() == ([123] * 1024 if kind == "ids" else list(b"123 " * 256))
    with pytest.raises(InputError, match="longer than the context of 64 tokens"):
        Prompt(**{kind: path}).contexts(vocabulary(context=64))
