"""What every task's head must do, whatever it predicts."""

import pyarrow as pa
import pytest

from sparkseq.tasks.metrics import sums
from sparkseq.tasks.registry import TASKS, lower_is_better
from tests import support

JOBS = {
    "classify": {"type": "classify", "target": "label"},
    "classify per token": {"type": "classify", "target": "tags", "per": "token"},
    "multilabel": {"type": "multilabel", "target": "tags"},
    "regress": {"type": "regress", "target": "total"},
    "regress per token": {"type": "regress", "target": "sizes", "per": "token"},
    "next": {"type": "next", "target": "words"},
    "seq2seq": {"type": "seq2seq", "target": "tags"},
    "seq2seq of numbers": {"type": "seq2seq", "target": "sizes"},
}
"""Tasks on `support.sentences`."""
APART = {"embed": "its loss is of a whole batch", "forecast": "it reads windows"}
TABLE = support.sentences(30)


def network_of(name):
    return support.untrained(TABLE, support.config(task=JOBS[name]))


def sums_of(network, table):
    return network.metric_sums(support.batch_of(table, network.preprocessor))


def test_every_task_is_tested_here_and_agrees_with_the_others_on_what_is_better():
    assert {task["type"] for task in JOBS.values()} == set(TASKS) - set(APART)
    assert [name for task in TASKS.values() for name in task.higher_is_better if lower_is_better(name)] == []


@pytest.mark.parametrize("name", JOBS)
def test_each_metric_has_a_value_and_a_baseline(name):
    network = network_of(name)
    found = network.metrics(sums_of(network, TABLE))
    for metric in network.tasks.metric_names(network.preprocessor):
        assert None not in (found[metric], found[f"baseline_{metric}"])


@pytest.mark.parametrize("name", JOBS)
def test_the_losses_and_the_sums_of_any_batches_add_up(name):
    network = network_of(name)
    parts = sums.add(sums.add(network.metric_sums(), sums_of(network, TABLE[:7])), sums_of(network, TABLE[7:]))
    assert network.metrics(parts) == pytest.approx(network.metrics(sums_of(network, TABLE)), rel=1e-3)
    losses = [
        support.loss_of(network, support.batch_of(rows, network.preprocessor)) for rows in (TABLE, TABLE[:7], TABLE[7:])
    ]
    assert losses[0].item() == pytest.approx((losses[1] + losses[2]).item(), rel=1e-4)


@pytest.mark.parametrize("name", [name for name, task in JOBS.items() if task["type"] not in ("next", "seq2seq")])
def test_a_missing_target_adds_nothing(name):
    """Beside a second task, so that its row is not skipped. A target of `next` is an input, and `seq2seq` is alone."""
    tasks = [JOBS[name] | {"name": "own"}, {"name": "other", "type": "regress", "target": "id"}]
    network, target = support.untrained(TABLE, support.config(task=tasks)), JOBS[name]["target"]
    blank = pa.chunked_array([pa.nulls(7, TABLE[target].type), *TABLE[target][7:].chunks])
    with_gaps = TABLE.set_column(TABLE.column_names.index(target), target, blank)
    found, expected = (network.metrics(sums_of(network, table)) for table in (with_gaps, TABLE[7:]))
    own = [metric for metric in expected if metric.startswith("own.")]
    assert [found[metric] for metric in own] == pytest.approx([expected[metric] for metric in own], rel=1e-3)
