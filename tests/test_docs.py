"""The manual says what the code does."""

import re

import pytest
import yaml

from sparkseq import nn
from sparkseq.config.data import DataConfig
from sparkseq.config.files import make_config, read_config
from sparkseq.config.schema import ModelConfig, TrainConfig
from sparkseq.nn import registry
from sparkseq.tasks import TASKS
from tests import support
from tests.support import ROOT, blocks


def test_the_examples_of_the_layers_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "examples"}
    for example in blocks("docs/layers.md", "python"):
        exec(example, names)
    (job,) = blocks("docs/layers.md", "yaml")
    network = support.untrained(
        support.sentences(), support.config(model={"hidden": 128} | yaml.safe_load(job)["model"])
    )
    assert any(isinstance(part, names["MinimalCell"]) for part in network.modules())


@pytest.mark.parametrize("task", TASKS.values())
def test_the_tasks_page_has_every_key(task):
    page, keys = (ROOT / "docs/tasks.md").read_text(), task.model_fields.keys() - {"type", "target", "target_type"}
    assert [key for key in keys if f"`{key}`" not in page] == []


def test_the_layers_page_has_every_public_and_registered_name():
    page = (ROOT / "docs/layers.md").read_text()
    ours = [name for name, cls in registry.CLASSES.items() if cls.__module__.startswith(("sparkseq.", "torch."))]
    assert [name for name in nn.__all__ + ours if not re.search(rf"[`.]{name}\b", page)] == []


def test_the_configs_that_users_start_from_are_valid():
    (example,) = blocks("README.md", "yaml")
    assert make_config(yaml.safe_load(example)).task.target == "churned"
    assert read_config(str(ROOT / "conf" / "flights.yaml")).train.workers == 2


@pytest.mark.parametrize(("section", "keys"), [("data", DataConfig), ("model", ModelConfig), ("train", TrainConfig)])
def test_the_config_page_has_every_key_and_its_default(section, keys):
    rows = re.findall(rf"^\| `{section}\.(\w+)` \|(?: `(.*?)`)?", (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    defaults = {name: None if field.is_required() else field.default for name, field in keys.model_fields.items()}
    assert {name: yaml.safe_load(default) for name, default in rows} == defaults
