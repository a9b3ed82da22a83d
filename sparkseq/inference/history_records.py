"""One model's packing of a history: its running totals, its latest moments and its key's constant inputs."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.numpy

from sparkseq.columns import arrays
from sparkseq.columns.scale import Scale
from sparkseq.dataset.history import totals
from sparkseq.dataset.history.histories import Histories
from sparkseq.dataset.history.moments import Moments
from sparkseq.inference.state_table import digest_of, unreadable
from sparkseq.model.network import Network

_VERSION = (2).to_bytes(2, "little")
_OF_MOMENTS = ("times", "gaps", "events", "sums", "counts")

Record = dict[str, np.ndarray]


class Past(NamedTuple):
    histories: Histories
    constants: list[list[Any] | None]
    """For each that has an event, the encoded values of the inputs that its events all share."""


class HistoryRecords:
    def __init__(self, network: Network) -> None:
        self.preprocessor = preprocessor = network.preprocessor
        own = [field for field in preprocessor.spec.fields if field.name not in preprocessor.spec.label_inputs]
        self.spec = replace(preprocessor.spec, fields=own, label_table=False)
        """Of the events alone."""
        assert preprocessor.history
        self.layout = preprocessor.history
        self.model = digest_of(network)
        self._header = _VERSION + self.model
        codecs = (preprocessor.codecs[name] for name in filter(self.spec.is_aligned, self.spec.inputs))
        numbers = np.empty((0, sum(codec.width for codec in codecs if isinstance(codec, Scale))))
        bags = [pa.array([], pa.large_list(pa.int32()))] * len(self.layout.values)
        moments = Moments(np.empty(0), np.empty(0), np.empty(0), numbers, numbers, bags)
        self._blank = _record(totals.blank(self.layout, 1), moments, None)

    def packed(self, histories: Histories, constants: list[list[Any]]) -> Iterator[bytes]:
        """`constants` has, for each such input, every history's value."""
        for index, start in enumerate(arrays.starts_of(histories.lengths)):
            moments = histories.moments.take(start + np.arange(histories.lengths[index]))
            record = _record(histories.totals[index : index + 1], moments, [values[index] for values in constants])
            yield self._header + zlib.compress(safetensors.numpy.save(record), 1)

    def past(self, states: Sequence[bytes | None], has_one: arrays.Flags) -> Past:
        records = [self._unpacked(own) if has else self._blank for own, has in zip(states, has_one, strict=True)]
        joined = {
            name: np.concatenate([own[:0], *(record[name] for record in records)]) for name, own in self._blank.items()
        }
        bags = [arrays.nest(pa.array(joined[f"ids{i}"]), joined[f"sizes{i}"]) for i in range(len(self.layout.values))]
        histories = Histories(
            totals=joined["totals"].view(totals.blank(self.layout, 0).dtype),
            moments=Moments(**{name: joined[name] for name in _OF_MOMENTS}, bags=bags),
            lengths=np.array([len(record["times"]) for record in records], np.int64),
        )
        return Past(histories, [json.loads(record["constants"].tobytes()) for record in records])

    def _unpacked(self, packed: bytes | None) -> Record:
        if packed and packed.startswith(self._header):
            with suppress(zlib.error):
                return safetensors.numpy.load(zlib.decompress(packed[len(self._header) :]))
        raise unreadable(packed or b"", self.model)


def _record(own_totals: totals.Totals, moments: Moments, shared: list[Any] | None) -> Record:
    record = dict(zip(_OF_MOMENTS, moments.numbers, strict=True))
    for index, bags in enumerate(moments.bags):
        record |= {f"sizes{index}": arrays.lengths_of(bags), f"ids{index}": arrays.to_numpy(arrays.flat(bags))}
    texts = {"totals": own_totals.tobytes(), "constants": json.dumps(shared).encode()}
    return record | {name: np.frombuffer(content, np.uint8) for name, content in texts.items()}
