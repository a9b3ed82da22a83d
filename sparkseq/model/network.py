"""The whole model as one torch module: inputs, encoder, head."""

from functools import partial

import pyarrow as pa
import torch
from torch import Tensor, nn

from sparkseq.columns.vocabulary import MISSING, UNSEEN, Vocabulary
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.encoding import Encoding
from sparkseq.model.inputs import Embedded, Standardised
from sparkseq.nn import Padded, RNNEncoder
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
        self.encoder = RNNEncoder(
            config.cell,
            input_size=sum(layer.width for layer in inputs),
            hidden_size=config.hidden,
            layers=config.layers,
            bidirectional=bool(config.bidirectional),
            dropout=config.dropout,
        )
        pool = partial(POOLINGS[config.pooling], bidirectional=bool(config.bidirectional))
        self.head = task.head(encoding, Features(self.encoder.output_size, pool, config.dropout))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, batch: Batch) -> Padded:
        """The encoder's output at each token."""
        vectors = [
            layer(batch.columns[name].values).expand(-1, batch.total_length, -1)
            for name, layer in zip(self.encoding.recipe.inputs, self.inputs, strict=True)
        ]
        encoded, _ = self.encoder(Padded(torch.cat(vectors, dim=-1), batch.lengths))
        return encoded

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
