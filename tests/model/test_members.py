"""What keeps a model with summaries from learning its labels by heart."""

import numpy as np
import pytest
import torch

from sparkseq.columns.vocabulary import FIRST_ID, Vocabulary
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.history.ranks import Ranks
from sparkseq.model.inputs import Embedded
from sparkseq.model.members import PARTS, Members


def members_of(**keys):
    ranks = [Ranks.fit(np.arange(9, dtype=np.float32))] * 5
    return Members(ranks, 2, 3, ModelConfig(members=4, dropout=0, **keys))


def test_only_the_commonest_values_train_their_embeddings():
    layer = Embedded(Vocabulary(values=list("abcd"), counts=[1, 9, 2, 7]), 8, dropout=0, most_learned=2)
    layer(torch.arange(FIRST_ID, FIRST_ID + 4)[None]).sum().backward()
    assert layer.weight.grad[FIRST_ID:].any(dim=1).tolist() == [False, True, False, True]
    assert layer.weight[FIRST_ID:].any(dim=1).tolist() == [False, True, False, True]


def test_half_of_the_members_read_the_encoder_and_the_share_weighs_them():
    members, given = members_of(), (torch.randn(6, 5, PARTS), torch.randn(6, 2))
    pooled = torch.randn(6, 3)
    each = members(*given, pooled)
    assert (each != members(*given, -pooled)).flatten(1).any(dim=1).tolist() == [True, True, False, False]
    members.encoder_share.fill_(0.25)
    torch.testing.assert_close(members.eval()(*given, pooled)[0], each[:2].sum(0) / 8 + each[2:].sum(0) * 3 / 8)


def test_the_penalty_is_each_members_norm_on_each_feature():
    members = members_of(sparsity=0.1)
    ranked, embedded = (own.detach().numpy() for own in (members.ranked, members.embedded))
    norms = np.linalg.norm(ranked, axis=(1, 3)).sum() + np.linalg.norm(embedded, axis=2).sum()
    assert members.penalty().item() == pytest.approx(0.1 * norms / 4, rel=0.01)


@pytest.mark.parametrize(("rows", "expected"), [(20, 0.5), (20_000, 0.0)])
def test_the_share_leaves_a_half_only_on_enough_validation_rows(rows, expected):
    members = members_of()
    members.choose_encoder_share(lambda: {"loss": 0.3 + 0.01 * float(members.encoder_share), "sequences": rows})
    assert members.encoder_share == expected
