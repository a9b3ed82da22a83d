"""One rank's whole job: from a run's prepared data and resolved config to its model and metrics."""

from typing import Any, get_args

from sparkseq.dataset.manifest import Manifest, load_preprocessor
from sparkseq.dataset.plan import Plan
from sparkseq.distributed.devices import seed_device
from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.model.initialisation import chrono_init, take_vectors
from sparkseq.model.networks import make_network
from sparkseq.model.store import save_network
from sparkseq.model.user_modules import import_modules
from sparkseq.model.warm_start import WarmStart
from sparkseq.run.run_folder import METRICS, RunFolder
from sparkseq.tasks.head import Peers
from sparkseq.training.checkpoints import Checkpoints
from sparkseq.training.gradients import Gradients
from sparkseq.training.logger import TrainingLogger
from sparkseq.training.loop import Trainer
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.progress import Note
from sparkseq.training.schedule import Schedule
from sparkseq.training.stopwatch import Phase
from sparkseq.training.threads import useful_threads
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.loaders import Loaders
from sparkseq.worker.set_up import set_up

_IDLE_WARNING = 0.1


def train(launch_spec: LaunchSpec, rank_info: RankInfo, milestones: Milestones | None = None) -> None:
    run = RunFolder(launch_spec.output)
    config = run.config()
    manifest = Manifest.load(run.data)
    preprocessor = load_preprocessor(run.data)
    settings = config.train
    assert settings.epochs, "the driver resolves the config"

    setup = set_up(settings, rank_info, milestones or Milestones())
    loaders = Loaders.of(run.data, preprocessor, settings, rank_info.rank, rank_info.size)
    plan = loaders.splits["train"].plan
    epochs = settings.epochs + (settings.refit_epochs or 0 if loaders.latest else 0)
    notes = setup.notes + _idle_warning(plan, rank_info.size)

    if loaders.latest:
        notes.append(Note(f"The last {settings.refit_epochs} epoch(s) are a refit, on the validation periods too."))

    import_modules(config.model.modules, launch_spec.own_layers)
    seed_device(setup.device, settings.seed)
    network = make_network(preprocessor, config.model, config.task, is_stored=bool(run.newest_checkpoint()))
    network.to(setup.device)
    chrono_init(network.encoder, config.model.memory or 1)
    network.share_with(Peers(rank_info.rank, rank_info.size, setup.collective.differentiable_sum))

    is_leader = rank_info.rank == 0
    gradients = Gradients(network, setup.collective, sparse=bool(settings.sparse))
    trainer = Trainer(
        config=settings,
        network=network,
        gradients=gradients,
        optimizer=Optimizer(gradients, settings.optimizer, settings.weight_decay, network.undecayed()),
        schedule=Schedule(settings.schedule, settings.lr, total_steps=settings.epochs * plan.updates),
        collective=setup.collective,
        training=loaders.splits["train"],
        validation=loaders.splits.get("validation"),
        targets_per_step=loaders.targets / plan.updates,
        checkpoints=Checkpoints(run.checkpoints, settings, writes=is_leader),
        logger=TrainingLogger(run.root if is_leader else None, epochs, plan.updates, notes),
        latest=loaders.latest,
        useful_threads=useful_threads(network, gradients, loaders.tokens_per_step / rank_info.size),
    )
    if not trainer.restore():
        take_vectors(network, run.data)
        if settings.warm_start:
            notes.append(Note(WarmStart(launch_spec.warm_start or settings.warm_start).load_into(network)))
    trainer.state.restarts = max(trainer.state.restarts, launch_spec.restarts)
    trainer.fit()

    test = trainer.evaluate(loaders.splits["test"]) if "test" in loaders.splits else {}
    if is_leader:
        save_network(network, run.model)
        scores = {"validation": trainer.state.best or {}, "test": test}
        run.root.write_json(METRICS, scores | _summary(trainer, manifest, setup.ranks))
    setup.collective.leave()


def _idle_warning(plan: Plan, workers: int) -> list[Note]:
    idle = plan.idle_share(workers)
    if idle <= _IDLE_WARNING:
        return []
    text = (
        f"workers sit idle in {idle:.0%} of their steps, which have fewer sequences than there are workers. "
        "Raise train.batch_tokens and any train.batch_sequences, or lower train.workers."
    )
    return [Note(text, is_warning=True)]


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
    if trainer.network.members:
        training["encoder_share"] = float(trainer.network.members.encoder_share)
    if series := trainer.network.preprocessor.series:
        training["padding"] = 0.0
        training["refit_epochs"] = state.epochs - (state.refit_from or state.epochs)
    data = {
        name: split.row_counts.model_dump() | {"sequences": split.sequences, "tokens": split.tokens}
        for name, split in manifest.splits.items()
    }
    if manifest.events:
        data["events"] = manifest.events.model_dump()
    summary = {"training": training, "data": data, "warnings": manifest.warnings}
    for task in trainer.network.tasks:
        summary |= {task.metric_prefix + key: own for key, own in trainer.network.heads[task.name].fitted().items()}
    if series:
        found = {"frequency": str(series.frequency), "season": series.season, "context": series.context}
        summary["forecast"] = found | {"band_factor": float(trainer.network.head.get_buffer("band_factor"))}
    return summary
