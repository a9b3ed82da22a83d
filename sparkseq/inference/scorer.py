"""Predictions and metrics for a stream of rows: the same code in a Spark task and without Spark."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch

from sparkseq.columns import arrays
from sparkseq.dataset.batch import Batch, by_length
from sparkseq.dataset.data_warnings import LARGE_SHARE
from sparkseq.dataset.history.encoding import SummarisedHistories
from sparkseq.errors import InputError, quoted
from sparkseq.examples.binding import Schema, bind
from sparkseq.examples.event_rows import EventRows
from sparkseq.examples.examples import Examples
from sparkseq.examples.reading import read_examples
from sparkseq.examples.row_counts import SKIP_REASONS
from sparkseq.examples.spec import matching
from sparkseq.examples.splits import AsOf
from sparkseq.inference.drift.tally import Tally
from sparkseq.inference.extras import Extras
from sparkseq.inference.history_states import HistoryStates
from sparkseq.inference.items import Allowed
from sparkseq.inference.recurrent_states import RecurrentStates
from sparkseq.inference.request import Request
from sparkseq.model.network import Network
from sparkseq.tasks.metrics.names import SKIPPED
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, add

States = RecurrentStates | HistoryStates

_CPU_BATCH = (8_192, 1 << 24)
"""The most tokens, and the most numbers in their outputs."""
_GPU_BATCH = (65_536, 1 << 25)
"""Enough to outlast the Python that launches it, and little enough for several tasks to share a GPU."""


def unread_row_warnings(rows: int, places: Sequence[str]) -> list[str]:
    """`places` are the columns of the keys and the order."""
    return [f"{rows:,} row(s) were not read, since they have no value in {' or '.join(places)}."] if rows else []


def batch_tokens_for(network: Network) -> int:
    """When it only predicts."""
    tokens, outputs = _CPU_BATCH if network.device.type == "cpu" else _GPU_BATCH
    return max(min(tokens, outputs // network.floats_per_token), 1)


def _can_share(network: Network, request: Request) -> bool:
    """Whether one pass over a key's events can answer all its label rows. Reasons take a pass for each."""
    is_plain = request.label_table and not (request.explain or request.evidence)
    return is_plain and network.tasks.read_only_the_pooled and network.is_streamable


class Scorer:
    def __init__(self, network: Network, request: Request) -> None:
        self.network = network
        self.request = request
        offered = dict.fromkeys(per for task in network.tasks for per in task.answers_per)
        if request.per and request.per not in offered:
            kinds = " and ".join(dict.fromkeys(task.type for task in network.tasks))
            raise InputError(f'per: this {kinds} model answers per {" or ".join(offered)}, not "{request.per}".')
        self._pers = [task.per_when_asked(request.per) for task in network.tasks]
        self.spec = network.preprocessor.spec.unweighted().with_label_table(request.label_table)
        if request.label_table and not self.by_group:
            raise InputError("labels: a label table goes with event rows, and one prediction for each sequence.")
        if request.as_of and not self.by_group:
            raise InputError("as_of: it goes with event rows, and one prediction for each sequence.")
        self._cutoffs = self._cut_at(request.as_of)
        if request.as_of:
            self.spec = replace(self.spec, as_of=None)
        self.preprocessor = network.preprocessor.with_spec(self.spec)
        self._sharing = replace(self.spec, reads_prefixes=_can_share(network, request))
        self._batch_tokens = batch_tokens_for(network)
        self._nothing, _ = network.predict(Batch.empty(self.preprocessor, 1), request.per)
        self._extras = Extras(network, request)
        self._allowed = Allowed.of(network, request.allowed)
        self._latest: dict[str, Any] = {}
        """What was found for the last table, since a service gives one like it with every call."""

    def at(self, as_of: AsOf) -> Self:
        """One that was made for a moment, for another."""
        scorer = copy.copy(self)
        scorer.request, scorer._cutoffs = replace(self.request, as_of=as_of), self._cut_at(as_of)
        return scorer

    def _cut_at(self, as_of: AsOf | None) -> list[AsOf]:
        return [replace(as_of, is_seen=bool(self.network.preprocessor.spec.as_of))] if as_of else []

    @property
    def by_group(self) -> bool:
        """Whether `predict` gives a row for each group of events, or each label row, rather than for each row."""
        return self.spec.events and "token" not in self._pers

    @property
    def warnings(self) -> list[str]:
        if self.spec.history and self.spec.as_of and not self.request.label_table:
            return [
                f'this model learned from the silence before "{self.spec.as_of}", and no moment was given. So each key '
                "is scored as of its own last event. Pass --as-of or --labels: as_of= or labels= in Python."
            ]
        return [*self._allowed.warnings, *self._extras.warnings]

    def empty_history_warnings(self, tally: Tally) -> list[str]:
        if tally.empty_histories <= LARGE_SHARE * tally.histories:
            return []
        outcome = "are null"
        if self.spec.history:
            outcome = "rest on the label table alone" if self.spec.label_inputs else "are those of any new key"
        return [
            f"no event comes before {tally.empty_histories:,} of the {tally.histories:,} predictions, so they "
            f"{outcome}. If that is a surprise, check the moment of prediction, and that the tables spell their keys "
            "alike."
        ]

    def check(self, main: Schema, labels: Schema | None, with_targets: bool) -> None:
        numbers = [cutoff for cutoff in self._cutoffs if cutoff.instant.kind != "times"]  # Only those can be refused.
        if self._latest.get("checked") != (asked := (main, labels, with_targets, numbers)):
            self._check(main, labels, with_targets)
            self._latest["checked"] = asked

    def _check(self, main: Schema, labels: Schema | None, with_targets: bool) -> None:
        dated_by = self.network.preprocessor.spec.as_of
        if labels and self.request.as_of and dated_by and matching(dated_by, labels.fields.names):
            raise InputError(
                f'as_of: {labels.table} has a moment for each row, in "{dated_by}".\nGive one or the other.'
            )
        as_of = None if labels else self.spec.as_of
        if as_of and matching(as_of, main.fields.names) and not matching(as_of, self.spec.names(with_targets=False)):
            raise InputError(
                f'{main.table} has "{as_of}", but every event in it would be read, the later ones too.\n'
                "Give the events and the label rows as two tables: --labels, or labels= in Python."
            )
        bind(self.spec, main, with_targets, labels, self._cutoffs)

    def check_evaluable(self) -> None:
        if self.network.preprocessor.spec.label_table and self.spec.targets and not self.request.label_table:
            targets = " and ".join(map(quoted, self.spec.targets))
            raise InputError(
                f"this model takes {targets} from a label table.\nPass one: --labels, or labels= in Python."
            )

    def kept(self, columns: Sequence[str]) -> list[int]:
        """The positions of the columns that the output keeps: the label table's if there is one, else the input's."""
        if not self.by_group or self.request.label_table:
            return list(range(len(columns)))
        names = [*self.spec.group_by, *self.request.targets]
        return [columns.index(own) for own in self.spec.locate(names, columns).values()]

    def added(self, columns: Sequence[str]) -> pa.Schema:
        """The columns that `predict` adds to a table with these."""
        return pa.schema(self._chosen(columns).values())

    def _chosen(self, columns: Sequence[str]) -> dict[int, pa.Field]:
        """By their positions among all that the model offers. An optional column gives way to any of its name."""
        known, chosen = self._latest.get("chosen", (None, {}))
        if known != list(columns):
            chosen = self._choose(columns)
            self._latest["chosen"] = list(columns), chosen
        return chosen

    def _choose(self, columns: Sequence[str]) -> dict[int, pa.Field]:
        offered = list(self._offered())
        required = [field.name for field, is_optional in offered if not is_optional]
        self.check_free(required, columns)
        taken = self._taken(columns) | {name.casefold() for name in required}
        return {
            position: field
            for position, (field, is_optional) in enumerate(offered)
            if not (is_optional and field.name.casefold() in taken)
        }

    def _offered(self) -> Iterator[tuple[pa.Field, bool]]:
        """Each column that the model computes, and whether it is optional."""
        for task, per, predictions in zip(self.network.tasks, self._pers, self._nothing, strict=True):
            as_lists = per == "token" and not self.spec.events
            for field in predictions.schema:
                name = self.request.prefix + task.column_prefix + field.name
                is_optional = field.name in self.network.heads[task.name].optional_columns
                yield pa.field(name, pa.large_list(field.type) if as_lists else field.type), is_optional
        for field in self._extras.fields():
            yield field.with_name(self.request.prefix + field.name), False

    def _taken(self, columns: Sequence[str]) -> set[str]:
        return {columns[position].casefold() for position in self.kept(columns)}

    def check_free(self, names: Iterable[str], columns: Sequence[str]) -> None:
        taken = self._taken(columns)
        for name in names:
            if name.casefold() in taken:
                raise InputError(
                    f'the input already has a column "{name}", which predict would add.\n'
                    'Give the new columns a prefix: --prefix new_, or prefix="new_" in Python.'
                )

    def predict(
        self,
        batches: Iterable[pa.RecordBatch],
        columns: Sequence[str],
        states: States | None = None,
        tally: Tally | None = None,
    ) -> Iterator[tuple[pa.Table, list[pa.Array]]]:
        """Chunks of the rows that are answered, with what is `added` to a table that has these `columns`."""
        chosen = self._chosen(columns)
        for examples in read_examples(batches, self._sharing, False, self._cutoffs):
            rows = (examples.subjects if self.by_group else examples.rows).table
            if self.by_group and isinstance(examples, EventRows):
                if examples.groups.surplus:
                    continue
                for target in self.request.targets:
                    name = examples.rows.own_name(target)
                    labels = examples.rows.table[name].take(examples.last_labelled_rows(target))
                    rows = rows.set_column(rows.column_names.index(name), name, labels)
            if tally and self.by_group and not states:
                tally.count_histories(examples)
            offered = self._spread(examples, states, tally)
            yield rows, [offered[position] for position in chosen]

    def batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
        """What the model reads of these rows, with no targets."""
        for examples in read_examples(batches, self.spec, False, self._cutoffs):
            encoded = self.preprocessor.encode(examples)
            yield from (batch for _, batch in by_length(encoded, self.preprocessor, self._batch_tokens))

    def observe(self, batches: Iterable[pa.RecordBatch], tally: Tally) -> None:
        """Tally these rows as `predict` would, without running the network."""
        for examples in read_examples(batches, self._sharing, False, self._cutoffs):
            if isinstance(examples, EventRows) and examples.groups.surplus:
                continue
            if self.by_group:
                tally.count_histories(examples)
            tally.add(examples, self.preprocessor.encode(examples))

    def metric_sums(self, batches: Iterable[pa.RecordBatch], tally: Tally | None = None) -> MetricSums:
        total, skipped = self.network.metric_sums(), torch.zeros(len(SKIP_REASONS), dtype=torch.float64)
        without_events = 0
        for examples in read_examples(batches, self._sharing, with_targets=True):
            for reason, rows in examples.skipped.items():
                skipped[list(SKIP_REASONS).index(reason)] += rows.sum()
            without_events += int((examples.lengths == 0).sum())
            encoded = self.preprocessor.encode(examples)
            if tally:
                tally.add(examples, encoded)
            for _, batch in by_length(encoded, self.preprocessor, self._batch_tokens):
                total = add(total, self.network.metric_sums(batch, self._batch_tokens))
        return total | {"skipped": skipped, "without_events": torch.tensor(without_events)}

    def metrics(self, total: MetricSums) -> Metrics:
        """The network's, and the count of any rows that they leave out, or that have no event."""
        skipped = zip(SKIP_REASONS, total["skipped"].tolist(), strict=True)
        counts = {f"{SKIPPED}.{reason}": rows for reason, rows in skipped}
        counts["without_events"] = float(total["without_events"])
        return self.network.metrics(total) | {name: round(rows) for name, rows in counts.items() if rows}

    def _spread(self, examples: Examples, states: States | None, tally: Tally | None) -> list[pa.Array]:
        """Predictions at their rows, and nulls where nothing was scored."""
        by_task, extras = self._predict(examples, states, tally)
        columns = []
        for per, predictions in zip(self._pers, by_task, strict=True):
            at_rows = self._tokens_at_rows if per == "token" else self._sequences_at_rows
            columns += at_rows(examples, predictions.columns)
        return columns + self._sequences_at_rows(examples, extras)

    def _sequences_at_rows(self, examples: Examples, columns: list[pa.Array]) -> list[pa.Array]:
        """An example that was split answers with its last piece. Where each event is a row, all of a key's have it."""
        owners = examples.sharers.examples if examples.sharers else examples.owners
        piece, lasts = np.full(len(examples), -1), arrays.lasts_of(owners)
        piece[owners[lasts]] = lasts
        if self.spec.events and not self.by_group:
            piece = np.repeat(piece, examples.sizes)
        return [arrays.pick(column, piece) for column in columns]

    def _tokens_at_rows(self, examples: Examples, columns: list[pa.Array]) -> list[pa.Array]:
        """A value for each event row, or a list for each sequence row."""
        source = np.full(len(examples.rows) if self.spec.events else examples.whole_lengths.sum(), -1)
        source[examples.token_positions()] = np.arange(examples.lengths.sum())
        columns = [arrays.pick(column, source) for column in columns]
        if self.spec.events:
            return columns
        return [arrays.nest(column, examples.whole_lengths, null=examples.whole_lengths == 0) for column in columns]

    def _predict(
        self, examples: Examples, states: States | None, tally: Tally | None
    ) -> tuple[list[pa.RecordBatch], list[pa.Array]]:
        """Each task's predictions, and any further columns, in the order of the sequences."""
        recurrent = states if isinstance(states, RecurrentStates) else None
        has_past = recurrent.open(examples) if recurrent else np.zeros(len(examples.lengths), bool)
        summarised: SummarisedHistories | None
        if isinstance(states, HistoryStates):
            encoded, summarised = states.encode(self.preprocessor, examples)
        else:
            summarised = self.preprocessor.summarise(examples)
            encoded = self.preprocessor.encode(examples, summarised)
        if tally:
            tally.add(examples, encoded)

        if not len(encoded):
            return self._nothing, [pa.nulls(0, field.type) for field in self._extras.fields()]
        batches, extras, order = [], [], []
        for among in filter(len, (np.flatnonzero(~has_past), np.flatnonzero(has_past))):
            for rows, batch in by_length(arrays.take(encoded, among), self.preprocessor, self._batch_tokens):
                chosen = among[rows]
                batch.allowed.update(self._allowed.by_target)
                past = recurrent.recall(chosen) if recurrent and has_past[chosen[0]] else None
                predictions, past = self.network.predict(batch, self.request.per, self._batch_tokens, past)
                batches.append(predictions)
                extras.append(list(self._extras.columns(examples, summarised, chosen, batch, past)))
                order.append(chosen)
                if recurrent:
                    recurrent.remember(chosen, past)

        computed = np.concatenate(order)
        sequences = np.argsort(computed)

        def in_order(counts: arrays.Ints) -> arrays.Ints:
            """Of answers, of which each sequence has this many."""
            return arrays.spans(arrays.starts_of(counts[computed])[sequences], counts)

        wholes = in_order(examples.sharers.counts) if examples.sharers else sequences
        by_task = [
            arrays.take(pa.concat_batches(list(parts)), in_order(examples.lengths) if per == "token" else wholes)
            for per, parts in zip(self._pers, zip(*batches, strict=True), strict=True)
        ]
        return by_task, [arrays.take(pa.concat_arrays(list(parts)), wholes) for parts in zip(*extras, strict=True)]
