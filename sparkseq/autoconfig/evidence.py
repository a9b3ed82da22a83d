"""Testing a guess of the key and the order against the sample. A column's name is weak evidence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sparkseq.autoconfig.events import Events, is_named_like_an_order, key_name_score
from sparkseq.autoconfig.profile import Profile
from sparkseq.dataset.data_warnings import LARGE_SHARE
from sparkseq.examples.ordering import NUMBER

_FEW_TIES = 0.02
_MANY_TIES = 0.3
_MARGIN = 1.2
"""The factor by which one reading of the table must make the target's steps smaller than another."""
_SEVERAL_KEYS = 10
_NA_HINT = 'In a CSV file, NA counts as empty. If it is a real key, give data.train the options {nullValue: ""}.'


def is_one_series(whole: Events) -> bool:
    """Whether a time alone tells nearly all rows apart."""
    first = whole.order_by[0]
    return (first.type == "time" or is_named_like_an_order(first)) and whole.tied_share <= _FEW_TIES


def is_plausible_key(events: Events, whole: Events | None, target: Profile) -> bool:
    """Whether a guessed key names sequences. `whole` reads the table as one series, if anything orders it."""
    (key,) = events.keys
    if _is_decided_by(key, target) and (key_name_score(key) < 2 or events.is_constant(target)):
        return False
    if whole is None or whole.tied_share > _FEW_TIES or key_name_score(key) == 2 or not target.is_single:
        return True
    within = _mean_step(events, target)
    overall = _mean_step(whole, target)
    if within * _MARGIN < overall:
        return True
    if not is_one_series(whole):
        return key.distinct >= _SEVERAL_KEYS or key_name_score(key) > 0
    if overall * _MARGIN < within:
        return False
    return key.words[-1] == "id" or (key.distinct >= _SEVERAL_KEYS and not _is_evenly_spaced(whole.order_by[0]))


def with_more_keys(events: Events, candidates: list[Profile]) -> Events:
    """Sales by store and product tie on the week until both are keys. Each such series has most of the weeks."""
    if events.tied_share < _MANY_TIES:
        return events
    moments = (1 - events.tied_share) / events.count
    free = [own for own in candidates if own not in events.keys + events.order_by]
    trials = [Events([*events.keys, own], events.order_by) for own in free]
    fitting = [own for own in trials if own.count > events.count and (1 - own.tied_share) / own.count > 0.7 * moments]
    if not fitting:
        return events
    found = with_more_keys(min(fitting, key=lambda own: own.tied_share), candidates)
    return found if found.tied_share <= _FEW_TIES else events


def data_warnings(events: Events, target: Profile, is_key_guessed: bool) -> Iterator[str]:
    yield from order_warnings(events)
    for key in events.keys:
        if _is_decided_by(key, target):
            yield f'the target decides "{key.name}", so grouping by it may give the answer away. Check --group-by.'
        elif is_key_guessed and not key_name_score(key) and not _smooths_target(events, target):
            yield f'"{key.name}" is taken for a key only because its values repeat. If it is none, use --group-by.'


def order_warnings(events: Events) -> Iterator[str]:
    """Those that need no target."""
    for columns, option in ((events.keys, "--group-by"), (events.order_by, "--order-by")):
        for column in columns:
            if column.empty_share > LARGE_SHARE:
                warning = (
                    f'"{column.name}" is empty in {column.empty_share:.0%} of the rows, so a run cannot place them. '
                    f"If another column serves, name it with {option}."
                )
                yield f"{warning} {_NA_HINT}" if column in events.keys and column.is_string else warning
    names = " and ".join(f'"{own.name}"' for own in events.order_by)
    if events.tied_share > _MANY_TIES:
        yield (
            f"{events.tied_share:.0%} of the events tie on {names}, so their order is arbitrary. "
            "If a column is missing from the key or the order, name all with --group-by or --order-by."
        )
    first = events.order_by[0]
    holds_times = first.type == "time" or first.is_clock or first.names_months
    if first.is_string and not holds_times and not first.share_like(NUMBER):
        yield f'"{first.name}" is text, so the events are ordered by the alphabet. Check --order-by.'
    if first.is_row_number:
        yield f"{names} only follows the file's order, so check that the earliest come first."
    if not events.keys:
        yield "no column seems to be a key, so the table is read as one series. If it has one, name it with --group-by."


def _smooths_target(events: Events, target: Profile) -> bool:
    """Whether the target moves less within a key than from any one row to the next in time."""
    return target.is_single and _mean_step(events, target) * _MARGIN < _mean_step(Events([], events.order_by), target)


def _is_decided_by(key: Profile, target: Profile) -> bool:
    """A number may well be each key's own, but a class that has one key alone is that key under another name."""
    if not (target.is_single and target.holds_classes) or key.distinct < 2 or 5 * target.distinct > len(target.tokens):
        return False
    pairs = pd.DataFrame({"target": target.codes, "key": key.codes}).query("target >= 0 and key >= 0").value_counts()
    return bool(pairs.groupby(level="target").max().sum() >= 0.99 * pairs.sum())


def _mean_step(events: Events, target: Profile) -> float:
    """How far the target typically moves from one event to the next."""
    steps = events.steps(target)
    if not len(steps):
        return np.inf
    change = (steps.now - steps.before).abs()
    is_amount = target.numbers is not None and not target.holds_classes
    return float(change.clip(upper=change.quantile(0.95)).mean() if is_amount else (change > 0).mean())


def _is_evenly_spaced(column: Profile) -> bool:
    gaps = np.diff(np.unique(column.ranks[~np.isnan(column.ranks)]))
    return bool(len(gaps) and np.isclose(gaps, np.median(gaps), rtol=0.1).mean() > 0.6)
