"""What shapes the training loss and no metric: weights, and sampled negatives."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from sklearn.utils.class_weight import compute_sample_weight

from sparkseq import InputError, Model
from sparkseq.tasks.outputs.sampled_softmax import SampledSoftmax
from tests import support

LABEL, TAGS = {"type": "classify", "target": "label"}, {"type": "classify", "target": "tags", "per": "token"}


def with_weights(table=None):
    table = table or support.sentences()
    per_token = [[size + 1 for size in row] for row in table["sizes"].to_pylist()]
    return table.append_column("each", pa.array(per_token))


@pytest.mark.parametrize(
    ("task", "weights"),
    [
        (LABEL | {"class_weights": "balanced"}, lambda frame: compute_sample_weight("balanced", frame.label)),
        (LABEL | {"class_weights": {"yes": 9}}, lambda frame: np.where(frame.label == "yes", 9.0, 1)),
        (LABEL | {"weight": "total"}, lambda frame: frame.total),
        (TAGS | {"weight": "total"}, lambda frame: frame.explode("tags").total),
        (TAGS | {"weight": "each"}, lambda frame: frame.each.explode().astype(float)),
    ],
)
def test_the_loss_is_weighted_and_the_metrics_are_not(task, weights):
    table = with_weights()
    network, frame = support.untrained(table, support.config(task=task)), table.to_pandas()
    model = Model(network)
    rows = model.predict(frame)
    rows = rows.explode(["tags", "probabilities"]) if "per" in task else rows
    pairs = zip(rows[task["target"]], rows.probabilities, strict=True)
    losses = -np.log([chances[model.labels.index(label)] for label, chances in pairs])
    mean = frame.total.mean() if task.get("weight") == "total" else np.mean(weights(frame))
    loss = support.loss_of(network, support.batch_of(table, network.preprocessor)).item()
    trained = losses
    if "class_weights" in task:  # The loss is of the weighted probabilities, and a prediction has the true ones.
        by_label = dict(zip(frame.label, weights(frame), strict=True))
        totals = np.stack(rows.probabilities) @ [by_label[label] for label in model.labels]
        trained = losses - np.log(weights(frame) / totals)
    assert loss == pytest.approx(trained @ weights(frame) / mean, rel=1e-3)
    assert model.evaluate(frame[["words", task["target"]]])["loss"] == pytest.approx(losses.mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "total", "message"),
    [
        ({"class_weights": {"yse": 2}}, 1.0, 'has no label "yse"'),
        ({"class_weights": "balance"}, 1.0, "expected balanced"),
        ({"weight": "words"}, 1.0, "also an input"),
        ({"weight": "total"}, -1.0, "task.weight: a weight is negative"),
        ({"weight": "total"}, float("nan"), "task.weight: a weight is missing"),
        ({"weight": "total"}, 0.0, "every weight in the training split is 0"),
    ],
)
def test_a_weight_that_means_nothing_is_refused(options, total, message):
    table = support.sentences().drop_columns("total").append_column("total", pa.repeat(total, 60))
    with pytest.raises(InputError, match=message):
        support.untrained(table, support.config(task=LABEL | options))


@pytest.mark.parametrize(("kind", "target"), [("classify", "tags"), ("regress", "sizes")])
def test_a_token_with_a_null_target_is_read_and_not_scored(kind, target):
    table = support.sentences()
    network = support.untrained(table, support.config(task={"type": kind, "target": target, "per": "token"}))
    losses = []
    for known in ({0}, {1}, {0, 1}):
        targets = [[v if i % 2 in known else None for i, v in enumerate(row)] for row in table[target].to_pylist()]
        rows = pa.table({"words": table["words"], target: targets})
        losses.append(support.loss_of(network, support.batch_of(rows, network.preprocessor)).item())
    assert min(losses) > 0
    assert losses[0] + losses[1] == pytest.approx(losses[2], rel=1e-5)


def test_sampled_negatives_estimate_the_whole_softmax_however_skewed_the_counts():
    counts = (1000 / np.arange(1, 301)).astype(int).tolist()

    class Output(torch.nn.Linear):
        def rows(self, classes):
            return self.weight[classes], self.bias[classes]

    output, vectors, classes = Output(4, 300), torch.randn(50, 4), torch.randint(-1, 300, (50,))
    output.bias.data = torch.tensor(counts).log()
    exact = torch.nn.functional.cross_entropy(output(vectors), classes, ignore_index=-1, reduction="sum")
    sampled = torch.stack([SampledSoftmax(counts, 100).loss(output, vectors, classes, seed) for seed in range(200)])
    assert sampled.std() > 0
    assert sampled.mean().item() == pytest.approx(exact.item(), rel=0.005)


def test_a_million_items_train_on_a_sample_and_are_ranked_exactly():
    table = pa.table({"items": pa.FixedSizeListArray.from_arrays(np.arange(1_000_000), 5).cast(pa.list_(pa.int64()))})
    job = support.config(
        {"items": "category"}, {"type": "next", "target": "items"}, model={"embedding": 2, "hidden": 2}
    )
    network, few = support.untrained(table, job), table[:20]
    support.loss_of(network, support.batch_of(few, network.preprocessor)).backward()
    assert 80 < network.head.output.weight.grad.to_dense().any(dim=1).sum() <= 80 + network.tasks[0].negatives

    with torch.no_grad():
        outputs = network(support.batch_of(few, network.preprocessor)).outputs.values[:, :-1].flatten(0, 1)
        true = torch.arange(100).view(20, 5)[:, 1:].flatten()
        network.head.output.bias[true[:10]] += 0.5 + torch.arange(10)
        logits = network.head.output(outputs)
    metrics = Model(network).evaluate(few)
    assert metrics["loss"] == pytest.approx(torch.nn.functional.cross_entropy(logits, true).item(), rel=1e-4)
    ranks = (logits > logits.gather(1, true[:, None])).sum(dim=1)
    assert 0 < metrics["hit_at_10"] == pytest.approx((ranks < 10).double().mean().item())
