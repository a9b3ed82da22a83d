"""A query that names files, as in parquet.`/data/events`, reads them as a path would."""

import re
from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession

from sparkseq.config.data import Source
from sparkseq.files.extensions import FORMATS
from sparkseq.spark.io import hadoop

_TOKENS = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|--[^\n]*|/\*.*?\*/"""
    rf"|(?<![\w.`])(?P<kind>{'|'.join(FORMATS)})\s*\.\s*`(?P<path>(?:[^`]|``)+)`|`[^`]*`|[{{}}]",
    re.IGNORECASE | re.DOTALL,
)
"""Strings, comments and quoted names are matched too, so that nothing in them is taken for a path."""
_BY_POSITION = re.compile(r"\b_c\d+\b")


def run_query(spark: SparkSession, query: str, names: list[str], read: Callable[[Source], DataFrame]) -> DataFrame:
    """`names` are the columns that are wanted of the result.

    A query keeps Spark's own reader if it uses what only that has: `_metadata`, or a CSV file's `_c0`.
    """
    tables: dict[str, DataFrame] = {}
    is_by_position = bool(_BY_POSITION.search(" ".join([query, *names])))

    def replaced(token: re.Match[str]) -> str:
        kind = (token["kind"] or "").lower()
        path = (token["path"] or "").replace("``", "`")
        is_path = bool(path) and ("/" in path or hadoop.reach(spark, hadoop.qualified(spark, path), {}).has())
        if not is_path or (kind == "csv" and is_by_position) or re.search(r"\b_metadata\b", query):
            return token[0].replace("{", "{{").replace("}", "}}")
        name = f"files{len(tables)}"
        tables[name] = read(Source.model_validate({"path": path, "format": FORMATS[kind]}))
        return f"{{{name}}}"

    template = _TOKENS.sub(replaced, query)
    return spark.sql(template, **tables) if tables else spark.sql(query)  # type: ignore[arg-type]
