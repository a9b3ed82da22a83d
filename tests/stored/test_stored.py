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

pytestmark = pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)


both_runs = pytest.mark.parametrize("part", [".", "checksummed"])
"""The second has all that a version leaves optional: checksums, counts of lengths, and sparse updates."""


@both_runs
def test_a_stored_model_predicts_as_it_did(stored, part):
    predicted = load(stored / part / "run" / "model").predict(pq.read_table(stored / "input.parquet"))
    support.assert_close(predicted.to_pylist(), json.loads((stored / part / "predictions.json").read_text()))


@both_runs
def test_a_stored_run_resumes_from_its_checkpoint_and_its_prepared_data(stored, part, tmp_path):
    stored, unfinished = stored / part, shutil.ignore_patterns("model", "metrics.json", "*-epoch-000002*.safetensors")
    run = RunFolder(shutil.copytree(stored / "run", tmp_path / "run", ignore=unfinished))
    assert support.decided(run, run.config()) == Resume(run.config())
    metrics, then = support.run_ranks(run, 1), support.metrics_of(stored / "run")
    assert (metrics["training"]["restarts"], metrics["data"]) == (1, then["data"])
    now, before = (load_file(max(folder.glob("run/checkpoints/*"))) for folder in (tmp_path, stored))
    write_report(run)
    assert b"Predicting churned" in run.report.read("")
    weights = [name for name in before if name.startswith("weights/")]
    assert_close({name: now[name] for name in weights}, {name: before[name] for name in weights}, atol=1e-4, rtol=0)


def test_stored_layers_compute_what_they_did(stored):
    example = load_file(stored / "layers-example.safetensors")
    assert_close(nn.load(stored / "layers")(example["source"], example["target"])[0], example["output"])


def test_a_stored_state_carries_its_histories_on(stored):
    events, model = pq.read_table(stored / "new-events.parquet"), load(stored / "pipeline" / "stages" / "0_model")
    predicted, _ = model.advance(events, pq.read_table(stored / "state.parquet"), per="token")
    support.assert_close(predicted["surprise"].to_pylist(), events["expected"].to_pylist())


def test_a_stored_decoder_decodes_as_it_did(stored):
    rows = json.loads((stored / "decoded.json").read_text())
    predicted = load(stored / "decoder").predict(pa.Table.from_pylist(rows).drop_columns("prediction"))
    assert predicted.to_pylist() == rows


@both_runs
def test_a_stored_encoding_is_written_again_as_it_was_since_a_run_knows_its_data_by_that(stored, part):
    folder = stored / part / "run" / "data"
    then, now = json.loads((folder / "encoding.json").read_text()), load_preprocessor(Folder.at(folder))
    if part == "checksummed":
        assert now.document.model_dump_json() == (folder / "encoding.json").read_text()
    assert now.document.model_dump(mode="json")["codecs"] == then["codecs"]
