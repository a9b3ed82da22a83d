"""What prepare asks of whatever holds the rows. An engine moves rows about, and never interprets them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import pyarrow as pa

from sparkseq.dataset.manifest import Shard
from sparkseq.examples.spec import DataSpec
from sparkseq.job.passes import AssignShards, Count
from sparkseq.storage import Folder

Table = TypeVar("Table")
"""An engine's own kind of table."""
Snapshot = TypeVar("Snapshot")
"""And its own kind of fixed copy of one."""


@dataclass(frozen=True)
class OpenTable(Generic[Table]):
    table: Table
    schema: pa.Schema
    warnings: list[str] = field(default_factory=list)


class Engine(Protocol[Table, Snapshot]):
    """It is made for one config, and knows that config's tables by their keys in `data`."""

    def check_sources(self) -> None:
        """Raise for a source that is plainly missing. This is quick, and starts nothing."""

    def check_output(self) -> None:
        """Raise unless all that will write shards can reach the output."""

    def source_files(self) -> str | None:
        """A digest that changes when any source does, or None if that cannot be known."""

    def columns(self, key: str, spec: DataSpec, names: list[str]) -> list[str]:
        """All those of a table that must have these. It reads as little as it can."""

    def read(self, key: str, spec: DataSpec, names: list[str]) -> OpenTable[Table]:
        """The `kept_columns` of a table that must have these."""

    def stack(self, opened: Mapping[str, OpenTable[Table]], spec: DataSpec, names: list[str]) -> Table:
        """These columns of them all in one table, with each row's key in `opened` as the column `SOURCE`."""

    def snapshot(self, table: Table, labels: Table | None, spec: DataSpec) -> AbstractContextManager[Snapshot]:
        """Rows that are the same in every pass. Each key's rows are adjacent, and its label rows come first."""

    def count(self, passes: Sequence[tuple[Snapshot, Count]], most_keys: Mapping[str, int]) -> pa.Table:
        """The passes' counts, summed by topic and key. A topic in `most_keys` keeps that many of its commonest."""

    def write(self, snapshot: Snapshot, assign: AssignShards, folder: Folder) -> list[tuple[str, Shard]]:
        """Sort what `assign` gives by `shards.SORT_KEY`, and write it. Returns each shard with its split."""


def kept_columns(names: Sequence[str], is_plain: Sequence[bool], needed: Collection[str], spec: DataSpec) -> list[int]:
    """The positions of the needed columns and, where a row has no keys to name it in an error, of two that may.

    A plain column holds integers or strings. Event rows keep no others, which would have a say in the order of ties.
    """
    others = Counter(names) - Counter(needed)
    plain = [name for name, is_own_plain in zip(names, is_plain, strict=True) if is_own_plain and others[name] == 1]
    naming = [] if spec.events else plain[:2]
    positions = {name: position for position, name in enumerate(names)}
    return [positions[name] for name in dict.fromkeys([*naming, *needed])]
