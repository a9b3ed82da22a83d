from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.columns.number import Number
from sparkseq.columns.statistics import Statistics
from sparkseq.columns.text import Text
from sparkseq.columns.time import Time, microseconds
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN, Vocabulary


def array(values, dtype=None):
    made = pa.array(values, dtype)
    return made.cast(arrays.widen(made.type))


def read(column, values):
    return column.read(array(values), np.array([len(values)]))


def fit(column, *chunks):
    statistics = Statistics()
    for chunk in chunks:
        column.observe(read(column, chunk), statistics)
    return column.fit(statistics)


def encode(column, codec, values):
    return codec.encode(read(column, values)).to_pylist()


def test_missing_and_unseen_values_have_ids_of_their_own():
    codec = fit(Category(), ["b", "a", None, "b"])
    assert encode(Category(), codec, ["a", "b", None, "z"]) == [FIRST_ID, FIRST_ID + 1, MISSING, UNSEEN]


def test_rare_values_fall_out_of_the_vocabulary():
    values = list("aaabbccd")
    assert fit(Category(min_count=2), values).values == ["a", "b", "c"]
    assert fit(Category(max_vocab=2), values[::-1]).values == ["a", "b"]


def test_integers_are_ordered_as_numbers():
    assert fit(Category(), [10, 9, -1]).values == ["-1", "9", "10"]


@pytest.mark.parametrize(
    ("trained", "asked"),
    [([7], [7.0]), ([7], ["7"]), (["7.0"], [7]), ([7], [Decimal("7.00")]), ([True], ["True"]), (["TRUE"], [True])],
)
def test_a_category_is_the_same_however_a_table_types_it(trained, asked):
    assert encode(Category(), fit(Category(), trained), asked) == [FIRST_ID]


def test_a_fraction_is_not_a_category():
    with pytest.raises(arrays.BadValue, match=r"1\.5 is not a whole number") as caught:
        read(Category(), [1.0, float("nan"), 1.5])
    assert caught.value.position == 2


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("words", ["don't", "stop", ",", "café", "!!", "🙂"]),
        ("whitespace", ["Don't", "stop,", "CAFÉ!!", "🙂"]),
        ("chars", list(" Don't  stop,\nCAFÉ!! 🙂")),
    ],
)
def test_text_is_cut_into_pieces(split, expected):
    cells = array(["sliced off", " Don't  stop,\nCAFÉ!! 🙂", " \t ", "", None])[1:]
    tokens = Text(split=split).tokens(cells)
    assert tokens[0].as_py() == expected
    assert arrays.lengths_of(tokens)[1:].tolist() == [0, 0, 0]


def test_numbers_are_standardised_and_missing_ones_marked():
    codec = fit(Number(), [1.0, None, 3.0, float("nan")])
    assert codec.has_missing
    np.testing.assert_array_equal(encode(Number(), codec, [1, 3, None]), [-1, 1, np.nan])


@pytest.mark.parametrize("constant", [0.0, 0.1, 518.67, 1e15])
def test_a_constant_column_becomes_zeros(constant):
    codec = fit(Number(), [constant] * 7, [constant] * 3)
    assert encode(Number(), codec, [constant]) == [0]


@given(st.integers(0, 1000), st.integers(1, 199), st.sampled_from([0.0, 1e6]))
def test_a_scale_matches_numpy_and_does_not_depend_on_the_chunks(seed, cut, offset):
    values = np.random.default_rng(seed).normal(offset, [1.0, 50.0], size=(200, 2))
    whole = fit(Number(), values.tolist())
    assert fit(Number(), values[cut:].tolist(), values[:cut].tolist()) == whole
    np.testing.assert_allclose(whole.deviation, values.std(0), rtol=1e-3)
    np.testing.assert_allclose((whole.mean - values.mean(0)) / values.std(0), 0, atol=1e-3)


def test_frames_share_one_scale_and_decode_to_their_shape():
    frames = np.arange(24.0).reshape(4, 2, 3)
    codec = fit(Number(), frames.tolist())
    assert (codec.shape, len(set(codec.mean))) == ((2, 3), 1)
    encoded = np.array(encode(Number(), codec, frames.tolist())).reshape(4, 6)
    np.testing.assert_allclose(codec.decode(encoded).to_pylist(), frames, atol=1e-5)


def test_spark_ml_vectors_are_read_dense_or_sparse():
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0, 3.0]}
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [5.0]}
    assert read(Number(), [sparse, None, dense]).to_pylist() == [[0, 0, 5], None, [1, 2, 3]]


@pytest.mark.parametrize(
    ("values", "position", "message"),
    [
        ([1.0, float("-inf")], 1, "infinite"),
        ([[1.0, 2.0], [3.0, 4.0], [5.0]], 2, "1 numbers where others have 2"),
        ([[[1.0], [2.0]], None, [[3.0], [float("inf")]]], 2, "infinite"),
    ],
)
def test_a_bad_number_is_found_by_its_position(values, position, message):
    with pytest.raises(arrays.BadValue, match=message) as caught:
        fit(Number(), values)
    assert caught.value.position == position


@pytest.mark.parametrize(
    "value",
    [
        date(2024, 3, 1),
        datetime(2024, 3, 1),
        datetime(2024, 3, 1, tzinfo=UTC),
        "2024-03-01",
        " 2024-03-01 00:00:00 ",
        "2024-03-01T00:00:00.000000000Z",
        "2024-03-01T02:00+02:00",
    ],
)
def test_one_instant_in_any_spelling(value):
    assert microseconds(array([value, None])).to_pylist() == [1_709_251_200_000_000, None]


@pytest.mark.parametrize("text", ["01/02/2024", "2024-02-30", "soon"])
def test_what_is_not_an_iso_time_is_refused(text):
    with pytest.raises(arrays.BadValue, match=text) as caught:
        microseconds(array(["2024-01-01"] * 5 + [text, None]))
    assert caught.value.position == 5


def test_a_time_becomes_its_gap_and_its_cycles():
    times = array(["2024-01-01 06:00", "2024-01-01 06:01", "2024-01-08 06:00"])
    features = np.array(Time().read(times, np.array([2, 1])).to_pylist())
    np.testing.assert_allclose(features[:, 0], [np.nan, np.log(61), np.nan])
    np.testing.assert_allclose(features[0, [1, 4]], [1, 0], atol=1e-9)  # A quarter of a day.
    np.testing.assert_allclose(features[0, [2, 5]], features[2, [2, 5]])  # A week apart.


def test_fingerprints_never_change_because_splits_depend_on_them():
    columns = [array(["tail"]), array([7]), array([[0.5, None]])]
    assert [int(fingerprint([column], 1)[0]) for column in columns] == [
        14655852486547834559,
        7191089600892374487,
        5191934430685597060,
    ]


def test_a_fingerprint_ignores_widths_and_slicing_but_not_order():
    def of(values):
        return fingerprint([values], len(values)).tolist()

    assert of(array([1, None], pa.int8())) == of(array([1.0, float("nan")]))
    assert of(array([["x"], ["a", "b"]])[1:]) == of(array([["a", "b"]]))
    assert len(set(of(array([["a", "b"], ["b", "a"], ["ab"], [], None])))) == 5


def test_text_is_the_same_however_its_accents_and_apostrophes_were_typed():
    typed = pa.array(["caf\u00e9 don't - go", "cafe\u0301 don\u2019t \u2013 go", None], pa.large_string())
    assert Text().tokens(typed).to_pylist() == [["caf\u00e9", "don't", "-", "go"]] * 2 + [None]
    accents = pa.array(["\u00e9", "e\u0301"], pa.large_string())
    assert Category().comparable(accents).to_pylist() == ["\u00e9"] * 2
    assert len(set(fingerprint([accents], 2))) == 1


@pytest.mark.parametrize(
    ("values", "pair"),
    [(["Yes", "no", "yes"], ("Yes", "yes")), (["no", "no."], ("no", "no.")), (["A", "a", "ab", "b"], None)],
)
def test_values_that_are_probably_one_are_pointed_out(values, pair):
    assert Vocabulary(values=values, counts=[1] * len(values)).lookalikes() == pair
