"""Rows to sequences, and the account of every row."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkseq.dataset.data_warnings import vocabulary_warnings
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.examples.reading import read_examples
from tests import support

NEXT_PAGE = {"inputs": {"page": "category"}, "task": {"type": "next", "target": "page"}}
CHURN = {"inputs": {"page": "category"}, "task": {"type": "classify", "target": "churned"}}
TAGGING = {"type": "classify", "target": "tags", "per": "token"}


def sequences(table, job, name, batch_rows=1000):
    spec, found = support.bound(table, job), []
    for examples in support.examples_of(table, spec, batch_rows):
        values, counts = examples.read(name, lambda values, counts: (iter(values.to_pylist()), counts))
        found += [[next(values) for _ in range(count)] for count in counts]
    return found


def one_user(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({"user": ["u"] * rows, "at": range(rows), "page": range(rows)} | columns)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 50))
def test_events_are_assembled_as_pandas_would_for_any_batching(seed, batch_rows):
    table = support.clicks(8, seed)
    expected = table.to_pandas().sort_values("at").groupby("user").page.apply(lambda pages: [str(p) for p in pages])
    assert sequences(table, support.config(**NEXT_PAGE, data=support.EVENTS), "page", batch_rows) == list(expected)


@settings(max_examples=15)
@given(st.permutations(range(12)), st.integers(1, 12))
def test_tied_events_get_one_order_whatever_order_they_came_in(order, batch_rows):
    table, job = one_user(at=[0] * 5 + [1] + [2] * 6), support.config(**NEXT_PAGE, data=support.EVENTS)
    (found,) = sequences(table.take(order), job, "page", batch_rows)
    assert [found] == sequences(table, job, "page")
    assert (sorted(found[:5]), found[5]) == (list("01234"), "5")
    assert support.statistics_of(table.take(order), job, batch_rows).row_counts("train").ties == 9


def test_ties_are_ordered_alike_however_a_table_types_its_columns():
    job = support.config({"page": "category", "at": "time"}, NEXT_PAGE["task"], data=support.EVENTS)
    typed = one_user(at=pa.array([0] * 9, pa.timestamp("s")))
    as_text = one_user(at=["1970-01-01T00:00Z"] * 9, page=[str(page) for page in range(9)])
    assert sequences(as_text, job, "page") == sequences(typed, job, "page")


def test_ties_do_not_put_one_value_always_before_another():
    table = one_user(at=np.repeat(np.arange(200), 2), page=[0, 1] * 200)
    (found,) = sequences(table, support.config(**NEXT_PAGE, data=support.EVENTS), "page")
    assert 70 < found[::2].count("0") < 130


@pytest.mark.parametrize(
    "at",
    [
        ["9", "10", "100"],
        ["2024-01-01T12:00+09:00", "2024-01-01 04:00", "2024-01-02"],
        ["a", "b", "c"],
        [2**62, 2**62 + 1, 2**62 + 2],
        pa.array([1, 2, 3], pa.timestamp("ms")),
    ],
)
def test_events_are_ordered_by_what_their_values_mean(at):
    table, job = one_user(at=at).take([2, 0, 1]), support.config(**NEXT_PAGE, data=support.EVENTS)
    assert sequences(table, job, "page") == [["0", "1", "2"]]
    assert support.statistics_of(table, job).row_counts("train").ties == 0


@pytest.mark.parametrize(
    "text", ["1/2/2024", "31.01.2024 10:00", "3 Feb 2024", "Feb 3, 2024", "2024-1-5", "2024-1", "3/2024"]
)
def test_times_that_would_be_ordered_as_text_are_refused(text):
    with pytest.raises(InputError, match=f'data.order_by: "{text}" looks like a time'):
        sequences(one_user(at=[text]), support.config(**NEXT_PAGE, data=support.EVENTS), "page")


@pytest.mark.parametrize(("batch_rows", "summaries"), [(1, False), (100, False), (1, True)])
def test_every_event_row_is_accounted_for(batch_rows, summaries):
    table = pa.table(
        {
            "user": [None, None, "a", "a", "a", "a", "b", "c"],
            "at": [1, 2, 1, 2, 3, None, 1, 1],
            "page": [0] * 8,
            "churned": [True, False, True, None, None, None, None, False],
        }
    )
    job = support.config(**CHURN, data=support.EVENTS | {"max_length": 2, "summaries": summaries})
    row_counts = support.statistics_of(table, job, batch_rows).row_counts("train")
    assert (row_counts.read, row_counts.used) == (8, 4 if summaries else 3)
    cut = {} if summaries else {"overlong": 1}
    assert row_counts.skipped == {"null_key": 2, "null_order": 1, "null_target": 1} | cut


def test_every_sequence_row_is_accounted_for():
    table = pa.table({"words": [list("abc"), [], None, ["a"], ["b"]], "label": ["x", "y", None, None, "y"]})
    row_counts = support.statistics_of(table, support.config(data={"max_length": 2})).row_counts("train")
    assert (row_counts.read, row_counts.used, row_counts.tokens_cut) == (5, 2, 1)
    assert row_counts.skipped == {"empty_sequence": 2, "null_target": 1}


@pytest.mark.parametrize("as_events", [False, True])
@pytest.mark.parametrize(
    ("overlong", "expected"), [("keep_last", ["34"]), ("keep_first", ["01"]), ("split", ["0", "12", "34"])]
)
def test_overlong_sequences(as_events, overlong, expected):
    table = one_user(page=range(5)) if as_events else pa.table({"page": [list(range(5))]})
    data = {"max_length": 2, "overlong": overlong} | (support.EVENTS if as_events else {})
    assert sequences(table, support.config(**NEXT_PAGE, data=data), "page") == [list(piece) for piece in expected]


def test_overlong_error_names_the_sequence():
    job = support.config(**NEXT_PAGE, data=support.EVENTS | {"max_length": 2, "overlong": "error"})
    with pytest.raises(InputError, match=r"3 tokens and data.max_length is 2, in the row with user='u'"):
        sequences(one_user(page=range(3)), job, "page")


@pytest.mark.parametrize(("overlong", "first"), [("keep_last", 19_997), ("keep_first", 0)])
def test_a_huge_key_is_cut_as_it_streams_and_keeps_its_label(overlong, first):
    labels = [None] * 20_000
    labels[5], labels[9_000] = False, True
    table = one_user(churned=labels).take(np.random.default_rng(0).permutation(20_000))
    data = support.PLAIN_EVENTS | {"max_length": 3, "overlong": overlong}
    job = support.config({"page": "category"}, CHURN["task"] | {"reduce": "last"}, data=data)

    assert sequences(table, job, "page") == [[str(first + i) for i in range(3)]]
    assert sequences(table, job, "churned") == [["true"]]
    assert max(len(chunk.rows) for chunk in support.examples_of(table, job.spec(), 1000)) < 2_100
    assert support.statistics_of(table, job).row_counts("train").skipped == {"overlong": 19_997}
    with pytest.raises(InputError, match="it varies within a group"):
        sequences(table, support.config(**CHURN, data=data), "churned")


def test_a_key_past_the_limit_is_refused_before_the_rest_of_it_is_read(monkeypatch):
    monkeypatch.setattr("sparkseq.limits.TOKENS", 250)
    batches = iter(one_user(page=range(1000)).to_batches(100))
    with pytest.raises(InputError, match=r"(?s)at least 300 tokens and the limit is 250.*Set data.max_length"):
        list(read_examples(batches, support.config(**NEXT_PAGE, data=support.EVENTS).spec(), True))
    assert len(list(batches)) == 7


def test_a_list_array_sliced_from_row_one_gives_its_own_rows():
    table = pa.table({"frames": [[[0.0, 0.0]], [[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0]]], "label": list("xyz")})
    assert sequences(table[1:], support.config({"frames": "number"}), "frames") == [[[1, 2], [3, 4]], [[5, 6]]]


@pytest.mark.parametrize(
    ("columns", "inputs", "task", "message"),
    [
        (
            {"words": [["a"], list("abcd")], "tags": [["x"], list("xyz")]},
            {"words": "category"},
            TAGGING,
            r'task.target: "tags" has 3 tokens and "words" has 4, in the row with id=8',
        ),
        (
            {"frames": [[[0.0] * 12] * 2, [[0.0] * 12, [0.0] * 11]], "label": ["x", "y"]},
            {"frames": "number"},
            None,
            r"inputs.frames: a value has 11 numbers where others have 12, in the row with id=8",
        ),
        (
            {"sizes": [[1.0, 2.0], [float("inf")]], "label": ["x", "y"]},
            {"sizes": "number"},
            None,
            r"inputs.sizes: a value is infinite \(inf\), in the row with id=8",
        ),
    ],
)
def test_bad_data_is_refused_by_column_and_row(columns, inputs, task, message):
    with pytest.raises(InputError, match=message):
        support.statistics_of(pa.table({"id": [7, 8]} | columns), support.config(inputs, task))


@pytest.mark.parametrize(
    ("inputs", "task", "message"),
    [
        ({"Word": "category"}, None, r'inputs.Word: the table has no column "Word".\nDid you mean "words"\?'),
        ({"words": "number"}, None, r'"words" is array<string> in the table, but a number column takes numbers'),
        ({"tags": {"type": "time", "per": "sequence"}}, None, "but a time column takes dates"),
        ({"words": "text"}, None, "but a text column takes one string"),
        ({"total": "number"}, None, "none of them holds a sequence"),
        (None, {"type": "regress", "target": "label"}, r'task.target: "label" is string'),
        (None, {"type": "classify", "target": "tags"}, "set task.per to token"),
        (None, {"type": "classify", "target": "label", "per": "token"}, "where one for each token is needed"),
        ({"words": "category", "id": "category"}, {"type": "next", "target": "id"}, "it has no next token"),
    ],
)
def test_a_schema_that_does_not_fit_is_refused(inputs, task, message):
    with pytest.raises(InputError, match=message):
        support.bound(support.sentences(), support.config(inputs, task))


def test_column_names_may_differ_in_case_and_outer_spaces():
    table = pa.table({" Words": [["a"]], "LABEL": ["x"]})
    assert sequences(table, support.config(), "words") == [["a"]]


def test_statistics_come_from_the_training_split_alone():
    table = pa.table({"words": [[f"w{i}"] for i in range(400)], "label": ["x", "y"] * 200})
    statistics = support.statistics_of(table, support.config(data={"validation": 0.2, "test": 0.1}))
    used = [statistics.row_counts(split).used for split in ("train", "validation", "test")]
    assert sum(used) == 400
    assert np.abs(np.array(used) - [280, 80, 40]).max() < 25
    assert len(Preprocessor.fit(statistics).codecs["words"].values) == used[0]


def test_equal_inputs_and_the_pieces_of_one_sequence_fall_on_one_side_of_a_split():
    table = pa.table({"words": [list("abcdefgh")] * 20, "label": ["x", "y"] * 10})
    statistics = support.statistics_of(
        table, support.config(data={"validation": 0.5, "max_length": 2, "overlong": "split"})
    )
    assert sorted(sum(statistics.histogram(split).values()) for split in ("train", "validation")) == [0, 80]


def test_a_value_that_is_misspelt_only_in_held_out_rows_is_doubted_and_not_learned():
    table = pa.table({"user": [1] * 4, "at": [1, 2, 3, 4], "page": ["home", "pay now", "home", "pay\u00a0now"]})
    data = support.EVENTS | {"validation": {"after": 4}}
    statistics = support.statistics_of(
        table, support.config({"page": "category"}, {"type": "next", "target": "page"}, data=data)
    )
    assert Preprocessor.fit(statistics).codecs["page"].values == ["home", "pay now"]
    assert list(vocabulary_warnings(Preprocessor.fit(statistics), statistics)) == [
        '"page" has both "pay now" and "pay\\xa0now", which count as different values.'
    ]


def test_a_curly_apostrophe_does_not_move_a_text_to_another_split():
    table = pa.table({"text": ["it's so", "it\u2019s so", "its so"], "label": [0, 1, 0]})
    (examples,) = support.examples_of(table, support.statistics_of(table, support.config({"text": "text"})).spec)
    plain, curly, other = examples.identities
    assert plain == curly != other
