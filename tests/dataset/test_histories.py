"""Summaries and moments, against pandas."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import stats

from sparkseq.dataset.batch import Batch
from sparkseq.dataset.history.ranks import Ranks
from sparkseq.examples import label_rows
from sparkseq.model.inputs import Standardised
from sparkseq.model.members import RankScale
from tests import histories, support
from tests.histories import DAY

EVENTS, LABELS = histories.tables()
LABELS = LABELS.assign(row=np.arange(len(LABELS)))


def preprocessor_of(events=EVENTS, inputs=histories.EVENT_INPUTS, **data):
    data = histories.DATA | {"labels": {"source": "/labels", "as_of": "cutoff"}} | data
    job = support.config(inputs, histories.LEFT, data=data)
    return support.preprocessor_of(pa.table(events), job, labels=pa.table(LABELS))


def encoded(preprocessor, events=EVENTS, labels=LABELS, batch_rows=1000):
    """In the order of the label rows."""
    chunks = support.examples_of(pa.table(events), preprocessor.spec, batch_rows, pa.table(labels))
    rows = np.concatenate([own.subjects["row"].to_numpy()[own.owners] for own in chunks])
    return pa.concat_batches(list(map(preprocessor.encode, chunks))).take(np.argsort(rows))


def seen_by(label):
    return EVENTS[(EVENTS.user == label.user) & (EVENTS["at"] < label.cutoff)]


def expected_summaries(label, span):
    events = seen_by(label)
    ages = (label.cutoff - events["at"]) / DAY
    recent, latest = (0.5 ** (ages / (span / share)) for share in (4, 16))
    is_moment = ~events["at"].duplicated()
    gaps = -ages[is_moment].diff().dropna()
    found = {
        "events": len(events),
        "moments": is_moment.sum(),
        "events_per_moment": events.groupby("at").size().mean(),
        "moments_per_span": is_moment.sum() / (ages.max() / span + 0.01),
        "since_first": ages.max(),
        "since_last": ages.min(),
        "gap_mean": gaps.mean(),
        "gap_deviation": gaps.std(ddof=0) if len(gaps) > 1 else np.nan,
        "gap_max": gaps.max(),
        "since_last_in_gaps": ages.min() / gaps.mean(),
        "events_recent": recent.sum(),
        "events_latest": latest.sum(),
        "moments_recent": recent[is_moment].sum(),
        "moments_latest": latest[is_moment].sum(),
        "kind_distinct": events.kind.nunique(),
    }
    for name in ("amount", "pulse"):
        values = events[name].dropna()
        means = [np.average(values, weights=own[values.index]) if len(values) else np.nan for own in (recent, latest)]
        own = {
            "sum": values.sum(min_count=1),
            "mean": values.mean(),
            "deviation": values.std(ddof=0) if len(values) > 1 else np.nan,
            "min": values.min(),
            "max": values.max(),
            "first": values.head(1).mean(),
            "last": values.tail(1).mean(),
            "recent_sum": (values * recent).sum(min_count=1),
            "recent_mean": means[0],
            "latest_mean": means[1],
            "trend": np.mean(means) - values.mean() if len(values) > 1 else np.nan,
        }
        if name == "pulse":
            own |= {"count": len(values), "recent_count": recent[values.index].sum(), "age": ages[values.index].min()}
        found |= {f"{name}_{ending}": value for ending, value in own.items()}
    for kind in ("view", "buy", "search", "complaint"):
        is_kind = events.kind == kind
        own = {"count": is_kind.sum(), "share": is_kind.mean(), "recent_count": recent[is_kind].sum()}
        found |= {f"kind_{kind}_{ending}": value for ending, value in own.items()}
    return found


def test_every_summary_is_what_pandas_makes_of_all_the_events_before_the_label():
    preprocessor = preprocessor_of(max_length=2)
    found = pd.DataFrame(encoded(preprocessor)["summaries"].to_pylist(), columns=list(preprocessor.summaries))
    span = preprocessor.history.span / 86_400e6
    expected = pd.DataFrame([expected_summaries(label, span) for label in LABELS.itertuples()])
    assert (expected.events == 0).any()
    assert span == pytest.approx(expected.since_first.median(), rel=0.1)
    pd.testing.assert_frame_equal(found, expected, check_like=True, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize("merges", [True, False])
def test_the_encoder_reads_the_latest_moments_each_with_its_age(merges):
    preprocessor = preprocessor_of(max_length=5, merge_moments=merges)
    batch = Batch.of(encoded(preprocessor), preprocessor, 5)
    scale, kinds = preprocessor.codecs["pulse"], preprocessor.codecs["kind"]
    for row, label in enumerate(LABELS.itertuples()):
        moments = list(seen_by(label).groupby("at" if merges else "line"))[-5:]
        assert batch.lengths[row] == max(len(moments), 1)
        for token, (_, events) in enumerate(moments):
            age, _, count = batch.timing[row, token].tolist()
            assert age * preprocessor.history.span == pytest.approx((label.cutoff - events["at"].max()).value / 1e3)
            assert count == len(events)
            assert kinds.decode(batch.columns["kind"].at(row, token).numpy()).to_pylist() == events.kind.tolist()
            pulse = pd.Series(scale.encode(pa.array(events.pulse))).mean()
            assert batch.columns["pulse"].values[row, token].item() == pytest.approx(pulse, abs=1e-6, nan_ok=True)


def test_a_sparse_number_is_carried_forward_and_stays_marked():
    layer = Standardised(preprocessor_of().codecs["pulse"])
    values = torch.tensor([[torch.nan, 2, torch.nan, torch.nan, -1, torch.nan]])[..., None]
    assert layer(values, carries=True)[0].T.tolist() == [[0, 2, 2, 2, -1, -1], [1, 0, 1, 1, 0, 1]]


def same(first, second):
    return repr(first.to_pylist()) == repr(second.to_pylist())  # NaN equals itself here.


def test_no_event_at_or_after_its_moment_changes_an_example_by_a_bit():
    preprocessor = preprocessor_of()
    whole = encoded(preprocessor)
    for row in range(0, len(LABELS), 7):
        cutoff = LABELS.cutoff[row]
        later = EVENTS["at"] >= cutoff
        changed = EVENTS.assign(amount=EVENTS.amount.mask(later, 1e9), kind=EVENTS.kind.mask(later, "complaint"))
        at_the_moment = EVENTS.drop_duplicates("user").assign(at=cutoff, line=-1)
        for events in (EVENTS[~later], pd.concat([changed, at_the_moment], ignore_index=True)):
            assert same(encoded(preprocessor, events)[row : row + 1], whole[row : row + 1])


def test_the_examples_do_not_depend_on_how_the_rows_arrive(monkeypatch):
    preprocessor = preprocessor_of()
    whole = encoded(preprocessor)
    monkeypatch.setattr(label_rows, "_CHUNK_TOKENS", 700)
    shuffled = (own.sample(frac=1, random_state=0).reset_index(drop=True) for own in (EVENTS, LABELS))
    assert same(encoded(preprocessor, *shuffled, batch_rows=13), whole)
    monkeypatch.setattr(label_rows, "_RUN_LABELS", 1)
    summaries = (np.array(own["summaries"].to_pylist()) for own in (encoded(preprocessor), whole))
    np.testing.assert_allclose(*summaries, rtol=1e-6, atol=1e-9)


def test_an_event_counts_once_in_a_vocabulary_however_many_labels_follow_it():
    seen = pd.concat(map(seen_by, LABELS.itertuples())).drop_duplicates("line")
    kinds = preprocessor_of().codecs["kind"]
    assert dict(zip(kinds.values, kinds.counts, strict=True)) == seen.kind.value_counts().to_dict()


def test_of_a_large_vocabulary_only_the_commonest_values_are_counted():
    names = np.where(EVENTS.line % 9 == 0, "usual", EVENTS.line.astype(str))
    preprocessor = preprocessor_of(
        pd.concat([EVENTS.assign(kind=names), EVENTS.assign(kind=-EVENTS.line).astype({"kind": str})])
    )
    assert len(preprocessor.codecs["kind"].values) > 512
    assert len(preprocessor.history.values["kind"]) == 64
    assert preprocessor.history.values["kind"][0] == "usual"


def test_a_rank_scale_gives_normal_scores_and_shows_a_rare_value():
    random = np.random.default_rng(0)
    sample = np.column_stack([random.lognormal(0, 3, 4000), np.arange(4000) < 8, np.ones(4000)]).astype(np.float32)
    sample[::10, 0] = np.nan
    scale = RankScale([Ranks.fit(own) for own in sample.T])
    parts = scale(torch.from_numpy(sample))
    assert parts.mean(dim=0).abs().max() < 1e-3
    known = ~np.isnan(sample[:, 0])
    scores = (parts[:, 0] / scale.gains[0] + scale.means[0])[known, :2].sum(dim=1).numpy()
    assert (
        np.abs(scores - stats.norm.ppf(stats.rankdata(sample[known, 0]) / (known.sum() + 1)).clip(-2.6, 2.6)).max()
        < 0.1
    )
    assert parts[0, 1, 0] - parts[-1, 1, 0] > 3
    assert not scale(torch.tensor([[1.0, 1.0, 7.0], [1.0, 1.0, torch.nan]]))[:, 2].any()  # Training never saw it vary.
