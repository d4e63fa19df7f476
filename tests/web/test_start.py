import asyncio
import socket

import pytest

from tests.web.served import Served


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--port", "1"], "need --web"),
        (["--host", "::1"], "need --web"),
        (["--web", "--cli"], "only one of"),
        (["--web", "-c", "go"], "only one of"),
        (["--web", "--port", "65536"], "not a port"),
        (["--web", "--port", "http"], "not a port"),
        (["--web", "--host", "a..b"], "no such host"),
        (["--web", "--host", ""], "no such host"),
        (["--web", "--cwd", "nowhere"], "no such folder"),
        (["--web", "--resume", "nothing"], "no session"),
        (["--web", "--toolset", "nothing"], "no toolset"),
        (["--web", "--image", "nothing.png"], "nothing.png"),
    ],
)
def test_a_mistake_is_one_line_in_the_terminal(desk, arguments, told):
    done = desk.run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert told in done.stderr


def test_a_port_in_use_is_named(desk):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = desk.run("--web", "--port", port := taken.getsockname()[1])
    assert (done.returncode, done.stdout) == (2, "")
    assert f"port {port}: Address already in use" in done.stderr


def test_ipv6_loopback_needs_no_warning(desk):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    served = Served(desk, "--host", "::1")
    assert served.url.startswith("http://[::1]:")
    assert served.ask(served.parts.path)[0] == 200
    assert "warning" not in served.stop()


def test_another_address_warns_and_still_refuses_strange_names(desk):
    served = Served(desk, "--host", "0.0.0.0")
    assert served.ask(served.parts.path, Host="192.0.2.1:8642")[0] == 200
    assert served.ask(served.parts.path, Host="evil.example")[0] == 403
    assert served.ask("/")[0] == 403
    assert "has a shell" in served.stop()


def test_having_no_model_is_left_to_the_app(desk):
    desk.config.write_text("{}")
    served = Served(desk)
    assert served.ask(served.parts.path)[0] == 200


def test_a_later_failure_is_told_to_the_visitor_and_the_terminal(desk):
    async def visit():
        async with served.tab() as tab:
            return await tab.last_words()

    served = Served(desk)
    desk.config.write_text("{")
    assert "enki.json" in (words := asyncio.run(visit()))
    assert words in served.stop()
