"""One attention head of a real model, with any store in the place of its softmax."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from memtui.commands.heads import head_report, outcomes, swap_charts, swap_report
from memtui.commands.heads.swaps import MODEL, SETTINGS, Swap, described
from memtui.core import words
from memtui.core.chart import Point, Series
from memtui.core.words import BOLD, DIM, PINNED, Cell
from memtui.draw.pen import Line
from memtui.errors import InputError
from memtui.experiments import wording
from memtui.experiments.settings import Settings, next_store
from memtui.experiments.wording import Curve
from memtui.explorer.actions import Binding
from memtui.explorer.jobs import AnyJob, sweeps
from memtui.explorer.layout import Pane
from memtui.explorer.pins import HeadPin
from memtui.explorer.state import State
from memtui.explorer.subjects import head_curves, head_panes
from memtui.explorer.subjects.base import CurveSpan, Subject
from memtui.explorer.subjects.focus import Focus, focus_of
from memtui.explorer.subjects.head_jobs import load
from memtui.explorer.subjects.head_moves import HeadMoves
from memtui.stores.attention import RULES
from memtui.stores.registry import STORES

CAUTION = "These keys were trained for softmax, so other stores start at a disadvantage."
ON_A_HEAD = {
    "A store on a real head": (
        "The head keeps its own queries, keys and values, and each query sees only the tokens"
        " before it. Only the weights change: a σ is applied to the model's own score, lstsq is"
        " solved for the keys that a query sees, and delta is written up to the query with keys of"
        " unit length. β takes the place of the model's scale. It multiplies keys of any length, so"
        " it cannot be compared with the β of random keys, which have unit length."
    ),
    "Two cautions": f"{swap_report.UNTRAINED} {swap_report.SHIFTED}",
    "M": (
        "M is the length of the context. A model is run on one probe of each length. A capture"
        " cannot be run again, so its queries are grouped by how many tokens they see, and ~ marks"
        " a group's median. The line for random keys is not a measurement: it is the theory for"
        " unit keys of this head's size."
    ),
    "Right value": (
        "A query finds the right value if the head's output points more nearly at the target's"
        " value than at that of any other token that the query sees. That often survives a ratio"
        " above 1."
    ),
    "Output error and state": (
        "The output error is how far the store moves the head's output, divided by the output's"
        " length. It is given only for a store whose weights are a softmax. The state is the memory"
        " that the store needs for this head."
    ),
}
_BETA_STEPS = 4  # key presses that double β
_SHORT = 4096  # tokens, up to which any store takes under a second


def _with_length(fields: dict[str, Any], length: int) -> dict[str, Any]:
    """Add a `length` field before `top1`, since a CSV's columns never change their places."""
    before = itertools.takewhile(lambda name: name != "top1", fields)
    return dict.fromkeys(before) | {"length": length} | fields


class HeadSubject(Subject):
    length_row = "length"
    defaults = MODEL.settings
    is_a_head = True
    more_stores = (STORES["window"], STORES["topk"])
    explanation = "A real head, under any store", ON_A_HEAD

    def _swap(self, settings: Settings) -> Swap:
        return Swap.of(settings, self.now.state.on_head and self.now.state.head.center)

    @cached_property
    def swaps(self) -> list[Swap]:
        return [self._swap(each) for each in self.shown]

    @cached_property
    def moves(self) -> HeadMoves:
        return HeadMoves(focus_of(self.now, self._swap(self.settings)))

    @property
    def focus(self) -> Focus:
        """The picked head. Until it has been measured, this raises InputError."""
        return self.moves.focus

    def settable(self, unused: Sequence[str]) -> list[str]:
        own = [
            name
            for name in SETTINGS
            if self.settings.uses(name)
            or (self.settings[name] != MODEL.settings[name] and self.uses(name))
        ]
        rows = ["source", "store", "length", "key_dim", *own, "center"]
        return [row for row in rows if row not in unused]

    def uses(self, name: str) -> bool:
        is_always_used = name in ("store", "memories", "seed", "threads")
        return is_always_used or any(swap.uses(name) for swap in self.swaps)

    def why_fixed(self, row: str) -> str:
        reason = "d_k is the model's own; o goes to random keys, where it can change."
        return reason if row == "key_dim" else ""

    def texts(self) -> dict[str, str]:
        beta, focus = self.settings["beta"], self.moves.measured
        usual = f"the model's {focus.trained.scale:.3g}" if focus else "the model's"
        return {
            "source": f"head {head_report.name(focus.trained)}"
            if focus
            else self.now.state.head.name,
            "length": focus.length.name if focus else "…",
            "key_dim": f"{focus.trained.key_dim:,}" if focus else "…",
            "beta": usual if beta is None else f"{beta:.4g}",
        }

    def stepped(self, row: str, direction: int, big: bool) -> State | None:
        if row in ("memories", "length"):
            return self.moves.next_length(direction)
        if row != "beta":
            return None
        scale = self.focus.trained.scale
        steps = round(_BETA_STEPS * math.log2((self.settings["beta"] or scale) / scale))
        steps += direction * (_BETA_STEPS if big else 1)
        return self.now.state.with_value("beta", head_curves.beta_at(scale, steps / _BETA_STEPS))

    def bindings(self) -> list[Binding]:
        return self.moves.in_any_view(self.swaps)

    def query_bindings(self) -> list[Binding]:
        return self.moves.over_queries()

    def pin(self) -> HeadPin:
        return HeadPin(self.focus.swap, *self.focus.place)

    def heading(self) -> list[str]:
        return [self.settings.store.name]

    def note(self) -> str:
        if (focus := self.moves.measured) is None:
            return ""
        is_swapped = any(swap.store.name != MODEL.store.name for swap in self.swaps)
        return focus.complaint or (CAUTION if is_swapped else "")

    def loading(self) -> tuple[Pane, AnyJob] | None:
        model = self.now.state.model
        assert model
        return None if self.moves.measured else (head_panes.loading(self.now, model), load(model))

    def figure_jobs(self) -> tuple[Sequence[AnyJob], Sequence[AnyJob]]:
        focus = self.focus
        return [load(focus.model), *filter(None, [focus.check, focus.row_job])], []

    def jobs_ahead(self) -> list[AnyJob]:
        """Return jobs that prefetch the adjacent stores, or [] if the input is long or not run."""
        focus, jobs = self.moves.measured, list[AnyJob]()
        if focus and focus.length.capture and focus.length.tokens <= _SHORT:
            also = (*self.more_stores, *self.now.state.own_stores)
            for store in (next_store(self.settings.store, way, False, *also) for way in (1, -1)):
                with contextlib.suppress(InputError):
                    swap = self._swap(self.settings.but(store=store))
                    jobs.append(focus.measuring(focus.length, [swap]))
        return jobs

    def refusal(self, jobs: Sequence[AnyJob]) -> str:
        if (focus := self.moves.measured) is None:
            return self.now.refusal(*jobs[:1])
        return focus.complaint or self.now.refusal(focus.row_job)

    def data(self, jobs: Sequence[AnyJob]) -> list[dict[str, Any]]:
        """Return the `memtui heads` rows so far, each with its length. `jobs` is ignored."""
        if (focus := self.moves.measured) is None:
            return []
        lengths = [at for at in focus.lengths if at in focus.curve_lengths or at is focus.length]
        rows = ((at, row) for at in lengths for row in focus.rows(at, self.swaps).values())
        return [_with_length(row.as_dict(), round(at.tokens)) for at, row in rows]

    @property
    def length_name(self) -> str:
        return self.focus.length.name

    def figures(self, width: int) -> dict[str, list[Line]]:
        if (focus := self.moves.measured) is None:
            return {}
        pen, row, blank = self.now.pen, focus.row, "" if self.now.refusal(focus.row_job) else "…"
        figures: dict[str, Cell] = {
            "right value": (f"{row.top1:.0%}", BOLD) if row else blank,
            "median ratio": (words.number(row.ratio_median), BOLD) if row else blank,
            "output error": swap_report.error_text(row.error) if row else blank,
            "state": words.size_in_bytes(row.state_bytes) if row else blank,
        }
        lines = [pen.apart(name, cell, width) for name, cell in figures.items()]
        lines.append(pen.line(outcomes.verdict(row) if row else ("measuring…", DIM)))
        theory = words.number(focus.theory(focus.swap, row)) if row else "…"
        return {"Measured": lines, "Theory": [pen.apart("random keys", theory, width)]}

    @property
    def _name(self) -> str:
        return f"head {head_report.name(self.focus.trained)} of {self.focus.model_name}"

    def outcome(self) -> tuple[str, dict[str, str]]:
        swap, row = self.focus.swap, self.focus.row
        how = "As trained" if swap == MODEL else f"With {described(swap.columns)}"
        said = outcomes.outcome(row) if row else f"is being measured at {self.length_name}"
        return f"{how}, {self._name} {said}.", {"s": "for the next store"}

    def here(self) -> list[Point]:
        row = self.focus.row
        return [(self.focus.length.tokens, row.ratio_median)] if row else []

    def comparison_jobs(self) -> list[AnyJob]:
        return [self.focus.measuring(self.focus.length, self.swaps)]

    def comparison(self, settings: Settings, span: CurveSpan) -> dict[str, str]:
        if (
            row := self.focus.rows(self.focus.length, self.swaps).get(self._swap(settings))
        ) is None:
            return {"last β": "…", "median": "", "right": "", "error": ""}
        factor = RULES[settings["beta_rule"]].factor(row.memories, settings["ref_length"])
        return {
            "last β": f"{(row.beta or row.scale) * factor:.3g}",
            "median": words.number(row.ratio_median),
            "right": f"{row.top1:.0%}",
            "error": swap_report.error_text(row.error),
        }

    def weights_jobs(self) -> list[AnyJob]:
        return list(filter(None, [self.focus.query_job, self.focus.ranking_job]))

    def weights_pane(self) -> Pane:
        return head_panes.weights(self.focus)

    def weights_details(self) -> dict[str, Any]:
        return head_panes.details(focus) if (focus := self.moves.measured) else {}

    def curve_jobs(self, several: Sequence[Settings], span: CurveSpan) -> Sequence[AnyJob]:
        return self.focus.curve_jobs(self.swaps)  # all are measured together, in one pass

    def series(self, curve: Curve, span: CurveSpan) -> Series:
        assert curve.settings
        rows = self.focus.curve(self._swap(curve.settings), self.swaps)
        line = swap_charts.store_series(
            curve.name, [(tokens, row.ratio_median) for tokens, row in rows]
        )
        return line._replace(
            marker=curve.marker or line.marker,
            style=curve.style,
            is_joined=len(self.swaps) > 1,
            is_picked=curve.is_picked,
            landmark=None,
            rank=0,
        )

    def pinned_keys(self, pin: Settings, span: CurveSpan) -> tuple[Sequence[AnyJob], Series]:
        jobs = sweeps(pin, [round(at.tokens) for at in self.focus.lengths])
        points = [(row.memories, row.ratio_median) for row in self.now.rows(*jobs)]
        name = f"{wording.source(pin)}, {wording.describe(pin, 'store', 'key_dim')}"
        return jobs, Series(name, points, marker=PINNED, is_joined=True)

    def random_keys_theory(self, span: CurveSpan) -> Series | None:
        return head_curves.random_keys_theory(self.focus)

    def curves_pane(
        self, series: Sequence[Series], span: CurveSpan, ratios: tuple[float, float], **more: Any
    ) -> Pane:
        return head_curves.against_tokens(self.focus, self.swaps, series, **more)

    def beta_jobs(self) -> list[AnyJob]:
        return [self.focus.measuring(self.focus.length, head_curves.betas(self.focus))]

    def beta_panes(self) -> list[Pane]:
        return [head_curves.against_beta(self.focus)]

    def beta_details(self) -> dict[str, Any]:
        focus = self.moves.measured
        rows = focus.rows(focus.length, head_curves.betas(focus)) if focus else {}
        return {"betas": [row.as_dict() for row in rows.values()]}

    def ranking_jobs(self) -> list[AnyJob]:
        return [*self.figure_jobs()[0], *self.comparison_jobs()]

    def ranking_pane(self) -> Pane:
        return head_curves.by_store(self.focus, self.swaps)

    def ranking_sentence(self) -> str:
        where = f"{self._name} at {self.length_name}"
        if not (rows := self.focus.rows(self.focus.length, self.swaps)):
            return f"Every store is being put in the place of {where}."
        best = min(rows, key=lambda swap: rows[swap].ratio_median)
        said = f"{best.store.name} has the least interference, and finds"
        return f"In {where}, {said} {outcomes.share_right(rows[best].top1)}."

    def landmark(self, settings: Settings, series: Series) -> Point | None:
        return swap_charts.store_series(series.name, series.points).landmark
