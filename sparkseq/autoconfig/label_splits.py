"""Which rows of a label table a first config holds out."""

from typing import Any

import numpy as np
import pandas as pd

from sparkseq.autoconfig.label_keys import Join
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.task import hold_out_a_share
from sparkseq.autoconfig.writing import Draft
from sparkseq.columns import arrays
from sparkseq.examples.ordering import Instants

_SPLIT_OF = {
    **dict.fromkeys(["train", "training", "trn"], "train"),
    **dict.fromkeys(["validation", "validate", "valid", "val", "dev", "development", "eval"], "validation"),
    **dict.fromkeys(["test", "testing", "holdout", "hold-out", "hold_out", "heldout", "held_out"], "test"),
}
_MOST_VALUES = 20
_LATEST_SHARES = 0.05, 0.2, 0.4
"""Of the rows that a split by time holds out: the least, the wanted and the most."""


def split_column(columns: list[Profile]) -> Profile | None:
    """Its values name splits. One of them must be `train`: `valid` may be a status, and `test` a trial's arm."""
    for column in columns:
        if column.is_single and column.is_string and column.distinct <= _MOST_VALUES:
            splits = _splits(column)
            is_named_so = column.words[-1] in ("split", "partition", "subset")
            if splits.notna().sum() > len(column.tokens) / 2 and (is_named_so or splits.eq("train").any()):
                return column
    return None


def hold_out(draft: Draft, split: Profile | None, as_of: Profile | None, target: Profile, join: Join) -> None:
    held_out = _held_out_values(split, target) if split else {}
    if "validation" in held_out:
        draft.set("data.validation", *held_out["validation"])
    elif not held_out and as_of and (latest := _latest(as_of)):
        draft.set("data.validation", *latest)
        draft.data_warnings.append(
            f'validation has the latest rows by "{as_of.name}". If a training label describes a period that reaches '
            "past that split, the score is too good: leave a gap of that length."
        )
    elif join.columns:
        hold_out_a_share(draft, join.counts[1], "keys, each with all its rows")
    elif held_out:
        draft.set("data.validation", 0, "a single series has no keys to hold out")
    else:
        draft.set("data.validation", 0.2, "the last fifth of the series")
    if "test" in held_out:
        draft.set("data.test", *held_out["test"])


def _splits(column: Profile) -> pd.Series:
    return pd.Series(arrays.to_numpy(column.values), dtype="string").str.strip().str.lower().map(_SPLIT_OF)


def _held_out_values(column: Profile, target: Profile) -> dict[str, tuple[dict[str, Any], str]]:
    """For each split that has targets to score: its key's value, with every spelling, and a remark."""
    splits = _splits(column)
    cells = arrays.to_numpy(column.values)
    has_target = ~arrays.missing(target.values)
    if splits.isin(["validation", "test"]).all():
        return {}
    found = {}
    for name in ("validation", "test"):
        is_own = splits.eq(name).to_numpy()
        if (is_own & has_target).any():
            values = sorted(set(cells[is_own]))
            key = {"column": column.name, "value": values if len(values) > 1 else values[0]}
            found[name] = key, f"{is_own.sum():,} label rows"
    return found


def _latest(as_of: Profile) -> tuple[dict[str, Any], str] | None:
    """None where no moment parts about a fifth of the rows from the earlier ones."""
    instants = Instants.of(as_of.values)
    moments, counts = np.unique(instants.values[~np.isnan(instants.values)], return_counts=True)
    shares = np.cumsum(counts[::-1])[::-1] / counts.sum()
    least, wanted, most = _LATEST_SHARES
    best = np.abs(shares - wanted).argmin()
    if not least <= shares[best] <= most:
        return None
    moment = float(moments[best])
    after: str | float = int(moment) if moment.is_integer() else moment
    if instants.kind == "times":
        after = str(pd.Timestamp(int(moment), unit="us")).removesuffix(" 00:00:00")
    return {"after": after}, f"the latest {shares[best]:.0%} of the label rows"
