"""Under autocast, only a cell's matrix products run in low precision.

bfloat16 has no number between 0.996 and 1. A state or a gate of that type cannot forget slowly, nor add a little.
"""

import torch
from torch import Tensor


def is_autocast(tensor: Tensor) -> bool:
    kind = tensor.device.type
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def upcast(tensor: Tensor) -> Tensor:
    """`tensor` in float32, if autocast may have lowered its precision. Outside autocast, its dtype stays."""
    return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) and is_autocast(tensor) else tensor
