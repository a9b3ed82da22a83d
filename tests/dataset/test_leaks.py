"""Label-table inputs that give the target away."""

import re

import numpy as np
import pytest

from tests import histories


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (histories.LEFT, {"spent", "reason", "closed", "band", "ended"}),
        ({"type": "regress", "target": "value"}, {"billed"}),
    ],
)
def test_only_those_that_all_but_decide_it_are_warned_of(task, expected):
    events, labels = histories.tables(300)
    random, left = np.random.default_rng(0), labels.left.to_numpy()
    value, sign = random.normal(size=len(left)), random.choice([-1, 1], len(left))
    numbers = {
        "spent": np.where(left, 0, random.lognormal(size=len(left))),
        "closed": np.where(left, random.random(len(left)), np.nan),
        "band": np.where(left, random.random(len(left)), 5 * sign),
        "billed": np.exp(value),
        "strong": 1.5 * left + value + random.normal(size=len(left)) / 2,
    }
    categories = {"reason": np.where(left, "moved", "none"), "ticket": np.arange(len(left)).astype(str)}
    inputs = {"amount": "number"} | dict.fromkeys(numbers, "number") | dict.fromkeys(categories, "category")
    inputs |= {"ended": "time", "joined": "time"}
    labels["ended"] = labels.cutoff.where(left) + 9 * histories.DAY
    model = histories.fit(
        events, labels.assign(value=value, **numbers, **categories), inputs, task, train={"epochs": 1}
    )
    assert set(re.findall(r'"(\w+)" all but decides', str(model.metrics["warnings"]))) == expected
