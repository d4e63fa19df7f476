import socket

import pytest

pytestmark = pytest.mark.needs("bwrap")

LOG = """connect: Connection refused
curl: (6) Could not resolve host: example.test
bash: line 1: /usr/x: Read-only file system
FileNotFoundError: [Errno 2] No such file or directory: '{outside}'
"""
LOOK_UP = """/usr/bin/python3 -c 'import socket; socket.getaddrinfo("example.test", 80)'"""


def hints(result):
    return result.text.partition("[exit code ")[2].split("\n")[1:]


@pytest.mark.parametrize(
    "command",
    [
        "cat app.log",
        "grep -i -e refused -e read-only app.log | sort | tail -5",
        "cat app.log absent.log",
        "git status -s; cat app.log",
        "file app.log; head app.log",
        "find . -name '*.log' | xargs cat",
        "find . -name '*.log' -exec tail {{}} +",
        "cat app.log && /usr/bin/python3 -c 'import absent'",
        "mkdir sub; cd sub; grep -Hn . ../*.log; cat -n ../app.log; /usr/bin/python3 -V",
        "cd . && tail app.log | grep -v bash; false",
        "/usr/bin/python3 -c 'print(open(\"app.log\").read())'",
        "/usr/bin/python3 -c 'import absent'",
        "/usr/bin/python3 -c 'open(\"/absent/data.csv\")'",
        "cat {outside}/absent",
        "sh -c 'printf \"ERESOLVE could not resolve\\nDevice or resource busy\\n\"; exit 1'",
        "exec 3<>/dev/tcp/127.0.0.1/{closed_port}",
    ],
)
def test_no_hint_where_the_sandbox_is_not_the_cause(desk, command):
    desk.write("app.log", LOG.format(outside=desk.write(desk.outside / "there")))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert hints(desk.sh(command.format(outside=desk.outside, closed_port=closed.getsockname()[1]))) == []


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        (LOOK_UP, "$HTTPS_PROXY"),
        (f"{LOOK_UP} 2>&1 | tail -1", "$HTTPS_PROXY"),
        (f"{LOOK_UP} 2> log; cat log", "$HTTPS_PROXY"),
        (f"{LOOK_UP} 2>&1 | tee log | tail -1", "$HTTPS_PROXY"),
        (f"echo x | xargs {LOOK_UP} 2>&1 | tail -1", "$HTTPS_PROXY"),
        ("exec 3<>/dev/tcp/127.0.0.1/{port}", "port {port} of the host"),
        ("echo x > /usr/x; true", "That place is read-only"),
        ("touch /usr/poetry.lock", "That place is read-only"),
        ("mv .git old", 'needs=["git"]'),
        ("git config user.name x", 'needs=["git"]'),
        ("cat {outside}/there | head", "does not show the host's {outside}/there"),
        ("echo x > {outside}/new", "does not show the host's {outside}."),
    ],
)
def test_a_failure_that_the_sandbox_caused_gets_its_hint(desk, command, hint):
    desk.repository()
    desk.write(desk.outside / "there")
    values = {"outside": desk.outside, "port": desk.server.server_port}
    (given,) = hints(desk.sh(command.format(**values)))
    assert hint.format(**values) in given
