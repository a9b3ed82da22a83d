"""What a job shows: a live bar on a terminal, and plain lines anywhere else."""

import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar

from sparkseq.report.figures import figure, score_table
from sparkseq.training.progress import EpochResult, Progress, ProgressReader

if TYPE_CHECKING:
    from sparkseq.dataset.manifest import Manifest
    from sparkseq.examples.row_counts import RowCounts
    from sparkseq.run.run_folder import RunFolder

_PLAIN_SECONDS = 30


class Terminal:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = TextColumn("{task.fields[epoch]}"), BarColumn(), TextColumn("{task.description}")
        self._bar = ProgressBar(*columns, console=self._console, transient=True) if sys.stdout.isatty() else None
        self._progress = ProgressReader()
        self._last_said = time.monotonic()
        self._began: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_bar()

    def say(self, message: str) -> None:
        self._console.print(message)
        self._last_said = time.monotonic()

    def warn(self, warning: str) -> None:
        print(f"warning: {warning}", file=sys.stderr)
        self._last_said = time.monotonic()

    def prepared(self, manifest: "Manifest") -> None:
        for line in describe_splits(manifest):
            self.say(line)
        for warning in empty_splits(manifest):
            self.warn(warning)

    def progress(self, progress: Progress) -> None:
        for note in self._progress.new_notes(progress):
            tell = self.warn if note.is_warning else self.say
            tell(note.text)
        for result in self._progress.new_epochs(progress):
            self.say(_epoch_line(result, progress.epochs))

        self._began = self._began or (time.monotonic(), progress.step)
        began, first_step = self._began
        if progress.step <= first_step or progress.loss is None:
            return
        left = (time.monotonic() - began) / (progress.step - first_step) * (progress.steps - progress.step)
        epoch = f"epoch {progress.epoch}/{progress.epochs}"
        speed = progress.tokens / progress.seconds
        status = f"loss {progress.loss:.4f}  {speed:,.0f} tokens/s  {timedelta(seconds=round(left))} left"
        if self._bar:
            if not self._bar.tasks:
                self._bar.add_task(status, total=progress.steps, epoch=epoch)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=progress.step, description=status, epoch=epoch)
        elif time.monotonic() - self._last_said > _PLAIN_SECONDS:
            self.say(f"{epoch}  step {progress.step:,}/{progress.steps:,}  {status}")

    def finished(self, metrics: dict[str, Any], run: "RunFolder") -> None:
        self._stop_bar()
        show_results(metrics, run.config().train.metric)
        self.say(f"\nThe model is in {run.model}")
        if run.report.has():
            self.say(f"The report is in {run.report}")
        self.warn_again(metrics.get("warnings", []))

    def warn_again(self, warnings: list[str]) -> None:
        """Those of the data, which the progress has long pushed off the screen."""
        for warning in warnings:
            self.warn(warning)

    def _stop_bar(self) -> None:
        if self._bar and self._bar.tasks:
            self._bar.stop()


def describe_splits(manifest: "Manifest") -> list[str]:
    lines, rows = [], "label rows" if manifest.events else "rows"
    for name, split in manifest.splits.items():
        row_counts = split.row_counts
        shape = f"as {split.sequences:,} sequences of {split.tokens:,} tokens; {len(split.buckets)} buckets, "
        shape += f"{split.padding:.1%} padding"
        if manifest.calendar:
            shape = f"in {sum(split.lengths.values()):,} series, of {split.tokens:,} periods in all"
        lines += [f"  {name}: {row_counts.used:,} of {row_counts.read:,} {rows}, {shape}", *_remarks(row_counts)]
    if manifest.calendar:
        lines.append(f"  {manifest.calendar}")
    if events := manifest.events:
        lines += [f"  events: {events.used:,} of {events.read:,} rows are in an example", *_remarks(events)]
    return lines


def empty_splits(manifest: "Manifest") -> list[str]:
    """A warning for each."""
    return [
        f"the {name} split is empty, so it gets no scores" for name, own in manifest.splits.items() if not own.sequences
    ]


def _remarks(row_counts: "RowCounts") -> list[str]:
    lines = [
        f"    {rows:,} {'rows' if rows > 1 else 'row'} skipped: {reason}" for reason, rows in row_counts.skipped.items()
    ]
    if row_counts.without_events:
        lines.append(f"    {row_counts.without_events:,} of those used have no event before them")
    if row_counts.tokens_cut:
        lines.append(f"    {row_counts.tokens_cut:,} tokens cut by data.max_length")
    if row_counts.ties:
        lines.append(f"    {row_counts.ties:,} events tie on data.order_by, and were ordered by their content")
    return lines


def show_results(metrics: dict[str, Any], first: str | None = None) -> None:
    training = metrics["training"]
    kept = f"Kept the weights of epoch {training['best_epoch']}."
    if refit := training.get("refit_epochs"):
        kept = f"Validation is of epoch {training['best_epoch']}. The last {refit} learned from its periods too."
    print(
        f"\nTrained {training['epochs']} epochs in {training['seconds']:,.0f} s on {training['workers']} "
        f"{training['backend']} worker(s), at {training['tokens_per_second']:,.0f} tokens/s. {kept}"
    )
    if total := sum(training.get("phases", {}).values()):
        print("Its time: " + ", ".join(f"{spent / total:.0%} {phase}" for phase, spent in training["phases"].items()))
    if scored := {split: metrics[split] for split in ("validation", "test") if metrics[split]}:
        print()
        show_scores(scored, first)


def show_scores(scores: dict[str, dict[str, Any]], first: str | None = None) -> None:
    """A table with a column for each set of metrics, and beside it the trivial baseline's."""
    show_table(score_table(scores, first))


def show_table(rows: list[list[str]]) -> None:
    """Names on the left, and figures to their right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        figures = (cell.rjust(width + 3) for cell, width in zip(cells, widths[1:], strict=True))
        print(f"  {name.ljust(widths[0])}{''.join(figures)}".rstrip(), flush=True)


def _epoch_line(result: EpochResult, epochs: int) -> str:
    text = f"epoch {result.epoch}/{epochs}  loss {result.loss:.4f}  {result.tokens_per_second:,.0f} tokens/s"
    if validation := result.validation:
        shown = dict.fromkeys(["loss", *list(validation)[:2]])
        text += "  | validation " + "  ".join(f"{name} {figure(validation[name])}" for name in shown)
    return text
