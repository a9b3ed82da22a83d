"""The parts of a source as one table: columns matched by name, each in a type that changes none of its values."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, DateType, DoubleType, IntegerType, LongType, NullType, StringType

from sparkseq.errors import InputError
from sparkseq.examples.names import Names, folded
from sparkseq.files.file import listed
from sparkseq.spark.frames import numbered_columns
from sparkseq.spark.io.common_types import common_type, converted
from sparkseq.spark.io.reading import PartFrame, ReadRequest


@dataclass(frozen=True)
class Merged:
    frame: DataFrame
    partitions: dict[str, set[str]]
    """Those that stay text, with their values."""
    mixed: set[str]
    """The columns that are text only because some parts have them so."""
    warnings: list[str]


@dataclass(frozen=True)
class _PartColumn:
    """A column in one part."""

    read: PartFrame
    name: str
    values: Column
    dtype: DataType


def merge(reads: list[PartFrame], request: ReadRequest, types_partitions: bool) -> Merged:
    spellings: dict[str, set[str]] = {}
    for file in (file for read in reads for file in read.part.files):
        for name, value in file.partition.items():
            values = spellings.setdefault(name, set())
            if value is not None:
                values.add(value)
    typed = {name: _partition_type(values) for name, values in spellings.items()} if types_partitions else {}

    part_columns: defaultdict[tuple[str, int], dict[int, _PartColumn]] = defaultdict(dict)
    for index, read in enumerate(reads):
        seen: Counter[str] = Counter()
        for part_column in _columns_of(read, typed, request):
            seen[folded(part_column.name)] += 1
            part_columns[folded(part_column.name), seen[folded(part_column.name)]][index] = part_column
    names = [next(iter(own.values())).name for own in part_columns.values()]
    known = Names(names)
    wanted = {own for name in request.names for own in known.matching(known.holder(name))}

    selected: list[list[Column]] = [[] for _ in reads]
    mixed = set()
    warnings = []
    for name, own in zip(names, part_columns.values(), strict=True):
        dtype, own = _resolve_type(own, request.key, name in wanted)
        if dtype == StringType() and any(part_column.dtype != dtype for part_column in own.values()):
            mixed.add(name)
        for index, columns in enumerate(selected):
            if index in own:
                where = f'"{name}" in {own[index].read.part.files[0]}' if name in wanted else None
                columns.append(converted(own[index].values, own[index].dtype, dtype, where))
            else:
                columns.append(F.lit(None).cast(dtype))
        if name in wanted and len(own) < len(reads):
            files = [file for index, read in enumerate(reads) if index not in own for file in read.part.files]
            warnings.append(lacking(request.key, name, files))

    frames = [numbered_columns(read.frame).select(*columns) for read, columns in zip(reads, selected, strict=True)]
    as_text = {name: values for name, values in spellings.items() if typed.get(name) == StringType()}
    return Merged(_union(frames).toDF(*names), as_text, mixed, warnings)


def lacking(key: str, name: str, files: Sequence[object]) -> str:
    return f'{key}: "{name}" is missing from {listed(files)}, so it is empty in those rows. Was it renamed?'


def _union(frames: list[DataFrame]) -> DataFrame:
    """By halves, since Spark analyses a plan anew at each step."""
    if len(frames) == 1:
        return numbered_columns(frames[0])
    half = len(frames) // 2
    return _union(frames[:half]).union(_union(frames[half:]))


def _columns_of(read: PartFrame, partitions: dict[str, DataType], request: ReadRequest) -> Iterable[_PartColumn]:
    own_partitions = read.part.files[0].partition
    for index, (name, field) in enumerate(zip(_distinct(read.frame.columns, request), read.frame.schema, strict=True)):
        values = F.col(f"c{index}")
        dtype = field.dataType
        if name in own_partitions and name in partitions and dtype == StringType():
            values = values.cast(partitions[name])
            dtype = partitions[name]
        yield _PartColumn(read, name, values, dtype)


def _distinct(names: list[str], request: ReadRequest) -> list[str]:
    """Spark cannot tell `a` from `A`. Of such names, one that the job does not read gets a number."""
    result = list(names)
    taken = set(map(folded, names))
    by_folded_name = defaultdict(list)
    wanted = set(request.names)
    for index, name in enumerate(names):
        by_folded_name[folded(name)].append(index)
    for indices in by_folded_name.values():
        _, *others = sorted(indices, key=lambda index: (names[index] not in wanted, names[index]))
        for number, index in enumerate(others, 2):
            if names[index] not in wanted:
                while folded(f"{names[index]}_{number}") in taken:
                    number += 1
                result[index] = f"{names[index]}_{number}"
                taken.add(folded(result[index]))
    return result


def _partition_type(values: set[str]) -> DataType:
    """One from which every value would be written as it is spelled."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values):
        return IntegerType() if all(abs(int(value)) < 2**31 for value in values) else LongType()
    with suppress(ValueError):
        if all(date.fromisoformat(value).isoformat() == value for value in values):
            return DateType()
    with suppress(ValueError):
        numbers = {value: float(value) for value in values if value[-1].isdigit()}
        if len(numbers) == len(values) and all(own in (repr(x), f"{x:.0f}") for own, x in numbers.items()):
            return DoubleType()
    return StringType()


def _resolve_type(
    part_columns: dict[int, _PartColumn], key: str, is_wanted: bool
) -> tuple[DataType, dict[int, _PartColumn]]:
    """The column's type, and the parts that have it."""
    if is_wanted:
        _check_units(list(part_columns.values()), key)
    if dtype := common_type([own.dtype for own in part_columns.values()]):
        return dtype, part_columns
    # A writer gives a column of nothing any type.
    filled = {index: own for index, own in part_columns.items() if _has_values(own)}
    if dtype := common_type([NullType(), *(own.dtype for own in filled.values())]):
        return dtype, filled
    if not is_wanted:
        return StringType(), filled
    first, *others = filled.values()
    other = next((own for own in others if not common_type([first.dtype, own.dtype])), others[-1])
    raise _clash(key, first, other, first.dtype.simpleString(), other.dtype.simpleString())


def _has_values(part_column: _PartColumn) -> bool:
    return not numbered_columns(part_column.read.frame).where(part_column.values.isNotNull()).isEmpty()


def _check_units(part_columns: list[_PartColumn], key: str) -> None:
    """To Spark, a duration is a bare count."""
    if len(part_columns) < 2:
        return
    units = {}
    for own in part_columns:
        if not own.read.part.footers:
            continue
        schema = own.read.part.footers[0].schema
        position = schema.get_field_index(own.name)
        if position >= 0 and pa.types.is_duration(dtype := schema.field(position).type):
            units[str(dtype)] = own
    if len(units) > 1:
        (first_unit, first), (other_unit, other), *_ = units.items()
        raise _clash(key, first, other, first_unit, other_unit)


def _clash(key: str, first: _PartColumn, other: _PartColumn, first_type: str, other_type: str) -> InputError:
    return InputError(
        f'{key}: "{first.name}" is {first_type} in {first.read.part.files[0]}, but {other_type} in '
        f"{other.read.part.files[0]}.\nWrite them alike, or convert each in a union with {{sql: ...}}."
    )
