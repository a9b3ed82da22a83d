"""The files of a logged model: the weights, and the code that opens them.

sparkseq is not on PyPI, so a requirement of that name would install a stranger's package. The model carries a copy
instead. It is one archive, since MLflow sends each file in a request of its own.
"""

import zipfile
from collections.abc import Iterator
from importlib import import_module, metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path

from sparkseq.columns.subwords import Subwords
from sparkseq.model import store, user_modules
from sparkseq.model.network import Network
from sparkseq.run.run_folder import MODEL_FILES
from sparkseq.storage import Folder
from sparkseq.tracking import loader, pyfunc
from sparkseq.tracking.record import ModelFiles
from sparkseq.tracking.signature import signature_of

_REQUIREMENTS = ("numpy", "pandas", "pyarrow", "pydantic", "pyyaml", "safetensors", "torch")
"""All that predicting imports. MLflow adds itself."""
_LOADER_MODULE = "sparkseq_mlflow_loader"


def write_model_files(model: Folder, modules: list[str], staging: Path) -> ModelFiles:
    """`modules` register the user's own layers. Those that are files go with the model."""
    data = Folder.at(staging / "sparkseq")
    for name in filter(MODEL_FILES.fullmatch, model.names()):
        (data / "model").write(name, model.read(name))
    pyfunc.FORMAT.write(data, {"modules": list(map(user_modules.name_of, modules))})

    package = resources.files("sparkseq")
    with zipfile.ZipFile(Path(data.uri, loader.ARCHIVE), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, file in _files(package, "sparkseq"):
            archive.writestr(name, file.read_bytes())
    loader_file = staging / f"{_LOADER_MODULE}.py"
    loader_file.write_bytes((package / "tracking" / "loader.py").read_bytes())

    own_files = [import_module(user_modules.name_of(own)).__file__ for own in modules if user_modules.is_file(own)]
    network = store.load_network(data / "model")
    return ModelFiles(
        loader_module=_LOADER_MODULE,
        data_path=data.uri,
        code_paths=list(map(str, [loader_file, *own_files])),
        pip_requirements=_requirements(network),
        signature=signature_of(network),
    )


def _files(folder: Traversable, path: str) -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        if entry.is_file():
            yield f"{path}/{entry.name}", entry
        elif entry.name != "__pycache__":
            yield from _files(entry, f"{path}/{entry.name}")


def _requirements(network: Network) -> list[str]:
    """At the versions that trained it, without a build's label such as `+cpu`, which PyPI does not have."""
    names = list(_REQUIREMENTS)
    if any(isinstance(column, Subwords) for column in network.preprocessor.spec.inputs.values()):
        names.append("tokenizers")
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]
