"""The Bytes view of a real model: ways to hold its KV cache, and what each costs."""

from collections.abc import Sequence
from typing import Any

from memtui.core.number_formats import FORMATS, UNROUNDED
from memtui.errors import InputError, printable
from memtui.experiments.cache.engines import default_plans
from memtui.experiments.cache.plans import UNCOMPRESSED, Plan, bytes_per_token
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.binding import Action, Binding, sets
from memtui.explorer.bytes_jobs import Cache, ReadCache, TryPlans
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import Pane, Snapshot, framed, stacked
from memtui.explorer.state import State
from memtui.explorer.views.base import View, as_rows
from memtui.render import cache as cache_text
from memtui.render import layers, words
from memtui.render.pen import BOLD, DIM, GOOD, WARNING, Cell, Line, side_by_side
from memtui.results import CachePlan
from memtui.sources.recipe import ROUNDING

_FORMAT_ROWS = ("key_format", "value_format")
_CHOICES = tuple(name for name in FORMATS if name != UNROUNDED)
_EXPLANATION = {
    "Plans": (
        "A plan is a number format for the cache's keys, and one for its values. The chart has the"
        " usual ones and yours. Its line joins those that no other beats in both bytes and error."
    ),
    "Error": (
        "How far attention's output moves when the cache is rounded, over its length, on the second"
        " half of the tokens. Each layer is given its true input, so errors do not compound here. A"
        " plan's error is the root mean square of its layers'."
    ),
    "Before you use one": (
        "An error is not the model's loss. 'memtui cache SOURCE' runs the model on the changed"
        " cache and measures the KL; with --engine it follows that engine and prints its flags."
    ),
}


def _picked(state: State) -> Plan:
    """An engine's uncompressed cache has 16 bits."""
    keys, values = (state.settings[row].replace(UNROUNDED, UNCOMPRESSED) for row in _FORMAT_ROWS)
    return Plan(keys, values, state.settings["rotate"])


def _reading(state: State) -> ReadCache:
    assert state.model
    return ReadCache(state.model)


def _usual(state: State, cache: Cache) -> tuple[Plan, ...]:
    """Largest first."""
    plans = default_plans(rotate=state.settings["rotate"])
    plans.sort(key=lambda plan: -bytes_per_token(plan, cache.shapes, cache.capture.length))
    return tuple(plan for plan in plans if not cache.objection(plan))


def _tries(now: Snapshot) -> list[TryPlans]:
    """The picked plan goes first and alone, unless the usual ones already answer for it."""
    reading, picked = _reading(now.state), _picked(now.state)
    if (cache := now.value(reading)) is None:
        return []
    usual = TryPlans(reading.model, cache, _usual(now.state, cache))
    if cache.objection(picked) or (picked in usual.plans and now.outcome(usual).done):
        return [usual]
    return [TryPlans(reading.model, cache, (picked,)), usual]


def _rows(now: Snapshot) -> dict[Plan, CachePlan]:
    """Only those of every layer, largest first."""
    done = [now.value(job) or {} for job in _tries(now) if now.outcome(job).done]
    rows = {plan: row for each in done[::-1] for plan, row in each.items()}
    return dict(sorted(rows.items(), key=lambda item: -item[1].bytes_per_token))


def _next_plan(direction: int) -> Action:
    def action(now: Snapshot) -> State:
        state, picked = now.state, _picked(now.state)
        cache = now.value(_reading(state))
        plans = _usual(state, cache) if cache else default_plans(rotate=picked.rotate)
        plan = plans[(plans.index(picked) + direction) % len(plans) if picked in plans else 0]
        formats = {row: getattr(plan, row) for row in _FORMAT_ROWS}
        try:
            settings = state.settings.but(**formats)
        except InputError:  # the other views' dimensions give way
            settings = state.settings.but(
                **formats, **{d: DEFAULTS[d] for d in ("key_dim", "value_dim")}
            )
        return state.but(settings=settings)

    return action


def _evidence(cache: Cache) -> str:
    kind = "memtui's passage" if cache.is_passage else "the probe" if cache.capture.pairs else ""
    return f"on the last {cache.scored_tokens:,} tokens" + f" of {kind}" * bool(kind)


class PlansView(View):
    name = "bytes"
    summary = ""
    is_about_model = True
    unused = ("memories", "key_dim")
    first_row = "key_format"
    bindings = (
        Binding(
            "n N",
            "go to the next {smaller|larger} plan",
            [_next_plan(1), _next_plan(-1)],
            "plan",
            0,
        ),
        Binding("f", "flip to the textbook stores", [sets(textbook=True, zoom=0)], "textbook", 3),
    )

    def choices(self, row: str) -> Sequence[str]:
        return _CHOICES if row in _FORMAT_ROWS else ()

    def subject(self, state: State) -> Settings:
        plan = _picked(state)
        return state.settings.but(key_format=plan.key_format, value_format=plan.value_format)

    def uses(self, state: State, name: str) -> bool:
        return name in (*ROUNDING, "seed", "threads")

    def rows(self, state: State) -> list[str]:
        return list(ROUNDING)

    def heading(self, state: State) -> list[str]:
        return [printable(_reading(state).model.source).removeprefix("hf:")]

    def explanation(self) -> tuple[str, dict[str, str]]:
        return "Bytes: a real model's KV cache", _EXPLANATION

    def jobs(self, state: State) -> list[Job]:
        return [_reading(state)]

    def later_jobs(self, now: Snapshot) -> list[Job]:
        return list(_tries(now))

    def refusal(self, now: Snapshot) -> str:
        cache = now.value(_reading(now.state))
        if objection := cache and cache.objection(_picked(now.state)):
            return f"{objection}."
        jobs = [_reading(now.state), *_tries(now)]
        return next(filter(None, (now.outcome(job).refusal for job in jobs)), "")

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return as_rows(list(_rows(now).values()))

    def drawn(self, now: Snapshot) -> list[Any]:
        return list(_rows(now).values())

    def details(self, now: Snapshot) -> dict[str, Any]:
        if (row := _rows(now).get(_picked(now.state))) is None:
            return {}
        errors = [{"layer": number, "error": error} for number, error in row.layer_errors]
        formats = {name: getattr(row, name) for name in ROUNDING}
        return {"picked": formats | {"layers": errors}}

    def panes(self, now: Snapshot) -> list[Pane]:
        pen, picked, rows = now.pen, _picked(now.state), _rows(now)
        reading, tries, refusal = _reading(now.state), _tries(now), self.refusal(now)
        cache, place = now.value(reading), list(rows).index(picked) if picked in rows else -1
        so_far = rows.get(picked) or (tries and (now.value(tries[0]) or {}).get(picked))

        def chart(width: int, height: int) -> list[Line]:
            if cache is None and not refusal:
                share = now.outcome(reading).share
                said = f"Loading and running {printable(reading.model.source)}… {share:.0%}"
                return [[], *pen.wrap(said, width, BOLD)]
            if cache is None or not (now.outcome(tries[-1]).done and rows):
                return now.waiting(tries[-1] if tries else reading, width, height)
            return cache_text.error_chart(pen, list(rows.values()), width, height, place)

        def by_layer(width: int, height: int) -> list[Line]:
            if cache and refusal:
                return pen.wrap(refusal, width, WARNING)
            if not so_far:
                return now.waiting(tries[0], width, height) if tries else []
            return layers.error_chart(pen, so_far.layer_errors, cache.capture.layers, width, height)

        def table(width: int, height: int) -> list[Line]:
            cells: list[list[Cell]] = []
            for index, row in enumerate(rows.values()):
                name = (
                    row.key_format if row.key_format == row.value_format else cache_text.name(row)
                )
                texts = [
                    f"{cache_text.mark(index)}{'▸' if index == place else ' '}{name}",
                    words.number(row.error, 2),
                ]
                texts.append(words.size_in_bytes(row.bytes_per_token))
                cells.append([(text, f"{GOOD} reverse" * (index == place)) for text in texts])
            first = max(0, place + 2 - height)
            return pen.table(["<keys/values", "error", "a token"], cells[first:], width)

        caption: list[Cell] = []
        if row := rows.get(picked):
            whole = bytes_per_token(Plan(), cache.shapes, cache.capture.length)
            size = f"{words.size_in_bytes(row.bytes_per_token)}, {row.bytes_per_token / whole:.0%}"
            caption = [(f"{size} of f16; layer {row.worst_layer} is worst", DIM)]
        named = f"{picked.key_format}/{picked.value_format}"
        return [
            Pane("Error against bytes a token", chart, [(_evidence(cache), DIM)] if cache else []),
            Pane(f"Error by layer under {named}", by_layer, caption, share=5),
            Pane("Plans", table),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, left, rows = (
            now.pen,
            max(sidebar.width_for(width), 32 * (width >= 76)),
            self.rows(now.state),
        )
        *charts, table = self.panes(now)
        room = height - len(rows) - 3
        settings = sidebar.settings_section(now, self.subject(now.state), rows, left, len(rows))
        plans = [(table.title, BOLD)], table.body(left - 4, room), room
        return side_by_side(
            framed(pen, [settings, plans], left), stacked(pen, charts, width - left, height)
        )
