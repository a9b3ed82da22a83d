"""`train.sparse`: a step updates the rows that it read, and no others."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
import yaml

from sparkseq.training.seeds import shared_seed
from tests import support
from tests.training.trainers import trainer_of

OPTIMIZERS = {
    "adam": partial(torch.optim.Adam, eps=1e-6),
    "adamw": partial(torch.optim.AdamW, eps=1e-6),
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "rmsprop": partial(torch.optim.RMSprop, eps=1e-6),
    "adagrad": partial(torch.optim.Adagrad, eps=1e-6),
}


def items(rows, vocabulary):
    words = np.random.default_rng(0).permutation(rows * 5).reshape(rows, 5) % vocabulary
    return pa.table({"words": words.tolist(), "label": np.arange(rows) % 2})


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("task", [None, {"type": "next", "target": "words", "negatives": 4}], ids=["classify", "next"])
def test_it_equals_torchs_optimiser_with_the_unread_rows_put_back(name, task):
    train = {"optimizer": name, "sparse": True, "schedule": "constant", "weight_decay": 0.1, "clip_norm": 0.5}
    table, job = items(24, 40), support.config(task=task, train=train | {"lr": 0.01})
    ours = support.untrained(table, job).train()
    theirs = copy.deepcopy(ours)
    trainer = trainer_of(ours, job.train)
    plain = OPTIMIZERS[name](theirs.parameters(), 0.01, weight_decay=0.1)
    tables = [[theirs.inputs[0].weight], *([list(theirs.head.output.parameters())] if task else [])]
    for step in range(8):
        batch = support.batch_of(table[3 * step : 3 * step + 3], ours.preprocessor)
        trainer.train_batch(batch)

        plain.zero_grad()
        support.loss_of(theirs, replace(batch, seed=shared_seed(job.train.seed, step))).backward()
        for parameter in theirs.parameters():
            parameter.grad = parameter.grad.to_dense()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        before = {p: copy.deepcopy({"": p.data, **plain.state[p]}) for own in tables for p in own}
        plain.step()
        for own in tables:
            unread = ~own[0].grad.any(dim=1)
            unread[0] = False
            if own is tables[0]:  # The last token of `next` is read, though nothing comes of it.
                unread[batch.columns["words"].values.flatten().long()] = False
            assert unread.sum() > 10
            for parameter in own:
                for key, now in {"": parameter.data, **plain.state[parameter]}.items():
                    if now.dim():
                        now[unread] = before[parameter].get(key, torch.zeros_like(now))[unread]
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("vocabulary", "train", "expected"),
    [(9_000, {}, True), (9_000, {"weight_decay": 0.1}, False), (9_000, {"sparse": False}, False), (50, {}, False)],
)
def test_it_is_the_default_for_a_large_vocabulary(tmp_path, vocabulary, train, expected):
    run, _, _ = support.prepare(items(2_000, vocabulary), support.config(output=tmp_path, train=train))
    assert run.config().train.sparse is expected


def test_a_run_whose_stored_config_lacks_the_key_updates_every_row(tmp_path):
    for name, sparse in (("old", True), ("dense", False), ("sparse", True)):
        job = support.config(output=tmp_path / name, train={"sparse": sparse, "backend": "torch", "device": "cpu"})
        run, _, _ = support.prepare(items(24, 40), job)
        if name == "old":
            stored = yaml.safe_load(run.root.read("config.yaml"))
            del stored["train"]["sparse"]
            run.root.write("config.yaml", yaml.safe_dump(stored).encode())
        support.train_here(run)
    support.assert_same_weights(tmp_path / "old", tmp_path / "dense")
    with pytest.raises(AssertionError, match="not close"):
        support.assert_same_weights(tmp_path / "old", tmp_path / "sparse", 1e-4)
