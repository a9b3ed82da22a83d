"""`sparkseq inspect`, of several runs."""

from typing import Any

from sparkseq.cli.terminal import show_table
from sparkseq.config.overrides import spelled_value
from sparkseq.errors import InputError
from sparkseq.report.figures import figure, score_table
from sparkseq.run import run_folder
from sparkseq.run.config_changes import leaves
from sparkseq.run.run_folder import RunFolder

_MODEL_KEYS = ("data.summaries", "data.merge_moments", "data.labels_together")
"""The keys of `data` that leave the scored rows as they are."""


def compare(paths: list[str]) -> None:
    """A column for each run: its scores, its cost, and the keys in which the resolved configs differ."""
    runs = list(map(_trained_run, paths))
    metrics: list[dict[str, Any]] = [run.root.read_json(run_folder.METRICS) if run.finished else {} for run in runs]
    configs = [dict(leaves(run.config().stored())) for run in runs]
    names = [run.root.name for run in runs]
    rows = [["", *(names if len(set(names)) == len(runs) else [str(run.root) for run in runs])]]
    rows += _scores("validation", metrics) + _scores("test", metrics) + _costs(metrics)
    differences = _differences(configs)
    show_table(rows + ([[""] * len(rows[0]), *differences] if differences else []))

    if not differences:
        print("\nTheir configs are the same.")
    is_other_data = any(key.startswith("data.") and key not in _MODEL_KEYS for key, *_ in differences)
    if is_other_data or _rows_differ(runs, metrics):
        print("\nTheir data differs, so the scores may be of other rows. `sparkseq evaluate` scores each on one table.")


def _trained_run(path: str) -> RunFolder:
    run = RunFolder(path)
    run_folder.FORMAT.read(run.root)
    if not run.root.has(run_folder.CONFIG):
        raise InputError(f"{run.root} has not begun to train, so there is nothing to compare.\nInspect it alone.")
    return run


def _scores(split: str, metrics: list[dict[str, Any]]) -> list[list[str]]:
    scores = [own.get(split, {}) for own in metrics]
    names = dict.fromkeys(row[0] for own in scores if own for row in score_table({split: own})[1:])
    return [[f"{split} {name}", *(figure(own.get(name)) for own in scores)] for name in names]


def _costs(metrics: list[dict[str, Any]]) -> list[list[str]]:
    trainings = [own.get("training") for own in metrics]
    return [
        ["epoch kept", *(f"{own['best_epoch']} of {own['epochs']}" if own else "unfinished" for own in trainings)],
        ["training seconds", *(f"{own['seconds']:,.1f}" if own else "-" for own in trainings)],
    ]


def _differences(configs: list[dict[str, Any]]) -> list[list[str]]:
    keys = dict.fromkeys(key for config in configs for key in config if key != "output")
    return [
        [key, *(spelled_value(config[key]) if key in config else "-" for config in configs)]
        for key in keys
        if any(config.get(key) != configs[0].get(key) for config in configs)
    ]


def _rows_differ(runs: list[RunFolder], metrics: list[dict[str, Any]]) -> bool:
    """A source may have changed under the same path."""
    files = {data.source_files for run in runs if (data := run.prepared_data()) and data.source_files}
    counts = [{name: split["read"] for name, split in own["data"].items()} for own in metrics if own]
    return len(files) > 1 or any(own != counts[0] for own in counts)
