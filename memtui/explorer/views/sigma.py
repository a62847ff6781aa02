"""The Recall view's picture of σ, drawn over the scores that the other memories get."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from memtui.core import words
from memtui.core.chart import Axis, Backdrop, Curves, Legend, Mark, Series, theory_key
from memtui.core.rows import Array
from memtui.core.words import DIM, TARGET
from memtui.experiments.settings import Settings, next_store
from memtui.explorer.jobs import AnyJob, Job, job
from memtui.explorer.layout import ROOMY, Box, Pane
from memtui.explorer.panes import chart_pane, text_pane, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views.base import Saying
from memtui.explorer.views.kinds import CurvesView
from memtui.progress import Progress
from memtui.stores.families import colour_of

_TITLE = "σ: each score (across) gets a weight (up)"
_EDGES = np.linspace(-1, 1, 401)
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2
_MOST_KEYS, _QUERIES, _CROWD_HEIGHT = 2048, 64, 0.4
_EXPLANATION = {
    "The picture": (
        "Across is a memory's score: the cosine between its key and the query. The grey hill counts"
        " the scores of the other memories, which crowd around 0. The target's score, ◉, is far to"
        " the right. The line is σ, which turns each score into that memory's weight in the recall."
    ),
    "Why σ matters": (
        "Interference is the sum of the other memories, each times its weight. A linear store"
        " passes every score on, so the whole crowd interferes. A ReLU gives the negative half no"
        " weight at all. A square, a bias or an exponential flattens the line over the crowd, while"
        " the target keeps its weight of 1."
    ),
    "Try next": (
        "Press s for the next store, or change the bias or β. Press = to type a σ of your own, and"
        " d to widen the crowd with narrower keys."
    ),
}


@job
def _count_scores(_: Progress, settings: Settings) -> Array:
    """Return a histogram of some queries' scores with the keys that are not their targets."""
    from memtui.experiments.trials import draw_of
    from memtui_kernels.product import product

    problem = draw_of(settings, 0).problem(np.arange(min(settings.memories, _QUERIES)), False)
    scores = product(problem.queries, problem.keys.read(0, settings.memories).T)
    others = scores[np.arange(len(scores))[:, None] != np.arange(settings.memories)]
    return np.histogram(others.clip(-1, 1), _EDGES)[0]


def _relative_weights(settings: Settings, scores: Array) -> Array | None:
    """Return σ(scores) / σ(the target's score), or None if the target gets no weight."""
    sigma = settings.store.score_to_weight(settings.memories, settings.key_dim)
    assert sigma
    found = sigma(np.append(scores, settings.recipe.similarity))
    with np.errstate(all="ignore"):
        relative = np.exp((found - found[-1]).clip(max=60)) if sigma.in_logs else found / found[-1]
    return relative[:-1] if np.isfinite(relative).all() else None


class SigmaView(CurvesView):
    summary = "σ, over the scores of the other memories"
    explanation = "σ: why a nonlinearity helps", _EXPLANATION
    leading = (*CurvesView.leading, "bias", "beta")
    play_waits_for = 1

    @cached_property
    def _job(self) -> Job[Array]:
        settings = self.settings
        plain = Settings.of("outer", seed=settings["seed"], threads=settings["threads"])
        recipe = {
            name: getattr(settings.recipe, name) for name in ("keys", "key_dim", "similarity")
        }
        recipe |= {name: settings[name] for name in ("key_family", "mean_cosine")}
        # Independent keys have the same scores at any M, and more of them give a smoother hill.
        is_independent = settings.recipe.keys is None and not settings.recipe.is_orthogonal
        count = _MOST_KEYS if is_independent and settings.memories > 1 else settings.memories
        return _count_scores(plain.but(memories=min(count, _MOST_KEYS), **recipe))

    @cached_property
    def _weights(self) -> Array | None:
        has_sigma = not self.settings.store.why_no_sigma
        return _relative_weights(self.settings, _MIDDLES) if has_sigma else None

    @property
    def _why_none(self) -> str:
        store = self.settings.store
        return (
            store.why_no_sigma or f"{store.name} gives the target no weight, so it cannot recall."
        )

    def pane_jobs(self) -> list[AnyJob]:
        return [self._job, *self.subject.weights_jobs()]

    def details(self) -> dict[str, Any]:
        if (counts := self.now.value(self._job)) is None or self._weights is None:
            return {}
        columns = {"score": _MIDDLES.round(4), "count": counts, "weight": self._weights}
        return {"sigma": {name: column.tolist() for name, column in columns.items()}}

    def say(self) -> Saying:
        counts, weights, name = self.now.value(self._job), self._weights, self.settings.store.name
        then = {"s": "for the next store"}
        if weights is None:
            return Saying(f"{name} has no σ to draw.", then)
        if counts is None or not counts.any():
            return Saying("σ turns each memory's score into its weight.", then)
        linear = _MIDDLES / self.settings.recipe.similarity
        if np.allclose(weights, linear):
            return Saying(
                f"A memory's score is key · query. In {name} that is also its weight, so every"
                " other memory (grey) interferes.",
                then,
            )
        left = math.sqrt((counts @ weights**2) / (counts @ linear**2))
        silenced, does = counts[weights == 0].sum() / counts.sum(), "reweighs the others (grey)"
        if silenced >= 0.01:
            does = f"silences {words.percent(silenced)} of the others (grey)"
            does += (
                "" if np.allclose(weights, linear * (weights != 0)) else " and reweighs the rest"
            )
        does = does.replace("reweighs", "shrinks") if left < 0.5 else does
        leaves = f"leaves {words.number(left, 2)} of a linear store's interference"
        return Saying(f"{name} {does}, which {leaves}.", then)

    def stepped(self, row: str, direction: int, big: bool) -> State | None:
        """Step the store past those that have no σ to draw."""
        if row != "store":
            return super().stepped(row, direction, big)
        store = next_store(self.settings.store, direction, big, *self.state.own_stores)
        while store.why_no_sigma:
            store = next_store(store, direction, big, *self.state.own_stores)
        return self.state.with_value(row, store)

    def _sigma_pane(self) -> Pane:
        counts, _ = self.now.latest(self._job, "scores")
        if (weights := self._weights) is None:
            return text_pane(self.now, _TITLE, self._why_none)
        if counts is None:
            return waiting_pane(self.now, _TITLE, self._job)
        name, rho = self.settings.store.name, self.settings.recipe.similarity
        low = -1 if counts[_MIDDLES < -0.5].sum() > 0.002 * counts.sum() else -0.5
        ticks = [(at, f"{at:g}") for at in (0, 1, low, 0.5, -0.5)]
        x = Axis("score, the cosine with the query", low, 1, ticks, is_log=False)
        y = Axis("weight, relative to the target's", -0.5, 1, [*ticks[:2], ticks[3]], is_log=False)
        points = list(zip(_MIDDLES[1::4].tolist(), weights[1::4].tolist(), strict=True))
        line = Series(name, points, style=colour_of(name), is_joined=True, is_picked=True)
        crowd = Backdrop(
            "the other memories' scores", _EDGES.tolist(), counts.tolist(), _CROWD_HEIGHT
        )
        marks = [Mark((rho, 1), "◉", TARGET, "target")]
        key: Legend = [
            ["░", (" how many have each score", DIM)],
            theory_key("σ", line.style),
        ]
        return chart_pane(
            self.now, Curves(_TITLE, x, y, [line], marks, key=key, backdrop=crowd), 12
        )

    def panes(self) -> list[Pane]:
        return [self._sigma_pane(), self.subject.weights_pane()]

    def layout(self, width: int, height: int) -> Box:
        sigma, weights = self.panes()
        return self.beside_sidebar(width, [sigma, weights.only_in(ROOMY)])
