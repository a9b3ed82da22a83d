"""Folders as Spark itself reaches them: with its connectors, its settings and its credentials."""

import io
import posixpath
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyarrow import fs
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkseq.config.data import as_given
from sparkseq.spark.cluster import is_connect
from sparkseq.storage import Folder, StorageError, absolute

_STORE = re.compile(r"^([^/]*://[^/]*)?(.*)", re.DOTALL)


def local(path: str) -> Folder | None:
    """Of a path as Spark spells it, if it is on this machine."""
    return None if "://" in path.removeprefix("file://") else Folder(path.removeprefix("file://"))


def for_arrow(path: str) -> str:
    """Spark takes a URI's path as it is, and Arrow decodes it."""
    scheme, _, rest = path.partition("://")
    host, slash, own = rest.partition("/")
    return f"{scheme}://{host}{slash}{quote(own)}"


def qualified(spark: SparkSession, path: str | Path) -> str:
    """As a URI. A plain path lies on the default file system, but `~` is the driver's own home."""
    spelled = absolute(path)
    given = as_given(path)
    if "://" in spelled:
        return spelled
    if given.startswith("~") or not (start := home(spark)):
        return f"file://{spelled}"
    store, folder = split(start)
    return store + posixpath.normpath(posixpath.join(folder or "/", given))


def home(spark: SparkSession) -> str | None:
    """The URI at which a relative path starts, unless the default file system is the local one."""
    if is_connect(spark):
        start = _home_of_server(spark)
    else:
        systems = spark._jvm.org.apache.hadoop.fs.FileSystem  # type: ignore[union-attr]
        system = systems.get(spark._jsparkSession.sessionState().newHadoopConf())
        start = system.makeQualified(system.getWorkingDirectory()).toString()
    return None if start.startswith("file:") else absolute(start)


@lru_cache(maxsize=1)
def _home_of_server(spark: SparkSession) -> str:
    """A Connect server tells it only in the error for a path that does not exist."""
    name = uuid.uuid4().hex
    try:
        spark.read.format("binaryFile").load(name).inputFiles()
    except AnalysisException as error:
        if found := re.search(rf"(\w+:/\S*){name}", str(error)):
            return found[1]
    return "file:/"


def split(path: str) -> tuple[str, str]:
    """The store, and the path in it."""
    found = _STORE.match(path)
    assert found
    return found[1] or "", found[2]


def reach(spark: SparkSession, path: str, options: Mapping[str, Any]) -> Folder:
    """A Connect client has no JVM, so there Arrow must do."""
    if folder := local(path):
        return folder
    if is_connect(spark):
        return Folder(for_arrow(path))
    settings = spark._jsparkSession.sessionState().newHadoopConf()
    for key, value in options.items():
        settings.set(key, str(value))
    apache = spark._jvm.org.apache  # type: ignore[union-attr]
    to_path = apache.hadoop.fs.Path
    read_bytes = apache.commons.io.IOUtils.toByteArray
    return HadoopFolder(path, to_path(path).getFileSystem(settings), to_path, read_bytes)


@dataclass(frozen=True, repr=False)
class HadoopFolder(Folder):
    """For the driver alone."""

    system: Any = field(compare=False)
    to_path: Any = field(compare=False)
    read_bytes: Any = field(compare=False)

    def _beside(self, uri: str) -> Folder:
        return replace(self, uri=uri)

    @contextmanager
    def _path(self, name: str = "") -> Iterator[Any]:
        where = self / name if name else self
        try:
            yield self.to_path(where.uri if where.name else f"{where.uri}/")
        except Py4JJavaError as error:
            cause = error.java_exception.toString()
            if "FileNotFoundException" in cause:
                raise FileNotFoundError(str(where)) from None
            raise StorageError(f"{where} cannot be reached: {cause}") from None

    def info(self, name: str = "") -> fs.FileInfo:
        uri = (self / name).uri if name else self.uri
        try:
            with self._path(name) as path:
                found = self.system.getFileStatus(path)
        except FileNotFoundError:
            return fs.FileInfo(uri, fs.FileType.NotFound)
        if found.isDirectory():
            return fs.FileInfo(uri, fs.FileType.Directory)
        return fs.FileInfo(uri, fs.FileType.File, size=found.getLen(), mtime_ns=found.getModificationTime() * 10**6)

    def names(self) -> list[str]:
        if not self.has():
            return []
        with self._path() as path:
            return sorted(entry.getPath().getName() for entry in self.system.listStatus(path))

    def sizes(self) -> dict[str, int]:
        sizes = {}
        for name in self.names():
            if (found := self.info(name)).is_file:
                sizes[name] = found.size
            else:
                sizes |= {f"{name}/{inner}": size for inner, size in (self / name).sizes().items()}
        return sizes

    def open(self, name: str = "") -> pa.NativeFile:
        with self._path(name) as path:
            return pa.PythonFile(_Stream(self.system.open(path), self.info(name).size, self.read_bytes), "r")

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, content: bytes | pa.Buffer, durable: bool = True) -> None:
        with self._path(name) as path:
            stream = self.system.create(path, True)
            stream.write(bytes(content))
            stream.close()

    def move(self, name: str, to: Folder) -> None:
        with self._path(name) as path:
            target = self.to_path((to / name).uri)
            self.system.mkdirs(target.getParent())
            if not self.system.rename(path, target):
                raise StorageError(f"{self}/{name} could not be moved to {to}.")

    def remove(self, name: str) -> None:
        where = self / name if name else self
        if where.info().is_file or (where.has() and not where.names()):
            with self._path(name) as path:
                self.system.delete(path, False)

    def remove_tree(self) -> None:
        with self._path() as path:
            self.system.delete(path, True)


class _Stream(io.RawIOBase):
    def __init__(self, stream: Any, size: int, read_bytes: Any) -> None:
        self._stream = stream
        self._size = size
        self._position = 0
        self._read_bytes = read_bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        self._stream.seek(self._position)
        content = self._read_bytes(self._stream, min(len(buffer), self._size - self._position))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        if not self.closed:
            self._stream.close()
        super().close()
