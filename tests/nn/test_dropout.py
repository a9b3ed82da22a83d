import pytest
import torch

from sparkseq.nn.layers.dropout import Dropout


@pytest.mark.parametrize("rate", [0.01, 0.3, 0.9])
def test_it_drops_each_element_by_itself_at_its_rate_and_keeps_the_mean(rate):
    ones = torch.ones(200_001, 4)
    output = Dropout(rate)(ones)
    dropped = (output == 0).double()
    assert dropped.mean(dim=0).tolist() == pytest.approx([rate] * 4, abs=0.004)
    assert output.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert (dropped.T.corrcoef() - torch.eye(4)).abs().max() < 0.01
    assert Dropout(rate).eval()(ones).equal(ones)


@pytest.mark.parametrize("shape", [(0, 3), (1,), (3, 3)])
def test_any_shape(shape):
    assert Dropout(0.5)(torch.ones(shape)).shape == shape
