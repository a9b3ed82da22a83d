"""What a table to predict on has that is allowed, and is probably a slip. Each costs a pass over a few columns."""

from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkseq.columns import key_spellings
from sparkseq.columns.vocabulary import FEW_VALUES
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.examples.spec import DataSpec
from sparkseq.inference.scorer import empty_history_warnings, unread_row_warnings
from sparkseq.inference.series_scorer import MISSING_INPUTS, forecast_warnings
from sparkseq.inference.unseen_values import small_vocabularies, unseen_value_warnings
from sparkseq.spark.frames import column

_MOST_VALUES = 100 * FEW_VALUES


def data_warnings(frame: DataFrame, preprocessor: Preprocessor) -> list[str]:
    return _misplaced(frame, preprocessor.spec) + _unseen_values(frame, preprocessor)


def unmatched_label_warnings(events: DataFrame, labels: DataFrame, spec: DataSpec) -> list[str]:
    """Label rows whose key has no event at all. Keys of two types are left alone: Spark compares those otherwise."""
    if not (spec.history and spec.group_by):
        return []
    own, theirs = (
        frame.select(*map(column, spec.locate(spec.group_by, frame.columns).values())).toDF(
            *map("k{}".format, range(len(spec.group_by)))
        )
        for frame in (labels, events)
    )
    if own.dtypes != theirs.dtypes:
        return []
    return empty_history_warnings(own.dropna().join(theirs, own.columns, "left_anti").count(), own.count())


def forecast_row_warnings(forecasts: DataFrame, spec: DataSpec, prefix: str) -> list[str]:
    """Its first columns are the keys and the time."""
    placing, marks = forecasts.columns[: len(spec.group_by) + 1], prefix + MISSING_INPUTS
    is_incomplete = column(marks).isNotNull() if marks in forecasts.columns else F.lit(False)
    is_empty = column(f"{prefix}prediction").isNull()
    rows, empty, incomplete = forecasts.agg(F.count("*"), F.count_if(is_empty), F.count_if(is_incomplete)).collect()[0]
    examples = forecasts.where(is_incomplete).select(*map(column, [*placing, marks])).take(1) if incomplete else []
    return forecast_warnings(rows, empty, incomplete, [row.asDict() for row in examples])


def _misplaced(frame: DataFrame, spec: DataSpec) -> list[str]:
    """Events that no prediction reads, such as a row of totals, and those whose keys are probably misspelt."""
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


def _count_spellings(key: str) -> Column:
    return F.struct(*(F.count_if(column(key).rlike(like)).alias(name) for name, like in key_spellings.PATTERNS.items()))


def _unseen_values(frame: DataFrame, preprocessor: Preprocessor) -> list[str]:
    dtypes, vocabularies = dict(frame.dtypes), small_vocabularies(preprocessor, frame.columns)
    names = [name for name in vocabularies if not dtypes[name].startswith("array")]
    if not names:
        return []
    cells = F.explode(F.create_map(*(part for name in names for part in (F.lit(name), column(name).cast("string")))))
    counts = frame.select(cells).groupBy("key", "value").count().orderBy(F.desc("count"), "value")
    rows, sentences = counts.limit(_MOST_VALUES).collect(), []
    for name in names:
        own = {value: count for key, value, count in rows if key == name}
        sentences += unseen_value_warnings(name, vocabularies[name], own)
    return sentences
