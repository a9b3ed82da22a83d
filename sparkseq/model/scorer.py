"""Predictions and metrics for a stream of rows: the same code in a Spark task and without Spark."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.dataset.batch import Batch, by_length
from sparkseq.dataset.examples import Examples, read_examples
from sparkseq.errors import InputError
from sparkseq.model.network import Network
from sparkseq.tasks import tally

_BATCH_TOKENS = 8_192
_BATCH_OUTPUTS = 1 << 24


class Scorer:
    def __init__(self, network: Network) -> None:
        self.network, self.encoding, self.recipe = network, network.encoding, network.encoding.recipe
        self._per_token = network.task.per == "token"
        self._batch_tokens = min(_BATCH_TOKENS, _BATCH_OUTPUTS // network.floats_per_token)
        self._nothing = network.predict(Batch.empty(self.encoding, 1))

    @property
    def by_group(self) -> bool:
        """Whether `predict` gives a row for each group of events, rather than for each row."""
        return self.recipe.events and not self._per_token

    def kept(self, columns: Sequence[str]) -> list[int]:
        """The positions of the input's columns that the output has too."""
        located = self.recipe.locate(columns, labelled=False)
        keys = [columns.index(located[name]) for name in self.recipe.group_by]
        return keys if self.by_group else list(range(len(columns)))

    def added(self, columns: Sequence[str], prefix: str) -> pa.Schema:
        """The columns that `predict` adds to an input with these."""
        as_lists = self._per_token and not self.recipe.events
        fields = [(prefix + f.name, pa.large_list(f.type) if as_lists else f.type) for f in self._nothing.schema]
        taken = {columns[position].casefold() for position in self.kept(columns)}
        for name, _ in fields:
            if name.casefold() in taken:
                raise InputError(
                    f'the input already has a column "{name}", which predict would add.\n'
                    'Give the new columns a prefix: --prefix new_, or prefix="new_" in Python.'
                )
        return pa.schema(fields)

    def predict(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.Table, list[pa.Array]]]:
        """Chunks of the input's rows (one of each group, if `by_group`), with the columns added to them."""
        for examples in read_examples(batches, self.recipe, labelled=False):
            rows = examples.rows.table
            if not self.by_group:
                yield rows, self._spread(examples)
            elif not (examples.groups and examples.groups.surplus):
                yield rows.take(examples.first_rows), self._spread(examples)

    def tally(self, batches: Iterable[pa.RecordBatch]) -> tally.Tally:
        total = self.network.tally()
        for examples in read_examples(batches, self.recipe, labelled=True):
            for _, batch in by_length(self.encoding.encode(examples), self.encoding, self._batch_tokens):
                total = tally.add(total, self.network.tally(batch))
        return total

    def _spread(self, examples: Examples) -> list[pa.Array]:
        """Predictions at their rows, and nulls where nothing was scored."""
        counts = examples.lengths if self._per_token else np.ones_like(examples.lengths)
        answers, answer_of = self._answer(examples, counts)
        if not self._per_token:
            source = np.full(len(examples), -1)
            last_piece = np.diff(examples.owners, append=-1) != 0
            source[examples.owners[last_piece]] = answer_of[last_piece]
            return [arrays.pick(column, source) for column in answers.columns]
        source = np.full(len(examples.rows) if self.recipe.events else examples.whole_lengths.sum(), -1)
        source[examples.token_positions()] = answer_of
        columns = [arrays.pick(column, source) for column in answers.columns]
        if self.recipe.events:
            return columns
        return [arrays.nest(c, examples.whole_lengths, null=examples.whole_lengths == 0) for c in columns]

    def _answer(self, examples: Examples, counts: arrays.Ints) -> tuple[pa.RecordBatch, arrays.Ints]:
        """All the predictions, as computed, and where among them each sequence's `counts` lie in turn."""
        answers, firsts, done = [self._nothing], np.zeros_like(counts), 0
        for chosen, batch in by_length(self.encoding.encode(examples), self.encoding, self._batch_tokens):
            answers.append(self.network.predict(batch))
            firsts[chosen] = done + arrays.starts_of(counts[chosen])
            done += len(answers[-1])
        return pa.concat_batches(answers), arrays.spans(firsts, counts)
