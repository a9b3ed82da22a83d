"""Windows: what the plan draws, and what a loader cuts."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sparkseq.dataset.manifest import Bucket, Shard, Split
from sparkseq.dataset.series.window_plan import WindowPlan
from sparkseq.examples.row_counts import RowCounts
from sparkseq.worker.loaders import Loaders
from tests import series, support


@st.composite
def plans(draw):
    shards = [Shard(file="", rows=[rows]) for rows in draw(st.lists(st.integers(1, 30), min_size=1, max_size=3))]
    buckets = [Bucket(total_length=50, block_rows=draw(st.integers(1, 12)))]
    split = Split(row_counts=RowCounts(), tokens=0, buckets=buckets, shards=shards)
    return split, draw(st.integers(1, 9)), draw(st.integers(1, 70)), draw(st.integers(0, 99))


def named(step):
    return [
        (block, row, place)
        for block in step.rows
        for row, place in zip(step.rows[block].tolist(), step.places[block].tolist(), strict=True)
    ]


@given(plans())
def test_each_series_gives_its_windows_once_an_epoch_and_others_in_the_next(arguments):
    plan = WindowPlan(*arguments)
    first, second = ([own for step in range(plan.steps) for own in named(plan.step(epoch, step))] for epoch in (0, 1))
    counts = Counter(own[:2] for own in first)
    assert (len(counts), set(counts.values())) == (arguments[0].sequences, {arguments[1]})
    assert len(set(first + second)) == 2 * len(first)
    assert all(0 <= place < 1 for *_, place in first)


@given(plans(), st.integers(1, 5), st.data())
def test_any_step_is_the_same_on_any_number_of_ranks_in_even_slices(arguments, ranks, data):
    plan = WindowPlan(*arguments)
    step = data.draw(st.integers(0, plan.steps - 1))
    slices = [named(WindowPlan(*arguments).step(3, step, rank, ranks)) for rank in range(ranks)]
    assert sorted(own for part in slices for own in part) == sorted(named(plan.step(3, step)))
    assert max(map(len, slices)) - min(map(len, slices)) <= 1


def numbered_days():
    """The target is the day's number. One day has no row, and one no value."""
    table = series.sales(3, 60)
    table["sold"] = table["visits"] = table.day.dt.dayofyear.astype(float)
    return table[table.sold != 30].assign(sold=lambda own: own.sold.where(own.sold != 33))


def windows_of(loader):
    return [batch.series for batch in loader.epoch(0)]


def test_a_window_holds_each_period_in_its_place_and_only_the_known_ahead_beyond_its_origin(tmp_path):
    train = series.BRIEF | {"windows": 50}
    run, _, preprocessor = series.prepare(
        numbered_days(), tmp_path, inputs=series.INPUTS, data={"test": {"last": 5}}, train=train
    )
    loaders, context = Loaders.of(run.data, preprocessor, run.config().train, 0, 1), preprocessor.series.context
    for loader, last_day in [(loaders.splits["train"], 48), (loaders.latest, 55), (loaders.splits["test"], 60)]:
        latest = 0
        for windows in windows_of(loader):
            days = (windows.origins - pd.Timestamp("2023-12-31").value // 86_400e9)[:, None] + torch.arange(-context, 7)
            has_row = (days >= 1) & (days <= last_day) & (days != 30)
            values = torch.cat([windows.past, windows.truth], dim=1)
            torch.testing.assert_close(values, days.double().where(has_row & (days != 33), torch.nan), equal_nan=True)
            price, visits = (~windows.numbers.isnan()).unbind(2)
            assert price.equal(has_row)
            assert visits.equal(has_row & (torch.arange(-context, 7) < 0))
            assert (windows.ids[:, context:, 1] == 1).all()
            latest = max(latest, values.nan_to_num().max())
        assert latest == last_day


def test_the_series_are_stored_once_whatever_is_drawn_or_held_out(tmp_path):
    def sizes(name, **sections):
        series.prepare(series.sales(), tmp_path / name, **sections)
        return [len(content) for file, content in support.prepared_files(tmp_path / name).items() if ".arrow" in file]

    (few,) = sizes("few", data={"validation": 0})
    assert sizes("many", task={"horizon": 9, "backtests": 3}, data={"test": 0.1}, train={"windows": 999}) == [few]


@pytest.mark.parametrize(
    ("data", "used"),
    [
        ({}, [63, 7]),
        ({"validation": 0}, [70]),
        ({"validation": 0.2, "test": 0.1}, [49, 14, 7]),
        ({"validation": {"after": "2024-02-20"}, "test": {"last": 3}}, [50, 17, 3]),
        ({"test": {"column": "part", "value": "late"}}, [53, 7, 10]),
        ({"max_length": 40}, [33, 7]),
    ],
)
def test_every_split_goes_by_time_and_scores_each_of_its_values_once(data, used):
    table = series.sales(4).assign(part=lambda own: np.where(own.day > "2024-02-29", "late", "early"))
    metrics = series.fit(table, data=data).metrics
    assert [counts["used"] / 4 for counts in metrics["data"].values()] == used
    assert [metrics[split]["values"] / 4 for split in list(metrics["data"])[1:]] == used[1:]
    assert sum(counts["read"] for counts in metrics["data"].values()) == len(table)


def test_a_test_source_carries_the_training_series_on():
    table = series.sales(4)
    is_late = table.day > "2024-02-29"
    apart = series.fit(table[~is_late], data={"test": table[is_late].rename(columns=str.upper)})
    assert apart.metrics["test"] == series.fit(table, data={"test": {"last": 10}}).metrics["test"]


def test_every_row_is_used_or_skipped_for_a_reason():
    table = series.with_unknown_end(series.sales(4))
    table.loc[table.shop == "s0", "sold"] = np.nan
    late = table.query("shop == 's1' and day >= '2024-02-23'").assign(shop="new")
    extra = [late, late[:2].assign(shop=None), late[:3].assign(day=pd.NaT)]
    counts = series.fit(pd.concat([table, *extra]), data={"validation": {"after": "2024-02-20"}}).metrics["data"]
    assert counts["train"]["skipped"] == {"future": 28, "null_target": 70, "null_key": 2, "null_order": 3}
    assert (counts["validation"]["used"], counts["validation"]["skipped"]) == (3 * 13 + 3, {"no_history": 7})
