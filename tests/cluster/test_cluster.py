"""A standalone cluster of a master and three hosts, started by the image's entry point, and used by spark-submit."""

import json
import shutil
from contextlib import ExitStack, contextmanager

import pyarrow.parquet as pq
import pytest
import yaml

from sparkseq import fit, load
from sparkseq.run.run_folder import RunFolder
from tests import processes, support
from tests.cluster import hosts

# One application for three jobs, since starting its JVMs takes longer than they do.
THREE_JOBS = """
import runpy, shutil, sys

jobs = sys.argv[1]
shutil.copytree("model", "private/model")
for status, script, *sys.argv[1:] in [
    (2, "run", "job.yaml", "output=private/run", "train.workers=1"),
    (0, "run", "job.yaml", "output=wide", "train.workers=1", "train.epochs=1", "train.backend=torch"),
    (0, "predict", "private/model", "sentences.parquet", "predicted"),
]:
    try:
        runpy.run_path(f"{jobs}/{script}.py", run_name="__main__")
    except SystemExit as ended:
        assert ended.code == status, sys.argv
    print("The job has ended.", flush=True)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if reason := hosts.why_impossible():
        pytest.skip(reason)
    with hosts.cluster(tmp_path_factory.mktemp("cluster")) as started:
        source = support.parquet(support.sentences(), started.folder / "sentences.parquet")
        job = support.settings(**support.LONG_JOB | {"data": support.LONG_JOB["data"] | {"train": source}})
        (started.folder / "job.yaml").write_text(yaml.safe_dump(job))
        yield started


@pytest.fixture(scope="module")
def three_jobs(cluster, undisturbed):
    """What each of `THREE_JOBS` said, and Spark's log of their events. Their one executor has two cores."""
    shutil.copytree(undisturbed / "model", cluster.folder / "model")
    (cluster.folder / "three_jobs.py").write_text(THREE_JOBS)
    earlier = set(cluster.folder.glob("events/app-*"))
    with cluster.submit("three_jobs.py", hosts.JOBS, executors=1, cores=2) as driver:
        said = driver.finish()
    (log,) = set(cluster.folder.glob("events/app-*")) - earlier
    return said.split("The job has ended."), list(map(json.loads, log.read_text().splitlines()))


def test_three_hosts_train_the_demo_as_one_host_does(cluster):
    flights = support.flights(3000)
    flights.to_csv(cluster.folder / "few.csv", index=False)
    settings = ["data.train=few.csv", "train.workers=4", "train.backend=horovod"]
    with cluster.hosts["master"].start("demo", *settings) as driver:
        assert "where the model expects each to go next" in driver.finish()
    on_hosts, here = cluster.folder / "runs" / "flights", cluster.folder / "here"
    training = support.metrics_of(on_hosts)["training"]
    assert (training["backend"], training["restarts"]) == ("horovod", 0)
    assert sorted((rank["host"], rank["interface"]) for rank in training["ranks"]) == [
        (hosts.ADDRESSES[name], hosts.INTERFACES[name]) for name in ("alder", "alder", "birch", "cedar")
    ]

    _, sections = support.arguments_of("flights", lambda _: flights)
    sections["train"] |= {"workers": 4, "backend": "horovod"}
    with support.one_thread():
        fit(flights, **sections, output=here)
    support.assert_same_weights(on_hosts, here)


def test_an_output_that_only_the_driver_sees_is_refused_first(three_jobs):
    (said, *_), _ = three_jobs
    assert "private/run is not shared" in said
    assert "Preparing" not in said


@pytest.mark.usefixtures("three_jobs")
def test_a_model_on_the_drivers_own_disk_predicts_on_the_hosts(cluster, undisturbed):
    found = pq.read_table(cluster.folder / "predicted").sort_by("id")
    support.assert_close(found.to_pylist(), load(undisturbed).predict(support.sentences()).to_pylist())


def test_the_clusters_defaults_hold_and_only_workers_take_several_cores(three_jobs):
    _, events = three_jobs
    profiles = {e["Resource Profile Id"]: e for e in events if e["Event"] == "SparkListenerResourceProfileAdded"}
    stages = [e["Stage Info"] for e in events if e["Event"] == "SparkListenerStageCompleted"]

    def cores(matches):
        used = {stage["Resource Profile Id"] for stage in stages if any(map(matches, stage["RDD Info"]))}
        return {profiles[number]["Task Resource Requests"]["cpus"]["Amount"] for number in used}

    assert cores(lambda rdd: rdd["Name"] == "FileScanRDD") == {1}
    assert cores(lambda rdd: rdd["Barrier"]) == {2}


def test_a_search_takes_the_room_that_the_hosts_have(cluster):
    settings = ["--trials", "9", "output=search", "train.epochs=2"]
    with cluster.submit(hosts.JOBS / "tune.py", "job.yaml", *settings, executors=2) as driver:
        assert "Running 9 trial(s), 2 at a time." in driver.finish()
    trials = pq.read_table(cluster.folder / "search" / "trials.parquet").to_pandas()
    assert len(trials) == 9
    assert set(trials.state) <= {"complete", "pruned"}


def test_a_run_survives_a_network_cut_a_killed_executor_and_a_lost_host(cluster, undisturbed):
    """The cut comes first, while each host has one executor: it would not part two ranks on one host."""
    run = RunFolder(cluster.folder / "disturbed")
    settings = [f"output={run.root}", "train.timeout_seconds=8"]
    with cluster.submit(hosts.JOBS / "run.py", "job.yaml", *settings, executors=3) as driver:

        @contextmanager
        def harmed():
            ranks, failures = processes.in_training(run, driver.until), driver.said.count("Trying again")
            with ExitStack() as until_noticed:
                with processes.paused(ranks.values()):
                    yield ranks, until_noticed
                driver.until(lambda: driver.said.count("Trying again") > failures)
            driver.until(lambda: not processes.alive(ranks.values()))

        with harmed() as (ranks, until_noticed):
            assert cluster.host_of(ranks[0]) != cluster.host_of(ranks[1])
            until_noticed.enter_context(cluster.cut_off(cluster.host_of(ranks[1])))
        with harmed() as (ranks, _):
            next(parent for parent in ranks[1].parents() if parent.name() == "java").kill()
        with harmed() as (ranks, _):
            cluster.host_of(ranks[1]).lose()
        driver.finish()

    assert len(run.attempts()) == 4
    assert "has not answered for 8 s" in run.attempts()[0]["failure"]
    support.assert_same_weights(run.root, undisturbed)
    assert not processes.ranks_of(run.root)
