"""What may be deleted to make room for new predictions."""

import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkseq import InputError
from sparkseq.files.predictions import Columns, Output
from sparkseq.storage import Folder

CLASSIFIED = ["prediction", "probability", "probabilities"]
COLUMNS = Columns(["id", "text"], CLASSIFIED)


def part(folder, names):
    """A file as Spark names it."""
    folder.mkdir(exist_ok=True)
    path = folder / f"part-00000-{uuid.uuid4()}-c000.snappy.parquet"
    pq.write_table(pa.table({name: [1] for name in names}), path)
    (folder / "_SUCCESS").touch()
    (folder / f".{path.name}.crc").write_bytes(b"crc")
    return path


def write(place, is_one_file=False, text="new"):
    output, staged = Output(Folder.at(place), is_one_file), place.with_name("staged")
    if is_one_file:
        Folder.at(staged).write(place.name, text.encode())
    else:
        part(staged, ["anything"])
    output.replace(output.replaceable(COLUMNS), Folder.at(staged))


def test_parts_replace_those_of_the_record_and_hidden_files_of_the_users_stay(tmp_path):
    (tmp_path / "out/.git").mkdir(parents=True)
    (tmp_path / "out/.git/HEAD").write_text("main")
    write(tmp_path / "out")
    (first,) = tmp_path.glob("out/part-*")
    write(tmp_path / "out")
    (second,) = tmp_path.glob("out/part-*")
    assert first != second
    assert len(list(tmp_path.glob("out/.*.crc"))) == 1
    assert (tmp_path / "out/.git/HEAD").read_text() == "main"


@pytest.mark.parametrize("name", ["notes.txt", "part-00001.parquet", "old/part-00000.parquet"])
def test_a_file_that_was_added_to_predictions_stops_their_replacement(tmp_path, name):
    write(tmp_path / "out")
    Folder.at(tmp_path / "out").write(name, b"mine")
    with pytest.raises(InputError, match=f"cannot show to be its predictions: {name.partition('/')[0]}"):
        write(tmp_path / "out")


def test_a_single_file_is_replaced_until_it_is_edited(tmp_path):
    write(tmp_path / "out.csv", is_one_file=True, text="first")
    write(tmp_path / "out.csv", is_one_file=True, text="id,text,prediction,probability,probabilities\n")
    with (tmp_path / "out.csv").open("a") as file:
        file.write("a remark")
    with pytest.raises(InputError, match="has changed since"):
        write(tmp_path / "out.csv", is_one_file=True)
    assert (tmp_path / "out.csv").read_text().endswith("a remark")


@pytest.mark.parametrize(
    ("names", "is_ours"),
    [
        (["id", "text", *CLASSIFIED], True),
        (["id", "text", *CLASSIFIED, "positive_probability"], True),
        (["id", "old_prediction", "old_top_k", "old_surprise", "old_embedding"], True),
        (["id", "text"], False),
        (["id", "text", "prediction"], False),
        (["id", "checked", *CLASSIFIED], False),
        (["id", "text", *CLASSIFIED, "checked"], False),
    ],
)
def test_files_with_no_record_must_have_the_columns_of_predictions_for_this_table(tmp_path, names, is_ours):
    part(tmp_path / "parts", names)
    (tmp_path / "one.csv").write_text(",".join(names) + "\n")
    (tmp_path / "one.jsonl").write_text(json.dumps(dict.fromkeys(names)))
    for name in ("parts", "one.csv", "one.jsonl"):
        output = Output(Folder.at(tmp_path / name), name != "parts")
        if is_ours:
            assert len(output.replaceable(COLUMNS)) == (3 if name == "parts" else 1)
        else:
            with pytest.raises(InputError, match="delete it yourself"):
                output.replaceable(COLUMNS)


def test_a_crash_among_the_moves_leaves_what_the_next_try_can_replace(tmp_path, monkeypatch):
    write(tmp_path / "out")
    with monkeypatch.context() as patched:
        move = Folder.move
        patched.setattr(Folder, "move", lambda self, name, to: 1 / (name != "_SUCCESS") and move(self, name, to))
        with pytest.raises(ZeroDivisionError):
            write(tmp_path / "out")
    assert not (tmp_path / "out/_SUCCESS").exists()
    write(tmp_path / "out")
    assert len(list(tmp_path.glob("out/part-*"))) == 1
