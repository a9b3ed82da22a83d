"""An Excel sheet as a table of text, which then gets its types as a CSV file does."""

import csv
import io
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa

from sparkseq.errors import InputError, check_extra, suggest
from sparkseq.files.file import File
from sparkseq.files.headers import HEAD_LINES, Header, count_matches, find_header

Rows = list[list[str]]


def read_sheet(file: File, sheet: str | None, names: Sequence[str], key: str) -> tuple[pa.Table, list[str]]:
    """The sheet that has the columns `names`, unless one is named; and a warning of any others."""
    sheets = _sheets(file, key)
    if sheet is not None:
        if sheet not in sheets:
            raise InputError(f'{key}: {file} has no sheet "{sheet}".\n{suggest(sheet, sheets, "Its sheets")}')
        sheets = {sheet: sheets[sheet]}
    if not sheets:
        raise InputError(f"{key}: {file} is empty.")
    headers = {name: _header(sheet_rows, names) for name, sheet_rows in sheets.items()}
    found = {name: count_matches(header.fields, names) for name, header in headers.items()}
    chosen, *equals = [name for name in sheets if found[name] == max(found.values())]
    if equals and (found[chosen] or not names):
        raise InputError(
            f"{key}: the sheets {', '.join([chosen, *equals])} of {file} could each be the table.\n"
            f"Name one, as {{path: ..., options: {{sheet: {chosen}}}}}."
        )
    others = ", ".join(name for name in sheets if name != chosen)
    warnings = [f'{key}: of {file}, only the sheet "{chosen}" was read, and not {others}.'] if others else []
    return _below(sheets[chosen], headers[chosen]), warnings


def _sheets(file: File, key: str) -> dict[str, Rows]:
    """Without the empty rows, and the empty sheets."""
    check_extra("excel", f"{key}: reading Excel", python_calamine="python-calamine")
    content = io.BytesIO(file.location.read(""))
    try:
        frames = pd.read_excel(content, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except Exception as error:  # The reader's errors have no class in common.
        raise InputError(f"{key}: {file} cannot be read as a workbook: {error}\nSave it again from Excel.") from None
    texts = {name: frame.map(lambda cell: "" if pd.isna(cell) else str(cell).strip()) for name, frame in frames.items()}
    sheets = {str(name): list(filter(any, frame.to_numpy().tolist())) for name, frame in texts.items()}
    return {name: sheet_rows for name, sheet_rows in sheets.items() if sheet_rows}


def _header(sheet_rows: Rows, names: Sequence[str]) -> Header:
    lines = []
    for row in sheet_rows[:HEAD_LINES]:
        line = io.StringIO()
        csv.writer(line).writerow(row)
        lines.append(line.getvalue())
    return find_header(lines, names, ",", may_sniff=False)


def _below(sheet_rows: Rows, header: Header) -> pa.Table:
    rows = [row for row in sheet_rows[header.line + 1 :] if row != sheet_rows[header.line]]
    columns = [pa.array([row[index] or None for row in rows], pa.string()) for index in range(len(header.fields))]
    return pa.table(columns, names=[name or f"_c{index}" for index, name in enumerate(header.fields)])
