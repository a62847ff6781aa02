"""Store a character's picture as one memory's value among random ones, and recall it."""

import numpy as np

from memtui.core.number_formats import UNROUNDED
from memtui.core.recall import Recall
from memtui.core.rounding import rounded
from memtui.core.rows import Stored
from memtui.experiments.profile import one_target
from memtui.experiments.ratio import draw_of
from memtui.experiments.settings import Settings
from memtui.progress import Progress, silent
from memtui.results import Recalled
from memtui.sources.pictures import GLYPHS, Picture

_LEAST_PADDED = 64  # every format and rotation takes a power of two from here on


def recall_character(
    settings: Settings, character: str | Picture, progress: Progress = silent
) -> Recalled:
    picture = np.array(GLYPHS[character] if isinstance(character, str) else character)
    name, size = settings.recipe.value_format, picture.size
    width = size if name == UNROUNDED else max(_LEAST_PADDED, 1 << (size - 1).bit_length())
    settings = settings.but(value_dim=width, queries=1)
    ink = picture.ravel()
    # Centred and of unit length, like the random values that it is stored among.
    length = np.linalg.norm(ink - ink.mean())
    value = np.pad((ink - ink.mean()) / length, (0, width - size))[None]
    problem = draw_of(settings, 0).problem(np.array([one_target(settings)]))
    recall = settings.store.recall(
        problem.but(true_values=None), settings.sampling.threads, progress
    )
    if problem.true_values:  # it is the picture that is rounded, not the drawn value in its place
        assert recall.others is not None
        alone = problem.but(values=Stored(value), true_values=None, targets=np.array([0]))
        alone = rounded(alone, UNROUNDED, name, settings.recipe.rotate)
        recall = Recall.of(alone, recall.weight, recall.others, recall.log_scale)
    # The target's weight only sets the brightness, so it is divided out.
    recalled = recall.outputs(value)[0, :size] / (recall.weight[0] or 1e-150)
    pixels = np.nan_to_num(recalled * length + ink.mean()).reshape(picture.shape)
    return Recalled(
        settings.store.name, tuple(map(tuple, pixels.tolist())), float(recall.ratios[0])
    )
