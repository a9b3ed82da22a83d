"""Labelled events with known causes, for the tests of models with summaries."""

from functools import cache

import numpy as np
import pandas as pd

import sparkseq

START = pd.Timestamp("2024-01-01")
DAY = pd.Timedelta(days=1)
EVENT_INPUTS = {
    "at": "time",
    "kind": "category",
    "amount": "number",
    "pulse": "number",
    "region": {"type": "category", "per": "sequence"},
}
INPUTS = EVENT_INPUTS | {"age": "number", "plan": "category", "joined": "time"}
DATA = {"group_by": ["user"], "order_by": ["at", "line"]}
LEFT = {"type": "classify", "target": "left"}


def tables(users=40, seed=0):
    """Events, several to a moment, and two label rows for each user. `pulse` is mostly missing.

    A user leaves after one `complaint`, which comes among the first events, or after 25 days of silence.
    """
    random = np.random.default_rng(seed)
    user = np.repeat(np.arange(users), random.integers(1, 40, users))
    hours = random.integers(60, size=len(user)) * random.integers(8, 25, users)[user]
    events = pd.DataFrame(
        {
            "user": user,
            "at": START + pd.to_timedelta(hours, "h"),
            "kind": random.choice(["view", "buy", "search"], len(user)),
            "amount": random.lognormal(size=len(user)),
            "pulse": np.where(random.random(len(user)) < 0.3, random.normal(70, 9, len(user)), np.nan),
            "region": np.array(["north", "south", "east"])[user % 3],
        }
    ).sort_values(["user", "at"], ignore_index=True)
    events["line"] = np.arange(len(events))
    events.loc[(events.groupby("user").cumcount() == 1) & (events.user % 4 == 0), "kind"] = "complaint"

    labels = pd.DataFrame({"user": np.tile(np.arange(users), 2)})
    labels["cutoff"] = START + pd.to_timedelta(random.integers(75, size=len(labels)), "D")
    labels["age"] = 20.0 + labels.user % 47
    labels["plan"] = np.where(labels.user % 5 < 2, "paid", "free")
    labels["joined"] = START - (labels.user % 11) * DAY
    seen = labels.reset_index().merge(events, on="user").query("at < cutoff").groupby("index")
    labels["complained"] = seen.kind.agg(lambda kinds: (kinds == "complaint").any()).reindex(labels.index).eq(True)
    labels["left"] = labels.complained | (labels.cutoff - seen["at"].max().reindex(labels.index) > 25 * DAY)
    return events, labels


def fit(events, labels, inputs=INPUTS, task=LEFT, data=None, **sections):
    data = DATA | {"labels": {"source": labels, "as_of": "cutoff"}} | (data or {})
    return sparkseq.fit(events, inputs=inputs, task=task, data=data, **sections)


@cache
def trained():
    """With the defaults, but for an encoder that reads too few moments to see most complaints."""
    return fit(*tables(600), data={"max_length": 4})
