"""A key of `model` or `task` is honoured, refused, or said to have no effect."""

import pytest

from sparkseq import InputError, Model, load, nn
from sparkseq.config.unused_keys import unused_keys
from sparkseq.model.store import save_network
from sparkseq.storage import Folder
from tests import support

TOKENS = {"type": "seq2seq", "target": "tags"}
TREE = {"encoder": {"type": "rnn_encoder.v1", "cell": "gru", "hidden_size": 6, "layers": 2}}


def test_beside_a_tree_the_named_keys_describe_the_decoder(tmp_path):
    keys = {"cell": "gru", "hidden": 6, "layers": 2, "cell_options": {"reset_after": False}, "input_dropout": 0.2}
    keys |= {"penalties": {"recurrent": {"l2": 1}}}
    table = support.sentences(5)
    network = support.untrained(table, support.config(task=TOKENS | {"bridge": "identity"}, model=TREE | keys))
    layers = network.head.decoder.layers
    found = [(type(own.cell), own.cell.hidden_size, own.cell.reset_after, own.input_dropout) for own in layers]
    assert found == [(nn.GRUCell, 6, False, 0.2)] * 2
    assert network.penalty() > 0 == network.encoder.penalty()
    save_network(network, Folder.at(tmp_path))
    assert load(tmp_path).predict(table) == Model(network).predict(table)


@pytest.mark.parametrize("key", ["bidirectional", "batch_norm"])
def test_what_no_decoder_has_is_refused_beside_a_tree(key):
    with pytest.raises(InputError, match=f"^model: {key} and encoder both describe"):
        support.config(task=TOKENS, model=TREE | {key: True})


@pytest.mark.parametrize(
    ("sections", "keys"),
    [
        ({"model": {"memory": 50}, "task": {"type": "next", "target": "words", "top_k": 3}}, []),
        ({"model": {"memory": 50, "cell": "rnn"}}, ["model.memory"]),
        ({"model": {"memory": 50}, "train": {"warm_start": "/unused"}}, ["model.memory"]),
        (
            {"inputs": {"sizes": "number"}, "task": {"type": "next", "target": "sizes", "top_k": 3}},
            ["model.embedding", "task.top_k"],
        ),
        ({"task": {"type": "classify", "target": "label", "reduce": "last"}}, ["task.reduce"]),
        ({"task": TOKENS | {"target": {"column": "text", "type": "text", "per": "sequence"}}}, ["task.target.per"]),
    ],
)
def test_a_key_with_no_effect_is_named(sections, keys):
    job = support.config(**sections)
    said = unused_keys(job, support.preprocessor_of(support.sentences(), job))
    assert [sentence.split()[0] for sentence in said] == keys
