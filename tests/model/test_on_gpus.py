"""What a model does otherwise on a GPU, as far as torch's `meta` device and its settings show it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

from sparkseq import InputError, load
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.sample import sample_rows
from sparkseq.dataset.series.windows import EncodedSeries
from sparkseq.inference.scorer import batch_tokens_for
from sparkseq.model.gpu_loops import loops_on_a_gpu
from sparkseq.model.networks import make_network
from sparkseq.model.tf32 import gpu_arithmetic
from sparkseq.nn.layers import torch_path
from tests import series, support

GPU = torch.device("cuda")
SEQ2SEQ = {"type": "seq2seq", "target": "tags"}


def tree(**options):
    cell = {"type": "gru_cell.v1", "hidden_size": 8} | options.pop("cell", {})
    return {"hidden": 128, "encoder": {"type": "recurrent.v1", "cell": cell} | options}


def network_of(**sections):
    return support.untrained(support.sentences(), support.config(**sections))


def precisions():
    cudnn = torch.backends.cudnn
    return [part.fp32_precision for part in (cudnn.rnn, cudnn.conv, torch.backends.cuda.matmul)]


@pytest.mark.parametrize(
    ("sections", "named"),
    [
        ({}, []),
        ({"model": {"cell": "gru", "input_dropout": 0.1, "dropout": 0.1, "layers": 2}}, []),
        ({"model": {"cell": "rnn"}, "task": SEQ2SEQ}, []),
        ({"model": tree()}, []),
        ({"model": {"batch_norm": True, "recurrent_dropout": 0.1}}, ["model.batch_norm", "model.recurrent_dropout"]),
        ({"model": {"cell": "peephole_lstm", "layers": 2}, "task": SEQ2SEQ}, ["model.cell: peephole_lstm"]),
        ({"model": {"cell": "gru", "cell_options": {"reset_after": False}}}, ["model.cell_options.reset_after: false"]),
        ({"model": {"cell_options": {"gate_activation": "hard_sigmoid"}}}, ["model.cell_options.gate_activation"]),
        ({"model": {"cell": "rnn", "cell_options": {"activation": "relu"}}}, ["model.cell_options.activation"]),
        ({"model": tree(cell={"reset_after": False})}, ["reset_after: false in model.encoder"]),
        ({"model": tree() | {"recurrent_dropout": 0.1}, "task": SEQ2SEQ}, ["model.recurrent_dropout"]),
    ],
)
def test_an_option_is_named_exactly_when_it_falls_to_a_loop(sections, named, monkeypatch):
    network, loop, loops = network_of(**sections).train().to("meta"), torch_path.over_tokens, []
    monkeypatch.setattr(torch_path, "over_tokens", lambda *arguments: loops.append(1) or loop(*arguments))
    support.loss_of(network, support.batch_of(support.sentences(), network.preprocessor))
    assert [sentence.partition(" runs in a Python loop")[0] for sentence in loops_on_a_gpu(network)] == named
    assert bool(loops) == bool(named)


def test_only_cudnn_takes_tf32_and_only_for_mixed_precision():
    with gpu_arithmetic(GPU, mixed=True):
        assert precisions() == ["tf32", "tf32", "ieee"]
    with gpu_arithmetic(GPU):
        assert precisions() == ["ieee"] * 3


_CALLER = """
import torch
from torch import backends
from sparkseq.model.tf32 import gpu_arithmetic
read = lambda: [part.fp32_precision for part in (backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul)]
for setting in ["", "backends.fp32_precision = 'tf32'", "backends.fp32_precision = 'ieee'",
                "backends.fp32_precision = 'tf32'; torch.set_float32_matmul_precision('high')",
                "backends.fp32_precision = 'none'",
                "backends.cudnn.allow_tf32 = False", "backends.cudnn.allow_tf32 = True"]:
    exec(setting)
    for mixed in {uses}:
        with gpu_arithmetic(torch.device("cuda"), mixed):
            assert read() == (["tf32", "tf32", "ieee"] if mixed else ["ieee"] * 3)
    print(read())
print(backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32)
"""


def test_a_callers_settings_act_as_if_nothing_had_been_computed():
    """In processes of their own, since torch's initial settings cannot be restored."""
    said = [subprocess.check_output([sys.executable, "-c", _CALLER.format(uses=uses)]) for uses in ([], [False, True])]
    assert said[0] == said[1]


def test_threads_do_not_undo_each_others_settings():
    def inside(_):
        with gpu_arithmetic(GPU):
            torch.ones(100_000).sum()  # It lets another thread run.
            return precisions()

    before = precisions()
    with ThreadPoolExecutor(4) as pool:
        assert all(found == ["ieee"] * 3 for found in pool.map(inside, range(400)))
    assert precisions() == before


def test_predictions_and_metrics_are_computed_without_tf32():
    network, seen = network_of(task={"type": "regress", "target": "total"}).to("meta"), []
    for part in (network.encoder, network.head.output):
        part.register_forward_hook(lambda *_: seen.append(precisions()))
    batch = support.batch_of(support.sentences(), network.preprocessor)
    network.metric_sums(batch)
    with suppress(NotImplementedError):  # There are no values to hand back.
        network.predict(batch, "sequence")
    assert seen == [["ieee"] * 3] * 4
    assert precisions() != ["ieee"] * 3


@pytest.mark.parametrize(("hidden", "on_cpu", "on_gpu"), [(128, 8_192, 65_536), (1_024, 8_192, 16_384)])
def test_a_gpu_predicts_in_larger_batches_unless_the_model_is_wide(hidden, on_cpu, on_gpu):
    network = network_of(model={"hidden": hidden})
    assert (batch_tokens_for(network), batch_tokens_for(network.to("meta"))) == (on_cpu, on_gpu)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_loading_onto_a_gpu_that_cannot_be_used_says_why():
    with pytest.raises(InputError, match=r'(?s)device: torch.*built for.*Or pass device="cpu"'):
        load("unread", device="cuda")


def test_a_forecasts_step_keeps_to_its_device_and_never_waits_for_it(tmp_path):
    run, manifest, preprocessor = series.prepare(series.sales(), tmp_path, inputs=series.INPUTS)
    encoded, rows = sample_rows(run.data, manifest.splits["train"], 8), np.arange(8)
    windows = EncodedSeries(encoded, preprocessor).drawn(rows, rows / 8, "train")
    network = make_network(preprocessor, run.config().model, run.config().task).to("meta")
    (support.loss_of(network, Batch.of_windows(windows, preprocessor)) + network.penalty()).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters())
