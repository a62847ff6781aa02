"""One store: the weights of one recall, and the ratio against M."""

import math

from memtui.commands.recall.report import is_just_full
from memtui.commands.sweep.report import at_memories, memory_axis, point_of, ratio_chart
from memtui.core import words
from memtui.core.chart import Axis, Mark, Series, theory_key
from memtui.core.words import ACCENT, DIM, PINNED, SERIES, TARGET, Cell
from memtui.experiments import theory, wording
from memtui.experiments.rows import Measurement, most_fail
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, curve_jobs
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane
from memtui.explorer.state import State, as_curve, source_of
from memtui.explorer.views import CurvesView, Saying, View, on_a_head
from memtui.explorer.views.weights import weights_job, weights_pane

_LONGEST_PROBE = 10**4  # tokens, in whole decades


def _pins(state: State) -> dict[int, Settings]:
    """By their numbers, but for those of a head."""
    return {n: pin for n, pin in enumerate(state.pins, 1) if isinstance(pin, Settings)}


def _head_pins(now: Snapshot) -> tuple[list[Job], list[Series], str]:
    """Their jobs, their curves, and what is wrong with any."""
    if len(_pins(now.state)) == len(now.state.pins):
        return [], [], ""
    from memtui.explorer.views.heads import pins  # the first frame does not wait for these views

    return pins.jobs(now), pins.series(now), pins.complaint(now)


def _axis(state: State) -> Axis:
    x = memory_axis([state.settings, *_pins(state).values()])
    return (
        x if len(_pins(state)) == len(state.pins) else x._replace(high=max(x.high, _LONGEST_PROBE))
    )


def _reach(x: Axis) -> float:
    """Curves are measured to a whole decade, for the JSON, though the chart may end sooner."""
    return 10 ** math.ceil(round(math.log10(x.high), 6))


def _outcome(settings: Settings, row: Measurement) -> str:
    noise = words.number(row.ratio, 2)
    if words.verdict(row.ratio)[0] == "exact":
        return "recall is exact"
    if settings.store.has_uneven_signals and row.failed_share:
        return f"{words.percent(row.failed_share)} of recalls fail"
    if is_just_full(settings, row):
        return "it is full, with noise as strong as the signal"
    if row.ratio >= 1:
        return f"recall fails, with noise at {noise} times the signal"
    if most_fail(row.failed_share):
        return "most recalls fail"
    return f"recall works, with noise at {noise} of the signal"


def _limit(now: Snapshot, settings: Settings) -> tuple[str, float]:
    """The end of the sentence, and the capacity if it is known."""
    if (capacity := theory.capacity(settings)) == math.inf:
        return "; in theory it never fills", capacity
    if capacity:
        verb = "fails at" if settings.memories < round(capacity) else "holds"
        return f"; in theory it {verb} {words.count(capacity)}", capacity
    if (found := now.row(sidebar.capacity_job(settings))) and found.capacity:
        return f"; it holds about {words.rounded_count(found.capacity)}", found.capacity
    return "", math.inf


class RecallView(CurvesView):
    summary = "one store's weights, and its ratio against M"
    play_waits_for = 2  # the ratio and the weights

    def variant(self, state: State) -> View:
        return on_a_head("recall") if state.on_head else self

    def pane_jobs(self, state: State) -> list[Job]:
        curves = (as_curve(state.settings), *_pins(state).values())
        reach = _reach(_axis(state))
        points = (job for curve in curves for job in curve_jobs(curve, reach))
        return [weights_job(state.settings), *points]

    def later_jobs(self, now: Snapshot) -> list[Job]:
        return _head_pins(now)[0]

    def refusal(self, now: Snapshot) -> str:
        return _head_pins(now)[2] or super().refusal(now)

    def note(self, now: Snapshot) -> str:
        return _head_pins(now)[2] or super().note(now)

    def say(self, now: Snapshot) -> Saying:
        settings, job = now.state.settings, sidebar.result_job(now.state.settings)
        outcome = "too large to measure" if now.refusal(job) else "measuring"
        if row := now.row(job):
            outcome = _outcome(settings, row)
        limit, capacity = _limit(now, settings)
        then = {"s": "for the next store"}
        if now.state.playing:
            then = {"space": "to pause"}
        elif settings.memories < 0.97 * capacity <= settings.recipe.most_memories:
            then = {"c": "to fill it up"} | then
        elif settings.store.normalises:  # the top of the ladder
            then = {"2": "to compare every store"}
        return Saying(f"{wording.held(settings)}: {outcome}{limit}.", then)

    def panes(self, now: Snapshot) -> list[Pane]:
        settings, x = now.state.settings, _axis(now.state)

        def curve(name: str, of: Settings, marker: str, style: str) -> Curve:
            return Curve(name, now.rows(*curve_jobs(of, _reach(x))), marker, style, of)

        curves = []
        for number, pin in _pins(now.state).items():
            differing = wording.telling_apart([pin, settings], "memories", "top1")
            name = wording.describe(pin, *differing)
            name += "" if source_of(pin) == now.state.source else f", {wording.source(pin)}"
            curves.append(curve(name, pin, PINNED, SERIES[number]))
        own = curve(settings.store.name, as_curve(settings), "●", ACCENT)
        curves.append(own._replace(is_picked=bool(now.state.pins)))

        key: list[list[Cell]] = [
            [("●", ACCENT), (" measured", DIM)],
            [("◉", TARGET), (" this M", DIM)],
        ]
        if theory.ratio(settings, memories=2) is not None:
            key.append(theory_key(style=ACCENT))
        elif (
            theory.ratio(random := as_curve(settings).but(keys=None, key_family="random"))
            is not None
        ):
            curves.insert(0, Curve("theory for random keys", (), "", DIM, random))
            key.append(theory_key("random-key theory"))

        here = now.rows(sidebar.result_job(settings))
        marks = [Mark(point_of(row, row.memories), "◉", TARGET, name="this M") for row in here]
        if (capacity := theory.capacity(settings)) and capacity < math.inf and not now.state.pins:
            marks.append(Mark((capacity, 1), text=f"capacity {words.count(capacity)}"))
        chart = ratio_chart(
            curves,
            x,
            # A pin that fails far sooner may run off the top.
            highest=min(max([3, *(1.2 * row.ratio for row in (*here, *own.rows))]), 1e6),
            beside=_head_pins(now)[1],
            marks=marks,
            cursor=at_memories(settings.memories),
            has_names=bool(now.state.pins),
            key=key,
        )
        return [weights_pane(now, settings), chart_pane(now, chart, share=13)]
