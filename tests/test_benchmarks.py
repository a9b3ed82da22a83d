"""The speed benchmark's own logic. No figure of it is tested."""

import torch

from benchmarks.speed import peers
from benchmarks.speed.measure import Row, in_turn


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


def test_the_experts_batches_hold_every_row_once_within_the_budget():
    lengths = torch.randint(1, 50, (200,))
    batches = peers.sorted_by_length(lengths, 400)
    assert sorted(torch.cat(batches).tolist()) == list(range(200))
    assert max(len(rows) * lengths[rows].max() for rows in batches) <= 400
