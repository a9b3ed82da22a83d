"""Each config in conf/ learns what its table holds. tests/integration/test_examples.py runs them in Spark."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import sparkseq
from tests import support

BARS = {
    "text_classifier": lambda scores: scores["accuracy"] > 0.95,
    "tagger": lambda scores: scores["span_f1"] > 0.95,
    "remaining_life": lambda scores: scores["rmse"] < 0.4 * scores["baseline_rmse"],
    "next_event": lambda scores: scores["accuracy"] > scores["baseline_accuracy"] + 0.3,
    "recommender": lambda scores: scores["hit_at_10"] > 0.4 > 0.2 > scores["baseline_hit_at_10"],
    "process": lambda scores: scores["activity.accuracy"] > 0.9 and scores["at.mae"] < 0.4 * scores["at.baseline_mae"],
    "churn": lambda scores: scores["auc"] > 0.85,
    "anomalies": lambda scores: scores["mae"] < 0.5 * scores["baseline_mae"],
    "sequence_to_sequence": lambda scores: scores["exact_match"] > 0.9,
    "forecast": lambda scores: scores["mase"] < 0.5 * scores["baseline_mase"],
    "frame_forecast": lambda scores: scores["rmse"] < 0.7 * scores["baseline_rmse"],
}


@pytest.mark.parametrize("name", support.EXAMPLES)
def test_it_learns(name, example_tables, monkeypatch):
    monkeypatch.chdir(example_tables)
    table, sections = support.arguments_of(name)
    model = sparkseq.fit(table, **sections)
    scores = model.metrics["validation"]
    assert BARS[name](scores), scores

    if name == "anomalies":
        scored = model.predict(table).dropna()
        assert roc_auc_score(scored.fault, scored.surprise) > 0.99
    if name == "next_event":
        model.save("runs/next_event")
        months = {name: table[table["at"].dt.month == n] for n, name in enumerate(("january", "february"), 1)}
        exec(support.blocks("docs/running.md", "python")[0], names := {"sparkseq": sparkseq, "pd": pd} | months)
        assert len(names["predictions"]) == months["february"].user.nunique()
    if page := {"recommender": "recommending", "process": "processes"}.get(name):
        model.save(f"runs/{name}")
        names = {"sparkseq": sparkseq, "pd": pd, "np": np}
        for example in support.blocks(f"docs/{page}.md", "python"):
            exec(example, names)
        if name == "process":
            assert names["days_left"].between(1, 6).all()
        else:
            assert names["offers"].prediction.isin(names["in_stock"]["item"]).all()
    if name == "sequence_to_sequence":
        assert model.predict(pd.DataFrame({"written": ["Mar 09, 1987"]})).prediction[0] == "1987-03-09"


def test_the_demo_learns_from_its_year_of_flights():
    table, sections = support.arguments_of("flights", lambda _: support.flights())
    sections["train"]["workers"] = 1
    assert sparkseq.fit(table, **sections).metrics["validation"]["accuracy"] >= 0.3
