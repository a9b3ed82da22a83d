"""From a stream of rows to chunks of examples, whatever a row is."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from sparkseq.examples import split_values
from sparkseq.examples.event_rows import event_examples
from sparkseq.examples.examples import Examples
from sparkseq.examples.label_rows import label_examples
from sparkseq.examples.rows import Rows
from sparkseq.examples.sequence_rows import SequenceRows
from sparkseq.examples.series.rows import series_examples
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import Cutoff, column_periods
from sparkseq.examples.streams import whole_groups


def read_examples(
    batches: Iterable[pa.RecordBatch], spec: DataSpec, with_targets: bool, cutoffs: Sequence[Cutoff] = ()
) -> Iterator[Examples]:
    """Event rows must arrive with each key's rows adjacent, and any label rows first among them."""
    if not spec.events:
        for batch in filter(len, batches):
            rows = Rows(pa.table(batch), spec)
            examples = SequenceRows(rows, with_targets)
            examples.periods = column_periods(rows, cutoffs)
            examples.split_values = partial(split_values.to_count, rows, cutoffs)
            yield examples
        return
    for groups in whole_groups(batches, spec, cutoffs):
        if not len(groups.rows):
            continue
        chunks: Iterator[Examples]
        if spec.series:
            chunks = series_examples(groups, cutoffs)
        elif spec.label_table:
            chunks = label_examples(groups, with_targets, cutoffs)
        else:
            chunks = event_examples(groups, with_targets, cutoffs)
        first = next(chunks)
        first.blanks, first.key_spellings = groups.blanks, groups.key_spellings
        first.split_values = partial(split_values.to_count, groups.rows, cutoffs)
        yield first
        yield from chunks
