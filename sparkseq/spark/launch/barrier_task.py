"""A task of the barrier stage: it works out its rank's place from what Spark knows, and runs the rank."""

import dataclasses
import ipaddress
import json
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

import pyarrow as pa
from pyspark import BarrierTaskContext, TaskContext

from sparkseq.distributed.heartbeats import HeartbeatMonitor
from sparkseq.distributed.hints import OPEN_PORTS
from sparkseq.distributed.rank_info import RankInfo, gpu_index, interface_of
from sparkseq.distributed.rendezvous import Rendezvous
from sparkseq.errors import InputError, SparkseqError
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.process import run_rank

OUTCOME = pa.schema([("rank", pa.int32()), ("outcome", pa.string())])


def run(
    launch_spec: LaunchSpec, threads: int, timeout: float, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Yields what `run_rank` returns, as JSON."""
    for _ in batches:  # The stage's rows only give it one partition for each rank.
        pass
    context = BarrierTaskContext.get()
    rank, names = context.partitionId(), [info.address.rpartition(":")[0] for info in context.getTaskInfos()]
    hosts = context.allGather(own_address(names, rank)) if len(set(names)) > 1 else ["127.0.0.1"] * len(names)
    monitor = HeartbeatMonitor(hosts, timeout) if rank == 0 else None
    with ExitStack() as stack:
        invitation = ""
        if monitor:
            invitation = json.dumps(dataclasses.asdict(stack.enter_context(Rendezvous.serve(monitor))))
        rendezvous = Rendezvous(**json.loads(context.allGather(invitation)[0] if len(hosts) > 1 else invitation))
        rank_info = RankInfo(
            rank=rank, hosts=hosts, rendezvous=rendezvous, threads=threads, gpu=assigned_gpu(), timeout=timeout
        )
        if len(set(hosts)) > 1:
            _check_reach(context, rank_info)
        outcome = run_rank(launch_spec, rank_info, monitor)
    yield pa.record_batch([[rank], [json.dumps(outcome)]], schema=OUTCOME)


def _check_reach(context: BarrierTaskContext, rank_info: RankInfo) -> None:
    """Spark's barrier shows that every task has outlived the failure, so it is the network's, and not a lost host's."""
    obstacle = rank_info.rendezvous.obstacle(rank_info.timeout)
    for fault in filter(None, context.allGather(f"{rank_info.who} {obstacle}" if obstacle else "")):
        raise SparkseqError(f"set-up fault: {fault}.\n{OPEN_PORTS}")


def own_address(names: list[str], rank: int) -> str:
    """The address by which Spark knows this executor, given the host names of all.

    A name may stand, on its own host, for loopback (as in Debian's /etc/hosts) or for no interface at all (behind
    NAT). Then it is the address from which this host reaches the others.
    """
    with suppress(OSError):
        own = socket.gethostbyname(names[rank])
        if interface_of(own) and not ipaddress.ip_address(own).is_loopback:
            return own
    for other in (name for name in names if name != names[rank]):
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
            route.connect((other, 9))  # This only looks the route up, and sends nothing.
            return route.getsockname()[0]
    raise InputError(
        f'the executor on "{names[rank]}" has no IPv4 address that the others can reach.\n'
        "Set SPARK_LOCAL_IP on that host."
    )


def assigned_gpu() -> int | None:
    """torch's index of the GPU that Spark gave this task."""
    context = TaskContext.get()
    gpus = context.resources().get("gpu") if context else None
    return gpu_index(gpus.addresses[0], os.environ.get("CUDA_VISIBLE_DEVICES")) if gpus and gpus.addresses else None
