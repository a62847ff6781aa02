"""What the two forms of the Facts view share: their settings, and the keys that change them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from memtui.core.number_formats import UNROUNDED
from memtui.draw.pen import Line
from memtui.experiments.fact_cases import FACT_OPTIONS, FactCase
from memtui.experiments.settings import Settings
from memtui.explorer.actions import AppRequest, Binding
from memtui.explorer.facts_state import FactsState
from memtui.explorer.state import State, row_options
from memtui.explorer.views.base import View
from memtui.options import stepping
from memtui.sources.recipe import ROUNDING
from memtui.stores.base import About, BaseStore
from memtui.stores.registry import LADDER, PARAMETERS, in_order
from memtui.stores.trained import TRAINED, TrainedStore

_SHARED = (*PARAMETERS, "similarity", "value_dim", "seed", "threads")  # with the other views
_NO_PINS = "facts have no curve to pin; view 1 compares pinned curves."
_EXPLANATION = {
    "A fact": (
        "A fact is a cue and its answer. The cue becomes a key, and the answer a value: a random"
        " vector of its own. A store is asked each key, and is right if its output is nearer to"
        " that value than to any other answer's. A key is made from the cue's spelling, so similar"
        " names have similar keys, and a misspelt cue often still works. The small bars before each"
        " fact are its key's first numbers. Random values overlap a little, so other facts add to"
        " each answer's score, and can tip the balance between two similar keys."
    ),
    "Written, and trained": (
        "A written store gets its weights from a formula. A trained store starts from random"
        " weights, and gradient descent adjusts them until the right answers win. The same matrix"
        " then holds several times as many facts. A written MLP takes one neuron for each fact,"
        " while a trained one has a fixed width."
    ),
    "Bits a parameter": (
        "A random fact with 256 possible answers is 8 bits. A store's capacity is the most facts at"
        " which 99% are right, and its bits are divided by the numbers that it keeps. A trained"
        " store's capacity is a lower bound, because other training might do better. This view has"
        " its own d_k: small for the table, so that errors show, and the usual 64 for random"
        " facts."
    ),
    "Try next": (
        "Train the layer with t. Then lower the similarity, or ask a misspelt cue with i: a trained"
        " store is dense but brittle, where attention is neither."
    ),
}


class FactsView(View):
    summary = "facts that come back right or wrong, in a written or trained layer"
    explanation = "Facts: keys, values and training", _EXPLANATION
    unused = (*ROUNDING, "age", "top1", "key_family", "mean_cosine", "trials", "queries")

    @cached_property
    def own(self) -> FactsState:
        return self.state.of(FactsState)

    @cached_property
    def store(self) -> BaseStore | TrainedStore:
        return self.own.value("store")

    def options(self) -> dict[str, Any]:
        """Return the settings that make a case, except its store and its table."""
        own = {name: self.state.value(name) for name in ("memories", "key_dim", *FACT_OPTIONS)}
        return own | {name: self.state.settings[name] for name in _SHARED}

    @cached_property
    def case(self) -> FactCase:
        """The picked experiment."""
        return FactCase.of(self.store, **self.options())

    @cached_property
    def settings(self) -> Settings:
        return self.case.settings

    @property
    def about(self) -> About:
        return self.store.about

    def heading(self) -> list[str]:
        return [self.store.name, self.about.layer]

    def abouts(self, width: int) -> list[tuple[str, list[Line]]]:
        title = "Bits a parameter" if self.own.random_facts else "A fact"
        if self.case.trained and not self.own.random_facts:
            return [(f"Why: {self.about.layer}", self.pen.wrap(self.about.why, width))]
        return [(title, self.pen.wrap(_EXPLANATION[title], width))]

    @property
    def always_shown(self) -> tuple[str, ...]:
        return ("store", "memories", "key_dim", *(["width"] if self.case.uses("width") else []))

    def uses(self, name: str) -> bool:
        is_setting = name in (*_SHARED, *FACT_OPTIONS)
        return self.case.uses(name) if is_setting else name not in self.unused

    @cached_property
    def rows(self) -> list[str]:
        others = (name for name in (*FACT_OPTIONS, *_SHARED) if row_options()[name].step)
        return list(dict.fromkeys([*self.always_shown, *filter(self.uses, others)]))

    def changed(self) -> list[str]:
        others = (row for row in (*self.rows, "seed") if row not in self.always_shown)
        return [row for row in others if self.state.value(row) != row_options()[row].default]

    def texts(self) -> dict[str, str]:
        return {"store": self.store.name}

    def meanings(self) -> dict[str, str]:
        return (
            super().meanings()
            | {"memories": " fact" + "s" * (self.case.memories > 1)}
            | ({"store": ""} if self.case.trained else {})
        )

    def stepped(self, row: str, direction: int, big: bool) -> State | None:
        if row == "store":
            written = in_order(*LADDER, *self.state.own_stores, self.own.written)
            stores = {str(each): each for each in (*written, *TRAINED.values())}
            following = stepping.around(list(stores))(str(self.store), direction, big)
            return self.state.with_value(row, stores[following])
        if row == "memories" and (step := row_options()[row].step):
            memories = step(self.case.memories, direction, big)
            return self.state.with_value(row, min(memories, self.own.most_facts))
        return None

    def _flipped(self) -> State:
        own, (memories, key_dim) = self.own, self.own.other_sizes
        own = replace(
            own,
            random_facts=not own.random_facts,
            memories=memories,
            key_dim=key_dim,
            other_sizes=(own.memories, own.key_dim),
            weight_format=UNROUNDED,  # which may not fit the other d_k
        )
        return self.state.with_view_state(own).but(zoom=0, playing=False)

    def bindings(self) -> list[Binding]:
        other, hint = (
            ("the table", "table") if self.own.random_facts else ("random facts", "random")
        )
        return [
            Binding("f", f"switch to {other}", [self._flipped], hint, 3),
            Binding("g", "open a file of facts, or a model", [lambda: AppRequest.OPEN], "open", 4),
            Binding("p", "pin this curve", [lambda: self.state], blocked=_NO_PINS),
        ]
