"""Errors across Spark: one raised in a task reaches the user as itself, never as a Java trace."""

import base64
import json
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException
from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkseq.credentials import scrubbed
from sparkseq.errors import InputError, SparkseqError, TransientError, from_report, to_report

_MARKER = "sparkseq-report:"
_REFUSAL = "<sparkseq-refusal>", "</sparkseq-refusal>"
_RAISED = r"(?:\[USER_RAISED_EXCEPTION\]|RuntimeException:)"
"""Before the text of `raise_error`, in Spark 4 and in 3.5."""
_JVM_GONE = "Spark's driver process has gone.\nRun the command again to resume."

_BAD_DATA = {
    "MALFORMED_CSV_RECORD": "A row has more or fewer fields than the header. Mend the row, or set `sep` or "
    "`quote` in the source's options.",
    "MALFORMED_RECORD_IN_PARSING": "Mend that row. JSON must have one whole object on each line.",
    "INVALID_JSON_RECORD_TYPE": "JSON must have one whole object on each line.",
    "FAILED_READ_FILE.FILE_NOT_EXIST": "Every executor must see it under that path, and it must stay while it is read.",
    "FAILED_READ_FILE": "Check that the file is whole, and of the format that its extension or `format` says.",
    "CANNOT_READ_FILE_FOOTER": "Check that the file is whole, and of the format that its extension says.",
    "CAST_INVALID_INPUT": "Mend the query.",
    "CANNOT_PARSE_TIMESTAMP": "Mend the query.",
    "DIVIDE_BY_ZERO": "Mend the query.",
}
_UNNAMED = {
    r"Malformed records are detected in schema inference.*": "MALFORMED_RECORD_IN_PARSING",
    r"Encountered error while reading file \S+|Parquet column cannot be converted in file .*": "FAILED_READ_FILE",
    r"(?<=FileNotFoundException: ).*(?=\s+It is possible the underlying)": "FAILED_READ_FILE.FILE_NOT_EXIST",
}
"""What Spark 3.5 says, with no name, for some of those."""
_ENVIRONMENT = "Give every executor the driver's Python environment, and name its Python in PYSPARK_PYTHON."
_BAD_SET_UP = {
    r"ModuleNotFoundError: No module named '[\w.]+'": _ENVIRONMENT,
    r"Python in worker has different version.*": _ENVIRONMENT,
    r'Cannot run program "[^"]*"': _ENVIRONMENT,
    r'No FileSystem for scheme "\w+"|Class [\w.]+FileSystem not found': "Spark reads sources and writes predictions "
    "through Hadoop. Add that store's connector (for s3a://, hadoop-aws) with --packages.",
}
_LOST = re.compile(
    r"ExecutorLostFailure.*|Python worker exited unexpectedly|CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND|FetchFailed\w*"
    r"|TaskResultLost|BarrierJobSlotsNumberCheckFailed|coordinator didn't get all barrier sync requests"
    r"|java\.net\.(Socket|Connect)\w*Exception.*|Executor heartbeat timed out|ExecutorDeadException"
)


@contextmanager
def reported() -> Iterator[None]:
    """In a task: wrap any error so that it can be found again in the text that Spark gives the driver."""
    try:
        yield
    except Exception as error:
        report = base64.b64encode(json.dumps(to_report(error)).encode()).decode()
        raise RuntimeError(f"{_MARKER}{report}\n{scrubbed(str(error))}") from None


def refusal(*message: str | Column) -> Column:
    """In a query: an expression that stops it, and reaches the user as an `InputError`."""
    return F.raise_error(F.concat(*map(F.lit, (_REFUSAL[0], *message, _REFUSAL[1]))))


@contextmanager
def translated(subject: str) -> Iterator[None]:
    """On the driver: raise a failure of Spark's, while working on `subject`, as one of ours."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        raise _translate(error, subject) from error
    except ConnectionError as error:  # Py4J lets a socket's own error through.
        if any(frame.f_globals.get("__package__") == "py4j" for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise SparkseqError(f"{subject}: {_JVM_GONE}") from error
        raise


def _translate(error: Exception, subject: str) -> SparkseqError:
    text = str(error)
    if found := re.search(f"{_MARKER}([A-Za-z0-9+/=]+)", text):
        return from_report(json.loads(base64.b64decode(found[1])))
    if found := re.search(rf"{_RAISED} {_REFUSAL[0]}(.*?){_REFUSAL[1]}", text, re.DOTALL):
        return InputError(f"{subject}: {found[1]}")
    if "Unescaped quote character" in text or "following quoted value of CSV field" in text:
        near = re.search(r"content parsed=(.{1,60})", text)
        return InputError(
            f"{subject}: a quoted cell has a stray quote{f', after {near[1]!r}' if near else ''}.\nMend it, or set "
            "options: {quote: ''} if no cell is meant to be quoted, or {escape: '\\'} if the file has \\\" in cells."
        )
    if found := re.search(r"CSV header does not conform.*?CSV file: (\S+)", text, re.DOTALL):
        return InputError(f"{subject}: the header of {found[1]} differs from another file's.\nMake them all alike.")
    for condition, hint in _BAD_DATA.items():
        if found := re.search(rf"\[{condition}[.\w]*\] (.*)", text):
            return InputError(f"{subject}: {_sentence(found[1])}\n{hint}")
    for pattern, condition in _UNNAMED.items():
        if found := re.search(pattern, text):
            return InputError(f"{subject}: {_sentence(found[0])}\n{_BAD_DATA[condition]}")
    for pattern, hint in _BAD_SET_UP.items():
        if found := re.search(pattern, text):
            return InputError(f"{subject}: Spark is not set up for this: {_sentence(found[0])}\n{hint}")
    if "No space left on device" in text:
        return SparkseqError(f"{subject}: a disk that Spark uses is full.\nMake room, or set spark.local.dir.")
    if isinstance(error, Py4JError) and not hasattr(error, "java_exception"):
        return SparkseqError(f"{subject}: {_JVM_GONE}")
    if found := _LOST.search(text):
        return TransientError(f"{subject}: Spark lost a task: {_sentence(found[0]).rstrip('.')}.")
    if isinstance(error, AnalysisException | IllegalArgumentException):
        return InputError(f"{subject}: {_sentence(text.strip().splitlines()[0])}")
    causes = re.findall(r"^(?:Caused by: |: )?((?:[\w$]+\.)*\w+(?:Exception|Error)\b.*)", text, re.MULTILINE)
    return SparkseqError(f"{subject}: Spark failed: {_sentence(causes[-1] if causes else text)}")


def _sentence(message: str) -> str:
    return re.sub(r"^\[[A-Z_.]+\] |\s*SQLSTATE: .*", "", message)[:600]
