"""One rank's whole job: from a run's prepared data and resolved config to its model and metrics."""

from typing import Any, get_args

from sparkseq.dataset.manifest import Manifest
from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.model.store import save_network
from sparkseq.run.run_folder import METRICS, RunFolder
from sparkseq.training.loop import Trainer
from sparkseq.training.stopwatch import Phase
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.set_up import set_up
from sparkseq.worker.trainers import make_trainer


def train(launch_spec: LaunchSpec, rank_info: RankInfo, milestones: Milestones | None = None) -> None:
    run = RunFolder(launch_spec.output)
    manifest = Manifest.load(run.data)
    setup = set_up(run.config().train, rank_info, milestones or Milestones())
    trainer, loaders = make_trainer(run, run.data, launch_spec, setup)
    trainer.fit()

    test = trainer.evaluate(loaders.splits["test"]) if "test" in loaders.splits else {}
    if rank_info.rank == 0:
        save_network(trainer.network, run.model)
        scores = {"validation": trainer.state.best or {}, "test": test}
        run.root.write_json(METRICS, scores | _summary(trainer, manifest, setup.ranks))
    setup.collective.leave()


def _summary(trainer: Trainer, manifest: Manifest, ranks: list[Any]) -> dict[str, Any]:
    state, split = trainer.state, manifest.splits["train"]
    training = {
        "backend": trainer.collective.name,
        "workers": trainer.collective.size,
        "device": trainer.network.device.type,
        "epochs": state.epochs,
        "best_epoch": state.best_epoch,
        "steps": state.steps,
        "sequences": state.sequences,
        "tokens": state.tokens,
        "padding": split.padding,
        "seconds": state.seconds,
        "tokens_per_second": state.tokens / state.seconds,
        "phases": {phase: state.phases.get(phase, 0) for phase in get_args(Phase)},
        "restarts": state.restarts,
        "ranks": ranks,
    }
    if trainer.network.members:
        training["encoder_share"] = float(trainer.network.members.encoder_share)
    if series := trainer.network.preprocessor.series:
        training["padding"] = 0.0
        training["refit_epochs"] = state.epochs - (state.refit_from or state.epochs)
    data = {
        name: split.row_counts.model_dump() | {"sequences": split.sequences, "tokens": split.tokens}
        for name, split in manifest.splits.items()
    }
    if manifest.events:
        data["events"] = manifest.events.model_dump()
    summary = {"training": training, "data": data, "warnings": manifest.warnings}
    for task in trainer.network.tasks:
        summary |= {task.metric_prefix + key: own for key, own in trainer.network.heads[task.name].fitted().items()}
    if series:
        found = {"frequency": str(series.frequency), "season": series.season, "context": series.context}
        summary["forecast"] = found | {"band_factor": float(trainer.network.head.get_buffer("band_factor"))}
    return summary
