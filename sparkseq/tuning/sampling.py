"""Which values to try next, and which trials to stop. This file alone imports Optuna, which is an extra.

Each answer comes from a study that is made anew from the stored trials. So a search that resumes needs no database.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from sparkseq.config.tuning import Dimension, Range, Space
from sparkseq.tasks.registry import lower_is_better
from sparkseq.tuning.spaces import rounded
from sparkseq.tuning.trials import Search, Trial, Values

_FIRST_TRIALS = 6
"""After trial 0, these are spread over the space. So few draws at random could all miss one end of a range."""
_DRAWS = 200
"""If this many give only values that were tried, the space is taken to be used up."""
_TRIALS_TO_COMPARE = 3
_FIRST_TENTH, _LAST_TENTH = 4, 8
"""Before these, a high rate or much dropout looks worse than it will end. After them, there is little to save."""


def suggest(search: Search, seed: int) -> Values | None:
    """Values that no trial has had, or None if there are no more."""
    tried = [trial.values for trial in search.trials]
    if 1 <= len(tried) <= _FIRST_TRIALS:
        values = _latin_hypercube(search.space, seed)[len(tried) - 1]
        if values not in tried:
            return values

    distributions = {key: _distribution(dimension) for key, dimension in search.space.items()}
    seed = hash((seed, len(tried))) % 2**32
    with _quiet():
        study = _study(search)
        study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=_FIRST_TRIALS, multivariate=True, constant_liar=True, seed=seed
        )
        for trial in search.trials:
            if params := _params(trial.values, search.space):
                study.add_trials(_frozen(trial, search.metric, params, distributions))
        for draw in range(_DRAWS):
            values = _values(study.ask(distributions).params, search.space)
            if values not in tried:
                return values
            if draw == 0:
                study.sampler = optuna.samplers.RandomSampler(seed)
    return None


def should_prune(trial: Trial, search: Search) -> bool:
    """Whether its best score so far is below the median that the completed trials had at the same tenth."""
    if not _FIRST_TENTH <= len(trial.curve) <= _LAST_TENTH:
        return False
    with _quiet():
        study = _study(search)
        for other in search.trials:
            if other.outcome:
                study.add_trials(_frozen(other, search.metric, {}, {}))
        (running,) = _frozen(trial, search.metric, {}, {})
        return optuna.pruners.MedianPruner(_TRIALS_TO_COMPARE).prune(study, running)


def _latin_hypercube(space: Space, seed: int) -> list[Values]:
    """Each key takes the middle of each sixth of its values once. Optuna's own even sampler would need SciPy."""
    random = np.random.default_rng(seed)
    shares = {key: (random.permutation(_FIRST_TRIALS) + 0.5) / _FIRST_TRIALS for key in space}
    return [
        _values({key: _param_at(float(shares[key][trial]), dimension) for key, dimension in space.items()}, space)
        for trial in range(_FIRST_TRIALS)
    ]


def _param_at(share: float, dimension: Dimension) -> float:
    if isinstance(dimension, list):
        return int(share * len(dimension))
    low, high = dimension.low, dimension.high
    if isinstance(low, int):
        high += 1  # So that the highest has its share once the result is rounded down.
    value = low * (high / low) ** share if dimension.log else low + share * (high - low)
    return math.floor(value) if isinstance(low, int) else value


def _study(search: Search) -> optuna.Study:
    return optuna.create_study(direction="minimize" if lower_is_better(search.metric) else "maximize")


def _frozen(trial: Trial, metric: str, params: Values, distributions: dict[str, BaseDistribution]) -> list[FrozenTrial]:
    """Nothing for a trial that ended with no score."""
    score, state = None, TrialState.RUNNING
    if trial.outcome and trial.outcome.state == "complete":
        score, state = trial.score(metric), TrialState.COMPLETE
        if score is None:
            return []
    elif trial.outcome:  # The sampler keeps away from values that failed, as from those that were pruned.
        state = TrialState.PRUNED
    curve = {tenth: value for tenth, value in enumerate(trial.curve, 1) if value is not None}
    return [
        create_trial(state=state, value=score, params=params, distributions=distributions, intermediate_values=curve)
    ]


def _distribution(dimension: Dimension) -> BaseDistribution:
    """A choice goes by its index, so that it may be any value."""
    if not isinstance(dimension, Range):
        return CategoricalDistribution(range(len(dimension)))
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), dimension.log)
    return FloatDistribution(dimension.low, dimension.high, dimension.log)


def _params(values: Values, space: Space) -> Values | None:
    """None if a value lies outside the space, as a default may."""
    if not all(values[key] in dimension for key, dimension in space.items()):
        return None
    return {key: own.index(values[key]) if isinstance(own, list) else values[key] for key, own in space.items()}


def _values(params: dict[str, float], space: Space) -> Values:
    values: Values = {}
    for key, dimension in space.items():
        if isinstance(dimension, list):
            values[key] = dimension[int(params[key])]
        elif isinstance(dimension.low, int):
            values[key] = params[key]
        else:
            values[key] = min(max(rounded(params[key]), dimension.low), dimension.high)
    return values


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
