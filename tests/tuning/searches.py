"""Searches without Spark: the rows are in memory, and the ranks are processes on this host."""

from unittest import mock

from sparkseq.config.files import make_config
from sparkseq.job.job import Job
from sparkseq.job.local_launcher import LocalLauncher
from sparkseq.job.memory_engine import MemoryEngine
from sparkseq.job.observer import Observer
from sparkseq.run.life_cycle import Flags
from sparkseq.tuning.tuner import Tuner
from tests import support

RATES = {"train.lr": {"low": 0.001, "high": 0.1, "log": True}}


def config(output, space=RATES, data=None, **sections):
    given = support.settings(output=output, data={"validation": 0.3} | (data or {}), **sections)
    return make_config(given | ({"tune": {"space": space}} if space else {}))


def tuner(job, table, overwrite=False):
    observer = mock.Mock(spec=Observer)

    def job_for(own):
        engine = MemoryEngine(own, {"train": table})
        return Job(own, engine, LocalLauncher(own.train), observer, Flags(overwrite=True))

    def launcher_for(own):
        return LocalLauncher(own.with_keys("train", workers=2).train), 2

    return Tuner(job, job_for, launcher_for, observer, overwrite)


def said(searching):
    return "\n".join(call.args[0] for call in searching.observer.say.call_args_list)
