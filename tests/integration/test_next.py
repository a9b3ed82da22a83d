"""Recommendations, continued cases and pretrained text, through the commands and the Estimator."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkseq import SequenceModel, load
from tests import support, tokenisers


def test_a_process_is_trained_continued_and_limited_to_allowed_values(cli, job, spark, tmp_path):
    events = support.clicks(60).select(["user", "at", "page"])
    task = {"type": "next", "target": ["page", "at"], "end": True, "repeats": True, "share_embeddings": True}
    sections = {"inputs": {"page": "category", "at": "time"}, "task": task, "model": {"residual": True}}
    said = cli("run", job(events, support.EVENTS | {"validation": 0.2, "test": 0.1}, **sections)).out
    assert all(metric in said for metric in ("page.ndcg_at_10", "at.mae"))

    (allowed := tmp_path / "allowed.csv").write_text("Pages in stock\n\nPage;name\n1;a\n2;b\n4;c\n9;d\n")
    asked = ["--allowed", allowed, "--steps", 6, "--queries"]
    warned = cli("predict", tmp_path / "run", tmp_path / "train.parquet", tmp_path / "out", *asked).err
    assert 'never saw 1 of the 4 allowed values of "page"' in warned
    expected = load(tmp_path / "run").predict(events, allowed=[1, 2, 4], steps=6, queries=True).to_pylist()
    support.assert_close(pa.parquet.read_table(tmp_path / "out").sort_by("user").to_pylist(), expected, 1e-4)

    allowed.write_text("id,name\n1,a\n")
    refused = cli("predict", tmp_path / "run", tmp_path / "train.parquet", tmp_path / "other", *asked, status=2).err
    assert 'allowed: it has no column "page"' in refused

    stage, frame = SequenceModel.load(str(tmp_path / "run")), spark.read.parquet(str(tmp_path / "train.parquet"))
    for values in ([1, 2, 4], spark.createDataFrame([[1], [2], [4]], ["page"])):
        found = stage.setParams(allowed=values, steps=6).transform(frame).sort("user").collect()
        assert [row.page_continuation for row in found] == [row["page_continuation"] for row in expected]


def test_executors_cut_text_with_the_stored_tokeniser(cli, job, tmp_path):
    column, reviews = tokenisers.write_model(tmp_path / "tiny"), tokenisers.reviews(slice(8))
    cli("run", job(pa.table(reviews), inputs={"text": column}))
    shutil.rmtree(tmp_path / "tiny")
    cli("predict", tmp_path / "run", tmp_path / "train.parquet", tmp_path / "out")
    found = pd.read_parquet(tmp_path / "out")
    expected = load(tmp_path / "run").predict(found[["text"]])
    np.testing.assert_allclose(found.positive_probability, expected.positive_probability, atol=1e-5)
