"""One exact ragged layer, forward and backward, against torch's dense layer on the padded batch. One thread."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.speed.measure import Options, Row, in_turn, over, seconds
from benchmarks.speed.peak import fastest_product
from sparkseq import nn

SHAPES = ((128, 12, 128), (64, 64, 128), (32, 256, 128), (16, 1024, 128), (64, 64, 512))
"""Rows, length and width."""
_SHAPE = SHAPES[2]
_TARGETS = {torch.nn.LSTM: 1, torch.nn.GRU: 2, torch.nn.RNN: 1.5}


class Case:
    """A batch whose lengths are within a tenth of each other, and gradients for its outputs."""

    def __init__(self, options: Options, rows: int, length: int, width: int) -> None:
        self.device, self.rounds = torch.device(options.device), 5 * options.rounds
        length = max(round(length * options.scale), 2)
        self.values = torch.randn(rows, length, width, device=self.device, requires_grad=True)
        self.lengths = torch.randint(length - length // 10, length + 1, [rows])
        self._gradients = {n: torch.randn(rows, length, n, device=self.device) for n in (width, 2 * width)}

    def ours(self, layer: nn.Layer, mixed: bool = False) -> Callable[[], float]:
        def forward() -> Tensor:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=mixed):
                return layer(nn.Padded(self.values, self.lengths))[0].values

        layer.to(self.device)
        return self._timer(forward)

    def dense(self, layer: torch.nn.RNNBase) -> Callable[[], float]:
        layer.to(self.device)
        return self._timer(lambda: layer(self.values)[0])

    def speedups(self, ours: Callable[[], float], rival: Callable[[], float]) -> list[float]:
        times = in_turn({"ours": ours, "rival": rival}, self.rounds)
        return over(times["rival"], times["ours"])

    def _timer(self, forward: Callable[[], Tensor]) -> Callable[[], float]:
        def both_passes() -> None:
            self.values.grad, outputs = None, forward()
            outputs.backward(self._gradients[outputs.shape[2]])
            getattr(torch, self.device.type).synchronize()

        both_passes()
        return partial(seconds, both_passes)


def measure(options: Options) -> Iterator[Row]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for kind in _TARGETS:
        yield from _against_dense(options, kind)
    yield from _options(Case(options, *_SHAPE))
    if options.device == "cpu":
        yield from (_share_of_peak(Case(options, *shape)) for shape in (_SHAPE, SHAPES[-1]))
        yield _threads(Case(options, *_SHAPE), threads)
    torch.set_num_threads(threads)


def _against_dense(options: Options, kind: type[torch.nn.RNNBase]) -> Iterator[Row]:
    """The LSTM has a target at each shape, and the others one for their geometric mean."""
    found, against = {}, f"torch's dense {kind.__name__}"
    for rows, length, width in SHAPES:
        for both_ways in (False, True):
            case, theirs = (
                Case(options, rows, length, width),
                kind(width, width, batch_first=True, bidirectional=both_ways),
            )
            name = f"{rows} by {length}, width {width}{', both ways' * both_ways}"
            found[name] = case.speedups(case.ours(nn.Recurrent.from_torch(theirs)), case.dense(theirs))
    if kind is torch.nn.LSTM:
        yield from (Row(f"LSTM, {name}", against, ratios, _TARGETS[kind]) for name, ratios in found.items())
    else:
        means = list(map(statistics.geometric_mean, zip(*found.values(), strict=True)))
        each = list(map(statistics.median, found.values()))
        note = f"from {min(each):.2f} to {max(each):.2f} by shape"
        yield Row(f"{kind.__name__}, mean of those ten", against, means, _TARGETS[kind], note=note)


def _options(case: Case) -> Iterator[Row]:
    sizes = _SHAPE[2], _SHAPE[2]
    lstm, gru = (case.ours(nn.Recurrent(cell(*sizes))) for cell in (nn.LSTMCell, nn.GRUCell))
    variants = {
        "`mask_zero`": nn.Recurrent(nn.LSTMCell(*sizes), mask_zero=True),
        "peepholes": nn.Recurrent(nn.PeepholeLSTMCell(*sizes)),
        "state dropout": nn.Recurrent(nn.LSTMCell(*sizes), recurrent_dropout=0.3),
    }
    for name, layer in variants.items():
        yield Row(f"LSTM with {name}", "our plain LSTM", case.speedups(case.ours(layer), lstm), 0.7)
    other_order = case.ours(nn.Recurrent(nn.GRUCell(*sizes, reset_after=False)))
    yield Row("GRU with `reset_after=False`", "our plain GRU", case.speedups(other_order, gru), 0.7)
    linear = case.ours(nn.Recurrent(nn.MinGRUCell(*sizes)))
    yield Row("minGRU", "our plain LSTM", case.speedups(linear, lstm), 2.5)
    mixed = case.ours(nn.Recurrent(nn.LSTMCell(*sizes)), mixed=True)
    yield Row("LSTM in bfloat16", "our plain LSTM", case.speedups(mixed, lstm))


def _threads(case: Case, threads: int) -> Row:
    layer = case.ours(nn.Recurrent(nn.LSTMCell(_SHAPE[2], _SHAPE[2])))

    def on(count: int) -> float:
        torch.set_num_threads(count)
        return layer()

    return Row(f"LSTM on {threads} threads", "one thread", case.speedups(partial(on, threads), partial(on, 1)))


def _share_of_peak(case: Case) -> Row:
    """The layer counts only its six products on real tokens."""
    width = case.values.shape[2]
    work, layer = 48 * width**2 * int(case.lengths.sum()), case.ours(nn.Recurrent(nn.LSTMCell(width, width)))
    rates = in_turn({"layer": lambda: work / layer(), "product": fastest_product}, case.rounds)
    note = " against ".join(f"{statistics.median(each) / 1e9:.0f}" for each in rates.values()) + " GFLOP/s"
    return Row(f"LSTM's arithmetic, width {width}", "the fastest matrix product", over(*rates.values()), note=note)
