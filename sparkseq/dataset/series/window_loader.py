"""The loaders for series, which cut the windows that a plan names."""

import numpy as np

from sparkseq.dataset.batch import Batch
from sparkseq.dataset.loader import Loader, Reads
from sparkseq.dataset.plan import Block, Plan, Step
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.window_plan import WindowStep
from sparkseq.dataset.series.windows import EncodedSeries, Windows
from sparkseq.examples.splits import SPLITS
from sparkseq.storage import Folder


class WindowLoader(Loader):
    """For training on all that comes before the end of a split."""

    def __init__(
        self, folder: Folder, preprocessor: Preprocessor, plan: Plan, split: str, rank: int = 0, ranks: int = 1
    ) -> None:
        super().__init__(folder, preprocessor, plan, rank, ranks)
        self._split = split

    def _load(self, step: Step, reads: Reads) -> Batch:
        assert isinstance(step, WindowStep)
        if not step.rows:
            return Batch.empty(self._preprocessor, 1)
        blocks = self._gather(step, reads)
        parts = [self._cut(EncodedSeries(content, self._preprocessor), step, block) for block, content in blocks]
        return Batch.of_windows(Windows.joined(parts), self._preprocessor)

    def _cut(self, series: EncodedSeries, step: WindowStep, block: Block) -> Windows:
        return series.drawn(step.rows[block], step.places[block], self._split)


class BacktestLoader(WindowLoader):
    """For scoring a split: each of its periods is forecast once."""

    def _cut(self, series: EncodedSeries, step: WindowStep, block: Block) -> Windows:
        return series.tiles(step.rows[block], step.numbers[block], *held_out(series, self._split))[1]


def held_out(series: EncodedSeries, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Where a split begins and ends in each."""
    return series[f"{SPLITS[SPLITS.index(split) - 1]}_end"], series[f"{split}_end"]
