"""What the `enkiball` command does for the app: it starts or finds a session's process, and then only shows it."""

import contextlib
import os
import select
import sys
from dataclasses import replace

from enki_tui.attach.channel import Message
from enki_tui.attach.process import OwnTerminal, fork_session
from enki_tui.attach.terminal import relay, terminal_size
from enki_tui.attach.viewer import Ending, Viewer
from enki_tui.config.options import Options
from enki_tui.core.text import plain

_SIZE_WHILE_DETACHED = (30, 100)


def show_app(options: Options, prompt: str, attach_to: str | None) -> int | tuple[OwnTerminal, Options]:
    """Returns the exit status, or in a newly forked process what it needs to run the app."""
    viewer = Viewer(terminal_size())
    if attach_to is not None or options.resume is not None or options.continue_newest:
        from enki_tui.attach import finding

        running = finding.to_resume(options) if attach_to is None else finding.to_attach(options, attach_to)
        if running and finding.attach(viewer, running, options, prompt):
            ending = relay(viewer)
            if viewer.has_shown or ending.status > 128 or not running.wait_for_its_end(finding.ENDING_SECONDS):
                return _leave(viewer, ending)
            viewer.close()
            viewer = Viewer(terminal_size())  # It was just ending.
        if running:
            options = finding.resuming(running, options)
        elif attach_to:
            options = replace(options, resume=attach_to)
    forked = fork_session()
    if isinstance(forked, OwnTerminal):
        return forked, options
    channel, pid = forked
    viewer.connect(channel, is_parent=True)
    ending = relay(viewer)
    if channel.is_closed:
        os.waitpid(pid, 0)
    return _leave(viewer, ending)


def start_detached() -> int | OwnTerminal:
    """As `show_app`, for --detach. It waits until the session is under way, so that it can report a failure."""
    forked = fork_session()
    if isinstance(forked, OwnTerminal):
        return forked
    viewer = Viewer(_SIZE_WHILE_DETACHED)

    def on_message(message: Message) -> None:
        if message["type"] == "started":
            _print("\n".join(f"warning: {text}" for text in message["warnings"]), is_error=True)
            if not message["status"]:
                _print(message["session_id"], is_error=False)
            viewer.ending = Ending(message["status"], message["words"])

    viewer.on_message = on_message
    viewer.connect(forked[0], is_parent=True, is_hidden=True)
    while not viewer.ending:
        select.select(viewer.sources, [], [])
        viewer.pump()
    viewer.close()
    _print(viewer.ending.words, is_error=True)
    return viewer.ending.status


def _leave(viewer: Viewer, ending: Ending) -> int:
    viewer.close()
    _print(ending.words, is_error=0 < ending.status < 128)
    return ending.status


def _print(text: str, *, is_error: bool) -> None:
    with contextlib.suppress(OSError):
        if text:
            print(plain(text), file=sys.stderr if is_error else sys.stdout, flush=True)
