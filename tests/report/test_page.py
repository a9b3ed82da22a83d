"""The report, in a real browser."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import confusion_matrix

from sparkseq import load
from tests import support


def cells(page, table):
    return page.eval_on_selector_all(f"{table} tr", "rows => rows.map(r => [...r.cells].map(c => c.innerText.trim()))")


def test_it_shows_the_runs_own_figures(trained, opened):
    table = support.sentences(200)
    table = table.set_column(1, "words", pa.array([None, *table["words"].to_pylist()[1:]]))
    run = trained(table, data={"validation": 0}, train={"epochs": 1})
    page, predicted = opened(run), load(run.model.uri).predict(table[1:])

    expected = confusion_matrix(predicted["label"].to_pylist(), predicted["prediction"].to_pylist())
    assert cells(page, ".confusion") == [
        ["", "no", "yes"],
        *([label, *(str(n or "") for n in row)] for label, row in zip(("no", "yes"), expected, strict=True)),
    ]
    answers = {row["text"]: [row["label"], row["prediction"]] for row in predicted.to_pylist()}
    samples = cells(page, "#samples")[1:]
    assert len(samples) == 10
    assert [row[2:] for row in samples] == [answers[row[1]] for row in samples]
    assert cells(page, "#rows")[1] == ["train", "200", "199", "1 as empty_sequence: the sequence is missing or empty"]
    assert cells(page, "#lengths .shares")[0][1] == f"{support.metrics_of(run.root)['training']['padding']:.1%}"
    assert sum(float(row[1][:-1]) for row in cells(page, "#time")) == pytest.approx(100, abs=0.3)
    assert "Nothing was held out" in page.inner_text("#advice")


@pytest.mark.parametrize(
    ("kind", "mistakes"),
    [
        ("weighted tags", "Confusion"),
        ("regress", "Residuals"),
        ("decoded tokens", "Edits"),
        ("a forecast", "Residuals"),
    ],
)
def test_every_chart_is_drawn_within_its_frame_and_the_page_fits_a_phone(trained, opened, kind, mistakes):
    run = trained(support.sentences(150), **support.EVERY_KIND_OF_STEP[kind])
    page, scores = opened(run), support.metrics_of(run.root)["validation"]
    name = next(iter(scores))
    assert cells(page, "#scores")[1][:2] == [name, f"{scores[name]:.4f}"]
    assert mistakes in page.inner_text("#mistakes")

    boxes = page.eval_on_selector_all(
        "svg g", "all => all.map(g => g.getBBox()).map(b => [b.x, b.y, b.width, b.height])"
    )
    x, y, width, height = np.array(boxes).T
    assert len(boxes) >= 9
    assert (width + height > 0).all()
    assert min(x.min(), y.min(), 480 - (x + width).max(), 260 - (y + height).max()) >= 0
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_users_text_stays_text(trained, opened):
    markup = ['"><img src=x onerror=f()>', "</svg></td><script>f()</script>"]
    table = pa.table({markup[0]: [[markup[n % 2], str(n)] for n in range(40)], "</title><u>": markup * 20})
    run = trained(table, inputs={markup[0]: "category"}, task={"type": "classify", "target": "</title><u>"})
    page = opened(run)
    assert page.locator("img, script, u").count() == 0
    assert page.title() == "Predicting </title><u>: sparkseq"
    assert {row[2] for row in cells(page, "#samples")[1:]} == set(markup)


def test_warnings_come_before_the_scores_and_the_chosen_metric_leads_them(trained, opened):
    run = trained(support.sentences(150), train={"metric": "average_precision"})
    metrics, warnings = support.metrics_of(run.root), ['Most rows have no "<b>".', "The second."]
    run.root.write_json("metrics.json", metrics | {"warnings": warnings})
    page, scores = opened(run), metrics["validation"]
    assert page.locator("#warnings p").all_inner_texts() == warnings
    assert page.locator("#warnings").bounding_box()["y"] < page.locator(".cards").bounding_box()["y"]
    figures = [f"{scores[name]:.4f}" for name in ("average_precision", "baseline_average_precision")]
    assert cells(page, "#scores")[1] == ["average_precision", *figures]
    card = page.locator(".cards div").first.inner_text()
    assert card.startswith(f"validation average_precision\n{figures[0]}")
    assert f"the baseline's {figures[1]}" in card
