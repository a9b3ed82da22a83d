"""Errors across Spark: one raised in a task reaches the user as itself, never as a Java trace."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, IllegalArgumentException, PySparkException

from sparkseq.errors import InputError, SparkseqError, from_report, to_report

_MARKER = "sparkseq-report:"

_BAD_DATA = {
    "MALFORMED_CSV_RECORD": "A row has more or fewer fields than the header. Mend the row, or set `sep` or "
    "`quote` in the source's options.",
    "MALFORMED_RECORD_IN_PARSING": "Mend that row. JSON must have one whole object on each line.",
    "INVALID_JSON_RECORD_TYPE": "JSON must have one whole object on each line.",
    "FAILED_READ_FILE": "Check that the file is whole, and of the format that its extension or `format` says.",
    "CANNOT_READ_FILE_FOOTER": "Check that the file is whole, and of the format that its extension says.",
    "CAST_INVALID_INPUT": "Mend the query.",
    "CANNOT_PARSE_TIMESTAMP": "Mend the query.",
    "DIVIDE_BY_ZERO": "Mend the query.",
}


@contextmanager
def reported() -> Iterator[None]:
    """In a task: wrap any error so that it can be found again in the text that Spark gives the driver."""
    try:
        yield
    except Exception as error:
        report = base64.b64encode(json.dumps(to_report(error)).encode()).decode()
        raise RuntimeError(f"{error}\n{_MARKER}{report}") from None


@contextmanager
def translated(subject: str) -> Iterator[None]:
    """On the driver: raise a failure of Spark's, while working on `subject`, as one of ours."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        raise _translate(error, subject) from error


def _translate(error: Exception, subject: str) -> SparkseqError:
    text = str(error)
    if found := re.search(f"{_MARKER}([A-Za-z0-9+/=]+)", text):
        return from_report(json.loads(base64.b64decode(found[1])))
    if found := re.search(r"CSV header does not conform.*?CSV file: (\S+)", text, re.DOTALL):
        return InputError(f"{subject}: the header of {found[1]} differs from another file's.\nMake them all alike.")
    for condition, mend in _BAD_DATA.items():
        if found := re.search(rf"\[{condition}[.\w]*\] (.*)", text):
            return InputError(f"{subject}: {_sentence(found[1])}\n{mend}")
    if isinstance(error, AnalysisException | IllegalArgumentException):
        return InputError(f"{subject}: {_sentence(text.strip().splitlines()[0])}")
    causes = re.findall(r"^(?:Caused by: |: )?((?:[\w$]+\.)*\w+(?:Exception|Error)\b.*)", text, re.MULTILINE)
    return SparkseqError(f"{subject}: Spark failed: {_sentence(causes[-1] if causes else text)}")


def _sentence(message: str) -> str:
    return re.sub(r"^\[[A-Z_.]+\] |\s*SQLSTATE: .*", "", message)[:600]
