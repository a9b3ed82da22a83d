"""Prints the tensor operations in one training step of the default classifier, on torch's `meta` device.

That device takes a GPU's path through the code. It has no cuDNN, so a stand-in makes the recurrence a few operations
whatever its length, as it is on a GPU. The released version runs this file too.
"""

import json
import sys
import tempfile
from typing import Any
from unittest import mock

import pandas as pd
import torch
from torch import Tensor

import sparkseq
from sparkseq.dataset.batch import Batch
from sparkseq.training.gradients import Gradients
from sparkseq.training.loop import Trainer
from sparkseq.training.optimizer import Optimizer


class Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, h: Tensor, c: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x, h, c, *weights)
        return x.new_empty(*x.shape[:2], h.shape[2]), torch.empty_like(h), torch.empty_like(c)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return ctx.saved_tensors


def first_step(table: str) -> tuple[Trainer, Batch]:
    """The trainer of a real run, and its first batch."""
    job = {"inputs": {"words": "category"}, "task": {"type": "classify", "target": "intent"}}
    spy = mock.patch.object(Trainer, "train_batch", autospec=True, side_effect=Trainer.train_batch)
    with spy as calls, tempfile.TemporaryDirectory() as output:
        sparkseq.fit(pd.read_parquet(table)[:200], **job, train={"epochs": 1, "device": "cpu"}, output=output)
    return calls.call_args_list[0].args


def main(table: str) -> None:
    trainer, batch = first_step(table)
    trainer.network.train().to("meta")
    trainer.gradients = Gradients(trainer.network, trainer.collective, sparse=False)
    trainer.optimizer = Optimizer(trainer.gradients, "adam", weight_decay=0)
    with mock.patch.object(torch, "lstm", lambda x, state, weights, *_: Recurrence.apply(x, *state, *weights)):
        trainer.train_batch(batch)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            trainer.train_batch(batch)
    print(json.dumps([event.name for event in profile.events() if _is_outermost_operation(event)]))


def _is_outermost_operation(event: Any) -> bool:
    """Those within another are torch's own business."""
    parent = event.cpu_parent
    while parent and not parent.name.startswith("aten::"):
        parent = parent.cpu_parent
    return event.name.startswith("aten::") and parent is None


if __name__ == "__main__":
    main(*sys.argv[1:])
