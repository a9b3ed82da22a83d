"""A source in a config, as a DataFrame."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkseq.config.data import Source
from sparkseq.errors import InputError
from sparkseq.examples.names import Names
from sparkseq.examples.spec import DataSpec
from sparkseq.files.parts import sort_into_parts
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import column
from sparkseq.spark.io.listing import Listing, list_files
from sparkseq.spark.io.merging import lacking, merge
from sparkseq.spark.io.queries import run_query
from sparkseq.spark.io.reading import Needs, Read, read_part
from sparkseq.spark.io.type_inference import UNKNOWN, UNUSED, Role, role_of, with_types
from sparkseq.storage import Folder

_UNTYPED = ("csv", "tsv", "excel")
_REQUESTS = 32
"""How many files are asked about at once. A store takes tens of milliseconds for each."""
_READING = 2
"""Raise it when the same files would give other prepared data, so that a new run does not reuse the old."""


@dataclass(frozen=True)
class Table:
    frame: DataFrame
    files: list[Folder] = field(default_factory=list)
    """Those that were listed for it."""
    warnings: list[str] = field(default_factory=list)
    partitions: dict[str, set[str]] = field(default_factory=dict)
    """Of a typed format, those that stay text, with their values."""


@dataclass(frozen=True)
class _Opened:
    table: Table
    kind: str | None = None
    separator: str | None = None
    mixed: set[str] = field(default_factory=set)

    def typed(self, roles: dict[str, Role], source: Source) -> Table:
        if self.kind not in _UNTYPED:
            roles = {name: own for name, role in roles.items() if (own := self._further(name, role))}
        return replace(self.table, frame=with_types(self.table.frame, roles, source, self.separator))

    def _further(self, name: str, role: Role) -> Role | None:
        """How a string is read in a format that has types of its own. Mostly, it stays as it is."""
        if name in self.mixed and role != UNUSED:
            return role
        if self.kind == "jsonl":
            # Spark makes text of a key that is quoted in some rows, and keeps the 7.0 of others.
            as_key = Role(missing="empty", names=True, key=role.key) if role.missing == "keys" else None
            return role if role.numbers or role.times else as_key
        must_be_typed = role.must_be or (role.times and not role.numbers)  # `month=01` can order events as it is.
        return role if name in self.table.partitions and must_be_typed else None


def read(
    spark: SparkSession,
    source: Source,
    spec: DataSpec,
    needs: Needs,
    types_others: bool = False,
    output: Folder | None = None,
) -> Table:
    """The source's rows, once it is known to have the columns that are needed.

    Unless `types_others`, a text file's other columns stay text, which spares checking all their cells.
    """
    with translated(needs.key):
        opened = _open(spark, source, needs, output)
        columns = opened.table.frame.columns
        known = Names(columns)
        own_names = [name for name in needs.names if known.holder(name) == name]
        located = spec.locate(own_names, columns, str(source))
        others = dict.fromkeys(columns, UNUSED) if types_others else {}
        return opened.typed(others | {own: role_of(name, spec) for name, own in located.items()}, source)


def read_unknown(spark: SparkSession, source: Source, names: dict[str, str], key: str) -> Table:
    """The source's rows with no config to go by. `names` has some of its columns, each with what asked for it."""
    with translated(key):
        opened = _open(spark, source, Needs(key, list(names)), None)
        known = Names(opened.table.frame.columns)
        for name, option in names.items():  # Before the typing, which reads every row.
            known.locate(known.holder(name), "the table", option)
        return _with_any_types(opened, source, key)


def _with_any_types(opened: _Opened, source: Source, key: str) -> Table:
    return opened.typed(dict.fromkeys(opened.table.frame.columns, replace(UNKNOWN, key=key)), source)


def _open(spark: SparkSession, source: Source, needs: Needs, output: Folder | None) -> _Opened:
    if source.sql:
        return _Opened(_query(spark, source.sql, needs, output))
    if source.table:
        return _Opened(Table(spark.table(source.table)))
    listing = list_files(spark, source, needs.key, output)
    places = [file.place for file in listing.files]
    if listing.table_format:
        return _Opened(Table(_by_connector(spark, listing, needs.key), places))
    parts, unread = sort_into_parts(listing.files, listing.source, needs.names, needs.key)
    reads = [read_part(spark, part, listing.source, needs) for part in parts]
    kind = parts[0].kind
    merged = merge(reads, needs, types_partitions=kind not in _UNTYPED)
    warnings = [*listing.warnings, *unread, *(line for own in reads for line in own.warnings), *merged.warnings]
    if kind == "jsonl" and len(listing.files) > 1:
        warnings += _lacking_in_json(reads, needs)
    table = Table(merged.frame, places, list(dict.fromkeys(warnings)), merged.partitions)
    return _Opened(table, kind, _separator(reads, needs.key), merged.mixed)


def _query(spark: SparkSession, query: str, needs: Needs, output: Folder | None) -> Table:
    tables: list[Table] = []

    def read_files(source: Source) -> DataFrame:
        opened = _open(spark, source, replace(needs, only_named=False), output)
        tables.append(opened.table if opened.kind == "jsonl" else _with_any_types(opened, source, needs.key))
        return tables[-1].frame

    frame = run_query(spark, query, needs.names, read_files)
    return Table(frame, [file for own in tables for file in own.files], [w for own in tables for w in own.warnings])


def _by_connector(spark: SparkSession, listing: Listing, key: str) -> DataFrame:
    kind, source = str(listing.table_format), listing.source
    try:
        frame = spark.read.format(kind).options(**source.options).load(source.path)
        frame.schema  # noqa: B018 - Spark Connect looks for the connector only now.
    except (PySparkException, Py4JError) as error:
        if "DATA_SOURCE_NOT_FOUND" not in str(error):
            raise
        raise InputError(
            f"{key}: {source} is a {kind.title()} table, and this Spark has no connector for those. Its Parquet files "
            f"still hold the rows that were deleted.\nAdd the connector with --packages, or export the table."
        ) from None
    return frame


def _separator(reads: list[Read], key: str) -> str | None:
    """Whether `1,234` is one or a thousand depends on it."""
    for other in reads:
        if other.separator != reads[0].separator:
            raise InputError(
                f"{key}: the cells of {reads[0].part.files[0]} are parted by {reads[0].separator!r}, and those of "
                f"{other.part.files[0]} by {other.separator!r}.\nSave them alike."
            )
    return reads[0].separator


def _lacking_in_json(reads: list[Read], needs: Needs) -> list[str]:
    """JSON has no header, so this takes a pass over the rows."""
    files: dict[str, list[str]] = {}
    for own in reads:
        known = Names(own.frame.columns)
        names = list({name for wanted in needs.names for name in known.matching(known.holder(wanted))})
        counts = own.frame.groupBy(F.input_file_name()).agg(F.count("*"), *(F.count(column(name)) for name in names))
        for file, _, *found in sorted(counts.collect()):
            for name in [name for name, count in zip(names, found, strict=True) if not count]:
                files.setdefault(name, []).append(unquote(file).removeprefix("file://"))
    return [lacking(needs.key, name, own) for name, own in sorted(files.items())]


def digest(spark: SparkSession, sources: Iterable[Source], output: Folder | None = None) -> str | None:
    """Changes when any of the sources' files does. None if that cannot be known."""
    facts = []
    for source in sources:
        if source.path is None:
            return None
        try:
            with translated("data"):
                listing = list_files(spark, source, "data", output)
                with ThreadPoolExecutor(_REQUESTS) as pool:
                    infos = pool.map(lambda file: file.place.info(), listing.files)
                    found = {file.path: info for file, info in zip(listing.files, infos, strict=True)}
        except (InputError, OSError):
            return None
        if listing.table_format or not all(info.is_file for info in found.values()):
            return None
        facts.append([(path, info.size, info.mtime_ns) for path, info in found.items()])
    return hashlib.sha256(repr((_READING, facts)).encode()).hexdigest()
