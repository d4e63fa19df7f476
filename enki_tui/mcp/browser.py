"""Opens a URL for the user, avoiding `webbrowser`, which may take over the terminal or run a workspace program."""

import contextlib
import os
import subprocess
import sys
import threading

from enki_tui.sandbox.policy import PathPolicy


def open_in_browser(url: str, policy: PathPolicy) -> None:
    """Does nothing if there is no browser, so the caller should show the URL as well."""
    default = ""
    if sys.platform == "darwin":
        default = "open"
    elif os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        default = "xdg-open"
    if program := policy.find_program(os.environ.get("BROWSER") or default):
        with contextlib.suppress(OSError):
            devnull = subprocess.DEVNULL
            browser = subprocess.Popen(
                [program, url], stdin=devnull, stdout=devnull, stderr=devnull, cwd="/", start_new_session=True
            )
            threading.Thread(target=browser.wait, daemon=True).start()
