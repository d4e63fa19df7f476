"""Runs the one turn."""

import asyncio
import signal

from enki_tui.config.options import Options
from enki_tui.core.entries import TurnEnd
from enki_tui.headless.output import print_warnings
from enki_tui.headless.prompt import whole_prompt
from enki_tui.headless.report import Report
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.signals import STOP_SIGNALS


def run_headless(options: Options, prompt: str, report: Report, *, wait_for_stdin: bool) -> int:
    with asyncio.Runner() as runner:
        controller = Controller(Configuration(options), runner.get_loop())
        unsubscribe = controller.subscribe(report.on_event)
        try:
            if prompt.startswith("/"):
                from enki_tui.headless.command import message_of

                prompt = runner.run(message_of(controller, prompt))
            prompt = whole_prompt(prompt, wait_for_stdin=wait_for_stdin, seconds=options.timeout)
            end, signal_number = runner.run(_run_turn(controller, prompt, report))
            status = report.finish(end)
            return 128 + signal_number if signal_number else status
        finally:
            unsubscribe()  # The result stays the last line of stdout.
            runner.run(controller.close())
            print_warnings(controller.config.take_warnings())


async def _run_turn(controller: Controller, prompt: str, report: Report) -> tuple[TurnEnd, int | None]:
    """Returns its end, and the signal that interrupted it."""
    received: list[int] = []

    def interrupt(number: int) -> None:
        received.append(number)
        controller.interrupt_all()

    turn = controller.send(prompt)
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    await turn.wait()
    turn.result()  # Raises a failure from outside the loop.

    session = controller.session
    await session.finish_background_work()  # A title's entries must come before the result.
    if session.can_be_resumed:
        report.session_id = session.id
    if report.format != "text" and (cost := await session.cost_of_this_run()) is not None:
        report.cost_usd = round(cost, 9)
    if controller.config.options.json_schema:
        report.extra["structured"] = session.structured_output
    return report.end or TurnEnd("interrupted"), received[0] if received and turn.was_cancelled else None
