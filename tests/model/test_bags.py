"""A token that holds many ids costs those ids, and nothing at any other token."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from sparkseq import Model
from sparkseq.columns.vocabulary import PADDING, UNSEEN
from sparkseq.report.page import write_report
from tests import support
from tests.model.allocations import Allocations
from tests.training.trainers import trainer_of

INPUTS, NEXT, WORDS = {"page": "category", "note": "text"}, {"type": "next", "target": "page"}, 10_000


def visits(notes):
    at = np.arange(len(notes))
    return pa.table({"user": at // 10, "at": at % 10, "page": at % 3, "note": notes})


def one_long_note():
    return visits(["very " * WORDS if event == 7 else "fine day" for event in range(400)])


@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("sparse", [False, True])
def test_one_long_text_does_not_widen_the_others_in_training(window, sparse):
    train = {"sparse": sparse, "truncate": window}
    job = support.config(INPUTS, NEXT, data=support.EVENTS, model={"dropout": 0.3}, train=train)
    network = support.untrained(one_long_note(), job).train()
    trainer = trainer_of(network, job.train)
    with Allocations() as allocations:
        trainer.train_batch(support.batch_of(one_long_note(), network.preprocessor))
    assert WORDS <= allocations.largest < 20 * WORDS


def test_nor_in_prediction_evaluation_or_the_report(tmp_path):
    job = support.config(
        {"note": "text"},
        {"type": "classify", "target": "page", "per": "token"},
        tmp_path,
        support.EVENTS,
        train={"backend": "torch", "epochs": 1, "batch_tokens": 400},
    )
    run, _, _ = support.prepare(one_long_note(), job)
    support.train_here(run)
    model = support.untrained_model(one_long_note(), job)
    with Allocations() as allocations:
        model.predict(one_long_note())
        model.evaluate(one_long_note())
        write_report(run)
    assert WORDS <= allocations.largest < 20 * WORDS
    assert b"fine day" in run.report.read("")


def test_nor_where_a_text_describes_its_whole_sequence():
    table = pa.table({"words": [["a"]] * 400, "note": one_long_note()["note"], "label": ["x", "y"] * 200})
    job = support.config({"words": "category", "note": {"type": "text", "per": "sequence"}})
    model = Model(support.untrained(table, job))
    with Allocations() as allocations:
        model.predict(table)
    assert WORDS <= allocations.largest < 20 * WORDS


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("window", [None, 3])
def test_a_bag_is_the_mean_of_its_words_with_the_noise_of_a_padded_one(window, training):
    random = np.random.default_rng(0)
    notes = [" ".join(f"w{n}" for n in random.integers(40, size=random.integers(5))) or None for _ in range(37)]
    job = support.config(INPUTS, NEXT, data=support.EVENTS, model={"dropout": 0.5})
    network = support.untrained(visits(notes), job).train(training)
    layer, ids = network.inputs[1], torch.full((40, 4), PADDING)
    for event, note in enumerate(notes):
        words = pa.array((note or "").split(), pa.large_string())
        ids[event, : len(words)] = torch.tensor(network.preprocessor.codecs["note"].encode(words).to_pylist())

    for part in support.batch_of(visits(notes), network.preprocessor).windows(window):
        padded = ids.view(4, 10, 4)[:, part.start : part.start + part.total_length]
        torch.manual_seed(1)
        if training:
            padded = padded.masked_fill(torch.rand(padded.shape) < layer.unseen_rate[padded], UNSEEN)
        expected = layer.dropout(layer.weight[padded].sum(2) / padded.count_nonzero(2).clamp(min=1)[..., None])
        torch.manual_seed(1)
        torch.testing.assert_close(layer(part.columns["note"]), expected)
