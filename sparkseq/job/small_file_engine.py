"""The in-memory engine, on sources that are each one small local file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from sparkseq.config.schema import Config
from sparkseq.errors import InputError
from sparkseq.files.digest import digest_of
from sparkseq.files.small_files import small_file
from sparkseq.job.memory_engine import MemoryEngine
from sparkseq.storage import Folder


class SmallFileEngine(MemoryEngine):
    def __init__(self, config: Config, paths: Mapping[str, Path]) -> None:
        super().__init__(config, {})
        self._paths = paths

    @classmethod
    def of(cls, config: Config) -> Self | None:
        """None unless every table of the config is such a file. It reads only their footers."""
        tables = config.data.tables()
        paths = {key: path for key, source in tables.items() if (path := small_file(source))}
        return cls(config, paths) if len(paths) == len(tables) else None

    def source_files(self) -> str:
        """As Spark's engine gives it, so that each reuses what the other has prepared."""
        return digest_of({f"file://{path}": Folder.at(path).info()} for path in self._paths.values())

    def _frame(self, key: str) -> pa.Table:
        try:
            with pq.ParquetFile(self._paths[key]) as file:
                return file.read()
        except (OSError, pa.ArrowException) as error:
            raise InputError(
                f"data.{key}: {self._paths[key]} cannot be read as parquet: {str(error).splitlines()[0]}\n"
                "Check that the file is whole."
            ) from None
