import shutil

import pyarrow as pa
import pytest
import torch

from sparkseq import InputError
from sparkseq.config.defaults import resolve
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.plan import Plan
from sparkseq.model.encoders import make_encoder
from sparkseq.model.network import Network
from sparkseq.run.run_folder import RunFolder
from sparkseq.training.checkpoints import Checkpoints
from tests import support

NEXT, TAGS = {"type": "next", "target": "words"}, {"type": "classify", "target": "tags", "per": "token"}


def test_it_equals_truncated_backpropagation_written_out_with_torchs_own_lstm(tmp_path):
    train = {"truncate": 4, "batch_tokens": 16, "epochs": 1, "backend": "torch", "device": "cpu"}
    train |= {"optimizer": "sgd", "schedule": "constant", "lr": 0.05, "clip_norm": None}
    job = support.config(task=NEXT, output=tmp_path, model={"memory": 1}, train=train)
    run, manifest, preprocessor = support.prepare(support.sentences(), job)
    metrics = support.train_here(run)

    torch.manual_seed(0)
    network, lstm = Network(preprocessor, run.config().model, run.config().task), torch.nn.LSTM(8, 8, batch_first=True)
    (cell,) = [part for part in network.encoder.modules() if hasattr(part, "weight_hh")]
    weights = {f"{name}_l0": weight for name, weight in cell.named_parameters()}
    optimizer, plan = torch.optim.SGD(network.parameters(), 0.05, 0.9), Plan(manifest.splits["train"], 16, 0, 4)
    steps = 0
    for batch in Loader(run.data, preprocessor, plan).epoch(0):
        assert len(batch) <= 16 // min(4, batch.total_length)
        ids, state = batch.columns["words"].values.long(), None
        classes = torch.nn.functional.pad(ids[:, 1:] - 3, (0, 1), value=-3)
        for window, wanted in zip(ids.split(4, dim=1), classes.split(4, dim=1), strict=True):
            outputs, state = torch.func.functional_call(lstm, weights, (network.inputs[0](window), state))
            logits = network.head.output(outputs).transpose(1, 2)
            loss = torch.nn.functional.cross_entropy(logits, wanted, ignore_index=-3, reduction="sum")
            optimizer.zero_grad()
            (loss / (manifest.targets / plan.updates)).backward()
            optimizer.step()
            state, steps = tuple(part.detach() for part in state), steps + 1
    torch.testing.assert_close(support.weights_of(tmp_path), dict(network.state_dict()), atol=1e-5, rtol=0)
    counted = [metrics["training"][key] for key in ("steps", "sequences", "tokens")]
    assert counted == [steps, 60, manifest.splits["train"].tokens]
    assert steps > plan.steps


def test_checkpoints_fall_between_batches_and_resume_to_identical_weights(tmp_path, monkeypatch):
    train = {"truncate": 3, "batch_tokens": 12, "checkpoint_steps": 7, "backend": "torch", "device": "cpu"}
    job = support.config(task=TAGS, output=tmp_path / "whole", model={"dropout": 0.3}, train=train)
    run, _, _ = support.prepare(support.sentences(), job)
    save, copies = Checkpoints.save, []

    def save_and_copy(self, state, tensors):
        save(self, state, tensors)
        copies.append(shutil.copytree(tmp_path / "whole", tmp_path / f"copy{len(copies)}"))

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", save_and_copy)
        steps = support.train_here(run)["training"]["steps"]
    assert len(copies) >= steps // 10
    for copy in copies[1:-1:3]:
        assert support.train_here(RunFolder(copy))["training"]["restarts"] == 1
        support.assert_same_weights(copy, run.root)


@pytest.mark.parametrize(
    "task", [NEXT, NEXT | {"score": "last"}, TAGS, {"type": "regress", "target": "sizes", "per": "token"}]
)
def test_the_metrics_of_windows_are_those_of_whole_sequences(task):
    table = support.sentences()
    spans = [[f"{'BI'[i % 4 > 0]}-x" for i in range(len(row))] for row in table["tags"].to_pylist()]
    table = table.drop_columns("tags").append_column("tags", pa.array(spans))
    network = support.untrained(table, support.config(task=task, model={"bidirectional": False}))
    batch = support.batch_of(table, network.preprocessor)
    support.assert_close(network.metrics(network.metric_sums(batch, 3)), network.metrics(network.metric_sums(batch)))


def test_what_is_kept_for_the_backward_pass_follows_the_window_and_not_the_length():
    def most_saved(length):
        table, sizes = pa.table({"words": [["a", "b"] * (length // 2)]}), [0]
        network = support.untrained(table, support.config(task=NEXT))

        def count(tensor):
            sizes[-1] += tensor.numel()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            for loss, _ in network.losses(support.batch_of(table, network.preprocessor), 20):
                loss.backward()  # It would fail on reaching into the window before, whose graph is gone.
                sizes.append(0)
        return max(sizes)

    assert 0 < most_saved(100) == most_saved(1000)


def test_each_window_draws_negatives_of_its_own():
    table = support.sentences()
    batch = support.batch_of(table, support.untrained(table, support.config(task=NEXT)).preprocessor, 12)
    assert len({window.seed for window in batch.windows(3)}) == 4


def test_truncation_reads_in_one_direction_and_refuses_two(tmp_path):
    job = support.config(task=TAGS, output=tmp_path, train={"truncate": 4})
    _, manifest, preprocessor = support.prepare(support.sentences(), job)
    assert resolve(job, manifest, preprocessor).model.bidirectional is False
    with pytest.raises(InputError, match=r"train\.truncate: an encoder that reads in both directions"):
        make_encoder(support.config(model={"bidirectional": True}).model, job.task, truncate=4)
