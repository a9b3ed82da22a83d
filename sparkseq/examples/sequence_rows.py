"""Examples that are each one row, with the sequence held in arrays or in text."""

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.subwords import Subwords
from sparkseq.examples.examples import ColumnValues, Examples, tokens_of
from sparkseq.examples.rows import Rows


class SequenceRows(Examples):
    def __init__(self, rows: Rows, with_targets: bool) -> None:
        super().__init__(rows, with_targets, len(rows))
        self.subjects = rows
        spec = self.spec
        numbers = np.arange(len(rows))
        unlabelled = self._mark_absent(self._null_targets(rows))
        null_input = np.zeros(len(rows), bool)
        lengths = {}
        for name, column in self.columns.items():
            if not spec.is_aligned(name):
                self._hold(name, rows, numbers)
                continue
            tokens = tokens_of(column.tokens, rows[name])
            lengths[name] = arrays.lengths_of(tokens)
            self.cells[name] = ColumnValues(rows, tokens.flatten(), arrays.starts_of(lengths[name]), numbers)
            if name in spec.inputs:
                null_input |= arrays.missing(rows[name])
        self.whole_lengths = np.where(null_input, 0, self._common_lengths(lengths, null_input))
        self.firsts = arrays.starts_of(self.whole_lengths)

        kept = self._kept(numbers)
        self.skipped["empty_sequence"] = (kept == 0).astype(np.int64)
        self.skipped["null_target"] = (unlabelled & (kept > 0)).astype(np.int64)
        self.used = (~unlabelled & (kept > 0)).astype(np.int64)
        self._cut = (self.whole_lengths - kept) * self.used
        self._make_sequences(kept * self.used)

    def other_counts(self, chosen: Flags) -> dict[str, int]:
        return {"tokens_cut": int(self._cut[chosen].sum())}

    def _common_lengths(self, lengths: dict[str, Ints], null_input: Flags) -> Ints:
        (first, first_lengths), *others = lengths.items()
        for name, own in others:
            excused = null_input | self.absent.get(name, False)
            if (differs := (own != first_lengths) & ~excused).any():
                row = differs.argmax()
                problem = f'"{name}" has {own[row]} tokens and "{first}" has {first_lengths[row]}'
                hint = "They must be equally long. Mark a column that describes the whole row `per: sequence`."
                if any(isinstance(self.spec.inputs.get(own), Subwords) for own in (name, first)):
                    hint = "A pretrained tokeniser cuts words into pieces, which match no other column. Use `split`."
                raise self.rows.error(int(row), name, problem, hint)
        return first_lengths
