"""The keys of a config's `mlflow` section."""

from sparkseq.settings import Settings


class MlflowConfig(Settings):
    experiment: str
    """The experiment that the run is logged in. It is made if it does not exist."""
