import pytest
import torch

from sparkseq.training import threads
from sparkseq.training.gradients import Gradients
from sparkseq.training.loop import Trainer
from sparkseq.worker.in_process import started_rank
from sparkseq.worker.launch_spec import LaunchSpec
from tests import support


def useful(tokens, **model):
    network = support.untrained(support.sentences(), support.config(model=model))
    return threads.useful_threads(network, Gradients(network, support.Alone(), sparse=False), tokens)


def test_more_tokens_and_more_weights_are_worth_more_threads():
    assert 1 == useful(32, hidden=128) < useful(2_048, hidden=128) < useful(2_048, hidden=512)


def test_the_work_of_a_tree_of_layers_is_not_guessed():
    assert (
        useful(32, hidden=128, encoder={"type": "recurrent.v1", "cell": {"type": "gru_cell.v1", "hidden_size": 8}})
        is None
    )


@pytest.mark.parametrize(("work_per_thread", "expected"), [(1e12, 1), (1, 2)])
def test_only_the_steps_give_up_threads(work_per_thread, expected, tmp_path, monkeypatch):
    seen = {"train_batch": set(), "evaluate": set()}

    def watched(name, method):
        return lambda *arguments: seen[name].add(torch.get_num_threads()) or method(*arguments)

    for name in seen:
        monkeypatch.setattr(Trainer, name, watched(name, getattr(Trainer, name)))
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", work_per_thread)
    job = support.config(data={"validation": 0.2}, train={"epochs": 2}, output=str(tmp_path))
    run, before = support.prepare(support.sentences(), job)[0], torch.get_num_threads()
    with started_rank(LaunchSpec(output=run.root.uri), threads=2) as rank:
        rank.result()
    torch.set_num_threads(before)
    assert seen == {"train_batch": {expected}, "evaluate": {2}}
