"""The default batch, by the data and the device."""

import pytest

from sparkseq.config.defaults import resolve
from sparkseq.config.files import make_config
from tests import support

TREE = {"encoder": {"type": "recurrent.v1", "cell": {"type": "gru_cell.v1", "hidden_size": 8}}}


def job_of(output, model=None, **train):
    model = {"hidden": 128, "embedding": 128} | (model or {})
    return support.config(output=output, model=model, train={"batch_tokens": None, "epochs": None} | train)


def grown(manifest, tokens):
    """As if the training split had been repeated to about that size."""
    split = manifest.splits["train"]
    times = round(tokens / split.tokens)
    shards = [shard.model_copy(update={"rows": [rows * times for rows in shard.rows]}) for shard in split.shards]
    split = split.model_copy(update={"tokens": split.tokens * times, "shards": shards})
    return manifest.model_copy(update={"splits": {"train": split}})


@pytest.mark.parametrize(
    ("tokens", "model", "on_cpus", "on_gpus"),
    [
        (400_000, {}, 1_024, 1_024),
        (7_000_000, {}, 8_192, 16_384),
        (10**9, {}, 8_192, 65_536),
        (10**9, {"hidden": 512, "layers": 2}, 8_192, 16_384),
        (10**9, {"hidden": 2_048, "layers": 4}, 8_192, 8_192),
        (10**9, TREE, 8_192, 8_192),
    ],
)
def test_gpus_get_a_larger_batch_only_if_the_data_and_the_model_allow(tmp_path, tokens, model, on_cpus, on_gpus):
    _, manifest, preprocessor = support.prepare(support.sentences(), job_of(tmp_path))
    for workers in (1, 64):
        job, large = job_of(tmp_path, model, workers=workers), grown(manifest, tokens)
        found = [resolve(job, large, preprocessor, on_gpus=own).train.batch_tokens for own in (False, True)]
        assert found == [on_cpus, on_gpus]


def test_a_batch_that_is_given_is_kept_on_gpus(tmp_path):
    job = job_of(tmp_path, batch_tokens=100)
    _, manifest, preprocessor = support.prepare(support.sentences(), job)
    assert resolve(job, grown(manifest, 10**9), preprocessor, on_gpus=True).train.batch_tokens == 100


def test_a_run_keeps_its_batch_when_it_resumes_on_another_device(tmp_path):
    job = job_of(tmp_path, device="cuda", workers=8)
    run, manifest, preprocessor = support.prepare(support.sentences(), job)
    run.save_config(resolve(job, grown(manifest, 10**9), preprocessor, on_gpus=True))
    resumed = support.decided(run, job_of(tmp_path, device="cpu", workers=2)).config.train
    assert (resumed.device, resumed.workers, resumed.batch_tokens) == ("cpu", 2, 65_536)


def resolved_history(tmp_path, users=30, **sections):
    data = support.EVENTS | {"labels": {"source": "/labels", "as_of": "cutoff"}, "train": "/events"}
    given = {"inputs": {"page": "category"}, "task": {"type": "classify", "target": "left"}, "output": str(tmp_path)}
    job = make_config(given | sections | {"data": data | sections.get("data", {})})
    return support.prepare(support.clicks(users), job, support.cutoffs(users))[0].config()


def test_histories_get_a_small_model_whose_penalty_falls_with_their_number(tmp_path):
    few, more = (resolved_history(tmp_path, users) for users in (30, 480))
    assert (few.data.summaries, few.model.hidden, few.model.bidirectional, few.train.keep) == (True, 48, False, "last")
    assert few.model.sparsity / more.model.sparsity == pytest.approx(4, rel=0.1)
    assert (few.train.batch_sequences, more.train.batch_sequences) == (16, 32)


def test_what_a_config_says_of_histories_stands(tmp_path):
    own = resolved_history(
        tmp_path, model={"hidden": 128, "sparsity": 0, "dropout": 0}, train={"lr": 0.003, "epochs": 3}
    )
    assert (own.model.hidden, own.model.sparsity, own.model.noise, own.train.lr, own.train.epochs) == (
        128,
        0,
        0,
        0.003,
        3,
    )
    plain = resolved_history(tmp_path, data={"summaries": False})
    assert (plain.model.hidden, plain.model.bidirectional, plain.model.members) == (128, True, None)
