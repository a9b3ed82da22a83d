"""The ways to hold a batch of sequences, and the conversions between them.

A traced graph must serve other batches. So sizes come from `shape`, where `len` would give a constant, and checks and
shortcuts that depend on the lengths apply only where those are readable.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from sparkseq.nn.transfer import send
from sparkseq.nn.transforms import as_size, is_readable, is_transformed


def _as_lengths(lengths: Any, layout: str) -> Tensor:
    found = lengths.cpu() if isinstance(lengths, Tensor) else torch.as_tensor(lengths, device="cpu")
    if found.dim() != 1 or (is_readable(found) and len(found) and (found.is_floating_point() or found.min() < 0)):
        raise ValueError(f"{layout}: expected one whole, non-negative length per sequence, got {found}")
    return found.long()


def _longest(lengths: Tensor) -> int:
    return as_size(lengths.max()) if len(lengths) else 0


def _cpu_arange(count: int) -> Tensor:
    """`arange` on the CPU, where the lengths are, whatever torch's default device."""
    return torch.arange(count, device="cpu")


def _token_positions(lengths: Tensor, total_length: int) -> Tensor:
    """Where each token lies in a padded batch whose first two axes are flattened."""
    return (_cpu_arange(total_length) < lengths[:, None]).flatten().nonzero().flatten()


@dataclass(frozen=True, eq=False)
class Padded:
    """`values` is (batch, total_length, ...). What lies past a row's length is never looked at.

    `lengths` stays on the CPU, so that no layer waits for a device to learn a shape.
    """

    values: Tensor
    lengths: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "lengths", _as_lengths(self.lengths, "Padded"))
        if self.values.dim() < 2 or self.values.shape[0] != self.lengths.shape[0]:
            raise ValueError(
                f"Padded: expected values of shape ({len(self.lengths)}, total_length, ...), "
                f"got {tuple(self.values.shape)}"
            )
        if is_readable(self.lengths) and _longest(self.lengths) > self.total_length:
            raise ValueError(
                f"Padded: a length of {_longest(self.lengths)} is beyond the time axis of {self.total_length}"
            )

    @staticmethod
    def of(x: "Sequences", total_length: int | None = None, padding_value: float = 0) -> "Padded":
        """A batch in any layout, padded anew: to its longest sequence, unless `total_length` is given."""
        return Ragged.of(x).to_padded(total_length, padding_value)

    @staticmethod
    def _unchecked(values: Tensor, lengths: Tensor) -> "Padded":
        """For lengths that are known to fit, outside any trace. Checking them costs as much as a small layer."""
        batch = object.__new__(Padded)
        vars(batch).update(values=values, lengths=lengths)
        return batch

    def _with(self, values: Tensor) -> "Padded":
        """Other values at the same positions."""
        if is_transformed() or values.shape[:2] != self.values.shape[:2]:
            return Padded(values, self.lengths)
        return Padded._unchecked(values, self.lengths)

    @property
    def total_length(self) -> int:
        return self.values.shape[1]

    @property
    def mask(self) -> Tensor:
        """(batch, total_length): true at the tokens, false at the padding."""
        return send(_cpu_arange(self.total_length) < self.lengths[:, None], self.values.device)

    def filled(self, padding_value: float) -> Tensor:
        """`values` with every padded position set to `padding_value`."""
        mask = self.mask
        return self.values.where(mask.view(*mask.shape, *[1] * (self.values.dim() - 2)), padding_value)

    def last(self) -> Tensor:
        """Each sequence's last token. An empty sequence gives its first padded position."""
        rows = _cpu_arange(self.lengths.shape[0]) * self.total_length
        return self._take(rows + (self.lengths - 1).clamp(min=0))

    def reversed(self) -> "Padded":
        """Each sequence reversed within its own length."""
        return self._rearranged(self._reversal())

    def _reversal(self) -> Tensor:
        """Where each position's value is in the reversed batch, and so also the other way round."""
        time = _cpu_arange(self.total_length)
        lengths = self.lengths[:, None]
        source = torch.where(time < lengths, lengths - 1 - time, time)
        source = source + _cpu_arange(lengths.shape[0])[:, None] * self.total_length
        return send(source.flatten(), self.values.device)

    def _rearranged(self, positions: Tensor) -> "Padded":
        return self._with(self._take(positions).view(self.values.shape))

    def map_tokens(self, function: Callable[[Tensor], Tensor]) -> "Padded":
        """Apply `function` to all the real tokens at once. It never sees the padding, which becomes zero."""
        return Ragged(function(self.to_ragged().values), self.lengths).to_padded(self.total_length)

    def _map_each_token(self, function: Callable[[Tensor], Tensor]) -> "Padded":
        """`map_tokens`, for a function that treats each token by itself, and so may be shown zeros at the padding."""
        if is_readable(self.lengths):
            return self.map_tokens(function)
        mapped = function(self.filled(0).flatten(0, 1))
        mapped = mapped.reshape(*self.values.shape[:2], *mapped.shape[1:])
        return Padded(Padded(mapped, self.lengths).filled(0), self.lengths)

    def to_list(self) -> list[Tensor]:
        return self.to_ragged().to_list()

    def to_packed(self, enforce_sorted: bool = False) -> PackedSequence:
        if not len(self.lengths) or not self.lengths.all():
            raise ValueError(f"PackedSequence: expected lengths of at least 1, got {self.lengths.tolist()}")
        lengths, sorted_indices = self.lengths.sort(descending=True, stable=True)
        if enforce_sorted and not lengths.equal(self.lengths):
            raise ValueError(
                f"PackedSequence: expected the longest sequence first, got the lengths {self.lengths.tolist()}. "
                "Pass enforce_sorted=False."
            )
        present = _cpu_arange(as_size(lengths[0]))[:, None] < lengths
        time, row = present.nonzero(as_tuple=True)
        indices = None if enforce_sorted else send(sorted_indices, self.values.device)
        return PackedSequence(self._take(sorted_indices[row] * self.total_length + time), present.sum(dim=1), indices)

    def to_ragged(self) -> "Ragged":
        if is_readable(self.lengths) and (self.lengths == self.total_length).all():
            return Ragged(self.values.flatten(0, 1), self.lengths)
        return Ragged(self._take(_token_positions(self.lengths, self.total_length)), self.lengths)

    def to(self, device: torch.device | str) -> "Padded":
        return self._with(send(self.values, device))

    def _take(self, positions: Tensor) -> Tensor:
        # Copies whole rows, which is many times faster than an element-wise gather.
        return self.values.flatten(0, 1).index_select(0, send(positions, self.values.device))


@dataclass(frozen=True, eq=False)
class Ragged:
    """`values` is (tokens, ...): one sequence after another with no padding, as Arrow stores lists."""

    values: Tensor
    lengths: Tensor

    def __post_init__(self) -> None:
        object.__setattr__(self, "lengths", _as_lengths(self.lengths, "Ragged"))
        if self.values.dim() < 1 or (is_readable(self.lengths) and len(self.values) != self.lengths.sum()):
            raise ValueError(
                f"Ragged: expected values of shape ({int(self.lengths.sum())}, ...), the sum of the lengths, "
                f"got {tuple(self.values.shape)}"
            )

    @staticmethod
    def of(x: "Sequences") -> "Ragged":
        """A batch in any layout, without its padding."""
        return as_ragged(x, "Ragged")[0]

    @property
    def longest(self) -> int:
        return _longest(self.lengths)

    def to_packed(self, enforce_sorted: bool = False) -> PackedSequence:
        return self.to_padded().to_packed(enforce_sorted)

    def to_padded(self, total_length: int | None = None, padding_value: float = 0) -> Padded:
        is_known = is_readable(self.lengths)
        if total_length is None:
            total_length = self.longest
        elif is_known and total_length < self.longest:
            raise ValueError(f"total_length is {total_length}, below the longest sequence of {self.longest}")
        rows = self.lengths.shape[0]
        token_shape = self.values.shape[1:]
        if is_known and len(self.values) == rows * total_length:
            return Padded(self.values.reshape(rows, total_length, *token_shape), self.lengths)
        positions = send(_token_positions(self.lengths, total_length), self.values.device)
        values = self.values.new_full((rows * total_length, *token_shape), padding_value)
        values = values.index_copy(0, positions, self.values)
        return Padded(values.view(rows, total_length, *token_shape), self.lengths)

    def to_list(self) -> list[Tensor]:
        sizes = self.lengths.unbind() if torch._C._is_tracing() else self.lengths.tolist()
        return list(self.values.split(sizes))


Sequences = Padded | Ragged | PackedSequence | list[Tensor] | Tensor


def as_padded(x: Sequences, layer: str) -> tuple[Padded, Callable[[Padded], Any]]:
    """`x` as a padded batch, and the function that gives a layer's output the layout of `x`."""
    match x:
        case Padded():
            return x, lambda y: y
        case Ragged():
            return x.to_padded(), Padded.to_ragged
        case PackedSequence():
            return _unpack(x)
        case list() if x:
            return _concatenate(x, layer).to_padded(), lambda y: y.to_ragged().to_list()
        case Tensor() if x.dim() >= 2:
            return Padded(x, torch.full(x.shape[:1], x.shape[1], dtype=torch.long, device="cpu")), lambda y: y.values
    got = f"a tensor of shape {tuple(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
    raise TypeError(
        f"{layer}: expected a Padded, Ragged or PackedSequence batch, a non-empty list of tensors "
        f"or a (batch, time, ...) tensor, got {got}"
    )


def as_ragged(x: Sequences, layer: str) -> tuple[Ragged, Callable[[Ragged], Any]]:
    """`x` without padding, and the function that gives a layer's output the layout of `x`."""
    if isinstance(x, Ragged):
        return x, lambda y: y
    if isinstance(x, list) and x:
        return _concatenate(x, layer), Ragged.to_list
    padded, restore = as_padded(x, layer)
    return padded.to_ragged(), lambda y: restore(y.to_padded(padded.total_length))


def _concatenate(rows: list[Tensor], layer: str) -> Ragged:
    if torch._C._is_tracing():  # Sizes are tensors there.
        return Ragged(torch.cat(rows), torch.stack([row.shape[0] for row in rows]))  # type: ignore[misc]
    kinds = {tuple(row.shape[1:]) if isinstance(row, Tensor) and row.dim() else type(row).__name__ for row in rows}
    if len(kinds) > 1 or isinstance(next(iter(kinds)), str):
        raise ValueError(f"{layer}: expected a list of tensors whose tokens have one shape, got {kinds}")
    return Ragged(torch.cat(rows), torch.tensor([len(row) for row in rows], device="cpu"))


def _unpack(x: PackedSequence) -> tuple[Padded, Callable[[Padded], PackedSequence]]:
    """Unpack, and pack again, by one indexed copy each: the backward pass of torch's own unpacking is quadratic."""
    rows = as_size(x.batch_sizes[0])
    total_length = x.batch_sizes.shape[0]
    time, row = (_cpu_arange(rows) < x.batch_sizes[:, None]).nonzero(as_tuple=True)
    if x.sorted_indices is not None:
        row = x.sorted_indices.cpu()[row]
    positions = row * total_length + time
    values = x.data.new_zeros((rows * total_length, *x.data.shape[1:]))
    values = values.index_copy(0, send(positions, values.device), x.data)
    padded = Padded(values.view(rows, total_length, *x.data.shape[1:]), row.bincount())
    return padded, lambda y: PackedSequence(y._take(positions), *x[1:])
