"""Where predictions go, and the proof that what is there already is predictions too.

The proof is a record of the files: `_sparkseq.json` in a folder of parts, or `.NAME.sparkseq` beside a single file.
Predictions with no record, as the first release wrote them, must show it by their names and their columns.
"""

import csv
import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkseq import ownership
from sparkseq.errors import InputError
from sparkseq.files import headers
from sparkseq.files.extensions import TEXT, format_of
from sparkseq.files.file import listed
from sparkseq.files.footers import read_footer
from sparkseq.formats import Format
from sparkseq.storage import DRAFT, Folder

RECORD = "_sparkseq.json"
SUFFIX = ".sparkseq"
FORMAT = Format("record of predictions", RECORD, version=1)

DONE = "_SUCCESS"
SPARK_PART = re.compile(r"part-\d{5,}-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[-.]c\d{3}(\.\w+)+")
_CHECKSUM = re.compile(r"\.(.+)\.crc")
_CLASSIFIED = ("probability", "probabilities")
_ADDED = (_CLASSIFIED, (*_CLASSIFIED, "positive_probability"), ("top_k",), ("top_k", "surprise"), ("surprise",), ())
"""What a task adds after `prediction`."""
_LONGEST_RECORD = 1 << 24


@dataclass(frozen=True)
class Columns:
    """Of the predictions that are about to be written."""

    given: Sequence[str]
    """All of the table that they are for."""
    added: Sequence[str]

    def could_have_been(self, found: Sequence[str]) -> bool:
        """Whether these are columns of the same table, followed by a model's."""
        found = [name.removeprefix("'") for name in found]  # It kept a spreadsheet from running the name.
        for tail in self._tails(found):
            kept = found[: -len(tail)]
            if found[len(kept) :] == tail and set(kept) <= {name.removeprefix("'") for name in self.given}:
                return True
        return False

    def _tails(self, found: Sequence[str]) -> Iterable[list[str]]:
        """Many a table ends in `prediction`, so that alone counts only for a model that adds no more."""
        for name in found:
            if name.endswith("prediction"):
                prefix = name.removesuffix("prediction")
                for rest in [*_ADDED, *((*own, "embedding") for own in _ADDED)]:
                    if rest or list(self.added) == [name]:
                        yield [name, *(prefix + own for own in rest)]


@dataclass(frozen=True)
class Output:
    location: Folder
    is_one_file: bool

    def check_is_not_read(self, sources: Iterable[Folder], files: Iterable[Folder] = ()) -> None:
        """`sources` may not hold it either, or the next run would read it."""
        overlaps = [own for own in sources if own.holds(self.location) or self.location.holds(own)]
        if self.location.has():
            overlaps += [file for file in files if self.location.holds(file)]
        if overlaps:
            raise InputError(
                f"the output {self.location} overlaps {overlaps[0]}, which is being read.\nChoose another."
            )

    def check_is_vacant(self) -> None:
        if self.location.info().is_file or not all(name.startswith(".") for name in self._entries()):
            raise InputError(f"the output {self.location} already exists.\nChoose another, or pass --overwrite.")

    def replaceable(self, columns: Columns) -> list[str]:
        """The files that may go, where "" is the output itself. Raises if anything else would have to."""
        if self.location.info().is_file:
            if not self._is_own_file(columns):
                raise self._refusal("is a file that sparkseq did not write, or that has changed since")
            return [""]
        own = self._own_parts(columns)
        entries = self._entries()
        # Readers pass over hidden names, so these can stay beside new parts.
        others = [name for name in entries if name not in own and (self.is_one_file or name[0] not in "._")]
        others += [name for name in (RECORD, DONE) if name in entries and name not in {*own, *others}]
        if others:
            raise self._refusal(f"holds files that sparkseq cannot show to be its predictions: {listed(others)}")
        return sorted(own)

    def replace(self, old: list[str], staged: Folder) -> None:
        """With the whole files in `staged`. The record lists the old and the new meanwhile, in case of a crash."""
        if self.is_one_file:
            (name,) = staged.sizes()
            new = _sha256(staged / name)
            checksums = [new]
            if old == [""]:
                checksums.append(_sha256(self.location))
            self._write_sidecar(checksums)
            for own in filter(None, old):
                self.location.remove(own)
            if not self.location.info().is_file:
                self.location.remove("")
            staged.move(name, self.location.parent)
            self._write_sidecar([new])
            return
        if old == [""]:
            self.location.remove("")
            self.location.parent.remove(self._sidecar)
        sizes = staged.sizes()
        meanwhile = {name: self.location.info(name).size for name in old if name not in ("", RECORD)}
        FORMAT.write(self.location, {"files": meanwhile | sizes})
        ownership.swap(self.location, meanwhile, staged, last=DONE)
        FORMAT.write(self.location, {"files": sizes})

    @property
    def staging(self) -> Folder:
        """Where a scratch folder is on the same disk, and may be written."""
        return self.location.parent if self.is_one_file or self.location.info().is_file else self.location

    @property
    def _sidecar(self) -> str:
        return sidecar_of(self.location.name)

    def _write_sidecar(self, sums: list[str]) -> None:
        self.location.parent.write_json(self._sidecar, FORMAT.stamp({"checksums": sums}))

    def _entries(self) -> list[str]:
        names = self.location.names()
        return [name for name in names if not (ownership.SCRATCH.fullmatch(name) or DRAFT.fullmatch(name))]

    def _is_own_file(self, columns: Columns) -> bool:
        if record := _record(self.location.parent, self._sidecar):
            return _sha256(self.location) in record["checksums"]
        return format_of(self.location.name) in TEXT and _looks_like_predictions(self.location, columns)

    def _own_parts(self, columns: Columns) -> set[str]:
        entries = self._entries()
        if record := _record(self.location, RECORD):
            sizes = record["files"]
            own = {
                RECORD,
                *(name for name in entries if name in sizes and self.location.info(name).size == sizes[name]),
            }
        else:
            parts = filter(SPARK_PART.fullmatch, entries)
            own = {name for name in parts if _looks_like_predictions(self.location / name, columns)}
            if DONE in entries and not self.location.info(DONE).size:
                own.add(DONE)
        return own | {name for name in entries if (found := _CHECKSUM.fullmatch(name)) and found[1] in own}

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"the output {self.location} {problem}.\nChoose another, or delete it yourself.")


def sidecar_of(name: str) -> str:
    return f".{name}{SUFFIX}"


def _record(folder: Folder, name: str) -> dict[str, Any] | None:
    return FORMAT.check(folder.read_json(name), f"{folder}/{name}") if folder.has(name) else None


def _looks_like_predictions(file: Folder, columns: Columns) -> bool:
    """Whether a file has the columns of predictions, or nothing that could be lost."""
    kind = format_of(file.name)
    try:
        if kind not in TEXT:
            return columns.could_have_been(read_footer(file, str(kind)).schema.names)
        lines = headers.head(file, size=_LONGEST_RECORD)
        if not lines:
            return True
        if kind == "jsonl":
            return columns.could_have_been(list(json.loads(lines[0]).keys()))
        return columns.could_have_been(next(csv.reader(lines, delimiter="\t" if kind == "tsv" else ",")))
    except (OSError, ValueError, AttributeError, csv.Error, pa.ArrowException):
        return False


def _sha256(file: Folder) -> str:
    digest = hashlib.sha256()
    with file.open() as content:
        while block := content.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
