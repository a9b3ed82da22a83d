"""A source is all of its files, however they were written."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from sparkseq import InputError, SequenceModel, load
from sparkseq.config.files import make_source
from sparkseq.model.store import save_network
from sparkseq.spark.data_warnings import data_warnings
from sparkseq.spark.failures import translated
from sparkseq.spark.grouping import grouped
from sparkseq.spark.io import sources
from sparkseq.spark.io.reading import ReadRequest
from sparkseq.spark.versions import IS_SPARK_3, from_arrow, to_arrow
from sparkseq.storage import Folder
from tests import support
from tests.integration.test_commands import in_order, saved
from tests.integration.test_prepare import contents

JOB = {
    "inputs": {"page": "category", "shop": "category", "spend": "number", "at": "time"},
    "task": {"type": "next", "target": "page"},
}
DATA = support.EVENTS | {"validation": 0.2, "test": {"after": "2024-01-01 15:00"}}
SPEC = support.config(**JOB, data=DATA).spec()


def clicks():
    table = support.clicks(40).to_pandas()
    user = table.user.str[1:].astype(int)
    spend = np.exp(4 * table.spend).astype("float32").astype(float)
    table = table.assign(user=user, shop=[f"{n % 3:03}" for n in user], spend=spend)
    return pa.Table.from_pandas(table[["user", "at", "page", "shop", "spend"]], preserve_index=False)


def write_in_parts(table, folder, kind, random):
    """Each part in types, an order and folders of its own."""
    whole = [pa.int8(), pa.uint16(), pa.int32(), pa.int64(), pa.float64()]
    times = [pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "UTC")]
    choices = {"user": [*whole, pa.string()], "page": whole, "spend": [pa.float64()], "at": times}
    if kind != "csv":
        choices["spend"].append(pa.float32())
    else:
        choices["at"] = times[::2]
    owners, keys = random.integers(3, size=len(table)), [[], ["shop"], ["shop", "page"]][random.integers(3)]

    def write(part, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "csv":
            part.to_pandas().to_csv(path, index=False)
        else:
            (pq.write_table if kind == "parquet" else pyarrow.feather.write_feather)(part, path)

    for number in range(3):
        part = table.filter(owners == number)
        part = part.cast(pa.schema([(f.name, random.choice(choices.get(f.name, [f.type]))) for f in part.schema]))
        if random.random() < 0.3:
            part = part.append_column("spare", pa.array(np.zeros(len(part), np.float16)))
        part = part.select(list(random.permutation(part.column_names)))
        inner, own = folder / random.choice(["", "late", "2024/01"]), keys * int(random.random() < 0.7)
        for values in part.select(own).group_by(own).aggregate([]).to_pylist() if own else [{}]:
            rows = part.filter(np.all([[True] * len(part), *(part[k].to_numpy() == v for k, v in values.items())], 0))
            path = inner.joinpath(*(f"{k}={v if k == 'shop' else int(v)}" for k, v in values.items()))
            write(rows.drop_columns(own), path / f"{number}.{kind}")
    write(table[:0], folder / f"0-empty.{kind}")
    (folder / f"00-no-bytes.{kind}").touch()


@pytest.mark.usefixtures("nothing_left_held")
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["parquet"] * 5 + ["feather", "csv", "csv"])))
def test_one_table_in_any_parts_gives_the_same_prepared_data(cli, job, spark, tmp_path, seed, kind):
    support.prepare(clicks(), support.config(**JOB, data=DATA, output=tmp_path / "expected"))
    write_in_parts(clicks(), tmp_path / "log [1]", kind, np.random.default_rng(seed))
    spark.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")
    settings = spark.sql("set").collect()
    try:
        cli("prepare", job(str(tmp_path / "log [1]"), DATA, **JOB))
        assert spark.sql("set").collect() == settings
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert contents(tmp_path / "run") == contents(tmp_path / "expected")
    assert contents(tmp_path / "run")[2]["spend"].quantiles


@pytest.fixture
def read(spark, tmp_path):
    def call(files, source=None, names=("user", "x")):
        for name, content in files.items():
            (path := tmp_path / "log" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content) if isinstance(content, str) else pq.write_table(pa.table(content), path)
        source = make_source(source or str(tmp_path / "log"), "t")
        with translated("t"):
            table = sources.read(spark, source, SPEC, ReadRequest("t", list(names)))
            return in_order(to_arrow(table.frame), ["user"]), " ".join(table.warnings)

    return call


@pytest.mark.parametrize(
    "files",
    [
        {"a.parquet": {"user": [1], "old": [5]}, "b.parquet": {"X": [6], "user": [2]}},
        {"a.csv": "user,old\n1,5", "b.csv": "Report\nX,user\n6,2"},
        {"a.jsonl": '{"user": 1, "old": 5}', "b.jsonl": '{"user": 2, "X": 6}'},
    ],
    ids=lambda files: next(iter(files)),
)
def test_a_column_that_a_part_lacks_is_a_warning_with_the_files_name(read, tmp_path, files):
    rows, warnings = read(files)
    assert [(row["old"], row["X"]) for row in rows] in ([(5, None), (None, 6)], [("5", None), (None, 6)])
    assert f'"X" is missing from {tmp_path}/log/{next(iter(files))}, so' in warnings


def test_structs_and_arrays_are_merged_and_a_column_of_nothing_takes_any_type(read):
    day = datetime.date(2024, 1, 1)
    first = {"user": [1], "x": [[{"a": 1}]], "day": pa.nulls(1), "unused": [day]}
    second = {"user": [2], "x": [[{"b": "y", "a": 1.5}]], "day": [day], "unused": [[1]]}
    assert read({"a.parquet": first, "b.parquet": second}, names=["user", "x.a", "day"])[0] == [
        {"user": 1, "x": [{"a": 1.0, "b": None}], "day": None, "unused": "2024-01-01"},
        {"user": 2, "x": [{"a": 1.5, "b": "y"}], "day": day, "unused": "[1]"},
    ]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([1], [datetime.date(2024, 1, 1)], '"x" is bigint in .*a.parquet, but date in .*b.parquet'),
        ([2**53 + 1], [1.0], '"x" in .*a.parquet has 9007199254740993, which the floats'),
        (pa.array([1], pa.duration("s")), pa.array([1], pa.duration("ms")), r"but duration\[ms\] in .*b.parquet"),
    ],
)
def test_parts_that_cannot_be_reconciled_are_refused_by_name(read, first, second, message):
    with pytest.raises(InputError, match=message):
        read({"a.parquet": {"user": [1], "x": first}, "b.parquet": {"user": [2], "x": second}})


def test_a_query_reads_files_as_a_path_does_and_its_strings_stay_strings(read, tmp_path):
    at = pa.array([10**9], pa.timestamp("ns"))
    files = {"t/shop=001/a.parquet": {"user": [1], "at": at}, "names.csv": "user;x\n1;2,5\n"}
    tables = f"parquet.`{tmp_path}/log/t` t join CSV.`{tmp_path}/log/names.csv` using (user)"
    rows, _ = read(files, {"sql": f"select user, at, shop, x, '{{csv.`/a`}}' s from {tables} -- {{"})
    assert rows == [
        {"user": 1, "at": datetime.datetime(1970, 1, 1, 0, 0, 1), "shop": "001", "x": 2.5, "s": "{csv.`/a`}"}
    ]


def test_a_table_format_is_read_by_its_connector_or_refused(read, spark, tmp_path):
    files = {"day=1/a.parquet": {"user": [1], "x": [0]}, "_delta_log/0.json": "{}"}
    with pytest.raises(InputError, match="is a Delta table, and this Spark has no connector"):
        read(files)
    for source in (f"{tmp_path}/log/day=1", f"{tmp_path}/log/*/*.parquet", {"sql": f"from parquet.`{tmp_path}/log`"}):
        with pytest.raises(InputError, match="is a Delta table"):
            read({}, source)

    datasource = pytest.importorskip("pyspark.sql.datasource", reason="Spark 3.5 has no connectors in Python")

    class Connector(datasource.DataSource):
        name = classmethod(lambda cls: "hudi")

        def schema(self):
            return "user int, from_the_connector int"

    spark.dataSource.register(Connector)
    (tmp_path / "log/_delta_log").rename(tmp_path / "log/.hoodie")
    table = sources.read(spark, make_source(str(tmp_path / "log"), "t"), SPEC, ReadRequest("t", ["user"]))
    assert table.frame.columns == ["user", "from_the_connector"]


def test_a_workbook_gives_the_data_of_its_table_and_a_run_among_the_files_is_not_read(cli, job, tmp_path):
    table = clicks().set_column(4, "spend", pa.array(np.arange(len(clicks())) / 4))
    support.prepare(table, support.config(**JOB, data=DATA, output=tmp_path / "expected"))
    (tmp_path / "log").mkdir()
    table.to_pandas().to_excel(tmp_path / "log/clicks.xlsx", startrow=2, startcol=1, index=False)
    config = job(str(tmp_path / "log"), DATA, **JOB)
    cli("prepare", config, f"output={tmp_path}/log/run")
    assert contents(tmp_path / "log/run") == contents(tmp_path / "expected")
    assert "Reusing" in cli("prepare", config, f"output={tmp_path}/log/run").out


def test_whole_numbers_that_pandas_wrote_as_floats_are_the_same_keys_among_others(read):
    rows, _ = read({"a.csv": "user,x\nA7,1\n7,2\n007,3", "b.csv": "user,x\n7.0,4"})
    assert [row["user"] for row in rows] == ["007", "7", "7", "A7"]


def test_a_key_that_json_quotes_in_some_rows_is_one_key(read):
    rows, _ = read({"a.jsonl": '{"user": "7", "x": 1}\n{"user": 7.0, "x": 2}\n{"user": 7, "x": 3}'})
    assert [row["user"] for row in rows] == ["7"] * 3


def test_keys_of_other_types_and_fields_of_structs_are_predicted_as_without_spark(cli, tmp_path):
    table, labels = support.clicks(8).to_pandas(), support.cutoffs(8).to_pandas()
    labels["user"] = labels.user.str[1:].astype(int) + 10**10
    table = table.assign(user=table.user.str[1:].astype(int) + 1e10, e=[{"page": page} for page in table.page])
    data = support.EVENTS | {"labels": {"source": "/labels", "as_of": "cutoff"}}
    flat = pa.table(table.rename(columns={"page": "e.page"}))
    job = support.config({"e.page": "category"}, {"type": "classify", "target": "left"}, data=data)
    save_network(support.untrained(flat, job, pa.table(labels)), Folder.at(tmp_path / "model"))
    table.to_parquet(tmp_path / "events.parquet")
    labels.astype({"user": str}).to_parquet(tmp_path / "labels.parquet")
    cli(
        "predict",
        *(tmp_path / name for name in ("model", "events.parquet", "out")),
        "--labels",
        tmp_path / "labels.parquet",
    )
    found = pd.read_parquet(tmp_path / "out").sort_values(["user", "cutoff"]).probability.dropna()
    expected = (
        load(tmp_path / "model").predict(table, labels=labels).sort_values(["user", "cutoff"]).probability.dropna()
    )
    assert len(found) > 8
    support.assert_close(list(found), list(expected))


def test_columns_that_the_model_does_not_read_pass_through(cli, spark, tmp_path):
    model, at = saved(tmp_path, support.sentences(), {"text": "text"}), datetime.datetime(2024, 1, 2, 3, 4, 5, 123456)
    odd = {"half": np.float16([0.5]), "clock": [at.time()], "at": [at], "ats": [[at]], "none": pa.nulls(1), "AT": [1]}
    source = support.parquet(pa.table({"text": ["w1"]} | odd), tmp_path / "in.parquet")
    cli("predict", model, source, tmp_path / "out.jsonl")
    written = {"half": 0.5, "clock": "03:04:05.123456", "ats": [at.isoformat()], "none": None}
    row = json.loads((tmp_path / "out.jsonl").read_text())
    assert row.items() >= (written | {"AT": 1, "at_2": at.isoformat()}).items()

    (tmp_path / "in.csv").write_text("text,version,code,price\nw1,1.10,12E3,NA\n")
    cli("predict", model, tmp_path / "in.csv", tmp_path / "out.csv")
    assert "\nw1,1.10,12E3,NA," in (tmp_path / "out.csv").read_text()

    interval = "1" if IS_SPARK_3 else "make_interval(1)"  # pyspark 3.5 has no type for it.
    query = f"select 'w1' text, interval 2 year a, {interval} b, struct(1 x, 2 x) c, null d"
    cli("predict", model, f'{{sql: "{query}"}}', tmp_path / "odd.csv")
    assert pd.read_csv(tmp_path / "odd.csv").a[0] == "INTERVAL '2' YEAR"


def test_a_model_that_learned_a_partition_as_a_number_still_knows_it(cli, tmp_path):
    table = clicks().set_column(3, "shop", clicks()["shop"].cast(pa.int32()))
    model = saved(tmp_path, table, **JOB, data=support.EVENTS)
    pq.write_to_dataset(clicks(), tmp_path / "log", partition_cols=["shop"])
    assert json.loads(cli("evaluate", model, tmp_path / "log", "--json").out)["unseen_rate.shop"] == 0


def test_rows_with_no_key_are_spread_over_the_tasks(spark):
    rows = spark.range(400, numPartitions=8).select(F.lit(None).cast("int").alias("user"), F.col("id").alias("at"))
    spark.conf.set("spark.sql.adaptive.enabled", "false")  # It would merge tasks this small.
    try:
        assert grouped(rows, None, SPEC).select(F.spark_partition_id()).distinct().count() > 2
    finally:
        spark.conf.unset("spark.sql.adaptive.enabled")


def test_a_single_series_that_loses_most_rows_says_so_first_and_last_and_outlives_its_report(
    cli, job, tmp_path, monkeypatch
):
    table = pa.table({"minute": np.where(np.arange(500) % 5, np.nan, np.arange(500)), "page": np.arange(500) % 3})
    config = job(table, {"order_by": "minute", "validation": 0.2}, inputs={"page": "category"}, task=JOB["task"])
    with monkeypatch.context() as patched:
        patched.setattr("sparkseq.job.reporter.write_report", lambda run: 1 / 0)
        first, failure, last = cli("run", config).err.splitlines()
    assert (
        first
        == last
        == "warning: "
        + (
            loss
            := '400 of 480 train rows (83.3%) were skipped, because "minute" is empty in them. Check data.order_by.'
        )
    )
    assert "the report could not be written, but the model is kept" in failure
    assert loss in cli("run", config).err
    assert "400 of 480 train rows" in (tmp_path / "run/report.html").read_text().partition('class="cards"')[0]
    cli("predict", tmp_path / "run", tmp_path / "train.parquet", tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["prediction"].equals(load(tmp_path / "run").predict(table)["prediction"])


def test_a_stage_takes_its_key_and_its_target_from_structs(spark, tmp_path):
    flat = support.clicks(6).rename_columns({"user": "who.id", "churned": "who.left"})
    task, data = {"type": "classify", "target": "who.left"}, support.EVENTS | {"group_by": "who.id"}
    model = SequenceModel.load(str(saved(tmp_path, flat, {"page": "category"}, task, data=data)))
    nested = from_arrow(spark, flat).selectExpr("at", "page", "struct(`who.id` id, `who.left` `left`) who")
    found = model.transform(nested).toPandas().sort_values("who.id")
    assert (list(found["who.id"]), list(found.label_index)) == ([f"u{n}" for n in range(6)], [1, 0] * 3)


def test_a_file_that_a_link_leads_to_again_is_read_once(read, tmp_path):
    (tmp_path / "log").mkdir()
    (tmp_path / "log/latest").symlink_to("2024")
    rows, warnings = read({"2024/a.parquet": {"user": [1], "x": [2]}})
    assert (len(rows), "latest/a.parquet" in warnings) == (1, True)


@pytest.mark.parametrize("pattern", ["", "/*.csv"])
def test_a_file_of_predictions_among_the_data_is_named_and_not_read(read, tmp_path, pattern):
    files = {"a.csv": "user,X\n1,5", "scored.csv": "user,X,prediction\n1,5,6", ".scored.csv.sparkseq": "{}"}
    rows, warnings = read(files, source=f"{tmp_path}/log{pattern}")
    assert rows == [{"user": 1, "X": 5}]
    assert f"were not read: {tmp_path}/log/scored.csv" in warnings
    assert len(read({}, source=f"{tmp_path}/log/scored.csv")[0]) == 1


def test_predicting_warns_of_misspelt_text_keys(spark):
    preprocessor = support.preprocessor_of(clicks(), support.config(**JOB, data=support.EVENTS))
    frame = from_arrow(spark, clicks()[:4].set_column(0, "user", pa.array(["7", "7.0", "", ""])))
    said = " ".join(data_warnings(frame, preprocessor))
    assert "is empty text in 2 row(s)" in said
    assert "in 1 row(s), like 7.0" in said


def test_one_cell_among_many_repeats_decides_a_columns_type(spark, tmp_path):
    rows = ["whole,fraction,code,flag,nothing", *["1,2,3,true,NA"] * 5_000, "NA,2.5,007,FALSE,"]
    (tmp_path / "rows.csv").write_text("\n".join(rows))
    (tmp_path / "header.csv").write_text(rows[0])
    full, empty = (
        sources.read_unknown(spark, make_source(str(tmp_path / name), "DATA"), {}, "DATA").frame
        for name in ("rows.csv", "header.csv")
    )
    assert [dtype for _, dtype in full.dtypes] == ["bigint", "double", "string", "boolean", "string"]
    assert full.tail(1) == [(None, 2.5, "007", False, None)]
    assert (empty.columns, empty.count()) == (full.columns, 0)
