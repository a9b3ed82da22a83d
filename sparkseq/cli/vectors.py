"""`sparkseq vectors`."""

import pyarrow as pa
import pyarrow.parquet as pq

from sparkseq.errors import InputError
from sparkseq.inference.items import item_vectors
from sparkseq.model.store import load_network, model_folder
from sparkseq.model.user_modules import import_modules
from sparkseq.storage import Folder


def write_vectors(model: str, modules: list[str], target: str | None, output: str) -> int:
    """Returns how many there are."""
    file = Folder.at(output)
    if not file.name.lower().endswith(".parquet"):
        raise InputError(f"OUTPUT: the vectors are written as one Parquet file.\nEnd {file} in .parquet.")
    if file.has():
        raise InputError(f"OUTPUT: {file} exists.\nChoose another name, or delete it.")
    import_modules(modules)
    table = item_vectors(load_network(model_folder(model)), target)
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    file.parent.write(file.name, sink.getvalue())
    return len(table)
