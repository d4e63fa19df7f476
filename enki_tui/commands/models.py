"""Commands about the model: which, how hard it thinks, and what it costs."""

import asyncio
import difflib
import os
import tempfile
from pathlib import Path

from enki_tui.agent.agent import Agent
from enki_tui.commands.file_names import suggest_path
from enki_tui.commands.registry import Choices, Command, chosen, with_lowered_action
from enki_tui.config.efforts import EFFORTS
from enki_tui.config.settings import Roles
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import counted, dollars
from enki_tui.core.views import Listing, Open, Said, View
from enki_tui.providers.encoder import thinks

_MOST_MODELS_LISTED = 12


async def _model(agent: Agent, arguments: list[str]) -> View:
    if not arguments:
        provider = agent.model.endpoint.provider
        names, error = await agent.models.offered_by(provider)
        rows = [(name, "in use" if f"{provider}/{name}" == agent.model.name else "") for name in names]
        rows += [
            (role, f"role: {target}") for role, target in agent.setup.settings.roles.model_dump().items() if target
        ]
        if error:
            rows.append(("", error))
        return Listing(f"{agent.model.name} is in use. Models of {provider}", tuple(rows))
    if not any(arguments[0] == name.partition("/")[2] for name in agent.models.configured()):
        if len(arguments) == 1 and arguments[0].lower() in EFFORTS:
            return await _effort(agent, arguments)
        if arguments[0] in Roles.model_fields and not agent.models.of_role(arguments[0]):
            raise ConfigError(f"No model has that role. Set roles.{arguments[0]} in enki.json.")
    effort = chosen(arguments[1:], EFFORTS, "high") if arguments[1:] else None
    agent.switch_model(agent.models.named(arguments[0], agent.model.endpoint))
    if effort:
        agent.models.set_effort(effort)
    endpoint = agent.model.endpoint
    said = f"Now using {endpoint.name}{f', effort {effort}' if effort else ''}."
    if endpoint.model not in endpoint.provider_settings.models:
        names, _ = await agent.models.offered_by(endpoint.provider)
        if endpoint.model not in names and (close := difflib.get_close_matches(endpoint.model, names, n=1)):
            said += f" The server does not list it; did you mean {close[0]}?"
    return Said(said)


async def _provider(agent: Agent, arguments: list[str]) -> View:
    current = agent.model.endpoint
    match with_lowered_action(arguments):
        case []:
            return Said(f"Provider {current.provider}, at {_where(agent)}.")
        case ["list"]:
            offered = await agent.models.offered()
            rows = (
                (f"{name} *" if name == current.provider else name, _some(*found)) for name, found in offered.items()
            )
            return Listing("Providers", tuple(rows))
        case ["switch", name] | [name] if name != "switch":
            await agent.switch_provider(name)
            return Said(f"Now using {agent.model.name}.")
    raise ConfigError("Use /provider, /provider list or /provider switch NAME.")


def _some(names: list[str], error: str) -> str:
    more = f" and {len(names) - _MOST_MODELS_LISTED} more" if len(names) > _MOST_MODELS_LISTED else ""
    return "\n".join(filter(None, (", ".join(names[:_MOST_MODELS_LISTED]) + more, error)))


def _where(agent: Agent) -> str:
    endpoint = agent.model.endpoint
    return f"the built-in server ({local})" if (local := endpoint.provider_settings.local) else endpoint.host


def _reasoning(agent: Agent) -> str:
    settings = agent.model.settings
    if not thinks(settings):
        return "off" if thinks(settings) is False else "as the server likes"
    return "on" if settings.reasoning_effort in (None, "none") else f"on, effort {settings.reasoning_effort}"


async def _effort(agent: Agent, arguments: list[str]) -> View:
    if arguments:
        effort = chosen(arguments, (*EFFORTS, "default"), "default")
        agent.models.set_effort(None if effort == "default" else effort)
    return Said(f"Reasoning is {_reasoning(agent)}.")


def _switching(thinking: bool) -> Command:
    async def switch(agent: Agent, arguments: list[str]) -> View:
        agent.models.tuning.settings["thinking"] = thinking
        return Said(f"Reasoning is {_reasoning(agent)}.")

    return Command(
        "think" if thinking else "no_think", "", f"Switch reasoning {'on' if thinking else 'off'} at the server", switch
    )


async def _thinking(agent: Agent, arguments: list[str]) -> View:
    shown = chosen(arguments, ("on", "off"), "off" if agent.setup.state.show_thinking else "on") == "on"
    agent.setup.remember(show_thinking=shown)
    return Said("Thinking is shown in full." if shown else "Thinking is folded to one line.")


async def _stream(agent: Agent, arguments: list[str]) -> View:
    wanted = chosen(arguments, ("yes", "no", "on", "off"), "no" if agent.model.settings.stream else "yes")
    streamed = agent.models.tuning.settings["stream"] = wanted in ("yes", "on")
    return Said("Replies are streamed." if streamed else "Replies come whole.")


async def _tokens(agent: Agent, arguments: list[str]) -> View:
    tally = await agent.features.spending.session.total()
    usage = tally.usage
    about = "about " if usage.estimated else ""
    rows = (
        ("input", f"{about}{usage.input_tokens:,}, of which {usage.cached_tokens:,} cached"),
        ("output", f"{about}{usage.output_tokens:,}"),
        ("total", f"{about}{usage.input_tokens + usage.output_tokens:,} in {counted(tally.requests, 'request')}"),
    )
    return Listing("Tokens of this session", rows)


async def _cost(agent: Agent, arguments: list[str]) -> View:
    tallies = await agent.features.spending.session.by_model()
    if not tallies:
        return Said("No request has been made in this session.")
    unknown = "unknown: set its price in enki.json"
    rows = [(name, unknown if tally.cost_usd is None else dollars(tally.cost_usd)) for name, tally in tallies.items()]
    if len(rows) > 1:
        total = (await agent.features.spending.session.total()).cost_usd
        rows.append(("total", "unknown" if total is None else dollars(total)))
    return Listing("Cost of this session", tuple(rows))


async def _state(agent: Agent, arguments: list[str]) -> View:
    model = agent.model
    permissions = agent.permissions
    folder = agent.models.tuning.wire_log.folder
    window = f"{model.window:,} tokens ({model.context.source})"
    rows = (
        ("model", f"{model.name}, at {_where(agent)}"),
        ("protocol", model.protocol + ("" if model.settings.stream else ", not streamed")),
        ("fallback", model.endpoint.provider_settings.fallback_model or "none"),
        ("window", window if model.context.is_detected else f"{window}; the server is asked at its first reply"),
        ("reasoning", _reasoning(agent)),
        ("session", f"{agent.session.id}, {counted(len(agent.session.conversation.messages), 'message')}"),
        ("workspace", str(permissions.paths.workspace)),
        ("permissions", f"mode {permissions.mode}, risk {permissions.risk}, {_sandbox(agent)}"),
        ("config", str(agent.setup.app_paths.config)),
        ("wire log", str(folder or "off")),
    )
    return Listing("State", rows)


def _sandbox(agent: Agent) -> str:
    if backend := agent.sandbox.weaker_backend:
        return f"weaker sandbox ({backend.name})"
    return "sandbox" if agent.permissions.sandboxed and not agent.sandbox.is_broken else "no sandbox"


async def _log(agent: Agent, arguments: list[str]) -> View:
    wire_log = agent.models.tuning.wire_log
    if [word.lower() for word in arguments] == ["off"]:
        wire_log.folder = None
    elif arguments:
        folder = agent.permissions.paths.workspace / os.path.expanduser(" ".join(arguments))
        await asyncio.to_thread(_make_writable_folder, folder)
        wire_log.folder = folder
        wire_log.secrets = agent.setup.secrets()
    if wire_log.folder is None:
        return Said("The wire log is off. /log DIR starts it.")
    return Said(f"Each request and its reply go to {wire_log.folder}, without keys. /log off stops that.")


def _make_writable_folder(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder}: {error.strerror}.") from None


async def _login(agent: Agent, arguments: list[str]) -> View:
    return Open("login")


async def _suggest_model(agent: Agent, earlier: list[str], word: str) -> Choices:
    if earlier:
        return await _suggest_effort(agent, earlier[1:], word)
    return [*((name, "") for name in agent.models.configured()), *(r for r in agent.setup.settings.roles if r[1])]


async def _suggest_provider(agent: Agent, earlier: list[str], word: str) -> Choices:
    names = agent.setup.settings.providers if earlier == ["switch"] else [] if earlier else ["list", "switch"]
    return [(name, "") for name in names]


async def _suggest_effort(agent: Agent, earlier: list[str], word: str) -> Choices:
    return [] if earlier else [(effort, "") for effort in EFFORTS]


MODEL_COMMANDS = (
    Command("model", "[NAME] [EFFORT]", "List the models, or switch to one or to a role", _model, _suggest_model),
    Command("provider", "[list|switch NAME]", "Show, list or switch providers", _provider, _suggest_provider),
    Command("login", "", "Set up a provider", _login),
    Command("effort", "[LEVEL|default]", "Show or set how deeply the model reasons", _effort, _suggest_effort),
    _switching(True),
    _switching(False),
    Command("thinking", "[on|off]", "Show thinking in full, or fold it", _thinking),
    Command("stream", "[yes|no]", "Stream the replies, or have them come whole", _stream),
    Command("tokens", "", "Tokens used in this session", _tokens),
    Command("cost", "", "What this session has cost", _cost),
    Command("state", "", "The model, window, session and permissions in force", _state),
    Command("log", "[DIR|off]", "Write the traffic with the provider to a folder", _log, suggest_path),
)
