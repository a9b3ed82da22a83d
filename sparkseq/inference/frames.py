"""Arrow columns as pandas frames. For a few rows, Arrow's own way costs more than the prediction."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints


def pandas_columns(table: pa.Table, integer_object_nulls: bool = False) -> dict[Hashable, Any]:
    """Those of `table.to_pandas`, each ready for a DataFrame's constructor."""
    columns: dict[Hashable, Any] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = arrays.joined(column)
        if _is_as_in_numpy(values):
            columns[name] = values.to_numpy(zero_copy_only=False, writable=True)
        else:
            columns[name] = values.to_pandas(integer_object_nulls=integer_object_nulls).array
    return columns


def taken_columns(frame: pd.DataFrame, rows: Ints, places: list[int]) -> dict[Hashable, Any]:
    """Those of `frame.iloc[rows, places]`, likewise. No other column may have one of their names."""
    columns = {}
    for place in places:
        series = frame[frame.columns[place]]
        values = series.array.take(rows)
        # The constructor would look for times among objects.
        columns[series.name] = pd.Series(values, dtype=object) if series.dtype == object else values
    return columns


def _is_as_in_numpy(values: pa.Array) -> bool:
    dtype = values.type
    if arrays.is_list(dtype):
        return _is_as_in_numpy(arrays.flat(values))
    if pa.types.is_struct(dtype):
        return all(map(_is_as_in_numpy, values.flatten()))
    if pa.types.is_timestamp(dtype):
        return dtype.tz is None
    if pa.types.is_integer(dtype) or pa.types.is_boolean(dtype):
        return not values.null_count
    return pa.types.is_floating(dtype) or dtype in (pa.string(), pa.large_string(), pa.large_binary())
