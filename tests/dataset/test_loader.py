import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.dataset import loader, shards
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.blocks import Blocks
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.plan import Plan
from sparkseq.errors import InputError, SparkseqError
from tests import support


def prepared(tmp_path, table):
    run, manifest, preprocessor = support.prepare(table, support.config(output=tmp_path))
    return run.data, preprocessor, manifest.splits["train"]


@pytest.fixture
def _small_blocks(monkeypatch):
    monkeypatch.setattr(shards, "BLOCK_BYTES", 400)
    monkeypatch.setattr(shards, "SHARD_BYTES", 50_000)


def decoded(batch, preprocessor):
    words, labels = (preprocessor.codecs[name].values for name in ("words", "label"))
    rows = zip(batch.columns["words"].to_ragged().to_list(), batch.columns["label"].values[:, 0], strict=True)
    return [(tuple(words[i - FIRST_ID] for i in ids), labels[label - FIRST_ID]) for ids, label in rows]


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("ranks", [1, 3])
def test_the_ranks_load_the_table_once_between_them_padded_to_total_length(tmp_path, ranks):
    table = support.sentences(2000)
    folder, preprocessor, split = prepared(tmp_path, table)
    plan, found = Plan(split, 300, seed=0), Counter()
    for rank in range(ranks):
        for number, batch in enumerate(Loader(folder, preprocessor, plan, rank, ranks).epoch(0)):
            assert batch.columns["words"].values.shape[1] == plan.step(0, number).total_length
            found.update(decoded(batch, preprocessor))
    assert len(split.shards) > 1
    assert found == Counter((tuple(row["words"]), row["label"]) for row in table.to_pylist())


@pytest.mark.usefixtures("_small_blocks")
@pytest.mark.parametrize("buffer_bytes", [3000, 1 << 20])
def test_reading_ahead_gives_the_plans_rows_in_its_order(tmp_path, buffer_bytes):
    folder, preprocessor, split = prepared(tmp_path, support.sentences(400))
    plan = Plan(split, 200, seed=0)
    own = Loader(folder, preprocessor, plan, 1, 2, buffer_bytes)
    for epoch in (0, 1):
        for number, batch in enumerate(own.epoch(epoch)):
            step = plan.step(epoch, number, 1, 2)
            pieces = [shards.read_block(folder, split.shards[b.shard], b.number).take(r) for b, r in step.rows.items()]
            expected = Batch.of(pa.concat_batches(pieces), preprocessor, step.total_length)
            assert decoded(batch, preprocessor) == decoded(expected, preprocessor)


@pytest.mark.usefixtures("_small_blocks")
def test_blocks_are_read_side_by_side_and_only_so_far_ahead(tmp_path, monkeypatch):
    words = np.random.default_rng(0).integers(99, size=(1000, 60))
    folder, preprocessor, split = prepared(tmp_path, pa.table({"words": words.tolist(), "label": words[:, 0] % 2}))
    together, attempt, begun = threading.Barrier(4), Blocks.attempt, []

    def watched(self, block):
        begun.append(block)
        if block in begun[:4]:
            together.wait(60)
        return attempt(self, block)

    monkeypatch.setattr(Blocks, "attempt", watched)
    monkeypatch.setattr(loader, "_BYTES_AHEAD", 50 * loader.BLOCK_BYTES)
    for done, _ in enumerate(Loader(folder, preprocessor, Plan(split, 600, seed=0)).epoch(0), 1):
        assert len(begun) <= 10 * (done + 3) + 50  # A step has ten blocks of one row, and three batches wait.
    assert len(begun) == len(set(begun)) == 1000


def test_a_cache_size_that_is_no_number_is_refused(tmp_path, monkeypatch):
    folder, preprocessor, split = prepared(tmp_path, support.sentences())
    monkeypatch.setenv("SPARKSEQ_CACHE_MB", "2GB")
    with pytest.raises(InputError, match="whole number of megabytes"):
        Loader(folder, preprocessor, Plan(split, 64, seed=0))


def test_an_epoch_resumes_at_any_step(tmp_path):
    folder, preprocessor, split = prepared(tmp_path, support.sentences())
    plan = Plan(split, 64, seed=0)
    whole = [decoded(batch, preprocessor) for batch in Loader(folder, preprocessor, plan).epoch(1)]
    for start in range(plan.steps + 1):
        assert [decoded(b, preprocessor) for b in Loader(folder, preprocessor, plan).epoch(1, start)] == whole[start:]


@pytest.mark.usefixtures("_small_blocks")
def test_a_rank_reads_its_share_of_the_bytes_and_keeps_to_its_budget(tmp_path):
    random = np.random.default_rng(0)
    table = pa.table({"words": random.integers(99, size=(3000, 6)).tolist(), "label": random.integers(2, size=3000)})
    folder, preprocessor, split = prepared(tmp_path, table)
    plan = Plan(split, 288, seed=0)
    alone, third = Loader(folder, preprocessor, plan), Loader(folder, preprocessor, plan, 1, 3)
    tight = Loader(folder, preprocessor, plan, buffer_bytes=2000)

    expected = [decoded(batch, preprocessor) for batch in alone.epoch(0)]
    assert abs(sum(map(len, third.epoch(0))) - 1000) < plan.steps
    assert third.bytes_read < (1 / 3 + 2 / 24) * alone.bytes_read  # It may share a lane with each neighbour.
    assert 2000 < alone.buffered_bytes < 0.15 * alone.bytes_read
    for batch, rows in zip(tight.epoch(0), expected, strict=True):
        assert tight.buffered_bytes <= 2000
        assert decoded(batch, preprocessor) == rows


@pytest.mark.usefixtures("_small_blocks")
def test_a_table_sorted_by_label_gives_the_same_shards_and_mixed_batches(tmp_path):
    table = support.sentences(2000)
    folder, preprocessor, split = prepared(tmp_path / "sorted", table.sort_by("label"))
    other, _, _ = prepared(tmp_path / "shuffled", table)
    assert all(folder.read(name) == other.read(name) for name in folder.names())
    for batch in Loader(folder, preprocessor, Plan(split, 1200, seed=0), 0, 2).epoch(0):
        assert len({label for _, label in decoded(batch, preprocessor)}) == 2


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b.replace(b"\5\0\0\0\6", b"\6\0\0\0\5")])
def test_a_damaged_shard_is_named(tmp_path, damage):
    folder, preprocessor, split = prepared(tmp_path, support.sentences())
    (shard,) = Path(str(folder)).glob("train-*.arrow")
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(SparkseqError, match=f"{shard.name} cannot be read"):
        list(Loader(folder, preprocessor, Plan(split, 64, seed=0)).epoch(0))
