"""Reasons, evidence and importance, on data whose causes are known."""

import numpy as np
import pandas as pd
import pytest
import torch

from sparkseq.errors import InputError
from sparkseq.model.attribution import Attributor
from tests import histories, support

EVENTS, LABELS = histories.tables(60, seed=1)


@pytest.fixture(scope="module")
def explained():
    found = histories.trained().predict(EVENTS, labels=LABELS, explain=True, evidence=True, summaries=True)
    return found.assign(silence=[own["since_last"] for own in found.summaries])


def test_the_first_reason_is_the_planted_cause_and_the_evidence_is_its_event(explained):
    complainers = explained[explained.complained & (explained.silence < 15)]
    assert len(complainers) > 10
    for row in complainers.itertuples():
        assert (row.reasons[0]["input"], row.reasons[0]["contribution"] > 1) == ("kind", True)
        (complaint,) = EVENTS[(EVENTS.user == row.user) & (EVENTS.kind == "complaint")]["at"]
        first = row.evidence[0]
        assert (first["position"], first["at"], first["input"]) == (1, str(complaint), "kind")
        assert first["summary"].startswith("kind_complaint")
    silent = explained[~explained.complained & (explained.silence > 30)]
    assert len(silent) > 5
    assert {own[0]["input"] for own in silent.reasons} == {"at"}


def test_reasons_come_largest_first_and_do_not_depend_on_the_other_rows(explained):
    sizes = np.abs([[reason["contribution"] for reason in own] for own in explained.reasons])
    assert (np.diff(sizes) <= 0).all()
    (alone,) = histories.trained().predict(EVENTS, labels=LABELS[7:8], explain=True).reasons
    support.assert_close(list(alone), list(explained.reasons[7]), 1e-3)
    assert (pd.to_datetime([own["at"] for own in explained.evidence[7]]) < LABELS.cutoff[7]).all()


def test_importance_ranks_the_two_causes_first():
    ranked = histories.trained().importance(EVENTS, LABELS.drop(columns="left"))
    assert list(ranked.columns) == ["input", "importance"]
    assert set(ranked.input[:2]) == {"at", "kind"}
    assert set(ranked.input) == set(histories.INPUTS)
    assert ranked.importance[1] > 3 * ranked.importance[2]


@pytest.mark.parametrize("task", [{"type": "classify", "target": "label"}, {"type": "regress", "target": "total"}])
def test_contributions_add_up_to_the_score_less_a_typical_sequences(task):
    table = support.sentences(20)
    network = support.untrained(table, support.config({"words": "category", "sizes": "number"}, task))
    batch, head = support.batch_of(table, network.preprocessor), network.heads[None]
    with torch.no_grad():
        real, typical = (
            head.scores(network.encode(network.inputs.tokens(batch, own), []), batch) for own in (False, True)
        )
    found = Attributor(network)(network.tasks[0], batch).by_input.sum(dim=1)
    torch.testing.assert_close(found, (real - typical)[:, 0], rtol=0, atol=0.03 * float((real - typical).abs().max()))


def test_in_a_text_the_evidence_is_the_word_that_decides():
    table = support.sentences(200).to_pandas()
    model = support.fit(table, inputs={"text": "text"}, train={"epochs": 6, "lr": 0.02})
    found = model.predict(table[table.label == "yes"], evidence=True)
    assert {row.words[row.evidence[0]["position"]] for row in found.itertuples()} == {"w0"}
    with pytest.raises(InputError, match="summaries: this model has none"):
        model.predict(table, summaries=True)


def test_a_model_with_no_single_score_says_so():
    table = support.sentences(20)
    model = support.untrained_model(table, support.config(task={"type": "next", "target": "words"}))
    with pytest.raises(InputError, match="explain: this model has no single score"):
        model.predict(table, explain=True)
