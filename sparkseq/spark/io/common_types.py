"""The type that holds the values of several others unchanged, and converting to it.

Spark's own rules would read `007` as 7, a time with no zone in the session's, and `7.0` as other text than 7.
"""

from collections.abc import Sequence

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkseq.examples.names import folded
from sparkseq.spark.failures import refusal
from sparkseq.spark.versions import try_cast

_TIMES = (T.DateType, T.TimestampNTZType, T.TimestampType)
_NESTED = (T.ArrayType, T.StructType, T.MapType)
_EXACT = 2**53
"""Below this, a double holds every whole number."""
_TOO_LONG = ", which the floats of other files have too few digits for.\nWrite it as integers in all of them."


def common_type(given: Sequence[T.DataType]) -> T.DataType | None:
    """None if there is none."""
    dtypes = [dtype for dtype in dict.fromkeys(given) if dtype != T.NullType()]
    if len(dtypes) < 2:
        return dtypes[0] if dtypes else T.NullType()

    def are(*kinds: type) -> bool:
        return all(isinstance(dtype, kinds) for dtype in dtypes)

    if are(T.IntegralType):
        return T.LongType()
    if are(T.IntegralType, T.DecimalType):
        return T.DecimalType(38, max(getattr(dtype, "scale", 0) for dtype in dtypes))
    if are(T.NumericType):
        return T.DoubleType()
    if are(*_TIMES):
        return T.TimestampType() if T.TimestampType() in dtypes else T.TimestampNTZType()
    if T.StringType() in dtypes and are(T.StringType, T.NumericType, T.BooleanType, *_TIMES):
        return T.StringType() if common_type([dtype for dtype in dtypes if dtype != T.StringType()]) else None
    if are(T.ArrayType):
        element = common_type([dtype.elementType for dtype in dtypes if isinstance(dtype, T.ArrayType)])
        return None if element is None else T.ArrayType(element)
    return _common_struct([dtype for dtype in dtypes if isinstance(dtype, T.StructType)]) if are(T.StructType) else None


def _common_struct(structs: list[T.StructType]) -> T.StructType | None:
    by_name: dict[str, list[T.StructField]] = {}
    for field in (field for struct in structs for field in struct):
        by_name.setdefault(folded(field.name), []).append(field)
    merged = T.StructType()
    for fields in by_name.values():
        if (dtype := common_type([field.dataType for field in fields])) is None:
            return None
        merged.add(fields[0].name, dtype)
    return merged


def converted(values: Column, own: T.DataType, dtype: T.DataType, where: str | None) -> Column:
    """With `where`, which names the column and its file, a number that would lose digits is refused."""
    if own == dtype:
        return values
    if isinstance(own, T.ArrayType) and isinstance(dtype, T.ArrayType):
        return F.transform(values, lambda element: converted(element, own.elementType, dtype.elementType, where))
    if isinstance(own, T.StructType) and isinstance(dtype, T.StructType):
        present = {folded(field.name): field for field in own}
        fields = []
        for field in dtype:
            found = present.get(folded(field.name))
            inner = values[found.name] if found else F.lit(None)
            fields.append(converted(inner, found.dataType if found else T.NullType(), field.dataType, where))
        return F.when(values.isNotNull(), F.struct(*(a.alias(b) for a, b in zip(fields, dtype.names, strict=True))))
    if dtype == T.StringType():
        return _as_text(values, own)
    if dtype == T.TimestampType() and isinstance(own, _TIMES):
        return F.concat(values.cast("timestamp_ntz").cast("string"), F.lit("Z")).cast(dtype)
    if dtype == T.DoubleType() and isinstance(own, T.LongType | T.DecimalType) and where:
        problem = refusal(f"{where} has ", values.cast("string"), _TOO_LONG)
        return F.when(values.between(-_EXACT, _EXACT) | values.isNull(), values.cast(dtype)).otherwise(problem)
    return values.cast(dtype)


def _as_text(values: Column, own: T.DataType) -> Column:
    if isinstance(own, _NESTED):
        return F.to_json(values)
    if isinstance(own, T.TimestampType):
        return F.date_format(values, "yyyy-MM-dd HH:mm:ss.SSSSSSXXX")
    if isinstance(own, T.FractionalType):
        whole = try_cast(values, T.LongType())
        text = F.when(whole == values, whole.cast("string")).otherwise(values.cast("string"))
        return F.when(~F.isnan(values), text)
    return values.cast("string")
