"""One workload's real tokens a second: in sparkseq under Horovod, and in its peers under `TorchDistributor`."""

import json
import logging
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
import torch
from pyspark.ml.torch.distributor import TorchDistributor

from benchmarks.speed import jobs, peers
from benchmarks.speed.measure import Options, Row, over
from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.manifest import load_preprocessor
from sparkseq.model.inputs import Embedded
from sparkseq.worker.process import ALLOCATOR


class Race:
    def __init__(self, options: Options, name: str, settings: dict[str, Any]) -> None:
        self._options, self._name, self._settings = options, name, settings
        self.workers = min(torch.cuda.device_count(), 2) if options.device == "cuda" else 2
        self._phases: list[dict[str, float]] = []
        """Each phase's share of the time, in each call of `ours` with no changes."""

    def ours(self, model: dict[str, Any] | None = None, **train: Any) -> float:
        training = self._train("together", model, workers=self.workers, **train)
        if not (model or train):
            self._phases.append({name: spent / training["seconds"] for name, spent in training["phases"].items()})
        return training["tokens_per_second"]

    def apart(self) -> float:
        """Two runs at once, each with one worker's batch."""
        alone = partial(self._train, workers=1, batch_tokens=self._settings["train"]["batch_tokens"] // 2)
        with ThreadPoolExecutor(2) as pool:
            return sum(training["tokens_per_second"] for training in pool.map(alone, ("first", "second")))

    def peer(self, spec: str, cell: str) -> float:
        """The expert has our allocator's settings, and the stock recipe has glibc's own."""
        result, data = self._options.scratch / "peer.json", self._for_peers
        result.unlink(missing_ok=True)
        environment = {name: value for name, value in os.environ.items() if spec == "expert" or name not in ALLOCATOR}
        jobs.session()  # The distributor takes the active one.
        distributor = TorchDistributor(self.workers, local_mode=True, use_gpu=False)  # A peer picks its own GPU.
        distributor.logger.setLevel(logging.WARNING)
        with mock.patch.dict(os.environ, environment, clear=True), redirect_stdout(mock.Mock()):
            distributor.run(peers.__file__, spec, cell, self._options.device, str(data), str(result))
        return json.loads(result.read_text())

    def shares_of(self, phase: str) -> list[float]:
        return [phases[phase] for phases in self._phases]

    def phases_in_words(self) -> str:
        return ", ".join(f"{phase} {statistics.median(self.shares_of(phase)):.0%}" for phase in self._phases[0])

    def _train(self, run: str, model: dict[str, Any] | None = None, **train: Any) -> dict[str, Any]:
        changed = {
            "model": self._settings.get("model", {}) | (model or {}),
            "train": self._settings["train"] | {"device": self._options.device, "backend": "horovod"} | train,
        }
        return jobs.job(self._settings | changed | self._output(run)).train()["training"]

    def _output(self, run: str) -> dict[str, str]:
        return {"output": str(self._options.scratch / f"{self._name}-{run}")}

    @cached_property
    def _for_peers(self) -> Path:
        """The peers get the very ids that sparkseq trains on."""
        job = jobs.job(self._settings | self._output("together"))
        shards, data = job.prepare().splits["train"].shards, job.run.data
        rows = pa.concat_tables(pa.ipc.open_file(data.read(shard.file)).read_all() for shard in shards)
        ids, labels = (torch.tensor(rows[name].combine_chunks().flatten().to_numpy()).long() for name in ("c0", "c1"))
        (name,), dropout = self._settings["inputs"], ModelConfig().dropout
        shared = {
            "ids": ids,
            "labels": labels - FIRST_ID,
            "classes": int(labels.max()) + 1 - FIRST_ID,
            "lengths": torch.tensor(rows["length"].to_numpy()),
            "unseen_rate": Embedded(load_preprocessor(data).codecs[name], 1, dropout).unseen_rate,
            "dropout": dropout,
            "width": jobs.WIDTH,
            "batch_tokens": self._settings["train"]["batch_tokens"],
        }
        torch.save(shared, path := self._options.scratch / f"{self._name}.pt")
        return path


def speed_row(what: str, against: str, ours: list[float], theirs: list[float], target: float | None = None) -> Row:
    note = " against ".join(f"{statistics.median(each):,.0f}" for each in (ours, theirs)) + " tokens/s"
    return Row(what, against, over(ours, theirs), target, note=note)
