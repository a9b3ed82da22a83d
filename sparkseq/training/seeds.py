"""What is random in training is a function of the step, so a resumed run needs no saved random state."""

import numpy as np


def shared_seed(seed: int, step: int) -> int:
    """For what all ranks must draw alike, such as sampled negatives."""
    return _derive(seed, step)


def rank_seed(seed: int, step: int, rank: int) -> int:
    """For what each rank draws for itself, such as dropout masks."""
    return _derive(seed, step, rank)


def _derive(seed: int, *key: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1)[0])
