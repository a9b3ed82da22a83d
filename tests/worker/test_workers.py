"""Whatever a job does, two Horovod workers end with the weights and the scores of one."""

import datetime

import pytest

from tests import support

NEXT_WORD, TAGS = {"type": "next", "target": "words"}, {"type": "classify", "target": "tags", "per": "token"}
PAGES = {"page": "category", "at": "time"}
NOON = {"after": datetime.datetime(2024, 1, 1, 12)}
JOBS = {
    "decoded tokens": {"task": {"type": "seq2seq", "target": "tags", "beam_width": 2}},
    "a forecast": {"task": {"type": "seq2seq", "target": "sizes"}},
    "truncated": {"task": TAGS, "train": {"truncate": 4, "batch_tokens": 7}, "model": {"batch_norm": True}},
    "sampled negatives": {"task": NEXT_WORD | {"negatives": 3}, "train": {"truncate": 5}},
    "touched rows": {
        "inputs": {"words": "category", "text": {"type": "text", "per": "sequence"}},
        "task": NEXT_WORD | {"negatives": 2},
        "train": {"truncate": 5, "batch_tokens": 9, "sparse": True},
    },
    "weights": {"task": TAGS | {"class_weights": {"odd": 4}, "weight": "total"}},
    "a split by time": {
        "inputs": PAGES,
        "task": {"type": "next", "target": "page"},
        "data": support.EVENTS | {"validation": NOON},
    },
    "a label table": {
        "inputs": PAGES,
        "task": {"type": "classify", "target": "left"},
        "data": support.EVENTS | {"labels": {"source": "/labels", "as_of": "cutoff"}, "validation": NOON},
    },
}


@pytest.mark.parametrize("name", JOBS)
def test_two_workers_and_one_agree(name, tmp_path):
    sections, scores = {"data": {"validation": 0.2}} | JOBS[name], []
    table = support.clicks() if "group_by" in sections["data"] else support.sentences()
    labels = support.cutoffs() if "labels" in sections["data"] else None
    for workers, backend in ((1, "torch"), (2, "horovod")):
        # At 24 tokens a step, the longer sequences leave one worker with nothing.
        train = {"batch_tokens": 24, "backend": backend, "device": "cpu"} | sections.get("train", {})
        job = support.config(output=tmp_path / backend, **sections | {"train": train})
        run, _, _ = support.prepare(table, job, labels)
        scores.append((support.train_here(run) if workers == 1 else support.run_ranks(run, workers))["validation"])
    support.assert_same_weights(tmp_path / "torch", tmp_path / "horovod", tolerance=1e-4)
    support.assert_close(*scores, tolerance=1e-4)
