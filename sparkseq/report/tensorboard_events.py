"""A run's history as TensorBoard scalars.

An object store cannot append, so each export is a new file, named for how much of the history it completes.
TensorBoard reads a folder's files in the order of their names, and a resumed run repeats no point.
"""

import io
import re
import time
from contextlib import suppress
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from sparkseq.run.run_folder import METRICS, TENSORBOARD, RunFolder
from sparkseq.storage import StorageError

_NAME = re.compile(r"events\.out\.tfevents\.(\d{10})\.sparkseq")
_LOOK_SECONDS = 5


class TensorBoardExporter:
    """Exports while the run trains."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self._next_look = run, 0.0

    def look(self) -> None:
        if time.monotonic() > self._next_look:
            with suppress(StorageError):  # The next look makes up for it.
                export(self._run)
            self._next_look = time.monotonic() + _LOOK_SECONDS


def export(run: RunFolder) -> None:
    """Write what the history has that the events have not."""
    from tensorboard.summary.writer.record_writer import RecordWriter  # Slow, and a refused run needs none of it.

    folder = run.root / TENSORBOARD
    points = [(line["step"], _scalars(line)) for line in run.history()]
    if points and run.finished:
        points.append((points[-1][0], _named("test", run.root.read_json(METRICS)["test"])))
    done = max((int(name[1]) for name in map(_NAME.fullmatch, folder.names()) if name), default=0)
    if len(points) <= done:
        return
    content, now = io.BytesIO(), time.time()
    records = RecordWriter(content)
    records.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
    for step, scalars in points[done:]:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        records.write(Event(wall_time=now, step=step, summary=Summary(value=values)).SerializeToString())
    folder.write(f"events.out.tfevents.{len(points):010}.sparkseq", content.getvalue())


def _scalars(line: dict[str, Any]) -> dict[str, float]:
    if line["kind"] == "step":
        return _named("train", {name: line[name] for name in ("loss", "lr", "tokens_per_second")})
    return {"train/epoch_loss": line["loss"]} | _named("validation", line["validation"] or {})


def _named(section: str, values: dict[str, float | None]) -> dict[str, float]:
    return {f"{section}/{name}": value for name, value in values.items() if value is not None}
