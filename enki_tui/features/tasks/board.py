"""Runs a session's tasks, keeps their output, and reports their ends through the inbox."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, TurnEnd, UserMessage
from enki_tui.core.errors import EnkiballError, ToolError, failure_of
from enki_tui.core.events import TASK, Alert, Event, ToolOutput
from enki_tui.core.feature import CallTool, Feature, RunTurn, feature_among
from enki_tui.core.inbox import Inbox
from enki_tui.core.ports import Log, User
from enki_tui.core.text import inside_notice, one_line, tail
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.tasks import outputs
from enki_tui.features.tasks.foreground import ForegroundCommand
from enki_tui.features.tasks.reports import Reports
from enki_tui.features.tasks.task import PROMPT_SECONDS, Task, Work
from enki_tui.sessions.family import children_of

_MOST_LIVE = 100
_MOST_KEPT = 50
_WILL_BE_REPORTED = " You will be told when it ends; do not poll."
_WAIT_HAS_ENDED = "The user has sent a message, so the wait has ended. It gets the text before its next change."
_FIRST_MOMENT_SECONDS = 0.5  # Most commands that fail do so at once, and most servers are up by then.


class Tasks(Feature):
    """Owns the background commands and the subagents of a session."""

    def __init__(
        self,
        *,
        keeps_commands: bool,
        user: User | None = None,
        prefix: str = "t",
        main: "Tasks | None" = None,
        is_only_turn: bool = False,
        outlive_the_run: bool = False,
    ) -> None:
        """`is_only_turn`: no later turn could hear of a command's end."""
        self._outlive_the_run = outlive_the_run
        self._is_only_turn = is_only_turn or not keeps_commands
        self.main = main  # The conversation's, at which a question on the side may look.
        self.keeps_commands = keeps_commands  # Past the end of a turn.
        self._user = user
        self.all: dict[str, Task] = {}
        self._prefix = prefix
        self._foreground: set[ForegroundCommand] = set()
        self._log: Log | None = None
        self._turn: Turn | None = None
        self.reports = Reports()
        self.reports_between_turns = False
        self._unheard: list[Event] | None = None  # A list between turns, where only the app listens.

    @property
    def keeps_agents(self) -> bool:
        """Subagents outlast a turn only where somebody can answer their questions between turns."""
        return bool(self._user and self._user.is_attached)

    @property
    def turn(self) -> Turn:
        """The running turn, or else the last, whose log and listener still serve."""
        assert self._turn
        return self._turn

    def live(self, kind: str | None = None) -> list[Task]:
        return [task for task in list(self.all.values()) if task.is_live and kind in (None, task.kind)]

    def named(self, wanted: str) -> Task:
        """By id or name. With neither, the newest."""
        for task in reversed(list(self.all.values())):
            if wanted.strip().lower() in ("", task.id, task.id.removeprefix(self._prefix), task.name.lower()):
                return task
        known = ", ".join(task.label for task in self.all.values())
        raise ToolError(f"There is no task {wanted[:80]!r}. The tasks are: {tail(known, 1_000) or 'none'}.")

    def beside(self) -> Feature:
        return Tasks(keeps_commands=False, prefix="b", main=self)

    def enter(self, log: Log) -> None:
        self._log = log
        self._turn = None
        notes = (note for owner, note in log.conversation.notes.items() if owner.startswith(TASK))
        self.all = {task.id: task for task in (Task.restored(note.data) for note in notes)}
        self.reports = Reports()
        self._unheard = None
        for task in self.live():
            task.state = "stopped"
            task.summary = "Enkiball ended meanwhile"
            task.seconds = None
            text = f"{task.heading} It is not running any more."
            if task.terms.get("worktree"):
                text += " Its work is still in its worktree: resume it to get that."
            self.reports.add(task.id, Notice(inside_notice(text)))

    async def leave(self) -> None:
        await self.stop(self.live())
        self.reports.put_by()

    def leave_commands_running(self) -> list[Task]:
        """Give up the live commands. They go on, but nothing more of them is recorded."""
        left = self.live("command")
        for task in left:
            task.is_given_up = True
            record = self.all[task.id] = Task.restored(task.stored | {"state": "done", "seconds": None})
            record.summary = "left running when that run ended; its output can no longer be read"
            self.reports.add(task.id, Notice(inside_notice(record.heading)))
            self._note(record)
        return left

    async def stop(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            task.cancel()
        for task in tasks:
            await task.wait()

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._turn = turn
        unheard = self._unheard
        self._unheard = None
        for event in unheard or ():
            turn.listener(event)
        self.reports.hand_to(turn)
        for task in filter(None, map(self.all.get, self.reports.waiting)):
            self._note(task, again=True)
        try:
            await proceed()
            while not self.keeps_agents and (waited := [task.running for task in self.live("agent") if task.running]):
                await asyncio.wait(waited, return_when=asyncio.FIRST_COMPLETED)
                if turn.inbox:
                    await proceed()
        except asyncio.CancelledError:
            await self.stop(self.live("agent"))
            raise
        finally:
            kept = {"agent": self.keeps_agents, "command": self.keeps_commands}
            if ending := [task for task in self.live() if not kept[task.kind]]:
                await self.stop(ending)

    def observe(self, event: Event) -> None:
        self.reports.observe(event)
        if isinstance(event, UserMessage):
            for task in self.live("agent"):
                if task.steered_by is not None:
                    task.said_to_parent.append(event.text)
        if isinstance(event, TurnEnd):
            for task in self.live("agent"):
                task.steered_by = None
            for task in self.live("command"):
                task.outlasted_turn = event.id
            if not (self.keeps_agents or self.reports_between_turns):
                self._unheard = []

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if not context.effects.background:
            if context.effects.command is None or context.effects.is_typed or not self.keeps_agents:
                return await proceed(context)
            return await self._run_in_foreground(context, proceed)

        def on_event(event: Event) -> None:
            if isinstance(event, ToolOutput):
                task.add_output(event.text)
            else:
                self._publish(event)

        async def work(task: Task) -> Outcome:
            task.state = "running"
            return await proceed(replace(context, turn=replace(context.turn, listener=on_event)))

        task = self.new("command", context.call.main_argument)
        task.call = context
        self.start(task, work)
        try:
            if task.has_terminal:
                await task.wait_for_prompt(PROMPT_SECONDS, or_silence=True)
            else:
                await task.wait(_FIRST_MOMENT_SECONDS)
        finally:
            self.send_to_background(task)
        if not task.is_live:
            outcome = outputs.as_result(task, self.turn.log.blobs)
            if context.effects.terminal:
                return outcome
            return replace(outcome, text=f"{outcome.text}\n[Task {task.id} has ended already.]")
        so_far = tail(task.unread, outputs.COMMAND_REPORT_BYTES)
        if so_far and (task.has_terminal or so_far == task.unread):
            so_far = outputs.take_unread(task)
        so_far = f" Its output so far:\n{so_far}" if so_far else ""
        lifetime = ""
        if self._outlive_the_run:
            lifetime = " It stays running after your final reply, but you will not hear of its end."
        elif self._is_only_turn:
            lifetime = (
                " Your final reply ends this run, so if you need its result, call task output with wait_sec first."
            )
        if task.has_terminal:
            how = f'task(action="send", id="{task.id}", message) types into it: \\n is Enter, and \\u0003 Ctrl+C.'
            text = f"Task {task.id} runs in a terminal. {how}{lifetime}{so_far}"
            return Outcome(text, display={"summary": f"{task.id} in a terminal", "task": task.id, "shows_output": True})
        return self.started(task, (lifetime or _WILL_BE_REPORTED) + so_far)

    async def _run_in_foreground(self, context: CallContext, proceed: CallTool) -> Outcome:
        """Until the command ends, or the user sends it to the background."""
        command = ForegroundCommand(context, proceed)
        self._foreground.add(command)
        try:
            if outcome := await command.outcome():
                return outcome
        finally:
            self._foreground.discard(command)
        task = self.new("command", context.call.main_argument)
        task.call = context
        self.start(task, partial(command.go_on_as, publish=self._publish))
        self.send_to_background(task)
        so_far = f" Its output so far ends with:\n{context.trace.output}" if context.trace.output else ""
        return self.started(task, f" The user sent it there; no port of it is forwarded.{_WILL_BE_REPORTED}{so_far}")

    def release_foreground(self) -> bool:
        """Send the running commands to the background, and return whether there were any."""
        has_room = len(self.live()) + len(self._foreground) < _MOST_LIVE
        for command in self._foreground if has_room else ():
            command.release()
        return has_room and bool(self._foreground)

    def started(self, task: Task, more: str = _WILL_BE_REPORTED) -> Outcome:
        text = f"Task {task.label} runs in the background.{more}"
        return Outcome(text, display={"summary": f"{task.id} in the background", "task": task.id})

    def new(self, kind: Literal["command", "agent"], title: str, name: str = "", **terms: Any) -> Task:
        if len(self.live()) >= _MOST_LIVE:
            raise ToolError(f"{_MOST_LIVE} tasks are running already. Wait for some, or stop them.")
        # A subagent's log outlasts its note, which a compaction or a revert may drop.
        taken = [*self.all, *(path.stem for path in children_of(self.turn.log.path))]
        numbers = (int(rest) for old in taken if (rest := old.removeprefix(self._prefix)).isdecimal())
        task = Task(f"{self._prefix}{max(numbers, default=0) + 1}", kind, one_line(title, 200), name, terms)
        self.all[task.id] = task
        return task

    def start(self, task: Task, work: Work) -> None:
        self.reports.withdraw(task.id)
        task.state = "queued"
        task.summary = ""
        task.output = ""
        task.unread = ""
        task.unread_dropped = 0
        task.was_read = False
        task.outcome = None
        task.began = time.monotonic()
        task.background = False
        task.steered_by = None
        task.said_to_parent.clear()
        task.running = asyncio.create_task(self._run(task, work))
        self._note(task)

    def send_to_background(self, task: Task) -> None:
        task.background = task.is_live

    async def finish(self, task: Task, steered_by: Inbox | None = None) -> Outcome:
        """Wait for it in the foreground. A user's message in `steered_by` reaches it too, and ends the wait."""
        task.steered_by = steered_by
        try:
            await (task.wait() if steered_by is None else task.wait_unless_steered(steered_by))
        except asyncio.CancelledError:
            if task.terms.get("worktree"):  # Only its report says where its work is kept.
                self.send_to_background(task)
            await task.stop()
            raise
        if task.is_live and steered_by:
            self.send_to_background(task)
            return self.started(task, f" {_WAIT_HAS_ENDED}{_WILL_BE_REPORTED}")
        await task.stop()
        return outputs.as_result(task, self.turn.log.blobs)

    async def _run(self, task: Task, work: Work) -> None:
        try:
            outcome = await work(task)
        except asyncio.CancelledError:
            outcome = Outcome(f"{task.output}\n[Stopped.]".lstrip(), "interrupted")
        except Exception as error:
            outcome = Outcome(str(error) if isinstance(error, ToolError) else failure_of(error).message, "failed")
        if task.is_given_up:
            return
        await outputs.keep(task, outcome, self.turn.log.blobs)
        task.state = "done" if outcome.status == "ok" else "stopped" if outcome.status == "interrupted" else "failed"
        task.summary = str(outcome.display.get("summary", ""))
        task.seconds = round(time.monotonic() - task.began, 1)
        task.output = ""
        task.call = None
        if not task.was_read:  # The model then gets the stored output.
            task.unread = ""
        if task.background:
            self.reports.add(task.id, outputs.as_report(task, outcome.text, self.turn.model.window))
        self._note(task)

    def _publish(self, event: Event) -> None:
        (self.turn.listener if self._unheard is None else self._unheard.append)(event)

    def _note(self, task: Task, *, again: bool = False) -> None:
        last = self.turn.log.conversation.notes.get(TASK + task.id)
        if not (again and last and last.data == task.stored):
            try:
                self._publish(self.turn.log.append(Note(TASK + task.id, task.stored)))
            except EnkiballError as error:
                self._publish(Alert(f"Task {task.id} is {task.state}, but that is not recorded: {error}"))

    async def with_news(self, task: Task, budget: int, remark: str = "") -> Outcome:
        """A result with how the task stands, and the output that the model has not been shown."""
        if not task.is_live:
            self.reports.withdraw(task.id)
        line = task.line
        news = await outputs.news_of(task, self.turn.log.blobs, outputs.room_within(budget, line))
        return Outcome(f"{line}\n{news or '[No output.]'}{remark}", display=task.display)

    def output_of(self, task: Task, room: int) -> str:
        """The end of it. Blocking."""
        return outputs.end_of(task, (self._log or self.turn.log).blobs, room)

    def _worth_keeping(self) -> list[Task]:
        first = len(self.all) - _MOST_KEPT
        return [task for place, task in enumerate(self.all.values()) if task.is_live or place >= first]

    async def survivors(self, conversation: Conversation) -> Sequence[Note]:
        return [Note(TASK + task.id, task.stored) for task in self._worth_keeping()]

    async def reminders(self, conversation: Conversation) -> Sequence[str]:
        tasks = sorted(self._worth_keeping(), key=lambda task: task.is_live)
        lines = [f"- {task.label}, {task.state}: {one_line(task.title, 100)}" for task in tasks]
        return ["\n".join(["Your tasks:", *lines])] if lines else []


def tasks_of(turn: Turn) -> Tasks:
    return feature_among(turn.features, Tasks)
