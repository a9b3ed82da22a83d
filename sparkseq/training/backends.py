"""Choosing a backend that every rank has."""

from sparkseq.errors import InputError
from sparkseq.training.collective import Collective
from sparkseq.training.place import Place
from sparkseq.training.torch_backend import TorchDistributed


def join(backend: str, place: Place) -> tuple[Collective, str | None]:
    """Join the other ranks. Also returns why `auto` did not take Horovod, if it did not."""
    if backend == "torch":
        return TorchDistributed(place), None
    try:
        from sparkseq.training.horovod_backend import Horovod

        failure = ""
    except Exception as error:  # A build for another torch fails in many ways.
        failure = f"Horovod does not import on rank {place.rank} ({error})"
    place.rendezvous.put(f"horovod/{place.rank}", failure.encode())
    failures = [place.rendezvous.get(f"horovod/{rank}").decode() for rank in range(place.size)]
    if not (reason := next(filter(None, failures), None)):
        return Horovod(place), None
    if backend == "horovod":
        raise InputError(
            f"train.backend: {reason}.\n"
            "Run `sparkseq install-horovod` in the executors' environment, or set train.backend to auto."
        )
    return TorchDistributed(place), reason
