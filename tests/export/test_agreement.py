"""An exported model answers as `predict` does, on lengths, nulls and values that neither has seen."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch

import sparkseq
from sparkseq.cli.export import export_model
from tests import support
from tests.export import cases
from tests.export.cases import EVENTS, INPUTS, LABEL_INPUTS, assert_agree, assert_same, sequences, serve, shaken
from tests.export.service import Service

TRAINING, STRANGE = cases.events(), cases.events(users=12, longest=300, seed=1, strange=True)
STRANGE_LABELS = pa.concat_tables([own := cases.labels(STRANGE, 1, True), own[-1:].set_column(0, "user", [[99]])])
"""The last user has no event."""
STORED = support.ROOT / "tests" / "stored"
LEFT, SPENT = {"type": "classify", "target": "left"}, {"type": "regress", "target": "spent"}
PLAIN = EVENTS | {"summaries": False}
FEW_INPUTS = {name: INPUTS[name] for name in ("at", "kind", "amount", "tags")}

DEFAULTS = {
    "churn": (INPUTS | LABEL_INPUTS, {"type": "classify", "target": "churned"}),
    "regress": (INPUTS, SPENT),
    "multilabel": (FEW_INPUTS, {"type": "multilabel", "target": "likes"}),
    "embed": (INPUTS, {"type": "embed"}),
    "next": (INPUTS, {"type": "next", "target": "kind"}),
    "catalogue": ({"item": "category", "tags": "category"}, {"type": "next", "target": "item", "exclude_seen": True}),
}


@cache
def default_model(name):
    inputs, task = DEFAULTS[name]
    table = cases.events(users=130, items=1_500) if name == "catalogue" else TRAINING
    if name == "catalogue":
        table = table.set_column(table.column_names.index("item"), "item", [np.arange(len(table)) % 1_100])
    data = EVENTS | ({"labels": {"source": cases.labels(table), "as_of": "cutoff"}} if name == "churn" else {})
    return shaken(sparkseq.fit(table, inputs=inputs, task=task, data=data, train={"epochs": 1}))


def pieces_of(sequence, service):
    """One event at a time, and at last the rest at once. A model with summaries also takes no event at all."""
    inputs = service.described["inputs"]
    length = len(sequence[next(name for name in inputs if inputs[name]["per"] == "token")])
    if "as_of" in inputs:
        length = sum(time < sequence["as_of"] for time in sequence[service.described["order_by"][0]])
    pieces = [slice(start, start + 1) for start in range(min(length, 150))] + [slice(150, length)] * (length > 150)
    return [slice(0), *pieces, slice(0)] if "as_of" in inputs else pieces


def assert_exports_rightly(model, table, key="user", labels=None, **options):
    service = serve(model, **options)
    given = sequences(service, table, key, labels)
    answers = list(map(service.whole, given))
    assert_agree(service, answers, model.predict(table, labels=labels, per=options.get("per")), key)
    if ("state_out" in service.outputs and not service.described["max_length"]) or model._network.preprocessor.history:
        for sequence, whole in zip(given, answers, strict=True):
            assert_same(service.in_pieces(sequence, pieces_of(sequence, service)), whole)
    return service


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """Runs a script where only the standard library, NumPy and ONNX Runtime can be imported."""
    folder = tmp_path_factory.mktemp("packages")
    for module in (np, onnxruntime):
        package = Path(module.__file__).parent
        for own in (package, package.with_suffix(".libs")):
            (folder / own.name).symlink_to(own)
    start = "import runpy, sys; sys.path.append('.'); del sys.argv[0]; runpy.run_path(sys.argv[0], None, '__main__')"

    def run(*arguments, given=""):
        command = [sys.executable, "-I", "-S", "-c", start, *map(str, arguments)]
        return subprocess.run(command, input=given, capture_output=True, text=True, cwd=folder)

    return run


@pytest.mark.parametrize("module", ["sparkseq", "torch", "onnx", "pyarrow"])
def test_the_bare_python_has_nothing_else(bare_python, tmp_path, module):
    (tmp_path / "script.py").write_text(f"import {module}")
    assert f"No module named '{module}'" in bare_python(tmp_path / "script.py").stderr


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_default_model_needs_only_onnx_runtime_and_numpy(bare_python, tmp_path, name):
    model, file, labels = default_model(name), tmp_path / "model.onnx", STRANGE_LABELS if name == "churn" else None
    model.save(tmp_path / "saved")
    export_model(str(tmp_path / "saved"), str(file), bags=("tags",))
    onnx.checker.check_model(file, full_check=True)
    assert {own.domain: own.version for own in onnx.load(file).opset_import} == {"": 17, "ai.onnx.ml": 2}

    service = Service(file)
    given = json.dumps(sequences(service, STRANGE, "user", labels))
    done = bare_python(Path(__file__).with_name("service.py"), file, given=given)
    assert done.returncode == 0, done.stderr
    predicted = model.predict(STRANGE, labels=labels)
    assert_agree(service, json.loads(done.stdout), predicted, "user")
    added = set(predicted.column_names) - set((labels or STRANGE).column_names)
    assert {own.partition(".")[0] for own in service.outputs} == added | {"state_out"}


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_default_model_goes_event_by_event(name):
    labels = STRANGE_LABELS if name == "churn" else None
    assert_exports_rightly(default_model(name), STRANGE, labels=labels, bags=("tags",))


def test_the_defaults_are_the_models_that_these_tests_are_meant_for():
    churn, catalogue = default_model("churn")._network, default_model("catalogue")._network
    assert churn.members.count == 6
    assert churn.preprocessor.codecs["amount"].quantiles
    assert list(churn.preprocessor.codecs["place"].quantiles) == [1]
    assert (catalogue.config.residual, catalogue.tasks[0].repeats, catalogue.tasks[0].share_embeddings) == (True,) * 3


@pytest.mark.parametrize("name", ["next", "catalogue"])
def test_next_answers_at_each_token_with_its_surprise(name):
    service = assert_exports_rightly(default_model(name), STRANGE, per="token", bags=("tags",))
    assert "surprise" in service.outputs


@pytest.mark.parametrize("per", ["token", "sequence"])
def test_several_tasks_share_the_file(per):
    tasks = [
        {"name": "item", "type": "next", "target": "item", "end": True, "exclude_seen": True, "top_k": 25},
        *({"name": name, "type": "next", "target": name} for name in ("due", "amount", "place")),
        {"name": "left", "class_weights": {"true": 2}} | LEFT,
        {
            "name": "line",
            "type": "regress",
            "target": "line",
            "per": per,
            "reduce": "last" if per == "sequence" else None,
        },
    ]
    inputs = {name: INPUTS.get(name, "category") for name in ("item", "due", "amount", "place", "region")}
    job = support.config(inputs, tasks, data={"group_by": ["user"], "order_by": ["day", "at"]})
    distinct = [own.set_column(3, "day", own["line"]) for own in (TRAINING, STRANGE)]
    assert_exports_rightly(shaken(support.untrained_model(distinct[0], job)), distinct[1], per=per)


@pytest.mark.parametrize(
    "model",
    [
        {"cell": "gru", "layers": 2, "pooling": "last"},
        {"cell": "gru", "cell_options": {"reset_after": False}, "pooling": "mean", "bidirectional": False},
        {"cell": "mingru", "pooling": "attention", "bidirectional": False},
        {"cell": "mingru", "residual": True, "layers": 2, "pooling": "attention"},
        {"cell": "rnn", "pooling": "last", "bidirectional": False},
        {"cell": "rnn", "cell_options": {"activation": "relu"}},
        {"cell": "peephole_lstm", "pooling": "mean"},
        {"cell": "lstm", "batch_norm": True, "bidirectional": False},
    ],
    ids=str,
)
def test_each_cell_and_pooling(model):
    untrained = shaken(support.untrained_model(TRAINING, support.config(FEW_INPUTS, LEFT, data=PLAIN, model=model)))
    for name, statistic in untrained._network.encoder.named_buffers():
        statistic += torch.rand_like(statistic) * ("running" in name)
    service = assert_exports_rightly(untrained, STRANGE, bags=("tags",))
    assert ("state_out" in service.outputs) == ("bidirectional" in model)


@pytest.mark.parametrize("overlong", ["keep_last", "keep_first", "split"])
def test_a_long_sequence_is_cut_as_in_training(overlong):
    job = support.config(INPUTS, LEFT, data=PLAIN | {"max_length": 7, "overlong": overlong})
    assert_exports_rightly(shaken(support.untrained_model(TRAINING, job)), STRANGE, bags=("tags",))


@pytest.mark.parametrize(
    ("task", "data"),
    [
        ({"type": "classify", "target": "label"}, {}),
        ({"type": "classify", "target": "tags", "per": "token"}, {}),
        ({"type": "classify", "target": "tags", "per": "token"}, {"max_length": 5}),
        ({"type": "embed"}, {}),
        ({"type": "next", "target": "text", "per": "token"}, {}),
    ],
    ids=str,
)
def test_rows_that_are_sequences(task, data):
    job = support.config({"text": "text", "words": "category", "sizes": "number"}, task, data=data)
    rows = support.sentences(10, seed=1).select(["text", "words", "sizes"]).to_pylist()
    rows.append(
        {"text": "W1, novel w2 " * 500, "words": ["w3", None, "new", "w0"] * 500, "sizes": [None, -1e9] * 1_000}
    )
    assert_exports_rightly(shaken(support.untrained_model(support.sentences(), job)), pa.Table.from_pylist(rows), None)


@pytest.mark.parametrize(
    ("data", "model"),
    [
        ({"order_by": ["day", "line"]}, {"members": 1}),
        ({"order_by": ["line"], "max_length": 3}, {"members": 3, "bidirectional": True, "pooling": "last"}),
        ({"merge_moments": False, "max_length": 9}, {"residual": True}),
    ],
    ids=str,
)
def test_summaries_with_other_settings(data, model):
    fitted = support.fit(TRAINING, inputs=INPUTS, task=LEFT, data=EVENTS | data, model=model, train={"epochs": 1})
    fitted._network.members.encoder_share.fill_(0.25)
    assert_exports_rightly(shaken(fitted), STRANGE, bags=("tags",))


def test_summaries_on_an_axis_of_numbers_with_inputs_from_the_label_table_alone():
    def by_line(table, labels):
        return labels.set_column(1, "cutoff", [np.random.default_rng(0).uniform(0, len(table), len(labels)).round()])

    data = {"order_by": ["line"], "labels": {"source": by_line(TRAINING, cases.labels(TRAINING)), "as_of": "cutoff"}}
    task = {"type": "regress", "target": "age"}
    model = support.fit(TRAINING, inputs={"plan": "category", "joined": "time"}, task=task, data=EVENTS | data)
    assert_exports_rightly(shaken(model), STRANGE, labels=by_line(STRANGE, STRANGE_LABELS))


def test_frames_with_heavy_tails_and_a_target_that_is_a_vector():
    def table(seed):
        random = np.random.default_rng(seed)
        frames = [random.lognormal(0, 3 + seed, (size, 2, 3)).tolist() for size in range(1, 40)]
        return pa.table({"a.frame": frames, "as_of": frames, "target": random.normal(9, 4, (len(frames), 2)).tolist()})

    job = support.config({"a.frame": "number", "as_of": "number"}, {"type": "regress", "target": "target"})
    model = shaken(support.untrained_model(table(0), job))
    codecs = model._network.preprocessor.codecs
    assert codecs["a.frame"].quantiles
    # As after a warm start from a model that only read the column.
    vars(codecs["target"])["quantiles"] = {1: codecs["a.frame"].quantiles[0]}
    assert_exports_rightly(model, table(1), None)


def test_a_moment_keeps_its_last_256_ids():
    at_once = STRANGE.filter(pc.equal(STRANGE["user"], 1))
    at_once = at_once.set_column(1, "at", [[cases.START] * len(at_once)])
    assert_exports_rightly(default_model("multilabel"), at_once, bags=("tags",))


def test_values_are_known_by_their_other_spellings_and_an_empty_string_that_is_a_value_is_no_null():
    table = pa.table({"words": [["", "true", "7.0", "é"], ["7.0", ""]], "label": ["a", "b"]})
    model = shaken(support.untrained_model(table, support.config()))
    given = pa.table({"words": [[own] for own in ("", None, "True", "7", "7.0", "e\u0301", "É", "(null) ")]})
    assert assert_exports_rightly(model, given, None).described["inputs"]["words"]["null"] == "(null)"


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v5", "v6"])
def test_a_model_that_an_earlier_release_stored_exports(tmp_path, version):
    folder = STORED / version
    export_model(str(folder / "run"), str(tmp_path / "model.onnx"))
    model, service = sparkseq.load(folder / "run"), Service(tmp_path / "model.onnx")
    spec = model._network.preprocessor.spec
    table = pq.read_table(folder / "input.parquet").sort_by([(name, "ascending") for name in ("user", *spec.order_by)])
    labels = pq.read_table(folder / "labels.parquet") if spec.as_of else None
    given = sequences(service, table, "user", labels)
    has_answer = ["as_of" in own or [] not in own.values() for own in given]
    answers = [service.whole(own) for own, kept in zip(given, has_answer, strict=True) if kept]
    assert_agree(service, answers, model.predict(table, labels=labels).filter(has_answer), "user")
