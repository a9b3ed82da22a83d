"""A source's files, sorted into parts that can each be read in one way. Every file is in a part, or is named."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

import pyarrow as pa

from sparkseq.config.data import Source
from sparkseq.errors import InputError
from sparkseq.examples.names import Names
from sparkseq.files import headers
from sparkseq.files.extensions import ARCHIVES, FORMATS, TEXT, format_of
from sparkseq.files.file import File, listed
from sparkseq.files.folder_scan import THREADS
from sparkseq.files.footers import Footer, read_footer
from sparkseq.storage import StorageError


@dataclass(frozen=True)
class Part:
    """Files of one schema or header, under like folders."""

    kind: str
    files: list[File]
    footers: list[Footer]
    """Of a format that has them, where the driver reaches the files."""


@dataclass(frozen=True)
class _FileProbe:
    """What a file's start or footer shows."""

    shape: Hashable = None
    """Equal for files that read alike. None where the driver cannot tell."""
    columns: Sequence[str] = ()
    footer: Footer | None = None
    is_blank: bool = False
    damage: str | None = None


def sort_into_parts(files: list[File], source: Source, names: list[str], key: str) -> tuple[list[Part], list[str]]:
    """With a warning for the files that are in none. `names` are the columns that the job reads."""
    kind = _format(files, source, key)
    with ThreadPoolExecutor(THREADS) as threads:
        probes = dict(zip(files, threads.map(partial(_probe, kind, source, names), files), strict=True))
    blank = [file for file, probe in probes.items() if probe.is_blank]
    probes = {file: probe for file, probe in probes.items() if not probe.is_blank}
    if not probes:
        raise InputError(f"{key}: {source} is empty.")
    with_rows = {file: probe for file, probe in probes.items() if not (probe.footer and probe.footer.is_empty)}
    if any(not probe.damage for probe in with_rows.values()):
        probes = with_rows

    foreign = _foreign_files(probes, kind, source, names, key)
    alike = defaultdict(list)
    for file in sorted(probes.keys() - set(foreign), key=lambda own: own.path):
        unfound = tuple(item for item in file.partition.items() if item[0] not in file.layout[1])
        alike[probes[file].shape, file.layout, unfound].append(file)
    parts = [Part(kind, own, [footer for file in own if (footer := probes[file].footer)]) for own in alike.values()]

    warnings = []
    if foreign:
        warnings.append(f"{key}: these are not {kind} files of this table, and were not read: {listed(foreign)}.")
    if blank and kind not in TEXT:
        warnings.append(f"{key}: these have no bytes, perhaps since their writer failed: {listed(blank)}.")
    return parts, warnings


def _format(files: list[File], source: Source, key: str) -> str:
    for file in files:
        if PurePosixPath(file.path).suffix.lower() in ARCHIVES:
            raise InputError(f"{key}: Spark cannot unpack {file}.\nUnpack it first, or pack it with gzip.")
    if source.format:
        return FORMATS[source.format]
    examples = {kind: file for file in reversed(files) if (kind := format_of(file.path))}
    if len(examples) > 1:
        raise InputError(
            f"{key}: {source} has files of several formats, such as {listed(list(examples.values()))}.\n"
            f"Choose one with a glob, as in {str(source).rstrip('/*')}/*.{min(examples)}."
        )
    if kind := next(iter(examples), format_of(str(source.path))):
        return kind
    if all(PurePosixPath(file.path).suffix for file in files):
        raise InputError(
            f"{key}: the extension of {files[0]} names no format that sparkseq reads.\n"
            "Write the source as {path: ..., format: ...}, with parquet, orc, csv, tsv, jsonl, feather or excel."
        )
    return "parquet"


def _probe(kind: str, source: Source, names: list[str], file: File) -> _FileProbe:
    try:
        if file.location.info().size == 0:
            return _FileProbe(is_blank=True)
        if kind in TEXT:
            return _probe_text(kind, source, names, file)
        if kind == "excel":
            return _FileProbe(shape=file, damage=None if source.format or format_of(file.path) else "it is no workbook")
        footer = read_footer(file.location, kind)
    except (InputError, StorageError, FileNotFoundError, LookupError):  # Spark may reach or decode what Python cannot.
        return _FileProbe()
    except (OSError, pa.ArrowException) as error:
        return _FileProbe(damage=str(error).splitlines()[0])
    shape = footer.needs_arrow, *((field.name, str(field.type)) for field in footer.schema)
    return _FileProbe(shape, footer.schema.names, footer)


def _probe_text(kind: str, source: Source, names: list[str], file: File) -> _FileProbe:
    options = source.options
    has_hadoop_codec = PurePosixPath(file.path).suffix in (".snappy", ".lz4", ".deflate")
    if has_hadoop_codec or str(options.get("header")).lower() == "false":
        return _FileProbe()
    lines = headers.head(file.location, str(options.get("encoding", "utf-8")))
    if not any(map(str.strip, lines)):
        return _FileProbe(is_blank=True)
    if kind == "jsonl":
        is_json = lines[0].lstrip().startswith(("{", "[")) or source.format or format_of(file.path)
        return _FileProbe(headers.is_one_array(lines), damage=None if is_json else "it is no JSON")
    header = headers.find_header(lines, names, *separator_of(kind, source))
    return _FileProbe((header.fields, header.separator, header.line > 0, lines[0].endswith("\r\n")), header.fields)


def separator_of(kind: str, source: Source) -> tuple[str, bool]:
    """With whether the file may show another."""
    given = source.options.get("sep", source.options.get("delimiter"))
    return str(given or ("\t" if kind == "tsv" else ",")), given is None


def _foreign_files(probes: dict[File, _FileProbe], kind: str, source: Source, names: list[str], key: str) -> list[File]:
    """Files that are damaged, or share no column with the table. One that claims to be of its format is refused."""
    shapes = {probe.shape: probe.columns for probe in probes.values() if not probe.damage}
    main = max(shapes.values(), key=lambda columns: headers.count_matches(columns, names), default=())
    known = Names(list(filter(None, main)))
    unrelated = {shape for shape, own in shapes.items() if own and own != main and not any(map(known.matching, own))}
    foreign = [file for file, probe in probes.items() if probe.damage or probe.shape in unrelated]
    for file in foreign:
        if format_of(file.path) or len(foreign) == len(probes) or file.location.name.startswith("part-"):
            if damage := probes[file].damage:
                raise InputError(
                    f"{key}: {file} cannot be read as {kind}: {damage}\n"
                    "Check that the file is whole, and of the format that its extension or `format` says."
                )
            raise InputError(
                f"{key}: {file} has none of the columns of the other files in {source}.\n"
                "Give it their header, or leave it out with a glob."
            )
    return foreign
