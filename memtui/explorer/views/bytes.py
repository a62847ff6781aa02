"""How many memories each store holds in the same number of bytes."""

from functools import cached_property
from itertools import zip_longest
from typing import Any

from memtui.commands.size import budgets
from memtui.commands.size.budgets import BudgetCurve, Crossing, SizeByBudget, crossings
from memtui.commands.size.question import Size, SizeQuestion
from memtui.core import words
from memtui.core.words import DIM
from memtui.draw import terminal
from memtui.errors import InputError
from memtui.experiments import ranking, theory
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer.actions import Binding, both_ways, why_not
from memtui.explorer.jobs import AnyJob, Job, JobKind, job, question_about
from memtui.explorer.layout import ROOMY, Box, Pane
from memtui.explorer.panes import chart_pane, text_pane
from memtui.explorer.sidebar import sidebar_width
from memtui.explorer.state import State
from memtui.explorer.view_states import BUDGETS, BytesState
from memtui.explorer.views.base import NEURON_EACH, Saying, View
from memtui.explorer.views.plans.view import PlansView
from memtui.progress import Progress, parts
from memtui.sources.recipe import ROUNDING
from memtui.stores.families import colour_of
from memtui.stores.registry import in_order

_USUAL = ("outer", "lstsq", "relu2", "softmax", "delta")
_UNUSED = ("memories", "key_dim", "age", "top1", "key_family", "mean_cosine")
_EXPLANATION = {
    "The picture": (
        "Each line is how many memories a store fits in each MB, against its total bytes. The table"
        " has the counts at the cursor."
    ),
    "The question": (
        "Each store gets the same bytes, and the d_k that lets it hold the most random memories"
        " without passing the max ratio. A linear store spends the bytes on one float32 matrix,"
        " whatever the formats. The others spend them on keys and values, so wider keys leave room"
        " for fewer."
    ),
    "Attention, or an MLP": (
        "Neither wins outright. With no bias, attention holds more, because its exponential"
        " silences weak matches better than a square. A bias is a threshold below which a neuron"
        " stays silent. A high one puts the MLP ahead, but a query whose similarity to its key is"
        " under the bias then recalls nothing. Raise the bias to see the order change."
    ),
    "Theory and measurement": (
        "A line is theory. A store with no theory, which includes any store with rounded numbers,"
        " is measured up to the cursor. A capital letter is a measurement (* in the table), and a"
        " small letter is extrapolated from a smaller store (~). △ is as far as could be measured,"
        " so the store may hold more. ! marks too few samples of rare near neighbours. Unless you"
        " set the trials, memtui takes more until the answer is steady. For topk and for a store"
        " that forgets, the ratio is the worst of the pooled ratio, the median, and twice the share"
        " of queries that are over 1."
    ),
    "Crossings": (
        "× is where one store passes another. Where two lines cross, the point is solved for. Where"
        " a store is measured, the crossing is known only to lie between two budgets, with a lead"
        " of 10% on each side. Try another ratio, a similarity below 1, or q4_0 keys: the order"
        " changes."
    ),
}


@JobKind(to_save_memory="lower the bytes")
def _fill(
    progress: Progress, settings: Settings, sizes: tuple[int, ...], max_ratio: float
) -> dict[int, Size]:
    """Return the row of `memtui size` for each of these budgets."""
    found = {}
    for budget, share in zip(sizes, parts(progress, [1] * len(sizes)), strict=True):
        question = question_about(settings, SizeQuestion, bytes=budget, max_ratio=max_ratio)
        [found[budget]] = question.ask(share).rows
        share(1.0)
    return found


@job
def _solve(progress: Progress, crossing: Crossing, max_ratio: float) -> Crossing:
    return budgets.refined(crossing, max_ratio, progress)


@job
def _another_order(
    progress: Progress, stores: tuple[Settings, ...], budget: int, max_ratio: float
) -> str:
    def holds(store: Settings) -> int:
        progress(0)
        question = question_about(store, SizeQuestion, bytes=budget, max_ratio=max_ratio)
        return question.ask().rows[0].memories

    return ranking.another_order(stores, holds)


class BytesView(View):
    summary = "what each store holds in the same bytes; or a model's cache"
    leading = ("store",)
    unused = (*_UNUSED, "engine", "context")
    explanation = "Bytes: every store on one budget", _EXPLANATION

    @classmethod
    def variant(cls, state: State) -> type[View]:
        return PlansView if state.model and not state.of(BytesState).textbook else cls

    @property
    def _own(self) -> BytesState:
        return self.state.of(BytesState)

    @cached_property
    def settings(self) -> Settings:
        return self.state.settings.but(keys=None)

    @cached_property
    def shown(self) -> list[Settings]:
        plain = self.settings.but(**{name: DEFAULTS[name] for name in _UNUSED})
        stores = in_order(*_USUAL, plain.store)
        return [plain.but(store=each).without_unused() for each in stores]

    @cached_property
    def _here(self) -> dict[str, Size | None]:
        return {each.store.name: own.get(self._own.bytes) for each, own in self._sizes.items()}

    def note(self) -> str:
        most = (
            f"At {ranking.ranked_at(self.shown)}, {budgets.verdict(self._here, self._own.bytes)}."
        )
        order = self.now.value(self._order_job)
        return super().note() or " ".join(filter(None, [most, order, NEURON_EACH]))

    @cached_property
    def _order_job(self) -> Job[str]:
        by_theory = tuple(each for each in self.shown if self._has_theory[each])
        return _another_order(by_theory, self._own.bytes, self._own.max_ratio)

    def settable(self) -> list[str]:
        return sorted(super().settable(), key=lambda row: row not in ("bias", "beta", *ROUNDING))

    def texts(self) -> dict[str, str]:
        return {"bytes": words.size_in_bytes(self._own.bytes)}

    @cached_property
    def _has_theory(self) -> dict[Settings, bool]:
        return {each: theory.ratio(each) is not None for each in self.shown}

    def _fills_of(self, store: Settings) -> list[Job[dict[int, Size]]]:
        """Return the jobs that find how many memories a store fits in each budget of bytes.

        A store with no theory gets one more budget as each finishes, up to the picked budget or the
        limit of what can be measured. Larger budgets are included only if they are already done.
        """
        cursor, max_ratio = self._own.bytes, self._own.max_ratio
        if self._has_theory[store]:
            groups = [BUDGETS] if cursor in BUDGETS else [BUDGETS, (cursor,)]
            return [_fill(store, group, max_ratio) for group in groups]
        jobs = []
        for budget in sorted({*BUDGETS, cursor}):
            if self.now.are_done(fill := _fill(store, (budget,), max_ratio)) or budget <= cursor:
                jobs.append(fill)
            if not (found := self.now.value(fill)) or found[budget].at_limit:
                break
        return jobs

    @cached_property
    def _fills(self) -> dict[Settings, list[Job[dict[int, Size]]]]:
        return {each: self._fills_of(each) for each in self.shown}

    @cached_property
    def _sizes(self) -> dict[Settings, SizeByBudget]:
        return {
            store: dict(
                sorted(item for job in jobs for item in (self.now.value(job) or {}).items())
            )
            for store, jobs in self._fills.items()
        }

    @cached_property
    def _rough_crossings(self) -> list[Crossing]:
        sizes = self._sizes.items()
        return crossings(
            {store: {at: own[at] for at in own if at in BUDGETS} for store, own in sizes}
        )

    @cached_property
    def _crossings(self) -> list[Crossing]:
        """The budgets where one store overtakes another, smallest first, omitting unsolved ones."""
        found = (
            self.now.value(_solve(each, self._own.max_ratio)) if each.is_theory else each
            for each in self._rough_crossings
        )
        return sorted(filter(None, found), key=lambda each: each.bytes)

    def jobs(self) -> list[AnyJob]:
        by_theory = [
            job for each in self.shown if self._has_theory[each] for job in self._fills[each]
        ]
        solving = [
            _solve(each, self._own.max_ratio) for each in self._rough_crossings if each.is_theory
        ]
        measured = (self._fills[each] for each in self.shown if not self._has_theory[each])
        smallest_first = (job for jobs in zip_longest(*measured) for job in jobs if job)
        return [*by_theory, *solving, self._order_job, *smallest_first]

    def refusal(self) -> str:
        return ""  # a store that is too large to measure is named beside the chart

    def data(self) -> list[dict[str, Any]]:
        return [size.as_dict() for own in self._sizes.values() for size in own.values()]

    def details(self) -> dict[str, Any]:
        found = [
            {
                "store": each.rising.store.name,
                "passes": each.passed.store.name,
                "bytes": round(each.bytes) if each.is_theory else None,
                "behind_at": each.behind_at,
                "ahead_at": each.ahead_at,
            }
            for each in self._crossings
        ]
        return {"crossings": found}

    def _to_next_crossing(self) -> State:
        known = self._crossings or self._rough_crossings  # the rough ones are not solved for yet
        if not (places := [round(float(f"{each.bytes:.2g}")) for each in known]):
            raise InputError("no crossing is known here; try another ratio, format or store.")
        following = next((at for at in places if at > self._own.bytes), places[0])
        return self.state.change(BytesState, bytes=following)

    def _flip(self) -> State:
        if self.state.model is None:
            raise InputError("press g to open a model, and see its cache here.")
        return self.state.change(BytesState, textbook=False).but(zoom=0)

    def bindings(self) -> list[Binding]:
        budget = both_ways(lambda way: self.state.stepped("bytes", way))
        jump = self._to_next_crossing
        return [
            Binding("m M", "{lower|raise} the budget", budget, "budget"),
            Binding("c", "jump to the next crossing", [jump], "crossing", 3, why_not(jump)),
            Binding(
                "f", "flip to the model's cache", [self._flip], "model", 3, why_not(self._flip)
            ),
        ]

    def say(self) -> Saying:
        within = (
            f"In {words.size_in_bytes(self._own.bytes)}, with a ratio under {self._own.max_ratio:g}"
        )
        then = {"c": "for where one passes another", "M": "for more bytes"}
        attention, mlp = self._here["softmax"], self._here["relu2"]
        if not (attention and mlp):
            return Saying(f"{within}, the table shows how many memories each store holds.", then)
        first, second = (
            f"{'at least ' * size.at_limit}{words.count(size.memories)}"
            for size in (attention, mlp)
        )
        said = f"attention (softmax) holds {first} memories and an MLP (relu2) {second}"
        methods = {attention.method, mlp.method}
        how = ", in theory" * (methods == {"theory"}) + ", by estimate" * (
            "extrapolated" in methods
        )
        return Saying(f"{within}, {said}{how}.", then)

    def panes(self) -> list[Pane]:
        now, cursor, lines, refusals = self.now, self._own.bytes, [], []
        for each, own in self._sizes.items():
            name, last = each.store.name, now.status(self._fills[each][-1])
            is_picked, style = each["store"] == self.settings["store"], colour_of(name)
            lines.append(BudgetCurve(name, own, style, is_picked, words.NONE if last.done else "…"))
            if last.refusal:
                refusals.append(f"{name}: {last.refusal}")
            elif last.done and cursor not in own:
                refusals.append(f"{name} is too large to measure there.")
        said = budgets.sentences(self._crossings)
        if not self._crossings and now.are_done(*self.jobs()):
            said.append("No crossing was found.")
        said += [f"{caveat}." for caveat in budgets.left_out(self._sizes)]

        has_theory = self._has_theory.values()
        # With nothing but measurements, the axis need not reach far beyond them.
        top = max(10**6, cursor, *(at for own in self._sizes.values() for at in own))
        span = BUDGETS[0], BUDGETS[-1] if any(has_theory) else top
        held = "Random memories" if self.state.settings.recipe.keys else "Memories"
        chart = budgets.chart(f"{held} per MB, against bytes", lines, self._crossings, span, cursor)
        table = Pane(
            f"In {words.size_in_bytes(cursor)}, at best d_k",
            lambda width, _: terminal.table(
                now.pen, budgets.table(lines, cursor, width < 34), width
            ),
            [] if all(has_theory) else [(f"{budgets.MEASURED} measured", DIM)],
            len(lines) + 1,
            picked=[line.is_picked for line in lines].index(True),
            pick=self.pick_store([each.store for each in self._sizes]),
        )
        notes = text_pane(now, f"{budgets.CROSSING} Crossings", " ".join([*said, *refusals]))
        return [chart_pane(now, chart), table, notes]

    def layout(self, width: int, height: int) -> Box:
        chart, table, notes = self.panes()
        if height < ROOMY:
            return self.beside_sidebar(width, [chart], [table, notes])
        notes = notes.fitted(width - sidebar_width(width), 2, height // 4)
        return self.beside_sidebar(width, [chart, notes], [table])
