"""Plain paths and URIs, where Spark's default file system is not the local one."""

import getpass
import shutil

import pyarrow.parquet as pq
import pytest

from sparkseq import stores
from sparkseq.run.run_folder import RunFolder
from sparkseq.spark.io import paths
from tests import support
from tests.integration.test_commands import saved

HOME = f"user/{getpass.getuser()}"


@pytest.fixture
def default(spark, tmp_path, monkeypatch):
    """Makes a URI the default file system, and gives the folder behind it. It has a table in the user's home."""
    behind, settings = tmp_path / "default", {}
    (behind / HOME / "data").mkdir(parents=True)
    support.parquet(support.sentences(), behind / HOME / "data/rows.parquet")
    (tmp_path / "driver").mkdir()
    monkeypatch.chdir(tmp_path / "driver")

    def make(uri="viewfs://cluster/"):
        scheme, _, host, *_ = [*uri.replace(":", "").split("/"), ""]
        settings.update({"fs.defaultFS": uri, f"fs.{scheme}.impl.disable.cache": "true"})
        settings[f"fs.viewfs.mounttable.{host or 'default'}.linkFallback"] = f"file://{behind}"
        if scheme != "viewfs":
            settings[f"fs.{scheme}.impl"] = "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme"
        for key, value in settings.items():
            spark.conf.set(key, value)
        return behind

    yield make
    for key in settings:
        spark.conf.unset(key)


def test_tables_are_where_spark_means_and_a_run_stays_on_a_shared_disk(cli, job, default, tmp_path, monkeypatch):
    behind = default()
    support.parquet(support.sentences(7), tmp_path / "own.parquet")
    config = job(
        "data/rows.parquet", {"validation": f"/{HOME}/data/*.parquet", "test": f"file://{tmp_path}/own.parquet"}
    )
    cli("prepare", config)
    monkeypatch.chdir(tmp_path)  # As each submission in cluster deploy mode has another.
    assert "Reusing the prepared data" in cli("run", config).out
    assert RunFolder(tmp_path / "run").config().data.train.path == f"/{HOME}/data/rows.parquet"
    read = {name: split["read"] for name, split in support.metrics_of(tmp_path / "run")["data"].items()}
    assert read == {"train": 60, "validation": 60, "test": 7}

    said = cli("predict", "run", "{sql: 'select * from parquet.`data` limit 9'}", "scored").out
    assert said.startswith("The predictions are in viewfs://")
    assert len(pq.read_table(behind / HOME / "scored")) == 9
    assert not (tmp_path / "scored").exists()


def test_a_store_with_no_host_holds_a_model_a_table_and_its_predictions(cli, default, tmp_path):
    behind = default("dbfs:/")
    shutil.move(saved(tmp_path, support.sentences()), behind / HOME)
    for table, output in [("data", "/plain"), (f"dbfs:/{HOME}/data", "dbfs:/spelled")]:
        cli("predict", "model", table, output)
        assert len(pq.read_table(behind / output.rpartition("/")[2])) == 60
    cli("predict", "model", "data", f"dbfs:/{HOME}/data", "--overwrite", status=2)
    assert [file.name for file in (behind / HOME / "data").iterdir()] == ["rows.parquet"]


def test_earlier_predictions_on_the_drivers_disk_are_replaced_there(cli, default, tmp_path):
    behind, model = default(), saved(tmp_path, support.sentences())
    cli("predict", model, "{sql: 'select * from parquet.`data` limit 9'}", f"file://{tmp_path}/out")
    cli("predict", model, "data", tmp_path / "out", "--overwrite")
    assert len(pq.read_table(tmp_path / "out")) == 60
    assert [folder.name for folder in behind.iterdir()] == ["user"]


def test_a_table_that_only_the_driver_has_is_refused_with_the_form_to_use(cli, job, default, tmp_path):
    default()
    said = cli("run", job(support.sentences()), status=2).err
    assert "there are no files at viewfs://" in said
    assert f"write file://{tmp_path}/train.parquet" in said


def test_a_run_is_on_the_default_file_system_unless_it_has_a_shared_place(spark, default, tmp_path, monkeypatch):
    behind = default("dbfs:/")
    monkeypatch.setattr(stores, "DBFS", str(behind))
    RunFolder(behind / HOME / "begun").claim()
    RunFolder("own").claim()

    def places(*names):
        return [paths.run_folder(spark, name).replace(str(tmp_path), "") for name in names]

    assert places("/no-such-mount/run", "begun") == ["dbfs:///no-such-mount/run", f"dbfs:///{HOME}/begun"]
    assert places("new", "own") == ["/driver/new", "/driver/own"]
    monkeypatch.setattr(paths, "is_deployed", lambda spark: True)
    assert places("new", f"{tmp_path}/new") == [f"dbfs:///{HOME}/new", "/new"]


def test_a_run_is_refused_where_arrow_cannot_keep_it(cli, job, default):
    default()
    said = cli("run", job("data"), "output=/no-such-mount/run", status=2).err
    assert "to this Spark, /no-such-mount/run is viewfs://" in said
    assert "file:///path" in said
