"""`sparkseq export`: its file, what it refuses, and the page that describes it."""

import json
import shlex
import shutil

import numpy as np
import pytest

import sparkseq
from sparkseq.cli.commands import app
from sparkseq.cli.export import export_model
from sparkseq.errors import InputError, SparkseqError
from sparkseq.export import encoder, graph
from tests import support
from tests.export import cases
from tests.export.service import Service

STORED = support.ROOT / "tests" / "stored"
RUN, FIXTURE = str(STORED / "v3" / "run"), STORED / "onnx-v1"


def saved(folder, table=None, **settings):
    support.untrained_model(table or support.sentences(), support.config(**settings)).save(folder / "saved")
    return str(folder / "saved")


def test_the_pages_examples_run_and_give_what_predict_does(example_tables, monkeypatch, capsys):
    monkeypatch.chdir(example_tables)
    table, sections = support.arguments_of("churn")
    model = sparkseq.fit(table, **sections, train={"epochs": 1})
    model.save("runs/churn")
    (command,) = support.blocks("docs/export.md", "sh")
    capsys.readouterr()
    app(shlex.split(command)[1:], standalone_mode=False)
    assert capsys.readouterr().out == support.blocks("docs/export.md", "text")[0]

    names = {}
    for example in support.blocks("docs/export.md", "python"):
        exec(example, names)
    clicks = {name: np.append(names["clicks"][name], names["click"][name]) for name in ("page", "at")}
    frame = table[:4].assign(user=table.user[0], page=clicks["page"], at=clicks["at"].astype("datetime64[s]"))
    for name, as_of in (("risk", "2024-06-02 08:16"), ("later_risk", "2024-07-01")):
        assert names[name] == pytest.approx(model.predict(frame, as_of=as_of).positive_probability.tolist(), abs=1e-4)
    assert names["labels"] == ["false", "true"]


def test_the_check_of_the_file_warns_of_nothing(tmp_path, caplog):
    support.fit(support.sentences()).save(tmp_path)
    caplog.clear()
    export_model(str(tmp_path), str(tmp_path / "model.onnx"))
    assert caplog.messages == []


def test_a_file_is_replaced_only_when_asked_and_only_if_it_was_exported(tmp_path):
    file = shutil.copy(FIXTURE / "model.onnx", tmp_path)
    with pytest.raises(InputError, match="pass --overwrite"):
        export_model(saved(tmp_path), file)
    export_model(saved(tmp_path), file, overwrite=True)
    assert list(Service(file).shapes) == ["words"]

    (tmp_path / "other.onnx").write_text("someone's work")
    (tmp_path / "folder.onnx").mkdir()
    for name in ("other.onnx", "folder.onnx"):
        with pytest.raises(InputError, match="sparkseq did not write it"):
            export_model(RUN, str(tmp_path / name), overwrite=True)
    with pytest.raises(InputError, match=r"End .* in \.onnx"):
        export_model(RUN, str(tmp_path / "model.bin"))


def test_a_stored_file_runs_and_its_state_goes_on_in_a_new_export_of_its_model(tmp_path):
    export_model(RUN, str(tmp_path / "model.onnx"))
    then, now = Service(FIXTURE / "model.onnx"), Service(tmp_path / "model.onnx")
    assert (now.described, now.shapes, now.outputs) == (then.described, then.shapes, then.outputs)
    call, state = json.loads((FIXTURE / "call.json").read_text()), np.fromfile(FIXTURE / "state.bin", "<f8")
    for service in (then, now):
        found = service.run(service.feed(call["sequence"], state=state))
        assert found["probabilities"][0] == pytest.approx(call["probabilities"], abs=1e-4)


@pytest.mark.parametrize(("stored", "named"), [("v1/decoder", "a seq2seq model"), ("v4/run", "a forecast model")])
def test_other_tasks_are_refused_by_name(tmp_path, stored, named):
    with pytest.raises(InputError, match=f"(?s){named} cannot be exported.*sparkseq.load"):
        export_model(str(STORED / stored), str(tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"cell": "convlstm"}, "model.cell is convlstm"),
        ({"cell": "my_cell.v1"}, "model.cell is my_cell.v1"),
        ({"encoder": {"type": "my_layer.v1"}}, "model.encoder is a tree"),
        ({"cell_options": {"gate_activation": "hard_sigmoid"}}, "gate_activation is hard_sigmoid"),
    ],
)
def test_other_encoders_are_refused_by_name_without_their_modules(tmp_path, model, message):
    folder, file = saved(tmp_path), tmp_path / "saved" / "model" / "model.json"
    described = json.loads(file.read_text())
    file.write_text(json.dumps(described | {"model": described["model"] | model}))
    with pytest.raises(InputError, match=message):
        export_model(folder, str(tmp_path / "model.onnx"))


@pytest.mark.parametrize(
    ("order", "message"), [("line", "inputs.line is read as a category"), ("kind", "text that sorts by the alphabet")]
)
def test_an_order_that_the_summaries_cannot_get_as_a_number_is_refused(order, message):
    data, task = {"group_by": "user", "order_by": order}, {"type": "classify", "target": "left"}
    with pytest.raises(InputError, match=message):
        cases.serve(support.fit(cases.events(), inputs={"line": "category"}, task=task, data=data))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"per": "token"}, "answers per sequence"), ({"bags": ("word",)}, 'Did you mean "words"')],
)
def test_an_option_that_does_not_fit_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export_model(saved(tmp_path), str(tmp_path / "model.onnx"), **options)


def test_an_output_with_the_name_of_an_input_needs_a_prefix(tmp_path):
    table = support.sentences().rename_columns({"sizes": "probability"})
    folder, file = saved(tmp_path, table, inputs={"probability": "number"}), str(tmp_path / "model.onnx")
    with pytest.raises(InputError, match="--prefix"):
        export_model(folder, file)
    export_model(folder, file, prefix="new_")
    assert "new_probability" in Service(file).outputs


def test_a_model_that_one_file_cannot_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "_MOST_BYTES", 1_000)
    with pytest.raises(InputError, match="one ONNX file holds 2"):
        export_model(RUN, str(tmp_path / "model.onnx"))


def test_a_graph_that_differs_from_predict_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(encoder._ACTIVATIONS, "sigmoid", "Tanh")
    with pytest.raises(SparkseqError, match="differs from predict's"):
        export_model(saved(tmp_path), str(tmp_path / "model.onnx"))
    assert not (tmp_path / "model.onnx").exists()
