"""What is asked of a model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from sparkseq.columns.column import Per
from sparkseq.config.data import After
from sparkseq.errors import InputError
from sparkseq.examples.splits import AsOf


@dataclass(frozen=True)
class Request:
    prefix: str = ""
    embeddings: bool = False
    per: Per | None = None
    label_table: bool = False
    """Whether label rows come with the events, and are what is answered."""
    targets: tuple[str, ...] = ()
    """The targets that a group's row should get from its events."""
    as_of: AsOf | None = None
    explain: bool = False
    evidence: bool = False
    summaries: bool = False
    steps: int | None = None
    """The most tokens by which each sequence is continued."""
    queries: bool = False
    allowed: pa.Table | None = field(default=None, compare=False)
    """The only labels that may be predicted, in a column for each target."""


def moment(given: Any) -> AsOf | None:
    """From a time or a number, as a user gives `as_of`."""
    if given is None:
        return None
    if isinstance(given, str) and not given.strip():
        raise InputError(f"as_of: expected a time or a number, got {given!r}.")
    if isinstance(given, np.generic):
        given = str(given) if isinstance(given, np.datetime64) else given.item()
    try:
        return AsOf("", After(after=given).after)
    except ValidationError as error:
        raise InputError(f"as_of: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
