"""The memory that ranking a million items takes, by the number of users. It needs Linux, and no data.

python benchmarks/catalogue.py
"""

import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import sparkseq

ITEMS, USERS = 1_000_000, (200, 2_000)


def megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(folder: str, users: int) -> str:
    """In this process, which must be a fresh one."""
    model = sparkseq.load(folder)
    trails = pa.table({"item": list(np.random.default_rng(0).integers(ITEMS, size=(users, 10)))})
    model.predict(trails[:1])
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts anew.
    loaded, began = megabytes("VmRSS"), time.perf_counter()
    model.predict(trails)
    rate = users / (time.perf_counter() - began)
    return f"| {users:,} | {loaded:.0f} | {megabytes('VmHWM') - loaded:.0f} | {rate:.0f} |"


def main() -> None:
    table = pa.table({"item": list(np.arange(ITEMS).reshape(-1, 10))})
    task, train = {"type": "next", "target": "item", "exclude_seen": True}, {"epochs": 1}
    with tempfile.TemporaryDirectory() as folder:
        sparkseq.fit(table, inputs={"item": "category"}, task=task, data={"validation": 0}, train=train).save(folder)
        print("| users | the loaded model, MB | peak beyond that, MB | users a second |\n" + "|---" * 4 + "|")
        for users in USERS:
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                print(fresh.apply(measure, [folder, users]))


if __name__ == "__main__":
    main()
