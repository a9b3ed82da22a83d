"""A Hugging Face model's tokeniser and token vectors. Only the driver fetches them, and only to prepare the data."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from sparkseq.columns.subwords import INSTALL, Subwords, tokeniser
from sparkseq.credentials import scrubbed
from sparkseq.errors import InputError
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec
from sparkseq.formats import checksum

_TOKENISER, _WEIGHTS = "tokenizer.json", "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_TOKEN_VECTORS = re.compile(
    r"(.*\.)?(word_embeddings|wte|embed_tokens|tok_embeddings|shared)\.weight|embedding(s|\.weight)"
)


class Pretrained(NamedTuple):
    column: Subwords
    vectors: Tensor | None
    """(tokens, width), in the order of the vocabulary."""


Fetch = Callable[[str, str], Pretrained]


def fetch(name: str, key: str) -> Pretrained:
    """From a folder of that name, or else from the Hub. It reads JSON and safetensors, and runs no code."""
    folder = Path(name).expanduser()
    if folder.is_file():
        raise InputError(f"{key}: {name} is a file.\nGive the folder that holds {_TOKENISER} and {_WEIGHTS}.")
    if not folder.is_dir():
        folder = _download(name, key)
    has = {_TOKENISER: (folder / _TOKENISER).is_file(), _WEIGHTS: any(folder.glob("*.safetensors"))}
    if missing := [file for file, is_there in has.items() if not is_there]:
        raise InputError(
            f'{key}: "{name}" has no {" and no ".join(missing)}.\n'
            f"Fetch both files with `hf download NAME {_TOKENISER} {_WEIGHTS} --local-dir FOLDER`. If the model has "
            "only other formats, load it with transformers, and save it and its tokeniser with save_pretrained."
        )
    try:
        description = (folder / _TOKENISER).read_text(encoding="utf-8")
        ids, table = tokeniser(description).ids, _token_vectors(folder)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
    except Exception as error:  # Both libraries raise plain exceptions.
        raise InputError(f'{key}: the files of "{name}" cannot be read: {error}\nDownload them again.') from None
    if table is None or table.dim() != 2 or len(table) <= ids.max():
        raise InputError(
            f'{key}: the weights of "{name}" have no vector for each of its {len(ids):,} tokens.\n'
            "Choose a model of text, such as sentence-transformers/all-MiniLM-L6-v2."
        )
    vectors = table[ids].half()
    digest = checksum(vectors.numpy().tobytes())
    return Pretrained(Subwords(pretrained=name, tokenizer=description, width=table.shape[1], checksum=digest), vectors)


def _download(name: str, key: str) -> Path:
    if not _HUB_NAME.fullmatch(name):
        raise InputError(
            f"{key}: there is no folder {scrubbed(name)} on this machine.\n"
            "Give a local folder, or a model's name on the Hub, such as sentence-transformers/all-MiniLM-L6-v2."
        )
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(f"{key}: downloading a model needs the package huggingface_hub.\n{INSTALL}") from None
    try:
        return Path(snapshot_download(name, allow_patterns=[_TOKENISER, _WEIGHTS]))
    except Exception as error:  # Its own errors, those of its HTTP library, and the disk's.
        cause = scrubbed(next(iter(str(error).strip().splitlines()), type(error).__name__))
        raise InputError(
            f'{key}: "{name}" is no folder here, and cannot be downloaded: {cause}\n'
            "Check the name. Or fetch it where there is a network, copy the folder here, and set the key to its path: "
            f"hf download {name} {_TOKENISER} {_WEIGHTS} --local-dir FOLDER"
        ) from None


def _token_vectors(folder: Path) -> Tensor | None:
    for file in sorted(folder.glob("*.safetensors")):
        with safetensors.safe_open(file, "pt") as weights:
            if name := next(filter(_TOKEN_VECTORS.fullmatch, weights.keys()), None):
                return weights.get_tensor(name)
    return None


def with_tokenisers(spec: DataSpec, pretrained: Mapping[str, Pretrained]) -> DataSpec:
    def bound(field: Field) -> Field:
        if field.role != "input" or field.name not in pretrained:
            return field
        assert field.column
        placing = {key: getattr(field.column, key) for key in ("per", "table", "known_ahead")}
        return replace(field, column=pretrained[field.name].column.model_copy(update=placing))

    return replace(spec, fields=list(map(bound, spec.fields)))


def stored_vectors(pretrained: Mapping[str, Pretrained]) -> bytes | None:
    """As a prepared data set holds them."""
    vectors = {name: own.vectors for name, own in pretrained.items() if own.vectors is not None}
    return safetensors.torch.save(vectors) if vectors else None
