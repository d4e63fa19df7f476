"""Runs a subagent in a log of its own, and tells its parent how that goes."""

import contextlib
from dataclasses import dataclass, field
from functools import partial
from importlib import resources
from pathlib import Path
from typing import cast

from enki_tui.agent.agent import Agent
from enki_tui.agent.inheritance import Inheritance
from enki_tui.agent.own_commands import run_check
from enki_tui.core.entries import (
    History,
    Notice,
    Prefix,
    Reply,
    SideRequest,
    ToolResult,
    TurnEnd,
    Usage,
    UserMessage,
)
from enki_tui.core.errors import Halt, Stop
from enki_tui.core.events import Alert, Event, SubagentThought, ToolStarted
from enki_tui.core.final_text import FinalText
from enki_tui.core.loop import run_turn
from enki_tui.core.text import counted, inside_notice, one_line
from enki_tui.core.tool import Outcome, specs_for
from enki_tui.core.turn import Turn
from enki_tui.features.tasks import Assignment, Task
from enki_tui.features.tasks.worktree import Worktree
from enki_tui.sessions.family import child_log
from enki_tui.sessions.session import Session

_STOPS = {"max_steps": "it reached its step limit", "timeout": "it reached its time limit", "loop": "it kept repeating"}


async def run_child(agent: Agent, assignment: Assignment, task: Task) -> Outcome:
    child = Child(agent, assignment, task, Inheritance(agent, assignment, task))
    async with agent.features.flow.agents.held():
        task.state = "running"
        if not assignment.worktree:
            return await child.run(agent.permissions.paths.workspace)
        worktree = agent.features.worktrees.of(task.id)
        return await worktree.lend(task, partial(child.run, worktree=worktree), child.warn)


@dataclass
class Child:
    """One run of a subagent."""

    agent: Agent
    assignment: Assignment
    task: Task
    inherited: Inheritance
    _final: FinalText = field(default_factory=FinalText)
    _usage: Usage = field(default_factory=Usage)
    _steps: int = 0
    _calls: int = 0

    @property
    def _parent(self) -> Turn:
        return self.agent.features.tasks.turn

    async def run(self, workspace: Path, worktree: Worktree | None = None) -> Outcome:
        sandbox = self.inherited.sandbox(workspace, worktree.python_path if worktree else ())
        model = self.inherited.model()
        tools = self.inherited.tools(sandbox)
        features = list(self.inherited.features(sandbox))
        with contextlib.closing(self._session(workspace)) as session, self.agent.features.plugins.running_in(sandbox):
            turn = Turn(session, model, tools, features, self.task.inbox, self._on_event, name=self.task.label)
            self._open(turn)
            run_setup = partial(run_check, self.agent, turn, label="set-up", sandbox=sandbox)
            if worktree and (remarks := await worktree.furnish(run_setup)):
                turn.inbox.put(Notice(inside_notice(remarks)))
            self.task.streaming = turn.unrecorded
            try:
                end = await run_turn(turn)
                while end.stop == "done" and turn.inbox.from_user():  # A message came in as it was ending.
                    end = await run_turn(turn)
            finally:
                self.task.streaming = tuple
        return self._outcome(end)

    def _session(self, workspace: Path) -> Session:
        path = child_log(self.agent.session.path, self.task.id)
        if path.exists():
            return Session.resume(path, workspace)
        # A fork's ids go on from its parent's, which its inherited messages refer to.
        after = self.agent.session.last_id if self.assignment.fork else 0
        return Session(path, workspace, after, {"parent_session": self.agent.session.id, "fork": self.assignment.fork})

    def _open(self, turn: Turn) -> None:
        assignment = self.assignment
        conversation = turn.log.conversation
        general_prompt = resources.files(__package__).joinpath("subagent_prompt.md").read_text("utf-8").strip()
        briefing = f"{general_prompt}\n\n{assignment.role.prompt}"
        waiting = turn.inbox.take_back()
        if assignment.inherited:
            turn.record(History(tuple(assignment.inherited), "fork"), 0)
            turn.inbox.put(
                Notice(f"You are a fork of the agent above. Do only what the next message says.\n{briefing}")
            )
        if not assignment.fork:
            specs = specs_for(turn.model.name, turn.tools)
            old = conversation.prefix
            if old is None or old.tools != specs:
                system = old.system if old else f"{self._parent_prefix.system}\n\n{briefing}"
                turn.record(Prefix(system, specs, turn.model.name, "tools" if old else "start"))
        for message in (UserMessage(assignment.prompt), *waiting):
            turn.inbox.put(message)

    @property
    def _parent_prefix(self) -> Prefix:
        return self.agent.session.conversation.prefix or self.agent.new_prefix() or Prefix("", (), "", "")

    def warn(self, text: str) -> None:
        self._parent.emit(Alert(f"{self.task.label}: {text}"))

    def _on_event(self, event: Event) -> None:
        task = self.task
        if isinstance(event, Reply | SideRequest):
            self._usage += event.usage or Usage()
            self._parent.record(SideRequest("agent", event.model, event.usage))
        match event:
            case Reply():
                self._steps += 1
                self._final.add(event)
                if text := event.text.strip():
                    task.add_output(f"{text}\n")
                if event.thinking:
                    self._parent.emit(SubagentThought(task.id, event.thinking))
            case ToolStarted():
                self._calls += 1
                task.summary = f"{one_line(event.name, 64)} {one_line(event.argument, 120)}".rstrip()
                task.add_output(f"· {task.summary}\n")
                self.assignment.progress(f"{task.name}: {task.summary}\n")
            case ToolResult(status="denied") if self.agent.setup.options.headless:
                self._parent.emit(Alert(f"{task.label} was refused {event.name}: {event.display.get('reason', '')}"))
            case Alert():
                self.warn(event.text)
        for watcher in task.watchers:
            watcher(event)

    def _outcome(self, end: TurnEnd) -> Outcome:
        task = self.task
        tokens = self._usage.input_tokens + self._usage.output_tokens
        task.report = self._final.text.strip()
        task.halt = None if end.stop == "done" else Halt(cast(Stop, end.stop), end.error)
        failure = ""
        if end.stop != "done":
            failure = end.error.message if end.error else _STOPS.get(end.stop, end.stop)
        effort = f"{counted(self._steps, 'step')}, {counted(self._calls, 'call')}, {counted(tokens, 'token')}"
        ending = f"did not finish: {failure.rstrip('.')}" if failure else "is done"
        footer = f"[Task {task.label} {ending}. {effort}, {task.elapsed:.0f} s. recall searches its log.]"
        # This ends the parent's turn too, or a headless run could succeed although no command ran.
        halt = task.halt if end.error and end.error.kind == "sandbox" else None
        display = {"summary": one_line(failure, 100) or effort, "task": task.id}
        return Outcome(f"{task.report}\n{footer}".lstrip(), "failed" if failure else "ok", display, halt=halt)
