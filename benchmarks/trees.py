"""The rival in events.py: LightGBM on aggregates of each example's events. It is plain pandas, with no sparkseq."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

Folds = list[tuple[np.ndarray, np.ndarray]]
"""The positions of the rows to learn from, and of those to validate on."""

FIXED = {
    "objective": "binary",
    "learning_rate": 0.03,
    "feature_fraction": 0.2,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 5,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
GRID = {"num_leaves": (4, 16), "min_data_in_leaf": (20, 80), "extra_trees": (False, True)}
MOST_ROUNDS, PATIENCE, SEEDS = 3_000, 100, (0, 1, 2)
COMMONEST = 20


def aggregates(
    events: pd.DataFrame, key: str, numbers: Sequence[str], windows: Sequence[float], commonest: dict[str, pd.Index]
) -> pd.DataFrame:
    """A row for each key. `events` are in order, and their `ago` is the time from each to the prediction."""
    by_key = events.groupby(key)
    moments = events.drop_duplicates([key, "ago"])
    gaps = (-moments.groupby(key)["ago"].diff()).groupby(moments[key])
    timing = {
        "events": by_key.size(),
        "moments": moments.groupby(key).size(),
        "since_first": by_key["ago"].max(),
        "since_last": by_key["ago"].min(),
    }
    parts = [pd.DataFrame(timing), gaps.agg(["mean", "std", "min", "max", "last"]).add_prefix("gap_")]
    for statistic in ("count", "sum", "mean", "std", "min", "max", "first", "last"):
        parts.append(by_key[list(numbers)].agg(statistic).add_suffix(f"_{statistic}"))
    parts.append((by_key[list(numbers)].last() - by_key[list(numbers)].first()).add_suffix("_change"))
    for window in windows:
        recent = events[events["ago"] <= window].groupby(key)[list(numbers)]
        parts.append(recent.mean().add_suffix(f"_mean_{window}"))
        for statistic in ("count", "sum"):
            totals = recent.agg(statistic).reindex(parts[0].index, fill_value=0)
            parts.append(totals.add_suffix(f"_{statistic}_{window}"))
    for name, values in commonest.items():
        counts = {f"{name}_{n}": (events[name] == value).groupby(events[key]).sum() for n, value in enumerate(values)}
        parts.append(pd.DataFrame({f"{name}_distinct": by_key[name].nunique()} | counts))
    return pd.concat(parts, axis=1)


def retail_features(events: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
    """A row for each label, from the lines before its `as_of`: of the lines, the invoices, and the purchases alone."""
    events = events.sort_values(["at", "line"]).assign(amount=events.quantity * events.unit_price)
    known = events[events["at"] < labels.as_of[labels.split == "train"].max()]
    commonest = {name: known[name].value_counts().index[:COMMONEST] for name in ("product", "country")}
    parts = []
    for as_of, own in labels.groupby("as_of"):
        lines = events[events["at"] < as_of]
        lines = lines.assign(ago=(as_of - lines["at"]) / pd.Timedelta(days=1), cancelled=lines.cancelled.astype(float))
        invoices = lines.groupby(["customer", "invoice"], sort=False, as_index=False).agg(
            ago=("ago", "min"),
            total=("amount", "sum"),
            units=("quantity", "sum"),
            lines=("line", "size"),
            cancelled=("cancelled", "max"),
        )
        days = invoices[invoices.cancelled == 0].assign(ago=np.ceil(invoices.ago))
        days = days.groupby(["customer", "ago"], sort=False, as_index=False).total.sum()
        tables = {
            "line": aggregates(
                lines, "customer", ["quantity", "unit_price", "amount", "cancelled"], (30, 90), commonest
            ),
            "invoice": aggregates(invoices, "customer", ["total", "units", "lines", "cancelled"], (30, 90), {}),
            "purchase_day": aggregates(days, "customer", ["total"], (30, 90), {}),
        }
        found = pd.concat([table.add_prefix(f"{name}_") for name, table in tables.items()], axis=1)
        found["overdue"] = found.purchase_day_since_last / found.purchase_day_gap_mean
        found["purchases_a_day"] = found.purchase_day_events / (found.purchase_day_since_first + 30)
        found["spend_a_day"] = found.line_amount_sum / (found.line_since_first + 30)
        parts.append(found.reindex(own.customer).set_axis(own.index))
    return pd.concat(parts).loc[labels.index].astype(float)


def icu_features(events: pd.DataFrame, stays: pd.DataFrame) -> pd.DataFrame:
    """A row for each stay. The recent windows are the last 6 and 24 of its 48 hours."""
    measures = events.columns.drop(["stay", "minute"])
    events = events.sort_values(["stay", "minute"]).assign(ago=48 - events.minute / 60)
    found = aggregates(events, "stay", measures, (6, 24), {}).reindex(stays.stay).set_axis(stays.index)
    kinds = pd.get_dummies(stays[["gender", "icu_type"]]).rename(columns=lambda name: name.replace(" ", "_"))
    return pd.concat([found, stays[["age", "height", "weight"]].add_prefix("stay_"), kinds], axis=1).astype(float)


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]
    rounds: int
    loss: float
    auc: float
    """Both on validation data."""


def choose(features: pd.DataFrame, target: pd.Series, folds: Folds) -> Choice:
    """The settings of the grid, and the number of rounds, with the lowest validation loss."""
    choices = []
    for values in itertools.product(*GRID.values()):
        settings = dict(zip(GRID, values, strict=True))
        curves = lightgbm.cv(
            FIXED | settings | {"metric": ["binary_logloss", "auc"]},
            lightgbm.Dataset(features, target),
            MOST_ROUNDS,
            folds=folds,
            callbacks=[lightgbm.early_stopping(PATIENCE, first_metric_only=True, verbose=False)],
        )
        losses, aucs = curves["valid binary_logloss-mean"], curves["valid auc-mean"]
        best = int(np.argmin(losses))
        choices.append(Choice(settings, best + 1, float(losses[best]), float(aucs[best])))
    return min(choices, key=lambda choice: choice.loss)


def predict(choice: Choice, features: pd.DataFrame, target: pd.Series, test: pd.DataFrame) -> np.ndarray:
    """(seeds, test rows): each seed's probabilities."""
    models = (
        lightgbm.train(FIXED | choice.settings | {"seed": seed}, lightgbm.Dataset(features, target), choice.rounds)
        for seed in SEEDS
    )
    return np.stack([model.predict(test[features.columns]) for model in models])


def on_retail(events: pd.DataFrame, labels: pd.DataFrame) -> tuple[Choice, np.ndarray]:
    """Chooses by the `validation` split, and then learns from that and the `train` split together."""
    features = retail_features(events, labels)
    is_test, is_train = labels.split == "test", labels.split == "train"
    folds = [(np.flatnonzero(is_train[~is_test]), np.flatnonzero(~is_train[~is_test]))]
    choice = choose(features[~is_test], labels.churned[~is_test], folds)
    return choice, predict(choice, features[~is_test], labels.churned[~is_test], features[is_test])


def on_icu(
    events: pd.DataFrame, stays: pd.DataFrame, test_events: pd.DataFrame, test_stays: pd.DataFrame
) -> tuple[Choice, np.ndarray]:
    """Chooses by stratified five-fold cross-validation, and then learns from all the stays."""
    features = icu_features(events, stays)
    fold = (stays.sample(frac=1, random_state=0).groupby("died").cumcount() % 5).loc[stays.index]
    choice = choose(features, stays.died, [(np.flatnonzero(fold != n), np.flatnonzero(fold == n)) for n in range(5)])
    return choice, predict(choice, features, stays.died, icu_features(test_events, test_stays))
