"""Commands about the project's configuration, and those that are Markdown files."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from importlib import resources

from enki_tui.agent.agent import Agent
from enki_tui.commands.registry import Command, prompt_command, words_of
from enki_tui.config.claude_settings import ClaudeSettings
from enki_tui.config.front_matter import FrontMatter
from enki_tui.config.project import Project
from enki_tui.config.trust import TrustStore
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line
from enki_tui.core.views import Listing, Said, Send, View
from enki_tui.runtime.reloading import reload
from enki_tui.runtime.trust import offer_token, trust_offer

# Amounts such as $10 and $1.50 are no placeholders.
_PLACEHOLDER = re.compile(r"\$ARGUMENTS\b|\$([1-9])(?![\d.,]\d|\d)")


async def _init(agent: Agent, arguments: list[str]) -> View:
    built_in = resources.files(__package__).joinpath("init_prompt.md").read_text("utf-8")
    return await _send(agent.setup.prompt("init") or built_in, agent, arguments)


async def _send(template: str, agent: Agent, given: list[str]) -> View:
    """Fill in $ARGUMENTS and $1 to $9. A template without them gets the arguments at its end."""
    arguments = "".join(given)
    words = words_of(arguments)

    def value_of(placeholder: re.Match[str]) -> str:
        if not placeholder[1]:
            return arguments
        position = int(placeholder[1])
        return words[position - 1] if position <= len(words) else ""

    text, replacements = _PLACEHOLDER.subn(value_of, template.strip())
    if not replacements:
        text = f"{text}\n\n{arguments}"
    return Send(text.strip()) if text.strip() else Said("That leaves nothing to send.", failed=True)


def file_commands(agent: Agent) -> Iterator[Command]:
    for name, text in agent.setup.layers.texts.items():
        if name.startswith("commands/"):
            yield _command(re.sub(r"[^\w-]+", "-", name.removeprefix("commands/")), text)


@lru_cache(maxsize=1024)  # The commands are listed at every key of a completion.
def _command(name: str, text: str) -> Command:
    try:
        matter = FrontMatter.of(text)
    except ConfigError:
        matter = FrontMatter({}, text, False)
    summary = one_line(matter.text("description") or matter.body.partition("\n")[0].lstrip("# "), 80)
    hint = one_line(matter.text("argument-hint"), 40)
    return prompt_command(name, hint, summary, partial(_send, matter.body))


async def _trust(agent: Agent, arguments: list[str]) -> View:
    setup = agent.setup
    store = TrustStore(agent.setup.app_paths.trust)
    if [word.lower() for word in arguments] == ["no"]:
        setup.distrust()
    else:
        workspace = setup.project.workspace
        parts = (Project.read(workspace, lambda _: None), ClaudeSettings.of_project(workspace, lambda _: None))
        if not any(part.needing_trust for part in parts):
            return Said("This project has no configuration that needs your trust.")
        for part in parts:
            part.check_trust(store)
        if not (waiting := [part for part in parts if part.awaits_trust]):
            return Said("It is trusted as it stands. /trust no withdraws that.")
        # The token proves that the user saw these very files, which may have changed since an earlier offer.
        if arguments != [offer_token(waiting)]:
            return trust_offer(waiting)
        store.add(waiting)
    messages = [*reload(agent), *agent.refresh()]
    is_trusted = any(part.is_trusted for part in setup.project_parts)
    return Said("\n".join([f"The project is {'' if is_trusted else 'not '}trusted now.", *messages]))


async def _rules(agent: Agent, arguments: list[str]) -> View:
    rules = agent.setup.rules()
    kinds = {"deny": rules.deny, "ask": rules.ask, "allow": rules.allow}
    rows = [(kind, rule.text) for kind, listed in kinds.items() for rule in listed]
    for hook in agent.features.hook_runner.all:
        origins = [name for name, holds in (("project", hook.of_project), (".claude", hook.of_claude)) if holds]
        text = f"{hook.when}  {hook.command_line}"
        rows.append((hook.event, f"{text}  ({', '.join(origins)})" if origins else text))
    return Listing("Rules and hooks", tuple(rows)) if rows else Said("There is no rule and no hook.")


PROJECT_COMMANDS = (
    prompt_command("init", "[WISHES]", "Have the model draft an AGENTS.md", _init),
    Command("trust", "[no]", "Review and trust the project's configuration", _trust),
    Command("rules", "", "List the rules and the hooks", _rules),
)
