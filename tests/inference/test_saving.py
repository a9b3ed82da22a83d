"""`Model.save`."""

import shutil

import pytest

from sparkseq import InputError, load
from sparkseq.model import store
from sparkseq.storage import Folder
from tests import support

ROWS = support.sentences()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    support.train_here(support.prepare(ROWS, support.config(output=output))[0])
    return output


def files_of(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_saved_model_has_the_files_the_predictions_and_the_metrics_of_its_run(run, tmp_path):
    load(run).save(tmp_path / "new" / "saved")
    saved = load(tmp_path / "new" / "saved")
    assert saved.predict(ROWS) == load(run).predict(ROWS)
    assert saved.metrics == support.metrics_of(run)
    assert files_of(tmp_path / "new" / "saved").items() <= files_of(run).items()


def test_a_models_folder_alone_has_no_metrics_and_takes_nobody_elses(run, tmp_path):
    shutil.copytree(run / "model", tmp_path / "model")
    assert load(tmp_path).metrics == {}
    (tmp_path / "metrics.json").write_text('{"mine": 1}')
    assert load(tmp_path).metrics == {}
    with pytest.raises(InputError, match=r"metrics\.json is not part of a model"):
        load(run).save(tmp_path)


def test_it_replaces_a_saved_model_and_keeps_the_users_files(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    load(run).save(tmp_path)
    (tmp_path / "model" / "README.md").write_text("mine too")
    other = support.untrained_model(ROWS, support.config())
    other.save(tmp_path)
    assert (load(tmp_path).predict(ROWS), load(tmp_path).metrics) == (other.predict(ROWS), {})
    assert [files_of(tmp_path)[name] for name in ("notes.txt", "model/README.md")] == [b"mine", b"mine too"]


@pytest.mark.parametrize(
    "mine", ["", "model", "model/weights.safetensors", "model/model.json", "metrics.json", "metadata/part-00000"]
)
def test_a_users_file_in_its_way_is_a_refusal(run, tmp_path, mine):
    (tmp_path / "there" / mine).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "there" / mine).write_text("{}")
    before = files_of(tmp_path)
    with pytest.raises(InputError):
        load(run).save(tmp_path / "there")
    assert files_of(tmp_path) == before


@pytest.mark.parametrize(("part", "message"), [(".", "a run's folder"), ("model", "a model's own folder")])
def test_it_does_not_replace_a_runs_model(run, part, message):
    with pytest.raises(InputError, match=message):
        load(run).save(run / part)


def test_a_later_releases_model_stays(run, tmp_path):
    Folder.at(tmp_path).write_json("model/model.json", {"format": "model", "version": 99})
    with pytest.raises(InputError, match="Upgrade sparkseq"):
        load(run).save(tmp_path)


def test_a_failure_costs_nothing(run, tmp_path, monkeypatch):
    load(run).save(tmp_path)
    before = files_of(tmp_path)
    monkeypatch.setattr(store, "save_network", lambda network, folder: folder.write("half", b"") or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        load(run).save(tmp_path)
    assert files_of(tmp_path) == before
