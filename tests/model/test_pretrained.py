"""A `text` input that takes another model's tokeniser and token vectors."""

import os
import shutil
import socket
import subprocess
import sys
from unittest import mock

import pyarrow as pa
import pytest
import torch

import sparkseq
from sparkseq import InputError
from sparkseq.job.job import Job
from sparkseq.model.pretrained import fetch
from sparkseq.run.life_cycle import Flags
from tests import support
from tests.tokenisers import reviews, write_model

SEEN, UNSEEN = reviews(slice(4)), reviews(slice(4, 8))
TRAIN = {"epochs": 10, "lr": 0.02}


@pytest.fixture
def column(tmp_path):
    return write_model(tmp_path / "tiny")


@pytest.mark.parametrize("embedding", [8, 2], ids=["whole", "narrowed"])
def test_words_that_training_never_saw_are_understood_with_the_first_model_gone(column, embedding, tmp_path):
    support.fit(SEEN, tmp_path / "run", inputs={"text": column}, model={"embedding": embedding}, train=TRAIN)
    shutil.rmtree(column["pretrained"])
    model = sparkseq.load(tmp_path / "run")
    assert model.evaluate(UNSEEN)["accuracy"] == 1
    assert support.fit(SEEN, inputs={"text": "text"}, train=TRAIN).evaluate(UNSEEN)["accuracy"] == 0.5

    train = {"warm_start": str(tmp_path / "run"), "lr": 1e-9}
    again = support.fit(SEEN, inputs={"text": column}, model={"embedding": embedding}, train=train)
    support.assert_close(again.evaluate(UNSEEN)["loss"], model.evaluate(UNSEEN)["loss"])


def test_the_text_is_cut_whole_by_the_tokeniser(column):
    cells = pa.array(["It was GOODAish!", "what", " ", "", None], pa.large_string())
    tokens = fetch(column["pretrained"], "key").column.tokens(cells)
    assert tokens.to_pylist() == [["it", "was", "gooda", "##ish", "!"], ["[UNK]"], None, None, None]


def test_each_token_starts_from_its_own_vector(column, tmp_path):
    support.fit(SEEN, tmp_path / "run", inputs={"text": column}, train={"lr": 1e-9})
    theirs, own = (
        fetch(column["pretrained"], "key").vectors.float(),
        support.weights_of(tmp_path / "run")["inputs.0.weight"],
    )
    centred = theirs - theirs.mean(dim=0)
    torch.testing.assert_close(own[3:] / own[3:].norm(), centred / centred.norm())


def test_an_events_text_is_a_bag_of_its_pieces(column):
    events = SEEN.assign(user=range(len(SEEN)), at=0)
    model = support.fit(events, inputs={"text": column}, data=support.PLAIN_EVENTS, train=TRAIN)
    assert model.evaluate(UNSEEN.assign(user=range(len(SEEN)), at=0))["accuracy"] == 1


def test_prepared_data_is_reused_only_while_the_model_is_the_same(column, tmp_path):
    job = support.config({"text": column}, output=tmp_path / "run")

    def prepares():
        engine, observer = support.MemoryEngine(job, {"train": SEEN}), mock.Mock()
        engine.source_files = lambda: "unchanged"
        Job(job, engine, mock.Mock(), observer, Flags(overwrite=True)).prepare()
        return mock.call("Preparing the data.") in observer.say.call_args_list

    assert [prepares(), prepares()] == [True, False]
    write_model(tmp_path / "tiny", seed=1)
    assert prepares()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "there is no folder"),
        (lambda folder: (shutil.rmtree(folder), folder.touch()), "is a file"),
        (lambda folder: (folder / "tokenizer.json").unlink(), r"has no tokenizer.json\."),
        (lambda folder: (folder / "model.safetensors").unlink(), r"has no model.safetensors\."),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "cannot be read"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "cannot be read"),
        (
            lambda folder: (folder / "model.safetensors").write_bytes(b"\2" + bytes(7) + b"{}"),
            "no vector for each of its 21",
        ),
    ],
)
def test_a_folder_that_is_no_model_is_refused(column, damage, message, tmp_path):
    damage(tmp_path / "tiny")
    with pytest.raises(InputError, match=f"inputs.text.pretrained: .*{message}"):
        support.fit(SEEN, inputs={"text": column})


def test_keys_that_a_tokeniser_would_ignore_are_refused(column):
    with pytest.raises(InputError, match="Remove split"):
        support.config({"text": column | {"split": "chars"}})
    with pytest.raises(InputError, match=r"task\.target\.pretrained: it is for inputs"):
        support.config(task={"type": "seq2seq", "target": column | {"column": "text"}})


def test_tags_that_match_the_words_and_not_their_pieces_are_refused(column):
    task = {"type": "classify", "target": "tags", "per": "token"}
    with pytest.raises(InputError, match="cuts words into pieces"):
        support.fit(SEEN.assign(tags=[["a", "b", "c"]] * len(SEEN)), inputs={"text": column}, task=task)


def test_a_model_that_cannot_be_downloaded_is_refused_before_spark_starts(tmp_path):
    inputs = {"text": {"type": "text", "pretrained": "someone/something"}}
    data = {"train": support.parquet(pa.table(SEEN), tmp_path / "reviews.parquet")}
    (tmp_path / "job.yaml").write_text(support.yaml.safe_dump(support.settings(inputs, None, tmp_path / "run", data)))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        no_java = {"JAVA_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "sparkseq", "run", tmp_path / "job.yaml"]
        done = subprocess.run(command, env=os.environ | hub | no_java, capture_output=True, text=True, check=False)
    assert done.returncode
    assert '"someone/something" is no folder here, and cannot be downloaded' in done.stderr
    assert "--local-dir FOLDER" in done.stderr
    assert not (tmp_path / "run").exists()
