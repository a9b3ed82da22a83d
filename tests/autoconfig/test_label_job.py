"""What `init --labels` makes of two tables. Each config is also checked against them."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from sparkseq import InputError
from sparkseq.autoconfig.guess import Hints
from sparkseq.autoconfig.label_job import Sample, guess_with_labels
from sparkseq.cli.first_config import checked_config

USERS, DAY, START = 200, pd.Timedelta(days=1), pd.Timestamp("2024-01-01")


def events():
    random, rows = np.random.default_rng(0), 10 * USERS
    return pd.DataFrame(
        {
            "user": np.repeat(np.arange(USERS), 10),
            "at": START + np.tile(np.arange(10), USERS) * 10 * DAY,
            "page": random.choice(["home", "cart", "help"], rows),
        }
    )


def labels(**columns):
    return pd.DataFrame({"user": np.arange(USERS), "left": np.random.default_rng(1).random(USERS) < 0.3} | columns)


def noise(seed=2):
    return np.random.default_rng(seed).normal(size=USERS)


def guessed(event_rows, label_rows, target="left", is_whole=True, **hints):
    tables = [pa.Table.from_pandas(rows, preserve_index=False) for rows in (event_rows, label_rows)]
    draft = guess_with_labels(*(Sample(table, is_whole) for table in tables), Hints(target, **hints), "l.parquet")
    text = draft.text([], "e.parquet", "out")
    checked_config(text, "job.yaml", tables[0].schema, tables[1].schema)
    return yaml.safe_load(text), text


def left_out(text):
    lines = (line.strip("# ").partition("# left out: ") for line in text.splitlines())
    return {line.partition(":")[0]: reason for line, _, reason in lines if reason}


def test_a_whole_config():
    table = labels(cutoff=START + 50 * DAY, age=noise()).rename(columns={"user": "USER"}).astype({"USER": str})
    config, text = guessed(events(), table)
    assert config == {
        "data": {
            "train": "e.parquet",
            "group_by": ["user"],
            "order_by": ["at"],
            "labels": {"source": "l.parquet", "as_of": "cutoff"},
            "validation": 0.2,
        },
        "inputs": {"at": "time", "page": "category", "age": "number"},
        "task": {"type": "classify", "target": "left"},
        "output": "out",
    }
    assert text.count("Unsure") == 1
    assert "are inputs: age." in text


def test_shared_columns_that_are_no_keys_are_inputs_that_name_their_table():
    country = np.array(["fr", "de", "uk"])[np.arange(USERS) % 3]
    rows = events().assign(country=np.repeat(country, 10), Weight=np.repeat(noise(), 10))
    config, _ = guessed(rows, labels(country=country, weight=noise(3), at=START + 50 * DAY))
    assert (config["data"]["group_by"], config["data"]["labels"]["as_of"]) == (["user"], "at")
    assert config["inputs"] == {
        "at": {"type": "time", "table": "events"},
        "page": "category",
        "country": {"type": "category", "table": "events"},
        "Weight": {"type": "number", "table": "events"},
        "weight": {"type": "number", "table": "labels"},
    }


def test_a_key_of_two_columns():
    rows, table = (
        own.assign(store=own.user // 10, item=own.user % 10).drop(columns="user") for own in (events(), labels())
    )
    assert guessed(rows, table)[0]["data"]["group_by"] == ["store", "item"]


def test_as_of_is_the_earliest_time_that_leaves_events_to_read():
    closed = pd.Series(START + 20 * DAY, range(USERS)).where(labels().left)
    table = labels(resolved=START + 90 * DAY, born=START - 9000 * DAY, scored=START + 50 * DAY, closed=closed)
    config, text = guessed(events(), table)
    assert config["data"]["labels"]["as_of"] == "scored"
    assert 'it is the earliest of "resolved", "scored"' in text
    assert left_out(text).keys() == {"resolved", "born", "scored", "closed"}
    assert guessed(events(), table, as_of="Resolved")[0]["data"]["labels"]["as_of"] == "resolved"


def test_a_number_is_as_of_only_by_its_name():
    rows = events().drop(columns="at").assign(day=np.tile(np.arange(10), USERS))
    config, text = guessed(rows, labels(age=np.arange(USERS) % 9))
    assert config["data"]["labels"] == {"source": "l.parquet"}
    assert "name the column with --as-of" in text
    config, _ = guessed(rows, labels(end_day=np.arange(USERS) % 5 + 3))
    assert (config["data"]["labels"]["as_of"], config["data"]["validation"]) == ("end_day", {"after": 7})


def test_other_outcomes_and_identifiers_are_left_out():
    left = labels().left.to_numpy()
    table = labels(
        spent=np.where(left, 0, np.exp(noise())),
        days=np.where(left, 5 + noise() / 10, 100 * np.sign(noise(3)) + noise()),
        next_visit=noise(4),
        email=[f"{user}@example.org" for user in range(USERS)],
        score=left + noise(5),
    )
    rows = events().assign(state=np.repeat(left, 10), left=1.0 * np.arange(10 * USERS) % 3, visit=np.arange(2000) // 5)
    config, text = guessed(rows.assign(visit="v" + rows.visit.astype(str)), table)
    assert list(config["inputs"]) == ["at", "page", "score"]
    assert left_out(text) == dict.fromkeys(["spent", "days", "state"], "it all but gives the target away") | {
        "next_visit": "it is named like an outcome",
        "email": "it is an identifier",
        "visit": "it is an identifier",
        "left": "it has the target's name",
    }
    config, text = guessed(events(), table, "spent")
    assert (config["task"]["type"], left_out(text)["left"]) == ("regress", "it all but gives the target away")


@pytest.mark.parametrize(
    ("values", "validation", "test"),
    [
        (["train", "Dev", "test", "Test "], {"column": "part", "value": "Dev"}, ["Test ", "test"]),
        (["train", "train", None, "test"], 0.2, "test"),
        (["valid", "expired", "valid", "valid"], {"after": "2024-02-23"}, None),
    ],
)
def test_the_split_goes_by_a_column_or_else_by_time(values, validation, test):
    table = labels(part=values * 50, as_of=START + (50 + np.arange(USERS) // 50) * DAY)
    config, _ = guessed(events(), table)
    assert config["data"]["validation"] == validation
    assert config["data"].get("test") == (test and {"column": "part", "value": test})
    assert ("part" in config["inputs"]) == (test is None)


def test_test_rows_with_no_target_are_not_held_out():
    table = labels(split=["train", "test"] * 100, amount=np.where(np.arange(USERS) % 2, np.nan, noise()))
    assert "test" not in guessed(events(), table, "amount")[0]["data"]


def test_a_sample_that_may_lack_some_split_is_warned_of():
    assert '"split" may have more values' in guessed(events(), labels(split="train"), is_whole=False)[1]


@pytest.mark.parametrize(
    ("values", "task"), [([["a"], ["a", "b"]], "multilabel"), ([[0.5, 1.5], [2.5, 1.0]], "regress")]
)
def test_a_list_as_the_target(values, task):
    assert guessed(events(), labels(tags=values * 100), "tags")[0]["task"]["type"] == task


def test_a_single_series():
    rows = pd.DataFrame({"at": START + np.arange(500) * DAY, "heat": np.sin(np.arange(500))})
    table = labels(as_of=START + (np.arange(USERS) + 10) * DAY).drop(columns="user")
    data = guessed(rows, table, order_by=["at"])[0]["data"]
    assert ("group_by" in data, data["validation"]) == (False, {"after": "2024-06-19"})


@pytest.mark.parametrize(
    ("table", "hints", "message"),
    [
        (labels().rename(columns={"user": "client"}), {}, "share no column that could be a key"),
        (labels(user=np.arange(USERS) + 1000), {}, 'no label row has any event with its "user"'),
        (labels(), {"target": "page"}, '--target: the label table has no column "page"'),
        (labels(), {"group_by": ["page"]}, '--group-by: the label table has no column "page"'),
        (labels(plan=["a", "b"] * 100), {"as_of": "plan"}, '--as-of: "plan" cannot be compared with "at"'),
        (labels(), {"task": "next"}, "next learns from the events alone"),
    ],
)
def test_what_cannot_work_is_refused(table, hints, message):
    with pytest.raises(InputError, match=message):
        guessed(events(), table, **hints)
