"""Sorting a source's files, with no Spark."""

import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkseq import InputError
from sparkseq.config.files import make_source
from sparkseq.files.file import File
from sparkseq.files.folder_scan import scan_folders
from sparkseq.files.parts import sort_into_parts
from sparkseq.files.workbooks import read_sheet
from sparkseq.storage import Folder

ROWS = pa.table({"user": [1, 2], "page": ["a", "b"]})


def files(root, contents):
    found = []
    for name, content in contents.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content) if isinstance(content, bytes) else pq.write_table(content, path)
        found.append(File(f"file://{path}", Folder(str(path)), path.as_uri(), tuple(name.split("/")[:-1])))
    return found


def parts_of(root, contents):
    parts, warnings = sort_into_parts(files(root, contents), make_source(str(root), "t"), ["user"], "t")
    return [[file.location.name for file in part.files] for part in parts], " ".join(warnings)


def test_files_are_grouped_by_schema_and_every_other_is_named(tmp_path):
    contents = {
        "0.parquet": pa.table({"user": pa.nulls(0)}),
        "1.parquet": ROWS,
        "2.parquet": b"",
        "3.parquet": ROWS.select([1, 0]),
        "deep/er/4": ROWS,
        "README.md": b"# Clicks",
    }
    parts, warnings = parts_of(tmp_path, contents)
    assert parts == [["1.parquet", "4"], ["3.parquet"]]
    assert f"were not read: {tmp_path}/README.md" in warnings
    assert f"their writer failed: {tmp_path}/2.parquet" in warnings


def test_a_file_of_another_extension_is_read_if_it_has_the_header(tmp_path):
    parts, warnings = parts_of(tmp_path, {"a.csv": b"user,x\n1,2", "b.txt": b"user,x\n3,4", "c.txt": b"Exported"})
    assert (parts, "c.txt" in warnings) == ([["a.csv", "b.txt"]], True)


@pytest.mark.parametrize(
    ("other", "content", "message"),
    [
        ("b.parquet", b"PAR1 cut short", "b.parquet cannot be read as parquet"),
        ("b.parquet", pa.table({"shop": [1]}), "b.parquet has none of the columns"),
        ("b.csv", b"user\n1", "several formats"),
    ],
)
def test_a_file_that_claims_to_be_data_and_does_not_fit_is_refused_by_name(tmp_path, other, content, message):
    with pytest.raises(InputError, match=message):
        parts_of(tmp_path, {"a.parquet": ROWS, other: content})


def test_partitions_keep_their_spelling(tmp_path):
    (file,) = files(tmp_path, {"shop=001/raw/at=10%3A30/kind=__HIVE_DEFAULT_PARTITION__/a.parquet": ROWS})
    assert file.partition == {"shop": "001", "at": "10:30", "kind": None}
    assert file.layout == (f"file://{tmp_path}/shop=001/raw", ("at", "kind"))


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "delta"), ("metadata/v1.metadata.json", "iceberg"), (".hoodie/hoodie.properties", "hudi")],
)
def test_a_table_format_is_found_from_above_and_from_within(tmp_path, marker, kind):
    files(tmp_path, {f"table/{marker}": b"{}"})
    for root, name in [(".", "table/data/day=1/a.parquet"), ("table/data/day=1", "a.parquet")]:
        found = scan_folders(Folder.at(tmp_path / root), files(tmp_path / root, {name: ROWS}))
        assert found.tables == {Folder.at(tmp_path / "table"): kind}


def test_hidden_data_is_named_and_bookkeeping_is_not(tmp_path):
    names = ["_2023.parquet", "_old/a.parquet", "_SUCCESS", ".a.parquet.crc", "_temporary/a.parquet", "_sparkseq.json"]
    files(tmp_path, dict.fromkeys(names, b"x"))
    assert [own.name for own in scan_folders(Folder.at(tmp_path), []).hidden] == ["_2023.parquet", "_old"]


def test_a_workbook_is_read_from_below_its_title_on_the_sheet_that_has_the_columns(tmp_path):
    rows = [
        ["Clicks", None, None, None],
        [None] * 4,
        ["User", "at", "clock", "page"],
        ["007", datetime.datetime(2024, 1, 31, 13, 45), datetime.time(9, 5), "NA"],
        [7, datetime.date(2024, 2, 1), None, 1.5],
    ]
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name, cells in {"Notes": [["From the shop"]], "May": rows}.items():
            sheet = book.book.create_sheet(name)
            list(map(sheet.append, cells))
    file = File("", Folder.at(tmp_path / "book.xlsx"), "", ())
    table, (warning,) = read_sheet(file, None, ["user", "page"], "t")
    assert table.to_pydict() == {
        "User": ["007", "7"],
        "at": ["2024-01-31 13:45:00", "2024-02-01 00:00:00"],
        "clock": ["09:05:00", None],
        "page": ["NA", "1.5"],
    }
    assert "and not Notes" in warning

    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name in ("May", "June"):
            ROWS.to_pandas().to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match="the sheets May, June"):
        read_sheet(file, None, ["user"], "t")
    assert read_sheet(file, "June", ["user"], "t")[1] == []
