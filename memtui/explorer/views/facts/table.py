"""The Facts view on a table: each fact is a line, which is right or wrong."""

import functools
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from memtui.commands.facts import table_report
from memtui.core import words
from memtui.core.words import DIM
from memtui.draw.json_csv import as_dicts
from memtui.errors import InputError, printable, quoted
from memtui.experiments.fact_cases import FactCase
from memtui.explorer.actions import Binding, TextEntry, both_ways, why_not
from memtui.explorer.facts_state import FactsState, parse_fact
from memtui.explorer.jobs import AnyJob, Job
from memtui.explorer.layout import Box, Column, Pane, Row
from memtui.explorer.panes import UPDATING, chart_pane, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views.base import Saying, View
from memtui.explorer.views.facts import panes
from memtui.explorer.views.facts.base import FactsView
from memtui.explorer.views.facts.jobs import Asked, TableRecall, ask_cue, recall_facts
from memtui.explorer.views.facts.random_facts import RandomFactsView
from memtui.sources.facts.labels import rows_by_label
from memtui.sources.facts.table import FactTable
from memtui.sources.keyset import KeySet
from memtui.stores.trained import trained_like

_ROWS_BELOW = 8  # the least that the list leaves for the settings and the scores
_WIDE = 110  # columns that hold the scores and the loss side by side


@functools.lru_cache(maxsize=2)
def _have_every_cue(keys: KeySet, table: FactTable) -> bool:
    return not why_not(lambda: rows_by_label(keys, [pair.cue for pair in table.pairs]))


class TableView(FactsView):
    play_waits_for = 1

    @classmethod
    def variant(cls, state: State) -> type[View]:
        return RandomFactsView if state.of(FactsState).random_facts else cls

    @cached_property
    def case(self) -> FactCase:
        options, keys = self.options(), self.state.settings.recipe.keys
        if keys is not None and _have_every_cue(keys, self.own.table):
            with_keys = partial(FactCase.of, self.store, self.own.table, keys=keys)
            options_with_keys = options | {"key_dim": keys.key_dim}
            if not why_not(lambda: with_keys(**options_with_keys)):
                return with_keys(**options_with_keys)
        return FactCase.of(self.store, self.own.table, **options)

    def heading(self) -> list[str]:
        return [self.store.name, printable(self.own.table.name)]

    def note(self) -> str:
        if self.state.source != "random" and self.settings.recipe.keys is None:
            why = "not from the head" if self.state.on_head else "as yours lack some cues' labels"
            return f"These keys come from the cues' spelling, {why}."
        notes = "; ".join(self.own.table.notes)
        return f"{notes[:1].upper()}{notes[1:]}." if notes else ""

    # The work.

    @cached_property
    def _job(self) -> Job[TableRecall]:
        watched, times = self.own.watched
        return recall_facts(self.case, times if watched == self.case else 0)

    @cached_property
    def _recalled(self) -> TableRecall | None:
        return self.now.value(self._job)

    def _picked(self, recalled: TableRecall) -> tuple[str, int | None]:
        """Return the cue whose scores are shown, and its index if it is stored."""
        cues = recalled.draw.cues
        cue = self.own.cue or cues[0]
        return cue, cues.index(cue) if cue in cues else None

    def _asking(self, recalled: TableRecall) -> Job[Asked] | None:
        """Return the job that asks a cue that is not stored, once the store has finished."""
        cue, fact = self._picked(recalled)
        return ask_cue(recalled, cue) if fact is None and self.now.are_done(self._job) else None

    def jobs(self) -> list[AnyJob]:
        asking = self._recalled and self._asking(self._recalled)
        return [self._job, asking] if asking else [self._job]

    def refusal(self) -> str:
        return self.now.refusal(*self.jobs())

    def data(self) -> list[dict[str, Any]]:
        recalled = self._recalled
        return as_dicts(table_report.as_rows(self.case, recalled.outcomes if recalled else []))

    def details(self) -> dict[str, Any]:
        return {"losses": self._recalled.losses} if self._recalled and self.case.trained else {}

    # What is drawn.

    def say(self) -> Saying:
        recalled, holder = self._recalled, self.about.holder
        start = "Each cue is a key, and its answer a value."
        if recalled is None:
            return Saying(f"{start} They are being stored in {holder}.", {})
        if recalled.losses:
            steps = words.plural(len(recalled.losses) - 1, "step")
            tuned = "tuned" if self.now.are_done(self._job) else "has tuned"
            start = f"Training {tuned} random weights for {steps}, to tell similar keys apart."
        start, count = f"{start} {holder[0].upper()}{holder[1:]} gets", self.case.memories
        if recalled.wrong:
            is_too_narrow = self.case.trained or 2 * recalled.wrong > count
            then = {"D": "for wider keys"} if is_too_narrow else {"t": "to train it"}
            then = then if self.now.are_done(self._job) else {"t": "to stop"}
            facts = words.plural(count, "fact")
            return Saying(f"{start} {recalled.wrong:,} of {facts} wrong.", then)
        facts = f"all {count:,} facts" if count > 1 else "its one fact"
        is_last = count == self.own.most_facts
        then = {"f": "for random facts"} if is_last else {"M": "for more facts"}
        return Saying(f"{start} {facts} right.", then)

    def _about_a_cue(self, recalled: TableRecall) -> list[Pane]:
        """Return the picked cue's scores, and the keys that are nearest to its own."""
        cue, fact = self._picked(recalled)
        job = self._asking(recalled)
        asked = self.now.value(job) if job else None
        if fact is not None:
            asked = Asked(recalled.draw.key_matrix[fact], recalled.outputs[fact])
        if asked is None:
            return [waiting_pane(self.now, f"Scores for {printable(cue)}", job or self._job)]
        return [f(self.pen, recalled, cue, asked, fact) for f in (panes.scores, panes.nearest_keys)]

    def panes(self) -> list[Pane]:
        """Return the list, the scores, any loss, and the nearest keys."""
        recalled, is_current = self.now.latest(self._job, "facts")
        if recalled is None or self.now.refusal(self._job):
            return [waiting_pane(self.now, title, self._job) for title in ("Facts", "Scores")]
        scores, *nearest = self._about_a_cue(recalled)
        loss = (
            [chart_pane(self.now, panes.loss_chart(recalled.losses, recalled.case.name))]
            if recalled.losses
            else []
        )
        shown = [
            panes.fact_list(
                self.pen,
                recalled,
                self._picked(recalled)[1],
                lambda row: self.state.change(FactsState, cue=recalled.draw.cues[row]),
            ),
            scores,
            *loss,
            *nearest,
        ]
        return shown if is_current else [replace(p, caption=[UPDATING], chart=None) for p in shown]

    def layout(self, width: int, height: int) -> Box:
        facts, *others = self.panes()
        needed = panes.rows_needed(self.case.memories, width - 4) + 2
        rows = min(needed, max(height - _ROWS_BELOW, 5), max(height * 3 // 5, 12))
        if rows < needed and not facts.caption:
            facts = facts.captioned(("n and N scroll, and w goes to the next wrong fact", DIM))
        if self.case.trained and self.own.cue is None:  # the loss leads until a cue is picked
            others[:2] = others[1::-1]
        first, *more = others[: 1 if width < _WIDE else 2]
        below: list[Box] = [
            Row([first, *more]),
            *(pane.only_in(20) for pane in others[1 + len(more) :][:1]),
        ]
        return Column([facts.sized(rows), self.beside_sidebar(width, below)])

    # Keys.

    def _train(self) -> State:
        if self.case.trained:
            return self.state.with_value("store", self.own.written)
        state = self.state.with_value("store", trained_like(self.own.written))
        trained = self.at(state)
        assert isinstance(trained, FactsView)
        return state.change(FactsState, watched=(trained.case, self.own.watched[1] + 1), cue=None)

    def _pick(self, only_wrong: bool, direction: int) -> State:
        """Pick the next fact in this direction, or the next wrong one. The list wraps around."""
        if (recalled := self._recalled) is None:
            raise InputError("the facts are still being stored.")
        outcomes, here = recalled.outcomes, self._picked(recalled)[1] or 0
        onward = (
            outcomes[(here + direction * n) % len(outcomes)] for n in range(1, len(outcomes) + 1)
        )
        if (found := next((o for o in onward if not (only_wrong and o.correct)), None)) is None:
            raise InputError("no fact is wrong; M adds more.")
        return self.state.change(FactsState, cue=found.cue)

    def _add(self, text: str) -> State:
        pair = parse_fact(text)
        earlier = dict(self.own.table.pairs).get(pair.cue, pair.answer)
        notice = "" if earlier == pair.answer else f"That replaces {quoted(earlier, 40)}."
        return self.state.with_view_state(self.own.with_fact(pair)).but(notice=notice)

    def bindings(self) -> list[Binding]:
        add = TextEntry("fact", "a cue and its answer, such as Mars = red", self._add)
        ask = TextEntry(
            "cue", "any text, even a misspelt cue", partial(self.state.with_value, "cue")
        )
        picks, wrongs = (both_ways(partial(self._pick, only), 1) for only in (False, True))
        train = (
            ("go back to the written store", "untrain")
            if self.case.trained
            else ("train the layer", "train")
        )
        fill = partial(self.state.with_value, "memories", self.own.most_facts)
        return [
            Binding("t", train[0], [self._train], train[1], 0, why_not(self._train)),
            Binding("a", "add a fact of your own", [lambda: add], "add", 2),
            Binding("i", "type a cue, and see the answers' scores", [lambda: ask], "ask", 2),
            Binding("n N", "pick the {next|previous} fact", picks, "fact", 1, why_not(picks[0])),
            Binding(
                "w W", "pick the {next|previous} wrong fact", wrongs, "wrong", 5, why_not(wrongs[0])
            ),
            Binding("c", "store every fact of the table", [fill], "all", 6),
            *super().bindings(),
        ]
