"""Values that training never saw. Among a few known ones, they are often misspelt."""

from collections.abc import Sequence

import pyarrow as pa

from sparkseq.columns.category import as_text
from sparkseq.columns.text import Text
from sparkseq.columns.vocabulary import FEW_VALUES, UNSEEN, Vocabulary
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import quoted, suggest


def small_vocabularies(preprocessor: Preprocessor, columns: Sequence[str]) -> dict[str, Vocabulary]:
    """Of the categories in the main table, each by its own name among these columns."""
    spec, found = preprocessor.spec, {}
    in_events = [name for name in spec.inputs if spec.stored[name].table == "main"]
    for name, own in spec.locate(in_events, columns).items():
        codec, is_text = preprocessor.codecs[name], isinstance(spec.inputs[name], Text)
        if isinstance(codec, Vocabulary) and len(codec.values) <= FEW_VALUES and not is_text:
            found[own] = codec
    return found


def unseen_value_warnings(name: str, vocabulary: Vocabulary, counts: dict[str, int]) -> list[str]:
    """From the rows that have each of a column's values, the commonest first."""
    ids = vocabulary.encode(as_text(pa.array(list(counts), pa.string()))).to_pylist()
    unseen = [value for value, id_ in zip(counts, ids, strict=True) if id_ == UNSEEN]
    if not unseen:
        return []
    rows, commonest = sum(counts[value] for value in unseen), unseen[0][:60]
    return [
        f'in {rows:,} row(s), "{name}" has a value that training never saw, such as {quoted(commonest)}. '
        + suggest(commonest, vocabulary.values, "It knows")
    ]
