"""The real command serving on loopback, and visitors that need no browser."""

import json
import re
import socket
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

_ESCAPES = re.compile(r"\x1b\[[0-9;?$]*[a-zA-Z]")
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def text_of(frames):
    return _ESCAPES.sub("", b"".join(frames).decode(errors="replace"))


def processes_with(mark):
    """The ids of those whose command line holds it."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if str(mark).encode() in file.read_bytes():
                found.append(int(file.parent.name))
    return found


def parent_of(pid):
    """None once it has ended."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[1])
    return None


class Served:
    def __init__(self, desk, *arguments):
        self._mark = desk.project
        self.process = desk.start("--web", "--port", 0, "--cwd", desk.project, *arguments)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.stderr.read()
        self.parts = urlsplit(self.url)
        self.origin, self.token = f"http://{self.parts.netloc}", self.parts.path.strip("/")

    @property
    def apps(self):
        """A helper that an app is just starting has the app's command line until it executes its program."""
        found = set(processes_with(self._mark)) & set(processes_with("--as-session"))
        return sorted(pid for pid in found if parent_of(pid) not in found | {None})

    def ask(self, path, version="1.1", **headers):
        """The status and the headers, for a request sent as it is written. A header that is None is left out."""
        headers = {"Host": self.parts.netloc} | headers
        lines = [f"GET {path} HTTP/{version}", *(f"{k}: {v}" for k, v in headers.items() if v is not None), "", ""]
        with socket.create_connection((self.parts.hostname, self.parts.port), timeout=30) as connection:
            connection.sendall("\r\n".join(lines).encode())
            with connection.makefile(encoding="latin-1") as answer:
                status = int(answer.readline().split()[1])
                return status, dict(line.strip().split(": ", 1) for line in iter(answer.readline, "\n"))

    @asynccontextmanager
    async def tab(self, key=""):
        async with (
            aiohttp.ClientSession() as client,
            client.ws_connect(f"{self.url}ws?width=120&height=30&tab={key}", origin=self.origin) as websocket,
        ):
            yield Tab(websocket)

    def stop(self):
        """What it wrote after the URL, on both streams."""
        self.process.terminate()
        return "".join(self.process.communicate(timeout=60))


class Tab:
    def __init__(self, websocket):
        self.websocket, self.frames = websocket, []

    async def wait_for(self, text):
        while text not in text_of(self.frames):
            self.frames.append(await self.websocket.receive_bytes(timeout=60))

    async def type(self, keys):
        await self.websocket.send_json(["stdin", keys])

    async def last_words(self):
        while (message := await self.websocket.receive(timeout=60)).type == aiohttp.WSMsgType.BINARY:
            pass
        kind, words = json.loads(message.data)
        assert kind == "ended"
        assert (await self.websocket.receive(timeout=60)).type == aiohttp.WSMsgType.CLOSE
        return words
