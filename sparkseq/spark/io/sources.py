"""A source in a config, as a DataFrame."""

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
from sparkseq.files.digest import digest_of
from sparkseq.files.parts import sort_into_parts
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import column
from sparkseq.spark.io.listing import Listing, list_files
from sparkseq.spark.io.merging import lacking, merge
from sparkseq.spark.io.queries import run_query
from sparkseq.spark.io.reading import PartFrame, ReadRequest, read_part
from sparkseq.spark.io.type_inference import UNKNOWN, UNUSED, TypeRules, rules_for, with_types
from sparkseq.storage import Folder

_UNTYPED = ("csv", "tsv", "excel")
_REQUESTS = 32
"""How many files are asked about at once. A store takes tens of milliseconds for each."""


@dataclass(frozen=True)
class SourceTable:
    """A source's rows, and what was found while reading them."""

    frame: DataFrame
    files: list[Folder] = field(default_factory=list)
    """Those that were listed for it."""
    warnings: list[str] = field(default_factory=list)
    partitions: dict[str, set[str]] = field(default_factory=dict)
    """Of a typed format, those that stay text, with their values."""


@dataclass(frozen=True)
class _OpenedSource:
    table: SourceTable
    kind: str | None = None
    separator: str | None = None
    mixed: set[str] = field(default_factory=set)

    def typed(self, rules_by_name: dict[str, TypeRules], source: Source) -> SourceTable:
        if self.kind not in _UNTYPED:
            narrowed = {name: self._rules_in_typed_format(name, rules) for name, rules in rules_by_name.items()}
            rules_by_name = {name: rules for name, rules in narrowed.items() if rules}
        return replace(self.table, frame=with_types(self.table.frame, rules_by_name, source, self.separator))

    def _rules_in_typed_format(self, name: str, rules: TypeRules) -> TypeRules | None:
        """How a string is read in a format that has types of its own. Mostly, it stays as it is."""
        if name in self.mixed and rules != UNUSED:
            return rules
        if self.kind == "jsonl":
            if rules.numbers or rules.times:
                return rules
            # Spark makes text of a key that is quoted in some rows, and keeps the 7.0 of others.
            return TypeRules(missing="empty", names=True, key=rules.key) if rules.missing == "keys" else None
        must_be_typed = rules.must_be or (rules.times and not rules.numbers)  # `month=01` can order events as it is.
        return rules if name in self.table.partitions and must_be_typed else None


def read(
    spark: SparkSession,
    source: Source,
    spec: DataSpec,
    request: ReadRequest,
    types_others: bool = False,
    output: Folder | None = None,
) -> SourceTable:
    """The source's rows, once it is known to have the columns that are needed.

    Unless `types_others`, a text file's other columns stay text, which spares checking all their cells.
    """
    with translated(request.key):
        opened = _open(spark, source, request, output)
        columns = opened.table.frame.columns
        known = Names(columns)
        own_names = [name for name in request.names if known.holder(name) == name]
        located = spec.locate(own_names, columns, str(source))
        others = dict.fromkeys(columns, UNUSED) if types_others else {}
        return opened.typed(others | {own: rules_for(name, spec) for name, own in located.items()}, source)


def columns(spark: SparkSession, source: Source, request: ReadRequest, output: Folder | None) -> list[str]:
    """Their names, without the pass that gives them their types."""
    with translated(request.key):
        return _open(spark, source, request, output).table.frame.columns


def read_unknown(spark: SparkSession, source: Source, names: dict[str, str], key: str) -> SourceTable:
    """The source's rows with no config to go by. `names` has some of its columns, each with what asked for it."""
    with translated(key):
        opened = _open(spark, source, ReadRequest(key, list(names)), None)
        known = Names(opened.table.frame.columns)
        for name, option in names.items():  # Before the typing, which reads every row.
            known.locate(known.holder(name), "the table", option)
        return _with_any_types(opened, source, key)


def _with_any_types(opened: _OpenedSource, source: Source, key: str) -> SourceTable:
    return opened.typed(dict.fromkeys(opened.table.frame.columns, replace(UNKNOWN, key=key)), source)


def _open(spark: SparkSession, source: Source, request: ReadRequest, output: Folder | None) -> _OpenedSource:
    if source.sql:
        return _OpenedSource(_query(spark, source.sql, request, output))
    if source.table:
        return _OpenedSource(SourceTable(spark.table(source.table)))
    listing = list_files(spark, source, request.key, output)
    locations = [file.location for file in listing.files]
    if listing.table_format:
        return _OpenedSource(SourceTable(_by_connector(spark, listing, request.key), locations))
    parts, unread = sort_into_parts(listing.files, listing.source, request.names, request.key)
    reads = [read_part(spark, part, listing.source, request) for part in parts]
    kind = parts[0].kind
    merged = merge(reads, request, types_partitions=kind not in _UNTYPED)
    warnings = [*listing.warnings, *unread, *(line for own in reads for line in own.warnings), *merged.warnings]
    if kind == "jsonl" and len(listing.files) > 1:
        warnings += _lacking_in_json(reads, request)
    table = SourceTable(merged.frame, locations, list(dict.fromkeys(warnings)), merged.partitions)
    return _OpenedSource(table, kind, _separator(reads, request.key), merged.mixed)


def _query(spark: SparkSession, query: str, request: ReadRequest, output: Folder | None) -> SourceTable:
    tables: list[SourceTable] = []

    def read_files(source: Source) -> DataFrame:
        opened = _open(spark, source, replace(request, only_named=False), output)
        tables.append(opened.table if opened.kind == "jsonl" else _with_any_types(opened, source, request.key))
        return tables[-1].frame

    frame = run_query(spark, query, request.names, read_files)
    files = [file for table in tables for file in table.files]
    warnings = [warning for table in tables for warning in table.warnings]
    return SourceTable(frame, files, warnings)


def _by_connector(spark: SparkSession, listing: Listing, key: str) -> DataFrame:
    kind = str(listing.table_format)
    source = listing.source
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


def _separator(reads: list[PartFrame], key: str) -> str | None:
    """Whether `1,234` is one or a thousand depends on it."""
    for other in reads:
        if other.separator != reads[0].separator:
            raise InputError(
                f"{key}: the cells of {reads[0].part.files[0]} are parted by {reads[0].separator!r}, and those of "
                f"{other.part.files[0]} by {other.separator!r}.\nSave them alike."
            )
    return reads[0].separator


def _lacking_in_json(reads: list[PartFrame], request: ReadRequest) -> list[str]:
    """JSON has no header, so this takes a pass over the rows."""
    files: dict[str, list[str]] = {}
    for own in reads:
        known = Names(own.frame.columns)
        names = list({name for wanted in request.names for name in known.matching(known.holder(wanted))})
        counts = own.frame.groupBy(F.input_file_name()).agg(F.count("*"), *(F.count(column(name)) for name in names))
        for file, _, *found in sorted(counts.collect()):
            for name, count in zip(names, found, strict=True):
                if not count:
                    files.setdefault(name, []).append(unquote(file).removeprefix("file://"))
    return [lacking(request.key, name, own) for name, own in sorted(files.items())]


def digest(spark: SparkSession, sources: Iterable[Source], output: Folder | None = None) -> str | None:
    """Changes when any of the sources' files does. None if that cannot be known."""
    files = []
    for source in sources:
        if source.path is None:
            return None
        try:
            with translated("data"):
                listing = list_files(spark, source, "data", output)
                with ThreadPoolExecutor(_REQUESTS) as pool:
                    infos = pool.map(lambda file: file.location.info(), listing.files)
                    found = {file.path: info for file, info in zip(listing.files, infos, strict=True)}
        except (InputError, OSError):
            return None
        if listing.table_format or not all(info.is_file for info in found.values()):
            return None
        files.append(found)
    return digest_of(files)
