"""The simulation that chose calibration's prior: what each prior leaves of a fault, on small validation splits.

    python benchmarks/calibration.py

A made-up model's logits are the true ones, made too confident or shifted by a known amount. Each cell is the mean
loss after calibration, in percent above that of the true probabilities.
"""

import argparse
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.tasks.metrics.ranking import score_histogram
from sparkseq.tasks.outputs import calibration

PRIORS = {
    "no calibration": (1e-4, 1e9),
    "no prior": (100, 1e9),
    "normal, 0.1": (0.1, 1e9),
    "normal, 0.2": (0.2, 1e9),
    "t(3), 0.05": (0.05, 3),
    "t(3), 0.1": (0.1, 3),
    "t(3), 0.15": (0.15, 3),
    "t(3), 0.25": (0.25, 3),
}
"""The scale, and the degrees of freedom."""
FAULTS = {"none": (1, 0), "1.3x": (1.3, 0), "2x": (2, 0), "4x": (4, 0), "shift 0.7": (1, 0.7)}
"""The factor of the logits' distance from the base rate's, and a shift."""
PIVOT = -1.6
"""The log-odds of one in six."""


def true_logits(rows: int, classes: int) -> Tensor:
    """With two classes, a sixth are positive and the AUC is about 0.83."""
    if classes > 2:
        return 1.5 * torch.randn(rows, classes)
    return torch.stack([torch.zeros(rows), -2.2 + 1.5 * torch.randn(rows)], dim=1)


def faulty(logits: Tensor, factor: float, shift: float) -> Tensor:
    if logits.shape[1] > 2:
        return factor * logits
    return torch.stack([logits[:, 0], PIVOT + factor * (logits[:, 1] - PIVOT) + shift], dim=1)


def calibrated(logits: Tensor, validation: Tensor, labels: Tensor) -> Tensor:
    if logits.shape[1] > 2:
        return logits / calibration.fit_temperature(calibration.tempered_losses(validation, labels))
    slope, intercept = calibration.fit_margins(score_histogram(validation[:, 1], labels == 1), PIVOT)
    return slope * logits + torch.tensor([0, intercept])


def excess_loss(rows: int, classes: int, fault: tuple[float, float], draws: int) -> float:
    torch.manual_seed(0)
    population = true_logits(2_000, classes)
    chances, losses = population.softmax(dim=1), []
    for _ in range(draws):
        sample = true_logits(rows, classes)
        labels = torch.multinomial(sample.softmax(dim=1), 1)[:, 0]
        logits = calibrated(faulty(population, *fault), faulty(sample, *fault), labels)
        losses.append(functional.cross_entropy(logits, chances))
    return 100 * float(torch.stack(losses).mean() / functional.cross_entropy(population, chances) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--draws", type=int, default=100, help="validation splits for each cell")
    draws = parser.parse_args().draws
    for rows, classes in [(300, 2), (60, 2), (100, 5)]:
        faults = {name: fault for name, fault in FAULTS.items() if classes == 2 or not fault[1]}
        print(f"\n| {rows} rows, {classes} classes | {' | '.join(faults)} |\n|{'---|' * (len(faults) + 1)}")
        for name, (scale, degrees) in PRIORS.items():
            with mock.patch.multiple(calibration, PRIOR_SCALE=scale, PRIOR_DEGREES=degrees):
                cells = [f"{excess_loss(rows, classes, fault, draws):.2f}" for fault in faults.values()]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
