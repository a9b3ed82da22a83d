"""What the report shows of a task with two classes."""

import re

import numpy as np
import pytest

from sparkseq import load
from sparkseq.dataset.manifest import Manifest
from sparkseq.model.network import Network
from sparkseq.model.store import load_network
from sparkseq.report.page import write_report
from sparkseq.report.sample_evaluation import SampleEvaluation
from sparkseq.tasks.figures import Deciles, lift
from tests import support


def between(page, start, end):
    return page.partition(start)[2].partition(end)[0]


def test_it_names_the_positive_class_and_its_chart_and_table_match_the_predictions(trained):
    table, task = support.sentences(200), {"type": "classify", "target": "label", "positive": "no"}
    inputs = {"words": "category", "id": "number"}  # With `id`, no two scores tie.
    run = trained(table, inputs=inputs, task=task, data={"validation": 0})
    write_report(run)
    page = run.report.read("").decode()
    rows = load(run.model.uri).predict(table.to_pandas()).sort_values("positive_probability", ascending=False)
    predicted, observed = (
        own.to_numpy().reshape(10, 20).mean(axis=1) for own in (rows.positive_probability, rows.label == "no")
    )
    expected = [predicted, observed, observed / observed.mean(), observed.cumsum() / observed.sum()]

    assert "The positive class is no." in re.sub("<.*?>", "", page)
    cells = re.findall("<td>(.*?)</td>", between(page, "Lift by decile", "</table>"))
    assert np.array(cells, float).reshape(10, 4) == pytest.approx(np.transpose(expected), abs=1e-4)
    dots = re.findall("<title>(.*?)</title>", between(page, 'aria-label="Calibration"', "</svg>"))
    assert np.array(dots, float) == pytest.approx(observed[::-1], abs=1e-4)


def test_a_stored_model_with_no_positive_probability_has_the_same_deciles(trained):
    run = trained(support.sentences(100), data={"validation": 0})
    network, split, found = load_network(run.model), Manifest.load(run.data).splits["train"], []
    ((task, target),) = network.tasks.with_targets(network.preprocessor)
    for calibrate in (True, None):
        own = Network(
            network.preprocessor,
            network.config,
            network.tasks.replaced([task.model_copy(update={"calibrate": calibrate})]),
        )
        own.load_state_dict(network.state_dict())
        (answers,) = SampleEvaluation.of(own.eval(), run.data, split).answers
        assert ("positive_probability" in answers[0].predictions.schema.names) == bool(calibrate)
        found.append(task.figures(target, answers)[-1])
    assert found[0] == found[1]


def test_with_no_positives_there_is_no_lift():
    assert lift(Deciles("yes", np.full(10, 0.1), np.zeros(10))).rows["0-10%"] == [0.1, 0, None, None]
