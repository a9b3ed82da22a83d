"""Predict for a stream of events, under spark-submit. Run it again with the same checkpoint, and it carries on."""

import argparse
import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkseq import SequenceModel
from sparkseq.errors import InputError, SparkseqError, suggest
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import column
from sparkseq.spark.session import get_session

EVENT_TIME = "__sparkseq_event_time__"


def option(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's folder, or its run's")
    add("source", metavar="SOURCE", help="a folder in which files of events arrive")
    add("sink", metavar="SINK", help="a folder for the events with their predictions")
    add("--checkpoint", required=True, metavar="PATH", help="a folder for the query's progress and the keys' states")
    add("--watermark", nargs=2, metavar=("COLUMN", "DELAY"), help='wait this long for events, as in: at "10 minutes"')
    add("--expire-after", metavar="DURATION", help='forget a key after a silence such as "30 days"')
    add("--reset-states", action="store_true", help="forget the states that another model left in the checkpoint")
    add("--prefix", default="", help="goes before the name of each added column")
    add("--schema", metavar="DDL", help='the columns, as in "user string, at timestamp"; by default, the files\' own')
    add("--source-format", default="parquet", metavar="FORMAT", help="by default, parquet")
    add("--source-option", type=option, action="append", default=[], metavar="KEY=VALUE", help="for Spark's reader")
    add("--sink-format", default="parquet", metavar="FORMAT", help="by default, parquet")
    add("--once", action="store_true", help="stop when the files that are there now have been read")
    return parser.parse_args()


def read_events(spark: SparkSession, arguments: argparse.Namespace) -> DataFrame:
    source = {"path": arguments.source, "format": arguments.source_format, **dict(arguments.source_option)}
    return spark.readStream.load(**source, schema=arguments.schema or spark.read.load(**source).schema)


def with_watermark(events: DataFrame, name: str, delay: str) -> DataFrame:
    """On a copy of the column. Spark's watermark needs times with a zone, and the model must read them as they came."""
    dtypes = dict(events.dtypes)
    if name not in dtypes:
        raise InputError(f'--watermark: the events have no column "{name}".\n{suggest(name, dtypes, "Their columns")}')
    if dtypes[name] not in ("timestamp", "timestamp_ntz", "date", "string"):
        raise InputError(f'--watermark: "{name}" is {dtypes[name]}.\nName a column of times, dates or ISO text.')
    times = column(name)
    if dtypes[name] == "timestamp_ntz":  # As UTC, whose clocks never change.
        times = F.concat(times.cast("string"), F.lit("Z"))
    return events.withColumn(EVENT_TIME, F.try_to_timestamp(times)).withWatermark(EVENT_TIME, delay)


def main() -> None:
    arguments = parse_arguments()
    spark = get_session()
    model = SequenceModel.load(arguments.model)
    model.setParams(prefix=arguments.prefix, expire_after=arguments.expire_after, reset_states=arguments.reset_states)
    with translated("SOURCE"):
        events = read_events(spark, arguments)
    with translated("the query"):
        if arguments.watermark:
            events = with_watermark(events, *arguments.watermark)
        writer = model.transform(events).drop(EVENT_TIME).writeStream
        if arguments.once:
            writer = writer.trigger(availableNow=True)
        query = writer.start(arguments.sink, arguments.sink_format, checkpointLocation=arguments.checkpoint)
        query.awaitTermination()


if __name__ == "__main__":
    try:
        main()
    except SparkseqError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
