"""The text that tells the model what its permissions are."""

from enki_tui.core.text import plain
from enki_tui.sandbox.sandbox import Sandbox


def briefing(sandbox: Sandbox, *, can_ask: bool) -> str:
    sentences = [_mode(sandbox), _paths(sandbox), _commands(sandbox, can_ask)]
    if not sandbox.permissions.paths.unrestricted:
        sentences.append(
            "The user is asked about anything more." if can_ask else "Nobody can approve more: it will be refused."
        )
    return plain(" ".join(filter(None, sentences)))


def _mode(sandbox: Sandbox) -> str:
    if sandbox.permissions.mode == "plan":
        return "Plan mode: nothing can be changed. Investigate, then propose a plan."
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
    network = "the host's network" if permissions.host_network and not permissions.read_only else "no network"
    text = (
        f"Commands run in a sandbox that shows only these, system tools, and its own /tmp and home; it has {network}."
    )
    if permissions.needs and not permissions.read_only:
        text += f" Already approved for commands that list them in needs: {', '.join(sorted(permissions.needs))}."
    return text
