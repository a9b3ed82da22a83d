"""The heads of the tasks with a target of their own. Each output has a row for each prediction."""

from typing import Any, NamedTuple

import numpy as np

from sparkseq.export.functions import linear
from sparkseq.export.graph import Dims, Value
from sparkseq.export.scales import in_own_units
from sparkseq.tasks.classify import Classify
from sparkseq.tasks.target import Target


class Output(NamedTuple):
    value: Value
    dims: Dims = ()
    """Of one row."""


Outputs = dict[str, Output]


def classify(task: Classify, head: Any, target: Target, vectors: Value) -> Outputs:
    logits = linear(vectors, head.output)
    probabilities = logits.to(np.float64).op("Softmax", axis=1)
    classes = (logits if head.shift is None else logits + head.class_weights.log()).argmax(axis=1)
    outputs = {
        "prediction": Output(_labels(target, vectors).take(classes.reshape(-1))),
        "probability": Output(probabilities.take_along(classes, axis=1).reshape(-1)),
        "probabilities": Output(probabilities, [head.outputs]),
    }
    if head.positive is not None and task.calibrate is not None:
        outputs["positive_probability"] = Output(probabilities.take(head.positive, axis=1))
    return outputs


def regress(head: Any, target: Target, vectors: Value) -> Outputs:
    return {"prediction": Output(in_own_units(linear(vectors, head.output), target.scale), target.scale.shape)}


def multilabel(head: Any, target: Target, vectors: Value) -> Outputs:
    probabilities = linear(vectors, head.output).to(np.float64).op("Sigmoid")
    chosen = _labels(target, vectors).filter((probabilities >= head.thresholds).reshape(-1))
    return {
        "prediction": Output(chosen[None], [f"{target.name}.labels"]),
        "probabilities": Output(probabilities, [head.outputs]),
    }


def _labels(target: Target, beside: Value) -> Value:
    return beside.graph.constant(target.vocabulary.values, object)
