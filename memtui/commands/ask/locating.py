"""Find where a prompt's answer is stored: the neurons at earlier tokens, and the map of MLPs."""

from collections.abc import Iterator
from dataclasses import replace

from memtui.commands.ask.posing import labels_of
from memtui.commands.ask.question import AskRun, Silenced, StoringNeuron
from memtui.core.address import MLP, Address
from memtui.progress import Progress
from memtui.sources.models.last_token import ReadPrompt
from memtui.sources.models.silencing import Silences
from memtui.sources.models.whole_prompt import WholePrompt

_TOKENS_TOGETHER = 16  # whose cells are measured in every layer before any earlier token's


class Locator:
    """Each step adds its findings to `run`. Creating a Locator estimates every neuron's effect."""

    def __init__(
        self, read: ReadPrompt, silences: Silences, run: AskRun, listed: int, progress: Progress
    ) -> None:
        self._files = read.runner.files
        self._prompt = WholePrompt(read, silences, run.ids, listed, progress)
        stored = []
        for neuron, effect in self._prompt.effects.largest().items():
            [position] = neuron.positions(run.tokens)
            stored.append(
                StoringNeuron(neuron.layer, neuron.index, position, run.labels[position], effect)
            )
        self.run = replace(run, stored=tuple(stored), effects=self._prompt.effects.by_layer)

    def measure(self, progress: Progress) -> None:
        """Run the model with each stored neuron silenced, and then with all of them silenced."""
        if not (stored := self.run.stored):
            return
        by_layer = sorted(stored)
        further = [[each.address for each in stored], *([each.address] for each in by_layer)]
        batches = self._prompt.outcomes(further, progress, with_logits=True)
        together, *alone = (outcome for batch in batches for outcome in batch)
        measured = {
            each: StoringNeuron(*each[:5], outcome.margin, *outcome.probabilities)
            for each, outcome in zip(by_layer, alone, strict=True)
        }
        [likeliest] = labels_of(self._files, [together.likeliest])
        self.run = replace(
            self.run,
            stored=tuple(measured[each] for each in stored),
            without_stored=Silenced(together.margin, *together.probabilities, likeliest),
        )

    def fill_map(self, progress: Progress) -> Iterator[None]:
        """Measure the margin with each MLP silenced at each token, and yield after each batch."""
        tokens, layers = range(self.run.tokens), range(len(self.run.heads_by_layer))
        # The prompt's end comes first, since it is the cheapest part and usually the most telling.
        groups = (
            tokens[:end][-_TOKENS_TOGETHER:] for end in range(len(tokens), 0, -_TOKENS_TOGETHER)
        )
        cells = [(layer, n) for group in groups for layer in self.run.mlp_layers for n in group]
        rows: list[tuple[float | None, ...]] = [(None,) * len(tokens) for _ in layers]
        self.run, waiting = replace(self.run, map=tuple(rows)), iter(cells)
        yield
        further = [[Address(MLP, layer, position=position)] for layer, position in cells]
        for batch in self._prompt.outcomes(further, progress):
            for outcome, (layer, position) in zip(batch, waiting, strict=False):
                row = rows[layer]
                rows[layer] = (*row[:position], outcome.margin, *row[position + 1 :])
            self.run = replace(self.run, map=tuple(rows))
            yield
