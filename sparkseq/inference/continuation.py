"""A sequence carried on by a `next` model, which reads its own predictions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq import limits
from sparkseq.columns import arrays
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.slices import sliced
from sparkseq.errors import InputError, quoted
from sparkseq.model.network import Network
from sparkseq.nn import Padded, select_rows
from sparkseq.tasks.encoder_output import StreamState
from sparkseq.tasks.next.time_head import NextTime
from sparkseq.tasks.next.transitions import Guess, NextHead


class Continuer:
    """Each step takes the likeliest token.

    A sequence ends where the end is the likeliest, or where it has more likely than not come at some step so far.
    Without that second rule, a case would go round its commonest loop for ever.
    """

    def __init__(self, network: Network, steps: int) -> None:
        if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or not 1 <= steps <= limits.STEPS:
            raise InputError(f"steps: expected a whole number from 1 to {limits.STEPS:,}, got {steps!r}.")
        heads = ((task, network.heads[task.name]) for task in network.tasks)
        self._heads = {place: (task, head) for place, (task, head) in enumerate(heads) if isinstance(head, NextHead)}
        if not self._heads:
            raise InputError("steps: only a next model can continue a sequence.\nLeave it out.")
        self._network, self._steps, self._spec = network, int(steps), network.preprocessor.spec

    @property
    def warnings(self) -> list[str]:
        held = [name for name in self._spec.inputs if self._spec.is_aligned(name) and name not in self._spec.shifted]
        if not held or self._steps == 1:
            return []
        return [
            f"this model does not predict {', '.join(map(quoted, held))}, so each continued token has the last known "
            "value there. To have them predicted too, list them in task.target."
        ]

    def fields(self) -> Iterator[pa.Field]:
        nothing = Batch.empty(self._network.preprocessor, 1)
        for task, head in self._heads.values():
            values = head.decode(nothing.columns[task.target].values[:, 0])
            yield pa.field(f"{task.column_prefix}continuation", pa.large_list(values.type))
            if self._spec.has_end and isinstance(head, NextTime):
                yield pa.field(f"{task.column_prefix}remaining_seconds", pa.float64())
        if self._spec.has_end:
            yield pa.field("ended", pa.bool_())

    def __call__(self, batch: Batch, past: StreamState) -> Iterator[pa.Array]:
        """`past` is what the model made of the batch."""
        steps = list(self._continue(batch, past))
        ended, steps = ~np.isin(np.arange(len(batch)), steps[-1][0]), steps[: self._steps]
        owners = np.concatenate([rows for rows, _ in steps])
        order, lengths = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(batch))
        for task, head in self._heads.values():
            values = head.decode(torch.cat([tokens[task.target] for _, tokens in steps]))
            yield arrays.nest(values.take(order), lengths)
            if self._spec.has_end and isinstance(head, NextTime):
                yield pa.array(np.bincount(owners, arrays.to_numpy(values), len(batch)), pa.float64(), mask=~ended)
        if self._spec.has_end:
            yield pa.array(ended)

    @torch.no_grad()
    def _continue(self, batch: Batch, past: StreamState) -> Iterator[tuple[arrays.Ints, dict[str, Tensor]]]:
        """For each step: the sequences that go on, and each target's values for them."""
        rows, goes_on = np.arange(len(batch)), torch.ones(len(batch), dtype=torch.float64)
        token = _last_tokens(batch, rows)
        for _ in range(self._steps + self._spec.has_end):  # An end may follow the last token that is allowed.
            guesses, on_device = dict[str, Guess](), token.to(self._network.device)
            for place, (task, head) in self._heads.items():
                carried = past.heads[place]
                guesses[task.target] = head.guess(head.onward(past.output, carried), on_device, carried)
            ends = [own.end_probability.cpu() for own in guesses.values() if own.end_probability is not None]
            if ends:
                goes_on = goes_on * (1 - torch.stack(ends).mean(dim=0))
            stops = [goes_on < 0.5, *(own.is_end.cpu() for own in guesses.values() if own.is_end is not None)]
            kept = (~torch.stack(stops).any(dim=0)).nonzero().flatten()

            rows, goes_on, token = rows[kept.numpy()], goes_on[kept], _last_tokens(token, kept.numpy())
            values = {name: own.values.cpu()[kept] for name, own in guesses.items()}
            yield rows, values
            if not len(rows):
                return
            columns = {name: Padded(own[:, None], token.lengths) for name, own in values.items()}
            token = replace(token, columns=token.columns | columns)
            past = self._network.read_on(token, StreamState(*select_rows(past, kept)))


def _last_tokens(batch: Batch, rows: arrays.Ints) -> Batch:
    return sliced(replace(batch, following={}), rows, batch.lengths.numpy()[rows] - 1, np.ones_like(rows), 1)
