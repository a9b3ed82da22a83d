"""Reading and preparing, in real Spark."""

import gzip
import json
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkseq.columns.statistics import Statistics
from sparkseq.columns.vocabulary import UNSEEN
from sparkseq.config.files import read_config
from sparkseq.dataset.manifest import Manifest, load_preprocessor, remove_prepared
from sparkseq.run.run_folder import RunFolder
from sparkseq.spark.snapshot import BATCH_BYTES, taken
from sparkseq.spark.versions import from_arrow
from sparkseq.storage import Folder
from tests import support

EVENT_JOB = {
    "inputs": {"page": "category", "spend": "number", "note": "text", "at": "time"},
    "task": {"type": "classify", "target": "churned"},
}
SPLIT_EVENTS = support.EVENTS | {"validation": 0.3}


def contents(output):
    """All of a prepared data set but for where it came from."""
    folder = Folder.at(output) / "data"
    files = {name: folder.read(name) for name in folder.names() if name.endswith(".arrow")}
    return files, Manifest.load(folder).splits, load_preprocessor(folder).codecs


def counts_of(output):
    return {name: split.row_counts for name, split in Manifest.load(Folder.at(output) / "data").splits.items()}


def test_the_result_does_not_depend_on_the_format_or_the_partitioning(cli, job, spark, tmp_path):
    table = support.clicks()
    table = pa.concat_tables([table, support.clicks(5, seed=1)])  # Now some events tie.
    frame = table.to_pandas()
    support.prepare(table, support.config(**EVENT_JOB, data=SPLIT_EVENTS, output=tmp_path / "expected"))
    assert sum(row_counts.ties for row_counts in counts_of(tmp_path / "expected").values()) > 0

    from_arrow(spark, table).repartition(7).write.parquet(str(tmp_path / "parts"))
    from_arrow(spark, table).write.orc(str(tmp_path / "orc"))
    from_arrow(spark, table).createOrReplaceTempView("clicks")
    frame.astype({"at": "datetime64[ns]"}).to_parquet(tmp_path / "from pandas.parquet")
    frame.rename(columns=str.upper).to_csv(tmp_path / "clicks.csv.gz", index=False, lineterminator="\r\n")
    frame.to_csv(tmp_path / "clicks.txt", sep=";", index=False)
    (tmp_path / "clicks.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in table.to_pylist()))
    sources = [
        *(
            str(tmp_path / name)
            for name in ("parts/*.parquet", "orc", "from pandas.parquet", "clicks.csv.gz", "clicks.jsonl")
        ),
        {"path": str(tmp_path / "clicks.txt"), "format": "csv", "options": {"sep": ";"}},
        {"table": "clicks"},
        {"sql": "select /*+ repartition(5) */ * from clicks"},
    ]
    for number, source in enumerate(sources):
        cli("prepare", job(source, SPLIT_EVENTS, **EVENT_JOB), f"output={tmp_path / str(number)}")
        assert contents(tmp_path / str(number)) == contents(tmp_path / "expected"), source


def test_sequence_rows_give_the_same_data_however_they_are_sorted_and_partitioned(cli, job, spark, tmp_path):
    table = support.sentences(300)
    sections = {"inputs": {"text": {"type": "text", "max_vocab": 5}, "sizes": "number"}}
    support.prepare(table, support.config(**sections, data={"validation": 0.2}, output=tmp_path / "expected"))
    from_arrow(spark, table).repartitionByRange(6, "label", "total").createOrReplaceTempView("by_label")
    cli("prepare", job({"table": "by_label"}, {"validation": 0.2}, **sections))
    assert contents(tmp_path / "run") == contents(tmp_path / "expected")


def test_a_table_that_changes_as_it_is_read_gives_one_snapshot(cli, job, tmp_path):
    # Unlike rand(), whose seed is fixed with the plan, this differs at every read.
    chance = "cast(reflect('java.lang.Math', 'random') as double)"
    words = f"array_repeat(string({chance}), 1 + int(9 * {chance}))"
    query = f"select {words} words, id % 2 label from range(900) where {chance} < 0.5"
    cli("prepare", job({"sql": query}, {"validation": 0.3}))
    for name, split in Manifest.load(Folder.at(tmp_path / "run" / "data")).splits.items():
        stored = pa.ipc.open_file(tmp_path / "run" / "data" / split.shards[0].file).read_all()
        assert (len(stored), sum(stored["length"].to_pylist())) == (split.row_counts.used, split.tokens)
        unseen = {token == UNSEEN for row in stored["c0"].to_pylist() for token in row}
        assert unseen == {name == "validation"}


@pytest.mark.usefixtures("nothing_left_held")
def test_the_limit_on_a_batchs_bytes_is_lifted_only_for_narrow_rows_and_put_back(spark):
    rows = from_arrow(spark, support.clicks())

    def limit_while_held(inputs, frame=rows, owns_session=True):
        spec = support.config(inputs, EVENT_JOB["task"], data=support.EVENTS).spec()
        with taken(frame, spec, owns_session):
            return spark.conf.get(BATCH_BYTES, None)

    narrow = {"page": "category"}
    assert limit_while_held(narrow) == str(2**31 - 1)
    assert limit_while_held(narrow, owns_session=False) is None
    assert limit_while_held(narrow, rows.selectExpr("*", "array(spend) spends")) is None
    assert limit_while_held({"note": "text"}) is None
    spark.conf.set(BATCH_BYTES, "1m")
    try:
        assert (limit_while_held(narrow), spark.conf.get(BATCH_BYTES)) == ("1m", "1m")
    finally:
        spark.conf.unset(BATCH_BYTES)


def test_null_keys_are_counted_and_a_key_with_too_many_events_is_refused_or_bounded(cli, job, tmp_path):
    query = "select if(id < 50, null, if(id < 60, 'small', 'bot')) user, id at, id % 7 page from range(520060)"
    config = job({"sql": query}, support.EVENTS, inputs={"page": "category"}, task={"type": "next", "target": "page"})
    refused = cli("prepare", config, status=2)
    assert "the limit is 500,000, in the row with user='bot'" in refused.err

    cli("prepare", config, "data.max_length=100")
    row_counts = counts_of(tmp_path / "run")["train"]
    assert (row_counts.used, row_counts.skipped) == (110, {"null_key": 50, "overlong": 519_900})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[[1.0]], [[float("inf")]]], "tags": [["a"], ["b"]]}, "inputs.x: a value is infinite (inf)"),
        ({"x": [[[1.0]], [[1.0]] * 4], "tags": [["a"], list("aba")]}, '"tags" has 3 tokens and "x" has 4'),
        ({"x": [[[1.0] * 12] * 2, [[1.0] * 11]], "tags": [list("ab"), ["a"]]}, "11 numbers where others have 12"),
    ],
)
def test_bad_values_reach_the_user_as_an_error_with_their_column_and_row(cli, job, tmp_path, columns, message):
    table = pa.table({"id": [7, 8]} | columns)
    (tmp_path / "rows").mkdir()
    for row in (0, 1):  # In partitions of their own, where neither can be compared with the other.
        pq.write_table(table[row : row + 1], tmp_path / "rows" / f"{row}.parquet")
    task = {"type": "classify", "target": "tags", "per": "token"}
    refused = cli("prepare", job(str(tmp_path / "rows"), inputs={"x": "number"}, task=task), status=2)
    assert message in refused.err
    assert "in the row with id=8" in refused.err
    assert len(refused.err.partition("error: ")[2].splitlines()) == 2


def test_a_csv_file_keeps_its_ids_and_categories_as_written(cli, job, tmp_path):
    rows = ["user,at,code.x,spend", "007,10,NA,NA", '007,9,"a,\n""b""",1.5', "7,1, 01,", "7,2,1, 2.5 ", "NA,1,,1e0"]
    (tmp_path / "events.csv").write_text("\ufeff" + "\n".join(rows))
    inputs, task = {"code.x": "category", "spend": "number"}, {"type": "next", "target": "code.x"}
    config = job(str(tmp_path / "events.csv"), support.EVENTS, inputs=inputs, task=task)
    assert "1 row skipped: null_key" in cli("prepare", config).out
    cli("prepare", config, "data.train.options.nullValue=''")
    _, splits, codecs = contents(tmp_path / "run")
    assert (splits["train"].sequences, splits["train"].row_counts.used) == (3, 5)
    assert codecs["code.x"].values == ["01", "1", "NA", 'a,\n"b"']
    assert codecs["spend"].mean == pytest.approx([5 / 3], abs=1e-3)


def test_the_files_of_a_csv_source_are_each_read_by_their_own_header_which_may_have_a_nameless_column(
    cli, job, tmp_path
):
    frame, folder = support.clicks().to_pandas(), tmp_path / "parts"
    folder.mkdir()
    frame[:50].to_csv(folder / "a.csv")
    frame[50:].to_csv(folder / "b.csv")
    config = job(str(folder), support.EVENTS, **EVENT_JOB)
    cli("prepare", config)
    assert counts_of(tmp_path / "run")["train"].used == len(frame)
    before = contents(tmp_path / "run")
    frame[50:].iloc[:, ::-1].to_csv(folder / "b.csv")
    assert "Preparing" in cli("prepare", config).out
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"user,at,x\nu,1,1\nu,2,2,extra\n", "more or fewer fields than the header"),
        ("a.csv", b"user,at,x\nu,1,1\nu,2,twelve\n", '"x" must hold numbers, but'),
        ("a.csv", "user,at,x\nJosé,1,1\n".encode("latin-1"), "is not in UTF-8"),
        ("a.csv", b"user~at~x\nu~1~1\n", 'set options: {sep: "~"}'),
        ("a.csv", b"user,at,x\nu,01/02/24,1\n", "would be ordered as text"),
        ("a.csv.gz", gzip.compress(b"user,at,x\n", mtime=0), "no row is left to train on"),
        ("a.jsonl", b'{"user": "u", "at": 1, "x": 1}\n{"user": \n', "one whole object on each line"),
        ("a.parquet", b"not parquet at all", "Check that the file is whole"),
        ("a.xlsx", b"PK", "cannot be read as a workbook"),
        ("a.sav", b"$FL2", "names no format"),
    ],
)
def test_a_file_that_cannot_be_read_rightly_is_refused_with_its_cause(cli, job, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    config = job(str(tmp_path / name), support.EVENTS, inputs={"x": "number"}, task={"type": "next", "target": "x"})
    refused = cli("prepare", config, status=2)
    assert message in refused.err
    assert "\tat " not in refused.err


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.train=/no/such.parquet", "data.train: there is nothing at /no/such.parquet"),
        ("data.test=/no/such*.parquet", "data.test: there are no files at"),
        ("data.train={table: nowhere}", "`nowhere` cannot be found"),
        ("data.train={sql: selec 1}", "Syntax error"),
        ("inputs={wrods: category}", 'Did you mean "words"?'),
        ("inputs.words=number", "but a number column takes numbers"),
        ("train.epoch=1", 'Did you mean "epochs"?'),
    ],
)
def test_a_mistake_is_refused_before_any_work(cli, job, tmp_path, override, message):
    assert message in cli("run", job(support.sentences()), override, status=2).err
    assert not (tmp_path / "run").exists()


def test_prepared_data_is_reused_only_while_the_files_and_the_config_are_unchanged(cli, job, tmp_path):
    config = job(support.sentences())
    cli("prepare", config)
    assert "Reusing" in cli("prepare", config, "train.lr=0.1").out
    assert "Preparing" in cli("prepare", config, "data.validation=0.5").out
    support.parquet(support.sentences(70), tmp_path / "train.parquet")
    assert "Preparing" in cli("prepare", config, "data.validation=0.5").out
    assert sum(row_counts.read for row_counts in counts_of(tmp_path / "run").values()) == 70


def test_a_run_that_began_before_scales_were_robust_makes_its_own_data_again(cli, job, tmp_path):
    table = support.sentences()
    table = table.set_column(3, "sizes", pa.array([[1e15], *table["sizes"].to_pylist()[1:]]))
    config, run = job(table, inputs={"sizes": "number"}), RunFolder(tmp_path / "run")
    cli("prepare", config)
    assert load_preprocessor(run.data).codecs["sizes"].quantiles

    given = read_config(str(config))
    with mock.patch.object(Statistics, "add_sample"):
        _, manifest, preprocessor = support.prepare(table, given)
    assert not preprocessor.codecs["sizes"].quantiles
    run.root.write_json("run.json", {"format": "run", "version": 1, "given": given.stored(exclude_unset=True)})
    run.root.write_json("attempts.json", [{"data": manifest.digest(preprocessor)}])
    run.checkpoints.write("step-1-epoch-0.safetensors", b"")
    remove_prepared(run.data)
    cli("prepare", config)
    assert load_preprocessor(run.data).codecs == preprocessor.codecs


def test_a_split_by_a_column_of_a_csv_file_is_the_same_as_in_memory(cli, job, tmp_path):
    frame = support.clicks().to_pandas()
    frame["fold"] = frame.groupby("user")["at"].rank(ascending=False).where(lambda rank: rank <= 3)  # 1.0, or empty.
    frame.to_csv(tmp_path / "clicks.csv", index=False)
    splits = {"validation": {"column": "fold", "value": 2}, "test": {"column": "fold", "value": "1"}}
    sections = {"inputs": {"page": "category"}, "task": {"type": "next", "target": "page"}}
    support.prepare(frame, support.config(**sections, data=support.EVENTS | splits, output=tmp_path / "expected"))
    cli("prepare", job(str(tmp_path / "clicks.csv"), support.EVENTS | splits, **sections), f"output={tmp_path / 'csv'}")
    assert contents(tmp_path / "csv") == contents(tmp_path / "expected")
    assert counts_of(tmp_path / "csv")["test"].read == 30
