"""How a forecast's time and memory grow with the number of series. It needs Linux, and runs each job once."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.speed.measure import Options, Row
from benchmarks.speed.scale import submit, submit_run

SERIES, DAYS, HORIZON = 10_000, 120, 14


def measure(options: Options) -> Iterator[Row]:
    counts = [max(round(times * SERIES * options.scale), 10) for times in (1, 10)]
    small, large = (_run_and_predict(options, count) for count in counts)
    for name, what, target, unit in (
        ("seconds", "time of `run` and `predict`", 11, "s"),
        ("driver", "the driver's memory", 1.2, "MB"),
    ):
        note = f"{large[name]:,.0f} against {small[name]:,.0f} {unit}"
        yield Row(
            f"{what}, {counts[1]:,} series", f"{counts[0]:,} series", [large[name] / small[name]], target, True, note
        )


def _run_and_predict(options: Options, count: int) -> dict[str, float]:
    table, output = sales(options, count), options.scratch / f"forecast-{count}"
    settings = {
        "data": {"train": str(table), "group_by": ["shop"], "order_by": ["day"]},
        "task": {"type": "forecast", "target": "sold", "horizon": HORIZON},
        "train": {"workers": 2},
        "output": str(output),
    }
    run = submit_run(settings)
    predict = submit("predict.py", [output, table, f"{output}-forecasts"], Path(f"{output}-predict"))
    assert pq.read_table(f"{output}-forecasts", columns=["steps_ahead"]).num_rows == count * HORIZON
    return {"seconds": run["seconds"] + predict["seconds"], "driver": max(run["driver"], predict["driver"])}


def sales(options: Options, count: int) -> Path:
    """Counts of all sizes, each with a weekly pattern of its own and a drifting level."""
    random, path = np.random.default_rng(0), options.scratch / f"sales-{count}.parquet"
    weekly = random.uniform(0.6, 1.4, (count, 7))[:, np.arange(DAYS) % 7]
    levels = random.lognormal(3, 1, (count, 1)) * np.exp(random.normal(0, 0.01, (count, DAYS)).cumsum(axis=1))
    days = np.tile(np.datetime64("2024-01-01") + np.arange(DAYS), count)
    columns = {"shop": np.arange(count).repeat(DAYS), "day": days, "sold": random.poisson(levels * weekly).ravel()}
    pq.write_table(pa.table(columns), path)
    return path
