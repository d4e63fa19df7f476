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

_PLACEHOLDER = re.compile(r"\$ARGUMENTS\b|\$([1-9])(?![\d.,]\d|\d)")


async def _init(agent: Agent, arguments: list[str]) -> View:
    usual = resources.files(__package__).joinpath("init_prompt.md").read_text("utf-8")
    return await _send(agent.setup.prompt("init") or usual, agent, arguments)


async def _send(template: str, agent: Agent, given: list[str]) -> View:
    whole = "".join(given)
    words = words_of(whole)
    text, used = _PLACEHOLDER.subn(lambda m: "".join(words[int(m[1]) - 1 :][:1]) if m[1] else whole, template.strip())
    text = (text if used else f"{text}\n\n{whole}").strip()
    return Send(text) if text else Said("That leaves nothing to send.", failed=True)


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
        if arguments != [offer_token(waiting)]:  # What was shown, and not what may have taken its place since.
            return trust_offer(waiting)
        store.add(waiting)
    said = [*reload(agent), *(text for feature in agent.chain for text in feature.refresh())]
    is_trusted = any(part.is_trusted for part in setup.project_parts)
    return Said("\n".join([f"The project is {'' if is_trusted else 'not '}trusted now.", *said]))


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
