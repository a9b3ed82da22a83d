"""Which column of a label table says when each label was made: its `as_of`."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sparkseq.autoconfig.label_keys import Join
from sparkseq.autoconfig.profile import Profile
from sparkseq.columns.arrays import BadValue, Floats
from sparkseq.dataset.data_warnings import LARGE_SHARE
from sparkseq.errors import InputError
from sparkseq.examples.names import folded
from sparkseq.examples.ordering import Instants

_NAMED_SO = r"\b(as ?of|cut ?off|snapshot)"
_MOST = 0.5


@dataclass(frozen=True)
class AsOf:
    column: Profile | None
    remark: str
    warning: str | None = None


def given_as_of(column: Profile, order: Profile) -> AsOf:
    if _beside(column, order) is None:
        raise InputError(
            f'--as-of: "{column.name}" cannot be compared with "{order.name}", which orders the events.\n'
            "Both must be times, or both numbers. Name another column, or another order with --order-by."
        )
    return AsOf(column, f"each row sees the events before its {column.name}")


def likeliest_as_of(columns: list[Profile], order: Profile, join: Join) -> AsOf:
    """One that is named so. Else the earliest that leaves events to read, since a later one may be an outcome's."""
    candidates = [own for own in columns if _may_be_a_moment(own, order) and _beside(own, order) is not None]
    named = list(filter(_is_named_so, candidates))
    fitting = named or [
        own for own in candidates if own.empty_share <= LARGE_SHARE and _leaves_events(own, order, join)
    ]
    if not fitting:
        warning = (
            f'no column of the label table seems to say when a label was made, in the terms of "{order.name}". So '
            "each row sees all its key's events. If some came after the outcome, name the column with --as-of."
        )
        return AsOf(None, "each row sees all its key's events", warning)
    chosen = min(fitting, key=lambda own: np.nanmedian(_moments(own, order)[0]))
    remark = f"each row sees the events before its {chosen.name}"
    if len(fitting) > 1:
        names = ", ".join(f'"{own.name}"' for own in fitting)
        warning = f'"{chosen.name}" is taken for as_of because it is the earliest of {names}: a later one could show'
        return AsOf(chosen, remark, f"{warning} the model the outcome. To choose another, use --as-of.")
    if not named:
        warning = f'"{chosen.name}" is taken for as_of, as the only column that fits. It must be the moment of'
        return AsOf(chosen, remark, f"{warning} predicting, and not of the outcome. Check --as-of.")
    return AsOf(chosen, remark)


def _is_named_so(column: Profile) -> bool:
    return bool(re.search(_NAMED_SO, " ".join(column.words)))


def _may_be_a_moment(column: Profile, order: Profile) -> bool:
    """Any number can be compared with a count of minutes, an age too. So a number's name must speak for it."""
    if column.type == "time":
        return order.type == "time"
    has_same_unit = order.time_word is not None and column.time_word == order.time_word
    return _is_named_so(column) or has_same_unit or folded(column.name) == folded(order.name)


def _leaves_events(column: Profile, order: Profile, join: Join) -> bool:
    """As a date of birth, or of signing up, does not."""
    moments, times = _moments(column, order)
    first = join.for_labels(pd.Series(times)).to_numpy()
    has_events = ~np.isnan(first)
    return bool(has_events.any() and (first < moments)[has_events].mean() > _MOST)


def _moments(column: Profile, order: Profile) -> tuple[Floats, Floats]:
    """The label rows' and the events', on one axis, as a run compares them."""
    return Instants.of(column.values).beside(Instants.of(order.values), None, "--as-of", order.name)


def _beside(column: Profile, order: Profile) -> tuple[Floats, Floats] | None:
    """None where they cannot be compared."""
    if not (column.is_single and len(column.tokens) and (column.type == "time" or column.numbers is not None)):
        return None
    try:
        return _moments(column, order)
    except (BadValue, InputError):
        return None
