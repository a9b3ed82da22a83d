"""A config's tables, opened by an engine and checked against it."""

import itertools
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.config.schema import Config
from sparkseq.errors import InputError
from sparkseq.examples.binding import Schema, bind
from sparkseq.examples.placement import placed
from sparkseq.examples.spec import DataSpec, matching
from sparkseq.examples.splits import SOURCE
from sparkseq.job.engine import Engine, OpenTable, Table

_NAMED_LIKE_A_MOMENT = re.compile(r"as.?of|cut.?off|snapshot|(^|[\W_])(at|ts|date|time|timestamp|day|month)$", re.I)


@dataclass(frozen=True)
class Tables(Generic[Table]):
    """A config's sources, opened and checked against it."""

    spec: DataSpec
    splits: dict[str, Table]
    """Of the splits that have a source of their own."""
    labels: Table | None
    warnings: list[str]


def open_tables(engine: Engine[Table, Any], config: Config) -> Tables[Table]:
    spec, data = placed_spec(engine, config), config.data
    opened: dict[str, OpenTable[Table]] = {}
    labels, label_schema = None, None
    if data.labels:
        opened["labels"] = engine.read("labels", spec, columns_read(spec, "labels"))
        labels = opened["labels"].table
        label_schema = Schema(opened["labels"].schema, str(data.labels.source))
    for split, source in data.sources().items():
        own = for_split(spec, split)
        opened[split] = engine.read(split, spec, columns_read(spec, split))
        bound = bind(own, Schema(opened[split].schema, str(source)), True, label_schema, data.assigner(split).cutoffs)
        if split == "train":
            spec = bound
    splits = {split: opened[split].table for split in data.sources()}
    if spec.series and len(splits) > 1:
        splits = {"train": _stacked(engine, opened, spec)}
        spec = replace(spec, split_columns={SOURCE: "data"})
    warnings = [warning for table in opened.values() for warning in table.warnings]
    if data.labels and not spec.as_of:
        warnings += _undated_warnings(engine.columns("labels", spec, spec.group_by), spec)
    return Tables(spec, splits, labels, warnings)


def _stacked(engine: Engine[Table, Any], opened: dict[str, OpenTable[Table]], spec: DataSpec) -> Table:
    names = spec.names(with_targets=True)
    types = {split: Schema(own.schema, split).types(spec, names) for split, own in opened.items()}
    for split, name in itertools.product(types, names):
        own, first = types[split][name], types["train"][name]
        kinds = (arrays.is_numeric, arrays.is_text, pa.types.is_date, pa.types.is_timestamp)
        if not pa.types.is_null(own) and any(is_kind(own) != is_kind(first) for is_kind in kinds):
            raise InputError(f'data.{split}: "{name}" is {own} there, and {first} in data.train.\nGive both one type.')
    return engine.stack(opened, spec, names)


def _undated_warnings(label_columns: list[str], spec: DataSpec) -> list[str]:
    unused = (name for name in label_columns if not matching(name, spec.label_names(with_targets=True)))
    name = next(filter(_NAMED_LIKE_A_MOMENT.search, unused), None)
    if name is None:
        return []
    return [
        f"data.labels.as_of is not set, so each label sees all of its key's events, even those after its outcome. If "
        f'"{name}" is the moment of each label, name it there.'
    ]


def placed_spec(engine: Engine[Table, Any], config: Config) -> DataSpec:
    """The config's, with each input in the table that has it."""
    spec = config.spec()
    if not spec.label_table:
        return spec
    event_columns = partial(engine.columns, "train", spec, [*spec.group_by, *spec.order_by])
    return placed(spec, engine.columns("labels", spec, spec.label_names(with_targets=True)), event_columns)


def columns_read(spec: DataSpec, key: str) -> list[str]:
    """Of the table with this key in `data`."""
    if key == "labels":
        return spec.label_names(with_targets=True)
    return for_split(spec, key).names(with_targets=True)


def for_split(spec: DataSpec, split: str) -> DataSpec:
    """A source that is only scored needs no weights, and no column to be split by."""
    return spec if split == "train" else replace(spec.unweighted(), split_columns={})
