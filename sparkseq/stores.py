"""Reaching a store through Arrow: Hadoop's spellings of it, and where Arrow's clients differ from each other."""

import posixpath
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from sparkseq.errors import InputError

DBFS = "/dbfs"
VOLUMES = "/Volumes"
"""Where Databricks mounts what Spark calls `dbfs:/` and `dbfs:/Volumes`."""

_AZURE = re.compile(r"(?:abfs|wasb)s?://(?P<container>[^@:]+)@(?P<account>\w+)\.(?:dfs|blob)\.(?P<cloud>[\w.-]+)")
_AZURE_CLOUD = "core.windows.net"
_AZURE_FORM = f"abfss://CONTAINER@ACCOUNT.dfs.{_AZURE_CLOUD}/PATH"
_FORMS = f"Write s3://BUCKET/PATH, gs://BUCKET/PATH, {_AZURE_FORM}, hdfs:///PATH, or a path that all hosts mount."
_LIBHDFS = "Set JAVA_HOME, HADOOP_HOME and CLASSPATH=$(hadoop classpath --glob), on the driver and the executors."
_GCS_RETRY_SECONDS = 30
"""Google's client would try for 15 minutes, in silence, even where it has found no credentials."""


def canonical(store: str) -> str:
    """One spelling for a store's `scheme://host`, whichever of Hadoop's connectors it names."""
    store = store.lower()
    if found := _AZURE.fullmatch(store):
        return "abfss://{container}@{account}.dfs.{cloud}".format_map(found.groupdict())
    return re.sub("^gc?s://(anonymous@)?", "gs://", re.sub("^s3[an]:", "s3:", store))


def on_disk(store: str, path: str) -> str | None:
    """The path on this machine, if the store is its disk or is mounted there."""
    if store == "dbfs://":
        return VOLUMES + path.removeprefix("/Volumes") if f"{path}/".startswith("/Volumes/") else DBFS + path
    return path if store in ("", "file://") else None


def locate(store: str, path: str, query: str) -> tuple[fs.FileSystem, str]:
    """The file system, and what it calls `path`."""
    if (local := on_disk(store, path)) is not None:
        mount = VOLUMES if local.startswith(VOLUMES) else DBFS
        if store == "dbfs://" and not Path(mount).is_dir():
            raise InputError(f"dbfs:{path} is opened as {local}, and this machine has no {mount}.\n{_FORMS}")
        return fs.LocalFileSystem(), local
    system, prefix = _connect(store, query)
    if system.type_name != "abfs":
        return system, prefix + path
    path = (prefix + path).lstrip("/")
    _sign_in(store, query, path.partition("/")[0])
    return system, path


@lru_cache(maxsize=32)
def _connect(store: str, query: str) -> tuple[fs.FileSystem, str]:
    """The file system, and the prefix of its paths."""
    scheme = store.partition(":")[0].lower()
    try:
        if store in ("hdfs://", "viewfs://") and not query:
            # Hadoop takes `hdfs:///` for its default cluster. Arrow would hand it `hdfs://`, which is no URI.
            return fs.HadoopFileSystem(f"{store}/", 0), ""
        system, prefix = fs.FileSystem.from_uri(_for_arrow(scheme, store, query))
    except (pa.ArrowException, OSError, ImportError) as error:
        if "parse URI" in str(error):  # Its message has a part of the URI, which may be a part of a password.
            raise InputError(f"a {scheme}:// URI is not valid.\nPercent-encode any password in it.") from None
        if "Unrecognized filesystem" in str(error):
            raise InputError(f"sparkseq opens this path with Arrow, which has no {scheme}://.\n{_FORMS}") from None
        hint = _LIBHDFS if scheme in ("hdfs", "viewfs") else _FORMS
        raise InputError(f"Arrow cannot open {store}: {error}\n{hint}") from None
    return system, prefix.rstrip("/")


def _for_arrow(scheme: str, store: str, query: str) -> str:
    """With our defaults for the options that the query does not give."""
    host = store.partition("://")[2]
    defaults = {}
    if not host:
        raise InputError(f"this {scheme}:// URI names no bucket or host.\n{_FORMS}")
    if scheme in ("s3a", "s3n"):
        store = f"s3://{host}"
    elif scheme in ("gs", "gcs"):
        defaults = {"retry_limit_seconds": str(_GCS_RETRY_SECONDS)}
    elif found := _AZURE.fullmatch(store.lower()):
        # Arrow finds the container before the @ only with this very domain.
        store = f"abfss://{found['container']}@{found['account']}.dfs.{_AZURE_CLOUD}"
        if found["cloud"] != _AZURE_CLOUD:
            defaults = {f"{api}_storage_authority": f".{api}.{found['cloud']}" for api in ("blob", "dfs")}
    elif scheme in ("wasb", "wasbs") or (scheme in ("abfs", "abfss") and ":" in host.rpartition("@")[0]):
        raise InputError(
            f"this {scheme}:// URI cannot be opened.\nWrite {_AZURE_FORM}, with any SAS token as its query."
        )
    options = [f"{name}={value}" for name, value in defaults.items() if f"{name}=" not in query]
    return f"{store}/?{'&'.join(filter(None, [query[1:], *options]))}".removesuffix("?")


@lru_cache(maxsize=32)
def _sign_in(store: str, query: str, container: str) -> None:
    """Where it finds no credentials, Arrow's Azure client aborts the process in most calls, but raises in this one."""
    try:
        with suppress(OSError):  # It has signed in, though perhaps only for another path.
            _connect(store, query)[0].get_file_info(f"{container}/any")
    except pa.ArrowException as error:
        raise InputError(
            f"Arrow cannot sign in to {store}: {error}\nSet AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET "
            "on the driver and the executors, give them a managed identity, or end the URI with a SAS token."
        ) from None


def info(system: fs.FileSystem, path: str) -> fs.FileInfo:
    """On Azure, Arrow overlooks the folder `data` where a `data-old` sorts before it."""
    found = system.get_file_info(path)
    if system.type_name == "abfs" and found.type == fs.FileType.NotFound and names(system, path):
        return fs.FileInfo(path, fs.FileType.Directory)
    return found


def names(system: fs.FileSystem, path: str) -> set[str]:
    """On GCS, Arrow omits a folder that no object marks, so there the names come from the files at every depth."""
    selector = fs.FileSelector(path, allow_not_found=True, recursive=system.type_name == "gcs")
    if not selector.recursive:
        return {entry.base_name for entry in system.get_file_info(selector)}
    return {entry.path.removeprefix(f"{path}/").partition("/")[0] for entry in system.get_file_info(selector)}


def read(system: fs.FileSystem, path: str) -> bytes:
    """On GCS, a file that is opened for seeking and then rewritten, as a lease is, would seem to have gone.

    On Azure, such a file is emptied first, and to read it then is no failure of the store.
    """
    is_gcs = system.type_name == "gcs"
    file = system.open_input_stream(path, compression=None) if is_gcs else system.open_input_file(path)
    with file:
        try:
            return file.read()
        except OSError as error:
            if system.type_name == "abfs" and "[InvalidRange]" in str(error):
                return b""
            raise


def move(system: fs.FileSystem, path: str, target: str) -> None:
    if system.type_name == "abfs":  # Blob Storage has no rename.
        system.copy_file(path, target)
        system.delete_file(path)
        return
    if system.type_name in ("local", "hdfs"):
        system.create_dir(posixpath.dirname(target))
    system.move(path, target)


def remove_tree(system: fs.FileSystem, path: str) -> None:
    """On GCS, Arrow deletes the files and then fails over a marker that the folder never had."""
    with suppress(FileNotFoundError):
        system.delete_dir(path)
