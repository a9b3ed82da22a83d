"""The keys of a config's `data` section."""

import datetime
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, field_validator, model_validator

from sparkseq.columns.arrays import BadValue
from sparkseq.credentials import scrubbed
from sparkseq.examples.assigner import SplitAssigner
from sparkseq.examples.names import folded
from sparkseq.examples.spec import Overlong
from sparkseq.examples.splits import (
    SOURCE,
    SPLITS,
    ColumnCutoff,
    Cutoff,
    LastCutoff,
    ShareCutoff,
    TimeCutoff,
    by_column,
)
from sparkseq.settings import Settings, added_key
from sparkseq.storage import absolute


def listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


class _Absolute(str):
    """A path as it reads on this machine. On a cluster, Spark may mean another place by what was `given`."""

    given: str


def _absolute(given: str) -> str:
    path = _Absolute(absolute(given))
    path.given = given
    return path


def as_given(path: str | Path) -> str:
    return path.given if isinstance(path, _Absolute) else str(path)


Location = Annotated[str, Field(min_length=1), AfterValidator(_absolute)]
Names = Annotated[list[str], BeforeValidator(listed)]
Options = dict[str, str | bool | int | float]
FileFormat = Literal["parquet", "orc", "csv", "tsv", "json", "jsonl", "feather", "excel"]


class Source(Settings):
    """A table: files, a catalog table or a query. A bare string is a `path`."""

    path: Location | None = None
    """A file, a folder, a glob or a URI."""
    format: FileFormat | None = None
    """The file format. Default: from the files' extension."""
    options: Options = {}  # noqa: RUF012
    """Options for Spark's reader, such as `sep`, and sparkseq's own: `decimal`, `dayFirst` and, for Excel, `sheet`."""
    table: str | None = None
    """A table in Spark's catalog."""
    sql: str | None = None
    """A query."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.path, self.table, self.sql].count(None) != 2:
            raise ValueError("a source needs exactly one of path, table and sql.")
        if self.path is None and (self.format or self.options):
            raise ValueError("format and options go with a path.")
        if self.options.get("decimal", ".") not in (".", ","):
            raise ValueError('options.decimal is "." or ",".')
        if not isinstance(self.options.get("dayFirst", True), bool):
            raise ValueError("options.dayFirst is true or false.")
        return self

    def __str__(self) -> str:
        return scrubbed(self.path or self.table or "the query")


class After(Settings):
    """A split by time."""

    after: float | str
    """A value of the first `order_by` column. What happens at it, or later, is held out."""

    @field_validator("after", mode="before")
    @classmethod
    def _instant(cls, given: Any) -> Any:
        given = given.isoformat() if isinstance(given, datetime.date) else given
        if isinstance(given, bool) or not isinstance(given, str | int | float) or not str(given).strip():
            raise ValueError(f"expected a time or a number, got {given!r}.")
        try:
            TimeCutoff("", given if isinstance(given, str) else float(given)).instant  # noqa: B018
        except BadValue:
            raise ValueError(
                f'"{given}" is not an ISO time.\n'
                "Write times as 2024-01-31 or 2024-01-31 13:45:00. A zone is Z or +09:00."
            ) from None
        return given


class Last(Settings):
    """A split by place in each sequence."""

    last: PositiveInt
    """This many of each key's last events are held out or, for `forecast`, of each series' last periods."""


class ByColumn(Settings):
    """A split by a column."""

    column: Annotated[str, Field(min_length=1)]
    """A column of the label table if there is one, and else of the training source."""
    value: list[str]
    """The value that marks a held-out row, or a list of them."""

    @model_validator(mode="before")
    @classmethod
    def _both_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() < {"column", "value"}:
            raise ValueError("a split by a column needs both column and value.\nWrite {column: split, value: test}.")
        return given

    @field_validator("value", mode="before")
    @classmethod
    def _as_categories(cls, given: Any) -> list[str]:
        if given == []:
            raise ValueError("expected a value or a list of values, got an empty list.")
        return list(dict.fromkeys(map(_as_category, given if isinstance(given, list) else [given])))


def _as_category(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    if isinstance(value, str | datetime.date):
        return unicodedata.normalize("NFC", str(value))
    raise ValueError(f"expected a string, an integer or a boolean, got {'nothing' if value is None else repr(value)}.")


class LabelTable(Settings):
    source: Source
    as_of: str | None = None
    """Its column with the moment of each label. An example has only the events strictly before it."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"source": given} if isinstance(given, str) else given


def _held_out(given: Any) -> Any:
    if isinstance(given, After) or (isinstance(given, dict) and "after" in given):
        return After.model_validate(given)
    if isinstance(given, Last) or (isinstance(given, dict) and "last" in given):
        return Last.model_validate(given)
    if isinstance(given, ByColumn) or (isinstance(given, dict) and given.keys() & {"column", "value"}):
        return ByColumn.model_validate(given)
    if isinstance(given, str) and re.fullmatch(r"\d*\.?\d+", given):
        given = float(given)
    if isinstance(given, str | dict | Source):
        return Source.model_validate(given)
    if given is None or (isinstance(given, int | float) and 0 <= given < 1):
        return float(given or 0)
    raise ValueError(
        "expected a share from 0 to below 1, a source, {after: a time}, {last: N} or {column: ..., value: ...}, "
        f"got {given}."
    )


HeldOut = Annotated[float | After | Last | ByColumn | Source, BeforeValidator(_held_out)]


class DataConfig(Settings):
    train: Source
    """The table to train on: a source."""
    validation: HeldOut = 0.1
    """The validation data: a share of the training source's sequences (0 for none), another source,
    `{after: a time}`, `{last: N}` events of each key, or `{column: split, value: validation}`. For a single series, a
    share takes its last events. For `forecast` it does so in every series, `{last: N}` takes N periods, and the default
    is the last horizon."""
    test: HeldOut = 0.0
    """The test data, in the same forms as `validation`. It is scored once, with the final model."""
    group_by: Names = []  # noqa: RUF012
    """The key columns: events with the same key form one sequence. With `order_by` alone, the table is one series."""
    order_by: Names = []  # noqa: RUF012
    """The columns that order a sequence's events. Without them, each row is a sequence."""
    labels: LabelTable | None = None
    """A table whose rows are the examples, joined to the events on `group_by`: `{source: ..., as_of: column}`."""
    max_length: PositiveInt | None = None
    """The most tokens in a sequence; `overlong` says what happens to longer ones. Default: no cut, and a sequence of
    over 500,000 tokens is refused. With `summaries` it bounds only what the encoder reads, and the default is 128.
    For `forecast`, the most periods of a series that training keeps."""
    overlong: Overlong = "keep_last"
    """What happens to a sequence longer than `max_length`."""
    summaries: bool | None = added_key(None)
    """Whether the model sees the moment of prediction and summaries of the whole history, beside the latest events.
    Default: true for event rows with one answer for each sequence."""
    merge_moments: bool = added_key(True)
    """With `summaries`, whether the encoder reads the events that share a moment as one token."""
    labels_together: bool | None = added_key(None)
    """Whether a key's label rows train in one step, on [one pass](data.md#one-pass-for-a-keys-labels) over its events,
    if the model allows that. Default: true."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.group_by and not self.order_by:
            raise ValueError(
                "group_by and order_by go together.\n"
                "Set order_by if each row is an event, and neither if each row is a sequence."
            )
        if sum(self.shares().values()) >= 1:
            raise ValueError("validation and test leave nothing to train on.\nLower their shares.")
        by_time = [cutoff for cutoff in self.cutoffs() if isinstance(cutoff, TimeCutoff)]
        if (by_time or self.labels) and not self.order_by:
            key = f"{by_time[0].split}.after" if by_time else "labels"
            raise ValueError(f"{key} is for event rows.\nSet group_by and order_by, or give a second source.")
        self._check_splits_by_column()
        for name in self.by_last():
            if self.labels or not self.order_by:
                raise ValueError(
                    f"{name}.last takes each key's last events, so it is for event rows with no label table.\n"
                    "Hold out a share, or by a column."
                )
        if self.labels and len(self.cutoffs()) > len(by_column(self.cutoffs())) and not self.labels.as_of:
            raise ValueError("a split by time needs to know when each label was made.\nSet labels.as_of.")
        instants = [cutoff.instant for cutoff in by_time]
        if len(instants) == 2 and (instants[0].kind != instants[1].kind or instants[0].values >= instants[1].values):
            raise ValueError("validation.after must be earlier than test.after.")
        return self

    def _check_splits_by_column(self) -> None:
        validation, test = self.validation, self.test
        if isinstance(validation, ByColumn) and isinstance(test, ByColumn):
            shared = [value for value in test.value if value in validation.value]
            if shared and folded(validation.column) == folded(test.column):
                raise ValueError(f'validation and test both hold out "{shared[0]}".\nGive each its own values.')
        elif isinstance(validation, ByColumn):
            self._check_beside_column("test", test)
        elif isinstance(test, ByColumn):
            self._check_beside_column("validation", validation)

    def _check_beside_column(self, name: str, split: float | After | Last | ByColumn | Source) -> None:
        """Of one split, where the other goes by a column."""
        is_last_events = self.is_one_series and name in self.shares()
        if name == "test" and (isinstance(split, After) or is_last_events):
            problem = "a test on the latest events would take rows that validation's column holds out"
        elif self.labels and is_last_events:
            problem = "a share of a single series' label rows cannot be taken beside a split by a column"
        elif self.labels and isinstance(split, Source):
            problem = f"the source of {name} shares the label table, and would take rows that the column holds out"
        else:
            return
        raise ValueError(f"{problem}.\nHold out {name} by a column too, or set it to 0.")

    @property
    def is_one_series(self) -> bool:
        return bool(self.order_by) and not self.group_by

    def splits(self) -> list[str]:
        return [name for name in SPLITS if getattr(self, name)]

    def cut_from_train(self) -> list[str]:
        """The splits that have no source of their own."""
        return [name for name in self.splits() if name not in self.sources()]

    def by_last(self) -> list[str]:
        return [name for name in self.splits() if isinstance(getattr(self, name), Last)]

    def shares(self) -> dict[str, float]:
        splits = {"validation": self.validation, "test": self.test}
        return {name: share for name, share in splits.items() if isinstance(share, float) and share}

    def cutoffs(self) -> tuple[Cutoff, ...]:
        """The earliest first."""
        cutoffs: list[Cutoff] = []
        for name, split in (("test", self.test), ("validation", self.validation)):
            if isinstance(split, After):
                cutoffs.insert(0, TimeCutoff(name, split.after))
            elif isinstance(split, ByColumn):
                cutoffs.insert(0, ColumnCutoff(name, split.column, tuple(split.value)))
            elif isinstance(split, Last):
                cutoffs.insert(0, LastCutoff(name, split.last, until=cutoffs[0] if cutoffs else None))
            elif self.is_one_series and name in self.shares():
                cutoffs.insert(0, ShareCutoff(name, self.shares()[name], until=cutoffs[0] if cutoffs else None))
        return tuple(cutoffs)

    def series_cutoffs(self) -> tuple[Cutoff, ...]:
        """For a forecast, all of whose splits go by time."""
        given = {cutoff.split: cutoff for cutoff in self.cutoffs()}
        for name in self.splits()[1:]:
            split = getattr(self, name)
            if isinstance(split, Source):
                given[name] = ColumnCutoff(name, SOURCE, (name,))
            elif isinstance(split, float):
                given[name] = ShareCutoff(name, split)
        return tuple(given[name] for name in self.splits()[1:])

    def split_columns(self) -> dict[str, str]:
        """The columns that splits go by, each with the key that names it."""
        return {cutoff.column: f"data.{cutoff.split}.column" for cutoff in by_column(self.cutoffs())}

    def assigner(self, split: str) -> SplitAssigner:
        """For the source of this split."""
        if split != "train":
            return SplitAssigner(split)
        return SplitAssigner(split, cutoffs=self.cutoffs(), **({} if self.is_one_series else self.shares()))

    def tables(self) -> dict[str, Source]:
        """All that is read, by its key."""
        return self.sources() | ({"labels": self.labels.source} if self.labels else {})

    def sources(self) -> dict[str, Source]:
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: source for name, source in splits.items() if isinstance(source, Source)}
