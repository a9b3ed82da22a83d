"""Functions of NumPy and torch that take several ONNX operators."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from onnx import numpy_helper
from torch import nn

from sparkseq.export.graph import Graph, Operand, Value


def concat(parts: Sequence[Operand], axis: int = 0) -> Value:
    like = next(part for part in parts if isinstance(part, Value))
    first, *others = map(like.like, parts)
    return first.op("Concat", *others, axis=axis) if others else first


def arange(count: Value) -> Value:
    return count.like(0).op("Range", count.reshape(), 1)


def full(graph: Graph, dims: Sequence[int | Value], fill: float, dtype: DTypeLike) -> Value:
    return graph.ints(*dims).op("ConstantOfShape", dtype=dtype, value=numpy_helper.from_array(np.array([fill], dtype)))


def repeated(row: Value, count: Value) -> Value:
    return row.take(full(row.graph, [count], 0, np.int64))


def nan_to_zero(values: Value) -> Value:
    return values.where(values.is_known, 0)


def signed_log1p(values: Value) -> Value:
    return values.op("Sign") * (values.op("Abs") + 1).op("Log")


def sums_by(owners: Value, values: Value, count: int | Value, width: int | None = None) -> Value:
    """For each of `count` owners, the sum of its values, which are numbers or rows of this `width`."""
    dims = [count] if width is None else [count, width]
    places = owners if width is None else owners[:, None] + np.zeros(width)
    # Not ScatterND: ONNX Runtime runs that on several threads, which race where an index repeats.
    return full(values.graph, dims, 0, values.dtype).op("ScatterElements", places, values, reduction="add")


def counts_by(owners: Value, count: int | Value) -> Value:
    return sums_by(owners, full(owners.graph, [owners.rows], 1, np.int64), count)


def distinct(values: Value) -> Value:
    return values.op("Unique")


def interpolate(values: Value, knots: Sequence[Sequence[float]], heights: Sequence[Sequence[float]]) -> Value:
    """`np.interp` of (rows, features), with knots for each feature: the sum of the part of each rise that is passed."""
    most = max(map(len, knots)) + 1
    xs, ys = (
        np.array([[*own, *[own[-1]] * (most - len(own))] for own in lists], values.dtype) for lists in (knots, heights)
    )
    runs = np.diff(xs)
    passed = ((values[:, :, None] - xs[:, :-1]) / np.where(runs > 0, runs, 1)).clip(0, 1)
    return (passed * np.diff(ys)).sum(2).reshape(-1, len(xs)) + ys[:, 0]


def linear(rows: Value, layer: nn.Module) -> Value:
    if isinstance(layer, nn.Identity):
        return rows
    assert isinstance(layer, nn.Linear)
    product = rows @ layer.weight.T
    return product if layer.bias is None else product + layer.bias


def layer_norm(rows: Value, layer: nn.LayerNorm) -> Value:
    return rows.op("LayerNormalization", layer.weight, layer.bias, epsilon=layer.eps)
