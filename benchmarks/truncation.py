"""A worker's peak memory on long sequences, with `train.truncate` and without. It needs Linux, and no data.

python benchmarks/truncation.py
"""

import multiprocessing
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkseq.cli.terminal import Terminal
from sparkseq.config.defaults import resolve
from sparkseq.config.files import make_config
from sparkseq.dataset.manifest import load_preprocessor
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.spark.job import spark_job
from sparkseq.spark.session import get_session
from sparkseq.worker import rank
from sparkseq.worker.launch_spec import LaunchSpec

LENGTHS, SEQUENCES, WINDOW = (10_000, 100_000), 8, 200


def prepared(folder: Path, length: int, truncate: int | None) -> Path:
    """A run that is ready to train, and then to score its test split."""
    table, output = folder / f"{length}.parquet", folder / f"{length}-{truncate}"
    pq.write_table(pa.table({"x": list(np.random.default_rng(0).integers(100, size=(SEQUENCES, length)))}), table)
    given = {
        "data": {"train": str(table), "validation": 0, "test": str(table)},
        "inputs": {"x": "category"},
        "task": {"type": "next", "target": "x"},
        "train": {"epochs": 1, "truncate": truncate, "batch_tokens": SEQUENCES * WINDOW, "device": "cpu"},
        "output": str(output),
    }
    config = make_config(given)
    job = spark_job(config, get_session, Terminal())
    manifest = job.prepare()
    job.run.save_config(resolve(config, manifest, load_preprocessor(job.run.data)))
    return output


def peak_megabytes(run: Path) -> float:
    """Trains in this process, which must be a fresh one."""
    rank.train(LaunchSpec(output=str(run)), RankInfo.in_process())
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def main() -> None:
    table = [
        "| truncate | length | data, MB | peak, MB | peak beyond the data, MB | against the first |",
        "|---" * 6 + "|",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for truncate in (WINDOW, None):
            beyond = []
            for length in LENGTHS:
                run = prepared(Path(folder), length, truncate)
                data = sum(shard.stat().st_size for shard in run.glob("data/*.arrow")) / 1e6
                with multiprocessing.get_context("spawn").Pool(1) as fresh:
                    peak = fresh.apply(peak_megabytes, [run])
                beyond.append(peak - data)
                figures = f"{length:,} | {data:.1f} | {peak:.0f} | {beyond[-1]:.0f} | {beyond[-1] / beyond[0]:.2f}"
                table.append(f"| {truncate or 'none'} | {figures} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
