"""A field: one column of the user's table, and the part that it plays for the model."""

from dataclasses import dataclass
from typing import Literal

from sparkseq.columns.column import Column

Role = Literal["input", "target", "weight"]
Axis = Literal["token", "sequence", "own"]
"""A field has a value for each token, one for the whole sequence, or a sequence of its own length."""
END = "(end)"
"""The label of a sequence's end, unless a config gives its own."""


@dataclass(frozen=True)
class Field:
    """A config's `inputs` are fields, and each task declares its own. The data code knows fields, and never tasks."""

    name: str
    role: Role
    column: Column | None
    """Its type and options. A second sequence may leave them to `bind`, and a shifted target has its input's."""
    section: str = "inputs"
    """Where the config names it, for error messages."""
    table: Literal["main", "labels"] = "main"

    # Only for a target:
    is_shifted: bool = False
    """Whether it is the input of the same name, one token later. It is then neither read nor stored again."""
    end: str | None = None
    """Of a shifted target that goes on to one more label, after a sequence's last token: that label."""
    has_own_length: bool = False
    """Whether it is a second sequence."""
    is_set: bool = False
    """Whether each of its values is a set of labels, which may be empty."""
    reduce: Literal["last"] | None = None
    """What to do where it has one value for a sequence, and varies among the events. By default that is refused."""
    label_type: str | None = None
    """The Arrow type of its labels in the training data, which predictions are given in. `bind` sets it."""

    # Only for a weight:
    weighs: tuple[str, ...] = ()
    """The names of its targets."""

    @property
    def axis(self) -> Axis | None:
        """None until `bind` has settled it."""
        if self.is_shifted:
            return "token"
        if self.has_own_length:
            return "own"
        return self.column.per if self.column else None

    @property
    def key(self) -> str:
        """The config key that names it."""
        return f"{self.section}.{self.name if self.role == 'input' else self.role}"
