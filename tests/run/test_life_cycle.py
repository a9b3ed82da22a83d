"""What a job may do with its output, from plain values alone."""

from dataclasses import replace

import pytest

from sparkseq.run.config_changes import config_changes, leaves
from sparkseq.run.contents import Contents, PlainFile, PlainFolder, PreparedData, Run
from sparkseq.run.life_cycle import Finished, Flags, Prepare, Refuse, Resume, Reuse, Sources, decide
from tests import support


def config(**train):
    return support.config(train={"seed": 4} | train)


def resolved(**train):
    """As a run stores it: with values that nobody gave, one of them a default that has changed since."""
    return config(**{"metric": "auc", "lr": 0.5} | train)


SAME, OTHER = config(), config(seed=5)
DATA = PreparedData(origin={"data": "these"}, source_files="as then", digest="d1")
UNCHANGED, CHANGED, UNKNOWN = (Sources(DATA.origin, files) for files in ("as then", "newer", None))
OTHER_ORIGIN = Sources({"data": "those"}, "as then")

PREPARED = Run(data=DATA)
LAUNCHED = Run(SAME.stored(exclude_unset=True), resolved(), data=DATA, trained_on="d1")
UNFINISHED = replace(LAUNCHED, has_checkpoint=True)
FINISHED = replace(UNFINISHED, has_model=True, is_finished=True)
LATER = Run(later_release="Upgrade sparkseq")
DAMAGED = replace(UNFINISHED, config=None, damage="config.yaml is damaged")

PLAIN, OVERWRITE, PREPARE, TRUST = Flags(), Flags(overwrite=True), Flags(prepare_only=True), Flags(trust_prepared=True)

# What the output holds, the config, the flags, the sources; and the decision, or words of the refusal.
CASES = {
    "nothing": (PlainFolder(), SAME, PLAIN, None, Prepare()),
    "a file": (PlainFile(), SAME, OVERWRITE, None, "is a file"),
    "the user's files": (PlainFolder(is_empty=False), SAME, PLAIN, None, "is not empty, and is not a run's folder"),
    "the user's files, with leave": (PlainFolder(is_empty=False), SAME, OVERWRITE, None, Prepare()),
    "the user's model": (PlainFolder(False, ("model",)), SAME, OVERWRITE, None, "would replace its model"),
    "the user's lease.json": (PlainFolder(True, ("lease.json",)), SAME, PLAIN, None, "is not empty"),
    "a later release's run": (LATER, SAME, PLAIN, None, "Upgrade sparkseq"),
    "a later release's run, with leave": (LATER, SAME, OVERWRITE, None, "Upgrade sparkseq"),
    "a damaged run": (DAMAGED, SAME, PLAIN, None, "config.yaml is damaged"),
    "a damaged run, with leave": (DAMAGED, SAME, OVERWRITE, None, Prepare()),
    "only the claim": (Run(), SAME, PLAIN, UNCHANGED, Prepare()),
    "data of unchanged files": (PREPARED, OTHER, PLAIN, UNCHANGED, Reuse()),
    "data of changed files": (PREPARED, SAME, PLAIN, CHANGED, Prepare()),
    "data of a query": (Run(data=replace(DATA, source_files=None)), SAME, PLAIN, UNKNOWN, Prepare()),
    "data of another config": (PREPARED, SAME, PLAIN, OTHER_ORIGIN, Prepare()),
    "data of changed files, trusted": (PREPARED, SAME, TRUST, CHANGED, Reuse()),
    "data of another config, trusted": (PREPARED, SAME, TRUST, OTHER_ORIGIN, Prepare()),
    "a run with no checkpoint": (LAUNCHED, SAME, PLAIN, CHANGED, Resume(resolved(), has_weights=False)),
    "a run with no checkpoint and no data": (replace(LAUNCHED, data=None), SAME, PLAIN, None, Prepare()),
    "another run with nothing to lose": (LAUNCHED, OTHER, PLAIN, UNCHANGED, Reuse()),
    "an unfinished run": (UNFINISHED, SAME, PLAIN, CHANGED, Resume(resolved())),
    "its own config file": (UNFINISHED, resolved(), PLAIN, None, Resume(resolved())),
    "on other workers": (UNFINISHED, config(workers=3), PLAIN, None, Resume(resolved(workers=3))),
    "with no record of attempts": (replace(UNFINISHED, trained_on=None), SAME, PLAIN, None, Resume(resolved())),
    "its data deleted": (replace(UNFINISHED, data=None), SAME, PLAIN, None, Resume(resolved(), is_data_lost=True)),
    "its data replaced": (replace(UNFINISHED, trained_on="d0"), SAME, PLAIN, None, "the sources now give other data"),
    "another seed": (UNFINISHED, OTHER, PLAIN, UNCHANGED, "holds another run (train.seed was 4, and is now 5)"),
    "a key left out": (UNFINISHED, support.config(), PLAIN, None, "train.seed was 4, and is now 0"),
    "a key added": (UNFINISHED, config(lr=0.1), PLAIN, None, "train.lr was 0.5, and is now 0.1"),
    "another run with only a model": (replace(LAUNCHED, has_model=True), OTHER, PLAIN, None, "holds another run"),
    "an unfinished run, with leave": (UNFINISHED, SAME, OVERWRITE, CHANGED, Prepare()),
    "a finished run": (FINISHED, SAME, PLAIN, CHANGED, Finished(resolved())),
    "a finished run with no data": (replace(FINISHED, data=None), SAME, PLAIN, None, Finished(resolved())),
    "a finished run, to prepare": (FINISHED, SAME, PREPARE, CHANGED, Resume(resolved())),
    "a finished run with no data, to prepare": (
        replace(FINISHED, data=None),
        SAME,
        PREPARE,
        None,
        Resume(resolved(), is_data_lost=True),
    ),
    "another finished run": (FINISHED, OTHER, PLAIN, UNCHANGED, "holds the results of another run"),
    "another finished run, with leave": (FINISHED, OTHER, OVERWRITE, UNCHANGED, Reuse()),
    "the same rows": (replace(FINISHED, tables_digest="a"), SAME, Flags(tables_digest="a"), None, Finished(resolved())),
    "other rows": (replace(FINISHED, tables_digest="a"), SAME, Flags(tables_digest="b"), None, "on other rows"),
    "rows that it has no record of": (UNFINISHED, SAME, Flags(tables_digest="b"), None, "on other rows"),
    "other rows, and nothing to lose": (LAUNCHED, SAME, Flags(tables_digest="b"), UNKNOWN, Prepare()),
    "a command on a run of fit": (replace(UNFINISHED, tables_digest="a"), SAME, PLAIN, None, Resume(resolved())),
}


@pytest.mark.parametrize(("found", "job", "flags", "sources", "expected"), CASES.values(), ids=CASES)
def test_the_decision(found, job, flags, sources, expected):
    decision = decide(job, Contents("/run", found), flags, sources)
    assert expected in decision.reason if isinstance(expected, str) else decision == expected
    unseen = decide(job, Contents("/run", found), flags)
    assert unseen == (Prepare() if decision == Reuse() else decision)


@pytest.mark.parametrize("found", [PlainFolder(), FINISHED])
def test_a_run_never_clears_away_its_own_source(found):
    decision = decide(SAME, Contents("/run", found, sources_inside=("train",)), OVERWRITE)
    assert decision == Refuse(
        "data.train: /unused.parquet lies where the run keeps its own files.\nChoose another output."
    )


def test_a_list_of_mappings_is_compared_by_index_and_any_other_list_whole():
    tree = {"task": [{"name": "a", "quantiles": [0.1, 0.9]}, {"name": "b"}], "group_by": []}
    expected = {"task.0.name": "a", "task.0.quantiles": [0.1, 0.9], "task.1.name": "b", "group_by": []}
    assert dict(leaves(tree)) == expected


def test_values_resolved_inside_a_list_are_no_change():
    def with_layers(*layers):
        return support.config(model={"hidden": 128, "encoder": {"type": "sequential.v1", "layers": list(layers)}})

    given, stored = with_layers({"hidden": 4}), with_layers({"hidden": 4, "bias": True})
    asked = given.stored(exclude_unset=True)
    assert config_changes(given, asked, stored) == []
    assert config_changes(with_layers({"hidden": 5}), asked, stored) == [
        "model.encoder.layers.0.hidden was 4, and is now 5"
    ]
    assert config_changes(with_layers({"hidden": 4}, {"hidden": 2}), asked, stored)
