"""A trial of an exported model against `predict`, on a made-up sequence, before anyone relies on it."""

import copy
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
import pyarrow as pa

from sparkseq.columns import COLUMN_TYPES
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import SparkseqError
from sparkseq.export.columns import SIZES
from sparkseq.export.model import FORMAT, Options
from sparkseq.export.state import STATE_IN, STATE_OUT
from sparkseq.export.timeline import AS_OF, moment_columns
from sparkseq.inference.model import Model
from sparkseq.model.network import Network

_LENGTH = 12
_TOLERANCE = 1e-3
"""Of an output's size. A wrong graph is far off, and rounding must never refuse a right one."""
_POSITION = "sparkseq position"
_SOME_TIME, _MINUTE = 1_700_000_000, 60


def check(network: Network, options: Options, content: bytes) -> None:
    """Only numbers are compared, since rounding may swap two labels that tie."""
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    inputs = json.loads(session.get_modelmeta().custom_metadata_map[FORMAT.file])["inputs"]
    cells = _made_up(network.preprocessor, inputs)
    names = [own.name for own in session.get_outputs()]
    feed = {STATE_IN: np.empty(0)} if STATE_OUT in names else {}
    for name, own in cells.items():
        feed |= _feed(name, inputs[name], own)

    predicted = _predicted(network, options, inputs, cells)
    for name, found in zip(names, session.run(names, feed), strict=True):
        if name == STATE_OUT or found.dtype == object:
            continue
        expected = _numbers(predicted, name, found.shape)
        size = np.nanmax(np.abs(np.append(expected, _largest_deviation(network.preprocessor))))
        if not np.allclose(found, expected, rtol=0, atol=_TOLERANCE * size, equal_nan=True):
            raise SparkseqError(
                f"export: the ONNX model's {name} differs from predict's on a made-up sequence, so nothing was "
                "written.\nThis is a fault in sparkseq. Serve the model with sparkseq.load, and report it."
            )


def _made_up(preprocessor: Preprocessor, inputs: dict[str, Any]) -> dict[str, list[Any]]:
    """Each input's cells, with a null and an unseen value among them. Whatever may order the events rises."""
    random, spec = np.random.default_rng(0), preprocessor.spec
    length = min(_LENGTH, spec.max_length or _LENGTH)
    steps = np.cumsum(random.uniform(0.5, 1.5, length + 1))
    gap = preprocessor.history.span / length if preprocessor.history else 1
    cells = {}
    for name, described in inputs.items():
        codec, count = preprocessor.codecs.get(name), length if described["per"] == "token" else 1
        is_order = name in spec.order_by or name not in spec.inputs
        places = steps[-count:] if count == 1 and name not in spec.order_by else steps[:count]  # `as_of` comes last.
        values: list[Any]
        if isinstance(codec, Vocabulary):
            known = [codec.values[index] for index in codec.commonest_first()[:length]]
            drawn = random.choice(np.array([*known, "never seen in training"], object), (count, 2))
            values = drawn.tolist() if described["bag"] else drawn[:, 0].tolist()
        elif described["type"] == "time":
            values = (_SOME_TIME + places * max(gap / 1e6, _MINUTE)).round().tolist()
        elif is_order:
            values = (places * gap).tolist()
        else:
            assert isinstance(codec, Scale)
            values = codec.decode(random.standard_normal((count, codec.width), np.float32)).to_pylist()
        if count > 1 and not is_order:
            values[1] = None
        cells[name] = values
    return cells


def _feed(name: str, described: dict[str, Any], cells: list[Any]) -> dict[str, np.ndarray]:
    if described["type"] in ("number", "time"):
        return {name: np.array([np.full(np.shape(cells[0]), np.nan) if own is None else own for own in cells])}
    if not described["bag"]:
        return {name: np.array([described["null"] if own is None else own for own in cells], object)}
    bags = [own or [] for own in cells]
    feed = {name: np.array([value for bag in bags for value in bag], object)}
    if described["per"] == "token":
        feed[SIZES.format(name)] = np.array(list(map(len, bags)), np.int64)
    return feed


def _predicted(network: Network, options: Options, inputs: dict[str, Any], cells: dict[str, list[Any]]) -> pa.Table:
    length = max(map(len, cells.values()))
    columns = {_POSITION: pa.array(range(length))}
    for name, own in cells.items():
        columns[name] = pa.array(own * (length // len(own)))
        if inputs[name]["type"] == "time":
            columns[name] = columns[name].cast(pa.int64()).cast(pa.timestamp("s"))
    spec = network.preprocessor.spec
    as_of = columns.pop(AS_OF)[0].as_py() if spec.history and spec.as_of else None
    with _without_warnings():
        return _for_raw_events(network).predict(pa.table(columns), per=options.per, prefix=options.prefix, as_of=as_of)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """They would be of drift in the made-up sequence, which the user has never seen."""
    logger = logging.getLogger("sparkseq")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _for_raw_events(network: Network) -> Model:
    """One that takes its inputs as the graph does: as one key's events, with any text already split."""
    spec = network.preprocessor.spec
    fields = list(spec.fields)
    for index, (name, column) in enumerate(spec.inputs.items()):
        kind = COLUMN_TYPES["category" if column.type == "text" else column.type]
        plain = kind.model_validate({"per": column.per, "table": column.table})
        fields[index] = replace(spec.stored[name], column=plain)
    order_by = moment_columns(network.preprocessor) if spec.history else [_POSITION]
    twin = copy.copy(network)
    twin.preprocessor = network.preprocessor.with_spec(replace(spec, fields=fields, group_by=[], order_by=order_by))
    return Model(twin)


def _numbers(predicted: pa.Table, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A column in the form of the graph's output."""
    if name in predicted.column_names:
        return np.array(predicted[name].to_pylist()[-shape[0] :], np.float64)
    column, _, field = name.rpartition(".")
    lists = predicted[column].to_pylist()[-shape[0] :]
    return np.array([[own[field] for own in listed] + [np.nan] * (shape[1] - len(listed)) for listed in lists])


def _largest_deviation(preprocessor: Preprocessor) -> float:
    """Or 1. A target's rounding errors go by its spread, even where a prediction is near 0."""
    codecs = (preprocessor.codecs[name] for name in preprocessor.spec.targets)
    return max([1.0, *(max(codec.deviation) for codec in codecs if isinstance(codec, Scale))])
