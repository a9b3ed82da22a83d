"""A real MLflow tracking server, and a really served model, both on loopback."""

import json
import os
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pytest

from tests.processes import BIN, Started, free_ports

# No client or server may report to another host.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["DO_NOT_TRACK"] = "true"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    uri: str
    process: Started


@contextmanager
def tracking_server(folder):
    """With its database and its artifacts in `folder`. It is the server of `mlflow server`, with one worker."""
    stores = ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db", "--artifacts-destination", f"{folder}/artifacts"]
    with _listening("server", *stores, cwd=folder, env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}) as server:
        yield server


@contextmanager
def logging_to(uri):
    """This process, and those that it starts, use that server. A busy test machine gets time to answer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "120")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@contextmanager
def served(model_uri, cwd=None, env=None):
    """`mlflow models serve`. Yields a function from a request's JSON to the status and the answer's JSON."""
    with _listening("models", "serve", "-m", model_uri, "--env-manager", "local", cwd=cwd, env=env) as server:
        yield partial(_post, f"{server.uri}/invocations")


def strict_json(text):
    """Python would also read NaN, which other languages do not."""
    return json.loads(text, parse_constant=lambda constant: pytest.fail(f"{constant} is not JSON"))


@contextmanager
def _listening(*command, cwd, env):
    (port,) = free_ports(1)
    uri = f"http://127.0.0.1:{port}"
    address = ["--host", "127.0.0.1", "--port", port, "--workers", 1]
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | (env or {})
    with Started(BIN / "mlflow", *command, *address, cwd=cwd, env=environment) as process:
        process.until(lambda: _is_healthy(uri))
        yield Server(uri, process)


def _is_healthy(uri):
    with suppress(OSError), _DIRECT.open(f"{uri}/health", timeout=5):
        return True
    return False


def _post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        response = _DIRECT.open(request, timeout=120)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, strict_json(response.read())
