"""`next` over items: its lists, its ranking metrics, its loss, and the defaults for a catalogue."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from typer.testing import CliRunner

import sparkseq
from sparkseq import InputError
from sparkseq.cli.commands import app
from sparkseq.config.defaults import resolve
from sparkseq.tasks.outputs import softmax
from tests import support
from tests.model.allocations import Allocations

VISITS = {"group_by": ["user"], "order_by": ["place"]}
ITEMS = {"item": "category"}
NEXT = {"type": "next", "target": "item"}
CATALOGUE = NEXT | {"share_embeddings": True, "repeats": True}


def visits(users=60, items=40, longest=25, seed=0):
    """Low numbers are popular. A third of the events return to the item before the last."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        trail = []
        for _ in range(random.integers(1, longest)):
            is_return = len(trail) > 1 and random.random() < 1 / 3
            trail.append(trail[-2] if is_return else int(items * random.random() ** 2))
        rows += [(user, place, item) for place, item in enumerate(trail)]
    return pd.DataFrame(rows, columns=["user", "place", "item"])


def untrained(task, events=None, **model):
    table = pa.table(visits() if events is None else events)
    return support.untrained_model(table, support.config(ITEMS, task, data=VISITS, model=model))


def lists_of(predictions):
    return [[entry["label"] for entry in own] for own in predictions.top_k]


def by_hand(lists, truths, cutoff):
    ranks = [own.index(true) + 1 for own, true in zip(lists, truths, strict=True) if true in own[:cutoff]]
    gains = {"hit": lambda rank: 1, "ndcg": lambda rank: 1 / math.log2(rank + 1), "mrr": lambda rank: 1 / rank}
    return {f"{name}_at_{cutoff}": sum(map(gain, ranks)) / len(truths) for name, gain in gains.items()}


@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize("task", [NEXT, CATALOGUE], ids=["plain", "a catalogue's head"])
def test_the_ranking_metrics_equal_a_count_of_the_predictions(task, exclude_seen):
    training, events = visits(), visits(items=45, seed=1)  # Five items are new, and count as misses.
    model = untrained(task | {"top_k": 20, "exclude_seen": exclude_seen}, training)
    predicted = model.predict(events, per="token")
    is_scored = (events.user == events.user.shift(-1)).to_numpy()
    truths = events.item.shift(-1)[is_scored].tolist()
    counts = training.item.value_counts()
    popular = sorted(counts.index, key=lambda item: (-counts[item], item))
    seen = [set(own.item[: place + 1]) for _, own in events.groupby("user") for place in range(len(own) - 1)]
    baselines = [[item for item in popular if not (exclude_seen and item in own)] for own in seen]

    metrics, lists = model.evaluate(events), lists_of(predicted[is_scored])
    assert any(set(own) & before for own, before in zip(lists, seen, strict=True)) != exclude_seen
    for cutoff in (10, 20):
        expected = by_hand(lists, truths, cutoff)
        expected |= {
            f"baseline_{name}": own for name, own in by_hand(baselines, truths, cutoff).items() if "hit" not in name
        }
        assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert metrics["accuracy"] == pytest.approx(by_hand(lists, truths, 1)["hit_at_1"])


def test_the_loss_in_training_is_that_of_the_predictions_whatever_the_windows():
    events = visits()
    model = untrained(CATALOGUE | {"negatives": 0, "end": True}, residual=True)
    network = model._network
    batch, metrics = support.batch_of(pa.table(events), network.preprocessor), model.evaluate(events)
    for window in (None, 3):
        total = sum(loss.item() for loss, _ in network.losses(batch, window))
        assert total / len(events) == pytest.approx(metrics["loss"], rel=1e-5)


def test_a_share_of_each_target_goes_to_the_three_items_after_it():
    events = visits(users=8)
    model = untrained(CATALOGUE | {"negatives": 0, "later_share": 0.3, "top_k": 40}, events)
    expected = 0
    for _, own in model.predict(events, per="token").groupby("user"):
        items = own.item.tolist()
        for place, listed in enumerate(own.top_k[:-1], 1):
            losses = {entry["label"]: -math.log(entry["probability"]) for entry in listed}
            later = items[place + 1 : place + 4]
            expected += (1 - 0.1 * len(later)) * losses[items[place]] + 0.1 * sum(map(losses.get, later))
    batch = support.batch_of(pa.table(events), model._network.preprocessor)
    assert support.loss_of(model._network, batch).item() == pytest.approx(expected, rel=1e-5)


def test_the_gradient_of_a_sampled_loss_with_repeats_is_its_slope(monkeypatch):
    monkeypatch.setattr(softmax, "MOST_LOGITS", 50)
    network = untrained(CATALOGUE | {"negatives": 12, "later_share": 0.3}, hidden=6)._network.double()
    batch = support.batch_of(pa.table(visits(users=5)), network.preprocessor)
    support.loss_of(network, batch).backward()
    for name, weight in network.named_parameters():
        direction, losses = torch.randn_like(weight), []
        for size in (1e-6, -2e-6, 1e-6):
            weight.data += size * direction
            losses.append(support.loss_of(network, batch).item())
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(float((weight.grad * direction).sum()), abs=1e-5), name


def test_a_model_learns_to_repeat_whichever_item_it_is():
    def hit_rate(repeats):
        data, train = VISITS | {"validation": 0.3}, {"epochs": 3, "batch_tokens": 128, "lr": 0.02}
        model = support.fit(visits(300, 900), inputs=ITEMS, task=NEXT | {"repeats": repeats}, data=data, train=train)
        return model.metrics["validation"]["accuracy"]

    assert hit_rate(True) > 0.2 > 0.05 > hit_rate(False)


def test_what_was_seen_is_carried_through_windows_and_states():
    events, model = visits(longest=40), untrained(CATALOGUE | {"exclude_seen": True})
    network = model._network
    batch = support.batch_of(pa.table(events), network.preprocessor)
    support.assert_close(*(network.metrics(network.metric_sums(batch, window)) for window in (3, None)))

    state, whole = None, model.predict(events, per="token")
    for low, high in ((0, 1), (1, 20), (20, 21), (21, 40)):
        part, state = model.advance(events[events.place.between(low, high - 1)], state, per="token")
        assert lists_of(part) == lists_of(whole.loc[part.index])
        np.testing.assert_allclose(part.surprise.astype(float), whole.surprise[part.index].astype(float), atol=1e-5)


def test_only_allowed_items_are_listed_in_their_own_order_and_unknown_ones_are_counted(caplog):
    events, allowed = visits(), [3, 30, 7, 1000, 1001, 7, None]
    model = untrained(CATALOGUE | {"top_k": 40})
    expected = [[item for item in own if item in allowed] for own in lists_of(model.predict(events))]
    for spelled in (allowed, pd.Series(allowed), pd.DataFrame({"Item ": allowed}), {"3", "30", "7", "1000", "1001"}):
        caplog.clear()
        assert lists_of(model.predict(events, allowed=spelled)) == expected
        assert 'never saw 2 of the 5 allowed values of "item"' in caplog.text
    assert len(model.predict(events).top_k[0]) > 30


def test_with_nothing_left_to_recommend_the_list_is_empty():
    events = pd.DataFrame({"user": [1, 1, 2], "place": [0, 1, 0], "item": [0, 1, 0]})
    predicted = untrained(NEXT | {"exclude_seen": True}).predict(events, allowed=[0, 1], steps=5)
    assert (predicted.prediction.tolist(), lists_of(predicted)) == ([None, 1], [[], [1]])
    assert predicted.continuation.map(list).tolist() == [[], [1]]


@pytest.mark.parametrize(
    ("allowed", "message"),
    [
        ([], "it is empty"),
        (["a", "b"], 'training saw none of its 2 value.*such as "0"'),
        (pd.DataFrame({"items": [1]}), 'it has no column "item"'),
        ("items.csv", "expected a list of values or a table, got a str"),
        ([1, "a"], "not of one type"),
        ([1.5], "1.5 is not a whole number"),
        ([[1]], "one in each row"),
    ],
)
def test_a_list_that_allows_nothing_is_refused(allowed, message):
    with pytest.raises(InputError, match=f"(?s)allowed: .*{message}"):
        untrained(NEXT).predict(visits(), allowed=allowed)


@pytest.mark.parametrize("task", [NEXT, NEXT | {"share_embeddings": True, "end": True}])
def test_an_index_of_the_item_vectors_ranks_as_the_model_does(task, tmp_path):
    model = untrained(task | {"top_k": 50}, hidden=5)
    model.save(tmp_path / "model")
    command = ["vectors", str(tmp_path / "model"), str(tmp_path / "items.parquet")]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert "exists" in str(CliRunner().invoke(app, command).exception)
    items = pq.read_table(tmp_path / "items.parquet").to_pandas()
    assert items.item.tolist() == model.item_vectors().item.tolist() == sorted(set(visits().item))

    predicted = model.predict(visits(), queries=True)
    found = items.item.to_numpy()[np.argsort(-np.stack(predicted["query"]) @ np.stack(items.vector).T)]
    assert found.tolist() == [[item for item in own if item is not None] for own in lists_of(predicted)]


@given(columns=st.integers(1, 3_000), count=st.integers(1, 8), seed=st.integers(0, 9))
def test_the_quick_top_equals_torchs(columns, count, seed):
    logits = torch.randn(3, columns, generator=torch.Generator().manual_seed(seed))
    assert_close(softmax.top(logits, min(count, columns)), tuple(logits.topk(min(count, columns))))


def test_the_logits_that_are_held_do_not_grow_with_the_sequences(monkeypatch):
    monkeypatch.setattr(softmax, "MOST_LOGITS", 100_000)
    items = np.arange(20_000)
    events = pd.DataFrame({"user": items // 50, "place": items, "item": items})
    model = untrained(CATALOGUE | {"exclude_seen": True}, events, hidden=2, embedding=2)
    with Allocations() as allocations:
        assert len(model.predict(events, allowed=items[::2])) == 400
    assert allocations.largest < 500_000  # A batch has 163 sequences, and so over 3 million logits.


def test_a_catalogue_gets_its_own_defaults_and_picks_its_epoch_by_rank(tmp_path):
    def resolved(items, column="category", **sections):
        table = pa.table({"item": [[f"i{n}" for n in range(start, start + 5)] for start in range(0, items, 5)]})
        table = table if column == "category" else pa.table({"item": list(map(" ".join, table["item"].to_pylist()))})
        given = {"data": {"train": "/unused"}, "inputs": {"item": column}, "task": NEXT, "output": str(tmp_path)}
        job = support.make_config(given | sections)
        return resolve(job, *support.prepare(table, job)[1:])

    large = resolved(6_000)
    assert (large.task[0].share_embeddings, large.task[0].repeats, large.task[0].negatives) == (True, True, 2_048)
    assert (large.model.residual, large.train.metric) == (True, "ndcg_at_10")
    for usual in (resolved(500), resolved(6_000, "text")):
        assert (usual.task[0].share_embeddings, usual.model.residual, usual.train.metric) == (None, None, "perplexity")
    own = resolved(6_000, task=NEXT | {"repeats": False, "top_k": 20}, model={"cell": "lstm", "residual": False})
    assert (own.task[0].repeats, own.model.cell, own.model.residual) == (False, "lstm", False)
    assert own.train.metric == "ndcg_at_20"


def test_a_warm_start_with_new_items_begins_where_the_catalogue_left_off(tmp_path):
    first, sections = visits(), {"inputs": ITEMS, "data": VISITS}
    task, layers = CATALOGUE | {"end": True, "top_k": 5}, {"residual": True, "pooling": "attention"}
    before = support.fit(first, tmp_path / "first", task=task, model=layers, **sections)
    train = {"warm_start": str(tmp_path / "first"), "lr": 1e-9}
    after = support.fit(visits(items=44, seed=1), task=NEXT, train=train, **sections)
    assert len(after.labels) > len(before.labels)
    asked = {"allowed": first.item, "embeddings": True}
    then, now = (model.predict(first, **asked) for model in (before, after))
    assert lists_of(now) == lists_of(then)
    np.testing.assert_allclose(np.stack(now.embedding), np.stack(then.embedding), atol=1e-5)


@pytest.mark.parametrize("sections", [{"validation": {"last": 1}, "test": {"last": 2}}, {"test": {"last": 2}}])
def test_the_last_events_are_held_out_as_a_column_would_hold_them(sections, tmp_path):
    events = visits()
    from_end = events.groupby("user").cumcount(ascending=False)
    events["split"] = np.select([from_end < 2, from_end < 3], ["test", "validation"], "train")
    by_column = {name: {"column": "split", "value": name} for name in sections}
    for name, splits in (("last", sections), ("column", by_column)):
        support.prepare(pa.table(events), support.config(ITEMS, NEXT, tmp_path / name, VISITS | splits))
    assert support.prepared_files(tmp_path / "last") == support.prepared_files(tmp_path / "column")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"validation": {"last": 1}}, "for event rows with no label table"),
        (VISITS | {"validation": {"column": "a", "value": "b"}, "test": {"last": 1}}, "both with {last: N}"),
        (VISITS | {"test": {"last": 99}}, "no row is left to train on(?s:.*)Lower `last`"),
    ],
)
def test_last_events_that_cannot_be_held_out_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        sparkseq.fit(visits(), inputs=ITEMS, task=NEXT, data=data)


@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize("items", [4, 40], ids=["all are soon seen", "many items"])
def test_the_scores_by_prefix_add_up_to_the_metrics(items, exclude_seen):
    events = visits(items=items)
    model = untrained(NEXT | {"exclude_seen": exclude_seen}, events)
    network, metrics = model._network, model.evaluate(events)
    ((task, target),) = network.tasks.with_targets(network.preprocessor)
    batch = support.batch_of(pa.table(events), network.preprocessor)
    (predictions,), _ = network.predict(batch, "token")
    table = task.figures(target, [task.answers(target, batch, predictions)])[-1]
    counts, *scores = np.array(list(table.rows.values())).T
    overall = np.average(scores[:2], axis=1, weights=counts)
    assert overall == pytest.approx([metrics["accuracy"], metrics["baseline_accuracy"]])
