"""Runs whose `output` is on a server for S3, GCS or Azure."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from sparkseq import load, ownership
from sparkseq.dataset import shard_cache, shards
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.plan import Plan
from sparkseq.errors import SparkseqError
from sparkseq.model.store import load_network
from sparkseq.run.run_folder import RunFolder
from sparkseq.storage import Folder, StorageError
from tests import processes, stores, support
from tests.slow_link import slow_link

KINDS = ("gcs", "azure", "s3")


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """They start side by side, and the slowest to start is tested last."""
    with ExitStack() as servers, ThreadPoolExecutor(len(KINDS)) as threads:
        each = {kind: getattr(stores, kind)(tmp_path_factory.mktemp(kind)) for kind in KINDS}
        yield {kind: threads.submit(servers.enter_context, server) for kind, server in each.items()}


@pytest.fixture
def store(started, kind):
    return started[kind].result()


def on(*kinds):
    return pytest.mark.parametrize("kind", kinds)


on_each = on(*KINDS)


def assert_has_no_secret(store, folder, said):
    files = store.files(folder)
    assert {"config.yaml", "attempts.json", "data/manifest.json"} < set(files)
    for secret in (store.secret, quote(store.secret, safe="")) if store.secret else ():
        assert not [name for name, content in files.items() if secret.encode() in content]
        assert secret not in repr(said)


@on_each
def test_a_run_a_resume_and_an_overwrite_leave_a_users_files(cli, job, store):
    config, run = job(support.sentences(), {"validation": 0.2}), RunFolder(store.uri("beside"))
    mine = {"raw/2024/a.csv": b"a", "logs/mine.log": b"b"}
    store.put({f"beside/{name}": content for name, content in mine.items()})
    command = "run", config, f"output={run.root.uri}"
    said = [cli(*command, status=2), cli(*command, "--overwrite")]
    assert "is not empty" in said[0].err
    weights = run.model.read("weights.safetensors")

    # As it was before its second epoch ended, but for more files of the user's.
    for name in ("metrics.json", "model/weights.safetensors", f"checkpoints/{run.newest_checkpoint()}"):
        store.system.delete_file(f"runs/beside/{name}")
    mine |= {"data/mine.arrow": b"c", "model/card/README": b"d", "checkpoints/best.safetensors": b"e"}
    store.put({f"beside/{name}": content for name, content in mine.items()})
    said.append(cli(*command))
    assert "Resuming after step" in said[-1].out
    assert run.model.read("weights.safetensors") == weights

    before = store.files("beside")
    said.append(cli(*command, "--overwrite", "data.validation=0", "train.epochs=1"))
    after = store.files("beside")
    assert load(run.root.uri).predict(support.sentences()).num_rows == 60
    assert after["model/weights.safetensors"] != weights
    assert {name for name in before.keys() & after.keys() if name.startswith(("data/", "checkpoints/"))} == {
        *("data/manifest.json", "data/encoding.json", "data/drift.json"),
        *("data/mine.arrow", "checkpoints/best.safetensors"),
    }
    assert mine.items() < after.items()
    assert not [name for name in after if name.endswith((".part", "lease.json"))]
    assert_has_no_secret(store, "beside", said)


@on_each
@pytest.mark.parametrize("name", ["data", "model"])
def test_a_prefix_with_only_a_users_folder_of_a_runs_name_is_not_vacant(store, name):
    store.put({f"only-{name}/{name}/deep/mine": b"1"})
    run = RunFolder(store.uri(f"only-{name}"))
    assert run.root.names() == [name]
    assert "is not empty" in support.decided(run, support.config()).reason
    store.put({f"only-{name}/{name}-old/mine": b"1"})
    assert f"would replace its {name}" in support.decided(run, support.config(), overwrite=True).reason


@on_each
def test_a_scratch_folder_goes_and_what_it_staged_stays(store):
    folder = Folder.at(store.uri("staging"))
    store.put({"staging/mine/a": b"mine", "staging/old": b"old", f"staging/.sparkseq-{'0' * 32}/a/b": b"left"})
    ownership.sweep_scratch(folder)
    with ownership.scratch(folder) as scratch:
        (scratch / "present").write("0", b"", durable=False)
        (scratch / "new").write("part", b"new")
        assert scratch.names() == ["new", "present"]
        ownership.swap(folder, ["old"], scratch / "new", last="part")
    assert store.files("staging") == {"mine/a": b"mine", "part": b"new"}
    assert folder.names() == ["mine", "part"]


@on_each
@pytest.mark.parametrize("durable", [True, False])
def test_a_file_that_is_being_rewritten_can_be_read_and_if_durable_is_whole(store, durable):
    folder, seen = Folder.at(store.uri("rewritten")), set()
    folder.write("file", b"a")
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(lambda: [folder.write("file", b"b", durable) for _ in range(20)])
        while not writing.done():
            seen.add(folder.read("file"))
        writing.result()
    assert seen <= ({b"a", b"b"} if durable else {b"a", b"b", b""})


@on("s3")
def test_a_run_survives_a_kill_and_serves_a_warm_start_and_predictions(cli, job, store, undisturbed, tmp_path):
    uri, config = store.uri, job(support.sentences(), **support.LONG_JOB)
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
    assert_has_no_secret(store, "first", said)
    assert_has_no_secret(store, "warm", said)


@on("s3")
def test_a_search_keeps_its_files_there_and_no_secret(cli, job, store):
    config = job(support.sentences(), {"validation": 0.2})
    said = cli("tune", config, f"output={store.uri('search')}", "--trials", 3, "--parallel", 2)
    files = store.files("search")
    assert yaml.safe_load(files["best.yaml"])["output"].startswith("s3://runs/search/best")
    assert pq.read_table(io.BytesIO(files["trials.parquet"]))["state"].to_pylist() == ["complete"] * 3
    assert not [name for name in files if name.startswith("tuning/trials/")]
    assert not [content for content in [*files.values(), repr(said).encode()] if store.secret.encode() in content]


@on("s3", "azure")
def test_a_wrong_login_is_refused_first_and_not_repeated(cli, job, store):
    output = store.uri("second", secret="mistaken0")
    refused = cli("run", job(support.sentences()), f"output={output}", status=1)
    assert refused.err.startswith(f"error: {Folder(output)}")
    assert "mistaken0" not in refused.err
    assert "Preparing" not in refused.out


@on("azure")
def test_azure_with_no_login_is_an_error_and_no_abort(store):
    uri = store.uri("any").partition("&")[0]
    code = f"from sparkseq.storage import Folder; Folder({uri!r}).read('file')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, "InputError: Arrow cannot sign in" in done.stderr) == (1, True)


@on("azure")
@pytest.mark.parametrize(
    "spelling", ["abfss://{}.dfs.core.windows.net", "wasbs://{}.blob.core.windows.net", "abfs://{}.dfs.example.cn"]
)
def test_hadoops_spellings_of_azure_lead_to_the_container_before_the_at(store, spelling):
    store.put({"spelled/file": b"here"})
    endpoints = "".join(f"&{api}_storage_authority=127.0.0.1:{store.port}" for api in ("blob", "dfs"))
    query = store.uri("").partition("?")[2] + endpoints
    assert Folder.at(f"{spelling.format(f'runs@{stores.ACCOUNT}')}/spelled?{query}").read("file") == b"here"


@on("s3")
@pytest.mark.parametrize("scheme", ["s3a", "s3n"])
def test_hadoops_spellings_of_s3_lead_to_the_same_bucket(store, scheme):
    store.put({"spelled/file": b"here"})
    assert Folder.at(store.uri("spelled").replace("s3", scheme, 1)).read("file") == b"here"


@pytest.fixture
def prepared(store, tmp_path, monkeypatch):
    """Three shards of about 0.7 MB, in the store's `shards`: their split, a maker of loaders, and two epochs' ids."""
    monkeypatch.setattr(shards, "BLOCK_BYTES", 40_000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 750_000)
    monkeypatch.setattr(shard_cache, "_SPARE_BYTES", 0)
    words = np.random.default_rng(0).integers(99, size=(2000, 250))
    table = pa.table({"words": words.tolist(), "label": words[:, 0] % 2})
    run, manifest, preprocessor = support.prepare(table, support.config(output=tmp_path))
    store.put({f"shards/{name}": run.data.read(name) for name in run.data.names()})
    plan = Plan(manifest.splits["train"], 25_000, seed=0)
    assert len(plan.split.shards) == 3
    expected = [ids_of(Loader(run.data, preprocessor, plan), epoch) for epoch in (0, 1)]
    return plan.split, lambda **how: Loader(Folder.at(store.uri("shards", **how)), preprocessor, plan), expected


def ids_of(loader, epoch):
    return [batch.columns["words"].values.tolist() for batch in loader.epoch(epoch)]


@on_each
def test_a_later_epoch_needs_no_store(store, prepared):
    split, loader_of, expected = prepared
    loader = loader_of()
    assert ids_of(loader, 0) == expected[0]
    wait(loader.blocks.cache.fill())
    for shard in split.shards:
        store.system.delete_file(f"runs/shards/{shard.file}")
    assert ids_of(loader, 1) == expected[1]


@on("s3")
@pytest.mark.parametrize(("megabytes", "copies"), [("0", 0), ("1", 1)])
def test_what_the_cache_has_no_room_for_is_read_once_an_epoch(
    store, prepared, megabytes, copies, monkeypatch, tmp_path
):
    split, loader_of, expected = prepared
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    monkeypatch.setenv(shard_cache.VARIABLE, megabytes)
    with slow_link(store.port, 0) as (port, requests):
        loader = loader_of(port=port)
        assert ids_of(loader, 0) == expected[0]
        wait(loader.blocks.cache.fill())
        requests.clear()
        assert ids_of(loader, 1) == expected[1]
    assert (len(loader.blocks.cache.copies), list(scratch.iterdir())) == (copies, [])  # A kill has nothing to leave.
    far = [shard for shard in split.shards if shard.file not in loader.blocks.cache.copies]
    assert {request.split("/")[-1] for request in requests} == {shard.file for shard in far}
    assert all(request.startswith("GET") for request in requests)
    # Neighbouring lanes share a block, and Arrow may ask for its header and its body apart.
    assert len(requests) <= 2 * (sum(-(-shard.rows[0] // split.buckets[0].block_rows) for shard in far) + 25)


@on("s3")
def test_a_damaged_shard_and_a_store_that_refuses_are_told_apart(store, prepared):
    split, loader_of, _ = prepared
    file = split.shards[0].file
    store.put({f"shards/{file}": store.files("shards")[file].replace(b"\5\0\0\0\6", b"\6\0\0\0\5")})
    with pytest.raises(SparkseqError, match=f"{file} cannot be read") as caught:
        ids_of(loader_of(), 0)
    assert not isinstance(caught.value, StorageError)
    with pytest.raises(StorageError, match="cannot be reached"):
        ids_of(loader_of(secret="mistaken0"), 0)
