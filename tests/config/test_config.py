from pathlib import Path

import pytest

from sparkseq.config.files import read_config, to_yaml
from sparkseq.errors import InputError
from tests import support

MINIMAL = """
data: {train: in.parquet}
inputs: {words: category}
task: {type: classify, target: label}
output: out
"""


@pytest.fixture
def read(tmp_path):
    def _read(*overrides, text=MINIMAL):
        (tmp_path / "job.yaml").write_bytes(text.encode())
        return read_config(str(tmp_path / "job.yaml"), overrides)

    return _read


def test_overrides_reach_into_short_forms(read):
    config = read("train.lr=1e-2", "inputs.words.min_count=3", "data.train.format=orc", "data.validation=0")
    assert (config.train.lr, config.inputs["words"].min_count) == (0.01, 3)
    assert (config.data.train.path, config.data.train.format) == (str(Path("in.parquet").absolute()), "orc")
    assert config.data.splits() == ["train"]


def test_a_share_is_a_share_however_it_is_written(read):
    assert read("data.validation='0.2'", "data.test=1e-1").data.shares() == {"validation": 0.2, "test": 0.1}


def test_a_written_config_reads_back_equal(read):
    config = read("data.test={sql: select 1}", "inputs.note={type: text, split: chars}")
    assert read(text=to_yaml(config).decode()) == config


def test_columns_may_have_names_that_yaml_takes_for_values(read):
    assert list(read("inputs={on: category, 2024: number}").inputs) == ["on", "2024"]


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read(text="\ufeff" + MINIMAL.replace("\n", "\r\n")) == read()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.epoch=3"], r'^train: unknown key "epoch".\nDid you mean "epochs"\?'),
        (["modle.cell=gru"], r'^unknown key "modle".\nDid you mean "model"\?'),
        (["inputs.words=categroy"], r'^inputs.words: unknown type "categroy".\nDid you mean "category"\?'),
        (["inputs.words.split=chars"], r'^inputs.words: unknown key "split"'),
        (["model.cell=lsmt"], r'^model.cell: unknown cell "lsmt"'),
        (["train.backend=horovd"], r'^train.backend: unknown value "horovd".\nDid you mean "horovod"\?'),
        (["train.workers=0"], r"^train.workers: should be greater than 0, got 0"),
        (["train.lr=.nan"], r"^train.lr: should be"),
        (["data.validation=10"], r"^data.validation: expected a share from 0 to below 1"),
        (["data.validation=0.6", "data.test=0.5"], "leave nothing to train on"),
        (["data.test={path: a, sql: b}"], r"^data.test: a source needs exactly one"),
        (["data.group_by=user"], "group_by and order_by go together"),
        (["data.validation=0.1", "train.patience=2", "train.keep=last"], "early stopping keeps the best epoch"),
        (["data.validation=0", "train.patience=2"], "early stopping needs validation data"),
        (["task={type: next}"], r"^task.target: this key is required"),
        (["train"], "is not an override"),
        (["task.target=Words"], "is also an input, so the model would see its answer"),
        (["task.type=next"], "next predicts one of the inputs"),
        (["task={type: next, target: words}", "model.bidirectional=true"], "would see the token it predicts"),
    ],
)
def test_a_mistake_is_explained_in_the_configs_own_terms(read, overrides, message):
    with pytest.raises(InputError, match=message):
        read(*overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "output: again\n", 'line 6: .*"output" is set twice'),
        ("a: [", "not valid YAML"),
        ("", "not a config"),
    ],
)
def test_a_broken_file_is_explained(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text=text)


def test_defaults_are_filled_in_from_the_data_and_never_from_the_workers(tmp_path):
    resolved = []
    for workers in (1, 64):
        train = {"workers": workers, "epochs": None, "batch_tokens": None}
        run, _, _ = support.prepare(support.sentences(), support.config(output=tmp_path / str(workers), train=train))
        resolved.append(run.config())
    few, many = (config.train.model_dump(exclude={"workers"}) for config in resolved)
    assert few == many
    assert None not in (few["epochs"], few["batch_tokens"], few["metric"])
    assert (resolved[0].model.bidirectional, resolved[0].task[0].positive) == (True, "yes")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {"metric": "rmse"}}, 'no metric "rmse"'),
        ({"task": {"type": "classify", "target": "label", "positive": "Yes!"}}, 'Did you mean "yes"'),
    ],
)
def test_settings_that_do_not_fit_the_data_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        support.prepare(support.sentences(), support.config(output=tmp_path, **changes))
