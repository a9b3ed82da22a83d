"""A whole config, and the keys of its `model` and `train` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sparkseq.columns import AnyColumn
from sparkseq.config.data import DataConfig, Location, listed
from sparkseq.credentials import public
from sparkseq.dataset.recipe import Recipe
from sparkseq.nn.stack import cell_named
from sparkseq.settings import Settings
from sparkseq.storage import absolute
from sparkseq.tasks import AnyTask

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
    modules: Annotated[list[Module], BeforeValidator(listed)] = []  # noqa: RUF012
    """Python files or modules that register the user's own layers."""
    pooling: Literal["last", "mean", "max"] = "max"
    """How a sequence's outputs become one vector, for a per-sequence task."""
    embedding: PositiveInt = 128
    """The widest embedding. A small vocabulary gets a narrower one."""
    memory: PositiveInt | None = None
    """The time steps for which the slowest LSTM or GRU unit starts out remembering. By default, by the data."""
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
    precision: Literal["float32", "bfloat16"] = "float32"
    """What the encoder computes in while it trains. Weights, losses, scores and predictions stay in float32."""
    epochs: PositiveInt | None = None
    """By default, chosen from the size of the data."""
    batch_tokens: PositiveInt | None = None
    """The padded positions of a global batch. By default, chosen from the size of the data."""
    truncate: PositiveInt | None = None
    """Update on this many tokens of each sequence at a time, and carry the state on."""
    warm_start: Location | None = None
    """A run or a model to start from, with its layers and its vocabularies."""
    optimizer: Literal["adam", "adamw", "sgd", "rmsprop", "adagrad"] = "adam"
    sparse: bool | None = None
    """Exchange and update only the embeddings' rows that a step has read. By default, with a large vocabulary."""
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
    keep: Literal["best", "last"] | None = None
    """Which epoch's weights make the model. By default the best, if there is enough validation data to tell."""
    patience: PositiveInt | None = None
    """Stop after this many epochs with no better `metric`."""
    checkpoint_steps: PositiveInt | None = None
    """Take a checkpoint every so many steps, besides the one after each epoch."""
    checkpoint_seconds: PositiveFloat = 600
    """Take a checkpoint when the last is this old."""
    retries: NonNegativeInt = 3
    """How often in a row, with no new checkpoint between, a stage that lost a process or a machine is tried again."""
    timeout_seconds: Annotated[float, Field(ge=2)] = 60
    """A rank that is silent for this long is taken for lost."""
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
        if self.train.patience and self.train.keep == "last":
            raise ValueError("train.patience: early stopping keeps the best epoch.\nRemove train.keep.")
        self._check_labels()
        self._check_truncate()
        if self.task.decodes and self.data.max_length and self.data.overlong == "split":
            raise ValueError(
                "data.overlong: split would give each piece of a source the whole of its target.\n"
                "Set it to keep_last, keep_first or error."
            )
        return self

    def _check_labels(self) -> None:
        if self.data.labels and self.task.learns_per_token:
            raise ValueError(
                "data.labels: a label row has one target for a whole history, and this task has one at each event.\n"
                "Remove it, or classify or regress per sequence."
            )

    def _check_truncate(self) -> None:
        if self.train.truncate and not self.task.learns_per_token:
            raise ValueError(
                "train.truncate: it needs a target in every window, which only next and the per-token tasks have.\n"
                "Bound the length with data.max_length instead."
            )

    def recipe(self) -> Recipe:
        return Recipe(
            inputs=self.inputs,
            label_table=bool(self.data.labels),
            as_of=self.data.labels and self.data.labels.as_of,
            **self.task.reading(),
            **self.data.model_dump(include={"group_by", "order_by", "max_length", "overlong"}),
        )

    def stored(self, exclude_unset: bool = False) -> dict[str, Any]:
        """As plain data, and without credentials."""
        return public(self.model_dump(mode="json", exclude_unset=exclude_unset))

    def origin(self) -> dict[str, Any]:
        """All that a prepared data set depends on, but for the sources' content."""
        return {"data": self.stored()["data"], "recipe": self.recipe().model_dump(mode="json")}
