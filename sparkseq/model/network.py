"""The whole model as one torch module: inputs, encoder, head."""

import math
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor, nn

from sparkseq.columns.vocabulary import MISSING, UNSEEN, Vocabulary
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.encoding import Encoding
from sparkseq.model.encoders import fit_encoder, grid_dims, make_encoder
from sparkseq.model.inputs import Embedded, Standardised, grid_of, is_on
from sparkseq.nn import Padded
from sparkseq.nn.pooling import POOLINGS
from sparkseq.tasks.tally import Metrics, Tally, ratio
from sparkseq.tasks.task import Features, Task


class Network(nn.Module):
    def __init__(self, encoding: Encoding, config: ModelConfig, task: Task) -> None:
        super().__init__()
        self.encoding, self.config, self.task = encoding, config, task
        codecs = {name: encoding.codecs[name] for name in encoding.recipe.inputs}
        self._categories = [name for name, codec in codecs.items() if isinstance(codec, Vocabulary)]
        inputs: list[Embedded | Standardised] = [
            Embedded(c, config.embedding, config.dropout) if isinstance(c, Vocabulary) else Standardised(c)
            for c in codecs.values()
        ]
        self.inputs = nn.ModuleList(inputs)

        self.encoder = make_encoder(config, task)
        dims = grid_dims(self.encoder)
        self._grid = grid_of(codecs, dims) if dims else ()
        self._on_grid = [is_on(self._grid, codec) for codec in codecs.values()]
        sample = self._join([torch.zeros(1, 1, layer.width) for layer in inputs])
        width, *grid = fit_encoder(self.encoder, config, tuple(sample.shape[2:]))
        # A target on the same grid is predicted at each position. For any other, the positions are averaged.
        self._keeps_grid = is_on(tuple(grid), encoding.codecs[encoding.recipe.target])

        pool = partial(POOLINGS[config.pooling], bidirectional=self.encoder.looks_ahead)
        features = Features(width, tuple(grid) if self._keeps_grid else (), pool, config.dropout)
        self.head = task.head(encoding, features)
        self.floats_per_token = max(self.head.outputs, width * math.prod(grid))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, batch: Batch) -> Padded:
        """The encoder's output at each token."""
        vectors = [
            layer(batch.columns[name].values).expand(-1, batch.total_length, -1)
            for name, layer in zip(self.encoding.recipe.inputs, self.inputs, strict=True)
        ]
        encoded, _ = self.encoder(Padded(self._join(vectors), batch.lengths))
        if encoded.values.dim() == 3 or self._keeps_grid:
            return encoded
        return Padded(encoded.values.flatten(3).mean(dim=3), encoded.lengths)

    def _join(self, vectors: list[Tensor]) -> Tensor:
        """Side by side. On a grid they are channels, and an input that is no frame is the same everywhere."""
        channels = []
        for vector, on_grid in zip(vectors, self._on_grid, strict=True):
            own = self._grid if on_grid else (1,) * len(self._grid)
            shaped = vector.unflatten(2, (vector.shape[2] // math.prod(own), *own))
            channels.append(shaped.expand(-1, -1, -1, *self._grid))
        return torch.cat(channels, dim=2)

    def loss(self, batch: Batch) -> Tensor:
        """Summed over the batch's targets."""
        batch = batch.to(self.device)
        return self.head.loss(self(batch), batch)

    @torch.no_grad()
    def predict(self, batch: Batch) -> pa.RecordBatch:
        batch = batch.to(self.device)
        return self.head.predict(self(batch), batch)

    @torch.no_grad()
    def tally(self, batch: Batch | None = None) -> Tally:
        """What a batch adds to the metrics. With no batch, the tally of nothing."""
        batch = (Batch.empty(self.encoding, 1) if batch is None else batch).to(self.device)
        tally = self.head.tally(self(batch), batch) | {"sequences": torch.tensor(len(batch))}
        for name in self._categories:
            ids = batch.columns[name].values
            tally[f"unseen/{name}"] = torch.stack([(ids == UNSEEN).sum(), (ids > MISSING).sum()])
        return tally

    def metrics(self, tally: Tally) -> Metrics:
        """The task's own metrics first, then the rest."""
        found = self.head.metrics(tally)
        ordered = {name: found[name] for name in self.task.metric_names(self.encoding)} | found
        unseen = {f"unseen_rate.{name}": ratio(*tally[f"unseen/{name}"]) for name in self._categories}
        return ordered | {"sequences": int(tally["sequences"])} | unseen
