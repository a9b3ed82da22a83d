"""Warnings of what a run does not learn from, where that is so much that it is not the run that the user meant."""

from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.statistics import Statistics
from sparkseq.examples.row_counts import RowCounts
from sparkseq.examples.spec import DataSpec

LARGE_SHARE = 0.05


def large_losses(accounts: dict[str, RowCounts], blanks: dict[str, int], spec: DataSpec) -> list[str]:
    """The largest first. `blanks` counts the event rows in which each key or order column is empty."""
    found = []
    for reason, cause in _causes(blanks, spec).items():
        hit = {name: own for name, own in accounts.items() if own.skipped.get(reason, 0) > LARGE_SHARE * own.read}
        if hit:
            skipped, read = sum(own.skipped[reason] for own in hit.values()), sum(own.read for own in hit.values())
            rows = f"{skipped:,} of {read:,} {' and '.join(hit)} rows ({skipped / read:.1%})"
            found.append((skipped / read, f"{rows} were skipped, because {cause}"))
    return [sentence for _, sentence in sorted(found, reverse=True)]


def outliers(target: Codec, statistics: Statistics, spec: DataSpec) -> list[str]:
    """Of the first feature that has any."""
    if not (isinstance(target, Scale) and target.bounds):
        return []
    feature, (low, high) = next(iter(target.bounds.items()))
    share = target.outlier_share(feature, statistics)
    amount = f"about {share:.0%}" if share >= 0.01 else "under 1%"
    key = f"inputs.{spec.target}" if spec.predicts_next else "task.target" if spec.decodes else "task"
    return [
        f'"{spec.target}" has outliers: {amount} of its values lie outside {low:.6g} to {high:.6g}. They are not '
        f"learned from, and may make up most of the rmse. If they are real, set {key}.scale to standard."
    ]


def _causes(blanks: dict[str, int], spec: DataSpec) -> dict[str, str]:
    """For each reason that no key of the config asked for."""

    def empty(names: list[str]) -> str:
        return " or ".join(f'"{name}"' for name in [name for name in names if blanks.get(name)] or names)

    return {
        "null_key": f"{empty(spec.group_by)} is empty in them. Check data.group_by.",
        "null_order": f"{empty(spec.order_by)} is empty in them. Check data.order_by.",
        "null_as_of": f'"{spec.as_of}" is empty in them. Check data.labels.as_of.',
        "null_target": f'their sequences have no value of "{spec.target}". Check task.target.',
        "no_events": "no event comes before them. Check that the events and the labels spell their keys alike.",
        "empty_sequence": f"they hold no sequence in {empty(list(filter(spec.is_aligned, spec.inputs)))}.",
    }
