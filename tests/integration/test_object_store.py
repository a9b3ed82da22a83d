"""A run whose `output` is on a real S3 server, which asks for a login."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

from sparkseq import load
from sparkseq.model.store import load_network
from sparkseq.training.run_folder import RunFolder
from tests import processes, support

KEY, SECRET = "tester", "hush0hush0hush"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The file system, and a function from a name to its URI."""
    folder, weed = tmp_path_factory.mktemp("s3"), processes.tool("weed")
    login = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "logins.json").write_text(json.dumps({"identities": [login]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, processes.free_ports(len(names)), strict=True))
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"]
    flags += ["-dir=.", "-s3", "-s3.config=logins.json", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"]
    flags += [f"-{name}={port}" for name, port in ports.items()]
    options = {"scheme": "http", "endpoint_override": f"127.0.0.1:{ports['s3.port']}", "region": "us-east-1"}

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
            return True

    with processes.Started(weed, "server", *flags, cwd=folder) as server:
        server.until(is_up)
        system = fs.S3FileSystem(access_key=KEY, secret_key=SECRET, allow_bucket_creation=True, **options)
        system.create_dir("runs")
        query = "&".join(f"{name}={value}" for name, value in options.items())
        yield system, lambda name, secret=SECRET: f"s3://{KEY}:{secret}@runs/{name}?{query}"


def test_a_run_on_s3_survives_a_kill_and_its_login_is_nowhere(cli, job, store, undisturbed, tmp_path):
    (system, uri), config = store, job(support.sentences(), **support.LONG_JOB)
    run = RunFolder(uri("first"))
    with ThreadPoolExecutor(1) as thread:
        harmed = thread.submit(lambda: processes.in_training(run)[0].kill())
        said = [cli("run", config, f"output={uri('first')}", "train.checkpoint_steps=null")]
        harmed.result()
    assert "Resuming after step" in said[0].out
    weights = load_network(run.model).state_dict()
    assert all(weight.equal(weights[name]) for name, weight in support.weights_of(undisturbed).items())

    cli("run", config, f"output={uri('warm')}", f"train.warm_start={uri('first')}", "train.epochs=1")
    said += [cli("run", config, f"output={uri('first')}"), cli("inspect", uri("first"))]
    assert "already finished" in said[1].out
    said += [cli("predict", uri("first/model"), tmp_path / "train.parquet", tmp_path / "out")]
    expected = load(uri("first")).predict(support.sentences())
    support.assert_close(pq.read_table(tmp_path / "out").sort_by("id").to_pylist(), expected.to_pylist())

    files = [info.path for info in system.get_file_info(fs.FileSelector("runs", recursive=True)) if info.is_file]
    assert {"runs/first/config.yaml", "runs/first/attempts.json", "runs/first/data/manifest.json"} < set(files)
    assert not [name for name in files if SECRET.encode() in system.open_input_file(name).read()]
    assert SECRET not in repr(said)


def test_a_wrong_login_is_refused_first_and_not_repeated(cli, job, store):
    refused = cli("run", job(support.sentences()), f"output={store[1]('second', 'mistaken0')}", status=1)
    assert refused.err.startswith("error: s3://runs/second")
    assert "mistaken0" not in refused.err
    assert "Preparing" not in refused.out
