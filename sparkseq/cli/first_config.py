"""`sparkseq init`."""

import re
import shlex
import sys
from pathlib import Path

from sparkseq.config.files import from_yaml, read_source
from sparkseq.credentials import public
from sparkseq.dataset.binding import Schema, bind
from sparkseq.draft.guess import Wishes, guess
from sparkseq.errors import InputError
from sparkseq.spark import sources
from sparkseq.spark.frames import first_rows
from sparkseq.spark.session import get_session


def write_config(table: str, wishes: Wishes, file: Path, overwrite: bool, verbose: bool) -> None:
    """The config goes to the standard output too, and nothing else does."""
    source = read_source(table, "DATA")
    sources.check_exists(source, "DATA")
    if file.is_dir() or file.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--config: {file} is not the name of a YAML file.\nChoose one that ends in .yaml.")
    if file.exists() and file.stat().st_size and not overwrite:
        raise InputError(f"{file} already exists.\nName another with --config, or pass --overwrite.")

    print("Starting Spark, and reading the table.", file=sys.stderr)
    names = {wishes.target: "--target"} | dict.fromkeys(wishes.group_by, "--group-by")
    names |= dict.fromkeys(wishes.order_by, "--order-by")
    sample, is_whole = first_rows(sources.read_unknown(get_session(verbose=verbose), source, names, "DATA"), "DATA")
    heading = [
        f"Guessed from {'all' if is_whole else 'the first'} {len(sample):,} rows of the table.",
        "Check that each input will be known at the time of predicting.",
    ]
    as_given = source.model_dump(exclude_defaults=True) if table.startswith("{") else table
    output = "runs/" + (re.sub(r"\W+", "_", wishes.target).strip("_") or "first")
    text = guess(sample, wishes, is_whole).text(heading, public(as_given), output)
    config = from_yaml(text.encode(), str(file))
    bind(config.recipe(), Schema(sample.schema, str(source)), labelled=True)

    print(text, end="", flush=True)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    print(f"\nThis is now {file}. To train it: sparkseq run {shlex.quote(str(file))}", file=sys.stderr)
