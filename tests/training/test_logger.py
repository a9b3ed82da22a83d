from sparkseq.run.run_folder import PROGRESS
from sparkseq.storage import Folder
from sparkseq.training.logger import TrainingLogger
from sparkseq.training.state import TrainingState


def test_progress_has_a_loss_between_epochs_too(tmp_path):
    """Where epochs are very short, that is the only time at which it is written."""
    folder = Folder(str(tmp_path))
    logger = TrainingLogger(folder, epochs=3, steps_per_epoch=4, notes=[])
    state = TrainingState(steps=4, epochs=1, tokens=80, seconds=0.1, epoch_loss=2.0)
    logger.log_epoch(state, None)
    assert folder.read_json(PROGRESS)["loss"] == 0.5

    state.steps, state.epoch_loss = 6, 0.5
    logger.write_progress(state)
    assert folder.read_json(PROGRESS)["loss"] == 0.25
