"""An exact ragged layer against torch's own, forward and backward, on one device. It needs no Spark and no data.

python benchmarks/gpu.py [DEVICE]
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

from sparkseq import nn

SHAPES, WIDTH, REPEATS = ((128, 12), (64, 64), (32, 256), (16, 1024)), 128, 7


def seconds(forward: Callable[[], Tensor], device: torch.device, mixed: bool = False) -> float:
    def once() -> float:
        began = time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
            total = forward().sum()
        total.backward()
        getattr(torch, device.type).synchronize()
        return time.perf_counter() - began

    once()
    return statistics.median(once() for _ in range(REPEATS))


def speeds(kind: type[torch.nn.RNNBase], rows: int, length: int, device: torch.device) -> list[float]:
    """Ours over torch's packed layer and over its dense one, and ours in bfloat16 over ours in float32."""
    theirs = kind(WIDTH, WIDTH, batch_first=True).to(device)
    ours = nn.Recurrent.from_torch(theirs).to(device)
    values = torch.randn(rows, length, WIDTH, device=device)
    lengths = torch.randint(length - length // 10, length + 1, [rows])

    def exact() -> Tensor:
        return ours(nn.Padded(values, lengths))[0].values

    packed = seconds(lambda: theirs(pack_padded_sequence(values, lengths, True, False))[0].data, device)
    dense, own = seconds(lambda: theirs(values)[0], device), seconds(exact, device)
    return [packed / own, dense / own, own / seconds(exact, device, mixed=True)]


def main() -> None:
    device = torch.device(sys.argv[1] if sys.argv[1:] else "cuda")
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # As in training.
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, torch {torch.__version__}\n")
    print("| cell | rows | length | against packed | against dense | bfloat16 against float32 |\n" + "|---" * 6 + "|")
    for kind in (torch.nn.LSTM, torch.nn.GRU):
        for rows, length in SHAPES:
            figures = " | ".join(f"{ratio:.2f}" for ratio in speeds(kind, rows, length, device))
            print(f"| {kind.__name__} | {rows} | {length} | {figures} |")


if __name__ == "__main__":
    main()
