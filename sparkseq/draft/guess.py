"""The guess: what a row is, what the task is, and which columns are its inputs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.dataset.recipe import locate
from sparkseq.draft.events import Events, likeliest_keys, likeliest_order
from sparkseq.draft.inputs import why_leaking, why_unusable
from sparkseq.draft.profile import Profile
from sparkseq.draft.writing import Draft
from sparkseq.errors import InputError

_FEW_SEQUENCES, _LONG_SEQUENCE, _WINDOW, _WORDS_OF_A_DOCUMENT = 50, 1_000, 200, 8


@dataclass(frozen=True)
class Wishes:
    """What the user has said."""

    target: str
    task: str | None = None
    group_by: list[str] = field(default_factory=list)
    order_by: list[str] = field(default_factory=list)


def guess(sample: pa.Table, wishes: Wishes, is_whole_table: bool) -> Draft:
    def named(names: list[str], option: str) -> list[Profile]:
        return [
            columns[sample.column_names.index(locate(name, sample.column_names, "the table", option))] for name in names
        ]

    names = zip(sample.column_names, sample.columns, strict=True)
    columns = [Profile(name, arrays.widened(values).combine_chunks()) for name, values in names]
    (target,) = named([wishes.target], "--target")
    keys, order = named(wishes.group_by, "--group-by"), named(wishes.order_by, "--order-by")
    _check(target, keys + order, is_whole_table)
    others, draft = [column for column in columns if column is not target], Draft()

    events = _as_events(others, keys, order, is_whole_table)
    has_arrays = any(own.is_list and own.type and len(set(own.lengths)) > 1 for own in columns)
    has_documents = any(own.type == "text" and own.lengths.mean() >= _WORDS_OF_A_DOCUMENT for own in others)
    if events and (keys or order or not (has_arrays or (has_documents and not events.is_constant(target)))):
        _for_events(draft, events, others, target, wishes.task, is_whole_table)
    else:
        _for_sequences(draft, others, target, wishes.task)
    return draft


def _check(target: Profile, chosen: list[Profile], is_whole_table: bool) -> None:
    if not len(target.tokens) or (target.distinct == 1 and is_whole_table):
        held = "only one value" if len(target.tokens) else "no value"
        raise InputError(f'--target: "{target.name}" has {held} in {len(target.values):,} rows.\nChoose another.')
    if target.type in (None, "time"):
        raise InputError(f'--target: "{target.name}" holds no labels, numbers or text.\nChoose a column that does.')
    if spoiler := target.spoiler():
        raise InputError(
            f'--target: "{target.name}" holds numbers, but also "{spoiler[:60]}".\nMend that or, if it marks a missing '
            "one, give DATA as {path: ..., options: {nullValue: ...}}."
        )
    for column in chosen:
        if column is target or not column.is_single:
            raise InputError(
                f'"{column.name}" cannot group or order events: it is the target, or holds several values.'
            )


def _as_events(others: list[Profile], keys: list[Profile], order: list[Profile], is_whole: bool) -> Events | None:
    free = [column for column in others if column not in order]
    for tried in [keys] if keys else [[key] for key in likeliest_keys(free, is_whole)[:3]]:
        if found := order or likeliest_order(others, tried):
            return Events(tried, found)
    if keys or order:
        lacking = "order" if keys else "group"
        raise InputError(f"no column seems to {lacking} the events.\nName one with --{lacking}-by.")
    return None


def _for_events(
    draft: Draft, events: Events, others: list[Profile], target: Profile, wanted: str | None, is_whole: bool
) -> None:
    length = len(target.values) / events.count
    draft.set("data.group_by", [key.name for key in events.keys], f"each row is an event: {events.count:,} sequences")
    draft.set("data.order_by", [own.name for own in events.order], f"about {length:,.0f} events in each")
    for column in others:
        if column not in events.keys:
            draft.consider(column, why_unusable(column, events))
    measures = [own for own in draft.usable(others) if own not in events.order and not why_leaking(own, target)]

    kind = "classify" if target.holds_classes else "regress"
    is_constant = events.is_constant(target)
    guessed = kind if is_constant or (measures and not _is_a_series(events, target)) else "next"
    task = wanted or ("seq2seq" if target.type == "text" and is_constant else guessed)
    if task == "next":
        instead = f"; to tell it at each event from the other columns, --task {kind}" * bool(measures)
        _set_task(draft, others, target, task, f"its value at the next event{instead}")
    elif is_constant or task == "seq2seq":
        _set_task(draft, others, target, task, "one answer for each sequence, since it does not change within one")
    else:
        why = "an answer at each event, from it and the earlier ones; to foresee the next value, --task next"
        _set_task(draft, others, target, task, why, per="token")

    per_token = task == "next" or not (is_constant or task == "seq2seq")
    if events.count < _FEW_SEQUENCES and per_token and is_whole and events.order[0].distinct >= 10:
        _hold_out_the_end(draft, events.order[0])
    else:
        _hold_out_a_share(draft, events.count)
    if per_token and length > _LONG_SEQUENCE:
        draft.set("train.truncate", _WINDOW, "the sequences are long, so each update reads this many events")


def _is_a_series(events: Events, target: Profile) -> bool:
    """Whether a target that varies is better foreseen from its own past than told from the other columns."""
    if not target.is_single or target.type == "text":
        return True
    steps = events.steps(target)
    change = steps.now - steps.before
    if target.numbers is not None and target.type == "number" and ((change <= 0).all() or (change >= 0).all()):
        return False  # It counts down to something, or up.
    if target.holds_classes:
        return target.distinct > 2 and (change == 0).mean() < 0.8
    return steps.now.corr(steps.before) > 0.5


def _for_sequences(draft: Draft, others: list[Profile], target: Profile, wanted: str | None) -> None:
    for column in others:
        draft.consider(column, why_unusable(column, None))
    held = [own for own in draft.usable(others) if (own.is_list or own.type == "text") and not why_leaking(own, target)]
    spelled = [own for own in others if own.is_string and own.type == "category" and own.distinct > len(own.tokens) / 2]
    is_sequence = target.is_list or target.type == "text"
    if wanted == "next" or (is_sequence and not held and not spelled):
        if not is_sequence:
            raise InputError(f'--task: next needs a sequence, and "{target.name}" has one value in each row.')
        main, task = target, "next"
    elif held:
        main = max(held, key=lambda own: (_in_line(own, target), len(set(own.lengths)) > 1, own.lengths.sum()))
        task = wanted or _task_for_rows(main, target)
    elif spelled := [own for own in spelled if own.words[-1] not in ("id", "uuid", "key")]:
        main = max(spelled, key=lambda own: own.distinct)
        task = wanted or _task_for_rows(main, target)
        draft.set_input(main.name, {"type": "text", "split": "chars"}, "the only sequence here is its characters")
    else:
        raise InputError(
            "no sequence was found: no array, no text, and no key whose rows have an order.\n"
            "If each row is an event, name those columns with --group-by and --order-by. A table that is a single "
            "series needs a key too: add a column with one value."
        )
    for column in draft.usable(others):
        if column is not main and (column.is_list or column.type == "text") and not _in_line(column, main):
            draft.set_input(column.name, {"type": column.type, "per": "sequence"}, f"not in line with {main.name}")
            if column.type == "time" or (column.type == "number" and len(set(column.lengths)) > 1):
                draft.consider(column, f"its rows are not as long as those of {main.name}")

    why = {"next": "its next value, from those before", "seq2seq": "a second sequence, with a length of its own"}
    if task in ("classify", "regress") and _in_line(target, main):
        _set_task(draft, others, target, task, f"an answer for each of {main.name}", per="token")
    else:
        _set_task(draft, others, target, task, why.get(task, "one answer for each row, which holds a whole sequence"))
    _hold_out_a_share(draft, len(target.values))


def _task_for_rows(main: Profile, target: Profile) -> str:
    if target.is_list and not _in_line(target, main):
        return "regress" if target.type == "number" and len(set(target.lengths) - {0}) == 1 else "seq2seq"
    if not target.is_list and target.is_string and target.distinct > max(len(target.tokens) / 2, 20):
        return "seq2seq"
    return "classify" if target.holds_classes or target.is_string else "regress"


def _in_line(first: Profile, second: Profile) -> bool:
    if not (first.is_list and second.is_list):
        return False
    return bool((first.lengths == second.lengths)[(first.lengths > 0) & (second.lengths > 0)].all())


def _set_task(
    draft: Draft, others: list[Profile], target: Profile, task: str, why: str, per: str | None = None
) -> None:
    if task == "regress" and target.is_string:
        raise InputError(f'--task: regress needs numbers, and "{target.name}" holds text.')
    named: Any = target.name
    if task == "next":
        draft.set_input(target.name, "category" if target.holds_classes else target.type, target.in_brief())
    else:
        leaks = {column: leak for column in draft.usable(others) if (leak := why_leaking(column, target))}
        for column, leak in leaks.items() if len(leaks) < len(draft.usable(others)) else ():
            draft.consider(column, leak)
    if task == "seq2seq" and not target.is_list:
        named = {"column": target.name, "type": "text", "split": "words" if target.type == "text" else "chars"}
    draft.set("task.type", task, why)
    draft.set("task.target", named, target.in_brief() if not target.holds_classes else f"{target.distinct:,} classes")
    if per:
        draft.set("task.per", per)


def _hold_out_a_share(draft: Draft, sequences: int) -> None:
    draft.set("data.validation", 0.1 if sequences >= 10 * _FEW_SEQUENCES else 0.2, "this share of the sequences")


def _hold_out_the_end(draft: Draft, order: Profile) -> None:
    if order.numbers is None:
        return _hold_out_a_share(draft, 0)
    cut = np.nanquantile(order.numbers, 0.8, method="higher")
    after = (
        str(pd.Timestamp(int(cut), unit="us")) if order.type == "time" else int(cut) if order.is_whole else float(cut)
    )
    return draft.set("data.validation", {"after": after}, "the sequences are few, so their last fifth is held out")
