"""Types for the columns of a CSV file, chosen so that no value changes.

Spark's own inference reads the id `007` as 7, and gives up on a column of numbers with an `NA` in it. So the
file is read as text, and a column gets a type only if every one of its values has it.
"""

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkseq.config.data import Source
from sparkseq.dataset.recipe import Recipe
from sparkseq.errors import InputError
from sparkseq.spark.frames import column

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
_MISSING_KEYS = ["NA", "N/A", "#N/A", "NaN", "NULL", "null"]
_EXPONENT = r"([eE][+-]?\d+)?"
_ANY_NUMBER = rf"(?i)^[+-]?((\d+\.?\d*|\.\d+){_EXPONENT}|inf|infinity)$"
_LOSSLESS = {
    "long": r"^(0|-?[1-9]\d{0,17})$",
    "boolean": "(?i)^(true|false)$",
    "double": rf"^-?(0|[1-9]\d{{0,14}})(\.\d+)?{_EXPONENT}$",
}
_AS_ARROW = {"long": pa.int64(), "boolean": pa.bool_(), "double": pa.float64()}


def with_types(frame: DataFrame, recipe: Recipe, located: dict[str, str], source: Source) -> DataFrame:
    """`frame`, whose columns are all strings, after one pass to learn their types."""
    names = {own: name for name, own in located.items()}
    readings = {own: _reading(own, names.get(own), recipe, source) for own in frame.columns}
    checks = []
    for value, patterns, _ in readings.values():
        misfits = [F.min(F.when(~value.rlike(pattern), value)).alias(t) for t, pattern in patterns.items()]
        garbled = F.min(F.when(value.contains("\N{REPLACEMENT CHARACTER}"), value)).alias("garbled")
        checks.append(F.struct(F.count(value).alias("values"), garbled, *misfits))
    (found,) = frame.agg(*checks).collect()

    typed = []
    for (own, (value, patterns, may_be_text)), misfit in zip(readings.items(), found, strict=True):
        if misfit["garbled"] and "encoding" not in source.options:
            raise InputError(
                f'{source} is not in UTF-8: "{own}" reads as "{misfit["garbled"][:60]}".\n'
                "Name its encoding in the source's options, as in {encoding: iso-8859-1}."
            )
        fitting = next((dtype for dtype in patterns if misfit[dtype] is None), None)
        if fitting and (misfit["values"] or not may_be_text):
            typed.append(value.cast(fitting).alias(own))
        elif may_be_text:
            typed.append((value if own in names else column(own)).alias(own))
        else:
            raise InputError(
                f'{recipe.key_of(names[own])}: "{own}" must hold numbers, but {source} has '
                f'"{misfit["double"][:60]}" in it.\nWrite numbers as 1234.5, and missing ones as NA or nothing.'
            )
    return frame.select(*typed)


def _reading(own: str, name: str | None, recipe: Recipe, source: Source) -> tuple[Column, dict[str, str], bool]:
    """A column's values, the pattern of each type that it may get, and whether it may stay text."""
    declared = recipe.columns(labelled=True).get(name) if name else None
    patterns = {t: p for t, p in _LOSSLESS.items() if declared is None or declared.takes(_AS_ARROW[t])}
    as_written = {dtype: pattern for dtype, pattern in patterns.items() if dtype != "double"}
    if name in recipe.group_by:
        # Taken as a key, R's `NA` would make one false sequence of strangers. Rows skipped for it are reported.
        nulls = [] if "nullValue" in source.options else _MISSING_KEYS
        return F.when(~column(own).isin(nulls), column(own)), as_written, True
    if declared and declared.verbatim:
        return column(own), as_written, True
    value = F.when(~F.lower(F.trim(column(own))).isin(_MISSING), F.trim(column(own)))
    if declared and not declared.takes(pa.large_string()):
        return value, patterns | {"double": _ANY_NUMBER}, False
    return value, patterns, True
