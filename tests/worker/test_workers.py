"""Whatever a job does, several workers end with the weights and the scores of one."""

import datetime
import sys

import pyarrow as pa
import pytest
import torch

from sparkseq import InputError, nn
from tests import series, support, tokenisers

NEXT_WORD, TAGS = {"type": "next", "target": "words"}, {"type": "classify", "target": "tags", "per": "token"}
PAGES = {"page": "category", "at": "time"}
NOON = {"after": datetime.datetime(2024, 1, 1, 12)}
JOBS = {
    "decoded tokens": {"task": {"type": "seq2seq", "target": "tags", "beam_width": 2}},
    "a forecast": {"task": {"type": "seq2seq", "target": "sizes"}},
    "truncated": {"task": TAGS, "train": {"truncate": 4, "batch_tokens": 7}, "model": {"batch_norm": True}},
    "sampled negatives": {"task": NEXT_WORD | {"negatives": 3}, "train": {"truncate": 5}},
    "touched rows": {
        "inputs": {"words": "category", "text": {"type": "text", "per": "sequence"}},
        "task": NEXT_WORD | {"negatives": 2},
        "train": {"truncate": 5, "batch_tokens": 9, "sparse": True},
    },
    "a catalogue": {
        "task": NEXT_WORD
        | {"negatives": 3, "share_embeddings": True, "repeats": True, "later_share": 0.3, "exclude_seen": True},
        "model": {"cell": "gru", "residual": True},
        "train": {"truncate": 5, "sparse": True},
    },
    "a process": {
        "inputs": PAGES,
        "task": {"type": "next", "target": ["page", "at"], "end": True},
        "data": support.EVENTS | {"validation": 0.3},
    },
    "a linear cell": support.EVERY_KIND_OF_STEP["a linear cell"],
    "fitted thresholds": {
        "task": {"type": "multilabel", "target": "words"},
        "inputs": {"text": "text"},
        "data": {"validation": 0.6},
    },
    "pretrained": {},
    "weights": {"task": TAGS | {"class_weights": {"odd": 4}, "weight": "total"}},
    "a slope and an intercept": {"task": {"type": "classify", "target": "label", "class_weights": "balanced"}},
    "a temperature": {"task": {"type": "classify", "target": "total"}, "data": {"validation": 0.5}},
    "a split by time": {
        "inputs": PAGES,
        "task": {"type": "next", "target": "page"},
        "data": support.EVENTS | {"validation": NOON},
    },
    "a label table": {
        "inputs": PAGES,
        "task": {"type": "classify", "target": "left"},
        "data": support.EVENTS | {"labels": {"source": "/labels", "as_of": "cutoff"}, "validation": NOON},
    },
    "contrasts": {"inputs": PAGES, "task": {"type": "embed"}, "data": support.EVENTS | {"validation": 0.3}},
}


def fit_on(backend, workers, table, output, train, **sections):
    train = train | {"backend": backend, "workers": workers, "device": "cpu"}
    metrics = support.fit(table, output, train=train, **sections).metrics
    assert (metrics["training"]["workers"], metrics["training"]["backend"]) == (workers, backend)
    return metrics


@pytest.mark.parametrize(("backend", "workers"), [("horovod", 1), ("horovod", 2), ("torch", 3)])
def test_any_number_of_workers_on_either_backend_gives_the_same_model(tmp_path, backend, workers):
    """tests/integration/test_ranks.py has the other numbers, in Spark."""
    table, data = support.sentences(100), {"validation": support.sentences(3, seed=1)}
    sections = {"inputs": {"words": "category", "sizes": "number"}, "task": TAGS, "data": data, "train": {"lr": 0.01}}
    expected = support.fit(table, tmp_path / "alone", **sections).metrics
    found = fit_on(backend, workers, table, tmp_path / "together", **sections)
    support.assert_same_weights(tmp_path / "together", tmp_path / "alone", tolerance=1e-5)
    assert found["validation"] == pytest.approx(expected["validation"], abs=1e-5)
    assert found["training"]["sequences"] == 200


@pytest.mark.parametrize("name", JOBS)
def test_two_workers_and_one_agree(name, tmp_path):
    sections, scores = {"data": {"validation": 0.2}} | JOBS[name], []
    if name == "pretrained":
        sections |= {"inputs": {"text": tokenisers.write_model(tmp_path / "tiny")}, "model": {"embedding": 4}}
    table = support.clicks() if "group_by" in sections["data"] else support.sentences()
    table = pa.table(tokenisers.reviews(slice(8))) if name == "pretrained" else table
    labels = support.cutoffs() if "labels" in sections["data"] else None
    for workers, backend in ((1, "torch"), (2, "horovod")):
        # At 24 tokens a step, the longer sequences leave one worker with nothing.
        train = {"batch_tokens": 24, "backend": backend, "device": "cpu"} | sections.get("train", {})
        job = support.config(output=tmp_path / backend, **sections | {"train": train})
        run, _, _ = support.prepare(table, job, labels)
        scores.append((support.train_here(run) if workers == 1 else support.run_ranks(run, workers))["validation"])
    support.assert_same_weights(tmp_path / "torch", tmp_path / "horovod", tolerance=1e-4)
    support.assert_close(*scores, tolerance=1e-4)


def test_two_workers_and_one_agree_on_a_forecast(tmp_path):
    table, scores = series.sales(3), []
    sections = {"inputs": series.INPUTS, "task": {"horizon": 14, "backtests": 2}, "model": {"dropout": 0}}
    for workers, backend in ((1, "torch"), (2, "horovod")):
        train = series.BRIEF | {"backend": backend, "device": "cpu", "windows": 11}
        run, _, _ = series.prepare(table, tmp_path / backend, train=train, **sections)
        scores.append((support.train_here(run) if workers == 1 else support.run_ranks(run, workers))["validation"])
    support.assert_same_weights(tmp_path / "torch", tmp_path / "horovod", tolerance=1e-4)
    support.assert_close(*scores, tolerance=1e-4)


@pytest.mark.parametrize(
    ("tags", "batch_tokens", "steps"),
    [
        pytest.param([["a", "b"]] * 6, 4, 3, id="three batches on two workers"),
        pytest.param([["a", "b", "a"]], 64, 1, id="one sequence"),
        pytest.param([["a"], list("ababababb")], 64, 1, id="one target on one rank and nine on the other"),
        pytest.param([list("ababa"), list("abab"), list("ab"), ["b"]], 64, 1, id="lengths 5, 4, 2 and 1"),
        pytest.param([[None, None], ["a", "b"]], 64, 1, id="a rank with no labelled token"),
    ],
)
def test_uneven_slices_train_as_one_process_does(tmp_path, caplog, tags, batch_tokens, steps):
    table = pa.table({"words": [[f"w{i}"] * len(row) for i, row in enumerate(tags)], "tags": tags})
    # Plain SGD with no clipping: Adam or clipping would hide a gradient of the wrong size.
    train = {"batch_tokens": batch_tokens, "optimizer": "sgd", "clip_norm": None, "lr": 0.5, "schedule": "constant"}
    training = fit_on("horovod", 2, table, tmp_path / "two", train, task=TAGS)["training"]
    assert (training["steps"], training["sequences"]) == (2 * steps, 2 * len(tags))
    assert training["tokens"] == 2 * sum(map(len, tags))
    assert ("workers sit idle" in caplog.text) == (len(tags) == 1)

    support.fit(table, tmp_path / "one", task=TAGS, train=train)
    support.assert_same_weights(tmp_path / "two", tmp_path / "one", tolerance=1e-6)


@pytest.mark.parametrize("backend", ["horovod", "torch"])
def test_batch_norm_and_penalties_give_one_model_on_any_workers_even_with_empty_slices(tmp_path, caplog, backend):
    # At 12 tokens a step, a sequence of more than 6 is a batch by itself.
    table = support.sentences(40)
    sections = {
        "model": {"batch_norm": True, "layers": 2, "cell": "peephole_lstm", "penalties": {"recurrent": {"l2": 0.01}}},
        "train": {"batch_tokens": 12, "epochs": 1, "optimizer": "sgd", "lr": 0.02, "clip_norm": None},
    }
    support.fit(table, tmp_path / "one", **sections)
    assert support.weights_of(tmp_path / "one")["encoder.layers.1.backward_layer.norm.running_mean"].all()

    fit_on(backend, 2, table, tmp_path / "two", **sections)
    assert "workers sit idle" in caplog.text
    support.assert_same_weights(tmp_path / "two", tmp_path / "one", tolerance=1e-5)


def test_ranks_in_processes_train_the_callers_own_layer_to_the_model_of_one():
    @nn.register("fit_test_gain.v1")
    class Gain(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(()))

        def forward(self, values):
            return values * self.gain

    encoder = nn.RecurrentSequential(nn.Recurrent.from_torch(torch.nn.GRU(8, 5)), Gain())
    table, model = support.sentences(), {"hidden": 128, "encoder": encoder}
    alone = support.fit(table, model=model, train={"device": "cpu"})
    pair = support.fit(table, model=model, train={"device": "cpu", "workers": 2})
    assert [own.metrics["training"]["workers"] for own in (alone, pair)] == [1, 2]
    support.assert_close(*(own.predict(table)["probabilities"].to_pylist() for own in (pair, alone)), 1e-4)


def test_one_horovod_rank_gets_a_process_and_its_error_comes_back():
    train = {"backend": "horovod", "optimizer": "sgd", "lr": 1e30, "clip_norm": None}
    with pytest.raises(InputError, match="training diverged"):
        support.fit(support.sentences(), task={"type": "regress", "target": "total"}, train=train)
    assert "horovod.torch" not in sys.modules
