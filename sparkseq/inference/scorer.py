"""Predictions and metrics for a stream of rows: the same code in a Spark task and without Spark."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from sparkseq.columns import arrays
from sparkseq.columns.column import Per
from sparkseq.dataset.batch import Batch, by_length
from sparkseq.errors import InputError
from sparkseq.examples.binding import Schema, bind
from sparkseq.examples.event_rows import EventRows
from sparkseq.examples.examples import Examples
from sparkseq.examples.reading import read_examples
from sparkseq.examples.row_counts import SKIP_REASONS
from sparkseq.examples.spec import matching
from sparkseq.inference.state_table import StateTable
from sparkseq.model.network import Network
from sparkseq.tasks.encoder_output import StreamState
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, add

_CPU_BATCH = (8_192, 1 << 24)
"""The most tokens, and the most numbers in their outputs."""
_GPU_BATCH = (65_536, 1 << 25)
"""Enough to outlast the Python that launches it, and little enough for several tasks to share a GPU."""


@dataclass(frozen=True)
class Request:
    """What is asked of a model."""

    prefix: str = ""
    embeddings: bool = False
    per: Per | None = None
    label_table: bool = False
    """Whether label rows come with the events, and are what is answered."""
    target: bool = False
    """Whether a group's row should get its target from the events."""


def batch_tokens_for(network: Network) -> int:
    """When it only predicts."""
    tokens, outputs = _CPU_BATCH if network.device.type == "cpu" else _GPU_BATCH
    return max(min(tokens, outputs // network.floats_per_token), 1)


class Scorer:
    def __init__(self, network: Network, request: Request) -> None:
        task, spec = network.task, network.preprocessor.spec
        self.network, self.request, self._per = network, request, request.per or task.per
        if self._per not in (offered := ("token", "sequence") if task.is_causal else (task.per,)):
            raise InputError(f'per: this {task.type} model answers per {" or ".join(offered)}, not "{self._per}".')
        if request.label_table and not (spec.events and self._per == "sequence"):
            raise InputError("labels: a label table goes with event rows, and one prediction for each sequence.")
        self.spec = spec.unweighted().model_copy(update={"label_table": request.label_table})
        self.preprocessor = network.preprocessor.with_spec(self.spec)
        self._batch_tokens = batch_tokens_for(network)
        self._nothing, self._no_past = network.predict(Batch.empty(self.preprocessor, 1), self._per)

    @property
    def by_group(self) -> bool:
        """Whether `predict` gives a row for each group of events, or each label row, rather than for each row."""
        return self.spec.events and self._per == "sequence"

    def check(self, main: Schema, labels: Schema | None, with_targets: bool) -> None:
        as_of = None if labels else self.spec.as_of
        if as_of and matching(as_of, main.fields.names) and not matching(as_of, self.spec.names(with_targets=False)):
            raise InputError(
                f'{main.table} has "{as_of}", but every event in it would be read, the later ones too.\n'
                "Give the events and the label rows as two tables: --labels, or labels= in Python."
            )
        bind(self.spec, main, with_targets, labels)

    def check_evaluable(self) -> None:
        if self.network.preprocessor.spec.label_table and not self.request.label_table:
            raise InputError(
                f'this model takes "{self.spec.target}" from a label table.\nPass one: --labels, or labels= in Python.'
            )

    def kept(self, columns: Sequence[str]) -> list[int]:
        """The positions of the columns that the output keeps: the label table's if there is one, else the input's."""
        if not self.by_group or self.request.label_table:
            return list(range(len(columns)))
        names = [*self.spec.group_by, *[self.spec.target] * self.request.target]
        return [columns.index(own) for own in self.spec.locate(names, columns).values()]

    def added(self, columns: Sequence[str]) -> pa.Schema:
        """The columns that `predict` adds to a table with these."""
        as_lists = self._per == "token" and not self.spec.events
        fields = {f.name: pa.large_list(f.type) if as_lists else f.type for f in self._nothing.schema}
        if self.request.embeddings:
            fields["embedding"] = pa.large_list(pa.float32())
        schema = pa.schema([(self.request.prefix + name, dtype) for name, dtype in fields.items()])
        self.check_free(schema.names, columns)
        return schema

    def check_free(self, names: Iterable[str], columns: Sequence[str]) -> None:
        taken = {columns[position].casefold() for position in self.kept(columns)}
        for name in names:
            if name.casefold() in taken:
                raise InputError(
                    f'the input already has a column "{name}", which predict would add.\n'
                    'Give the new columns a prefix: --prefix new_, or prefix="new_" in Python.'
                )

    def predict(
        self, batches: Iterable[pa.RecordBatch], states: StateTable | None = None
    ) -> Iterator[tuple[pa.Table, list[pa.Array]]]:
        """Chunks of the rows that are answered, with the columns added to them."""
        for examples in read_examples(batches, self.spec, with_targets=False):
            rows = examples.subjects if self.by_group else examples.rows
            if self.by_group and isinstance(examples, EventRows):
                if examples.groups.surplus:
                    continue
                if self.request.target:
                    rows = examples.rows.take(examples.last_labelled_rows())
            yield rows.table, self._spread(examples, states)

    def metric_sums(self, batches: Iterable[pa.RecordBatch]) -> MetricSums:
        total, skipped = self.network.metric_sums(), torch.zeros(len(SKIP_REASONS), dtype=torch.float64)
        for examples in read_examples(batches, self.spec, with_targets=True):
            for reason, rows in examples.skipped.items():
                skipped[list(SKIP_REASONS).index(reason)] += rows.sum()
            for _, batch in by_length(self.preprocessor.encode(examples), self.preprocessor, self._batch_tokens):
                total = add(total, self.network.metric_sums(batch, self._batch_tokens))
        return total | {"skipped": skipped}

    def metrics(self, total: MetricSums) -> Metrics:
        """The network's, and the count of any rows that they leave out."""
        skipped = zip(SKIP_REASONS, total["skipped"].tolist(), strict=True)
        return self.network.metrics(total) | {f"skipped.{reason}": round(rows) for reason, rows in skipped if rows}

    def _spread(self, examples: Examples, states: StateTable | None) -> list[pa.Array]:
        """Predictions at their rows, and nulls where nothing was scored."""
        per_token = self._per == "token"
        answers, embeddings = self._answer(examples, examples.lengths if per_token else 1, states)
        # An example that was split answers with its last piece.
        is_last, piece = np.diff(examples.owners, append=-1) != 0, np.full(len(examples), -1)
        piece[examples.owners[is_last]] = np.flatnonzero(is_last)
        if not per_token:
            return [arrays.pick(column, piece) for column in answers + embeddings]
        source = np.full(len(examples.rows) if self.spec.events else examples.whole_lengths.sum(), -1)
        source[examples.token_positions()] = np.arange(examples.lengths.sum())
        columns = [arrays.pick(column, source) for column in answers]
        if self.spec.events:
            return columns + [arrays.pick(column, np.repeat(piece, examples.sizes)) for column in embeddings]
        lists = [arrays.nest(c, examples.whole_lengths, null=examples.whole_lengths == 0) for c in columns]
        return lists + [arrays.pick(column, piece) for column in embeddings]

    def _answer(
        self, examples: Examples, answers_each: arrays.Ints | int, states: StateTable | None
    ) -> tuple[list[pa.Array], list[pa.Array]]:
        """The predictions and any embeddings, in the order of the sequences."""
        counts = np.broadcast_to(answers_each, examples.lengths.shape)
        answers, embeddings, order = [self._nothing], [_embedding(self._no_past)], [np.empty(0, np.int64)]
        has_past = states.open(examples) if states else np.zeros(len(counts), bool)
        encoded = self.preprocessor.encode(examples)
        for among in filter(len, (np.flatnonzero(~has_past), np.flatnonzero(has_past))):
            for rows, batch in by_length(encoded.take(among), self.preprocessor, self._batch_tokens):
                chosen = among[rows]
                past = states.recall(chosen) if states and has_past[chosen[0]] else None
                answer, past = self.network.predict(batch, self._per, self._batch_tokens, past)
                answers.append(answer)
                order.append(chosen)
                if self.request.embeddings:
                    embeddings.append(_embedding(past))
                if states:
                    states.remember(chosen, past)
        computed = np.concatenate(order)
        place = np.argsort(computed)
        in_order = pa.concat_batches(answers).take(arrays.spans(arrays.starts_of(counts[computed])[place], counts))
        return in_order.columns, [pa.concat_arrays(embeddings).take(place)] if self.request.embeddings else []


def _embedding(past: StreamState) -> pa.Array:
    vectors = past.pooled.flatten(1).float().cpu().numpy()
    return arrays.nest(pa.array(vectors.ravel()), np.full(len(vectors), vectors.shape[1]))
