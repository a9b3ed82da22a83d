"""Each task's comparison with LightGBM, on bounded samples of the run's own splits."""

from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Self

import numpy as np
import pyarrow as pa

from sparkseq.credentials import scrubbed
from sparkseq.dataset.batch import by_length
from sparkseq.dataset.manifest import Manifest, Split
from sparkseq.dataset.sample import sample_rows
from sparkseq.dataset.tabular import values_of
from sparkseq.inference.scorer import batch_tokens_for
from sparkseq.model.network import Network
from sparkseq.report.rival.contests import Contest, contest_for
from sparkseq.report.rival.duel import Duel
from sparkseq.report.rival.features import TreeFeatures
from sparkseq.report.rival.trees import Rows, Trees
from sparkseq.report.sample_evaluation import token_budget
from sparkseq.storage import Folder
from sparkseq.tasks.task import Task

_MOST_TRAINING_ROWS, _MOST_CELLS, _MOST_TRAINING_TOKENS = 50_000, 10_000_000, 4_000_000
_FEWEST_ROWS, _MOST_HELD_OUT_ROWS = 500, 10_000


@dataclass(frozen=True)
class Comparison:
    task: Task
    metric: str
    sampled: int
    """Of the training split's rows."""
    is_weighted: bool
    stopped_early: bool
    trees: Trees
    duels: dict[str, Duel]
    """By split, with the test split last."""

    @property
    def deciding_split(self) -> str | None:
        """The test split if it has enough rows, because neither side was chosen by it."""
        return next((name for name, duel in reversed(self.duels.items()) if duel.winner), None)


@dataclass(frozen=True)
class Rival:
    comparisons: list[Comparison] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The inputs that the trees do not read."""
    is_missing: bool = False
    """Whether there would be a comparison, if LightGBM were installed."""
    failure: str | None = None

    @classmethod
    def of(cls, network: Network, folder: Folder, manifest: Manifest) -> Self:
        held_out = {
            name: own for name in ("validation", "test") if (own := manifest.splits.get(name)) and own.sequences
        }
        tasks = network.tasks.with_targets(network.preprocessor) if network.members and held_out else []
        contests = [(task, contest) for task, target in tasks if (contest := contest_for(task, target))]
        if not contests:
            return cls()
        try:
            import_module("lightgbm")
            samples = _Samples(network, folder, manifest.splits["train"], held_out)
            comparisons = (samples.compare(task, contest) for task, contest in contests)
            return cls([own for own in comparisons if own and own.duels], samples.features.left_out)
        except Exception as error:  # Such as an OSError for a missing libgomp. The rest of the report stands.
            if isinstance(error, ModuleNotFoundError) and error.name == "lightgbm":
                return cls(is_missing=True)
            return cls(failure=scrubbed(f"{type(error).__name__}: {error}"))


class _Samples:
    def __init__(self, network: Network, folder: Folder, train: Split, held_out: dict[str, Split]) -> None:
        self._network = network
        self.features = TreeFeatures(network.preprocessor, sample_rows(folder, train, 1))
        most = min(_MOST_TRAINING_ROWS, _MOST_CELLS // self.features.width)
        self._rows = {"train": _sample(folder, train, most, _MOST_TRAINING_TOKENS)}
        for name, split in held_out.items():
            self._rows[name] = _sample(folder, split, _MOST_HELD_OUT_ROWS, token_budget(network))
        self._tables = {name: self.features.of(rows) for name, rows in self._rows.items()}

    def compare(self, task: Task, contest: Contest) -> Comparison | None:
        """None if the sample has nothing to learn from."""
        train, validation = self._learned("train", task, contest), self._learned("validation", task, contest)
        if not train:
            return None
        trees = Trees.fit(contest.settings, train, validation, self.features.categorical)
        duels = {}
        for name, predictions in self._predictions.items():
            model = contest.model_guesses(predictions[task.name])
            rival = contest.tree_guesses(trees.predict(self._tables[name]))
            if duel := Duel.of(contest, self._column(name, task.target), model, rival):
                duels[name] = duel
        is_weighted = bool(np.not_equal(train.weights, 1).any()) if train.weights is not None else False
        return Comparison(task, contest.metric, len(self._rows["train"]), is_weighted, bool(validation), trees, duels)

    def _learned(self, split: str, task: Task, contest: Contest) -> Rows | None:
        """Weights shape the training alone, as they do the model's."""
        if split not in self._rows:
            return None
        truths = self._column(split, task.target)
        if not (chosen := contest.is_learned(truths)).any():
            return None
        weights = contest.weights(truths[chosen]) if split == "train" else None
        if weights is not None and contest.weighted_by:
            weights = weights * self._column(split, contest.weighted_by)[chosen]
        return Rows(self._tables[split][chosen], contest.labels(truths[chosen]), weights)

    def _column(self, split: str, name: str) -> np.ndarray:
        values = values_of(self._rows[split], self._network.preprocessor, name)
        assert values is not None
        return values[:, 0]

    @cached_property
    def _predictions(self) -> dict[str, dict[str | None, pa.RecordBatch]]:
        """The model's, by held-out split and then by task."""
        return {name: _predict(self._network, rows) for name, rows in self._rows.items() if name != "train"}


def _sample(folder: Folder, split: Split, rows: int, tokens: float) -> pa.RecordBatch:
    return sample_rows(folder, split, max(min(rows, int(tokens * split.rows / split.tokens)), _FEWEST_ROWS))


def _predict(network: Network, rows: pa.RecordBatch) -> dict[str | None, pa.RecordBatch]:
    """In the order of the rows."""
    positions, predictions = [], []
    for own, batch in by_length(rows, network.preprocessor, batch_tokens_for(network)):
        positions.append(own)
        predictions.append(network.predict(batch)[0])
    order = np.concatenate(positions).argsort()
    by_task = zip(network.tasks, zip(*predictions, strict=True), strict=True)
    return {task.name: pa.concat_batches(list(parts)).take(order) for task, parts in by_task}
