"""The states of a model that reads in one direction: its encoder's own, in records of one size."""

import numpy as np
import pyarrow as pa
import torch

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.dataset.batch import Batch
from sparkseq.errors import InputError
from sparkseq.examples.examples import Examples
from sparkseq.inference.state_table import StateTable, digest_of, unreadable
from sparkseq.model.network import Network
from sparkseq.nn.state import leaves, map_state
from sparkseq.tasks.encoder_output import StreamState

_VERSION = 1
_NO_VALUE = np.iinfo(np.int64).min


class Records:
    """One model's packing of a `StreamState`, with a row for each sequence."""

    def __init__(self, network: Network) -> None:
        if not network.is_streamable:
            why = "decodes from" if network.tasks.has_decoder else "reads in both directions, so it needs"
            raise InputError(
                f"advance: this model {why} a whole history at once.\n"
                "Use predict, or train with model.bidirectional: false and a task that has no decoder."
            )
        self.network, self.spec = network, network.preprocessor.spec
        self.looking_back = [name for name, column in self.spec.inputs.items() if column.looks_back]
        self._like = network.predict(Batch.empty(network.preprocessor, 1))[1]
        self._parts = len(leaves(self._like))
        self.model = digest_of(network)
        parts = [
            (f"past{i}", part.cpu().numpy().dtype.newbyteorder("<"), part.shape[1:])
            for i, part in enumerate(leaves(self._like))
        ]
        earlier = [(f"earlier{i}", "<i8") for i in range(len(self.looking_back))]
        self.dtype = np.dtype([("version", "<u2"), ("model", "V8"), *earlier, *parts])

    def blank(self, count: int) -> np.ndarray:
        records = np.zeros(count, self.dtype)
        records["version"], records["model"] = _VERSION, self.model
        return records

    def past(self, records: np.ndarray) -> StreamState:
        parts = (torch.from_numpy(records[f"past{i}"].copy()) for i in range(self._parts))
        return StreamState(*map_state(lambda like: next(parts).to(like.device), self._like))

    def tokens(self, records: np.ndarray) -> Ints:
        """Those of `past`."""
        return records[f"past{len(leaves(self._like.state))}"]

    def fill(self, records: np.ndarray, rows: Ints, past: StreamState) -> None:
        for i, part in enumerate(leaves(past)):
            records[f"past{i}"][rows] = part.cpu().numpy()

    def to_arrow(self, records: np.ndarray) -> pa.Array:
        offsets = np.arange(len(records) + 1) * self.dtype.itemsize
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(records)]
        return pa.Array.from_buffers(pa.large_binary(), len(records), buffers)

    def from_arrow(self, cells: pa.Array) -> np.ndarray:
        data, sizes = arrays.text_bytes(arrays.as_type(cells, pa.large_binary()).view(pa.large_string()))
        is_readable = sizes == self.dtype.itemsize
        if is_readable.all():
            records = data.view(self.dtype)
            is_readable = (records["version"] == _VERSION) & (records["model"] == np.void(self.model))
            if is_readable.all():
                return records
        raise unreadable(cells[int(is_readable.argmin())].as_py() or b"", self.model)


class RecurrentStates(StateTable):
    """They are made while predicting."""

    def __init__(self, records: Records, table: pa.Table, saved: pa.Table | None) -> None:
        super().__init__(records.spec, table, saved)
        self._records = records
        self._made = [records.blank(0)]

    def open(self, examples: Examples) -> Flags:
        """Begin a chunk, and return which of its sequences have a past."""
        spec, records = self._spec, self._records
        positions = examples.token_positions()
        firsts = positions[arrays.starts_of(examples.lengths)]
        lasts = firsts + examples.lengths - 1
        first_rows, last_rows = (examples.rows.take(at if spec.events else examples.owners) for at in (firsts, lasts))
        has_past, packed = self._begin(first_rows, last_rows)
        self._before, made = records.blank(len(has_past)), records.blank(len(has_past))
        self._before[has_past] = records.from_arrow(packed)
        self._check_length(examples, records.tokens(self._before))

        for index, name in enumerate(records.looking_back):
            field, cells = f"earlier{index}", examples.cells[name]
            if spec.is_aligned(name):
                unknown = ~has_past | (self._before[field] == _NO_VALUE)
                examples.earlier[name] = pa.array(self._before[field].copy(), mask=unknown)
                at = cells.firsts[examples.owners] + examples.lengths - 1
                with last_rows.row_context(name):
                    last = spec.inputs[name].comparable(arrays.take(cells.values, at))
                made[field] = arrays.to_numpy(last.fill_null(_NO_VALUE) if last.null_count else last)
        self._made.append(made)
        return has_past

    def recall(self, sequences: Ints) -> StreamState:
        return self._records.past(self._before[sequences])

    def remember(self, sequences: Ints, past: StreamState) -> None:
        self._records.fill(self._made[-1], sequences, past)

    def _new_states(self) -> pa.Array:
        return self._records.to_arrow(np.concatenate(self._made))

    def _check_length(self, examples: Examples, tokens_before: Ints) -> None:
        if most := self._spec.max_length:
            cut = examples.skipped.get("overlong", np.zeros(1)).any()
            over = np.flatnonzero(tokens_before + examples.whole_lengths[examples.owners] > most)
            if cut or len(over):
                raise InputError(
                    f"advance: a history is longer than the model's data.max_length of {most:,}, and a state "
                    "cannot forget.\nUse predict, or train with train.truncate in place of data.max_length."
                )
