"""The same model in plain PyTorch, trained as the tutorials do and as an expert would. `torchrun` runs this file."""

import json
import os
import sys
import time
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

_UNSEEN = 2
_WARM_UP_STEPS = 2
_STOCK_STEPS = 24
"""Its batches are random, and a whole epoch of them would take ten times as long as all the other rivals."""


class Model(nn.Module):
    def __init__(self, cell: str, words: int, width: int, packs: bool) -> None:
        super().__init__()
        self.embedding, self.output, self.packs = nn.Embedding(words, width), nn.Linear(width, 2), packs
        self.recurrent = getattr(nn, cell.upper())(width, width)

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """`ids` is (time, batch), which is the layout that oneDNN and cuDNN work in."""
        if self.packs:
            _, state = self.recurrent(pack_padded_sequence(self.embedding(ids), lengths, enforce_sorted=False))
            return self.output((state if isinstance(state, Tensor) else state[0])[0])
        outputs, _ = self.recurrent(self.embedding(ids))
        return self.output(outputs[lengths - 1, torch.arange(len(lengths))])


class DefaultModel(nn.Module):
    """sparkseq's default classifier. Its backward direction starts in the padding, which is inexact but quick."""

    def __init__(self, unseen_rate: Tensor, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.embedding, self.output = nn.Embedding(len(unseen_rate), width), nn.Linear(2 * width, classes)
        self.recurrent, self.dropout = nn.LSTM(width, width, bidirectional=True), nn.Dropout(dropout)
        self.unseen_rate = unseen_rate  # As a buffer, it would be broadcast at every step.

    def forward(self, ids: Tensor, lengths: Tensor) -> Tensor:
        if self.training:
            ids = ids.masked_fill(torch.rand(ids.shape, device=ids.device) < self.unseen_rate[ids], _UNSEEN)
        outputs, _ = self.recurrent(self.dropout(self.embedding(ids)))
        is_padding = (torch.arange(len(ids))[:, None] >= lengths).to(ids.device)
        return self.output(self.dropout(outputs.masked_fill(is_padding[..., None], -torch.inf).amax(dim=0)))


def shuffled(lengths: Tensor, batch_tokens: int) -> list[Tensor]:
    rows = round(batch_tokens / lengths.float().mean().item())
    return list(torch.randperm(len(lengths)).split(rows))[: _WARM_UP_STEPS + _STOCK_STEPS]


def sorted_by_length(lengths: Tensor, batch_tokens: int) -> list[Tensor]:
    """Each has an even number of rows, so that neither rank waits for the other."""
    order, batches = lengths.argsort(descending=True), []
    while len(order):
        rows = max(batch_tokens // int(lengths[order[0]]) // 2 * 2, 2)
        batches.append(order[:rows])
        order = order[rows:]
    return [batches[index] for index in torch.randperm(len(batches))]


def main(spec: str, cell: str, device: str, data: str, result: str) -> None:
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    rank, size = distributed.get_rank(), distributed.get_world_size()
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.backends.cudnn.allow_tf32 = False
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)

    given = torch.load(data)
    lengths, labels = given["lengths"], given["labels"]
    sequences = given["ids"].split(lengths.tolist())
    steps = (shuffled if spec == "stock" else sorted_by_length)(lengths, given["batch_tokens"])
    steps = [rows for rows in steps if len(rows) >= size]
    batches = [
        (pad_sequence([sequences[row] for row in own]).to(device), lengths[own], labels[own].to(device))
        for own in (rows[rank::size] for rows in steps)
    ]
    if cell == "default":
        model = DefaultModel(given["unseen_rate"].to(device), given["width"], given["classes"], given["dropout"])
    else:
        model = Model(cell, len(given["unseen_rate"]), given["width"], packs=spec == "stock")
    model = nn.parallel.DistributedDataParallel(model.to(device), gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=True)

    for step, (ids, own_lengths, own_labels) in enumerate(batches):
        if step == _WARM_UP_STEPS:
            getattr(torch, device).synchronize()
            began = time.perf_counter()
        optimizer.zero_grad()
        functional.cross_entropy(model(ids, own_lengths), own_labels).backward()
        optimizer.step()
    getattr(torch, device).synchronize()
    if rank == 0:
        tokens = int(lengths[torch.cat(steps[_WARM_UP_STEPS:])].sum())
        Path(result).write_text(json.dumps(tokens / (time.perf_counter() - began)))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
