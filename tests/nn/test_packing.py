import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import rnn
from torch.testing import assert_close

from sparkseq import nn


@given(
    st.lists(st.integers(1, 6), min_size=1, max_size=5),
    st.sampled_from([(), (2,), (2, 3)]),
    st.booleans(),
    st.booleans(),
)
def test_padding_and_packing_equal_torchs(lengths, token, batch_first, is_sorted):
    lengths = sorted(lengths, reverse=True) if is_sorted else lengths
    rows, total = [torch.randn(length, *token) for length in lengths], max(lengths) + 2
    theirs = rnn.pack_sequence(rows, enforce_sorted=is_sorted)
    expected = rnn.pad_packed_sequence(theirs, batch_first, -1.0, total)

    assert_close(nn.pad_sequence(rows, batch_first), rnn.pad_sequence(rows, batch_first))
    assert_close(nn.pad_sequence(rows, batch_first, -1.0, total), expected[0])
    assert_close(nn.pad_packed_sequence(theirs, batch_first, -1.0, total), expected)
    for ours in (
        nn.pack_sequence(rows, is_sorted),
        nn.pack_padded_sequence(expected[0], lengths, batch_first, is_sorted),
    ):
        assert_close(rnn.pad_packed_sequence(ours, batch_first, -1.0, total), expected)
        assert (ours.batch_sizes.tolist(), ours.sorted_indices is None) == (theirs.batch_sizes.tolist(), is_sorted)


ROWS = [torch.ones(2), torch.ones(5)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.pad_sequence(ROWS, total_length=4), "total_length is 4, below the longest sequence of 5"),
        (lambda: nn.pad_packed_sequence(nn.pack_sequence(ROWS, False), total_length=3), "is 3, below .* of 5"),
        (lambda: nn.pack_padded_sequence(torch.ones(3, 2), [4, 1]), "length of 4 is beyond the time axis of 3"),
        (lambda: nn.pack_sequence(ROWS), "enforce_sorted=False"),
        (lambda: nn.pack_sequence([torch.ones(2), torch.ones(0)]), "lengths of at least 1"),
    ],
)
def test_what_does_not_fit_is_refused_with_both_numbers(call, message):
    with pytest.raises(ValueError, match=message):
        call()
