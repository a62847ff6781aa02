"""What the views of a real head share: its settings, its figures and its keys."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from memtui.commands.heads import head_report, swap_report
from memtui.commands.heads.question import Head
from memtui.commands.heads.swaps import MODEL, SETTINGS, Swap
from memtui.core import words
from memtui.core.words import BOLD, DIM, Cell
from memtui.errors import InputError
from memtui.experiments.settings import next_store
from memtui.explorer.actions import Binding, refusal_of
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import Pane, Section, Snapshot
from memtui.explorer.state import HeadPin, State
from memtui.explorer.views import ModelView, Saying
from memtui.explorer.views.heads import moves, panes, pins
from memtui.explorer.views.heads.focus import Focus, focus_of, needed
from memtui.explorer.views.heads.jobs import Load
from memtui.stores.attention import MAX_BETA
from memtui.stores.registry import STORES

CAUTION = "These keys were trained for softmax, so other stores start at a disadvantage."
ON_A_HEAD = {
    "A store on a real head": (
        "The head keeps its own queries, keys and values, and each query sees only the tokens"
        " before it. Only the weights change: a σ is of the model's own score, lstsq is solved for"
        " the keys that a query sees, and delta is written up to it at unit length. β takes the"
        " place of the model's scale."
    ),
    "Two cautions": f"{swap_report.UNTRAINED} {swap_report.SHIFTED}",
    "M": (
        "The length of the context. A model is run on one probe of each length. A capture cannot be"
        " run again, so its queries are grouped by how many tokens they see, and ~ marks a"
        " group's median. The line for random"
        " keys is not a measurement: it is the theory for unit keys of this head's size."
    ),
    "Output error": (
        "How far the head's output moves, over its length. Only a store whose weights are a softmax"
        " has one."
    ),
}
_BETA_STEPS = 4  # to a doubling
_LEAST_BETA = 1e-6
_SHORT = 4096  # tokens, up to which any store takes under a second


def _figures(focus: Focus, row: Head | None) -> dict[str, Cell]:
    if row is None:
        blank = "" if focus.now.refusal(focus.row_job) else "…"
        return dict.fromkeys(("median", "fails", "output error", "state"), blank)
    return {
        "median": (words.number(row.ratio_median), BOLD),
        "fails": words.percent(row.failed_share),
        "output error": swap_report.error_text(row.error),
        "state": words.size_in_bytes(row.state_bytes),
    }


class HeadView(ModelView):
    """The memories are a head's, and the store is put in its place."""

    summary = ""  # each stands in for a view that has one
    explanation: tuple[str, Mapping[str, str]] = "A real head, under any store", ON_A_HEAD
    more_stores = (STORES["window"], STORES["topk"])
    leading: tuple[str, ...] = ("store", "length", "key_dim")
    defaults = MODEL.settings
    uses_a_head = True
    own_bindings: Sequence[Binding] = ()

    def __init__(self) -> None:
        fill = partial(moves.to_longest_recalled, swaps_of=self.swaps)
        does = "jump M to the longest context that this head recalls in"
        longest = Binding("c", does, [fill], unless=refusal_of(fill))
        self.bindings = [*self.own_bindings, *moves.BY_RANK, longest]

    def swaps(self, focus: Focus) -> Sequence[Swap]:
        """Those that it follows over the lengths of context."""
        return [focus.swap]

    @abstractmethod
    def head_jobs(self, focus: Focus) -> Sequence[Job]:
        """They come after the picked head's figures."""

    @abstractmethod
    def head_panes(self, focus: Focus) -> list[Pane]: ...

    def jobs(self, state: State) -> list[Job]:
        return [Load(state.model)] if state.model else []

    def later_jobs(self, now: Snapshot) -> list[Job]:
        if (focus := focus_of(now)) is None:
            return []
        first = filter(None, [focus.check, focus.row_job])
        jobs = [*first, *self.head_jobs(focus), *focus.curve_jobs(self.swaps(focus))]
        return [job for job in dict.fromkeys(jobs) if job != Load(focus.model)]

    def jobs_ahead(self, now: Snapshot) -> list[Job]:
        """The figures of the stores on either side: a store's first use also loads its kernels."""
        focus, jobs = focus_of(now), list[Job]()
        if not (focus and focus.input.capture) or focus.input.tokens > _SHORT or self.stores:
            return jobs
        subject, also = self.subject(now.state), (*self.more_stores, *now.state.own_stores)
        for store in (next_store(subject.store, way, False, *also) for way in (1, -1)):
            with contextlib.suppress(InputError):
                swap = Swap.of(subject.but(store=store), focus.swap.center)
                jobs.append(focus.measuring(focus.input, [swap]))
        return jobs

    def panes(self, now: Snapshot) -> list[Pane]:
        focus = focus_of(now)
        return self.head_panes(focus) if focus else [panes.without_heads(now)]

    def refusal(self, now: Snapshot) -> str:
        focus = focus_of(now)
        if focus is None:
            return super().refusal(now)
        return focus.complaint or pins.complaint(now) or now.refusal(focus.row_job)

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        """The rows of `memtui heads` at each length, with the M that the screen gives it."""
        if (focus := focus_of(now)) is None:
            return []
        swaps = self.swaps(focus)
        inputs = [on for on in focus.inputs if on in focus.along or on is focus.input]
        rows = ((on, row) for on in inputs for row in focus.rows(on, swaps).values())
        return [row.as_dict() | {"length": round(on.tokens)} for on, row in rows]

    def note(self, now: Snapshot) -> str:
        if (focus := focus_of(now)) is None:
            return ""
        is_swapped = any(swap.store != MODEL.store for swap in self.swaps(focus))
        caution = CAUTION if is_swapped and not self.stores else ""
        return focus.complaint or pins.complaint(now) or caution

    def say(self, now: Snapshot) -> Saying:
        if focus := focus_of(now):
            return self.say_of(focus)
        assert now.state.model
        return self.until_it_runs(now, Load(now.state.model))

    @abstractmethod
    def say_of(self, focus: Focus) -> Saying: ...

    def heading(self, state: State) -> list[str]:
        return [self.subject(state).store.name]

    def uses(self, state: State, name: str) -> bool:
        if name in ("store", "memories", "seed", "threads"):
            return True
        return any(Swap.of(each).uses(name) for each in self.shown(state))

    def settable(self, state: State) -> list[str]:
        """This store's, and any that were changed for another on screen."""
        subject = self.subject(state)
        own = [
            name
            for name in SETTINGS
            if subject.uses(name)
            or (subject[name] != MODEL.settings[name] and self.uses(state, name))
        ]
        store = [] if len(self.stores) == 1 else ["store"]
        return ["source", *store, "length", "key_dim", *own, "center"]

    def why_fixed(self, state: State, row: str) -> str:
        if state.model is None:
            return super().why_fixed(state, row)
        if row == "key_dim":
            return "d_k is the model's own; o goes to random keys, where it can change."
        return "" if row == "memories" else super().why_fixed(state, row)

    def texts(self, now: Snapshot) -> dict[str, str]:
        beta = now.state.settings["beta"]
        texts = {"beta": "the model's" if beta is None else f"{beta:.4g}"}
        if (focus := focus_of(now)) is None:
            return texts | {"length": "…", "key_dim": "…"}
        return texts | {
            "source": f"head {head_report.name(focus.trained)}",
            "length": focus.input.name,
            "key_dim": f"{focus.trained.key_dim:,}",
            "beta": f"the model's {focus.trained.scale:.3g}" if beta is None else texts["beta"],
        }

    def moved(self, now: Snapshot, row: str, direction: int, big: bool) -> State | None:
        if row in ("memories", "length"):
            return moves.next_length(now, direction)
        if row != "beta":
            return None
        scale = needed(now).trained.scale
        steps = round(_BETA_STEPS * math.log2((now.state.settings["beta"] or scale) / scale))
        steps += direction * (_BETA_STEPS if big else 1)
        return now.state.with_value("beta", beta_at(scale, steps / _BETA_STEPS))

    def pin(self, now: Snapshot) -> HeadPin:
        focus = needed(now)
        return HeadPin(focus.swap, *focus.place)

    def try_next(self, now: Snapshot) -> str:
        return "Press s for another store, b for another head, and o for random keys."

    def results(self, now: Snapshot, width: int) -> list[Section]:
        if (focus := focus_of(now)) is None:
            return []
        pen, row = now.pen, focus.row
        lines = [pen.apart(name, cell, width - 4) for name, cell in _figures(focus, row).items()]
        lines.append(pen.line(head_report.verdict(row) if row else ("measuring…", DIM)))
        theory = pen.apart(
            "random keys", words.number(focus.theory(focus.swap, row)) if row else "…", width - 4
        )
        return [([("Measured", BOLD)], lines, len(lines)), ([("Theory", BOLD)], [theory], 1)]


def outcome(focus: Focus) -> str:
    """As in "head 3.10 of gpt2 recalls at 401 tokens, with noise at 0.006 of the signal"."""
    head, where = f"head {head_report.name(focus.trained)} of {focus.model_name}", focus.input.name
    if (row := focus.row) is None:
        return f"{head} is being measured at {where}"
    said = f"{head} {'recalls' if row.recalls else 'does not recall'} at {where}"
    if row.ratio_median == math.inf:
        return f"{said}, with no signal at all"
    ratio = words.number(row.ratio_median, 2)
    return f"{said}, with noise at {ratio} {'of' if row.recalls else 'times'} the signal"


def beta_at(scale: float, doublings: float) -> float | None:
    """None for the model's own."""
    beta = float(f"{scale * 2**doublings:.3g}")
    return min(max(beta, _LEAST_BETA), MAX_BETA) if doublings else None
