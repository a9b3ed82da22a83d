"""What runs in Spark's Python workers to probe and to prepare. It does not import torch, which takes seconds."""

import socket
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark import TaskContext

from sparkseq.columns import arrays
from sparkseq.dataset import shards
from sparkseq.errors import InputError
from sparkseq.examples.rows import KEY_PREFIX, Rows
from sparkseq.examples.spec import DataSpec
from sparkseq.spark.failures import reported
from sparkseq.storage import Folder
from sparkseq.worker.requirements import Requirements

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


def write(folder: Folder, layouts: dict[str, shards.Layout], batches: Batches) -> Iterator[pa.RecordBatch]:
    if not folder.parent.names():  # This executor came after the probe.
        raise InputError(_not_shared(folder.parent, "output"))
    for split, shard in shards.write_shards(batches, folder, layouts):
        yield pa.record_batch({"split": [split], "shard": [shard.model_dump_json()]})


def answer_probe(scratch: Folder, key: str, needs: Requirements, batches: Batches) -> Iterator[pa.RecordBatch]:
    """A problem is a row, and not an error, which Spark would hide by trying the task on another executor."""
    context = TaskContext.get()
    assert context
    for _ in batches:
        pass
    try:
        problem = None if scratch.has(CALL) else _not_shared(scratch.parent, key)
        if not problem and not scratch.has(DISMISSAL):
            problem = needs.unmet()
            if not problem:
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
