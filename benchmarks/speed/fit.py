"""`sparkseq.fit` on a small table, where nearly all of the time is start-up."""

from collections.abc import Iterator
from functools import partial

from benchmarks.speed import tables
from benchmarks.speed.measure import Options, Row, python, race

_FIT = """
import sys
import pandas as pd
import sparkseq

table, device = sys.argv[1:]
task = {"type": "classify", "target": "speaker"}
sparkseq.fit(pd.read_parquet(table), inputs={"frames": "number"}, task=task, train={"epochs": 1, "device": device})
"""


def measure(options: Options) -> Iterator[Row]:
    ours = partial(python, "-c", _FIT, str(tables.vowels(options)), options.device)
    ratios, note = race(ours, partial(python, "-c", "import torch"), options.rounds)
    yield Row("time of a process that runs `fit` on vowels", "a process that imports torch", ratios, 2, True, note)
