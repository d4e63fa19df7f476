"""Commands about the project's configuration."""

from importlib import resources

from enki_tui.agent.agent import Agent
from enki_tui.agent.projects import ProjectParts
from enki_tui.commands.files import send_template
from enki_tui.commands.registry import Command, prompt_command
from enki_tui.config.project import Project
from enki_tui.config.trust import TrustStore
from enki_tui.core.views import Listing, Said, View
from enki_tui.runtime.reloading import reload
from enki_tui.runtime.trust import offer_token, trust_offer


async def _init(agent: Agent, arguments: list[str]) -> View:
    built_in = resources.files(__package__).joinpath("init_prompt.md").read_text("utf-8")
    return await send_template(agent.setup.prompt("init") or built_in, agent, arguments)


async def _trust(agent: Agent, arguments: list[str]) -> View:
    setup = agent.setup
    store = TrustStore(agent.setup.app_paths.trust)
    if [word.lower() for word in arguments] == ["no"]:
        setup.distrust()
    else:
        workspace = setup.project.workspace
        parts = ProjectParts.read(Project.read(workspace, lambda _: None), lambda _: None)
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
