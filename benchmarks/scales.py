"""Robust against standard scales, on two public tables with heavy tails. Only validation scores are read.

    python benchmarks/scales.py DATA [--seeds 3] [--output FOLDER]

DATA is the folder that docs/quality.md describes.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import pandas as pd

from sparkseq.cli.terminal import Terminal
from sparkseq.config.files import make_config
from sparkseq.dataset.manifest import load_preprocessor
from sparkseq.spark.job import spark_job
from sparkseq.spark.session import get_session

ENCODER_ALONE = {"summaries": False}
"""Summaries are scaled by their ranks, whatever `scale` says."""


def stays(folder: Path, scratch: Path) -> tuple[dict[str, Any], list[str]]:
    """A config, and the inputs that are numbers."""
    events = folder / "physionet2012" / "train_events.parquet"
    labels = str(events.with_name("train_stays.parquet"))
    data = {"train": str(events), "group_by": "stay", "order_by": "minute", "labels": labels, "validation": 0.3}
    numbers = [name for name in pd.read_parquet(events).columns if name != "stay"]
    return {"data": data | ENCODER_ALONE, "inputs": {}, "task": {"type": "classify", "target": "died"}}, numbers


def customers(folder: Path, scratch: Path) -> tuple[dict[str, Any], list[str]]:
    labels = pd.read_parquet(folder / "online_retail" / "labels.parquet").query("split != 'test'")
    labels.to_parquet(table := scratch / "labels.parquet")
    data = {"train": str(folder / "online_retail" / "events.parquet"), "group_by": "customer", "validation": 0.3}
    data |= {"order_by": ["at", "line"], "labels": {"source": str(table), "as_of": "as_of"}, "max_length": 200}
    task = {"type": "classify", "target": "churned"}
    return {"data": data | ENCODER_ALONE, "inputs": {"at": "time"}, "task": task}, ["quantity", "unit_price"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=Path("runs/scales"))
    given = parser.parse_args()
    given.output.mkdir(parents=True, exist_ok=True)
    table = ["| data | scale | inputs scaled by quantiles | AUC | each seed |", "|---" * 5 + "|"]
    for name, describe in {"physionet2012": stays, "online_retail": customers}.items():
        settings, numbers = describe(given.data, given.output)
        for scale in ("standard", "robust"):
            inputs, scores = settings["inputs"] | {own: {"type": "number", "scale": scale} for own in numbers}, []
            for seed in range(given.seeds):
                more = {"train": {"seed": seed, "epochs": 5}, "output": str(given.output / f"{name}-{scale}-{seed}")}
                with Terminal() as terminal:
                    job = spark_job(make_config(settings | {"inputs": inputs} | more), get_session, terminal)
                    scores.append(job.train()["validation"]["auc"])
            warped = sum(
                bool(getattr(codec, "quantiles", None)) for codec in load_preprocessor(job.run.data).codecs.values()
            )
            each = ", ".join(f"{score:.3f}" for score in scores)
            table.append(f"| {name} | {scale} | {warped} of {len(numbers)} | {statistics.mean(scores):.3f} | {each} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
