"""Real tokens a second on IMDB: sparkseq under Horovod, and its peers under `TorchDistributor`."""

import json
import logging
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import torch
from pyspark.ml.torch.distributor import TorchDistributor

from benchmarks.speed import jobs, peers, tables
from benchmarks.speed.measure import Options, Row, in_turn, over
from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.dataset.manifest import load_preprocessor
from sparkseq.worker.process import ALLOCATOR

REVIEWS = 8_000


class Race:
    def __init__(self, options: Options) -> None:
        self.options, self.table = options, tables.reviews(options, REVIEWS)
        self.workers = min(torch.cuda.device_count(), 2) if options.device == "cuda" else 2
        self.phases: list[dict[str, float]] = []
        self._for_peers = self._share_the_data()

    def ours(self, cell: str, precision: str = "float32") -> float:
        training = self._train("together", cell, workers=self.workers, precision=precision)
        if (cell, precision) == ("lstm", "float32"):
            self.phases.append({name: spent / training["seconds"] for name, spent in training["phases"].items()})
        return training["tokens_per_second"]

    def apart(self) -> float:
        """Two runs at once, each with one worker's batch."""
        alone = partial(self._train, cell="lstm", batch_tokens=jobs.BATCH_TOKENS // 2)
        with ThreadPoolExecutor(2) as pool:
            return sum(training["tokens_per_second"] for training in pool.map(alone, ("first", "second")))

    def peer(self, spec: str, cell: str) -> float:
        """The expert has our allocator's settings, and the stock recipe has glibc's own."""
        result, device = self.options.scratch / "peer.json", self.options.device
        result.unlink(missing_ok=True)
        environment = {name: value for name, value in os.environ.items() if spec == "expert" or name not in ALLOCATOR}
        distributor = TorchDistributor(self.workers, local_mode=True, use_gpu=False)  # A peer picks its own GPU.
        distributor.logger.setLevel(logging.WARNING)
        with mock.patch.dict(os.environ, environment, clear=True), redirect_stdout(mock.Mock()):
            distributor.run(peers.__file__, spec, cell, device, str(self._for_peers), str(result))
        return json.loads(result.read_text())

    def _train(self, name: str, cell: str, **train: Any) -> dict[str, Any]:
        settings = jobs.sentiment(self.table, self.options.scratch / name, cell, device=self.options.device, **train)
        return jobs.job(settings).train()["training"]

    def _share_the_data(self) -> Path:
        """The peers get the very ids that sparkseq trains on."""
        job = jobs.job(jobs.sentiment(self.table, self.options.scratch / "together"))
        shards, data = job.prepare().splits["train"].shards, job.run.data
        rows = pa.concat_tables(pa.ipc.open_file(data.read(shard.file)).read_all() for shard in shards)
        ids, labels = (torch.tensor(rows[name].combine_chunks().flatten().to_numpy()).long() for name in ("c0", "c1"))
        shared = {
            "ids": ids,
            "labels": labels - FIRST_ID,
            "lengths": torch.tensor(rows["length"].to_numpy()),
            "words": FIRST_ID + len(load_preprocessor(data).codecs["review"].values),
            "width": jobs.WIDTH,
            "batch_tokens": jobs.BATCH_TOKENS,
        }
        torch.save(shared, path := self.options.scratch / "reviews.pt")
        return path


def measure(options: Options) -> Iterator[Row]:
    race = Race(options)
    rivals = {
        "stock": partial(race.peer, "stock", "lstm"),
        "expert": partial(race.peer, "expert", "lstm"),
        "ours": partial(race.ours, "lstm"),
        **({"apart": race.apart} if options.device == "cpu" else {}),
        "bfloat16": partial(race.ours, "lstm", "bfloat16"),
        "our GRU": partial(race.ours, "gru"),
        "expert's GRU": partial(race.peer, "expert", "gru"),
    }
    speeds = in_turn(rivals, options.rounds)

    def row(what: str, against: str, first: str, second: str, target: float | None) -> Row:
        note = " against ".join(f"{statistics.median(speeds[name]):,.0f}" for name in (first, second)) + " tokens/s"
        return Row(what, against, over(speeds[first], speeds[second]), target, note=note)

    workers = f"{race.workers} workers"
    yield row(f"training an LSTM, {workers}", "the expert's loop", "ours", "expert", 2)
    yield row(f"training an LSTM, {workers}", "the stock recipe", "ours", "stock", 25)
    yield row(f"training a GRU, {workers}", "the expert's loop", "our GRU", "expert's GRU", 3)
    yield row(f"training an LSTM in bfloat16, {workers}", "our float32", "bfloat16", "ours", None)
    if "apart" in speeds:
        yield row(workers, "2 independent runs at once", "ours", "apart", 0.85)
    shares = {name: [phases[name] for phases in race.phases] for name in race.phases[0]}
    note = ", ".join(f"{name} {statistics.median(each):.0%}" for name, each in shares.items() if name != "data")
    yield Row("waiting for data", "the step", shares["data"], 0.02, at_most=True, note=note)
