"""Encoded columns to the vectors that the encoder reads."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import FIRST_ID, PADDING, UNSEEN, Vocabulary
from sparkseq.dataset.bags import Bags
from sparkseq.errors import InputError
from sparkseq.nn import Padded
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.nn.layers.embedding import EmbeddedBatch, EmbeddingTable

_FEW_DRAWS, _DRAWS_PER_ID = 1 << 17, 16


def embedding_width(values: int, widest: int) -> int:
    return min(widest, 8 * math.ceil(math.sqrt(values + 1) / 2))


class Embedded(EmbeddingTable):
    """An embedding for each id, or the mean of a bag's.

    Training sometimes shows a value as unseen, the more often the rarer it is, so that the model knows
    what to do with values that really are.
    """

    unseen_rate: Tensor
    shares: Tensor
    is_frozen: Tensor | None

    def __init__(
        self,
        vocabulary: Vocabulary,
        width: int,
        dropout: float,
        most_learned: int | None = None,
        normalises: bool = False,
    ) -> None:
        """Past the `most_learned` commonest values, an embedding stays at 0, or as another model has it."""
        super().__init__()
        self.width, self._normalises = width, normalises
        # Where size does not matter, a small start is soon outweighed by what is learned.
        deviation = 0.02 if normalises else 0.1
        self.weight = nn.Parameter(deviation * torch.randn(FIRST_ID + len(vocabulary.values), self.width))
        self.weight.data[:FIRST_ID] = 0
        self.dropout = Dropout(dropout)
        counts = torch.tensor(vocabulary.counts, dtype=torch.float32).clamp(min=1)  # A warm start may have a 0.
        rate = (dropout / (dropout + counts)).clamp(min=dropout / 100)
        self.register_buffer("unseen_rate", torch.cat([torch.zeros(FIRST_ID), rate]), persistent=False)
        self.register_buffer("shares", counts / counts.sum(), persistent=False)
        is_frozen = None
        if most_learned is not None and most_learned < len(counts):
            is_frozen = torch.zeros(len(self.weight), 1, dtype=torch.bool)
            is_frozen[FIRST_ID + counts.argsort(descending=True, stable=True)[most_learned:]] = True
            self.weight.data.masked_fill_(is_frozen, 0)
        self.register_buffer("is_frozen", is_frozen, persistent=False)

    def forward(self, tokens: Tensor | Bags) -> Tensor:
        ids = tokens.ids if isinstance(tokens, Bags) else tokens
        if self.training and self.dropout.p:
            ids = ids.masked_fill(_draws(tokens) < self.unseen_rate[ids], UNSEEN)
        rows, (weight,) = self.gather_rows(ids, always=self.training and self.is_frozen is not None)
        if self.training and self.is_frozen is not None:
            is_frozen = self.is_frozen.new_zeros(len(weight), 1).index_put_((rows,), self.is_frozen[ids])
            weight = weight.detach().where(is_frozen, weight)
        ids = rows
        if not isinstance(tokens, Bags):
            return self.dropout(self._normalised(functional.embedding(ids, weight, padding_idx=PADDING)))
        means = functional.embedding_bag(ids.long(), weight, tokens.starts.flatten(), mode="mean", padding_idx=PADDING)
        return self.dropout(self._normalised(means.view(*tokens.starts.shape, self.width)))

    def _normalised(self, vectors: Tensor) -> Tensor:
        return functional.layer_norm(vectors, (self.width,)) if self._normalises else vectors

    def typical(self, vectors: Tensor) -> Tensor:
        """What `vectors` would be if they said nothing: the mean embedding in training."""
        return (self.shares @ self._normalised(self.weight[FIRST_ID:])).expand_as(vectors)

    def looked_up(self, ids: Padded) -> EmbeddedBatch | None:
        """The same vectors with their table, if the kernel can use it: each token has one id, and no noise."""
        if not ids.values.is_cpu or isinstance(ids, Bags) or (self.training and self.dropout.p):
            return None
        lookup, (table,) = self.gather_rows(ids.values, always=True)
        # The padding's row gets no gradient, since no layer looks at the padding.
        return EmbeddedBatch.at(self._normalised(table), lookup, ids.lengths)


def _draws(tokens: Tensor | Bags) -> Tensor:
    """A random number for each id.

    Bags of like sizes draw as if they were padded to the largest, which a stored run needs to resume exactly.
    """
    if not isinstance(tokens, Bags):
        return torch.rand(tokens.shape, device=tokens.device)
    count, sizes, device = len(tokens.ids), tokens.values.flatten(), tokens.ids.device
    if len(sizes) * tokens.largest > max(_FEW_DRAWS, _DRAWS_PER_ID * count):
        return torch.rand(count, device=device)
    shifts = torch.arange(len(sizes), device=device) * tokens.largest - tokens.starts.flatten()
    places = torch.arange(count, device=device) + shifts.repeat_interleave(sizes, output_size=count)
    return torch.rand(len(sizes) * tokens.largest, device=device)[places]


class Indicators(nn.Module):
    """A mark for each id, or for each of a bag's. It has no weights that could grow to escape a penalty behind it."""

    shares: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        counts = torch.tensor(vocabulary.counts[: vocabulary.first_size], dtype=torch.float32)
        self.width = FIRST_ID + len(counts)
        shares = functional.pad(counts / counts.sum().clamp(min=1), (FIRST_ID, 0))
        self.register_buffer("shares", shares, persistent=False)

    def forward(self, tokens: Tensor | Bags) -> Tensor:
        """A value that a warm start has added counts as unseen."""
        ids = (tokens.ids if isinstance(tokens, Bags) else tokens).long()
        ids = ids.where(ids < self.width, UNSEEN)
        marks = torch.eye(self.width, device=ids.device)
        if not isinstance(tokens, Bags):
            return marks[ids]
        means = functional.embedding_bag(ids, marks, tokens.starts.flatten(), mode="mean")
        return means.view(*tokens.starts.shape, self.width)

    def typical(self, vectors: Tensor) -> Tensor:
        return self.shares.expand_as(vectors)


class Standardised(nn.Module):
    """A missing number is shown as the mean, with a mark beside it if training saw any to learn from."""

    bounds: Tensor | None
    """Of an input that is the target too, and so has a linear scale: its outliers are shown as these."""

    def __init__(self, scale: Scale) -> None:
        super().__init__()
        self.register_buffer(
            "bounds", torch.tensor(scale.standard_bounds()) if scale.bounds else None, persistent=False
        )
        self.marks = scale.has_missing
        self.width = scale.width * (2 if self.marks else 1)

    def forward(self, values: Tensor, carries: bool = False) -> Tensor:
        """If it `carries`, a missing number is shown as the last known one of its sequence, still with its mark."""
        known = values.nan_to_num()
        if carries:
            steps = torch.arange(values.shape[1], device=values.device)[:, None]
            known = known.gather(1, (steps * ~values.isnan()).cummax(dim=1).values)
        if self.bounds is not None:
            known = known.clamp(*self.bounds)
        return torch.cat([known, values.isnan().to(known.dtype)], dim=-1) if self.marks else known

    def typical(self, vectors: Tensor) -> Tensor:
        """What `vectors` would be if each number were the usual one. The marks stay."""
        numbers = self.width // 2 if self.marks else self.width
        return functional.pad(vectors[..., numbers:], (numbers, 0))


def grid_of(codecs: dict[str, Codec], dims: int) -> tuple[int, ...]:
    """The one shape of the frames (2 dims) or volumes (3) among the inputs. A leading axis is their channels."""
    shapes = {name: c.shape for name, c in codecs.items() if isinstance(c, Scale) and len(c.shape) >= dims}
    grids = {shape[-dims:] for shape in shapes.values()}
    if len(grids) != 1:
        raise InputError(
            f"model: a convolutional cell needs number inputs whose tokens share their last {dims} axes, "
            f"and the inputs have {shapes or 'none'}.\n"
            "Give it a column of frames, as (height, width) or (channels, height, width)."
        )
    return grids.pop()


def is_on(grid: tuple[int, ...], codec: Codec) -> bool:
    return bool(grid) and isinstance(codec, Scale) and codec.shape[-len(grid) :] == grid
