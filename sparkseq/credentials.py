"""Keeping credentials out of all that is shown or stored.

They are taken out rather than masked, so a stored config still runs, with the environment's credentials, and a run
still resumes after its credentials have changed.
"""

import re
from typing import Any

_SECRET = r"secret|passw|passphrase|token|credential|(access|account|api|private|encryption)[._-]?key|\bsas\b|\bsig\b"
# Between `://` and `@`, a colon marks a password, unless a port and a path follow it.
_LOGIN = re.compile(r"(?<=://)[^\s/:@]*:(?!\d*[/?])[^\s`'\"]*@")
_PARAMETER = re.compile(rf"(?<=[?&])[\w.-]*({_SECRET})[\w.-]*=[^\s&`'\"]*&?", re.IGNORECASE)


def scrubbed(text: str) -> str:
    """`text` without the login, and without the secret parameters, of any URI in it."""
    if "://" not in text:
        return text
    without, found = _PARAMETER.subn("", _LOGIN.sub("", text))
    return re.sub(r"[?&](?=$|[\s`'\"])", "", without) if found else without


def public(tree: Any, within: str = "") -> Any:
    """A config, or a part of one, with every URI scrubbed and without the reader options that are secrets."""
    if isinstance(tree, dict):
        kept = [key for key in tree if not (within == "options" and re.search(_SECRET, key, re.IGNORECASE))]
        return {key: public(tree[key], key) for key in kept}
    if isinstance(tree, list):
        return [public(item) for item in tree]
    return scrubbed(tree) if isinstance(tree, str) else tree
