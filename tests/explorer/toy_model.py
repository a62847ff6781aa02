"""Captures with planted heads, and a stand-in for a model that makes them."""

import dataclasses

import numpy as np
import pytest

import memtui.commands.cache.answer
import memtui.commands.heads.answer  # noqa: F401 - or they would keep the stand-in for good
from memtui.sources.captures.capture import Capture, Layer
from memtui.sources.captures.file import saving
from memtui.sources.captures.source import CaptureSource
from memtui.sources.models import opening

STRENGTHS = {(1, 2): 1.0, (2, 0): 0.55}  # how much of its target's key a head's query holds


def planted(pairs=40, layers=3, heads=4, labels=None, **settings):
    """The probe's shape. Heads 1.2 and 2.0 aim at their targets, and the others at nothing."""
    rng, length, dim = np.random.default_rng(0), 2 * pairs + 1, 16
    targets = np.full(length, -1)
    targets[pairs + 1 : -1] = np.arange(2, pairs + 1)
    made = {}
    for number in range(layers):
        keys, values = rng.standard_normal((2, heads // 2, length, dim), np.float32)
        keys *= 4 / np.linalg.norm(keys, axis=2, keepdims=True)
        queries = 0.5 * rng.standard_normal((heads, length, dim), np.float32)
        for (layer, head), strength in STRENGTHS.items():
            if layer == number:
                queries[head] += 3 * strength * keys[head // 2][targets]
        made[number] = Layer(number, queries, keys, values, 0.25, **settings)
    words = labels or [f" w{n}" for n in range(pairs)]
    words = [words[n % len(words)] for n in range(pairs)]
    labels, positions = ["<s>", *words, *words], np.arange(length)
    return Capture(
        "toy", length, positions, targets, tuple(made), made.get, None, labels, pairs, 0.9
    )


def saved(capture, path):
    with saving(path) as writer:
        for number in capture.layers:
            writer.add(capture, capture.layer(number))
        writer.finish(capture)
    return str(path)


@dataclasses.dataclass(eq=False)
class ToyModel(CaptureSource):
    name = "toy"
    is_model = True
    context: int = 101
    before_running: object = lambda prompt: None

    def check(self, prompt, needs_targets=True):
        pass

    def _run(self, prompt, visit, progress, holds=()):
        self.before_running(prompt)
        capture = planted(prompt.pairs or 40)
        for number in capture.layers if visit else ():
            visit(capture, capture.layer(number), progress)
        yield capture


@pytest.fixture
def toy_model(monkeypatch):
    """What the explorer opens, whatever model is named."""
    toy, find = ToyModel(), opening.find_source
    monkeypatch.setattr(opening, "open_source", lambda *_: toy)
    monkeypatch.setattr(
        opening, "find_source", lambda given, *_: toy if isinstance(given, str) else find(given)
    )
    return toy
