import pytest

from sparkseq import InputError
from sparkseq.dataset.manifest import remove_prepared
from sparkseq.run.contents import Run
from sparkseq.run.life_cycle import Prepare, Resume
from sparkseq.run.run_folder import RunFolder
from tests import support


@pytest.fixture
def begun(tmp_path):
    run, _, _ = support.prepare(support.sentences(), support.config(output=tmp_path, train={"seed": 4}))
    run.checkpoints.write("step-1-epoch-0.safetensors", b"")
    return run


def test_a_run_is_read_as_it_was_written(begun):
    config = support.config(output=begun.root, train={"seed": 4})
    data = begun.prepared_data()
    begun.root.write_json("attempts.json", [{"data": "earlier"}, {"data": data.digest}])
    assert data.origin == config.origin()
    assert begun.contents(config).found == Run(
        config.stored(exclude_unset=True), begun.config(), data=data, trained_on=data.digest, has_checkpoint=True
    )


def test_a_run_continues_on_other_workers_with_its_own_resolved_values(begun):
    resumed = support.decided(begun, support.config(output=begun.root, train={"seed": 4, "workers": 3})).config
    assert (resumed.train.workers, resumed.train.metric) == (3, "auc")


def test_a_run_continues_from_its_own_config_file(begun):
    assert support.decided(begun, begun.config()) == Resume(begun.config())


def test_a_run_whose_config_is_damaged_is_refused_and_can_be_overwritten(begun):
    config = begun.config()
    begun.root.write("config.yaml", b"{ not YAML")
    assert "not valid YAML" in support.decided(begun, config).reason
    assert support.decided(begun, config, overwrite=True) == Prepare()


def test_a_folder_that_is_not_a_runs_is_refused_and_keeps_its_files_even_when_overwritten(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    config = support.config(output=tmp_path)
    assert "is not a run's folder" in support.decided(RunFolder(tmp_path), config).reason
    support.prepare(support.sentences(), config)
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


@pytest.mark.parametrize("name", ["data", "model"])
def test_overwriting_never_deletes_a_folder_of_the_users_own(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "precious.csv").write_text("a,b")
    with pytest.raises(InputError, match=f"would replace its {name}"):
        support.prepare(support.sentences(), support.config(output=tmp_path))


def test_a_run_never_clears_away_its_own_source(begun):
    config = support.config(output=begun.root, data={"train": f"{begun.data}/events.parquet"})
    assert "lies where the run keeps its own files" in support.decided(begun, config, overwrite=True).reason


def test_a_new_run_clears_only_its_own_files_from_its_folders(begun, tmp_path):
    draft = f"notes.txt.{'0' * 32}.part"
    mine = ["model/README.md", "checkpoints/best.safetensors", "tensorboard/other/events", "data/raw.csv", draft]
    for name in [*mine, "model/model.json", f"config.yaml.{'0' * 32}.part"]:
        begun.root.write(name, b"{}")
    begun.tidy()
    begun.begin(support.config(output=tmp_path))
    remove_prepared(begun.data)
    assert set(begun.root.sizes()) == {*mine, "run.json"}


@pytest.mark.parametrize("name", ["run.json", "lease.json"])
@pytest.mark.parametrize("content", ['{"token": "mine", "rent": 900}', "{ not JSON"])
def test_a_users_file_with_one_of_a_runs_names_does_not_make_a_run(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"would replace its {name}"):
        support.prepare(support.sentences(), support.config(output=tmp_path))


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["run.json", "data/manifest.json"])
def test_what_a_later_release_stored_is_not_replaced(begun, name, overwrite):
    begun.root.write_json(name, begun.root.read_json(name) | {"version": 99})
    assert "Upgrade sparkseq" in support.decided(begun, begun.config(), overwrite=overwrite).reason
