"""Spark's tasks tally the drift that a model finds without Spark."""

import json
import re

import pandas as pd
import pyarrow as pa
import pytest

from sparkseq import SequenceModel
from sparkseq.spark.versions import from_arrow
from tests import histories, series, support


def parquet(frame, path):
    return support.parquet(pa.Table.from_pandas(frame, preserve_index=False), path.with_suffix(".parquet"))


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    """The default model for a label table, and its folder."""
    model = histories.fit(*histories.tables(200), model={"hidden": 8}, train={"epochs": 1})
    model.save(folder := tmp_path_factory.mktemp("churn"))
    return model, folder


def test_the_commands_warn_of_another_unit_as_python_does_and_not_of_fresh_users(cli, churn, tmp_path, caplog):
    model, folder = churn
    events, labels = histories.tables(60, seed=1)
    cents = events.assign(amount=events.amount * 100)
    fresh, faulty = parquet(events, tmp_path / "fresh"), parquet(cents, tmp_path / "cents")
    labelled = "--labels", parquet(labels, tmp_path / "labels")
    assert "drifted" not in cli("predict", folder, fresh, tmp_path / "out", *labelled).err

    caplog.clear()
    model.predict(cents, labels=labels)
    of_empty_histories, warning = caplog.messages
    assert '"amount" has drifted' in warning
    assert cli("predict", folder, faulty, tmp_path / "out.csv", *labelled).err == f"{of_empty_histories}\n{warning}\n"
    evaluated = cli("evaluate", folder, faulty, "--json", *labelled)
    assert evaluated.err == warning + "\n"
    assert json.loads(evaluated.out).keys() == model.evaluate(cents, labels=labels).keys()

    figures = json.loads(cli("drift", folder, faulty, "--json", *labelled).out)
    support.assert_close(figures, model.drift(pa.Table.from_pandas(cents), labels).to_pylist())


def test_one_users_few_events_are_enough(cli, churn, tmp_path):
    events, labels = histories.tables(1, seed=2)
    given = parquet(events[:4].assign(amount=events.amount * 100), tmp_path / "events"), tmp_path / "out"
    moment = parquet(labels[:1].assign(cutoff=pd.Timestamp("2024-04-01")), tmp_path / "labels")
    assert '"amount" has drifted' in cli("predict", churn[1], *given, "--labels", moment).err
    shown = cli("drift", churn[1], given[0], "--labels", moment).out
    assert re.search(r"amount +range .* 1 +True", shown)


def test_a_dataframe_of_series_gets_the_figures_of_a_table_in_memory(spark, tmp_path):
    model, sales = series.fit(series.sales(), series.INPUTS), series.sales(12, seed=1)
    model.save(tmp_path)
    table = pa.Table.from_pandas(sales.assign(price=sales.price / 100, weather="snow"))
    figures = SequenceModel.load(str(tmp_path)).drift(from_arrow(spark, table).repartition(3))
    pd.testing.assert_frame_equal(figures, model.drift(table).to_pandas())
    assert set(figures[figures.drifted].input) == {"price", "weather"}
