"""Training on IMDB in one direction and with no dropout, against the stock recipe and the expert's loop."""

from collections.abc import Iterator
from functools import partial

from benchmarks.speed import jobs, tables
from benchmarks.speed.measure import Options, Row, in_turn
from benchmarks.speed.race import Race, speed_row

REVIEWS = 8_000


def measure(options: Options) -> Iterator[Row]:
    race = Race(options, "plain", jobs.sentiment(tables.reviews(options, REVIEWS), options.scratch))
    rivals = {
        "stock": partial(race.peer, "stock", "lstm"),
        "expert": partial(race.peer, "expert", "lstm"),
        "ours": race.ours,
        **({"apart": race.apart} if options.device == "cpu" else {}),
        "bfloat16": partial(race.ours, precision="bfloat16"),
        "our GRU": partial(race.ours, {"cell": "gru"}),
        "expert's GRU": partial(race.peer, "expert", "gru"),
    }
    speeds = in_turn(rivals, options.rounds)

    ours, workers, expert = speeds["ours"], f"{race.workers} workers", "the expert's loop"
    yield speed_row(f"training an LSTM, {workers}", expert, ours, speeds["expert"], 2)
    yield speed_row(f"training an LSTM, {workers}", "the stock recipe", ours, speeds["stock"], 25)
    yield speed_row(f"training a GRU, {workers}", expert, speeds["our GRU"], speeds["expert's GRU"], 3)
    yield speed_row(f"training an LSTM in bfloat16, {workers}", "our float32", speeds["bfloat16"], ours)
    if "apart" in speeds:
        yield speed_row(workers, "2 independent runs at once", ours, speeds["apart"], 0.85)
    yield Row("waiting for data", "the step", race.shares_of("data"), 0.02, at_most=True, note=race.phases_in_words())
