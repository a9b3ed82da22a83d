"""Kill one run's processes at random, and compare its weights with an undisturbed run's. It needs no data.

python benchmarks/soak.py [SEED]

The seed gives the pauses and the victims. Where in the run a kill lands also depends on the machine's speed.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil

from sparkseq.run.run_folder import RunFolder

KILLS = 20
EARLY = 6  # This many kills come first, and may land in start-up or prepare. Each later one follows a new checkpoint.
VICTIMS = {"a rank": "sparkseq.worker.main", "a Spark task": "pyspark.daemon", "the JVM": "SparkSubmit"}


def write_job(folder: Path) -> Path:
    dice = random.Random(0)
    walks = [[f"item{dice.randrange(50)}" for _ in range(dice.randrange(5, 80))] for _ in range(6000)]
    pd.DataFrame({"items": walks, "label": [walk[0] < walk[-1] for walk in walks]}).to_parquet(folder / "walks.parquet")
    job = {
        "data": {"train": str(folder / "walks.parquet")},
        "inputs": {"items": "category"},
        "task": {"type": "classify", "target": "label"},
        "model": {"dropout": 0.3},
        "train": {"workers": 2, "backend": "horovod", "device": "cpu", "epochs": 15, "checkpoint_steps": 20},
    }
    (folder / "job.json").write_text(json.dumps(job))
    return folder / "job.json"


class Driver:
    """The command, run again whenever it has been killed or has asked for that."""

    def __init__(self, job: Path, name: str) -> None:
        self.run, self._log = RunFolder(job.with_name(name)), job.with_name(f"{name}.log")
        self._command = [sys.executable, "-m", "sparkseq", "run", str(job), f"output={self.run.root}"]
        self.seen: set[psutil.Process] = set()
        self.starts = 0
        self._start()

    def _start(self) -> None:
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        self.starts += 1

    def is_done(self) -> bool:
        if status := self.process.poll():
            if status > 0 and not re.search("again to resume|JAVA_GATEWAY_EXITED", said := self._log.read_text()):
                raise SystemExit(f"The run failed:\n{said}")
            self._start()
        return status == 0

    def run_until(self, condition: Callable[[], bool]) -> None:
        while not self.is_done():
            if condition():
                return
            time.sleep(0.1)
        raise SystemExit("The run ended before the last kill. Give it more epochs.")

    def targets(self) -> dict[str, list[list[psutil.Process]]]:
        """By kind, the groups of processes that could be killed now."""
        own = psutil.Process(self.process.pid)
        family = [own, *own.children(recursive=True)]
        self.seen.update(family)
        found = {"the driver": [[own]], "all": [family]}
        for process in family:
            with suppress(psutil.NoSuchProcess):
                for kind in (kind for kind, sign in VICTIMS.items() if sign in " ".join(process.cmdline())):
                    found.setdefault(kind, []).append([process])
        return found

    def weights(self) -> bytes:
        while not self.is_done():
            time.sleep(0.1)
        return self.run.model.read("weights.safetensors")


def harm(driver: Driver, dice: random.Random, is_early: bool) -> str:
    before = driver.run.newest_checkpoint()
    driver.run_until(lambda: is_early or driver.run.newest_checkpoint() != before)
    moment = time.monotonic() + dice.uniform(0, 40 if is_early else 5)
    driver.run_until(lambda: time.monotonic() >= moment)
    targets, order, which = driver.targets(), dice.random(), dice.random()
    kind = sorted(targets)[int(order * len(targets))]
    for process in targets[kind][int(which * len(targets[kind]))]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return kind


def main() -> None:
    dice = random.Random(int(sys.argv[1]) if sys.argv[1:] else 0)
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(Path(folder))
        expected, driver = Driver(job, "undisturbed").weights(), Driver(job, "disturbed")
        for kill in range(1, KILLS + 1):
            victim = harm(driver, dice, kill <= EARLY)
            print(f"{kill:2}  killed {victim:14}{driver.run.newest_checkpoint() or ''}", flush=True)
        if driver.weights() != expected:
            raise SystemExit("The weights differ from the undisturbed run's.")
        if left := [p for p in psutil.wait_procs(driver.seen, timeout=30)[1] if p.status() != psutil.STATUS_ZOMBIE]:
            raise SystemExit(f"Processes were left behind: {left}")
        attempts = len(driver.run.attempts())
        print(f"Identical weights after {KILLS} kills, {driver.starts} commands and {attempts} attempts to train.")


if __name__ == "__main__":
    main()
