"""Boosted trees, within a bounded time. This file alone imports LightGBM, which is an extra."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from sparkseq.columns.arrays import Floats

SETTINGS = {
    "learning_rate": 0.03,
    "num_leaves": 8,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 5,
    "max_bin": 63,
    # The driver shares its cores, and OpenMP's threads wait for one another by spinning.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "seed": 0,
    "verbose": -1,
}
_COLUMN_SHARE, _FEWEST_COLUMNS = 0.3, 10
"""That each tree may choose from."""
_MOST_ROUNDS, _PATIENCE, _FIXED_ROUNDS = 2_000, 100, 200
_MOST_SECONDS = 15.0


class Rows(NamedTuple):
    features: np.ndarray
    labels: np.ndarray
    weights: Floats | None = None


@dataclass(frozen=True)
class Trees:
    booster: Any
    rounds: int
    """Those that are kept."""
    is_out_of_time: bool

    @classmethod
    def fit(cls, objective: dict[str, Any], train: Rows, validation: Rows | None, categorical: list[int]) -> Self:
        import lightgbm

        share = min(max(_COLUMN_SHARE, _FEWEST_COLUMNS / train.features.shape[1]), 1)
        settings, threads = SETTINGS | objective | {"feature_fraction": share}, torch.get_num_threads()
        options = {"params": settings, "categorical_feature": categorical}
        try:
            learned = lightgbm.Dataset(train.features, train.labels, weight=train.weights, **options)
            booster = lightgbm.Booster(settings, learned)
            if validation:
                held_out = lightgbm.Dataset(validation.features, validation.labels, reference=learned, **options)
                booster.add_valid(held_out, "validation")
            return cls(booster, *_boost(booster, validation is not None))
        finally:
            _restore(threads)

    def predict(self, features: np.ndarray) -> Floats:
        threads = torch.get_num_threads()
        try:
            return np.asarray(self.booster.predict(features, num_iteration=self.rounds, num_threads=1))
        finally:
            _restore(threads)


def _boost(booster: Any, stops_early: bool) -> tuple[int, bool]:
    """Returns the rounds to keep, and whether the time ran out."""
    deadline = time.monotonic() + _MOST_SECONDS
    kept, least = 1, [math.inf]
    for rounds in range(1, (_MOST_ROUNDS if stops_early else _FIXED_ROUNDS) + 1):
        booster.update()
        errors = [-score if is_gain else score for _, _, score, is_gain, *_ in booster.eval_valid()]
        if not stops_early or errors < least:
            kept, least = rounds, errors
        if rounds - kept >= _PATIENCE:
            break
        if time.monotonic() > deadline:
            return kept, True
    return kept, False


def _restore(threads: int) -> None:
    """Where the two share an OpenMP library, a LightGBM that sets its number of threads sets torch's too."""
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
