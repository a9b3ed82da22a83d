"""The ratios, each with its range and its target."""

from pathlib import Path

from benchmarks.speed.measure import Row


def draw(rows: list[Row], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    shown = [row for row in rows if row.target and not row.at_most]
    figure = Figure(figsize=(9, 1 + 0.25 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(shown):
        colour = "tab:red" if row.is_missed else "tab:blue"
        axes.plot([min(row.ratios), max(row.ratios)], [place] * 2, color=colour, alpha=0.4, linewidth=4)
        axes.plot(row.median, place, "o", color=colour)
        axes.plot(row.target, place, "k|", markersize=11)
    axes.set_yticks(range(len(shown)), [f"{row.what} / {row.against}".replace("`", "") for row in shown], fontsize=8)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.5, 1, 2, 4, 8, 16, 32], map(str, ticks))
    axes.minorticks_off()
    axes.set_xlabel("times as fast: median, range, and | for the target")
    axes.invert_yaxis()
    axes.grid(alpha=0.25)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        figure.savefig(path, metadata={"Date": None})
