"""The geometry of a user's keys, and what each store makes of them."""

from typing import Any

from memtui.experiments.settings import Settings
from memtui.explorer import sidebar
from memtui.explorer.binding import Binding, refusal_of
from memtui.explorer.jobs import Analyse, Job, Worst
from memtui.explorer.snapshot import Pane, Snapshot, stacked
from memtui.explorer.state import State
from memtui.explorer.views import keys_panes
from memtui.explorer.views.base import View, as_rows
from memtui.render import bars, curves, keys
from memtui.render.pen import ACCENT, BOLD, DIM, Cell, Line, fit, plain, side_by_side
from memtui.stores import LADDER, in_order

_ROOM_FOR_ALL, _ROOM_FOR_LABELS = 32, 110  # rows, and columns
_STORE_ROWS = len(LADDER)  # a heading, and all but delta


class KeysView(View):
    name = "keys"
    summary = "how the keys lie: yours, with --keys SOURCE"
    unused = ("similarity", "value_dim", "top1", "trials", "queries", "lr", "decay", "age")
    bindings = (
        Binding(
            "n N",
            "load the {next|previous} set of keys: a layer, an expert or a head",
            [
                lambda now: keys_panes.next_set(now.state, 1),
                lambda now: keys_panes.next_set(now.state, -1),
            ],
            "next keys",
            0,
            refusal_of(lambda now: keys_panes.next_set(now.state, 1)),
        ),
        Binding(
            "w W",
            "go to the {next|previous} of the worst rows",
            [lambda now: keys_panes.next_worst(now, 1), lambda now: keys_panes.next_worst(now, -1)],
            "worst",
            0,
        ),
    )

    def shown(self, state: State) -> list[Settings]:
        return [state.settings.but(store=each) for each in in_order(*LADDER, state.settings.store)]

    def rows(self, state: State) -> list[str]:
        return [*(state.shelf.axes() if state.shelf else ()), *super().rows(state)]

    def jobs(self, state: State) -> list[Job]:
        return [*([Worst.of(state.settings)] if state.worst else []), Analyse.of(state.settings)]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return self.jobs(state)

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return as_rows(self.drawn(now))

    def drawn(self, now: Snapshot) -> list[Any]:
        return list(now.value(self.jobs(now.state)[0]) or ())

    def panes(self, now: Snapshot, width: int = 48) -> list[Pane]:
        if now.state.loading:
            return [keys_panes.loading_pane(now)] * max(now.state.zoom, 1)
        cosines, *others = self._measured(now)
        panes = [keys_panes.worst_pane(now) if now.state.worst else cosines, *others]
        panes += filter(None, [keys_panes.reading_pane(now, width)])
        return panes + panes[-1:] * (now.state.zoom - len(panes))  # the last keys had more to say

    def _measured(self, now: Snapshot) -> list[Pane]:
        pen, job = now.pen, Analyse.of(now.state.settings)
        rows = now.value(job)
        geometry = rows[0].geometry if rows else None

        def histogram(width: int, height: int) -> list[Line]:
            return (
                bars.cosine_chart(pen, geometry, width, height)
                if geometry
                else now.waiting(job, width, height)
            )

        def stores(width: int, _: int) -> list[Line]:
            return keys.store_table(pen, rows, width, now.state.settings.store.name) if rows else []

        def facts(width: int, height: int) -> list[Line]:
            if geometry is None:
                return []
            lines = [pen.apart(name, value, width) for name, value in keys.facts(geometry)]
            lines += [[], pen.line(("Most confusable pairs", BOLD))]
            return lines + keys.pair_table(pen, geometry, max(height - len(lines) - 1, 1))

        own = now.state.settings.recipe.keys is not None
        key: list[Cell] = [
            ("█", ACCENT),
            (" these keys  ", DIM),
            (curves.THEORY_SWATCH, BOLD),
            (" theory for random keys", DIM),
        ]
        sampled = geometry and geometry.queries < geometry.memories
        note = (
            "load your own with --keys SOURCE"
            if not own
            else "estimated from a sample"
            if sampled
            else "exact over all pairs"
        )
        if (store := now.state.settings.store).forgets:
            note = f"no forgetting here: see {store.name} in view 4"
        count = f"{job.settings.memories:,}"
        return [
            Pane("Pairs of keys by cosine", histogram, key),
            Pane(
                f"{'All' if own else 'The first'} {count} keys in each store",
                stores,
                [(note, DIM)] if rows else [],
                len(rows) + 1 if rows else _STORE_ROWS,
            ),
            Pane(
                f"{count} × {job.settings.key_dim:,} keys" if own else f"The first {count} keys",
                facts,
            ),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        left = sidebar.width_for(width)
        if now.state.loading:
            waiting = keys_panes.loading_pane(now).draw(now.pen, width - left, height)
            return side_by_side(self.sidebar(now, left, height, False), waiting)
        first, stores, facts, *notes = self.panes(now, width - left - 4)
        own = now.state.settings.recipe.keys
        if now.state.worst and own and own.labels is not None and width < _ROOM_FOR_LABELS:
            return stacked(now.pen, [first, *notes], width, height)
        right = [first] if now.state.worst and height < _ROOM_FOR_ALL else [first, stores]
        if notes and height < _ROOM_FOR_ALL:
            said = now.pen.wrap(
                " ".join(plain([line]) for line in notes[0].body(10**6, 1)), width - 2, DIM
            )
            if len(said) > 2:
                said = [
                    said[0],
                    fit(said[1], width - 20) + now.pen.line((" … z shows it all", DIM)),
                ]
            return self._columns(now, right, facts, width, height - len(said)) + [
                now.pen.line(" ") + line for line in said
            ]
        return self._columns(now, right + notes, facts, width, height)

    def _columns(
        self, now: Snapshot, right: list[Pane], facts: Pane, width: int, height: int
    ) -> list[Line]:
        left, top = sidebar.width_for(width), min(len(self.rows(now.state)) + 2, height // 3)
        column = self.sidebar(now, left, top, False) + facts.draw(now.pen, left, height - top)
        return side_by_side(column, stacked(now.pen, right, width - left, height))
