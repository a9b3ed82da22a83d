"""A trainer for tests that hand it batches themselves."""

from sparkseq.training.gradients import Gradients
from sparkseq.training.logger import TrainingLogger
from sparkseq.training.loop import Trainer
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.schedule import Schedule
from tests import support


def trainer_of(network, settings, collective=None, steps=1_000):
    """It has no loaders and no folder, so only `train_batch` works."""
    collective = collective or support.Alone()
    gradients = Gradients(network, collective, sparse=bool(settings.sparse))
    return Trainer(
        config=settings,
        network=network,
        gradients=gradients,
        optimizer=Optimizer(gradients, settings.optimizer, settings.weight_decay),
        schedule=Schedule(settings.schedule, settings.lr, steps),
        collective=collective,
        training=None,
        validation=None,
        targets_per_step=1,
        checkpoints=None,
        logger=TrainingLogger(None, epochs=1, steps_per_epoch=steps, notes=[]),
    )
