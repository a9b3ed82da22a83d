import json
import sys

import pytest
import torch

from sparkseq import nn
from sparkseq.nn import registry

PLUGIN = """
from sparkseq import nn

class Forgetful(nn.Cell):
    def advance(self, projected, state):
        return projected, state
"""


def test_a_tree_builds_with_its_settings():
    tree = {
        "type": "recurrent.v1",
        "cell": {"type": "gru_cell.v1", "hidden_size": 4, "reset_after": False},
        "mask_zero": True,
    }
    layer = nn.build({"type": "sequential.v1", "layers": [tree, {"type": "relu.v1"}]}).initialize(torch.ones(1, 1, 3))
    described = nn.describe(layer)["layers"][0]
    assert (described["mask_zero"], described["cell"]) == (True, tree["cell"] | {"input_size": 3})


def test_a_layer_may_come_from_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "forgetful.py").write_text(PLUGIN)
    (tmp_path / "forgetful-1.dist-info").mkdir()
    (tmp_path / "forgetful-1.dist-info" / "METADATA").write_text("Name: forgetful\nVersion: 1\n")
    entry = f"[{registry.ENTRY_POINTS}]\nforgetful.v1 = forgetful:Forgetful\n"
    (tmp_path / "forgetful-1.dist-info" / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(tmp_path)
    encoder = nn.RNNEncoder("forgetful.v1", input_size=3, hidden_size=3)
    assert nn.describe(encoder.layers[0].cell) == {"type": "forgetful.v1", "input_size": 3, "hidden_size": 3}


@pytest.mark.parametrize("name", ["tripwire.Cell", "tripwire:Cell", "tripwire.v1"])
def test_a_saved_file_that_names_an_unregistered_layer_is_refused_and_runs_no_code(tmp_path, monkeypatch, name):
    (tmp_path / "tripwire.py").write_text("class Cell: pass")
    monkeypatch.syspath_prepend(tmp_path)
    nn.save(nn.Recurrent(nn.GRUCell(3, 4)), tmp_path)
    stored = json.loads((tmp_path / "layers.json").read_text())
    stored["tree"]["cell"]["type"] = name
    (tmp_path / "layers.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=f'no layer is registered as "{name}"'):
        nn.load(tmp_path)
    assert "tripwire" not in sys.modules


class Unregistered(nn.GRUCell):
    pass


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Recurrent(Unregistered(3, 4)), "Unregistered is not registered"),
        (nn.RecurrentSequential(lambda x: x), "<lambda>, which cannot be saved"),
    ],
)
def test_what_would_not_load_back_equal_is_not_saved(tmp_path, layer, message):
    with pytest.raises(ValueError, match=message):
        nn.save(layer, tmp_path / "layer")
    assert not (tmp_path / "layer").exists()


@pytest.mark.parametrize(("name", "message"), [("gru_cell.v1", "already names"), ("mine", "with a version")])
def test_a_name_needs_a_version_and_cannot_be_taken_over(name, message):
    with pytest.raises(ValueError, match=message):
        nn.register(name)(Unregistered)
