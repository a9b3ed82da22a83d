import sys

import pandas as pd
import yaml

from sparkseq.run.search_folder import SearchFolder
from tests import processes, support


def test_a_search_whose_driver_is_killed_resumes_and_its_best_runs_and_is_compared(cli, job, tmp_path):
    missing = str(tmp_path / "test.parquet")  # The search must not even look for it.
    config = job(support.sentences(200), data={"validation": 0.3, "test": missing}, train={"epochs": 12})
    output, folder = tmp_path / "run", SearchFolder(tmp_path / "run" / "tuning")
    with processes.Started(sys.executable, "-m", "sparkseq", "tune", config, "--trials", 500) as driver:
        driver.until((output / "best.yaml").exists)
        family = driver.family()
        assert len(processes.ranks_of(folder.root)) >= 2
        driver.kill()
        processes.wait_for(lambda: not processes.alive(family))
    before = pd.read_parquet(output / "trials.parquet")

    count = before.trial.max() + 5
    said = cli("tune", config, "--trials", count, "--parallel", 2).out
    assert "Resuming after" in said
    assert "Preparing" not in said
    trials = pd.read_parquet(output / "trials.parquet")
    assert list(trials.trial) == list(range(count))
    pd.testing.assert_frame_equal(trials.loc[before.trial].reset_index(drop=True), before)

    assert f"a search: {count} trial(s) have ended" in cli("inspect", output).out

    support.parquet(support.sentences(20, seed=1), missing)
    cli("run", output / "best.yaml")
    cli("run", config)
    scores = [support.metrics_of(run)["validation"]["accuracy"] for run in (output, output / "best")]
    assert scores == [trials.accuracy[0], trials.accuracy[trials.state == "complete"].max()]

    shown = {
        line.split()[0]: line.split()[1:] for line in cli("inspect", output, output / "best").out.splitlines() if line
    }
    rate = yaml.safe_load((output / "best" / "config.yaml").read_text())["train"]["lr"]
    assert shown.get("train.lr") == (None if rate == 0.003 else ["0.003", str(rate)])
    assert (
        "--parallel: 64 workers must run at once" in cli("tune", config, "--trials", 99, "--parallel", 64, status=2).err
    )
