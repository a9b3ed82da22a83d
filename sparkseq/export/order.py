"""The order of events. A graph reads them as they are given, and fails where it can tell that they are not sorted."""

import numpy as np

from sparkseq.columns.time import Time
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.export.graph import Value
from sparkseq.export.state import State


def gives_the_order(preprocessor: Preprocessor, name: str) -> bool:
    """Whether the graph gets the values of this `order_by` column with an input, as numbers that sort alike."""
    spec = preprocessor.spec
    column = spec.inputs.get(name)
    if column is None or not spec.is_aligned(name):
        return False
    if isinstance(column, Time):
        return column.clock is None or spec.order_by[:2] == [name, column.clock]
    return column.type == "number" and not preprocessor.codecs[name].shape


def check_order(name: str, times: Value, state: State, then: Value) -> Value:
    """`then`, or a failure. `times` are the first `order_by` column's."""
    then = then.unless(~times.is_known, f"{name}: an event has no value, and so no place. Leave it out")
    is_early = times < state.before_each(times, [[np.nan]])
    return then.unless(is_early, f"{name}: an event is earlier than one before it, in this call or in the state")
