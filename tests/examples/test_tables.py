"""Tables as they are kept: one series, times as numbers, structs, and keys in any type."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkseq import InputError
from sparkseq.columns import epoch
from sparkseq.dataset.data_warnings import data_warnings, skipped_row_warnings
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.examples import groups, names, streams
from tests import support

NEXT = {"type": "next", "target": "page"}
TIMED = {"page": "category", "at": "time"}
LABELLED = support.EVENTS | {"labels": {"source": "/labels", "as_of": "cutoff"}}
LEFT = {"type": "classify", "target": "left"}


def series(rows=100):
    at = pd.date_range("2024-01-01", periods=rows, freq="7h")
    return pd.DataFrame({"at": at, "page": np.arange(rows) % 5}).sample(frac=1, random_state=0)


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def used(statistics):
    return [statistics.row_counts(split).used for split in ("train", "validation", "test")]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"validation": 0.1}, [90, 10, 0]),
        ({"validation": 0.2, "test": 0.1}, [70, 20, 10]),
        ({"validation": 0.2, "test": {"after": "2024-01-15"}}, [28, 20, 52]),
        ({"validation": 0.1, "max_length": 20}, [20, 10, 0]),
    ],
)
def test_a_share_of_a_single_series_is_its_end(data, expected):
    job = support.config(TIMED, NEXT, data={"order_by": "at"} | data)
    assert used(support.statistics_of(arrow(series()), job, batch_rows=7)) == expected


def test_a_single_series_is_predicted_and_carried_on_as_one_with_a_key():
    frame = series().sort_values("at")
    model = support.untrained_model(arrow(frame), support.config(TIMED, NEXT, data={"order_by": "at"}))
    assert model.predict(arrow(frame)).column_names == list(model.predict(frame)) == ["prediction", "top_k"]
    later, state = model.advance(frame[60:], model.advance(frame[:60])[1], per="token")
    assert len(state) == 1
    support.assert_close(list(later.surprise), list(model.predict(frame, per="token").surprise[60:]))


def test_labels_of_a_single_series_are_split_by_their_moment():
    labels = pa.table({"cutoff": pd.date_range("2024-01-03", periods=10, freq="3D"), "left": [True, False] * 5})
    job = support.config(TIMED, LEFT, data=LABELLED | {"group_by": [], "validation": 0.2})
    assert used(support.statistics_of(arrow(series()), job, labels=labels)) == [8, 2, 0]


def spelled_times(frame):
    seconds, day, clock = frame["at"].astype("int64") // 10**9, frame["at"].dt.normalize(), frame["at"].dt
    with_clock = {"type": "time", "clock": "clock"}
    return {
        "seconds": (frame.assign(at=seconds), "time"),
        "float seconds": (frame.assign(at=seconds * 1.0), {"type": "time", "unit": "s"}),
        "mixed units": (frame.assign(at=seconds * 1000 ** (frame.index % 4)), "time"),
        "a typed clock": (frame.assign(at=day.dt.date, clock=clock.time), with_clock),
        "an American clock": (frame.assign(at=day, clock=clock.strftime("%-I:%M %p")), with_clock),
        "a date of digits": (frame.assign(at=clock.strftime("%Y%m%d").astype(int), clock=clock.time), with_clock),
    }


@pytest.mark.parametrize("form", spelled_times(series()))
def test_times_in_any_form_give_the_same_sequences_and_keep_the_future_out(form):
    def encoded(frame, column):
        order = ["at", "clock"] if "clock" in frame else ["at"]
        job = support.config(
            TIMED | {"at": column}, NEXT, data={"order_by": order, "test": {"after": "2024-01-09 12:00"}}
        )
        table = support.tables.to_arrow(frame, [], "frame")
        preprocessor = support.preprocessor_of(table, job)
        return [
            repr(preprocessor.encode(own).to_pydict())
            for own in support.examples_of(table, preprocessor.spec, cutoffs=job.data.cutoffs())
        ]

    assert encoded(*spelled_times(series())[form]) == encoded(series(), "time")


def test_numbers_that_order_events_are_compared_with_a_time_as_an_epoch():
    table = arrow(spelled_times(series())["seconds"][0])
    job = support.config({"page": "category"}, NEXT, data={"order_by": "at", "validation": {"after": "2024-01-15"}})
    assert used(support.statistics_of(table, job)) == [48, 52, 0]


@pytest.mark.parametrize(
    ("unit", "at", "message"),
    [(None, 7, "Give the input its unit"), ("s", 1.7e12, "10,000"), (None, 2024013113, "a date followed by an hour")],
)
def test_a_number_that_is_no_time_is_refused(unit, at, message):
    job = support.config(TIMED | {"at": {"type": "time", "unit": unit}}, NEXT, data={"order_by": "at"})
    with pytest.raises(InputError, match=message):
        support.statistics_of(pa.table({"at": [at], "page": [1]}), job)


def test_digits_of_a_date_and_an_hour_are_seconds_only_if_the_config_or_other_values_say_so():
    assert epoch.microseconds(pa.array([2024013113]), "s").to_pylist() == [2024013113_000000]
    assert epoch.unit_of(np.array([2024013113.0, 2024020100.0])) is None
    assert epoch.unit_of(np.array([2024013113.0, 2024013159.0])) == "s"


def test_months_are_times():
    table = pa.table({"at": [f"2023-{month:02}" for month in range(12, 0, -1)], "page": np.arange(12) % 3})
    job = support.config(TIMED, NEXT, data={"order_by": "at", "validation": {"after": "2023-10"}})
    assert used(support.statistics_of(table, job)) == [9, 3, 0]


def test_fields_of_structs_are_read_as_columns_are():
    flat = support.clicks().to_pandas()
    nested = pd.DataFrame(
        {"at": flat["at"], "e": [{"who": {"id": u}, "Page": p} for u, p in zip(flat.user, flat.page, strict=True)]}
    )
    renamed = flat.rename(columns={"user": "e.who.id", "page": "e.page"})
    job = support.config(
        {"e.page": "category"}, NEXT | {"target": "e.page"}, data={"group_by": "e.who.id", "order_by": "at"}
    )
    model = support.untrained_model(arrow(renamed), job)
    for frame in (nested, arrow(nested)):
        found = model.predict(frame)
        assert (found if isinstance(found, pa.Table) else arrow(found)).to_pylist() == model.predict(
            arrow(renamed)
        ).to_pylist()
    with pytest.raises(InputError, match=r'Did you mean "e\.who\.di"'):
        model.predict(nested.assign(e=[{"who": {"di": 1}, "page": 1}] * len(flat)))


def test_a_field_of_an_array_of_structs_is_a_sequence():
    flat = support.sentences()
    model = support.untrained_model(
        flat.rename_columns({"words": "legs.word"}), support.config({"legs.word": "category"})
    )
    legs = pa.table({"legs": [[{"word": word, "n": 1} for word in row] for row in flat["words"].to_pylist()] + [None]})
    expected = model.predict(flat.rename_columns({"words": "legs.word"}))["probability"].to_pylist()
    support.assert_close(model.predict(legs)["probability"].to_pylist(), [*expected, None])


def test_columns_that_are_not_read_may_hold_anything():
    frame = support.clicks().to_pandas().assign(at=lambda own: own["at"].dt.floor("3h"))
    model = support.untrained_model(arrow(frame), support.config(TIMED, NEXT, data=support.EVENTS))
    odd = frame.assign(band=pd.cut(frame.spend, 3), file="a\udc80", half=np.float16(1), z=1j, thing=object(), big=2**70)
    odd = odd.assign(
        month=frame["at"].dt.to_period("M"), clock=frame["at"].dt.time, wait=pd.Timedelta(1), empty=[{}] * len(odd)
    )
    odd = pd.concat([odd, frame.spend], axis=1)
    assert model.predict(odd).equals(model.predict(frame))


DAY = datetime.datetime(2020, 1, 1)
KEYS = {
    "numbers": [
        lambda n: pa.array(n + 10**10),
        lambda n: pa.array(n + 1e10),
        lambda n: pa.array(n + 10**10, pa.uint64()),
        lambda n: pa.array([decimal.Decimal(f"{own + 10**10}.00") for own in n]),
        lambda n: pa.array([f"{own + 10**10}.0" for own in n]),
    ],
    "days": [
        lambda n: pa.array([DAY + datetime.timedelta(int(own)) for own in n], pa.timestamp("ns")),
        lambda n: pa.array([DAY + datetime.timedelta(int(own)) for own in n], pa.timestamp("s", "UTC")),
        lambda n: pa.array([(DAY + datetime.timedelta(int(own))).date() for own in n]),
        lambda n: pa.array([f"2020-01-{own + 1:02}" for own in n]),
    ],
    "UUIDs": [
        lambda n: pa.array([uuid.UUID(int=int(own)).bytes for own in n], pa.uuid()),
        lambda n: pa.array([str(uuid.UUID(int=int(own))) for own in n]).dictionary_encode(),
    ],
}


def keyed(table, spell):
    return table.set_column(0, "user", spell(np.array([int(user[1:]) for user in table["user"].to_pylist()])))


@pytest.mark.parametrize("kind", KEYS)
def test_a_key_finds_its_labels_and_its_state_in_any_type(kind):
    clicks, labels = support.clicks(8), support.cutoffs(8)
    by_labels = support.untrained_model(clicks, support.config(TIMED, LEFT, data=LABELLED), labels)
    streamed = support.untrained_model(clicks, support.config(TIMED, NEXT | {"per": "token"}, data=support.EVENTS))
    early = clicks["at"].to_numpy() < np.datetime64("2024-01-01T04:00")
    with_targets = by_labels.predict(clicks, labels=labels)["probability"].to_pylist()
    surprises = streamed.predict(clicks)["surprise"].filter(~early).to_pylist()
    for first in KEYS[kind]:
        _, state = streamed.advance(keyed(clicks.filter(early), first))
        for second in KEYS[kind]:
            found = by_labels.predict(keyed(clicks, first), labels=keyed(labels, second))
            support.assert_close(found["probability"].to_pylist(), with_targets)
            found, after = streamed.advance(keyed(clicks.filter(~early), second), state)
            support.assert_close(found["surprise"].to_pylist(), surprises)
            assert len(after) == 8


def test_a_code_is_not_a_number_and_a_float_that_has_lost_digits_is_refused():
    clicks, labels = support.clicks(8), support.cutoffs(8)
    model = support.untrained_model(clicks, support.config(TIMED, LEFT, data=LABELLED), labels)
    codes = keyed(clicks, lambda n: pa.array([f"00{own}" for own in n]))
    found = model.predict(codes, labels=keyed(labels, pa.array), summaries=True)
    assert {own["events"] for own in found["summaries"].to_pylist()} == {0}
    with pytest.raises(InputError, match="has lost digits"):
        model.predict(
            keyed(clicks, lambda n: pa.array(n + 2.0**60)), labels=keyed(labels, lambda n: pa.array(n + 2**60))
        )


def test_an_event_input_marked_per_sequence_is_stored_once_or_refused_if_it_varies():
    def job(name):
        return support.config(
            {"page": "category", name: {"type": "number", "per": "sequence"}}, NEXT, data=support.EVENTS
        )

    preprocessor = support.preprocessor_of(support.clicks(), job("churned"))
    assert support.batch_of(support.clicks(), preprocessor).columns["churned"].values.shape == (30, 1, 1)
    with pytest.raises(InputError, match=r"inputs\.spend: it is marked per: sequence, and differs"):
        support.statistics_of(support.clicks(), job("spend"))


@pytest.mark.parametrize(
    ("empty", "expected"),
    [
        (4, []),
        (90, ['90 of 100 train rows (90.0%) were skipped, because "lab" is empty in them. Check data.order_by.']),
    ],
)
def test_a_large_share_of_skipped_rows_is_blamed_on_its_column(empty, expected):
    table = arrow(series().assign(user=1, lab=np.where(np.arange(100) < empty, np.nan, 1)))
    job = support.config(TIMED, NEXT, data={"group_by": "user", "order_by": ["at", "lab"]})
    assert skipped_row_warnings(support.statistics_of(table, job, batch_rows=9)) == expected


def test_a_busy_key_with_many_labels_is_sorted_a_few_times_and_not_at_every_batch(monkeypatch):
    rows, sorted_rows = 40_000, []
    table = pa.table({"user": np.zeros(rows, int), "at": np.arange(rows), "page": np.arange(rows) % 3})
    labels = pa.table(
        {"user": np.zeros(rows // 10, int), "cutoff": np.arange(10, rows + 1, 10), "left": np.arange(rows // 10) % 2}
    )
    monkeypatch.setattr(streams, "in_order", lambda own: sorted_rows.append(len(own)) or groups.in_order(own))
    job = support.config({"page": "category"}, LEFT, data=LABELLED | {"max_length": 10})
    assert support.statistics_of(table, job, batch_rows=200, labels=labels).row_counts("events").used == rows
    assert sum(sorted_rows) < 4 * rows


def test_finding_the_columns_of_a_wide_table_takes_a_few_looks_at_each(monkeypatch):
    def looks(width):
        frame = series(5).join(pd.DataFrame(np.ones((5, width))).add_prefix("N"))
        inputs = TIMED | {f"n{i}": "number" for i in range(width)}
        model, counted = (
            support.untrained_model(arrow(frame), support.config(inputs, NEXT, data={"order_by": "at"})),
            [],
        )
        with monkeypatch.context() as patched:
            indexed = names._indexed
            patched.setattr(names, "_indexed", lambda own, key: counted.append(len(own)) or indexed(own, key))
            model.predict(frame)
        return sum(counted)

    assert looks(200) < 5 * looks(50)


@pytest.mark.parametrize(
    ("users", "said"),
    [
        (["7", "8", "a", "007"], None),
        (["1", "1.0", "1.5", "2"], None),
        (["7", "7.0", "8", "9"], "in 25 row(s), like 7.0"),
        (["", " ", "a", "b"], "is empty text in 50 row(s)"),
    ],
)
def test_text_keys_that_are_probably_misspelt_are_warned_of(users, said):
    table = arrow(series().assign(user=users * 25))
    statistics = support.statistics_of(table, support.config(TIMED, NEXT, data=support.EVENTS), batch_rows=9)
    assert [said in warning for warning in data_warnings(statistics, Preprocessor.fit(statistics))] == [True] * bool(
        said
    )


def test_a_state_that_spells_whole_numbers_otherwise_in_text_is_refused():
    clicks = support.clicks(8)
    model = support.untrained_model(clicks, support.config(TIMED, NEXT, data=support.EVENTS))
    _, state = model.advance(keyed(clicks, lambda n: pa.array(n.astype(str))))
    with pytest.raises(InputError, match=r"like 7\.0 in the other"):
        model.advance(keyed(clicks, lambda n: pa.array(n.astype(float).astype(str))), state)


@pytest.mark.parametrize("pattern", ["%B", "%b"])
def test_months_by_name_are_in_the_order_of_the_calendar(pattern):
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    table = pd.DataFrame({"year": months.year, "month": months.strftime(pattern), "page": np.arange(30) % 7})
    job = support.config({"page": "category"}, NEXT | {"per": "token"}, data={"order_by": ["year", "month"]})
    model = support.untrained_model(arrow(table), job)
    expected = model.predict(table.assign(month=months.month)).surprise
    np.testing.assert_allclose(model.predict(table).surprise, expected)


@pytest.mark.parametrize("at", ["Monday", "Tue", "Q1 2024", "Jan-24"])
def test_other_names_of_times_are_not_ordered_by_the_alphabet(at):
    with pytest.raises(InputError, match="would be ordered as text"):
        support.statistics_of(
            arrow(series().assign(at=at)), support.config({"page": "category"}, NEXT, data={"order_by": "at"})
        )
