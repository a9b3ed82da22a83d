"""Whole searches, with real ranks. tests/integration/test_tune.py has one in Spark, and kills its driver."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import yaml

import sparkseq
from sparkseq.config.files import make_config
from sparkseq.errors import InputError
from sparkseq.run.search_folder import SearchFolder
from sparkseq.tuning.trials import Search
from tests import processes, support
from tests.tuning import searches

TABLE = support.sentences(300)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Its config has a rate too low to learn. The shards of its test split are deleted before any trial."""
    output = tmp_path_factory.mktemp("search")
    job = searches.config(output, data={"test": 0.1}, train={"lr": 1e-5, "epochs": 4})
    searching = searches.tuner(job, TABLE)

    def lose_the_test(manifest):
        assert manifest.splits["test"].shards
        for shard in manifest.splits["test"].shards:
            (output / "tuning" / "data" / shard.file).unlink()

    searching.observer.prepared.side_effect = lose_the_test
    searching.tune(5)
    searching.observer.prepared.assert_called_once()
    return job, output


def test_it_finds_a_better_rate_without_the_test_split_and_best_yaml_repeats_that_trial(finished):
    _, output = finished
    trials = pd.read_parquet(output / "trials.parquet")
    assert list(trials.trial) == [0, 1, 2, 3, 4]
    assert trials["train.lr"][0] == 1e-5
    assert trials["train.lr"][1:].between(0.001, 0.1).all()
    best = yaml.safe_load((output / "best.yaml").read_text())
    assert best.pop("output") == str(output / "best")
    (chosen,) = trials[trials["train.lr"] == best["train"]["lr"]].itertuples()
    assert chosen.accuracy == trials.accuracy[trials.state == "complete"].max() > trials.accuracy[0] + 0.2

    del best["data"]["train"]
    with support.one_thread():
        validation = sparkseq.fit(TABLE, **best).metrics["validation"]
    assert (validation["accuracy"], validation["loss"]) == (chosen.accuracy, chosen.loss)
    assert {file.name for file in (output / "tuning").iterdir()} == {"data", "run.json", "search.json"}


def test_a_finished_search_is_not_run_again_and_another_is_refused(finished):
    job, output = finished
    before = (output / "trials.parquet").read_bytes()
    again = searches.tuner(job, TABLE)
    assert len(again.tune(5).trials) == 5
    assert "Preparing" not in searches.said(again)
    with pytest.raises(InputError, match=r"holds another search \(model.hidden was 8, and is now 9\)"):
        searches.tuner(job.with_keys("model", hidden=9), TABLE).tune(5)
    with pytest.raises(InputError, match=r"tune\.space has changed"):
        searches.tuner(job.model_copy(update={"tune": None}), TABLE).tune(5)
    assert (output / "trials.parquet").read_bytes() == before


def test_a_trial_that_diverges_fails_alone_a_used_up_space_ends_the_search_and_a_run_there_stays(tmp_path):
    support.fit(TABLE, tmp_path)
    weights = (tmp_path / "model" / "weights.safetensors").read_bytes()
    support.fit(TABLE, tmp_path / "best", train={"epochs": 1})
    train = {"lr": 0.01, "optimizer": "sgd", "clip_norm": None}
    job = searches.config(tmp_path, {"train.lr": [0.01, 0.1, 1e38]}, train=train)
    searching = searches.tuner(job, TABLE, overwrite=True)
    searching.tune(10)

    trials = pd.read_parquet(tmp_path / "trials.parquet").set_index("train.lr")
    assert trials.state.to_dict() == {0.01: "complete", 0.1: "complete", 1e38: "failed"}
    assert "diverged" in trials.failure[1e38]
    assert "no more values to try" in searches.said(searching)
    assert (tmp_path / "model" / "weights.safetensors").read_bytes() == weights
    assert yaml.safe_load((tmp_path / "best.yaml").read_text())["output"] == str(tmp_path / "best-2")


def test_a_trial_that_loses_its_rank_twice_fails_and_the_one_beside_it_ends_as_if_undisturbed(tmp_path, monkeypatch):
    monkeypatch.setattr("sparkseq.job.retry._PAUSES", (0,))
    folder, sections = SearchFolder(tmp_path / "tuning"), {"model": {"dropout": 0.3}, "train": {"epochs": 30}}
    job = searches.config(tmp_path, {"train.epochs": [100_000]}, **sections)

    def harm():
        for _ in range(2):
            before = folder.trial(1).newest_checkpoint()
            processes.wait_for(lambda before=before: folder.trial(1).newest_checkpoint() not in (None, before))
            ranks = processes.ranks_of(folder.root)
            ranks[[order and order.trial for order in folder.orders().ranks].index(1)].kill()
            processes.wait_for(lambda ranks=ranks: not processes.alive(ranks.values()))

    with ThreadPoolExecutor(1) as thread:
        harmed = thread.submit(harm)
        first, second = searches.tuner(job, TABLE).tune(2).trials
        harmed.result()
    assert (second.outcome.state, "SIGKILL" in second.outcome.failure) == ("failed", True)
    with support.one_thread():
        undisturbed = support.fit(TABLE, data={"validation": 0.3}, **sections).metrics["validation"]
    assert first.outcome.validation == undisturbed


def test_a_stored_search_goes_on_and_stops_a_hopeless_trial(tmp_path):
    """Its three trials were good, and the fourth, which was cut short, cannot learn in its 200 epochs."""
    shutil.copytree(support.ROOT / "tests" / "stored" / "search-v1", tmp_path, dirs_exist_ok=True)
    stored = Search.load(SearchFolder(tmp_path / "tuning").root)
    job = make_config(stored.given | {"output": str(tmp_path)})
    trials = searches.tuner(job, None).tune(4).trials
    assert trials[:3] == stored.trials[:3]
    assert trials[3].outcome.state == "pruned"
    assert 80 <= trials[3].outcome.epochs < 200


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"train.rate": [1]}, r'tune.space: train: unknown key "rate"'),
        ({"train.lr": {"low": 0, "high": 1}}, r"tune.space: train.lr: should be greater than 0"),
        ({"train.lr": {"low": 1, "high": 0.1}}, "low must be below high"),
        ({"train.lr": {"low": 0, "high": 1, "log": True}}, "must begin above 0"),
        ({"train.lr": 0.1}, "expected a list of values"),
        ({"model.cell": ["lstm", "lsmt"]}, "lsmt"),
        ({"data.max_length": [5, 10]}, "no key of model, train or task"),
        ({"task.target": ["label", "text"]}, "needs other prepared data"),
        ({"train.workers": [1, 2]}, "does not change what is learned"),
        ({"train.metric": ["loss"]}, "one metric"),
    ],
)
def test_a_wrong_space_is_refused_before_anything_is_written(space, message, tmp_path):
    with pytest.raises(InputError, match=message):
        searches.tuner(searches.config(tmp_path, space), TABLE).tune(3)
    assert list(tmp_path.iterdir()) == []


def test_it_needs_validation_data_and_replaces_no_file_of_the_users(tmp_path):
    with pytest.raises(InputError, match="tune compares its trials on validation data"):
        searches.tuner(searches.config(tmp_path / "a", data={"validation": 0}), TABLE).tune(3)
    (tmp_path / "best.yaml").write_text("mine")
    with pytest.raises(InputError, match="is not empty"):
        searches.tuner(searches.config(tmp_path), TABLE).tune(3)
    with pytest.raises(InputError, match=r"best\.yaml is not a search's"):
        searches.tuner(searches.config(tmp_path), TABLE, overwrite=True).tune(3)
    assert (tmp_path / "best.yaml").read_text() == "mine"
