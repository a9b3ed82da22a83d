"""The time of one event with a state: an exported model in ONNX Runtime, against `Model.advance`."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from benchmarks.speed.label_jobs import timed, train
from benchmarks.speed.labels import clicks
from benchmarks.speed.measure import Options, Row, over
from sparkseq.cli.export import export_model

_KEYS, _EVENTS = 40, 3
_MODELS = {"default": "the default model for a label table", "next": "a `next` model"}


def measure(options: Options) -> Iterator[Row]:
    folder = clicks(options, _KEYS)
    events, labels = (pd.read_parquet(folder / f"{name}.parquet") for name in ("events", "labels"))
    for kind, what in _MODELS.items():
        model, file = train(events, labels, kind, epochs=1, device="cpu"), options.scratch / f"{kind}.onnx"
        model.save(file.with_suffix(""))
        export_model(str(file.with_suffix("")), str(file))
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(file, settings)
        rounds = [_median_calls(model, session, events, has_as_of=kind != "next") for _ in range(options.rounds)]
        exported, advance = map(list, zip(*rounds, strict=True))
        times = " against ".join(f"{1_000 * statistics.median(own):.2g}" for own in (exported, advance))
        ratios = over(exported, advance)
        yield Row(f"time of one event in ONNX Runtime, {what}", "`advance`", ratios, 1 / 3, True, f"{times} ms")


def _median_calls(model: Any, session: Any, events: pd.DataFrame, has_as_of: bool) -> tuple[float, float]:
    """Each key's last few events, after all its others. Each rival starts from an event in the form that it takes."""
    exported, advance = [], []
    for _, own in events.groupby("user"):
        pieces = [own[:-_EVENTS], *(own[-back:][:1] for back in range(_EVENTS, 0, -1))]
        vector, table = np.empty(0), None
        for piece in pieces:
            moment = {"as_of": piece["at"].iloc[-1] + pd.Timedelta("1ms")} if has_as_of else {}
            columns = {"page": list(piece["page"]), "amount": list(piece["amount"])}
            columns |= {name: [at.timestamp() for at in times] for name, times in _times(piece, moment).items()}
            vector, ours = timed(partial(_call, session, columns, vector))
            (_, table), theirs = timed(partial(model.advance, piece, table, **moment))
            if len(piece) == 1:
                exported.append(ours)
                advance.append(theirs)
    return statistics.median(exported), statistics.median(advance)


def _times(piece: pd.DataFrame, moment: dict[str, Any]) -> dict[str, Any]:
    return {"at": piece["at"]} | {name: [at] for name, at in moment.items()}


def _call(session: Any, columns: dict[str, list[Any]], state: np.ndarray) -> np.ndarray:
    """From lists, as a request would bring them. All the outputs are fetched."""
    feed = {name: np.array(own, object if name == "page" else np.float64) for name, own in columns.items()}
    return session.run(None, feed | {"state_in": state})[-1]
