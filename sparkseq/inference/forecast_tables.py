"""The forecasts of a table in memory, as a table of the same kind."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.examples import tables
from sparkseq.examples.rows import ROW_NUMBER
from sparkseq.inference.drift.tally import Tally
from sparkseq.inference.scorer import Scorer, unread_row_warnings
from sparkseq.inference.series_scorer import MISSING_INPUTS, forecast_warnings


def forecast_table(scorer: Scorer, frame: Any, table: pa.Table, tally: Tally) -> tuple[Any, list[str]]:
    """Sorted by key and time, with any warnings. `table` is `frame` as Arrow, with its rows numbered."""
    names, kept = table.column_names, scorer.kept(table.column_names)
    schema = pa.schema([*(table.schema.field(position) for position in kept), *scorer.added(names)])
    parts, sources = [schema.empty_table()], []
    for rows, added in scorer.predict(tables.stream(table, None, scorer.spec), names, tally=tally):
        parts.append(pa.table([*rows.select(kept).columns, *added], schema=schema))
        sources += rows[ROW_NUMBER].chunks
    forecasts = pa.concat_tables(parts).combine_chunks()
    placing = schema.names[: len(kept)]
    warnings = unread_row_warnings(_count_unplaced(table.select(kept)), placing)
    warnings += _warnings(forecasts, placing, scorer.request.prefix)
    if isinstance(frame, pa.RecordBatch):
        return pa.record_batch([column.combine_chunks() for column in forecasts.columns], schema=schema), warnings
    if isinstance(frame, pa.Table):
        return forecasts, warnings

    answered = forecasts.to_pandas()
    given = {str(name): series for name, series in frame.items()}
    *keys, order = placing
    for name in given.keys() & keys:  # In pandas' own types.
        answered[name] = given[name].array.take(pa.chunked_array(sources, pa.int64()).to_numpy())
    if order in given and isinstance(given[order].dtype, pd.PeriodDtype):
        answered[order] = pd.PeriodIndex.from_ordinals(answered[order], freq=given[order].dtype.freq)
    return answered, warnings


def _count_unplaced(places: pa.Table) -> int:
    is_empty = [arrays.missing(column) for column in places.columns]
    return int(np.any(is_empty, axis=0).sum())


def _warnings(forecasts: pa.Table, placing: list[str], prefix: str) -> list[str]:
    marks = prefix + MISSING_INPUTS
    incomplete = forecasts[:0]
    if marks in forecasts.column_names:
        incomplete = forecasts.select([*placing, marks]).filter(pc.is_valid(forecasts[marks]))
    empty = forecasts[f"{prefix}prediction"].null_count
    return forecast_warnings(len(forecasts), empty, len(incomplete), incomplete[:1].to_pylist())
