"""The driver reads only those files that are small, and that Spark would read in the same way."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkseq.config.files import make_source
from sparkseq.files.small_files import small_file
from tests import support


def chosen(path, **more):
    return small_file(make_source({"path": str(path)} | more, "data.train"))


@pytest.mark.parametrize("table", [support.clicks(), support.sentences()])
def test_a_small_file_of_plain_types_is_chosen(table, tmp_path):
    pq.write_table(table, path := tmp_path / "t.parquet")
    (tmp_path / "beside").mkdir()
    assert chosen(path) == chosen(path, format="parquet") == chosen(tmp_path / "beside/../t.parquet") == path


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1], pa.uint64()),
        pa.array([1], pa.timestamp("ns")),
        pa.array([1], pa.timestamp("us", "Asia/Tokyo")),
        pa.array([[Decimal("1.5")]]),
        pa.array([{"a": 1}]),
        pa.array([], pa.int64()),
        pa.array([np.zeros(1_000_001, np.int8)]),
        pa.array(["x" * (17 << 20)]),
    ],
    ids=["unsigned", "nanoseconds", "zone", "decimal", "struct", "no rows", "many values", "many bytes"],
)
def test_other_types_and_sizes_are_left_to_spark(values, tmp_path):
    pq.write_table(pa.table({"x": values}), path := tmp_path / "t.parquet")
    assert chosen(path) is None


def test_other_kinds_of_source_are_left_to_spark(tmp_path):
    (tmp_path / "folder.parquet").mkdir()
    for name in ("t.parquet", "_hidden.parquet", "t.csv", "folder.parquet/t.parquet"):
        pq.write_table(support.clicks(), tmp_path / name)
    pq.write_table(pa.table({"a": [1], "A": [2]}), tmp_path / "twice.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "t.parquet").read_bytes()[:-9])
    names = [
        "_hidden.parquet",
        "t.csv",
        "folder.parquet",
        "twice.parquet",
        "cut.parquet",
        "absent.parquet",
        "*.parquet",
    ]
    assert [name for name in names if chosen(tmp_path / name)] == []
    assert chosen(tmp_path / "t.parquet", options={"datetimeRebaseMode": "LEGACY"}) is None
    assert chosen(tmp_path / "t.parquet", format="orc") is None
    assert small_file(make_source({"table": "t"}, "data.train")) is None
