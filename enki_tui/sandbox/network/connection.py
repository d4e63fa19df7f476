"""Connects one command to the outside: its proxy, the host's services that it may use, and its forwarded ports."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.network.destinations import Destination, HostJudge
from enki_tui.sandbox.network.listening import processes_below
from enki_tui.sandbox.network.loopback import ADDRESSES, Loopback
from enki_tui.sandbox.network.relay import serving
from enki_tui.sandbox.network.services import HostServices
from enki_tui.sandbox.report import Report

if TYPE_CHECKING:
    from enki_tui.sandbox.network.proxy import Proxy

_NOT_PROXIED = "localhost,127.0.0.1,::1,0.0.0.0"
_SECONDS_BEFORE_STOPPING = 3


@dataclass
class Connection:
    """One command's way out of its network."""

    loopback: Loopback
    services: HostServices
    judge: HostJudge
    clock: Clock
    report: Report
    pid_to_stop: int = 0  # The sandbox's first process, if the command is to stand still while the user is asked.
    _waiting: list[Destination] = field(default_factory=list)
    _stopping: asyncio.TimerHandle | None = None
    _stopped: list[int] = field(default_factory=list)

    @contextlib.asynccontextmanager
    async def opened(self, more_ports: Collection[int] = ()) -> AsyncIterator[dict[str, str]]:
        """Gives the variables that lead programs to the proxy."""
        async with contextlib.AsyncExitStack() as stack:
            for port in sorted({*self.judge.local_ports(), *more_ports}):
                try:
                    await stack.enter_async_context(self.services.opened(port, self._refusal, self.report))
                except OSError:
                    self.report.note(
                        f"localhost:{port} does not lead to the host: the sandbox cannot listen on that port."
                    )
            listener = await stack.enter_async_context(self.loopback.listener_for_proxy())
            await stack.enter_async_context(serving(listener, self._serve))
            try:
                yield _variables(listener.getsockname()[1])
            finally:
                for destination in self._waiting:
                    self.report.note(f"It ended while the user was still being asked about {destination.subject}.")

    @cached_property
    def _proxy(self) -> "Proxy":
        from enki_tui.sandbox.network.proxy import Proxy

        return Proxy(self.loopback, self._refusal, self.report)

    async def _serve(self, client: socket.socket) -> None:
        await self._proxy.serve(client)

    async def _refusal(self, destination: Destination) -> str | None:
        self._waiting.append(destination)
        if self.pid_to_stop and self._stopping is None:
            self._stopping = asyncio.get_running_loop().call_later(_SECONDS_BEFORE_STOPPING, self._stop)
        try:
            with self.clock.paused():
                return await self.judge.refusal(destination)
        finally:
            self._waiting.remove(destination)
            if self._stopping and not self._waiting:
                self._stopping.cancel()
                self._stopping = None
                _signal(self._stopped, signal.SIGCONT)
                self._stopped = []

    def _stop(self) -> None:
        """Otherwise pip would use up its own time-outs and retries while the user is away."""
        self._stopped = processes_below(self.pid_to_stop)
        _signal(self._stopped, signal.SIGSTOP)


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _variables(port: int) -> dict[str, str]:
    address = f"http://{ADDRESSES[0]}:{port}"
    usual = {"http_proxy": address, "https_proxy": address, "no_proxy": _NOT_PROXIED}
    for_java = " ".join(
        f"-D{scheme}.proxyHost={ADDRESSES[0]} -D{scheme}.proxyPort={port}" for scheme in ("http", "https")
    )
    return {
        **usual,
        **{name.upper(): value for name, value in usual.items()},
        "NODE_USE_ENV_PROXY": "1",
        "YARN_HTTP_PROXY": address,
        "YARN_HTTPS_PROXY": address,
        # JAVA_TOOL_OPTIONS would reach every Java program, but each would then print a line about it.
        "GRADLE_OPTS": for_java,
        "MAVEN_OPTS": f"{for_java} -Daether.connector.http.useSystemProperties=true",
    }
