"""The kernel as an operation of autograd."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.kernel.library import Equations, Library, library
from sparkseq.nn.transforms import is_plain, is_transformed

_LINE = 16
"""The kernel's widths are multiples of this. The units that pad a width have zero weights, and affect no others."""
_WORK_PER_THREAD = 1 << 22
"""The least number of multiplications that is worth one more thread."""
_GATES_AND_PARTS = {
    Equations.RNN: (1, 1),
    Equations.LSTM: (4, 2),
    Equations.PEEPHOLE_LSTM: (4, 2),
    Equations.GRU: (3, 1),
    Equations.GRU_RESET_BEFORE: (3, 1),
    Equations.MIN_GRU: (2, 1),
}


def library_for(x: Tensor, others: Sequence[Tensor], weights: Sequence[Tensor]) -> Library | None:
    """The kernel, if these are plain float32 tensors on the CPU and nothing is tracing or transforming the call."""
    if (
        is_transformed()
        or not all(type(weight) is nn.Parameter for weight in weights)
        or not all(map(is_plain, (x, *others)))
        or not all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in (x, *others, *weights))
        or not x.numel()
    ):
        return None
    if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16:
        return library(bfloat16=True) or library()
    return library()


@dataclass(frozen=True)
class Scan:
    """One run of a cell over the positions of a padded batch at which `is_token`."""

    library: Library
    equations: Equations
    is_token: Tensor
    lookup: Tensor | None
    """Where the input is a table and not a batch, each position's row of it."""
    reverse: bool
    dropout_mask: Tensor | None
    """The recurrent dropout mask, (batch, hidden)."""
    recompute: Callable[["Scan", Tensor, Tensor, Sequence[Tensor]], tuple[Tensor, Tensor]]
    """The same call by torch's operations, whose gradient can be differentiated, batched and traced."""

    def __call__(self, x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The outputs and the final state. A state is (batch, parts, hidden), and the equations list the weights."""
        gates, parts = _GATES_AND_PARTS[self.equations]
        hidden = state.shape[2]
        rows = gates * hidden
        got = [tuple(tensor.shape) for tensor in (state, *weights)]
        matrices = {"weight_ih": (rows, x.shape[-1]), "weight_hh": (rows, hidden), "peepholes": (3, hidden)}
        expected = [
            (len(self.is_token), parts, hidden),
            *(matrices.get(name, (rows,)) for name in self.equations.weights),
        ]
        if got != expected:  # The kernel would read past their ends.
            raise ValueError(f"Recurrent: expected a state and weights of the shapes {expected}, got {got}")
        needs_tape = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, state, *weights))
        return _Scan.apply(self, needs_tape, x, state, *weights)  # type: ignore[no-untyped-call]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scan: Scan, needs_tape: bool, x: Tensor, state: Tensor, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        hidden = state.shape[2]
        tokens = int(scan.is_token.count_nonzero())
        tensors = _operands(scan, x, hidden, weights)
        final = _pad_to_line(state).clone()
        rows, total_length = scan.is_token.shape
        width = final.shape[2]
        distinct = 0 if scan.lookup is None else len(x)
        gates = tensors["bias_ih"].numel()
        work = tokens * (weights[0].numel() + weights[1].numel())
        threads = max(min(torch.get_num_threads(), rows, work // _WORK_PER_THREAD), 1)
        ctx.scan = scan
        ctx.sizes = {"equations": scan.equations, "reverse": scan.reverse, "threads": threads}
        ctx.sizes |= {"rows": rows, "total_length": total_length, "distinct": distinct}
        ctx.sizes |= {"inputs": tensors["x"].shape[-1], "gates": gates, "hidden": width, "units": hidden}
        tensors["projected"] = x.new_empty(distinct, gates)
        tape = x.new_empty(tokens, scan.library.tape_width(scan.equations, width)) if needs_tape else None
        outputs = x.new_empty(rows, total_length, width)
        scan.library.run("forward", ctx.sizes, tensors | {"tape": tape, "state": final, "outputs": outputs})
        ctx.save_for_backward(tape, x, state, *weights)
        return _unpad(outputs, hidden), _unpad(final, hidden)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor) -> tuple[Tensor | None, ...]:
        tape, *inputs = ctx.saved_tensors
        scan = ctx.scan
        wanted = ctx.needs_input_grad[2:]
        if torch.is_grad_enabled() or is_transformed() or not all(map(is_plain, d_results)):
            return None, None, *_gradients_by_recomputation(scan, inputs, wanted, d_results)

        x, state, *weights = inputs
        threads = ctx.sizes["threads"]
        hidden = state.shape[2]
        names = scan.equations.weights
        tensors = _operands(scan, x, hidden, weights)
        d_x = torch.empty_like(tensors["x"]) if wanted[0] else None
        tensors["projected"] = x.new_zeros(threads, ctx.sizes["distinct"], ctx.sizes["gates"])
        d_state = _pad_to_line(d_results[1]).clone()
        d_weights = {f"d_{name}": x.new_zeros(threads, *tensors[name].shape) for name in names}
        gradients = d_weights | {"d_x": d_x, "state": d_state, "outputs": _pad_to_line(d_results[0])}
        scan.library.run("backward", ctx.sizes, tensors | gradients | {"tape": tape})
        weight_gradients = []
        for name, weight, per_thread in zip(names, weights, d_weights.values(), strict=True):
            total = per_thread.sum(dim=0) if threads > 1 else per_thread[0]
            columns = _by_gate(name, weight, hidden).shape[2]
            weight_gradients.append(total[:, :hidden, :columns].reshape(weight.shape))
        if d_x is not None:
            d_x = _unpad(d_x, x.shape[-1])
        return None, None, d_x, _unpad(d_state, hidden), *weight_gradients


def _gradients_by_recomputation(
    scan: Scan, inputs: Sequence[Tensor], wanted: Sequence[bool], d_results: Sequence[Tensor]
) -> list[Tensor | None]:
    """Each input's gradient through this run alone.

    One input may have come from another, as a carried state has from the weights, or be another. So the gradients are
    taken at fresh views. At the inputs themselves they would include those paths, which autograd goes on to add.
    """
    create_graph = torch.is_grad_enabled()
    with torch.autocast("cpu", enabled=False):
        # The recomputation stands for the forward pass, which was outside any transform that the backward pass is in.
        with torch.enable_grad(), torch._C._DisableFuncTorch():
            x, state, *weights = views = [tensor.view_as(tensor) for tensor in inputs]
            results = scan.recompute(scan, x, state, weights)
        sources = [view for view, is_wanted in zip(views, wanted, strict=True) if is_wanted]
        found = iter(torch.autograd.grad(results, sources, d_results, create_graph=create_graph))
    return [next(found) if is_wanted else None for is_wanted in wanted]


def _operands(scan: Scan, x: Tensor, hidden: int, weights: Sequence[Tensor]) -> dict[str, Any]:
    """The tensors that both passes read, padded to the kernel's widths."""
    tensors = {"is_token": scan.is_token.contiguous(), "lookup": scan.lookup, "x": _pad_to_line(x)}
    for name, weight in zip(scan.equations.weights, weights, strict=True):
        gates = _by_gate(name, weight, hidden)
        columns = -gates.shape[2] % _LINE if name.startswith("weight") else 0
        tensors[name] = _pad(gates, 0, columns, 0, -hidden % _LINE)
    return tensors | {"mask": None if scan.dropout_mask is None else _pad_to_line(scan.dropout_mask)}


def _by_gate(name: str, weight: Tensor, hidden: int) -> Tensor:
    """The weight as (gates, hidden, columns)."""
    return weight.reshape(-1, hidden, weight.shape[1] if name.startswith("weight") else 1)


def _pad(tensor: Tensor, *margins: int) -> Tensor:
    return (functional.pad(tensor, margins) if any(margins) else tensor).contiguous()


def _pad_to_line(tensor: Tensor) -> Tensor:
    return _pad(tensor, 0, -tensor.shape[-1] % _LINE)


def _unpad(tensor: Tensor, width: int) -> Tensor:
    """The first `width` columns. The result is never a view, which autograd would not let a caller change."""
    return tensor if tensor.shape[-1] == width else tensor[..., :width].clone(memory_format=torch.contiguous_format)
