"""Batched decoding, in time linear in the length. It knows a model only by its `advance` function."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sparkseq.nn.layouts import Padded
from sparkseq.nn.state import State, select_rows

Advance = Callable[[Tensor, State], tuple[Tensor, State]]


class Decoded(NamedTuple):
    sequences: Padded
    """The decoded sequences, without the start symbol or the stop symbol."""
    scores: Tensor | None
    """For tokens, each sequence's log-probability, its stop symbol included."""


def decode_continuous(advance: Advance, start: Tensor, state: State, max_length: int, stop: Tensor | None) -> Decoded:
    """Continuous outputs, each the next input. A sequence ends at an output that is close to `stop`."""
    outputs: list[Tensor] = []
    output = start
    running = start.new_ones(len(start), dtype=torch.bool)
    lengths = start.new_zeros(len(start), dtype=torch.long)
    while len(outputs) < max_length and (not outputs or running.any()):
        output, state = advance(output, state)
        if output.shape != start.shape:
            got = f"{tuple(start.shape[1:])}, got {tuple(output.shape[1:])}"
            raise ValueError(f"Seq2seq: expected outputs that can be fed back, of the start symbol's shape {got}")
        if stop is not None:
            running = running & ~output.isclose(stop).flatten(1).all(dim=1)
        lengths += running
        outputs.append(output)
    return Decoded(Padded.of(Padded(torch.stack(outputs, dim=1), lengths)), None)


def greedy(advance: Advance, start: Tensor, state: State, max_length: int, stop: int | None) -> Decoded:
    tokens: list[Tensor] = []
    token = start
    running = torch.ones_like(start, dtype=torch.bool)
    lengths = torch.zeros_like(start)
    scores = torch.zeros(())
    while len(tokens) < max_length and (not tokens or running.any()):
        logits, state = advance(token, state)
        score, token = logits.log_softmax(dim=-1).max(dim=-1)
        scores = scores + score * running
        if stop is not None:
            running = running & (token != stop)
        lengths += running
        tokens.append(token)
    return Decoded(Padded.of(Padded(torch.stack(tokens, dim=1), lengths)), scores)


def beam_search(
    advance: Advance, start: Tensor, state: State, max_length: int, stop: int | None, width: int
) -> Decoded:
    """The likeliest sequence found. A row's beams are adjacent rows of the state. Length is not normalised."""
    rows = torch.arange(len(start), device=start.device)
    state = select_rows(state, rows.repeat_interleave(width))
    token = start[:, None].expand(-1, width)
    scores = torch.full(token.shape, -torch.inf, device=start.device)
    scores[:, 0] = 0  # The beams start out alike, so all but one are dead.
    ended = torch.zeros_like(token, dtype=torch.bool)
    lengths = torch.zeros_like(token)
    backpointers: list[tuple[Tensor, Tensor]] = []
    # A score only falls, so once a row's best beam has ended, no other can pass it.
    while len(backpointers) < max_length and not (backpointers and ended[:, 0].all()):
        logits, state = advance(token.flatten(), state)
        choices = logits.log_softmax(dim=-1).unflatten(0, token.shape)
        if stop is not None:  # An ended beam goes on in one way only, at no cost.
            stay = torch.full_like(choices[:1, :1], -torch.inf)
            stay[..., stop] = 0
            choices = stay.where(ended[..., None], choices)
        scores, best = (scores[..., None] + choices).flatten(1).topk(width, dim=1)
        parent, token = best // choices.shape[-1], best % choices.shape[-1]
        if stop is not None:
            ended = token == stop
        lengths = lengths.gather(1, parent) + ~ended
        state = select_rows(state, (rows[:, None] * width + parent).flatten())
        backpointers.append((parent, token))

    beam = torch.zeros_like(rows)
    tokens = []
    for parent, token in reversed(backpointers):
        tokens.append(token[rows, beam])
        beam = parent[rows, beam]
    return Decoded(Padded.of(Padded(torch.stack(tokens[::-1], dim=1), lengths[:, 0])), scores[:, 0])
