"""Label rows that share one pass over their key's events, against each label row read alone."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from sparkseq.dataset.batch import Batch
from sparkseq.dataset.cuts import one_by_one
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.plan import Plan
from sparkseq.dataset.sample import sample_rows
from sparkseq.examples import label_rows
from sparkseq.model.network import Network
from sparkseq.report.page import write_report
from sparkseq.run.run_folder import RunFolder
from tests import histories, support

INPUTS = histories.EVENT_INPUTS | {"note": "text"}
TASKS = [
    {"name": "left", "type": "classify", "target": "left", "weight": "age"},
    {"name": "spent", "type": "regress", "target": "spent"},
    {"name": "tags", "type": "multilabel", "target": "tags"},
]
MODELS = {
    "max": {},
    "mean": {"model": {"pooling": "mean", "cell": "gru", "layers": 2}},
    "last": {"model": {"pooling": "last"}},
    "attention": {"model": {"pooling": "attention", "cell": "mingru", "residual": True}},
    "the last events": {"data": {"max_length": 9}},
    "the first events": {"data": {"max_length": 9, "overlong": "keep_first"}},
}
every_model = pytest.mark.parametrize("sections", MODELS.values(), ids=MODELS)


def tables(users=12):
    """Eight label rows for each user. Some have the same events, some none, and some lack a target or all."""
    events, labels = histories.tables(users)
    random = np.random.default_rng(0)
    events["note"] = [" ".join(random.choice(list("abcd"), size)) for size in random.integers(1, 4, len(events))]
    labels = pd.concat([labels] * 4, ignore_index=True)
    labels["cutoff"] = histories.START + pd.to_timedelta(random.integers(50, size=len(labels)), "D")
    labels["left"] = pd.Series(random.random(len(labels)) < 0.5, dtype="boolean").mask(labels.index % 7 == 0)
    labels["spent"] = pd.Series(random.normal(size=len(labels))).mask(labels.index % 5 == 0)
    labels["tags"] = [None if row % 2 == 0 else list("xyz"[: row % 3]) for row in labels.index]
    return events, labels


def sections_of(labels, data=None, model=None, **others):
    data = histories.DATA | {"labels": {"source": labels, "as_of": "cutoff"}, "summaries": False} | (data or {})
    return {"inputs": INPUTS, "task": TASKS, "data": data, "model": {"bidirectional": False} | (model or {})} | others


def prepared(output, events, labels, **sections):
    job = support.config(output=output, **sections_of("/labels.parquet", **sections))
    return support.prepare(events, job, labels)


def network_of(run, preprocessor):
    network = Network(preprocessor, run.config().model, run.config().task)
    for weight in network.parameters():  # Attention starts with equal weights.
        weight.data += 0.1 * torch.randn_like(weight)
    return network


def tokens_read(monkeypatch):
    """By each forward pass from now on."""
    read, forward = [], Network.forward

    def counting(network, batch, *arguments):
        read.append(batch.tokens)
        return forward(network, batch, *arguments)

    monkeypatch.setattr(Network, "forward", counting)
    return read


def epoch_of(run, manifest, preprocessor, split="train"):
    return list(Loader(run.data, preprocessor, Plan(manifest.splits[split], 64, 0)).epoch(0))


@every_model
def test_each_label_row_gets_the_prediction_that_it_gets_alone(sections, monkeypatch):
    events, labels = tables(6)
    model = support.fit(events, **sections_of(labels, **sections))
    read = tokens_read(monkeypatch)
    together = model.predict(pa.table(events), labels=pa.table(labels), embeddings=True).to_pylist()
    tokens = sum(read)
    alone = [
        model.predict(pa.table(events), labels=pa.table(labels)[row : row + 1], embeddings=True).to_pylist()[0]
        for row in range(len(labels))
    ]
    assert tokens < 0.8 * (sum(read) - tokens)
    assert "data" in sections or tokens <= len(events)
    for name in set(together[0]) - set(labels):
        support.assert_close([row[name] for row in together], [row[name] for row in alone])


@pytest.mark.parametrize(
    "sections",
    [
        {"model": {"bidirectional": True}},
        {"inputs": INPUTS | {"plan": "category"}},
        {"data": {"max_length": 5, "overlong": "split"}},
        {"model": {"batch_norm": True}},
        {"data": {"labels_together": False}},
        {"data": {"summaries": True}},
    ],
    ids=str,
)
def test_training_shares_nothing_where_that_would_change_an_answer_or_is_turned_off(sections, tmp_path):
    events, labels = tables(4)
    run, manifest, _ = prepared(tmp_path, events, labels, **sections)
    assert not manifest.splits["train"].is_shared
    assert run.data.read_json("manifest.json")["version"] < 6
    model = support.fit(events, **sections_of(labels, **sections))
    alone = pd.concat([model.predict(events, labels=labels[row : row + 1]) for row in range(0, len(labels), 3)])
    together = model.predict(events, labels=labels)[::3]
    np.testing.assert_allclose(together.spent_prediction, alone.spent_prediction.astype(float), atol=1e-5)


@every_model
def test_an_epochs_loss_gradient_and_metrics_are_those_of_the_label_rows_one_by_one(sections, tmp_path):
    events, labels = tables()
    run, manifest, preprocessor = prepared(tmp_path, events, labels, **sections)
    network = network_of(run, preprocessor)
    events.loc[::9, ["kind", "note"]] = "new"  # For the rate of unseen values.
    spec = preprocessor.spec
    chunks = [
        support.examples_of(pa.table(events), own, labels=pa.table(labels))
        for own in (replace(spec, reads_prefixes=True), spec)
    ]
    shared, separate = (pa.concat_batches([preprocessor.encode(chunk) for chunk in own]) for own in chunks)
    assert len(shared) < len(separate) == manifest.splits["train"].sequences

    found = []
    for encoded in (shared, separate, one_by_one(shared, preprocessor)):
        batch = Batch.of(encoded, preprocessor, 45)
        loss = support.loss_of(network, batch)
        gradients = torch.autograd.grad(loss, list(network.parameters()))
        found.append((loss, gradients, network.metrics(network.metric_sums(batch))))
    for loss, gradients, metrics in (found[0], found[2]):
        assert_close((loss, gradients), found[1][:2], atol=1e-4, rtol=1e-4)
        support.assert_close(metrics, found[1][2])
    assert 0 < metrics["unseen_rate.note"] < metrics["unseen_rate.kind"]


def test_the_prepared_data_holds_each_event_once_and_every_label_row(tmp_path):
    events, labels = tables()
    run, manifest, preprocessor = prepared(tmp_path, events, labels)
    joined = labels.dropna(subset=["left", "spent", "tags"], how="all").reset_index().merge(events, on="user")
    lengths = joined.query("at < cutoff").groupby(["user", "index"]).size()
    split, batches = manifest.splits["train"], epoch_of(run, manifest, preprocessor)
    assert (split.sequences, split.tokens) == (len(lengths), lengths.groupby("user").max().sum())
    assert sum(batch.sequences for batch in batches) == len(lengths)
    assert manifest.targets == labels.left[lengths.index.get_level_values("index")].count()
    assert sorted(sample_rows(run.data, split, 1_000)["length"].to_pylist()) == sorted(lengths)
    versions = [run.data.read_json("manifest.json")["version"], preprocessor.document.version]
    assert versions == [6, 2]


def test_a_split_by_time_keeps_later_label_rows_and_events_out_of_training(tmp_path):
    events, labels = tables()
    data = {"validation": {"after": "2024-01-25"}}
    splits = [
        prepared(tmp_path / str(together), events, labels, data=data | {"labels_together": together})
        for together in (True, False)
    ]
    for name in ("train", "validation"):
        shared, separate = (sample_rows(run.data, manifest.splits[name], 1_000) for run, manifest, _ in splits)
        assert sorted(shared["length"].to_pylist()) == sorted(separate["length"].to_pylist())
        assert splits[0][1].splits[name].row_counts == splits[1][1].splits[name].row_counts
    assert splits[0][1].events == splits[1][1].events


def test_the_prepared_data_does_not_depend_on_the_order_of_the_rows_or_on_the_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(label_rows, "_SHARING_LABELS", 3)
    events, labels = tables()
    run, manifest, preprocessor = prepared(tmp_path / "a", events, labels)
    assert max(batch.cuts.counts.max() for batch in epoch_of(run, manifest, preprocessor) if batch.cuts) == 3
    monkeypatch.setattr(label_rows, "_CHUNK_TOKENS", 10)
    prepared(tmp_path / "b", events[::-1], labels[::-1])
    assert support.prepared_files(tmp_path / "a") == support.prepared_files(tmp_path / "b")


def test_a_target_that_only_the_longest_rows_lack_is_not_taken_for_absent():
    events, labels = tables()
    labels.loc[labels.cutoff >= labels.groupby("user").cutoff.transform("median"), "spent"] = np.nan
    job = support.config(**sections_of("/labels.parquet"))
    statistics = support.statistics_of(pa.table(events), job, labels=pa.table(labels))
    assert statistics.absent_targets("train") == []
    statistics = support.statistics_of(pa.table(events), job, labels=pa.table(labels.assign(spent=np.nan)))
    assert statistics.absent_targets("train") == ["spent"]


def test_a_sequence_that_is_too_long_to_share_is_still_predicted_in_windows(monkeypatch):
    events, labels = tables(4)
    model = support.fit(events, **sections_of(labels))
    whole = model.predict(events, labels=labels).spent_prediction
    monkeypatch.setattr(label_rows, "_LONGEST_SHARED", 12)
    monkeypatch.setattr("sparkseq.inference.scorer._CPU_BATCH", (4, 1 << 24))
    read = tokens_read(monkeypatch)
    in_windows = type(model)(model._network).predict(events, labels=labels).spent_prediction
    np.testing.assert_allclose(in_windows, whole, atol=1e-5)
    assert 4 < max(read) <= 12


def test_two_workers_train_the_model_that_one_does_and_it_gets_a_report(tmp_path):
    events, labels = tables()
    for workers in (1, 2):
        run, manifest, _ = prepared(tmp_path / str(workers), events, labels, data={"validation": 0.3})
        metrics = support.run_ranks(run, workers)
    support.assert_same_weights(tmp_path / "1", tmp_path / "2", tolerance=1e-3)
    assert metrics["training"]["sequences"] == 2 * manifest.splits["train"].row_counts.used
    assert metrics["validation"]["sequences"] == manifest.splits["validation"].row_counts.used
    write_report(run)


@pytest.mark.parametrize("together", [None, False], ids=["shared", "of an earlier release"])
def test_a_run_whose_data_is_lost_prepares_it_as_it_was_and_resumes_exactly(together, tmp_path):
    events, labels = tables()
    sections = sections_of(labels, model={"dropout": 0.3})
    support.fit(events, tmp_path, **sections_of(labels, {"labels_together": together}, {"dropout": 0.3}))
    for path in (tmp_path / "config.yaml", tmp_path / "run.json"):
        path.write_text(re.sub(r',\s*"labels_together": false| *labels_together: false\n', "", path.read_text()))
    before = support.weights_of(tmp_path)
    for path in [*tmp_path.glob("data/*"), *tmp_path.glob("model/*"), *tmp_path.glob("checkpoints/*epoch-000002*")]:
        path.unlink()
    (tmp_path / "metrics.json").unlink()
    assert support.fit(events, tmp_path, **sections).metrics["training"]["restarts"] == 1
    assert Manifest.load(RunFolder(tmp_path).data).splits["train"].is_shared == (together is None)
    assert_close(support.weights_of(tmp_path), before, atol=0, rtol=0)
