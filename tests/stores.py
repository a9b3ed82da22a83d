"""Servers for S3, GCS and Azure on loopback, each with a bucket called `runs`.

Importing this pins the clients of all three, so that none asks a cloud host about itself, looks for the user's own
credentials, or goes to the real store with a URI that has lost its endpoint. Processes started later inherit that.
"""

import base64
import hmac
import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlencode

from pyarrow import fs

from tests import processes


def _reserved():
    """A port of our own, which refuses every connection."""
    held = socket.socket()
    held.bind(("127.0.0.1", 0))
    return held, held.getsockname()[1]


_HELD, CLOSED_PORT = _reserved()
_HELD_FOR_GCS, _GCS_PORT = _reserved()

for _name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "IDENTITY_", "MSI_"))]:
    del os.environ[_name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{CLOSED_PORT}",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "CLOUD_STORAGE_EMULATOR_ENDPOINT": f"http://127.0.0.1:{_GCS_PORT}",
    "GCE_METADATA_ROOT": f"127.0.0.1:{CLOSED_PORT}",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "AZURE_AUTHORITY_HOST": f"https://127.0.0.1:{CLOSED_PORT}",
    "MSI_ENDPOINT": f"http://127.0.0.1:{CLOSED_PORT}",
}

ACCOUNT = "tester"

# Node answers a request that has no body with "100 Continue", and at once with the real answer. If the two arrive
# together, Azure's client drops the second, and tries again after 7 s. HTTP lets a server leave the first out.
_NO_NEEDLESS_CONTINUE = """
const response = require("http").ServerResponse.prototype, writeContinue = response.writeContinue;
response.writeContinue = function () {
  if (this.req.headers["content-length"] !== "0") writeContinue.call(this);
};
"""


@dataclass(frozen=True)
class Store:
    system: fs.FileSystem
    """A client of its own, for looking past sparkseq."""
    port: int
    secret: str | None
    spell: Callable[[str, int, str | None], str]

    def uri(self, name, port=None, secret=None):
        return self.spell(name, port or self.port, secret or self.secret)

    def put(self, files):
        """As a user's tools upload: with no object that marks a folder."""
        for name, content in files.items():
            with self.system.open_output_stream(f"runs/{name}") as file:
                file.write(content)

    def files(self, folder):
        found = self.system.get_file_info(fs.FileSelector(f"runs/{folder}", allow_not_found=True, recursive=True))
        paths = [entry.path for entry in found if entry.is_file]
        return {path.removeprefix(f"runs/{folder}/"): self.system.open_input_stream(path).read() for path in paths}


@contextmanager
def _serving(port, *command, **options):
    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with processes.Started(*command, **options) as server:
        server.until(is_up)
        yield


@contextmanager
def s3(folder):
    """SeaweedFS, which asks for a login."""
    weed, secret = processes.tool("weed"), "hush0hush0hush"
    login = {"name": ACCOUNT, "credentials": [{"accessKey": ACCOUNT, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "logins.json").write_text(json.dumps({"identities": [login]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, processes.free_ports(len(names)), strict=True))
    flags = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=1024"]
    flags += ["-dir=.", "-s3", "-s3.config=logins.json", "-s3.port.iceberg=0", "-volume.minFreeSpace=0"]
    flags += [f"-{name}={port}" for name, port in ports.items()]

    def options(port):
        return {"scheme": "http", "endpoint_override": f"127.0.0.1:{port}", "region": "us-east-1"}

    def spell(name, port, secret):
        return f"s3://{ACCOUNT}:{secret}@runs/{name}?{urlencode(options(port), safe=':')}"

    with _serving(port := ports["s3.port"], weed, "server", *flags, cwd=folder):
        system = fs.S3FileSystem(access_key=ACCOUNT, secret_key=secret, allow_bucket_creation=True, **options(port))
        system.create_dir("runs")
        store = Store(system, port, secret, spell)

        def takes_writes():
            """In its first 15 s it holds up every write but one, for longer than a client may wait."""
            with suppress(OSError):
                store.put({"ready/first": b"1", "ready/second": b"2"})
                return True

        processes.wait_for(takes_writes)
        yield store


@contextmanager
def gcs(folder):
    """gcp-storage-emulator, which asks for no login. Like GCS, it lists a folder with no marker only as a prefix."""
    flags = ["--host=127.0.0.1", f"--port={_GCS_PORT}", "--in-memory", "--quiet", "--default-bucket=runs"]
    _HELD_FOR_GCS.close()
    with _serving(_GCS_PORT, sys.executable, "-m", "gcp_storage_emulator", "start", *flags, cwd=folder):
        system = fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=f"127.0.0.1:{_GCS_PORT}")
        yield Store(system, _GCS_PORT, None, lambda name, port, secret: f"gs://anonymous@runs/{name}")


@contextmanager
def azure(folder):
    """Azurite, which asks for a SAS token. It has Blob Storage's flat namespace, and not Data Lake's folders."""
    azurite, key, (port,) = processes.tool("azurite-blob"), b"k" * 32, processes.free_ports(1)
    flags = ["--blobHost=127.0.0.1", f"--blobPort={port}", "--inMemoryPersistence", "--disableTelemetry"]
    flags += ["--silent", "--skipApiVersionCheck"]
    grant = {"sp": "racwdl", "se": "2999-01-01", "sv": "2019-12-12", "sr": "c"}
    signed = [grant["sp"], "", grant["se"], f"/blob/{ACCOUNT}/runs", *[""] * 3, grant["sv"], grant["sr"], *[""] * 6]
    signature = base64.b64encode(hmac.digest(key, "\n".join(signed).encode(), "sha256"))

    def spell(name, port, secret):
        query = urlencode({"enable_tls": "false", **grant, "sig": secret})
        return f"abfs://{ACCOUNT}@127.0.0.1:{port}/runs/{name}?{query}"

    account_key = base64.b64encode(key).decode()
    path = os.pathsep.join([os.path.dirname(azurite), os.environ["PATH"]])  # noqa: PTH120
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{account_key}", "PATH": path}
    (folder / "continue.js").write_text(_NO_NEEDLESS_CONTINUE)
    environment["NODE_OPTIONS"] = "--require ./continue.js"
    with _serving(port, azurite, *flags, cwd=folder, env=environment):
        where = {f"{api}_storage_authority": f"127.0.0.1:{port}" for api in ("blob", "dfs")}
        how = {f"{api}_storage_scheme": "http" for api in ("blob", "dfs")}
        system = fs.AzureFileSystem(ACCOUNT, account_key=account_key, **where, **how)
        system.create_dir("runs")
        yield Store(system, port, signature.decode(), spell)
