"""What labels.py and serving.py time, under either version. Both predict with the model that the released one saved.

python label_jobs.py VERSION DEVICE fit|predict|serve FOLDER default|plain|next [EPOCHS]
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import sparkseq

_SERVED_KEYS = 40


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def train(events: pd.DataFrame, labels: pd.DataFrame, kind: str, **settings: Any) -> Any:
    data: dict[str, Any] = {"group_by": "user", "order_by": "at"}
    task, model = {"type": "next", "target": "page"}, {}
    if kind != "next":
        task, data["labels"] = {"type": "classify", "target": "churned"}, {"source": labels, "as_of": "cutoff"}
    if kind == "plain":
        data["summaries"], model["bidirectional"] = False, False
    inputs = {"page": "category", "amount": "number", "at": "time"}
    return sparkseq.fit(events, inputs=inputs, task=task, data=data, model=model, train=settings)


def serve(model: Any, events: pd.DataFrame, labels: pd.DataFrame, kind: str) -> dict[str, float]:
    """The median call. The state is that of the one key, as a service would fetch it."""
    seconds: dict[str, list[float]] = {"predict": [], "advance": []}
    for user in range(_SERVED_KEYS):
        own = events[events.user == user]
        earlier, later = own[:-3], [own[-3:-2], own[-2:-1], own[-1:]]
        moments = [{} if kind == "next" else {"as_of": event["at"].iloc[0] + pd.Timedelta("1h")} for event in later]
        _, state = model.advance(earlier, **moments[0])
        for event, moment in zip(later, moments, strict=True):
            seconds["predict"].append(timed(partial(model.predict, own, **moment))[1])
            (_, state), taken = timed(partial(model.advance, event, state, **moment))
            seconds["advance"].append(taken)
    return {name: statistics.median(own) for name, own in seconds.items()}


def main(version: str, device: str, job: str, path: str, kind: str, epochs: str = "1") -> dict[str, float]:
    folder = Path(path)
    events, labels = (pd.read_parquet(folder / f"{name}.parquet") for name in ("events", "labels"))
    few_events, few_labels = events[events.user < 30], labels[labels.user < 30]
    if job == "fit":
        train(few_events, few_labels, kind, epochs=1, device=device)  # For the imports.
        model, seconds = timed(partial(train, events, labels, kind, epochs=int(epochs), device=device))
        model.save(folder / f"{version}-{kind}")
        steps = model.metrics["training"]["seconds"]
        return {"fit": seconds, "steps": steps, "auc": model.metrics["validation"].get("auc")}
    model = sparkseq.load(folder / f"released-{kind}", device=device)
    if job == "serve":
        return serve(model, events, labels, kind)
    model.predict(few_events, labels=few_labels)
    return {"predict": timed(partial(model.predict, events, labels=labels))[1]}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
