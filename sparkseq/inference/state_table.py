"""What a model remembers of each key's events, as a table that users keep between calls.

The table has the keys, the `order_by` values of each key's last event, and `state_bytes`: one packed record.
"""

import hashlib
from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.torch

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.errors import InputError
from sparkseq.examples.ordering import precedes
from sparkseq.examples.rows import ROW_NUMBER, Rows
from sparkseq.examples.spec import DataSpec
from sparkseq.inference import state_keys
from sparkseq.model.network import Network
from sparkseq.nn.store import snapshot

STATE = "state_bytes"
_NEWEST_VERSION = 2
_HEADER_BYTES = 10


class StateTable(ABC):
    """The states of one call: those given, and those that its rows make of them.

    Event rows find their state by key. Sequence rows have no key, so theirs is the state's row of the same number.
    """

    def __init__(self, spec: DataSpec, table: pa.Table, saved: pa.Table | None) -> None:
        self._spec = spec
        self._names = list(dict.fromkeys([*self._spec.group_by, *self._spec.order_by]))
        self._saved = None if saved is None else Rows(saved, self._spec)
        self._saved_row = np.full(len(table), -1) if self._saved is None else self._match(table, self._saved)
        self._rows = len(table)
        self._last_rows: list[Rows] = []
        """For each chunk, the last row of each of its sequences."""
        self._touched: list[Ints] = [np.empty(0, np.int64)]
        """Their rows in the saved table."""

    @abstractmethod
    def _new_states(self) -> pa.Array:
        """Packed, for the sequences in `_last_rows`."""

    def _begin(self, first_rows: Rows, last_rows: Rows) -> tuple[Flags, pa.Array]:
        """Note that these sequences get new states. Returns which have a past, and the packed states of those."""
        source = self._saved_row[arrays.to_numpy(first_rows[ROW_NUMBER])]
        self._last_rows.append(last_rows)
        self._touched.append(source)
        has_past = source >= 0
        if not (self._saved and has_past.any()):
            return has_past, pa.array([], pa.large_binary())
        saved = self._saved.take(source[has_past])
        self._check_later(saved, first_rows.take(np.flatnonzero(has_past)))
        return has_past, arrays.as_type(saved[STATE], pa.large_binary())

    def table(self) -> pa.Table:
        """The new states, and the given ones that no row has touched."""
        states = self._new_states()
        if not self._spec.events:
            source = np.full(self._rows, -1)
            numbers = [arrays.to_numpy(rows[ROW_NUMBER]) for rows in self._last_rows]
            source[np.concatenate([np.empty(0, np.int64), *numbers])] = np.arange(len(states))
            kept = [self._saved[STATE].cast(pa.large_binary())] if self._saved else []
            return pa.table({STATE: pc.coalesce(arrays.pick(states, source), *kept)})
        parts = [pa.Table.from_arrays([rows[name] for name in self._names], self._names) for rows in self._last_rows]
        new = pa.concat_tables(parts).append_column(STATE, states) if parts else None
        if not self._saved:
            return pa.table({name: pa.nulls(0) for name in [*self._names, STATE]}) if new is None else new
        is_kept = np.ones(len(self._saved) + 1, bool)  # The last is for the keys that had no state.
        is_kept[np.concatenate(self._touched)] = False
        given = {name: self._saved[name] for name in [*self._names, STATE]}
        if new and not is_kept[:-1].any() and new.schema.types == [column.type for column in given.values()]:
            return new
        old = pa.table(given).take(np.flatnonzero(is_kept[:-1]))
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


def digest_of(network: Network) -> bytes:
    """It ties a state to its model."""
    return hashlib.sha256(safetensors.torch.save(snapshot(network))).digest()[:8]


def model_of(record: bytes) -> bytes:
    """The digest in a record's header."""
    return record[2:_HEADER_BYTES]


def version_of(record: bytes) -> int:
    return int.from_bytes(record[:2], "little")


def is_later_version(version: int, newest: int) -> bool:
    """Whether a later release may have written it. Two bytes of anything else seldom make so small a number."""
    return newest < version <= newest + 16


def unreadable(record: bytes, model: bytes) -> InputError:
    """Why the model with this digest cannot read a record."""
    version, hint = version_of(record), "Start again from the whole history, with no state."
    if is_later_version(version, _NEWEST_VERSION):
        return InputError(
            f"state: it has version {version}, and this release reads up to version {_NEWEST_VERSION}.\n"
            "Upgrade sparkseq to use it."
        )
    if 1 <= version <= _NEWEST_VERSION and len(record) > _HEADER_BYTES and model_of(record) != model:
        return InputError(f"state: it was made by another model.\n{hint}")
    return InputError(f"state: it is damaged.\n{hint}")
