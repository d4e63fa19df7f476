"""Runs the one turn."""

import asyncio
import contextlib
import signal

from enki_tui.agent.agent import Agent
from enki_tui.agent.build import build_agent
from enki_tui.agent.options import Options
from enki_tui.agent.setup import Setup
from enki_tui.core.entries import TurnEnd
from enki_tui.core.events import Alert
from enki_tui.core.signals import STOP_SIGNALS
from enki_tui.headless.output import print_warnings
from enki_tui.headless.prompt import whole_prompt
from enki_tui.headless.report import Report


def run_headless(options: Options, prompt: str, report: Report, *, wait_for_stdin: bool) -> int:
    agent = build_agent(Setup.load(options))
    with agent.resources:
        if prompt.startswith("/"):
            from enki_tui.headless.command import message_of

            prompt = message_of(agent, prompt)
        _pass_on_warnings(agent, report)
        prompt = whole_prompt(prompt, wait_for_stdin=wait_for_stdin, seconds=options.timeout)
        agent.send(prompt)
        return asyncio.run(_run(agent, report))


def _pass_on_warnings(agent: Agent, report: Report) -> None:
    while agent.setup.warnings:
        report.hear(Alert(agent.setup.warnings.pop(0)))


async def _run(agent: Agent, report: Report) -> int:
    turn = asyncio.create_task(agent.run(report.hear))
    received: list[int] = []

    def interrupt(number: int) -> None:
        received.append(number)
        turn.cancel()

    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
    with contextlib.suppress(asyncio.CancelledError):
        await turn
    await agent.leave_session()  # A title's entries must come before the result.
    _pass_on_warnings(agent, report)
    if agent.setup.options.save_session and agent.session.started:
        report.session_id = agent.session.id
    if report.format != "text" and (spent := await agent.spending.this_run.total()).requests:
        report.cost_usd = None if spent.cost_usd is None else round(spent.cost_usd, 9)
    if agent.setup.options.json_schema:
        from enki_tui.features.structured_output import StructuredOutput

        report.extra["structured"] = agent.feature(StructuredOutput).value
    status = report.finish(report.end or TurnEnd("interrupted"))
    await agent.close()
    print_warnings(agent.setup.warnings)  # The result stays the last line of stdout.
    return 128 + received[0] if received and turn.cancelled() else status
