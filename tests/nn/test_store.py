"""`save` replaces saved layers and nothing else, and the old ones last until the new ones are whole."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from sparkseq import nn

STORED = Path(__file__).parents[1] / "stored" / "v1" / "layers"
TREE, WEIGHTS = "layers.json", "weights.safetensors"
OWN_WEIGHTS = safetensors.torch.save({"mine": torch.ones(3)})


def gru(hidden=4):
    return nn.Recurrent(nn.GRUCell(3, hidden))


def files(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_holds(folder, layer):
    assert_close(nn.load(folder).state_dict(), layer.state_dict(), atol=0, rtol=0)


def edit(folder, **changes):
    (folder / TREE).write_text(json.dumps(json.loads((folder / TREE).read_text()) | changes))


@pytest.fixture(params=["with a checksum", "without"])
def saved(request, tmp_path):
    if request.param == "without":
        return Path(shutil.copytree(STORED, tmp_path / "layers", copy_function=shutil.copyfile))
    nn.save(gru(7), tmp_path / "layers")
    return tmp_path / "layers"


def assert_refused(folder, message):
    before = files(folder)
    with pytest.raises(ValueError, match=message):
        nn.save(gru(), folder)
    assert files(folder) == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (WEIGHTS, OWN_WEIGHTS),
        (WEIGHTS, b""),
        (TREE, b'{"layers": [1, 2]}'),
        (TREE, b'{"format": "model", "version": 1}'),
        (TREE, b"[]"),
        (TREE, b"\xff no JSON"),
    ],
)
def test_a_file_of_the_users_is_kept_alone_or_among_saved_layers(saved, tmp_path, name, content):
    for folder in (saved, tmp_path):
        (folder / name).write_bytes(content)
        assert_refused(folder, f"would replace .*{name}")


@pytest.mark.parametrize("name", [TREE, WEIGHTS])
def test_a_folder_or_a_broken_link_of_that_name_is_kept(tmp_path, name):
    (tmp_path / "a" / name).mkdir(parents=True)
    (tmp_path / name).symlink_to("nowhere")
    for folder in (tmp_path, tmp_path / "a"):
        assert_refused(folder, f"would replace .*{name}")


def test_a_models_weights_are_kept(tmp_path):
    (tmp_path / "model.json").write_text('{"format": "model", "version": 1}')
    (tmp_path / WEIGHTS).write_bytes(OWN_WEIGHTS)
    assert_refused(tmp_path, "is not part of saved layers")


def test_the_users_own_weights_for_the_same_layers_load_and_are_kept(tmp_path):
    nn.save(gru(), tmp_path)
    safetensors.torch.save_file((tuned := gru()).state_dict(), tmp_path / WEIGHTS)
    assert_holds(tmp_path, tuned)
    assert_refused(tmp_path, "is not the file that was saved with layers.json")


def test_a_newer_version_is_kept(saved):
    edit(saved, version=2)
    assert_refused(saved, "of version 2.*\n.*upgrade")


@pytest.mark.parametrize(
    "change",
    [lambda _: None, lambda folder: (folder / WEIGHTS).unlink(), lambda folder: edit(folder, tree={"type": "gone.v1"})],
    ids=["whole", "without weights", "of an unknown layer"],
)
def test_saved_layers_are_replaced_and_other_files_stay(saved, change):
    change(saved)
    (saved / "notes.txt").write_text("mine")
    layer, random = gru(), torch.get_rng_state()
    nn.save(layer, saved)
    assert_holds(saved, layer)
    assert sorted(path.name for path in saved.iterdir()) == [TREE, "notes.txt", WEIGHTS]
    assert torch.get_rng_state().equal(random)


def fail_to_rename(monkeypatch, calls):
    replace, count = os.replace, iter(range(100))

    def failing(*paths):
        if next(count) in calls:
            raise OSError("the disk is gone")
        replace(*paths)

    monkeypatch.setattr(os, "replace", failing)


def test_a_full_disk_leaves_the_folder_as_it_was(saved, monkeypatch):
    def write_half(tensors, path):
        Path(path).write_bytes(b"half")
        raise OSError("the disk is full")

    before = files(saved)
    monkeypatch.setattr(safetensors.torch, "save_file", write_half)
    with pytest.raises(OSError, match="full"):
        nn.save(gru(), saved)
    assert files(saved) == before


@pytest.mark.parametrize("call", range(3))
def test_a_failed_rename_leaves_the_folder_as_it_was(saved, monkeypatch, call):
    before = files(saved)
    fail_to_rename(monkeypatch, [call])
    with pytest.raises(OSError, match="gone"):
        nn.save(gru(), saved)
    assert files(saved) == before


@pytest.mark.parametrize("call", range(3))
def test_a_save_that_could_not_even_clean_up_costs_nothing(saved, monkeypatch, call):
    old, new = nn.load(saved), gru()
    with monkeypatch.context() as patch:
        fail_to_rename(patch, range(call, 100))
        with pytest.raises(OSError, match="gone"):
            nn.save(gru(), saved)
    assert_holds(saved, old)
    nn.save(new, saved)
    assert_holds(saved, new)
    assert len(files(saved)) == 2


def test_a_first_save_that_could_not_clean_up_does_not_block_the_next(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_to_rename(patch, range(1, 100))
        with pytest.raises(OSError, match="gone"):
            nn.save(gru(), tmp_path)
    nn.save(layer := gru(), tmp_path)
    assert_holds(tmp_path, layer)


def test_saves_to_one_folder_take_turns(tmp_path):
    layers = [gru(hidden) for hidden in range(1, 13)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(nn.save, layers, [tmp_path] * len(layers)))
    assert_holds(tmp_path, layers[nn.load(tmp_path).output_size - 1])
