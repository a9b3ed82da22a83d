"""Training as users first meet it: the default classifier at a large step and at a small one, and the demo."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.speed import jobs, tables
from benchmarks.speed.measure import Options, Row, in_turn, over
from benchmarks.speed.peak import fastest_product
from benchmarks.speed.race import Race, speed_row
from benchmarks.speed.training import REVIEWS

_OPERATIONS_PER_TOKEN = 2 * 48 * jobs.WIDTH**2
"""In each direction, six products of a token with a matrix of four gates."""


def measure(options: Options) -> Iterator[Row]:
    reviews = tables.reviews(options, REVIEWS)
    imdb = Race(options, "imdb", jobs.default_classifier(reviews, {"review": "text"}, "sentiment", jobs.BATCH_TOKENS))
    snips = Race(
        options, "snips", jobs.default_classifier(tables.commands(options), {"words": "category"}, "intent", 256)
    )
    on_cpus = options.device == "cpu"
    yield from _against_the_expert(options, imdb, "IMDB", 2.5 if on_cpus else 1.5, scaling_target=0.9)
    yield from _against_the_expert(options, snips, "snips at 256 tokens a step", 4 if on_cpus else 1.5)
    if on_cpus:
        demo = Race(options, "demo", jobs.demo(tables.flights(options)[1]))
        yield _scaling(demo, "the demo", in_turn({"ours": demo.ours, "apart": demo.apart}, options.rounds), 0.8)


def _against_the_expert(
    options: Options, race: Race, name: str, target: float, scaling_target: float | None = None
) -> Iterator[Row]:
    rivals: dict[str, Callable[[], float]] = {"expert": partial(race.peer, "expert", "default"), "ours": race.ours}
    if options.device == "cpu":
        rivals |= {"peak": fastest_product, "apart": race.apart}
    speeds = in_turn(rivals, options.rounds)
    what = f"{name}, the default model, {race.workers} workers"
    yield speed_row(what, "the expert's loop", speeds["ours"], speeds["expert"], target)
    if options.device != "cpu":
        return
    yield _scaling(race, name, speeds, scaling_target)
    for whose, rival in (("our", "ours"), ("the expert's", "expert")):
        rates = [_OPERATIONS_PER_TOKEN * speed / race.workers for speed in speeds[rival]]
        note = " against ".join(f"{statistics.median(each) / 1e9:.0f}" for each in (rates, speeds["peak"]))
        shares = over(rates, speeds["peak"])
        yield Row(f"{name}, {whose} arithmetic", "the fastest matrix product", shares, note=f"{note} GFLOP/s a core")


def _scaling(race: Race, name: str, speeds: dict[str, list[float]], target: float | None) -> Row:
    ratios = over(speeds["ours"], speeds["apart"])
    return Row(f"{name}, 2 workers", "2 independent runs at once", ratios, target, note=race.phases_in_words())
