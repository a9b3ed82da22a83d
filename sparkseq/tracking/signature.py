"""A model's signature, in the JSON that MLflow's MLmodel file holds.

The inputs have names, and the type `any`. Under a narrower one MLflow would refuse much that a model reads: integers
for a `double`, a pandas category for a `string`, a time with a zone, a gap in a `long`. The model checks the types.
"""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.errors import InputError
from sparkseq.examples.names import starts
from sparkseq.inference.request import Request
from sparkseq.inference.series_scorer import scorer_for
from sparkseq.model.network import Network
from sparkseq.tracking.pyfunc import moment_column, placing_columns

_FLAGS = ("embeddings", "explain", "evidence", "summaries", "queries")
_PARAMS: list[dict[str, Any]] = [
    {"name": "as_of", "type": "string", "default": ""},
    {"name": "per", "type": "string", "default": ""},
    {"name": "steps", "type": "long", "default": 0},
    {"name": "allowed", "type": "string", "default": [], "shape": [-1]},
    *({"name": flag, "type": "boolean", "default": False} for flag in _FLAGS),
]
"""The arguments of `Model.predict`. Every model has them all: MLflow would ignore one that it does not know."""
_SCALARS: dict[str, Callable[[pa.DataType], bool]] = {
    "boolean": pa.types.is_boolean,
    "integer": pa.types.is_int32,
    "long": pa.types.is_integer,
    "float": pa.types.is_float32,
    "double": pa.types.is_floating,
    "string": lambda dtype: arrays.is_text(arrays.widen(dtype)),
    "datetime": arrays.is_time,
}
_ANY = {"type": "any"}


def signature_of(network: Network) -> dict[str, str]:
    spec = network.preprocessor.spec
    names = spec.with_label_table(False).names(with_targets=False)

    # `device.os` may be a column, or a field of the column `device`.
    is_required = {start: "." not in name for name in names for start in starts(name)}
    if moment := moment_column(spec):
        is_required[moment] = False

    prefix = ""
    try:
        outputs = _outputs(network, names, prefix)
    except InputError:  # An input has the name of a prediction.
        prefix = "predicted_"
        outputs = _outputs(network, names, prefix)
    return {
        "inputs": json.dumps([{"name": name, "required": required} | _ANY for name, required in is_required.items()]),
        "outputs": json.dumps(outputs),
        "params": json.dumps([*_PARAMS, {"name": "prefix", "type": "string", "default": prefix}]),
    }


def _outputs(network: Network, names: list[str], prefix: str) -> list[dict[str, Any]]:
    scorer = scorer_for(network, Request(prefix))
    kept = [names[position] for position in scorer.kept(names)]
    types = {name: _ANY for name in kept if name in placing_columns(scorer.spec)}
    types |= {field.name: _type(field.type) for field in scorer.added(names)}
    return [{"name": name, "required": True} | own for name, own in types.items()]


def _type(dtype: pa.DataType) -> dict[str, Any]:
    if arrays.is_list(dtype):
        return {"type": "array", "items": _type(dtype.value_type)}
    if pa.types.is_struct(dtype):
        return {"type": "object", "properties": {field.name: _type(field.type) for field in dtype}}
    return next(({"type": name} for name, fits in _SCALARS.items() if fits(dtype)), _ANY)
