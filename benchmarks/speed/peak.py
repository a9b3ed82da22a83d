"""How fast one core can multiply matrices."""

from functools import partial

import torch

from benchmarks.speed.measure import seconds


def fastest_product() -> float:
    """In floating-point operations a second: the best of torch's two libraries, on square matrices."""
    threads, rates = torch.get_num_threads(), []
    torch.set_num_threads(1)
    for size in (512, 1024):
        square = torch.randn(size, size)
        blocked = torch.ops.mkldnn._reorder_linear_weight(square, size)
        by_onednn = partial(torch.ops.mkldnn._linear_pointwise, square, blocked, None, "none", [], "")
        for product in (partial(torch.mm, square, square), by_onednn):
            rates += [2 * size**3 / seconds(product) for _ in range(3)]
    torch.set_num_threads(threads)
    return max(rates)
