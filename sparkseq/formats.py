"""The versioned JSON that describes a stored folder, and vouches for its files."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sparkseq.errors import InputError
from sparkseq.storage import Folder


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class Format:
    """A kind of stored folder. Its JSON file names the format and the version, and is written last."""

    name: str
    file: str
    version: int
    """The newest. This release reads all the earlier ones too."""

    def write(
        self,
        folder: Folder,
        content: dict[str, Any],
        files: Mapping[str, bytes] | None = None,
        version: int | None = None,
    ) -> None:
        """`files` go first, and their checksums into the JSON. `version` may be an earlier one that it all fits."""
        for name, data in (files or {}).items():
            folder.write(name, data)
        sums = {"sha256": {name: checksum(data) for name, data in files.items()}} if files else {}
        folder.write_json(self.file, self.stamp(content, version) | sums)

    def read_file(self, folder: Folder, name: str) -> bytes:
        """One of the files that `write` was given."""
        content, sums = folder.read(name), folder.read_json(self.file).get("sha256", {})
        if not isinstance(sums, dict):
            raise InputError(f"{folder}/{self.file} is damaged: its sha256 is not a checksum for each file.")
        if sums.get(name, checksum(content)) != checksum(content):
            raise InputError(f"{folder}/{name} is damaged: it fails its checksum in {self.file}.")
        return content

    def read(self, folder: Folder) -> dict[str, Any]:
        if not folder.has(self.file):
            reason = f"it has no {self.file}" if folder.has() else "it does not exist"
            raise InputError(f"{folder} is not a {self.name}: {reason}.")
        return self.check(folder.read_json(self.file), f"{folder}/{self.file}")

    def check_not_newer(self, folder: Folder) -> None:
        """What a later release stored is neither absent nor damaged, and only that release knows its files."""
        try:
            stamped = folder.read_json(self.file)
        except (FileNotFoundError, NotADirectoryError, InputError):
            return
        if isinstance(stamped, dict) and stamped.get("format") == self.name:
            self.check(stamped, f"{folder}/{self.file}")

    def stamp(self, content: dict[str, Any], version: int | None = None) -> dict[str, Any]:
        return {"format": self.name, "version": version or self.version} | content

    def check(self, stamped: Any, where: str) -> dict[str, Any]:
        """The content of a stamped document, if this release can read it."""
        if not isinstance(stamped, dict) or stamped.get("format") != self.name:
            raise InputError(f"{where} does not describe a {self.name}.")
        if stamped.get("version") not in range(1, self.version + 1):
            raise InputError(
                f"{where} has format version {stamped.get('version')}, and this release reads up to version "
                f"{self.version}.\nUpgrade sparkseq to open it."
            )
        return {key: value for key, value in stamped.items() if key not in ("format", "version", "sha256")}
