"""The plan's invariants, on generated manifests. Those that need processes are in tests/training."""

import itertools
from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkseq.dataset.buckets import choose_edges
from sparkseq.dataset.manifest import Bucket, Shard, Split
from sparkseq.dataset.plan import Plan
from sparkseq.examples.row_counts import RowCounts


def split_of(buckets, shard_rows):
    return Split(
        row_counts=RowCounts(),
        tokens=0,
        buckets=[Bucket(total_length=length, block_rows=rows) for length, rows in buckets],
        shards=[Shard(file=str(number), rows=rows) for number, rows in enumerate(shard_rows)],
    )


@st.composite
def plans(draw):
    lengths = sorted(draw(st.sets(st.integers(1, 60), min_size=1, max_size=4)))
    buckets = [(length, draw(st.integers(1, 20))) for length in lengths]
    rows = st.lists(st.integers(0, 40), min_size=len(lengths), max_size=len(lengths))
    split = split_of(buckets, draw(st.lists(rows, min_size=1, max_size=3)))
    batch_tokens = draw(st.integers(1, 600))
    return Plan(split, batch_tokens, draw(st.integers(0, 99))), batch_tokens


def named(step):
    return [(*block, int(row)) for block, rows in step.rows.items() for row in rows]


def all_sequences(split):
    """Each sequence as (shard, block, row), with its bucket, from the shards' documented layout."""
    found = {}
    for number, shard in enumerate(split.shards):
        blocks = itertools.count()
        for index, (bucket, rows) in enumerate(zip(split.buckets, shard.rows, strict=True)):
            for start in range(0, rows, bucket.block_rows):
                block = next(blocks)
                found |= {(number, block, row): index for row in range(min(bucket.block_rows, rows - start))}
    return found


@given(plans(), st.integers(1, 5), st.integers(0, 3))
def test_every_sequence_once_an_epoch_in_a_batch_of_its_own_bucket(drawn, ranks, epoch):
    (plan, batch_tokens), seen = drawn, Counter()
    bucket_of = all_sequences(plan.split)
    for number in range(plan.steps):
        slices = [plan.step(epoch, number, rank, ranks) for rank in range(ranks)]
        rows = [row for part in slices for row in named(part)]
        seen.update(rows)
        assert {plan.split.buckets[bucket_of[row]].total_length for row in rows} == {slices[0].total_length}
        assert len(rows) == 1 or len(rows) * slices[0].total_length <= batch_tokens
    assert seen == Counter(bucket_of.keys())


@given(plans(), st.integers(2, 7))
def test_ranks_take_the_same_steps_with_the_same_time_axis_and_nearly_the_same_rows(drawn, ranks):
    (plan, _), idle = drawn, 0
    for number in range(plan.steps):
        slices = [plan.step(0, number, rank, ranks) for rank in range(ranks)]
        sizes = [part.size for part in slices]
        assert len({part.total_length for part in slices}) == 1
        assert max(sizes) - min(sizes) <= 1
        idle += sizes.count(0)
    assert abs(plan.idle_share(ranks) * plan.steps * ranks - idle) < 1e-6


@given(plans(), st.integers(2, 7))
def test_global_batches_do_not_depend_on_the_workers(drawn, ranks):
    plan, _ = drawn
    for number in range(plan.steps):
        together = [row for rank in range(ranks) for row in named(plan.step(1, number, rank, ranks))]
        assert sorted(together) == sorted(named(plan.step(1, number)))


@settings(max_examples=15)
@given(plans())
def test_any_step_is_reached_without_those_before_it(drawn):
    plan, batch_tokens = drawn
    in_order = [named(plan.step(2, number)) for number in range(plan.steps)]
    for number in reversed(range(plan.steps)):
        assert named(Plan(plan.split, batch_tokens, plan.seed).step(2, number)) == in_order[number]


def test_an_epoch_of_several_rounds_still_has_every_sequence_once_and_spreads_its_buckets():
    plan = Plan(split_of([(5, 50), (9, 30), (10, 7)], [[3001, 2500, 3], [2000, 1700, 0]]), 10, seed=0)
    steps = [plan.step(0, number) for number in range(plan.steps)]
    assert plan.steps > 4096
    assert Counter(row for step in steps for row in named(step)) == Counter(all_sequences(plan.split).keys())
    for quarter in np.array_split([step.bucket for step in steps], 4):
        assert abs((quarter == 0).mean() - 2501 / plan.steps) < 0.05


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([20, 100, 4000]))
def test_batches_are_made_anew_each_epoch(seed, block_rows):
    plan = Plan(split_of([(10, block_rows)], [[4000]]), 400, seed)
    step_of = {row: number for number in range(plan.steps) for row in named(plan.step(0, number))}
    for number in range(0, plan.steps, 10):
        companions = Counter(step_of[row] for row in named(plan.step(1, number)))
        assert max(companions.values()) <= 8  # Of 40.


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([2, 3, 4, 5, 7, 8]))
def test_a_rank_touches_about_its_share_of_the_blocks(seed, ranks):
    plan = Plan(split_of([(10, 8)], [[2000], [1843]]), 990, seed)
    for rank in range(ranks):
        touched = {block for number in range(plan.steps) for block in plan.step(0, number, rank, ranks).rows}
        assert len(touched) / 481 <= 1 / ranks + 2 / 24


def test_a_billion_sequences_are_planned_by_the_block():
    split = split_of([(8 * (i + 1), 4096 // (i + 1)) for i in range(20)], [[25_000] * 20] * 2000)
    plan = Plan(split, 512 * 1024, seed=0)
    last = [plan.step(3, plan.steps - 1, rank, 512) for rank in (0, 511)]
    assert split.sequences == 10**9
    assert all(abs(part.size - 1024 / part.total_length) <= 1.1 for part in last)
    assert not set(named(last[0])) & set(named(last[1]))


def padded_size(histogram, edges):
    return sum(count * min(edge for edge in edges if edge >= length) for length, count in histogram.items())


@given(st.dictionaries(st.integers(1, 150), st.integers(1, 30), min_size=1, max_size=9))
def test_no_other_edges_as_many_give_less_padding(histogram):
    edges, longest = choose_edges(histogram), max(histogram)
    others = itertools.combinations(set(histogram) - {longest}, len(edges) - 1)
    assert padded_size(histogram, edges) == min(padded_size(histogram, [*other, longest]) for other in others)


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_lengths_like_those_of_reviews_get_under_three_percent_padding(seed):
    histogram = Counter(np.random.default_rng(seed).lognormal(5.3, 0.6, 25_000).astype(int).tolist())
    tokens = sum(length * count for length, count in histogram.items())
    assert 1 - tokens / padded_size(histogram, choose_edges(histogram)) < 0.03
