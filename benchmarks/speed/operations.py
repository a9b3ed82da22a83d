"""How many tensor operations a step takes on a GPU's path. A GPU idles while the host issues each of them."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import tables
from benchmarks.speed.measure import Options, Row
from benchmarks.speed.released import run_in

_SCRIPT = Path(__file__).with_name("counted_step.py")


def measure(options: Options) -> Iterator[Row]:
    if not options.released:
        return
    table = tables.commands(options)
    now, before = len(run_in(options, "present", _SCRIPT, table)), len(run_in(options, "released", _SCRIPT, table))
    what, note = "tensor operations in a default step, on `meta`", f"{now} against {before}"
    yield Row(what, "the released version", [now / before], 0.5, at_most=True, note=note)
