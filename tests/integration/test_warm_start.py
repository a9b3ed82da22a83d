import shutil

import pytest
import torch

from sparkseq import load
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.model import store
from sparkseq.storage import Folder
from tests import support

NEXT = {"type": "next", "target": "words"}
FROZEN = {"lr": 1e-12, "epochs": 1}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    output = tmp_path_factory.mktemp("pretrained")
    job = support.config(task=NEXT, output=output, model={"cell": "gru", "layers": 2}, train={"backend": "torch"})
    support.train_here(support.prepare(support.sentences(), job)[0])
    return output


def test_a_new_task_takes_the_layers_vocabularies_and_weights_and_outlives_them(cli, job, tmp_path, pretrained):
    source, few = shutil.copytree(pretrained, tmp_path / "source"), support.sentences(3, seed=4)
    config = job(few, train=FROZEN | {"warm_start": str(source), "workers": 2})
    assert "with a new head" in cli("run", config).out
    theirs, own = support.weights_of(source), support.weights_of(tmp_path / "run")
    body = [name for name in theirs if not name.startswith("head.")]
    torch.testing.assert_close([own[name] for name in body], [theirs[name] for name in body])
    first, second = (Preprocessor.load(Folder.at(run / "model"), store.FORMAT) for run in (source, tmp_path / "run"))
    assert first.codecs["words"].values == second.codecs["words"].values
    assert sum(second.codecs["words"].counts) == support.metrics_of(tmp_path / "run")["data"]["train"]["tokens"]
    assert load(tmp_path / "run").labels == ["no", "yes"]

    shutil.rmtree(source)
    (tmp_path / "run" / "metrics.json").unlink()
    assert "Resuming" in cli("run", config).out


def test_the_same_task_carries_on_with_its_head(cli, job, tmp_path, pretrained):
    table = support.sentences(20, seed=5)
    assert "with its head" in cli("run", job(table, task=NEXT, train=FROZEN | {"warm_start": str(pretrained)})).out
    support.assert_close(*(load(run).predict(table).to_pylist() for run in (tmp_path / "run", pretrained)))


def test_prepared_data_is_not_reused_with_another_vocabulary(cli, job, pretrained):
    config = job(support.sentences())
    cli("prepare", config)
    assert "Reusing" not in cli("prepare", config, f"train.warm_start={pretrained}").out


def test_it_warns_where_the_first_run_may_have_trained_on_what_this_one_holds_out(cli, job, pretrained):
    config = job(support.sentences(), train={"warm_start": str(pretrained / "model")})
    assert "too good" not in cli("prepare", config).err
    assert "too good" in cli("prepare", config, "data.test=0.2").err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["inputs.sizes=number"], "that model reads words, and this one words, sizes"),
        (["inputs.words=text"], "its type is text, but category"),
        (["model.hidden=16"], "model.hidden: it is 16, but 8"),
        (["model.bidirectional=true"], "model.bidirectional: it is True, but False"),
        (["train.warm_start=/nowhere"], "train.warm_start: /nowhere is not a model"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_anything_is_read(
    cli, job, tmp_path, pretrained, overrides, message
):
    config = job("/no/such/table.parquet", train={"warm_start": str(pretrained)})
    assert message in cli("run", config, *overrides, status=2).err
    assert not (tmp_path / "run").exists()
