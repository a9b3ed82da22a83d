"""The network of a forecast, and the choice between it and the one for sequences."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.encoding import BY_PERIOD, CONSTANT
from sparkseq.dataset.series.windows import Windows
from sparkseq.errors import InputError
from sparkseq.model.network import Network
from sparkseq.model.series_inputs import Effects, SeriesInputs
from sparkseq.model.tf32 import gpu_arithmetic
from sparkseq.nn import Padded
from sparkseq.nn.state import State
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features
from sparkseq.tasks.task_list import TaskList


def make_network(preprocessor: Preprocessor, config: ModelConfig, tasks: TaskList, is_stored: bool = False) -> Network:
    kind = Forecaster if preprocessor.series else Network
    return kind(preprocessor, config, tasks, is_stored)


class Forecaster(Network):
    """Its batches hold windows of series."""

    inputs: SeriesInputs  # type: ignore[assignment]

    def _make_inputs(self) -> SeriesInputs:  # type: ignore[override]
        return SeriesInputs(self.preprocessor, self.config)

    def _put_on_grid(self, dims: int) -> None:
        raise InputError("model.cell: forecast reads numbers, not frames.\nTo forecast frames, use the task next.")

    def _features(self, width: int, grid: tuple[int, ...]) -> Features:
        return replace(super()._features(width, grid), constants=self.inputs.constants_width)

    def forward(self, batch: Batch, state: State = None, mixed: bool = False) -> EncoderOutput:
        assert batch.series is not None
        tokens, scaled = self.inputs.read(batch.series)
        return replace(self.encode(Padded(tokens, batch.lengths), [], state, mixed), series=scaled)

    def penalty(self) -> Tensor:
        return sum((part.penalty() for part in self.inputs if isinstance(part, Effects)), super().penalty())

    def undecayed(self) -> Iterator[Tensor]:
        """An input's effect is as large as it is, however few the values are."""
        return self.inputs.parameters()

    @torch.no_grad()
    def forecast(self, windows: Windows) -> pa.RecordBatch:
        """A row for each window and step."""
        batch = Batch.of_windows(windows, self.preprocessor).to(self.device)
        with gpu_arithmetic(self.device):
            return self.heads[None].predict(self(batch), batch, "sequence")

    def _ids_of(self, batch: Batch, name: str) -> Tensor:
        assert batch.series is not None
        for kind, ids in ((BY_PERIOD, batch.series.ids), (CONSTANT, batch.series.constant_ids)):
            if name in (names := self.preprocessor.series_channels[kind].ids):
                return ids[..., names.index(name)]
        return torch.empty(0)
