"""Tables to test with, and the pipeline's real parts driven without Spark."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.torch
import torch

from sparkseq.config.defaults import resolve
from sparkseq.config.files import make_config
from sparkseq.dataset import shards
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.examples import read_examples
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.splits import Router
from sparkseq.dataset.survey import Survey
from sparkseq.model.model import Model
from sparkseq.model.network import Network
from sparkseq.training.place import Place
from sparkseq.training.process import run_rank
from sparkseq.training.rendezvous import Rendezvous
from sparkseq.training.run_folder import RunFolder

EVENTS = {"group_by": ["user"], "order_by": ["at"]}


def sentences(rows=60, seed=0):
    """Rows that are sequences. `label` says whether `words` has "w0"; the other targets follow each word."""
    random = np.random.default_rng(seed)
    numbers = [random.integers(8, size=random.integers(1, 12)) for _ in range(rows)]
    words = [[f"w{n}" for n in row] for row in numbers]
    return pa.table(
        {
            "id": np.arange(rows),
            "words": words,
            "text": [" ".join(row) for row in words],
            "sizes": [(row * 10.0).tolist() for row in numbers],
            "tags": [["odd" if n % 2 else "even" for n in row] for row in numbers],
            "label": ["yes" if 0 in row else "no" for row in numbers],
            "total": [float(row.sum()) for row in numbers],
        }
    )


def clicks(users=30, seed=0):
    """Event rows, shuffled. Each user walks round five pages."""
    random = np.random.default_rng(seed)
    rows = [
        {
            "user": f"u{user}",
            "at": np.datetime64("2024-01-01T00:00:00", "us") + np.timedelta64(37 * (step + user), "m"),
            "page": (user + step) % 5,
            "spend": float(random.normal()),
            "note": f"saw page {(user + step) % 5}",
            "churned": user % 2 == 0,
        }
        for user in range(users)
        for step in range(random.integers(1, 10))
    ]
    table = pa.table({name: pa.array([row[name] for row in rows]) for name in rows[0]})
    return table.take(random.permutation(len(table)))


def settings(inputs=None, task=None, output="/unused", data=None, model=None, train=None):
    """A config as a user would write it, for a small model. By default it classifies `sentences`."""
    return {
        "data": {"train": "/unused.parquet", "validation": 0} | (data or {}),
        "inputs": inputs or {"words": "category"},
        "task": task or {"type": "classify", "target": "label"},
        "model": {"hidden": 8, "embedding": 8, "dropout": 0} | (model or {}),
        "train": {"epochs": 2, "batch_tokens": 64} | (train or {}),
        "output": str(output),
    }


def config(*args, **kwargs):
    return make_config(settings(*args, **kwargs))


def parquet(table, path):
    pq.write_table(table, path)
    return str(path)


def examples_of(table, recipe, batch_rows=1000):
    if recipe.events:
        table = table.sort_by([(name, "ascending") for name in recipe.group_by])
    return list(read_examples(table.to_batches(batch_rows), recipe, labelled=True))


def survey_of(table, job, batch_rows=1000):
    recipe = job.recipe().bind(table.schema, True, "the table")
    survey, router = Survey(recipe), Router("train", **job.data.shares())
    for examples in examples_of(table, recipe, batch_rows):
        survey.add(examples, router(examples))
    return survey


def batch_of(table, encoding, total_length=None):
    encoded = pa.concat_batches([encoding.encode(chunk) for chunk in examples_of(table, encoding.recipe)])
    return Batch.of(encoded, encoding, total_length or max(encoded["length"].to_pylist()))


def untrained(table, job):
    encoding = survey_of(table, job).fit()
    bidirectional = job.task.looks_ahead(encoding.recipe.events)
    model = job.model.model_copy(update={"bidirectional": None if job.model.encoder else bidirectional})
    return Network(encoding, model, job.task.resolve(encoding)).eval()


def untrained_model(table, job):
    return Model(untrained(table, job))


def prepare(table, job):
    """What `sparkseq prepare` leaves, with Arrow doing Spark's sorting."""
    run, survey = RunFolder(job.output), survey_of(table, job)
    run.begin(job)
    encoding, router = survey.fit(), Router("train", **job.data.shares())
    layouts = {name: shards.Layout.of(survey.histogram(name), encoding) for name in job.data.splits()}
    chunks = [shards.place(chunk, router(chunk), encoding, layouts) for chunk in examples_of(table, encoding.recipe)]
    placed = pa.Table.from_batches(chunks).sort_by([(name, "ascending") for name in shards.PLACE])
    written = list(shards.write_shards(placed.to_batches(100), run.data, layouts))
    splits = {name: survey.split(name, layout.buckets, written) for name, layout in layouts.items()}
    manifest = Manifest(splits=splits, targets=survey.targets(), origin=job.origin())
    encoding.save(run.data)
    manifest.save(run.data)
    run.save_config(resolve(job, manifest, encoding))
    return run, manifest, Encoding.load(run.data)


def run_ranks(run, workers):
    """Train a prepared run in real processes."""
    with Rendezvous.serve("127.0.0.1") as rendezvous, ThreadPoolExecutor(workers) as pool:
        places = [Place(rank=rank, hosts=["127.0.0.1"] * workers, rendezvous=rendezvous) for rank in range(workers)]
        list(pool.map(lambda place: run_rank(str(run.root), place), places))
    return metrics_of(run.root)


def metrics_of(output):
    return json.loads(Path(str(output), "metrics.json").read_text())


def weights_of(output):
    return safetensors.torch.load_file(Path(str(output), "model", "weights.safetensors"))


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(weights_of(first), weights_of(second), atol=tolerance, rtol=0)


def assert_close(actual, expected, tolerance=1e-5):
    """Nested lists and dicts are equal, their floats to within the tolerance."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for one, other in zip(actual, expected, strict=True):
            assert_close(one, other, tolerance)
    elif isinstance(expected, float):
        assert abs(actual - expected) <= tolerance * max(1, abs(expected))
    else:
        assert actual == expected
