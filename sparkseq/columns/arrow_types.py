"""Arrow has more types than sparkseq and Spark. Each of the others is read as the nearest that they have."""

import uuid

import pyarrow as pa

from sparkseq.columns import arrays, clock


def plain(values: pa.Array) -> pa.Array:
    """Raises an Arrow error for a type that has no such neighbour."""
    dtype = values.type
    if pa.types.is_dictionary(dtype):
        return plain(values.dictionary).take(values.indices)
    if dtype == pa.uuid():
        return pa.array([own and str(uuid.UUID(bytes=own)) for own in values.storage.to_pylist()], pa.large_string())
    if isinstance(dtype, pa.BaseExtensionType):
        return plain(values.storage)
    if pa.types.is_time(dtype):
        return clock.as_text(values)
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype) or pa.types.is_fixed_size_list(dtype):
        return arrays.nest(plain(values.flatten()), arrays.lengths_of(values), arrays.missing(values))
    if pa.types.is_struct(dtype) and len(dtype):
        return pa.StructArray.from_arrays(list(map(plain, values.flatten())), dtype.names, mask=values.is_null())
    if pa.types.is_union(dtype) or pa.types.is_run_end_encoded(dtype) or pa.types.is_interval(dtype):
        raise pa.ArrowNotImplementedError(f"no column type takes {dtype}")
    if pa.types.is_float16(dtype):
        return values.cast(pa.float32())
    if pa.types.is_fixed_size_binary(dtype) or pa.types.is_binary_view(dtype):
        return values.cast(pa.binary())
    return arrays.widened(values)
