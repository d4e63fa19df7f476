"""Gives the memory what it needs from the settings and the models."""

from functools import partial
from typing import TYPE_CHECKING

from enki_tui.agent.agent import Agent
from enki_tui.agent.beside import ask_quietly
from enki_tui.agent.models import Models
from enki_tui.agent.setup import Setup
from enki_tui.core.text import well_formed
from enki_tui.features.memory import Remembering
from enki_tui.providers.embeddings import Embedder, LocalEmbedder, ProviderEmbedder
from enki_tui.sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from enki_tui.features.memory.store import MemoryStore


def memory_of(setup: Setup, sandbox: Sandbox, models: Models) -> list[Remembering]:
    options = setup.options

    def open_store() -> "MemoryStore":
        from enki_tui.features.memory.store import MemoryStore

        project = sandbox.repository.top or sandbox.permissions.paths.workspace
        return MemoryStore(setup.app_paths.memories, well_formed(str(project)), setup.secrets)

    def embedder() -> Embedder | None:
        if model := models.of_role("embedding"):
            return ProviderEmbedder(model)
        return LocalEmbedder() if setup.settings.memory.local_embedder else None

    def learns() -> bool:
        settings = setup.settings.memory
        return settings.enabled and options.save_session and (options.interactive or settings.headless)

    feature = Remembering(open_store, embedder, lambda: setup.settings.memory.enabled, learns, options.interactive)
    return [feature] if options.memory else []


def connect_memory(agent: Agent) -> None:
    for feature in agent.features:
        if isinstance(feature, Remembering):
            feature.ask, feature.tell = partial(ask_quietly, agent, "memory"), lambda event: agent.listener(event)
            feature.window = lambda: (agent.models.of_role("fast") or agent.model).window
