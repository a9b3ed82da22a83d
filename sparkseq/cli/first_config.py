"""`sparkseq init`."""

import itertools
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from sparkseq.autoconfig.forecast_job import guess_forecast
from sparkseq.autoconfig.guess import Hints, flattened, guess
from sparkseq.autoconfig.label_job import Sample, guess_with_labels
from sparkseq.config.data import Source, as_given
from sparkseq.config.files import from_yaml, read_source
from sparkseq.config.schema import Config
from sparkseq.credentials import public
from sparkseq.errors import InputError
from sparkseq.examples.binding import Schema, bind
from sparkseq.examples.placement import placed
from sparkseq.spark.frames import first_rows
from sparkseq.spark.io import sources
from sparkseq.spark.io.listing import check_exists
from sparkseq.spark.session import get_session


def write_config(table: str, labels: str | None, hints: Hints, file: Path, overwrite: bool, verbose: bool) -> None:
    """The config goes to the standard output too, and nothing else does."""
    source = read_source(table, "DATA")
    label_source = read_source(labels, "--labels") if labels else None
    if hints.as_of and not labels:
        raise InputError("--as-of: it names a column of a label table.\nGive that table with --labels.")
    if hints.task == "forecast" and not hints.horizon:
        raise InputError("--task: forecast needs to know how many periods to forecast.\nGive that with --horizon.")
    if hints.horizon and (labels or hints.task not in (None, "forecast")):
        raise InputError("--horizon: it makes the task a forecast.\nLeave out --task and --labels.")
    spark = partial(get_session, verbose=verbose)
    check_exists(spark, source, "DATA")
    if label_source:
        check_exists(spark, label_source, "--labels")
    if file.is_dir() or file.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--config: {file} is not the name of a YAML file.\nChoose one that ends in .yaml.")
    if file.exists() and file.stat().st_size and not overwrite:
        raise InputError(f"{file} already exists.\nName another with --config, or pass --overwrite.")

    print(f"Starting Spark, and reading the {'tables' if labels else 'table'}.", file=sys.stderr)
    target, keys = {hints.target: "--target"}, dict.fromkeys(hints.group_by, "--group-by")
    names = ({} if labels else target) | keys | dict.fromkeys(hints.order_by, "--order-by")
    sample, warnings = _read(source, names, "DATA", verbose)
    label_sample = None
    if labels and label_source:
        names = target | keys | ({hints.as_of: "--as-of"} if hints.as_of else {})
        in_labels = {name: f"{option}, a column of --labels" for name, option in names.items()}
        label_sample, label_warnings = _read(label_source, in_labels, "--labels", verbose)
        warnings = [*warnings, *label_warnings]
        draft = guess_with_labels(sample, label_sample, hints, _as_given(labels, label_source))
        origin = f"{_extent(sample)} events and {_extent(label_sample)} label rows"
    else:
        guess_job = guess_forecast if hints.horizon else guess
        draft = guess_job(sample.rows, hints, sample.is_whole)
        origin = f"{_extent(sample)} rows of the table"
    heading = [f"Guessed from {origin}.", "Check that each input will be known at the time of predicting."]
    output = "runs/" + (re.sub(r"\W+", "_", hints.target).strip("_") or "first")
    text = draft.text(heading, _as_given(table, source), output)
    checked_config(text, str(file), sample.rows.schema, label_sample.rows.schema if label_sample else None)

    print(text, end="", flush=True)
    for warning in [*warnings, *draft.data_warnings]:
        print(f"warning: {warning}", file=sys.stderr)
    if file.exists() and file.read_bytes() not in (b"", text.encode()):
        print(f"\nThe config that was there is now {_set_aside(file)}.", file=sys.stderr)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    print(f"\nThis is now {file}. To train it: sparkseq run {shlex.quote(str(file))}", file=sys.stderr)


def checked_config(text: str, name: str, events: pa.Schema, labels: pa.Schema | None) -> Config:
    """The config, once it is known to fit the tables' columns."""
    config = from_yaml(text.encode(), name)
    label_schema = Schema(labels, str(config.data.labels.source)) if labels and config.data.labels else None
    spec = placed(config.spec(), labels.names, lambda: events.names) if labels else config.spec()
    bind(spec, Schema(events, str(config.data.train)), True, label_schema, config.data.cutoffs())
    return config


def _read(source: Source, names: dict[str, str], key: str, verbose: bool) -> tuple[Sample, Sequence[str]]:
    """With the warnings about the source."""
    opened = sources.read_unknown(get_session(verbose=verbose), source, names, key)
    rows, is_whole = first_rows(opened.frame, key)
    return Sample(flattened(rows), is_whole), opened.warnings


def _extent(sample: Sample) -> str:
    return f"{'all' if sample.is_whole else 'the first'} {len(sample.rows):,}"


def _as_given(text: str, source: Source) -> Any:
    if not text.startswith("{"):
        return public(text)
    path = {"path": as_given(source.path)} if source.path else {}
    return public(source.model_dump(exclude_defaults=True) | path)


def _set_aside(file: Path) -> Path:
    """A config is there to be edited, so it may be hours of work."""
    names = (file.with_name(f"{file.name}.{number}") for number in itertools.count(1))
    return Path(shutil.copy(file, next(name for name in names if not name.exists())))
