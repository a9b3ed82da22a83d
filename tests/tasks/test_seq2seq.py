import functools
import itertools

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sparkseq import InputError, Model
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.plan import Plan
from sparkseq.nn import Padded
from sparkseq.tasks.metrics.edits import edit_distances
from tests import support


def task(**options):
    return {"type": "seq2seq", "target": "answer"} | options


def with_answers(answer, rows=40):
    table = support.sentences(rows)
    return table.append_column("answer", pa.array([answer(row) for row in table.to_pylist()]))


def opinionated(table, **options):
    """An untrained model whose choices depend on the source and on what came before."""
    torch.manual_seed(1)
    network = support.untrained(table, support.config(task=task(**options)))
    for weight in network.parameters():
        weight.data *= 6 * (weight.dim() > 1)
    return network


@functools.cache
def levenshtein(a, b):
    if not (a and b):
        return len(a) + len(b)
    return min(levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1, levenshtein(a[1:], b[1:]) + (a[0] != b[0]))


@given(st.lists(st.tuples(*[st.lists(st.integers(0, 2), max_size=7).map(tuple)] * 2), min_size=1, max_size=5))
def test_edit_distances_equal_their_definition(pairs):
    sides = [Padded.of([torch.tensor(row, dtype=torch.long) for row in side], 8) for side in zip(*pairs, strict=True)]
    assert edit_distances(*sides).tolist() == [levenshtein(*pair) for pair in pairs]


def test_a_wide_beam_finds_the_answer_of_the_lowest_loss_and_greedy_decoding_does_not():
    table = with_answers(lambda row: row["tags"][:2], rows=12)
    wide, greedy = (opinionated(table, beam_width=width, max_length=3) for width in (27, 1))
    # Answers that stop of themselves. One that is cut off at max_length is scored without its stop.
    answers = [list(tags) for length in range(3) for tags in itertools.product(["even", "odd"], repeat=length)]
    found, compared = Model(wide).predict(table)["prediction"].to_pylist(), 0
    for words, answer in zip(table["words"].to_pylist(), found, strict=True):
        if len(answer) < 3:
            rows = [pa.table({"words": [words], "answer": pa.array([a], pa.list_(pa.string()))}) for a in answers]
            losses = [support.loss_of(wide, support.batch_of(row, wide.preprocessor)).item() for row in rows]
            assert answer == answers[np.argmin(losses)]
            compared += 1
    assert compared > 5
    assert found != Model(greedy).predict(table)["prediction"].to_pylist()


@pytest.mark.parametrize("options", [{}, {"beam_width": 3}, {"attention": False, "bridge": "identity"}])
def test_the_metrics_are_those_of_the_predictions_which_do_not_depend_on_the_batch(options):
    table = with_answers(lambda row: row["tags"][:2])
    model = Model(opinionated(table, **options))
    predicted, true = model.predict(table)["prediction"].to_pylist(), table["answer"].to_pylist()
    assert predicted == [model.predict(table[i : i + 1])["prediction"][0].as_py() for i in range(len(table))]
    edits = np.array([levenshtein(tuple(a), tuple(b)) for a, b in zip(predicted, true, strict=True)])
    metrics = model.evaluate(table)
    assert metrics["token_error_rate"] == pytest.approx(edits.sum() / sum(map(len, true)))
    assert metrics["exact_match"] == pytest.approx((edits == 0).mean())


@pytest.mark.parametrize(("options", "length"), [({}, 4), ({"max_length": 7, "beam_width": 2}, 7)])
def test_a_model_that_never_stops_is_stopped(options, length):
    table = with_answers(lambda row: row["tags"][:2])
    network = opinionated(table, **options)
    network.head.generator[1].bias.data[-1] = -1e4
    assert set(map(len, Model(network).predict(table)["prediction"].to_pylist())) == {length}


@pytest.mark.parametrize(
    ("answer", "target", "dtype"),
    [
        (lambda row: [int(size) for size in row["sizes"]], "answer", pa.large_list(pa.int64())),
        (lambda row: row["sizes"], "answer", pa.large_list(pa.float64())),
        (lambda row: [[1.0, row["total"]]] * 3, "answer", pa.large_list(pa.large_list(pa.float64()))),
        (lambda row: [len(row["words"])] * 2, {"column": "answer", "type": "number"}, pa.large_list(pa.float64())),
        (lambda row: row["label"], {"column": "answer", "type": "text", "split": "chars"}, pa.string()),
    ],
)
def test_a_prediction_has_the_form_of_the_target(answer, target, dtype):
    table = with_answers(answer)
    model = support.untrained_model(table, support.config(task=task(target=target)))
    predicted = model.predict(pa.table({"words": [["w1"], []]}))["prediction"]
    assert (predicted.type, predicted.is_valid().to_pylist()) == (dtype, [True, False])


def test_a_forecast_is_scored_on_the_steps_that_are_known():
    table = with_answers(lambda row: [row["total"], None, 3.0][: 1 + row["id"] % 3])
    model = support.untrained_model(table, support.config(task=task()))
    rows = model.predict(table).to_pylist()
    errors = [p - a for row in rows for p, a in zip(row["prediction"], row["answer"], strict=False) if a is not None]
    assert {len(row["prediction"]) for row in rows} == {3}
    assert model.evaluate(table)["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-5)


def test_buckets_consider_both_lengths_and_each_side_has_its_own_total_length(tmp_path):
    table = with_answers(lambda row: ["a", "b"] * (1 + 20 * (row["id"] % 2)), rows=2000)
    run, manifest, preprocessor = support.prepare(table, support.config(task=task(), output=tmp_path))
    split = manifest.splits["train"]
    assert split.padding < 0.05
    plan = Plan(split, 400, seed=0)
    for slices in zip(*(Loader(run.data, preprocessor, plan, rank, 2).epoch(0) for rank in (0, 1)), strict=True):
        ((source, target),) = {(part.total_length, part.columns["answer"].total_length) for part in slices}
        assert target in (2, 42)
        assert sum(map(len, slices)) * (source + target) <= 400


@pytest.mark.parametrize(
    ("options", "sections", "message"),
    [
        ({"target": "label"}, {}, r"write the target as \{column: label, type: text\}"),
        ({"target": "words"}, {}, "also an input"),
        ({"target": "sizes", "beam_width": 2}, {}, "it is for tokens"),
        ({"bridge": "identity"}, {"model": {"bidirectional": True}}, "two directions to a decoder of one"),
        ({}, {"data": {"max_length": 2, "overlong": "split"}}, "the whole of its target"),
        ({}, {"train": {"truncate": 4}}, "a target in every window"),
    ],
)
def test_what_cannot_work_is_refused(options, sections, message):
    with pytest.raises(InputError, match=message):
        support.untrained(support.sentences(), support.config(task=task(target="tags") | options, **sections))


def test_a_token_decoder_gets_its_defaults_from_the_size_of_the_data(tmp_path):
    def resolved(tokens, target="tags", **sections):
        given = {"data": {"train": "/unused"}, "inputs": {"words": "category"}, "output": str(tmp_path)}
        job = support.make_config(given | {"task": {"type": "seq2seq", "target": target}} | sections)
        _, manifest, preprocessor = support.prepare(support.sentences(), job)
        split = manifest.splits["train"]
        shards = [
            own.model_copy(update={"rows": [n * tokens // split.tokens for n in own.rows]}) for own in split.shards
        ]
        splits = {"train": split.model_copy(update={"tokens": tokens, "shards": shards})}
        return support.resolve(job, manifest.model_copy(update={"splits": splits}), preprocessor)

    few, many = resolved(50_000), resolved(2_000_000)
    assert (few.model.layers, few.task[0].beam_width) == (many.model.layers, many.task[0].beam_width) == (2, 4)
    assert (few.model.dropout, many.model.dropout) == (0.3, 0.1)
    assert few.train.epochs > many.train.epochs
    assert few.train.batch_tokens < many.train.batch_tokens
    assert resolved(50_000, model={"layers": 1}).model.layers == resolved(50_000, "sizes").model.layers == 1
