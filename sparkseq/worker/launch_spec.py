"""What the driver tells every rank, beyond what the run's folder does."""

from pydantic import ConfigDict

from sparkseq.settings import Settings


class LaunchSpec(Settings):
    """It is never stored or shown, since its URIs have their credentials."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", hide_input_in_errors=True)

    output: str
    warm_start: str | None = None
    own_layers: bytes = b""
    lease: str | None = None
    """The token under which the driver holds `output`."""
    restarts: int = 0
    """The attempts at this run before this one."""
    is_search: bool = False
    """Whether `output` is a search's folder, whose trials the ranks train."""
    checkup: str | None = None
    """A backend to try, in place of training. Nothing is then read from `output`, or written to it."""
