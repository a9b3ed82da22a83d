"""Which split each example of a source belongs to."""

from dataclasses import dataclass

import numpy as np

from sparkseq.columns.arrays import Ints
from sparkseq.examples.examples import Examples
from sparkseq.examples.splits import SPLITS, Cutoff, by_column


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
        Neither takes what a column holds out.
        """
        by_period = [SPLITS.index(name) for name in (self.home, *(cutoff.split for cutoff in self.cutoffs))]
        splits = np.array(by_period)[examples.periods]
        if self.validation or self.test:
            quantile = (examples.identities >> np.uint64(11)) / 2.0**53
            has_key = examples.skipped.get("null_key", np.zeros(len(examples))) == 0
            may_move = has_key & (examples.periods == 0) if by_column(self.cutoffs) else has_key
            splits[may_move & (quantile < self.validation) & (examples.periods == 0)] = SPLITS.index("validation")
            splits[may_move & (quantile >= 1 - self.test)] = SPLITS.index("test")
        return splits
