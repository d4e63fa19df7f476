"""The `agent` and `task` tools."""

import asyncio
from typing import Literal

from pydantic import ConfigDict, Field

from enki_tui.config.tool_names import TASK_ACTIONS
from enki_tui.core.entries import UserMessage
from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, well_formed
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.features.tasks.board import Tasks, tasks_of
from enki_tui.features.tasks.delegation import Assignment, Delegation
from enki_tui.features.tasks.outputs import room_within
from enki_tui.features.tasks.replicas import MOST_REPLICAS, replicate
from enki_tui.features.tasks.task import Task
from enki_tui.features.tasks.typing import send_keys
from enki_tui.tools.typed import Arguments, TypedTool

_READ_ONLY_ACTIONS = ("list", "get", "output")


class AgentArguments(Arguments):
    prompt: str = Field(min_length=1)
    name: str = ""
    role: str = ""
    mode: Literal["sync", "background", "fork"] = "sync"
    worktree: bool = False
    replicas: int = Field(1, ge=1, le=MOST_REPLICAS)


class AgentTool(TypedTool[AgentArguments]):
    """Starts a subagent, or several replicas."""

    name = "agent"
    description = (
        "Have a subagent do a large, separate piece of work and report. It sees only prompt, or with fork this "
        "conversation too. Calls in one step run side by side. worktree: it works on a copy and reports the diff. "
        "replicas: so many read-only runs, compared."
    )
    arguments = AgentArguments

    def __init__(self, delegation: Delegation) -> None:
        self._delegation = delegation

    def effects(self, args: AgentArguments) -> Effects:
        return Effects(waits=True, names=(self._delegation.role(args.role).name,))  # The gate judges each of its calls.

    async def run(self, args: AgentArguments, context: CallContext) -> Outcome:
        delegation = self._delegation
        tasks = tasks_of(context.turn)
        in_background = args.mode == "background"
        progress = (lambda text: None) if in_background else context.progress
        role = delegation.role(args.role)
        assignment = Assignment(args.prompt, role, args.name, args.mode == "fork", args.worktree, progress=progress)
        if args.replicas > 1:
            if in_background or args.worktree:
                raise ToolError("Replicas are read-only and run in the foreground: leave out worktree and background.")
            return (await replicate(delegation, context.turn, assignment, args.replicas)).outcome
        task = delegation.start(context.turn, assignment)
        if not in_background:
            return await tasks.finish(task, steered_by=context.turn.inbox)
        tasks.send_to_background(task)
        return tasks.started(task)


class TaskArguments(Arguments):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    action: Literal["list", "get", "output", "stop", "resume", "send", "merge"]
    id: str = ""
    message: str = ""
    wait_sec: float = Field(0, ge=0, le=3_600)


class TaskTool(TypedTool[TaskArguments]):
    """Lists, inspects, stops and resumes tasks, sends messages to subagents, and types into commands."""

    name = "task"
    description = "Manage tasks. output gives what is new. send gives message to a subagent, or types it."
    arguments = TaskArguments

    def __init__(self, delegation: Delegation) -> None:
        self._delegation = delegation

    def effects(self, args: TaskArguments) -> Effects:
        if args.action == "merge":
            return Effects("workspace", writes=self._delegation.merge_of(args.id).files)
        other_names = TASK_ACTIONS.get(args.action, ())
        return Effects(waits=args.wait_sec > 0, parallel=args.action in _READ_ONLY_ACTIONS, also_called=other_names)

    async def run(self, args: TaskArguments, context: CallContext) -> Outcome:
        own = tasks_of(context.turn)
        if args.action == "merge":
            if self._delegation not in context.turn.features:
                raise ToolError("Only the main conversation can merge a subagent's work.")
            return await self._delegation.merge_of(args.id).run()
        tasks = own
        if own.main and not own.all and args.action in _READ_ONLY_ACTIONS:
            tasks = own.main
        if args.action == "list":
            lines = [task.line for task in tasks.all.values()]
            return Outcome("\n".join(lines) or "There are no tasks.", display={"summary": counted(len(lines), "task")})
        task = tasks.named(args.id)
        if args.action == "send" and task.kind == "command":
            return await send_keys(tasks, task, args.message, args.wait_sec, context)
        if args.action in ("send", "resume"):
            self._send_message(task, args, tasks, context)
        elif args.action == "stop":
            await task.stop()
        if tasks is own and args.wait_sec:
            task.steered_by = context.turn.inbox
        if task.has_terminal:
            await task.wait_for_prompt(args.wait_sec, or_silence=False, inbox=context.turn.inbox)
        else:
            await task.wait_unless_steered(context.turn.inbox, args.wait_sec)
        if args.action == "get" or (args.action != "output" and task.is_live):
            return Outcome(task.line, display=task.display)
        if tasks is own:
            return await tasks.with_news(task, context.budget)
        # What a question on the side reads is still new to the main conversation.
        if not task.is_live:
            own.reports.withdraw(task.id)
        output = await asyncio.to_thread(tasks.output_of, task, room_within(context.budget, task.line))
        return Outcome(f"{task.line}\n{output or '[No output yet.]'}", display=task.display)

    def _send_message(self, task: Task, args: TaskArguments, tasks: Tasks, context: CallContext) -> None:
        if task.kind != "agent":
            raise ToolError(f"{task.id} is a command. Use run_command to start it again.")
        if args.action == "send" and not args.message.strip():
            raise ToolError("Give the message to send.")
        message = args.message.strip() or "Go on where you stopped."
        if task.is_live:
            task.inbox.put(UserMessage(well_formed(message)))
        else:
            self._delegation.resume(context.turn, task, message)
            tasks.send_to_background(task)
