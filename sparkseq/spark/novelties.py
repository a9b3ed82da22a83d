"""Values in a table to predict on that training never saw. Among a few known ones, they are often misspelt."""

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkseq.columns.category import as_text
from sparkseq.columns.text import Text
from sparkseq.columns.vocabulary import FEW_VALUES, UNSEEN, Vocabulary
from sparkseq.dataset.encoding import Encoding
from sparkseq.errors import suggest
from sparkseq.spark.frames import column

_MOST_VALUES = 100 * FEW_VALUES


def novelties(frame: DataFrame, encoding: Encoding) -> list[str]:
    """A sentence for each column of single categories that has any. It costs one pass over those columns."""
    recipe, dtypes, known = encoding.recipe, dict(frame.dtypes), {}
    for name, own in recipe.locate(list(recipe.inputs), frame.columns).items():
        codec, is_single = encoding.codecs[name], not dtypes[own].startswith("array")
        is_few = isinstance(codec, Vocabulary) and len(codec.values) <= FEW_VALUES
        if isinstance(codec, Vocabulary) and is_few and is_single and not isinstance(recipe.inputs[name], Text):
            known[own] = codec
    if not known:
        return []
    cells = F.explode(F.create_map(*(part for own in known for part in (F.lit(own), column(own).cast("string")))))
    counts = frame.select(cells).groupBy("key", "value").count().orderBy(F.desc("count"), "value")
    rows, sentences = counts.limit(_MOST_VALUES).collect(), []
    for own, vocabulary in known.items():
        found = [(value, count) for key, value, count in rows if key == own]
        ids = vocabulary.encode(as_text(pa.array([value for value, _ in found], pa.string()))).to_pylist()
        if unseen := [pair for pair, id_ in zip(found, ids, strict=True) if id_ == UNSEEN]:
            total, commonest = sum(count for _, count in unseen), unseen[0][0][:60]
            sentences.append(
                f'in {total:,} row(s), "{own}" has a value that training never saw, such as "{commonest}". '
                + suggest(commonest, vocabulary.values, "It knows")
            )
    return sentences
