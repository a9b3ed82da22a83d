"""The format that a file's name gives it."""

from pathlib import PurePosixPath

FORMATS = {
    "parquet": "parquet",
    "parq": "parquet",
    "pq": "parquet",
    "orc": "orc",
    "csv": "csv",
    "tsv": "tsv",
    "json": "jsonl",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "feather": "feather",
    "arrow": "feather",
    "excel": "excel",
    "xlsx": "excel",
    "xlsm": "excel",
    "xlsb": "excel",
    "xls": "excel",
    "ods": "excel",
}
"""By an extension, or by a source's `format`."""

TEXT = ("csv", "tsv", "jsonl")
ARCHIVES = (".zip", ".xz", ".7z", ".tar", ".tgz")


def format_of(path: str) -> str | None:
    """As in `events.csv.gz`."""
    extensions = [suffix[1:].lower() for suffix in PurePosixPath(path).suffixes[-2:]]
    return next((FORMATS[extension] for extension in reversed(extensions) if extension in FORMATS), None)
