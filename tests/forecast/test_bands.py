"""The calibration of a band."""

from types import SimpleNamespace

import pytest
import torch

from sparkseq.tasks.forecast import bands

LEVELS = torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64)


def factor(truth, quantiles, is_never_negative=False):
    windows = SimpleNamespace(truth=truth, past=torch.zeros(len(truth), 1), has_past=torch.ones(len(truth), dtype=bool))
    layout = SimpleNamespace(is_never_negative=is_never_negative, is_count=False)
    sums = bands.miss_sums(torch.tensor(quantiles).double().expand(*truth.shape, 3), LEVELS, 1, windows, layout)
    return bands.fit_factor(sums | {"forecasts": torch.tensor(len(truth)), "series": torch.tensor(len(truth) // 100)})


def test_a_band_of_the_wrong_width_is_mended_and_a_right_one_is_left():
    truth = torch.randn(20_000, 5).double()
    assert factor(truth, [-0.64, 0, 0.64]) == pytest.approx(2, rel=0.03)
    assert factor(truth, [-1.28, 0, 1.28]) == 1
    assert factor(truth[:3], [-1.0, 0, 1.0]) == 1


def test_values_at_the_floor_do_not_narrow_the_upper_quantile():
    assert factor(torch.randn(20_000, 5).double().clamp(min=0), [-1.28, 0, 1.28], is_never_negative=True) == 1
