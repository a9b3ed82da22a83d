import pytest
import torch
from torch.nn.utils import rnn

from sparkseq.nn import Padded, Ragged
from sparkseq.nn.layers.pooling import POOLINGS
from sparkseq.nn.layouts import as_padded

ROWS = [torch.randn(length, 2, 3, generator=torch.Generator().manual_seed(length)) for length in (2, 5, 1)]
RAGGED = Ragged(torch.cat(ROWS), [2, 5, 1])


def test_padding_equals_torchs_and_converts_back():
    padded = RAGGED.to_padded(total_length=7, padding_value=-1)
    expected = rnn.pad_sequence([*ROWS, torch.zeros(7, 2, 3)], batch_first=True, padding_value=-1)[:3]
    assert torch.equal(padded.values, expected)
    assert torch.equal(padded.to_ragged().values, RAGGED.values)


def test_rows_reverse_within_their_own_length():
    rows = RAGGED.to_padded(total_length=6).reversed().to_ragged().to_list()
    torch.testing.assert_close(rows, [row.flip(0) for row in ROWS])


def test_an_unsorted_packed_batch_unpacks_in_its_first_order_and_packs_again():
    packed = rnn.pack_sequence(ROWS, enforce_sorted=False)
    padded, restore = as_padded(packed, "test")
    assert torch.equal(padded.values, RAGGED.to_padded().values)
    torch.testing.assert_close(tuple(restore(padded)), tuple(packed))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RAGGED.to_padded(total_length=4), "total_length is 4, below the longest sequence of 5"),
        (lambda: Padded(torch.zeros(1, 3), [4]), "length of 4 is beyond the time axis of 3"),
        (lambda: Padded(torch.zeros(2, 3), [1]), r"expected values of shape \(1, total_length"),
        (lambda: Padded(torch.zeros(1, 3), [-1]), "non-negative"),
        (lambda: Ragged(torch.zeros(3), [1, 1]), "the sum of the lengths"),
    ],
)
def test_inconsistent_batches_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("name", "bidirectional", "alone"),
    [
        ("mean", False, lambda row: row.mean(0)),
        ("max", False, lambda row: row.amax(0)),
        ("last", False, lambda row: row[-1]),
        ("last", True, lambda row: torch.cat([row[-1, :3], row[0, 3:]])),
    ],
)
def test_pooling_ignores_padding(name, bidirectional, alone):
    flat = Ragged(RAGGED.values.flatten(1), RAGGED.lengths)
    pooled = POOLINGS[name].pool(flat.to_padded(9, padding_value=float("nan")), bidirectional)
    torch.testing.assert_close(pooled, torch.stack([alone(row) for row in flat.to_list()]))
