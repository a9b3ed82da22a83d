"""The linear cells beside the LSTM, each trained for as long. The scores are on validation data.

    python benchmarks/cells.py DATA [NAME ...]

DATA is the folder that docs/quality.md describes. Set OMP_NUM_THREADS=1 for the figures there.
"""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

import sparkseq
from sparkseq import nn


@nn.register("lru_cell.v1")
class LRUCell(nn.ScanCell):
    """The linear recurrent unit (Orvieto et al. 2023). Its complex state is held as pairs of numbers."""

    def build(self) -> None:
        self.linear_ih = torch.nn.Linear(self.input_size, self.hidden_size)
        radii = torch.empty(self.hidden_size // 2).uniform_(0.4**2, 0.99**2).sqrt()
        self.log_rates = torch.nn.Parameter((-radii.log()).log())
        self.log_phases = torch.nn.Parameter(torch.empty_like(radii).uniform_(0.01, torch.pi / 2).log())
        self.log_gains = torch.nn.Parameter((1 - radii**2).sqrt().log())

    def project(self, x: Tensor) -> Tensor:
        return self.linear_ih(x)

    def scan(self, projected: nn.Padded, state: Tensor) -> tuple[Tensor, Tensor]:
        added, start = (
            torch.view_as_complex(own.unflatten(-1, (-1, 2)).contiguous()) for own in (projected.values, state)
        )
        decay = torch.complex(-self.log_rates.exp(), self.log_phases.exp()).exp()
        outputs = torch.view_as_real(nn.linear_scan(decay, added * self.log_gains.exp(), start)).flatten(2)
        return outputs, nn.Padded(outputs, projected.lengths).last()


MODELS = {
    "LSTM": {},
    "minGRU": {"cell": "mingru"},
    "minGRU, residual": {"cell": "mingru", "residual": True},
    "LRU, residual": {"cell": "lru_cell.v1", "residual": True},
}


def job(name: str, data: Path) -> tuple[pd.DataFrame, dict[str, Any], int]:
    """The table, the sections, and the LSTM's epochs."""
    rows = pd.read_parquet(data / name / "train.parquet")
    if name == "ewt":
        task = {"type": "classify", "target": "upos", "per": "token"}
        held_out = pd.read_parquet(data / name / "validation.parquet")
        return rows, {"inputs": {"words": "category"}, "task": task, "data": {"validation": held_out}}, 4
    rows, task = rows.sample(6_000, random_state=0), {"type": "classify", "target": "sentiment"}
    return rows[:4_000], {"inputs": {"review": "text"}, "task": task, "data": {"validation": rows[4_000:]}}, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=["ewt", "imdb"], metavar="NAME", help="ewt, imdb")
    arguments = parser.parse_args()
    print("| data | model | speed | epochs | seconds | accuracy |\n" + "|---" * 6 + "|")
    for name in arguments.names:
        rows, sections, epochs = job(name, arguments.data)
        sample = sections | {
            "data": {"validation": 0},
            "train": {"epochs": 1, "batch_tokens": 512 if name == "ewt" else 2_048},
        }
        rates = {
            title: sparkseq.fit(rows[: len(rows) // 4], **sample, model=model).metrics["training"]["tokens_per_second"]
            for title, model in MODELS.items()
        }
        for title, model in MODELS.items():
            train = sample["train"] | {"epochs": max(round(epochs * rates[title] / rates["LSTM"]), 1)}
            metrics = sparkseq.fit(rows, **sections, model=model, train=train).metrics
            cost = f"{rates[title] / rates['LSTM']:.2f} | {train['epochs']} | {metrics['training']['seconds']:.0f}"
            print(f"| {name} | {title} | {cost} | {metrics['validation']['accuracy']:.3f} |", flush=True)


if __name__ == "__main__":
    main()
