"""The module through which MLflow opens a logged model. Each model carries a copy of this file.

It uses the installed sparkseq, so that loading a model never changes which release a program runs. Where none is
installed, as in an environment that MLflow builds, it unpacks the release that came with the model.
"""

import atexit
import shutil
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

ARCHIVE = "sparkseq.zip"


def _load_pyfunc(data_path: str) -> object:
    if find_spec("sparkseq") is None:
        folder = tempfile.mkdtemp(prefix="sparkseq-code-")  # The compiled kernel cannot be loaded from an archive.
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        with zipfile.ZipFile(Path(data_path, ARCHIVE)) as archive:
            archive.extractall(folder)
        sys.path.append(folder)

    from sparkseq.tracking.pyfunc import PyfuncModel

    return PyfuncModel(data_path)
