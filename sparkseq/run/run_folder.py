"""What a run's folder holds, and the rules that keep one run from overwriting another."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparkseq import ownership
from sparkseq.config.files import from_yaml, to_yaml
from sparkseq.config.schema import Config
from sparkseq.dataset import manifest, preprocessor
from sparkseq.errors import InputError
from sparkseq.formats import Format
from sparkseq.model import store
from sparkseq.run import lease
from sparkseq.storage import DRAFT, Folder

FORMAT = Format("run", "run.json", version=1)

CONFIG, METRICS, HISTORY, PROGRESS = "config.yaml", "metrics.json", "history.jsonl", "progress.json"
ATTEMPTS, REPORT, TENSORBOARD = "attempts.json", "report.html", "tensorboard"
CHECKPOINT_NAME = re.compile(r"step-\d+-epoch-\d+(-(?P<checksum>[0-9a-f]+))?\.safetensors")
MODEL_FILES = ownership.named(store.FORMAT.file, store.WEIGHTS, preprocessor.FILE)

_FILES = (METRICS, REPORT, HISTORY, PROGRESS, ATTEMPTS, CONFIG)
"""Of the training, at the top of the folder. The first marks the run finished."""
_FOLDERS = {
    TENSORBOARD: re.compile(r"events\.out\.tfevents\.\d{10}\.sparkseq"),
    "model": MODEL_FILES,
    "checkpoints": CHECKPOINT_NAME,
    "logs": re.compile(r"attempt-\d+-rank-\d+\.log"),
}
"""Of the training, each with the names of its files. Any other file in them is the user's."""
_OWN = ("data", *_FILES, *(name for name in _FOLDERS if name != "logs"))
"""What a run takes for itself. Many users have a `logs` already, which a run only adds to."""
_PLACEMENT = {"workers", "backend", "device", "retries", "timeout_seconds", "checkpoint_steps", "checkpoint_seconds"}
"""The keys of `train` that say where and how safely it runs, and not what it learns."""


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.root = Folder.at(path)
        self.data, self.model = self.root / "data", self.root / "model"
        self.checkpoints, self.report = self.root / "checkpoints", self.root / REPORT
        self.logs = self.root / "logs"

    @property
    def finished(self) -> bool:
        with suppress(FileNotFoundError, InputError):  # On HDFS, a crash can leave it half written.
            return bool(self.root.read_json(METRICS))
        return False

    def newest_checkpoint(self) -> str | None:
        return max(filter(CHECKPOINT_NAME.fullmatch, self.checkpoints.names()), default=None)

    def attempts(self) -> list[dict[str, Any]]:
        """One for each time that training was launched."""
        with suppress(FileNotFoundError, InputError):
            return self.root.read_json(ATTEMPTS)
        return []

    def history(self) -> list[dict[str, Any]]:
        """As of the latest checkpoint."""
        with suppress(FileNotFoundError, ValueError):
            return list(map(json.loads, self.root.read(HISTORY).splitlines()))
        return []

    def config(self) -> Config:
        """With every value resolved."""
        return from_yaml(self.root.read(CONFIG), f"{self.root}/{CONFIG}")

    def save_config(self, resolved: Config) -> None:
        content = to_yaml(resolved)
        if not self.root.has(CONFIG) or self.root.read(CONFIG) != content:
            self.root.write(CONFIG, content)

    def continued_by(self, config: Config, overwrite: bool) -> Config | None:
        """The resolved config, if `config` continues the run that is here, or None if it may begin a new one.

        Changes nothing, and raises if a new run would destroy something without leave.
        """
        if self.root.info().is_file:
            raise InputError(f"output: {self.root} is a file.\nChoose a folder that does not exist yet.")
        for split, source in config.data.tables().items():
            if source.path and any((self.root / name).holds(Folder(source.path)) for name in _OWN):
                raise InputError(
                    f"data.{split}: {source} lies where the run keeps its own files.\nChoose another output."
                )
        if not is_run(self.root):
            self._check_vacant(overwrite)
            return None
        for kind, folder in ((FORMAT, self.root), (manifest.FORMAT, self.data), (store.FORMAT, self.model)):
            kind.check_not_newer(folder)
        if overwrite:
            return None
        given = FORMAT.read(self.root)["given"]
        if not self.root.has(CONFIG):
            return None
        resolved = self.config()
        if not (changes := _changes(config, given, resolved)):
            placement = config.train.model_dump(include=_PLACEMENT)
            update = {"train": resolved.train.model_copy(update=placement), "output": config.output}
            return resolved.model_copy(update=update)
        if self.finished or self.model.has(store.WEIGHTS) or self.newest_checkpoint():
            raise InputError(
                f"output: {self.root} holds {'the results of ' if self.finished else ''}another run "
                f"({'; '.join(changes[:3])}).\nChoose another output, or pass --overwrite to replace that run."
            )
        return None

    def _check_vacant(self, overwrite: bool) -> None:
        """A folder that is not a run's may be written into with leave, but nothing in it is ever replaced."""
        taken = [name for name in (FORMAT.file, *_OWN) if self.root.has(name)]
        if lease.is_foreign(self.root):
            taken.append(lease.FILE)
        if (taken or not all(map(_comes_before_the_claim, self.root.names()))) and not overwrite:
            raise InputError(
                f"output: {self.root} is not empty, and is not a run's folder.\n"
                "Choose another output, or pass --overwrite to write the run beside what is there."
            )
        if taken:
            raise InputError(
                f"output: {self.root} is not a run's folder, and a run would replace its {taken[0]}.\n"
                "Choose another output, or move that away."
            )

    def claim(self) -> None:
        """Mark the folder as a run's."""
        if not self.root.has(FORMAT.file):
            FORMAT.write(self.root, {"given": {}})

    def tidy(self) -> None:
        """Remove what an attempt that was killed left half done."""
        if is_run(self.root):
            ownership.sweep_scratch(self.root)
            ownership.sweep_drafts(self.root, ownership.named(FORMAT.file, *_FILES))
            for name, files in _FOLDERS.items():
                ownership.sweep_drafts(self.root / name, files)

    def begin(self, config: Config) -> None:
        """Clear away an earlier run's training. Its prepared data stays, since it may be of use."""
        self.root.remove(METRICS)
        for name, files in _FOLDERS.items():
            ownership.sweep(self.root / name, files)
        for name in _FILES:
            self.root.remove(name)
        FORMAT.write(self.root, {"given": config.stored(exclude_unset=True), "robust_fit": True})

    @property
    def has_robust_fit(self) -> bool:
        """False for a run that began with plain scales, and with the counts of any model that it started from."""
        return bool(FORMAT.read(self.root).get("robust_fit"))


def is_run(folder: Folder) -> bool:
    """Other programs write a run.json too."""
    if not folder.info(FORMAT.file).is_file:
        return False
    return b"".join(folder.read(FORMAT.file).split()).startswith(b'{"format":"run","version":')


def _comes_before_the_claim(name: str) -> bool:
    draft = DRAFT.fullmatch(name)
    is_own_draft = draft is not None and draft["name"] in (lease.FILE, FORMAT.file)
    return name == lease.FILE or is_own_draft or bool(ownership.SCRATCH.fullmatch(name))


def _changes(config: Config, given_then: dict[str, Any], resolved: Config) -> list[str]:
    """How `config` differs from a run's, in the keys that either spelled out.

    Keys that neither gave are left out, so a run resumes with its own values after a default has changed.
    """
    before, asked_before = dict(_leaves(resolved.stored())), dict(_leaves(given_then))
    now = dict(_leaves(config.stored()))
    asked_now = dict(_leaves(config.stored(exclude_unset=True)))
    free = {"output"} | {f"train.{key}" for key in _PLACEMENT}
    return [
        f"{key} was {before.get(key)}, and is now {now.get(key)}"
        for key in asked_before | asked_now
        if key not in free and now.get(key) not in (before.get(key), asked_before.get(key, before.get(key)))
    ]


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
