"""Past a stated limit, the refusal names the key that raises it, and that key does."""

import pyarrow as pa
import pytest
import yaml

from sparkseq import InputError, limits
from sparkseq.config.files import read_config
from tests import support


def numbered(rows):
    numbers = pa.array(range(rows))
    return pa.table({"words": pa.ListArray.from_arrays(range(rows + 1), numbers), "label": numbers})


def fitted(table, **sections):
    return support.preprocessor_of(table, support.config(**sections), batch_rows=len(table)).codecs


def test_the_values_of_a_category():
    table = pa.table(
        {"words": pa.ListArray.from_arrays([0, 1, 500_001, 1_000_001], range(1_000_001)), "label": [0, 1, 0]}
    )
    with pytest.raises(InputError, match=r"more than 1,000,000 different values(?s:.*)inputs.words.max_vocab"):
        fitted(table)
    assert len(fitted(table, inputs={"words": {"type": "category", "max_vocab": 5}})["words"].values) == 5


def test_the_classes_of_a_target():
    table = numbered(limits.CLASSES + 1)
    with pytest.raises(InputError, match=r"more than 100,000 classes(?s:.*)task.max_classes"):
        fitted(table)
    task = {"type": "classify", "target": "label", "max_classes": len(table)}
    assert len(fitted(table, task=task)["label"].values) == len(table)


def test_the_tokens_of_a_sequence():
    table = pa.table({"words": [[1] * (limits.TOKENS + 1), [2]], "label": [0, 1]})
    with pytest.raises(InputError, match=r"the limit is 500,000(?s:.*)data.max_length"):
        fitted(table)
    assert fitted(table, data={"max_length": 600_000})["words"].counts == [limits.TOKENS + 1, 1]


def test_the_size_of_a_config(tmp_path, monkeypatch):
    (file := tmp_path / "job.yaml").write_text(yaml.safe_dump(support.settings()) + "#" * limits.CONFIG_BYTES)
    with pytest.raises(InputError, match="SPARKSEQ_MAX_CONFIG_BYTES"):
        read_config(str(file))
    monkeypatch.setenv("SPARKSEQ_MAX_CONFIG_BYTES", "2000000")
    assert read_config(str(file)).task[0].target == "label"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "limit for a config"),
        ("data: &a [*a]", "holds itself"),
        ("data: " + "[" * 5000 + "]" * 5000, "nested too deeply"),
    ],
    ids=["aliases", "a cycle", "depth"],
)
def test_a_short_config_cannot_stand_for_an_endless_one(tmp_path, text, message):
    (file := tmp_path / "job.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(str(file))
