"""`drift.json`: what the inputs were like in training. These types are the format, so their keys never change.

It lies beside `encoding.json`, and has no say in a prediction or in a digest. A release without it passes it by.
"""

import json
from typing import Annotated, Self

from pydantic import Field

from sparkseq.errors import InputError
from sparkseq.formats import Format
from sparkseq.settings import Settings
from sparkseq.storage import Folder

FORMAT = Format("drift reference", "drift.json", version=1)
BINS = 20


class Shares(Settings):
    """Each training sequence has its own share of the values that a check counts."""

    mean: float
    histogram: Annotated[list[int], Field(min_length=BINS + 1, max_length=BINS + 1)]
    """How many sequences have a share of 0, how many have up to 1 / `BINS`, and so on."""


class Profile(Settings):
    """Of one input, in the units that its scale encodes it to; or of the sequences' lengths."""

    range: tuple[list[float], list[float]] | None = None
    """The lowest and the highest plausible value of each feature. A frame's features share one."""
    usual: tuple[float, float] | None = None
    """The limits of the usual lengths, or a number's quartiles. For a vector, those of the mean of its features."""
    zero: float | None = None
    """What 0 is encoded to, in a column that has many. The range and the quartiles are then of its other values."""
    is_closed: bool = False
    """Whether training has probably seen every value of this category."""
    shares: dict[str, Shares] = {}  # noqa: RUF012
    """By check. Only these checks are made."""


class Reference(Settings):
    sequences: int
    """How many it was measured on. It is 0 where it is only inferred from the scales and the vocabularies."""
    inputs: dict[str, Profile]
    length: Profile

    def files(self) -> dict[str, bytes]:
        content = FORMAT.stamp(self.model_dump(mode="json", exclude_defaults=True))
        return {FORMAT.file: json.dumps(content, separators=(",", ":")).encode()}

    @classmethod
    def load(cls, folder: Folder, kind: Format) -> Self | None:
        """From a folder of this kind. None if it has none that this release can use, since a model works without."""
        # A release that does not know the file leaves it behind when it replaces the folder's other files.
        is_listed = FORMAT.file in folder.read_json(kind.file).get("sha256", {})
        if not (is_listed and folder.has(FORMAT.file)):
            return None
        content = kind.read_file(folder, FORMAT.file)
        try:
            return cls.model_validate(FORMAT.check(json.loads(content), f"{folder}/{FORMAT.file}"))
        except InputError:  # A later release wrote it.
            return None
