"""Putting a trainer together from a resolved config and its prepared data."""

from sparkseq.dataset.manifest import load_preprocessor
from sparkseq.dataset.plan import Plan
from sparkseq.distributed.devices import seed_device
from sparkseq.model.initialisation import chrono_init, take_vectors
from sparkseq.model.networks import make_network
from sparkseq.model.user_modules import import_modules
from sparkseq.model.warm_start import WarmStart
from sparkseq.run.run_folder import RunFolder
from sparkseq.storage import Folder
from sparkseq.tasks.head import Peers
from sparkseq.training.checkpoints import Checkpoints
from sparkseq.training.gradients import Gradients
from sparkseq.training.logger import TrainingLogger
from sparkseq.training.loop import Trainer
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.progress import Note
from sparkseq.training.schedule import Schedule
from sparkseq.training.threads import useful_threads
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.loaders import Loaders
from sparkseq.worker.set_up import Setup

_IDLE_WARNING = 0.1


def make_trainer(run: RunFolder, data: Folder, launch_spec: LaunchSpec, setup: Setup) -> tuple[Trainer, Loaders]:
    """It stands at the run's latest checkpoint, or else at its initial weights."""
    config, preprocessor, collective = run.config(), load_preprocessor(data), setup.collective
    settings = config.train
    assert settings.epochs, "the driver resolves the config"

    loaders = Loaders.of(data, preprocessor, settings, collective.rank, collective.size)
    plan = loaders.splits["train"].plan
    epochs = settings.epochs
    notes = setup.notes + _idle_warning(plan, collective.size)
    if loaders.latest:
        epochs += settings.refit_epochs or 0
        notes.append(Note(f"The last {settings.refit_epochs} epoch(s) are a refit, on the validation periods too."))

    import_modules(config.model.modules, launch_spec.own_layers)
    seed_device(setup.device, settings.seed)
    network = make_network(preprocessor, config.model, config.task, is_stored=bool(run.newest_checkpoint()))
    network.to(setup.device)
    chrono_init(network.encoder, config.model.memory or 1)
    network.share_with(Peers(collective.rank, collective.size, collective.differentiable_sum))

    is_leader = collective.rank == 0
    gradients = Gradients(network, collective, sparse=bool(settings.sparse))
    trainer = Trainer(
        config=settings,
        network=network,
        gradients=gradients,
        optimizer=Optimizer(gradients, settings.optimizer, settings.weight_decay, network.undecayed()),
        schedule=Schedule(settings.schedule, settings.lr, total_steps=settings.epochs * plan.updates),
        collective=collective,
        training=loaders.splits["train"],
        validation=loaders.splits.get("validation"),
        targets_per_step=loaders.targets / plan.updates,
        checkpoints=Checkpoints(run.checkpoints, settings, writes=is_leader),
        logger=TrainingLogger(run.root if is_leader else None, epochs, plan.updates, notes),
        latest=loaders.latest,
        useful_threads=useful_threads(network, gradients, loaders.tokens_per_step / collective.size),
    )
    if not trainer.restore():
        take_vectors(network, data)
        if settings.warm_start:
            notes.append(Note(WarmStart(launch_spec.warm_start or settings.warm_start).load_into(network)))
    trainer.state.restarts = max(trainer.state.restarts, launch_spec.restarts)
    return trainer, loaders


def _idle_warning(plan: Plan, workers: int) -> list[Note]:
    idle = plan.idle_share(workers)
    if idle <= _IDLE_WARNING:
        return []
    text = (
        f"workers sit idle in {idle:.0%} of their steps, which have fewer sequences than there are workers. "
        "Raise train.batch_tokens and any train.batch_sequences, or lower train.workers."
    )
    return [Note(text, is_warning=True)]
