"""Each task's part of the report: its figures of where the model goes wrong, and its sample predictions."""

from dataclasses import dataclass
from typing import Self

from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.report import plots
from sparkseq.report.advice import leading_metric
from sparkseq.report.charts import Chart
from sparkseq.report.sample_evaluation import Band
from sparkseq.report.samples import SamplePrediction, samples, shown_input
from sparkseq.report.wording import explained_score, token_word
from sparkseq.tasks.answers import Answers
from sparkseq.tasks.figures import Confusion, Deciles, Histogram, Residuals, ScoreTable
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task


@dataclass(frozen=True)
class TaskSection:
    task: Task
    has_labels: bool
    explained_score: str
    """In words."""
    by_length: Chart
    matrices: list[Confusion]
    charts: list[Chart]
    tables: list[ScoreTable]
    shown_input: str
    samples: list[SamplePrediction]

    @classmethod
    def of(cls, task: Task, preprocessor: Preprocessor, metric: str, bands: list[Band], answers: list[Answers]) -> Self:
        """`metric` is the one that picked the epoch."""
        target = Target.of(preprocessor, task.target)
        leading = leading_metric(task, preprocessor, metric)
        # Short bands may each hold one class, and so have no AUC.
        banded = leading if all(band.metrics[leading] is not None for band in bands) else f"{task.metric_prefix}loss"
        figures = task.figures(target, answers)
        charts = []
        for figure in figures:
            if isinstance(figure, Residuals):
                charts += plots.residuals(figure)
            elif isinstance(figure, Histogram):
                charts.append(plots.histogram(figure))
            elif isinstance(figure, Deciles):
                charts.append(plots.calibration(figure))
        return cls(
            task=task,
            has_labels=target.has_labels,
            explained_score=explained_score(task, target),
            by_length=plots.by_length(bands, banded, token_word(preprocessor.spec)),
            matrices=[figure for figure in figures if isinstance(figure, Confusion)],
            charts=charts,
            tables=[figure for figure in figures if isinstance(figure, ScoreTable)],
            shown_input=shown_input(task, preprocessor),
            samples=samples(task, preprocessor, answers),
        )
