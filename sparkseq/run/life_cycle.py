"""What a job may do with its output folder. This decides what gets deleted, so it is a pure function."""

from dataclasses import dataclass
from typing import Any

from sparkseq.config.schema import Config
from sparkseq.run.config_changes import config_changes, with_placement
from sparkseq.run.contents import Contents, PlainFile, PlainFolder, PreparedData, Run


@dataclass(frozen=True)
class Flags:
    overwrite: bool = False
    prepare_only: bool = False
    trust_prepared: bool = False
    """Reuse what this config prepared, whatever has become of the sources since."""
    tables_digest: str | None = None
    """Of tables in memory. A config cannot name their rows, so other rows make another run."""


@dataclass(frozen=True)
class Sources:
    """What prepared data would be made from now."""

    origin: dict[str, Any]
    source_files: str | None
    """None where it cannot be known whether they have changed."""


@dataclass(frozen=True)
class Finished:
    """Only show the results."""

    config: Config


@dataclass(frozen=True)
class Resume:
    """Go on with the run's own resolved config. Nothing is cleared."""

    config: Config
    has_weights: bool = True
    is_data_lost: bool = False
    """Then it is prepared again, and must come out as it was."""


@dataclass(frozen=True)
class Reuse:
    """Clear any earlier training, and begin a new run on the prepared data that is there."""


@dataclass(frozen=True)
class Prepare:
    """Clear any earlier training and its prepared data, and begin a new run."""


@dataclass(frozen=True)
class Refuse:
    reason: str


Decision = Finished | Resume | Reuse | Prepare | Refuse


def decide(config: Config, contents: Contents, flags: Flags, sources: Sources | None = None) -> Decision:
    """Looking at the `sources` can be slow, and only ever turns `Prepare` into `Reuse`, so they may be left out."""
    path, found = contents.path, contents.found
    if isinstance(found, PlainFile):
        return Refuse(f"output: {path} is a file.\nChoose a folder that does not exist yet.")
    if contents.sources_inside:
        key = contents.sources_inside[0]
        source = config.data.tables()[key]
        return Refuse(f"data.{key}: {source} lies where the run keeps its own files.\nChoose another output.")
    if isinstance(found, PlainFolder):
        return _in_plain_folder(path, found, flags)
    if found.later_release:
        return Refuse(found.later_release)
    if not flags.overwrite and (decision := _in_earlier_run(config, path, found, flags)):
        return decision
    if found.data and sources and _is_reusable(found.data, sources, flags):
        return Reuse()
    return Prepare()


def other_data(path: str) -> str:
    """Why a run cannot resume on prepared data that is not what it trained on."""
    return (
        f"output: the prepared data of the run in {path} is gone, and the sources now give other "
        "data, so it cannot resume.\nPut the sources back as they were, or pass --overwrite to start anew."
    )


def _in_plain_folder(path: str, folder: PlainFolder, flags: Flags) -> Decision:
    """It may be written into with leave, but nothing in it is ever replaced."""
    if (folder.taken or not folder.is_empty) and not flags.overwrite:
        return Refuse(
            f"output: {path} is not empty, and is not a run's folder.\n"
            "Choose another output, or pass --overwrite to write the run beside what is there."
        )
    if folder.taken:
        return Refuse(
            f"output: {path} is not a run's folder, and a run would replace its {folder.taken[0]}.\n"
            "Choose another output, or move that away."
        )
    return Prepare()


def _in_earlier_run(config: Config, path: str, run: Run, flags: Flags) -> Decision | None:
    """None if that run has nothing to lose, and gives way to a new one."""
    if run.damage:
        return Refuse(run.damage)
    if run.config is None:
        return None
    changes = config_changes(config, run.given, run.config)
    if not changes and flags.tables_digest not in (None, run.tables_digest):
        changes = ["it was trained on other rows"]
    if not changes:
        return _in_same_run(with_placement(run.config, config), path, run, flags)
    if run.is_finished or run.has_model or run.has_checkpoint:
        return Refuse(
            f"output: {path} holds {'the results of ' if run.is_finished else ''}another run "
            f"({'; '.join(changes[:3])}).\nChoose another output, or pass --overwrite to replace that run."
        )
    return None


def _in_same_run(resolved: Config, path: str, run: Run, flags: Flags) -> Decision | None:
    if run.is_finished and not flags.prepare_only:
        return Finished(resolved)
    if not (run.is_finished or run.has_checkpoint):
        return Resume(resolved, has_weights=False) if run.data else None
    if run.data is None:
        return Resume(resolved, is_data_lost=True)
    if run.trained_on not in (None, run.data.digest):
        return Refuse(other_data(path))
    return Resume(resolved)


def _is_reusable(data: PreparedData, sources: Sources, flags: Flags) -> bool:
    if data.origin != sources.origin:
        return False
    return flags.trust_prepared or (sources.source_files is not None and sources.source_files == data.source_files)
