"""Warnings of skipped rows, where they are so many that the run is not the one that the user meant."""

from sparkseq.dataset.account import Account
from sparkseq.dataset.recipe import Recipe

LARGE_SHARE = 0.05


def large_losses(accounts: dict[str, Account], blanks: dict[str, int], recipe: Recipe) -> list[str]:
    """The largest first. `blanks` counts the event rows in which each key or order column is empty."""
    found = []
    for reason, cause in _causes(blanks, recipe).items():
        hit = {name: own for name, own in accounts.items() if own.skipped.get(reason, 0) > LARGE_SHARE * own.read}
        if hit:
            skipped, read = sum(own.skipped[reason] for own in hit.values()), sum(own.read for own in hit.values())
            rows = f"{skipped:,} of {read:,} {' and '.join(hit)} rows ({skipped / read:.1%})"
            found.append((skipped / read, f"{rows} were skipped, because {cause}"))
    return [sentence for _, sentence in sorted(found, reverse=True)]


def _causes(blanks: dict[str, int], recipe: Recipe) -> dict[str, str]:
    """For each reason that no key of the config asked for."""

    def empty(names: list[str]) -> str:
        return " or ".join(f'"{name}"' for name in [name for name in names if blanks.get(name)] or names)

    return {
        "null_key": f"{empty(recipe.group_by)} is empty in them. Check data.group_by.",
        "null_order": f"{empty(recipe.order_by)} is empty in them. Check data.order_by.",
        "null_as_of": f'"{recipe.as_of}" is empty in them. Check data.labels.as_of.',
        "null_target": f'their sequences have no value of "{recipe.target}". Check task.target.',
        "no_events": "no event comes before them. Check that the events and the labels spell their keys alike.",
        "empty_sequence": f"they hold no sequence in {empty(list(filter(recipe.is_aligned, recipe.inputs)))}.",
    }
