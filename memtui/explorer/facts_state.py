"""The Facts view's own settings. `memtui --help` imports this, so it imports no NumPy."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from memtui.errors import InputError, quoted
from memtui.experiments.fact_cases import FACT_OPTIONS, MAX_FACTS, FactCase, parse_any_store
from memtui.experiments.settings import OPTIONS
from memtui.explorer.view_states import ViewState
from memtui.options import stepping
from memtui.options.declaring import as_field, switch_option, value_option
from memtui.options.parsing import Whole
from memtui.sources.facts.table import CAPITALS, MAX_ANSWERS, CueAnswer, FactTable, capitals, tidied
from memtui.stores.base import BaseStore
from memtui.stores.registry import STORES
from memtui.stores.trained import TrainedStore

_SEPARATORS = ("=", "→", "->", "\t", ",")  # the first one that a typed fact has divides it
_FEW_CAPITALS = {"memories": 10, "key_dim": 4}  # so narrow that look-alike names collide
_RANDOM = {"memories": 200, "key_dim": 64}  # the d_k of the opening screen's layer


def parse_fact(text: str) -> CueAnswer:
    """Parse "cue = answer". A cue may hold an equals sign that is written as \\=."""
    for separator in _SEPARATORS:
        cells = re.split(rf"(?<!\\){separator}", text, maxsplit=1)
        if len(cells) == 2 and all(cells := [tidied(c.replace("\\=", "=")) for c in cells]):
            return CueAnswer(*cells)
    raise InputError(f"write a fact as cue = answer, such as Mars = red; got {quoted(text)}.")


def _parse_cue(name: str, value: Any) -> str:
    if cue := tidied(str(value)):
        return cue
    raise InputError(f"the {name} is empty; give some text.")


@dataclass(frozen=True)
class FactsState(ViewState):
    """The view keeps its own store, M and d_k, because facts collide at other sizes than memories.

    Any of the three that is None takes its value from `own_defaults`.
    """

    navigation = ("cue", "watched")

    facts: str | None = as_field(
        value_option("FILE", "a table of cues and answers, for the Facts view", usually=CAPITALS)
    )
    header: bool = as_field(switch_option("the first line of that table names its columns"))
    no_header: bool = as_field(switch_option("the first line of that table is a fact"))
    fact: tuple[CueAnswer, ...] = as_field(
        value_option(
            "CUE=ANSWER",
            "one more fact to store; repeat the flag for more",
            lambda _, texts: tuple(map(parse_fact, [texts] if isinstance(texts, str) else texts)),
            combine=list,
        ),
        default=(),
    )
    cue: str | None = as_field(value_option("TEXT", "the cue whose scores are shown", _parse_cue))
    random_facts: bool = as_field(switch_option("show random facts in the Facts view"))
    answers: int = as_field(
        FACT_OPTIONS["answers"].but(step=stepping.by_doublings(2, MAX_ANSWERS, 1))
    )
    width: int = as_field(FACT_OPTIONS["width"])
    steps: int = as_field(FACT_OPTIONS["steps"].but(step=stepping.by_doublings(1, 1_000_000, 1)))
    weight_format: str = as_field(FACT_OPTIONS["weight_format"])

    store: BaseStore | TrainedStore | None = None
    memories: int | None = None
    key_dim: int | None = None
    other_sizes: tuple[int | None, int | None] = (None, None)  # the M and d_k that `f` goes back to
    read: FactTable | None = None  # from the file that `facts` names
    written: BaseStore = STORES["outer"]  # the store that `t` returns to from a trained one
    # The case that `t` last trained, slowly enough to watch, and how often `t` has done so.
    watched: tuple[FactCase | None, int] = (None, 0)

    def __post_init__(self) -> None:
        if isinstance(self.store, TrainedStore):
            self.store.taking(vars(self)).check_format(self.value("key_dim"))

    @cached_property
    def table(self) -> FactTable:
        """The typed facts, newest first, and then those of the file or the capitals."""
        return (self.read or capitals()).with_first(self.fact)

    def own_defaults(self) -> dict[str, Any]:
        sizes = _RANDOM if self.random_facts else _FEW_CAPITALS
        if not self.random_facts and self.read:
            sizes = {"memories": len(self.table), "key_dim": OPTIONS["key_dim"].default}
        elif not self.random_facts:
            sizes = sizes | {"memories": sizes["memories"] + len(self.table) - len(capitals())}
        return sizes | {"store": STORES["outer"]}

    def opened(self) -> "FactsState":
        if self.header and self.no_header:
            raise InputError("give --header or --no-header, not both.")
        if self.facts in (None, CAPITALS):
            if self.header or self.no_header:
                raise InputError("a header is part of a file; add --facts FILE, or drop that flag.")
            return replace(self, facts=None, read=None)
        from memtui.sources.facts.reading import read_facts

        has_header = self.header if self.header or self.no_header else None
        return replace(self, read=read_facts(self.facts, has_header))

    @property
    def most_facts(self) -> int:
        return MAX_FACTS if self.random_facts else len(self.table)

    def with_value(self, name: str, value: Any) -> "FactsState":
        if name == "store":
            store = parse_any_store(name, value)
            written = store if isinstance(store, BaseStore) else self.written
            return replace(self, store=store, written=written)
        if name == "memories":
            return replace(self, memories=Whole(1, self.most_facts)("M", value))
        if name == "key_dim":
            return replace(self, key_dim=OPTIONS[name].parse("d_k", value))
        return super().with_value(name, value)

    def with_fact(self, pair: CueAnswer) -> "FactsState":
        """Return the state with this fact stored and picked. It replaces any that has its cue."""
        is_stored = any(each.cue == pair.cue for each in self.table.pairs[: self.value("memories")])
        typed = (pair, *(each for each in self.fact if each.cue != pair.cue))
        memories = self.value("memories") + (not is_stored)
        return replace(self, fact=typed, cue=pair.cue, memories=memories)

    def flags(self) -> dict[str, Any]:
        facts = ["=".join(cell.replace("=", "\\=") for cell in pair) for pair in self.fact]
        return super().flags() | ({"fact": facts} if facts else {})
