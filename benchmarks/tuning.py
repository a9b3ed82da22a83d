"""What `sparkseq tune` gains over the defaults, and what it costs beside its trials' own time.

    python -m benchmarks.tuning DATA [NAME ...] [--trials 20]

DATA is the folder that docs/quality.md describes. The test split is scored only afterwards, by the two runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import yaml

from benchmarks.quality import BENCHMARKS

NAMES = ("helpdesk", "snips-tenth", "turbofan")
HEADINGS = ["data", "metric", "validation", "test", "pruned", "seconds", "cost", "cost by steps"]


def sparkseq(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "sparkseq", *map(str, arguments)], check=True)


def measure(name: str, data: Path, scratch: Path, count: int, parallel: int) -> list[str]:
    benchmark, output = BENCHMARKS[name], scratch / name
    sections = {"data": benchmark.data(data / benchmark.folder, scratch), "inputs": benchmark.inputs}
    (config := scratch / f"{name}.yaml").write_text(
        yaml.safe_dump(sections | {"task": benchmark.task, "output": str(output)}, sort_keys=False)
    )
    began = time.monotonic()
    sparkseq("tune", config, "--trials", count, "--parallel", parallel)
    seconds = time.monotonic() - began
    trials = pd.read_parquet(output / "trials.parquet")

    sparkseq("run", config)
    sparkseq("run", output / "best.yaml")
    metric = yaml.safe_load((output / "config.yaml").read_text())["train"]["metric"]
    runs = [json.loads((folder / "metrics.json").read_text()) for folder in (output, output / "best")]
    scores = [" to ".join(f"{run[split][metric]:.4f}" for run in runs) for split in ("validation", "test")]
    costs = [f"{parallel * seconds / trials[column].sum():.2f}" for column in ("seconds", "step_seconds")]
    return [name, metric, *scores, str((trials.state == "pruned").sum()), f"{seconds:.0f}", *costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--parallel", type=int, default=2)
    given = parser.parse_args()
    for name in set(given.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark {name}. They are: {', '.join(BENCHMARKS)}")
    data = given.data.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [measure(name, data, Path(scratch), given.trials, given.parallel) for name in given.names]
    for row in [HEADINGS, ["---"] * len(HEADINGS), *rows]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
