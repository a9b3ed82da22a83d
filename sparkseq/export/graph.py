"""An ONNX graph, written as array code: each operation on a `Value` adds a node."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from sparkseq.errors import InputError, quoted
from sparkseq.examples.rows import RESERVED

ML = "ai.onnx.ml"
_OPSETS = {"": 17, ML: 2}
_IR_VERSION = 8
_END = np.iinfo(np.int64).max
_MOST_BYTES = 2**31 - 2**26
"""Protocol Buffers' limit, less some room for the labels and the metadata."""

Operand = Any
"""A `Value`, or a number, an array or a tensor, which becomes a constant."""
Dims = Sequence[int | str]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that the graph computes. Its methods are NumPy's, but a reduction keeps its axis."""

    graph: "Graph"
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # So that `array + value` comes here, and does not go element by element.

    def op(self, kind: str, *operands: Operand, dtype: DTypeLike | None = None, **attributes: Any) -> "Value":
        """Constants among the operands take this value's type. So does the result, unless it has a `dtype`."""
        inputs = [self, *(self.graph.constant(own, self.dtype) for own in operands)]
        return self.graph.node(kind, inputs, [dtype or self.dtype], **attributes)[0]

    def like(self, constant: Operand) -> "Value":
        return self.graph.constant(constant, self.dtype)

    def __add__(self, other: Operand) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Operand) -> "Value":
        return self.op("MatMul", other)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __lt__(self, other: Operand) -> "Value":
        return self.op("Less", other, dtype=bool)

    def __gt__(self, other: Operand) -> "Value":
        return self.op("Greater", other, dtype=bool)

    def __ge__(self, other: Operand) -> "Value":
        return self.op("GreaterOrEqual", other, dtype=bool)

    def __and__(self, other: Operand) -> "Value":
        return self.op("And", other)

    def __or__(self, other: Operand) -> "Value":
        return self.op("Or", other)

    def __invert__(self) -> "Value":
        return self.op("Not")

    def __getitem__(self, index: slice | tuple[slice | None, ...] | None) -> "Value":
        """By slices, whose bounds may be values of shape (1,), and by `None` for a new axis."""
        parts = index if isinstance(index, tuple) else (index,)
        result, ints = self, self.graph.ints
        for axis, part in enumerate(parts):
            if part is None:
                result = result.op("Unsqueeze", ints(axis))
            elif part != slice(None):
                stop = _END if part.stop is None else part.stop
                result = result.op("Slice", ints(part.start or 0), ints(stop), ints(axis))
        return result

    def equals(self, other: Operand) -> "Value":
        return self.op("Equal", other, dtype=bool)

    @property
    def is_known(self) -> "Value":
        """False at NaN."""
        return self.equals(self)

    @property
    def rows(self) -> "Value":
        """The size of its first axis, with the shape (1,)."""
        return self.op("Shape", dtype=np.int64, end=1)

    def to(self, dtype: DTypeLike) -> "Value":
        if self.dtype == dtype:
            return self
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def where(self, condition: "Value", otherwise: Operand) -> "Value":
        return self.graph.node("Where", [condition, self, self.like(otherwise)], [self.dtype])[0]

    def clip(self, low: Operand = None, high: Operand = None) -> "Value":
        """What it makes of NaN depends on the runtime's version."""
        raised = self if low is None else self.op("Max", low)
        return raised if high is None else raised.op("Min", high)

    def reshape(self, *dims: int) -> "Value":
        return self.op("Reshape", self.graph.ints(*dims))

    def take(self, indices: Operand, axis: int = 0) -> "Value":
        return self.op("Gather", self.graph.constant(indices, np.int64), axis=axis)

    def take_along(self, indices: "Value", axis: int = 0) -> "Value":
        return self.op("GatherElements", indices, axis=axis)

    def filter(self, mask: "Value") -> "Value":
        return self.op("Compress", mask, axis=0)

    def sum(self, axis: int = 0) -> "Value":
        return self.op("ReduceSum", self.graph.ints(axis))

    def max(self, axis: int = 0) -> "Value":
        return self.op("ReduceMax", axes=[axis])

    def min(self, axis: int = 0) -> "Value":
        return self.op("ReduceMin", axes=[axis])

    def argmax(self, axis: int = 0, last: bool = False) -> "Value":
        return self.op("ArgMax", dtype=np.int64, axis=axis, select_last_index=int(last))

    def cumsum(self) -> "Value":
        return self.op("CumSum", self.graph.constant(0, np.int64))

    def unless(self, is_wrong: "Value", message: str) -> "Value":
        """Itself, or a failure if any of `is_wrong` is true.

        ONNX has no assertion. But an index out of bounds stops a run, with an error that gives the node's name.
        """
        assert self.dtype != object  # Of a row of strings, ONNX Runtime's Gather copies only the first.
        flags = self.graph.ints(0).op("Concat", is_wrong.to(np.int64).reshape(-1), axis=0)
        index = flags.op("ReduceMax", keepdims=0)
        return self[None].op("Gather", index, name=message)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._numbers = count()

    def variable(self, dtype: DTypeLike) -> Value:
        """A value that no node computes yet."""
        return Value(self, f"{RESERVED}{next(self._numbers)}", np.dtype(dtype))

    def constant(self, given: Operand, dtype: DTypeLike) -> Value:
        """A `Value` is returned as it is."""
        if isinstance(given, Value):
            return given
        value = self.variable(dtype)
        self._constants[value.name] = np.asarray(given.detach() if isinstance(given, torch.Tensor) else given, dtype)
        return value

    def ints(self, *numbers: int | Value) -> Value:
        """A vector, such as a shape. A value among the numbers has the shape (1,)."""
        if not any(isinstance(number, Value) for number in numbers):
            return self.constant(numbers, np.int64)
        first, *others = (number if isinstance(number, Value) else self.ints(number) for number in numbers)
        return first.op("Concat", *others, axis=0) if others else first

    def node(
        self, kind: str, inputs: Sequence[Value | None], outputs: Sequence[Value | DTypeLike], **attributes: Any
    ) -> list[Value]:
        """An input that is None is left out. Each output is a `variable`, or the type of a new one."""
        results = [own if isinstance(own, Value) else self.variable(own) for own in outputs]
        names = [own.name if own else "" for own in inputs]
        attributes.setdefault("name", results[0].name)  # Older runtimes fail when they fuse nodes that have none.
        self._nodes.append(helper.make_node(kind, names, [own.name for own in results], **attributes))
        return results

    @contextmanager
    def at_the_start(self) -> Iterator[None]:
        """The nodes that are added meanwhile come before all the others."""
        later, self._nodes = self._nodes, []
        yield
        self._nodes += later

    def input(self, name: str, dtype: DTypeLike, dims: Dims) -> Value:
        self._inputs.append(self._declared(name, dtype, dims, "Train with that column under another name."))
        return Value(self, name, np.dtype(dtype))

    def output(self, name: str, value: Value, dims: Dims) -> None:
        self._outputs.append(self._declared(name, value.dtype, dims, "Give the outputs a prefix: --prefix new_."))
        self.node("Identity", [value], [Value(self, name, value.dtype)])

    def _declared(self, name: str, dtype: DTypeLike, dims: Dims, hint: str) -> onnx.ValueInfoProto:
        if any(own.name == name for own in (*self._inputs, *self._outputs)):
            raise InputError(f"export: the file would have two inputs or outputs named {quoted(name)}.\n{hint}")
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims)

    def model(self) -> onnx.ModelProto:
        """With only what its outputs need."""
        needed, nodes = {own.name for own in self._outputs}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        arrays = {name: own for name, own in self._constants.items() if name in needed}
        size = sum(own.nbytes for own in arrays.values()) + sum(node.ByteSize() for node in nodes)
        if size > _MOST_BYTES:
            raise InputError(
                f"export: the model takes {size / 2**30:.1f} GB, and one ONNX file holds 2.\n"
                "Train it with a lower model.embedding, or a lower max_vocab for its largest input."
            )
        constants = [numpy_helper.from_array(own, name) for name, own in arrays.items()]
        graph = helper.make_graph(nodes[::-1], "sparkseq", self._inputs, self._outputs, constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
