"""The layer library, reached from a job."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkseq import load
from tests import support

OWN_CELL = """
import torch
from sparkseq import nn

@nn.register("leaky_cell.v1")
class Leaky(nn.Cell):
    def build(self):
        self.weight_ih = torch.nn.Parameter(torch.randn(self.input_size, self.hidden_size))

    def project(self, x):
        return x @ self.weight_ih

    def advance(self, projected, h):
        h = 0.5 * h + projected.tanh()
        return h, h
"""


def moving_squares(count, seed):
    """A square that drifts one pixel a frame, in one of four directions, on a torus."""
    random, clips = np.random.default_rng(seed), []
    for _ in range(count):
        square = np.zeros((8, 8))
        square[:2, :2] = 1
        start, direction = random.integers(8, size=2), np.array([(0, 1), (1, 0), (0, -1), (-1, 0)][random.integers(4)])
        clips.append([np.roll(square, start + t * direction, (0, 1)).tolist() for t in range(random.integers(4, 8))])
    return pa.table({"frames": clips})


def test_a_conv_lstm_forecasts_frames_better_than_repeating_the_last(cli, job, tmp_path):
    test = moving_squares(30, seed=1)
    sections = {
        "inputs": {"frames": "number"},
        "task": {"type": "next", "target": "frames", "score": "last"},
        "model": {"cell": "convlstm", "hidden": 8},
        "train": {"workers": 2, "epochs": 8, "lr": 0.03, "batch_tokens": 64},
    }
    cli("run", job(moving_squares(160, seed=0), {"test": support.parquet(test, tmp_path / "test.parquet")}, **sections))
    scores = support.metrics_of(tmp_path / "run")["test"]
    assert scores["rmse"] < 0.7 * scores["baseline_rmse"]

    clips = test["frames"].to_pylist()
    cli(
        "predict",
        tmp_path / "run",
        support.parquet(pa.table({"frames": [c[:-1] for c in clips]}), tmp_path / "in.parquet"),
        tmp_path / "out",
    )
    errors = np.array(pq.read_table(tmp_path / "out")["prediction"].to_pylist()) - [clip[-1] for clip in clips]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(scores["rmse"], rel=1e-4)
    assert scores["baseline_rmse"] == pytest.approx(
        np.sqrt(np.mean([np.subtract(c[-1], c[-2]) ** 2 for c in clips])), rel=1e-4
    )


def test_a_users_own_cell_in_a_tree_reaches_the_executors(cli, job, tmp_path):
    module, table, run = tmp_path / "leaky_cells.py", support.sentences(), tmp_path / "run"
    module.write_text(OWN_CELL)
    leaky = {"type": "recurrent.v1", "cell": {"type": "leaky_cell.v1", "hidden_size": 6}, "input_dropout": 0.1}
    tree = {
        "type": "sequential.v1",
        "layers": [{"type": "linear.v1", "output_size": 5}, {"type": "bidirectional.v1", "forward_layer": leaky}],
    }
    config = job(table, model={"hidden": 128, "encoder": tree}, train={"workers": 2})

    assert 'no layer is registered as "leaky_cell.v1"' in cli("run", config, status=2).err
    assert not run.exists()
    cli("run", config, f"model.modules=[{module}]")
    assert "leaky_cells" not in (run / "model" / "model.json").read_text()
    assert "leaky_cell.v1" in cli("inspect", run).out

    cli("predict", run, tmp_path / "train.parquet", tmp_path / "out", "--module", module)
    support.assert_close(pq.read_table(tmp_path / "out").to_pylist(), load(run).predict(table).to_pylist())
