"""Saving a stage. Spark ML's own `overwrite` would delete whatever is at the path, and before the new is written."""

import json
import re
from pathlib import Path

from pyspark.ml.util import MLWriter

from sparkseq import ownership
from sparkseq.errors import InputError
from sparkseq.files.predictions import DONE, SPARK_PART
from sparkseq.run.run_folder import METRICS, MODEL_FILES
from sparkseq.spark.failures import translated
from sparkseq.spark.io import hadoop
from sparkseq.spark.ml.params import FORMAT
from sparkseq.storage import Folder

_METADATA = FORMAT.file


class StageWriter(MLWriter):
    def save(self, path: str | Path) -> None:
        spelled = hadoop.qualified(self.sparkSession, path)
        with translated("save"):
            folder = hadoop.reach(self.sparkSession, spelled, {})
        old = _own_files(folder)
        if old and not self.shouldOverwrite:
            raise InputError(f"{folder} already holds a saved stage.\nUse write().overwrite().save(path).")
        with ownership.scratch(folder) as staged:
            self.write_to(staged, f"{spelled}/{staged.name}")
            ownership.swap(folder, old, staged, last=f"{_METADATA}/{DONE}")
        (folder / "model").remove("")  # If an Estimator has replaced a model, and nothing else is in it.

    def write_to(self, folder: Folder, path: str) -> None:
        """`path` is the folder as Spark spells it."""
        raise NotImplementedError


def _own_files(folder: Folder) -> list[str]:
    """Of a stage that is saved here. Raises if saving would replace anything else."""
    if folder.info().is_file:
        raise InputError(f"{folder} is a file.\nSave the stage to a folder.")
    names = [] if folder.info(_METADATA).is_file else (folder / _METADATA).names()
    parts = [name for name in names if SPARK_PART.fullmatch(name)]
    saved = _class_of(folder / _METADATA, parts)
    own = [f"{_METADATA}/{name}" for name in names if name.removeprefix(".").removesuffix(".crc") in (*parts, DONE)]
    if saved == "sparkseq.SequenceModel":
        own += [METRICS, *(f"model/{name}" for name in (folder / "model").names() if MODEL_FILES.fullmatch(name))]
    taken = [name for name in (METRICS, "model") if folder.has(name) and saved != "sparkseq.SequenceModel"]
    if folder.has(_METADATA) and not saved:
        taken.append(_METADATA)
    taken += [path for name in names if (path := f"{_METADATA}/{name}") not in own]
    if taken:
        raise InputError(
            f"{folder}/{taken[0]} is not part of a saved sparkseq stage, and saving could replace it.\n"
            "Choose another path, or move that away."
        )
    beside = (re.sub(r"[^/]+$", r".\g<0>.crc", name) for name in own)  # Hadoop's checksums on a local disk.
    return list({*own, *filter(folder.has, beside)})


def _class_of(metadata: Folder, parts: list[str]) -> str | None:
    try:
        (document,) = (json.loads(content) for content in map(metadata.read, parts) if content)
        stamp, name = document["sparkseq"], document["class"]
    except (ValueError, KeyError, TypeError):
        return None
    FORMAT.check(stamp, str(metadata))
    return str(name)
