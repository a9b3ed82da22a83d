"""A rank's loaders, one for each split that has sequences."""

from dataclasses import dataclass
from typing import Self

from sparkseq.config.schema import TrainConfig
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.plan import Plan
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.window_loader import BacktestLoader, WindowLoader
from sparkseq.dataset.series.window_plan import WindowPlan
from sparkseq.storage import Folder


@dataclass(frozen=True)
class Loaders:
    splits: dict[str, Loader]
    targets: int
    """Of an epoch of training. For a forecast, the missing ones count too."""
    tokens_per_step: float
    """The mean, over all the ranks."""
    latest: Loader | None = None
    """For a forecast's refit."""

    @classmethod
    def of(cls, folder: Folder, preprocessor: Preprocessor, settings: TrainConfig, rank: int, ranks: int) -> Self:
        assert settings.batch_tokens, "the driver resolves the config"
        manifest, loaders = Manifest.load(folder), {}
        splits = {name: split for name, split in manifest.splits.items() if split.sequences}
        if not preprocessor.series:
            for name, split in splits.items():
                plan = Plan(split, settings.batch_tokens, settings.seed, settings.truncate, settings.batch_sequences)
                loaders[name] = Loader(folder, preprocessor, plan, rank, ranks)
            return cls(loaders, manifest.targets, splits["train"].tokens / loaders["train"].plan.updates)

        assert settings.windows
        assert settings.batch_sequences
        for name, split in splits.items():
            windows = WindowPlan(split, split.origins or settings.windows, settings.batch_sequences, settings.seed)
            kind = WindowLoader if name == "train" else BacktestLoader
            loaders[name] = kind(folder, preprocessor, windows, name, rank, ranks)
        latest = None
        if settings.refit_epochs and "validation" in splits:
            latest = WindowLoader(folder, preprocessor, loaders["train"].plan, "validation", rank, ranks)
        series = preprocessor.series
        targets = splits["train"].sequences * settings.windows * series.horizon
        return cls(loaders, targets, settings.batch_sequences * (series.context // series.patch), latest)
