"""A snapshot of a session, as plain data."""

from dataclasses import dataclass
from itertools import islice

from enki_tui.agent.agent import Agent
from enki_tui.config.settings import Mode, Risk
from enki_tui.core.approvals import Question
from enki_tui.core.entries import Reply, Usage
from enki_tui.core.forms import Form
from enki_tui.core.goals import Goal

_MESSAGES_LOOKED_AT = 100


@dataclass(frozen=True, slots=True)
class SessionStatus:
    """What `Controller.status` returns: enough for a status line, or for a front end that attaches late."""

    session_id: str
    title: str
    workspace: str
    busy: bool
    queued: tuple[str, ...]  # The user's messages that wait for the running work.
    requests: tuple[Question | Form, ...]  # Those that wait for a person.
    live_tasks: int
    images: tuple[str, ...]  # The names of those that go with the next message.
    model: str
    mode: Mode
    risk: Risk
    sandboxed: bool
    weaker_sandbox: str  # The back end's name, if it is not bubblewrap.
    network: bool  # Whether every command has the host's network.
    window: int
    used: int  # The tokens of the window that the next request takes.
    usage: Usage | None  # Of the latest reply.
    goal: Goal


def status_of(agent: Agent, *, busy: bool, requests: tuple[Question | Form, ...]) -> SessionStatus:
    permissions = agent.permissions
    latest = islice(reversed(agent.session.conversation.messages), _MESSAGES_LOOKED_AT)
    return SessionStatus(
        session_id=agent.session.id,
        title=agent.session.title,
        workspace=str(permissions.paths.workspace),
        busy=busy,
        queued=tuple(message.text for message in agent.inbox.from_user()) if agent.busy else (),
        requests=requests,
        live_tasks=len(agent.features.tasks.live()),
        images=tuple(image.name for image in agent.attachments),
        model=agent.model.name,
        mode=permissions.mode,
        risk=permissions.risk,
        sandboxed=permissions.sandboxed and not agent.sandbox.is_broken,
        weaker_sandbox=backend.name if (backend := agent.sandbox.weaker_backend) else "",
        network=permissions.host_network and not permissions.read_only,
        window=agent.model.window,
        used=agent.features.compaction.used(agent.as_turn(), agent.model),
        usage=next((message.usage for message in latest if isinstance(message, Reply) and message.usage), None),
        goal=agent.features.goals.goal,
    )
