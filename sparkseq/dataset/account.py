"""What became of the rows that were read."""

from sparkseq.settings import Settings


class Account(Settings):
    """What became of a split's rows: `read` is `used` plus all the `skipped`."""

    read: int = 0
    used: int = 0
    skipped: dict[str, int] = {}  # noqa: RUF012
    ties: int = 0
    """Events that `order_by` does not tell from the one before."""
    tokens_cut: int = 0
    """Tokens that `max_length` cut from rows that are sequences."""
