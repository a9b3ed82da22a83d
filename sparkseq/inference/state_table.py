"""What a model remembers of each key's events, as a table that users keep between calls.

The table has the keys, the `order_by` values of each key's last event, and `state_bytes`: one packed record.
"""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.torch
import torch

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.dataset.batch import Batch
from sparkseq.errors import InputError
from sparkseq.examples.examples import Examples
from sparkseq.examples.ordering import precedes
from sparkseq.examples.rows import ROW_NUMBER, Rows
from sparkseq.inference import state_keys
from sparkseq.model.network import Network
from sparkseq.nn.state import leaves, map_state
from sparkseq.nn.store import snapshot
from sparkseq.tasks.encoder_output import StreamState

VERSION = 1
STATE = "state_bytes"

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
        self.model = hashlib.sha256(safetensors.torch.save(snapshot(network))).digest()[:8]
        parts = [
            (f"past{i}", part.cpu().numpy().dtype.newbyteorder("<"), part.shape[1:])
            for i, part in enumerate(leaves(self._like))
        ]
        earlier = [(f"earlier{i}", "<i8") for i in range(len(self.looking_back))]
        self.dtype = np.dtype([("version", "<u2"), ("model", "V8"), *earlier, *parts])

    def blank(self, count: int) -> np.ndarray:
        records = np.zeros(count, self.dtype)
        records["version"], records["model"] = VERSION, self.model
        return records

    def past(self, records: np.ndarray) -> StreamState:
        parts = (torch.tensor(records[f"past{i}"].copy()) for i in range(len(leaves(self._like))))
        return StreamState(*map_state(lambda like: next(parts).to(like.device), self._like))

    def fill(self, records: np.ndarray, rows: Ints, past: StreamState) -> None:
        for i, part in enumerate(leaves(past)):
            records[f"past{i}"][rows] = part.cpu().numpy()

    def to_arrow(self, records: np.ndarray) -> pa.Array:
        packed = pa.Array.from_buffers(pa.binary(self.dtype.itemsize), len(records), [None, pa.py_buffer(records)])
        return packed.cast(pa.large_binary())

    def from_arrow(self, cells: pa.Array) -> np.ndarray:
        data, sizes = arrays.text_bytes(cells.cast(pa.large_binary()).view(pa.large_string()))
        if (sizes >= 2).all() and (data[arrays.starts_of(sizes)] > VERSION).any():
            raise InputError(f"state: this release reads states of version {VERSION}.\nUpgrade sparkseq to use it.")
        records = data.view(self.dtype) if (sizes == self.dtype.itemsize).all() else None
        if records is None or (records["model"] != np.void(self.model)).any():
            raise InputError("state: it was made by another model.\nStart again from the whole history, with no state.")
        return records


class StateTable:
    """The states of one call: those given, and those that its rows make of them.

    Event rows find their state by key. Sequence rows have no key, so theirs is the state's row of the same number.
    """

    def __init__(self, records: Records, table: pa.Table, saved: pa.Table | None) -> None:
        self._records, self._spec = records, records.spec
        self._names = list(dict.fromkeys([*self._spec.group_by, *self._spec.order_by]))
        self._saved = None if saved is None else Rows(saved, self._spec)
        self._saved_row = np.full(len(table), -1) if self._saved is None else self._match(table, self._saved)
        self._rows = len(table)
        self._made: list[tuple[Rows, Ints, np.ndarray]] = []
        """For each chunk: its sequences' last rows, their rows in the saved table, and their new records."""

    def open(self, examples: Examples) -> Flags:
        """Begin a chunk, and return which of its sequences have a past."""
        spec, records = self._spec, self._records
        positions = examples.token_positions()
        firsts = positions[arrays.starts_of(examples.lengths)]
        lasts = firsts + examples.lengths - 1
        first_rows, last_rows = (examples.rows.take(at if spec.events else examples.owners) for at in (firsts, lasts))
        source = self._saved_row[arrays.to_numpy(first_rows[ROW_NUMBER])]
        has_past, self._before, made = source >= 0, records.blank(len(source)), records.blank(len(source))
        if self._saved and has_past.any():
            saved = self._saved.take(source[has_past])
            self._before[has_past] = records.from_arrow(saved[STATE])
            self._check_later(saved, first_rows.take(np.flatnonzero(has_past)))
        self._check_length(examples, records.past(self._before).tokens.numpy())

        for index, name in enumerate(records.looking_back):
            field, cells = f"earlier{index}", examples.cells[name]
            if spec.is_aligned(name):
                unknown = ~has_past | (self._before[field] == _NO_VALUE)
                examples.earlier[name] = pa.array(self._before[field].copy(), mask=unknown)
                at = cells.firsts[examples.owners] + examples.lengths - 1
                with last_rows.row_context(name):
                    last = spec.inputs[name].comparable(cells.values.take(at))
                made[field] = arrays.to_numpy(last.fill_null(_NO_VALUE))
        self._made.append((last_rows, source, made))
        return has_past

    def recall(self, sequences: Ints) -> StreamState:
        return self._records.past(self._before[sequences])

    def remember(self, sequences: Ints, past: StreamState) -> None:
        self._records.fill(self._made[-1][2], sequences, past)

    def table(self) -> pa.Table:
        """The new states, and the given ones that no row has touched."""
        states = self._records.to_arrow(np.concatenate([self._records.blank(0), *(made for _, _, made in self._made)]))
        if not self._spec.events:
            source = np.full(self._rows, -1)
            numbers = [arrays.to_numpy(rows[ROW_NUMBER]) for rows, _, _ in self._made]
            source[np.concatenate([np.empty(0, np.int64), *numbers])] = np.arange(len(states))
            kept = [self._saved[STATE].cast(pa.large_binary())] if self._saved else []
            return pa.table({STATE: pc.coalesce(arrays.pick(states, source), *kept)})
        parts = [pa.table({name: rows[name] for name in self._names}) for rows, _, _ in self._made]
        new = pa.concat_tables(parts).append_column(STATE, states) if parts else None
        if not self._saved:
            return pa.table({name: pa.nulls(0) for name in [*self._names, STATE]}) if new is None else new
        untouched = np.setdiff1d(np.arange(len(self._saved)), [s for _, source, _ in self._made for s in source])
        old = pa.table({name: self._saved[name] for name in [*self._names, STATE]}).take(untouched)
        try:
            if new is None or not len(new):
                return old
            return pa.table({name: state_keys.joined(old[name], new[name]) for name in new.column_names})
        except pa.ArrowException as error:
            raise InputError(f"state: its keys or times are not of the input's types: {error}") from None

    def _match(self, table: pa.Table, saved: Rows) -> Ints:
        """For each row of the input, its row in the saved table, or -1."""
        if lacking := [name for name in [*self._names, STATE] if name not in saved]:
            raise InputError(f'state: it has no column "{lacking[0]}".\nPass the state that advance returned.')
        if not (saved[STATE].type in (pa.binary(), pa.large_binary()) or saved[STATE].null_count == len(saved)):
            raise InputError(f'state: "{STATE}" no longer holds bytes.\nKeep the state as Parquet, not as CSV or JSON.')
        if not self._spec.events:
            if len(saved) != len(table):
                raise InputError(f"state: it has {len(saved):,} rows and the input {len(table):,}.\nGive one for each.")
            return np.where(arrays.missing(saved[STATE]), -1, np.arange(len(table)))
        return state_keys.find(Rows(table, self._spec), saved)

    def _check_later(self, saved: Rows, first_rows: Rows) -> None:
        if order_by := self._spec.order_by:
            later = precedes(list(map(saved.order, order_by)), list(map(first_rows.order, order_by)))
            if not later.all():
                row = later.argmin()
                problem = f"an event is not later than the last in the state ({saved[order_by[0]][row]})"
                hint = "Pass only new events, or start this key again from its whole history, with no state."
                raise first_rows.error(int(row), order_by[0], problem, hint)

    def _check_length(self, examples: Examples, tokens_before: Ints) -> None:
        if most := self._spec.max_length:
            cut = examples.skipped.get("overlong", np.zeros(1)).any()
            over = np.flatnonzero(tokens_before + examples.whole_lengths[examples.owners] > most)
            if cut or len(over):
                raise InputError(
                    f"advance: a history is longer than the model's data.max_length of {most:,}, and a state "
                    "cannot forget.\nUse predict, or train with train.truncate in place of data.max_length."
                )
