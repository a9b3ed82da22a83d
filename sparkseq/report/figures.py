"""Scores as text, alike on the terminal and in the report."""

from typing import Any

from sparkseq.tasks.metrics.names import baseline_of, is_baseline, split_name


def figure(value: float | str | None) -> str:
    if isinstance(value, float):
        return f"{value:,.4f}" if not value or abs(value) >= 0.001 else f"{value:.2e}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else value


def score_table(scores: dict[str, dict[str, Any]], first: str | None = None) -> list[list[str]]:
    """The headings, then a row for each metric, from `first`. Beside each set of scores is the trivial baseline's."""
    rows = [["", *(heading for split in scores for heading in (split, "baseline"))]]
    for name in sorted(next(iter(scores.values())), key=lambda name: name != first):
        is_dull = split_name(name)[1].startswith("unseen") and not any(metrics[name] for metrics in scores.values())
        if not is_baseline(name) and not is_dull:
            cells = [metrics.get(key, "") for metrics in scores.values() for key in (name, baseline_of(name))]
            rows.append([name, *map(figure, cells)])
    return rows
