"""Opens a page for the user. Python's `webbrowser` may take over the terminal, or run a program of the workspace."""

import contextlib
import os
import subprocess
import sys
import threading

from enki_tui.sandbox.policy import PathPolicy


def open_in_browser(url: str, policy: PathPolicy) -> None:
    """If there is one. Show the address as well."""
    has_desktop = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    usual = "open" if sys.platform == "darwin" else "xdg-open" if has_desktop else ""
    if program := policy.find_program(os.environ.get("BROWSER") or usual):
        with contextlib.suppress(OSError):
            nowhere = subprocess.DEVNULL
            browser = subprocess.Popen(
                [program, url], stdin=nowhere, stdout=nowhere, stderr=nowhere, cwd="/", start_new_session=True
            )
            threading.Thread(target=browser.wait, daemon=True).start()
