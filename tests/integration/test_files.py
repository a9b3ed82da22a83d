"""Text files as people save them give the clean table's rows, or a message that says what to do."""

import datetime
import gzip
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkseq import InputError, load
from sparkseq.columns.time import microseconds
from sparkseq.config.files import make_source
from sparkseq.model.store import save_network
from sparkseq.spark.failures import translated
from sparkseq.spark.io import sources
from sparkseq.spark.io.reading import ReadRequest
from sparkseq.spark.versions import to_arrow
from sparkseq.storage import Folder
from tests import support

EVENTS = support.config(
    {"page.name": "category", "spend": "number", "at": "time"},
    {"type": "next", "target": "spend"},
    data=support.EVENTS,
).spec()
ROWS = [
    ["007", "2024-03-10 02:30:00", "NA", 1234.5],  # An hour that New York skips.
    ["7", "2024-01-31 13:45:00", 'a;\n"b"', None],
    ["7", "2024-02-01 00:00:00", "é", -0.5],
]
CLEAN = """user,at,page.name,spend
007,2024-03-10T02:30:00,NA,1234.5
7,2024-01-31 13:45,"a;
""b""\",NA
7,2024-02-01,é,-.5
"""
GERMAN = """\ufeffUSER ; At;Page.Name;Spend;\r
007;10.03.2024 02:30;NA;1.234,5;\r
;;;;\r
\r
7;31.01.2024 13:45;"a;\n""b""\";;\r
   \r
7;01.02.2024;é;\u22120,5;\r
"""
AMERICAN = """Spend,,,
# Exported: 1/2/2024, by "user", at 5

"user","at","page.name","spend"
007,3/10/2024 2:30 AM,NA,"1,234.50"
7,1/31/2024 1:45:00 PM,"a;
""b""\",#N/A
user,at,page.name,spend
7,2/1/2024,é,-5E-1
"""
NAMED_MONTHS = CLEAN.replace(",", "\t")
for _old, _new in [
    ("2024-03-10T02:30:00", "10 Mar 2024 08:00:00.000 +05:30"),
    ("2024-01-31 13:45", "31 Jan 2024 13:45 UTC"),
    ("2024-02-01", "1 Feb 2024"),
]:
    NAMED_MONTHS = NAMED_MONTHS.replace(_old, _new)
RECORDS = [
    {"user": user, "at": at.replace("-", "/"), "page.name": page, "spend": spend and str(spend)}
    for user, at, page, spend in ROWS
]


@pytest.fixture
def read(spark, tmp_path):
    """In a session whose zone is not UTC."""

    def call(files, spec=EVENTS, **options):
        for name, text in files.items():
            content = text if isinstance(text, bytes) else text.encode()
            (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        source, names = make_source({"path": str(tmp_path), "options": options}, "data"), spec.names(True)
        with translated("data"):
            table = to_arrow(sources.read(spark, source, spec, ReadRequest("data", names), types_others=True).frame)
        return table.select(list(spec.locate(names, table.column_names).values())).rename_columns(names)

    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    yield call
    spark.conf.set("spark.sql.session.timeZone", "UTC")


def rows_of(table):
    at = table["at"].combine_chunks()
    at = microseconds(at.cast(pa.large_string()) if at.type == pa.string() else at).cast(pa.timestamp("us"))
    table = table.set_column(1, "at", pa.array(map(str, at.to_pylist())))
    return sorted(list(row.values()) for row in table.to_pylist())


@pytest.mark.parametrize(
    "files",
    [
        {"clean.csv": CLEAN},
        {"german.CSV": GERMAN},
        {"american.csv.gz": AMERICAN},
        {"tabs.csv": NAMED_MONTHS},
        {"mixed-line-ends.csv": CLEAN.replace("\n", "\r\n", 3)},
        {"old-mac.csv": AMERICAN.replace("\n", "\r")},
        {
            "1.csv": "Monday\n" + CLEAN[: CLEAN.index("\n7")],
            "2.csv": "Tuesday\nand on\n" + re.sub("007.*\n", "", CLEAN),
        },
        {"lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS))},
        {"array.json": json.dumps(RECORDS, indent=2)},
    ],
    ids=lambda files: next(iter(files)),
)
def test_every_form_gives_the_same_rows(read, files):
    assert rows_of(read(files)) == ROWS


@pytest.mark.parametrize(
    ("row", "refusal", "options", "at", "spend"),
    [
        ("u;01/02/2024;a;1", "{dayFirst: true} or {dayFirst: false}", {"dayFirst": False}, "2024-01-02", 1),
        ("u;2024-01-01;a;1.234", '{decimal: "."} or {decimal: ","}', {"decimal": ","}, "2024-01-01", 1234),
        ("u;1/2/24;a;1,234", '"1,234"', {"decimal": ",", "timestampFormat": "d/M/yy"}, "2024-02-01", 1.234),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_option_that_settles_it(read, row, refusal, options, at, spend):
    files = {"a.csv": f"user;at;page.name;spend\n{row}\n"}
    with pytest.raises(InputError, match=re.escape(refusal)):
        read(files)
    assert rows_of(read(files, **options)) == [["u", f"{at} 00:00:00", "a", spend]]


def test_a_column_in_doubt_follows_the_others_and_arrays_get_their_types(read):
    inputs = {
        "x": "number",
        "y": "number",
        "frames": "number",
        "ids": "category",
        "words": "category",
        "level": "category",
    }
    text = (
        "x;y;frames;ids;words;level;label\n"
        "1,234;0,5;[[1, 2.5], [nan, None]];[7, 8];['a', \"None's\"];[INFO];007\n"
        "2;1;[];;[];[WARN];7\n"
        '3;2;"[[-1.  2.e-01]\n [nan  3. ]]";[ 7 10];[];[WARN];7\n'
    )
    assert read({"a.csv": text}, support.config(inputs).spec()).to_pydict() == {
        "x": [1.234, 2, 3],
        "y": [0.5, 1, 2],
        "frames": [[[1, 2.5], [None, None]], [], [[-1, 0.2], [None, 3]]],
        "ids": [[7, 8], None, [7, 10]],
        "words": [["a", "None's"], [], []],
        "level": ["[INFO]", "[WARN]", "[WARN]"],
        "label": ["007", "7", "7"],
    }


def test_other_columns_get_types_unless_only_the_named_are_wanted_and_a_header_is_no_pattern(spark, tmp_path):
    header = "user,at,page.name,spend,(É\\E|.*\n"
    (tmp_path / "a.csv").write_text(f"{header}u,,a,n/A,1\n{header.lower()}u,,a,2,3\n")
    source, names = make_source(str(tmp_path / "a.csv"), "data"), EVENTS.names(True)
    for types_others, others in [(True, [1, 3]), (False, ["1", "3"])]:
        table = to_arrow(sources.read(spark, source, EVENTS, ReadRequest("data", names), types_others).frame)
        assert (table["spend"].to_pylist(), table[4].to_pylist()) == ([None, 2], others)


HEADER = "user,at,spend,page.name\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": f"title\n{HEADER}u,,1,a\nu,,1\n"}, "more or fewer fields than the header: u,,1"),
        ({"a.csv": f"{HEADER}u,,1,a\n", "b.csv": "u,,2,a\n"}, "b.csv has none of the columns"),
        ({"a.csv": f"{HEADER}u,,1,a\n", "b.csv": f"{HEADER}u,,2,a\n".replace(",", ";")}, "b.csv by ';'"),
        ({"a.csv": f'{HEADER}u,,"[1. 2. ... 9.]",a\n'}, "and in full"),
        ({"a.csv": f'{HEADER}u,,1,"a\nu,,2,b\n'}, "a quote is never closed"),
        ({"a.csv": f'{HEADER}u,,1,"a\nu,,2,5" b\n'}, "a quoted cell has a stray quote"),
        ({"a.csv": f"{HEADER}u,31/01/2024,1,a\nu,31/02/2024,1,a\n"}, 'must hold times, but .* has "31/02/2024"'),
        ({"a.csv": f"{HEADER}u,,1,['a' 'b']\n"}, "Write arrays with commas"),
        ({"a.csv": f"{HEADER}u,,1,a\n".encode("utf-16")}, "is not in UTF-8"),
        ({"a.csv": ""}, "is empty"),
        ({"a.jsonl": "\n"}, "is empty"),
        ({"a.csv.zip": "PK"}, "Unpack it first"),
        ({"a.jsonl": "\n".join(json.dumps(RECORDS[0] | {"spend": x}) for x in (1, "about 2"))}, 'has "about 2"'),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)


def test_a_csv_file_is_predicted_as_the_typed_table_is_and_a_misspelt_value_is_named(cli, tmp_path):
    start, pages = datetime.datetime(2024, 1, 13), ["007", "7", "home"]
    table = pa.table({"user": [1, 1, 2], "at": [start + datetime.timedelta(n) for n in range(3)], "page": pages})
    job = support.config({"page": "category", "at": "time"}, {"type": "next", "target": "page"}, data=support.EVENTS)
    save_network(support.untrained(table, job), Folder.at(tmp_path / "model"))
    (tmp_path / "in.csv").write_text(
        "Pages\nUser;At;Page\n1;14.01.2024;7\n1;13.01.2024;007\n2;15.01.2024;Home\nTotal;;\n"
    )

    said = cli("predict", tmp_path / "model", tmp_path / "in.csv", tmp_path / "out").err
    assert "1 row(s) were not read, since they have no value in User or At." in said
    assert 'in 1 row(s), "Page" has a value that training never saw, such as "Home". Did you mean "home"?' in said
    found, expected = pq.read_table(tmp_path / "out").sort_by("User"), load(tmp_path / "model").predict(table)
    support.assert_close(found["top_k"][0].as_py(), expected["top_k"][0].as_py())
