"""What a sum costs between two ranks on this host, and from that an estimate of a step over 64 ranks."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.speed import jobs, tables
from benchmarks.speed.measure import Options, Row, seconds
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.manifest import Manifest, load_preprocessor
from sparkseq.dataset.plan import Plan
from sparkseq.distributed.backends import join
from sparkseq.distributed.heartbeats import HeartbeatMonitor
from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import LOOPBACK, RankInfo
from sparkseq.distributed.rendezvous import Rendezvous
from sparkseq.run.run_folder import RunFolder
from sparkseq.scheduling import keep_to_own_cores

RANKS, TOKENS_PER_RANK = 64, jobs.BATCH_TOKENS // 2
_NETWORK_BYTES_PER_SECOND, _NETWORK_LATENCY = 10e9 / 8, 50e-6
"""Assumed, for each rank."""
_DENSE = 2 * (8 * jobs.WIDTH**2 + 8 * jobs.WIDTH)
"""The default encoder's weights."""
_SMALL, _LARGE = 1, 1 << 21
_ROUNDS_OF_AGREEMENT = 2 * 6
"""Horovod's ranks agree on each of a step's two sums, in log2(64) rounds."""


def measure(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    small, dense, large = _seconds_of_sums()
    note = f"{dense * 1e3:.2f} against {small * 1e3:.2f} ms; {4 * _LARGE >> 20} MB take {large * 1e3:.1f} ms"
    yield Row("a sum of the default encoder's gradients, 2 ranks", "a sum of one number", [dense / small], note=note)
    yield _estimate(options, per_message=small / 4, per_number=(large - small) / _LARGE)


def _estimate(options: Options, per_message: float, per_number: float) -> Row:
    """Between two ranks, a small sum is four messages in a row, and each rank sends as many numbers as are summed."""
    table = tables.reviews(options, 25_000)
    settings = jobs.default_classifier(table, {"review": "text"}, "sentiment", TOKENS_PER_RANK)
    job = jobs.job(settings | {"output": str(options.scratch / "lone-rank")})
    lone = job.train()["training"]
    phases = {name: spent / lone["steps"] for name, spent in lone["phases"].items()}
    _, _, own_rows = _mean_step(job.run, 1)
    tokens, most_tokens, rows = _mean_step(job.run, RANKS)

    numbers, own_numbers = (_DENSE + count * jobs.WIDTH for count in (rows, own_rows))
    per_token = (phases["data"] + phases["forward"] + phases["backward"]) * lone["steps"] / lone["tokens"]
    ring_messages = 2 * (RANKS - 1)
    parts = {
        "the slowest slice": per_token * most_tokens,
        "messages": (2 * ring_messages + _ROUNDS_OF_AGREEMENT) * (per_message + _NETWORK_LATENCY),
        "bytes": ring_messages / RANKS * numbers * max(per_number, 4 / _NETWORK_BYTES_PER_SECOND),
        "update": (phases["exchange"] + phases["update"]) * numbers / own_numbers,
    }
    share = tokens / sum(parts.values()) / (RANKS * lone["tokens_per_second"])
    note = ", ".join(f"{name} {spent * 1e3:.0f} ms" for name, spent in parts.items()) + f"; {4 * numbers / 1e6:.1f} MB"
    return Row(f"AN ESTIMATE: IMDB, the default model, {RANKS} ranks", f"{RANKS} independent runs", [share], note=note)


def _mean_step(run: RunFolder, ranks: int) -> tuple[float, ...]:
    """By the real plan: a step's tokens, those of its largest slice, and the embedding rows that it touches."""
    plan = Plan(Manifest.load(run.data).splits["train"], ranks * TOKENS_PER_RANK, seed=0)
    steps = []
    for batch in Loader(run.data, load_preprocessor(run.data), plan).epoch(0):
        slices = batch.lengths.tensor_split([len(batch) * rank // ranks for rank in range(1, ranks)])
        most_tokens = max(int(own.sum()) for own in slices)
        steps.append((batch.tokens, most_tokens, len(batch.columns["review"].values.unique())))
    return tuple(map(statistics.mean, zip(*steps, strict=True)))


def _seconds_of_sums() -> list[float]:
    monitor = HeartbeatMonitor([LOOPBACK] * 2, timeout=60)
    with Rendezvous.serve(monitor) as rendezvous:
        ranks = []
        for rank in range(2):
            rank_info = RankInfo(rank=rank, hosts=monitor.hosts, rendezvous=rendezvous, threads=1, timeout=60)
            command = [sys.executable, "-m", __name__, rank_info.model_dump_json()]
            ranks.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        outputs = [process.communicate()[0] for process in ranks]
    return json.loads(outputs[0].splitlines()[-1])


def _time_sums(rank_info: RankInfo) -> None:
    torch.set_num_threads(1)
    keep_to_own_cores(rank_info.rank, rank_info.size, threads=1)
    collective, _ = join("horovod", rank_info, torch.device("cpu"), Milestones())
    sums = [partial(collective.sum, torch.zeros(size)) for size in (_SMALL, _DENSE, _LARGE)]
    print(json.dumps([statistics.median(seconds(own) for _ in range(200)) for own in sums]), flush=True)
    collective.leave()


if __name__ == "__main__":
    _time_sums(RankInfo.model_validate_json(sys.argv[1]))
