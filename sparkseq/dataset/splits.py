"""Which split each example of a source belongs to."""

from dataclasses import dataclass

import numpy as np

from sparkseq.columns.arrays import Ints
from sparkseq.dataset.examples import Examples

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Router:
    """Sends a source's examples to the split `home`, but for the shares that go to validation and test."""

    home: str
    validation: float = 0.0
    test: float = 0.0

    def __call__(self, examples: Examples) -> Ints:
        """For each example, an index into `SPLITS`.

        The two shares come from opposite ends of the hash's range, so changing one leaves the other alone.
        """
        splits = np.full(len(examples), SPLITS.index(self.home))
        if self.validation or self.test:
            place = (examples.identities() >> np.uint64(11)) / 2.0**53
            splits[place < self.validation] = SPLITS.index("validation")
            splits[place >= 1 - self.test] = SPLITS.index("test")
        if examples.groups:
            splits[examples.groups.null_key] = SPLITS.index(self.home)
        return splits
