"""What is settled about a file of predictions before Spark writes it."""

import pytest

from sparkseq.spark.io import sinks


@pytest.mark.parametrize(
    ("names", "written"),
    [
        (["id", "ID", "at", "id"], ["id", "ID_2", "at", "id_3"]),
        (["id", "id", "id_2"], ["id", "id_3", "id_2"]),
        (["ID_2", "id", "id", "id"], ["ID_2", "id", "id_3", "id_4"]),
    ],
)
def test_a_repeated_column_gets_a_name_that_no_other_has(names, written):
    assert sinks._distinct(names) == written


@pytest.mark.parametrize("name", ["out.csv.gz", "OUT.CSV.GZ"])
def test_a_file_that_is_named_as_a_gzip_is_compressed(tmp_path, name):
    sink = sinks.Sink.at(None, str(tmp_path / name))
    assert (sink.kind, sink.options) == ("csv", {"compression": "gzip"})
