"""`sparkseq inspect`."""

import json

from sparkseq.cli.terminal import describe_splits, empty_splits, show_results
from sparkseq.dataset import manifest
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.model import store
from sparkseq.report.figures import figure
from sparkseq.run import run_folder
from sparkseq.run.search_folder import SearchFolder
from sparkseq.storage import Folder
from sparkseq.tuning import trials
from sparkseq.tuning.results import BEST


def describe(path: str) -> None:
    folder = Folder.at(path)
    for kind, show in ((run_folder.FORMAT, _run), (store.FORMAT, _model), (manifest.FORMAT, _data)):
        if folder.has(kind.file):
            kind.read(folder)
            show(folder)
            return
    reason = "is not a run, a model or a prepared data set" if folder.has() else "does not exist"
    raise InputError(f"{folder} {reason}.")


def _run(folder: Folder) -> None:
    run = run_folder.RunFolder(folder.uri)
    newest = run.newest_checkpoint()
    status = "finished" if run.finished else f"unfinished, at {newest}" if newest else "not trained"
    print(f"Run {folder}: {status}")
    for attempt in run.attempts():
        if failure := attempt.get("failure"):
            print(f"  the attempt of {attempt['began']} failed: {failure.splitlines()[0]}")
    if (tuning := SearchFolder.of(run).root).has(trials.FORMAT.file):
        _search(trials.Search.load(tuning), folder)
    if run.data.has(manifest.FORMAT.file):
        print()
        _data(run.data, with_columns=not run.finished)
    if run.finished:
        print()
        _model(run.model)
        show_results(folder.read_json(run_folder.METRICS))


def _search(search: trials.Search, folder: Folder) -> None:
    print(f"  a search: {len(search.trials) - len(search.unfinished)} trial(s) have ended")
    if best := search.best:
        score = f"{search.metric} {figure(best.score(search.metric))}"
        print(f"  the best is trial {best.number}, with validation {score}. To train it: sparkseq run {folder / BEST}")


def _data(folder: Folder, with_columns: bool = True) -> None:
    print(f"Prepared data set {folder}")
    found = manifest.Manifest.load(folder)
    warnings = [f"  warning: {warning}" for warning in [*empty_splits(found), *found.warnings]]
    print("\n".join(describe_splits(found) + warnings))
    if with_columns:
        _columns(manifest.load_preprocessor(folder))


def _model(folder: Folder) -> None:
    """From the description alone, so that a model with layers of its own needs no code to be looked at."""
    description, preprocessor = store.Description.load(folder), Preprocessor.load(folder, store.FORMAT)
    config = description.model
    directions = "both directions" if config.bidirectional else "one direction"
    named = f"{config.layers} {config.cell} layer(s) of {config.hidden}, in {directions}"
    print(f"Model {folder}")
    for task in description.task:
        print(f"  {task.section}: {' '.join(filter(None, [task.type, task.target]))}, per {task.per}")
    print(f"  encoder: {json.dumps(config.encoder) if config.encoder else named}")
    _columns(preprocessor)


def _columns(preprocessor: Preprocessor) -> None:
    spec = preprocessor.spec
    if spec.events:
        grouped = f"grouped by {', '.join(spec.group_by)}" if spec.group_by else "one series"
        print(f"  events: {grouped}, ordered by {', '.join(spec.order_by)}")
    if spec.label_table:
        print(f"  labels: from a table{f', as of {spec.as_of}' if spec.as_of else ''}")
    if spec.history:
        read = "moments" if spec.history.merges else "events"
        print(f"  history: {len(preprocessor.summaries):,} summaries, and the latest {spec.history.window:,} {read}")
    if preprocessor.series:
        print(f"  series: {preprocessor.series}")
    for name, column in spec.columns(with_targets=True).items():
        learned = preprocessor.codecs[name].describe()
        ahead = ", known ahead" if column.known_ahead else ""
        print(f"  {spec.stored[name].role} {name}: {column.type} per {column.per}{ahead}, {learned}")
