"""What runs in Spark's Python workers to probe and to prepare. It does not import torch, which takes seconds."""

import importlib.util
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark import TaskContext

from sparkseq import __version__
from sparkseq.columns import arrays
from sparkseq.dataset import shards
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import InputError
from sparkseq.examples.reading import read_examples
from sparkseq.examples.rows import KEY_PREFIX, Rows
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SplitAssigner
from sparkseq.spark.failures import reported
from sparkseq.storage import Folder

Batches = Iterable[pa.RecordBatch]

PROBLEM = pa.schema([("problem", pa.string())])
CALL, PRESENT, DISMISSAL = "call", "present", "dismissal"


@dataclass(frozen=True)
class PartitionFunction:
    """Runs `work` on a partition whose columns Spark knows only by position."""

    work: Callable[[Batches], Iterator[pa.RecordBatch]]
    names: list[str]

    def __call__(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        with reported():
            for result in self.work(batch.rename_columns(self.names) for batch in batches):
                columns = [arrays.as_type(values, arrays.narrow(values.type)) for values in result.columns]
                yield pa.record_batch(columns, names=[f"c{i}" for i in range(len(columns))])


def spell_keys(spec: DataSpec, others: dict[str, pa.DataType], batches: Batches) -> Iterator[pa.RecordBatch]:
    """Adds each of these keys, as it compares with a column of that other type."""
    for batch in batches:
        rows = Rows(pa.table(batch), spec)
        for name, other in others.items():
            batch = batch.append_column(KEY_PREFIX + name, rows.spelled_key(name, other))
        yield batch


def gather_statistics(spec: DataSpec, assigner: SplitAssigner, batches: Batches) -> Iterator[pa.RecordBatch]:
    found = DatasetStatistics(spec)
    for examples in read_examples(batches, spec, True, assigner.cutoffs):
        found.add(examples, assigner(examples))
    yield from found.to_rows()


def assign(
    preprocessor: Preprocessor, assigner: SplitAssigner, layouts: dict[str, shards.Layout], batches: Batches
) -> Iterator[pa.RecordBatch]:
    for examples in read_examples(batches, preprocessor.spec, True, assigner.cutoffs):
        if len(examples.lengths):
            yield shards.assign(examples, assigner(examples), preprocessor, layouts)


def write(folder: Folder, layouts: dict[str, shards.Layout], batches: Batches) -> Iterator[pa.RecordBatch]:
    if not folder.parent.names():  # This executor came after the probe.
        raise InputError(_not_shared(folder.parent, "output"))
    for split, shard in shards.write_shards(batches, folder, layouts):
        yield pa.record_batch({"split": [split], "shard": [shard.model_dump_json()]})


@dataclass(frozen=True)
class Needs:
    """What the driver needs of an executor."""

    version: str
    backend: str
    device: str

    def unmet(self) -> str | None:
        host = socket.gethostname()
        if self.version != __version__:
            return f"the driver has sparkseq {self.version}, and {host} has {__version__}.\nInstall the same on both."
        if self.backend == "horovod" and importlib.util.find_spec("horovod") is None:
            return (
                f"train.backend: Horovod is not installed on {host}.\n"
                "Run `sparkseq install-horovod`, or set train.backend to auto."
            )
        if self.device == "cuda" and (fault := _gpu_fault()):
            return f"train.device: torch finds no GPU on {host} that it can use: {fault}.\nOr set it to cpu or auto."
        return None


def _gpu_fault() -> str:
    """Asked of a new process, because this one will be forked and reused."""
    question = "from sparkseq.model.gpu_faults import gpu_fault; print(gpu_fault() or '', end='')"
    asked = subprocess.run([sys.executable, "-c", question], capture_output=True, text=True, check=False)
    return asked.stderr.strip()[-300:] if asked.returncode else asked.stdout


def answer_probe(scratch: Folder, key: str, needs: Needs, batches: Batches) -> Iterator[pa.RecordBatch]:
    """A problem is a row, and not an error, which Spark would hide by trying the task on another executor."""
    context = TaskContext.get()
    assert context
    for _ in batches:
        pass
    try:
        problem = None if scratch.has(CALL) else _not_shared(scratch.parent, key)
        if not (problem or scratch.has(DISMISSAL) or (problem := needs.unmet())):
            (scratch / PRESENT).write(str(context.partitionId()), b"", durable=False)
    except (OSError, InputError) as error:
        problem = f"{key}: the executor on {socket.gethostname()} cannot write there: {error}\nGive it access."
    if problem:
        yield pa.record_batch([[problem]], schema=PROBLEM)
    while not problem and scratch.has(CALL) and not scratch.has(DISMISSAL):
        time.sleep(0.2)


def _not_shared(folder: Folder, key: str) -> str:
    return (
        f"{key}: {folder} is not shared: the executor on {socket.gethostname()} does not see the driver's files.\n"
        "Name a folder that all hosts mount at the same path, or an s3://, gs://, abfss:// or hdfs:// URI."
    )
