"""The whole model as one torch module: inputs, encoder, any members, and a head for each task."""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from sparkseq.columns.column import Per
from sparkseq.columns.vocabulary import MISSING, UNSEEN, Vocabulary
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.bags import Bags, ids_of
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.history.ranks import Ranks
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.model.encoders import (
    check_decoder,
    fit_encoder,
    grid_dims,
    is_found_to_read_ahead,
    key_of,
    make_decoder,
    make_encoder,
)
from sparkseq.model.inputs import Embedded, is_on
from sparkseq.model.members import Members
from sparkseq.model.prefix_pooling import pooled_at
from sparkseq.model.tf32 import gpu_arithmetic
from sparkseq.model.tokens import Inputs
from sparkseq.nn import AttentionPooling, Layer, Padded, detach_state, share_batch_statistics
from sparkseq.nn.layers.pooling import POOLINGS, by_attention
from sparkseq.nn.state import State, map_state
from sparkseq.tasks.encoder_output import EncoderOutput, StreamState
from sparkseq.tasks.head import Features, Peers
from sparkseq.tasks.metrics.names import UNSEEN_RATE
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, ratio, under
from sparkseq.tasks.task_list import TaskList


class Network(nn.Module):
    _on_device: Tensor

    def __init__(
        self, preprocessor: Preprocessor, config: ModelConfig, tasks: TaskList, is_stored: bool = False
    ) -> None:
        """One that `is_stored` is about to get its trained weights, so its layers are taken as they are."""
        super().__init__()
        self.preprocessor = preprocessor
        self.config = config
        self.tasks = tasks
        self._is_stored = is_stored
        self.register_buffer("_on_device", torch.empty(0), persistent=False)
        codecs = preprocessor.codecs
        self._categories = [name for name in preprocessor.spec.inputs if isinstance(codecs[name], Vocabulary)]
        self.inputs = self._make_inputs()

        self.encoder = make_encoder(config, tasks)
        if dims := grid_dims(self.encoder):
            self._put_on_grid(dims)
        self._token = self.inputs.token_shape
        width, *grid = fit_encoder(self.encoder, config, self._token)
        self._keeps_grid = self._targets_are_on(tuple(grid))
        self.attention = self._make_attention(width) if config.pooling == "attention" else None
        self.members = self._make_members(width) if preprocessor.has_members else None

        features = self._features(width, tuple(grid))
        self.heads = {task.name: task.head(target, features) for task, target in tasks.with_targets(preprocessor)}
        """By the task's name, or None for a lone task. `head` registers them, and gives their weights their names."""
        self.head = nn.ModuleList(self.heads.values()) if tasks.are_named else self.heads[None]
        self._loss_scales = tasks.loss_scales(preprocessor)
        self.floats_per_token = max(sum(head.outputs for head in self.heads.values()), width * math.prod(grid))
        if not is_stored:
            self._check_hides_the_answer()

    def _make_inputs(self) -> Inputs:
        return Inputs(self.preprocessor, self.config)

    def _put_on_grid(self, dims: int) -> None:
        self.inputs.put_on_grid(dims)

    def _features(self, width: int, grid: tuple[int, ...]) -> Features:
        """For an encoder whose output tokens have this shape."""
        return Features(
            width=self.members.width if self.members else width,
            grid=grid if self._keeps_grid else (),
            dropout=self.config.dropout,
            state_widths=self.encoder.state_widths,
            make_decoder=partial(make_decoder, self.config),
            embeddings={name: own for name, own in self.inputs.by_name.items() if isinstance(own, Embedded)},
            is_normalised=bool(self.config.residual),
        )

    def _make_attention(self, width: int) -> AttentionPooling:
        if self._keeps_grid:
            raise InputError("model.pooling: attention weighs vectors, and this model predicts frames.\nSet it to max.")
        return AttentionPooling(width)

    def _make_members(self, encoder_width: int) -> Members:
        history, codecs = self.preprocessor.history, self.preprocessor.codecs
        assert history
        count = len(self.preprocessor.summaries) + sum(codecs[name].width for name in self.inputs.example_numbers)
        ranks = history.ranks or [Ranks.fit(np.empty(0, np.float32))] * count  # Before there are shards to fit them on.
        return Members(ranks, sum(self.inputs.example_categories.values()), encoder_width, self.config)

    def _targets_are_on(self, grid: tuple[int, ...]) -> bool:
        """A target on the encoder's grid is predicted at each position. For any other, the positions are averaged."""
        by_answer = {is_on(grid, target.codec): task for task, target in self.tasks.with_targets(self.preprocessor)}
        if len(by_answer) > 1:
            raise InputError(
                f"task: {by_answer[True].name} and {by_answer[False].name} cannot share an encoder, because one needs "
                "an output at each position of a frame, and the other their mean.\nTrain them in two runs."
            )
        return True in by_answer

    def _check_hides_the_answer(self) -> None:
        if self.tasks.has_decoder:
            check_decoder(self.config)
        if (task := self.tasks.causal) and is_found_to_read_ahead(self.config, self._token, while_training=True):
            raise InputError(
                f"{key_of(self.config)}: a layer's output changes with later tokens, so a {task.type} model would "
                "see the token that it predicts.\nMake each output depend only on the tokens up to its own: pad a "
                "convolution on the left, mask attention, and take no statistics over a sequence or a batch."
            )

    def check_truncate(self, window: int | None) -> None:
        if window and not self._is_stored and not self.is_streamable:
            raise InputError(
                "train.truncate: a layer's output changes with later tokens, so it needs a whole sequence at once.\n"
                "Make it read in one direction, or bound the length with data.max_length."
            )

    @property
    def device(self) -> torch.device:
        return self._on_device.device

    @cached_property
    def is_streamable(self) -> bool:
        """Whether a sequence can be read in pieces."""
        if self.encoder.looks_ahead or self.tasks.has_decoder or self.preprocessor.history:
            return False
        return not is_found_to_read_ahead(self.config, self._token)

    def share_with(self, peers: Peers) -> None:
        """For training: what is computed over a batch then spans the ranks."""
        share_batch_statistics(self, peers.sum)
        for head in self.heads.values():
            head.peers = peers

    def take(self, weights: Mapping[str, Tensor]) -> None:
        """`load_state_dict`, part by part. torch's own looks through all the weights for each input."""
        parts = {"encoder": self.encoder, "head": self.head} | {f"inputs.{i}": own for i, own in enumerate(self.inputs)}
        parts |= {name: own for name, own in (("attention", self.attention), ("members", self.members)) if own}
        by_part: dict[str, dict[str, Tensor]] = {part: {} for part in parts}
        for name, weight in weights.items():
            *part, own = name.split(".", 2 if name.startswith("inputs.") else 1)
            if ".".join(part) not in parts:
                raise RuntimeError(f'the model has no place for the weight "{name}".')
            by_part[".".join(part)][own] = weight
        for name, module in parts.items():
            module.load_state_dict(by_part[name])

    def forward(self, batch: Batch, state: State = None, mixed: bool = False) -> EncoderOutput:
        """With `mixed`, the encoder computes in bfloat16."""
        tokens = self.inputs.tokens(batch)
        if self.members and self.training:  # Exact amounts and gaps would let the encoder recognise a key.
            tokens = Padded(self.members.dropout(tokens.values), tokens.lengths)
        encoded = self.encode(tokens, self.described(batch), state, mixed)
        if not batch.cuts:
            return encoded
        pooled = pooled_at(batch.cuts, encoded.outputs, self.attention or self.config.pooling)
        return replace(encoded, known_pooled=pooled)

    def described(self, batch: Batch, typical: bool = False) -> list[Tensor]:
        """What the members read beside the encoder's output: the ranked features, and the embedded categories."""
        if not self.members:
            return []
        ranked = self.members.scale(self.inputs.ranked_features(batch))
        return [torch.zeros_like(ranked) if typical else ranked, self.inputs.embedded(batch, typical)]

    def encode(
        self, tokens: Padded, described: list[Tensor], state: State = None, mixed: bool = False
    ) -> EncoderOutput:
        with torch.autocast(self.device.type, torch.bfloat16) if mixed else nullcontext():
            outputs, state = self.encoder(tokens, state)
        if mixed:
            outputs = Padded(outputs.values.float(), outputs.lengths)
            state = map_state(lambda part: part.float() if part.is_floating_point() else part, state)
        if outputs.values.dim() > 3 and not self._keeps_grid:
            outputs = Padded(outputs.values.flatten(3).mean(dim=3), outputs.lengths)
        pooling = by_attention(self.attention) if self.attention else POOLINGS[self.config.pooling]
        encoded = EncoderOutput(outputs, state, pooling, self.encoder.looks_ahead)
        if not self.members:
            return encoded
        pooled = encoded.pooled()
        return replace(encoded, members=self.members(*described, pooled), known_pooled=pooled)

    def losses(self, batch: Batch, window: int | None = None, mixed: bool = False) -> Iterator[tuple[Tensor, Batch]]:
        """Each window, with the sum over its targets. The weights may be updated between one and the next."""
        self.check_truncate(window)
        for encoded, part in self._read(batch, window, mixed):
            losses = (_mean([head.loss(own, part) for own in encoded.by_member()]) for head in self.heads.values())
            scaled = (
                loss if scale == 1 else scale * loss for loss, scale in zip(losses, self._loss_scales, strict=True)
            )
            yield reduce(torch.add, scaled), part

    def penalty(self) -> Tensor:
        if not (self.config.penalties or self.config.encoder):  # Asking every layer would slow a small step.
            return self.members.penalty() if self.members else torch.zeros(())
        decoders = [part for head in self.heads.values() for part in head.children() if isinstance(part, Layer)]
        penalties = [decoder.penalty() for decoder in decoders]
        if self.members:
            penalties.append(self.members.penalty())
        return sum(penalties, self.encoder.penalty())

    def undecayed(self) -> Iterator[Tensor]:
        """The parameters that weight decay leaves alone."""
        return iter(())

    def _window(self, batch: Batch, window: int | None) -> int | None:
        """For reading without learning: `window` if the batch needs it, and it changes no result."""
        return window if window and window < batch.total_length and not batch.cuts and self.is_streamable else None

    def _read(self, batch: Batch, window: int | None, mixed: bool = False) -> Iterator[tuple[EncoderOutput, Batch]]:
        """The state is carried from each window into the next, and its gradient is not."""
        state: State = None
        carried: dict[str, State] = {}
        for part in batch.windows(window):
            views = next(iter(self.heads.values())).views(part)
            on_device = part.to(self.device)
            encoded = self(on_device if views is part else views.to(self.device), state, mixed)
            if carried:
                encoded = replace(encoded, carried=carried)
            yield encoded, on_device
            if window:
                state = detach_state(encoded.state)
                carried = self._carried(on_device, carried)

    def _carried(self, batch: Batch, before: Mapping[str, State]) -> dict[str, State]:
        return {task.target: self.heads[task.name].carried(batch, before.get(task.target)) for task in self.tasks}

    def _read_on(self, batch: Batch, past: StreamState | None) -> tuple[EncoderOutput, StreamState]:
        carried = dict(zip((task.target for task in self.tasks), past.heads, strict=True)) if past else {}
        encoded = self(batch, past and past.state)
        if past:
            encoded = replace(encoded, past=past, carried=carried)
        after = encoded.as_stream_state(tuple(self._carried(batch, carried).values()))
        return replace(encoded, known_pooled=after.pooled), after  # So that no head pools again.

    @torch.no_grad()
    def read_on(self, batch: Batch, past: StreamState) -> StreamState:
        """The new past, with no predictions."""
        with gpu_arithmetic(self.device):
            return self._read_on(batch.to(self.device), past)[1]

    @torch.no_grad()
    def predict(
        self, batch: Batch, per: Per | None = None, window: int | None = None, past: StreamState | None = None
    ) -> tuple[list[pa.RecordBatch], StreamState]:
        """Each task's predictions after `past`, and the new past. Only a sequence that is alone is read in windows."""
        predictions: list[list[pa.RecordBatch]] = [[] for _ in self.tasks]
        with gpu_arithmetic(self.device):
            for part in batch.windows(self._window(batch, window) if len(batch) == 1 else None):
                part = part.to(self.device)
                encoded, past = self._read_on(part, past)
                is_last = part.start + part.total_length == batch.total_length
                for index, task in enumerate(self.tasks):
                    if is_last or task.per_when_asked(per) == "token":
                        own = self.heads[task.name].predict(encoded, part, task.per_when_asked(per))
                        predictions[index].append(own)
        assert past
        return [pa.concat_batches(own) if len(own) > 1 else own[0] for own in predictions], past

    @torch.no_grad()
    def metric_sums(self, batch: Batch | None = None, window: int | None = None) -> MetricSums:
        """What a batch adds to the metrics. With no batch, zeros."""
        batch = Batch.empty(self.preprocessor, 1) if batch is None else batch
        window = self._window(batch, window) if self.tasks.learns_per_token else None
        sums = {"sequences": torch.tensor(batch.sequences)}
        with gpu_arithmetic(self.device):
            # A batch in windows is too long to hold all its outputs, so it is read again for each head.
            whole = None if window else list(self._read(batch, None))
            for task in self.tasks:
                own = self.heads[task.name].window_sums(whole or self._read(batch, window))
                sums |= {f"{task.section}/{name}": value for name, value in own.items()}
        for name in self._categories:
            ids, readers = self._ids_of(batch, name), _readers(batch, name)
            sums[f"unseen/{name}"] = torch.stack([(own * readers).sum() for own in (ids == UNSEEN, ids > MISSING)])
        return sums

    def _ids_of(self, batch: Batch, name: str) -> Tensor:
        return ids_of(batch.columns[name])

    def metrics(self, sums: MetricSums) -> Metrics:
        """Each task's, with its `metric_names` first, then those of the inputs."""
        by_task = []
        for task, target in self.tasks.with_targets(self.preprocessor):
            found = self.heads[task.name].metrics(under(f"{task.section}/", sums))
            by_task.append({name: found[name] for name in task.metric_names(target)} | found)
        unseen = {f"{UNSEEN_RATE}.{name}": ratio(*sums[f"unseen/{name}"]) for name in self._categories}
        metrics = self.tasks.joined_metrics(by_task)
        metrics.setdefault("sequences", int(sums["sequences"]))  # A forecast counts only the windows that it can score.
        return metrics | unseen


def _readers(batch: Batch, name: str) -> Tensor | int:
    """For each id of a column, how many label rows have it."""
    if not batch.cuts:
        return 1
    column = batch.columns[name]
    readers = torch.from_numpy(batch.cuts.readers(batch.total_length)[:, : column.total_length])
    return readers.flatten().repeat_interleave(column.values.flatten()) if isinstance(column, Bags) else readers


def _mean(losses: list[Tensor]) -> Tensor:
    return torch.stack(losses).mean() if len(losses) > 1 else losses[0]
