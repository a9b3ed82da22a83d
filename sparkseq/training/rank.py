"""One rank's whole job: from a run's prepared data and resolved config to its model and metrics."""

from functools import partial
from typing import Any

import torch

from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.plan import Plan
from sparkseq.errors import InputError
from sparkseq.model.memory import spread_memory
from sparkseq.model.modules import import_modules
from sparkseq.model.network import Network
from sparkseq.model.store import save_network
from sparkseq.model.warm_start import WarmStart
from sparkseq.nn import share_batch_statistics
from sparkseq.training.backends import join
from sparkseq.training.checkpoints import Checkpoints
from sparkseq.training.journal import Journal
from sparkseq.training.loop import Trainer
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.place import Place
from sparkseq.training.run_folder import METRICS, RunFolder

_IDLE_WARNING = 0.1


def train(output: str, place: Place, own_layers: bytes = b"") -> None:
    run = RunFolder(output)
    config, manifest, encoding = run.config(), Manifest.load(run.data), Encoding.load(run.data)
    settings, is_leader = config.train, place.rank == 0
    assert settings.epochs, "the driver resolves the config"
    assert settings.batch_tokens, "the driver resolves the config"

    # Adam's averages for rare tokens decay into denormal numbers, on which Intel processors crawl.
    torch.set_flush_denormal(True)
    torch.set_num_threads(place.threads)
    device = _device(settings.device, place)
    collective, why_not_horovod = join(settings.backend, place)
    plan_of = partial(Plan, batch_tokens=settings.batch_tokens, seed=settings.seed, truncate=settings.truncate)
    loaders = {
        name: Loader(run.data, encoding, plan_of(split), place.rank, place.size)
        for name, split in manifest.splits.items()
        if split.sequences
    }
    plan = loaders["train"].plan

    notes = [f"Training on {place.size} {device.type} worker(s), with the {collective.name} backend."]
    if why_not_horovod:
        notes.append(f"backend: auto took torch, because {why_not_horovod}.")
    if (idle := plan.idle_share(place.size)) > _IDLE_WARNING:
        notes.append(
            f"warning: workers sit idle in {idle:.0%} of their steps, which have fewer sequences than there "
            "are workers. Raise train.batch_tokens, or lower train.workers."
        )

    import_modules(config.model.modules, own_layers)
    torch.manual_seed(settings.seed)
    network = Network(encoding, config.model, config.task).to(device)
    spread_memory(network.encoder, config.model.memory or 1)
    share_batch_statistics(network, collective.differentiable_sum)
    if settings.warm_start and not run.checkpoints.names():
        notes.append(WarmStart(settings.warm_start).load_into(network))
    trainer = Trainer(
        config=settings,
        network=network,
        optimizer=Optimizer(network, settings, settings.epochs * plan.updates, collective),
        collective=collective,
        training=loaders["train"],
        validation=loaders.get("validation"),
        targets_per_step=manifest.targets / plan.updates,
        checkpoints=Checkpoints(run.checkpoints, settings, writes=is_leader),
        journal=Journal(run.root if is_leader else None, settings.epochs, plan.updates, notes),
    )
    trainer.fit()
    test = trainer.evaluate(loaders["test"]) if "test" in loaders else {}
    if is_leader:
        save_network(network, run.model)
        scores = {"validation": trainer.state.best or {}, "test": test}
        run.root.write_json(METRICS, scores | _summary(trainer, manifest))
    collective.sum(torch.zeros(1))  # No rank leaves, which would end the backend, until all are done.
    collective.close()


def _device(wanted: str, place: Place) -> torch.device:
    """The GPU that Spark assigned, or else one for each rank of the host if there are enough."""
    gpus = torch.cuda.device_count() if wanted != "cpu" and torch.cuda.is_available() else 0
    if wanted == "cuda" and not gpus:
        raise InputError(f"train.device: torch finds no GPU on rank {place.rank}.\nSet it to cpu or auto.")
    if not gpus or (wanted == "auto" and place.gpu is None and gpus < place.local_size):
        return torch.device("cpu")
    device = torch.device("cuda", place.local_rank % gpus if place.gpu is None else place.gpu)
    torch.cuda.set_device(device)
    return device


def _summary(trainer: Trainer, manifest: Manifest) -> dict[str, Any]:
    state, split = trainer.state, manifest.splits["train"]
    training = {
        "backend": trainer.collective.name,
        "workers": trainer.collective.size,
        "device": trainer.network.device.type,
        "epochs": state.epochs,
        "best_epoch": state.best_epoch,
        "steps": state.steps,
        "sequences": state.sequences,
        "tokens": state.tokens,
        "padding": split.padding,
        "seconds": state.seconds,
        "tokens_per_second": state.tokens / state.seconds,
        "restarts": state.restarts,
    }
    data = {
        name: split.account.model_dump() | {"sequences": split.sequences, "tokens": split.tokens}
        for name, split in manifest.splits.items()
    }
    if manifest.events:
        data["events"] = manifest.events.model_dump()
    return {"training": training, "data": data}
