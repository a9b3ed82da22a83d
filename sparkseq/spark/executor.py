"""What runs in Spark's Python workers to prepare and to train. None of it imports torch, which takes seconds."""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import pyarrow as pa
from pyspark import BarrierTaskContext

from sparkseq.columns import arrays
from sparkseq.dataset import shards
from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.reading import read_examples
from sparkseq.dataset.recipe import Recipe
from sparkseq.dataset.splits import Router
from sparkseq.dataset.survey import Survey
from sparkseq.spark.failures import reported
from sparkseq.storage import Folder
from sparkseq.training.place import Place
from sparkseq.training.process import run_rank
from sparkseq.training.rendezvous import Rendezvous

Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Task:
    """Runs `work` on a partition whose columns Spark knows only by position."""

    work: Callable[[Batches], Iterator[pa.RecordBatch]]
    names: list[str]

    def __call__(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        with reported():
            for result in self.work(batch.rename_columns(self.names) for batch in batches):
                columns = [arrays.as_type(values, arrays.narrow(values.type)) for values in result.columns]
                yield pa.record_batch(columns, names=[f"c{i}" for i in range(len(columns))])


def survey(recipe: Recipe, router: Router, batches: Batches) -> Iterator[pa.RecordBatch]:
    found = Survey(recipe)
    for examples in read_examples(batches, recipe, True, router.cuts):
        found.add(examples, router(examples))
    yield from found.to_rows()


def place(
    encoding: Encoding, router: Router, layouts: dict[str, shards.Layout], batches: Batches
) -> Iterator[pa.RecordBatch]:
    for examples in read_examples(batches, encoding.recipe, True, router.cuts):
        if len(examples.lengths):
            yield shards.place(examples, router(examples), encoding, layouts)


def write(folder: str, layouts: dict[str, shards.Layout], batches: Batches) -> Iterator[pa.RecordBatch]:
    for split, shard in shards.write_shards(batches, Folder(folder), layouts):
        yield pa.record_batch({"split": [split], "shard": [shard.model_dump_json()]})


def train(output: str, threads: int, own_layers: bytes, batches: Batches) -> Iterator[pa.RecordBatch]:
    """One task of the barrier stage, which is one rank."""
    yield from batches  # The stage's rows only give it one partition for each rank.
    context = BarrierTaskContext.get()
    rank = context.partitionId()
    hosts = [info.address.rpartition(":")[0] for info in context.getTaskInfos()]
    hosts = [socket.gethostbyname(host) for host in hosts] if len(set(hosts)) > 1 else ["127.0.0.1"] * len(hosts)
    gpus = context.resources().get("gpu")
    with ExitStack() as stack:
        port = stack.enter_context(Rendezvous.serve(hosts[0])).port if rank == 0 else 0
        if len(hosts) > 1:
            port = int(context.allGather(str(port))[0])
        rendezvous, gpu = Rendezvous(hosts[0], port), int(gpus.addresses[0]) if gpus else None
        run_rank(output, Place(rank=rank, hosts=hosts, rendezvous=rendezvous, threads=threads, gpu=gpu), own_layers)
