"""Importing a module that brings torch with it."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(module: str) -> ModuleType:
    """With the collector paused. It would go through torch's objects again and again, and free none of them."""
    if module in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(module)
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()  # These two move what is new into the oldest generation, without a pass over it.
        gc.unfreeze()
        gc.enable()
