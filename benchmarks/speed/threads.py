"""One worker on two threads against one thread, from the smallest steps to large ones."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.speed import jobs, tables
from benchmarks.speed.measure import Options, Row, in_turn
from benchmarks.speed.race import speed_row
from benchmarks.speed.series import HORIZON, sales
from sparkseq.config.files import make_config
from sparkseq.job.job import Job
from sparkseq.job.local_launcher import LocalLauncher
from sparkseq.job.memory_engine import MemoryEngine
from sparkseq.run.life_cycle import Flags

_STEPS, _MOST_TOKENS = 300, 200_000


def measure(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    threads = torch.get_num_threads()
    for what, table, settings in _workloads(options):
        speed = partial(_tokens_per_second, table, settings | {"output": str(options.scratch / "threads")})
        speeds = in_turn({"two": partial(speed, 2), "one": partial(speed, 1)}, options.rounds)
        yield speed_row(f"{what}, 2 threads", "one thread", speeds["two"], speeds["one"], 1)
    torch.set_num_threads(threads)


def _workloads(options: Options) -> Iterator[tuple[str, pa.Table, dict[str, Any]]]:
    commands, flights = tables.commands(options), tables.flights(options)[1]
    for batch in (32, 256, 2_048, 8_192):
        settings = jobs.default_classifier(commands, {"words": "category"}, "intent", batch)
        yield f"snips at {batch:,} tokens a step", pq.read_table(commands)[: _STEPS * batch // 9], settings
    for batch in (256, 2_048):
        settings = jobs.demo(flights) | {"train": {"epochs": 1, "batch_tokens": batch}}
        yield (
            f"the demo at {batch:,} tokens a step",
            pq.read_table(flights)[: min(_STEPS * batch, _MOST_TOKENS)],
            settings,
        )
    series = sales(options, max(round(500 * options.scale), 10))
    settings = {
        "data": {"train": str(series), "group_by": ["shop"], "order_by": ["day"]},
        "task": {"type": "forecast", "target": "sold", "horizon": HORIZON},
        "train": {"epochs": 1},
    }
    yield "a default forecast", pq.read_table(series), settings


def _tokens_per_second(table: pa.Table, settings: dict[str, Any], threads: int) -> float:
    torch.set_num_threads(threads)
    config = make_config(settings | {"train": settings["train"] | {"device": "cpu"}})
    engine, launcher = MemoryEngine(config, {"train": table}), LocalLauncher(config.train)
    return Job(config, engine, launcher, jobs.Silent(), Flags(overwrite=True)).train()["training"]["tokens_per_second"]
