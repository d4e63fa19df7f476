"""Runs the one turn."""

import asyncio
import os
import signal

from enki_tui.config.options import Options
from enki_tui.core.entries import TurnEnd
from enki_tui.core.text import one_line
from enki_tui.core.views import Said
from enki_tui.headless.keeping import Caller, wait_or_kill
from enki_tui.headless.output import print_to_stderr, print_warnings
from enki_tui.headless.prompt import whole_prompt
from enki_tui.headless.report import Report
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.signals import STOP_SIGNALS
from enki_tui.runtime.tasks import TaskActions
from enki_tui.sessions.running import COMMANDS_LEFT


def run_headless(
    options: Options, prompt: str, report: Report, *, wait_for_stdin: bool, caller: Caller | None = None
) -> int:
    """With a `caller`, background commands are left running."""
    with asyncio.Runner() as runner:
        controller = Controller(Configuration(options), runner.get_loop())
        unsubscribe = controller.subscribe(report.on_event)
        try:
            if prompt.startswith("/"):
                from enki_tui.headless.command import message_of

                message = runner.run(message_of(controller, prompt))
                if isinstance(message, Said):
                    return report.finish_without_a_turn(message.text)
                prompt = message
            goal = controller.session.goal
            otherwise = goal.as_prompt if goal else ""
            prompt = whole_prompt(prompt, wait_for_stdin=wait_for_stdin, seconds=options.timeout, otherwise=otherwise)
            signal_number = runner.run(_run_turn(controller, prompt, caller))
            kept = runner.run(_end_the_work(controller, report, keeps_commands=bool(caller and not signal_number)))
            status = report.finish(report.end or TurnEnd("interrupted"))
            if caller and kept:
                unsubscribe()
                runner.run(_stay_with(kept, controller, caller, status))
            return 128 + signal_number if signal_number else status
        finally:
            unsubscribe()  # The result stays the last line of stdout.
            runner.run(controller.close())
            print_warnings(controller.config.take_warnings())


async def _run_turn(controller: Controller, prompt: str, caller: Caller | None) -> int | None:
    """Returns the signal that interrupted it."""
    received: list[int] = []

    def interrupt(number: int) -> None:
        received.append(number)
        controller.interrupt_all()

    controller.presence.start("headless")
    controller.presence.is_in_view = lambda: False
    turn = controller.send(prompt)
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    if caller:
        caller.on_killed(lambda: interrupt(signal.SIGKILL))
    await turn.wait()
    turn.result()  # Raises a failure from outside the loop.
    return received[0] if received and turn.was_cancelled else None


async def _end_the_work(controller: Controller, report: Report, *, keeps_commands: bool) -> list[asyncio.Task[None]]:
    """Completes the report. Returns the commands that are left running."""
    session = controller.session
    tasks = TaskActions(controller)
    live = [task for task in tasks.listed("command") if task.is_live]
    named = ", ".join(f"{task.id} ({one_line(task.title, 80)})" for task in live)
    kept = tasks.leave_commands_running() if keeps_commands else []
    if kept:
        how = f"enkiball --stop {session.id}" if controller.presence.folder else f"kill {os.getpid()}"
        print_to_stderr(f"Left running: {named}. To stop that: {how}")
        report.extra["left_running"] = {"pid": os.getpid(), "commands": [task.title for task in live]}
    elif live:
        controller.config.warn(f"The run's end stops what was still running: {named}. --keep-running would leave it.")
    await session.finish_background_work()  # A title's entries must come before the result.
    if session.can_be_resumed:
        report.session_id = session.id
    if report.format != "text" and (cost := await session.cost_of_this_run()) is not None:
        report.cost_usd = round(cost, 9)
    if worktree := session.worktree:
        report.extra["worktree"] = {"branch": worktree.name, "path": str(worktree.workspace)}
    if controller.config.options.json_schema:
        report.extra["structured"] = session.structured_output
    return kept


async def _stay_with(commands: list[asyncio.Task[None]], controller: Controller, caller: Caller, status: int) -> None:
    await asyncio.wrap_future(controller.suspend())  # The session can be resumed meanwhile.
    controller.presence.change(state=COMMANDS_LEFT)
    print_warnings(controller.config.take_warnings())
    waiting = asyncio.create_task(wait_or_kill(commands))
    await asyncio.sleep(0)  # Its signal handlers must be in place before the caller can send one.
    caller.release(status)
    await waiting
