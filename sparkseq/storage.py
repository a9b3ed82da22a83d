"""Folders on any file system that Arrow reaches."""

import errno
import json
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from sparkseq import stores
from sparkseq.credentials import scrubbed
from sparkseq.errors import InputError, SparkseqError, TransientError

DRAFT = re.compile(r"(?P<name>.+)\.[0-9a-f]{32}\.part")
"""The name of a file that is being written, or was when its writer died."""

_URI = re.compile(r"(?P<store>.*?://[^/?]*)(?P<path>.*?)/*(?P<query>\?[\w.-]+=.*)?", re.DOTALL)
_SHORT_URI = re.compile(r"^([a-zA-Z][a-zA-Z0-9+.-]+):/(?!/)")
"""Hadoop writes a URI that has no host with one slash, as in `dbfs:/events`."""


class StorageError(TransientError, OSError):
    """A store that did not answer, or refused."""


def _parts(uri: str) -> tuple[str, str, str]:
    """The store, the path in it, and the options for reaching it. A local path has only the second."""
    found = _URI.fullmatch(uri)
    return (found["store"], found["path"], found["query"] or "") if found else ("", uri, "")


def absolute(path: str | Path) -> str:
    """A spelling of `path` that means the same in every working directory, so on every executor."""
    spelled = re.sub(r"(?i)^file://(localhost)?/", "file:///", _SHORT_URI.sub(r"\1:///", str(path)))
    return "".join(_parts(spelled)) if "://" in spelled else str(Path(path).expanduser().absolute())


@dataclass(frozen=True, repr=False)
class Folder:
    """A folder, named by an absolute path or a URI. Only `uri` has that URI's credentials; its text does not.

    A local file appears whole or not at all, by a rename, a durable one on Azure by a copy, and an object on S3 or GCS
    by itself. On HDFS a file can be seen half written, which the formats' checksums show.
    """

    uri: str

    @classmethod
    def at(cls, path: str | Path) -> Self:
        return cls(absolute(path))

    def __truediv__(self, name: str) -> "Folder":
        store, path, query = _parts(self.uri)
        return self._beside(f"{store}{path.rstrip('/')}/{name}{query}")

    def _beside(self, uri: str) -> "Folder":
        """Another folder of the same store."""
        return Folder(uri)

    def __repr__(self) -> str:
        return "".join(_parts(scrubbed(self.uri))[:2])

    @property
    def parent(self) -> "Folder":
        store, path, query = _parts(self.uri)
        return self._beside(f"{store}{path.rpartition('/')[0]}{query}" or "/")

    @property
    def name(self) -> str:
        return _parts(self.uri)[1].rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return _parts(self.uri)[0] in ("", "file://")

    @property
    def _is_on_disk(self) -> bool:
        """Local, or a store that is mounted."""
        return stores.on_disk(*_parts(self.uri)[:2]) is not None

    @property
    def real(self) -> str:
        """One spelling for all the ways to name it: with no link, no `..`, no login and no `file://`."""
        store, path, _ = _parts(scrubbed(self.uri))
        if (local := stores.on_disk(store, unquote(path) if store else path)) is not None:
            return os.path.realpath(local)
        return stores.canonical(store) + posixpath.normpath("/" + path.lstrip("/"))

    def holds(self, other: "Folder") -> bool:
        """Whether `other` is this folder, or lies in it."""
        return f"{other.real}/".startswith(self.real.rstrip("/") + "/")

    @contextmanager
    def _at(self, name: str = "") -> Iterator[tuple[fs.FileSystem, str]]:
        """A file's system and path, with a failure to reach it explained."""
        where = self / name if name else self
        store, path, query = _parts(where.uri)
        try:
            yield stores.locate(store, unquote(path) if store else path, query)
        except StorageError:
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise SparkseqError(
                    f"the disk is full, so {where} was not written.\n"
                    "What was there before is whole. Make room, and run the command again."
                ) from None
            if isinstance(error, FileNotFoundError) or (
                self._is_on_disk and error.errno not in (errno.EIO, errno.ESTALE)
            ):
                raise
            raise StorageError(f"{where} cannot be reached: {error}") from None
        except pa.ArrowInvalid as error:
            raise InputError(f"Arrow cannot open {where}: {error}") from None
        except pa.ArrowException as error:  # On Azure its text has the address, with any SAS token.
            raise StorageError(f"{where} cannot be reached: {error}") from None

    def info(self, name: str = "") -> fs.FileInfo:
        with self._at(name) as (system, path):
            return stores.info(system, path)

    def has(self, name: str = "") -> bool:
        return self.info(name).type != fs.FileType.NotFound

    def names(self) -> list[str]:
        with self._at() as (system, path):
            if self._is_on_disk:  # Arrow also looks at each entry, and fails if one has just gone.
                return sorted(entry.name for entry in Path(path).iterdir()) if Path(path).exists() else []
            return sorted(stores.names(system, path))

    def sizes(self) -> dict[str, int]:
        """Of every file at any depth, by its path from here. A link is not followed."""
        with self._at() as (system, path):
            if self._is_on_disk:
                found = (file for file in Path(path).rglob("*") if file.is_symlink() or not file.is_dir())
                return {str(file.relative_to(path)): file.lstat().st_size for file in found}
            entries = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
            return {entry.path.removeprefix(f"{path}/"): entry.size for entry in entries if entry.is_file}

    def open(self, name: str = "") -> pa.NativeFile:
        with self._at(name) as (system, path):
            return system.open_input_file(path)

    def read(self, name: str) -> bytes:
        with self._at(name) as (system, path):
            return stores.read(system, path)

    def write(self, name: str, content: bytes | pa.Buffer, durable: bool = True) -> None:
        """A `durable` file survives a loss of power."""
        with self._at(name) as (system, path):
            if self._is_on_disk:
                _replace(Path(path), content, durable)
                return
            # On Azure, Arrow empties a file before it writes it.
            first = _draft_of(path) if durable and system.type_name == "abfs" else path
            with system.open_output_stream(first, compression=None) as file:
                file.write(content)
            if first != path:
                stores.move(system, first, path)

    def move(self, name: str, to: "Folder") -> None:
        """A file, into another folder of the same store."""
        with self._at(name) as (system, path), to._at(name) as (_, target):
            stores.move(system, path, target)

    def remove(self, name: str) -> None:
        """A file, or a local folder that is empty. `ownership` says which may go."""
        kind = self.info(name).type
        with self._at(name) as (system, path):
            if kind == fs.FileType.File:
                system.delete_file(path)
            elif kind == fs.FileType.Directory and self._is_on_disk:
                with suppress(OSError):
                    Path(path).rmdir()

    def remove_tree(self) -> None:
        """Only for a scratch folder."""
        if self.info().type == fs.FileType.Directory:
            with self._at() as (system, path):
                stores.remove_tree(system, path)

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise InputError(f"{self}/{name} is damaged: {error}") from None

    def write_json(self, name: str, content: Any, durable: bool = True) -> None:
        self.write(name, json.dumps(content, indent=1, allow_nan=False).encode() + b"\n", durable)


def _draft_of(path: str | Path) -> str:
    return f"{path}.{uuid.uuid4().hex}.part"


def _replace(path: Path, content: bytes | pa.Buffer, durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(_draft_of(path))
    try:
        with draft.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True, repr=False)
class InMemoryFolder(Folder):
    """A folder's files in memory, to be read after the folder has gone, or where it cannot be reached."""

    files: dict[str, bytes]

    @classmethod
    def copy_of(cls, folder: Folder) -> Self:
        return cls(str(folder), {name: folder.read(name) for name in folder.names() if folder.info(name).is_file})

    def has(self, name: str = "") -> bool:
        return not name or name in self.files

    def names(self) -> list[str]:
        return sorted(self.files)

    def open(self, name: str = "") -> pa.NativeFile:
        if name not in self.files:
            raise FileNotFoundError(f"{self}/{name}")
        return pa.BufferReader(self.files[name])

    def read(self, name: str) -> bytes:
        return self.open(name).read()
