"""Hosts on one machine: each has its own network, name, processes and private folder, and they share one folder.

Their network reaches nothing else. With SPARKSEQ_IMAGE_ROOT, they run in that root, as the image's user.
"""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests import support
from tests.processes import Started, kill

IMAGE_ROOT = os.environ.get("SPARKSEQ_IMAGE_ROOT")
HOME = Path("/opt/sparkseq") if IMAGE_ROOT else support.ROOT
JOBS = HOME / "jobs"

ADDRESSES = {"master": "10.77.0.1", "alder": "10.77.0.2", "birch": "10.77.0.3", "cedar": "10.77.0.4"}
INTERFACES = {"master": "eth0", "alder": "eth0", "birch": "ens5", "cedar": "enp3s0"}
CORES = {"alder": 2, "birch": 1, "cedar": 1}

_UNSHARE = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def why_impossible():
    if missing := [name for name in ("ip", "unshare", "nsenter") if not shutil.which(name)]:
        return f"{missing[0]} is not installed"
    trial = "ip link add switch type bridge && ip link add eth0 type veth peer eth1 && mount -t tmpfs tmpfs /mnt"
    tried = subprocess.run([*_UNSHARE, "sh", "-c", trial], capture_output=True, text=True, check=False)
    return f"namespaces cannot be made here: {tried.stderr.strip()}" if tried.returncode else None


@dataclass
class Host:
    name: str
    init: psutil.Process
    folder: Path

    def entered(self):
        """What to put before a command, to run it on this host."""
        return ["nsenter", "-t", self.init.pid, "--net", "--uts", "--mount", "--pid"]

    def ip(self, *commands):
        script = "\n".join(commands).encode()
        subprocess.run(["nsenter", "-t", str(self.init.pid), "--net", "ip", "-batch", "-"], input=script, check=True)

    def start(self, *arguments):
        """As `docker run IMAGE ARGUMENTS` would, in the shared folder."""
        enter = self.entered()
        settings = {"TMPDIR": self.folder / "private", "HOME": self.folder / "private", "PATH": "/usr/sbin:/usr/bin"}
        settings |= {name: os.environ[name] for name in ("JAVA_TOOL_OPTIONS",) if name in os.environ}
        if IMAGE_ROOT:
            enter += ["chroot", "--userspec=sparkseq", IMAGE_ROOT]
        else:
            settings |= {name: os.environ[name] for name in ("PATH", "JAVA_HOME") if name in os.environ}
        environment = ["env", "-i", "-C", self.folder, *(f"{name}={value}" for name, value in settings.items())]
        return Started(*enter, *environment, HOME / "docker" / "entrypoint.sh", *arguments, umask=0)

    def holds(self, process):
        return Path(f"/proc/{process.pid}/ns/net").samefile(f"/proc/{self.init.pid}/ns/net")

    def lose(self):
        kill([self.init])


@dataclass
class Cluster:
    folder: Path
    hosts: dict[str, Host]

    def submit(self, script, *arguments, executors=4, cores=1):
        """From the master's host, as docs/clusters.md has it."""
        command = ["env", f"SPARK_CONF_DIR={self.folder}/conf", HOME / "conf/spark/submit.sh", "standalone"]
        command += ["--master", "spark://master:7077", "--total-executor-cores", executors * cores]
        command += ["--conf", f"spark.executor.cores={cores}", "--conf", f"spark.sparkseq.worker.cores={cores}"]
        return self.hosts["master"].start(*command, script, *arguments)

    def host_of(self, process):
        return next(host for host in self.hosts.values() if host.holds(process))

    @contextmanager
    def cut_off(self, host):
        """Its packets vanish, and nobody is told."""
        self.hosts["master"].ip(f"link set to-{host.name} nomaster")
        try:
            yield
        finally:
            self.hosts["master"].ip(f"link set to-{host.name} master switch")


@contextmanager
def _host(name, folder):
    names = {address: other for other, address in ADDRESSES.items()}
    if name == "cedar":  # As Debian has it.
        names = {"127.0.1.1": name} | {address: other for address, other in names.items() if other != name}
    lines = [f"{address} {other}\n" for address, other in ({"127.0.0.1": "localhost"} | names).items()]
    (folder / f"{name}.hosts").write_text("".join(lines))
    command = [*_UNSHARE, Path(__file__).with_name("host.sh"), name, folder, IMAGE_ROOT or "/"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as outside:
        assert outside.stdout.readline() == b"ready\n"
        yield Host(name, *psutil.Process(outside.pid).children(), folder)


def _wire(hosts):
    """The switch stands in the master's namespace. With ARP on, it and its ports would answer for that host too."""
    master = hosts["master"]
    master.ip("link add switch type bridge", "link set switch arp off up")
    for name, host in hosts.items():
        if name == "birch":  # It has an interface that leads nowhere, before and after the real one.
            host.ip("link add docker0 type bridge", "addr add 172.17.0.1/16 dev docker0", "link set docker0 up")
        master.ip(
            f"link add name to-{name} type veth peer {INTERFACES[name]} netns {host.init.pid}",
            f"link set to-{name} master switch arp off up",
        )
        host.ip(f"addr add {ADDRESSES[name]}/24 dev {INTERFACES[name]}", f"link set {INTERFACES[name]} up")
        if name == "birch":
            host.ip("link add virbr0 type bridge", "addr add 192.168.122.1/24 dev virbr0", "link set virbr0 up")


@contextmanager
def network(folder):
    """The hosts, by name, with nothing running on them."""
    (folder / "private").mkdir()
    folder.chmod(0o777)
    with ExitStack() as stack:
        hosts = {name: stack.enter_context(_host(name, folder)) for name in ADDRESSES}
        _wire(hosts)
        yield hosts


@contextmanager
def cluster(folder):
    """Its spark-defaults.conf keeps a log of each application in events/, and has dynamic allocation, as many do."""
    for name in ("conf", "events"):
        (folder / name).mkdir()
        (folder / name).chmod(0o777)
    defaults = {"enabled": "true", "dir": folder / "events", "compress": "false", "rolling.enabled": "false"}
    lines = [f"spark.eventLog.{key} {value}\n" for key, value in defaults.items()]
    (folder / "conf/spark-defaults.conf").write_text("".join(lines) + "spark.dynamicAllocation.enabled true\n")
    with network(folder) as hosts, ExitStack() as stack:
        master = stack.enter_context(hosts["master"].start("master"))
        master.until(lambda: "I have been elected leader" in master.said)
        workers = [
            stack.enter_context(hosts[name].start("worker", "--cores", cores, "--memory", "4g"))
            for name, cores in CORES.items()
        ]
        for worker in workers:
            worker.until(lambda worker=worker: "Successfully registered with master" in worker.said)
        yield Cluster(folder, hosts)
