"""The states of a model with summaries: each key's running totals, and its latest moments.

The encoder sees each event's age, which changes with every moment of prediction. So it reads those moments again, and
may do so in both directions.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.dataset.history.encoding import SummarisedHistories
from sparkseq.dataset.history.histories import Histories, read_histories
from sparkseq.dataset.history.layout import constants
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.examples import tables
from sparkseq.examples.event_rows import EventRows, event_examples
from sparkseq.examples.examples import Examples
from sparkseq.examples.reading import read_examples
from sparkseq.examples.rows import ROW_NUMBER, Rows
from sparkseq.inference import state_keys
from sparkseq.inference.history_records import HistoryRecords, Past
from sparkseq.inference.state_table import STATE, StateTable


class HistoryStates(StateTable):
    """They take in all the events, even those after a moment of prediction. Predicting reads the given states.

    With a label table they are made at once. Otherwise they are made while predicting, which reads every key.
    """

    def __init__(
        self, records: HistoryRecords, table: pa.Table, labels: pa.Table | None, saved: pa.Table | None
    ) -> None:
        super().__init__(records.spec, table, saved)
        self._records = records
        self._made: list[bytes] = []
        self._saved_row_of_subject = self._saved_row
        if labels is not None:
            found = state_keys.find(Rows(labels, self._spec), self._saved) if self._saved else np.full(len(labels), -1)
            self._saved_row_of_subject = found
            for examples in read_examples(tables.stream(table, None, self._spec), self._spec, with_targets=False):
                self._take_in(examples)

    def _take_in(self, examples: Examples) -> tuple[Past, Histories]:
        """Of examples that each have all of a key's events. Returns their histories before and after."""
        prefixes, records = examples.prefixes, self._records
        assert prefixes
        first_rows = examples.rows.take(prefixes.firsts)
        self._begin(first_rows, examples.rows.take(prefixes.firsts + prefixes.ends - 1))
        past = self._past(self._saved_row[arrays.to_numpy(first_rows[ROW_NUMBER])])
        histories = read_histories(prefixes, records.layout, records.preprocessor.codecs, past.histories)
        shared = [records.preprocessor.encode_field(examples, name).to_pylist() for name in constants(self._spec)]
        self._made += records.packed(histories, shared)
        return past, histories

    def _new_states(self) -> pa.Array:
        return pa.array(self._made, pa.large_binary())

    def _histories(self, examples: Examples) -> tuple[Past, Histories]:
        """Each run's past, and each sequence's history. Where that is the key's new state, it is read only once."""
        prefixes, records = examples.prefixes, self._records
        assert prefixes
        if isinstance(examples, EventRows):
            if np.array_equal(examples.whole_lengths, examples.groups.lengths):
                return self._take_in(examples)
            self._take_in(next(event_examples(examples.groups, False, ())))
        numbers = arrays.to_numpy(examples.subjects[ROW_NUMBER])[examples.owners[prefixes.longest]]
        past = self._past(self._saved_row_of_subject[numbers])
        return past, read_histories(prefixes, records.layout, records.preprocessor.codecs, past.histories)

    def encode(self, preprocessor: Preprocessor, examples: Examples) -> tuple[pa.RecordBatch, SummarisedHistories]:
        """The examples, each with its key's past before its own events."""
        prefixes = examples.prefixes
        assert prefixes
        past, histories = self._histories(examples)
        summarised = SummarisedHistories.of(examples, self._records.layout, histories)
        has_past = past.histories.events[prefixes.runs] > 0
        if prefixes.as_of and (late := has_past & (past.histories.last_times[prefixes.runs] >= summarised.nows)).any():
            problem = "the state has read events at or after the moment of prediction, and cannot forget them"
            hint = "Predict for a later moment, or use predict on the whole history."
            row = int(examples.owners[late.argmax()])
            raise examples.subjects.error(row, self._spec.order_by[0], problem, hint, key="state")

        encoded = preprocessor.encode(examples, summarised)
        for index, name in enumerate(constants(self._spec)):
            position = encoded.schema.get_field_index(f"c{list(examples.columns).index(name)}")
            values = encoded[position].to_pylist()
            for sequence in np.flatnonzero(has_past & (prefixes.ends == 0)):
                values[sequence] = (past.constants[prefixes.runs[sequence]] or [])[index]
            encoded = encoded.set_column(
                position, encoded.schema.names[position], _as_column(values, encoded[position])
            )
        return encoded, summarised

    def _past(self, saved_rows: arrays.Ints) -> Past:
        packed = arrays.pick(self._saved[STATE], saved_rows).to_pylist() if self._saved else [None] * len(saved_rows)
        return self._records.past(packed, saved_rows >= 0)


def _as_column(values: list[Any], like: pa.Array) -> pa.Array:
    """With no new event, a table may not show that a column holds bags."""
    if not any(isinstance(value[0], list) for value in values):
        return pa.array(values, like.type)
    bags = [value if isinstance(value[0], list) else [value] for value in values]
    return pa.array(bags, pa.large_list(pa.large_list(pa.int32())))
