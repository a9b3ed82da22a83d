"""Moving a tensor from the host to a device."""

import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor.to(device)`, but a copy to a GPU is queued. A plain one waits for all the work before it."""
    if tensor.device == device:
        return tensor
    if tensor.is_cpu and torch.device(device).type == "cuda":
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
