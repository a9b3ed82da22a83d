"""Test scores of the default settings on public data sets, as a mean over seeds.

    python benchmarks/quality.py DATA [NAME ...] [--seeds 3] [--workers 1]

DATA holds a folder for each data set, as docs/quality.md describes. A job sets only the required keys, its
test data, `train.epochs`, and `per: token` where that applies. Finished runs under --output are not run again.
"""

import argparse
import statistics
from pathlib import Path

import pandas as pd

import sparkseq
from sparkseq.cli.terminal import Terminal
from sparkseq.config.files import make_config
from sparkseq.spark.job import Job
from sparkseq.spark.session import get_session

SENSORS = [f"setting{i}" for i in range(1, 4)] + [f"sensor{i}" for i in range(1, 22)]

# name: inputs, task, epochs
JOBS = {
    "snips": ({"words": "category"}, {"type": "classify", "target": "intent"}, 5),
    "imdb": ({"review": "text"}, {"type": "classify", "target": "sentiment"}, 2),
    "ewt": ({"words": "category"}, {"type": "classify", "target": "upos", "per": "token"}, 8),
    "vowels": ({"frames": "number"}, {"type": "classify", "target": "speaker"}, 30),
    "turbofan": (
        dict.fromkeys(SENSORS, "number"),
        {"type": "regress", "target": "remaining_capped", "per": "token"},
        60,
    ),
}


def config_of(name: str, data: Path, output: Path, **train: int) -> dict:
    inputs, task, epochs = JOBS[name]
    sources = {path.stem: str(path) for path in (data / name).glob("*.parquet")}
    events = {"group_by": ["engine"], "order_by": ["cycle"]} if name == "turbofan" else {}
    train = {"epochs": epochs} | train
    return {"data": sources | events, "inputs": inputs, "task": task, "train": train, "output": str(output)}


def last_cycle_rmse(model: Path, test: Path) -> float:
    """How turbofan is scored in the literature: at each engine's last cycle, against its uncapped life."""
    last = sparkseq.load(model).predict(pd.read_parquet(test)).sort_values("cycle").groupby("engine").tail(1)
    return float(((last.prediction - last.remaining) ** 2).mean() ** 0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(JOBS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--output", type=Path, default=Path("runs/quality"))
    arguments = parser.parse_args()

    table = ["| data | measure | baseline | mean | each seed | padding |", "|---|---|---|---|---|---|"]
    for name in arguments.names:
        scores = []
        for seed in range(arguments.seeds):
            output = arguments.output / f"{name}-{seed}"
            config = make_config(config_of(name, arguments.data, output, seed=seed, workers=arguments.workers))
            with Terminal() as terminal:
                metrics = Job(config, lambda: get_session(arguments.workers), terminal).train()
            if name == "turbofan":
                measure, baseline = "RMSE at the last cycle", ""
                scores.append(last_cycle_rmse(output, arguments.data / name / "test.parquet"))
            else:
                measure, baseline = "accuracy", f"{metrics['test']['baseline_accuracy']:.3f}"
                scores.append(metrics["test"]["accuracy"])
        each, padding = ", ".join(f"{score:.4f}" for score in scores), metrics["training"]["padding"]
        table.append(f"| {name} | {measure} | {baseline} | {statistics.mean(scores):.4f} | {each} | {padding:.1%} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
