"""Folders on any file system that Arrow reaches, and the versioned JSON that describes them."""

import json
import uuid
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from pyarrow import fs

from sparkseq.errors import InputError


def absolute(path: str | Path) -> str:
    """A spelling of `path` that means the same in every working directory, so on every executor."""
    return str(path).rstrip("/") if "://" in str(path) else str(Path(path).expanduser().absolute())


@dataclass(frozen=True)
class Folder:
    """A folder, named by an absolute path or a URI. A file in it appears whole or not at all."""

    uri: str

    @classmethod
    def at(cls, path: str | Path) -> Self:
        return cls(absolute(path))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        if "://" not in self.uri:
            return fs.LocalFileSystem(), self.uri
        try:
            return fs.FileSystem.from_uri(self.uri)
        except pa.ArrowInvalid as error:
            raise InputError(f"Arrow cannot open {self}: {error}") from None

    def _locate(self, name: str) -> tuple[fs.FileSystem, str]:
        system, root = self._root
        return system, f"{root}/{name}" if name else root

    def info(self, name: str = "") -> fs.FileInfo:
        system, path = self._locate(name)
        return system.get_file_info(path)

    def has(self, name: str = "") -> bool:
        return self.info(name).type != fs.FileType.NotFound

    def names(self) -> list[str]:
        system, path = self._root
        return sorted(e.base_name for e in system.get_file_info(fs.FileSelector(path, allow_not_found=True)))

    def open(self, name: str = "") -> pa.NativeFile:
        system, path = self._locate(name)
        return system.open_input_file(path)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        system, path = self._locate(name)
        # An object store has no folders to make, and shows an upload only once it is complete.
        renames = system.type_name in ("local", "hdfs")
        draft = f"{path}.{uuid.uuid4().hex}.part" if renames else path
        if renames:
            system.create_dir(path.rpartition("/")[0])
        with system.open_output_stream(draft, compression=None) as file:
            file.write(content)
        if renames:
            system.move(draft, path)

    def remove(self, name: str) -> None:
        system, path = self._locate(name)
        kind = self.info(name).type
        if kind == fs.FileType.Directory:
            system.delete_dir(path)
        elif kind != fs.FileType.NotFound:
            system.delete_file(path)

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read(name))
        except ValueError as error:
            raise InputError(f"{self}/{name} is damaged: {error}") from None

    def write_json(self, name: str, content: Any) -> None:
        self.write(name, json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")


@dataclass(frozen=True)
class Held(Folder):
    """A folder's files in memory, to be read after the folder has gone, or where it cannot be reached."""

    files: dict[str, bytes] = field(repr=False)

    @classmethod
    def copy_of(cls, folder: Folder) -> Self:
        return cls(folder.uri, {name: folder.read(name) for name in folder.names() if folder.info(name).is_file})

    def has(self, name: str = "") -> bool:
        return not name or name in self.files

    def names(self) -> list[str]:
        return sorted(self.files)

    def open(self, name: str = "") -> pa.NativeFile:
        if name not in self.files:
            raise FileNotFoundError(f"{self}/{name}")
        return pa.BufferReader(self.files[name])


@dataclass(frozen=True)
class Format:
    """A kind of stored folder. Its JSON file names the format and the version, and is written last."""

    name: str
    file: str
    version: int

    def write(self, folder: Folder, content: dict[str, Any]) -> None:
        folder.write_json(self.file, self.stamp(content))

    def read(self, folder: Folder) -> dict[str, Any]:
        if not folder.has(self.file):
            reason = f"it has no {self.file}" if folder.has() else "it does not exist"
            raise InputError(f"{folder} is not a {self.name}: {reason}.")
        return self.check(folder.read_json(self.file), f"{folder}/{self.file}")

    def stamp(self, content: dict[str, Any]) -> dict[str, Any]:
        return {"format": self.name, "version": self.version} | content

    def check(self, stamped: Any, where: str) -> dict[str, Any]:
        """The content of a stamped document, if this release can read it."""
        if not isinstance(stamped, dict) or stamped.get("format") != self.name:
            raise InputError(f"{where} does not describe a {self.name}.")
        if stamped.get("version") != self.version:
            raise InputError(
                f"{where} has format version {stamped.get('version')}, and this release reads version "
                f"{self.version}.\nUpgrade sparkseq to open it."
            )
        return {key: value for key, value in stamped.items() if key not in ("format", "version")}
