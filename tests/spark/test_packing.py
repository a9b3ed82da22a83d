"""Batches come back from their cells as they were, however Spark groups the cells."""

import numpy as np
import pyarrow as pa
import pytest

from sparkseq.spark import packing
from tests import support


def packed(table, batch_rows, most_rows):
    cells = pa.Table.from_batches(packing.pack(most_rows, table.to_batches(batch_rows)), packing.CELLS)
    return cells.combine_chunks()


@pytest.mark.parametrize("cells_at_once", [1, 3, 10_000])
@pytest.mark.parametrize("table", [support.clicks(300), support.sentences(300), support.clicks()[:0]])
def test_the_rows_come_back_in_order_and_with_their_types(table, cells_at_once):
    batches = packing.unpack(packed(table, 70, 200).to_batches(cells_at_once))
    assert pa.Table.from_batches(batches, table.schema) == table


@pytest.mark.parametrize(("most_rows", "sizes"), [(0, [10, 10, 10, 5]), (25, [20, 15]), (100, [35])])
def test_small_batches_are_joined_up_to_a_number_of_rows(most_rows, sizes):
    cells = packed(pa.table({"n": range(35)}), 10, most_rows)
    assert [len(batch) for batch in packing.unpack(cells.to_batches())] == sizes


def test_large_rows_are_not_joined_and_their_cells_stay_small():
    cells = packed(pa.table({"frame": [np.zeros(400_000)] * 3}), 1, 100)
    assert [len(batch) for batch in packing.unpack(cells.to_batches())] == [1, 1, 1]
    assert max(batch.nbytes for batch in cells.to_batches(1)) < 4_096
