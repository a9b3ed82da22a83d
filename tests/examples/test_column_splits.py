"""Splits by a column: `data.test: {column: split, value: test}`."""

import numpy as np
import pyarrow as pa
import pytest

from sparkseq.errors import InputError
from sparkseq.examples.splits import SPLITS
from tests.support import EVENTS, bound, clicks, config, cutoffs, examples_of, fit, prepare, prepared_files, sentences

VALIDATION = {"validation": {"column": "split", "value": "dev"}}
TEST = {"test": {"column": "split", "value": "test"}}
PAGES = {"inputs": {"page": "category"}, "task": {"type": "next", "target": "page"}}
MARKS = {".": "train", "v": "dev", "t": "test", "T": "Test"}


def marked(table, values):
    return table.append_column("split", pa.array([values[row % len(values)] for row in range(len(table))]))


def events(**marks):
    """For each user, a letter of `MARKS` for each event. An event's page is its time."""
    rows = [
        {"user": user, "at": at, "page": at, "split": MARKS[mark], "label": user}
        for user, own in marks.items()
        for at, mark in enumerate(own)
    ]
    return pa.Table.from_pylist(rows).take(np.random.default_rng(0).permutation(len(rows)))


def sequences(table, batch_rows=1000, **data):
    """For each split and user: the pages of its context, and those that are scored."""
    job = config(**PAGES, data=EVENTS | data)
    assigner, found = job.data.assigner("train"), {}
    for chunk in examples_of(table, bound(table, job), batch_rows, cutoffs=assigner.cutoffs):
        pages = np.split(chunk.rows["page"].to_numpy()[chunk.token_positions()], np.cumsum(chunk.lengths))
        users = chunk.subjects["user"].to_pylist() if "user" in chunk.subjects else [""]
        for owner, context, own in zip(chunk.owners, chunk.contexts, pages, strict=False):
            found[SPLITS[assigner(chunk)[owner]], users[owner]] = own[:context].tolist(), own[context:].tolist()
    return found


def sizes(table, tmp_path, labels=None, **sections):
    _, manifest, _ = prepare(table, config(output=tmp_path, **sections), labels)
    return {name: split.sequences for name, split in manifest.splits.items()}


def test_other_values_and_nulls_train_and_the_model_never_asks_for_the_column(tmp_path):
    table = marked(sentences(), ["train", None, "other", "dev", "test", "holdout"])
    data = VALIDATION | {"test": {"column": "SPLIT", "value": ["test", "holdout"]}}
    model = fit(table, tmp_path, data=data)
    assert sizes(table, tmp_path / "again", data=data) == {"train": 30, "validation": 10, "test": 20}
    assert "split" not in (tmp_path / "model" / "encoding.json").read_text().lower()
    test_rows = sentences().filter(np.arange(60) % 6 >= 4)
    assert len(model.predict(test_rows)) == 20
    assert model.evaluate(test_rows)["loss"] == pytest.approx(model.metrics["test"]["loss"], abs=1e-5)
    assert fit(table, tmp_path, data=data).metrics == model.metrics


def test_it_prepares_what_separate_sources_would(tmp_path):
    table = marked(sentences(), ["train", "train", "test"])
    fit(table, tmp_path / "column", data=TEST)
    is_test = np.arange(60) % 3 == 2
    fit(table.filter(~is_test), tmp_path / "sources", data={"test": table.filter(is_test)})
    assert prepared_files(tmp_path / "column") == prepared_files(tmp_path / "sources")


def test_a_source_of_its_own_needs_no_such_column():
    model = fit(marked(sentences(), ["train", "test"]), data=TEST | {"validation": sentences(7, seed=1)})
    assert {name: own["used"] for name, own in model.metrics["data"].items()} == {
        "train": 30,
        "validation": 7,
        "test": 30,
    }


@pytest.mark.parametrize(
    ("values", "value"), [([0, 1], "1"), (["0", "1"], 1), ([np.nan, 1.0], 1), ([0, 1], 1.0), ([False, True], True)]
)
def test_values_compare_as_categories(values, value, tmp_path):
    data = {"test": {"column": "split", "value": value}}
    assert sizes(marked(sentences(), values), tmp_path, data=data) == {"train": 30, "test": 30}


@pytest.mark.parametrize(("by_column", "by_share"), [("test", "validation"), ("validation", "test")])
def test_a_share_is_taken_from_the_rest(by_column, by_share, tmp_path):
    data = {by_column: {"column": "split", "value": "b"}, by_share: 0.5}
    found = sizes(marked(sentences(), "ab"), tmp_path, data=data)
    assert found[by_column] == 30
    assert 8 < found[by_share] < 22


def test_held_out_events_have_the_earlier_ones_as_context():
    assert sequences(events(a="..vt", b=".tt", c="vv", d="t", e=".."), **VALIDATION, **TEST) == {
        ("train", "a"): ([], [0, 1]),
        ("validation", "a"): ([0, 1], [2]),
        ("test", "a"): ([0, 1, 2], [3]),
        ("train", "b"): ([], [0]),
        ("test", "b"): ([0], [1, 2]),
        ("validation", "c"): ([], [0, 1]),
        ("test", "d"): ([], [0]),
        ("train", "e"): ([], [0, 1]),
    }


def test_validation_by_time_leaves_the_test_its_events():
    assert sequences(events(a="...t", b=".ttt"), validation={"after": 2}, **TEST) == {
        ("train", "a"): ([], [0, 1]),
        ("validation", "a"): ([0, 1], [2]),
        ("test", "a"): ([0, 1, 2], [3]),
        ("train", "b"): ([], [0]),
        ("test", "b"): ([0], [1, 2, 3]),
    }


def test_a_single_series_validates_on_the_events_before_the_test():
    found = sequences(events(a="...tt"), group_by=[], validation=0.2, **TEST)
    assert [scored for _, scored in found.values()] == [[0, 1], [2], [3, 4]]


def test_tied_events_keep_their_order_within_a_split():
    table = events(a="." * 8 + "t" * 8).set_column(1, "at", pa.array([0] * 16))
    ((_, unsplit),) = sequences(table, test={"after": 1}).values()
    assert sequences(table, **TEST)["test", "a"] == ([n for n in unsplit if n < 8], [n for n in unsplit if n >= 8])


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        (".t.", r"data.test: a test event comes before a training event .*\"train\".* user='a', at=1"),
        (".tv", r"data.test: a test event comes before a validation event"),
        ("v.t", r"data.validation: a validation event comes before a training event .* at=0"),
    ],
)
def test_an_event_out_of_turn_is_refused(marks, message):
    with pytest.raises(InputError, match=message):
        fit(events(a=marks, b=".vt"), **PAGES, data=EVENTS | VALIDATION | TEST)


@pytest.mark.parametrize("overlong", ["keep_last", "keep_first"])
def test_shedding_a_long_group_changes_nothing(overlong):
    table = events(a="." * 2000 + "v" * 1500 + "tt", b="t" * 3000, c=".." + "t" * 3000)
    data = VALIDATION | TEST | {"max_length": 4, "overlong": overlong}
    whole = sequences(table, 100_000, **data)
    assert whole["test", "b"] == ([], [0, 1, 2, 3] if overlong == "keep_first" else [2996, 2997, 2998, 2999])
    assert sequences(table, 100, **data) == whole


@pytest.mark.parametrize("overlong", ["keep_last", "keep_first"])
def test_shedding_does_not_hide_an_event_out_of_turn(overlong):
    table = events(a="t" * 50 + "." + "t" * 3000).sort_by([("split", "ascending")])
    with pytest.raises(InputError, match="comes before a training event"):
        sequences(table, 100, **TEST, max_length=4, overlong=overlong)


def test_whole_keys_are_held_out_with_their_one_label(tmp_path):
    table = events(a="...", b="..", c="vvv", d="tt", e="t")
    found = sizes(table, tmp_path, inputs={"page": "category"}, data=EVENTS | VALIDATION | TEST)
    assert found == {"train": 2, "validation": 1, "test": 2}


def test_a_split_with_nothing_to_score_is_refused():
    with pytest.raises(InputError, match=r"data.test: none of the 3 rows .*label_seen_earlier"):
        fit(events(a="..t", b=".tt"), inputs={"page": "category"}, data=EVENTS | TEST)


LEFT = {"inputs": {"page": "category"}, "task": {"type": "classify", "target": "left"}}


@pytest.mark.parametrize("as_of", [None, "cutoff"])
def test_a_label_table_has_the_column(as_of):
    labels = marked(cutoffs(), ["train", "train", "dev", "test"])
    model = fit(clicks(), **LEFT, data=EVENTS | VALIDATION | TEST | {"labels": {"source": labels, "as_of": as_of}})
    assert [model.metrics["data"][name]["read"] for name in SPLITS] == [30, 15, 15]
    assert len(model.predict(clicks(), labels=cutoffs())) == 60


def test_label_rows_validate_by_time_and_test_by_a_column():
    labels = pa.table({"user": ["a"] * 4, "cutoff": [1, 2, 3, 4], "left": [0, 1, 0, 1], "split": [*"tnnt"]})
    data = {"validation": {"after": 3}, "test": {"column": "split", "value": "t"}}
    job = config(**LEFT, data=EVENTS | data | {"labels": {"source": "/unused", "as_of": "cutoff"}})
    assigner = job.data.assigner("train")
    spec = job.spec()
    (chunk,) = examples_of(events(a="....."), spec, labels=labels, cutoffs=assigner.cutoffs)
    found = dict(zip(chunk.subjects["cutoff"].to_pylist(), assigner(chunk), strict=True))
    assert [SPLITS[found[cutoff]] for cutoff in (1, 2, 3, 4)] == ["test", "train", "validation", "test"]


def test_with_a_label_table_a_column_of_the_events_is_refused():
    with pytest.raises(InputError, match=r'data.test.column: the labels table has no column "split".\nWith a label'):
        fit(marked(clicks(), ["test"]), **LEFT, data=EVENTS | TEST | {"labels": cutoffs()})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["Train", "Train", "Test"], r'data.test.value: no row has "test" in "split".\n.*: "Train", "Test"'),
        (["train", "test", "test "], r'"split" is "test " in 20 of the rows.*\n.*\["test", "test "\]'),
        ([None], "The column is empty in every row"),
        (["test"], "no row is left to train on"),
        ([["test"]], r'data.test.column: "split" is array<string>'),
        ([0.5], r"data.test.column: 0.5 is not a whole number"),
    ],
)
def test_values_that_do_not_fit_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        fit(marked(sentences(), values), data=TEST)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"data": {"test": {"column": "split"}}}, "data.test: a split by a column needs both"),
        ({"data": {"test": {"column": "split", "values": 1}}}, 'Did you mean "value"'),
        ({"data": {"test": {"column": "split", "value": []}}}, "data.test.value: expected a value"),
        ({"data": {"test": {"column": "split", "value": None}}}, "data.test.value: expected a string"),
        ({"data": TEST | {"validation": TEST["test"]}}, 'both hold out "test"'),
        ({"data": EVENTS | VALIDATION | {"test": {"after": 3}}}, "Hold out test by a column too"),
        ({"data": EVENTS | TEST | {"labels": "/a", "validation": "/b"}}, "Hold out validation by a column too"),
        ({"data": TEST, "inputs": {"Split": "category"}}, 'inputs.Split: "Split" is also data.test.column'),
        ({"data": TEST, "task": {"type": "classify", "target": "split"}}, 'task.target: "split" is also'),
    ],
)
def test_configs_that_cannot_be_right_are_refused(sections, message):
    with pytest.raises(InputError, match=message):
        config(**sections)
