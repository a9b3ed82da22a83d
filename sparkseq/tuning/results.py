"""What a search leaves for its user: `best.yaml` and `trials.parquet`."""

import itertools
import json

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import JsonValue

from sparkseq.config.files import to_yaml
from sparkseq.config.schema import Config
from sparkseq.run.life_cycle import Flags, Refuse, decide
from sparkseq.run.run_folder import RunFolder
from sparkseq.storage import Folder
from sparkseq.tasks.metrics.names import is_baseline
from sparkseq.tuning.trials import Search

BEST, TRIALS = "best.yaml", "trials.parquet"

_OUTCOME = pa.schema(
    {"epochs": pa.int64(), "seconds": pa.float64(), "step_seconds": pa.float64(), "failure": pa.string()}
)


def write_best(config: Config, folder: Folder) -> None:
    """`config` as it runs: with a folder of its own, which no other run holds."""
    for name in itertools.chain(["best"], (f"best-{number}" for number in itertools.count(2))):
        run = RunFolder((folder / name).uri)
        config = config.model_copy(update={"output": run.root.uri, "tune": None})
        if not isinstance(decide(config, run.contents(config), Flags()), Refuse):
            break
    folder.write(BEST, to_yaml(config, exclude_unset=True))


def write_trials(search: Search, folder: Folder) -> None:
    """A row for each that has ended."""
    trials = [trial for trial in search.trials if trial.outcome]
    outcomes = [trial.outcome for trial in trials if trial.outcome]
    metrics = dict.fromkeys([search.metric, *(name for own in outcomes for name in own.validation)])
    columns = {
        "trial": pa.array([trial.number for trial in trials], pa.int64()),
        "state": pa.array([outcome.state for outcome in outcomes], pa.string()),
    }
    columns |= {key: _column([trial.values[key] for trial in trials]) for key in search.space}
    for name in itertools.filterfalse(is_baseline, metrics):
        columns[name] = pa.array([trial.score(name) for trial in trials], pa.float64())
    for field in _OUTCOME:
        columns[field.name] = pa.array([getattr(outcome, field.name) for outcome in outcomes], field.type)
    pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    folder.write(TRIALS, sink.getvalue())


def _column(values: list[JsonValue]) -> pa.Array:
    """As JSON, unless they are all plain values of one kind."""
    kinds = {type(value) for value in values if value is not None}
    is_plain = kinds <= {int, float} or kinds in ({str}, {bool})
    return pa.array(values if is_plain else list(map(json.dumps, values)))
