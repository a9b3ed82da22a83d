"""The heads of `seq2seq`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns import arrays
from sparkseq.columns.column import Per
from sparkseq.columns.text import Text
from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.dataset.batch import Batch
from sparkseq.errors import InputError
from sparkseq.nn import Bridge, Padded, Ragged, select_rows
from sparkseq.nn.seq2seq.conditional_decoder import ConditionalDecoder
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.edits import edit_distances
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, ratio
from sparkseq.tasks.outputs.labels import smoothed, surprises
from sparkseq.tasks.outputs.quantities import Quantities
from sparkseq.tasks.outputs.softmax import chunks, cross_entropy
from sparkseq.tasks.target import Target


class _Decoder(ConditionalDecoder, Head):
    def __init__(self, features: Features, signs: int, bridge: str, attention: bool) -> None:
        """The decoder reads one of `signs` ids at each time step."""
        decoder = features.make_decoder(signs)
        super().__init__(decoder, Bridge(bridge), nn.Dropout(features.dropout), attention)
        self.width: int = decoder.output_size  # type: ignore[assignment]
        try:
            self._connect_encoder(features.state_widths(), features.width)
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"task.bridge: {error}") from None
        if self.attend and features.is_normalised:
            self.attend.scale = 1 / self.width


class TokenDecoder(_Decoder):
    """Its classes are the labels, then one sign that both starts and stops a sequence. It reads one more: unknown."""

    generator: nn.Sequential
    surprises: Tensor

    def __init__(
        self,
        target: Target,
        features: Features,
        bridge: str,
        attention: bool,
        max_length: int,
        beam_width: int,
    ) -> None:
        counts = target.vocabulary.counts
        super().__init__(features, len(counts) + 2, bridge, attention)
        self.target = target.name
        self.labels = target.labels
        self.stop = len(counts)
        self.max_length = max_length
        self.beam_width = beam_width
        self.generator = nn.Sequential(nn.Dropout(features.dropout), nn.Linear(self.width, self.stop + 1))
        self.outputs = max(self.stop, beam_width * self.width)
        column = target.field.column
        self.joint = ("" if column.split == "chars" else " ") if isinstance(column, Text) else None
        assert target.lengths
        self.baseline = counts.index(max(counts)), target.lengths.mean
        stops = sum(counts) / max(target.lengths.mean, 1)
        self.register_buffer("surprises", surprises(np.append(smoothed(counts), stops)), persistent=False)

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        return self._loss(encoded, self._true(batch))[0]

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        true = self._true(batch)
        loss, classes = self._loss(encoded, true)
        sums = {"loss": loss, "baseline_loss": self.surprises[classes].where(classes >= 0, 0).sum()}
        sums |= {"targets": (classes >= 0).sum(), "tokens": true.lengths.sum(), "rows": torch.tensor(len(batch))}
        label, length = self.baseline
        trivial = Padded(true.values.new_full((len(batch), length), label), torch.full((len(batch),), length))
        for prefix, guess in zip(PREFIXES, (self._decode(encoded), trivial), strict=True):
            edits = edit_distances(guess, true)
            sums |= {f"{prefix}edits": edits.sum(), f"{prefix}exact": (edits == 0).sum()}
        return sums

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics: Metrics = {}
        for prefix in PREFIXES:
            metrics[f"{prefix}token_error_rate"] = ratio(sums[f"{prefix}edits"], sums["tokens"])
            metrics[f"{prefix}exact_match"] = ratio(sums[f"{prefix}exact"], sums["rows"])
        return metrics | {f"{prefix}loss": ratio(sums[f"{prefix}loss"], sums["targets"]) for prefix in PREFIXES}

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        decoded = self._decode(encoded).to_ragged()
        lists = arrays.nest(self.labels.take(decoded.values.cpu().numpy()), decoded.lengths.numpy())
        return pa.record_batch({"prediction": lists if self.joint is None else pc.binary_join(lists, self.joint)})

    def _true(self, batch: Batch) -> Padded:
        ids = batch.columns[self.target]
        return Padded((ids.values.long() - FIRST_ID).where(ids.values >= FIRST_ID, self.stop + 1), ids.lengths)

    def _loss(self, encoded: EncoderOutput, true: Padded) -> tuple[Tensor, Tensor]:
        """By teacher forcing: the sum, and the class of each term. An unknown token has the class -1, and no loss."""
        tokens, lengths = true.filled(self.stop), true.lengths + 1
        inputs, wanted = (Padded(functional.pad(tokens, side, value=self.stop), lengths) for side in ((1, 0), (0, 1)))
        outputs, _ = self.decoder(inputs, self.bridge(encoded.state))
        if self.attend:
            outputs = Padded(self.attend(outputs.values, encoded.outputs), lengths)
        dropout, output = self.generator
        classes = wanted.to_ragged().values
        classes = classes.where(classes <= self.stop, -1)
        assert isinstance(output, nn.Linear)
        return cross_entropy(output, dropout(outputs.to_ragged().values), classes, reduction="sum"), classes

    def _decode(self, encoded: EncoderOutput) -> Padded:
        memory = encoded.outputs
        width = self.beam_width if self.beam_width > 1 else None
        if not len(memory.lengths):
            return Padded(memory.values.new_zeros(0, 1, dtype=torch.long), memory.lengths)
        state = self.bridge(encoded.state)
        found = []
        for rows in chunks(len(memory.lengths), self.beam_width * (self.stop + 1)):
            own = Padded(memory.values[rows], memory.lengths[rows])
            start = select_rows(state, torch.arange(len(memory.lengths))[rows])
            found.append(self._search(own, start, self.stop, self.max_length, self.stop, width).sequences.to_ragged())
        return Ragged(torch.cat([r.values for r in found]), torch.cat([r.lengths for r in found])).to_padded()


class NumberDecoder(_Decoder):
    """Reads the number of each step, and not its own last output.

    So it forecasts just as it was trained to, and an early error is not fed to the later steps.
    """

    def __init__(self, target: Target, features: Features, bridge: str, attention: bool, horizon: int) -> None:
        super().__init__(features, horizon, bridge, attention)
        self.target, self.horizon = target.name, horizon
        self.output = Quantities(self.width, target)
        self.outputs = self.output.scale.width

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        return self.output.loss(*self._against_truth(encoded, batch))

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        estimates, true = self._against_truth(encoded, batch)
        return self.output.metric_sums(estimates, true, baseline=torch.zeros_like(true))

    def metrics(self, sums: MetricSums) -> Metrics:
        return self.output.metrics(sums)

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        lengths = torch.full((len(batch),), self.horizon)
        steps = self.output.predictions(self._forecast(encoded, lengths, self.horizon))["prediction"]
        return pa.record_batch({"prediction": arrays.nest(steps, lengths.numpy())})

    def _against_truth(self, encoded: EncoderOutput, batch: Batch) -> tuple[Tensor, Tensor]:
        whole = batch.columns[self.target]
        true = Padded(whole.values[:, : self.horizon], whole.lengths.clamp(max=self.horizon))
        return self._forecast(encoded, true.lengths, true.total_length), true.to_ragged().values

    def _forecast(self, encoded: EncoderOutput, lengths: Tensor, total_length: int) -> Tensor:
        steps = torch.arange(total_length, device=encoded.outputs.values.device).expand(len(lengths), -1)
        vectors, _ = self._teacher_force(encoded.outputs, self.bridge(encoded.state), Padded(steps, lengths))
        return self.output(vectors.values)
