"""The first lines of a text file, and the header among them."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import pyarrow as pa

from sparkseq.examples.names import Names
from sparkseq.storage import Folder

HEAD_LINES = 50
LONGEST_LINE = 100_000
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@dataclass(frozen=True)
class Header:
    fields: tuple[str, ...]
    separator: str
    line: int
    """Among those that are not empty. Any before it are a title."""


def head(file: Folder, encoding: str = "utf-8", size: int = LONGEST_LINE) -> list[str]:
    """The first lines that are not empty, with their ends."""
    with file.open() as raw, pa.input_stream(raw, _COMPRESSIONS.get(PurePosixPath(file.name).suffix)) as content:
        return lines_of(content.read(size).decode(encoding, "replace").lstrip("\ufeff"))


def lines_of(text: str) -> list[str]:
    return [line for line in io.StringIO(text, newline="") if line.strip("\r\n")][:HEAD_LINES]


def find_header(lines: list[str], names: Sequence[str], separator: str, may_sniff: bool) -> Header:
    """The first line that has all the `names`, or else the one with most. A title may be one of them alone."""
    best = Header((), separator, 0)
    best_score = (-1, False)
    for number, line in enumerate(lines):
        separators = [separator]
        if may_sniff:
            with suppress(csv.Error):
                separators.append(csv.Sniffer().sniff(line, ",;\t|").delimiter)
        for tried in separators:
            fields = _fields(lines[number:], tried)
            found = count_matches(fields, names)
            score = found, sum(map(bool, fields)) > 1 and (number == 0 or found > 0)
            if score > best_score:
                best = Header(tuple(fields), tried, number)
                best_score = score
        if best_score == (len(names), True):
            break
    return best


def count_matches(columns: Sequence[str], names: Sequence[str]) -> int:
    """How many of the `names` are among the `columns`."""
    known = Names(columns)
    return sum(1 for name in names if known.matching(name))


def is_one_array(lines: list[str]) -> bool:
    """Of JSON that is one array over many lines. Read that way, JSON Lines would lose all lines but the first."""
    return bool(lines) and lines[0].strip().startswith("[") and lines[0].strip().endswith(("[", "{", ","))


def _fields(lines: list[str], separator: str) -> list[str]:
    with suppress(csv.Error, TypeError):  # Python, unlike Spark, takes no separator of several characters.
        record = next(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        return [field.strip() for field in record]
    return lines[0].rstrip().split(separator)
