"""The key bindings that move over a model's heads, its queries and its context lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from memtui.commands.heads.swaps import Swap
from memtui.errors import InputError
from memtui.explorer.actions import Binding, both_ways, why_not
from memtui.explorer.state import State
from memtui.explorer.subjects.focus import ContextLength, Focus
from memtui.options.stepping import shifted

_LEAP = 8
_NO_HEADS = "there are no heads to move over yet."


@dataclass(frozen=True)
class HeadMoves:
    measured: Focus | None

    @property
    def focus(self) -> Focus:
        if self.measured is None:
            raise InputError(_NO_HEADS)
        return self.measured

    def _to(self, layer: int, head: int, query: int | Literal["worst"] | None) -> State:
        query = min(query, self.focus.queries) if isinstance(query, int) else query
        return self.focus.now.state.with_head(layer=layer, head=head, query=query)

    def to_head(self, layer: int, head: int) -> State:
        """Pick a head and keep the query, so that heads can be compared on that query."""
        return self._to(layer, head, self.focus.now.state.head.query)

    def _to_query(self, query: int | Literal["worst"] | None) -> State:
        return self._to(*self.focus.place, query)

    def _across(self, steps: int, down: int = 0) -> State:
        rows, here = self.focus.loaded.rows, self.focus.trained
        layer = shifted(sorted({row.layer for row in rows}), here.layer, down)
        last = max(row.head for row in rows if row.layer == layer)
        return self.to_head(layer, min(max(here.head + steps, 0), last))

    def _down(self, steps: int) -> State:
        return self._across(0, steps)

    def _by_rank(self, steps: int) -> State:
        """Move `steps` places down the ranking of the heads as trained, stopping at either end.

        A step down from a swamped head goes to the best head instead, if that one recalls.
        """
        ranked, here = self.focus.loaded.ranked, self.focus.trained
        is_lost = steps > 0 and not here.recalls and ranked[0].recalls
        row = ranked[0] if is_lost else shifted(ranked, here, steps)
        return self.to_head(row.layer, row.head)

    def _next_query(self, steps: int) -> State:
        return self._to_query(((self.focus.index or 0) + steps) % self.focus.queries + 1)

    def _next_worst(self) -> State:
        if self.focus.ratios is None or self.focus.index is None:
            raise InputError("this head's queries are still being measured; press it again.")
        return self._to_query(shifted(self.focus.ratios.worst_first, self.focus.index, 1) + 1)

    def _to_length(self, wanted: ContextLength) -> State:
        """Change the length, and forget a query picked by number, since the queries then differ."""
        state = self.focus.now.state
        if wanted is self.focus.length:
            return state
        query = None if isinstance(state.head.query, int) else state.head.query
        length = None if wanted is self.focus.own else round(wanted.tokens)
        return state.with_head(length=length, query=query)

    def next_length(self, steps: int) -> State:
        if len(self.focus.lengths) == 1:
            raise InputError(
                "this input has too few queries to split by length; capture a longer one."
            )
        return self._to_length(shifted(self.focus.lengths, self.focus.length, steps))

    def _to_longest_recalled(self, swaps: Sequence[Swap]) -> State:
        focus = self.focus
        if not focus.now.are_done(*(focus.measuring(at, swaps) for at in focus.curve_lengths)):
            raise InputError("the other lengths are still being measured; press it again.")
        held = {tokens for tokens, row in focus.curve(focus.swap, swaps) if row.recalls}
        if not held:
            raise InputError(
                "the interference exceeds the signal at every length here; s tries another store."
            )
        return self._to_length([at for at in focus.curve_lengths if at.tokens in held][-1])

    def _study(self) -> State:
        """Open the Recall view with this head as the source, and the query fixed by its number."""
        query = None if self.focus.index is None else self.focus.index + 1
        return self._to_query(query).on_the_trained_head().but(view="recall", zoom=0)

    def _once_measured(self, *bindings: Binding) -> list[Binding]:
        blocked = "" if self.measured else _NO_HEADS
        return [binding._replace(blocked=blocked or binding.blocked) for binding in bindings]

    def over_the_map(self) -> list[Binding]:
        return self._once_measured(
            Binding(
                "left right, h l",
                "go to the head {before|after}",
                both_ways(self._across),
                "head",
                1,
            ),
            Binding(
                "up down, k j", "go to the layer {before|after}", both_ways(self._down), "layer", 1
            ),
            Binding("enter", "take this head into the other views", [self._study], "use it", 1),
            Binding(
                "H L",
                f"go {{back|on}} by {_LEAP} heads",
                both_ways(self._across, -_LEAP),
                also="shift+left shift+right",
            ),
            Binding(
                "K J",
                f"go {{back|on}} by {_LEAP} layers",
                both_ways(self._down, -_LEAP),
                also="shift+up shift+down, pageup pagedown",
            ),
        )

    def over_queries(self) -> list[Binding]:
        queries = both_ways(self._next_query, 1)
        worst, typical = (lambda: self._to_query("worst")), (lambda: self._to_query(None))
        return self._once_measured(
            Binding("n N", "go to the {next|previous} query", queries, "query", 3),
            Binding("w", "show each head's worst query", [worst], "worst", 4),
            Binding("W", "go to the next worst query", [self._next_worst]),
            Binding(
                "t",
                "show each head's typical query, whose ratio is the median",
                [typical],
                "typical",
                9,
            ),
        )

    def in_any_view(self, swaps: Sequence[Swap]) -> list[Binding]:
        ranks = both_ways(self._by_rank, 1)
        return self._once_measured(
            Binding("b B", "go {down|up} the heads that recall, from the best", ranks, "best", 4),
            Binding(
                "c",
                "jump M to the longest context with a ratio under 1",
                [lambda: self._to_longest_recalled(swaps)],
                blocked=why_not(lambda: self._to_longest_recalled(swaps)),
            ),
        )
