"""The share of its time that a worker waits for data, where the run is on an S3 server 30 ms away."""

import os
import statistics
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq

from benchmarks.speed import jobs, tables
from benchmarks.speed.measure import Options, Row, in_turn
from sparkseq.config.files import make_config
from sparkseq.run.run_folder import RunFolder
from tests import stores, support
from tests.slow_link import slow_link

DELAY_SECONDS = 0.03


@dataclass
class Case:
    files: dict[str, bytes]
    """Of a prepared run."""
    rank_info: Callable[[str], str | Path]
    environment: dict[str, str] = field(default_factory=dict)
    speeds: list[float] = field(default_factory=list)

    def waiting(self) -> float:
        """One epoch in a new process, so nothing has been fetched before it."""
        run = RunFolder(self.rank_info(uuid.uuid4().hex))
        for name, content in self.files.items():
            run.root.write(name, content)
        with mock.patch.dict(os.environ, self.environment):
            training = support.run_ranks(run, workers=1)["training"]
        self.speeds.append(training["tokens_per_second"])
        return training["phases"]["data"] / training["seconds"]


def prepared(options: Options, reviews: int, **model: int) -> dict[str, bytes]:
    table = tables.reviews(options, reviews)
    settings = jobs.sentiment(table, options.scratch / f"prepared-{reviews}", device=options.device, backend="torch")
    settings["model"] |= model
    root = support.prepare(pq.read_table(table), make_config(settings))[0].root
    return {name: root.read(name) for name in root.sizes()}


def measure(options: Options) -> Iterator[Row]:
    usual, small = prepared(options, 8_000), prepared(options, 60_000, hidden=16, embedding=16)
    (server := options.scratch / "s3").mkdir()
    with stores.s3(server) as store, slow_link(store.port, DELAY_SECONDS) as (port, _):
        far = partial(store.uri, port=port)
        cases = {
            "width 128, on the store": Case(usual, far),
            "width 16, on the store": Case(small, far),
            "width 16, on the store, with no cache": Case(small, far, {"SPARKSEQ_CACHE_MB": "0"}),
            "width 16, on a local disk": Case(small, options.scratch.joinpath),
        }
        shares = in_turn({name: case.waiting for name, case in cases.items()}, options.rounds)
    for name, case in cases.items():
        note = f"{sum(map(len, case.files.values())) / 1e6:.0f} MB at {statistics.median(case.speeds):,.0f} tokens/s"
        yield Row(f"waiting for data, {name}", "the first epoch", shares[name], 0.05, at_most=True, note=note)
