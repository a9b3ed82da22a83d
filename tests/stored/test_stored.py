"""What a release stored still opens. Each folder here was written by one, and is never changed."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from sparkseq import load, nn
from sparkseq.dataset.manifest import load_preprocessor
from sparkseq.report.page import write_report
from sparkseq.run.life_cycle import Resume
from sparkseq.run.run_folder import RunFolder
from sparkseq.storage import Folder
from tests import support

V1, V2, V3, V4, V5, V6 = (Path(__file__).parent / f"v{version}" for version in range(1, 7))
RUNS = {"v1": V1, "v1 with all that is optional": V1 / "checksummed", "v2": V2}
"""The second has checksums, counts of lengths and sparse updates. The third has a list of tasks."""
every_run = pytest.mark.parametrize("stored", RUNS.values(), ids=RUNS)


def interrupted(stored, tmp_path, last_epoch):
    """A copy of a stored run, as it was before it finished its last epoch."""
    unfinished = shutil.ignore_patterns("model", "metrics.json", f"*-epoch-{last_epoch:06}*.safetensors")
    return RunFolder(shutil.copytree(stored / "run", tmp_path / "run", ignore=unfinished))


@every_run
def test_a_stored_model_predicts_as_it_did(stored):
    predicted = load(stored / "run" / "model").predict(pq.read_table((V2 if stored == V2 else V1) / "input.parquet"))
    support.assert_close(predicted.to_pylist(), json.loads((stored / "predictions.json").read_text()))


@every_run
def test_a_stored_run_resumes_from_its_checkpoint_and_its_prepared_data(stored, tmp_path):
    run = interrupted(stored, tmp_path, last_epoch=2)
    assert support.decided(run, run.config()) == Resume(run.config())
    metrics, then = support.run_ranks(run, 1), support.metrics_of(stored / "run")
    assert (metrics["training"]["restarts"], metrics["data"]) == (1, then["data"])
    now, before = (load_file(max(folder.glob("run/checkpoints/*"))) for folder in (tmp_path, stored))
    write_report(run)
    assert b"Predicting churned" in run.report.read("")
    weights = [name for name in before if name.startswith("weights/")]
    assert_close({name: now[name] for name in weights}, {name: before[name] for name in weights}, atol=1e-4, rtol=0)


def test_stored_layers_compute_what_they_did():
    example = load_file(V1 / "layers-example.safetensors")
    assert_close(nn.load(V1 / "layers")(example["source"], example["target"])[0], example["output"])


def test_a_stored_state_carries_its_histories_on():
    events, model = pq.read_table(V1 / "new-events.parquet"), load(V1 / "pipeline" / "stages" / "0_model")
    predicted, _ = model.advance(events, pq.read_table(V1 / "state.parquet"), per="token")
    support.assert_close(predicted["surprise"].to_pylist(), events["expected"].to_pylist())


def test_a_stored_decoder_decodes_as_it_did():
    rows = json.loads((V1 / "decoded.json").read_text())
    predicted = load(V1 / "decoder").predict(pa.Table.from_pylist(rows).drop_columns("prediction"))
    assert predicted.to_pylist() == rows


def test_a_stored_state_carries_several_tasks_on():
    events, model = pq.read_table(V2 / "input.parquet"), load(V2 / "run")
    predicted, _ = model.advance(events[30:], pq.read_table(V2 / "state.parquet"), per="token")
    expected = model.predict(events, per="token")[30:]
    support.assert_close(predicted["page_surprise"].to_pylist(), expected["page_surprise"].to_pylist())


@every_run
def test_a_stored_encoding_is_written_again_as_it_was_since_a_run_knows_its_data_by_that(stored):
    folder = stored / "run" / "data"
    then, now = json.loads((folder / "encoding.json").read_text()), load_preprocessor(Folder.at(folder))
    if stored != V1:
        assert now.document.model_dump_json() == (folder / "encoding.json").read_text()
    assert now.document.model_dump(mode="json")["codecs"] == then["codecs"]


def test_a_stored_model_with_summaries_predicts_resumes_and_carries_its_state_on(tmp_path):
    events, labels = (pq.read_table(V3 / f"{name}.parquet") for name in ("input", "labels"))
    model, then = load(V3 / "run"), json.loads((V3 / "predictions.json").read_text())
    predicted = model.predict(events, labels=labels, summaries=True)
    support.assert_close(predicted.select(list(then[0])).to_pylist(), then)
    carried, _ = model.advance(events[100:], pq.read_table(V3 / "state.parquet"), labels=labels)
    support.assert_close(carried["probabilities"].to_pylist(), predicted["probabilities"].to_pylist())

    run = interrupted(V3, tmp_path, last_epoch=2)
    assert support.train_here(run)["training"]["restarts"] == 1
    support.assert_same_weights(tmp_path / "run", V3 / "run", tolerance=1e-3)


def test_a_stored_forecast_predicts_as_it_did_and_resumes_its_refit(tmp_path):
    predicted = load(V4 / "run").predict(pq.read_table(V4 / "input.parquet"))
    support.assert_close(predicted.to_pylist(), pq.read_table(V4 / "predictions.parquet").to_pylist())

    run = interrupted(V4, tmp_path, last_epoch=3)
    assert support.train_here(run)["training"]["restarts"] == 1
    support.assert_same_weights(tmp_path / "run", V4 / "run", tolerance=1e-3)


def test_a_stored_model_with_an_end_and_pretrained_text_continues_carries_its_state_on_and_resumes(tmp_path):
    events, model = pq.read_table(V5 / "input.parquet"), load(V5 / "run")
    then = pq.read_table(V5 / "predictions.parquet").to_pylist()
    support.assert_close(model.predict(events, steps=3).to_pylist(), then)
    carried, _ = model.advance(events[60:], pq.read_table(V5 / "state.parquet"), steps=3)
    support.assert_close(carried.to_pylist(), [row for row in then if row["user"] in events["user"][60:].to_pylist()])

    run = interrupted(V5, tmp_path, last_epoch=2)
    assert support.train_here(run)["training"]["restarts"] == 1
    support.assert_same_weights(tmp_path / "run", V5 / "run", tolerance=1e-3)


def test_a_stored_run_whose_label_rows_share_sequences_predicts_and_resumes(tmp_path):
    events, labels = (pq.read_table(V6 / f"{name}.parquet") for name in ("input", "labels"))
    predicted = load(V6 / "run").predict(events, labels=labels)
    support.assert_close(predicted.to_pylist(), pq.read_table(V6 / "predictions.parquet").to_pylist())

    run = interrupted(V6, tmp_path, last_epoch=2)
    assert support.decided(run, run.config()) == Resume(run.config())
    assert support.train_here(run)["training"]["restarts"] == 1
    support.assert_same_weights(tmp_path / "run", V6 / "run", tolerance=1e-3)
