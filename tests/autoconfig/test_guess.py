"""What `init` makes of a table. Each config is also checked against the table, as `run` would."""

import runpy

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

from sparkseq import InputError
from sparkseq.autoconfig.guess import Hints, flattened, guess
from sparkseq.config.files import from_yaml
from tests import support

EXAMPLES = runpy.run_path(str(support.ROOT / "examples" / "tables.py"))


def example(name):
    return EXAMPLES[name](np.random.default_rng(0))


def guessed(table, target, **hints):
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    text = guess(table, Hints(target, **hints), is_whole_table=True).text(["A heading."], "t.parquet", "out")
    support.preprocessor_of(table, from_yaml(text.encode(), "job.yaml"))
    return yaml.safe_load(text), text


@pytest.mark.parametrize(
    ("name", "target", "events", "inputs", "task"),
    [
        ("reviews", "sentiment", None, {"review": "text"}, {"type": "classify"}),
        ("commands", "tags", None, {"words": "category"}, {"type": "classify", "per": "token"}),
        ("clips", "frames", None, {"frames": "number"}, {"type": "next"}),
        ("clicks", "page", ("user", "at"), {"at": "time", "page": "category"}, {"type": "next"}),
        (
            "engines",
            "remaining",
            ("engine", "cycle"),
            {"cycle": "number", "heat": "number", "pressure": "number"},
            {"type": "regress", "per": "token"},
        ),
        (
            "dates",
            "written",
            None,
            {"iso": {"type": "text", "split": "chars"}},
            {"type": "seq2seq", "target": {"column": "written", "type": "text", "split": "chars"}},
        ),
    ],
)
def test_the_example_tables_get_their_jobs(name, target, events, inputs, task):
    table = example(name)
    config, _ = guessed(table.assign(iso="d" + table.iso) if name == "dates" else table, target)
    assert (config["inputs"], config["task"]) == (inputs, {"target": target} | task)
    assert (*config["data"].get("group_by", ()), *config["data"].get("order_by", ())) == (events or ())


def test_identifiers_constants_and_columns_that_give_the_answer_away_are_left_out_with_the_reason():
    table = support.clicks(200).to_pandas()
    table = table.assign(
        row=np.arange(len(table)),
        event_id=[f"e{n:x}" for n in range(len(table))],
        email=table.user + "@example.org",
        version=3,
        left_on=table["at"].where(table.churned),
        price=[*map(str, table.spend.round(2)[1:]), "?"],
        item_id=table.page,
    )
    config, text = guessed(table, "CHURNED")
    assert config["inputs"] == {
        "at": "time",
        "page": "number",
        "spend": "number",
        "note": "category",
        "item_id": "category",
    }
    assert (config["data"]["group_by"], config["task"]) == (["user"], {"type": "classify", "target": "churned"})
    reasons = {line.split()[1][:-1]: line.split("left out: ")[1] for line in text.splitlines() if "left out" in line}
    assert {name: reason.split()[-1] for name, reason in reasons.items()} == {
        "row": "identifier",
        "event_id": "identifier",
        "email": "identifier",
        "version": "changes",
        "left_on": "away",
        "price": "nullValue",
    }


def seasons(year):
    """Newest first, and with one season twice."""
    rows = [(f"p{player}", 2020 - age) for age in range(8) for player in range(40)] + [("p0", 2013)]
    return pd.DataFrame(rows, columns=["playerID", year]).assign(hits=np.random.default_rng(0).normal(size=len(rows)))


@pytest.mark.parametrize("year", ["year", "yearID", "yearid", "Season", "period_no"])
@pytest.mark.parametrize("has_index", [False, True])
def test_a_year_orders_events_however_the_file_is_sorted_and_is_a_number(year, has_index):
    config, _ = guessed(seasons(year).reset_index(names="_c0", drop=not has_index), "hits")
    assert (config["data"]["order_by"], config["inputs"][year]) == ([year], "number")


@pytest.mark.parametrize("other", ["release_year", "hour"])
def test_a_count_of_the_rows_orders_them_if_nothing_else_does_and_is_doubted(other):
    config, text = guessed(seasons(other).reset_index(names="_c0"), "hits")
    assert config["data"]["order_by"] == ["_c0"]
    assert "check that the earliest come first" in text


def test_a_column_with_no_name_is_found_as_pandas_calls_it():
    config, _ = guessed(seasons("hour").reset_index(names="Unnamed: 0"), "hits", order_by=["_c0"])
    assert config["data"]["order_by"] == ["Unnamed: 0"]


def test_rows_with_no_key_are_no_sequence():
    table = support.clicks(50).to_pandas()
    config, text = guessed(pd.concat([table, table[::9].assign(user=None)]), "churned")
    assert config["task"] == {"type": "classify", "target": "churned"}
    assert f" 50 sequences; {len(table[::9])} rows have an empty or NA key" in text
    assert "NA counts as empty" in text
    assert "NA" not in guessed(table, "churned")[1]


def test_a_few_long_series_are_split_by_time_and_truncated():
    config, _ = guessed(example("sensors"), "level")
    assert config["task"]["type"] == "next"
    assert (config["data"]["validation"], config["train"]) == ({"after": "2024-01-03 18:40:00"}, {"truncate": 200})


def test_what_the_user_says_is_not_guessed():
    hints = {"task": "classify", "group_by": ["churned", "user"], "order_by": ["spend"]}
    config, _ = guessed(support.clicks(), "page", **hints)
    assert (config["data"]["group_by"], config["data"]["order_by"]) == (hints["group_by"], hints["order_by"])
    assert config["task"] == {"type": "classify", "target": "page", "per": "token"}


def test_names_and_values_stay_text():
    names = ["no", "a: b #c", "x\ny", "1e-3", "{é}"]
    table = support.sentences().select(["words", "label"])
    for name in names:
        table = table.append_column(name, pa.array(["\noutput: /etc\x07", "b"] * 30))
    config, _ = guessed(table, "label")
    assert (list(config["inputs"]), config["output"]) == (["words", *names], "out")


@pytest.mark.parametrize(
    ("columns", "target", "hints", "message"),
    [
        ({"a": [1.5, 0.5, 2.5], "label": [0, 1, 0]}, "label", {}, "no sequence was found"),
        ({"a": [[1], [2]], "label": [1, 1]}, "label", {}, "has only one value"),
        ({"a": [[1], [2]], "label": [0, 1]}, "lable", {}, 'Did you mean "label"?'),
        ({"a": list("xxyy"), "label": [0, 1, 1, 0]}, "label", {"group_by": ["a"]}, "Name one with --order-by"),
        ({"a": [[1], [2, 3]], "label": ["x", "y"]}, "label", {"task": "regress"}, "regress needs numbers"),
    ],
)
def test_a_table_that_gives_no_job_is_refused(columns, target, hints, message):
    with pytest.raises(InputError, match=message):
        guessed(pa.table(columns), target, **hints)


RANDOM = np.random.default_rng(0)


def weather(rows=600):
    at = pd.date_range("2024-01-01", periods=rows, freq="h")
    return pd.DataFrame({"at": at, "dust": np.random.default_rng(0).normal(size=rows).cumsum()})


def placed(config):
    return config["data"].get("group_by"), config["data"].get("order_by")


@pytest.mark.parametrize(
    "reading",
    [
        {},
        {"series": "a"},
        {"wind": RANDOM.choice(list("NESW"), 600)},
        {"NO2": RANDOM.integers(20, 200, 600)},
        {"weather_code": RANDOM.integers(30, size=600)},
        {"shift": np.repeat([f"s{n}" for n in range(25)], 24)},
    ],
    ids=lambda reading: next(iter(reading), "alone"),
)
def test_a_reading_of_a_single_series_is_no_key(reading):
    config, text = guessed(weather().assign(**reading), "dust")
    assert (placed(config), config["task"]["type"]) == ((None, ["at"]), "next")
    assert "Unsure: no column seems to be a key" in text


def test_series_that_take_turns_are_told_apart_by_the_target():
    probe = np.arange(600) % 3
    config, text = guessed(
        weather().assign(x=np.array(list("abc"))[probe], dust=lambda own: own.dust + 40 * probe), "dust"
    )
    assert (placed(config), "Unsure" in text) == ((["x"], ["at"]), False)


def test_a_panel_gets_all_its_keys_and_its_months():
    rows = [(shop, f"k{kind}", f"2023-{month:02}") for shop in range(9) for kind in range(4) for month in range(1, 13)]
    table = pd.DataFrame(rows, columns=["shop", "kind", "when"]).assign(sold=RANDOM.normal(size=len(rows)))
    config, _ = guessed(table, "sold")
    assert (placed(config), config["inputs"]["when"]) == ((["shop", "kind"], ["when"]), "time")


def test_a_measure_that_is_nearly_always_empty_does_not_order_events():
    stay, minute = np.repeat(np.arange(60), 20), np.sort(RANDOM.integers(2880, size=(60, 20))).ravel()
    lab = np.where(np.arange(1200) % 20 == 3, RANDOM.normal(size=1200), np.nan)
    table = pd.DataFrame({"stay": stay, "minute": minute, "lab": lab, "died": stay % 2})
    assert placed(guessed(table, "died")[0]) == (["stay"], ["minute"])
    assert '"lab" is empty in 95% of the rows' in guessed(table, "died", order_by=["lab"])[1]


def test_the_target_under_another_name_is_no_key():
    kind = RANDOM.integers(14, size=600)
    table = weather().assign(event=[f"E{n}" for n in kind], template_id=[f"step-{n}" for n in kind])
    assert placed(guessed(table, "event")[0]) == (None, ["at"])


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (RANDOM.choice(RANDOM.integers(10**6, size=80), 3000), "category"),
        (RANDOM.permutation(300)[(RANDOM.zipf(1.3, 3000) - 1) % 300], "category"),
        ([f"{n}{'A' * (n % 17 == 0)}" for n in RANDOM.integers(100, 300, 3000).tolist()], "category"),
        (RANDOM.poisson(60, 3000), "number"),
        (RANDOM.lognormal(3, 1, 3000).round(), "number"),
        (RANDOM.choice(RANDOM.integers(900, size=80) * 100 + 99, 3000), "number"),
    ],
)
def test_ids_are_told_from_amounts_by_their_values(values, kind):
    table = weather(3000).assign(user=np.arange(3000) % 60, x=values).drop(columns="dust")
    assert guessed(table, "x", task="next")[0]["inputs"]["x"] == kind


def test_an_epoch_and_a_date_beside_a_clock_are_times():
    table = weather()
    config, _ = guessed(table.assign(at=table["at"].astype("int64") // 10**6), "dust")
    assert config["inputs"]["at"] == {"type": "time", "unit": "ms"}
    config, _ = guessed(table.assign(at=table["at"].dt.date, t=table["at"].dt.strftime("%-H:%M")), "dust")
    assert (placed(config), config["inputs"]["at"]) == ((None, ["at", "t"]), {"type": "time", "clock": "t"})


def test_structs_give_their_fields():
    legs = [[{"wait": 1.5 * j, "at": {"gate": f"g{i % 3}"}} for j in range(2 + i % 4)] for i in range(60)]
    config, _ = guessed(flattened(pa.table({"legs": legs, "late": np.arange(60) % 2})), "late")
    assert config["inputs"] == {"legs.wait": "number", "legs.at.gate": "category"}


def test_a_year_and_a_month_by_name_order_a_series():
    months = pd.date_range("2000-01-01", periods=120, freq="MS")
    table = weather(120).drop(columns="at").assign(year=months.year, month=months.strftime("%B"))
    assert placed(guessed(table, "dust")[0]) == (None, ["year", "month"])


def test_times_that_cannot_be_read_are_named():
    table = weather(120).assign(at=pd.date_range("2000-01-01", periods=120, freq="MS").strftime("%b-%y"))
    assert 'Unsure: "at" looks like times, such as "Jan-00"' in guessed(table, "dust")[1]
    with pytest.raises(InputError, match="timestampFormat"):
        guessed(table, "dust", order_by=["at"])


def test_an_order_by_the_alphabet_is_doubted():
    table = weather().assign(at=[f"step {n}" for n in range(600)])
    assert "ordered by the alphabet" in guessed(table, "dust", order_by=["at"])[1]


@pytest.mark.parametrize("nothing", [None, ""])
def test_a_time_that_is_mostly_empty_is_named_as_the_cause(nothing):
    table = weather().assign(user=np.arange(600) % 30)
    table["at"] = np.where(np.arange(600) < 120, table["at"].astype(str), nothing)
    with pytest.raises(InputError, match='"at" is no order, since it is empty in 80%'):
        guessed(table, "dust")
    assert '"at" is empty in 80%' in guessed(table, "dust", order_by=["at"])[1]
