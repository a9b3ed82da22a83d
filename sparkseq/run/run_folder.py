"""A run's folder: the names of its files, reading what it holds, and clearing it."""

import json
import re
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparkseq import ownership
from sparkseq.config.files import from_yaml, to_yaml
from sparkseq.config.schema import Config
from sparkseq.dataset import manifest, preprocessor
from sparkseq.dataset.drift import reference
from sparkseq.errors import InputError
from sparkseq.formats import Format, checksum
from sparkseq.model import store
from sparkseq.run import lease
from sparkseq.run.contents import Contents, PlainFile, PlainFolder, PreparedData, Run
from sparkseq.storage import DRAFT, Folder

FORMAT = Format("run", "run.json", version=1)

CONFIG, METRICS, HISTORY, PROGRESS = "config.yaml", "metrics.json", "history.jsonl", "progress.json"
ATTEMPTS, REPORT, TENSORBOARD = "attempts.json", "report.html", "tensorboard"
CHECKPOINT_NAME = re.compile(r"step-\d+-epoch-\d+(-(?P<checksum>[0-9a-f]+))?\.safetensors")
MODEL_FILES = ownership.named(store.FORMAT.file, store.WEIGHTS, preprocessor.FILE, reference.FORMAT.file)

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

    def identity(self) -> str:
        """It stays as the run resumes or its folder moves, and is new for a run that replaces it."""
        begun = FORMAT.read(self.root)
        if "id" in begun:
            return begun["id"]
        launched = [attempt["began"] for attempt in self.attempts()[:1]]  # An earlier release began it.
        return checksum(json.dumps([begun, launched]).encode())[:32]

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

    def prepared_data(self) -> PreparedData | None:
        with suppress(InputError):
            found = manifest.Manifest.load(self.data)
            return PreparedData(found.origin, found.source_files, found.digest(manifest.load_preprocessor(self.data)))
        return None

    def contents(self, config: Config) -> Contents:
        """All that the life cycle needs to know, for a job of this config."""
        if self.root.info().is_file:
            return Contents(str(self.root), PlainFile())
        sources_inside = tuple(
            key
            for key, source in config.data.tables().items()
            if source.path and any((self.root / name).holds(Folder(source.path)) for name in _OWN)
        )
        return Contents(str(self.root), self._run() if is_run(self.root) else self._plain_folder(), sources_inside)

    def _plain_folder(self) -> PlainFolder:
        taken = [name for name in (FORMAT.file, *_OWN) if self.root.has(name)]
        if lease.is_foreign(self.root):
            taken.append(lease.FILE)
        return PlainFolder(all(map(_comes_before_the_claim, self.root.names())), tuple(taken))

    def _run(self) -> Run:
        try:
            for kind, folder in ((FORMAT, self.root), (manifest.FORMAT, self.data), (store.FORMAT, self.model)):
                kind.check_not_newer(folder)
        except InputError as error:
            return Run(later_release=str(error))
        attempts = self.attempts()
        run = Run(
            data=self.prepared_data(),
            trained_on=attempts[-1]["data"] if attempts else None,
            has_checkpoint=bool(self.newest_checkpoint()),
            has_model=self.model.has(store.WEIGHTS),
            is_finished=self.finished,
        )
        try:
            begun = FORMAT.read(self.root)
            config = self.config() if self.root.has(CONFIG) else None
        except InputError as error:
            return replace(run, damage=str(error))
        return replace(
            run,
            given=begun["given"],
            config=config,
            tables_digest=begun.get("tables"),
            has_robust_fit=bool(begun.get("robust_fit")),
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

    def begin(self, config: Config, tables_digest: str | None = None) -> None:
        """Clear away an earlier run's training. Its prepared data stays, since it may be of use."""
        self.clear_training()
        begun = {"id": uuid.uuid4().hex, "given": config.stored(exclude_unset=True), "robust_fit": True}
        if tables_digest:
            begun["tables"] = tables_digest
        FORMAT.write(self.root, begun)

    def clear_training(self) -> None:
        self.root.remove(METRICS)
        for name, files in _FOLDERS.items():
            ownership.sweep(self.root / name, files)
        for name in _FILES:
            self.root.remove(name)


def is_run(folder: Folder) -> bool:
    """Other programs write a run.json too."""
    if not folder.info(FORMAT.file).is_file:
        return False
    return b"".join(folder.read(FORMAT.file).split()).startswith(b'{"format":"run","version":')


def _comes_before_the_claim(name: str) -> bool:
    draft = DRAFT.fullmatch(name)
    is_own_draft = draft is not None and draft["name"] in (lease.FILE, FORMAT.file)
    return name == lease.FILE or is_own_draft or bool(ownership.SCRATCH.fullmatch(name))
