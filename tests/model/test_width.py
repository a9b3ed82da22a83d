"""The work for a model grows no faster than its number of inputs."""

import cProfile
import pstats

import pyarrow as pa

from sparkseq.dataset.batch import Batch
from sparkseq.model.store import load_network, save_network
from sparkseq.storage import Folder
from tests import support


def wide(width):
    columns = {f"x{n}": [["a", "b"], ["b"]] for n in range(width)}
    table = pa.table(columns | {"label": ["no", "yes"]})
    return table, support.untrained(table, support.config(dict.fromkeys(columns, "category")))


def test_loading_and_scoring_make_a_fixed_number_of_calls_for_each_input(tmp_path):
    def calls(width):
        table, network = wide(width)
        save_network(network, Folder.at(tmp_path))
        batch = support.batch_of(table, network.preprocessor)
        with cProfile.Profile() as profile:
            network = load_network(Folder.at(tmp_path))
            network.predict(Batch.empty(network.preprocessor, 1), "sequence")
            network.metrics(network.metric_sums(batch))
        return pstats.Stats(profile).total_calls

    _, few, more, most = map(calls, (1, 20, 100, 180))
    assert most - more < 1.02 * (more - few)


def test_a_batch_lists_its_columns_once():
    class Counted:
        listings = 0

        def __getitem__(self, name):
            return encoded[name]

        def __getattr__(self, name):
            self.listings += 1
            return getattr(encoded, name)

    table, network = wide(20)
    (examples,) = support.examples_of(table, network.preprocessor.spec)
    encoded, counted = network.preprocessor.encode(examples), Counted()
    assert len(Batch.of(counted, network.preprocessor, 2).columns) == 21
    assert counted.listings <= 2
