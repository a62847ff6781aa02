"""Store a character's picture as one memory's value among random ones, and recall it."""

import numpy as np

from memtui.experiments.profile import one_target
from memtui.experiments.ratio import draw_of
from memtui.experiments.settings import Settings
from memtui.problems.glyphs import GLYPHS, HEIGHT, WIDTH
from memtui.progress import Progress, silent
from memtui.results import Recalled


def recall_character(settings: Settings, character: str, progress: Progress = silent) -> Recalled:
    settings = settings.but(value_dim=WIDTH * HEIGHT, queries=1)
    ink = np.ravel(GLYPHS[character])
    # Centred and of unit length, like the random values that it is stored among.
    length = np.linalg.norm(ink - ink.mean())
    value = (ink - ink.mean()) / length
    problem = draw_of(settings, 0).problem(np.array([one_target(settings)]))
    recall = settings.store.recall(problem, settings.sampling.threads, progress)
    # The target's weight only sets the brightness, so it is divided out.
    recalled = recall.outputs(value[None])[0] / (recall.weight[0] or 1e-150)
    pixels = np.nan_to_num(recalled * length + ink.mean()).reshape(HEIGHT, WIDTH)
    return Recalled(
        settings.store.name, tuple(map(tuple, pixels.tolist())), float(recall.ratios[0])
    )
