"""Keys in text that are compared exactly, and probably should not be: an empty one, or `7` beside `7.0`."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints

PATTERNS = {"empty": r"^\s*$", "whole": r"^-?(0|[1-9]\d*)$", "pointed": r"^-?\d+\.0+$", "fraction": r"^-?\d*\.\d*[1-9]"}


def count(keys: pa.Array, rows: Ints | int = 1) -> dict[str, int]:
    """The rows of each spelling, where each key stands for this many."""
    if not arrays.is_text(keys.type):
        return {}
    found = {name: pc.match_substring_regex(keys, own).fill_null(False) for name, own in PATTERNS.items()}
    return {name: int((arrays.to_numpy(fits) * rows).sum()) for name, fits in found.items()}


def are_mixed(counts: Mapping[str, int]) -> bool:
    """Beside fractions, as of versions, `7.0` is a name of its own."""
    return bool(counts.get("whole") and counts.get("pointed") and not counts.get("fraction"))


def data_warnings(name: str, counts: Mapping[str, int]) -> list[str]:
    sentences = []
    if empty := counts.get("empty"):
        sentences.append(
            f'"{name}" is empty text in {empty:,} row(s), which counts as a key. If they have no key, make it null.'
        )
    if are_mixed(counts):
        sentences.append(
            f'"{name}" is text, and has keys like 7 and, in {counts["pointed"]:,} row(s), like 7.0. '
            "Those count as different keys. If they are the same, cast the column to a number."
        )
    return sentences
