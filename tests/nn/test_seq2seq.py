import itertools

import pytest
import torch
from torch.testing import assert_close

from sparkseq import nn

START, STOP, VOCABULARY = 3, 0, 3
SOURCES = [torch.randn(length, 2, generator=torch.Generator().manual_seed(length)) for length in (4, 0, 1, 6, 3, 2)]


def translator(seed=0, attention=True):
    torch.manual_seed(seed)
    encoder = nn.RNNEncoder("gru", hidden_size=5, bidirectional=True)
    decoder = nn.RNNDecoder("lstm", hidden_size=6, layers=2, embedding=torch.nn.Embedding(VOCABULARY + 1, 4))
    model = nn.Seq2seq(encoder, decoder, bridge=nn.Bridge("dense"), generator=nn.Linear(), attention=attention)
    model.initialize(SOURCES[:1], torch.tensor([[START]]), torch.zeros(1, 1, VOCABULARY))
    for weight in model.parameters():
        weight.data *= 8 * (weight.dim() > 1)  # So that its choices depend on what came before.
    return model.eval()


def log_probabilities(model, source, tokens):
    """By teacher forcing, with no decoding code."""
    return model([source], [torch.tensor([START, *tokens])])[0][0].log_softmax(dim=1)


def score(model, source, tokens):
    return float(log_probabilities(model, source, tokens)[range(len(tokens)), tokens].sum().detach())


@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_batched_greedy_decoding_equals_rerunning_each_prefix_and_a_beam_of_one(seed, attention):
    model = translator(seed, attention)
    decoded, beam = (model.decode(SOURCES, START, stop=STOP, max_length=6, beam_width=width) for width in (None, 1))
    for source, found, found_score in zip(SOURCES, decoded.sequences.to_list(), decoded.scores, strict=True):
        tokens = []
        while len(tokens) < 6 and STOP not in tokens:
            tokens.append(int(log_probabilities(model, source, tokens)[-1].argmax()))
        assert found.tolist() == [token for token in tokens if token != STOP]
        assert found_score == pytest.approx(score(model, source, tokens), abs=1e-4)
    assert_close((beam.sequences.to_list(), beam.scores), (decoded.sequences.to_list(), decoded.scores))


@pytest.mark.parametrize("stop", [STOP, None])
def test_a_wide_beam_equals_exhaustive_search(stop):
    whole = map(list, itertools.product(range(VOCABULARY), repeat=3))
    candidates = {tuple(tokens[: tokens.index(stop) + 1] if stop in tokens else tokens) for tokens in whole}
    beats_greedy = False
    for model in map(translator, range(3)):
        decoded = model.decode(SOURCES, START, stop=stop, max_length=3, beam_width=27)
        for source, found, found_score in zip(SOURCES, decoded.sequences.to_list(), decoded.scores, strict=True):
            best_score, best = max((score(model, source, tokens), tokens) for tokens in candidates)
            assert (found.tolist(), found_score) == (
                [t for t in best if t != stop],
                pytest.approx(best_score, abs=1e-4),
            )
        beats_greedy |= bool(
            (decoded.scores > model.decode(SOURCES, START, stop=stop, max_length=3).scores + 1e-3).any()
        )
    assert beats_greedy


def test_decoding_takes_one_step_for_each_token():
    model, rows = translator(), []
    model.decoder.embedding.register_forward_hook(lambda _, inputs, output: rows.append(inputs[0].numel()))
    model.decode(SOURCES, START, max_length=20, beam_width=2)
    assert rows == [2 * len(SOURCES)] * 20


@pytest.mark.parametrize(("cell", "token"), [("lstm", (2,)), ("convlstm", (2, 3, 3))])
def test_continuous_outputs_are_fed_back_until_the_stop_sign(cell, token):
    halves = nn.RNNEncoder(cell, input_size=2, hidden_size=3), nn.RNNDecoder(cell, input_size=2, hidden_size=2)
    model, source, start = (
        nn.Seq2seq(*halves, bridge=nn.Bridge("dense_tanh")),
        torch.randn(2, 4, *token),
        torch.ones(token),
    )
    outputs = model.decode(source, start, max_length=5).sequences.values
    assert_close(outputs, model(source, torch.cat([start.expand(2, 1, *token), outputs[:, :-1]], dim=1))[0])
    assert model.decode(source, start, max_length=5, stop=outputs[1, 2]).sequences.lengths.tolist() == [5, 2]


def test_the_decoders_layers_start_from_the_encoders_and_gradients_come_back_through_them():
    encoder, decoder = (kind("lstm", input_size=2, hidden_size=3, layers=2) for kind in (nn.RNNEncoder, nn.RNNDecoder))
    source, target = torch.randn(2, 4, 2, requires_grad=True), torch.randn(2, 3, 2)
    output, state = nn.Seq2seq(encoder, decoder)(source, target)
    assert_close((output, state), decoder(target, encoder(source)[1]))
    assert torch.autograd.grad(output.sum(), source)[0].all()


def test_a_bridge_may_be_the_users_module():
    bridge = nn.Bridge(torch.nn.Linear(6, 4))
    bridge.connect(((3, 3),), (1, 3))
    h, c = torch.randn(2, 3), torch.randn(2, 3)
    assert_close(bridge(((h, c),)), bridge.kind(torch.cat([h, c], dim=1)).split([1, 3], dim=1))


@pytest.mark.parametrize(
    ("bridge", "message"),
    [
        (None, r"sizes \(5,\), and the encoder gives \(3,\)"),
        (nn.Bridge(torch.nn.Linear(3, 4)), r"3 features to 5, got \(4,\)"),
    ],
)
def test_a_size_mismatch_names_both_sizes_when_the_model_is_built(bridge, message):
    with pytest.raises(ValueError, match=message):
        nn.Seq2seq(nn.RNNEncoder("gru", hidden_size=3), nn.RNNDecoder("gru", hidden_size=5), bridge=bridge)


def test_it_learns_to_reverse_sequences():
    halves = [
        kind("gru", hidden_size=32, embedding=torch.nn.Embedding(7, 16)) for kind in (nn.RNNEncoder, nn.RNNDecoder)
    ]
    model = nn.Seq2seq(*halves, generator=nn.Linear(32, 7), attention=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 150)  # Or the end would turn on rounding.

    def sample():
        return [torch.randint(2, 7, (int(length),)) for length in torch.randint(1, 5, (48,))]

    for _ in range(150):
        sources = sample()
        logits, _ = model(sources, [torch.cat([torch.tensor([1]), row.flip(0)]) for row in sources])
        wanted = [torch.cat([row.flip(0), torch.tensor([0])]) for row in sources]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(wanted)).backward()
        optimizer.step()
        schedule.step()
    sources = sample()
    decoded = model.eval().decode(sources, 1, stop=0, max_length=8, beam_width=3).sequences.to_list()
    assert sum(found.equal(row.flip(0)) for found, row in zip(decoded, sources, strict=True)) >= 43
