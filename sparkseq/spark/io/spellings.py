"""The ways besides the plain one in which a text file spells numbers, times and arrays.

Each function takes one cell that is not plain, and gives the spellings that its column might be in.
"""

import re
from dataclasses import dataclass

from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType

from sparkseq.config.data import Options
from sparkseq.spark.versions import try_cast

EXPONENT = r"([eE][+-]?\d+)?"

_SPACES = " \u00a0\u202f'"
_CLOCK = "[[,] h:mm[:ss] a][[,][ ]['T']H:mm[:ss[.SSSSSSSSS]]][ 'UTC'][ ][XXX][X]"
_NAMED_MONTHS = ["d MMM yyyy", "d MMMM yyyy", "d-MMM-yyyy", "MMM d[,] yyyy", "MMMM d[,] yyyy"]
_MONTHS = ["yyyy-M", "yyyy/M", "M/yyyy", "M-yyyy", "yyyy'M'M", "MMM yyyy", "MMMM yyyy", "MMM-yyyy", "yyyy MMM"]
_DATES = {
    None: [*(f"yyyy{mark}M{mark}d" for mark in "-/."), *_NAMED_MONTHS, *_MONTHS],
    True: [f"d{mark}M{mark}yyyy" for mark in "-/."],
    False: [f"M{mark}d{mark}yyyy" for mark in "-/."],
}
"""By whether the day comes first, where that is in doubt. A year of two digits could be any of the three."""


@dataclass(frozen=True)
class Spelling:
    fits: Column
    parsed: Column
    option: str | None = None
    """The option of a source that chooses it, where a cell can fit another spelling too."""


def of_numbers(value: Column, cell: str, options: Options, zero_padded: bool) -> list[Spelling]:
    """Without `zero_padded`, `007` and what a float would round are left to be ids."""
    if not re.fullmatch(rf"(?i)[+\-\u2212]?([\d.,{_SPACES}]+{EXPONENT}|inf|infinity)", cell):
        return []
    whole = r"\d+" if zero_padded else r"0|[1-9]\d{0,14}"
    spellings = []
    for point, other in (".,", ",."):
        if options.get("decimal", point) == point:
            grouped = rf"[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+"
            digits = rf"(({whole}|{grouped})([{point}]\d*)?|[{point}]\d+){EXPONENT}"
            fits = value.rlike(rf"(?i)^[+\-\u2212]?({digits}|inf|infinity)$")
            plain = F.translate(value, f"{point}\u2212{other}{_SPACES}", ".-")
            spellings.append(Spelling(fits, F.when(fits, try_cast(plain, DoubleType())), f'decimal: "{point}"'))
    return spellings


def of_times(value: Column, cell: str, options: Options, spark: SparkSession) -> list[Spelling]:
    """Spark is asked which patterns read the one cell, since trying a wrong one on a whole column is slow."""
    own = [f"{options[name]}[X]" for name in ("timestampFormat", "dateFormat") if name in options]
    if not re.search(r"\d" if own else r"\d{4}", cell):  # Each of `_DATES` has a year of four digits.
        return []
    families = [(own, None)] + [
        ([date + _CLOCK for date in dates], None if day_first is None else f"dayFirst: {str(day_first).lower()}")
        for day_first, dates in _DATES.items()
        if day_first is None or options.get("dayFirst", day_first) == day_first
    ]
    listed = F.explode(F.split(F.lit("\n".join(p for patterns, _ in families for p in patterns)), "\n"))
    tried = spark.range(1, numPartitions=1).select(listed.alias("pattern"))
    fitting = {row.pattern for row in tried.where(_instant(F.lit(cell), F.col("pattern")).isNotNull()).collect()}
    spellings = []
    for patterns, option in families:
        if readings := [_instant(value, F.lit(pattern)) for pattern in patterns if pattern in fitting]:
            spellings.append(Spelling(F.coalesce(*readings).isNotNull(), F.coalesce(*readings), option))
    return spellings


def _instant(value: Column, pattern: Column) -> Column:
    """A time with no zone is given UTC's, so that the session's does not matter."""
    return F.coalesce(F.try_to_timestamp(F.concat(value, F.lit("Z")), pattern), F.try_to_timestamp(value, pattern))


def of_arrays(value: Column, cell: str, elements: list[str]) -> list[Spelling]:
    """As JSON, Python or NumPy writes them, with the first of these types of element that fits."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return []
    depth = cell.removesuffix(cell.lstrip("[ \n")).count("[")
    only = {"long": r"^[\[\]\s,\d\-nul]*+$", "double": r"^[\[\]\s,\d\-nul.eE+]*+$", "string": ""}
    spellings = []
    for element in elements:
        listed = value if element == "string" else _as_json(value)
        fits = listed.rlike(only[element]) & F.json_array_length(listed).isNotNull() & value.endswith("]")
        dtype = "array<" * depth + element + ">" * depth
        spellings.append(Spelling(fits, F.from_json(listed, dtype, {"mode": "FAILFAST"})))
    return spellings


def _as_json(numbers: Column) -> Column:
    """NumPy writes `[ 1.  -0.5  nan]`, and a list of its floats `[np.float64(1.0)]`."""
    numbers = F.regexp_replace(numbers, r"np\.\w+\(([^()]*)\)", "$1")
    numbers = F.regexp_replace(numbers, "None|nan|NaN|NA", "null")
    numbers = F.regexp_replace(numbers, r"(?<=\d)\.(?![\d.])", ".0")
    return F.regexp_replace(numbers, r"(?<=[\dl\]])\s+(?=[-\dn\[])", ",")
