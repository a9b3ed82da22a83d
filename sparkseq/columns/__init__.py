"""Column types: what each accepts, what it learns from the training split, and how it becomes numbers.

This is the only code that turns a column into numbers, in prepare and in both kinds of predict. It works
on whole Arrow arrays, and imports neither Spark nor torch.
"""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.columns.text import Text
from sparkseq.columns.time import Time
from sparkseq.settings import by_type

COLUMN_TYPES: dict[str, type[Column]] = {"category": Category, "number": Number, "text": Text, "time": Time}

AnyColumn = Annotated[SerializeAsAny[Column], BeforeValidator(lambda given: by_type(given, COLUMN_TYPES))]
