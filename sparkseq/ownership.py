"""The one rule for deleting: sparkseq removes only what it can show that it wrote.

It can show that for three kinds of thing:

- a file with one of its own names, in a folder that a format's file marks as its own (`sweep`);
- a file that a record beside it lists, or whose content proves it (`swap`, whose caller makes the list);
- a scratch folder, whose name nobody else has (`scratch`). Only this is removed whole.
"""

import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sparkseq.storage import DRAFT, Folder

SCRATCH = re.compile(r"\.sparkseq-(probe-)?[0-9a-f]{32}")


def named(*names: str) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, names)))


def sweep(folder: Folder, own: re.Pattern[str]) -> None:
    """Remove the files with these names and their drafts, and then the folder if nothing else is in it."""
    sweep_drafts(folder, own)
    for name in filter(own.fullmatch, _names(folder)):
        folder.remove(name)
    if not folder.info().is_file:
        folder.remove("")


def sweep_drafts(folder: Folder, own: re.Pattern[str]) -> None:
    """Remove what a writer of these files left when it was killed."""
    for name in _names(folder):
        if (draft := DRAFT.fullmatch(name)) and own.fullmatch(draft["name"]):
            folder.remove(name)


@contextmanager
def scratch(parent: Folder) -> Iterator[Folder]:
    """A hidden folder, which no reader of `parent` takes for data."""
    folder = parent / f".sparkseq-{uuid.uuid4().hex}"
    try:
        yield folder
    finally:
        folder.remove_tree()


def sweep_scratch(parent: Folder) -> None:
    """Remove the scratch folders of writers that were killed. The caller must be the only writer."""
    for name in filter(SCRATCH.fullmatch, _names(parent)):
        (parent / name).remove_tree()


def swap(folder: Folder, old: Iterable[str], staged: Folder, last: str) -> None:
    """Put the files of `staged`, which are whole, in place of the `old`. The file `last` goes first and comes last."""
    for name in sorted(old, key=lambda name: name != last):
        folder.remove(name)
    for name in sorted(staged.sizes(), key=lambda name: name == last):
        staged.move(name, folder)


def _names(folder: Folder) -> list[str]:
    return [] if folder.info().is_file else folder.names()
