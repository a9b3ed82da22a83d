"""`sparkseq init`."""

import itertools
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

from sparkseq.autoconfig.guess import Hints, flattened, guess
from sparkseq.config.files import from_yaml, read_source
from sparkseq.credentials import public
from sparkseq.errors import InputError
from sparkseq.examples.binding import Schema, bind
from sparkseq.spark.frames import first_rows
from sparkseq.spark.io import sources
from sparkseq.spark.io.listing import check_exists
from sparkseq.spark.session import get_session


def write_config(table: str, hints: Hints, file: Path, overwrite: bool, verbose: bool) -> None:
    """The config goes to the standard output too, and nothing else does."""
    source = read_source(table, "DATA")
    spark = partial(get_session, verbose=verbose)
    check_exists(spark, source, "DATA")
    if file.is_dir() or file.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--config: {file} is not the name of a YAML file.\nChoose one that ends in .yaml.")
    if file.exists() and file.stat().st_size and not overwrite:
        raise InputError(f"{file} already exists.\nName another with --config, or pass --overwrite.")

    print("Starting Spark, and reading the table.", file=sys.stderr)
    names = {hints.target: "--target"} | dict.fromkeys(hints.group_by, "--group-by")
    names |= dict.fromkeys(hints.order_by, "--order-by")
    opened = sources.read_unknown(spark(), source, names, "DATA")
    sample, is_whole = first_rows(opened.frame, "DATA")
    sample = flattened(sample)
    heading = [
        f"Guessed from {'all' if is_whole else 'the first'} {len(sample):,} rows of the table.",
        "Check that each input will be known at the time of predicting.",
    ]
    as_given = source.model_dump(exclude_defaults=True) if table.startswith("{") else table
    output = "runs/" + (re.sub(r"\W+", "_", hints.target).strip("_") or "first")
    draft = guess(sample, hints, is_whole)
    text = draft.text(heading, public(as_given), output)
    config = from_yaml(text.encode(), str(file))
    bind(config.spec(), Schema(sample.schema, str(source)), with_targets=True)

    print(text, end="", flush=True)
    for warning in [*opened.warnings, *draft.data_warnings]:
        print(f"warning: {warning}", file=sys.stderr)
    if file.exists() and file.read_bytes() not in (b"", text.encode()):
        print(f"\nThe config that was there is now {_set_aside(file)}.", file=sys.stderr)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    print(f"\nThis is now {file}. To train it: sparkseq run {shlex.quote(str(file))}", file=sys.stderr)


def _set_aside(file: Path) -> Path:
    """A config is there to be edited, so it may be hours of work."""
    names = (file.with_name(f"{file.name}.{number}") for number in itertools.count(1))
    return Path(shutil.copy(file, next(name for name in names if not name.exists())))
