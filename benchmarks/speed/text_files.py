"""What reading a CSV file costs a command, against the same table as Parquet. Each command is a new process."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.speed import tables
from benchmarks.speed.measure import Options, Row, python, race

_sparkseq = partial(python, "-m", "sparkseq")


def measure(options: Options) -> Iterator[Row]:
    csv, parquet = tables.flights(options)
    run = _trained(parquet, options)

    def predict(table: Path) -> None:
        output = options.scratch / "flights-predicted"
        _sparkseq("predict", str(run), str(table), str(output), "--overwrite", "--device", options.device)

    def init(table: Path) -> None:
        config = options.scratch / "flights-guessed.yaml"
        _sparkseq("init", str(table), "--target", "dest", "--config", str(config), "--overwrite")

    commands: dict[str, Callable[[Path], None]] = {"predict": predict, "init": init}
    for name, command in commands.items():
        ratios, note = race(partial(command, csv), partial(command, parquet), options.rounds)
        yield Row(f"time of `{name}` on the flights CSV", "the same table as Parquet", ratios, 1.5, True, note)


def _trained(table: Path, options: Options) -> Path:
    """The model of conf/flights.yaml, after one epoch."""
    run = options.scratch / "flights-run"
    settings = {
        "data": {"train": str(table), "group_by": ["tailnum"], "order_by": ["time_hour", "minute"]},
        "inputs": {"dest": "category", "origin": "category", "carrier": "category", "time_hour": "time"},
        "task": {"type": "next", "target": "dest"},
        "model": {"hidden": 64},
        "train": {"epochs": 1, "device": options.device},
        "output": str(run),
    }
    (config := options.scratch / "flights.yaml").write_text(json.dumps(settings))
    _sparkseq("run", str(config))
    return run
