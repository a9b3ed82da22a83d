import pandas as pd
import pytest

from sparkseq.config.files import from_yaml, make_config, to_yaml
from sparkseq.config.tuning import Range
from sparkseq.model.networks import make_network
from sparkseq.run.search_folder import Outcome
from sparkseq.tuning import sampling
from sparkseq.tuning.candidates import Candidates, checked_space, with_values
from sparkseq.tuning.spaces import own_space
from sparkseq.tuning.trials import Search, Trial
from tests import support
from tests.tuning import searches


def search_of(space, *trials, metric="accuracy"):
    return Search(given={}, data="", metric=metric, space=space, trials=list(trials))


def ended(number, values, score, curve=(), state="complete", metric="accuracy", loss=1.0):
    outcome = Outcome(state=state, validation={"loss": loss, metric: score})
    return Trial(number=number, values=values, curve=list(curve), outcome=outcome)


@pytest.mark.parametrize("name", support.EXAMPLES)
def test_every_example_has_a_space_whose_trials_can_be_built_on_the_same_data(name, example_tables, tmp_path):
    table, sections = support.arguments_of(name, lambda path: pd.read_parquet(example_tables / path))
    labels = sections["data"].get("labels", {}).pop("source", None)
    if labels is not None:
        sections["data"]["labels"]["source"] = "/labels.parquet"
    job = make_config(sections | {"data": sections["data"] | {"train": "/train.parquet"}, "output": str(tmp_path)})
    assert with_values(job, {}) == job
    _, manifest, preprocessor = support.prepare(table[: len(table) // 4], job, labels)
    candidates = Candidates(job, None, manifest, preprocessor, on_gpus=False)
    space, _ = own_space(job, candidates.defaults, preprocessor)
    assert len(space) >= 3
    assert checked_space(job, space) == space

    search = search_of(space)
    for number in range(1, 4):
        trial = Trial(number=number, values=sampling.suggest(search, seed=number))
        config = candidates.to_train(trial)
        make_network(preprocessor, config.model, config.task)
        assert (config.train.keep, config.train.metric) == (
            candidates.defaults.train.keep,
            candidates.defaults.train.metric,
        )
        best = candidates.config_of(trial)
        assert from_yaml(to_yaml(best, exclude_unset=True), "best.yaml") == best


def test_a_size_that_the_config_sets_is_not_searched(tmp_path):
    job = searches.config(tmp_path, None)
    run, _, preprocessor = support.prepare(support.sentences(), job)
    space, fixed = own_space(job, run.config(), preprocessor)
    assert set(fixed) == {"train.epochs", "model.hidden"}
    assert set(space) == {"train.lr", "model.dropout", "model.layers", "model.cell", "model.pooling"}


def test_a_range_is_of_whole_numbers_only_for_a_key_that_counts(tmp_path):
    job = searches.config(
        tmp_path, {"train": {"weight_decay": {"low": 0, "high": 1}, "epochs": {"low": 1.0, "high": 9}}}
    )
    decays, epochs = checked_space(job, job.tune.space).values()
    assert [type(bound) for bound in (decays.low, decays.high, epochs.low, epochs.high)] == [float, float, int, int]


def test_a_number_that_yaml_takes_for_text_is_a_number(tmp_path):
    job = searches.config(tmp_path, {"train.lr": [0.01, "1e0"], "model.cell": ["gru"]})
    assert checked_space(job, job.tune.space) == {"train.lr": [0.01, 1.0], "model.cell": ["gru"]}


def test_the_first_six_trials_cover_each_key_evenly():
    rates, layers = Range(low=1e-6, high=1.0, log=True), Range(low=1, high=2)
    search = search_of({"rate": rates, "layers": layers, "cell": ["a", "b", "c"]}, Trial(number=0, values={}))
    for number in range(1, 7):
        search = search.with_trial(Trial(number=number, values=sampling.suggest(search, seed=0)))
    tried = pd.DataFrame([trial.values for trial in search.trials[1:]])
    assert sorted(tried.rate) == [3.16e-6, 3.16e-5, 3.16e-4, 3.16e-3, 3.16e-2, 0.316]
    assert (sorted(tried.layers), sorted(tried.cell)) == ([1, 1, 1, 2, 2, 2], list("aabbcc"))


@pytest.mark.parametrize(("metric", "sign"), [("accuracy", -1), ("mae", 1)])
def test_later_suggestions_gather_near_the_best_value(metric, sign):
    search = search_of({"model.dropout": Range(low=0.0, high=1.0)}, metric=metric)
    for number in range(30):
        values = sampling.suggest(search, seed=0)
        search = search.with_trial(ended(number, values, sign * abs(values["model.dropout"] - 0.8), metric=metric))
    tried = pd.Series([trial.values["model.dropout"] for trial in search.trials])
    assert tried.is_unique
    assert abs(tried[15:].median() - 0.8) < 0.1
    assert abs(search.best.values["model.dropout"] - 0.8) < 0.03


def test_a_trial_is_pruned_only_in_mid_run_and_below_the_median_of_three_completed_ones():
    completed = [ended(number, {}, score, [score] * 10) for number, score in enumerate([0.5, 0.6, 0.7])]

    def is_pruned(curve, others=completed):
        return sampling.should_prune(Trial(number=3, values={}, curve=curve), search_of({}, *others))

    assert [is_pruned([0.55] * tenths) for tenths in (3, 4, 8, 9)] == [False, True, True, False]
    assert not is_pruned([0.65] * 5)
    assert not is_pruned([0.1] * 5, completed[:2])


def test_the_best_ran_to_its_end_and_a_tie_goes_to_the_lower_loss_and_then_to_the_defaults():
    trials = [ended(0, {}, 0.8), ended(1, {}, 0.9, state="pruned"), ended(2, {}, 0.8), ended(3, {}, 0.8, loss=0.5)]
    assert search_of({}, *trials[:3]).best.number == 0
    assert search_of({}, *trials).best.number == 3
