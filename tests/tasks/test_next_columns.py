"""`next` with a list of targets."""

import pytest
import yaml

import sparkseq
from sparkseq.config.files import read_config
from sparkseq.errors import InputError
from tests.support import EVENTS, assert_same_weights, clicks, config, fit, settings

INPUTS = {"page": "category", "spend": "number", "at": "time"}
BOTH = {"type": "next", "target": ["page", "spend"]}
JOB = {"inputs": INPUTS, "data": EVENTS | {"validation": 0.3}}


def test_it_trains_saves_and_resumes_as_the_list_that_it_stands_for(tmp_path):
    short = BOTH | {"top_k": 2, "negatives": 3}
    long = [short | {"name": "page", "target": "page"}, {"type": "next", "name": "spend", "target": "spend"}]
    model = fit(clicks(), tmp_path / "short", **JOB, task=short)
    fit(clicks(), tmp_path / "long", **JOB, task=long)
    assert_same_weights(tmp_path / "short", tmp_path / "long")
    assert yaml.safe_load((tmp_path / "short" / "config.yaml").read_text())["train"]["metric"] == "loss"
    assert (tmp_path / "short" / "report.html").exists()
    scores = model.metrics["validation"]
    assert scores["loss"] == pytest.approx(scores["page.loss"] + scores["spend.loss"])

    model.save(tmp_path / "saved")
    predictions = sparkseq.load(tmp_path / "saved").predict(clicks())
    assert predictions.equals(model.predict(clicks()))
    assert {"page_prediction", "spend_prediction"} <= set(predictions.column_names)
    assert fit(clicks(), tmp_path / "short", **JOB, task=short).metrics == model.metrics
    with pytest.raises(InputError, match="top_k was 2, and is now 4"):
        fit(clicks(), tmp_path / "short", **JOB, task=short | {"top_k": 4})


def test_overrides_reach_all_the_tasks_or_one(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text(yaml.safe_dump(settings(INPUTS | {"type": "category"}, {"type": "next", "target": "page"})))
    overrides = ["target=[page, spend, type]", "score=last", "top_k=3", "spend.loss_weight=0.5", "type.top_k=5"]
    tasks = read_config(str(file), [f"task.{override}" for override in overrides]).task
    assert [(task.name, task.score, task.top_k, task.loss_weight) for task in tasks] == [
        ("page", "last", 3, 1),
        ("spend", "last", 10, 0.5),
        ("type", "last", 5, 1),
    ]


def test_names_are_valid_and_distinct():
    columns = ["device.os", "Device os", "2nd", "skipped", "price ($)", "größe", "%"]
    tasks = config(dict.fromkeys(columns, "category"), {"type": "next", "target": columns}).task
    assert [task.name for task in tasks] == [
        "device_os",
        "Device_os_2",
        "next_2nd",
        "skipped_2",
        "price",
        "größe",
        "next_",
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"target": ["at"], "repeats": True}, 'task.at.repeats: it is for categories, and "at" is a time'),
        ({"target": ["page", "spent"]}, 'Did you mean "spend"'),
        ({"target": ["page", "page"]}, 'lists "page" twice'),
        ({"target": []}, "expected a list of column names"),
        ({"target": ["spend"], "negatives": 3}, "it is for categories"),
        ({"name": "both"}, "each task is named after its column"),
        ({"price": {"top_k": 3}}, 'none of the tasks is named "price".\nTheir names: page, spend'),
        ({"topk": 3}, 'Did you mean "top_k"'),
    ],
)
def test_mistakes_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        config(INPUTS, BOTH | keys)
