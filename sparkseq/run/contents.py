"""What an output folder holds, as plain values. `RunFolder.contents` reads them, and the life cycle decides by them."""

from dataclasses import dataclass, field
from typing import Any

from sparkseq.config.schema import Config


@dataclass(frozen=True)
class PlainFile:
    """The output is a file, and no folder."""


@dataclass(frozen=True)
class PlainFolder:
    """A folder that is not a run's, or nothing at all."""

    is_empty: bool = True
    taken: tuple[str, ...] = ()
    """The names that a run needs, and that something else has."""


@dataclass(frozen=True)
class PreparedData:
    origin: dict[str, Any]
    source_files: str | None
    digest: str


@dataclass(frozen=True)
class Run:
    given: dict[str, Any] = field(default_factory=dict)
    """The keys that its config spelled out."""
    config: Config | None = None
    """With every value resolved. None until training has been launched."""
    tables_digest: str | None = None
    """Of the tables in memory that it began with."""
    has_robust_fit: bool = True
    """False for a run that began with plain scales, and with the counts of any model that it started from."""
    data: PreparedData | None = None
    trained_on: str | None = None
    """The digest of the prepared data in its latest attempt."""
    has_checkpoint: bool = False
    has_model: bool = False
    is_finished: bool = False
    later_release: str | None = None
    """The error for a part of it that a later release stored."""
    damage: str | None = None
    """The error for its own description, if that cannot be read."""


@dataclass(frozen=True)
class Contents:
    path: str
    """As messages show it."""
    found: PlainFile | PlainFolder | Run
    sources_inside: tuple[str, ...] = ()
    """The keys in `data` of the sources that lie where a run keeps its own files."""
