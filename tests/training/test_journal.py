from sparkseq.run.run_folder import PROGRESS
from sparkseq.storage import Folder
from sparkseq.training.logger import Journal
from sparkseq.training.state import State


def test_progress_has_a_loss_between_epochs_too(tmp_path):
    """Where epochs are very short, that is the only time at which it is written."""
    folder = Folder(str(tmp_path))
    journal, state = Journal(folder, 3, 4, []), State(steps=4, epochs=1, tokens=80, seconds=0.1, epoch_loss=2.0)
    journal.epoch(state, None)
    assert folder.read_json(PROGRESS)["loss"] == 0.5

    state.steps, state.epoch_loss = 6, 0.5
    journal.show(state)
    assert folder.read_json(PROGRESS)["loss"] == 0.25
