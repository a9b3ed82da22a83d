"""A warm start has its source's ids and predictions, and its own data's counts."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch

from sparkseq import Model
from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.model.network import Network
from sparkseq.model.store import save_network
from sparkseq.model.warm_start import WarmStart
from sparkseq.storage import Folder
from tests import support

LABEL, NEXT = {"type": "classify", "target": "label"}, {"type": "next", "target": "words"}
TOKENS, FORECAST = {"type": "seq2seq", "target": "tags"}, {"type": "seq2seq", "target": "sizes"}
TOTAL = {"type": "regress", "target": "total"}
TREE = {"encoder": {"type": "recurrent.v1", "cell": {"type": "gru_cell.v1", "hidden_size": 4}}}


@pytest.fixture
def source(tmp_path):
    def save(table, **sections):
        network = support.untrained(table, support.config(**sections))
        save_network(network, Folder.at(tmp_path))
        return network

    return save


@pytest.fixture
def started(tmp_path):
    """The network before its first step, and the note."""

    def start(table, recounts=True, **sections):
        warm_start = WarmStart(str(tmp_path), recounts)
        job = warm_start.adopted_by(support.config(**sections))
        statistics = support.statistics_of(table, job)
        preprocessor = job.task.fit_preprocessor(statistics, partial(warm_start.codecs, statistics.spec))
        tasks = job.task.replaced([task.for_new_run() for task in job.task.resolve(preprocessor)])
        network = Network(preprocessor, job.model, tasks).eval()
        return network, warm_start.load_into(network)

    return start


def with_targets(**counts):
    labels = [label for label, count in counts.items() for _ in range(count)]
    return pa.table({"words": [[label, label] for label in labels], "label": labels})


def short(table, most=5):
    return table.filter(pa.array([len(row) <= most for row in table["words"].to_pylist()]))


def test_class_weights_and_baselines_come_from_the_new_counts(source, started):
    source(with_targets(a=80, b=10, c=10))
    table = with_targets(a=1, c=99)
    network, note = started(table, task=LABEL | {"class_weights": "balanced"})
    assert (Model(network).labels, note.endswith("with its head.")) == (["a", "b", "c"], True)
    assert network.head.class_weights.tolist() == pytest.approx([50, 0, 50 / 99])
    assert Model(network).evaluate(table)["baseline_accuracy"] == 0.99
    assert np.isfinite(Model(network).evaluate(with_targets(b=1))["baseline_loss"])


def test_so_do_a_new_heads_bias_the_unseen_rate_and_the_negatives(source, started):
    source(with_targets(a=80, b=10, c=10), model={"bidirectional": False})
    table = with_targets(a=1, c=99)
    network, note = started(table, task=NEXT | {"negatives": 2}, model={"dropout": 0.5})
    assert "a new head" in note
    assert network.preprocessor.codecs["words"].counts == [2, 0, 198]
    assert network.head.output.bias.softmax(0).tolist() == pytest.approx([0.01, 0, 0.99], abs=0.005)
    assert network.inputs[0].unseen_rate[FIRST_ID:].tolist() == pytest.approx([0.5 / 2.5, 0.5 / 1.5, 0.005])
    loss = support.loss_of(network.train(), support.batch_of(table, network.preprocessor))
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad.to_dense().isfinite().all() for weight in network.parameters())


def test_a_value_is_counted_under_the_id_that_it_gets(source, started):
    source(pa.table({"words": [["7", "8"]] * 2, "label": ["a", "b"]}))
    network, _ = started(pa.table({"words": [["7.0", "7", "new"]] * 2, "label": ["a", "b"]}))
    assert network.preprocessor.codecs["words"].counts == [4, 0, 2]


def test_the_baseline_of_a_number_is_the_new_mean(source, started):
    table = support.sentences()
    before = Model(source(table, task=TOTAL)).predict(table)["prediction"].to_pylist()
    totals = table["total"].to_numpy() + 100
    moved = table.drop_columns("total").append_column("total", pa.array(totals))
    model = Model(started(moved, task=TOTAL)[0])
    assert model.evaluate(moved)["baseline_rmse"] == pytest.approx(totals.std(), rel=1e-4)
    support.assert_close(model.predict(table)["prediction"].to_pylist(), before, 1e-4)


@pytest.mark.parametrize("task", [LABEL, TOTAL])
def test_a_run_that_began_with_the_old_counts_gets_them_again(source, started, tmp_path, task):
    theirs = source(support.sentences(), task=task).preprocessor
    network, note = started(support.sentences(20, seed=1), recounts=False, task=task)
    assert network.preprocessor.files() == theirs.files()
    assert "with its head" in note
    assert WarmStart(str(tmp_path)).digest != WarmStart(str(tmp_path), recounts=False).digest


@pytest.mark.parametrize(
    ("task", "options", "model"),
    [
        (LABEL, {}, {"pooling": "mean"}),
        (TOTAL, {}, {"pooling": "last"}),
        (NEXT, {"top_k": 3}, {"pooling": "last"}),
        (TOKENS, {"bridge": "dense", "beam_width": 3}, {}),
        (TOKENS, {"bridge": "identity", "attention": False, "max_length": 2}, {}),
        (TOKENS, {}, TREE | {"cell": "gru"}),
        (FORECAST, {"bridge": "dense"}, {}),
    ],
)
def test_it_predicts_as_its_source_does(source, started, task, options, model):
    table = support.sentences()
    theirs = Model(source(table, task=task | options, model=model))
    network, note = started(short(table), task=task)
    assert note.endswith("with its head.")
    support.assert_close(*(own.predict(table, embeddings=True).to_pylist() for own in (Model(network), theirs)))


@pytest.mark.parametrize(
    ("task", "sections", "said"),
    [
        (LABEL, {"model": {"pooling": "max"}}, "its head. It predicts otherwise than that model: model.pooling is max"),
        (LABEL, {"data": {"max_length": 3}}, "data.max_length is 3 here and None there"),
        (TOKENS, {"task": TOKENS | {"bridge": "dense"}}, "task.bridge is dense here and dense_tanh there"),
        (
            TOKENS,
            {"task": TOKENS | {"attention": False}},
            "a new head. It predicts otherwise than that model: task.att",
        ),
    ],
)
def test_a_key_that_is_set_stands_and_the_note_names_it(source, started, task, sections, said):
    source(support.sentences(), task=task, model={"pooling": "mean"})
    assert said in started(support.sentences(), **{"task": task} | sections)[1]


def test_another_task_keeps_its_own_keys(source, started):
    source(support.sentences(), task=TOKENS, model=TREE | {"pooling": "mean", "hidden": 4})
    network, _ = started(support.sentences(), model={"hidden": 128})
    assert network.config.pooling == "max"


@pytest.mark.parametrize(("task", "length"), [(TOKENS, 22), (FORECAST, 11)])
def test_longer_targets_are_not_cut_to_the_sources(source, started, task, length):
    source(short(support.sentences()), task=task)
    assert started(support.sentences(), task=task)[0].tasks[0].max_length == length


def test_beams_are_not_taken_for_a_target_that_now_holds_numbers(source, started):
    table = support.sentences()
    source(table, task=TOKENS | {"beam_width": 2})
    network, note = started(table.drop_columns("tags").append_column("tags", table["sizes"]), task=TOKENS)
    assert (network.tasks[0].beam_width, "a new head" in note) == (1, True)


def test_the_head_of_frames_is_recentred_at_every_position(source, started):
    def masks(level):
        frames = np.random.default_rng(0).normal(size=(4, 2, 2, 3, 3))
        return pa.table({"frames": frames.tolist(), "mask": (frames[:, 0] + level).tolist()})

    sections = {"inputs": {"frames": "number"}, "task": {"type": "regress", "target": "mask"}}
    theirs = source(masks(0), model={"cell": "convlstm"}, **sections)
    models = Model(theirs), Model(started(masks(3), **sections)[0])
    torch.testing.assert_close(*(torch.tensor(own.predict(masks(0))["prediction"].to_pylist()) for own in models))
