"""Finds, downloads and serves a GGUF model, through a child process.

A process of its own can be stopped in mid-download, keeps llama.cpp's logging off the screen, and cannot take the
session down with it when memory runs out.
"""

import asyncio
import contextlib
import importlib.util
import json
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line

_USUAL_WINDOW = 32_768
_INSTALL = "-m pip install -e '.[local]'"
_WORKER = Path(__file__).with_name("worker.py")


@dataclass(frozen=True)
class Download:
    """A model file that has to be downloaded before it can be served. `size` is in bytes, if known."""

    name: str
    size: int | None


async def missing_download(source: str) -> Download | None:
    """What would have to be downloaded for `source`; None if it is already here."""
    async with contextlib.aclosing(_worker({"job": "find", "source": source})) as answers:
        found = await anext(answers)
    return None if "path" in found else Download(found["name"], found["size"])


async def download(source: str, progress: Callable[[int], None]) -> None:
    async with contextlib.aclosing(_worker({"job": "download", "source": source})) as answers:
        while "path" not in (answer := await anext(answers)):
            progress(answer["bytes"])


class LocalServer:
    """Serves a GGUF model on a loopback port, from a child process."""

    def __init__(self, source: str, window: int | None) -> None:
        self._job = {"job": "serve", "source": source, "window": window or _USUAL_WINDOW}
        self._watching: asyncio.Task[None] | None = None

    @property
    def died(self) -> bool:
        return self._watching is not None and self._watching.done()

    async def start(self) -> tuple[str, str]:
        """Start the server. Returns its loopback address and the random key that keeps other local users out."""
        await self.stop()
        key = secrets.token_urlsafe(24)
        answers = _worker(self._job | {"key": key})
        address = (await anext(answers))["address"]
        self._watching = asyncio.create_task(_until_it_ends(answers))
        await asyncio.sleep(0)  # Let the task start: only then does cancelling it stop the worker.
        return f"{address}/v1", key

    async def stop(self) -> None:
        if self._watching and self._watching.cancel():
            await asyncio.wait([self._watching])


async def _until_it_ends(answers: AsyncGenerator[dict[str, Any]]) -> None:
    with contextlib.suppress(ConfigError):
        await anext(answers)


async def _worker(job: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
    """Run a worker process and yield its answers. It exits when its stdin closes, so it cannot outlive us."""
    if not all(map(importlib.util.find_spec, ("xllamacpp", "huggingface_hub"))):
        raise ConfigError(
            f"The built-in model needs the `local` extra. In Enkiball's clone, run: {sys.executable} {_INSTALL}"
        )
    pipe = asyncio.subprocess.PIPE
    with tempfile.TemporaryFile() as log:
        # -P keeps the current folder, which commands can write, off the import path.
        argv = (sys.executable, "-P", str(_WORKER))
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True
        )
        assert process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps(job).encode() + b"\n")
            async for line in process.stdout:
                answer = json.loads(line)
                if "error" in answer:
                    logged = _logged_error(log.fileno()) if answer.get("see_log") else ""
                    raise ConfigError(f"{answer['error']} {logged}".strip())
                yield answer
            raise ConfigError(
                f"The built-in model stopped (status {await process.wait()}). {_logged_error(log.fileno())}"
            )
        finally:
            process.stdin.close()
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()


def _logged_error(log: int) -> str:
    lines = os.pread(log, 4_000, max(os.fstat(log).st_size - 4_000, 0)).decode(errors="replace").splitlines()
    return one_line(next((line for line in lines if "error" in line.lower()), "".join(lines[-1:])), 300)
