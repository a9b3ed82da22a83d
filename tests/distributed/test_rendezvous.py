import http.client
from contextlib import closing

import psutil
import pytest

from sparkseq.distributed import rendezvous as module
from sparkseq.distributed.heartbeats import HeartbeatMonitor
from sparkseq.distributed.milestones import JOINED, JOINING
from sparkseq.distributed.rendezvous import Rendezvous
from sparkseq.errors import PeerError
from tests import processes

HOSTS = ["127.0.0.1"] * 2


@pytest.fixture
def rendezvous():
    with Rendezvous.serve(HeartbeatMonitor(HOSTS, 60)) as served:
        yield served


def listening_on(rendezvous):
    found = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
    return [address.ip for address in found if address.port == rendezvous.port]


def status_of(rendezvous, method, path, **headers):
    with closing(http.client.HTTPConnection(rendezvous.host, rendezvous.port)) as connection:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status


def answer(line, passed):
    line.sendall(b"%d\n" % passed)
    assert line.recv(1)


def test_it_holds_bytes_on_one_address_and_a_key_is_set_once(rendezvous):
    assert listening_on(rendezvous) == ["127.0.0.1"]
    assert rendezvous.peek("a key") is None
    for _ in range(2):
        rendezvous.put("a key", b"\0bytes")
    with pytest.raises(PeerError, match="Conflict"):
        rendezvous.put("a key", b"other")
    assert rendezvous.get("a key") == b"\0bytes"


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
def test_a_client_without_the_secret_is_turned_away(rendezvous, method):
    for start in ("", "/" + rendezvous.secret[:-1], "/" + "0" * 32):
        assert status_of(rendezvous, method, f"{start}/horovod/0") == 403
    assert rendezvous.secret not in repr(rendezvous)


def test_what_it_holds_is_bounded(monkeypatch):
    monkeypatch.setattr(module, "_BYTES_HELD", 4000)
    with Rendezvous.serve(HeartbeatMonitor(HOSTS, 60)) as rendezvous:
        assert status_of(rendezvous, "PUT", f"/{rendezvous.secret}/big", **{"Content-Length": str(2 << 20)}) == 400
        rendezvous.put("first", bytes(2000))
        with pytest.raises(PeerError, match="Insufficient Storage"):
            rendezvous.put("second", bytes(2000))


def test_it_closes_when_all_have_joined_and_the_heartbeats_go_on(rendezvous):
    with rendezvous.line_to_monitor(0, 5) as first, rendezvous.line_to_monitor(1, 5) as second:
        answer(first, JOINED)
        answer(second, JOINING)
        rendezvous.put("still", b"open")
        answer(second, JOINED)
        processes.wait_for(lambda: not listening_on(rendezvous), 10)
        answer(first, JOINED + 1)


def test_a_host_that_cannot_reach_it_says_why(rendezvous):
    assert rendezvous.obstacle(5) is None
    (closed,) = processes.free_ports(1)
    assert Rendezvous("127.0.0.1", closed, "").obstacle(5).startswith(f"cannot reach rank 0 at 127.0.0.1:{closed}: ")
