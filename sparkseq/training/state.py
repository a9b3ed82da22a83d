"""Where a run stands, apart from its tensors. Every rank keeps the same position and the same best."""

from dataclasses import dataclass, field
from typing import Any

from sparkseq.tasks.metrics.sums import Metrics
from sparkseq.tasks.registry import lower_is_better


@dataclass
class TrainingState:
    steps: int = 0
    """The updates made so far."""
    later_windows: int = 0
    """Those of them that carried a truncated batch on."""
    epochs: int = 0
    """The epochs finished and validated."""
    sequences: int = 0
    tokens: int = 0
    seconds: float = 0.0
    """Spent in training steps, waiting for data included."""
    phases: dict[str, float] = field(default_factory=dict)
    """Those seconds, by what they were spent on."""
    epoch_loss: float = 0.0
    """Summed over the steps of the epoch under way."""
    restarts: int = 0
    best_epoch: int = 0
    best: Metrics | None = None
    refit_from: int = 0
    """Once a forecast has begun to learn from the validation split's periods too, the epochs before that."""
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def batches(self) -> int:
        return self.steps - self.later_windows

    def add_seconds(self, phases: dict[str, float]) -> None:
        for phase, seconds in phases.items():
            self.phases[phase] = self.phases.get(phase, 0) + seconds
            self.seconds += seconds

    def is_beaten_by(self, metrics: Metrics, metric: str) -> bool:
        # With nothing to go by, the later weights win.
        unscored = metrics[metric] is None and metrics["loss"] is None
        return self.best is None or unscored or merit(metrics, metric) > merit(self.best, metric)


def merit(scores: Metrics, metric: str) -> list[float]:
    """Higher is better. Equal scores, which are common on a small validation split, go to the lower loss."""
    signed = [(scores.get(name), -1 if lower_is_better(name) else 1) for name in (metric, "loss")]
    return [float("-inf") if score is None else score * sign for score, sign in signed]
