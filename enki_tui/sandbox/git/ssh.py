"""ssh's settings in the sandbox. It ignores the proxy variables, and so needs a ProxyCommand."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.policy import OWN_FILES, real
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.small_files import read_small

_SYSTEM_SETTINGS = Path("/etc/ssh/ssh_config")
_CONNECT = rb"""exec 3<>"/dev/tcp/127.0.0.1/${http_proxy##*:}" || exit
[[ $1 == *:* ]] && set -- "[$1]" "$2"
printf 'CONNECT %s:%s HTTP/1.0\r\n\r\n' "$1" "$2" >&3
read -r _ status _ <&3
while read -r line <&3 && [[ $line != $'\r' ]]; do :; done
[[ $status == 200 ]] || { cat <&3 >&2; exit 1; }
cat <&0 >&3 &
exec cat <&3
"""


def ssh_mounts(scratch: Scratch, *, proxied: bool, first_settings: str = "") -> Iterator[Mount]:
    """Of two values for a setting, ssh takes the first."""
    if not _SYSTEM_SETTINGS.is_file():
        return
    settings = f"{first_settings}\nHost *\n"
    if proxied:
        settings += f"ProxyCommand bash {OWN_FILES}/connect %h %p\n"
        yield Mount("read", OWN_FILES / "connect", scratch.file_with(_CONNECT))
    # ssh refuses an included file of another owner, and in the sandbox root's files are nobody's.
    settings = re.sub(r"(?im)^\s*include\b.*", "", settings + read_small(_SYSTEM_SETTINGS))
    yield Mount("read", real(_SYSTEM_SETTINGS), scratch.file_with(os.fsencode(settings)))
