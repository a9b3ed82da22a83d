"""Types for the columns of a text file, chosen so that no value changes.

Spark's own inference reads the id `007` as 7, and gives up on a column of numbers with an `NA` in it. So the file
is read as text, and a column gets a type only if every one of its values has it. One pass settles the plain
columns, and a second any that are spelled another way. The first looks at each distinct cell of a column once.
"""

import json
import re
import shlex
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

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
_HINTS = {
    "numbers": "Write numbers as 1234.5 or 1234,5, arrays as [1, 2], and a missing one as NA or nothing.\n"
    'For another mark of a missing one, set it in the source\'s options, as in {nullValue: "?"}.',
    "times": f"{ISO_HELP}\nA column must put the day and the month in one order, in all of its files.",
    "arrays": 'Write arrays with commas, as [1, 2] or ["a", "b"], and in full. In pandas, call tolist() on each.',
}


@dataclass(frozen=True)
class TypeRules:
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


UNUSED = TypeRules(("long", "boolean", "double"))
UNKNOWN = TypeRules((*UNUSED.plain, "string"), numbers=True, times=True, elements=("long", "double", "string"))
_KEY = TypeRules(("long", "boolean"), "keys", names=True)
_LABEL = TypeRules(("long", "boolean"), "empty", elements=("long", "string"), names=True)
_NUMBER = TypeRules(UNUSED.plain, numbers=True, elements=("double",), must_be="numbers")
_TIME = TypeRules(("bigint", "double", "string"), times=True, elements=("string",))
_ORDER_BY = replace(UNKNOWN, elements=())


def rules_for(name: str, spec: DataSpec) -> TypeRules:
    declared = spec.column(name)
    if name in spec.group_by:
        rules = _KEY
    elif spec.only_splits(name):
        rules = _LABEL
    elif declared is None:
        rules = UNKNOWN if name in spec.targets else _ORDER_BY
    elif declared.verbatim:
        rules = _LABEL if declared.takes(pa.int64()) else TypeRules(missing="empty")
    else:
        rules = _TIME if declared.takes(pa.timestamp("us")) else _NUMBER
    return replace(rules, key=spec.key_of(name))


@dataclass(frozen=True, eq=False)
class _TextColumn:
    """A column of text that is to get a type."""

    name: str
    rules: TypeRules
    source: Source
    point_is_ambiguous: bool
    """Whether `1.234` may be a thousand and more."""

    @property
    def value(self) -> Column:
        return self.value_of(column(self.name))

    def value_of(self, text: Column) -> Column:
        if self.rules.missing == "any":
            starts_with_digit = text.between("0", ":")  # Most cells do, and the pattern is slow.
            return F.when(starts_with_digit | ~is_any_of(F.trim(text), _MISSING), F.trim(text))
        # Taken as a key, R's `NA` would make one false sequence of unrelated rows. Rows skipped for it are reported.
        has_nulls = self.rules.missing == "keys" and "nullValue" not in self.source.options
        return F.when(~text.isin(_MISSING_KEYS), text) if has_nulls else text

    def first_checks(self, value: Column, cells: Column) -> Column:
        """Of a table with a row for each `value`, which this many `cells` have."""
        patterns = dict(_PLAIN)
        if self.rules.must_be:
            patterns["double"] = _ANY_NUMBER
        misfits = [F.min(F.when(~value.rlike(patterns[dtype]), value)).alias(dtype) for dtype in self.rules.plain]
        garbled = F.min(F.when(value.contains(GARBLED), value)).alias("garbled")
        if self.rules.names:
            misfits.append(F.min(F.when(~value.rlike(_WHOLE), value)).alias("whole"))
            misfits.append(F.bool_or(value.rlike(key_spellings.PATTERNS["fraction"])).alias("has_fractions"))
            misfits.append(F.bool_or(value.rlike(_PLAIN["long"])).alias("has_integers"))
        return F.struct(F.sum(F.when(value.isNull(), 0).otherwise(cells)).alias("values"), garbled, *misfits)

    def plain(self, found: Row) -> Column | None:
        if found["garbled"] and "encoding" not in self.source.options:
            raise not_utf8(self.source, found["garbled"])
        if not found["values"]:
            return self.value.cast("double") if self.rules.must_be else self.value
        ambiguous = "double" if self.point_is_ambiguous and self.rules.numbers else None
        fitting = next((dtype for dtype in self.rules.plain if found[dtype] is None and dtype != ambiguous), None)
        if fitting is None and self.rules.names and "long" in self.rules.plain and found["whole"] is None:
            return self._without_point.cast("long")
        return self.value.cast(fitting) if fitting else None

    def as_text(self, found: Row) -> Column:
        """Where it gets no type."""
        if self.rules.names and found["has_integers"] and not found["has_fractions"]:
            return self._without_point
        return column(self.name) if self.rules == UNUSED else self.value

    @property
    def _without_point(self) -> Column:
        return F.regexp_replace(self.value, _WHOLE, "$1")

    def odd_cell(self, found: Row) -> str:
        misfits = [found[dtype] for dtype in reversed(self.rules.plain) if dtype != "boolean"]
        return next(filter(None, misfits), "")

    def spellings(self, cell: str, frame: DataFrame) -> list[Spelling]:
        value = self.value
        found = spellings.of_arrays(value, cell, list(self.rules.elements))
        if self.rules.times:
            found += spellings.of_times(value, cell, self.source.options, frame.sparkSession)
        if self.rules.numbers:
            found += spellings.of_numbers(value, cell, self.source.options, zero_padded=bool(self.rules.must_be))
        return found

    def second_checks(self, candidates: list[Spelling]) -> Column:
        odd = [F.when(~candidate.fits, self.value) for candidate in candidates]
        misfits = F.array(*(F.struct(F.count(cell).alias("cells"), F.min(cell).alias("cell")) for cell in odd))
        parsed = [candidate.parsed.cast("string") for candidate in candidates if candidate.option]
        readings = F.array(F.lit(None).cast("string"), *parsed)
        two_ways = F.min(F.when(F.size(F.array_distinct(F.array_compact(readings))) > 1, self.value))
        return F.struct(misfits.alias("misfits"), two_ways.alias("two_ways"))

    def misfit(self, kind: str, cell: str) -> InputError:
        problem = f'must hold {kind}, but {self.source} has "{cell[:60]}" in it'
        return InputError(f'{self.rules.key}: "{self.name}" {problem}.\n{_HINTS[kind]}')


def with_types(
    frame: DataFrame, rules_by_name: dict[str, TypeRules], source: Source, separator: str | None = None
) -> DataFrame:
    """`frame`, with a type for each of the columns in `rules_by_name` that is text."""
    point_is_ambiguous = source.options.get("decimal", "," if separator == ";" else ".") == ","
    texts = [
        _TextColumn(name, rules_by_name[name], source, point_is_ambiguous)
        for name, dtype in frame.dtypes
        if dtype == "string" and name in rules_by_name
    ]
    if not texts:
        return frame
    firsts = _first_pass(frame, texts)
    typed = {text.name: text.plain(found) for text, found in firsts.items()}
    typed |= _respelled(frame, {text: found for text, found in firsts.items() if typed[text.name] is None})
    stray = [text.name for text, found in firsts.items() if not found["values"] and NAMELESS.fullmatch(text.name)]
    kept = {name: typed.get(name) for name in frame.columns if name not in stray}
    return frame.select(*((column(name) if own is None else own).alias(name) for name, own in kept.items()))


def _first_pass(frame: DataFrame, texts: list[_TextColumn]) -> dict[_TextColumn, Row]:
    """Counting a cell costs far less than matching it with the patterns. Columns with like rules share their checks."""
    kinds: dict[TypeRules, list[int]] = {}
    for position, text in enumerate(texts):
        kinds.setdefault(replace(text.rules, key=""), []).append(position)
    values, checks = [], []
    for kind, positions in enumerate(kinds.values()):
        text = texts[positions[0]]
        values.append(F.when(F.col("position").isin(positions), text.value_of(F.col("cell"))).alias(f"value{kind}"))
        checks.append(text.first_checks(F.col(f"value{kind}"), F.col("count")))

    cells = frame.select(F.posexplode(F.array(*(column(text.name) for text in texts))).alias("position", "cell"))
    distinct = cells.groupBy("position", "cell").count().select("position", "count", *values)
    found = dict.fromkeys(texts, Row(values=0, garbled=None))  # For a table with no rows.
    for position, *by_kind in distinct.groupBy("position").agg(*checks).collect():
        text = texts[position]
        found[text] = by_kind[list(kinds).index(replace(text.rules, key=""))]
    return found


def _respelled(frame: DataFrame, firsts: dict[_TextColumn, Row]) -> dict[str, Column]:
    """The columns that are not plain. One whose cells fit two spellings follows the file's other columns."""
    candidates = {text: text.spellings(text.odd_cell(found), frame) for text, found in firsts.items()}
    checks = {text: text.second_checks(own) for text, own in candidates.items() if own}
    seconds = dict(zip(checks, frame.agg(*checks.values()).collect()[0], strict=True)) if checks else {}
    misfits: dict[_TextColumn, list[Row]] = {
        text: seconds[text].misfits if own else [] for text, own in candidates.items()
    }
    fitting = {
        text: [candidate for candidate, misfit in zip(own, misfits[text], strict=True) if not misfit.cells]
        for text, own in candidates.items()
    }
    settled = {own[0].option for own in fitting.values() if len(own) == 1}

    typed, ambiguities = {}, []
    for text, own in fitting.items():
        if len(own) > 1 and own[0].option and (cell := seconds[text].two_ways):
            chosen = [candidate for candidate in own if candidate.option in settled]
            if len(chosen) == 1:
                typed[text.name] = chosen[0].parsed
            else:
                ambiguities.append(_Ambiguity(text, cell, [str(candidate.option) for candidate in own]))
        elif own:
            typed[text.name] = own[0].parsed
        else:
            _check_may_stay_text(text, firsts[text], misfits[text])
            typed[text.name] = text.as_text(firsts[text])
    if ambiguities:
        raise _ambiguous(ambiguities)
    return typed


class _Ambiguity(NamedTuple):
    text: _TextColumn
    cell: str
    options: list[str]


def _ambiguous(ambiguities: list[_Ambiguity]) -> InputError:
    """It names every option that the file needs, since each try costs a start of Spark."""
    by_option = {ambiguity.options[0].partition(":")[0]: ambiguity for ambiguity in ambiguities}
    source = ambiguities[0].text.source
    problems = [
        f'{text.rules.key}: "{text.name}" has "{cell}" in {source}, which can be read in two ways: '
        f"{' or '.join(f'{{{option}}}' for option in options)}."
        for text, cell, options in by_option.values()
    ]
    blanks = ", ".join(f"{option}: ..." for option in by_option)
    given = shlex.quote(f"{{path: {json.dumps(str(source), ensure_ascii=False)}, options: {{{blanks}}}}}")
    return InputError("\n".join([*problems, f"Say which, in each command or config that names the file: {given}"]))


def _check_may_stay_text(text: _TextColumn, found: Row, misfits: list[Row]) -> None:
    """A column that mostly has a type is refused for the cell that has not."""
    rules = text.rules
    odd = text.odd_cell(found)
    fewest, cell = min(misfits, default=(found["values"], odd))
    if rules.must_be and not _NUMPY_ARRAY.fullmatch(cell):
        raise text.misfit(rules.must_be, cell)
    if rules.elements and (_NUMPY_ARRAY.fullmatch(odd) or (odd.startswith("[") and fewest < found["values"] / 2)):
        raise text.misfit("arrays", cell)
    if rules.times and not rules.numbers and misfits:
        raise text.misfit("times", cell)
