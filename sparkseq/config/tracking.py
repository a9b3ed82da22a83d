"""The keys of a config's `mlflow` section."""

from typing import Annotated

from pydantic import StringConstraints, field_validator

from sparkseq.settings import Settings

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)]


class MlflowConfig(Settings):
    experiment: Name
    """The experiment that the run is logged in. It is made if it does not exist."""
    registered_model_name: Name | None = None
    """The name under which the model is added to MLflow's registry, as its next version. By default, it is not."""

    @field_validator("registered_model_name")
    @classmethod
    def _fits_in_a_uri(cls, name: str | None) -> str | None:
        if name and ("/" in name or ":" in name):
            raise ValueError(f'"{name}" has a / or a :, which MLflow refuses in a model\'s name.\nLeave those out.')
        return name
