"""A prediction at each of a key's new events: the one that `predict` gives for its history up to that event."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.errors import InputError
from sparkseq.examples import tables
from sparkseq.examples.rows import KEY_PREFIX, ROW_NUMBER
from sparkseq.inference.history_records import HistoryRecords
from sparkseq.inference.history_states import HistoryStates
from sparkseq.inference.recurrent_states import Records, RecurrentStates
from sparkseq.inference.request import Request
from sparkseq.inference.scorer import Scorer, States
from sparkseq.model.network import Network

_MOST_PREFIXES = 32
"""In one call. Each repeats the events of the one before it."""


class EventScorer(Scorer):
    def __init__(self, network: Network, request: Request) -> None:
        _check_can_stream(network, request)
        if not request.per and all("token" in task.answers_per for task in network.tasks):
            request = replace(request, per="token")
        super().__init__(network, request)
        # What describes a whole sequence takes a reading of each prefix. A token's own answer sees no later token.
        self._reads_prefixes = "sequence" in self._pers or any(self._extras.fields())

    @cached_property
    def records(self) -> Records | HistoryRecords:
        return HistoryRecords(self.network) if self.spec.history else Records(self.network)

    @property
    def warnings(self) -> list[str]:
        if self.spec.history and self.spec.as_of:
            return [
                f'this model learned from the silence before "{self.spec.as_of}", and a stream scores a key at each of '
                "its events, when it is not silent. To score the silent keys, transform a table with as_of."
            ]
        if self.spec.max_length and not self.spec.history:
            return [
                *super().warnings,
                f"a state cannot forget, so a key's events after the first {self.spec.max_length:,} will get no "
                "prediction. Train with train.truncate in place of data.max_length.",
            ]
        return super().warnings

    @property
    def most_moments(self) -> float:
        """That one call of `advance` should be given."""
        if not self._reads_prefixes:
            return np.inf
        return _MOST_PREFIXES if self.spec.group_by else 1

    def kept(self, columns: Sequence[str]) -> list[int]:
        return list(range(len(columns)))

    def advance(
        self, events: pa.Table, moments: Ints, saved: pa.Table | None, columns: Sequence[str]
    ) -> tuple[pa.Table, pa.Table]:
        """What is `added` to each of one key's events, and the key's new state.

        The events are in order, and `moments` numbers them from 0, with one number for those that tie. The prefixes
        that end with each moment are read in one batch, as if they were as many keys with the same past.
        """
        own_prefixes = moments if self._reads_prefixes else np.zeros_like(moments)
        lengths = arrays.lasts_of(own_prefixes) + 1
        table = tables.numbered(arrays.take(events, arrays.spans(np.zeros_like(lengths), lengths)))
        if len(lengths) > 1:
            table = table.append_column(KEY_PREFIX + self.spec.group_by[0], pa.array(arrays.owners_of(lengths)))

        states, schema = self._states(table, saved), self.added(columns)
        numbers, parts = [], []
        for rows, added in self.predict(tables.batches(table), columns, states):
            numbers.append(rows[ROW_NUMBER].to_numpy())
            parts.append(pa.Table.from_arrays(added, schema=schema))
        wanted = own_prefixes if self.by_group else arrays.starts_of(lengths)[own_prefixes] + np.arange(len(events))
        positions = np.argsort(np.concatenate(numbers))[wanted]
        return arrays.take(pa.concat_tables(parts), positions), states.table()[-1:]

    def _states(self, table: pa.Table, saved: pa.Table | None) -> States:
        if isinstance(self.records, HistoryRecords):
            return HistoryStates(self.records, table, None, saved)
        return RecurrentStates(self.records, table, saved)


def _check_can_stream(network: Network, request: Request) -> None:
    if network.preprocessor.series:
        raise InputError(
            "transform: a forecast carries no state, so it cannot read a stream.\n"
            "Transform a table of each series' latest periods."
        )
    if network.tasks.has_decoder:
        raise InputError(
            "transform: a seq2seq model decodes from a whole history at once, so it cannot read a stream of events.\n"
            "Transform a table, or train on rows that are whole sequences."
        )
    if not (network.preprocessor.history or network.is_streamable):
        raise InputError(
            "transform: this model reads in both directions, so it cannot read a stream of events.\n"
            "Transform a table, or train with model.bidirectional: false."
        )
    for option in ("label_table", "as_of", "explain", "evidence", "summaries"):
        if getattr(request, option):
            raise InputError(f"{option}: it does not go with a stream of events.\nUnset it, or transform a table.")
