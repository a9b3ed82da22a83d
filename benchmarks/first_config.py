"""`sparkseq init` and then `sparkseq run`, with no editing, against the trivial baseline.

    python benchmarks/first_config.py DATA [NAME ...] [--output FOLDER]

DATA is the folder that docs/quality.md describes. The flights are those that `make demo` writes.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from sparkseq.report.advice import missed

TARGETS = {"flights": "dest", "imdb": "sentiment", "snips": "intent", "turbofan": "remaining_capped"}


def try_on(table: Path, target: str) -> list[str]:
    began = time.monotonic()
    for arguments in (["init", str(table), "--target", target, "--overwrite"], ["run", "job.yaml", "--overwrite"]):
        subprocess.run([sys.executable, "-m", "sparkseq", *arguments], check=True, stdout=subprocess.DEVNULL)
    config = yaml.safe_load(Path("job.yaml").read_text())
    scores = json.loads(Path(config["output"], "metrics.json").read_text())["validation"]
    metric = yaml.safe_load(Path(config["output"], "config.yaml").read_text())["train"]["metric"]
    task = config["task"]["type"] + " per token" * ("per" in config["task"])
    score = f"**{scores[metric]:.3f}**" + "".join(f", missed in {name}" for name in missed(scores, metric))
    took = f"{time.monotonic() - began:.0f} s"
    return [f"`{target}`", task, str(len(config["inputs"])), metric, f"{scores[f'baseline_{metric}']:.3f}", score, took]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=list(TARGETS))
    parser.add_argument("--output", type=Path, help="Keep the configs and the runs here.")
    given = parser.parse_args()
    print("| data | target | task | inputs | measure | baseline | sparkseq | time of both |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.names:
            table = (Path("data/flights.csv") if name == "flights" else given.data / name / "train.parquet").resolve()
            (folder := Path(given.output or scratch, name)).mkdir(parents=True, exist_ok=True)
            with contextlib.chdir(folder):
                print(f"| {' | '.join([name, *try_on(table, TARGETS[name])])} |", flush=True)


if __name__ == "__main__":
    main()
