import sys

import pytest

PATIENT_COMMAND = f"""#!{sys.executable}
import sys
from enki_tui.main import main
from enki_tui.mcp import servers
servers.START_SECONDS = 120
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def patience(monkeypatch, tmp_path_factory):
    """A busy machine must not make a server miss its turn, in this process or in a headless run."""
    monkeypatch.setattr("enki_tui.mcp.servers.START_SECONDS", 120)
    monkeypatch.setattr("enki_tui.mcp.servers._RELISTING_SECONDS", 120)
    (command := tmp_path_factory.mktemp("bin") / "enkiball").write_text(PATIENT_COMMAND)
    command.chmod(0o755)
    monkeypatch.setattr("tests.support.desk.ENKIBALL", str(command))
