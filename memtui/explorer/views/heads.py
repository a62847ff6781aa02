"""A real model's attention heads: a map of them all, and one up close."""

from typing import Any

import memtui_kernels
from memtui.commands.heads import report
from memtui.commands.heads.one_head import NEAR
from memtui.core import words
from memtui.core.words import ACCENT, BAD, BOLD, DIM, GOOD, WARNING, Cell
from memtui.draw.data import as_dicts
from memtui.draw.pen import Line, side_by_side
from memtui.errors import printable
from memtui.explorer.jobs import Job
from memtui.explorer.model_jobs import Load, Loaded, probes
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import State
from memtui.explorer.views import heads_focus, heads_panes
from memtui.explorer.views.base import View
from memtui.explorer.views.heads_focus import Focus, focus_of

_INVITATION = (
    "Attention is a memory: each head stores the earlier tokens, and some heads recall what came"
    " next last time. To see which of a real model's do, and how cleanly, start memtui with one:"
)
_EXAMPLES = (
    "memtui --model hf:distilbert/distilgpt2",
    "memtui --model FOLDER --text FILE",
    "memtui --model CAPTURE",
)
_NEEDS = (
    "Running a model needs the models extra. A capture, which 'memtui heads SOURCE --save FILE'"
    " writes, needs nothing."
)
_EXPLANATION = {
    "The question": (
        "A query is a token that has come once before, and its target is the token that followed"
        " it then. The probe is a run of random tokens, twice. A head recalls if its median of"
        f" interference / signal is under 1. {report.OTHER_WORK}"
    ),
    "Weights": (
        "The model's own, from the first token to the query. With more tokens than columns, a bar"
        " is the largest of its tokens, and the target has a column to itself. The strongest are"
        " named below, with their positions."
    ),
    "Interference": (
        f"Every token but the target counts for one row. Near is within {NEAR} tokens, and"
        " the query is near itself. A row's ratio is the length of its part of the output over"
        " the signal; the parts are vectors, so they need not add up. The first token often takes"
        " much weight and does little harm, because its value is short. The last column is the"
        " median of that ratio over the head's queries."
    ),
    "Against tokens": (
        "A model is run on one probe of each length. A capture cannot be run again, so its queries"
        " are grouped by how many tokens they see. The line is not a measurement: it is the theory"
        " for softmax on random unit keys of this head's size, at β = √d_k."
    ),
}


def _loading(now: Snapshot, job: Load, width: int) -> list[Line]:
    pen, outcome = now.pen, now.outcome(job)
    if outcome.refusal:
        return pen.wrap(outcome.refusal, width, WARNING)
    stage = "Opening"
    if outcome.value:
        stage = "Measuring the heads of" if outcome.value.capture else "Loading and running"
    if outcome.value and memtui_kernels.compiling.is_set():
        stage = "Compiling kernels for this CPU, once, to measure"
    return [
        *pen.wrap(f"{stage} {printable(job.model.source)}…", width, BOLD),
        [],
        pen.meter(outcome.share, min(width - 5, 50)) + pen.line(f" {outcome.share:.0%}"),
        [],
        *pen.wrap("The other views work meanwhile, and q quits at once.", width, DIM),
    ]


def _without_heads(now: Snapshot) -> Pane:
    pen, model = now.pen, now.state.model

    def body(width: int, _: int) -> list[Line]:
        if model:
            return [[], *_loading(now, Load(model), width)]
        examples = [pen.line((f"  {example}", ACCENT)) for example in _EXAMPLES]
        return [[], *pen.wrap(_INVITATION, width), [], *examples, [], *pen.wrap(_NEEDS, width, DIM)]

    return Pane("The heads of a real model", body)


def _opening(now: Snapshot, focus: Focus, width: int, height: int) -> list[Line]:
    pen, row = now.pen, focus.row
    is_whole = now.outcome(Load(focus.model)).done
    lines = pen.wrap(
        ("" if is_whole else "So far: ") + report.summary(focus.loaded.rows), width, BOLD
    )
    if height >= 22:
        lines += pen.wrap(report.evidence(row.run, is_brief=True), width, DIM)[
            : 1 if height < 30 else 3
        ]
    if focus.complaint:
        return lines + pen.wrap(focus.complaint, width, WARNING)[:2]
    figures: list[list[Cell]] = [
        [
            (f"Head {report.name(row)} ", f"bold {ACCENT}"),
            ("recalls", GOOD) if row.recalls else ("does not copy", BAD),
        ],
        [("median ", DIM), (words.number(row.ratio_median), BOLD)],
        [("weight ", DIM), words.number(row.weight, 2)],
        [("fails ", DIM), words.percent(row.failed_share)],
        [("pooled ", DIM), words.number(row.ratio)],
        [("KV head ", DIM), str(row.kv_head)],
    ]
    if not row.recalls:
        figures.insert(2, [("(it may do other work)", DIM)])
    return lines + pen.flow(figures, width)[:1]


class HeadsView(View):
    summary = "a real model's attention heads, with --model SOURCE"
    has_settings = False
    is_about_model = True
    unused = ("memories", "key_dim")
    bindings = heads_focus.BINDINGS

    def uses(self, state: State, name: str) -> bool:
        return state.model is not None and name in ("seed", "threads")

    def rows(self, state: State) -> list[str]:
        return [state.picked]

    def heading(self, state: State) -> list[str]:
        return [printable(state.model.source).removeprefix("hf:") if state.model else "no model"]

    def explanation(self) -> tuple[str, dict[str, str]]:
        return "Heads: attention as a memory", _EXPLANATION

    def jobs(self, state: State) -> list[Job]:
        return [Load(state.model)] if state.model else []

    def later_jobs(self, now: Snapshot) -> list[Job]:
        if (focus := focus_of(now)) is None:
            return []
        asking = [focus.asking] if focus.asking else []
        # Until the map is whole, probes would go before it, since they have no result at all.
        may_probe = now.outcome(Load(focus.model)).done and not focus.complaint
        others = probes(focus.model, focus.loaded) if may_probe else []
        return [*asking, focus.detailing, *others]

    def refusal(self, now: Snapshot) -> str:
        focus = focus_of(now)
        return focus.complaint if focus else super().refusal(now)

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        loaded: Loaded | None = next(map(now.value, self.jobs(now.state)), None)
        return as_dicts(loaded.rows if loaded else ())

    def details(self, now: Snapshot) -> dict[str, Any]:
        if (focus := focus_of(now)) is None:
            return {}
        picked: dict[str, Any] = {"layer": focus.row.layer, "head": focus.row.head}
        picked["curve"] = heads_panes.curve_points(now, focus)
        if focus.asking and (query := now.value(focus.asking)):
            picked |= {"query": focus.asking.index + 1, **vars(query)}
            picked["weights"] = query.weights.tolist()
        return {"runs": [focus.row.run.as_dict()], "picked": picked}

    def panes(self, now: Snapshot) -> list[Pane]:
        if (focus := focus_of(now)) is None:
            return [_without_heads(now)] * max(now.state.zoom, 1)
        return [
            heads_panes.map_pane(now, focus),
            *heads_panes.query_panes(now, focus),
            heads_panes.curve_pane(now, focus),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, focus = now.pen, focus_of(now)
        if focus is None:
            return _without_heads(now).draw(pen, width, height)
        opening = [pen.line(" ") + line for line in _opening(now, focus, width - 2, height)]
        chart, weights, origins, curve = self.panes(now)
        room = height - len(opening)
        left = 30 if width < 72 else 36 if width < 110 else 46
        left = max(left, min(focus.loaded.rows[-1].head + 9, width // 2))
        table = 8 if focus.detail and focus.detail.has_sink else 7
        lower = max(7, room * 9 // 19 if room < 24 else room * 2 // 5)
        return opening + side_by_side(
            chart.draw(pen, left, room - table) + origins.draw(pen, left, table),
            weights.draw(pen, width - left, room - lower) + curve.draw(pen, width - left, lower),
        )
