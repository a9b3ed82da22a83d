"""The description of a prepared data set. It grows with the shards, never with the rows."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, Self

from sparkseq.dataset.buckets import Histogram
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.examples.row_counts import RowCounts
from sparkseq.formats import Format, checksum
from sparkseq.ownership import sweep
from sparkseq.settings import Settings, added_key, stored_as
from sparkseq.storage import Folder

FORMAT = Format("prepared data set", "manifest.json", version=6)
VECTORS = "vectors.safetensors"
"""Of the inputs that are pretrained, if there are any: the vector of each token."""
FILES = re.compile(
    r"(manifest|encoding|drift)\.json|vectors\.safetensors|(train|validation|test)-\d{5,}(-[0-9a-f]{16})?\.arrow"
)


class Bucket(Settings):
    total_length: int
    target_length: int = 0
    """The `total_length` of the second sequence, where the target is one."""
    block_rows: int
    """The rows of each of its blocks, but for its last block in a shard."""

    @property
    def positions(self) -> int:
        """Of one padded row."""
        return self.total_length + self.target_length


class Shard(Settings):
    """An Arrow IPC file. Its record batches are the blocks of the first bucket, then of the second, and on."""

    file: str
    rows: list[int]
    """For each bucket."""
    checksum: str | None = None
    """Of its blocks' checksums. The file's name and its footer repeat it."""


class Split(Settings):
    row_counts: RowCounts = stored_as("account")
    tokens: int
    buckets: list[Bucket]
    shards: list[Shard]
    lengths: dict[int, int] = {}  # noqa: RUF012
    """How many sequences have each length, rounded up to two digits."""
    origins: int = added_key(0)
    """Of series that are held out: the most horizons that one has. Their shards are the training split's."""
    is_shared: bool = added_key(False)
    """Whether label rows share sequences. A shard's row is then the longest of several, and `tokens` counts those."""

    @classmethod
    def of(cls, row_counts: RowCounts, histogram: Histogram, buckets: list[Bucket], shards: Iterable[Shard]) -> Self:
        lengths: Counter[int] = Counter()
        for (length, _), count in sorted(histogram.items()):
            unit = 10 ** max(len(str(length)) - 2, 0)
            lengths[-(-length // unit) * unit] += count
        return cls(
            row_counts=row_counts,
            tokens=sum(sum(both_lengths) * count for both_lengths, count in histogram.items()),
            buckets=buckets,
            shards=sorted(shards, key=lambda shard: shard.file),
            lengths=lengths,
        )

    def bucket_rows(self) -> list[int]:
        return [sum(shard.rows[index] for shard in self.shards) for index in range(len(self.buckets))]

    @property
    def rows(self) -> int:
        return sum(self.bucket_rows())

    @property
    def sequences(self) -> int:
        return self.row_counts.used if self.is_shared else self.rows

    def mean_length(self, truncate: int | None) -> float:
        """Of what a step reads of a sequence."""
        return min(self.tokens / self.rows, truncate or math.inf)

    @property
    def padding(self) -> float:
        """The share of a padded epoch that is padding."""
        padded = sum(b.positions * rows for b, rows in zip(self.buckets, self.bucket_rows(), strict=True))
        return 1 - self.tokens / padded if padded else 0.0


class Manifest(Settings):
    splits: dict[str, Split]
    targets: int
    """The known values of the first target in the training split. With no target, its sequences."""
    keys: int = added_key(0)
    """Of histories: the keys in the training split."""
    events: RowCounts | None = None
    """With a label table, the splits count its rows, and this counts the event rows."""
    origin: dict[str, Any]
    """The config that made the data set, with its sources and the way they were split."""
    source_files: str | None = None
    """A digest of the source files' names, sizes and times, where all the sources are files."""
    calendar: str = added_key("")
    """Of series: what was found, in words."""
    warnings: list[str] = added_key([])
    """Of many rows that were skipped, and of files that were not read or lack a column."""

    def digest(self, preprocessor: Preprocessor) -> str:
        """Equal for two data sets that train the same model."""
        shards = {name: [shard.file for shard in split.shards] for name, split in self.splits.items()}
        return checksum(f"{shards}{preprocessor.document.model_dump_json()}".encode())[:16]

    def save(self, folder: Folder, preprocessor: Preprocessor, vectors: bytes | None = None) -> None:
        files = preprocessor.files() | ({VECTORS: vectors} if vectors else {})
        version = 6 if self.splits["train"].is_shared else preprocessor.document.version
        FORMAT.write(folder, self.model_dump(mode="json"), files, version)

    @classmethod
    def load(cls, folder: Folder) -> Self:
        return cls.model_validate(FORMAT.read(folder))


def remove_prepared(folder: Folder) -> None:
    """The manifest goes first, so that what a crash leaves is not taken for a data set."""
    folder.remove(FORMAT.file)
    sweep(folder, FILES)


def load_preprocessor(folder: Folder) -> Preprocessor:
    return Preprocessor.load(folder, FORMAT)
