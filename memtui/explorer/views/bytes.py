"""What each store holds in the same bytes."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from memtui.commands.size import budgets
from memtui.commands.size.budgets import Crossing, Holding, Sizes, crossings
from memtui.commands.size.question import SizeQuestion
from memtui.core import words
from memtui.core.words import ACCENT, DIM, SERIES
from memtui.draw import terminal
from memtui.draw.pen import Line
from memtui.errors import InputError
from memtui.experiments import theory
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.actions import Binding, both_ways, refusal_of, sets
from memtui.explorer.jobs import Job, Simulation
from memtui.explorer.options import BUDGETS
from memtui.explorer.snapshot import ROOMY, Pane, Snapshot, chart_pane, text_pane
from memtui.explorer.state import OWN_ROWS, State
from memtui.explorer.views import Saying, View
from memtui.explorer.views.plans import plans_view
from memtui.progress import Progress, parts
from memtui.sources.recipe import ROUNDING
from memtui.stores.registry import in_order

_USUAL = dict(zip(("outer", "lstsq", "relu2", "softmax", "delta"), SERIES[1:], strict=True))
_EXPLANATION = {
    "The question": (
        "Each store gets the same bytes, and the d_k that lets it hold the most drawn memories"
        " within the ratio. A linear store spends them on one float32 matrix, whatever the formats."
        " The others spend them on keys and values, so wider keys leave room for fewer."
    ),
    "Theory and measurement": (
        "A line is theory. A store without one, which is any store once it is rounded, is measured,"
        " as far as the cursor. A capital letter is measured (* in the table), a small one is"
        " extrapolated from a smaller store (~), and △ is as"
        " far as could be measured, so the store may hold more. ! marks too few samples of rare"
        " near neighbours. Unless you set the trials, it takes more until the answer is steady. For"
        " a store that forgets, and topk, the ratio is the worst of the pooled one, the median and"
        " twice the share that fail."
    ),
    "Crossings": (
        "× is where one store passes another. Between two lines it is solved for. Beside"
        " measurements it is known only to lie between two budgets, with a lead of 10% on each"
        " side. Try another ratio, a similarity below 1, or q4_0 keys: the order changes."
    ),
}


@dataclass(frozen=True)
class Fill(Simulation):
    """The row of `size` for each of some budgets."""

    budgets: tuple[int, ...]
    target: float
    to_save_memory = "lower the bytes"

    def run(self, progress: Progress) -> Iterator[Any]:
        found, shares = {}, parts(progress, [1] * len(self.budgets))
        for budget, share in zip(self.budgets, shares, strict=True):
            question = self.question(SizeQuestion, bytes=budget, max_ratio=self.target)
            [found[budget]] = question.ask(share).rows
            share(1.0)
        yield found

    def first_cost(self) -> float:
        return 0


@dataclass(frozen=True)
class PlaceCrossing(Job):
    crossing: Crossing
    target: float

    def run(self, progress: Progress) -> Iterator[Any]:
        yield budgets.refined(self.crossing, self.target, progress)


@functools.lru_cache(maxsize=1)  # settings may hold a user's keys
def _shown(settings: Settings) -> dict[Settings, bool]:
    """Each store, and whether it has a theory. Settings that cannot matter are reset."""
    drawn = settings.but(keys=None, **{name: DEFAULTS[name] for name in BytesView.unused})
    stores = (drawn.but(store=each).without_unused() for each in in_order(*_USUAL, settings.store))
    return {each: theory.ratio(each) is not None for each in stores}


def _fills(now: Snapshot, settings: Settings) -> list[Fill]:
    """A measured curve goes a budget at a time, to the cursor or to its limit."""
    state = now.state

    def fill(*some: int) -> Fill:
        return Fill(settings, some, state.max_ratio)

    if _shown(state.settings)[settings]:
        return [fill(*BUDGETS), *([] if state.bytes in BUDGETS else [fill(state.bytes)])]
    jobs = []
    for budget in sorted({*BUDGETS, state.bytes}):
        outcome = now.outcome(job := fill(budget))
        if outcome.done or budget <= state.bytes:
            jobs.append(job)
        if not outcome.value or outcome.value[budget].at_limit:
            break
    return jobs


def _sizes(now: Snapshot) -> dict[Settings, Sizes]:
    return {
        each: dict(
            sorted(item for job in _fills(now, each) for item in (now.value(job) or {}).items())
        )
        for each in _shown(now.state.settings)
    }


def _crossings(now: Snapshot, sizes: dict[Settings, Sizes]) -> list[PlaceCrossing]:
    on_grid = {each: {at: own[at] for at in own if at in BUDGETS} for each, own in sizes.items()}
    return [PlaceCrossing(each, now.state.max_ratio) for each in crossings(on_grid)]


def _placed(now: Snapshot, sizes: dict[Settings, Sizes]) -> list[Crossing]:
    """Without those of the theory's that are still being solved for."""
    jobs = _crossings(now, sizes)
    found = (now.value(job) if job.crossing.is_theory else job.crossing for job in jobs)
    return sorted(filter(None, found), key=lambda each: each.bytes)


def _next_budget(now: Snapshot, direction: int) -> State:
    step = OWN_ROWS["bytes"].step
    assert step
    return now.state.but(bytes=step(now.state.bytes, direction, False))


def _to_next_crossing(now: Snapshot) -> State:
    places = [round(float(f"{each.bytes:.2g}")) for each in _placed(now, _sizes(now))]
    if not places:
        raise InputError("no crossing is known here; try another ratio, format or store.")
    return now.state.but(bytes=next((at for at in places if at > now.state.bytes), places[0]))


def _no_model(now: Snapshot) -> str:
    advice = "press g to open a model, and see its cache here."
    return "" if now.state.model else advice


class BytesView(View):
    summary = "what each store holds in the same bytes; or a model's cache"
    leading = ("store", "bytes", "max_ratio")
    unused = ("memories", "key_dim", "age", "top1", "key_family", "mean_cosine")
    explanation = "Bytes: every store on one budget", _EXPLANATION
    bindings = (
        Binding("m M", "{lower|raise} the budget", both_ways(_next_budget), "budget"),
        Binding(
            "c",
            "jump to the next crossing",
            [_to_next_crossing],
            "crossing",
            3,
            refusal_of(_to_next_crossing),
        ),
        Binding(
            "f", "flip to the model's cache", [sets(textbook=False, zoom=0)], "model", 3, _no_model
        ),
    )

    def variant(self, state: State) -> View:
        return plans_view(state) if state.model and not state.textbook else self

    def shown(self, state: State) -> list[Settings]:
        return list(_shown(state.settings))

    def subject(self, state: State) -> Settings:
        return state.settings.but(keys=None)

    def settable(self, state: State) -> list[str]:
        return [
            "bytes",
            "max_ratio",
            *sorted(super().settable(state), key=lambda row: row not in ROUNDING),
        ]

    def jobs(self, state: State) -> list[Job]:
        return []

    def later_jobs(self, now: Snapshot) -> list[Job]:
        shown = _shown(now.state.settings)
        fills = [job for each in shown for job in _fills(now, each)]
        measured = [job for job in fills if not shown[job.settings]]
        places = [job for job in _crossings(now, _sizes(now)) if job.crossing.is_theory]
        by_theory = [job for job in fills if shown[job.settings]]
        return [*by_theory, *places, *sorted(measured, key=lambda job: job.budgets)]

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return [size.as_dict() for own in _sizes(now).values() for size in own.values()]

    def details(self, now: Snapshot) -> dict[str, Any]:
        found = [
            {
                "store": each.rising.store.name,
                "passes": each.passed.store.name,
                "bytes": round(each.bytes) if each.is_theory else None,
                "behind_at": each.behind_at,
                "ahead_at": each.ahead_at,
            }
            for each in _placed(now, _sizes(now))
        ]
        return {"crossings": found}

    def say(self, now: Snapshot) -> Saying:
        state = now.state
        here = {each.store.name: own.get(state.bytes) for each, own in _sizes(now).items()}
        within = f"With noise under {state.max_ratio:g} of the signal"
        then = {"c": "for where one passes another", "M": "for more bytes"}
        return Saying(f"{within}, {budgets.verdict(here, state.bytes)}.", then)

    def panes(self, now: Snapshot) -> list[Pane]:
        state, pen, sizes = now.state, now.pen, _sizes(now)
        found, lines, refusals = _placed(now, sizes), [], []
        for each, own in sizes.items():
            name, last = each.store.name, now.outcome(_fills(now, each)[-1])
            is_picked, style = each["store"] == state.settings["store"], _USUAL.get(name, ACCENT)
            lines.append(Holding(name, own, style, is_picked, words.NONE if last.done else "…"))
            if last.refusal:
                refusals.append(f"{name}: {last.refusal}")
            elif last.done and state.bytes not in own:
                refusals.append(f"{name} is too large to measure there.")
        said = budgets.sentences(found)
        if not found and now.are_done(*self.later_jobs(now)):
            said.append("No crossing was found.")
        said += [f"{caveat}." for caveat in budgets.left_out(sizes)]

        has_theory = _shown(state.settings).values()
        # With nothing but measurements, the axis need not reach far beyond them.
        top = max(10**6, state.bytes, *(at for own in sizes.values() for at in own))
        span = BUDGETS[0], BUDGETS[-1] if any(has_theory) else top
        held = "Random memories" if state.settings.recipe.keys else "Memories"
        title = f"{held} per MB, against bytes"
        return [
            chart_pane(now, budgets.chart(title, lines, found, span, state.bytes)),
            Pane(
                f"In {words.size_in_bytes(state.bytes)}, at best d_k",
                lambda width, _: terminal.table(
                    pen, budgets.table(lines, state.bytes, width < 34), width
                ),
                [] if all(has_theory) else [(f"{budgets.MEASURED} measured", DIM)],
                len(lines) + 1,
                picked=[line.is_picked for line in lines].index(True),
            ),
            text_pane(now, f"{budgets.CROSSING} Crossings", " ".join([*said, *refusals])),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        chart, table, said = self.panes(now)
        if height < ROOMY:
            return self.with_sidebar(now, [chart], width, height, [table, said])
        said = said.fitted(width - sidebar.width_for(width), 2, height // 4)
        return self.with_sidebar(now, [chart, said], width, height, [table])
