"""What surrounds training: prepare, predict, and a whole small run. Each is timed to the end, on all the cores."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import torch
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from torch.nn.utils.rnn import pad_sequence

from benchmarks.speed import jobs, tables, text_files
from benchmarks.speed.measure import Options, Row, python, race
from sparkseq.columns import arrays
from sparkseq.inference.request import Request
from sparkseq.model.store import load_network, model_folder
from sparkseq.spark.scoring import SparkScorer

EVENT_ROWS, REVIEWS, UDF_ROWS = 50_000_000, 25_000, 32

_EMPTY_SESSION = """
from sparkseq.spark.session import get_session

def import_torch(rows):
    import torch
    return rows

get_session().sparkContext.parallelize([0], 1).barrier().mapPartitions(import_torch).collect()
"""


def measure(options: Options) -> Iterator[Row]:
    yield whole_run(options)
    yield from text_files.measure(options)
    yield from (part(options) for part in (predict, prepare))


def whole_run(options: Options) -> Row:
    """Both in new processes."""
    settings = {
        "data": {"train": str(tables.vowels(options))},
        "inputs": {"frames": "number"},
        "task": {"type": "classify", "target": "speaker"},
        "train": {"epochs": 1, "device": options.device},
    }
    (config := options.scratch / "vowels.yaml").write_text(json.dumps(settings))
    outputs = (f"output={options.scratch}/vowels-{number}" for number in range(options.rounds))

    def ours() -> None:
        python("-m", "sparkseq", "run", str(config), next(outputs))

    ratios, note = race(ours, partial(python, "-c", _EMPTY_SESSION), options.rounds)
    return Row("time of `run` on vowels", "a session and a barrier task that imports torch", ratios, 1.7, True, note)


def prepare(options: Options) -> Row:
    table, spark = tables.events(options, EVENT_ROWS), jobs.session()
    outputs = (options.scratch / f"clicks-{number}" for number in range(options.rounds))

    def in_spark_alone() -> None:
        events = F.sort_array(F.collect_list(F.struct("at", "page", "spend"))).alias("events")
        grouped = spark.read.parquet(str(table)).groupBy("user").agg(events)
        grouped.write.mode("overwrite").parquet(str(options.scratch / "grouped"))

    ratios, note = race(lambda: jobs.job(jobs.clicks(table, next(outputs))).prepare(), in_spark_alone, options.rounds)
    what = f"time of prepare, {EVENT_ROWS * options.scale / 1e6:g} million events"
    return Row(what, "Spark's group, sort, collect and write", ratios, 1.5, True, note)


def predict(options: Options) -> Row:
    run, spark = options.scratch / "to-predict", jobs.session()
    jobs.job(jobs.sentiment(tables.reviews(options, 4_000), run, device=options.device)).train()
    reviews = spark.read.parquet(str(tables.reviews(options, REVIEWS, "test")))

    def ours(rows: DataFrame = reviews) -> list[float]:
        answered = SparkScorer(model_folder(run), [], Request(), options.device).predict(rows, None)
        return [row[0] for row in answered.select("probability").collect()]

    def rival(rows: DataFrame = reviews) -> list[float]:
        return [row[0] for row in rows.select(_padding_udf(run, options.device)("review")).collect()]

    some = reviews.sample(0.05, seed=0)  # It also starts the Python workers, and has them import torch.
    torch.testing.assert_close(ours(some), rival(some), atol=1e-4, rtol=0)
    ratios, note = race(ours, rival, options.rounds)
    return Row("predict on IMDB", "a pandas UDF that pads in arrival order", [1 / r for r in ratios], 2.5, note=note)


def _padding_udf(run: Path, device: str) -> Callable[[str], Column]:
    """The same weights in torch's dense LSTM. It borrows our tokeniser, so that only the model's work differs."""

    @F.pandas_udf("double")
    def probability(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        network = load_network(model_folder(run)).to(device)
        text, vocabulary = network.preprocessor.spec.inputs["review"], network.preprocessor.codecs["review"]
        lstm = torch.nn.LSTM(jobs.WIDTH, jobs.WIDTH).to(device)
        lstm.load_state_dict({f"{name}_l0": w for name, w in network.encoder.layers[0].cell.state_dict().items()})
        for reviews in batches:
            words, answers = text.tokens(pa.array(reviews)), []
            lengths = torch.tensor(arrays.lengths_of(words))
            ids = torch.tensor(vocabulary.encode(words.flatten()).to_numpy()).split(lengths.tolist())
            with torch.inference_mode():
                for rows in torch.arange(len(ids)).split(UDF_ROWS):
                    padded = pad_sequence([ids[row] for row in rows]).to(device)
                    outputs, _ = lstm(torch.embedding(network.inputs[0].weight, padded))
                    logits = network.head.output(outputs[lengths[rows] - 1, torch.arange(len(rows))])
                    answers += logits.softmax(dim=1).amax(dim=1).tolist()
            yield pd.Series(answers)

    return probability
