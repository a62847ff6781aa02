"""A character's picture, recalled through four stores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from memtui.commands.recall.report import ratio_with_verdict
from memtui.commands.sweep.report import at_memories, memory_axis, ratio_chart
from memtui.core import words
from memtui.core.chart import Framed, Gallery
from memtui.core.words import BOLD, DIM, SERIES, Cell
from memtui.draw import gallery as galleries
from memtui.draw import terminal
from memtui.draw.pen import Line, length
from memtui.errors import printable
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, Simulation
from memtui.explorer.snapshot import UPDATING, Pane, Snapshot, beside, text_pane
from memtui.explorer.state import State
from memtui.explorer.views import Saying, View, to_play
from memtui.progress import Progress
from memtui.sources.pictures import GLYPHS, HEIGHT, Picture
from memtui.stores.registry import in_order

_USUAL = ("outer", "relu", "relu2", "softmax")
_GIVES_WAY = "relu"  # to a chosen store that is not among them


@dataclass(frozen=True)
class RecallPicture(Simulation):
    original: str | Picture

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.recall.answer import recall_character

        yield recall_character(self.settings, self.original, progress)


def _originals(state: State) -> tuple[str | Picture, ...]:
    """A user's picture is stored at each size, as shrinking a recall would hide its noise."""
    return state.shown_picture.sizes if state.shown_picture else (state.character,)


def _name(state: State) -> str:
    return state.shown_picture.name if state.shown_picture else state.character


def _fitting(state: State, width: int, height: int) -> str | Picture:
    """What to show in a gallery of this size."""
    smallest, *larger = _originals(state)
    columns, rows = width // (1 + len(_USUAL)) - 1, max(height - galleries.CAPTION_ROWS, HEIGHT)
    fits = [each for each in larger if len(each[0]) <= columns and len(each) <= rows]
    return fits[-1] if fits else smallest


class CharacterView(View):
    summary = "a stored letter or --picture, recalled through four stores"
    unused = ("value_dim", "top1", "trials", "queries")

    def shown(self, state: State) -> list[Settings]:
        chosen = state.settings["store"]
        names = _USUAL if chosen in _USUAL else {*_USUAL, chosen} - {_GIVES_WAY}
        return [state.settings.but(store=store) for store in in_order(*names)]

    def settable(self, state: State) -> list[str]:
        return ["character", *super().settable(state)]

    def jobs(self, state: State) -> list[Job]:
        return [job for original in _originals(state) for job in self._jobs(state, original)]

    def _jobs(self, state: State, original: str | Picture) -> list[Simulation]:
        return [
            RecallPicture(settings.without_unused().but(queries=1), original)
            for settings in self.shown(state)
        ]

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

    def say(self, now: Snapshot) -> Saying:
        jobs = self._jobs(now.state, _originals(now.state)[0])
        found = [recalled for recalled in map(now.value, jobs) if recalled]
        lost = [recalled.store for recalled in found if recalled.ratio >= 1]
        said = "Each picture is a real recall, the original plus noise from the other memories"
        if len(found) == len(jobs) and len(lost) in (0, len(jobs)):
            said += ": it is lost in all four" if lost else ": all four still hold it"
        elif lost:
            said += f": it is lost in {words.joined(lost)}"
        is_seen = len(lost) > 2 and not now.state.playing
        return Saying(f"{said}.", {"4": "for forgetting"} if is_seen else to_play(now.state))

    def _gallery(self, now: Snapshot, original: str | Picture) -> Gallery:
        settings, is_own = now.state.settings, not isinstance(original, str)
        pixels = GLYPHS[original] if isinstance(original, str) else original
        pictures = [Framed(("original", DIM), pixels, "", ("ratio:", DIM))]
        for index, job in enumerate(self._jobs(now.state, original)):
            store = job.settings.store.name
            recalled, is_current = now.picture_of(job, (store, len(pixels), len(pixels[0])))
            caption: Cell = "too large" if now.refusal(job) else "measuring…", DIM
            if recalled:
                caption = ratio_with_verdict(recalled.ratio) if is_current else UPDATING
            name = (f"▸ {store}  ", BOLD) if store == settings.store.name else (store, "")
            pictures.append(Framed(name, recalled and recalled.picture, SERIES[index], caption))
        others, kind = settings.memories - 1, "random" if settings.recipe.keys is None else "other"
        among = words.plural(others, f"{kind} memory", f"{kind} memories")
        return Gallery(
            f"Recalling {printable(_name(now.state))} from among {among}", pictures, is_own
        )

    def _fullness(self, now: Snapshot) -> Pane:
        pen, shown, title = now.pen, self.shown(now.state), "Theory: how full each store is"
        capacities = [theory.capacity(settings) for settings in shown]
        if not any(capacities):
            said = "No theory applies here; view 2 measures the capacities."
            return text_pane(now, title, said, DIM)
        memories = now.state.settings.memories
        fills = [capacity and memories / capacity for capacity in capacities]
        curves = [Curve(each.store.name, (), "", SERIES[i], each) for i, each in enumerate(shown)]
        cells: list[list[Cell]] = [
            [
                (curve.name, curve.style),
                words.count(capacity).rjust(9),
                words.fullness(fill).rjust(7),
            ]
            for curve, capacity, fill in zip(curves, capacities, fills, strict=True)
        ]
        cursor, x = at_memories(memories), memory_axis(shown)
        chart = ratio_chart(curves, x, "ratio", 0.01, 10, cursor=cursor, has_names=True)

        def body(width: int, height: int) -> list[Line]:
            table = pen.table(["<store", "capacity", "full"], cells, width)
            for line, curve, fill in zip(table[1:], curves, fills, strict=True):
                if fill is not None:
                    line += pen.line("  ") + pen.meter(fill, width - length(line) - 2, curve.style)
            if len(table) > height:  # every store matters more than the header
                return table[1:]
            if (room := height - len(table)) >= 9:
                drawn = terminal.chart(pen, chart, width, room - 2)
                return [*table, [], pen.line((f"{chart.title}, in theory", DIM)), *drawn]
            return table

        return Pane(title, body, chart=chart)

    def panes(self, now: Snapshot) -> list[Pane]:
        def gallery(width: int, height: int) -> list[Line]:
            fitting = self._gallery(now, _fitting(now.state, width, height))
            return terminal.chart(now.pen, fitting, width, height)

        largest = self._gallery(now, _originals(now.state)[-1])
        return [Pane(largest.title, gallery, chart=largest), self._fullness(now)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        gallery, fullness = self.panes(now)
        room, left = (width - 4, max(height - 11, 0)), sidebar.width_for(width)
        top = galleries.rows_needed(self._gallery(now, _fitting(now.state, *room)), *room) + 2
        below = beside(now.pen, self.column(now, left, height - top), [fullness], width)
        return gallery.draw(now.pen, width, top) + below
