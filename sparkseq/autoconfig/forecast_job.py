"""The job for `--horizon`: a table whose rows are the periods of one series or of many."""

import pandas as pd
import pyarrow as pa

from sparkseq.autoconfig.events import MOSTLY_EMPTY, Events, key_name_score, likeliest_order_by
from sparkseq.autoconfig.guess import Hints, check_choices, named, profiles, type_warnings, why_not_ordered_by
from sparkseq.autoconfig.inputs import why_unusable
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.writing import Draft
from sparkseq.errors import InputError

_PLANNED = {"campaign", "closed", "deal", "discount", "event", "feature", "holiday", "markdown", "offer", "onpromotion"}
_PLANNED |= {"open", "planned", "price", "promo", "promotion"}
"""Words in the names of columns that are usually set in advance."""
_MOST_KEYS = 4


def guess_forecast(sample: pa.Table, hints: Hints, is_whole_table: bool) -> Draft:
    columns = profiles(sample, hints.target)
    target = next(own for own in columns if own.is_target)
    keys = named(columns, hints.group_by, "--group-by")
    order_by = named(columns, hints.order_by, "--order-by")
    check_choices(target, keys, order_by, is_whole_table=False)  # A constant series may be forecast.
    if target.numbers is None:
        raise InputError(f'--target: a forecast needs numbers, and "{target.name}" holds none.\nChoose another.')
    others = [own for own in columns if own is not target]
    order_by = order_by or _order_among(others, keys)
    series = Events(keys or _keys_among(others, order_by, is_whole_table), order_by)

    draft = Draft()
    if series.keys:
        draft.set("data.group_by", [key.name for key in series.keys], series.summary("series"))
    draft.set("data.order_by", [own.name for own in order_by], order_by[0].summary())
    if series.tied_share:
        draft.data_warnings.append(
            f"{series.tied_share:.0%} of the rows share their period with another, which a run refuses. Name what "
            "tells the series apart with --group-by, or sum the rows up by period."
        )
    candidates = [own for own in others if own not in order_by and series.keys != [own]]
    past_only = [own for own in candidates if _consider(draft, own, series, target)]
    if planned := [own.name for own in past_only if _is_planned(own) or own.empty_share >= MOSTLY_EMPTY]:
        draft.data_warnings.append(
            f"only the past of {', '.join(planned)} is read. For what is set in advance, write {{type: ..., "
            "known_ahead: true}. Predicting then needs a row for each period of the horizon."
        )
    draft.set("task.type", "forecast")
    draft.set("task.target", target.name, target.summary())
    draft.set("task.horizon", hints.horizon, "periods ahead; each series' last horizon is held out")
    draft.data_warnings += type_warnings(others, draft.usable(others), "regress")
    return draft


def _order_among(others: list[Profile], keys: list[Profile]) -> list[Profile]:
    """One column, unless the time is in parts. The config's own check then says how to join those."""
    candidates = [keys] if keys else [[], *([own] for own in others if _could_be_key(own))]
    for own in candidates:
        if found := likeliest_order_by(others, own):
            return found[:1] if found[0].type == "time" and not found[-1].is_clock else found
    raise InputError(
        "\n".join(["no column seems to order the rows.\nName one with --order-by.", *why_not_ordered_by(others)])
    )


def _could_be_key(column: Profile) -> bool:
    is_name = column.type in ("category", "text") or (column.type == "number" and column.is_whole)
    return column.is_single and is_name and not column.is_named_like_an_amount and not _is_planned(column)


def _keys_among(others: list[Profile], order_by: list[Profile], is_whole_table: bool) -> list[Profile]:
    """Each is the one that leaves the fewest rows sharing a period, until none do."""
    candidates = [own for own in others if own not in order_by and _could_be_key(own)]
    repeating = [own for own in candidates if 2 * own.distinct <= len(own.tokens)]
    keys: list[Profile] = []

    def score(key: Profile) -> tuple[float, ...]:
        is_name = key.type != "number" or key_name_score(key) > 0
        return is_name, -Events([*keys, key], order_by).tied_share, key_name_score(key), -key.distinct

    while (tied := Events(keys, order_by).tied_share) and len(keys) < _MOST_KEYS:
        helpful = [own for own in repeating if Events([*keys, own], order_by).tied_share < tied]
        if not helpful:
            break
        keys.append(max(helpful, key=score))
    for key in keys[:-1]:  # A later key may have made an earlier one needless.
        if Events([own for own in keys if own is not key], order_by).tied_share <= Events(keys, order_by).tied_share:
            keys.remove(key)
    if not is_whole_table:  # The start of a sorted table shows one value of its first key.
        keys += [own for own in candidates if own.distinct == 1 and key_name_score(own) and own not in keys]
    return [own for own in others if own in keys]


def _is_planned(column: Profile) -> bool:
    return bool(_PLANNED.intersection(column.words))


def _consider(draft: Draft, column: Profile, series: Events, target: Profile) -> bool:
    """Returns whether it is an input of which only the past is read."""
    if column in series.keys:
        draft.set_input(column.name, "category", "series that share it may be alike")
        return False
    why_not = why_unusable(column, series)
    if column.type == "text" or not column.is_single:
        why_not = "a forecast takes single values"
    elif column.type == "time" or _is_calendar(column, series):
        why_not = "a forecast knows the calendar"
    draft.consider(column, why_not)
    if why_not:
        return False
    if series.keys and column.empty_share < MOSTLY_EMPTY and series.is_constant(column):
        draft.add_to_input(column.name, {"per": "sequence"})
    elif _is_known_in_the_future(column, series, target):
        draft.add_to_input(column.name, {"known_ahead": True})
    else:
        return True
    return False


def _is_calendar(column: Profile, series: Events) -> bool:
    """Whether it is named like a time, and the time decides it."""
    return bool(column.time_word) and Events(series.order_by, series.order_by).is_constant(column)


def _is_known_in_the_future(column: Profile, series: Events, target: Profile) -> bool:
    """Whether most series have rows after their last target, and those have it."""
    times = pd.Series(series.order_by[0].ranks)
    is_future = (times > times.where(target.codes >= 0).groupby(series.groups).transform("max")).to_numpy()
    return series.groups[is_future].nunique() > series.count / 2 and (column.codes[is_future] >= 0).mean() > 0.9
