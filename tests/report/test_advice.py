"""The advice can be followed, and does not flatter."""

import json
import re

import pytest

from sparkseq.config.defaults import check_fits
from sparkseq.config.files import make_config
from sparkseq.report.advice import advice, beats_baseline
from sparkseq.report.page import write_report
from sparkseq.tasks.registry import lower_is_better
from tests import support

NEXT = {"type": "next", "target": "words"}
TREE = {"hidden": 128, "encoder": {"type": "rnn_encoder.v1", "cell": "gru", "hidden_size": 4}}
JOBS = support.EVERY_KIND_OF_STEP | {
    "many classes": {"task": {"type": "classify", "target": "total"}},
    "a tree": {"model": TREE},
    "a warm start": {"train": {"warm_start": "/unused", "grow_vocabularies": False}},
    "two inputs": {"inputs": {"words": "category", "tags": "category", "label": "category"}, "task": NEXT},
}
CHANGED = {"train.epochs": 9, "model.dropout": 0.5, "model.hidden": 256, "data.test": 0.1, "data.validation": 0.2}


def said(network, job, metric, scores, losses=(), skipped=None):
    row_counts = {"read": 100, "skipped": skipped or {}}
    training = {"phases": {"data": 0}, "seconds": 1}
    metrics = {
        "validation": {"sequences": 500} | scores,
        "test": {},
        "training": training,
        "data": {"train": row_counts},
    }
    history = [{"validation": {"loss": loss}} for loss in losses]
    return " ".join(advice(metrics, history, network.preprocessor, metric, job))


def follow(advised, sections, preprocessor):
    """Makes each config that the advice asks for, and returns the keys."""
    steps = re.findall(r"(?:(remove) )?\b(data|model|task|train)\.(\w+)(?: to (\w+))?", advised)
    for remove, section, key, value in steps:
        given = support.settings(**sections)
        own = {name: old for name, old in given[section].items() if name != key or not remove}
        assert not remove or own != given[section]
        changed = {} if remove else {key: value or CHANGED[f"{section}.{key}"]}
        check_fits(make_config(given | {section: own | changed}), preprocessor)
    for name in re.findall(r'"(\w+)" are new. If it is an identifier, leave it out', advised):
        inputs = support.settings(**sections)["inputs"]
        rest = {other: column for other, column in inputs.items() if other != name}
        assert rest
        support.bound(support.sentences(), support.config(**sections | {"inputs": rest}))
    return {f"{section}.{key}" for _, section, key, _ in steps}


@pytest.mark.parametrize("name", JOBS)
def test_every_key_that_is_advised_makes_a_valid_config(name):
    job = support.config(**JOBS[name])
    network, keys = support.untrained(support.sentences(), job), set()
    names = network.tasks.metric_names(network.preprocessor)
    ties = {prefix + metric: 0.5 for metric in names for prefix in ("", "baseline_")}
    ties |= {f"unseen_rate.{column}": 0.5 for column in job.inputs}
    for metric in names:
        wins = ties | {metric: 0.1 if lower_is_better(metric) else 0.9}
        for scores, losses in ((ties, [3, 2, 1]), (wins, [1, 2, 3])):
            keys |= follow(said(network, job, metric, scores, losses), JOBS[name], network.preprocessor)
    assert keys >= {"train.epochs", "model.dropout", "data.test"}
    assert ("task.class_weights" in keys) == ("train.metric" in keys) == (job.task[0].type == "classify")
    assert ("model.hidden" in keys) == (name not in ("a tree", "a warm start"))


@pytest.mark.parametrize("grows", [True, False])
def test_new_values_are_blamed_on_a_warm_start_only_if_it_kept_its_vocabularies(grows):
    job = support.config(train={"warm_start": "/unused", "grow_vocabularies": grows})
    advised = said(support.untrained(support.sentences(), job), job, "auc", {"unseen_rate.words": 0.5})
    assert ("set train.grow_vocabularies to true" in advised, "identifier" in advised) == (not grows, grows)


@pytest.mark.parametrize("summaries", [True, False])
def test_sparsity_is_advised_against_overfitting_only_where_there_are_members(summaries):
    task = {"type": "classify", "target": "churned"}
    job = support.config({"page": "category"}, task, data=support.EVENTS | {"summaries": summaries})
    advised = said(support.untrained(support.clicks(), job), job, "auc", {}, [1, 2, 3])
    remedies = "Raise model.sparsity, lower" if summaries else "Lower"
    assert f"overfits. {remedies} train.epochs or raise model.dropout." in advised


def test_a_win_in_perplexity_does_not_hide_a_loss_in_accuracy():
    job = support.config(task=NEXT)
    network = support.untrained(support.sentences(), job)
    scores = {"perplexity": 4.0, "baseline_perplexity": 30.0, "accuracy": 0.4, "baseline_accuracy": 0.6}
    assert "no better than the baseline in accuracy (0.4000 against 0.6000)" in said(network, job, "perplexity", scores)
    assert "baseline" not in said(network, job, "perplexity", scores | {"accuracy": 0.7})


@pytest.mark.parametrize(("reason", "is_advised"), [("in_no_example", False), ("null_key", False), ("overlong", True)])
def test_rows_that_no_label_needs_or_that_a_warning_covers_get_no_advice(reason, is_advised):
    job = support.config()
    network = support.untrained(support.sentences(), job)
    assert ("50% of the train rows" in said(network, job, "auc", {}, skipped={reason: 50})) == is_advised


def test_a_run_whose_metrics_lack_the_baselines_and_the_warnings_gets_a_report(trained):
    run = trained(support.sentences())
    for file in ("metrics.json", "history.jsonl"):
        run.root.write(file, re.sub(rb'"baseline_(?!accuracy)\w+": [^,]+,', b"", run.root.read(file)))
    metrics = json.loads(run.root.read("metrics.json"))
    metrics.pop("warnings", None)
    run.root.write_json("metrics.json", metrics)
    write_report(run)
    assert "baseline_auc" not in metrics["validation"]
    assert b"validation auc" in run.report.read("")
    assert b'id="warnings"' not in run.report.read("")


def test_a_metric_with_no_value_gets_a_report(trained):
    table = support.sentences(12)
    run = trained(table, data={"validation": 0.1})
    assert support.metrics_of(run.root)["validation"]["auc"] is None
    write_report(run)
    assert b"loss by length" in run.report.read("")


@pytest.mark.parametrize(
    ("metric", "score", "baseline", "wins"),
    [
        ("rmse", 1242.6975, 1242.6995, False),
        ("rmse", 99, 100, True),
        ("auc", 0.5001, 0.5, False),
        ("accuracy", 0.9992, 0.999, True),
    ],
)
def test_a_tie_is_no_win(metric, score, baseline, wins):
    assert beats_baseline({metric: score, f"baseline_{metric}": baseline}, metric) is wins
