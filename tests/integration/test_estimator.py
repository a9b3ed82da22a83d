import json
import subprocess
import sys

import pandas as pd
import pytest
import torch
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator, RegressionEvaluator
from pyspark.ml.feature import SQLTransformer, Tokenizer
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import functions as F

from sparkseq import InputError, SequenceEstimator, SequenceModel, fit, load, nn
from sparkseq.spark.versions import from_arrow
from tests import support

LOAD_AND_TRANSFORM = """
import json, sys
from pyspark.ml import PipelineModel
from sparkseq.spark.session import get_session

spark = get_session()
rows = PipelineModel.load(sys.argv[1]).transform(spark.read.parquet(sys.argv[2])).orderBy("id")
print(json.dumps([[row.prediction, row.probability] for row in rows.collect()]))
"""


def estimator(**params):
    given = support.settings()
    sections = {name: given[name] for name in ("inputs", "task", "model", "train")}
    return SequenceEstimator(**sections | {"data": {"validation": 0}} | params)


def multiclass(metric, scored):
    columns = {"labelCol": "label_index", "predictionCol": "prediction_index", "probabilityCol": "probabilities"}
    return MulticlassClassificationEvaluator(metricName=metric, **columns).evaluate(scored)


@pytest.fixture(scope="module")
def frame(spark):
    return from_arrow(spark, support.sentences(120))


@pytest.fixture(scope="module")
def pipeline(frame):
    stage = estimator(inputs={"tokens": "category"}, train={"workers": 2, "batch_tokens": 64}, epochs=2)
    return Pipeline(stages=[Tokenizer(inputCol="text", outputCol="tokens"), stage]).fit(frame)


def test_a_fitted_pipeline_gives_the_same_predictions_in_a_new_process(pipeline, frame, tmp_path):
    saved, table = tmp_path / "pipeline", support.parquet(support.sentences(120), tmp_path / "rows.parquet")
    pipeline.save(str(saved))
    pipeline.write().overwrite().save(str(saved))
    expected = [[row.prediction, row.probability] for row in pipeline.transform(frame).orderBy("id").collect()]
    said = subprocess.check_output([sys.executable, "-c", LOAD_AND_TRANSFORM, saved, table], text=True)
    support.assert_close(json.loads(said), expected)

    (stage,) = saved.glob("stages/*SequenceModel*")
    assert {path.suffix for path in stage.rglob("[!._]*.*")} == {".json", ".safetensors", ".txt"}
    with pytest.raises(InputError, match=f"Name its SequenceModel stage: {stage}"):
        load(saved)
    alone = load(stage).predict(pd.DataFrame({"tokens": support.sentences(120)["words"].to_pylist()}))
    support.assert_close(alone[["prediction", "probability"]].to_numpy().tolist(), expected)
    assert SequenceModel.load(str(stage)).metrics["training"]["workers"] == 2


@pytest.mark.parametrize("stored", sorted(support.ROOT.glob("tests/stored/v*/pipeline")), ids=lambda p: p.parent.name)
def test_a_pipeline_that_a_release_stored_still_transforms(spark, stored):
    events = stored.parent / "new-events.parquet"
    rows = PipelineModel.load(str(stored)).transform(spark.read.parquet(str(events))).orderBy("user", "at").collect()
    expected = (
        load(stored / "stages" / "0_model").predict(pd.read_parquet(events), per="token").sort_values(["user", "at"])
    )
    support.assert_close([row.next_prediction for row in rows], expected.prediction.tolist())


def test_sparks_evaluators_give_our_own_metrics(pipeline, frame, tmp_path):
    pipeline.stages[1].save(str(tmp_path / "model"))
    ours = load(tmp_path / "model").evaluate(support.sentences(120).rename_columns({"words": "tokens"}))
    scored = pipeline.transform(frame).cache()
    assert multiclass("accuracy", scored) == pytest.approx(ours["accuracy"])
    assert multiclass("logLoss", scored) == pytest.approx(ours["loss"], rel=1e-5)
    area = BinaryClassificationEvaluator(labelCol="label_index", numBins=0).evaluate(scored)
    assert area == pytest.approx(ours["auc"], abs=2e-3)


def test_transform_is_lazy_and_keeps_what_it_cannot_score(pipeline, spark):
    model = pipeline.stages[1].copy({pipeline.stages[1].prefix: "p_"}).setParams(embeddings=True)
    failing = spark.range(1).select(F.array(F.raise_error(F.lit("it was read")).cast("string")).alias("tokens"))
    lazy = model.transform(failing)
    with pytest.raises(Exception, match="it was read"):
        lazy.collect()

    rows = spark.createDataFrame([(["w1"], "maybe"), ([], None)], "tokens array<string>, label string")
    known, empty = model.transform(rows).collect()
    assert (known.p_label_index, len(known.p_embedding), len(known.p_rawPrediction)) == (2, 16, 2)
    assert set(empty[1:]) == {None}
    with pytest.raises(InputError, match='already has a column "p_label_index"'):
        model.transform(rows.withColumn("p_label_index", F.lit(0)))


def test_it_transforms_a_stream(pipeline, frame, spark, tmp_path):
    frame.repartition(2).write.parquet(str(tmp_path / "arriving"))
    stream = spark.readStream.schema(frame.schema).option("maxFilesPerTrigger", 1).parquet(str(tmp_path / "arriving"))
    writer = pipeline.transform(stream).writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
    query = writer.trigger(availableNow=True).format("parquet").start(str(tmp_path / "scored"))
    query.awaitTermination()
    assert len(query.recentProgress) == 2
    found, expected = spark.read.parquet(str(tmp_path / "scored")), pipeline.transform(frame)
    support.assert_close(*([row.probability for row in rows.orderBy("id").collect()] for rows in (found, expected)))


def test_a_cross_validator_picks_the_rate_and_the_hidden_size(frame, tmp_path):
    stage = estimator(
        inputs={"sizes": "number"}, task={"type": "regress", "target": "total"}, work_dir=tmp_path / "work", epochs=10
    )
    grid = [{stage.lr: 1e-6, stage.hidden: 2}, *ParamGridBuilder().baseOn({stage.lr: 0.05, stage.hidden: 12}).build()]
    pipeline = Pipeline(stages=[SQLTransformer(statement="select sizes, total from __THIS__"), stage])
    evaluator = RegressionEvaluator(labelCol="total")
    tuned = CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=2, seed=0).fit(
        frame
    )
    assert tuned.avgMetrics[1] < 0.7 * tuned.avgMetrics[0]
    assert len(list((tmp_path / "work").glob("*/model"))) == 5

    tuned.save(str(tmp_path / "tuned"))
    loaded = CrossValidatorModel.load(str(tmp_path / "tuned"))
    assert evaluator.evaluate(loaded.transform(frame)) == pytest.approx(evaluator.evaluate(tuned.transform(frame)))
    assert len(loaded.bestModel.stages[1].setParams(embeddings=True).transform(frame).first().embedding) == 2 * 12
    assert loaded.getEstimator().getStages()[1].getOrDefault("task") == {"type": "regress", "target": "total"}


def test_event_rows_and_a_label_table_may_be_data_frames(spark, tmp_path):
    events, labels = (from_arrow(spark, table) for table in (support.clicks(), support.cutoffs()))
    data = support.EVENTS | {"labels": {"source": labels, "as_of": "cutoff"}, "validation": events}
    stage = estimator(data=data, inputs={"page": "category"}, task={"type": "classify", "target": "left"})
    model = stage.fit(events)
    scored = model.transform(events, {model.label_table: labels}).dropna()
    accuracy = multiclass("accuracy", scored)
    assert accuracy == pytest.approx(model.metrics["validation"]["accuracy"])

    by_user = model.transform(events.withColumnRenamed("churned", "left")).collect()
    assert {row.user: row.label_index for row in by_user} == {f"u{n}": float(n % 2 == 0) for n in range(30)}
    with pytest.raises(InputError, match="data: it holds a DataFrame"):
        stage.save(str(tmp_path / "stage"))


def test_a_model_that_fit_saved_is_a_stage_too(frame, tmp_path):
    sections = {"inputs": {"words": "category"}, "task": {"type": "classify", "target": "label"}}
    with pytest.raises(TypeError, match=r"got a Spark DataFrame.\n.*SequenceEstimator"):
        fit(frame, **sections)
    local = fit(support.sentences(120), **sections, train={"epochs": 1})
    local.save(tmp_path / "saved")
    stage = SequenceModel.load(str(tmp_path / "saved"))
    expected = local.predict(support.sentences(120))["probability"].to_pylist()
    support.assert_close([row.probability for row in stage.transform(frame).orderBy("id").collect()], expected)
    stage.save(str(tmp_path / "stage"))
    assert stage.metrics == local.metrics == load(tmp_path / "stage").metrics


def test_a_layer_that_exists_only_in_this_program_is_the_encoder(frame, tmp_path):
    @nn.register("notebook_gate.v1")
    class Gate(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.openness = torch.nn.Parameter(torch.randn(width))

        def forward(self, x):
            return x * self.openness.sigmoid()

    encoder = nn.RecurrentSequential(nn.Recurrent.from_torch(torch.nn.GRU(16, 5)), Gate(5))
    model = estimator(model={"encoder": encoder}, train={"workers": 2, "epochs": 1}).fit(frame)
    model.save(str(tmp_path / "model"))
    expected = load(tmp_path / "model").predict(support.sentences(120))["probability"].to_pylist()
    support.assert_close([row.probability for row in model.transform(frame).orderBy("id").collect()], expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"hiden": 3}, 'Did you mean "hidden"'),
        ({"train": {"epoch": 3}}, 'Did you mean "epochs"'),
        ({"inputs": None}, "inputs: this key is required"),
        ({"inputs": {"word": "category"}}, 'the train DataFrame has no column "word"'),
        ({"data": {"train": "a.parquet"}}, "the DataFrame that fit is given"),
    ],
)
def test_a_mistake_is_named(frame, params, message):
    with pytest.raises(InputError, match=message):
        estimator(**params).fit(frame)


def test_a_pandas_frame_is_refused():
    with pytest.raises(TypeError, match=r"spark\.createDataFrame"):
        estimator().fit(support.sentences().to_pandas())


def test_work_dir_is_required_outside_local_mode(frame, monkeypatch):
    monkeypatch.setattr("sparkseq.spark.cluster._setting", lambda *_: "yarn")
    with pytest.raises(InputError, match="work_dir: it is required"):
        estimator().fit(frame)


def test_a_column_of_the_users_keeps_the_name_of_an_optional_one(pipeline, frame):
    rows = pipeline.transform(frame).orderBy("id").collect()
    assert [row.positive_probability for row in rows] == [row.probabilities[1] for row in rows]
    scored = pipeline.transform(frame.withColumnRenamed("total", "positive_probability"))
    assert scored.columns.count("positive_probability") == 1
    found = scored.orderBy("id").collect()
    assert [row.positive_probability for row in found] == [row.total for row in rows]
    assert [row.probability for row in found] == pytest.approx([row.probability for row in rows])
