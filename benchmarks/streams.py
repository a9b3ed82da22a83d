"""Events a second through a streaming query with one task, from Parquet to Parquet: `python benchmarks/streams.py`."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import sparkseq
from sparkseq.spark.session import get_session

TASKS = {"next": {"type": "next", "target": "page"}, "churn": {"type": "classify", "target": "churned"}}
SHAPES = [(1_000, 1), (100, 100)]
"""The keys in a micro-batch, and each one's events."""
HOUR = 3_600 * 10**6


def events(keys: int, each: int, hour: int) -> pa.Table:
    random = np.random.default_rng(hour)
    user = np.tile(np.arange(keys), each)
    times = (480_000 + hour) * HOUR + random.integers(HOUR, size=len(user))
    at = pa.array(times, pa.timestamp("us", "UTC"))
    return pa.table({"user": user, "at": at, "page": random.integers(20, size=len(user)), "churned": user % 2 == 0})


def events_per_second(model: sparkseq.SequenceModel, keys: int, each: int, folder: Path) -> float:
    """Of the third micro-batch, in which each key gets new events, and those of the second are released."""
    spark = get_session()
    spark.conf.set("spark.sql.shuffle.partitions", "1")
    (arriving := folder / "arriving").mkdir(parents=True)
    for hour in range(3):
        pq.write_table(events(keys, each, hour), arriving / f"{hour}.parquet")
    reader = spark.readStream.schema(spark.read.parquet(str(arriving)).schema).option("maxFilesPerTrigger", 1)
    writer = model.transform(reader.parquet(str(arriving)).withWatermark("at", "0 seconds")).writeStream
    query = writer.trigger(availableNow=True).start(str(folder / "scored"), checkpointLocation=str(folder / "state"))
    query.awaitTermination()
    return query.recentProgress[2]["processedRowsPerSecond"]


def main() -> None:
    data = {"group_by": "user", "order_by": "at"}
    for name, task in TASKS.items():
        with tempfile.TemporaryDirectory() as folder:
            inputs = {"page": "category", "at": "time"}
            sparkseq.fit(events(200, 20, 0), inputs=inputs, task=task, data=data, train={"epochs": 1}).save(folder)
            get_session()
            model = sparkseq.SequenceModel.load(folder)
            for keys, each in SHAPES:
                speed = events_per_second(model, keys, each, Path(folder, f"{keys}-{each}"))
                print(f"{name}, {keys:,} keys with {each} event(s) each: {speed:,.0f} events a second", flush=True)


if __name__ == "__main__":
    main()
