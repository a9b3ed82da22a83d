"""Copies of a store's shards on the worker's own disk, fetched in large reads while it trains.

A copy is a file with no name, so the system frees it when the process ends, however it ends. Every epoch reads the
blocks in a new order, so no shard is worth more than another, and the first that fit are the ones that stay.
"""

import math
import os
import shutil
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa

from sparkseq.dataset.manifest import Shard
from sparkseq.dataset.shards import UNREADABLE, open_shard
from sparkseq.errors import InputError
from sparkseq.storage import Folder

VARIABLE = "SPARKSEQ_CACHE_MB"
_DEFAULT_MB = 2048
_SPARE_BYTES = 2 << 30
"""Of the disk, left free for Spark."""
_READ_BYTES = 8 << 20
_THREADS = 4
_EPOCHS = 8
"""A rank copies no more than it would read in this many epochs, which matters where it has many peers."""


class ShardCache:
    def __init__(self, folder: Folder, shards: list[Shard], ranks: int) -> None:
        self._folder = folder
        self._room = _budget()
        self._lock = threading.Lock()
        wanted = math.ceil(len(shards) * _EPOCHS / ranks) if self._room and not folder.is_local else 0
        self._shards = shards[:wanted]
        self._is_full = False
        self._fetches: dict[str, Future[None]] = {}
        self.copies: dict[str, pa.ipc.RecordBatchFileReader] = {}
        """By the shard's file, once they are whole."""

    def fill(self) -> list[Future[None]]:
        """Begin to fetch what is missing, and do not wait. What has failed before is tried again."""
        pool = ThreadPoolExecutor(_THREADS, "sparkseq-cache")
        for shard in self._shards:
            is_idle = shard.file not in self._fetches or self._fetches[shard.file].done()
            if is_idle and not self._is_full and shard.file not in self.copies:
                self._fetches[shard.file] = pool.submit(self._fetch, shard)
        pool.shutdown(wait=False)
        return list(self._fetches.values())

    def _fetch(self, shard: Shard) -> None:
        """It may fail in silence: the blocks are then read from the store, which says what is wrong with them."""
        if self._is_full:
            return
        taken = 0
        with suppress(*UNREADABLE), self._folder.open(shard.file) as source, tempfile.TemporaryFile() as copy:
            if taken := self._take(source.size()):
                while piece := source.read_buffer(_READ_BYTES):
                    copy.write(piece)
                copy.flush()
                self.copies[shard.file] = open_shard(pa.OSFile(f"/dev/fd/{copy.fileno()}"), shard)
                return
        with self._lock:
            self._room += taken

    def _take(self, size: int) -> int:
        """That many bytes of the budget, or none."""
        with self._lock:
            self._is_full |= size > min(self._room, shutil.disk_usage(tempfile.gettempdir()).free - _SPARE_BYTES)
            if self._is_full:
                return 0
            self._room -= size
            return size


def _budget() -> int:
    given = os.environ.get(VARIABLE) or str(_DEFAULT_MB)
    if not given.isdecimal():
        raise InputError(f'{VARIABLE} is "{given}".\nSet it to a whole number of megabytes, or to 0 for no cache.')
    return int(given) << 20
