"""A character's picture, recalled through four stores."""

from typing import Any

from memtui.errors import printable
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Character, Job, Simulation
from memtui.explorer.snapshot import UPDATING, Pane, Snapshot
from memtui.explorer.state import PICTURE, State
from memtui.explorer.views.base import View
from memtui.render import curves, pictures, words
from memtui.render.curves import Curve
from memtui.render.pen import BOLD, DIM, Cell, Line, fit, length, side_by_side
from memtui.sources.pictures import GLYPHS, HEIGHT, WIDTH, Picture
from memtui.stores import in_order

_USUAL = ("outer", "relu", "relu2", "softmax")
_GIVES_WAY = "relu"  # to a chosen store that is not among them
_COLUMNS = 1 + len(_USUAL)
_LABEL_ROWS = 2
_CAPTION = "Each picture is a real recall: the original, plus interference. Space plays M upward."


def _scale(width: int, height: int) -> int:
    return max(1, min((width // _COLUMNS - 1) // (2 * WIDTH), (height - _LABEL_ROWS) // HEIGHT))


def _originals(state: State) -> tuple[str | Picture, ...]:
    """A user's picture is stored at each size, as shrinking a recall would hide its noise."""
    return (
        state.picture.sizes if state.picture and state.character == PICTURE else (state.character,)
    )


def _name(state: State) -> str:
    return state.picture.name if state.picture and state.character == PICTURE else state.character


def _fitting(state: State, width: int, height: int) -> tuple[str | Picture, int]:
    """What to show in a gallery of this size, and the rows that it takes."""
    smallest, *larger = _originals(state)
    if isinstance(smallest, str):
        return smallest, _scale(width, height) * HEIGHT
    room = width // _COLUMNS - 1, max(height - _LABEL_ROWS, HEIGHT)
    fits = [each for each in larger if len(each[0]) <= room[0] and len(each) <= room[1]]
    return (best := [smallest, *fits][-1]), len(best)


class CharacterView(View):
    name = "character"
    summary = "a stored letter or --picture, recalled through four stores"
    unused = ("value_dim", "top1", "trials", "queries")

    def shown(self, state: State) -> list[Settings]:
        chosen = state.settings["store"]
        names = _USUAL if chosen in _USUAL else {*_USUAL, chosen} - {_GIVES_WAY}
        return [state.settings.but(store=store) for store in in_order(*names)]

    def rows(self, state: State) -> list[str]:
        store, *rest = super().rows(state)
        return [store, "character", *rest]

    def jobs(self, state: State) -> list[Job]:
        return [job for original in _originals(state) for job in self._jobs(state, original)]

    def _jobs(self, state: State, original: str | Picture) -> list[Simulation]:
        return [
            Character(settings.without_unused().but(queries=1), original)
            for settings in self.shown(state)
        ]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return self.jobs(state)

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return [
            {
                "store": recalled.store,
                "memories": job.settings.memories,
                "key_dim": job.settings.key_dim,
                "character": _name(now.state),
                "ratio": recalled.ratio,
            }
            | {
                f"pixel_{y}_{x}": ink
                for y, row in enumerate(recalled.picture)
                for x, ink in enumerate(row)
            }
            for job in self._jobs(now.state, _originals(now.state)[-1])
            if (recalled := now.value(job))
        ]

    def _gallery(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, each, scale = now.pen, width // _COLUMNS, _scale(width, height)
        original, rows = _fitting(now.state, width, height)
        is_own = not isinstance(original, str)  # its pixels are cells already

        def column(name: Cell, pixels: Picture | None, style: str, label: Cell) -> list[Line]:
            drawn = (
                pictures.picture(
                    pen, pixels, 1 if is_own else scale, not is_own and each >= 2 * WIDTH, style
                )
                if pixels
                else [Line()] * rows
            )
            centred = [
                fit(pen.line(" " * ((each - length(line)) // 2)) + line, each) for line in drawn
            ]
            return [pen.centred(name, each), *centred, pen.centred(label, each)]

        pixels = GLYPHS[original] if isinstance(original, str) else original
        columns = [column(("original", DIM), pixels, "", ("ratio:", DIM))]
        for index, job in enumerate(self._jobs(now.state, original)):
            store, style = job.settings.store.name, curves.look(index)[1]
            recalled, is_current = now.picture_of(job, (store, len(pixels), len(pixels[0])))
            label: Cell = (
                UPDATING
                if recalled
                else ("too large" if now.outcome(job).refusal else "measuring…", DIM)
            )
            if is_current:
                word, verdict_style = words.verdict(recalled.ratio)
                label = (f"{words.number(recalled.ratio, 2)} {word}", verdict_style)
            name = (f"▸ {store}  ", BOLD) if store == now.state.settings.store.name else (store, "")
            columns.append(column(name, recalled and recalled.picture, style, label))
        lines = side_by_side(*columns)
        return [[]] * ((height - len(lines)) // 2) + lines

    def _fullness(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, shown = now.pen, self.shown(now.state)
        lines = [Curve(settings, (), *curves.look(i)) for i, settings in enumerate(shown)]
        capacities = [theory.capacity(settings) for settings in shown]
        if not any(capacities):
            return pen.wrap(
                f"{_CAPTION} No theory applies here; view 2 measures the capacities.", width, DIM
            )
        fills = [
            capacity and settings.memories / capacity
            for settings, capacity in zip(shown, capacities, strict=True)
        ]
        cells: list[list[Cell]] = [
            [
                (curve.settings.store.name, curve.style),
                words.count(capacity).rjust(9),
                words.fullness(fill).rjust(7),
            ]
            for curve, capacity, fill in zip(lines, capacities, fills, strict=True)
        ]
        table = pen.table(["<store", "capacity", "full"], cells, width)
        for line, curve, fill in zip(table[1:], lines, fills, strict=True):
            if fill is not None:
                line += pen.line("  ") + pen.meter(fill, width - length(line) - 2, curve.style)
        if height - len(table) < 9:
            caption = pen.wrap(_CAPTION, width, DIM)
            gap: list[Line] = [[]] * (len(table) + len(caption) < height)
            return table + gap + caption
        chart = curves.ratio_chart(
            pen, lines, curves.memory_axis(shown), width, height - len(table) - 2, floor=-2
        )
        chart.cursor(now.state.settings.memories)
        return [*table, [], pen.line((curves.RATIO_TITLE, DIM)), *chart.lines()]

    def panes(self, now: Snapshot) -> list[Pane]:
        settings = now.state.settings
        others, kind = settings.memories - 1, "random" if settings.recipe.keys is None else "other"
        title = (
            f"Recalling {printable(_name(now.state))} from among {others:,} {kind}"
            f" {'memory' if others == 1 else 'memories'}"
        )
        return [
            Pane(title, lambda width, height: self._gallery(now, width, height)),
            Pane(
                "Theory: how full each store is",
                lambda width, height: self._fullness(now, width, height),
            ),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        gallery, fullness = self.panes(now)
        top, left = (
            _fitting(now.state, width - 4, height - 11)[1] + _LABEL_ROWS + 2,
            sidebar.width_for(width),
        )
        below = side_by_side(
            self.sidebar(now, left, height - top, False),
            fullness.draw(now.pen, width - left, height - top),
        )
        return gallery.draw(now.pen, width, top) + below
