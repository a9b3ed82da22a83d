"""Warnings about the training data: what is allowed, and is probably not what the user meant."""

from collections.abc import Iterator

from sparkseq.columns import key_spellings
from sparkseq.columns.scale import Scale
from sparkseq.columns.text import Text
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import quoted
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SPLITS

LARGE_SHARE = 0.05
_MANY_TIES = 0.2


def data_warnings(statistics: DatasetStatistics, preprocessor: Preprocessor) -> list[str]:
    """Those that bear on every score, and so lead the run's output and its report."""
    warnings = skipped_row_warnings(statistics) + _without_events(statistics) + _tie_warnings(statistics)
    for name in statistics.spec.group_by:
        warnings += key_spellings.data_warnings(name, statistics.key_spellings(name))
    for target in statistics.spec.targets.values():
        codec = preprocessor.codecs[target.name]
        if isinstance(codec, Scale) and codec.bounds:
            warnings.append(_outlier_warning(target, codec, statistics))
    if statistics.spec.series:
        warnings += _missing_period_warnings(statistics, preprocessor) + _horizon_warnings(statistics)
    for split in ("validation", "test"):
        for name in statistics.absent_targets(split):
            warnings.append(_absent_target_warning(statistics.spec.targets[name], split, statistics.spec))
    return warnings


def vocabulary_warnings(preprocessor: Preprocessor, statistics: DatasetStatistics | None = None) -> Iterator[str]:
    """With `statistics`, the values outside the training split are looked at too."""
    for name, column in preprocessor.spec.columns(with_targets=True).items():
        codec = preprocessor.codecs[name]
        if not isinstance(codec, Vocabulary):
            continue
        if not codec.values:
            yield f'"{name}" has no value in the training split.'
        if not isinstance(column, Text) and (pair := codec.lookalikes(statistics.held_out(name) if statistics else ())):
            yield f'"{name}" has both {quoted(pair[0])} and {quoted(pair[1])}, which count as different values.'


def skipped_row_warnings(statistics: DatasetStatistics) -> list[str]:
    """One for each reason that costs a large share of some split's rows, the largest first."""
    row_counts = {name: statistics.row_counts(name) for name in (*SPLITS, "events")}
    found = []
    for reason, cause in _causes(statistics.blanks(), statistics.spec).items():
        hit = {name: own for name, own in row_counts.items() if own.skipped.get(reason, 0) > LARGE_SHARE * own.read}
        if hit:
            skipped, read = sum(own.skipped[reason] for own in hit.values()), sum(own.read for own in hit.values())
            rows = f"{skipped:,} of {read:,} {' and '.join(hit)} rows ({skipped / read:.1%})"
            found.append((skipped / read, f"{rows} were skipped, because {cause}"))
    return [sentence for _, sentence in sorted(found, reverse=True)]


def _without_events(statistics: DatasetStatistics) -> list[str]:
    row_counts = {name: statistics.row_counts(name) for name in SPLITS}
    hit = {name: own for name, own in row_counts.items() if own.without_events > LARGE_SHARE * own.read}
    if not hit:
        return []
    empty, read = sum(own.without_events for own in hit.values()), sum(own.read for own in hit.values())
    return [
        f"no event comes before {empty:,} of {read:,} {' and '.join(hit)} rows ({empty / read:.1%}), so only the label "
        "table describes them. If that is a surprise, check that the events and the labels spell their keys alike."
    ]


def _tie_warnings(statistics: DatasetStatistics) -> list[str]:
    row_counts = statistics.row_counts("train")
    if not statistics.spec.shifted or row_counts.ties <= _MANY_TIES * row_counts.used:
        return []
    return [
        f"{row_counts.ties / row_counts.used:.0%} of the training events tie on data.order_by with the one before. "
        "Their order is arbitrary, yet next learns it and is scored on it. Add a column that settles it."
    ]


def _missing_period_warnings(statistics: DatasetStatistics, preprocessor: Preprocessor) -> list[str]:
    assert preprocessor.series
    counts = statistics.counts("series")
    (target,) = statistics.spec.targets
    if counts["missing"] <= LARGE_SHARE * counts["periods"]:
        return []
    return [
        f"{counts['missing'] / counts['periods']:.0%} of the training periods, of {preprocessor.series.frequency} "
        f'each, have no value of "{target}". They count as unknown, not as 0. If they mean 0, add rows that say so. '
        "If none should be missing, look for a mistyped time, or a day and a month that were swapped."
    ]


def _horizon_warnings(statistics: DatasetStatistics) -> list[str]:
    assert statistics.spec.series
    horizon = statistics.spec.series.horizon
    longest, _ = max(statistics.histogram("train"))
    if longest > horizon:
        return []
    return [
        f"task.horizon is {horizon:,}, and no series has more than {longest:,} periods to train on, so the later steps "
        "are little more than a guess. Shorten it, or hold out less, as with fewer task.backtests."
    ]


def _absent_target_warning(target: Field, split: str, spec: DataSpec) -> str:
    warning = f'no {split} sequence has a value of "{target.name}", so {target.section} gets no {split} scores'
    warning += " and cannot pick the best epoch." if split == "validation" else "."
    if spec.events and not (spec.label_table or target.reduce):
        warning += (
            " Where a key's events are split, its one label counts only where it first occurs. Hold out whole keys."
        )
    return warning


def _outlier_warning(target: Field, scale: Scale, statistics: DatasetStatistics) -> str:
    """Of the first feature that has any."""
    feature, (low, high) = next(iter(scale.bounds.items()))
    share = scale.outlier_share(feature, statistics.column(target.name))
    amount = f"about {share:.0%}" if share >= 0.01 else "under 1%"
    options = target.section
    if target.is_shifted or target.has_own_length:  # Its options stand with its column.
        options = statistics.spec.key_of(target.name)
    return (
        f'"{target.name}" has outliers: {amount} of its values lie outside {low:.6g} to {high:.6g}. They are not '
        f"learned from, and may make up most of the rmse. If they are real, set {options}.scale to standard."
    )


def _causes(blanks: dict[str, int], spec: DataSpec) -> dict[str, str]:
    """For each reason that no key of the config asked for."""

    def empty(names: list[str]) -> str:
        return " or ".join(f'"{name}"' for name in [name for name in names if blanks.get(name)] or names)

    target_keys = " and ".join(target.key for target in spec.targets.values())
    return {
        "null_key": f"{empty(spec.group_by)} is empty in them. Check data.group_by.",
        "null_order": f"{empty(spec.order_by)} is empty in them. Check data.order_by.",
        "null_as_of": f'"{spec.as_of}" is empty in them. Check data.labels.as_of.',
        "null_target": f"their sequences have no value of {empty(list(spec.targets))}. Check {target_keys}.",
        "no_events": "no event comes before them. Check that the events and the labels spell their keys alike.",
        "empty_sequence": f"they hold no sequence in {empty(list(filter(spec.is_aligned, spec.inputs)))}.",
    }
