"""Bucket edges, chosen from the length histogram."""

import bisect
from collections import Counter, defaultdict

import numpy as np

Histogram = dict[tuple[int, int], int]
"""How many sequences have each length and target length. The second is 0 unless the target is a sequence."""

_PADDING_GOAL = 0.025
_MOST_BUCKETS = 64
_MOST_PER_SIDE = 16
_SEQUENCES_PER_BUCKET = 16
"""At least this many on average, so that a small data set still fills its batches."""


def choose_shapes(histogram: Histogram, fewest_each: int | None = None) -> list[tuple[int, int]]:
    """Each bucket's two lengths, ascending: edges for the source, and within each of those, edges for the target."""
    sources: Counter[int] = Counter()
    for (length, _), count in histogram.items():
        sources[length] += count
    if not any(target_length for _, target_length in histogram):
        most = min(sources.total() // (fewest_each or _SEQUENCES_PER_BUCKET), _MOST_BUCKETS)
        return [(edge, 0) for edge in choose_edges(sources, most)]
    # The two sides share out the buckets that the data can bear.
    per_side = min(int((sources.total() / _SEQUENCES_PER_BUCKET) ** 0.5), _MOST_PER_SIDE)
    edges = choose_edges(sources, per_side)
    targets: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for (length, target_length), count in histogram.items():
        targets[edges[bisect.bisect_left(edges, length)]][max(target_length, 1)] += count
    return [(edge, inner) for edge in edges for inner in choose_edges(targets[edge], per_side)]


def choose_edges(histogram: dict[int, int], most_buckets: int = _MOST_BUCKETS) -> list[int]:
    """The longest length of each bucket, ascending.

    For any number of buckets, dynamic programming gives the edges with the least padding. Buckets are added
    until that meets the goal, or until there are as many as the data can bear.
    """
    if not histogram:
        return []
    lengths = np.array(sorted(histogram))
    counts = np.array([histogram[length] for length in lengths], np.float64)
    tokens = lengths @ counts
    # Of lengths within half a percent of each other only the longest may be an edge, which bounds the search.
    step = np.floor(np.log(lengths) / np.log(1.005))
    candidate = np.append(step[1:] != step[:-1], True)
    edges, up_to = lengths[candidate], np.cumsum(counts)[candidate]
    # The padded size of a bucket that starts after edges[i] and ends at edges[j].
    size = np.where(edges[:, None] < edges, (up_to - up_to[:, None]) * edges, np.inf)

    most = max(min(counts.sum() // _SEQUENCES_PER_BUCKET, most_buckets, len(edges)), 1)
    padded = up_to * edges
    previous_edges: list[np.ndarray] = []
    while 1 - tokens / padded[-1] > _PADDING_GOAL and len(previous_edges) + 1 < most:
        totals = padded[:, None] + size
        previous_edges.append(totals.argmin(axis=0))
        padded = totals.min(axis=0)

    chosen = [len(edges) - 1]
    for previous in reversed(previous_edges):
        chosen.append(previous[chosen[-1]])
    return [int(edges[index]) for index in reversed(chosen)]
