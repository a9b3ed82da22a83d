import re

import pytest

from sparkseq.cli.comparison import compare
from sparkseq.errors import InputError
from tests import support


def test_runs_stand_side_by_side_with_the_keys_in_which_they_differ(tmp_path, capsys):
    def shown(*names):
        compare([str(tmp_path / name) for name in names])
        text = capsys.readouterr().out
        return {
            cells[0]: cells[1:] for cells in (re.split(r"\s{2,}", line.strip()) for line in text.splitlines())
        }, text

    data = {"validation": 0.3}
    small = support.fit(support.sentences(), tmp_path / "small", data=data)
    wide = support.fit(support.sentences(), tmp_path / "wide", data=data, model={"hidden": 16})
    rows, text = shown("small", "wide")
    assert rows["small"] == ["wide"]
    assert rows["validation loss"] == [f"{model.metrics['validation']['loss']:.4f}" for model in (small, wide)]
    assert {key: cells for key, cells in rows.items() if "." in key} == {"model.hidden": ["8", "16"]}
    assert "data differs" not in text

    support.fit(support.sentences(70), tmp_path / "total", data=data, task={"type": "regress", "target": "total"})
    (tmp_path / "wide" / "metrics.json").unlink()
    rows, text = shown("small", "total", "wide")
    assert rows["validation mae"][::2] == ["-", "-"]
    assert rows["epoch kept"] == ["2 of 2", "2 of 2", "unfinished"]
    assert "data differs" in text
    with pytest.raises(InputError, match="model is not a run"):
        shown("small", "small/model")
