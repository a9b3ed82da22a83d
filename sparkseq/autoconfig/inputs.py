"""Which columns a first config leaves out, and why."""

import numpy as np
import pandas as pd

from sparkseq.autoconfig.events import Events
from sparkseq.autoconfig.profile import ID_WORDS, Profile
from sparkseq.tasks.metrics.spans import is_bio

_SAME_RANKS = 0.95


def why_unusable(column: Profile, events: Events | None) -> str | None:
    if not len(column.tokens):
        return "it is empty"
    if column.type is None:
        return "no type takes it"
    if value := column.stray_text():
        return f"it holds numbers, but also {value[:24]}; mend that, or name it as the source's nullValue"
    if column.is_list:
        return None
    if column.distinct == 1 and len(column.tokens) == len(column.values):
        return "it never changes"
    return "it is an identifier" if _is_identifier(column, events) else None


def why_leaking(column: Profile, target: Profile) -> str | None:
    """For a task that sees the rest of the target's own row."""
    if column.is_list and column.is_string and is_bio(column.tokens.unique().to_pylist()):
        return "it holds tags, which new rows will hardly come with"
    if not (column.is_single and target.is_single) or target.distinct < 2:
        return None
    if target.holds_classes:
        # Whether it is missing may decide the class, and so may its value if the values repeat.
        predictors: list[np.ndarray] = [column.codes < 0]
        if column.distinct * 5 <= len(column.tokens) and column.type != "text":
            predictors.append(column.codes)
        known = target.codes >= 0
        classes = pd.Series(target.codes[known])
        is_telling = any(classes.groupby(predictor[known]).nunique().max() == 1 for predictor in predictors)
    elif column.type == "number" and target.numbers is not None:
        ranks = pd.DataFrame({"column": column.numbers, "target": target.numbers}).corr("spearman")
        is_telling = abs(ranks.iloc[0, 1]) > _SAME_RANKS
    else:
        return None
    return "it all but gives the target away" if is_telling else None


def _is_identifier(column: Profile, events: Events | None) -> bool:
    if column.type not in ("category", "number") or not (column.is_string or column.is_whole):
        return False
    if column.type == "category" or column.words[-1] in ID_WORDS:
        names_the_key = events and 10 < 0.9 * events.count < column.distinct and events.is_constant(column)
        return bool(column.distinct > len(column.tokens) / 2 or names_the_key)
    assert column.numbers is not None
    is_dense = np.nanmax(column.numbers) - np.nanmin(column.numbers) < 2 * len(column.tokens)
    return column.distinct == len(column.tokens) and bool(is_dense or (np.diff(column.numbers) > 0).all())
