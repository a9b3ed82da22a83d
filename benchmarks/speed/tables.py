"""The benchmarks' data. Without a data folder, it is generated in the same shape."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.speed.measure import Options
from sparkseq.columns import arrays


def reviews(options: Options, count: int, split: str = "train") -> Path:
    """A random sample of IMDB, or words by Zipf's law in texts of its lengths."""
    path, random = options.scratch / f"reviews-{split}-{count}.parquet", np.random.default_rng(len(split))
    count = max(round(count * options.scale), 100)
    if options.data:
        table = pq.read_table(options.data / "imdb" / f"{split}.parquet")
        table = table.take(random.permutation(len(table))[:count])
    else:
        lengths = random.lognormal(5.42, 0.62, count).clip(10, 2_800).astype(np.int64)
        weights = np.arange(2, 80_000) ** -1.2
        words = pa.array(random.choice(len(weights), lengths.sum(), p=weights / weights.sum())).cast(pa.string())
        texts = pc.binary_join(arrays.nest(words, lengths), " ")
        table = pa.table({"review": texts, "sentiment": random.integers(2, size=count)})
    pq.write_table(table, path, row_group_size=1_000)
    return path


def vowels(options: Options) -> Path:
    if options.data:
        return options.data / "vowels" / "train.parquet"
    path, random = options.scratch / "vowels.parquet", np.random.default_rng(0)
    frames = [random.normal(size=(length, 12)).tolist() for length in random.integers(7, 27, size=270)]
    pq.write_table(pa.table({"frames": frames, "speaker": np.arange(270) % 9}), path)
    return path


def events(options: Options, rows: int) -> Path:
    """A log in order of time: about 50 events a user, each on one of 1,000 pages."""
    rows = max(round(rows * options.scale), 1_000)
    folder, random = options.scratch / f"events-{rows}", np.random.default_rng(0)
    if folder.exists():
        return folder
    folder.mkdir()
    pages = pa.array([f"/page/{number}" for number in range(1_000)])
    for part, at in enumerate(np.array_split(np.arange(rows), max(rows // 1_000_000, 2))):
        columns = {
            "user": (random.random(len(at)) ** 1.3 * (rows // 50)).astype(np.int64),
            "at": pa.array(1_700_000_000_000_000 + at * 100_000, pa.timestamp("us", "UTC")),
            "page": pages.take((random.random(len(at)) ** 3 * len(pages)).astype(np.int64)),
            "spend": random.exponential(20, len(at)).round(2),
        }
        pq.write_table(pa.table(columns), folder / f"part-{part}.parquet")
    return folder


def frames(options: Options, size: int) -> Path:
    """Sequences of wide vectors, about `size` bytes of them."""
    folder, random, width = options.scratch / "frames", np.random.default_rng(0), 256
    folder.mkdir()
    for part in range(max(round(size * options.scale / (200 * 100 * width * 4)), 1)):
        lengths = random.integers(80, 121, size=200)
        tokens = pa.FixedSizeListArray.from_arrays(random.random(lengths.sum() * width, np.float32), width)
        table = pa.table({"frames": arrays.nest(tokens, lengths), "label": lengths > 100})
        pq.write_table(table, folder / f"part-{part}.parquet", use_dictionary=False)
    return folder
