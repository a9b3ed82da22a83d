"""A prediction's `reasons`, which are inputs, and its `evidence`, which is events."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.history.encoding import EVENT_COUNT, SummarisedHistories
from sparkseq.examples.event_rows import EventRows
from sparkseq.examples.examples import Examples
from sparkseq.examples.label_rows import LabelRows
from sparkseq.model.attribution import Attribution

_TEXT = pa.string()
REASONS = pa.large_list(pa.struct([("input", _TEXT), ("contribution", pa.float64())]))
EVIDENCE = pa.large_list(
    pa.struct(
        [("position", pa.int64()), ("at", _TEXT), ("input", _TEXT), ("summary", _TEXT), ("contribution", pa.float64())]
    )
)

_LISTED = 5
_CANDIDATES = 32
"""The largest parts, of the encoder's and of the summaries', from which the evidence is added up."""


def reasons(attribution: Attribution, inputs: list[str]) -> pa.Array:
    """The largest contributions, whether they raise the score or lower it."""
    contributions, indices = _largest(attribution.by_input, _LISTED)
    fields = [pa.array(inputs, _TEXT).take(indices.ravel()), pa.array(contributions.ravel())]
    listed = pa.StructArray.from_arrays(fields, fields=list(REASONS.value_type))
    return arrays.nest(listed, np.full(len(indices), indices.shape[1]))


@dataclass(frozen=True)
class Evidence:
    """For one chunk of examples. A summary's contribution goes to the one event that does most to make it so."""

    examples: Examples
    summarised: SummarisedHistories | None
    inputs: list[str]
    summaries: dict[str, str]
    """Each one's input, by its name."""

    def __call__(self, attribution: Attribution, batch: Batch, sequences: Ints) -> pa.Array:
        """`sequences` are the batch's, among the chunk's."""
        parts = [self._of_tokens(attribution, batch, sequences)]
        if self.summarised:
            parts.append(self._of_summaries(attribution, self.summarised.witnesses[sequences]))
        found = pd.concat(parts).query("position >= 0 and contribution != 0")
        found = found.sort_values("contribution", key=np.abs, ascending=False, kind="stable")
        found = found.groupby(["row", "position", "input"], as_index=False).agg(
            contribution=("contribution", "sum"), summary=("summary", "first")
        )
        found = found.sort_values("contribution", key=np.abs, ascending=False, kind="stable")
        found = found.groupby("row").head(_LISTED).sort_values("row", kind="stable")

        rows, positions = found.row.to_numpy(), found.position.to_numpy()
        fields = [
            pa.array(positions),
            self._times(sequences[rows], positions),
            pa.array(self.inputs, _TEXT).take(found.input.to_numpy()),
            arrays.pick(pa.array(list(self.summaries), _TEXT), found.summary.to_numpy()),
            pa.array(found.contribution.to_numpy()),
        ]
        listed = pa.StructArray.from_arrays(fields, fields=list(EVIDENCE.value_type))
        return arrays.nest(listed, np.bincount(rows, minlength=len(batch)))

    def _of_tokens(self, attribution: Attribution, batch: Batch, sequences: Ints) -> pd.DataFrame:
        contributions, cells = _largest(attribution.by_token.flatten(1), _CANDIDATES)
        tokens, inputs = np.divmod(cells, len(self.inputs))
        if self.summarised and batch.timing is not None:  # A moment stands at its first event.
            from_here = batch.timing[..., EVENT_COUNT].double().flip(1).cumsum(1).flip(1).long().numpy()
            positions = np.where(from_here > 0, self.summarised.histories.events[sequences, None] - from_here, -1)
            positions = np.take_along_axis(positions, tokens, axis=1)
        else:
            positions = self.examples.starts[sequences, None] + tokens
        return _parts(positions, inputs, np.full_like(inputs, -1), contributions)

    def _of_summaries(self, attribution: Attribution, witnesses: Ints) -> pd.DataFrame:
        contributions, summaries = _largest(attribution.by_summary, _CANDIDATES)
        owners = np.array(list(map(self.inputs.index, self.summaries.values())))
        return _parts(np.take_along_axis(witnesses, summaries, axis=1), owners[summaries], summaries, contributions)

    def _times(self, sequences: Ints, positions: Ints) -> pa.Array:
        """Each event's value of the first `order_by` column, spelled alike whatever the table's types."""
        examples = self.examples
        if not isinstance(examples, EventRows | LabelRows):
            return pa.nulls(len(positions), _TEXT)
        rows, times = examples.firsts[examples.owners[sequences]] + positions, examples.groups.times
        if times.kind != "times":
            return examples.rows[examples.spec.order_by[0]].take(rows).cast(_TEXT)
        return pa.array([str(pd.Timestamp(int(time), unit="us")) for time in times.values[rows]], _TEXT)


def _largest(contributions: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    """In each row, by size, with their indices."""
    indices = contributions.abs().argsort(dim=1, descending=True, stable=True)[:, :count]
    return contributions.gather(1, indices).double().numpy(), indices.numpy()


def _parts(positions: Ints, inputs: Ints, summaries: Ints, contributions: np.ndarray) -> pd.DataFrame:
    """From arrays of (rows, candidates)."""
    rows = np.broadcast_to(np.arange(len(positions))[:, None], positions.shape)
    columns = {"row": rows, "position": positions, "input": inputs, "summary": summaries, "contribution": contributions}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})
