"""The lines that follow from a task, whatever a row is."""

from typing import Any

from sparkseq.autoconfig.inputs import why_leaking
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.writing import Draft
from sparkseq.errors import InputError

FEW_SEQUENCES = 50


def set_task(draft: Draft, others: list[Profile], target: Profile, task: str, why: str, per: str | None = None) -> None:
    if task == "regress" and target.is_string:
        raise InputError(f'--task: regress needs numbers, and "{target.name}" holds text.')
    named: Any = target.name
    if task == "next":
        draft.set_input(target.name, "category" if target.holds_classes else target.type, target.summary())
        if target.is_single and target.is_whole and not (target.holds_classes or target.is_named_like_an_amount):
            draft.data_warnings.append(f'"{target.name}" is taken for an amount. If it holds ids, make it a category.')
    else:
        leaks = {column: leak for column in draft.usable(others) if (leak := why_leaking(column, target))}
        if len(leaks) < len(draft.usable(others)):  # The model needs an input.
            for column, leak in leaks.items():
                draft.consider(column, leak)
    if task == "seq2seq" and not target.is_list:
        named = {"column": target.name, "type": "text", "split": "words" if target.type == "text" else "chars"}
    draft.set("task.type", task, why)
    draft.set("task.target", named, target.summary() if not target.holds_classes else f"{target.distinct:,} classes")
    if per:
        draft.set("task.per", per)


def hold_out_a_share(draft: Draft, sequences: int, noun: str = "sequences") -> None:
    draft.set("data.validation", 0.1 if sequences >= 10 * FEW_SEQUENCES else 0.2, f"this share of the {noun}")
