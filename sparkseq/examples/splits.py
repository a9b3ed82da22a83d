"""Which split each example of a source belongs to."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.examples.examples import Examples
from sparkseq.examples.ordering import Instants

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class TimeCutoff:
    """A split by time: what happens at `at` or later belongs to `split`, up to the next cut."""

    split: str
    at: str | float

    @property
    def instant(self) -> Instants:
        return Instants.of(arrays.widened(pa.array([self.at])))


@dataclass(frozen=True)
class ShareCutoff:
    """A single series has no keys to hold out, so a share is its last events, up to the next cut."""

    split: str
    share: float
    until: "TimeCutoff | ShareCutoff | None" = None


Cutoff = TimeCutoff | ShareCutoff


@dataclass(frozen=True)
class SplitAssigner:
    """Sends a source's examples to the split `home`, but for the shares and periods that go to another."""

    home: str
    validation: float = 0.0
    test: float = 0.0
    cutoffs: tuple[Cutoff, ...] = ()

    def __call__(self, examples: Examples) -> Ints:
        """For each example, an index into `SPLITS`.

        The two shares come from opposite ends of the hash's range, so changing one leaves the other alone.
        """
        by_period = [SPLITS.index(name) for name in (self.home, *(cutoff.split for cutoff in self.cutoffs))]
        splits = np.array(by_period)[examples.periods]
        if self.validation or self.test:
            place = (examples.identities >> np.uint64(11)) / 2.0**53
            has_key = examples.skipped.get("null_key", np.zeros(len(examples))) == 0
            splits[has_key & (place < self.validation) & (examples.periods == 0)] = SPLITS.index("validation")
            splits[has_key & (place >= 1 - self.test)] = SPLITS.index("test")
        return splits
