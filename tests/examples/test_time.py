"""Splits by time and label tables: nothing from the future reaches the past."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkseq import InputError, Model
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.plan import Plan
from sparkseq.examples.splits import SPLITS
from tests import support

INPUTS = {"page": "category", "spend": "number", "note": "text", "at": "time"}
CHURN = {"type": "classify", "target": "left"}
LABELS = {"labels": {"source": "/labels.parquet", "as_of": "cutoff"}}
T = datetime.datetime(2024, 1, 1, 12, 20)  # Some events fall exactly on it.


def scrambled_from(table, moment, seed=1):
    """The events at or after `moment` get other values, some go, and a stranger's come."""
    frame, random = table.to_pandas(), np.random.default_rng(seed)
    late = frame["at"] >= moment
    assert late.any()
    frame.loc[late, ["page", "spend", "note"]] = [77, 1e6, "never seen before"]
    frame.loc[late, "at"] += pd.to_timedelta(random.integers(3, size=late.sum()), "h")
    frame = pd.concat([frame[~late | (random.random(len(frame)) < 0.7)], frame[late].assign(user="stranger")])
    return pa.Table.from_pandas(frame, table.schema, preserve_index=False)


def examples(table, job, labels=None, batch_rows=1000):
    """Each sequence as (split, user, its pages, how many of them are context)."""
    assigner, spec, found = job.data.assigner("train"), support.statistics_of(table, job, labels=labels).spec, []
    for chunk in support.examples_of(table, spec, batch_rows, labels, assigner.cutoffs):
        values, counts = chunk.read("page", lambda values, counts: (iter(values.to_pylist()), counts))
        for index, (owner, count) in enumerate(zip(chunk.owners, counts, strict=True)):
            pages, context = [int(next(values)) for _ in range(count)], chunk.contexts
            split, user = SPLITS[assigner(chunk)[owner]], chunk.subjects["user"][owner].as_py()
            found.append((split, user, pages, 0 if context is None else int(context[index])))
    return sorted(found)


@pytest.mark.parametrize(
    ("task", "data"),
    [
        ({"type": "next", "target": "page"}, {}),
        ({"type": "next", "target": "spend"}, {"max_length": 3}),
        ({"type": "classify", "target": "churned", "per": "token"}, {"max_length": 2, "overlong": "split"}),
        ({"type": "classify", "target": "churned", "reduce": "last"}, {}),
        (CHURN, LABELS),
    ],
)
def test_changing_events_after_a_split_changes_nothing_in_the_prepared_training_data(tmp_path, task, data):
    table, labels = support.clicks(), support.cutoffs() if "labels" in data else None
    assert T in table["at"].to_pylist()
    stored = []
    for name, events in (("as it was", table), ("changed", scrambled_from(table, T))):
        job = support.config(INPUTS, task, tmp_path / name, support.EVENTS | {"validation": {"after": T}} | data)
        run, manifest, _ = support.prepare(events, job, labels)
        files = {name: run.data.read(name) for name in run.data.names() if name != "manifest.json"}
        stored.append((files.pop(max(files)), files, manifest.splits["train"], manifest.targets))
    assert stored[0][1:] == stored[1][1:]
    assert stored[0][0] != stored[1][0]


def test_later_targets_are_scored_once_each_with_the_earlier_history_as_context(tmp_path):
    table, later = support.clicks(), T + datetime.timedelta(hours=5)
    data = support.EVENTS | {"validation": {"after": T}, "test": {"after": later}}
    job = support.config(INPUTS, {"type": "next", "target": "spend", "per": "token"}, tmp_path, data)
    run, manifest, preprocessor = support.prepare(table, job)
    network = support.untrained(table, job)
    whole = Model(network).predict(table.to_pandas()).sort_values("at")
    errors = (whole.groupby("user").prediction.shift() - whole.spend).abs()

    for name, period in (("validation", whole["at"].between(T, later, "left")), ("test", whole["at"] >= later)):
        split = manifest.splits[name]
        parts = [network.metric_sums(batch, 2) for batch in Loader(run.data, preprocessor, Plan(split, 64, 0)).epoch(0)]
        assert sum(sums["task/numbers"] for sums in parts) == errors[period].count()
        assert float(sum(sums["task/distances"] for sums in parts)) == pytest.approx(errors[period].sum(), rel=1e-4)
        assert split.row_counts.read == split.row_counts.used == period.sum()


def test_a_label_of_a_whole_group_is_not_scored_where_it_was_trained_on():
    table = support.clicks()
    data = support.EVENTS | {"validation": {"after": T}}
    job = support.config(INPUTS, {"type": "classify", "target": "churned"}, data=data)
    users = {split: {user for own, user, *_ in examples(table, job) if own == split} for split in SPLITS}
    assert users["validation"]
    assert not users["train"] & users["validation"]
    assert support.statistics_of(table, job).row_counts("validation").skipped["label_seen_earlier"]


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(1, 40), st.sampled_from([None, 2]), st.booleans())
def test_a_label_row_is_made_of_the_events_strictly_before_it(seed, batch_rows, most, keeps_last):
    table, labels = support.clicks(8, seed), support.cutoffs(9, seed)
    data = support.PLAIN_EVENTS | LABELS | {"max_length": most, "overlong": "keep_last" if keeps_last else "keep_first"}
    frame, expected = table.to_pandas().sort_values("at"), []
    for label in labels.to_pylist():
        pages = list(frame[(frame.user == label["user"]) & (frame["at"] < label["cutoff"])].page)
        if pages:
            expected.append(("train", label["user"], pages[-(most or 0) :] if keeps_last else pages[:most], 0))
    job = support.config(INPUTS, CHURN, data=data)
    assert examples(table, job, labels, batch_rows) == sorted(expected)

    statistics = support.statistics_of(table, job, batch_rows, labels)
    rows, events = statistics.row_counts("train"), statistics.row_counts("events")
    assert (rows.read, rows.used, rows.skipped) == (len(labels), len(expected), {"no_events": rows.read - rows.used})
    assert len(table) == events.read == events.used + sum(events.skipped.values())


def test_a_huge_key_is_cut_for_each_of_its_labels_as_it_streams():
    table = pa.table({"user": ["u"] * 20_000, "at": np.arange(20_000)[::-1], "page": np.arange(20_000)[::-1]})
    labels = pa.table({"user": ["u"] * 3, "cutoff": [2, 7_000, 50_000], "left": [0, 1, 0]})
    job = support.config({"page": "category"}, CHURN, data=support.PLAIN_EVENTS | LABELS | {"max_length": 3})
    found = [pages for _, _, pages, _ in examples(table, job, labels)]
    assert found == [[0, 1], [6_997, 6_998, 6_999], [19_997, 19_998, 19_999]]
    assert support.statistics_of(table, job, labels=labels).row_counts("events").skipped == {"in_no_example": 19_992}


def test_changing_an_event_at_or_after_as_of_changes_nothing_in_that_prediction():
    table, labels = support.clicks(), support.cutoffs()
    model = support.untrained_model(table, support.config(INPUTS, CHURN, data=support.EVENTS | LABELS), labels)
    predicted = model.predict(table, labels=labels.drop_columns("left"), embeddings=True)
    assert predicted.select(["user", "cutoff"]) == labels.select(["user", "cutoff"])
    for moment in sorted(set(labels["cutoff"].to_pylist()) & set(table["at"].to_pylist()))[::4]:
        again = model.predict(scrambled_from(table, moment), labels=labels.drop_columns("left"), embeddings=True)
        earlier = pa.compute.field("cutoff") <= moment
        support.assert_close(again.filter(earlier).to_pylist(), predicted.filter(earlier).to_pylist(), 1e-6)
        assert again.filter(~earlier)["probability"] != predicted.filter(~earlier)["probability"]


def test_a_keys_examples_fall_on_one_side_of_a_share_and_part_at_a_time():
    table, labels = support.clicks(), support.cutoffs()
    found = examples(table, support.config(INPUTS, CHURN, data=support.EVENTS | LABELS | {"validation": 0.5}), labels)
    assert {split for split, *_ in found} == {"train", "validation"}
    assert len({(split, user) for split, user, *_ in found}) == len({user for _, user, *_ in found})

    by_time = support.config(INPUTS, CHURN, data=support.EVENTS | LABELS | {"validation": {"after": T}})
    held_out = support.statistics_of(table, by_time, labels=labels).row_counts("validation")
    assert held_out.read == sum(cutoff >= T for cutoff in labels["cutoff"].to_pylist())


def test_label_rows_that_cannot_be_scored_keep_their_place_with_a_null():
    table = support.clicks()
    job = support.config(INPUTS, CHURN, data=support.PLAIN_EVENTS | LABELS)
    model = support.untrained_model(table, job, support.cutoffs())
    late = "2030-01-01"
    labels = pd.DataFrame(
        {"User": ["u1", None, "nobody", "u1", "u1"], "cutoff": [late, late, late, None, "2001-01-01"]}
    )
    predicted = model.predict(table.to_pandas(), labels=labels.set_axis(list("edcba")))
    assert predicted.probability.notna().to_dict() == {"e": True, "d": False, "c": False, "b": False, "a": False}
    assert predicted.probability["e"] == pytest.approx(model.predict(table.to_pandas()).probability[1])
    assert model.predict(table[:0], labels=labels).probability.isna().all()
    assert model.predict(table, labels=labels[:0]).empty
    counts = {k: n for k, n in model.evaluate(table, labels=labels.assign(left=True)).items() if k.startswith("s")}
    assert counts == {"sequences": 1, "skipped.null_key": 1, "skipped.null_as_of": 1, "skipped.no_events": 2}


@pytest.mark.parametrize(
    ("data", "task", "message"),
    [
        ({"validation": {"after": "2024-01-01"}}, CHURN, "validation.after is for event rows"),
        (support.EVENTS | {"validation": {"after": "1/2/2024"}}, CHURN, "Write times as 2024-01-31"),
        (support.EVENTS | {"validation": {"after": 7}}, CHURN, "numbers cannot be compared with times"),
        (support.EVENTS | {"validation": {"after": 2}, "test": {"after": 1}}, CHURN, "must be earlier"),
        (support.EVENTS | {"labels": "/l.parquet", "test": {"after": 1}}, CHURN, "Set labels.as_of"),
        (support.EVENTS | LABELS, {"type": "next", "target": "page"}, "one target for a whole history"),
        (support.EVENTS | {"labels": {"source": "/l", "as_of": "cutof"}}, CHURN, 'Did you mean "cutoff"'),
        (support.EVENTS | {"labels": {"source": "/l", "as_of": "left"}}, CHURN, "cannot be compared with times"),
    ],
)
def test_what_cannot_be_placed_in_time_is_refused(data, task, message):
    table = support.clicks().append_column("left", support.clicks()["churned"])
    with pytest.raises(InputError, match=message):
        examples(table, support.config(INPUTS, task, data=data), support.cutoffs() if "labels" in data else None)


def test_events_that_were_joined_to_their_labels_are_refused():
    table, labels = support.clicks(), support.cutoffs()
    model = support.untrained_model(table, support.config(INPUTS, CHURN, data=support.EVENTS | LABELS), labels)
    with pytest.raises(InputError, match="the later ones too"):
        model.predict(table.join(labels, "user"))
    with pytest.raises(InputError, match="from a label table"):
        model.evaluate(table)
