"""What a release stored still opens. Each folder here was written by one, and is never changed."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from sparkseq import load, nn
from sparkseq.training.run_folder import RunFolder
from tests import support

pytestmark = pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)


def test_a_stored_model_predicts_as_it_did(stored):
    predicted = load(stored / "run" / "model").predict(pq.read_table(stored / "input.parquet"))
    support.assert_close(predicted.to_pylist(), json.loads((stored / "predictions.json").read_text()))


def test_a_stored_run_resumes_from_its_checkpoint_and_its_prepared_data(stored, tmp_path):
    unfinished = shutil.ignore_patterns("model", "metrics.json", "*-epoch-000002.safetensors")
    run = RunFolder(shutil.copytree(stored / "run", tmp_path / "run", ignore=unfinished))
    assert run.continued_by(run.config(), overwrite=False)
    metrics, then = support.run_ranks(run, 1), support.metrics_of(stored / "run")
    assert (metrics["training"]["restarts"], metrics["data"]) == (1, then["data"])
    last = max(run.checkpoints.names())
    now, before = (load_file(folder / "run" / "checkpoints" / last) for folder in (tmp_path, stored))
    weights = [name for name in before if name.startswith("weights/")]
    assert_close({name: now[name] for name in weights}, {name: before[name] for name in weights}, atol=1e-4, rtol=0)


def test_stored_layers_compute_what_they_did(stored):
    example = load_file(stored / "layers-example.safetensors")
    assert_close(nn.load(stored / "layers")(example["source"], example["target"])[0], example["output"])
