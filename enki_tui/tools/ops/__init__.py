"""The toolset ops, which looks at the host and its network."""

from typing import Any

from enki_tui.config.secrets import Scrub
from enki_tui.core.tool import Tool
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.logs.tool import SearchLogs
from enki_tui.tools.ops.diagnoses import diagnoses
from enki_tui.tools.ops.network import Connectivity, ResolveName
from enki_tui.tools.ops.waiting import WaitFor


def ops_tools(sandbox: Sandbox, scrub: Scrub) -> list[Tool[Any]]:
    return [
        *diagnoses(scrub),
        SearchLogs(sandbox.permissions.paths, scrub),
        WaitFor(sandbox),
        Connectivity(),
        ResolveName(),
    ]
