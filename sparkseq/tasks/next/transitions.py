"""What the heads of `next` share: a token, the encoder's output there, and the token after."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.column import Per
from sparkseq.dataset.batch import Batch
from sparkseq.nn import Padded
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.nn.state import State, leaves
from sparkseq.nn.transfer import send
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Head
from sparkseq.tasks.target import Target


class Transitions(NamedTuple):
    vectors: Tensor
    current: Tensor
    following: Tensor
    rows: Tensor
    """Each one's sequence in the batch."""
    read: Tensor
    """How many of that sequence's tokens in the batch it comes after."""


class Guess(NamedTuple):
    """Of each sequence's next token, if it has one."""

    values: Tensor
    """As a batch holds them."""
    end_probability: Tensor | None = None
    is_end: Tensor | None = None
    """Whether the end is likelier than any token, or no token is left to choose."""


class NextHead(Head):
    """What it carries begins with the last token's value."""

    def __init__(self, target: Target, dropout: float, scores_last: bool) -> None:
        super().__init__()
        self.target = target.name
        self.scores_last = scores_last
        self.dropout = Dropout(dropout)

    @abstractmethod
    def predict_next(self, transitions: Transitions, batch: Batch, carried: State) -> tuple[pa.RecordBatch, Tensor]:
        """The prediction at each transition, and its surprise at `following`: NaN where that is missing."""

    @abstractmethod
    def guess(self, transitions: Transitions, batch: Batch, carried: State) -> Guess: ...

    @abstractmethod
    def decode(self, values: Tensor) -> pa.Array:
        """Those of a `Guess`, as predictions have them."""

    def transitions(self, encoded: EncoderOutput, batch: Batch, only_last: bool = False) -> Transitions:
        """Those that end at a token to be scored."""
        chosen = batch.transition_mask(self.target, only_last)
        at = send(chosen.flatten().nonzero().flatten(), encoded.outputs.values.device)
        vectors, current, following = (
            column.values.flatten(0, 1).index_select(0, at)
            for column in (encoded.outputs, batch.columns[self.target], batch.following[self.target])
        )
        return Transitions(
            self.dropout(vectors), current, following, at // batch.total_length, at % batch.total_length + 1
        )

    def onward(self, output: Tensor, carried: State) -> Transitions:
        """From the last token that was read, before any of the next batch."""
        current, rows = leaves(carried)[0], torch.arange(len(output), device=output.device)
        return Transitions(output, current, current, rows, torch.zeros_like(rows))

    def carried(self, batch: Batch, before: State) -> State:
        return batch.columns[self.target].last()

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        outputs, values, past = encoded.outputs, batch.columns[self.target], encoded.past
        carried, device = encoded.carried.get(self.target), outputs.values.device
        if per == "sequence":
            lasts = self.onward(outputs.last(), values.last())._replace(read=send(batch.lengths, device))
            return self.predict_next(lasts, batch, carried)[0]
        # Each sequence gets one more position in front, from which its first token is predicted.
        before = (past.output, leaves(carried)[0]) if past else (torch.zeros_like(outputs.last()), values.last())
        sizes = batch.lengths + 1
        vectors, current = (
            Padded(torch.cat([first[:, None], column.values], dim=1), sizes).to_ragged().values
            for first, column in zip(before, (outputs, values), strict=True)
        )
        rows, read = arrays.owners_of(sizes.numpy()), arrays.spans(np.zeros(len(batch), np.int64), sizes.numpy())
        points = (send(torch.from_numpy(own), device) for own in (rows, read))
        predictions, surprise = self.predict_next(
            Transitions(vectors, current, current.roll(-1, 0), *points), batch, carried
        )
        surprises, is_token = surprise.double().cpu().numpy(), read > 0
        if past is None:
            surprises[~is_token] = np.nan
        of_token = pa.array(np.roll(surprises, 1)[is_token], pa.float64(), from_pandas=True)
        return predictions.filter(pa.array(is_token)).append_column("surprise", of_token)
