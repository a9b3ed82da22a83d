"""A logged model, as MLflow calls it. Each one imports `PyfuncModel` from here by name, so that name stays."""

from typing import Any

import numpy as np
import pandas as pd

from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError, quoted
from sparkseq.examples.names import starts
from sparkseq.examples.spec import DataSpec, matching
from sparkseq.formats import Format
from sparkseq.inference.model import load
from sparkseq.model import store
from sparkseq.model.user_modules import import_modules
from sparkseq.storage import Folder

FORMAT = Format("logged model", "logged_model.json", version=1)


class PyfuncModel:
    def __init__(self, data_path: str) -> None:
        folder = Folder.at(data_path)
        import_modules(FORMAT.read(folder)["modules"])
        self._model = load(data_path)
        self._spec = Preprocessor.load(folder / "model", store.FORMAT).spec

    def predict(self, frame: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """`Model.predict`, without the inputs' own columns. An empty param is one that was not given."""
        from mlflow.exceptions import MlflowException

        arguments = {name: value for name, value in (params or {}).items() if value}
        try:
            answers = self._model.predict(frame, labels=self._label_rows(frame), **arguments)
        except InputError as error:  # Of any other error, a server keeps the message from its client.
            raise MlflowException.invalid_parameter_value(str(error)) from error
        inputs = set(frame.columns).difference(placing_columns(self._spec))
        kept = {name: _for_json(column) for name, column in answers.items() if name not in inputs}
        return pd.DataFrame(kept, copy=False)

    def _label_rows(self, frame: pd.DataFrame) -> pd.DataFrame | None:
        """A request is one table. So where each key has a moment of its own, that stands beside its events."""
        moment = moment_column(self._spec)
        if moment is None or moment not in frame:
            return None
        labels = frame[_columns_with(self._spec.label_names(with_targets=False), frame)]
        labels = labels[~labels.astype(str).duplicated()]
        keys = labels[_columns_with(self._spec.group_by, frame)].astype(str)
        if len(labels) > 1 and (not self._spec.group_by or keys.duplicated().any()):
            shared = " or ".join(map(quoted, [moment, *self._spec.label_inputs]))
            raise InputError(
                f"a key's events differ in {shared}.\n"
                "Give all of them the same, and send a request for each moment of a key."
            )
        return labels.reset_index(drop=True)


def moment_column(spec: DataSpec) -> str | None:
    """The label table's `as_of`, unless the events have a column of that name too."""
    if spec.as_of and not matching(spec.as_of, spec.with_label_table(False).names(with_targets=False)):
        return spec.as_of
    return None


def placing_columns(spec: DataSpec) -> list[str]:
    """Those that say whom and when an answer is about."""
    return [*spec.group_by, *spec.order_by, *filter(None, [moment_column(spec)])]


def _columns_with(names: list[str], frame: pd.DataFrame) -> list[str]:
    """A name may be that of a struct's field."""
    wanted = {start for name in names for start in starts(name)}
    return [name for name in frame.columns if name in wanted]


def _for_json(column: pd.Series) -> pd.Series:
    """With None for what is missing. MLflow would write NaN, which is not JSON."""
    if column.dtype != object and not column.hasnans:
        return column
    return pd.Series(list(map(_plain, column)), column.index, dtype=object)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not np.isnan(value).any():
        return value.tolist()
    if isinstance(value, np.ndarray | list):
        return list(map(_plain, value))
    if pd.isna(value):
        return None
    return pd.Timestamp(value) if isinstance(value, np.datetime64) else value
