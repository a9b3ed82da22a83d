"""Windows cut from encoded series: the periods before an origin, and the horizon from it on.

This is where the future is kept out. From the origin on, the model is handed only the inputs that are known ahead.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Floats, Ints
from sparkseq.columns.vocabulary import MISSING
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.encoding import BY_PERIOD, CONSTANT, Channels
from sparkseq.dataset.series.naive import Naive, seasonal_naive
from sparkseq.nn.transfer import send


@dataclass(frozen=True)
class Windows:
    """The inputs' time axis is the context and then the horizon."""

    past: Tensor
    """(windows, context): the target, in float64, with NaN where it is missing."""
    numbers: Tensor
    ids: Tensor
    constant_numbers: Tensor
    constant_ids: Tensor
    origins: Tensor
    """The ordinal of each one's first period to forecast."""

    # Only for the loss and the metrics:
    truth: Tensor
    """(windows, horizon)"""
    naive: Tensor
    """(windows, horizon): the seasonal naive forecast."""
    naive_errors: Tensor
    """Its mean absolute error on all that comes before the origin, or NaN."""
    backtests: Tensor
    """The place of each origin among its series', counted back from the latest, which is 0."""

    def __len__(self) -> int:
        return len(self.past)

    @classmethod
    def empty(cls, preprocessor: Preprocessor) -> Self:
        layout = preprocessor.series
        own, constant = preprocessor.series_channels.values()
        assert layout
        periods = layout.context + layout.horizon
        return cls(
            past=torch.empty(0, layout.context, dtype=torch.float64),
            numbers=torch.empty(0, periods, own.width),
            ids=torch.empty(0, periods, len(own.ids), dtype=torch.int32),
            constant_numbers=torch.empty(0, constant.width),
            constant_ids=torch.empty(0, len(constant.ids), dtype=torch.int32),
            origins=torch.empty(0, dtype=torch.int64),
            truth=torch.empty(0, layout.horizon, dtype=torch.float64),
            naive=torch.empty(0, layout.horizon, dtype=torch.float64),
            naive_errors=torch.empty(0, dtype=torch.float64),
            backtests=torch.empty(0, dtype=torch.int64),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        return cls(*(torch.cat([getattr(part, own.name) for part in parts]) for own in fields(cls)))

    def to(self, device: torch.device) -> Self:
        return type(self)(*(send(getattr(self, own.name), device) for own in fields(self)))

    @property
    def has_past(self) -> Tensor:
        """Without any, a window gets no forecast."""
        return ~self.past.isnan().all(dim=1)

    @property
    def mase_scales(self) -> Tensor:
        """NaN where the naive forecast has never been wrong, so that such a window is left out."""
        return self.naive_errors.where(self.naive_errors > 0, torch.nan)


class EncodedSeries:
    """A view of encoded rows, from which a window costs its own size however long its series is."""

    def __init__(self, encoded: pa.RecordBatch, preprocessor: Preprocessor) -> None:
        assert preprocessor.series
        self._encoded, self._layout = encoded, preprocessor.series
        self._channels = preprocessor.series_channels
        self._ahead = Channels.of(preprocessor.spec.known_ahead, preprocessor.codecs)
        self._lengths = self["length"]
        self._offsets = arrays.starts_of(self._lengths)
        self._target = self._flat("target")

    def __len__(self) -> int:
        return len(self._encoded)

    def __getitem__(self, name: str) -> Ints:
        return arrays.to_numpy(self._encoded[name])

    def _flat(self, name: str) -> np.ndarray:
        return arrays.to_numpy(self._encoded[name].flatten())

    def drawn(self, rows: Ints, places: Floats, until: str) -> Windows:
        """To learn from. Places run from 0, the last period of the split `until`, to 1, the series' second."""
        ends = self[f"{until}_end"][rows]
        origins = ends - 1 - (places * (ends - 1)).astype(np.int64)
        return self.cut(rows, origins, ends)

    def tiles(self, rows: Ints, numbers: Ints, begins: Ints, ends: Ints) -> tuple[Ints, Windows]:
        """To score. The periods that a series holds out are cut into horizons, and a number counts back from the last.

        Also returns the rows that have a window of that number.
        """
        counts = -(-(ends - begins)[rows] // self._layout.horizon)
        rows, numbers, counts = (own[numbers < counts] for own in (rows, numbers, counts))
        origins = begins[rows] + (counts - 1 - numbers) * self._layout.horizon
        return rows, self.cut(rows, origins, ends[rows], numbers)

    def cut(self, rows: Ints, origins: Ints, ends: Ints, backtests: Ints | None = None) -> Windows:
        """Nothing is read from the period `ends` on. Only windows with `backtests` are fit to be scored."""
        layout = self._layout
        channels = self._channels[BY_PERIOD]
        periods = origins[:, None] + np.arange(-layout.context, layout.horizon)
        is_inside = (periods >= 0) & (periods < np.minimum(ends, self._lengths[rows])[:, None])
        positions = np.where(is_inside, self._offsets[rows, None] + periods, 0)

        def read(flat: np.ndarray, width: int, missing: float) -> np.ndarray:
            if not len(flat):
                return np.full((*positions.shape, width), missing, flat.dtype)
            values = flat.reshape(-1, width).take(positions, axis=0)
            values[~is_inside] = missing
            return values

        target = read(self._target, 1, np.nan)[..., 0]
        numbers = read(self._flat("numbers"), channels.width, np.nan)
        ids = read(self._flat("ids"), len(channels.ids), MISSING)
        numbers[:, layout.context :, self._ahead.width :] = np.nan
        ids[:, layout.context :, len(self._ahead.ids) :] = MISSING

        naive = Naive.unknown(len(rows), layout.horizon) if backtests is None else self._naive(rows, origins)
        constants = self._channels[CONSTANT]
        parts = (
            target[:, : layout.context],
            numbers,
            ids,
            self._flat("constant_numbers").reshape(len(self), constants.width)[rows],
            self._flat("constant_ids").reshape(len(self), len(constants.ids))[rows],
            self["first_ordinal"][rows] + origins * layout.frequency.stride,
            target[:, layout.context :],
            *naive,
            np.zeros_like(rows) if backtests is None else backtests,
        )
        return Windows(*map(torch.from_numpy, parts))

    def _naive(self, rows: Ints, origins: Ints) -> Naive:
        """A series is read once, however many windows it has."""
        naive = Naive.unknown(len(rows), self._layout.horizon)
        order = np.argsort(rows)
        for row, first, count in zip(*np.unique(rows[order], return_index=True, return_counts=True), strict=True):
            windows = order[first : first + count]
            target = self._target[self._offsets[row] :][: self._lengths[row]]
            naive.forecasts[windows], naive.errors[windows] = seasonal_naive(target, origins[windows], self._layout)
        return naive
