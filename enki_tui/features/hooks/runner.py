"""Runs one hook, and reads its answer."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from enki_tui.config.hook_settings import Hook
from enki_tui.core.events import Alert
from enki_tui.core.ports import Log
from enki_tui.core.text import one_line, to_json
from enki_tui.core.time_limits import in_time
from enki_tui.core.tool import MAX_STORED_BYTES
from enki_tui.core.turn import Turn
from enki_tui.features.hooks.verdict import NO_REASON, Verdict, bounded, verdict_of
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.process import kill_group, owned

_BLOCKING_EXIT_STATUS = 2
_EVENTS_WITH_PLAIN_OUTPUT = ("SessionStart", "UserPromptSubmit")
# The form without braces is expanded only at the start of a path: elsewhere it may be meant for the hook's own shell.
_PROJECT_DIR = re.compile(r"\$\{(CLAUDE|ENKIBALL)_PROJECT_DIR\}|\A\$(CLAUDE|ENKIBALL)_PROJECT_DIR(?=/\S*\Z|\Z)")


class HookRunner:
    """Holds the session's hooks, and runs them."""

    def __init__(
        self,
        configured: Callable[[], Sequence[Hook]],
        untrusted_scripts: Callable[[Hook], list[str]],
        policy: PathPolicy,
    ) -> None:
        self.added: list[Hook] = []  # Hooks that a program added through the library.
        self._configured = configured
        self._untrusted_scripts = untrusted_scripts
        self._policy = policy
        self._late_verdicts: deque[Verdict] = deque()  # Other threads append to it.

    @property
    def all(self) -> list[Hook]:
        return [*self._configured(), *self.added]

    def hooks(self, event: str, names: Iterable[str] | None = None) -> list[Hook]:
        """The event's hooks. If `names` are given, only the hooks whose matcher fits one of them."""
        return [hook for hook in self.all if hook.event == event and (names is None or any(map(hook.matches, names)))]

    def take_late_verdicts(self) -> Iterator[Verdict]:
        """The verdicts of the async hooks that have finished since the last call."""
        while self._late_verdicts:
            yield self._late_verdicts.popleft()

    async def run(self, hook: Hook, log: Log, details: dict[str, Any]) -> Verdict:
        payload = {"session_id": log.path.stem, "transcript_path": str(log.path), "cwd": str(self._policy.workspace)}
        payload |= {"hook_event_name": hook.event, **details}
        if not isinstance(hook.action, str):
            try:
                return verdict_of(await hook.action(json.loads(to_json(payload))))
            except Exception as error:
                return _fail_closed(hook, f"A {hook.event} hook failed: {error!r}")
        if hook.runs_its_input:
            return _fail_closed(hook, f"{_name_of(hook)} has no script, and would run its input as shell code.")
        if hook.is_untrusted:
            why = "has changed since the project was trusted, and did not run"
            return _fail_closed(hook, f"{_name_of(hook)} {why}. /trust shows it, and /trust no ignores it.")
        if hook.of_project and (changed := await asyncio.to_thread(self._untrusted_scripts, hook)):
            why = f"{', '.join(changed)} changed since the project was trusted"
            return _fail_closed(hook, f"The project's {hook.event} hook did not run: {why}. /trust shows it again.")
        text = to_json(payload)
        if not hook.may_allow:
            # An unknown key may have named the hook's script, in which case a shell would run this input.
            # Escaping these characters keeps the JSON equivalent, and makes it harmless as shell code.
            text = re.sub(rb"[$`#@]", lambda sign: b"\\u%04x" % sign[0][0], text)
        try:
            if hook.in_background:
                self._start_in_background(hook, text)
                return Verdict()
            return await self._execute(hook, text)
        except OSError as error:
            return _failed(hook, f"could not start: {error.strerror}.")

    async def _execute(self, hook: Hook, payload: bytes) -> Verdict:
        with contextlib.closing(_Streams(payload)) as streams:
            starting = asyncio.create_subprocess_exec(*self._argv(hook), **self._options(streams))
            status: int | None = None
            with contextlib.suppress(TimeoutError):
                async with owned(starting, kill_group) as process:
                    status = await in_time(process.wait(), hook.seconds)
            return _verdict_after(hook, status, streams)

    def _start_in_background(self, hook: Hook, payload: bytes) -> None:
        """Uses a thread, because asyncio would kill the process on exit, which often comes right after a Stop hook."""
        with contextlib.ExitStack() as stack:
            streams = stack.enter_context(contextlib.closing(_Streams(payload)))
            process = subprocess.Popen(self._argv(hook), **self._options(streams))
            stack.pop_all()

        def wait() -> None:
            with contextlib.closing(streams), process:
                try:
                    status = process.wait(hook.seconds)
                except subprocess.TimeoutExpired:
                    kill_group(process.pid)
                    status = None
                verdict = _verdict_after(hook, status, streams)
            if verdict.blocked:
                objection = f"{_name_of(hook)} is async, so it stopped nothing, but it objects: {verdict.blocked}"
                verdict = Verdict(context=objection, warnings=[*verdict.warnings, objection])
            self._late_verdicts.append(verdict)

        threading.Thread(target=wait, daemon=True).start()

    def _argv(self, hook: Hook) -> list[str]:
        assert isinstance(hook.action, str)
        if hook.args is None:
            return [str(self._policy.find_program("bash") or "/bin/sh"), "-c", hook.action]
        workspace = str(self._policy.workspace)
        words = (os.path.expanduser(word) if word.startswith("~/") else word for word in (hook.action, *hook.args))
        program, *args = (_PROJECT_DIR.sub(lambda _: workspace, word) for word in words)
        # Prefer a program outside the folders of PATH that the model can write to.
        return [program if "/" in program else str(self._policy.find_program(program) or program), *args]

    def _options(self, streams: "_Streams") -> dict[str, Any]:
        workspace = str(self._policy.workspace)
        return {
            "stdin": streams.stdin,
            "stdout": streams.stdout,
            "stderr": streams.stderr,
            "cwd": workspace,
            "env": os.environ | {"ENKIBALL_PROJECT_DIR": workspace, "CLAUDE_PROJECT_DIR": workspace},
            "start_new_session": True,
        }


class _Streams:
    """Temporary files instead of pipes, because a hook may ignore its input or leave a job in the background."""

    def __init__(self, payload: bytes) -> None:
        with contextlib.ExitStack() as stack:
            self.stdin, self.stdout, self.stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            os.pwrite(self.stdin.fileno(), payload + b"\n", 0)
            self.close = stack.pop_all().close

    def written(self) -> list[str]:
        contents = (os.pread(file.fileno(), MAX_STORED_BYTES, 0) for file in (self.stdout, self.stderr))
        return [content.decode("utf-8-sig", "replace").strip() for content in contents]


async def run_in_turn(runner: HookRunner, hook: Hook, turn: Turn, details: dict[str, Any]) -> Verdict:
    """Run a hook, and show its warnings as alerts of the turn."""
    verdict = await runner.run(hook, turn.log, details)
    for warning in verdict.warnings:
        turn.emit(Alert(warning))
    return verdict


def _verdict_after(hook: Hook, status: int | None, streams: _Streams) -> Verdict:
    """`status` is None after a time-out."""
    if status is None:
        return _failed(hook, f"was stopped after {hook.seconds:g} s.")
    output, stderr = streams.written()
    if status == _BLOCKING_EXIT_STATUS:
        return Verdict(bounded(stderr or output) or NO_REASON)
    if status:
        return _failed(hook, f"failed with status {status}. {one_line(stderr, 300)}".strip())
    if output.startswith("{"):
        try:
            return verdict_of(json.loads(output))
        except (ValueError, TypeError, RecursionError) as error:
            return _failed(hook, f"printed JSON that cannot be used: {error}.")
    return Verdict(context=bounded(output) if hook.event in _EVENTS_WITH_PLAIN_OUTPUT else "")


def _name_of(hook: Hook) -> str:
    return f"The {hook.event} hook `{one_line(hook.command_line, 60)}`"


def _failed(hook: Hook, how: str) -> Verdict:
    why = f"{_name_of(hook)} {how}"
    return _fail_closed(hook, why) if hook.blocks_on_failure else Verdict(warnings=[why])


def _fail_closed(hook: Hook, why: str) -> Verdict:
    """The verdict of a hook that could not run: a guard blocks, and any other hook only warns."""
    if not hook.is_guard:
        return Verdict(warnings=[why])
    return Verdict(why, warnings=[why] if hook.event == "PreToolUse" else [])
