"""The report's ranking of the inputs."""

import pyarrow as pa
import pytest

from sparkseq.dataset.batch import by_length
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.sample import sample_rows
from sparkseq.model.attribution import Attributor
from sparkseq.model.store import load_network
from sparkseq.report import input_ranking
from sparkseq.report.page import write_report
from sparkseq.run.run_folder import RunFolder
from tests import support
from tests.report import histories
from tests.report.histories import cells, text


def page_of(run):
    write_report(run)
    return run.report.read("").decode()


def test_each_tasks_planted_input_is_first_with_the_mean_size_of_its_contributions(tmp_path, monkeypatch):
    monkeypatch.setattr(input_ranking, "_MOST_SECONDS", 100)
    events, labels = histories.tables()
    events = events.rename(columns={"amount": "<b>amount"})
    inputs = {"page": "category", "plan": "category", "<b>amount": "number"}
    tasks = [
        {"name": name, "type": kind, "target": name} for name, kind in (("value", "regress"), ("tier", "classify"))
    ]
    _, page = histories.fit(tmp_path, events, labels, tasks, inputs, train={"epochs": 12, "lr": 0.02})
    assert [cells(page, f"inputs-{name}")[0][0] for name in ("value", "tier")] == ["<b>amount", "plan"]
    assert "<b>amount" not in page
    assert "contribution to the predicted value, in its own unit" in text(page)

    run = RunFolder(str(tmp_path))
    network, rows = load_network(run.model), sample_rows(run.data, Manifest.load(run.data).splits["validation"], 999)
    expected, _ = Attributor(network).importance(batch for _, batch in by_length(rows, network.preprocessor, 9999))
    assert {name: float(size) for name, size, _ in cells(page, "inputs-value")} == pytest.approx(expected, abs=1e-3)
    assert expected.keys() == {*inputs, "at"}


def test_it_shows_fifteen_inputs_of_a_bounded_sample(trained, monkeypatch):
    table = support.sentences(100)
    for n in range(17):
        table = table.append_column(f"x{n}", table["sizes"])
    run = trained(table, inputs={f"x{n}": "number" for n in range(17)}, data={"validation": 0}, train={"epochs": 1})
    monkeypatch.setattr(input_ranking, "_MOST_SECONDS", 0)
    page = page_of(run)
    assert len(cells(page, "inputs")) == 15
    assert "the first 15 of 17" in page
    assert "On 25 of the 100 train sequences." in text(page)

    monkeypatch.setattr(Attributor, "importance", lambda *_: 1 / 0)
    assert "could not be ranked. ZeroDivisionError" in page_of(run)


def test_sequences_that_would_take_too_long_are_not_ranked(trained, monkeypatch):
    table = pa.table({"a": [[1.0, 2.0] * 150] * 4, "b": [[3.0, 4.0] * 150] * 4, "label": ["yes", "no"] * 2})
    run = trained(table, inputs={"a": "number", "b": "number"}, data={"validation": 0}, train={"epochs": 1})
    monkeypatch.setattr(input_ranking, "token_budget", lambda network: 1)
    assert "sequences of more than 250 tokens would take too long" in text(page_of(run))


@pytest.mark.parametrize(("kind", "explains"), [("classify", True), ("next", False)])
def test_a_lone_input_is_not_ranked_and_explain_is_offered_where_it_works(trained, kind, explains):
    page = page_of(trained(support.sentences(), **support.EVERY_KIND_OF_STEP[kind]))
    assert 'id="inputs"' not in page
    assert 'id="rival"' not in page
    assert ("--explain" in page) == explains
