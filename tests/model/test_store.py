"""A model's description is compared with its encoding and its weights before much is built."""

import json

import pytest
import torch

from sparkseq import InputError, Model, load, nn
from sparkseq.model import allocation_limit
from sparkseq.model.store import save_network
from sparkseq.model.warm_start import WarmStart
from sparkseq.storage import Folder
from tests import support
from tests.model.allocations import Allocations

GRU = {"type": "recurrent.v1", "cell": {"type": "gru_cell.v1", "hidden_size": 4}}
UNSIZED = {"type": "rnn_encoder.v1", "cell": "gru", "layers": 10**6}
FORECAST, NEXT = {"type": "seq2seq", "target": "sizes"}, {"type": "next", "target": "words"}


@nn.register("tests.with_a_table.v1")
class WithATable(nn.Layer):
    def __init__(self, rows=1, width=8):
        super().__init__()
        self.weight = torch.nn.Parameter(0.1 * torch.randn(width, width))
        self.register_buffer("table", torch.ones(rows, 8), persistent=False)

    def forward(self, x, state=None):
        if isinstance(x, torch.Tensor):
            return x @ self.weight + self.table[-1], ()
        return nn.Padded(self(x.values)[0], x.lengths), ()


@nn.register("tests.adopting.v1")
class Adopting(nn.RecurrentSequential):
    def __init__(self):
        super().__init__(torch.nn.LSTM(8, 64), torch.nn.LazyLinear(3))


def edited(folder, task=None, **edits):
    save_network(support.untrained(support.sentences(), support.config(task=task)), Folder.at(folder))
    description = json.loads((folder / "model.json").read_text())
    for section, edit in edits.items():
        section = section.removeprefix("its_")
        description[section] = description[section] | edit if isinstance(edit, dict) else edit
    (folder / "model.json").write_text(json.dumps(description))
    return folder


EDITS = {
    "wide": {"model": {"hidden": 6_000}},
    "wider than any memory": {"model": {"hidden": 10**30}},
    "a little wider": {"model": {"hidden": 9}},
    "deep": {"model": {"layers": 10**6}},
    "deep and thin": {"model": {"layers": 10**6, "hidden": 1}},
    "a tree with no sizes": {"model": {"hidden": 128, "bidirectional": None, "encoder": UNSIZED}},
    "a layer of the user's": {
        "model": {"hidden": 128, "bidirectional": None, "encoder": {"type": "tests.with_a_table.v1", "width": 10**5}}
    },
    "a broken tree": {"model": {"hidden": 128, "bidirectional": None, "encoder": GRU | {"penalties": 3}}},
    "a tree beside a width": {"model": {"encoder": GRU}},
    "another cell": {"model": {"cell": "gru"}},
    "a wrong type": {"model": {"hidden": "wide"}},
    "no model": {"model": None},
    "no task": {"its_task": [1]},
    "another target": {"its_task": {"target": "nope"}},
    "an input as the target": {"its_task": {"target": "words"}},
    "a target for each token": {"its_task": {"per": "token"}},
    "another positive class": {"its_task": {"positive": "maybe"}},
    "another input to predict": {"task": NEXT, "its_task": {"target": "label"}},
    "a long forecast": {"task": FORECAST, "its_task": {"max_length": 10**6}},
    "a forecast of tokens": {"task": FORECAST, "its_task": {"target_type": "category"}},
}


@pytest.mark.parametrize("name", EDITS)
@pytest.mark.parametrize("as_warm_start", [False, True])
def test_an_edit_is_refused_with_little_built(name, as_warm_start, tmp_path):
    folder, made = edited(tmp_path, **EDITS[name]), []
    with (
        torch.nn.modules.module.register_module_module_registration_hook(lambda *_: made.append(None)),
        Allocations() as allocations,
        pytest.raises(InputError, match=r"^train\.warm_start: " if as_warm_start else "."),
    ):
        WarmStart(str(folder)).adopted_by(support.config()) if as_warm_start else load(folder)
    assert allocations.largest < 5e6
    assert len(made) < 1e4


def test_a_key_that_no_weight_depends_on_may_be_edited(tmp_path):
    predicted = load(edited(tmp_path, NEXT, its_task={"top_k": 2})).predict(support.sentences())
    assert len(predicted["top_k"][0]) == 2


def test_a_layer_may_make_weights_and_replace_them(tmp_path, monkeypatch):
    monkeypatch.setattr(allocation_limit, "_SPARE_NUMBERS", 0)
    job = support.config(model={"hidden": 128, "encoder": {"type": "tests.adopting.v1"}})
    save_network(support.untrained(support.sentences(), job), Folder.at(tmp_path))
    assert load(tmp_path).labels == ["no", "yes"]


def test_a_layer_may_hold_a_table_far_larger_than_its_weights(tmp_path):
    model = {"hidden": 128, "encoder": {"type": "tests.with_a_table.v1", "rows": 10**6}}
    table = support.sentences()
    network = support.untrained(table, support.config(model=model))
    save_network(network, Folder.at(tmp_path))
    assert load(tmp_path).predict(table) == Model(network).predict(table)
