"""A Spark action that the driver can watch, and cancel."""

import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress

from pyspark.sql import Row, SparkSession

from sparkseq.spark.cluster import is_connect
from sparkseq.spark.versions import inheriting

_POLL_SECONDS = 0.25


@contextmanager
def collecting(spark: SparkSession, action: Callable[[], list[Row]]) -> Iterator[Future[list[Row]]]:
    """Leaving it early, as by Ctrl-C, cancels the action and no other of the session's."""
    tag = f"sparkseq-{uuid.uuid4().hex}"
    add_tag = spark.addTag if is_connect(spark) else spark.sparkContext.addJobTag
    cancel = spark.interruptTag if is_connect(spark) else spark.sparkContext.cancelJobsWithTag
    rows: Future[list[Row]] = Future()

    def collect() -> None:
        try:
            add_tag(tag)
            rows.set_result(action())
        except BaseException as error:
            rows.set_exception(error)

    threading.Thread(target=inheriting(spark, collect), name=tag, daemon=True).start()
    try:
        yield rows
    finally:
        with suppress(Exception):  # Spark may be gone, and the reason for leaving is the one to report.
            for _ in range(20):  # An action that has not reached the scheduler yet cannot be cancelled.
                if rows.done() or cancel(tag) or is_done(rows):
                    break


def is_done(rows: Future[list[Row]], seconds: float = _POLL_SECONDS) -> bool:
    return bool(wait([rows], seconds).done)
