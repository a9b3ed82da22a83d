"""What can be shown of docker/ without an engine. tests/cluster runs its entry point."""

import json
import subprocess

from tests.processes import tool
from tests.support import ROOT


def test_the_dockerfile_passes_its_linter():
    subprocess.run([tool("hadolint"), ROOT / "docker" / "Dockerfile"], check=True)


def test_the_scripts_pass_theirs():
    scripts = [script for folder in ("docker", "conf", "tests") for script in (ROOT / folder).rglob("*.sh")]
    subprocess.run([tool("shellcheck"), *scripts], check=True)


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    command = [tool("docker-compose"), "-f", ROOT / "docker" / "compose.yaml", "--profile", "submit"]
    services = json.loads(subprocess.check_output([*command, "config", "--format", "json"]))["services"]
    assert services.keys() == {"master", "worker", "submit"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert not services["worker"].keys() & {"ports", "container_name"}  # Either would stop it from scaling.
