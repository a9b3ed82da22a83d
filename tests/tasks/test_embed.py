"""Learning with no labels, and warm-starting a classifier from it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy.special import log_softmax

import sparkseq
from sparkseq.dataset.history.encoding import AGE
from sparkseq.errors import InputError
from sparkseq.model.network import Network
from sparkseq.model.store import load_network, model_folder
from sparkseq.model.warm_start import WarmStart
from tests import histories, support

EMBED = {"type": "embed"}
EVENTS, LABELS = histories.tables(60)
INPUTS = {"kind": "category", "amount": "number", "pulse": "number"}


def test_the_loss_is_that_of_finding_each_slices_sibling():
    table = support.sentences(9)
    network = support.untrained(table, support.config(task=EMBED))
    batch, head = support.batch_of(table, network.preprocessor), network.heads[None]
    vectors = head.projection(network(head.views(batch)).pooled()).detach().numpy()
    first, second = np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 2)
    expected = -sum(np.trace(log_softmax(first @ second.T / 0.1, axis)) for axis in (0, 1)) / 2
    assert support.loss_of(network, batch).item() == pytest.approx(expected, rel=1e-4)
    assert network.metrics(network.metric_sums(batch))["baseline_loss"] == pytest.approx(np.log(9))


def test_a_slice_is_a_stretch_of_its_own_history_that_ends_at_its_moment():
    table = pa.table(EVENTS)
    network = support.untrained(table, support.config(INPUTS, EMBED, data=histories.DATA))
    batch = support.batch_of(table, network.preprocessor)
    views = network.heads[None].views(batch)
    for view, length in enumerate(views.lengths.tolist()):
        row, amounts = view % len(batch), views.columns["amount"].values[view, :length, 0]
        (start,) = (batch.columns["amount"].values[row, :, 0] == amounts[0]).nonzero()[0].tolist()
        assert start + length <= batch.lengths[row]
        assert amounts.equal(batch.columns["amount"].values[row, start : start + length, 0])
        assert views.columns["kind"].at(view, length - 1).equal(batch.columns["kind"].at(row, start + length - 1))
        assert views.timing[view, length - 1, AGE] == 0


def test_keys_of_one_habit_come_to_lie_together():
    random = np.random.default_rng(0)
    user = np.repeat(np.arange(300), 20)
    events = pd.DataFrame(
        {"user": user, "at": np.arange(len(user)), "page": user % 6 * 5 + random.integers(5, size=len(user))}
    )
    model = sparkseq.fit(events, inputs={"page": "category"}, task=EMBED, data=support.EVENTS, train={"epochs": 10})
    assert model.metrics["validation"]["loss"] < 0.7 * model.metrics["validation"]["baseline_loss"]
    found = model.predict(events, embeddings=True)
    assert list(found.columns) == ["user", "embedding"]
    vectors = torch.tensor(np.stack(found.embedding))
    nearest = torch.cdist(vectors, vectors).fill_diagonal_(torch.inf).argmin(dim=1).numpy()
    assert (nearest % 6 == found.user % 6).all()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (EMBED | {"target": "label"}, "no target"),
        ([EMBED | {"name": "a"}, histories.LEFT | {"name": "b"}], "cannot share"),
    ],
)
def test_it_takes_no_target_and_no_second_task(task, message):
    with pytest.raises(InputError, match=message):
        support.config(task=task)


@pytest.mark.parametrize("task", [EMBED, {"type": "next", "target": ["kind", "amount"]}], ids=["embed", "next"])
def test_a_classifier_starts_from_it_with_more_values_and_the_label_tables_inputs(task, tmp_path):
    calm = EVENTS[EVENTS.kind != "complaint"]
    sparkseq.fit(calm, inputs=INPUTS, task=task, data=histories.DATA, train={"epochs": 1}).save(tmp_path / "first")
    train = {"epochs": 1, "warm_start": tmp_path / "first"}
    histories.fit(EVENTS, LABELS, {"age": "number", "plan": "category"} | INPUTS, train=train).save(tmp_path / "second")
    first, second = (load_network(model_folder(tmp_path / name)) for name in ("first", "second"))
    assert second.members
    assert second.preprocessor.codecs["kind"].values == ["buy", "search", "view", "complaint"]

    start = Network(second.preprocessor, second.config, second.tasks).eval()
    WarmStart(str(tmp_path / "first")).load_into(start)
    ids = torch.tensor([[2, 3, 4, 5, 6]])
    assert start.inputs[0](ids).equal(first.inputs[0](ids.where(ids < 6, 2)))
    tokens = torch.randn(2, 5, len(start.inputs.channels))
    theirs = tokens[..., : len(first.inputs.channels)]
    torch.testing.assert_close(start.encoder(tokens)[0], first.encoder(theirs)[0])

    fixed = histories.fit(EVENTS, LABELS, INPUTS, train=train | {"grow_vocabularies": False})
    assert fixed.evaluate(EVENTS, labels=LABELS)["unseen_rate.kind"] > 0


def test_a_model_with_summaries_goes_on_from_where_it_was(tmp_path):
    histories.trained().save(tmp_path)
    train = {"epochs": 1, "lr": 1e-9, "warm_start": tmp_path}
    events = EVENTS.assign(kind=EVENTS.kind.mask(EVENTS.line % 9 == 0, "call"))
    again = histories.fit(events, LABELS, data={"max_length": 4, "validation": 0}, train=train)
    found, expected = (own.predict(events, labels=LABELS).positive_probability for own in (again, histories.trained()))
    np.testing.assert_allclose(found, expected, atol=1e-4)
