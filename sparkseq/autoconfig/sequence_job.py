"""The job for a table whose rows each hold a sequence."""

from sparkseq.autoconfig.inputs import why_leaking, why_unusable
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.task import hold_out_a_share, set_task
from sparkseq.autoconfig.writing import Draft
from sparkseq.errors import InputError


def may_hold_sequences(columns: list[Profile]) -> bool:
    return any(own.type == "text" or (own.is_list and own.type) for own in columns)


def for_sequences(draft: Draft, others: list[Profile], target: Profile, wanted: str | None) -> None:
    for column in others:
        draft.consider(column, why_unusable(column, None))
    sequences = [
        own for own in draft.usable(others) if (own.is_list or own.type == "text") and not why_leaking(own, target)
    ]
    strings = [own for own in others if own.is_string and own.type == "category" and own.distinct > len(own.tokens) / 2]
    is_sequence = target.is_list or target.type == "text"
    if wanted == "next" or (is_sequence and not sequences and not strings):
        if not is_sequence:
            raise InputError(f'--task: next needs a sequence, and "{target.name}" has one value in each row.')
        main, task = target, "next"
    elif sequences:
        main = max(sequences, key=lambda own: (_are_aligned(own, target), len(set(own.lengths)) > 1, own.lengths.sum()))
        task = wanted or _task_for_rows(main, target)
    elif strings := [own for own in strings if own.words[-1] not in ("id", "uuid", "key")]:
        main = max(strings, key=lambda own: own.distinct)
        task = wanted or _task_for_rows(main, target)
        draft.set_input(main.name, {"type": "text", "split": "chars"}, "the only sequence here is its characters")
    else:
        raise InputError(
            "no sequence was found: no array, no text, and no key whose rows have an order.\n"
            "If each row is an event, name those columns with --group-by and --order-by, or for a single series "
            "with --order-by alone."
        )
    for column in draft.usable(others):
        if column is not main and (column.is_list or column.type == "text") and not _are_aligned(column, main):
            draft.set_input(column.name, {"type": column.type, "per": "sequence"}, f"not in line with {main.name}")
            if column.type == "time" or (column.type == "number" and len(set(column.lengths)) > 1):
                draft.consider(column, f"its rows are not as long as those of {main.name}")

    why = {"next": "its next value, from those before", "seq2seq": "a second sequence, with a length of its own"}
    if task in ("classify", "regress") and _are_aligned(target, main):
        set_task(draft, others, target, task, f"an answer for each of {main.name}", per="token")
    else:
        set_task(draft, others, target, task, why.get(task, "one answer for each row, which holds a whole sequence"))
    hold_out_a_share(draft, len(target.values))


def _task_for_rows(main: Profile, target: Profile) -> str:
    if target.is_list and not _are_aligned(target, main):
        return "regress" if target.type == "number" and target.has_one_length else "seq2seq"
    if not target.is_list and target.rarely_repeats:
        return "seq2seq"
    return "classify" if target.holds_classes or target.is_string else "regress"


def _are_aligned(first: Profile, second: Profile) -> bool:
    if not (first.is_list and second.is_list):
        return False
    return bool((first.lengths == second.lengths)[(first.lengths > 0) & (second.lengths > 0)].all())
