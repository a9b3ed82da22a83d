"""Each input's values in some encoded sequences: those of a shard, or those that the model is about to read."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.columns.scale import Scale
from sparkseq.dataset.history.encoding import SUMMARIES
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.encoding import BY_PERIOD, CONSTANT


@dataclass(frozen=True)
class Reading:
    values: np.ndarray
    """Ids, or (values, features) of encoded numbers: those of the first sequence, then those of the second."""
    counts: Ints
    """For each sequence."""


@dataclass(frozen=True)
class Readings:
    inputs: Mapping[str, Reading]
    lengths: Ints
    """In tokens. A history's is in events, and a series' in periods."""


def watched(preprocessor: Preprocessor) -> list[str]:
    """The inputs that are compared. A forecast's target is one, and a number that only marks its events is not."""
    spec, series = preprocessor.spec, preprocessor.series
    if not series:
        return list(spec.inputs)
    marks = [name for name in series.events if isinstance(preprocessor.codecs[name], Scale)]
    return [name for name in (*spec.targets, *spec.known_ahead, *spec.past_only, *spec.constants) if name not in marks]


def read_sequences(encoded: pa.RecordBatch, preprocessor: Preprocessor) -> Readings:
    spec, inputs = preprocessor.spec, {}
    if preprocessor.history:
        summaries, bounds = _flattened(encoded.column(SUMMARIES))
        lengths = summaries[bounds[:-1]].astype(np.int64)  # The first summary is the count of events.
    else:
        lengths = arrays.to_numpy(encoded.column("length"))
    has_events = lengths > 0
    has_blanks = not has_events.all()
    for index, name in enumerate(spec.inputs):
        values, bounds = _flattened(encoded.column(f"c{index}"))
        counts, codec = bounds[1:] - bounds[:-1], preprocessor.codecs[name]
        if isinstance(codec, Scale):
            values, counts = values.reshape(-1, codec.width), counts // codec.width
        if has_blanks and name not in spec.label_inputs:  # A history with no event has one token of missing values.
            values, counts = values[has_events.repeat(counts)], counts * has_events
        inputs[name] = Reading(values, counts)
    return Readings(inputs, lengths)


def read_windows(
    encoded: pa.RecordBatch, preprocessor: Preprocessor, rows: Ints, origins: Ints, ends: Ints
) -> Readings:
    """Of series: the context before each origin, and what is known of its horizon. Nothing is read from `ends` on."""
    spec, layout = preprocessor.spec, preprocessor.series
    assert layout
    periods = arrays.to_numpy(encoded.column("length"))
    starts = (origins - layout.context).clip(0, ends)
    firsts = arrays.starts_of(periods)[rows] + starts
    past, with_horizon = (origins + ahead for ahead in (0, layout.horizon))
    past, with_horizon = past.clip(starts, ends) - starts, with_horizon.clip(starts, ends) - starts

    (target,) = spec.targets
    scale = preprocessor.codecs[target]
    assert isinstance(scale, Scale)
    values, _ = _flattened(encoded.column("target"))
    inputs = {target: Reading(scale.standardised(values[arrays.spans(firsts, past), None]), past)}
    for name, values in _channels(encoded, preprocessor, BY_PERIOD, periods.sum()).items():
        counts = with_horizon if name in spec.known_ahead else past
        inputs[name] = Reading(values[arrays.spans(firsts, counts)], counts)
    for name, values in _channels(encoded, preprocessor, CONSTANT, len(periods)).items():
        inputs[name] = Reading(values[rows], np.ones_like(rows))
    return Readings({name: inputs[name] for name in watched(preprocessor)}, past)


def _channels(encoded: pa.RecordBatch, preprocessor: Preprocessor, prefix: str, rows: int) -> dict[str, np.ndarray]:
    channels = preprocessor.series_channels[prefix]
    numbers = _flattened(encoded.column(f"{prefix}numbers"))[0].reshape(rows, channels.width)
    ids = _flattened(encoded.column(f"{prefix}ids"))[0].reshape(rows, len(channels.ids))
    of_numbers = {name: numbers[:, features] for name, features in channels.numbers.items()}
    return of_numbers | dict(zip(channels.ids, ids.T, strict=True))


def _flattened(lists: pa.Array) -> tuple[np.ndarray, Ints]:
    """The innermost values of lists that have no null, and the bounds of each list's among them."""
    bounds, values = lists.offsets.to_numpy(), lists.values
    if isinstance(values, pa.LargeListArray | pa.ListArray):
        bounds, values = values.offsets.to_numpy()[bounds], values.values
    return values.to_numpy()[bounds[0] : bounds[-1]], bounds - bounds[0]
