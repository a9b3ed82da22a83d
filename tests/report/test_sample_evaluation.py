"""What the report computes agrees with the run's metrics, which other code has summed."""

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sparkseq.dataset.manifest import Manifest
from sparkseq.model.store import load_network
from sparkseq.report import sample_evaluation
from sparkseq.report.advice import advice
from sparkseq.report.page import paddings, write_report
from sparkseq.report.tensorboard_events import export
from tests import support

LATER = support.EVENTS | {"validation": {"after": "2024-01-01 12:00"}}
BY_TIME = {"data": LATER, "inputs": {"page": "category", "spend": "number", "note": "text", "at": "time"}}
JOBS = {name: (support.sentences(150), sections) for name, sections in support.EVERY_KIND_OF_STEP.items()} | {
    "next, after a context": (support.clicks(), BY_TIME | {"task": {"type": "next", "target": "page"}}),
    "the last number": (support.clicks(), BY_TIME | {"task": {"type": "next", "target": "spend", "score": "last"}}),
    "tags, after a context": (
        support.clicks(),
        {"data": LATER, "inputs": {"note": "text"}, "task": {"type": "classify", "target": "churned", "per": "token"}},
    ),
    "decoded text": (support.sentences(), {"task": {"type": "seq2seq", "target": {"column": "text", "type": "text"}}}),
}


def evaluation_of(run):
    network = load_network(run.model)
    found = sample_evaluation.SampleEvaluation.of(network, run.data, Manifest.load(run.data).splits["validation"])
    ((task, target),) = network.tasks.with_targets(network.preprocessor)
    return found, task.figures(target, found.answers[0])[0]


@pytest.mark.parametrize("name", JOBS)
def test_the_mistakes_add_up_to_the_runs_score(trained, name):
    run = trained(JOBS[name][0], **JOBS[name][1])
    (found, figure), scores = evaluation_of(run), support.metrics_of(run.root)["validation"]
    assert sum(band.metrics["sequences"] for band in found.bands) == found.sequences == scores["sequences"]
    if "accuracy" in scores:
        counts = np.array(figure.counts)
        assert counts.trace() / counts.sum() == pytest.approx(scores["accuracy"])
    elif "rmse" in scores:
        assert np.mean((figure.true - figure.predicted) ** 2) ** 0.5 == pytest.approx(scores["rmse"], 1e-4)
    else:
        tokens = sum(len(own.true.flatten()) for own in found.answers[0])
        assert figure.values.sum() / tokens == pytest.approx(scores["token_error_rate"])
    write_report(run)
    assert b"nan" not in run.report.read("")


def test_a_large_split_is_sampled_from_all_its_lengths(trained, monkeypatch):
    monkeypatch.setattr(sample_evaluation, "_MOST_TOKENS", 900)
    run = trained(support.sentences(1500), data={"validation": 0.9}, train={"epochs": 1})
    found, _ = evaluation_of(run)
    assert sum(own.batch.tokens for own in found.answers[0]) == pytest.approx(900, rel=0.05)
    assert (found.bands[0].shortest, found.bands[-1].longest) == (1, 11)


def test_the_padding_of_shuffled_batches_is_what_shuffling_gives(tmp_path):
    table = support.sentences(3000)
    _, manifest, _ = support.prepare(table, support.config(output=tmp_path))
    batches = np.array([len(row) for row in table["words"].to_pylist()]).reshape(-1, 4)
    _, shuffled, whole = paddings(manifest.splits["train"], round(4.5 * batches.mean())).values()
    assert shuffled == pytest.approx(1 - batches.mean() / batches.max(axis=1).mean(), abs=0.02)
    assert whole == pytest.approx(1 - batches.mean() / 11)


def test_the_advice_follows_the_figures(trained):
    run = trained(support.sentences())
    metrics, preprocessor = support.metrics_of(run.root), load_network(run.model).preprocessor

    def said(losses, **scores):
        history = [{"validation": {"loss": loss}} for loss in losses]
        scores = {"sequences": 500, "rmse": 1, "baseline_rmse": 2} | scores
        return " ".join(advice(metrics | {"validation": scores, "test": scores}, history, preprocessor, "rmse"))

    metrics["training"]["phases"]["data"] = 0
    assert said([3, 2, 2]) == ""
    assert "lowest after epoch 2" in said([3, 2, 3])
    assert "still falling" in said([3, 2, 1])
    assert "no better than the baseline" in said([], rmse=2)
    assert '50% of the held-out values of "words" are new' in said([], **{"unseen_rate.words": 0.5})


def test_tensorboard_reads_each_point_once_as_the_run_goes_on(trained):
    run = trained(support.sentences(150), data={"test": 0.2})
    history, metrics = run.history(), run.root.read("metrics.json")
    whole = run.root.read("history.jsonl")
    run.root.remove("metrics.json")
    run.root.write("history.jsonl", b"".join(whole.splitlines(keepends=True)[:3]))
    export(run)
    board = EventAccumulator(f"{run.root}/tensorboard").Reload()
    assert [point.step for point in board.Scalars("train/loss")] == [1, 2, 3]

    run.root.write("history.jsonl", whole)
    run.root.write("metrics.json", metrics)
    export(run)
    export(run)
    board.Reload()
    steps, epochs = ([line for line in history if line["kind"] == kind] for kind in ("step", "epoch"))
    assert [point.step for point in board.Scalars("train/lr")] == [line["step"] for line in steps]
    for tag, expected in {
        "train/loss": [line["loss"] for line in steps],
        "validation/accuracy": [line["validation"]["accuracy"] for line in epochs],
        "test/accuracy": [support.metrics_of(run.root)["test"]["accuracy"]],
    }.items():
        assert [point.value for point in board.Scalars(tag)] == pytest.approx(expected)
