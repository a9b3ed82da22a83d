"""The encoder that a config describes: a named cell and its options, or a tree of registered layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from sparkseq.config.schema import ModelConfig
from sparkseq.errors import InputError
from sparkseq.model.inputs import embedding_width
from sparkseq.model.lookahead import reads_ahead
from sparkseq.nn import Cell, Layer, Recurrent, RNNDecoder, RNNEncoder, build
from sparkseq.nn.layers.recurrent import stop_timing
from sparkseq.nn.sizes import inferring
from sparkseq.tasks.task_list import TaskList


@contextmanager
def _config_context(key: str) -> Iterator[None]:
    """A layer's complaint about its arguments or its input is a mistake in the config."""
    try:
        yield
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{key}: {error}") from error


def key_of(config: ModelConfig) -> str:
    """The part of the config that describes the encoder."""
    return "model.encoder" if config.encoder else "model"


def make_encoder(config: ModelConfig, tasks: TaskList, truncate: int | None = None) -> Layer:
    """With its input size still unset, so that it can be checked before any data is read."""
    encoder = _described(config)
    if not config.encoder:
        stop_timing(encoder)
    normalises = any(isinstance(part, Recurrent) and part.batch_norm for part in encoder.modules())
    if (task := tasks.causal) and (encoder.looks_ahead or normalises):
        what = "reading in both directions" if encoder.looks_ahead else "batch normalisation"
        hint = "Make the encoder read in one direction." if encoder.looks_ahead else "Remove batch_norm."
        raise InputError(f"model: {what} would let a {task.type} model see the token that it predicts.\n{hint}")
    if tasks.has_decoder and grid_dims(encoder):
        raise InputError(
            "model: seq2seq decodes from vectors, not from frames.\nTo forecast frames, use the task next."
        )
    if truncate and encoder.looks_ahead:
        raise InputError(
            "train.truncate: an encoder that reads in both directions needs a whole sequence at once.\n"
            "Make it read in one direction, or bound the length with data.max_length."
        )
    return encoder


def make_decoder(config: ModelConfig, signs: int) -> RNNDecoder:
    """The named layers, in one direction, to read `signs` ids. Batch statistics would show them their answer."""
    embedding = nn.Embedding(signs, embedding_width(signs, config.embedding))
    nn.init.normal_(embedding.weight, std=0.1)
    dropped = nn.Sequential(embedding, nn.Dropout(config.dropout))
    with _config_context("model"):
        decoder = RNNDecoder(config.cell, input_size=embedding.embedding_dim, embedding=dropped, **_options(config))
    stop_timing(decoder)
    return decoder


def grid_dims(encoder: Layer) -> int:
    """The axes of the frames or volumes that the encoder reads, or 0 if it reads vectors."""
    return next((part.dims or 0 for part in encoder.modules() if isinstance(part, Cell)), 0)


def fit_encoder(encoder: Layer, config: ModelConfig, token: tuple[int, ...]) -> tuple[int, ...]:
    """Infer the encoder's sizes from the shape of an input token, and return that of an output token."""
    with _config_context(key_of(config)), inferring(encoder):
        return tuple(encoder(torch.ones(1, 1, *token))[0].shape[2:])


def is_found_to_read_ahead(config: ModelConfig, token: tuple[int, ...], while_training: bool = False) -> bool:
    """A layer of the user's may read later tokens without saying so. Another encoder like the run's is probed."""

    def make() -> Layer:
        encoder = _described(config)
        fit_encoder(encoder, config, token)
        return encoder

    return bool(config.encoder or "." in config.cell) and reads_ahead(make, token, while_training)


def check_decoder(config: ModelConfig) -> None:
    """Under teacher forcing, a decoder reads all of its answer at once."""
    named = config.model_copy(update={"encoder": None, "bidirectional": False, "batch_norm": False})
    if is_found_to_read_ahead(named, (min(config.embedding, 8),), while_training=True):
        raise InputError(
            f"model.cell: the output of {config.cell} changes with later tokens, so the decoder would see its answer.\n"
            "Make its `project` treat each token by itself."
        )


def _described(config: ModelConfig) -> Layer:
    with _config_context(key_of(config)):
        encoder = build(config.encoder) if config.encoder else _named(config)
        if not isinstance(encoder, Layer):
            raise TypeError(
                f"expected a layer, got {type(encoder).__name__}.\nPut it in recurrent.v1 or sequential.v1."
            )
    return encoder


def _named(config: ModelConfig) -> RNNEncoder:
    return RNNEncoder(
        config.cell, bidirectional=bool(config.bidirectional), batch_norm=config.batch_norm, **_options(config)
    )


def _options(config: ModelConfig) -> dict[str, Any]:
    shared = {"layers", "dropout", "cell_options", "input_dropout", "recurrent_dropout", "penalties"}
    options = config.model_dump(include=shared) | {"hidden_size": config.hidden}
    if config.residual:
        options["residual"] = True
    return options
