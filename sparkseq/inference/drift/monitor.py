"""A tally beside the training data's reference: as figures for programs, and as warnings for people."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.dataset.drift.checks import CHECKS, Gauge
from sparkseq.dataset.drift.fitting import has_few_values, inferred_reference
from sparkseq.dataset.drift.reference import Profile
from sparkseq.errors import quoted, suggest
from sparkseq.examples.spec import matching
from sparkseq.inference.drift import significance
from sparkseq.inference.drift.tally import Tally
from sparkseq.model.network import Network

FIGURES = pa.schema(
    [
        ("input", pa.string()),
        ("check", pa.string()),
        ("lower", pa.float64()),
        ("upper", pa.float64()),
        ("training_share", pa.float64()),
        ("share", pa.float64()),
        ("keys", pa.int64()),
        ("drifted", pa.bool_()),
    ]
)

_CHECKS = list(CHECKS)
_OF_LENGTHS = ("short", "long")
_NEVER = 2.0
"""A threshold that no share reaches."""
_LEVEL = 0.001
"""The chance below which a share has drifted. It is divided among the inputs."""
_RANGE_LEVEL, _FEWEST_INPUTS = 0.2, 10
"""The same for one key's values out of range, with at least this many inputs. It must be high, for one key to show a
wrong unit in a column with a heavy tail. With more keys it falls to the other."""


@dataclass(frozen=True)
class _Comparison:
    """One check, of one input or of the length."""

    name: str
    check: str
    profile: Profile
    place: tuple[int, int]
    """In a tally."""


class DriftMonitor:
    def __init__(self, network: Network) -> None:
        self._preprocessor = preprocessor = network.preprocessor
        self._spec = spec = preprocessor.spec
        reference = preprocessor.reference or inferred_reference(preprocessor)
        self._is_measured = reference.sequences > 0
        self._level = _LEVEL / len(reference.inputs)
        self._range_level = _RANGE_LEVEL / max(len(reference.inputs), _FEWEST_INPUTS)
        self._gauge = Gauge(reference.inputs, reference.length)
        self._listed = {
            name: row
            for row, (name, profile) in enumerate(reference.inputs.items())
            if "unseen" in profile.shares and has_few_values(name, preprocessor)
        }

        # A length goes by the name of the column that makes it: the key of events, or else the first sequence.
        of_lengths = next(iter([*spec.group_by, *spec.order_by, *filter(spec.is_aligned, spec.inputs)]))
        self._comparisons = {
            (row, column): _Comparison(name, check, profile, (row, column))
            for row, (name, profile) in enumerate([*reference.inputs.items(), (of_lengths, reference.length)])
            for column, check in enumerate(CHECKS)
            if check in profile.shares and not (check == "short" and _learned_every_prefix(network))
        }
        self._thresholds = np.full((self._gauge.size, len(CHECKS)), _NEVER)
        for place, comparison in self._comparisons.items():
            self._thresholds[place] = self._threshold(comparison)

    def tally(self) -> Tally:
        """An empty one."""
        return Tally(self._preprocessor, self._gauge, self._listed)

    def figures(self, tally: Tally) -> pa.Table:
        """A row for each comparison."""
        drifted, rows = {own.place for own in self._drifted(tally)}, []
        for place, own in self._comparisons.items():
            total, keys, _ = tally.sums[:, *place]
            training = own.profile.shares[own.check].mean if self._is_measured else None
            share = round(total / keys, 6) if keys else None
            row = own.name, own.check, *self._limits(own), training, share, math.ceil(keys - 1e-6), place in drifted
            rows.append(dict(zip(FIGURES.names, row, strict=True)))
        return pa.Table.from_pylist(rows, FIGURES)

    def warnings(self, tally: Tally, columns: Sequence[str], are_whole: bool = True) -> dict[str, str]:
        """At most one for each input, and one for the length, each under its subject.

        They name an input as it is among `columns`. Unless the sequences `are_whole`, their lengths mean nothing.
        """
        warnings: dict[str, str] = {}
        for own in self._drifted(tally):
            is_length = own.check in _OF_LENGTHS
            subject = f"the length of {own.name}" if is_length else own.name
            if subject not in warnings and (are_whole or not is_length):
                warnings[subject] = self._sentence(own, tally, next(iter(matching(own.name, columns)), own.name))
        return warnings

    def _threshold(self, comparison: _Comparison) -> float:
        training = comparison.profile.shares[comparison.check].mean
        threshold = significance.threshold(training, CHECKS[comparison.check].effect)
        # Where training's share is only a guess, most of the other values must have changed.
        return threshold if self._is_measured else max(threshold, (1 + training) / 2)

    def _drifted(self, tally: Tally) -> Iterator[_Comparison]:
        rows, columns = (tally.sums[0] > tally.sums[1] * self._thresholds).nonzero()
        certain = [(self._listed[name], _CHECKS.index("unseen")) for name in tally.unseen_values]
        certain = [place for place in certain if self._is_surely_new(self._comparisons[place], tally)]
        for place in sorted({*zip(rows.tolist(), columns.tolist(), strict=True), *certain}):
            if place in certain or self._is_significant(self._comparisons[place], tally):
                yield self._comparisons[place]

    def _is_significant(self, comparison: _Comparison, tally: Tally) -> bool:
        total, keys, values = tally.sums[:, *comparison.place].tolist()
        share, training = total / keys, comparison.profile.shares[comparison.check]
        level = max(self._level, self._range_level / max(keys, 1)) if comparison.check == "range" else self._level
        if significance.chance_among_values(training.mean, share, values) > level:
            return False
        return significance.chance_among_keys(CHECKS[comparison.check], training, share, keys) <= level

    def _is_surely_new(self, comparison: _Comparison, tally: Tally) -> bool:
        """Whether one unseen value is enough: training has probably seen all there are, or it respells one."""
        if comparison.profile.is_closed:
            return True
        values = self._vocabulary(comparison.name).values
        known = set(map(_folded, values))
        case_matters = len(known) < len(values)
        return not (case_matters or known.isdisjoint(map(_folded, tally.unseen_values[comparison.name])))

    def _vocabulary(self, name: str) -> Vocabulary:
        codec = self._preprocessor.codecs[name]
        assert isinstance(codec, Vocabulary)
        return codec

    def _limits(self, comparison: _Comparison) -> tuple[float | None, float | None]:
        """In the input's own unit. A vector has none that would mean anything to its user."""
        profile, check = comparison.profile, comparison.check
        if check in _OF_LENGTHS and profile.usual:
            return (profile.usual[0], None) if check == "short" else (None, profile.usual[1])
        scale = self._preprocessor.codecs[comparison.name]
        if not (isinstance(scale, Scale) and scale.width == 1 and profile.range):
            return None, None
        encoded = np.array([*profile.range[0], *profile.range[1], *(profile.usual or (0, 0))], np.float32)
        values = scale.in_own_units(encoded[:, None])[:, 0]
        is_constant = encoded[1] - encoded[0] < 1e-5
        digits = 5 if is_constant else 5 - math.floor(math.log10(values[1] - values[0]))  # The rest is float32's noise.
        lowest, highest, lower, upper = (values.round(digits) + 0.0).tolist()
        limits = {"range": (lowest, highest), "low": (lower, None), "high": (None, upper), "narrow": (lower, upper)}
        return limits.get(check, (None, None))

    def _sentence(self, comparison: _Comparison, tally: Tally, column: str) -> str:
        name, check = comparison.name, comparison.check
        if check == "unseen" and (unseen := tally.unseen_values.get(name)):
            commonest = min(unseen, key=lambda value: (-unseen[value], value))[:60]
            unit = "token" if self._spec.is_aligned(name) and not self._spec.events else "row"
            return (
                f'in {tally.unseen_rows[name]:,} {unit}(s), "{column}" has a value that training never saw, such as '
                f"{quoted(commonest)}. {suggest(commonest, self._vocabulary(name).values, 'It knows')}"
            )
        total, keys, _ = tally.sums[:, *comparison.place]
        lower, upper = (None if limit is None else _number(limit) for limit in self._limits(comparison))
        unit = "periods" if self._spec.series else "events" if self._spec.events else "tokens"
        between = f"{lower} to {upper}" if lower else None
        values = "its values" if comparison.profile.zero is None else "its values other than 0"
        finding = {
            "range": f"{values} are outside {between or 'their range'}",
            "low": f"{values} are below {lower or 'the usual ones'}",
            "high": f"{values} are above {upper or 'the usual ones'}",
            "narrow": f"{values} are within {between or 'a narrow band'}",
            "zero": "its values are 0",
            "nonzero": "its values are other than 0",
            "missing": "its values are missing",
            "filled": "its values are filled in",
            "unseen": "its values are unseen ones",
            "short": f"its sequences have fewer than {lower} {unit}",
            "long": f"its sequences have more than {upper} {unit}",
        }[check]
        training = f", against {_percent(comparison.profile.shares[check].mean)} in training"
        return f'"{column}" has drifted: {_percent(total / keys)} of {finding}{training if self._is_measured else ""}.'


def _learned_every_prefix(network: Network) -> bool:
    """A model that answers at each token, from the earlier ones alone, has trained on short sequences too."""
    spec = network.preprocessor.spec
    is_per_token = bool(spec.targets) and all(field.axis == "token" for field in spec.targets.values())
    return is_per_token and not (spec.series or network.encoder.looks_ahead)


def _folded(value: str) -> str:
    return value.casefold().strip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1_000 else f"{value:.4g}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 0.9995 else f"{share:.0%}"
