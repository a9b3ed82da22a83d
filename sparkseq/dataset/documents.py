"""How a preprocessor is stored in `encoding.json`. These types are the format, so their keys never change.

Version 1 has one target. Version 2 has a list of fields. Version 3 adds histories, inputs from a label table, and
fields with no target among them. Version 4 adds series, and version 5 an end mark and pretrained tokenisers. What fits
an earlier version is still written as that one, byte for byte: a run resumes by the digest of its data, and a server
with an earlier release can open the model.
"""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import BeforeValidator, SerializeAsAny
from pydantic_core import from_json

from sparkseq.columns import COLUMN_TYPES, AnyColumn
from sparkseq.columns.column import Codec, Column
from sparkseq.columns.subwords import Subwords
from sparkseq.columns.weight import Weight
from sparkseq.dataset.history.layout import HistoryLayout
from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.examples.fields import Field, Role
from sparkseq.examples.spec import DataSpec, HistorySpec, Overlong, SeriesSpec
from sparkseq.settings import Settings, added_key, by_type

Baseline = dict[str, Any]
Codecs = dict[str, Annotated[Codec, pydantic.Field(discriminator="kind")]]
_FIELD_TYPES = COLUMN_TYPES | {"weight": Weight}


class TargetLengths(Settings):
    """Of the second sequences in the training split."""

    mean: int
    longest: int


def _column(given: Any) -> Column:
    if isinstance(given, Subwords) or (isinstance(given, dict) and "tokenizer" in given):
        return Subwords.model_validate(given)
    return by_type(given, _FIELD_TYPES)


class _FieldVersion2(Settings):
    name: str
    role: Role
    column: Annotated[SerializeAsAny[Column], BeforeValidator(_column)] | None
    section: str
    table: Literal["main", "labels"]
    is_shifted: bool
    has_own_length: bool
    is_set: bool
    reduce: Literal["last"] | None
    label_type: str | None
    weighs: tuple[str, ...]
    end: str | None = added_key(None)


class SpecVersion2(Settings):
    fields: list[_FieldVersion2]
    group_by: list[str]
    order_by: list[str]
    max_length: int | None
    overlong: Overlong
    label_table: bool
    as_of: str | None
    history: HistorySpec | None = added_key(None)
    series: SeriesSpec | None = added_key(None)

    @classmethod
    def of(cls, spec: DataSpec) -> Self:
        fields = [_FieldVersion2(**vars(field)) for field in spec.fields]
        keys = {key: getattr(spec, key) for key in _ROW_KEYS}
        return cls(fields=fields, history=spec.history, series=spec.series, **keys)

    def spec(self) -> DataSpec:
        fields = [Field(**dict(field)) for field in self.fields]
        return DataSpec(fields, history=self.history, series=self.series, **self.model_dump(include=_ROW_KEYS))


_ROW_KEYS = set(SpecVersion2.model_fields) - {"fields", "history", "series"}


def _needs_version_3(spec: DataSpec) -> bool:
    return bool(spec.history or spec.label_inputs or not spec.targets)


def _needs_version_5(spec: DataSpec) -> bool:
    return spec.has_end or any(isinstance(column, Subwords) for column in spec.inputs.values())


class Version2(Settings):
    """Version 3 has the same keys and `history`, and the later ones `series` too."""

    spec: SpecVersion2
    codecs: Codecs
    target_lengths: TargetLengths | None
    target_ratios: dict[str, float]
    baselines: dict[str, Baseline]
    history: HistoryLayout | None = added_key(None)
    series: SeriesLayout | None = added_key(None)

    @property
    def version(self) -> int:
        if _needs_version_5(self.spec.spec()):
            return 5
        if self.series:
            return 4
        return 3 if _needs_version_3(self.spec.spec()) else 2


class _SpecVersion1(Settings):
    inputs: dict[str, AnyColumn]
    target: str
    target_column: AnyColumn | None = None
    reduce: Literal["last"] | None = None
    group_by: list[str] = []  # noqa: RUF012
    order_by: list[str] = []  # noqa: RUF012
    max_length: int | None = None
    overlong: Overlong = "keep_last"
    label_type: str | None = None
    decodes: bool = False
    weight: str | None = None
    weight_column: Weight | None = None
    label_table: bool = False
    as_of: str | None = None

    @classmethod
    def of(cls, spec: DataSpec) -> Self | None:
        """None if this version would lose anything of it."""
        if _needs_version_3(spec) or spec.series or _needs_version_5(spec):
            return None
        target = next(iter(spec.targets.values()))
        weight = next((field for field in spec.fields if field.role == "weight"), None)
        stored = cls(
            inputs=spec.inputs,
            target=target.name,
            target_column=target.column,
            reduce=target.reduce,
            label_type=target.label_type,
            decodes=target.has_own_length,
            weight=weight.name if weight else None,
            weight_column=weight.column if weight else None,
            **{key: getattr(spec, key) for key in _ROW_KEYS},
        )
        return stored if stored.spec() == spec else None

    def spec(self) -> DataSpec:
        fields = [Field(name, "input", column) for name, column in self.inputs.items()]
        target = Field(
            self.target, "target", self.target_column, "task", reduce=self.reduce, label_type=self.label_type
        )
        if self.target in self.inputs:
            fields.append(replace(target, is_shifted=True))
        else:
            fields.append(replace(target, has_own_length=self.decodes))
        if self.weight:
            fields.append(Field(self.weight, "weight", self.weight_column, "task", weighs=(self.target,)))
        return DataSpec(fields, **self.model_dump(include=_ROW_KEYS)).with_label_table(self.label_table)


class Version1(Settings):
    version: ClassVar[int] = 1

    recipe: _SpecVersion1
    codecs: Codecs
    lookup: Baseline | None = None
    target_lengths: TargetLengths | None = None

    def upgraded(self) -> Version2:
        return Version2(
            spec=SpecVersion2.of(self.recipe.spec()),
            codecs=self.codecs,
            target_lengths=self.target_lengths,
            target_ratios={},
            baselines={self.recipe.target: self.lookup} if self.lookup else {},
        )


Document = Version1 | Version2


def read(content: bytes) -> Version2:
    """Raises a ValueError for what is none of the versions."""
    stored = from_json(content)
    if isinstance(stored, dict) and "recipe" in stored:
        return Version1.model_validate(stored).upgraded()
    return Version2.model_validate(stored)


def earliest(document: Version2) -> Document:
    recipe = _SpecVersion1.of(document.spec.spec())
    if recipe is None:
        return document
    lookup = document.baselines.get(recipe.target)
    return Version1(recipe=recipe, codecs=document.codecs, lookup=lookup, target_lengths=document.target_lengths)


def describe_spec(spec: DataSpec) -> dict[str, Any]:
    """As plain data, in the earliest version that can hold it."""
    return (_SpecVersion1.of(spec) or SpecVersion2.of(spec)).model_dump(mode="json")
