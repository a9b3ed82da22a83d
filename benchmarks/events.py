"""Labelled events: sparkseq with its defaults, beside LightGBM on aggregates.

    python benchmarks/events.py DATA                # both, on the test splits
    python benchmarks/events.py DATA lightgbm       # the trees alone
    python benchmarks/events.py DATA pretraining    # a tenth of the labels, from scratch and after pretraining

DATA holds the folders online_retail and physionet2012. Results under --output are not computed again: delete that
folder after changing the code. LightGBM comes with the extra `lightgbm`.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scores
import trees

import sparkseq

Result = dict[str, Any]
"""`probabilities` for the test labels, and the `seconds` that it took to get them from the tables."""


@dataclass(frozen=True)
class DataSet:
    key: str
    order_by: list[str]
    target: str
    events: pd.DataFrame
    labels: pd.DataFrame
    test_events: pd.DataFrame
    test_labels: pd.DataFrame
    event_inputs: dict[str, str]
    label_inputs: dict[str, str]
    label_keys: dict[str, str]
    """Of `data.labels`, besides its source."""
    splits: dict[str, Any]
    unlabelled: pd.DataFrame
    """The events that pretraining may read."""
    next_targets: list[str]
    rival: Callable[[], tuple[trees.Choice, np.ndarray]]

    @property
    def grouping(self) -> dict[str, Any]:
        return {"group_by": [self.key], "order_by": self.order_by}

    @property
    def true(self) -> np.ndarray:
        return self.test_labels[self.target].to_numpy(int)


def online_retail(folder: Path) -> DataSet:
    """The labels come split into train and test. The trees validate on a fifth of the training customers.

    The last training date would not do: its 90 days overlap the earlier labels', which rewards learning them by heart.
    """
    events = pd.read_parquet(folder / "events.parquet")
    labels = pd.read_parquet(folder / "labels.parquet", columns=["customer", "as_of", "churned", "split"])
    labels.loc[(labels.split == "train") & (labels.customer % 5 == 0), "split"] = "validation"
    test = labels[labels.split == "test"]
    categories = dict.fromkeys(["product", "cancelled", "country"], "category")
    return DataSet(
        key="customer",
        order_by=["at", "line"],
        target="churned",
        events=events,
        labels=labels,
        test_events=events,
        test_labels=test,
        event_inputs={"at": "time", "quantity": "number", "unit_price": "number"} | categories,
        label_inputs={},
        label_keys={"as_of": "as_of"},
        splits={"test": {"column": "split", "value": "test"}},
        unlabelled=events[events["at"] < test.as_of.min()],
        next_targets=["product", "quantity", "unit_price"],
        rival=partial(trees.on_retail, events, labels),
    )


def physionet2012(folder: Path) -> DataSet:
    """Set A is learned from, and set B is the test."""
    inputs = {"age": "number", "gender": "category", "height": "number", "icu_type": "category", "weight": "number"}
    events, test_events = (pd.read_parquet(folder / f"{name}_events.parquet") for name in ("train", "test"))
    stays, test_stays = (
        pd.read_parquet(folder / f"{name}_stays.parquet", columns=["stay", *inputs, "died"])
        for name in ("train", "test")
    )
    return DataSet(
        key="stay",
        order_by=["minute"],
        target="died",
        events=events,
        labels=stays,
        test_events=test_events,
        test_labels=test_stays,
        event_inputs=dict.fromkeys(events.columns.drop(["stay", "minute"]), "number"),
        label_inputs=inputs,
        label_keys={},
        splits={},
        unlabelled=events,
        next_targets=["HR", "MAP", "NIMAP", "RespRate", "Temp", "GCS", "Urine"],
        rival=partial(trees.on_icu, events, stays, test_events, test_stays),
    )


DATA_SETS = {"online_retail": online_retail, "physionet2012": physionet2012}


def cached(file: Path, compute: Callable[[], Result]) -> Result:
    if not file.exists():
        began = time.perf_counter()
        result = compute() | {"seconds": time.perf_counter() - began}
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result))
    return json.loads(file.read_text())


def run_trees(data: DataSet) -> Result:
    choice, probabilities = data.rival()
    return {"probabilities": probabilities.tolist(), "choice": asdict(choice)}


def run_sparkseq(data: DataSet, labels: pd.DataFrame, train: dict[str, Any]) -> Result:
    model = sparkseq.fit(
        data.events,
        inputs=data.event_inputs | data.label_inputs,
        task={"type": "classify", "target": data.target},
        data=data.grouping | data.splits | {"labels": {"source": labels} | data.label_keys},
        train=train,
    )
    found = model.predict(data.test_events, labels=data.test_labels.drop(columns=data.target)).positive_probability
    return {"probabilities": found.tolist(), "metrics": model.metrics}


def pretrain(data: DataSet, task: dict[str, Any], seed: int, folder: Path) -> Result:
    model = sparkseq.fit(data.unlabelled, inputs=data.event_inputs, task=task, data=data.grouping, train={"seed": seed})
    model.save(folder)
    return {"metrics": model.metrics}


def a_tenth(data: DataSet, seed: int) -> pd.DataFrame:
    """The training and validation labels of a tenth of the keys, and any test labels."""
    labels = data.labels
    is_test = labels.split == "test" if data.splits else np.zeros(len(labels), bool)
    keys = labels[data.key][~is_test].drop_duplicates().sample(frac=0.1, random_state=seed)
    return labels[is_test | labels[data.key].isin(keys)]


HEADINGS = ["data", "model", "AUC", "each seed", "gain (95% interval)", "calibration error", "Brier", "seconds"]


def probabilities_of(results: list[Result]) -> np.ndarray:
    return np.vstack([result["probabilities"] for result in results])


def row(data: DataSet, model: str, results: list[Result], against: list[Result] | None = None) -> list[str]:
    """The cells after the data set's name."""
    found, gain = probabilities_of(results), ""
    if against:
        keys = data.test_labels[data.key].to_numpy()
        gain = "{:+.4f} ({:+.4f} to {:+.4f})".format(*scores.gain(data.true, keys, found, probabilities_of(against)))
    return [
        model,
        f"{scores.auc(data.true, found):.4f}",
        ", ".join(f"{scores.auc(data.true, own[None]):.4f}" for own in found),
        gain,
        f"{scores.calibration_error(data.true, found):.4f}",
        f"{scores.brier(data.true, found):.4f}",
        ", ".join(f"{result['seconds']:.0f}" for result in results),
    ]


def trees_alone(data: DataSet, output: Path, seeds: range) -> Iterator[list[str]]:
    """Their seconds cover the aggregates, the grid and all three of their seeds."""
    result = cached(output / "lightgbm.json", partial(run_trees, data))
    yield row(data, f"LightGBM (validation AUC {result['choice']['auc']:.4f})", [result])


def comparison(data: DataSet, output: Path, seeds: range) -> Iterator[list[str]]:
    yield from trees_alone(data, output, seeds)
    ours = [
        cached(output / f"sparkseq-{seed}.json", partial(run_sparkseq, data, data.labels, {"seed": seed}))
        for seed in seeds
    ]
    yield row(data, "sparkseq", ours, against=[cached(output / "lightgbm.json", partial(run_trees, data))])


def pretraining(data: DataSet, output: Path, seeds: range) -> Iterator[list[str]]:
    """The seconds after pretraining include it."""

    def on_a_tenth(name: str, seed: int, **train: str) -> Result:
        run = partial(run_sparkseq, data, a_tenth(data, seed), {"seed": seed} | train)
        return cached(output / f"tenth-{name}-{seed}.json", run)

    scratch = [on_a_tenth("scratch", seed) for seed in seeds]
    yield row(data, "from scratch", scratch)
    for name, task in {"embed": {"type": "embed"}, "next": {"type": "next", "target": data.next_targets}}.items():
        results = []
        for seed in seeds:
            folder = output / f"pretrained-{name}-{seed}"
            first = cached(folder.with_suffix(".json"), partial(pretrain, data, task, seed, folder))
            second = on_a_tenth(name, seed, warm_start=str(folder))
            results.append(second | {"seconds": first["seconds"] + second["seconds"]})
        yield row(data, f"after `{name}`", results, against=scratch)


MODES = {"comparison": comparison, "lightgbm": trees_alone, "pretraining": pretraining}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("mode", nargs="?", choices=MODES, default="comparison")
    parser.add_argument("--sets", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    parser.add_argument("--seeds", type=int, default=3, help="sparkseq's; the trees always have three")
    parser.add_argument("--output", type=Path, default=Path("runs/events"))
    options = parser.parse_args()
    if missing := [name for name in options.sets if not (options.data / name).is_dir()]:
        parser.error(f"{options.data} has no folder {missing[0]}")

    print(f"| {' | '.join(HEADINGS)} |\n|{'---|' * len(HEADINGS)}")
    for name in options.sets:
        data = DATA_SETS[name](options.data / name)
        for cells in MODES[options.mode](data, options.output.resolve() / name, range(options.seeds)):
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
