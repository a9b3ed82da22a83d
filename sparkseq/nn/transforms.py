"""What torch is doing to the current call, other than running it: recording, batching or differentiating it."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

_RECORDING_MODES = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE)


def is_recorded() -> bool:
    """Whether the call is being traced or exported, into a graph that must be right for other data too."""
    if torch.compiler.is_dynamo_compiling():  # torch.compile alone breaks its graph wherever a value is read.
        return torch.compiler.is_exporting()
    if torch._C._len_torch_dispatch_stack():
        return any(torch._C._get_dispatch_mode(key) is not None for key in _RECORDING_MODES)
    return torch.compiler.is_exporting() or torch._C._is_tracing()


def needs_simple_operations() -> bool:
    """Whether the call is under `torch.func`, forward-mode AD or a dispatch mode, which fused operations fail."""
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    return not torch.compiler.is_compiling() and not is_recorded() and torch._C._len_torch_dispatch_stack() > 0


def is_transformed() -> bool:
    """Whether torch must see every operation of the call."""
    return torch.compiler.is_compiling() or is_recorded() or needs_simple_operations()


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may branch on a tensor's values: not in a recorded graph, nor where `vmap` gives it several."""
    if is_recorded() or tensor.is_meta:
        return False
    while torch._C._are_functorch_transforms_active() and _functorch.is_functorch_wrapped_tensor(tensor):
        if _functorch.is_batchedtensor(tensor):
            return False
        tensor = _functorch.get_unwrapped(tensor)
    return True


def is_plain(tensor: Tensor) -> bool:
    """Whether a tensor's memory holds its values. Autograd also makes batched, sparse and zero gradients."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.layout == torch.strided
        and torch._C._has_storage(tensor)
        and not (tensor._is_zerotensor() or tensor.is_neg())
    )


def has_hooks(module: nn.Module) -> bool:
    """Whether calling the module does more than its class's `forward` does."""
    hooks = (module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks)
    is_wrapped = "forward" in vars(module) or module._compiled_call_impl is not None
    return any(hooks) or is_wrapped or bool(nn.modules.module._has_any_global_hook())


def recomputation_context(inputs: Iterable[Tensor]) -> AbstractContextManager[object]:
    """A context in which a checkpoint's recomputation takes its first path, even in a backward pass under `vmap`."""
    if not torch._C._are_functorch_transforms_active() or torch.compiler.is_compiling():
        return nullcontext()
    is_backward = torch._C._current_graph_task_id() != -1
    if is_backward and not any(map(_functorch.is_functorch_wrapped_tensor, inputs)):
        return temporarily_clear_interpreter_stack()
    return nullcontext()


def as_size(count: Tensor) -> int:
    """`int(count)`, which a trace would keep as a constant. There, sizes are tensors."""
    return count if torch._C._is_tracing() else int(count)  # type: ignore[return-value]
