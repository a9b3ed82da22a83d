"""A tiny model in the layout of Hugging Face's, and reviews whose test words only its vectors can place."""

import json

import numpy as np
import pandas as pd
import safetensors.torch
import torch

GOOD, BAD = ([f"{stem}{letter}" for letter in "abcdefgh"] for stem in ("good", "bad"))
TOKENS = ["[UNK]", "it", "was", "!", "##ish", *GOOD, *BAD]


def write_model(folder, width=6, seed=0):
    """The good words lie together, and so do the bad."""
    pieces = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    tokeniser = {
        "version": "1.0",
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": pieces | {"vocab": {token: index for index, token in enumerate(TOKENS)}},
    }
    vectors = 0.1 * torch.randn(len(TOKENS) + 3, width, generator=torch.Generator().manual_seed(seed))
    vectors[: len(TOKENS), 0] += torch.tensor([(token in GOOD) - (token in BAD) for token in TOKENS])
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokeniser))
    safetensors.torch.save_file({"bert.embeddings.word_embeddings.weight": vectors}, folder / "model.safetensors")
    return {"type": "text", "pretrained": str(folder)}


def reviews(words, rows=80):
    """Of this slice of each list of words."""
    random = np.random.default_rng(0)
    texts = [f"It was {random.choice((GOOD if row % 2 else BAD)[words])}!" for row in range(rows)]
    return pd.DataFrame({"text": texts, "label": np.arange(rows) % 2})
