"""Commands for an investigation: the method's steps, its evidence, and its turns as experiments."""

import asyncio
import os
import re
from functools import partial
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.commands.metrics import duration
from enki_tui.commands.registry import Command, number, prompt_command
from enki_tui.core.entries import Reply, ToolCall, ToolResult, TurnEnd
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, one_line, plain, without_middle
from enki_tui.core.timeline import local_time
from enki_tui.core.views import Listing, Said, Send, View
from enki_tui.features.method import check_report_path, switch
from enki_tui.sandbox.policy import real, within
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import Step, call_of, evidence, experiments_of, seconds_between, text_of

_SHOWN_BYTES = 100_000
_REPORT = (
    "Write the report for someone who was not here, as your reply, in Markdown. Start with a title (# …) that states "
    "the conclusion. Then: what happened and why, a timeline of the events with their times, what was ruled out, "
    "confidence with its reason, limitations, and what to do next. Put the evidence's id after each claim, and quote "
    "the values that matter. Each cited result is attached for you."
)
_PATH_FIRST = re.compile(
    r"""(?i)(["']?)(?P<path>(?<=["']).+?|\S+?)(?:(?<=\.md)|(?<=\.markdown)|(?<=\.html)|(?<=\.htm)|(?<=/))\1(?:\s+|$)"""
)
_STEPS = {
    "hypothesis": (
        "List the hypotheses",
        "List the hypotheses that fit what is known, likeliest first, each with the observation that would refute it. "
        "Make no call yet.",
    ),
    "observe": (
        "Gather evidence, changing nothing",
        "Make the observations that best tell the open hypotheses apart, and change nothing. Say what each showed.",
    ),
    "document": (
        "Write down what is known so far",
        "Write down the investigation so far, in the order of events: each observation with its id, what it rules in "
        "or out, and what is still open.",
    ),
    "verify": (
        "Try to refute the conclusion",
        "Try to refute your conclusion with a new observation that does not depend on the earlier ones, and change "
        "nothing. Say whether it held.",
    ),
    "limitations": (
        "Say what the evidence cannot show",
        "Say what the evidence does not show: what you could not see, what may be stale, what you only assumed, and "
        "what would change your conclusion.",
    ),
}


def _switch(agent: Agent, *, on: bool) -> None:
    if agent.features.method.is_on(agent.session.conversation) != on:
        switch(agent.as_turn(), on=on)


async def _method(agent: Agent, given: list[str]) -> View:
    word = "".join(given).lower()
    _switch(agent, on=word != "off")
    if word not in ("", "on", "off"):
        return Send(given[0])
    on = "The method is on for this session: hypothesis, observation, cited evidence, conclusion. /method off ends it."
    return Said("The method is off." if word == "off" else on)


async def _step(prompt: str, agent: Agent, given: list[str]) -> View:
    _switch(agent, on=True)
    return Send("\n\n".join([prompt, *given]))


async def _report(agent: Agent, given: list[str]) -> View:
    text = "".join(given).strip()
    found = _PATH_FIRST.match(text)
    if not found and re.fullmatch(r"\S*[./]\w\S*", text):
        raise ConfigError("A report's file must end in .md or .html.")
    path = _report_path(agent, found["path"] if found else f"{agent.setup.app_paths.exports}/")
    check_report_path(path, agent.session.id)
    prompt = "\n\n".join(filter(None, [_REPORT, text[found.end() :] if found else text]))
    agent.features.method.wanted_reports[prompt] = path
    _switch(agent, on=True)
    return Send(prompt)


def _report_path(agent: Agent, name: str) -> Path:
    workspace = agent.permissions.paths.workspace
    path = Path(os.path.normpath(workspace / os.path.expanduser(name)))
    if name.endswith("/"):
        path /= f"{agent.session.id}-report.html"
    if within(path, workspace) and real(path) != path:  # A command may have made the link.
        raise ConfigError(f"{path} leads to {real(path)}. Name that, if you mean it.")
    return real(path)


async def cited(record: Record, given: str) -> tuple[ToolCall, ToolResult, str]:
    wanted = number([given.strip("[] ").upper().removeprefix("E")], "/evidence ID")
    return await asyncio.to_thread(_looked_up, record, wanted)


def _looked_up(record: Record, wanted: int) -> tuple[ToolCall, ToolResult, str]:
    if not (result := evidence(record, wanted)):
        raise ConfigError(f"No stored result has the id [E{wanted}].")
    return call_of(record, result), result, without_middle(text_of(record, result), _SHOWN_BYTES)


async def _evidence(agent: Agent, given: list[str]) -> View:
    call, result, text = await cited(agent.record, "".join(given))
    return Said(plain(f"[E{result.id}] {call.name} {call.arguments}, {local_time(result.time)}\n{text}"))


async def experiment(record: Record, given: list[str]) -> tuple[int, list[Step]]:
    """A turn's number and its steps. By default the last turn's."""
    turns = await asyncio.to_thread(experiments_of, record)
    place = number(given, "/experiments [play] N", max(len(turns), 1))
    if place > len(turns):
        raise ConfigError(f"There is no turn {place}; this session has {len(turns)}.")
    return place, turns[place - 1]


async def _experiments(agent: Agent, arguments: list[str]) -> View:
    plays = [word.lower() for word in arguments[:1]] == ["play"]
    if arguments:
        place, steps = await experiment(agent.record, arguments[1:] if plays else arguments)
        return Listing(f"Turn {place}", tuple(row for step in steps for row in _timeline(step, with_results=plays)))
    turns = await asyncio.to_thread(experiments_of, agent.record)
    rows = tuple(
        (f"{place}  {local_time(steps[0].opening.time)}", _gist(steps)) for place, steps in enumerate(turns, 1)
    )
    title = "Turns. /experiments N gives one's timeline, and /experiments play N its steps."
    return Listing(title, rows) if rows else Said("There is no turn yet.")


def _gist(steps: list[Step]) -> str:
    ends = [entry for step in steps for entry in step.rest if isinstance(entry, TurnEnd)]
    ending = (
        f"{ends[-1].stop}, {duration(seconds_between(steps[0].opening.time, ends[-1].time))}" if ends else "running"
    )
    names = [call.name for step in steps for call, _ in step.calls]
    path = f": {one_line(' → '.join(names), 200)}" if names else ""
    return f"{one_line(steps[0].opening.text, 80)}\n{ending}, {counted(len(names), 'call')}{path}"


def _timeline(step: Step, *, with_results: bool) -> list[tuple[str, str]]:
    def shown(text: str) -> str:
        return without_middle(plain(text).strip(), 4_000) if with_results else one_line(text, 160)

    who = "model" if isinstance(step.opening, Reply) else "you"
    lines = [f"{who}: {shown(step.opening.text)}"] if step.opening.text.strip() else []
    for call, result in step.calls:
        outcome = ", ".join(filter(None, (result.status, str(result.display.get("summary", "")))))
        line = f"[E{result.id}] {one_line(f'{call.name} {call.main_argument}', 100)} → {one_line(outcome, 80)}"
        lines.append(f"{line}\n{shown(result.text)}" if with_results else line)
    return [(f"+{step.seconds:.1f} s" if place == 0 else "", line) for place, line in enumerate(lines)]


METHOD_COMMANDS = (
    prompt_command("method", "[off|QUESTION]", "Investigate by hypothesis and cited evidence", _method),
    *(prompt_command(name, "[TEXT]", about, partial(_step, prompt)) for name, (about, prompt) in _STEPS.items()),
    prompt_command("report", "[PATH] [TEXT]", "Write a report with its evidence, as Markdown or HTML", _report),
    Command("evidence", "ID", "Show the result that a citation names", _evidence, free_text=True),
    Command("experiments", "[play] [N]", "List the turns, or show or play one's timeline", _experiments),
)
