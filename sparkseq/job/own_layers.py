"""Carrying a user's own layers into another process."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from types import ModuleType

from torch import nn

from sparkseq.model.user_modules import name_of
from sparkseq.nn.registry import CLASSES


def pack(encoder: nn.Module, modules: Iterable[str], cloudpickle: ModuleType) -> bytes:
    """The registered classes in `encoder` that are not ours, torch's or in `modules`. The result is never stored.

    A class from a notebook, or from a file beside it, cannot be imported elsewhere, so its code goes with it.
    """
    used = {type(part) for part in encoder.modules()}
    imported = tuple(f"{name}." for name in ("sparkseq", "torch", *map(name_of, modules)))
    own = {name: cls for name, cls in CLASSES.items() if cls in used and not f"{cls.__module__}.".startswith(imported)}
    with ExitStack() as stack:
        for name in {cls.__module__ for cls in own.values()} & sys.modules.keys():
            is_installed = "-packages" in (getattr(sys.modules[name], "__file__", None) or "")
            if not is_installed and name not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(own) if own else b""
