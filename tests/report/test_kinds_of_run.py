"""The report of histories, and of a run with no target."""

import pandas as pd
import pytest

from tests import support
from tests.report import histories
from tests.report.histories import cells, text

LEFT = {"type": "classify", "target": "left"}


@pytest.mark.parametrize(
    ("table", "sections", "unit"),
    [
        (support.sentences(), {"data": {"validation": 0.3}}, "tokens"),
        (support.clicks(), {"data": support.EVENTS | {"validation": 0.3}, "inputs": {"page": "category"}}, "moments"),
        (support.sentences(), {}, "tokens"),
    ],
)
def test_embed_shows_its_loss_and_what_to_do_next(tmp_path, table, sections, unit):
    scores = support.fit(table, tmp_path, task={"type": "embed"}, **sections).metrics["validation"]
    page = (tmp_path / "report.html").read_text()
    if scores:
        assert cells(page, "scores")[1] == ["loss", f"{scores['loss']:.4f}", f"{scores['baseline_loss']:.4f}"]
    for said in ("One vector for each sequence", "train.warm_start", f"{unit} in a sequence", "column embedding"):
        assert said in text(page)
    for unsaid in ("Confusion", "Sample predictions", "--explain", "LightGBM", "summaries of", 'id="inputs"'):
        assert unsaid not in page


def test_label_rows_with_no_event_are_counted_and_shown_as_such(tmp_path):
    events, labels = histories.tables(10)
    labels.loc[:2, "cutoff"] = histories.START
    events["at"] = histories.START + pd.Timedelta(days=1)
    _, page = histories.fit(tmp_path, events, labels, LEFT, data={"validation": 0})
    assert "3 of those used have no event before them" in cells(page, "rows")[1][3]
    headings, *samples = cells(page, "samples")
    assert headings[:2] == ["moments", "page"]
    assert [row[:2] for row in samples[:3]] == [["0", "(no events)"]] * 3
    assert {row[0] for row in samples[3:]} == {"1"}
    assert "Loss, with the lasso's penalty in training" in text(page)
    assert "LightGBM" not in page


@pytest.mark.parametrize(("name", "kind"), [("plan", "category"), ("weight", "number"), ("joined", "time")])
def test_inputs_that_all_describe_the_example_are_shown_as_they_are(tmp_path, name, kind):
    events, labels = histories.tables(10)
    labels["joined"] = histories.START - pd.to_timedelta(labels.user, "D")
    _, page = histories.fit(tmp_path, events, labels, LEFT, {name: kind}, {"validation": 0})
    headings, *samples = cells(page, "samples")
    assert (headings[1], len(samples)) == (name, 10)
    if name == "plan":
        assert sorted(row[1:3] for row in samples) == sorted(labels[["plan", "left"]].to_numpy().tolist())
    assert {row[0] for row in cells(page, "inputs")} == {name, "at"}


def test_several_labels_have_a_ranking_and_no_rival(tmp_path):
    events, labels = histories.tables(40)
    labels["tags"] = [[plan, left] for plan, left in zip(labels.plan, labels.left, strict=True)]
    _, page = histories.fit(tmp_path, events, labels, {"type": "multilabel", "target": "tags"})
    assert {row[0] for row in cells(page, "inputs")} == {*histories.INPUTS, "at"}
    assert "the log-odds of the likeliest label" in page
    assert "LightGBM" not in page
