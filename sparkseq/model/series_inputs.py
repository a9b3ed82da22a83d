"""A window's target and inputs, as the tokens that the encoder reads. A token is a patch of periods.

The inputs that are known ahead do not go through the encoder. As in a regression with correlated errors, their effect
is taken out of the past, the rest is forecast, and their effect in the horizon is put back. A promotion in the last
season is then not mistaken for a seasonal peak.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import MISSING, Vocabulary
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.encoding import BY_PERIOD, CONSTANT
from sparkseq.dataset.series.windows import Windows
from sparkseq.model.inputs import Embedded
from sparkseq.nn.transfer import send
from sparkseq.tasks.forecast.scaling import CHANNELS, ScaledPast, ScaledWindows, Spread, mean_where, squashed

_EFFECT_WIDTH = 16
_LASSO = 0.002
_LARGEST_EFFECT = 5
_LARGEST_INPUT = 10
"""In deviations."""


class Effects(nn.Module):
    """Each input's effect is linear, by a slope that depends on the series' constants. A small network adds bends."""

    def __init__(self, inputs: int, constants: int) -> None:
        super().__init__()
        self.slopes = nn.Linear(constants + 1, 4 * inputs)
        self.hinges = nn.Linear(inputs, _EFFECT_WIDTH)
        self.bends = nn.Linear(_EFFECT_WIDTH, 2, bias=False)
        for parameter in (*self.slopes.parameters(), *self.bends.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor, usual: Tensor, constants: Tensor) -> Tensor:
        """(windows, periods, 2), against the window's `usual` inputs. A period's inputs also bear on the next."""
        slopes = self.slopes(functional.pad(constants, (0, 1), value=1)).unflatten(1, (-1, 4))
        now, later = ((inputs - usual) @ slopes).chunk(2, dim=2)
        return now + functional.pad(later, (0, 0, 1, -1)) / 4 + self.bends(self.hinges(inputs).relu()) / 2

    def penalty(self) -> Tensor:
        """A group lasso. Inputs that move with the calendar, as rivals' prices do, offer many ways to fit by chance."""
        squares = self.slopes.weight.square().sum(dim=1) + self.slopes.bias.square()
        by_input = squares.view(-1, 4).sum(dim=1) + self.hinges.weight.square().sum(dim=0)
        return _LASSO * ((by_input + 1e-6).sqrt().sum() + self.bends.weight.square().sum())


class SeriesInputs(nn.ModuleList):
    """An embedding for each category, and then any `Effects`."""

    def __init__(self, preprocessor: Preprocessor, config: ModelConfig) -> None:
        assert preprocessor.series
        spec, codecs = preprocessor.spec, preprocessor.codecs
        embeddings = {}
        for name in (*spec.known_ahead, *spec.past_only, *spec.constants):
            if isinstance(codec := codecs[name], Vocabulary):
                dropout = config.dropout if name in spec.constants else 0.0
                embeddings[name] = Embedded(codec, config.embedding, dropout, config.learned_values)
        super().__init__(embeddings.values())
        self.by_name = embeddings
        self._spec = spec
        self._layout = preprocessor.series
        self._channels = preprocessor.series_channels

        def width(names: list[str]) -> int:
            return sum(embeddings[name].width if name in embeddings else codecs[name].width for name in names)

        self.constants_width = width(spec.constants)
        self.token_shape = (self._layout.patch * (CHANNELS + 3 * width(spec.past_only)),)
        numbers_first = sorted(spec.known_ahead, key=lambda name: name in embeddings)
        self._ahead_widths = [width([name]) for name in numbers_first]
        self._hidden_share = config.dropout * 2 / 3 * (1 - 1 / max(len(spec.known_ahead), 1))
        if spec.known_ahead:
            self.append(Effects(width(spec.known_ahead), self.constants_width))

    def read(self, windows: Windows) -> tuple[Tensor, ScaledWindows]:
        """The tokens, and what the head needs beside the encoder's output."""
        layout, context = self._layout, self._layout.context
        constants, _ = self._vectors(
            self._spec.constants, CONSTANT, windows.constant_numbers[:, None], windows.constant_ids[:, None]
        )
        values, is_known = windows.past.nan_to_num(), ~windows.past.isnan()
        raw = spread = Spread.of(values, is_known, layout)
        multiplies = (values >= 0).all(dim=1, keepdim=True) & layout.is_never_negative
        effects = values.new_zeros(len(values), context + layout.horizon)
        if self._spec.known_ahead:
            effects = self._effects(windows, is_known, raw, multiplies, constants[:, 0])
            before = effects[:, :context] * is_known
            values = values * (-before * multiplies).exp() - before * ~multiplies * raw.deviation
            spread = Spread.of(values, is_known, layout)
        past = ScaledPast.of(values, is_known, spread, layout)
        channels = torch.cat([past.channels(), *self._past_only(windows)], dim=2)
        tokens = channels.reshape(len(values), context // layout.patch, *self.token_shape)
        return tokens, ScaledWindows(past, effects[:, context:], multiplies, raw, constants[:, 0])

    def _effects(
        self, windows: Windows, has_target: Tensor, raw: Spread, multiplies: Tensor, constants: Tensor
    ) -> Tensor:
        """They average 0 over the past. A missing input has its usual value.

        Training hides whole inputs from a window, so that none of several is trusted for what the others show too.
        """
        context = self._layout.context
        inputs, is_known = self._vectors(self._spec.known_ahead, BY_PERIOD, windows.numbers, windows.ids)
        usual = mean_where(inputs[:, :context], is_known[:, :context])
        swing = (raw.deviation / raw.mean.abs().clamp(min=raw.deviation)).float()
        if self.training and self._hidden_share:
            draws = torch.rand(len(inputs), 1, len(self._ahead_widths), device=inputs.device)
            owners = torch.from_numpy(arrays.owners_of(np.array(self._ahead_widths)))
            is_known = is_known & (draws >= self._hidden_share)[..., send(owners, inputs.device)]
        # A holiday may take the same share of every series, while a price moves each by a share of its own swing.
        fixed, by_swing = self[-1](inputs.where(is_known, usual), usual, constants).unbind(dim=2)
        effects = (fixed / 2 + by_swing * swing.where(multiplies, 1)).double()
        effects = effects - mean_where(effects[:, :context], has_target)
        return effects.where(~multiplies, effects.clamp(-_LARGEST_EFFECT, _LARGEST_EFFECT))

    def _past_only(self, windows: Windows) -> list[Tensor]:
        """Each input as it is, against its own past in the window, and with a mark where it is missing."""
        if not self._spec.past_only:
            return []
        past = slice(self._layout.context)
        inputs, is_known = self._vectors(
            self._spec.past_only, BY_PERIOD, windows.numbers[:, past], windows.ids[:, past]
        )
        centred = (inputs - mean_where(inputs, is_known)) * is_known
        return [inputs, squashed(centred / (mean_where(centred.abs(), is_known) + 1e-3)), (~is_known).float()]

    def _vectors(self, names: list[str], kind: str, numbers: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """(windows, periods, width), with 0 where an input is missing; and where it is not."""
        channels = self._channels[kind]
        spans = [channels.numbers[name] for name in names if name in channels.numbers]
        own = numbers[..., spans[0].start : spans[-1].stop] if spans else numbers[..., :0]
        vectors, is_known = [own.nan_to_num().clamp(-_LARGEST_INPUT, _LARGEST_INPUT)], [~own.isnan()]
        categories = [name for name in names if name in self.by_name]
        for name in categories:
            column = ids[..., channels.ids.index(name)]
            vectors.append(self.by_name[name](column))
            is_known.append((column != MISSING)[..., None].expand_as(vectors[-1]))
        return torch.cat(vectors, dim=2), torch.cat(is_known, dim=2)
