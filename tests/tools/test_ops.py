import socket
import subprocess
import sys

import pytest

from tests.support.family import Family, agents
from tests.support.server import Raw, call


@pytest.fixture(autouse=True)
def with_ops(desk):
    desk.configure(toolsets=["ops"])


def test_the_diagnoses_see_the_hosts_processes_and_ports_and_hide_passwords(desk):
    program = "ballast = b'x' * 600_000_000; print(flush=True)\nwhile True: pass"
    argv = [sys.executable, "-c", program, "--password", "hunter2"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as hog, socket.create_server(("127.0.0.1", 0)) as listening:
        try:
            hog.stdout.readline()
            desk.turn(
                *(call(f"diagnose_{part}") for part in ("memory", "cpu", "processes", "network", "disk")), mode="plan"
            )
        finally:
            hog.kill()
        *of_processes, network, disk = (result.text for result in desk.results)
        assert all(f"\n{hog.pid} " in text and "--password [key]" in text for text in of_processes)
        assert f"\n{listening.getsockname()[1]} " in network and "Fullest: /" in disk and "INODES" in disk


class TestNetwork:
    def test_a_connection_and_a_name_meet_the_gate(self, desk, server):
        target = {"host": "127.0.0.1", "port": server.server_port}
        assert desk.use("network_connectivity", **target).status == "denied"
        assert desk.use("network_dns_resolve", host="localhost").status == "denied"
        allowed = {"allow": ["network_*"]}
        assert desk.use("network_connectivity", allowed, **target).text.endswith(": open.")
        assert "127.0.0.1 (private)" in desk.use("network_dns_resolve", allowed, host="LOCALHOST.").text
        assert "a private address" in desk.use("network_connectivity", allowed, **target | {"host": "localhost"}).text
        assert "without a scheme" in desk.use("network_connectivity", allowed, host="http://localhost:80").text
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            assert (
                "refused"
                in desk.use("network_connectivity", allowed, **target | {"port": closed.getsockname()[1]}).text
            )


@pytest.mark.needs("bwrap", "nsenter", "python3")
class TestWaiting:
    def test_for_what_a_background_command_brings(self, desk):
        start = "sleep 1; touch flag; python3 -m http.server 8124 --bind 127.0.0.1"
        waits = (call("wait_for", **one) for one in ({"path": "flag"}, {"port": 8124}, {"command": "ls flag"}))
        desk.turn(call("run_command", command=start, background=True), *waits)
        assert [result.text for result in desk.results[1:]] == [
            *("Ready: it exists.", "Ready: port 8124 is open in the sandbox.", "Ready: flag\n[exit code 0]")
        ]

    def test_for_a_url_which_meets_the_gate(self, desk, server):
        url = f"http://127.0.0.1:{server.server_port}/health"
        allowed = {"allow": ["wait_for(127.0.0.1)"]}
        assert desk.use("wait_for", url=url).status == "denied" and not server.fetched
        assert desk.use("wait_for", allowed, url=url, timeout_sec=0.3).text.startswith("Not ready after 0.3 s")
        server.pages["/health"] = Raw("fine")
        assert desk.use("wait_for", allowed, url=url).text == "Ready: HTTP 200."
        assert "give one of" in desk.use("wait_for", url=url, port=1).text

    def test_for_a_name_that_is_yet_to_come(self, desk, server, monkeypatch):
        look_up = socket.getaddrinfo
        misses = [socket.gaierror(-2, "unknown")] * 2

        def slowly(host, *rest, **named):
            if host == "new.test" and misses:
                raise misses.pop()
            return look_up("127.0.0.1", *rest, **named)

        monkeypatch.setattr(socket, "getaddrinfo", slowly)
        allowed = {"allow": ["wait_for(new.test)", "wait_for(127.0.0.1)"]}
        assert desk.use("wait_for", allowed, host="new.test", port=server.server_port).ok

    def test_its_command_has_the_rights_of_any_other(self, desk, server):
        wait = {"command": "touch a", "timeout_sec": 0.5}
        assert desk.use("wait_for", {"deny": ["run_command(touch *)"]}, **wait).status == "denied"
        Family(server, agents("look", role="explorer"), look=[call("wait_for", **wait)])
        desk.turn()
        assert not (desk.project / "a").exists()
