"""The text that tells the model what its permissions are."""

from collections.abc import Sequence
from itertools import accumulate

from enki_tui.core.text import plain
from enki_tui.sandbox.environment import withheld_variables
from enki_tui.sandbox.sandbox import Sandbox

_LIST_BYTES = 200


def briefing(sandbox: Sandbox, *, can_ask: bool) -> str:
    sentences = [_mode(sandbox), _paths(sandbox), _hidden(sandbox), _commands(sandbox, can_ask)]
    if not sandbox.permissions.paths.unrestricted:
        sentences.append(
            "The user is asked about anything more." if can_ask else "Nobody can approve more: it will be refused."
        )
    return plain(" ".join(filter(None, sentences)))


def _mode(sandbox: Sandbox) -> str:
    if sandbox.permissions.mode == "plan":
        return "Plan mode: nothing can be changed. Investigate, then give the whole plan as your final reply."
    if sandbox.permissions.mode == "ask" and not sandbox.permissions.read_only:
        return "The user approves each edit, and each command that may write."
    return "Strict policy: nothing can be changed." if sandbox.permissions.read_only else ""


def _paths(sandbox: Sandbox) -> str:
    permissions = sandbox.permissions
    if permissions.paths.unrestricted:
        return "File tools reach every path."
    kinds: dict[str, list[str]] = {"Writable": [], "Read-only": []}
    for path, writable in permissions.paths.grants.items():
        name = "the workspace" if path == permissions.paths.workspace else str(path)
        kinds["Writable" if writable and not permissions.read_only else "Read-only"].append(name)
    if not permissions.read_only:
        kinds["Read-only"] += (".git", ".enkiball")
    return " ".join(f"{kind}: {', '.join(names)}." for kind, names in kinds.items() if names)


def _commands(sandbox: Sandbox, can_ask: bool) -> str:
    permissions = sandbox.permissions
    if not permissions.sandboxed or sandbox.is_broken:
        if permissions.read_only or (permissions.sandboxed and not can_ask):
            return "No command can run, as there is no sandbox."
        if permissions.sandboxed:
            return "Commands run on the host, with no sandbox, each after the user approves it."
        return "Commands run on the host, with no sandbox."
    text = f"Commands run in a sandbox that shows only these, system tools, and its own {_tmp(sandbox)} and home"
    text += f"; {_network(sandbox, can_ask)}."
    if permissions.needs and not permissions.read_only:
        text += f" Already approved for commands that list them in needs: {', '.join(sorted(permissions.needs))}."
    if withheld := withheld_variables(
        permissions.paths.home, {*permissions.passed_variables, *permissions.set_variables}
    ):
        text += f" Variables withheld: {_within_budget(withheld)}."
    return text


def _tmp(sandbox: Sandbox) -> str:
    return "$TMPDIR (not /tmp)" if sandbox.weaker_backend else "/tmp"


def _network(sandbox: Sandbox, can_ask: bool) -> str:
    permissions = sandbox.permissions
    if permissions.host_network and not permissions.read_only:
        return "it has the host's network"
    if permissions.read_only:
        return "it has no network"
    if sandbox.weaker_backend:
        return "even localhost takes needs network"
    if can_ask:
        return "its proxy asks the user about each new host, so just run pip, npm, curl or git"
    return "its proxy reaches only hosts that the user has allowed"


def _hidden(sandbox: Sandbox) -> str:
    globs = sandbox.permissions.hidden_globs()
    return f"Hidden by the user: {_within_budget(globs)}." if globs else ""


def _within_budget(names: Sequence[str]) -> str:
    """The first request must stay small."""
    shown = [
        name
        for name, size in zip(names, accumulate(len(name) + 2 for name in names), strict=True)
        if size <= _LIST_BYTES
    ]
    return ", ".join([*shown, f"{len(names) - len(shown)} more"] if len(shown) < len(names) else shown)


def forwarded_ports(sandbox: Sandbox) -> str:
    forwarded = sorted(sandbox.shared.forwarded.items())
    places = ", ".join(f"port {inner} at http://localhost:{outer}" for outer, inner in forwarded)
    return f"While its background command runs, the user can open the sandbox's {places}." if places else ""
