"""Why torch cannot compute on a GPU, and how to fix it."""

import re

import torch

_OLDEST_DRIVERS = {"12": 525, "13": 580}
"""By CUDA's major version."""
_ANOTHER_TORCH = "(https://pytorch.org/get-started/locally)"


def gpu_fault(index: int = 0) -> str | None:
    """A clause with no full stop, or None if the GPU can be used. It takes none of the GPU's memory."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built for CPUs alone. Install one that is built for CUDA {_ANOTHER_TORCH}"
    try:
        torch.cuda.init()  # `is_available` gives its reason only once in a process, and as a warning.
    except RuntimeError as error:
        return _failure_to_start(str(error))
    if index >= (count := torch.cuda.device_count()):
        return f"torch finds {count} GPU(s), so none has the index {index}"
    return _missing_code(index)


def _failure_to_start(words: str) -> str:
    said = " ".join(words.split()).partition(". Please")[0].rstrip(".")
    fault = f'torch, built for CUDA {torch.version.cuda}, says "{said}"'
    if "too old" not in said:
        return f"{fault}. Check that nvidia-smi lists the GPU there, and that CUDA_VISIBLE_DEVICES does not hide it"
    oldest = _OLDEST_DRIVERS.get(str(torch.version.cuda).partition(".")[0])
    driver = f"driver {oldest} or newer" if oldest else "a newer driver"
    return f"{fault}. Install {driver}, or a torch for the CUDA version that nvidia-smi shows {_ANOTHER_TORCH}"


def _missing_code(index: int) -> str | None:
    """torch takes such a GPU for available, and fails at its first kernel.

    Machine code, `sm_80`, runs on later GPUs of its major version. PTX, `compute_80`, runs on all later ones.
    """
    built, own = torch.cuda.get_arch_list(), torch.cuda.get_device_capability(index)
    codes = [(kind, divmod(int(number), 10)) for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(built))]
    if not codes or any(code <= own and (kind == "compute" or code[0] == own[0]) for kind, code in codes):
        return None
    cuda = "an older" if own < min(code for _, code in codes) else "a newer"
    return (
        f"torch {torch.__version__} has code for {', '.join(built)}, and none for the "
        f"{torch.cuda.get_device_name(index)}, which is sm_{own[0]}{own[1]}. "
        f"Install a torch for {cuda} CUDA than {torch.version.cuda} {_ANOTHER_TORCH}"
    )
