"""A config with a reason beside each guess."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from sparkseq.autoconfig.profile import Profile

_SECTIONS = ("data", "inputs", "task", "train")


@dataclass(frozen=True)
class _Line:
    value: Any
    remark: str
    is_left_out: bool = False


@dataclass
class Draft:
    _lines: dict[str, dict[str, _Line]] = field(default_factory=lambda: {section: {} for section in _SECTIONS})
    data_warnings: list[str] = field(default_factory=list)
    """Guesses that the sample does not bear out, or cannot."""

    def set(self, path: str, value: Any, remark: str = "") -> None:
        section, _, key = path.partition(".")
        self._lines[section][key] = _Line(value, remark)

    def set_input(self, name: str, column: Any, remark: str) -> None:
        self.set(f"inputs.{name}", column, remark)

    def add_to_input(self, name: str, keys: dict[str, Any]) -> None:
        line = self._lines["inputs"][name]
        own = line.value if isinstance(line.value, dict) else {"type": line.value}
        self._lines["inputs"][name] = replace(line, value=own | keys)

    def consider(self, column: Profile, why_not: str | None, origin: str = "") -> None:
        """Make it an input or, with a reason, a comment that the user can make one."""
        remark = f"left out: {why_not}" if why_not else origin + column.summary()
        self._lines["inputs"][column.name] = _Line(column.as_input, remark, bool(why_not))

    def usable(self, columns: list[Profile]) -> list[Profile]:
        inputs = self._lines["inputs"]
        return [column for column in columns if column.name in inputs and not inputs[column.name].is_left_out]

    def text(self, heading: list[str], source: Any, output: str) -> str:
        comments = heading + [f"Unsure: {warning}" for warning in self.data_warnings]
        rows = [(f"# {_printable(comment)}", "") for comment in comments]
        for section, lines in self._lines.items():
            if section == "data":
                lines = {"train": _Line(source, "")} | lines
            if lines:
                rows.append((f"{section}:", ""))
            for key, line in sorted(lines.items(), key=lambda item: item[1].is_left_out):
                indent = "  # " if line.is_left_out else "  "
                rows.append((f"{indent}{_flow(key)}: {_flow(line.value)}", line.remark))
        width = min(max(len(row) for row, remark in rows if remark), 40)
        remarked = [f"{row.ljust(width)}  # {_printable(remark)}" if remark else row for row, remark in rows]
        return "\n".join([*remarked, f"output: {_flow(output)}", ""])


def _flow(value: Any) -> str:
    """On one line, and in quotes wherever YAML could take a name for something else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    is_plain = not isinstance(value, str) or re.fullmatch(r"[A-Za-z_/][\w./-]*", value)
    dumped = yaml.safe_dump(value, default_style=None if is_plain else '"', allow_unicode=True, width=float("inf"))
    return dumped.splitlines()[0]


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
