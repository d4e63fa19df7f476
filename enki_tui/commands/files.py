"""The commands that are Markdown files: ours, and those that were written for Claude Code."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, Run, prompt_command
from enki_tui.config.front_matter import UNRUN_HOOKS, FrontMatter
from enki_tui.config.templates import Template, words_of
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line
from enki_tui.core.views import Said, Send, View
from enki_tui.runtime.session_actions import SessionActions
from enki_tui.sandbox.policy import real, within

# Amounts such as $10 and $1.50 are no placeholders.
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\b|\$([1-9])(?![\d.,]\d|\d)")


def file_commands(agent: Agent) -> Iterator[Command]:
    layers = agent.setup.layers
    for name, text in layers.texts.items():
        if name.startswith("commands/"):
            yield _command(name, text, layers.of_claude.get(name))


@lru_cache(maxsize=8192)  # The commands are listed at every key of a completion.
def _command(text_name: str, text: str, claudes_file: Path | None) -> Command:
    try:
        matter = FrontMatter.of(text)
    except ConfigError:
        matter = FrontMatter({}, text, False)
    name = text_name.removeprefix("commands/")
    summary = one_line(matter.text("description") or matter.body.partition("\n")[0].lstrip("# "), 80)
    hint = one_line(matter.text("argument-hint"), 40)
    if claudes_file is None:
        return prompt_command(name, hint, summary, partial(send_template, matter.body))
    run: Run = partial(_send_claudes, name, claudes_file, matter)
    return replace(prompt_command(name, hint, summary, run), short_name=claudes_file.stem.lower())


async def send_template(template: str, agent: Agent, given: list[str]) -> View:
    """Fill in $ARGUMENTS and $1 to $9. A template without them gets the arguments at its end."""
    arguments = "".join(given)
    words = words_of(arguments)

    def value_of(placeholder: re.Match[str]) -> str:
        if not placeholder[1]:
            return arguments
        position = int(placeholder[1])
        return words[position - 1] if position <= len(words) else ""

    text, replacements = _PLACEHOLDER.subn(value_of, template.strip())
    return _sending(text if replacements else f"{text}\n\n{arguments}")


async def _send_claudes(name: str, path: Path, matter: FrontMatter, agent: Agent, given: list[str]) -> View:
    arguments = "".join(given).strip()
    workspace = agent.permissions.paths.workspace
    if within(path, workspace) and real(path) != path and SessionActions(agent).is_withheld(real(path)):
        raise ConfigError(f"{path} leads to {real(path)}, which is kept from the model.")
    if "hooks" in matter.written:
        agent.setup.warn(f"/{name}: {UNRUN_HOOKS}.")
    filled = Template.of_command(path, matter).fill(
        arguments, CLAUDE_PROJECT_DIR=str(workspace), CLAUDE_SESSION_ID=agent.session.id
    )
    if filled.unused_arguments:
        filled = replace(filled, pieces=(*filled.pieces, f"\n\n{filled.unused_arguments}"))
    if not filled.needs_tools:
        return _sending(filled.text)
    line = f"/{name} {arguments}".strip()
    agent.features.late_commands.waiting[line] = filled
    return Send(line)


def _sending(text: str) -> View:
    return Send(text.strip()) if text.strip() else Said("That leaves nothing to send.", failed=True)
