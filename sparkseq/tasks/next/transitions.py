"""What the heads of `next` share: a token, the encoder's output there, and the token after."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns.column import Per
from sparkseq.dataset.batch import Batch
from sparkseq.nn import Padded
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.nn.transfer import send
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.target import Target


class Transitions(NamedTuple):
    vectors: Tensor
    current: Tensor
    following: Tensor


class NextHead(Head):
    def __init__(self, target: Target, features: Features, scores_last: bool) -> None:
        super().__init__()
        self.target = target.name
        self.scores_last = scores_last
        self.dropout = Dropout(features.dropout)

    @abstractmethod
    def predict_next(self, transitions: Transitions) -> tuple[pa.RecordBatch, Tensor]:
        """The prediction at each transition, and its surprise at `following`: NaN where that is missing."""

    def transitions(self, encoded: EncoderOutput, batch: Batch, only_last: bool = False) -> Transitions:
        """Those that end at a token to be scored."""
        chosen = batch.transition_mask(only_last)
        at = send(chosen.flatten().nonzero().flatten(), encoded.outputs.values.device)
        vectors, current, following = (
            column.values.flatten(0, 1).index_select(0, at)
            for column in (encoded.outputs, batch.columns[self.target], batch.following[self.target])
        )
        return Transitions(self.dropout(vectors), current, following)

    def carried(self, batch: Batch) -> Tensor:
        return batch.columns[self.target].last()

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        outputs, values, past = encoded.outputs, batch.columns[self.target], encoded.past
        if per == "sequence":
            return self.predict_next(Transitions(outputs.last(), values.last(), values.last()))[0]
        # Each sequence gets one more position in front, from which its first token is predicted.
        before = (past.output, encoded.carried) if past else (torch.zeros_like(outputs.last()), values.last())
        vectors, current = (
            Padded(torch.cat([first[:, None], column.values], dim=1), batch.lengths + 1).to_ragged().values
            for first, column in zip(before, (outputs, values), strict=True)
        )
        predictions, surprise = self.predict_next(Transitions(vectors, current, current.roll(-1, 0)))
        is_token = np.ones(len(vectors), bool)
        is_token[((batch.lengths + 1).cumsum(0) - batch.lengths - 1).numpy()] = False
        surprises = surprise.double().cpu().numpy()
        if past is None:
            surprises[~is_token] = np.nan
        of_token = pa.array(np.roll(surprises, 1)[is_token], pa.float64(), from_pandas=True)
        return predictions.filter(pa.array(is_token)).append_column("surprise", of_token)
