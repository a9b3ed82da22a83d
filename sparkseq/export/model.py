"""A whole network as an ONNX model: what can be exported, the graph, and the metadata that describes it."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

import sparkseq
from sparkseq.columns.category import Category
from sparkseq.columns.column import Per
from sparkseq.errors import InputError, quoted, suggest
from sparkseq.export import heads
from sparkseq.export.columns import TOKENS, Columns
from sparkseq.export.encoder import encode, pool
from sparkseq.export.graph import Graph, Value
from sparkseq.export.members import members_of
from sparkseq.export.moments import read_moments
from sparkseq.export.next_heads import predict_next
from sparkseq.export.sequences import read_sequence
from sparkseq.export.state import State
from sparkseq.export.summaries import summaries_of
from sparkseq.export.timeline import read_timeline
from sparkseq.export.totals import read_totals
from sparkseq.formats import Format
from sparkseq.inference.state_table import digest_of
from sparkseq.model.network import Network
from sparkseq.model.store import Description
from sparkseq.tasks.classify import Classify
from sparkseq.tasks.embed import Embed
from sparkseq.tasks.multilabel import Multilabel
from sparkseq.tasks.next.task import Next
from sparkseq.tasks.regress import Regress
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task

FORMAT = Format("ONNX model", "sparkseq", version=1)
"""Its `file` is a key of the model's metadata."""
_TASKS = (Classify, Regress, Multilabel, Next, Embed)
_CELLS = ("lstm", "gru", "mingru", "rnn", "simplernn", "peephole_lstm")
_IN_PYTHON = "Or serve it with sparkseq.load, which needs no Spark."


@dataclass(frozen=True)
class Options:
    per: Per | None = None
    prefix: str = ""
    bags: tuple[str, ...] = ()
    """The categories that hold an array of values for each token."""


def check_exportable(description: Description) -> None:
    """From a model's JSON alone, since loading it may need the user's own modules."""
    for task in description.task:
        if type(task) not in _TASKS:
            raise InputError(
                f"export: a {task.type} model cannot be exported, as only classify, regress, multilabel, next and "
                "embed can.\nServe it with sparkseq.load, which needs no Spark."
            )
    if description.model.encoder:
        raise InputError(
            "export: model.encoder is a tree of layers, which cannot be exported.\n"
            f"Train with model.cell, layers, residual and bidirectional in its place. {_IN_PYTHON}"
        )
    if description.model.cell not in _CELLS:
        raise InputError(
            f"export: model.cell is {description.model.cell}, which cannot be exported.\n"
            f"Train with one of {', '.join(_CELLS)}. {_IN_PYTHON}"
        )


def is_exported(content: bytes) -> bool:
    """Whether this is a file that `to_onnx` made."""
    try:
        return any(own.key == FORMAT.file for own in onnx.load_model_from_string(content).metadata_props)
    except DecodeError:
        return False


@torch.no_grad()
def to_onnx(network: Network, options: Options) -> onnx.ModelProto:
    _check_options(network, options)
    graph = Graph()
    columns = Columns(graph, network.preprocessor, options.bags)
    state = State(graph, is_carried=bool(network.preprocessor.history) or network.is_streamable)
    pers = [task.per_when_asked(options.per) for task in network.tasks]
    if network.preprocessor.history:
        by_task = _of_a_history(network, columns, state)
    else:
        by_task = _of_a_sequence(network, columns, state, pers)
    tokens = "kept_tokens" if network.preprocessor.spec.shortens else TOKENS
    for task, per, outputs in zip(network.tasks, pers, by_task, strict=True):
        rows = 1 if per == "sequence" else tokens
        for name, (value, dims) in outputs.items():
            graph.output(options.prefix + task.column_prefix + name, value, [rows, *dims])
    state.close(digest_of(network))

    model = graph.model()
    model.producer_name, model.producer_version = "sparkseq", sparkseq.__version__
    described = FORMAT.stamp(_described(network, columns, pers, options.prefix))
    model.metadata_props.add(key=FORMAT.file, value=json.dumps(described))
    return model


def _check_options(network: Network, options: Options) -> None:
    spec = network.preprocessor.spec
    offered = dict.fromkeys(per for task in network.tasks for per in task.answers_per)
    if options.per and options.per not in offered:
        raise InputError(f'--per: this model answers per {" or ".join(offered)}, not "{options.per}".')
    categories = [name for name, column in spec.inputs.items() if type(column) is Category and name not in spec.shifted]
    for name in options.bags:
        if name not in categories:
            hint = suggest(name, categories, "Those that can") if categories else "This model has none. Leave it out."
            raise InputError(f"--bag: {quoted(name)} is not a category input that can hold arrays.\n{hint}")


def _of_a_sequence(network: Network, columns: Columns, state: State, pers: list[Per]) -> list[heads.Outputs]:
    sequence = read_sequence(network, columns, state, answers_each_token="token" in pers)
    outputs = encode(network, sequence.tokens, state)
    pooled = cache(lambda: pool(network, outputs, state))  # It adds to the state, so only where a task reads it.
    by_task = []
    for (task, target), per in zip(network.tasks.with_targets(network.preprocessor), pers, strict=True):
        if isinstance(task, Next):
            by_task.append(predict_next(network, task, target, sequence, outputs, state, per))
        else:
            by_task.append(_predict(network, task, target, outputs if per == "token" else pooled()))
    return by_task


def _of_a_history(network: Network, columns: Columns, state: State) -> list[heads.Outputs]:
    """The encoder sees each moment's age, so it reads them all anew with every call."""
    preprocessor = network.preprocessor
    timeline = read_timeline(preprocessor, columns, state)
    tokens = read_moments(network, columns, timeline, state)
    anew = State(tokens.graph, is_carried=False)
    pooled = pool(network, encode(network, tokens, anew), anew)
    whole = pooled
    if network.members:
        totals = read_totals(preprocessor, columns, timeline, state)
        summaries = summaries_of(preprocessor, columns, totals, timeline.now)
        whole = members_of(network, columns, summaries, pooled, timeline.has_events)
    return [
        _predict(network, task, target, pooled if isinstance(task, Embed) else whole)
        for task, target in network.tasks.with_targets(preprocessor)
    ]


def _predict(network: Network, task: Task, target: Target, vectors: Value) -> heads.Outputs:
    head = network.heads[task.name]
    if isinstance(task, Classify):
        return heads.classify(task, head, target, vectors)
    if isinstance(task, Embed):
        return {"embedding": heads.Output(vectors, [head.outputs])}
    return (heads.regress if isinstance(task, Regress) else heads.multilabel)(head, target, vectors)


def _described(network: Network, columns: Columns, pers: list[Per], prefix: str) -> dict[str, Any]:
    spec = network.preprocessor.spec
    tasks: list[dict[str, Any]] = []
    for (task, target), per in zip(network.tasks.with_targets(network.preprocessor), pers, strict=True):
        tasks.append({"type": task.type, "target": task.target, "per": per, "prefix": prefix + task.column_prefix})
        if target.has_labels and not isinstance(task, Next):  # The order of `probabilities`, which `next` has not.
            tasks[-1]["labels"] = target.vocabulary.values
    return {"inputs": columns.described, "order_by": spec.order_by, "max_length": spec.max_length, "tasks": tasks}
