"""sparkseq's own jobs, as the benchmarks run them."""

from pathlib import Path
from typing import Any

import yaml
from pyspark.sql import SparkSession

from sparkseq.config.files import make_config
from sparkseq.job.job import Job
from sparkseq.spark.job import spark_job
from sparkseq.spark.session import EMBEDDED, get_session

BATCH_TOKENS, WIDTH = 8_192, 128


class Silent:
    def say(self, message: object) -> None:
        pass

    warn = prepared = progress = say


def session() -> SparkSession:
    """Each worker gets one core, as in a cluster, where an embedded session would share all of them out."""
    spark = get_session(workers=2)
    spark.conf.set(EMBEDDED, "")
    return spark


def job(settings: dict[str, Any]) -> Job:
    return spark_job(make_config(settings), session, Silent(), overwrite=True)


def sentiment(table: Path, output: Path, cell: str = "lstm", **train: Any) -> dict[str, Any]:
    """The model that the peers train too."""
    return {
        "data": {"train": str(table), "validation": 0},
        "inputs": {"review": "text"},
        "task": {"type": "classify", "target": "sentiment"},
        "model": {"cell": cell, "hidden": WIDTH, "bidirectional": False, "pooling": "last", "dropout": 0},
        "train": {"epochs": 1, "batch_tokens": BATCH_TOKENS, "backend": "horovod"} | train,
        "output": str(output),
    }


def default_classifier(table: Path, inputs: dict[str, str], target: str, batch_tokens: int) -> dict[str, Any]:
    return {
        "data": {"train": str(table), "validation": 0},
        "inputs": inputs,
        "task": {"type": "classify", "target": target},
        "train": {"epochs": 1, "batch_tokens": batch_tokens},
    }


def demo(table: Path) -> dict[str, Any]:
    """conf/flights.yaml, with no validation."""
    settings = yaml.safe_load((Path(__file__).parents[2] / "conf" / "flights.yaml").read_text())
    return settings | {"data": settings["data"] | {"train": str(table), "validation": 0}}


def clicks(table: Path, output: Path, **train: Any) -> dict[str, Any]:
    return {
        "data": {"train": str(table), "group_by": ["user"], "order_by": ["at"]},
        "inputs": {"page": "category", "spend": "number"},
        "task": {"type": "next", "target": "spend"},
        "model": {"hidden": 16, "embedding": 16},
        "train": {"epochs": 1} | train,
        "output": str(output),
    }
