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
    ValidationInfo,
    field_validator,
    model_validator,
)

from sparkseq.columns import AnyColumn
from sparkseq.config.data import DataConfig, Location, listed
from sparkseq.config.forecasts import check_forecast, check_no_forecast, completed
from sparkseq.config.tracking import MlflowConfig
from sparkseq.config.tuning import TuneConfig
from sparkseq.credentials import public
from sparkseq.dataset.documents import describe_spec
from sparkseq.examples import fields
from sparkseq.examples.assigner import SplitAssigner
from sparkseq.examples.names import folded
from sparkseq.examples.spec import DataSpec, HistorySpec
from sparkseq.nn.cells.conv_lstm import ConvLSTMCell
from sparkseq.nn.cells.names import CELLS, cell_named
from sparkseq.settings import Settings, added_key
from sparkseq.storage import absolute
from sparkseq.tasks.next.several import spelled_out
from sparkseq.tasks.task_list import TaskList

Rate = Annotated[float, Field(ge=0, lt=1)]
Module = Annotated[str, AfterValidator(lambda module: absolute(module) if module.endswith(".py") else module)]

DECODER_KEYS = (
    "cell",
    "cell_options",
    "layers",
    "hidden",
    "residual",
    "input_dropout",
    "recurrent_dropout",
    "penalties",
)
"""The keys of `model` that describe a decoder, and the encoder too unless that is a tree."""
_ENCODER_KEYS = ("bidirectional", "batch_norm")
_SETTLED_BY_THE_MODEL = ("summaries", "labels_together")
"""Keys of `data` whose effect counts for a prepared data set, and not whether they were given."""
_WINDOW = 128


class ModelConfig(Settings):
    cell: str = "lstm"
    """`lstm`, `gru`, `mingru`, `rnn` (also spelled `simplernn`), `peephole_lstm`, `convlstm`, or a cell's registered
    name."""
    cell_options: dict[str, JsonValue] = {}  # noqa: RUF012
    """Arguments for the cell, as in `{reset_after: false}`."""
    layers: PositiveInt = 1
    """How many recurrent layers. For `seq2seq` on tokens, the default is 2."""
    hidden: PositiveInt = 128
    """The width of each layer, in each direction. With `data.summaries` and under 50,000 examples, the default
    is 48."""
    residual: bool | None = added_key(None)
    """Whether each layer is a residual block, with layer normalisation and a small feed-forward network. The inputs'
    embeddings are then normalised too. Default: false, and true for a catalogue."""
    bidirectional: bool | None = None
    """Whether the encoder reads in both directions. Default: true, except for `next`, for per-token tasks on event
    rows, with `data.summaries`, under `train.truncate` and with `task.bridge: identity`."""
    batch_norm: bool = False
    """Batch normalisation of each layer's input projection, with statistics over the real tokens of all workers."""
    input_dropout: Rate = 0.0
    """Variational dropout on each layer's input: one mask serves all the time steps of a sequence."""
    recurrent_dropout: Rate = 0.0
    """Variational dropout on each layer's recurrent state."""
    penalties: dict[str, dict[str, NonNegativeFloat]] = {}  # noqa: RUF012
    """L1 and L2 rates, as in `{recurrent: {l2: 0.0001}}`. They add to the training loss, not to the metrics."""
    encoder: dict[str, JsonValue] | None = None
    """A tree of registered layers, in place of all the keys above. For `seq2seq`, those keys then describe the decoder
    alone, except `bidirectional` and `batch_norm`, which a decoder never has."""
    modules: Annotated[list[Module], BeforeValidator(listed)] = []  # noqa: RUF012
    """Python files or modules that register layers of your own."""
    pooling: Literal["last", "mean", "max", "attention"] = "max"
    """How a sequence's outputs become one vector, for a task with one target for each sequence. For `next`, `seq2seq`
    and per-token tasks it shapes only the `embedding` of a prediction."""
    embedding: PositiveInt = 128
    """The largest embedding size. A vocabulary of V values gets about 4√V dimensions, up to this. With
    `data.summaries` and under 50,000 examples, the default is 16."""
    memory: PositiveInt | None = None
    """The longest time scale for chrono initialisation of LSTM, GRU and minGRU gates; 1 keeps torch's initial weights.
    Default: the mean length, up to 500; 1 with `data.summaries`. It has no effect on other cells, on a decoder or on a
    warm start."""
    dropout: Rate = 0.3
    """Dropout on embeddings, between layers and before the head. 0 also stops training from showing rare values as
    unseen. A tree in `encoder` has only the dropout that it names."""
    members: PositiveInt | None = added_key(None)
    """With `data.summaries`: how many small networks read the summaries. Half of them read the
    encoder's output too, and their answers are averaged. Default: 6."""
    noise: NonNegativeFloat | None = added_key(None)
    """With `data.summaries`: the deviation of the noise that training adds to the scaled summaries. Default: 1.5
    times `dropout`, and less above 5,000 examples."""
    learned_values: PositiveInt | None = added_key(None)
    """Of each category, only this many of the commonest values train their embeddings, and a tenth as many if it has
    over 512. Default: all; with `data.summaries`, one for every 100 examples, and at least 32."""
    sparsity: NonNegativeFloat | None = added_key(None)
    """With `data.summaries`: the rate of the group lasso that makes the members ignore most summaries. Default: it
    falls with the square root of the number of examples, and rises up to fourfold with the label rows of a key."""

    @field_validator("cell")
    @classmethod
    def _known_cell(cls, name: str) -> str:
        if "." in name:  # A registered name, which is looked up once the modules are imported.
            return name
        cell_named(name)
        return name.lower()

    def check(self, tasks: TaskList) -> None:
        """Raise a ValueError for a key that a tree in `encoder` leaves with nothing to describe."""
        if not self.encoder:
            return
        for key in _ENCODER_KEYS if tasks.has_decoder else DECODER_KEYS + _ENCODER_KEYS:
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(
                    f"model: {key} and encoder both describe the encoder.\nRemove {key}, and say it in the tree."
                )


class TrainConfig(Settings):
    workers: PositiveInt = 1
    """How many workers train together. In Spark, each is one task of a barrier stage."""
    backend: Literal["auto", "horovod", "torch"] = "auto"
    """`auto` takes Horovod if it imports on every rank, and else torch.distributed."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes GPUs if each rank has its own."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """The type of the encoder's matrix products in training. States, weights, losses and predictions stay float32."""
    epochs: PositiveInt | None = None
    """Passes over the training data. Default: enough for about 2,500 steps, from 2 to 100. With `data.summaries`, for
    about 500 steps, from 4 to 15. A [catalogue](recommending.md#the-defaults-for-a-catalogue) and a
    [decoder](tasks.md#sequence-to-sequence) have defaults of their own, for this key and others. So do
    [label rows that share a pass](data.md#one-pass-for-a-keys-labels)."""
    batch_tokens: PositiveInt | None = None
    """The global batch size in tokens, padding included. A longer sequence is a batch by itself. Default: about a
    400th of the training tokens, up to 8,192 on CPUs, and 65,536 on GPUs."""
    batch_sequences: PositiveInt | None = added_key(None)
    """The most sequences in a global batch. Default: no limit. With `data.summaries` and for `embed`, if
    `batch_tokens` is not set: about the square root of their number, and that many of the longest fit in a batch."""
    windows: PositiveInt | None = added_key(None)
    """For `forecast`: the windows that an epoch draws from each series. Default: by their number and their length."""
    refit_epochs: NonNegativeInt | None = added_key(None)
    """For `forecast`: the further epochs, after validation is scored, that learn from its periods too. Default: half
    of `epochs`."""
    truncate: PositiveInt | None = None
    """Truncated backpropagation through time: update after this many tokens, and carry the state on."""
    warm_start: Location | None = None
    """A run or a model to start from, with its layers and its vocabularies."""
    grow_vocabularies: bool | None = added_key(None)
    """Whether a warm start adds this run's new values to the inputs' vocabularies. Default: true."""
    optimizer: Literal["adam", "adamw", "sgd", "rmsprop", "adagrad"] = "adam"
    """`sgd` has a momentum of 0.9."""
    sparse: bool | None = None
    """Exchange and update only the embedding rows that a step read. Default: true if an input has over 8,192 values
    and there is no weight decay."""
    lr: PositiveFloat = 0.003
    """The peak learning rate. With `data.summaries` and under 50,000 examples, the default is 0.01."""
    weight_decay: NonNegativeFloat = 0.0
    """Weight decay, applied as the chosen torch optimiser applies it. For `forecast`, this and other keys have
    [defaults of their own](forecasting.md#how-it-works)."""
    schedule: Literal["one_cycle", "cosine", "linear", "constant"] = "one_cycle"
    """`one_cycle` is a linear rise over a tenth of the steps, then a cosine fall."""
    clip_norm: PositiveFloat | None = 1.0
    """Clip the gradient to this global norm; null turns that off."""
    clip_value: PositiveFloat | None = None
    """Clip each element of the gradient to this size, after `clip_norm`."""
    metric: str | None = None
    """The validation metric that picks the best epoch; ties go to the lower loss. Default: the first task's first,
    or the summed `loss` of several tasks that are all `next`. For a catalogue, `ndcg_at_K`."""
    keep: Literal["best", "last"] | None = None
    """Which epoch's weights make the model. By default the best; but the last if validation has under about 100
    targets, or with `data.summaries` and the default `epochs`. Setting `metric` or `patience` makes it the best."""
    patience: PositiveInt | None = None
    """Stop after this many epochs with no better `metric`."""
    checkpoint_steps: PositiveInt | None = None
    """Take a checkpoint every so many steps, besides the one after each epoch."""
    checkpoint_seconds: PositiveFloat = 600
    """Take a checkpoint when the last is this old."""
    retries: NonNegativeInt = 3
    """How often in a row, with no new checkpoint between, a stage that lost a process or a machine is tried again."""
    timeout_seconds: Annotated[float, Field(ge=2)] = 60
    """A rank that is silent for this long is taken for lost. The first sums get as long, and a later one five
    times as long. At least 2."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the initial weights, the order of the batches and dropout."""


class Config(Settings):
    data: DataConfig
    inputs: dict[str, AnyColumn] = {}  # noqa: RUF012
    """Each column that the model reads, with its type. Only `forecast` may have none."""
    task: TaskList
    """Its `type`, its `target` and its options. Or a list of tasks, each with a `name`, that share one encoder."""
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    output: Location
    """The run's folder."""
    mlflow: MlflowConfig | None = added_key(None)
    """Log the run to MLflow, as in `{experiment: churn}`."""
    tune: TuneConfig | None = added_key(None)
    """What [`sparkseq tune`](tuning.md) searches, in place of the task's own space. Other commands ignore it."""

    @model_validator(mode="before")
    @classmethod
    def _complete_a_forecast(cls, given: Any) -> Any:
        return completed(given)

    @field_validator("task", mode="before")
    @classmethod
    def _spell_out_tasks(cls, given: Any, info: ValidationInfo) -> Any:
        return spelled_out(given, info.data.get("inputs", {}))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.model.check(self.task)
        if forecast := self.task.forecast:
            check_forecast(forecast, self.data)
        else:
            check_no_forecast(self.inputs, self.data)
        self.task.check(self.inputs, self.model.bidirectional)
        if self.train.patience and not self.data.validation:
            raise ValueError("train.patience: early stopping needs validation data.\nSet data.validation.")
        if self.train.patience and self.train.keep == "last":
            raise ValueError("train.patience: early stopping keeps the best epoch.\nRemove train.keep.")
        self._check_labels()
        if self.data.summaries and (why := self._why_no_summaries()):
            raise ValueError(f"data.summaries: {why}.\nRemove the key.")
        self._check_split_columns()
        self._check_truncate()
        self._check_end()
        if self.data.max_length and self.data.overlong == "split" and self.spec().second_sequence:
            raise ValueError(
                "data.overlong: split would give each piece of a source the whole of its target.\n"
                "Set it to keep_last, keep_first or error."
            )
        return self

    def _why_no_summaries(self) -> str | None:
        if not self.data.order_by:
            return "they are for event rows, and data.order_by is not set"
        if not all(task.takes_histories for task in self.task):
            return "they are for embed, and for classify, multilabel and regress with one answer for each sequence"
        if self.data.max_length and self.data.overlong != "keep_last":
            return "beside them the encoder reads the latest events, and data.overlong is not keep_last"
        return None

    @property
    def has_summaries(self) -> bool:
        """Layers of the user's own, or for frames, may expect tokens that hold the inputs and nothing else."""
        if self.data.summaries is not None:
            return self.data.summaries
        is_stock = not self.model.encoder and CELLS.get(self.model.cell, ConvLSTMCell) is not ConvLSTMCell
        return is_stock and not self._why_no_summaries()

    @property
    def has_labels_together(self) -> bool:
        """Layers of the user's own may read ahead without saying so, and batch statistics take in later tokens."""
        data, model = self.data, self.model
        is_asked = bool(data.labels and data.labels.as_of) and data.labels_together is not False
        is_causal = model.bidirectional is False and model.cell in CELLS and not (model.encoder or model.batch_norm)
        return is_asked and is_causal and self.task.read_only_the_pooled and not self.has_summaries

    def with_keys(self, section: str, **keys: Any) -> Self:
        """They are not checked."""
        return self.model_copy(update={section: getattr(self, section).model_copy(update=keys)})

    def with_defaults(self, section: str, **defaults: Any) -> Self:
        """For those of the keys that are not set."""
        own = getattr(self, section)
        given = {key for key in own.model_fields_set if getattr(own, key) is not None}
        return self.with_keys(section, **{key: value for key, value in defaults.items() if key not in given})

    def _check_labels(self) -> None:
        for name, column in self.inputs.items():
            if column.table == "labels" and not self.data.labels:
                raise ValueError(f"inputs.{name}.table: there is no label table.\nSet data.labels, or remove the key.")
        for task in self.task:
            if self.data.labels and task.learns_per_token:
                raise ValueError(
                    f"data.labels: a label row has one target for a whole history, and {task.name or 'this task'} has "
                    "one at each event.\nRemove it, or use a task with one target for each sequence."
                )

    def _check_split_columns(self) -> None:
        for name, key in self.data.split_columns().items():
            for field in self.spec().fields:
                if folded(field.name) == folded(name):
                    raise ValueError(
                        f'{field.key}: "{field.name}" is also {key}, so training would never see the values that are '
                        "held out.\nLeave it out of the model, or split by another column."
                    )

    def _check_end(self) -> None:
        if (splits := self.data.by_last()) and self.spec().has_end:
            raise ValueError(
                f"data.{splits[0]}.last: it holds out the close of every sequence, so training would see no end.\n"
                "Hold out whole sequences, by a share or a column, or remove task.end."
            )

    def _check_truncate(self) -> None:
        if self.train.truncate and not self.task.learns_per_token:
            raise ValueError(
                "train.truncate: it needs a target in every window, which only next and the per-token tasks have.\n"
                "Bound the length with data.max_length instead."
            )

    def spec(self) -> DataSpec:
        inputs = [fields.Field(name, "input", column) for name, column in self.inputs.items()]
        window = self.data.max_length or _WINDOW
        spec = DataSpec(
            fields=inputs + self.task.fields(),
            label_table=False,
            as_of=self.data.labels.as_of if self.data.labels else None,
            history=HistorySpec(window=window, merges=self.data.merge_moments) if self.has_summaries else None,
            series=self.task.forecast.series_spec() if self.task.forecast else None,
            split_columns=self.data.split_columns(),
            reads_prefixes=self.has_labels_together,
            **self.data.model_dump(include={"group_by", "order_by", "max_length", "overlong"}),
        )
        return spec.with_label_table(bool(self.data.labels))

    def assigner(self, split: str) -> SplitAssigner:
        """For the source of this split."""
        if self.task.forecast and split == "train":
            return SplitAssigner(split, cutoffs=self.data.series_cutoffs())
        return self.data.assigner(split)

    def stored(self, exclude_unset: bool = False) -> dict[str, Any]:
        """As plain data, and without credentials."""
        return public(self.model_dump(mode="json", exclude_unset=exclude_unset))

    def origin(self) -> dict[str, Any]:
        """All that a prepared data set depends on, but for the sources' content."""
        data = {key: value for key, value in self.stored()["data"].items() if key not in _SETTLED_BY_THE_MODEL}
        origin = {"data": data, "recipe": describe_spec(self.spec())}
        return origin | ({"labels_together": True} if self.has_labels_together else {})
