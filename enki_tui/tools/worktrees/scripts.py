"""Runs our own git scripts. They run in the sandbox, because a repository's settings can make git run programs."""

import os
import shlex
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.core.text import one_line, plain, without_middle
from enki_tui.sandbox.host import run_on_host
from enki_tui.sandbox.sandbox import Sandbox
from enki_tui.tools.disk import open_regular

_SECONDS = 900
_SHOWN_BYTES = 60_000
# A file that git cannot add, such as a nested repository with no commit, makes it exit with 1.
# Inside $(…), `set -e` does not hold.
_PRELUDE = """set -eo pipefail
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c commit.gpgSign=false -c gc.auto=0 \\
    -c core.logAllRefUpdates=true -c user.name=Enkiball -c user.email=enkiball@localhost "$@"; }
diff_options="--no-ext-diff --no-textconv --no-color --src-prefix=a/ --dst-prefix=b/"
refuse_an_ignored_workspace() {
    if [ -n "$(git rev-parse --show-prefix)" ] && git check-ignore -q "$PWD"; then
        echo "The repository ignores the workspace."; exit 1
    fi
}
tree_of_the_files() {
    cp -p "$(git rev-parse --git-path index)" "$own/index" 2>/dev/null || rm -f "$own/index"
    GIT_INDEX_FILE=$own/index git add -A --ignore-errors . >&2 || [ $? = 1 ] || return
    GIT_INDEX_FILE=$own/index git write-tree
}
"""


async def run_script(sandbox: Sandbox, script: str, *, cwd: Path, own: Path, **variables: str) -> str:
    """It may write in `cwd`, and keeps its files in `own`, which is there or below. Raises ToolError."""
    output = bytearray()
    assignments = (f"{name}={shlex.quote(value)}\n" for name, value in (variables | {"own": str(own)}).items())
    command = "".join([_PRELUDE, *assignments, script])

    def keep(chunk: bytes) -> None:
        output.extend(chunk[: max(10 * _SHOWN_BYTES - len(output), 0)])

    if sandbox.permissions.sandboxed:
        status = (await sandbox.run(command, keep, cwd=cwd, timeout=_SECONDS, needs=["git"])).status
    else:
        status = (await run_on_host(command, keep, cwd=cwd, timeout=_SECONDS)).status
    text = plain(output.decode(errors="replace"))
    if status != 0:
        raise ToolError(f"git failed on the worktree: {one_line(text[-400:], 400) or 'it took too long'}")
    return without_middle(text, _SHOWN_BYTES)


def names_in(listing: Path) -> list[str]:
    """Of a file that a script has written, with a NUL after each."""
    with open_regular(listing) as file:
        return os.fsdecode(file.read()).split("\0")[:-1]
