import pytest


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A busy machine must not make a server miss its turn."""
    monkeypatch.setattr("enki_tui.mcp.servers.START_SECONDS", 120)
    monkeypatch.setattr("enki_tui.mcp.servers._RELISTING_SECONDS", 120)
