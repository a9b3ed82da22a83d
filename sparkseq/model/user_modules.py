"""A user's own modules, which register layers when they are imported."""

import importlib
import pickle
import sys
from collections.abc import Iterable
from pathlib import Path

from sparkseq.errors import InputError
from sparkseq.nn.registry import register_unpickled


def is_file(module: str) -> bool:
    return module.endswith(".py")


def name_of(module: str) -> str:
    return Path(module).stem if is_file(module) else module


def import_modules(modules: Iterable[str], own_layers: bytes = b"") -> None:
    """Each is a module's name or the path of a `.py` file. On an executor, Spark has put that file on the path.

    `own_layers` holds classes of the driver's program, which Spark carries here as it does any function.
    """
    for module in modules:
        name = name_of(module)
        is_here = is_file(module) and Path(module).is_file()
        if is_here and (folder := str(Path(module).parent)) not in sys.path:
            sys.path.append(folder)
        importlib.invalidate_caches()
        try:
            found = importlib.import_module(name)
        except Exception as error:
            raise InputError(f"{module} cannot be imported: {type(error).__name__}: {error}") from error
        if is_here and not (found.__file__ and Path(found.__file__).read_bytes() == Path(module).read_bytes()):
            raise InputError(f'{module} cannot be imported: "{name}" is already {found}.\nRename the file.')
    if own_layers:
        for name, cls in pickle.loads(own_layers).items():
            register_unpickled(name, cls)
