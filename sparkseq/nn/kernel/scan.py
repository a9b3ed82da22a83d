"""The kernel's recurrence as an operation of autograd."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparkseq.nn.kernel.library import Arguments, Equations, Library, must_recompute
from sparkseq.nn.kernel.padding import pad, pad_weight, padded_width, unpad, unpad_gradient

_WORK_PER_THREAD = 1 << 22
"""The least number of multiplications that is worth one more thread."""


class Direction(NamedTuple):
    """One cell's way through the batch."""

    reverse: bool
    dropout_mask: Tensor | None
    """The recurrent dropout mask, (batch, hidden)."""


class Operands(NamedTuple):
    """What one direction has a gradient for, beside the input."""

    state: Sequence[Any]
    """Each part is (batch, hidden), or None for zeros."""
    weights: Sequence[Any]
    """As `Equations.weights` lists them."""


@dataclass(frozen=True)
class Scan:
    """A run of one kind of cell, in one direction or two, over the positions of a padded batch at which `is_token`."""

    library: Library
    equations: Equations
    hidden: int
    is_token: Tensor
    lookup: Tensor | None
    """Where the input is a table and not a batch, each position's row of it."""
    directions: Sequence[Direction]
    recompute: Callable[["Scan", Tensor, Sequence[Operands]], Sequence[Tensor]]
    """The same call by torch's operations, whose gradient can be differentiated, batched and traced."""
    after_backward: Callable[[float], None]
    """It gets the seconds that a backward pass took."""

    def __call__(self, x: Tensor, operands: Sequence[Operands]) -> tuple[Tensor, ...]:
        """The directions' outputs side by side, and then each part of each one's final state."""
        for own in operands:
            self._check_shapes(x, own)
        flat = [tensor for own in operands for tensor in (*own.state, *own.weights)]
        needs_tape = torch.is_grad_enabled() and any(own is not None and own.requires_grad for own in (x, *flat))
        return _Scan.apply(self, needs_tape, x, *flat)  # type: ignore[no-untyped-call]

    def _check_shapes(self, x: Tensor, operands: Operands) -> None:
        """The kernel would read past their ends."""
        rows = self.equations.gates * self.hidden
        state = (len(self.is_token), self.hidden)
        matrices = {"weight_ih": (rows, x.shape[-1]), "weight_hh": (rows, self.hidden), "peepholes": (3, self.hidden)}
        expected = [state] * self.equations.state_parts + [matrices.get(own, (rows,)) for own in self.equations.weights]
        got = [state if own is None else tuple(own.shape) for own in (*operands.state, *operands.weights)]
        if got != expected:
            raise ValueError(f"Recurrent: expected a state and weights of the shapes {expected}, got {got}")

    def by_direction(self, flat: Sequence[Any]) -> list[Operands]:
        each = len(flat) // len(self.directions)
        parts = self.equations.state_parts
        return [Operands(flat[i : i + parts], flat[i + parts : i + each]) for i in range(0, len(flat), each)]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scan: Scan, needs_tape: bool, x: Tensor, *flat: Tensor | None) -> tuple[Tensor, ...]:
        operands = scan.by_direction(flat)
        count = len(scan.directions)
        width = padded_width(scan.hidden)
        rows, total_length = scan.is_token.shape
        tokens = int(scan.is_token.count_nonzero())
        work = count * tokens * sum(map(Tensor.numel, operands[0].weights))
        ctx.scan = scan
        ctx.threads = _threads(work, count, rows)
        outputs = x.new_empty(rows, total_length, count * width)
        calls = _calls(scan, x, operands, outputs, ctx.threads)
        finals = []
        tapes = []
        for call, own in zip(calls, operands, strict=True):
            tape = x.new_empty(tokens, scan.library.tape_width(scan.equations, width)) if needs_tape else None
            final = [x.new_empty(rows, width) for _ in own.state]
            call |= {"tape": tape} | _states(own.state, final)
            if scan.lookup is not None:
                call["projected"] = x.new_empty(len(x), scan.equations.gates * width)
            finals += final
            tapes.append(tape)
        scan.library.scan("forward", calls, ctx.threads)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tapes, x, *flat)
        return unpad(outputs, scan.hidden, count), *(unpad(part, scan.hidden) for part in finals)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        began = time.perf_counter()
        scan = ctx.scan
        saved = ctx.saved_tensors
        wanted = ctx.needs_input_grad[2:]
        tapes, inputs = saved[: len(scan.directions)], saved[len(scan.directions) :]
        if must_recompute(d_results):
            gradients = _gradients_by_recomputation(scan, inputs, wanted, d_results)
        else:
            gradients = _gradients(scan, ctx.threads, tapes, inputs, wanted, d_results)
        scan.after_backward(time.perf_counter() - began)
        return None, None, *gradients


def _threads(work: int, directions: int, rows: int) -> int:
    """No more than there are rows, unless the directions can share them out evenly."""
    threads = max(min(torch.get_num_threads(), directions * rows, work // _WORK_PER_THREAD), 1)
    return threads if threads <= rows else threads - threads % directions


def _shares(scan: Scan, threads: int) -> int:
    """How many parts each direction's rows are cut into. A thread does best with a direction of its own."""
    return threads // math.gcd(threads, len(scan.directions))


def _calls(
    scan: Scan, x: Tensor, operands: Sequence[Operands], outputs: Tensor | None, threads: int
) -> list[Arguments]:
    """For each direction, the arguments that both passes have."""
    rows, total_length = scan.is_token.shape
    width = padded_width(scan.hidden)
    shared: Arguments = {
        "equations": scan.equations,
        "rows": rows,
        "total_length": total_length,
        "distinct": 0 if scan.lookup is None else len(x),
        "inputs": padded_width(x.shape[-1]),
        "gates": scan.equations.gates * width,
        "hidden": width,
        "units": scan.hidden,
        "output_stride": len(operands) * width,
        "shares": _shares(scan, threads),
        "is_token": scan.is_token.contiguous(),
        "lookup": scan.lookup,
        "x": pad(x),
    }
    calls = []
    for index, ((reverse, mask), (_, weights)) in enumerate(zip(scan.directions, operands, strict=True)):
        call = shared | {"reverse": reverse, "mask": None if mask is None else pad(mask)}
        for name, weight in zip(scan.equations.weights, weights, strict=True):
            call[name] = pad_weight(name, weight, scan.hidden)
        call["outputs"] = outputs[..., index * width :] if index and outputs is not None else outputs
        calls.append(call)
    return calls


def _states(given: Sequence[Tensor | None], room: Sequence[Tensor | None]) -> Arguments:
    going_in = {name: pad(part) for name, part in zip(("h_in", "c_in"), given, strict=False) if part is not None}
    return {**going_in, **dict(zip(("h_out", "c_out"), room, strict=False))}


def _gradients(
    scan: Scan,
    threads: int,
    tapes: Sequence[Tensor],
    inputs: Sequence[Any],
    wanted: Sequence[bool],
    d_results: Sequence[Tensor | None],
) -> list[Tensor | None]:
    x = inputs[0]
    operands = scan.by_direction(inputs[1:])
    d_outputs, *d_finals = d_results
    shares = _shares(scan, threads)
    parts = scan.equations.state_parts
    names = scan.equations.weights
    calls: list[Any] = _calls(scan, x, operands, None if d_outputs is None else pad(d_outputs, len(operands)), threads)
    for index, (call, wants) in enumerate(zip(calls, scan.by_direction(wanted[1:]), strict=True)):
        d_state = [x.new_empty(call["rows"], call["hidden"]) if is_wanted else None for is_wanted in wants.state]
        call |= _states(d_finals[index * parts :][:parts], d_state)
        call |= {"tape": tapes[index], "d_x": torch.empty_like(call["x"]) if wanted[0] else None}
        for name in names:
            call[f"d_{name}"] = x.new_empty(shares, *call[name].shape) if shares > 1 else torch.empty_like(call[name])
        if scan.lookup is not None:
            call["projected"] = x.new_empty(shares, len(x), call["gates"])
    scan.library.scan("backward", calls, threads)

    gradients = [unpad(reduce(Tensor.add_, (call["d_x"] for call in calls)), x.shape[-1]) if wanted[0] else None]
    for call, own in zip(calls, operands, strict=True):
        for name in ("h_out", "c_out")[:parts]:
            gradients.append(None if call[name] is None else unpad(call[name], scan.hidden))
        for name, weight in zip(names, own.weights, strict=True):
            total = call[f"d_{name}"].sum(dim=0) if shares > 1 else call[f"d_{name}"]
            gradients.append(unpad_gradient(name, total, weight.shape, scan.hidden))
    return gradients


def _gradients_by_recomputation(
    scan: Scan, inputs: Sequence[Any], wanted: Sequence[bool], d_results: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Each input's gradient through this run alone.

    One input may have come from another, as a carried state has from the weights, or be another. So the gradients are
    taken at fresh views. At the inputs themselves they would include those paths, which autograd goes on to add.
    """
    create_graph = torch.is_grad_enabled()
    with torch.autocast("cpu", enabled=False):
        # The recomputation stands for the forward pass, which was outside any transform that the backward pass is in.
        with torch.enable_grad(), torch._C._DisableFuncTorch():
            views: list[Any] = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
            results = scan.recompute(scan, views[0], scan.by_direction(views[1:]))
        pairs = zip(results, d_results, strict=True)
        used = [(result, given) for result, given in pairs if given is not None and result.requires_grad]
        sources = [view for view, is_wanted in zip(views, wanted, strict=True) if is_wanted]
        outputs, d_outputs = [result for result, _ in used], [given for _, given in used]
        found = iter(torch.autograd.grad(outputs, sources, d_outputs, create_graph=create_graph, allow_unused=True))
    return [next(found) if is_wanted else None for is_wanted in wanted]
