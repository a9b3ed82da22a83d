"""A Spark action that the driver can watch, and cancel."""

import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress

from pyspark import inheritable_thread_target
from pyspark.sql import DataFrame, Row

_POLL_SECONDS = 0.25


@contextmanager
def collecting(frame: DataFrame) -> Iterator[Future[list[Row]]]:
    """Leaving it early, as by Ctrl-C, cancels the action and no other of the session's."""
    spark, tag = frame.sparkSession, f"sparkseq-{uuid.uuid4().hex}"
    rows: Future[list[Row]] = Future()

    def collect() -> None:
        try:
            spark.addTag(tag)
            rows.set_result(frame.collect())
        except BaseException as error:
            rows.set_exception(error)

    threading.Thread(target=inheritable_thread_target(spark)(collect), name=tag, daemon=True).start()
    try:
        yield rows
    finally:
        with suppress(Exception):  # Spark may be gone, and the reason for leaving is the one to report.
            for _ in range(20):  # An action that has not reached the scheduler yet cannot be cancelled.
                if rows.done() or spark.interruptTag(tag) or is_done(rows):
                    break


def is_done(rows: Future[list[Row]], seconds: float = _POLL_SECONDS) -> bool:
    return bool(wait([rows], seconds).done)
