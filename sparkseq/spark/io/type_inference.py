"""Types for the columns of a text file, chosen so that no value changes.

Spark's own inference reads the id `007` as 7, and gives up on a column of numbers with an `NA` in it. So the file
is read as text, and a column gets a type only if every one of its values has it. One pass settles the plain
columns, and a second any that are spelled another way.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from sparkseq.columns import key_spellings
from sparkseq.columns.time import ISO_HELP, ISO_MONTH, ISO_TIME
from sparkseq.config.data import Source
from sparkseq.errors import InputError
from sparkseq.examples.spec import DataSpec
from sparkseq.spark.frames import column, is_any_of
from sparkseq.spark.io import spellings
from sparkseq.spark.io.csv_rows import GARBLED, NAMELESS, not_utf8
from sparkseq.spark.io.spellings import EXPONENT, Spelling

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
_MISSING_KEYS = ["NA", "N/A", "#N/A", "NaN", "NULL", "null"]
_PLAIN = {
    "long": r"^(0|-?[1-9]\d{0,17})$",
    "boolean": "(?i)^(true|false)$",
    "double": rf"^-?(0|[1-9]\d{{0,14}})(\.\d+)?{EXPONENT}$",
    "string": rf"{ISO_TIME}|{ISO_MONTH}|^\d\d?:\d\d(:[\d.]+)?( ?[AaPp][Mm])?$",
    "bigint": r"^-?([1-8]\d{18}|\d{1,18})$",  # Nanoseconds since 1970 have 19 digits.
}
_WHOLE = r"^(0|-?[1-9]\d{0,17})(\.0+)?$"
"""One empty cell makes pandas write all of a column's whole numbers as 7.0."""
_ANY_NUMBER = rf"(?i)^[+-]?((\d+\.?\d*|\.\d+){EXPONENT}|inf|infinity)$"
_NUMPY_ARRAY = re.compile(r"\[\s*('[^']*'\s+'.*|.*[\d.\]]\s+\.\.\.\s+[-\d\[].*)\]", re.DOTALL)
"""Of words, or cut short by the dots that NumPy prints."""
_MENDS = {
    "numbers": "Write numbers as 1234.5 or 1234,5, arrays as [1, 2], and a missing one as NA or nothing.\n"
    'For another mark of a missing one, set it in the source\'s options, as in {nullValue: "?"}.',
    "times": f"{ISO_HELP}\nA column must put the day and the month in one order, in all of its files.",
    "arrays": 'Write arrays with commas, as [1, 2] or ["a", "b"], and in full. In pandas, call tolist() on each.',
}


@dataclass(frozen=True)
class Role:
    """What a column is read for, and so what it may become."""

    plain: tuple[str, ...] = ()
    """Keys of `_PLAIN`."""
    missing: Literal["empty", "keys", "any"] = "any"
    numbers: bool = False
    times: bool = False
    elements: tuple[str, ...] = ()
    """Of an array."""
    must_be: str | None = None
    """What it is refused for not holding. With none, it may stay text."""
    names: bool = False
    """Whether a number in it only names something, so that 7.0 is 7."""
    key: str = ""
    """The config key that names it."""


UNUSED = Role(("long", "boolean", "double"))
UNKNOWN = Role((*UNUSED.plain, "string"), numbers=True, times=True, elements=("long", "double", "string"))
_KEY = Role(("long", "boolean"), "keys", names=True)
_LABEL = Role(("long", "boolean"), "empty", elements=("long", "string"), names=True)
_NUMBER = Role(UNUSED.plain, numbers=True, elements=("double",), must_be="numbers")
_TIME = Role(("bigint", "double", "string"), times=True, elements=("string",))
_ORDER = replace(UNKNOWN, elements=())


def role_of(name: str, spec: DataSpec) -> Role:
    declared = spec.column(name)
    if name in spec.group_by:
        role = _KEY
    elif declared is None:
        role = UNKNOWN if name in spec.targets else _ORDER
    elif declared.verbatim:
        role = _LABEL if declared.takes(pa.int64()) else Role(missing="empty")
    else:
        role = _TIME if declared.takes(pa.timestamp("us")) else _NUMBER
    return replace(role, key=spec.key_of(name))


@dataclass(frozen=True, eq=False)
class _Cells:
    """A column of text that is to get a type."""

    name: str
    role: Role
    source: Source
    doubts_points: bool
    """Whether `1.234` may be a thousand and more."""

    @property
    def value(self) -> Column:
        text = column(self.name)
        if self.role.missing == "any":
            return F.when(~is_any_of(F.trim(text), _MISSING), F.trim(text))
        # Taken as a key, R's `NA` would make one false sequence of strangers. Rows skipped for it are reported.
        has_nulls = self.role.missing == "keys" and "nullValue" not in self.source.options
        return F.when(~text.isin(_MISSING_KEYS), text) if has_nulls else text

    def first_checks(self) -> Column:
        """Of a table that has `value` under the column's name, so that it is worked out once for them all."""
        value, patterns = column(self.name), _PLAIN | ({"double": _ANY_NUMBER} if self.role.must_be else {})
        misfits = [F.min(F.when(~value.rlike(patterns[dtype]), value)).alias(dtype) for dtype in self.role.plain]
        garbled = F.min(F.when(value.contains(GARBLED), value)).alias("garbled")
        if self.role.names:
            misfits.append(F.min(F.when(~value.rlike(_WHOLE), value)).alias("whole"))
            misfits.append(F.bool_or(value.rlike(key_spellings.PATTERNS["fraction"])).alias("has_fractions"))
            misfits.append(F.bool_or(value.rlike(_PLAIN["long"])).alias("has_integers"))
        return F.struct(F.count(value).alias("values"), garbled, *misfits)

    def plain(self, found: Row) -> Column | None:
        if found["garbled"] and "encoding" not in self.source.options:
            raise not_utf8(self.source, found["garbled"])
        if not found["values"]:
            return self.value.cast("double") if self.role.must_be else self.value
        doubted = "double" if self.doubts_points and self.role.numbers else None
        fitting = next((dtype for dtype in self.role.plain if found[dtype] is None and dtype != doubted), None)
        if fitting is None and self.role.names and "long" in self.role.plain and found["whole"] is None:
            return self._without_point.cast("long")
        return self.value.cast(fitting) if fitting else None

    def as_text(self, found: Row) -> Column:
        """Where it gets no type."""
        if self.role.names and found["has_integers"] and not found["has_fractions"]:
            return self._without_point
        return column(self.name) if self.role == UNUSED else self.value

    @property
    def _without_point(self) -> Column:
        return F.regexp_replace(self.value, _WHOLE, "$1")

    def odd_cell(self, found: Row) -> str:
        misfits = [found[dtype] for dtype in reversed(self.role.plain) if dtype != "boolean"]
        return next(filter(None, misfits), "")

    def spellings(self, cell: str, frame: DataFrame) -> list[Spelling]:
        role, value, options = self.role, self.value, self.source.options
        return [
            *spellings.of_arrays(value, cell, list(role.elements)),
            *(spellings.of_times(value, cell, options, frame.sparkSession) if role.times else []),
            *(spellings.of_numbers(value, cell, options, bool(role.must_be)) if role.numbers else []),
        ]

    def second_checks(self, ways: list[Spelling]) -> Column:
        odd = [F.when(~way.fits, self.value) for way in ways]
        misfits = F.array(*(F.struct(F.count(cell).alias("cells"), F.min(cell).alias("cell")) for cell in odd))
        readings = F.array(F.lit(None).cast("string"), *(way.parsed.cast("string") for way in ways if way.option))
        two_ways = F.min(F.when(F.size(F.array_distinct(F.array_compact(readings))) > 1, self.value))
        return F.struct(misfits.alias("misfits"), two_ways.alias("two_ways"))

    def error(self, problem: str, hint: str) -> InputError:
        return InputError(f'{self.role.key}: "{self.name}" {problem}.\n{hint}')

    def misfit(self, kind: str, cell: str) -> InputError:
        return self.error(f'must hold {kind}, but {self.source} has "{cell[:60]}" in it', _MENDS[kind])


def with_types(frame: DataFrame, roles: dict[str, Role], source: Source, separator: str | None = None) -> DataFrame:
    """`frame`, with a type for each of the columns in `roles` that is text."""
    doubts_points = source.options.get("decimal", "," if separator == ";" else ".") == ","
    texts = [
        _Cells(name, roles[name], source, doubts_points)
        for name, dtype in frame.dtypes
        if dtype == "string" and name in roles
    ]
    if not texts:
        return frame
    values = frame.select(*(cells.value.alias(cells.name) for cells in texts))
    firsts = dict(zip(texts, values.agg(*(cells.first_checks() for cells in texts)).collect()[0], strict=True))
    typed = {cells.name: cells.plain(found) for cells, found in firsts.items()}
    typed |= _respelled(frame, {cells: found for cells, found in firsts.items() if typed[cells.name] is None})
    stray = [cells.name for cells, found in firsts.items() if not found["values"] and NAMELESS.fullmatch(cells.name)]
    kept = {name: typed.get(name) for name in frame.columns if name not in stray}
    return frame.select(*((column(name) if own is None else own).alias(name) for name, own in kept.items()))


def _respelled(frame: DataFrame, firsts: dict[_Cells, Row]) -> dict[str, Column]:
    """The columns that are not plain. One whose cells fit two spellings follows the file's other columns."""
    ways = {cells: cells.spellings(cells.odd_cell(found), frame) for cells, found in firsts.items()}
    checks = {cells: cells.second_checks(own) for cells, own in ways.items() if own}
    seconds = dict(zip(checks, frame.agg(*checks.values()).collect()[0], strict=True)) if checks else {}
    misfits: dict[_Cells, list[Row]] = {cells: seconds[cells].misfits if own else [] for cells, own in ways.items()}
    fitting = {
        cells: [way for way, misfit in zip(own, misfits[cells], strict=True) if not misfit.cells]
        for cells, own in ways.items()
    }
    settled = {own[0].option for own in fitting.values() if len(own) == 1}

    typed = {}
    for cells, own in fitting.items():
        if len(own) > 1 and own[0].option and (cell := seconds[cells].two_ways):
            options = " or ".join(f"{{{way.option}}}" for way in own)
            own = [way for way in own if way.option in settled]
            if len(own) != 1:
                problem = f'has "{cell}" in {cells.source}, which can be read in two ways'
                raise cells.error(problem, f"Say which, as {{path: ..., options: ...}} with the options {options}.")
        if own:
            typed[cells.name] = own[0].parsed
        else:
            _check_may_stay_text(cells, firsts[cells], misfits[cells])
            typed[cells.name] = cells.as_text(firsts[cells])
    return typed


def _check_may_stay_text(cells: _Cells, found: Row, misfits: list[Row]) -> None:
    """A column that mostly has a type is refused for the cell that has not."""
    role, odd = cells.role, cells.odd_cell(found)
    fewest, cell = min(misfits, default=(found["values"], odd))
    if role.must_be and not _NUMPY_ARRAY.fullmatch(cell):
        raise cells.misfit(role.must_be, cell)
    if role.elements and (_NUMPY_ARRAY.fullmatch(odd) or (odd.startswith("[") and fewest < found["values"] / 2)):
        raise cells.misfit("arrays", cell)
    if role.times and not role.numbers and misfits:
        raise cells.misfit("times", cell)
