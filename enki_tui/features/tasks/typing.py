"""Types the model's text into a task's terminal. Rules, hooks and the gate see that as a call of run_command."""

import re
from dataclasses import replace
from typing import Any

from pydantic import ConfigDict

from enki_tui.core.errors import ToolError
from enki_tui.core.tool import CallContext, Effects, FollowUp, Keyboard, Outcome
from enki_tui.features.tasks.board import Tasks
from enki_tui.features.tasks.task import PROMPT_SECONDS, Task
from enki_tui.tools.keyboard import CTRL_C
from enki_tui.tools.typed import Arguments, TypedTool

# How models write a control key when they cannot get the character into JSON.
_CONTROL_KEY = re.compile(r"(?:\^|ctrl[+-]|c-)([cdz])\n?|\\(?:x|u00)(03|04|1a)\n?", re.IGNORECASE)


async def send_keys(tasks: Tasks, task: Task, message: str, wait_sec: float, context: CallContext) -> Outcome:
    keyboard = task.call.trace.keyboard if task.call and task.is_live else None
    if keyboard is None:
        state = "has no terminal" if task.is_live else "has ended"
        raise ToolError(f"Nothing was typed: {task.id} {state}. Start it again with run_command and tty=true.")
    if not message:
        raise ToolError("Give the message to type. \\n is Enter.")
    typist = _Typist(tasks, task, keyboard, _keys_meant(message), wait_sec)
    if typist.keys == CTRL_C:  # Like stopping the task, this needs no approval.
        return await typist.type(CTRL_C, context)
    effects = keyboard.effects_of(typist.text)
    arguments: dict[str, Any] = {"command": typist.text, "task": task.id}
    if effects.on_host:
        arguments["privilleged"] = True
    if effects.needs:
        arguments["needs"] = sorted(effects.needs)
    return Outcome(f"What is typed into {task.id} counts as a command.", follow_up=FollowUp(arguments, tool=typist))


def _keys_meant(message: str) -> str:
    if control := _CONTROL_KEY.fullmatch(message):
        return chr(ord(control[1].upper()) - ord("@") if control[1] else int(control[2], 16))
    return message.removesuffix("\\n") + "\n" if message.endswith("\\n") and "\n" not in message else message


class TypedText(Arguments):
    model_config = ConfigDict(extra="ignore")  # The other arguments only inform hooks: the task's access is fixed.

    command: str


class _Typist(TypedTool[TypedText]):
    name = "run_command"
    description = ""
    arguments = TypedText

    def __init__(self, tasks: Tasks, task: Task, keyboard: Keyboard, keys: str, wait_sec: float) -> None:
        self._tasks = tasks
        self._task = task
        self._keyboard = keyboard
        self._wait_sec = wait_sec
        self.keys = keys
        # A line is judged whole, or a denied command could be typed in two halves.
        self._earlier = keyboard.unfinished_line
        self.text = keyboard.lines_with(keys).removesuffix("\n")

    def effects(self, args: TypedText) -> Effects:
        return self._keyboard.effects_of(args.command)

    async def run(self, args: TypedText, context: CallContext) -> Outcome:
        if args.command == self.text:
            return await self.type(self.keys, context)
        if not args.command.startswith(self._earlier):
            raise ToolError("Nothing was typed: a hook changed a line whose start is typed already. Send Ctrl+C.")
        enter = "\n" if self.keys.endswith(("\r", "\n")) else ""
        return await self.type(args.command.removeprefix(self._earlier) + enter, context)

    async def type(self, keys: str, context: CallContext) -> Outcome:
        task = self._task
        await self._keyboard.type(keys)
        is_unfinished = keys.isprintable()
        await task.wait_for_prompt(self._wait_sec or PROMPT_SECONDS, or_silence=is_unfinished or not self._wait_sec)
        remark = "\n[No Enter was typed. If it waits for one, send \\n.]" if is_unfinished and task.is_live else ""
        outcome = await self._tasks.with_news(task, context.budget, remark)
        return replace(outcome, display=outcome.display | {"shows_output": True})
