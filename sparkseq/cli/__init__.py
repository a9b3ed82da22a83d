"""The `sparkseq` command."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

from sparkseq.cli.commands import app
from sparkseq.credentials import scrubbed
from sparkseq.errors import InputError, SparkseqError


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit: 0 when done, 2 for a mistake in the config or the data, 130 on Ctrl-C, else 1."""
    atexit.register(gc.freeze)  # Or Python spends its last half second on collecting torch's objects.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the locale cannot spell must not end a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(args=arguments, prog_name="sparkseq")
    except (SparkseqError, OSError) as error:
        print("error: " + scrubbed(str(error)).replace("\n", "\n       "), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
