"""A batch's columns, side by side: the tokens that the encoder reads, and what describes each example as a whole."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sparkseq.columns.column import Codec, Column
from sparkseq.columns.subwords import Subwords
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.bags import Bags
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.history.encoding import AGE, EVENT_COUNT, GAP, TIMING_FEATURES
from sparkseq.dataset.history.layout import MOST_KINDS, example_numbers
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.model.inputs import Embedded, Indicators, Standardised, embedding_width, grid_of, is_on
from sparkseq.nn import Padded

_MOST_INDICATORS = 256
"""A category that describes the example gets an embedding only past this many values."""


class Channel(NamedTuple):
    """One position on a token's first axis."""

    input: str
    place: int
    """Among that input's. A history's timing belongs to its first `order_by` column, and counts down from -1."""


class Inputs(nn.ModuleList):
    """A layer for each input. Beside summaries, one that describes the whole example goes past the encoder."""

    def __init__(self, preprocessor: Preprocessor, config: ModelConfig) -> None:
        spec = preprocessor.spec
        self._codecs = {name: preprocessor.codecs[name] for name in spec.inputs}
        self._in_tokens = [name for name in spec.inputs if spec.is_aligned(name) or not spec.history]
        layers = {
            name: _layer(own, self._codecs[name], config, name in self._in_tokens) for name, own in spec.inputs.items()
        }
        super().__init__(layers.values())
        self.by_name, self._spec = layers, spec
        self._carried = preprocessor.history.sparse if preprocessor.history else []
        self._is_tree = bool(config.encoder)
        self._grid: tuple[int, ...] = ()

        self.example_numbers = example_numbers(spec, self._codecs)
        self.example_categories = {
            name: layer.width
            for name, layer in layers.items()
            if not isinstance(layer, Standardised) and name not in self._in_tokens
        }
        """With their widths."""

    def put_on_grid(self, dims: int) -> None:
        """For an encoder that reads frames or volumes with this many axes."""
        if self._spec.history:
            raise InputError("data.summaries: a convolutional cell reads frames alone.\nRemove the key.")
        self._grid = grid_of(self._codecs, dims)

    @property
    def channels(self) -> list[Channel]:
        channels = []
        for name in self._in_tokens:
            channels += [Channel(name, index) for index in range(self._channels_of(name))]
        if self._spec.history:
            channels += [Channel(self._spec.order_by[0], -1 - index) for index in TIMING_FEATURES]
        return channels

    @property
    def token_shape(self) -> tuple[int, ...]:
        return (len(self.channels), *self._grid)

    def _grid_of(self, name: str) -> tuple[int, ...]:
        return self._grid if is_on(self._grid, self._codecs[name]) else (1,) * len(self._grid)

    def _channels_of(self, name: str) -> int:
        return self.by_name[name].width // math.prod(self._grid_of(name))

    def tokens(self, batch: Batch, typical: bool = False) -> Padded:
        """On a grid the inputs are channels, and one that is no frame is the same everywhere.

        With `typical`, each input has its usual value in place of the batch's.
        """
        if not typical and (looked_up := self._looked_up(batch)):
            return looked_up
        channels = []
        for name in self._in_tokens:
            vectors = self._vectors(batch, name, typical)
            if name not in batch.aligned:
                vectors = vectors.expand(-1, batch.total_length, -1)
            if self._grid:
                shaped = vectors.unflatten(2, (self._channels_of(name), *self._grid_of(name)))
                vectors = shaped.expand(-1, -1, -1, *self._grid)
            channels.append(vectors)
        if batch.timing is not None:
            channels.append(torch.zeros_like(batch.timing) if typical else _timing(batch.timing))
        return Padded._unchecked(torch.cat(channels, dim=2) if len(channels) > 1 else channels[0], batch.lengths)

    def _looked_up(self, batch: Batch) -> Padded | None:
        """A tree of the user's own layers gets a plain batch, and is free to change it in place."""
        if len(self) > 1 or self._is_tree or self._spec.history:
            return None
        ((name, layer),) = self.by_name.items()
        return layer.looked_up(batch.columns[name]) if isinstance(layer, Embedded) and name in batch.aligned else None

    def _vectors(self, batch: Batch, name: str, typical: bool) -> Tensor:
        column, layer = batch.columns[name], self.by_name[name]
        if name in self._carried:
            vectors = layer(column.values, carries=True)
        else:
            vectors = layer(column if isinstance(column, Bags) else column.values)
        return layer.typical(vectors) if typical else vectors

    def ranked_features(self, batch: Batch) -> Tensor:
        """(batch, features): the summaries, and then the numbers that describe the example."""
        assert batch.summaries is not None
        return torch.cat([batch.summaries, *(batch.columns[name].values[:, 0] for name in self.example_numbers)], dim=1)

    def embedded(self, batch: Batch, typical: bool = False) -> Tensor:
        """(batch, width): the categories that describe the example."""
        assert batch.summaries is not None
        vectors = (self._vectors(batch, name, typical)[:, 0] for name in self.example_categories)
        return torch.cat([batch.summaries[:, :0], *vectors], dim=1)


def _layer(
    column: Column, codec: Codec, config: ModelConfig, is_in_tokens: bool
) -> Embedded | Indicators | Standardised:
    if not isinstance(codec, Vocabulary):
        return Standardised(codec)
    if not is_in_tokens and (codec.first_size or len(codec.values)) <= _MOST_INDICATORS:
        return Indicators(codec)
    learned = config.learned_values
    if learned and len(codec.values) > MOST_KINDS:
        learned //= 10
    width = embedding_width(codec.first_size or len(codec.values), config.embedding)
    if isinstance(column, Subwords):
        width = min(column.width, config.embedding)
    return Embedded(codec, width, config.dropout, learned, normalises=bool(config.residual))


def _timing(timing: Tensor) -> Tensor:
    """On logarithmic scales that begin at a twentieth of a span for an age, and at a hundredth for a gap."""
    ages, gaps, events = timing[..., AGE], timing[..., GAP], timing[..., EVENT_COUNT]
    return torch.stack([(20 * ages).log1p() - 2, (100 * gaps).log1p() - 1, events.log1p() / 2 - 0.5], dim=2)
