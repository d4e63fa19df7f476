"""wait_for."""

import asyncio
import os
from dataclasses import replace

import httpx2
from pydantic import Field, model_validator

from enki_tui.core.errors import ToolError
from enki_tui.core.text import plain, tail
from enki_tui.core.time_limits import time_limit
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.sandbox.network.addresses import Unresolved
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.ops.network import Host, Port, connection_error
from enki_tui.tools.run_command import CommandArguments, RunCommand
from enki_tui.tools.typed import PathTool, RealPath
from enki_tui.tools.web.download import download
from enki_tui.tools.web.hosts import Reaching, Url, effects_of, host_of, vetted

_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 2
_REQUEST_SECONDS = 10


class WaitArguments(Reaching):
    port: Port | None = None
    host: Host | None = Field(None, description="Of the port. Default: this machine, background commands included")
    url: Url | None = Field(None, description="Until its status is below 400")
    path: RealPath | None = Field(None, description="Until it exists")
    command: str | None = Field(None, description="Until it exits with 0")
    timeout_sec: float = Field(60, gt=0, le=3_600)

    @model_validator(mode="after")
    def _one_thing(self) -> "WaitArguments":
        if sum(map(bool, (self.port, self.url, self.path, self.command))) != 1:
            raise ValueError("give one of port, url, path and command")
        return self

    @property
    def reached(self) -> str | None:
        return host_of(self.url) if self.url else self.host if self.port else None


class WaitFor(PathTool[WaitArguments]):
    name = "wait_for"
    description = "Wait for a port, a URL, a file or a command."
    arguments = WaitArguments

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox.permissions.paths)
        self._sandbox = sandbox
        self._commands = RunCommand(sandbox)

    def _as_command(self, args: WaitArguments) -> CommandArguments:
        return self._commands.parse({"command": args.command, "timeout_sec": args.timeout_sec})

    def effects(self, args: WaitArguments) -> Effects:
        if args.command:
            effects = self._commands.effects(self._as_command(args))
        else:
            effects = (
                effects_of(args, args.reached) if args.reached else Effects(reads=(args.path,) if args.path else ())
            )
        return replace(effects, waits=True)

    async def run(self, args: WaitArguments, context: CallContext) -> Outcome:
        pause = _FIRST_PAUSE_SECONDS
        seen = "no answer"
        try:
            async with time_limit(args.timeout_sec):
                while not isinstance(found := await self._look(args, context), Outcome) and not found[0]:
                    seen = found[1]
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
        except TimeoutError:
            return Outcome(f"Not ready after {args.timeout_sec:g} s: {seen}", "failed", {"summary": "timed out"})
        return found if isinstance(found, Outcome) else Outcome(f"Ready: {found[1]}", display={"summary": "ready"})

    async def _look(self, args: WaitArguments, context: CallContext) -> tuple[bool, str] | Outcome:
        """Whether it is ready and what was seen, or the outcome that has the gate judge an address first."""
        try:
            address = await vetted(args, args.reached, context) if args.reached else ""
        except Unresolved as error:  # A new service's name may be yet to come.
            return False, str(error)
        if isinstance(address, Outcome):
            return address
        if args.command:
            return await self._command(self._as_command(args), context)
        if args.url:
            return await _url(httpx2.URL(args.url), address)
        return await self._port(address, args.port) if args.port else _file(str(args.path))

    async def _command(self, command: CommandArguments, context: CallContext) -> tuple[bool, str]:
        outcome = await self._commands.run(command, context)
        if outcome.whole:
            outcome.whole.close()
        return outcome.status == "ok", tail(plain(outcome.text), 2_000)

    async def _port(self, address: str, port: int) -> tuple[bool, str]:
        if not address and await self._sandbox.shared.is_listening(port):
            return True, f"port {port} is open in the sandbox."
        problem = await connection_error(address or "localhost", port)
        return not problem, f"port {port} of {address or 'the host'}: {problem or 'open'}."


async def _url(url: httpx2.URL, address: str) -> tuple[bool, str]:
    try:
        status = (await download(url, address, _REQUEST_SECONDS)).status
    except ToolError as error:
        return False, str(error)
    return status < 400, f"HTTP {status}."


def _file(path: str) -> tuple[bool, str]:
    return (True, "it exists.") if os.path.exists(path) else (False, "there is no such file.")
