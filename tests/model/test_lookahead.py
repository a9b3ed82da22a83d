"""A layer of the user's that reads later tokens is found out, though it does not say so."""

import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn import functional

from sparkseq import InputError, Model, load, nn
from sparkseq.model import encoders
from sparkseq.model.network import Network
from sparkseq.model.store import save_network
from sparkseq.storage import Folder
from tests import support

NEXT, TAGS = {"type": "next", "target": "words"}, {"type": "classify", "target": "tags", "per": "token"}


def shifted(x, by):
    return functional.pad(x, (0, 0, 0, by))[:, by:]


def by_fft(x):
    size = 2 * x.shape[1]
    weights = torch.fft.rfft(0.8 ** torch.arange(x.shape[1]), size)[:, None]
    return torch.fft.irfft(torch.fft.rfft(x, size, dim=1) * weights, size, dim=1)[:, : x.shape[1]]


LEAKY = {
    "a centred convolution": lambda own, x, n: x + shifted(x, 1),
    "a faint one": lambda own, x, n: x + 0.003 * shifted(x, 1),
    "a far one": lambda own, x, n: x + shifted(x, 100),
    "one behind a shut gate": lambda own, x, n: x + own.gate * shifted(x, 1),
    "one with no gradient": lambda own, x, n: x + shifted(x, 1).detach().sign(),
    "one under dropout": lambda own, x, n: functional.dropout(x + shifted(x, 1), 0.5, training=True),
    "the last token": lambda own, x, n: x + x[:, -1:],
    "a mean over time": lambda own, x, n: x - x.mean(dim=1, keepdim=True),
    "unmasked attention": lambda own, x, n: functional.scaled_dot_product_attention(x, x, x),
    "the length": lambda own, x, n: x + n[:, None, None],
}
SOUND = {
    "a convolution padded on the left": lambda own, x, n: x + functional.pad(x, (0, 0, 1, 0))[:, :-1],
    "one by FFT": lambda own, x, n: by_fft(x),
    "masked attention": lambda own, x, n: functional.scaled_dot_product_attention(x, x, x, is_causal=True),
    "few digits": lambda own, x, n: x.bfloat16().cumsum(dim=1).float(),
    "dropout that is always on": lambda own, x, n: functional.dropout(x, 0.5, training=True),
    "numpy's and Python's noise": lambda own, x, n: x * np.random.random() + random.random(),
    "noise of its own": lambda own, x, n: x * (1 + (own.noise.random() < 0.3)),
    "a count of its calls": lambda own, x, n: x * own.calls.add_(1),
    "a limit on the length": lambda own, x, n: x + torch.ones(20, 1)[: x.shape[1]],
    "a change in place": lambda own, x, n: x.mul_(2),
}


@nn.register("tests.mixer.v1")
class Mixer(nn.Layer):
    def __init__(self, kind):
        super().__init__()
        self.mix, self.gate = (LEAKY | SOUND)[kind], torch.nn.Parameter(torch.zeros(()))
        self.noise = np.random.default_rng(0)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x, state=None):
        batch = x if isinstance(x, nn.Padded) else nn.Padded.of(x)
        mixed = nn.Padded(self.mix(self, batch.values, batch.lengths), batch.lengths)
        return mixed if isinstance(x, nn.Padded) else mixed.to_ragged(), ()


@nn.register("tests.centred_cell.v1")
class CentredCell(nn.GRUCell):
    def project(self, x):
        return super().project(x - x.mean(dim=0))


@nn.register("tests.batch_statistics.v1")
class BatchStatistics(torch.nn.BatchNorm1d):
    def __init__(self):
        super().__init__(8)


def before_an_lstm(first):
    lstm = {"type": "rnn_encoder.v1", "cell": "lstm", "hidden_size": 4, "layers": 2, "dropout": 0.3}
    return {"hidden": 128, "encoder": {"type": "sequential.v1", "layers": [first, lstm]}}


def network_with(kind, task):
    model = before_an_lstm({"type": "tests.mixer.v1", "kind": kind})
    return support.untrained(support.sentences(), support.config(task=task, model=model))


@pytest.mark.parametrize("kind", LEAKY)
def test_it_is_refused_for_next(kind):
    with pytest.raises(InputError, match=r"model\.encoder: a layer's output changes with later tokens"):
        network_with(kind, NEXT)


@pytest.mark.parametrize("kind", SOUND)
def test_a_layer_that_keeps_to_the_past_is_accepted(kind):
    assert network_with(kind, NEXT).is_streamable


def test_statistics_over_a_batch_are_a_leak_only_for_next_as_ours_are():
    model = before_an_lstm({"type": "tests.batch_statistics.v1"})
    assert support.untrained(support.sentences(), support.config(task=TAGS, model=model)).is_streamable
    with pytest.raises(InputError, match="later tokens"):
        support.untrained(support.sentences(), support.config(task=NEXT, model=model))


@pytest.mark.parametrize("task", [NEXT, {"type": "seq2seq", "target": "tags"}])
def test_a_named_cell_is_probed_too_and_so_is_a_decoder(task):
    with pytest.raises(InputError, match="changes with later tokens"):
        support.untrained(support.sentences(), support.config(task=task, model={"cell": "tests.centred_cell.v1"}))


def test_a_tagger_may_read_ahead_but_not_in_pieces():
    table, network = support.sentences(), network_with("a centred convolution", TAGS)
    batch = support.batch_of(
        pa.table({"words": [["w1", "w2"] * 5], "tags": [["odd", "even"] * 5]}), network.preprocessor
    )
    assert network.predict(batch, "token", window=3)[0] == network.predict(batch, "token")[0]
    with pytest.raises(InputError, match=r"train\.truncate: a layer's output changes with later tokens"):
        next(network.losses(batch, 3))
    with pytest.raises(InputError, match=r"advance: .* a whole history at once"):
        Model(network).advance(table)


def test_a_stored_model_still_opens_and_predicts(tmp_path):
    model = before_an_lstm({"type": "tests.mixer.v1", "kind": "a centred convolution"})
    table, job = support.sentences(), support.config(task=NEXT, model=model)
    network = Network(support.preprocessor_of(table, job), job.model, job.task, is_stored=True).eval()
    save_network(network, Folder.at(tmp_path))
    assert load(tmp_path).predict(table) == Model(network).predict(table)


def test_probing_changes_no_weight_and_no_random_number(monkeypatch):
    def built():
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(1)
        weights = network_with("a count of its calls", NEXT).state_dict()
        return weights, torch.rand(1), np.random.random(), random.random()

    probed = built()
    monkeypatch.setattr(encoders, "reads_ahead", lambda *arguments: False)
    torch.testing.assert_close(probed, built(), atol=0, rtol=0)
