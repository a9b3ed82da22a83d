"""The exact softmax holds a bounded number of logits, and gives what the whole would."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from sparkseq.tasks.outputs import softmax
from tests import support
from tests.model.allocations import Allocations

CLASSES, MOST = 500, 10_000
TAGS = {"type": "classify", "target": "tags", "per": "token"}
TASKS = {
    "next": {"type": "next", "target": "words"},
    "classify": {"type": "classify", "target": "label"},
    "weighted tags": TAGS | {"class_weights": {"O": 3}, "weight": "weight"},
    "decoder": {"type": "seq2seq", "target": "tags", "max_length": 2},
    "beams": {"type": "seq2seq", "target": "tags", "max_length": 2, "beam_width": 2},
}


def many_classes(unseen=0):
    """Later rows have a missing target, and with `unseen` some new ones."""
    words = [[row, (7 * row) % CLASSES + unseen] for row in range(CLASSES)]
    tags = [[f"B-{first}", "O" if first % 3 else f"I-{second}"] for first, second in words]
    tags[-1][0] = None
    return pa.table({"words": words, "tags": tags, "label": np.arange(CLASSES) + unseen, "weight": np.arange(CLASSES)})


def bound(monkeypatch):
    monkeypatch.setattr(softmax, "MOST_LOGITS", MOST)
    monkeypatch.setattr(softmax, "_CHUNK_LOGITS", MOST)


def learned(network, batch):
    network.zero_grad()
    loss = support.loss_of(network, batch)
    (loss / len(batch)).backward()
    return (
        loss,
        [parameter.grad.clone() for parameter in network.parameters()],
        network.metrics(network.metric_sums(batch)),
    )


@pytest.mark.parametrize("name", TASKS)
def test_chunks_give_the_same_loss_gradients_and_metrics_in_bounded_memory(name, monkeypatch):
    network = support.untrained(many_classes(), support.config(task=TASKS[name], model={"hidden": 2, "embedding": 2}))
    batch = support.batch_of(many_classes(unseen=5), network.preprocessor)
    with Allocations() as whole:
        *expected, scores = learned(network, batch)
    bound(monkeypatch)
    with Allocations() as chunked:
        *found, chunked_scores = learned(network, batch)
    torch.testing.assert_close(found, expected)
    support.assert_close(chunked_scores, scores)
    assert 5 * chunked.largest < CLASSES**2 <= whole.largest


@pytest.mark.parametrize("name", TASKS)
def test_no_logits_are_kept_for_the_backward_pass(name, monkeypatch):
    bound(monkeypatch)
    network = support.untrained(many_classes(), support.config(task=TASKS[name], model={"hidden": 2, "embedding": 2}))
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.shape), lambda tensor: tensor):
        support.loss_of(network, support.batch_of(many_classes(), network.preprocessor))
    assert kept
    assert [shape for shape in kept if len(shape) == 2 and shape[1] >= CLASSES] == []
