"""The manual says what the code does."""

import re

import pytest
import yaml

import sparkseq
from docs import config_tables
from sparkseq import nn
from sparkseq.columns import COLUMN_TYPES
from sparkseq.config.data import DataConfig, Source
from sparkseq.config.files import make_config, read_config
from sparkseq.config.schema import ModelConfig, TrainConfig
from sparkseq.config.tracking import MlflowConfig
from sparkseq.config.tuning import TuneConfig
from sparkseq.nn import registry
from sparkseq.tasks.registry import TASKS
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


def test_the_task_that_the_architecture_page_adds_learns_and_gets_a_report(tmp_path, monkeypatch):
    _, example = blocks("docs/architecture.md", "python")
    exec(example, names := {"__name__": "examples"})
    monkeypatch.setitem(TASKS, "count", names["Count"])
    task, train = {"type": "count", "target": "total"}, {"epochs": 10}
    model = sparkseq.fit(support.sentences(300), inputs={"words": "category"}, task=task, train=train, output=tmp_path)
    assert model.metrics["validation"]["mae"] < 0.5 * model.metrics["validation"]["baseline_mae"]
    assert "Residuals" in (tmp_path / "report.html").read_text()


def test_the_examples_of_the_events_page_run_in_order_and_find_the_cause(example_tables, monkeypatch):
    monkeypatch.chdir(example_tables)
    monkeypatch.setattr("sparkseq.config.history_defaults._STEPS_PER_RUN", 100)
    names = {"__name__": "examples"}
    for example in blocks("docs/events.md", "python"):
        exec(example, names)
    assert names["model"].metrics["validation"]["auc"] > 0.85
    assert "page_help" in str(names["riskiest"].evidence)
    assert names["scored"].positive_probability.notna().all()


def test_the_forecasting_pages_example_runs(example_tables, monkeypatch):
    monkeypatch.chdir(example_tables)
    monkeypatch.setattr("sparkseq.config.forecast_defaults._EPOCHS", 2)
    exec(*blocks("docs/forecasting.md", "python"), names := {})
    assert " ".join(names["forecasts"]) in " ".join((ROOT / "docs/forecasting.md").read_text().split())


def test_every_file_that_the_architecture_page_names_exists():
    named = re.findall(r"`([\w/]+\.(?:py|h|cpp))`", (ROOT / "docs/architecture.md").read_text())
    files = [str(path) for folder in ("sparkseq", "tests") for path in (ROOT / folder).rglob("*.*")]
    assert {name for name in named if not any(file.endswith(f"/{name}") for file in files)} == {
        "sparkseq/tasks/count.py"
    }


def test_the_layers_page_has_every_public_and_registered_name():
    page = (ROOT / "docs/layers.md").read_text()
    ours = [name for name, cls in registry.CLASSES.items() if cls.__module__.startswith(("sparkseq.", "torch."))]
    assert [name for name in nn.__all__ + ours if not re.search(rf"[`.]{name}\b", page)] == []


def test_the_configs_that_users_start_from_are_valid():
    (example,) = blocks("README.md", "yaml")
    assert make_config(yaml.safe_load(example)).task[0].target == "page"
    assert read_config(str(ROOT / "conf" / "flights.yaml")).train.workers == 2


def test_the_config_page_is_what_the_schema_gives_and_has_every_key():
    page = (ROOT / "docs/config.md").read_text()
    assert config_tables.with_tables(page) == page, "run `python docs/config_tables.py`"
    sections = [Source, DataConfig, ModelConfig, TrainConfig, MlflowConfig, TuneConfig]
    sections += [*TASKS.values(), *COLUMN_TYPES.values()]
    keys = {key for section in sections for key in section.model_fields} - {"type", "target_type"}
    assert [key for key in keys if f"| `{key}` |" not in page] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
