"""The time of one call on one key, from pandas, against the released version."""

from collections.abc import Iterator

from benchmarks.speed.labels import SCRIPT, clicks, in_both, speed_up
from benchmarks.speed.measure import Options, Row
from benchmarks.speed.released import run_in

_KEYS = 200
_MODELS = {"default": "the default model for a label table", "next": "a `next` model"}


def measure(options: Options) -> Iterator[Row]:
    if not options.released:
        return
    folder = clicks(options, _KEYS)
    for kind, model in _MODELS.items():
        run_in(options, "released", SCRIPT, "released", options.device, "fit", folder, kind, 1)
        runs = in_both(options, "serve", folder, kind)
        yield speed_up(f"`predict` for one key, {model}", runs, "predict", 5)
        yield speed_up(f"`advance` by one event, {model}", runs, "advance", 5)
