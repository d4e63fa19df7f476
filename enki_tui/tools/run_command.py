"""The run_command tool."""

import os
import re
import time
from typing import Annotated, Any, Self

from pydantic import AliasChoices, Field, field_validator, model_validator

from enki_tui.config.shell_syntax import split
from enki_tui.core.errors import ToolError
from enki_tui.core.events import Alert
from enki_tui.core.text import byte_size, well_formed
from enki_tui.core.tool import CallContext, Effects, Need, Outcome
from enki_tui.sandbox.host import run_on_host
from enki_tui.sandbox.permissions import python_variables
from enki_tui.sandbox.remedies import NEEDS_GIT, NEEDS_MORE_THAN_READING, remedies
from enki_tui.sandbox.report import Report
from enki_tui.sandbox.sandbox import Finished, Sandbox
from enki_tui.sandbox.terminal import Terminal
from enki_tui.tools.capture import Capture
from enki_tui.tools.keyboard import TerminalKeyboard
from enki_tui.tools.typed import Arguments, AsList, PathTool, RealPath

MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB for one argument.
_LONGEST_SECONDS = 86_400
_CD = re.compile(r"\s*cd\s")
_ONLY_CD = re.compile(r"\s*cd\s[^;&|\n]*(&&\s*pwd)?\s*")
_WAITING = re.compile(r"(^|[;&|(\n]|\b(do|then|else|kubectl|docker)\s)\s*(sleep|wait)\b(?![.=-])|\s--wait\b(?!=false)")
_LOOKING = re.compile(r"(ls|cat|head|tail|wc|grep|rg|pwd|stat|file|du|tree|git (status|log|diff|show|blame))(\s|$)")


def _seems_to_only_look(command: str) -> bool:
    parts = split(command)
    return parts.is_plain and ">" not in command and all(map(_LOOKING.match, parts.written))


class CommandArguments(Arguments):
    command: str = Field(min_length=1)
    timeout_sec: float = Field(120, gt=0, le=_LONGEST_SECONDS)
    cwd: RealPath = Field(".", validate_default=True)
    background: bool = False
    tty: bool = False
    needs: Annotated[list[Need], AsList] = []
    privilleged: bool = Field(False, validation_alias=AliasChoices("privileged", "privilleged"))

    @field_validator("command")
    @classmethod
    def _runnable(cls, command: str) -> str:
        if "\0" in command or byte_size(command) > MAX_COMMAND_BYTES:
            raise ValueError(f"no NUL and at most {MAX_COMMAND_BYTES:,} bytes; put long text in a file with write_file")
        return well_formed(command)

    @model_validator(mode="after")
    def _git_with_its_credentials(self) -> Self:
        """Whatever git logs in or signs for also writes to .git, and a second try would ask the user again."""
        if "credentials" in self.needs and "git" not in self.needs and re.search(r"\bgit\s", self.command):
            self.needs = [*self.needs, "git"]
        return self


class RunCommand(PathTool[CommandArguments]):
    """Runs a shell command in the sandbox or, with approval, on the host."""

    name = "run_command"
    description = (
        "Run a bash command with no stdin. cd, variables and & jobs do not last. timeout_sec defaults to 120. "
        "background makes it a task, such as a server; tty, a task to type into. "
        "needs asks for more inside the sandbox: git to write .git; credentials to log in or sign; "
        "network only if the proxy will not do. "
        "privileged asks to run it on the host, as a last resort."
    )
    arguments = CommandArguments

    def __init__(self, sandbox: Sandbox) -> None:
        super().__init__(sandbox.permissions.paths)
        self._sandbox = sandbox
        self._last_command = ""

    def effects(self, args: CommandArguments) -> Effects:
        on_host = args.privilleged or not self._sandbox.permissions.sandboxed or self._sandbox.is_broken
        # A folder outside the grants is mounted for the command as the workspace is.
        outside = () if on_host or self.policy.access(args.cwd) in ("read", "write") else (args.cwd,)
        read_only = self._sandbox.permissions.read_only
        is_plain = not (on_host or outside or args.needs or args.background or args.tty)
        # Ask mode need not show these. The guess is not trusted: they run with read-only mounts.
        only_looks = self._sandbox.permissions.mode == "ask" and is_plain and _seems_to_only_look(args.command)
        return Effects(
            "read" if only_looks else "workspace",
            reads=outside if read_only else (),
            writes=() if read_only else outside,
            command=args.command,
            cwd=args.cwd,
            needs=frozenset(() if on_host else args.needs),
            on_host=on_host,
            background=args.background or args.tty,
            terminal=args.tty,
            waits=bool(_WAITING.search(args.command)),
        )

    async def run(self, args: CommandArguments, context: CallContext) -> Outcome:
        if not args.tty:
            return await self._run(args, context, None)
        permissions = self._sandbox.permissions
        with Terminal() as terminal:
            context.trace.keyboard = TerminalKeyboard(terminal, context.effects, permissions, not permissions.read_only)
            return await self._run(args, context, terminal)

    async def _run(self, args: CommandArguments, context: CallContext, terminal: Terminal | None) -> Outcome:
        on_host = context.effects.on_host
        in_background = context.effects.background
        cwd = args.cwd
        unset = set(self._sandbox.permissions.required_variables) - set(os.environ)
        if unset and not on_host:
            raise ToolError(
                f"No command can run: sandbox_inherit_env names {', '.join(sorted(unset))}, which is not set."
            )
        if cwd == self.policy.scratch:
            self._sandbox.scratch.prepare()
        if not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
            raise ToolError(f"cwd: {self.policy.label(cwd)} is not a folder that can be entered.")
        is_open_ended = in_background and "timeout_sec" not in args.model_fields_set
        capture = Capture(context.progress, shows_all=in_background)
        seconds = _LONGEST_SECONDS if is_open_ended else args.timeout_sec
        report = Report(lambda text: context.turn.emit(Alert(text)))
        if in_background:  # Its result may be hours away.
            report.on_note = lambda text: context.progress(f"[{text}]\n")
        if isinstance(written := context.call.parsed().get("cwd"), str):
            self.policy.know_as(self.policy.workspace / os.path.expanduser(written))
        finished: Finished | None = None
        started_ns = time.time_ns()
        forgot_cd = bool(_CD.match(self._last_command)) and not (
            _CD.match(args.command) or cwd != self.policy.workspace
        )
        self._last_command = args.command
        try:
            if on_host:
                variables = python_variables(self._sandbox.permissions)
                ended = await run_on_host(
                    args.command, capture.feed, cwd=cwd, timeout=seconds, terminal=terminal, variables=variables
                )
                report.killed(ended.killed)
                status = ended.status
            else:
                finished = await self._sandbox.run(
                    args.command,
                    capture.feed,
                    cwd=cwd,
                    timeout=seconds,
                    needs=args.needs,
                    read_only=context.effects.level == "read",
                    in_background=in_background,
                    report=report,
                    terminal=terminal,
                )
                status = finished.status
        finally:
            capture.flush_live()
        summary = f"timed out after {seconds:g} s" if status is None else f"exit code {status}"
        display: dict[str, Any] = {}

        def footer(output_end: str) -> str:
            notes = [f"{summary} and was killed; timeout_sec gives it longer" if status is None else summary]
            if status is None and not in_background:
                notes.append("a server or a watcher needs background=true")
            notes += report.notes
            if _ONLY_CD.fullmatch(args.command) or (forgot_cd and status and "No such file" in output_end):
                notes.append("cd does not last: each command starts in the workspace, or in cwd")
            if finished:
                hints = list(remedies(output_end, finished, self._sandbox.permissions, cwd, started_ns))
                notes += hints
                report.is_incomplete |= NEEDS_GIT in hints
                if hints and status:
                    display["blocked_by_sandbox"] = True
            if NEEDS_MORE_THAN_READING in notes:
                display["blocked_by_mode"] = True
            return "\n".join(f"[{note}]" for note in notes)

        text, whole = capture.finish(footer)
        display["summary"] = f"{summary}, but not complete" if report.is_incomplete and status == 0 else summary
        return Outcome(text, "ok" if status == 0 and not report.is_incomplete else "failed", display, whole)
