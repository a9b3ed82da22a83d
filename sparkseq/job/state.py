"""Where a job stands: the life cycle's decision, and the checks of the config that need no data."""

from dataclasses import dataclass
from typing import Any, Self

from torch import nn

from sparkseq.columns.subwords import Subwords
from sparkseq.columns.text import Text
from sparkseq.config.schema import Config
from sparkseq.errors import InputError
from sparkseq.model.encoders import make_encoder
from sparkseq.model.pretrained import Fetch, Pretrained
from sparkseq.model.user_modules import import_modules
from sparkseq.model.warm_start import WarmStart
from sparkseq.run.contents import Contents, Run
from sparkseq.run.life_cycle import Decision, Finished, Flags, Prepare, Refuse, Resume, Reuse, decide
from sparkseq.run.run_folder import RunFolder


@dataclass(frozen=True)
class JobState:
    given: Config
    flags: Flags
    contents: Contents
    decision: Finished | Resume | Reuse | Prepare
    earlier: Run
    """The run that is in the output, or an empty one."""
    robust_fit: bool
    """Without it, prepared data that has gone is made again as the first release made it."""
    warm_start: WarmStart | None
    config: Config
    """`given`, with what it takes from the warm start."""
    encoder: nn.Module

    @classmethod
    def read(cls, run: RunFolder, given: Config, flags: Flags) -> Self:
        """Changes nothing, and raises if the job is refused."""
        contents = run.contents(given)
        decision = decide(given, contents, flags)
        if isinstance(decision, Refuse):
            raise InputError(decision.reason)
        earlier = contents.found if isinstance(contents.found, Run) else Run()
        is_data_lost = isinstance(decision, Resume) and decision.is_data_lost
        robust_fit = earlier.has_robust_fit or not is_data_lost

        # Once a run has weights and data of its own, the model that it started from may go.
        has_weights = isinstance(decision, Finished) or (isinstance(decision, Resume) and decision.has_weights)
        warm_start, config = None, _as_it_began(given, decision, earlier, flags)
        if given.train.warm_start and (is_data_lost or not has_weights):
            grows = config.train.grow_vocabularies is not False
            warm_start = WarmStart(given.train.warm_start, recounts=robust_fit, grows=grows)
            config = warm_start.adopted_by(config)

        built = decision.config if isinstance(decision, Finished | Resume) else config
        import_modules(built.model.modules)
        encoder = make_encoder(built.model, built.task, built.train.truncate)
        return cls(given, flags, contents, decision, earlier, robust_fit, warm_start, config, encoder)

    @property
    def may_prepare(self) -> bool:
        if isinstance(self.decision, Finished | Resume):
            return isinstance(self.decision, Resume) and self.decision.is_data_lost
        return not (self.flags.trust_prepared and self.earlier.data)

    def pretrained(self, fetch: Fetch) -> dict[str, Pretrained]:
        """For the inputs that name a model. A warm start lends its own tokenisers, and its weights have the vectors."""
        lent, found = self.warm_start.inputs if self.warm_start else {}, {}
        for name, column in self.config.inputs.items():
            if isinstance(theirs := lent.get(name), Subwords):
                found[name] = Pretrained(theirs, None)
            elif isinstance(column, Text) and column.pretrained:
                found[name] = fetch(column.pretrained, f"inputs.{name}.pretrained")
        return found

    @property
    def origin(self) -> dict[str, Any]:
        """All that the prepared data depends on, but for the sources' content."""
        return self.config.origin() | ({"warm_start": self.warm_start.digest} if self.warm_start else {})


def _as_it_began(given: Config, decision: Decision, earlier: Run, flags: Flags) -> Config:
    """A run, or prepared data, that an earlier release began does not get the defaults that came since."""
    if isinstance(decision, Finished | Resume):
        own = decision.config
        config = given.with_keys("data", summaries=bool(own.data.summaries))
        config = config.with_keys("data", labels_together=bool(own.data.labels_together))
        return config.with_keys("train", grow_vocabularies=bool(own.train.grow_vocabularies))
    if not (flags.trust_prepared and earlier.data):
        return given
    if given.data.summaries is None:
        plain = _with_labels_as_in(earlier.data.origin, given.with_keys("data", summaries=False))
        if all(earlier.data.origin.get(key) == value for key, value in plain.origin().items()):
            return plain
    return _with_labels_as_in(earlier.data.origin, given)


def _with_labels_as_in(origin: dict[str, Any], config: Config) -> Config:
    is_newer = config.has_labels_together and not origin.get("labels_together")
    return config.with_defaults("data", labels_together=False) if is_newer else config
