"""Reads off the agent what the status line shows."""

from itertools import islice

from enki_tui.agent.agent import Agent
from enki_tui.core.entries import Reply
from enki_tui.features.compaction import Compaction
from enki_tui.tui.widgets import Status

_MESSAGES_LOOKED_AT = 100


def status_of(agent: Agent, cost_usd: float | None) -> Status:
    rights, latest = agent.rights, islice(reversed(agent.session.conversation.messages), _MESSAGES_LOOKED_AT)
    return Status(
        model=agent.model.name,
        mode=rights.mode,
        risk=rights.risk,
        sandboxed=rights.sandboxed and not agent.sandbox.is_broken,
        network=rights.host_network and not rights.read_only,
        window=agent.model.window,
        used=agent.feature(Compaction).used(agent.aside(), agent.model),
        usage=next((message.usage for message in latest if isinstance(message, Reply) and message.usage), None),
        cost_usd=cost_usd,
    )
