"""`sparkseq tune`."""

from sparkseq.cli.terminal import Terminal, show_table
from sparkseq.config.files import read_config
from sparkseq.errors import check_extra
from sparkseq.report.figures import figure
from sparkseq.storage import Folder


def search(path: str, overrides: list[str], trials: int, parallel: int | None, overwrite: bool, verbose: bool) -> None:
    check_extra("tune", "tune", optuna="optuna")
    from sparkseq.config.overrides import spelled_value
    from sparkseq.spark.session import get_session
    from sparkseq.spark.tuning import tune
    from sparkseq.tuning.results import BEST, TRIALS

    config = read_config(path, overrides)
    with Terminal() as terminal:
        found = tune(
            config, lambda: get_session(parallel or 1, verbose, barriers=True), terminal, trials, parallel, overwrite
        )
    first, best = found.trials[0], found.best
    assert best
    if best is first:
        score = figure(first.score(found.metric))
        print(f"\nNo trial beat the config as it is, whose validation {found.metric} is {score}.")
    else:
        rows = [["", "as it is", f"trial {best.number}"]]
        rows.append([f"validation {found.metric}", *(figure(trial.score(found.metric)) for trial in (first, best))])
        rows += [[key, *(spelled_value(trial.values[key]) for trial in (first, best))] for key in found.space]
        print()
        show_table(rows)
        print("\nThe best of many validation scores is a little too good. A test split tells by how much.")
    output = Folder.at(config.output)
    print(f"The trials are in {output / TRIALS}\nTo train the best: sparkseq run {output / BEST}")
