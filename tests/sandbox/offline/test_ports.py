"""A background command's ports open on the host's loopback."""

import re
import socket
import urllib.request

import pytest

from tests.support.namespaces import PUBLIC
from tests.support.server import call
from tests.support.terminal import eventually

pytestmark = pytest.mark.usefixtures("web")
FORWARDED = re.compile(r"http://localhost:(\d+)")


def is_open(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def browse(desk, port, address="127.0.0.1", **options):
    """Start a server, and open the address that the user is shown. Gives the port on the host."""
    desk.write("index.html", "my page")
    seen = {}

    def as_the_user(request):
        seen["port"] = used = int(eventually(lambda: FORWARDED.search("\n".join(desk.warnings)))[1])
        seen["page"] = urllib.request.urlopen(f"http://localhost:{used}/", timeout=30).read()
        seen["is_public"] = is_open(PUBLIC, used)
        return call("run_command", command=f"curl -sS localhost:{port}")

    server = f"/usr/bin/python3 -m http.server -b {address} {port}"
    desk.turn(call("run_command", command=server, background=True), as_the_user, **options)
    assert seen["page"] == b"my page" and not seen["is_public"] and desk.results[1].text.startswith("my page")
    assert f"http://localhost:{seen['port']}" in desk.server.requests[-1].text
    assert not is_open("127.0.0.1", seen["port"])
    return seen["port"]


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "::1"])
def test_a_server_opens_on_its_own_port_until_it_ends(desk, address):
    assert browse(desk, 5173, address) == 5173


def test_a_port_that_is_taken_is_replaced(desk):
    with socket.create_server(("127.0.0.1", 5173)):
        assert browse(desk, 5173) == 15173 and "is taken" in desk.warnings[0]


@pytest.mark.parametrize("port", [11434, 1234, 9100, 9200])
def test_the_port_of_a_provider_or_an_mcp_server_is_never_taken(desk, port):
    desk.configure(mcp={"servers": {"mine": {"url": "http://localhost:9100/mcp", "enabled": False}}})
    desk.write(".mcp.json", '{"mcpServers": {"untrusted": {"type": "http", "url": "http://127.0.0.1:9200/mcp"}}}')
    assert browse(desk, port) != port and "is kept for a provider" in "".join(desk.warnings)


def test_a_command_in_the_foreground_opens_no_port(desk):
    desk.sh("timeout 2 /usr/bin/python3 -m http.server 5173")
    assert not desk.warnings
