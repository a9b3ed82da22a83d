"""The benchmarks' own logic. No figure of theirs is tested."""

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks import scores
from benchmarks.speed import peers
from benchmarks.speed.measure import Row, in_turn
from tests import support


def test_a_row_says_when_its_median_misses_the_target():
    assert str(Row("a", "b", [1.5, 1.9, 3], 2)) == "| a | b | **1.9** | 1.5 to 3 | ≥ 2, missed |  |"
    assert [Row("a", "b", [ratio], 2, at_most=True).is_missed for ratio in (1.9, 2.1)] == [False, True]


def test_rivals_take_turns():
    clock = iter(range(4)).__next__
    assert in_turn({"a": clock, "b": clock}, 2) == {"a": [0, 2], "b": [1, 3]}


def test_the_two_peers_compute_the_same_model():
    stock, expert = (peers.Model("lstm", 9, 4, packs) for packs in (True, False))
    expert.load_state_dict(stock.state_dict())
    ids, lengths = torch.randint(9, (6, 3)), torch.tensor([2, 6, 1])
    torch.testing.assert_close(stock(ids, lengths), expert(ids, lengths))


def test_the_experts_default_model_is_ours_on_a_batch_with_no_padding():
    table = support.sentences()
    network = support.untrained(table, support.config(model={"hidden": 8, "embedding": 8, "dropout": 0.3}))
    embedded, (layer,) = network.inputs[0], network.encoder.layers
    expert = peers.DefaultModel(embedded.unseen_rate, 8, network.head.outputs, network.config.dropout).eval()
    expert.embedding.load_state_dict(embedded.state_dict())
    expert.output.load_state_dict(network.head.output.state_dict())
    directions = {"_l0": layer.forward_layer.cell, "_l0_reverse": layer.backward_layer.cell}
    expert.recurrent.load_state_dict(
        {n + end: w for end, own in directions.items() for n, w in own.state_dict().items()}
    )
    batch = support.batch_of(table[:1], network.preprocessor)
    ids = next(iter(batch.columns.values())).values[:, : batch.lengths[0]]
    torch.testing.assert_close(expert(ids.T, batch.lengths), network.head.output(network(batch).pooled()))


def test_the_experts_batches_hold_every_row_once_within_the_budget():
    lengths = torch.randint(1, 50, (200,))
    batches = peers.sorted_by_length(lengths, 400)
    assert sorted(torch.cat(batches).tolist()) == list(range(200))
    assert max(len(rows) * lengths[rows].max() for rows in batches) <= 400


def test_the_trees_aggregates_end_before_as_of():
    pytest.importorskip("lightgbm")
    from benchmarks.trees import retail_features

    start = pd.Timestamp("2011-01-01")
    events = pd.DataFrame({"invoice": list("aabc"), "quantity": [1, 2, 3, 4], "line": range(4)}).assign(
        customer=7, unit_price=10.0, cancelled=False, product="mug", country="UK"
    )
    events["at"] = start + pd.to_timedelta([0, 0, 80, 100], "D")
    labels = pd.DataFrame({"customer": [7], "as_of": start + pd.Timedelta(days=100), "split": "train"})
    found = retail_features(events, labels).iloc[0]
    assert (found.line_events, found.line_since_last, found.invoice_gap_mean) == (3, 20, 80)
    assert (found.line_amount_sum, found.line_amount_sum_30, found.invoice_total_mean) == (60, 30, 30)


def test_the_calibration_error_is_the_mean_of_the_seeds():
    true = np.tile([0, 1], 10)
    assert scores.calibration_error(true, np.array([[0.5] * 20, [0.8] * 20])) == pytest.approx((0 + 0.3) / 2)


def test_repeating_a_keys_rows_does_not_narrow_the_interval():
    random = np.random.default_rng(0)
    true, keys = random.integers(2, size=100), np.arange(100)
    ours, theirs = (strength * true + random.normal(size=(1, 100)) for strength in (2, 0))
    gain, low, high = scores.gain(true, keys, ours, theirs, resamples=30)
    assert 0 < low < gain < high
    repeated = (np.tile(own, 4) for own in (true, keys, ours, theirs))
    assert scores.gain(*repeated, resamples=30) == pytest.approx((gain, low, high))
