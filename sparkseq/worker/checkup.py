"""A rank's part in `doctor --cluster`: it sets up as it would to train, and times a few sums."""

import statistics
import time
from typing import Any

import torch

from sparkseq.distributed.backends import join, start_device, transport
from sparkseq.distributed.collective import Collective
from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.nn.kernel.library import library
from sparkseq.worker.launch_spec import LaunchSpec

_NUMBERS = {"cpu": 4_000_000, "cuda": 16_000_000}
_REPEATS = 3


def examine(launch_spec: LaunchSpec, rank_info: RankInfo, milestones: Milestones) -> dict[str, Any]:
    assert launch_spec.checkup
    torch.set_num_threads(rank_info.threads)
    device, why_not_gpus = start_device("auto", rank_info, milestones)
    collective, why_not_horovod = join(launch_spec.checkup, rank_info, device, milestones)
    collective.check_sum(numbers := _NUMBERS[device.type])
    found = {
        "host": rank_info.address,
        "interface": rank_info.interface,
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "was_assigned_gpu": rank_info.gpu is not None,
        "why_not_gpus": why_not_gpus,
        "has_kernel": bool(library()),
        "backend": collective.name,
        "why_not_horovod": why_not_horovod,
        "transport": transport(device),
        "bytes": 4 * numbers,
        "seconds": _seconds_to_sum(collective, numbers),
        "latency": _seconds_to_sum(collective, 1),
    }
    collective.leave()
    return found


def _seconds_to_sum(collective: Collective, numbers: int) -> float:
    tensor = torch.zeros(numbers, device=collective.device)
    laps = []
    for _ in range(1 + _REPEATS):  # The first brings the ranks into step.
        began = time.perf_counter()
        collective.sum(tensor)[0].item()
        laps.append(time.perf_counter() - began)
    return statistics.median(laps[1:])
