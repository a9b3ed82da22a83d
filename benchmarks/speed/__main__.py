"""sparkseq's speed against its peers, as ratios within one run. docs/performance.md has the method.

    python -m benchmarks.speed [PART ...] [--data DATA] [--released CHECKOUT] [--device cuda] [--plot FILE]

DATA is the folder that docs/quality.md describes. Without it, data of the same shape is generated.
"""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.speed.measure import Options, Row
from benchmarks.speed.plot import draw
from benchmarks.speed.released import build_kernel
from sparkseq.nn.kernel.library import library
from sparkseq.worker.process import ALLOCATOR

_TRAINING = ("defaults", "training", "threads", "operations", "exchange", "labels", "layers")
PARTS = (*_TRAINING, "serving", "exported", "pipeline", "fit", "scale", "series", "stores")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--released", type=Path, help="A checkout of an earlier version, for the rows against it.")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="How often each rival runs; a layer, five times that.")
    parser.add_argument("--scale", type=float, default=1, help="Of the data. 0.02 only shows that it all runs.")
    parser.add_argument("--plot", type=Path, help="An SVG or PNG file for a plot of the ratios.")
    given = parser.parse_args()
    for part in set(given.parts) - set(PARTS):
        parser.error(f"there is no part {part}. They are: {', '.join(PARTS)}")
    if given.data and not (given.data / "imdb").is_dir():
        parser.error(f"there is no {given.data}/imdb. docs/quality.md says what DATA must hold.")
    if given.released and not (given.released / "sparkseq" / "nn").is_dir():
        parser.error(f"{given.released} is no checkout of sparkseq. Make one with `git worktree add FOLDER COMMIT`.")
    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU.")
    if given.rounds < 1 or given.scale <= 0:
        parser.error("--rounds and --scale must be above 0.")
    if not ALLOCATOR.keys() <= os.environ.keys():  # Those of a rank. glibc reads them as a process starts.
        os.execve(sys.executable, sys.orig_argv, ALLOCATOR | os.environ)

    data, released = (folder and folder.resolve() for folder in (given.data, given.released))
    if released:
        build_kernel(released)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # As in training.
    kernel = library()
    where = torch.cuda.get_device_name() if given.device == "cuda" else f"CPU, kernel {kernel and kernel.variant}"
    print(f"{where}, torch {torch.__version__}\n\n{Row.HEADER}", flush=True)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        options = Options(data, Path(scratch), given.device, given.rounds, given.scale, released)
        for part in given.parts:
            for row in importlib.import_module(f"benchmarks.speed.{part}").measure(options):
                print(row, flush=True)
                rows.append(row)
    if given.plot:
        draw(rows, given.plot)


if __name__ == "__main__":
    main()
