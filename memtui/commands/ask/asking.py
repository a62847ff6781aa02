"""Run a loaded model on one prompt, and split the logit margin into a row per head or neuron."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from memtui.commands.ask.locating import Locator
from memtui.commands.ask.posing import TokenisedQuestion, check_silences, labels_of
from memtui.commands.ask.question import AskRun, Likely, Push
from memtui.core import words
from memtui.core.address import HEAD, NEURON, Address
from memtui.progress import Progress, parts
from memtui.sources.models import prompting
from memtui.sources.models.pushes import Split
from memtui.sources.models.source import ModelSource

_LIKELIEST, _PROMOTED = 10, 3
_ROWS_AT_ONCE = 64


class Attribution:
    def __init__(
        self, tokenised: TokenisedQuestion, source: ModelSource, progress: Progress
    ) -> None:
        self._files, self._tokenised, self._silences = source.files, tokenised, tokenised.silences
        reading, rereading = parts(progress, [4, bool(self._silences)])
        intact = source.read(tokenised.ids, reading)
        check_silences(self._silences, intact.counts, intact.anatomy.mlps, source.name)
        self._read = read = intact.for_silences(self._silences, rereading)
        self._blocks = {
            address: block.name
            for address, block in read.anatomy.blocks.items()
            if address in read.counts  # cross-attention is never run
        }
        step = read.traced(self._silences)
        self._probabilities, self._likeliest = step.prediction(_LIKELIEST)
        self._tokens = self._tokenised.tokens(self._likeliest)
        self._split = Split(read, step, *self._tokens)
        self._reads = functools.cache(self._split.reads)
        intact_margin = self._split.margin_of(intact.intact.scores[0])
        self.run = self._summary(intact_margin, source.map_seconds(len(tokenised.ids)))

    def locator(self, listed: int, progress: Progress) -> Locator:
        return Locator(self._read, self._silences, self.run, listed, progress)

    def _notes(self) -> tuple[str, ...]:
        notes = list(self._tokenised.notes(self._probabilities))
        for name in dict.fromkeys(self._blocks.values()):
            blocks = [address for address, its_name in self._blocks.items() if its_name == name]
            layers = f"layer{'s' * (len(blocks) > 1)} {words.listed([b.layer for b in blocks])}"
            notes.append(
                f"The {name} of {layers} cannot be split into neurons, so it counts as one part a"
                f" layer, such as {blocks[0]}, in the neurons' sum"
            )
        return tuple(notes)

    def _summary(self, intact_margin: float, map_seconds: float) -> AskRun:
        files, ids, split = self._files, self._tokenised.ids, self._split
        heads, neurons = np.zeros((2, 1 + max(first.layer for first in split.pushes)))
        for first, pushes in split.pushes.items():
            (heads if first.kind == HEAD else neurons)[first.layer] += pushes.sum()
        named = [*self._likeliest, *self._tokens]
        labels = dict(zip(named, labels_of(files, named), strict=True))
        probabilities = {token: float(self._probabilities[token]) for token in named}
        answer, rival = self._tokens
        return AskRun(
            source=files.name,
            tokens=len(ids),
            answer=labels[answer],
            rival=labels[rival],
            probability=probabilities[answer],
            rival_probability=probabilities[rival],
            margin=split.margin,
            heads=float(heads.sum()),
            neurons=float(neurons.sum()),
            rest=split.rest,
            likeliest=tuple(Likely(labels[n], probabilities[n], n) for n in self._likeliest),
            without=tuple(map(str, self._silences)),
            notes=self._notes(),
            prior=split.prior,
            intact_margin=intact_margin,
            mlp_layers=tuple(sorted(self._read.anatomy.mlps)),
            map_seconds=map_seconds,
            labels=tuple(labels_of(files, ids)),
            ids=self._tokens,
            spellings=prompting.spellings(files, ids, labels),
            heads_by_layer=tuple(heads.tolist()),
            neurons_by_layer=tuple(neurons.tolist()),
            has_chat_template=files.has_chat_template,
            has_blocks=bool(self._blocks),
        )

    def _row(self, first: Address, place: int) -> Push:
        push = float(self._split.pushes[first][place])
        row = functools.partial(
            Push, kind=first.kind, layer=first.layer, index=first.index + place, run=self.run
        )
        if first.kind == NEURON:
            return row(push=push, activation=self._split.activation(first, place))
        if first.kind != HEAD:
            return row(push=push, block=self._blocks[first])
        reads = self._reads(first.layer)
        position, weights = int(reads.positions[place]), reads.weights[place]
        return row(
            push=push,
            reads=self.run.labels[position],
            reads_position=position,
            weight=float(weights[position]),
            weights=weights,
        )

    def rows(self, count: int | None) -> list[Push]:
        """Return the `count` heads, neurons or blocks of most |push|, in order; None gives all.

        A push is the direct contribution to the margin: the answer's logit minus the rival's.
        """
        firsts, pushes = list(self._split.pushes), list(self._split.pushes.values())
        starts = np.cumsum([0, *map(len, pushes)])
        sizes = np.abs(np.concatenate(pushes))
        count = min(count or len(sizes), len(sizes))
        largest = np.sort(np.argpartition(-sizes, count - 1)[:count])
        largest = largest[np.argsort(-sizes[largest], kind="stable")]
        owners = np.searchsorted(starts, largest, side="right") - 1
        return [
            self._row(firsts[owner], int(index - starts[owner]))
            for index, owner in zip(largest, owners, strict=True)
        ]

    def with_ablations(self, rows: Sequence[Push], progress: Progress) -> list[Push]:
        """Return the rows with `margin_without`, the margin when each in turn is ablated.

        Anything in --without stays ablated. An active neuron's row also gets what it adds to the
        answer and the rival, and the three tokens whose logits it raises most.
        """
        batches = [rows[n : n + _ROWS_AT_ONCE] for n in range(0, len(rows), _ROWS_AT_ONCE)]
        found = []
        for batch, share in zip(batches, parts(progress, list(map(len, batches))), strict=True):
            margins = self._split.margins_without([row.address for row in batch], share)
            neurons = [row.address for row in batch if row.activation]
            written = dict(zip(neurons, self._split.written(neurons, _PROMOTED), strict=True))
            for row, margin in zip(batch, margins, strict=True):
                more: dict[str, Any] = {}
                if own := written.get(row.address):
                    more = {"answer_push": own.answer, "rival_push": own.rival}
                    more["promotes"] = labels_of(self._files, own.promoted)
                found.append(replace(row, margin_without=margin, **more))
        return found
