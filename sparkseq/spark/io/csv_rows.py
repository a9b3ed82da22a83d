"""The rows of CSV files, as text, from below the header that has the columns asked for."""

import re
from collections.abc import Callable
from functools import reduce
from operator import and_

from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession, Window
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkseq.config.data import Options, Source
from sparkseq.errors import InputError
from sparkseq.examples.names import Names
from sparkseq.files.headers import HEAD_LINES, LONGEST_LINE, Header, find_header, lines_of
from sparkseq.files.parts import Part, separator_of
from sparkseq.spark.failures import refusal
from sparkseq.spark.frames import column, is_any_of

GARBLED = "\N{REPLACEMENT CHARACTER}"
NAMELESS = re.compile(r"_c\d+")
"""What Spark calls a column that the header does not name."""

OPTIONS: Options = {
    "header": True,
    "ignoreLeadingWhiteSpace": True,
    "ignoreTrailingWhiteSpace": True,
    # Quotes as RFC 4180 has them. Spark's defaults end a row inside quotes, and turn a bad row into nulls.
    "mode": "FAILFAST",
    "escape": '"',
    "multiLine": True,
    "unescapedQuoteHandling": "RAISE_ERROR",
    # A parser that skips the unused columns does not notice a row with too many.
    "columnPruning": False,
}

_Load = Callable[[DataFrameReader, StructType], DataFrame]
"""Reads all of a part's files by this schema, and adds the columns of their partitions."""


def not_utf8(source: Source, sample: str) -> InputError:
    return InputError(
        f"{source} is not in UTF-8: it has {sample[:60]!r}.\n"
        "Name its encoding in the source's options, as in {encoding: iso-8859-1} or {encoding: utf-16}."
    )


def first_lines(spark: SparkSession, source: Source, path: str) -> list[str]:
    """With their ends. Through Spark, which reaches the store, unpacks the file and decodes it."""
    whole: Options = {"sep": "\x1f", "quote": "", "header": False, "multiLine": True, "mode": "PERMISSIVE"}
    reader = spark.read.format("csv").options(**({"lineSep": "\n"} | source.options | whole)).schema("line string")
    found = reader.load(path).select(F.substring("line", 1, LONGEST_LINE)).limit(HEAD_LINES).collect()
    return lines_of("".join(line.lstrip("\ufeff") + "\n" for (line,) in found if line))


def read_rows(
    spark: SparkSession, part: Part, source: Source, names: list[str], first: str, load: _Load
) -> tuple[DataFrame, str]:
    """With the separator. `first` is the path of the part's first file."""
    lines = first_lines(spark, source, first)
    header = find_header(lines, names, *separator_of(part.kind, source))
    if not (lines and all(map(Names(header.fields).matching, names))):
        _check_is_table(source, lines, header, names)
    # Spark takes the first line's end for all. After a CR LF, it would run on through a line that ends in LF.
    has_crlf = lines[0].endswith("\r\n")
    options = OPTIONS | ({"lineSep": "\n"} if has_crlf else {}) | source.options | {"sep": header.separator}
    reader = spark.read.format("csv").options(**options)
    if header.line:
        rows = _below_title(reader, header, load)
    else:
        # To find the header of a file of quoted lines, Spark takes its path for a glob once more, with no escapes.
        single: Options = {} if first == part.files[0].path else {"multiLine": False}
        own = spark.read.format("csv").options(**(options | single | {"recursiveFileLookup": True})).load(first).schema
        if len(part.files) == 1:
            rows = load(reader, own)
        else:  # Spark would read every file by the first one's header.
            named = [StructField("" if f.name == f"_c{i}" else f.name, f.dataType) for i, f in enumerate(own)]
            is_checkable = [field.name for field in named] == list(header.fields) == list(dict.fromkeys(header.fields))
            rows = load(reader.option("enforceSchema", not is_checkable), StructType(named) if is_checkable else own)
            rows = rows.toDF(*own.names, *rows.columns[len(own) :])
    if has_crlf:
        cells = rows.columns[: len(header.fields)]
        rows = rows.withColumns({cell: F.regexp_replace(column(cell), r"\r(?=\n|\z)", "") for cell in cells})
    return _without_filler(rows, source, header), header.separator


def _check_is_table(source: Source, lines: list[str], header: Header, names: list[str]) -> None:
    """The causes of a missing column that a list of the columns would not show."""
    if not lines:
        raise InputError(f"{source} is empty.\nA CSV file needs a header, and rows below it.")
    if GARBLED in lines[0]:
        raise not_utf8(source, lines[0].rstrip())
    if len(header.fields) == 1 and len(names) > 1 and all(name.casefold() in lines[0].casefold() for name in names):
        raise InputError(
            f"the header of {source} reads as one column: {lines[0].rstrip()[:100]}\n"
            'Name what parts its cells: for a tilde, set options: {sep: "~"}.'
        )


def _below_title(reader: DataFrameReader, header: Header, load: _Load) -> DataFrame:
    """Spark cannot skip lines. So every line is read as a row, and each file's are kept from its header on."""
    cells = [f"c{i}" for i in range(len(header.fields))]
    schema = StructType([StructField(name, StringType()) for name in [*cells, "malformed"]])
    lenient: Options = {"header": False, "mode": "PERMISSIVE", "columnNameOfCorruptRecord": "malformed"}
    lines = load(reader.options(**lenient), schema)
    partitions = lines.columns[len(schema) :]
    block = F.col("_metadata.file_block_start")
    position = F.struct(block.alias("block"), F.monotonically_increasing_id().alias("row"))
    lines = lines.select("*", F.col("_metadata.file_path").alias("_file"), position.alias("_position"))
    header_position = F.min(F.when(_is_header(cells, header), F.col("_position"))).over(Window.partitionBy("_file"))
    is_row = (
        F.when(F.col("_header").isNull(), refusal("the header of ", F.col("_file"), " differs from another file's."))
        .when(F.col("_position") <= F.col("_header"), False)
        .when(F.col("malformed").isNull(), True)
        .otherwise(refusal("a row has more or fewer fields than the header: ", F.substring("malformed", 1, 200)))
    )
    rows = lines.withColumn("_header", header_position).where(is_row).select(*cells, *map(column, partitions))
    return rows.toDF(*_column_names(header), *partitions)


def _column_names(header: Header) -> list[str]:
    """As Spark names them: an empty or a repeated name gets its position."""
    folded = [field.casefold() for field in header.fields]
    names = []
    for index, field in enumerate(header.fields):
        if not field:
            names.append(f"_c{index}")
        elif folded.count(folded[index]) > 1:
            names.append(f"{field}{index}")
        else:
            names.append(field)
    return names


def _is_header(cells: list[str], header: Header) -> Column:
    pairs = zip(cells, header.fields, strict=False)
    return reduce(and_, (is_any_of(F.coalesce(column(cell), F.lit("")), [field]) for cell, field in pairs))


def _without_filler(rows: DataFrame, source: Source, header: Header) -> DataFrame:
    """Rows of bare separators, and the header again where files were joined, are no data."""
    cells = rows.columns[: len(header.fields)]
    if len(cells) < 2 or str(source.options.get("header")).lower() == "false":
        return rows
    is_row = F.coalesce(*(column(cell).cast("string") for cell in cells)).isNotNull() & ~_is_header(cells, header)
    if "quote" not in source.options:
        # Anywhere else, a quote that is never closed leaves its row short. In the last cell it takes in the file.
        last = column(cells[-1])
        like_a_row = rf"\n([^\n]*?\Q{header.separator}\E){{{len(cells) - 1}}}+[^\n]*\n\z"
        unclosed = refusal(
            "a quote is never closed, in ", F.substring(last, 1, 60), '\nMend it, or set options: {quote: ""}.'
        )
        is_row = F.when(last.endswith("\n") & last.rlike(like_a_row), unclosed).otherwise(is_row)
    return rows.where(is_row)
