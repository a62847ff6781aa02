"""Store a character's picture as one memory's value among random ones, and recall it."""

import numpy as np

from memtui.engines import engine_for
from memtui.experiments import setup
from memtui.experiments.pooling import each_ratio
from memtui.experiments.profile import one_target
from memtui.problems.glyphs import GLYPHS, HEIGHT, WIDTH
from memtui.progress import Progress, silent
from memtui.results import Recalled
from memtui.settings import Settings


def recall_character(settings: Settings, character: str, progress: Progress = silent) -> Recalled:
    settings = settings.but(value_dim=WIDTH * HEIGHT, queries=1)
    ink = np.ravel(GLYPHS[character])
    # Centred and of unit length, like the random values that it is stored among.
    length = np.linalg.norm(ink - ink.mean())
    value = (ink - ink.mean()) / length
    bank = setup.bank(settings, 0)
    probe = setup.probe(settings, 0, bank.keys, np.array([one_target(settings)]))
    [readout] = engine_for(settings).read(settings, bank, probe, [settings.memories], progress)
    # The target's weight only sets the brightness, so it is divided out.
    recalled = readout.recall(value[None])[0] / (readout.signal[0] or 1e-150)
    pixels = (recalled * length + ink.mean()).reshape(HEIGHT, WIDTH)
    [ratio] = each_ratio(np.abs(readout.signal), readout.noise())
    return Recalled(settings.store, tuple(map(tuple, pixels.tolist())), float(ratio))
