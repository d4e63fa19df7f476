"""Lets the other sessions of the machine see this one, and tells the user when it needs them or has ended a turn."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from enki_tui.agent.agent import Agent
from enki_tui.core.approvals import Question
from enki_tui.core.entries import Note, Notice, Reply, TurnEnd, UserMessage
from enki_tui.core.events import (
    STOP_EXPLANATIONS,
    TASK,
    USER_COMMAND,
    Alert,
    Event,
    RequestClosed,
    Retrying,
    ToolStarted,
)
from enki_tui.core.forms import Form
from enki_tui.core.goals import GOAL_SUMMARY, summary_in
from enki_tui.core.text import one_line
from enki_tui.runtime.requests import Requests
from enki_tui.sessions.running import COMMANDS_LEFT, DONE, EDITOR, WAITING, WORKING, Registration, Running, sessions_in

LONG_TURN_SECONDS = 10
_UPDATE_SECONDS = 1
_LINE_WIDTH = 200


class Presence:
    """`Controller.presence`. It does nothing until a front end starts it."""

    def __init__(self, agent: Agent, requests: Requests) -> None:
        self.on_notice: Callable[[str], None] = lambda text: None
        self.is_in_view: Callable[[], bool] = lambda: True  # If so, the end of a short turn is no news.
        self._agent = agent
        self._requests = requests
        self._status = Running()
        self._registration: Registration | None = None
        self._update: asyncio.Task[None] | None = None
        self._started = time.monotonic()
        self._turn_began: float | None = None
        self._has_goal_summary = False
        self._first_message = ""
        self._last_alert = ""
        self._was_ever_watched = False

    @property
    def folder(self) -> Path | None:
        return self._registration.folder if self._registration else None

    @property
    def socket(self) -> Path | None:
        return replace(self._status, folder=self.folder).socket if self.folder else None

    def others(self) -> list[Running]:
        """Blocking."""
        return [each for each in sessions_in(self._agent.setup.app_paths.running) if each.folder != self.folder]

    def start(self, front_end: str) -> None:
        """On the event loop."""
        setup = self._agent.setup
        options = setup.options
        workspace = self._agent.permissions.paths.workspace
        setup.events.observer = self._on_event
        if options.in_library or self._registration:  # A program may keep its files anywhere, or have a thousand.
            return
        self._status = Running(
            session_id=self._agent.session.id,
            workspace=str(workspace),
            title=self._agent.session.title,
            state=DONE,
            front_end=front_end,
            flags=options.given(),
            config=str(setup.app_paths.config) if options.config else "",
        )
        try:
            self._registration = Registration(setup.app_paths.running, self._status)
        except OSError:  # Then the session cannot be saved either, which is reported.
            return
        self._agent.features.checkpoints.neighbours.join(self._registration.folder)
        sharing = (each for each in self.others() if each.is_live and each.shares_files_with(workspace))
        # An editor keeps every thread open that it has shown.
        at_work = (
            each for each in sharing if each.state != COMMANDS_LEFT and (each.front_end, each.state) != (EDITOR, DONE)
        )
        if other := next(at_work, None):
            setup.warn(
                f"Another session is open in {other.workspace} ({other.title or other.session_id}, {other.state}), "
                "so the two may edit the same files. --worktree gives a session a copy of its own."
            )

    def change(self, **fields: Any) -> None:
        """Publish these fields of `Running` now, with the session's id and title as they are."""
        session = self._agent.session
        if session.id != self._status.session_id:
            self._first_message = ""
            fields = {"last_line": "", "cost_usd": None} | fields
        if "is_watched" in fields:
            self._was_ever_watched |= fields["is_watched"]
            self._agent.features.loose_ends.is_unattended = not self._was_ever_watched
        title = session.title or self._first_message
        self._status = replace(self._status, session_id=session.id, title=title, **fields)
        if self._registration:
            with contextlib.suppress(OSError):  # On a full disk the last status stays.
                self._registration.write(self._status)

    async def close(self) -> None:
        self._agent.setup.events.observer = None
        if self._update and self._update.cancel():
            await asyncio.wait([self._update])
        if self._registration:
            is_worth_keeping = not self._status.is_watched and self._agent.is_saved and self._agent.session.started
            if is_worth_keeping:
                self._status = replace(self._status, cost_usd=await self._cost())
            self.change(state=DONE, is_watched=not is_worth_keeping)
            self._agent.features.checkpoints.neighbours.join(None)
            self._registration.close()
            self._registration = None

    def _on_event(self, event: Event) -> None:
        match event:
            case UserMessage():
                self._first_message = self._first_message or one_line(event.text, 60)
                self._at_work(f"❯ {event.text}")
            case Note() if event.owner == USER_COMMAND and "command" in event.data:
                self._at_work(f"! {event.data['command']}")
            case Reply() if event.text.strip():
                self._at_work(event.text.strip().rpartition("\n")[2])
            case Notice() if self._turn_began is None and self._agent.busy:  # A task's report may start a turn.
                self._at_work(self._status.last_line)
            case ToolStarted():
                self._at_work(f"{event.name} {event.argument}")
            case Alert():
                self._last_alert = event.text
            case Retrying():
                self._at_work(f"Retry {event.count}: {event.message}")
            case Note() if event.owner == GOAL_SUMMARY:
                self._has_goal_summary = True
                self._at_work(str(summary_in(event.data)).partition("\n")[0])
            case Question() | Form() if event.request_id in self._requests.waiting or self._status.front_end == "REPL":
                self._on_request(event)
            case RequestClosed() if not self._requests.waiting:
                self.change(state=self._state_without_requests)
            case TurnEnd():
                self._on_turn_end(event)
            case Note() if event.owner.startswith(TASK) and self._turn_began is None and not self._requests.waiting:
                self.change(state=self._state_without_requests)

    @property
    def _state_without_requests(self) -> str:
        return DONE if self._turn_began is None and not self._agent.features.tasks.live("agent") else WORKING

    def _at_work(self, line: str) -> None:
        self._status = replace(self._status, last_line=one_line(line[: 2 * _LINE_WIDTH], _LINE_WIDTH))
        if self._turn_began is None:
            self._turn_began = time.monotonic()
            self.change(state=WAITING if self._requests.waiting else WORKING)
        self._update_soon()

    def _on_request(self, request: Question | Form) -> None:
        if isinstance(request, Question):
            kind = "permission_prompt"
            line = f"Approve {request.tool}? {request.subject}"
        else:
            kind = "elicitation_dialog"
            line = request.message
        self.change(state=WAITING, last_line=one_line(line[: 2 * _LINE_WIDTH], _LINE_WIDTH))
        self._notify(kind, "needs you")

    def _on_turn_end(self, end: TurnEnd) -> None:
        seconds = 0 if self._turn_began is None else time.monotonic() - self._turn_began
        had_goal = self._has_goal_summary
        self._turn_began = None
        self._has_goal_summary = False
        line = self._status.last_line
        if end.stop == "unmet" and not had_goal:  # A Stop hook or a merge has just said why.
            line = self._last_alert[: 2 * _LINE_WIDTH]
        elif end.error or (end.stop != "done" and not had_goal):
            line = end.error.message if end.error else STOP_EXPLANATIONS.get(end.stop, end.stop)
        state = WAITING if self._requests.waiting else self._state_without_requests
        self.change(state=state, last_line=one_line(line, _LINE_WIDTH))
        self._update_soon()
        if end.stop != "interrupted" and (had_goal or seconds > LONG_TURN_SECONDS or not self.is_in_view()):
            self._notify("idle_prompt", "is done" if end.stop == "done" else "has stopped")

    def _notify(self, kind: str, what: str) -> None:
        status = self._status
        message = f"{status.title or Path(status.workspace).name or 'Enkiball'} {what}: {status.last_line}"
        self._agent.features.turn_hooks.notify(kind, "Enkiball", message)
        self.on_notice(message)

    def _update_soon(self) -> None:
        """At most once a second, since a step may take less time than writing a file."""

        async def update() -> None:
            await asyncio.sleep(_UPDATE_SECONDS)
            # The price list is slow to load, and a short headless run does without it.
            is_short_run = self._status.front_end == "headless" and time.monotonic() < self._started + LONG_TURN_SECONDS
            cost = None if is_short_run else await self._cost()
            self._update = None
            self.change(cost_usd=cost)

        if self._registration and self._update is None:
            self._update = asyncio.create_task(update())

    async def _cost(self) -> float | None:
        return (await self._agent.features.spending.session.total()).cost_usd
