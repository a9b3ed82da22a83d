"""What became of the rows that were read."""

from sparkseq.settings import Settings, added_key

SKIP_REASONS = {
    "null_key": "a group_by column is empty",
    "null_order": "an order_by column is empty",
    "null_as_of": "the label row has no as_of",
    "null_target": "the sequence has no target",
    "no_events": "no event comes before the label row",
    "empty_sequence": "the sequence is missing or empty",
    "overlong": "data.max_length cut the event off",
    "label_seen_earlier": "the key's one label came before the split",
    "in_no_example": "no usable label row reaches the event",
    "future": "the row comes after its series' last known target",
    "no_history": "no earlier value of its series is known, to forecast it from",
}


class RowCounts(Settings):
    """What became of a split's rows: `read` is `used` plus all the `skipped`."""

    read: int = 0
    used: int = 0
    skipped: dict[str, int] = {}  # noqa: RUF012
    ties: int = 0
    """Events that `order_by` does not tell from the one before."""
    tokens_cut: int = 0
    """Tokens that `max_length` cut from rows that are sequences."""
    without_events: int = added_key(0)
    """Label rows that are used, though no event comes before them."""
