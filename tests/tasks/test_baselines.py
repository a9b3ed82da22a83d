"""Every metric that can pick an epoch has the trivial baseline's beside it."""

import itertools
import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as reference

from tests import support

TAGS = {"type": "classify", "target": "tags", "per": "token"}


def baselines(model, table):
    found = model.evaluate(table)
    return {name.removeprefix("baseline_"): score for name, score in found.items() if name.startswith("baseline_")}


def two_class_scores(true, guesses, share):
    return {
        "accuracy": reference.accuracy_score(true, guesses),
        "macro_f1": reference.f1_score(true, guesses, average="macro"),
        "auc": reference.roc_auc_score(true, guesses),
        "average_precision": reference.average_precision_score(true, guesses),
        "loss": reference.log_loss(true, np.full(len(true), share)),
        "brier": reference.brier_score_loss(true, np.full(len(true), share)),
        "calibration_error": abs(true.mean() - share),
    }


@pytest.mark.parametrize("name", support.EVERY_KIND_OF_STEP)
def test_each_of_a_tasks_metrics_has_one(name):
    table, job = support.sentences(), support.config(**support.EVERY_KIND_OF_STEP[name])
    network = support.untrained(table, job)
    found = network.metrics(network.metric_sums(support.batch_of(table, network.preprocessor)))
    assert all(found[f"baseline_{metric}"] is not None for metric in network.tasks.metric_names(network.preprocessor))


def test_for_a_sequence_it_is_the_commonest_label_of_training():
    training, held_out = (pa.table({"words": [["a"]] * 20, "label": np.arange(20) < n}) for n in (3, 6))
    found = baselines(support.untrained_model(training, support.config()), held_out)
    assert found == pytest.approx(two_class_scores(held_out["label"].to_numpy(), np.zeros(20, bool), 3 / 20), abs=1e-6)
    assert (found["auc"], found["average_precision"]) == pytest.approx((0.5, 0.3))


def test_for_a_token_it_is_the_commonest_label_of_that_token():
    random = np.random.default_rng(0)
    words = random.integers(2, size=(100, 4))
    tags = random.random(words.shape) < np.where(words, 0.8, 0.1)
    table = pa.table({"words": words.tolist(), "tags": tags.tolist()})
    found = baselines(support.untrained_model(table, support.config(task=TAGS)), table)
    assert found == pytest.approx(two_class_scores(tags.ravel(), words.ravel() == 1, tags.mean()), abs=1e-6)


def test_its_spans_are_those_of_its_tags():
    training = pa.table({"words": [["new", "york", "is"]], "tags": [["B-city", "I-city", "O"]]})
    held_out = pa.table(
        {"words": [["new", "york"], ["is", "new"], ["is"]], "tags": [["B-city", "I-city"], ["O", "O"], ["O"]]}
    )
    found = baselines(support.untrained_model(training, support.config(task=TAGS)), held_out)
    assert found["span_f1"] == pytest.approx(2 * 1 / (2 + 1))


def test_for_next_it_lists_the_usual_successor_and_then_the_commonest_values():
    random = np.random.default_rng(0)
    rows = [[first, (first + 1) % 30, *random.integers(30, size=2).tolist()] for first in list(range(30)) * 9]
    table = pa.table({"words": rows})
    found = baselines(support.untrained_model(table, support.config(task={"type": "next", "target": "words"})), table)

    counts, pairs = Counter(sorted(itertools.chain(*rows))), [p for row in rows for p in itertools.pairwise(row)]
    commonest = [value for value, _ in counts.most_common()]
    hits = [after in list(dict.fromkeys([(before + 1) % 30, *commonest]))[:10] for before, after in pairs]
    assert found["hit_at_10"] == pytest.approx(np.mean(hits))
    loss = np.mean([-math.log(counts[after] / counts.total()) for _, after in pairs])
    assert (found["loss"], found["perplexity"]) == pytest.approx((loss, math.exp(loss)), rel=1e-5)


def test_a_decoders_loss_is_set_against_the_frequencies_of_the_tokens_and_of_the_end():
    table = pa.table({"words": [["w"]] * 2, "tags": [["a", "a"], ["a", "b"]]})
    found = baselines(support.untrained_model(table, support.config(task={"type": "seq2seq", "target": "tags"})), table)
    assert found["loss"] == pytest.approx(-np.log([3 / 6] * 3 + [1 / 6] + [2 / 6] * 2).mean())


@pytest.mark.parametrize(
    ("labels", "positive", "label"),
    [([0, 1], "0.0", "0"), (["0.0", "1.0"], 0, "0.0"), ([False, True], "False", "false")],
)
def test_the_positive_class_is_found_however_it_is_spelled(labels, positive, label):
    job = support.config(task={"type": "classify", "target": "label", "positive": positive})
    assert support.untrained(pa.table({"words": [["a"], ["b"]], "label": labels}), job).tasks[0].positive == label
