import pytest

from sparkseq import InputError
from sparkseq.dataset.manifest import remove_prepared
from sparkseq.run.run_folder import RunFolder
from tests import support


@pytest.fixture
def begun(tmp_path):
    run, _, _ = support.prepare(support.sentences(), support.config(output=tmp_path, train={"seed": 4}))
    run.checkpoints.write("step-1-epoch-0.safetensors", b"")
    return run


def test_a_run_continues_on_other_workers_with_its_own_resolved_values(begun):
    resumed = begun.continued_by(support.config(output=begun.root, train={"seed": 4, "workers": 3}), False)
    assert (resumed.train.workers, resumed.train.metric) == (3, "auc")


def test_a_run_continues_from_its_own_config_file(begun):
    assert begun.continued_by(begun.config(), False) == begun.config()


def test_a_run_keeps_a_default_that_has_changed_since(begun):
    then = begun.config()
    begun.save_config(then.model_copy(update={"train": then.train.model_copy(update={"lr": 0.5})}))
    assert begun.continued_by(support.config(output=begun.root, train={"seed": 4}), False).train.lr == 0.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {"seed": 5}}, "train.seed was 4, and is now 5"),
        ({}, "train.seed was 4, and is now 0"),
        ({"train": {"seed": 4, "lr": 0.1}}, "train.lr was"),
        ({"train": {"seed": 4}, "inputs": {"text": "text"}}, "inputs.words.type was category"),
    ],
)
def test_another_run_is_not_overwritten_unless_told(begun, changes, message):
    other = support.config(output=begun.root, **changes)
    with pytest.raises(InputError, match=message):
        begun.continued_by(other, overwrite=False)
    assert begun.continued_by(other, overwrite=True) is None


def test_a_run_with_nothing_to_lose_gives_way(begun):
    begun.checkpoints.remove("step-1-epoch-0.safetensors")
    assert begun.continued_by(support.config(output=begun.root), False) is None


def test_a_folder_that_is_not_a_runs_is_refused_and_keeps_its_files_even_when_overwritten(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    run, config = RunFolder(tmp_path), support.config(output=tmp_path)
    with pytest.raises(InputError, match="is not a run's folder"):
        run.continued_by(config, overwrite=False)
    assert run.continued_by(config, overwrite=True) is None
    run.begin(config)
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


@pytest.mark.parametrize("name", ["data", "model"])
def test_overwriting_never_deletes_a_folder_of_the_users_own(tmp_path, name):
    (tmp_path / name).mkdir()
    (tmp_path / name / "precious.csv").write_text("a,b")
    with pytest.raises(InputError, match=f"would replace its {name}"):
        RunFolder(tmp_path).continued_by(support.config(output=tmp_path), overwrite=True)


def test_a_run_never_clears_away_its_own_source(begun):
    config = support.config(output=begun.root, data={"train": f"{begun.data}/events.parquet"})
    with pytest.raises(InputError, match="lies where the run keeps its own files"):
        begun.continued_by(config, overwrite=True)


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
        RunFolder(tmp_path).continued_by(support.config(output=tmp_path), overwrite=True)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["run.json", "data/manifest.json"])
def test_what_a_later_release_stored_is_not_replaced(begun, name, overwrite):
    begun.root.write_json(name, begun.root.read_json(name) | {"version": 2})
    with pytest.raises(InputError, match="Upgrade sparkseq"):
        begun.continued_by(support.config(output=begun.root, train={"seed": 4}), overwrite)
