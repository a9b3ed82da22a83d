"""Attention pooling in a model that predicts."""

from sparkseq.nn import AttentionPooling
from tests import support


def test_the_heads_of_a_prediction_share_one_pooled_vector(monkeypatch):
    tasks = [
        {"name": "label", "type": "classify", "target": "label"},
        {"name": "total", "type": "regress", "target": "total"},
    ]
    table = support.sentences()
    network = support.untrained(
        table, support.config({"words": "category"}, tasks, model={"pooling": "attention", "bidirectional": False})
    )
    batch = support.batch_of(table, network.preprocessor)
    _, past = network.predict(batch)
    calls, weights = [], AttentionPooling.weights
    monkeypatch.setattr(AttentionPooling, "weights", lambda layer, x: calls.append(x) or weights(layer, x))
    network.predict(batch, past=past)
    assert len(calls) == 2  # For the vector, and for the sum of the weights that the state keeps.
