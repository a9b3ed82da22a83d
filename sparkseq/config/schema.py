"""Every key of a config."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sparkseq.columns import AnyColumn
from sparkseq.dataset.recipe import Overlong, Recipe
from sparkseq.dataset.splits import SPLITS
from sparkseq.nn.stack import cell_named
from sparkseq.settings import Settings
from sparkseq.storage import absolute
from sparkseq.tasks import AnyTask


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


Location = Annotated[str, Field(min_length=1), AfterValidator(absolute)]
Names = Annotated[list[str], BeforeValidator(_listed)]
FileFormat = Literal["parquet", "orc", "csv", "tsv", "json", "jsonl"]


class Source(Settings):
    """A table: files, a catalog table or a query. A bare string is a `path`."""

    path: Location | None = None
    """A file, a folder, a glob or a URI."""
    format: FileFormat | None = None
    """By default, what the files' extension says."""
    options: dict[str, str | bool | int | float] = {}  # noqa: RUF012
    """Options for Spark's reader, such as `sep`."""
    table: str | None = None
    sql: str | None = None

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
        return self

    def __str__(self) -> str:
        return self.path or self.table or "the query"


def _share_or_source(given: Any) -> Any:
    if isinstance(given, str) and re.fullmatch(r"\d*\.?\d+", given):
        given = float(given)
    if isinstance(given, str | dict | Source):
        return Source.model_validate(given)
    if given is None or (isinstance(given, int | float) and 0 <= given < 1):
        return float(given or 0)
    raise ValueError(f"expected a share from 0 to below 1, or a source, got {given}.")


HeldOut = Annotated[float | Source, BeforeValidator(_share_or_source)]


class DataConfig(Settings):
    train: Source
    validation: HeldOut = 0.1
    """A share of the training source's sequences (0 for none), or a source."""
    test: HeldOut = 0.0
    """The same, scored once with the best weights."""
    group_by: Names = []  # noqa: RUF012
    """The columns that name an event's sequence. Without them, each row is a sequence."""
    order_by: Names = []  # noqa: RUF012
    """The columns that order a sequence's events."""
    max_length: PositiveInt | None = None
    overlong: Overlong = "keep_last"
    """What happens to a sequence longer than `max_length`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.group_by) != bool(self.order_by):
            raise ValueError(
                "group_by and order_by go together.\n"
                "Set both if each row is an event, and neither if each row is a sequence."
            )
        if sum(self.shares().values()) >= 1:
            raise ValueError("validation and test leave nothing to train on.\nLower their shares.")
        return self

    def splits(self) -> list[str]:
        return [name for name in SPLITS if getattr(self, name)]

    def shares(self) -> dict[str, float]:
        """The splits that are cut from the training source."""
        splits = {"validation": self.validation, "test": self.test}
        return {name: share for name, share in splits.items() if isinstance(share, float) and share}

    def sources(self) -> dict[str, Source]:
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: source for name, source in splits.items() if isinstance(source, Source)}


Rate = Annotated[float, Field(ge=0, lt=1)]
Module = Annotated[str, AfterValidator(lambda module: absolute(module) if module.endswith(".py") else module)]

_CELL_KEYS = (
    "cell",
    "cell_options",
    "layers",
    "hidden",
    "bidirectional",
    "batch_norm",
    "input_dropout",
    "recurrent_dropout",
    "penalties",
)


class ModelConfig(Settings):
    cell: str = "lstm"
    cell_options: dict[str, JsonValue] = {}  # noqa: RUF012
    """Arguments for the cell, such as `kernel_size`."""
    layers: PositiveInt = 1
    hidden: PositiveInt = 128
    """The width of each layer, in each direction."""
    bidirectional: bool | None = None
    """By default true, except where a prediction must not see later tokens."""
    batch_norm: bool = False
    input_dropout: Rate = 0.0
    """On each layer's input, with one mask for all of a sequence."""
    recurrent_dropout: Rate = 0.0
    """The same on each layer's state."""
    penalties: dict[str, dict[str, NonNegativeFloat]] = {}  # noqa: RUF012
    """L1 and L2 rates, as in `{recurrent: {l2: 0.0001}}`."""
    encoder: dict[str, JsonValue] | None = None
    """A tree of registered layers, in place of all the keys above."""
    modules: Annotated[list[Module], BeforeValidator(_listed)] = []  # noqa: RUF012
    """Python files or modules that register the user's own layers."""
    pooling: Literal["last", "mean", "max"] = "max"
    """How a sequence's outputs become one vector, for a per-sequence task."""
    embedding: PositiveInt = 128
    """The widest embedding. A small vocabulary gets a narrower one."""
    dropout: Rate = 0.3
    """0 turns off all training noise that no other key asks for."""

    @field_validator("cell")
    @classmethod
    def _known_cell(cls, name: str) -> str:
        if "." in name:  # A registered name, which is looked up once the modules are imported.
            return name
        cell_named(name)
        return name.lower()

    @model_validator(mode="after")
    def _one_description(self) -> Self:
        for key in _CELL_KEYS if self.encoder else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} and encoder both describe the encoder.\nRemove {key}, and say it in the tree.")
        return self


class TrainConfig(Settings):
    workers: PositiveInt = 1
    backend: Literal["auto", "horovod", "torch"] = "auto"
    """`auto` takes Horovod if it imports on every rank, and else torch.distributed."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    epochs: PositiveInt | None = None
    """By default, chosen from the size of the data."""
    batch_tokens: PositiveInt | None = None
    """The padded positions of a global batch. By default, chosen from the size of the data."""
    optimizer: Literal["adam", "adamw", "sgd", "rmsprop", "adagrad"] = "adam"
    lr: PositiveFloat = 0.003
    """The schedule's highest rate."""
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["one_cycle", "cosine", "linear", "constant"] = "one_cycle"
    clip_norm: PositiveFloat | None = 1.0
    """The largest norm of a step's whole gradient; null for no limit."""
    clip_value: PositiveFloat | None = None
    """The largest size of any one element of the gradient."""
    metric: str | None = None
    """The validation metric that picks the best epoch. By default, the task's first."""
    patience: PositiveInt | None = None
    """Stop after this many epochs with no better `metric`."""
    checkpoint_steps: PositiveInt | None = None
    """Take a checkpoint every so many steps, besides the one after each epoch."""
    checkpoint_seconds: PositiveFloat = 600
    """Take a checkpoint when the last is this old."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


class Config(Settings):
    data: DataConfig
    inputs: Annotated[dict[str, AnyColumn], Field(min_length=1)]
    task: AnyTask
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    output: Location

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.task.check(self.inputs, self.model.bidirectional)
        if self.train.patience and not self.data.validation:
            raise ValueError("train.patience: early stopping needs validation data.\nSet data.validation.")
        return self

    def recipe(self) -> Recipe:
        return Recipe(
            inputs=self.inputs,
            target=self.task.target,
            target_column=self.task.target_column(),
            reduce=getattr(self.task, "reduce", None),
            **self.data.model_dump(include={"group_by", "order_by", "max_length", "overlong"}),
        )

    def origin(self) -> dict[str, Any]:
        """All that a prepared data set depends on, but for the sources' content."""
        return {"data": self.data.model_dump(mode="json"), "recipe": self.recipe().model_dump(mode="json")}
