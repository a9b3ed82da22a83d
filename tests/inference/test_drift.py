"""Inputs that differ from training's are warned of by name, and a fresh sample of the training data is not."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import sparkseq
from sparkseq import InputError, load
from sparkseq.dataset.drift.checks import CHECKS
from sparkseq.dataset.drift.reference import BINS, Shares
from sparkseq.formats import checksum
from sparkseq.inference.drift import significance
from sparkseq.inference.model import Model
from tests import histories, series, support

STORED = support.ROOT / "tests" / "stored"
BRIEF = {"model": {"hidden": 8}, "train": {"epochs": 1, "batch_tokens": 4_096}}
EVENTS, LABELS = histories.tables(300, seed=1)
"""Of other users than any model here has trained on."""
NEXT = {"type": "next", "target": "kind"}


@cache
def _network(kind):
    events, labels = histories.tables(300)
    if kind == "forecast":
        return series.fit(series.sales(40), series.INPUTS)._network
    if kind == "next":
        return sparkseq.fit(events, inputs=histories.EVENT_INPUTS, task=NEXT, data=histories.DATA, **BRIEF)._network
    if kind == "rows":
        return support.fit(_rows(0), inputs={"text": "text", "vectors": "number"}, train=BRIEF["train"])._network
    if kind == "plain":
        return histories.fit(events, labels, histories.EVENT_INPUTS, data={"summaries": False}, **BRIEF)._network
    return histories.fit(events, labels, **BRIEF)._network


def trained(kind="summaries"):
    """One that has not warned of anything yet."""
    return Model(_network(kind))


def _rows(seed, lengths=(8, 30)):
    """Words from a long tail, so that every sample has new ones."""
    random = np.random.default_rng(seed)
    sizes = random.integers(*lengths, size=300)
    texts = [" ".join(f"w{word}" for word in random.zipf(1.3, size)) for size in sizes]
    vectors = [random.normal(size=(size, 3)) for size in sizes]
    return pd.DataFrame({"text": texts, "vectors": vectors, "label": sizes % 2})


def drifted(model, *tables, **options):
    figures = model.drift(*tables, **options)
    return {(row.input, row.check) for row in figures.itertuples() if row.drifted}


def of(user, table):
    return table[table.user == user]


@pytest.mark.parametrize("kind", ["summaries", "plain"])
def test_amounts_in_another_unit_are_warned_of_in_a_table_and_in_one_users_few_events(kind, caplog):
    cents = EVENTS.assign(amount=EVENTS.amount * 100)
    user = EVENTS.groupby("user").size().eq(4).idxmax()
    for call in (Model.predict, Model.evaluate):
        call(trained(kind), EVENTS, labels=LABELS)
        assert "drifted" not in caplog.text
    for call in (
        lambda model: model.predict(cents, labels=LABELS),
        lambda model: model.evaluate(cents, labels=LABELS),
        lambda model: model.predict(of(user, cents), labels=of(user, LABELS).assign(cutoff=pd.Timestamp("2025"))),
    ):
        caplog.clear()
        call(trained(kind))
        (warning,) = caplog.messages
        assert warning.startswith('warning: "amount" has drifted: ')
        assert "of its values are outside" in warning


@pytest.mark.parametrize("kind", ["summaries", "next"])
def test_single_fresh_users_are_seldom_warned_of(kind):
    model = trained(kind)
    alone = ((of(user, EVENTS), of(user, LABELS) if kind == "summaries" else None) for user in range(100))
    assert sum(bool(drifted(model, *tables)) for tables in alone) <= 1


FAULTS = {
    "a smaller unit": ({"amount": EVENTS.amount / 100}, ("amount", "range")),
    "a shift": ({"pulse": EVENTS.pulse + 25}, ("pulse", "high")),
    "a default for every value": ({"amount": 1.0}, ("amount", "narrow")),
    "a column gone null": ({"amount": None}, ("amount", "missing")),
    "a sparse column gone null": ({"pulse": None}, ("pulse", "missing")),
    "nulls filled in": ({"pulse": EVENTS.pulse.fillna(70)}, ("pulse", "filled")),
    "a renamed category": ({"kind": EVENTS.kind.replace("buy", "purchase")}, ("kind", "unseen")),
    "a renamed constant": ({"region": EVENTS.region.str.upper()}, ("region", "unseen")),
}


@pytest.mark.parametrize(("change", "finding"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found_in_its_own_column_and_in_no_other(change, finding):
    found = drifted(trained(), EVENTS.assign(**change), LABELS)
    assert finding in found
    assert {name for name, _ in found} == {finding[0]}


def test_the_label_tables_inputs_are_compared_too():
    found = drifted(trained(), EVENTS, LABELS.assign(age=LABELS.age * 12, plan=None))
    assert found == {("age", "range"), ("age", "high"), ("plan", "missing")}


def test_a_later_year_is_no_drift():
    year = 365 * histories.DAY
    later = LABELS.assign(cutoff=LABELS.cutoff + year, joined=LABELS.joined + year)
    assert not drifted(trained(), EVENTS.assign(at=EVENTS["at"] + year), later)


def test_the_earliest_of_trainings_dates_is_no_drift_though_its_histories_are_the_shortest(example_tables, monkeypatch):
    monkeypatch.chdir(example_tables)
    clicks, sections = support.arguments_of("churn")
    model = sparkseq.fit(clicks, **sections, **BRIEF)
    assert not drifted(model, clicks, as_of="2024-02-01")
    assert not drifted(model, clicks, as_of="2024-07-01")
    assert drifted(model, clicks, as_of="2024-01-10") == {("user", "short")}


def test_cut_histories_are_drift_unless_they_are_new_events_or_the_model_learned_every_prefix(caplog):
    latest = EVENTS.groupby("user").tail(2)
    moments = LABELS.drop_duplicates("user").assign(cutoff=pd.Timestamp("2024-04-01"))
    trained().advance(latest, labels=moments)
    trained("next").predict(latest)
    assert not caplog.messages
    trained().predict(latest, labels=moments)
    assert '"user" has drifted: 100% of its sequences have fewer than' in caplog.text


def test_advance_compares_the_new_events_values(caplog):
    model = trained("next")
    for user in range(30):  # One event, which may well lack a pulse.
        model.advance(of(user, EVENTS)[:1])
    assert not caplog.messages
    model.advance(of(0, EVENTS)[:1].assign(amount=5_000.0))
    assert '"amount" has drifted' in caplog.text


def test_the_figures_are_each_keys_share_averaged_and_do_not_depend_on_the_chunks(monkeypatch):
    events = EVENTS.assign(amount=EVENTS.amount.where(EVENTS.line % 7 > 0) * 4)
    whole = trained("next").drift(events)
    figures = whole.set_index(["input", "check"])
    _, upper, _, share, keys, _ = figures.loc["amount", "high"]
    known = events.dropna(subset="amount")
    assert share == pytest.approx((known.amount > upper).groupby(known.user).mean().mean(), abs=1e-4)
    assert keys == known.user.nunique()
    assert upper == pytest.approx(histories.tables(300)[0].amount.quantile(0.75), rel=0.02)
    missing = events.amount.isna().groupby(events.user).mean().mean()
    assert figures.share["amount", "missing"] == pytest.approx(missing, abs=1e-6)

    monkeypatch.setattr("sparkseq.examples.tables._CHUNK_ROWS", 500)
    pd.testing.assert_frame_equal(trained("next").drift(pa.Table.from_pandas(events)).to_pandas(), whole)


def test_a_keys_many_label_rows_count_as_one_key():
    figures = trained().drift(of(3, EVENTS), pd.concat([of(3, LABELS)] * 50))
    assert set(figures["keys"]) == {1}
    assert not figures.drifted.any()


def test_a_table_with_no_rows_has_no_shares():
    figures = trained("next").drift(EVENTS[:0])
    assert figures.share.isna().all()
    assert not figures.drifted.any()


def test_a_text_may_have_new_words_but_not_only_those_and_rows_may_be_neither_shorter_nor_longer(caplog):
    model, fresh = trained("rows"), _rows(1)
    unseen = model.drift(fresh).query("check == 'unseen'").iloc[0]
    assert unseen.share == pytest.approx(unseen.training_share, abs=0.02)
    assert unseen.share > 0.05
    assert not drifted(model, fresh)
    assert drifted(model, fresh.assign(text=fresh.text.str.replace("w", "x"))) == {("text", "unseen")}
    assert drifted(model, _rows(1, (1, 9))) == {("text", "short")}
    assert drifted(model, _rows(1, (40, 50))) == {("text", "long")}
    model.predict(fresh.assign(vectors=[own * [1, 100, 1] for own in fresh.vectors]))
    assert '"vectors" has drifted' in caplog.text


def test_one_unseen_value_is_enough_where_training_has_seen_them_all(caplog):
    events = EVENTS.assign(kind=EVENTS.kind.mask(EVENTS.line == 0, "serch"))
    trained().predict(events.rename(columns={"kind": "Kind"}), labels=LABELS.assign(cutoff=pd.Timestamp("2024-04")))
    (warning,) = caplog.messages
    assert 'in 1 row(s), "Kind" has a value that training never saw, such as "serch". Did you mean "search"?' in warning


def test_among_rare_values_a_new_one_is_no_drift_unless_it_respells_one():
    table = support.sentences(200).to_pandas().assign(town=[f"town{min(row, 150 - row % 3)}" for row in range(200)])
    model = support.fit(table, inputs={"words": "category", "town": "category"}, train=BRIEF["train"])
    assert not drifted(model, table.replace({"town": {"town7": "village"}}))
    assert drifted(model, table.replace({"town": {"town7": "Town7 "}})) == {("town", "unseen")}


def test_a_sparse_columns_zeros_do_not_hide_its_other_values():
    def sparse(events):
        return events.assign(amount=events.amount.where(events.line % 30 == 0, 0))

    inputs, fresh = {"kind": "category", "amount": "number"}, sparse(EVENTS)
    model = sparkseq.fit(sparse(histories.tables(600)[0]), inputs=inputs, task=NEXT, data=histories.DATA, **BRIEF)
    assert not drifted(model, fresh)
    for factor in (100, 0.01):
        assert ("amount", "range") in drifted(model, fresh.assign(amount=fresh.amount * factor))
    assert drifted(model, fresh.assign(amount=0)) == {("amount", "zero")}
    assert drifted(model, EVENTS) == {("amount", "nonzero")}


def test_a_column_that_training_never_had_a_value_in_is_drift_once_it_has_them():
    table = support.sentences().append_column("town", pa.nulls(60, pa.string()))
    table = table.append_column("age", pa.nulls(60, pa.float64())).to_pandas()
    model = support.fit(table, inputs={"words": "category", "town": "category", "age": "number"}, train=BRIEF["train"])
    assert not drifted(model, table)
    assert drifted(model, table.assign(town="Ely", age=3)) == {("town", "filled"), ("age", "filled")}


def test_a_forecast_compares_the_periods_that_it_reads(caplog):
    model, sales = trained("forecast"), series.with_unknown_end(series.sales(40, seed=1))
    model.predict(sales)
    model.evaluate(sales)
    assert not caplog.messages
    assert drifted(model, sales.assign(sold=sales.sold * 1_000)) == {("sold", "range")}
    assert ("area", "range") in drifted(model, sales.assign(area=sales.area * 100))
    assert drifted(model, sales[sales.day > "2024-02-20"]) == {("shop", "short")}
    late = sales.assign(visits=sales.visits.where(sales.day < "2024-02-25", 1e6))
    assert ("visits", "range") in drifted(model, late)
    assert ("visits", "range") not in drifted(model, late, as_of="2024-02-25")
    model.predict(sales.assign(price=sales.price.where(sales.sold.notna(), sales.price * 100)))
    assert '"price" has drifted' in caplog.text


def test_a_service_logs_a_warning_once_and_a_few_like_it_each_hour(caplog, monkeypatch):
    model, cents = trained("next"), EVENTS.assign(amount=EVENTS.amount * 100)
    for _ in range(3):
        model.predict(of(1, cents))
    assert len(caplog.messages) == 1
    for user in range(40):
        model.predict(of(user, cents))
    assert len(caplog.messages) == 5
    model.predict(of(1, EVENTS).assign(pulse=7_000.0))
    assert '"pulse"' in caplog.messages[-1]
    monkeypatch.setattr("sparkseq.inference.drift.recent_warnings._SECONDS", 0)
    model.predict(of(1, cents))
    assert caplog.messages[-1] == caplog.messages[0]


def test_a_moment_before_every_event_is_warned_of_without_summaries_too(caplog):
    early = {"as_of": "2020-01-01"}, {"labels": LABELS.assign(cutoff=pd.Timestamp("2020"))}
    for options, rows in zip(early, (300, 600), strict=True):
        assert trained("plain").predict(EVENTS, **options).prediction.isna().all()
        assert f"no event comes before {rows} of the {rows} predictions, so they are null" in caplog.messages[-1]


def test_a_blank_moment_is_refused():
    with pytest.raises(InputError, match="as_of: expected a time or a number, got ' '"):
        trained("plain").predict(EVENTS, as_of=" ")


@pytest.mark.parametrize(("training", "hits", "count"), [(0.01, 1, 1), (0.05, 6, 20), (0.3, 80, 100)])
def test_each_bound_is_above_the_binomial_tail_and_near_it(training, hits, count):
    exact = stats.binom.sf(hits - 1, count, training)
    having = round(training * 100_000)
    shares = Shares(mean=training, histogram=[100_000 - having, *[0] * (BINS - 1), having])
    for bound in (
        significance.chance_among_values(training, hits / count, count),
        significance.chance_among_keys(CHECKS["low"], shares, hits / count, count),
    ):
        assert exact * (1 - 1e-9) <= bound <= 15 * exact


def test_the_reference_is_saved_and_replaced_with_the_model(tmp_path):
    for kind in ("summaries", "next"):
        trained(kind).save(tmp_path)
    pd.testing.assert_frame_equal(load(tmp_path).drift(EVENTS), trained("next").drift(EVENTS))
    Model(load(STORED / "v3" / "run")._network).save(tmp_path)
    assert not (tmp_path / "model" / "drift.json").exists()


def test_a_warm_start_is_compared_with_its_own_training_data(tmp_path):
    trained("next").save(tmp_path)
    cents = EVENTS.assign(amount=EVENTS.amount * 100)
    train = BRIEF["train"] | {"warm_start": str(tmp_path)}
    model = sparkseq.fit(cents, inputs=histories.EVENT_INPUTS, task=NEXT, data=histories.DATA, train=train)
    assert not drifted(model, cents)
    assert ("amount", "range") in drifted(model, EVENTS)


def test_a_model_from_before_the_reference_is_checked_by_its_scales_and_vocabularies():
    model = load(STORED / "v3" / "run")
    events, labels = (pd.read_parquet(STORED / "v3" / f"{name}.parquet") for name in ("input", "labels"))
    assert model.drift(events, labels).training_share.isna().all()
    assert not drifted(model, events, labels)
    assert drifted(model, events.assign(amount=events.amount * 100), labels) == {("amount", "range")}
    assert drifted(model, events.assign(amount=None, kind="new"), labels) == {("amount", "missing"), ("kind", "unseen")}


@pytest.mark.parametrize("version", ["v1", "v2", "v4", "v5"])
def test_the_other_stored_models_find_no_drift_in_their_own_rows(version):
    assert not drifted(load(STORED / version / "run"), pd.read_parquet(STORED / version / "input.parquet"))


def test_a_stored_reference_gives_the_figures_that_it_did():
    figures = load(STORED / "drift-v1" / "model").drift(pq.read_table(STORED / "drift-v1" / "input.parquet"))
    support.assert_close(figures.to_pylist(), json.loads((STORED / "drift-v1" / "figures.json").read_text()))


def test_the_example_of_the_drift_page_says_what_the_page_does(example_tables, monkeypatch, caplog, capsys):
    monkeypatch.chdir(example_tables)
    names = {}
    for example in support.blocks("docs/drift.md", "python"):
        exec(example, names)
    said, printed = support.blocks("docs/drift.md", "text")
    assert caplog.messages == said.splitlines()
    assert capsys.readouterr().out.split() == printed.split()


def _rewrite(model: Path, content: bytes | None, listed: bool = True):
    description = json.loads((model / "model.json").read_text())
    description["sha256"].pop("drift.json")
    if listed:
        description["sha256"]["drift.json"] = checksum(content or b"")
    (model / "model.json").write_text(json.dumps(description))
    (model / "drift.json").unlink() if content is None else (model / "drift.json").write_bytes(content)


@pytest.mark.parametrize("case", ["not copied", "of a later release", "left by another model"])
def test_a_model_opens_without_a_reference_that_it_cannot_use(case, tmp_path):
    model = Path(shutil.copytree(STORED / "drift-v1" / "model", tmp_path / "model"))
    content = (model / "drift.json").read_bytes()
    if case == "left by another model":
        _rewrite(model, content, listed=False)
    else:
        _rewrite(model, None if case == "not copied" else content.replace(b'"version":1', b'"version":2'))
    assert load(model).drift(pd.read_parquet(STORED / "drift-v1" / "input.parquet")).training_share.isna().all()


def test_a_damaged_reference_is_refused(tmp_path):
    model = Path(shutil.copytree(STORED / "drift-v1" / "model", tmp_path / "model"))
    (model / "drift.json").write_text("{}")
    with pytest.raises(InputError, match=r"drift\.json is damaged"):
        load(model)
