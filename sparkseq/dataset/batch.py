"""Encoded sequences, from Arrow buffers to padded tensors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.column import Codec
from sparkseq.columns.vocabulary import FIRST_ID, PADDING, Vocabulary
from sparkseq.dataset.bags import Bags
from sparkseq.dataset.cuts import Cuts
from sparkseq.dataset.history.encoding import SUMMARIES, TIMING, TIMING_FEATURES
from sparkseq.dataset.preprocessor import CUTS, Preprocessor
from sparkseq.dataset.series.windows import Windows
from sparkseq.nn import Padded
from sparkseq.nn.transfer import send

_LONG = 100
"""From this many tokens, a row is quicker to slice than to take."""


@dataclass(frozen=True)
class Batch:
    """Each column as ids (batch, time), as `Bags` of ids, or as floats (batch, time, width).

    The time axis is `total_length`; or 1 for a column that describes the whole sequence; or the target's own,
    where that is a second sequence. A batch may be one window of longer sequences.
    """

    columns: dict[str, Padded]
    aligned: frozenset[str]
    """The columns that have a value for each token."""
    remaining: Tensor
    """Each sequence's tokens from here to its end."""
    total_length: int
    context: Tensor
    """How many of each sequence's tokens, from here on, are not scored."""
    following: dict[str, Padded]
    """For each shifted target: at each token, the input's value at the token after. An end is one more id."""
    target_tokens: int = 0
    """Of the second sequences."""
    start: int = 0
    """Where in its sequences this window begins."""
    seed: int = 0
    """For what is random in a training step, and must be alike on all ranks."""
    timing: Tensor | None = None
    """Of histories: (batch, time, `TIMING_FEATURES`)."""
    summaries: Tensor | None = None
    """Of histories: (batch, summaries), in their own units."""
    series: Windows | None = None
    """Of forecasts, in place of the columns. A token is then a patch of periods."""
    allowed: dict[str, Tensor] = attribute(default_factory=dict)
    """For the targets whose predictions are limited to some labels: whether each is among them."""
    cuts: Cuts | None = None
    """Where label rows share sequences. The targets and their weights then have a row for each cut."""

    @classmethod
    def of_windows(cls, windows: Windows, preprocessor: Preprocessor) -> Self:
        assert preprocessor.series
        tokens = preprocessor.series.context // preprocessor.series.patch
        lengths = torch.full((len(windows),), tokens)
        return cls({}, frozenset(), lengths, tokens, torch.zeros_like(lengths), {}, series=windows)

    @classmethod
    def of(cls, encoded: pa.RecordBatch, preprocessor: Preprocessor, total_length: int, target_length: int = 0) -> Self:
        spec = preprocessor.spec
        stored = dict(zip(encoded.schema.names, encoded.columns, strict=True))
        lengths = _tensor(stored["length"])
        columns = {}
        cuts = Cuts.of(stored.get(CUTS))
        target_tokens = 0
        for index, field in enumerate(spec.stored.values()):
            if f"c{index}" not in stored:  # Rows to predict have no targets, and rows to score no weights.
                break
            lists = stored[f"c{index}"]
            codec = preprocessor.codecs[field.name]
            counts = arrays.lengths_of(lists) // codec.width
            size = total_length if field.axis == "token" else 1
            if cuts and field.role != "input":
                counts = np.ones_like(cuts.ends)
            if field.axis == "own":
                size = max(target_length, counts.max(initial=1))
                target_tokens = int(counts.sum())
            columns[field.name] = _column(arrays.flat(lists), codec, counts, size)
        context = _tensor(stored["context"]) if "context" in stored else torch.zeros_like(lengths)
        following = {name: Padded._unchecked(columns[name].values.roll(-1, 1), lengths - 1) for name in spec.shifted}
        for name in spec.shifted:
            if spec.targets[name].end:
                following[name] = _with_ends(following[name], preprocessor.codecs[name], stored["ended"])
        aligned = frozenset(filter(spec.is_aligned, columns))
        timing = summaries = None
        if preprocessor.history:
            by_token = arrays.to_numpy(arrays.flat(stored[TIMING])).reshape(-1, len(TIMING_FEATURES))
            timing = _padded(by_token, lengths.numpy(), total_length)
            summaries = _tensor(arrays.flat(stored[SUMMARIES])).view(-1, len(preprocessor.summaries))
        return cls(
            columns=columns,
            aligned=aligned,
            remaining=lengths,
            total_length=total_length,
            context=context,
            following=following,
            target_tokens=target_tokens,
            timing=timing,
            summaries=summaries,
            cuts=cuts,
        )

    @classmethod
    def empty(cls, preprocessor: Preprocessor, total_length: int, target_length: int = 0) -> Self:
        """A batch of no sequences."""
        if preprocessor.series:
            return cls.of_windows(Windows.empty(preprocessor), preprocessor)
        encoded = {"length": pa.array([], pa.int64()), "ended": pa.array([], pa.bool_())}
        for index, own in enumerate(preprocessor.spec.stored.values()):
            element = preprocessor.codecs[own.name].arrow_type
            encoded[f"c{index}"] = pa.array([], pa.large_list(pa.large_list(element) if own.is_set else element))
        encoded |= dict.fromkeys((TIMING, SUMMARIES), pa.array([], pa.large_list(pa.float32())))
        return cls.of(pa.record_batch(encoded), preprocessor, total_length, target_length)

    def __len__(self) -> int:
        return len(self.remaining)

    @property
    def lengths(self) -> Tensor:
        return self.remaining.clamp(0, self.total_length)

    @property
    def scored_lengths(self) -> Tensor:
        return (self.lengths - self.context.clamp(min=0)).clamp(min=0)

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum()) + self.target_tokens

    @property
    def sequences(self) -> int:
        """Those that begin here, so that a sequence counts once however many windows it has. Each cut is one."""
        if self.cuts:
            return len(self.cuts.ends)
        return 0 if self.start else len(self)

    def scored_mask(self) -> Tensor:
        """(batch, time): true at the tokens that are not context."""
        time = torch.arange(self.total_length)
        return (time >= self.context[:, None]) & (time < self.lengths[:, None])

    def transition_mask(self, target: str, only_last: bool) -> Tensor:
        """(batch, time): true at the tokens that one to be scored follows, or an end. The last token is no end."""
        after = torch.arange(1, self.total_length + 1)
        chosen = after == self.remaining[:, None] - 1 if only_last else after <= self.following[target].lengths[:, None]
        return chosen & (after >= self.context[:, None])

    def scored(self, column: Padded) -> Tensor:
        """The tokens of something on this batch's time axis, one sequence after another, without the context."""
        if not (self.context > 0).any():
            return column.to_ragged().values
        at = self.scored_mask().flatten().nonzero().flatten()
        return column.values.flatten(0, 1).index_select(0, send(at, column.values.device))

    def windows(self, size: int | None) -> Iterator["Batch"]:
        """Views of `size` time steps each. Their number depends on `total_length` alone, so all ranks agree on it."""
        if size is None or size >= self.total_length:
            yield self
            return
        for start in range(0, self.total_length, size):
            columns = {n: _part(c, start, size) if n in self.aligned else c for n, c in self.columns.items()}
            yield replace(
                self,
                columns=columns,
                remaining=self.remaining - start,
                total_length=min(size, self.total_length - start),
                context=self.context - start,
                following={name: _part(column, start, size) for name, column in self.following.items()},
                start=start,
                seed=self.seed + start,
            )

    def to(self, device: torch.device) -> "Batch":
        """A batch is made on the CPU."""
        if device.type == "cpu":
            return self
        columns = {name: column.to(device) for name, column in self.columns.items()}
        following = {name: column.to(device) for name, column in self.following.items()}
        timing, summaries = (None if own is None else send(own, device) for own in (self.timing, self.summaries))
        series = None if self.series is None else self.series.to(device)
        allowed = {name: send(own, device) for name, own in self.allowed.items()}
        return replace(
            self,
            columns=columns,
            following=following,
            timing=timing,
            summaries=summaries,
            series=series,
            allowed=allowed,
        )


def by_length(
    encoded: pa.RecordBatch, preprocessor: Preprocessor, batch_tokens: int
) -> Iterator[tuple[arrays.Ints, Batch]]:
    """All the sequences, in batches of like length, each with the positions of its rows in `encoded`."""
    lengths = arrays.to_numpy(encoded["length"])
    order = np.argsort(-lengths, kind="stable")
    descending = lengths[order]
    decoded = preprocessor.target_lengths.longest if preprocessor.target_lengths else 0
    while len(order):
        longest = int(descending[0])
        like = np.count_nonzero(descending[: max(1, batch_tokens // (longest + decoded))] * 2 >= longest)
        yield order[:like], Batch.of(_rows(encoded, order[:like], longest), preprocessor, longest)
        order, descending = order[like:], descending[like:]


def _rows(encoded: pa.RecordBatch, rows: arrays.Ints, longest: int) -> pa.RecordBatch:
    """Arrow takes a list's values one by one, and joins slices whole."""
    if longest < _LONG or len(rows) == 1:
        return arrays.take(encoded, rows)
    return pa.concat_batches([encoded.slice(row, 1) for row in rows.tolist()])


def _with_ends(following: Padded, codec: Codec, ended: pa.Array) -> Padded:
    assert isinstance(codec, Vocabulary)
    is_last = torch.arange(following.total_length) == following.lengths[:, None]
    ids = following.values.masked_fill(is_last, FIRST_ID + len(codec.values))
    return Padded(ids, following.lengths + _tensor(ended))


def _part(column: Padded, start: int, size: int) -> Padded:
    if isinstance(column, Bags):
        return column.part(start, size)
    return Padded(column.values[:, start : start + size], (column.lengths - start).clamp(0, size))


def _column(values: pa.Array, codec: Codec, lengths: arrays.Ints, axis: int) -> Padded:
    if pa.types.is_floating(values.type):
        return _pad(arrays.to_numpy(values).reshape(-1, codec.width), lengths, axis)
    if not arrays.is_list(values.type):
        return _pad(arrays.to_numpy(values), lengths, axis, PADDING)
    sizes = arrays.lengths_of(values)
    ids = _tensor(arrays.flat(values))
    return Bags.holding(ids, _pad(sizes, lengths, axis), int(sizes.max(initial=1)))


def _pad(values: np.ndarray, lengths: arrays.Ints, axis: int, padding: int = 0) -> Padded:
    return Padded._unchecked(_padded(values, lengths, axis, padding), torch.from_numpy(lengths.copy()))


def _padded(values: np.ndarray, lengths: arrays.Ints, axis: int, padding: int = 0) -> Tensor:
    shape = (len(lengths), axis, *values.shape[1:])
    if len(values) == len(lengths) * axis:
        return torch.from_numpy(values.reshape(shape).copy())
    padded = np.full(shape, padding, values.dtype)
    is_token = np.arange(axis) < lengths[:, None]
    if values.ndim == 1:
        padded[is_token] = values
    else:  # As records, a token's numbers move in one piece, which is several times faster.
        record = np.dtype((np.void, values.shape[1] * values.itemsize))
        padded.view(record)[..., 0][is_token] = values.view(record)[:, 0]
    return torch.from_numpy(padded)


def _tensor(values: pa.Array) -> Tensor:
    return torch.from_numpy(arrays.to_numpy(values).copy())
