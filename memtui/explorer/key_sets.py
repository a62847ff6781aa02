"""Every set of keys in a user's source, of which a few are in memory at a time."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from memtui.errors import InputError, printable, quoted
from memtui.experiments.grids import CHANGES, SOURCE_OPTIONS
from memtui.explorer.jobs import Job, Simulation
from memtui.progress import Progress, silent
from memtui.sources.keyset import EmptyKeys, KeySet

if TYPE_CHECKING:
    from memtui.sources.selection import Selection

AXES = ("stack", "layer", "expert", "head")
KEY_OPTIONS = ("keys", *SOURCE_OPTIONS, *CHANGES)
_MOST_LOADED = 3


class Move(NamedTuple):
    """A step along a row whose values only the state knows."""

    by: int


@dataclass(frozen=True, eq=False)
class KeySets:
    given: Mapping[str, Any]  # the options that name the source, but not a place in it
    sets: list["Selection"]
    loaded: dict[int, KeySet] = field(default_factory=dict)  # oldest first

    def axes(self) -> list[str]:
        """Those along which the sets differ."""
        return [axis for axis in AXES if len({getattr(each, axis) for each in self.sets}) > 1]

    def place(self, index: int) -> dict[str, Any]:
        """The options that pick this set."""
        place = {axis: getattr(self.sets[index], axis) for axis in AXES}
        if "stack" not in self.axes():
            del place["stack"]
        return {axis: value for axis, value in place.items() if value is not None}

    def name(self, index: int) -> str:
        said = " ".join(f"{axis} {value}" for axis, value in self.place(index).items())
        return printable(said.removeprefix("stack ") or self.sets[index].name)

    def moved(self, index: int, axis: str, to: Any) -> int:
        """The set with another value on one axis, and as many of the others kept as can be."""
        here, outer = self.sets[index], AXES[: AXES.index(axis)]
        near = {
            i: each
            for i, each in enumerate(self.sets)
            if all(getattr(each, name) == getattr(here, name) for name in outer)
        }
        values = list(dict.fromkeys(getattr(each, axis) for each in near.values()))
        if values == [None]:
            raise InputError(f"{self.name(index)} has no {axis}s.")
        if isinstance(to, Move):
            to = values[(values.index(getattr(here, axis)) + to.by) % len(values)]
        found = [i for i, each in near.items() if str(getattr(each, axis)) == str(to).strip()]
        if not found:
            known = ", ".join(map(str, values if len(values) < 7 else [values[0], "…", values[-1]]))
            raise InputError(f"there is no {axis} {quoted(to)}; pick from {printable(known)}.")
        return max(found, key=lambda i: [getattr(near[i], a) == getattr(here, a) for a in AXES])

    def load(self, index: int, progress: Progress = silent) -> KeySet:
        from memtui.sources.keyset import Changes

        if (keys := self.loaded.get(index)) is None:
            chosen = self.sets[index]
            if chosen.layer is not None:  # a layer comes with its values if it is asked for alone
                alone = _select({**self.given, **self.place(index)})
                chosen = next(each for each in alone if each.name == chosen.name)
            changes = Changes(**{name: self.given[name] for name in CHANGES if name in self.given})
            keys = self.loaded[index] = changes.apply(chosen.load(progress))[0]
            for old in list(self.loaded)[:-_MOST_LOADED]:
                self.loaded.pop(old, None)
        return keys


def _select(options: Mapping[str, Any]) -> list["Selection"]:
    from memtui.sources import selection  # its readers take a moment to import

    picks = {name: options[name] for name in SOURCE_OPTIONS if name in options}
    return selection.select(options["keys"], **picks)


def open_key_sets(options: Mapping[str, Any], progress: Progress = silent) -> tuple[KeySets, int]:
    """With the first set that the options pick, which is loaded. Its neighbours stay in reach."""
    given = {name: options[name] for name in KEY_OPTIONS if name in options and name not in AXES}
    sets = picked = _select(options)
    if options.keys() & AXES:
        with contextlib.suppress(InputError):  # a fault elsewhere need not stop these
            sets = _select(given | ({} if picked[0].layer is None else {"layer": "all"}))
    key_sets, places = KeySets(given, sets), {each.name: i for i, each in enumerate(sets)}
    *earlier, last = (places[each.name] for each in picked)
    for index in earlier:
        with contextlib.suppress(EmptyKeys):
            key_sets.load(index, progress)
            return key_sets, index
    key_sets.load(last, progress)
    return key_sets, last


@dataclass(frozen=True)
class LoadKeys(Job):
    key_sets: KeySets
    index: int
    to_save_memory = "pick a smaller set of keys"

    def run(self, progress: Progress) -> Iterator[Any]:
        yield self.key_sets.load(self.index, progress)

    def outdates(self, old: Job) -> bool:
        """A result is kept under its settings, which would keep their keys in memory."""
        if isinstance(old, LoadKeys):
            return old.index not in old.key_sets.loaded
        keys = old.settings.recipe.keys if isinstance(old, Simulation) else None
        return keys is not None and keys not in self.key_sets.loaded.values()
