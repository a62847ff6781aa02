"""The Ask view's map of layers against tokens, with the neurons of the picked cell."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from memtui.commands.ask import stored_report
from memtui.commands.ask.question import AskRun
from memtui.core import words
from memtui.core.address import MLP, NEURON, Address
from memtui.core.limits import WORTH_A_WARNING
from memtui.core.report import Table
from memtui.core.words import DIM, WARNING, Cell, signed
from memtui.draw import terminal, token_map
from memtui.explorer.actions import Binding, both_ways
from memtui.explorer.layout import Box, Column, Pane, Row, Text
from memtui.explorer.panes import table_pane, text_pane
from memtui.explorer.state import State
from memtui.explorer.view_states import AskState
from memtui.explorer.views.ask import panes
from memtui.explorer.views.ask.moves import AskMoves
from memtui.explorer.views.ask.view import AskView
from memtui.explorer.views.base import Saying
from memtui.options import stepping

_LEAST_LIST = 7  # rows that the map leaves for the lists
_EXPLANATION = {
    "The map": (
        "Each cell is one layer's MLP at one token of the prompt. The model is run again with that"
        " MLP silenced there, and the shade is how far the margin then falls. A fact is often held"
        f" by early layers, at the last token of its subject. {stored_report.LEFT_OUT}, and"
        " are grey."
    ),
    "The lists": (
        "On the left are the picked cell's strongest neurons, for or against the answer. The"
        " many weaker ones can outweigh them. On the right are the neurons that"
        f" help it most in the whole prompt, before its last token. {stored_report.EFFECT}."
        " 'without' is the margin measured with that neuron silenced at that token, and is blank if"
        " that was not measured. 4.n840@3 means layer 4, neuron 840, at token 3."
    ),
    "Try next": (
        "Press space to silence the picked cell, or n and then space for one neuron. A silences"
        " every neuron on the right, and u undoes that."
    ),
}


class AskMapView(AskView):
    summary = "the margin with each layer's MLP silenced at each token"
    explanation = "Ask: where the answer is stored", _EXPLANATION

    @cached_property
    def _run(self) -> AskRun:
        """The run, with an empty map until the first cells are measured."""
        run = self._found.run
        return (
            run if run.map else replace(run, map=((None,) * run.tokens,) * len(run.heads_by_layer))
        )

    @cached_property
    def _cell(self) -> tuple[int, int]:
        """The picked (layer, position). It starts at the first stored neuron after layer 0."""
        run, pick = self._run, self.state.of(AskState).pick
        if pick and isinstance(pick.position, int):
            return min(pick.layer, len(run.heads_by_layer) - 1), min(pick.position, run.tokens - 1)
        stored = sorted(run.stored or (), key=lambda each: each.layer == 0)
        return (stored[0].layer, stored[0].position) if stored else (0, run.tokens - 1)

    @cached_property
    def _silenced(self) -> dict[tuple[int, int], list[Address]]:
        """The silenced MLPs and neurons of each cell, by (layer, position)."""
        cells: dict[tuple[int, int], list[Address]] = {}
        for each in self.state.of(AskState).without:
            if each.kind in (MLP, NEURON) and each.layer < len(self._run.heads_by_layer):
                for position in each.positions(self._run.tokens):
                    cells.setdefault((each.layer, position), []).append(each)
        return cells

    @cached_property
    def _listed(self) -> dict[Address, float | None]:
        """The cell's MLP, its silenced neurons and its strongest ones, with any known effect."""
        layer, position = self._cell
        whole = Address(MLP, layer, position=position)
        listed: dict[Address, float | None] = dict.fromkeys(
            [whole, *self._silenced.get(self._cell, ())]
        )
        if strongest := self._run.effects.get(layer):
            for index, effect in zip(*(each[position].tolist() for each in strongest), strict=True):
                if effect:
                    listed.setdefault(Address(NEURON, layer, index, position), effect)
        for each in self._run.stored or ():
            if (each.layer, each.position) == self._cell:
                listed.setdefault(each.address, each.effect)
        return listed

    @cached_property
    def _picked(self) -> Address:
        pick = self.state.of(AskState).pick
        return pick if pick and pick in self._listed else next(iter(self._listed))

    def _margin_without(self, address: Address) -> float | None:
        if not self._found.is_current:
            return None
        if address.kind == MLP and self._run.map and isinstance(address.position, int):
            return self._run.map[address.layer][address.position]
        stored = (each for each in self._run.stored or () if each.address == address)
        return next((each.margin_without for each in stored), None)

    def _pick(self, address: Address) -> State:
        return self.state.change(AskState, pick=address)

    def clicked(self, cell: tuple[int, int]) -> State:
        return self._pick(Address(MLP, cell[0], position=cell[1]))

    def _move(self, across: int, down: int, direction: int) -> State:
        layer, position = self._cell
        layer = min(max(layer + across * direction, 0), len(self._run.heads_by_layer) - 1)
        return self.clicked((layer, min(max(position + down * direction, 0), self._run.tokens - 1)))

    def _step(self, listed: Sequence[Address], steps: int) -> State:
        is_listed = self._picked in listed
        return self._pick(stepping.shifted(listed, self._picked, steps) if is_listed else listed[0])

    def bindings(self) -> list[Binding]:
        moves, own = AskMoves(self.now, self._answered), list[Binding]()
        if self._answered:
            stored = [each.address for each in self._run.stored or ()]
            none, silence = (
                "" if stored else "no neuron is listed.",
                partial(moves.toggle, self._picked),
            )
            has_mlp = self._cell[0] in self._run.mlp_layers
            in_cell, best = (
                both_ways(partial(self._step, each), 1) for each in ([*self._listed], stored)
            )
            own = [
                Binding(
                    "left right, h l",
                    "go to the {previous|next} layer",
                    both_ways(partial(self._move, 1, 0)),
                    "layer",
                    0,
                ),
                Binding(
                    "up down, k j",
                    "go to the {previous|next} token",
                    both_ways(partial(self._move, 0, 1)),
                    "token",
                    0,
                ),
                Binding(
                    "space",
                    "silence or restore the pick",
                    [silence],
                    "silence",
                    0,
                    "" if has_mlp else "this layer has no MLP.",
                ),
                Binding("n N", "pick the cell's {next|previous} neuron", in_cell, "neuron", 1),
                Binding(
                    "b B",
                    "go to the {next|previous} neuron of those that matter most",
                    best,
                    "best",
                    3,
                    none,
                ),
                Binding(
                    "A",
                    "silence all the neurons that matter most",
                    [partial(moves.silence, stored)],
                    "all",
                    3,
                    none,
                ),
            ]
        taken = {key for binding in own for key in binding.by_key()}
        return [*own, *filter(None, (each.without(taken) for each in moves.bindings()))]

    def note(self) -> str:
        if (
            self._answered
            and self._run.map_seconds > WORTH_A_WARNING
            and not self.now.are_done(*self.jobs())
        ):
            time = words.duration(self._run.map_seconds)
            return f"This map may take about {time}, by a rough estimate. Press # to leave it."
        return super().note()

    def say(self) -> Saying:
        run, picked = self._run, self._picked
        name = f"layer {picked.layer}'s MLP" if picked.kind == MLP else f"neuron {picked.part}"
        where, margin = stored_report.where(picked, run), self._margin_without(picked)
        if not self._found.is_current:
            return Saying("The model is being run again; this is the earlier map.", {})
        if picked in self.state.of(AskState).without:
            who = self.silences_in_brief() if len(run.without) > 1 else f"Without {name} {where}"
            predicted = words.token(run.likeliest[0].token)
            return Saying(
                f"{who}, the model predicts {predicted}.", {"space": "to restore the pick"}
            )
        if self._cell[0] == len(run.heads_by_layer) - 1 and self._cell[1] < run.tokens - 1:
            said = f"The last layer's MLP cannot matter {where}, since no later layer reads it"
        elif margin is not None:
            said = f"Silencing {name} {where} takes the margin from {signed(run.margin)}"
            said += f" to {signed(margin)}"
            said += "" if all(self._cell) or picked.kind != MLP else ", as it might for any prompt"
        elif effect := self._listed[picked]:
            way = "lower" if effect > 0 else "raise"
            said = (
                f"By estimate, silencing {name} {where} would {way} the margin by {abs(effect):.2f}"
            )
        else:
            said = "The map shows where the answer is stored, by silencing each MLP at each token"
        return Saying(f"{said}.", {"space": "to silence it"})

    def _row(self, address: Address, effect: float | None) -> list[Cell]:
        name: Cell = (str(address), "bold reverse") if address == self._picked else str(address)
        if address in self.state.of(AskState).without:
            return [name, "", ("off", WARNING)]
        margin = self._margin_without(address)
        return [
            name,
            "" if effect is None else (signed(effect), DIM),
            stored_report.without_cell(effect, self._run.margin, margin)
            if effect
            else ""
            if margin is None
            else signed(margin),
        ]

    def _list(self, title: str, listed: dict[Address, float | None], caption: str) -> Pane:
        addresses, rows = [*listed], [self._row(*each) for each in listed.items()]
        picked = addresses.index(self._picked) if self._picked in listed else 0
        return table_pane(
            self.now,
            title,
            Table(["<memory", "effect", "without"], rows),
            picked,
            caption=[(caption, DIM)] if caption else (),
            pick=lambda row: self._pick(addresses[row]),
        )

    def _stored_pane(self) -> Pane:
        run, title = self._run, "Best neurons before the last token"
        if not run.stored:
            return text_pane(self.now, title, stored_report.story(run) or "Looking…")
        together = f"without all: {signed(run.without_stored.margin)}" if run.without_stored else ""
        return self._list(title, {each.address: each.effect for each in run.stored}, together)

    def _map_pane(self) -> Pane:
        run = self._run
        layers, tokens = len(run.heads_by_layer), run.tokens
        chart = stored_report.token_map(run, self._cell)._replace(silenced=set(self._silenced))
        title = f"The margin without each MLP: {layers} layers across, {tokens:,} tokens down"
        body = partial(terminal.chart, self.pen, chart)
        return Pane(title, body, chart=chart, key=token_map.legend(self.pen, chart))

    def current_panes(self) -> list[Pane]:
        layer, position = self._cell
        title = f"Layer {layer} at {words.token(self._run.labels[position], self.pen.ascii)}"
        return [
            self._map_pane(),
            self._list(title, self._listed, "an effect is an estimate"),
            self._stored_pane(),
        ]

    def layout(self, width: int, height: int) -> Box:
        refusal = self.pen.brief(self.refusal(), width - 2, 2, WARNING)
        opening = Text([panes.margin(self.pen, self._found, width - 2), *refusal])
        chart, cell, stored = self.panes()
        room = height - len(opening.lines) - _LEAST_LIST - 2
        lists = Row([replace(cell, rows=None).sized(width // 2), replace(stored, rows=None)])
        return Column(
            [opening, chart.sized(2 + token_map.rows_needed(self._run.tokens, max(room, 3))), lists]
        )
