"""What a table to predict on has that is allowed, and is probably a slip. Each costs a pass over a few columns."""

from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkseq.columns import key_spellings
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.examples.spec import DataSpec
from sparkseq.inference.scorer import unread_row_warnings
from sparkseq.inference.series_scorer import MISSING_INPUTS, forecast_warnings
from sparkseq.spark.frames import column


def data_warnings(frame: DataFrame, preprocessor: Preprocessor) -> list[str]:
    """Events that no prediction reads, such as a row of totals, and those whose keys are probably misspelt."""
    spec = preprocessor.spec
    located = spec.locate([*spec.group_by, *spec.order_by], frame.columns)
    if not located:
        return []
    places, dtypes = list(located.values()), dict(frame.dtypes)
    text_keys = [located[name] for name in spec.group_by if dtypes[located[name]] == "string"]
    unplaced = F.count_if(reduce(or_, (column(own).isNull() for own in places)))
    rows, *spellings = frame.agg(unplaced, *map(_count_spellings, text_keys)).collect()[0]
    sentences = unread_row_warnings(rows, places)
    for own, counts in zip(text_keys, spellings, strict=True):
        sentences += key_spellings.data_warnings(own, counts.asDict())
    return sentences


def forecast_row_warnings(forecasts: DataFrame, spec: DataSpec, prefix: str) -> list[str]:
    """Its first columns are the keys and the time."""
    placing, marks = forecasts.columns[: len(spec.group_by) + 1], prefix + MISSING_INPUTS
    is_incomplete = column(marks).isNotNull() if marks in forecasts.columns else F.lit(False)
    is_empty = column(f"{prefix}prediction").isNull()
    rows, empty, incomplete = forecasts.agg(F.count("*"), F.count_if(is_empty), F.count_if(is_incomplete)).collect()[0]
    examples = forecasts.where(is_incomplete).select(*map(column, [*placing, marks])).take(1) if incomplete else []
    return forecast_warnings(rows, empty, incomplete, [row.asDict() for row in examples])


def _count_spellings(key: str) -> Column:
    return F.struct(*(F.count_if(column(key).rlike(like)).alias(name) for name, like in key_spellings.PATTERNS.items()))
