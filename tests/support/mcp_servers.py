"""MCP servers for the tests."""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support.programs import do_without
from tests.support.terminal import eventually

PEER = Path(__file__).with_name("mcp_peer.py")
MODERN = PEER.with_name("mcp_modern.py")
FORM = {
    "message": "Where shall [b]it[/b] go? 请选择\x1b[2J",
    "requestedSchema": {
        "type": "object",
        "properties": {
            "name": {"type": "string", "title": "Name", "description": "Of the [new] service"},
            "copies": {"type": "integer", "minimum": 1, "maximum": 5},
            "region": {
                "type": "string",
                "oneOf": [{"const": "eu", "title": "Europe"}, {"const": "us", "title": "America"}],
                "default": "eu",
            },
            "extras": {"type": "array", "items": {"type": "string", "enum": ["logs", "[/metrics]"]}},
            "notify": {"type": "boolean", "default": True},
        },
        "required": ["name"],
    },
}


def peer(*faults, notes=os.devnull, **settings):
    """An entry of mcp.servers for mcp_peer.py, which writes what happens to it in `notes`."""
    return {"command": sys.executable, "args": [str(PEER), *faults], "env": {"NOTES": str(notes)}, **settings}


def serve(desk, model=(), top=(), **servers):
    desk.configure(model, mcp={"servers": servers}, **dict(top))


def noted(notes):
    return notes.read_text().splitlines() if notes.exists() else []


def living(notes):
    """Those of the peer's processes."""
    return [line for line in noted(notes) if line.startswith("pid ") and Path("/proc", line[4:], "cwd").exists()]


def offered(request):
    functions = (tool["function"] for tool in request.body["tools"])
    return {function["name"]: function for function in functions if function["name"].startswith("mcp__")}


def said(result):
    return json.loads(result["content"][0]["text"])


class Hosted:
    """mcp_modern.py on a loopback port, which stays the same when it is started again."""

    def __init__(self, *arguments):
        self._socket, self._arguments, self._process = socket.create_server(("127.0.0.1", 0)), arguments, None
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"

    def __enter__(self):
        self.restart()
        return self

    def restart(self):
        self._end()
        descriptor = self._socket.fileno()
        self._process = subprocess.Popen(
            [sys.executable, MODERN, str(descriptor), *self._arguments], pass_fds=[descriptor]
        )

    def _end(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def __exit__(self, *exception):
        self._end()
        self._socket.close()


def npm_program(package):
    path = Path(__file__).parents[2] / ".ci/peers/node_modules/@modelcontextprotocol" / package / "dist/index.js"
    if not path.exists():
        do_without("run: npm install --prefix .ci/peers --no-package-lock")
    return str(path)


@contextlib.contextmanager
def everything_at(transport):
    """The reference server would listen on every interface. So it has no network, and a loopback port leads to it."""

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as inner, contextlib.suppress(OSError):
                inner.connect(path)
                threading.Thread(target=_pump, args=(self.request, inner), daemon=True).start()
                _pump(inner, self.request)

    argv = ["unshare", "-rn", "node", npm_program("server-everything"), transport]
    with tempfile.TemporaryDirectory() as folder, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as front:
        path, front.daemon_threads = f"{folder}/socket", True
        with subprocess.Popen(argv, env=os.environ | {"PORT": path}, stdout=subprocess.DEVNULL) as process:
            threading.Thread(target=front.serve_forever, args=(0.01,), daemon=True).start()
            try:
                assert eventually(lambda: os.path.exists(path))
                yield f"http://127.0.0.1:{front.server_address[1]}/{'sse' if transport == 'sse' else 'mcp'}"
            finally:
                front.shutdown()
                process.kill()


def _pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_RDWR)
