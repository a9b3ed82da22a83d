"""What a step must keep in order to be quick."""

import subprocess
import sys

import torch

from tests import support
from tests.training.trainers import trainer_of


def test_the_union_of_rows_overlaps_the_backward_pass_and_the_sum_overlaps_gathering_them(monkeypatch):
    events = []

    class Recording(support.Alone):
        def begin_sum(self, tensor):
            what = "union" if tensor.dtype == torch.int32 else "sum"
            events.append(f"begin {what}")
            return lambda: events.append(f"finish {what}") or tensor

    table = support.sentences()
    job = support.config(train={"sparse": True})
    network = support.untrained(table, job).train()
    trainer = trainer_of(network, job.train, Recording())
    next(network.encoder.parameters()).register_hook(lambda _: events.append("backward"))
    gather_rows = trainer.optimizer.gather_rows
    monkeypatch.setattr(trainer.optimizer, "gather_rows", lambda rows: events.append("gather") or gather_rows(rows))

    trainer.train_batch(support.batch_of(table, network.preprocessor))
    assert events == ["begin union", "backward", "finish union", "begin sum", "gather", "finish sum"]


def test_no_optimiser_imports_torchs_compiler():
    script = """
import sys, torch
from sparkseq.training.update_rules import UPDATE_RULES, Weights

for rule in UPDATE_RULES.values():
    values = torch.ones(3)
    rule.apply([Weights(values, torch.ones(3), rule.initial_state(values))], lr=0.1, weight_decay=0)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
