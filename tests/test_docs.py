"""The manual says what the code does."""

import re
from pathlib import Path

import pytest
import yaml

from sparkseq.config.files import make_config, read_config
from sparkseq.config.schema import DataConfig, ModelConfig, TrainConfig

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_example_of_the_layers_runs():
    (example,) = blocks("docs/layers.md", "python")
    exec(example, {})


def test_the_configs_that_users_start_from_are_valid():
    (example,) = blocks("README.md", "yaml")
    assert make_config(yaml.safe_load(example)).task.target == "churned"
    assert read_config(str(ROOT / "conf" / "flights.yaml")).train.workers == 2


@pytest.mark.parametrize(("section", "keys"), [("data", DataConfig), ("model", ModelConfig), ("train", TrainConfig)])
def test_the_config_page_has_every_key_and_its_default(section, keys):
    rows = re.findall(rf"^\| `{section}\.(\w+)` \|(?: `(.*?)`)?", (ROOT / "docs/config.md").read_text(), re.MULTILINE)
    defaults = {name: None if field.is_required() else field.default for name, field in keys.model_fields.items()}
    assert {name: yaml.safe_load(default) for name, default in rows} == defaults
