"""The states of a model with summaries: each key's running totals, and its latest moments.

The encoder sees each event's age, which changes with every moment of prediction. So it reads those moments again, and
may do so in both directions.
"""

import json
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.numpy

from sparkseq.columns import arrays
from sparkseq.columns.scale import Scale
from sparkseq.dataset.history import totals
from sparkseq.dataset.history.encoding import SummarisedHistories
from sparkseq.dataset.history.histories import Histories, read_histories
from sparkseq.dataset.history.layout import constants
from sparkseq.dataset.history.moments import Moments
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.examples import tables
from sparkseq.examples.examples import Examples
from sparkseq.examples.reading import read_examples
from sparkseq.examples.rows import ROW_NUMBER, Rows
from sparkseq.inference import state_keys
from sparkseq.inference.state_table import STATE, StateTable, check_version, of_another_model

_VERSION = (2).to_bytes(2, "little")
_OF_MOMENTS = ("times", "gaps", "events", "sums", "counts")

Record = dict[str, np.ndarray]


class Past(NamedTuple):
    histories: Histories
    constants: list[list[Any] | None]
    """For each that has an event, the encoded values of the inputs that its events all share."""


class HistoryStates(StateTable):
    """They are made at once, of all the events. Predicting only reads those that were given."""

    def __init__(
        self, preprocessor: Preprocessor, model: bytes, table: pa.Table, labels: pa.Table | None, saved: pa.Table | None
    ) -> None:
        """`model` is its digest."""
        own = [field for field in preprocessor.spec.fields if field.name not in preprocessor.spec.label_inputs]
        super().__init__(replace(preprocessor.spec, fields=own, label_table=False), table, saved)
        assert preprocessor.history
        self._preprocessor, self._layout, self._header = preprocessor, preprocessor.history, _VERSION + model
        self._saved_row_of_subject = self._saved_row
        if labels is not None:
            found = state_keys.find(Rows(labels, self._spec), self._saved) if self._saved else np.full(len(labels), -1)
            self._saved_row_of_subject = found
        self._made: list[bytes] = []
        for examples in read_examples(tables.stream(table, None, self._spec), self._spec, with_targets=False):
            self._take_in(examples)

    def _take_in(self, examples: Examples) -> None:
        prefixes = examples.prefixes
        assert prefixes
        first_rows = examples.rows.take(prefixes.firsts)
        self._begin(first_rows, examples.rows.take(prefixes.firsts + prefixes.ends - 1))
        past = self._past(self._saved_row[arrays.to_numpy(first_rows[ROW_NUMBER])])
        histories = read_histories(prefixes, self._layout, self._preprocessor.codecs, past.histories)
        shared = [self._preprocessor.encode_field(examples, name).to_pylist() for name in constants(self._spec)]
        for index, start in enumerate(arrays.starts_of(histories.lengths)):
            moments = histories.moments.take(start + np.arange(histories.lengths[index]))
            record = _record(histories.totals[index : index + 1], moments, [values[index] for values in shared])
            self._made.append(self._header + zlib.compress(safetensors.numpy.save(record), 1))

    def _new_states(self) -> pa.Array:
        return pa.array(self._made, pa.large_binary())

    def encode(self, preprocessor: Preprocessor, examples: Examples) -> tuple[pa.RecordBatch, SummarisedHistories]:
        """The examples, each with its key's past before its own events."""
        prefixes = examples.prefixes
        assert prefixes
        subjects = examples.subjects.take(examples.owners)
        past = self._past(self._saved_row_of_subject[arrays.to_numpy(subjects[ROW_NUMBER])[prefixes.longest]])
        summarised = preprocessor.summarise(examples, past.histories)
        assert summarised
        has_past = past.histories.events[prefixes.runs] > 0
        if prefixes.as_of and (late := has_past & (past.histories.last_times[prefixes.runs] >= summarised.nows)).any():
            problem = "the state has read events at or after the moment of prediction, and cannot forget them"
            hint = "Predict for a later moment, or use predict on the whole history."
            raise subjects.error(int(late.argmax()), self._spec.order_by[0], problem, hint, key="state")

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
        blank = self._blank()
        records = [blank if row < 0 else self._unpacked(own) for row, own in zip(saved_rows, packed, strict=True)]
        joined = {name: np.concatenate([own[:0], *(record[name] for record in records)]) for name, own in blank.items()}
        bags = [arrays.nest(pa.array(joined[f"ids{i}"]), joined[f"sizes{i}"]) for i in range(len(self._layout.values))]
        histories = Histories(
            totals=joined["totals"].view(totals.blank(self._layout, 0).dtype),
            moments=Moments(**{name: joined[name] for name in _OF_MOMENTS}, bags=bags),
            lengths=np.array([len(record["times"]) for record in records], np.int64),
        )
        return Past(histories, [json.loads(record["constants"].tobytes()) for record in records])

    def _blank(self) -> Record:
        codecs = (self._preprocessor.codecs[name] for name in filter(self._spec.is_aligned, self._spec.inputs))
        numbers = np.empty((0, sum(codec.width for codec in codecs if isinstance(codec, Scale))))
        bags = [pa.array([], pa.large_list(pa.int32()))] * len(self._layout.values)
        moments = Moments(np.empty(0), np.empty(0), np.empty(0), numbers, numbers, bags)
        return _record(totals.blank(self._layout, 1), moments, None)

    def _unpacked(self, packed: bytes | None) -> Record:
        if not (packed and packed.startswith(self._header)):
            check_version(packed[0] if packed else 0)
            raise of_another_model()
        try:
            return safetensors.numpy.load(zlib.decompress(packed[len(self._header) :]))
        except zlib.error:
            raise InputError("state: it is damaged.\nStart again from the whole history, with no state.") from None


def _record(own_totals: totals.Totals, moments: Moments, shared: list[Any] | None) -> Record:
    record = dict(zip(_OF_MOMENTS, moments.numbers, strict=True))
    for index, bags in enumerate(moments.bags):
        record |= {f"sizes{index}": arrays.lengths_of(bags), f"ids{index}": arrays.to_numpy(bags.flatten())}
    texts = {"totals": own_totals.tobytes(), "constants": json.dumps(shared).encode()}
    return record | {name: np.frombuffer(content, np.uint8) for name, content in texts.items()}


def _as_column(values: list[Any], like: pa.Array) -> pa.Array:
    """With no new event, a table may not show that a column holds bags."""
    if not any(isinstance(value[0], list) for value in values):
        return pa.array(values, like.type)
    bags = [value if isinstance(value[0], list) else [value] for value in values]
    return pa.array(bags, pa.large_list(pa.large_list(pa.int32())))
