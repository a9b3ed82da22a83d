"""The views of a run: TensorBoard's events, the report and MLflow's run.

They are slow to import, so a job may go without.
"""

from collections.abc import Callable

from sparkseq.credentials import scrubbed
from sparkseq.report.page import write_report
from sparkseq.report.tensorboard_events import TensorBoardExporter, export
from sparkseq.run.run_folder import RunFolder
from sparkseq.tracking.tracker import Tracker


class Reporter:
    def __init__(self, run: RunFolder, warn: Callable[[str], None], tracker: Tracker | None = None) -> None:
        self._run = run
        self._warn = warn
        self._exporter = TensorBoardExporter(run)
        self._tracker = tracker

    def look(self) -> None:
        """While the run trains."""
        self._exporter.look()
        if self._tracker:
            self._tracker.look()

    def finish(self) -> None:
        """Write what a finished run lacks, as it does too where the driver was lost just before this."""
        if not self._run.report.has() and self._run.prepared_data():
            self._write_views()
        if self._tracker:
            self._tracker.finish()

    def _write_views(self) -> None:
        for what, write in (("the TensorBoard events", export), ("the report", write_report)):
            try:
                write(self._run)
            except Exception as error:  # Whatever it was, the model is whole, and must not be lost over a view of it.
                cause = scrubbed(f"{type(error).__name__}: {error}")
                self._warn(f"{what} could not be written, but the model is kept. {cause}")
