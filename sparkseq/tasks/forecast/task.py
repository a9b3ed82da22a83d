"""The keys of `forecast`."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pydantic
from pydantic import PositiveInt, field_validator

from sparkseq import limits
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import SeriesSpec, matching
from sparkseq.tasks.forecast.head import ForecastHead
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task

_Periods = Annotated[int, pydantic.Field(gt=0, le=limits.PERIODS)]


class Forecast(Task):
    title = "Forecasting {}"
    prediction_keys = ("quantiles", "season", "context")
    lower_is_better = ("mase", "smape", "mae", "rmse", "wql")

    per: Literal["sequence"] = "sequence"
    horizon: _Periods
    """How many periods to forecast."""
    season: _Periods | None = None
    """The periods in a season; 1 for none. Default: by the frequency, as 7 for days; for step numbers, from the
    series' autocorrelation."""
    quantiles: list[Annotated[float, pydantic.Field(gt=0, lt=1)]] = pydantic.Field([0.1, 0.5, 0.9], min_length=1)
    """Each gets a column, as 0.1 gets `q10` and 0.975 `q97_5`."""
    backtests: Annotated[PositiveInt, pydantic.Field(le=limits.BACKTESTS)] = 1
    """How many origins are scored in each series, a horizon apart."""
    context: _Periods | None = None
    """How many periods before the origin the model reads. Default: eight seasons, and at least two horizons and 64
    periods; but no more than a typical series has."""

    @field_validator("quantiles")
    @classmethod
    def _ascending(cls, quantiles: list[float]) -> list[float]:
        return sorted(set(quantiles))

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        if names := matching(self.target, list(inputs)):
            raise ValueError(f"inputs.{names[0]}: it is the target, whose past a forecast reads anyway.\nRemove it.")

    def fields(self) -> list[Field]:
        return [self.target_field(Number(per="token", scale="standard"))]

    def series_spec(self) -> SeriesSpec:
        return SeriesSpec(horizon=self.horizon, season=self.season, context=self.context)

    def looks_ahead(self, events: bool) -> bool:
        return False

    def resolve(self, target: Target) -> "Forecast":
        assert target.series
        return self.model_copy(update={"season": target.series.season, "context": target.series.context})

    def metric_names(self, target: Target) -> list[str]:
        return list(self.lower_is_better)

    def head(self, target: Target, features: Features) -> Head:
        assert target.series
        return ForecastHead(target.series, self.quantiles, self.backtests, features)

    def baseline_in_words(self, target: Target) -> str:
        assert target.series
        if target.series.season == 1:
            return "the last known value"
        return f"the value of one season, {target.series.season:,} periods, before"

    def advice(self, metric: str, wins: bool, scores: dict[str, Any]) -> Iterator[str]:
        yield "Check task.season, and add what drives the series as inputs that are known_ahead."
