"""One rank's whole job: from a run's prepared data and resolved config to its model and metrics."""

import json
from functools import partial
from typing import Any, get_args

import torch

from sparkseq.dataset.loader import Loader
from sparkseq.dataset.manifest import Manifest, load_preprocessor
from sparkseq.dataset.plan import Plan
from sparkseq.distributed.backends import join, start_device
from sparkseq.distributed.devices import seed_device
from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.model.initialisation import chrono_init
from sparkseq.model.network import Network
from sparkseq.model.store import save_network
from sparkseq.model.user_modules import import_modules
from sparkseq.model.warm_start import WarmStart
from sparkseq.nn import share_batch_statistics
from sparkseq.nn.kernel.library import library
from sparkseq.run.run_folder import METRICS, RunFolder
from sparkseq.scheduling import keep_to_own_cores
from sparkseq.training.checkpoints import Checkpoints
from sparkseq.training.gradients import Gradients
from sparkseq.training.logger import TrainingLogger
from sparkseq.training.loop import Trainer
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.schedule import Schedule
from sparkseq.training.stopwatch import Phase
from sparkseq.worker.launch_spec import LaunchSpec

_IDLE_WARNING = 0.1


def train(launch_spec: LaunchSpec, rank_info: RankInfo, milestones: Milestones | None = None) -> None:
    run, milestones = RunFolder(launch_spec.output), milestones or Milestones()
    config, manifest, preprocessor = run.config(), Manifest.load(run.data), load_preprocessor(run.data)
    settings, is_leader = config.train, rank_info.rank == 0
    assert settings.epochs, "the driver resolves the config"
    assert settings.batch_tokens, "the driver resolves the config"

    # Adam's averages for rare tokens decay into denormal numbers, on which Intel processors crawl.
    torch.set_flush_denormal(True)
    torch.set_num_threads(rank_info.threads)
    if rank_info.local_size > 1:
        keep_to_own_cores(rank_info.local_rank, rank_info.local_size, rank_info.threads)
    device, why_not_gpus = start_device(settings.device, rank_info, milestones)
    own = {
        "host": rank_info.address,
        "interface": rank_info.interface,
        "threads": rank_info.threads,
        "assigned_gpu": rank_info.gpu,
    }
    kernel = library(bfloat16=settings.precision == "bfloat16") if device.type == "cpu" else None
    own["kernel"] = kernel.variant if kernel else None
    ranks = list(map(json.loads, rank_info.gather("place", json.dumps(own))))
    collective, why_not_horovod = join(settings.backend, rank_info, device, milestones)
    plan_of = partial(Plan, batch_tokens=settings.batch_tokens, seed=settings.seed, truncate=settings.truncate)
    loaders = {
        name: Loader(run.data, preprocessor, plan_of(split), rank_info.rank, rank_info.size)
        for name, split in manifest.splits.items()
        if split.sequences
    }
    plan = loaders["train"].plan

    notes = [f"Training on {rank_info.size} {device.type} worker(s), with the {collective.name} backend."]
    if why_not_horovod:
        notes.append(f"backend: auto took torch, because {why_not_horovod}.")
    if device.type == "cpu" and (slow := [rank["host"] for rank in ranks if not rank["kernel"]]):
        notes.append(
            f"warning: {slow[0]} has no compiled kernel for {settings.precision}, so it trains more slowly. "
            "Run `sparkseq doctor` there."
        )
    if why_not_gpus:
        notes.append(f"warning: device: auto took CPUs, because {why_not_gpus}.")
    if (idle := plan.idle_share(rank_info.size)) > _IDLE_WARNING:
        notes.append(
            f"warning: workers sit idle in {idle:.0%} of their steps, which have fewer sequences than there "
            "are workers. Raise train.batch_tokens, or lower train.workers."
        )

    import_modules(config.model.modules, launch_spec.own_layers)
    seed_device(device, settings.seed)
    network = Network(preprocessor, config.model, config.task, is_stored=bool(run.newest_checkpoint())).to(device)
    chrono_init(network.encoder, config.model.memory or 1)
    share_batch_statistics(network, collective.differentiable_sum)
    gradients = Gradients(network, collective, sparse=bool(settings.sparse))
    trainer = Trainer(
        config=settings,
        network=network,
        gradients=gradients,
        optimizer=Optimizer(gradients, settings.optimizer, settings.weight_decay),
        schedule=Schedule(settings.schedule, settings.lr, total_steps=settings.epochs * plan.updates),
        collective=collective,
        training=loaders["train"],
        validation=loaders.get("validation"),
        targets_per_step=manifest.targets / plan.updates,
        checkpoints=Checkpoints(run.checkpoints, settings, writes=is_leader),
        logger=TrainingLogger(run.root if is_leader else None, settings.epochs, plan.updates, notes),
    )
    if not trainer.restore() and settings.warm_start:
        notes.append(WarmStart(launch_spec.warm_start or settings.warm_start).load_into(network))
    trainer.state.restarts = max(trainer.state.restarts, launch_spec.restarts)
    trainer.fit()
    test = trainer.evaluate(loaders["test"]) if "test" in loaders else {}
    if is_leader:
        save_network(network, run.model)
        scores = {"validation": trainer.state.best or {}, "test": test}
        run.root.write_json(METRICS, scores | _summary(trainer, manifest, ranks))
    collective.leave()


def _summary(trainer: Trainer, manifest: Manifest, ranks: list[Any]) -> dict[str, Any]:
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
        "phases": {phase: state.phases.get(phase, 0) for phase in get_args(Phase)},
        "restarts": state.restarts,
        "ranks": ranks,
    }
    data = {
        name: split.row_counts.model_dump() | {"sequences": split.sequences, "tokens": split.tokens}
        for name, split in manifest.splits.items()
    }
    if manifest.events:
        data["events"] = manifest.events.model_dump()
    return {"training": training, "data": data, "warnings": manifest.warnings}
