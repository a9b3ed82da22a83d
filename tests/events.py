"""Events that arrive out of order, and what a stream should make of them, for the tests with Spark and without."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests import support

MINUTE = 60_000
START = 1_704_067_200_000
"""The first moment of 2024, in milliseconds."""


def visits(count=40, users=3, seed=0, minutes=60):
    """Numbered by `id`, in order of time. Some of a user's events tie."""
    random = np.random.default_rng(seed)
    times = START + np.sort(random.integers(minutes, size=count)) * MINUTE
    user = random.integers(users, size=count)
    return pa.table(
        {
            "id": np.arange(count),
            "user": user + 2**60,  # A float could not tell these apart.
            "at": pa.array(times * 1_000, pa.timestamp("us", "UTC")),
            "page": random.choice(["home", "search", "cart"], count),
            "spend": random.normal(size=count),
            "churned": user % 2 == 0,
        }
    )


def milliseconds(events):
    return pc.divide(events["at"].cast(pa.int64()), 1_000)


def arriving(events, batches, lag, seed=0):
    """As micro-batches, in which each event comes up to `lag` minutes after its time."""
    arrivals = (
        milliseconds(events).to_numpy() + np.random.default_rng(seed).integers(lag + 1, size=len(events)) * MINUTE
    )
    return [events.take(rows) for rows in np.array_split(np.argsort(arrivals, kind="stable"), batches)]


def per_token(model, events):
    """By `id`, what `predict` adds for each event of the whole table."""
    predicted = model.predict(events, per="token")
    return dict(zip(events["id"].to_pylist(), predicted.drop_columns(events.column_names).to_pylist(), strict=True))


def at_each_event(model, events, **options):
    """By `id`, what `predict` adds for each event, given only its user's events up to its time."""
    expected = {}
    for moment in events.group_by(["user", "at"]).aggregate([]).to_pylist():
        history = events.filter((pc.field("user") == moment["user"]) & (pc.field("at") <= moment["at"]))
        predicted = model.predict(history, **options).to_pylist()
        for row, event in enumerate(history.to_pylist()):
            if event["at"] == moment["at"]:
                own = predicted[row if "id" in predicted[0] else 0]
                expected[event["id"]] = {name: value for name, value in own.items() if name not in event}
    return expected


def assert_predicted(answers, expected):
    """Each expected event is among the answers once, with its prediction, and every other has none."""
    read = sorted((row for row in answers if row["skip_reason"] is None), key=lambda row: row["id"])
    assert [row["id"] for row in read] == sorted(expected)
    found = [{name: row[name] for name in expected[row["id"]]} for row in read]
    support.assert_close(found, [expected[row["id"]] for row in read], 1e-4)
    assert all(row["prediction"] is None for row in answers if row["skip_reason"])
    assert all(row["is_late"] == (row["skip_reason"] == "late") for row in answers)
