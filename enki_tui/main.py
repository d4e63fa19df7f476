"""The `enkiball` command: chooses the front end. Each imports what it needs only once it is chosen."""

import argparse
import codecs
import dataclasses
import gc
import io
import locale
import os
import signal
import sys
from functools import cache
from types import FrameType
from typing import TYPE_CHECKING

from enki_tui import arguments
from enki_tui.config.options import Options
from enki_tui.core.errors import ConfigError, Failure, Halt, failure_of

if TYPE_CHECKING:
    from enki_tui.attach.process import OwnTerminal
    from enki_tui.headless.report import Report

# Start-up makes some 100,000 objects and no garbage; at Python's usual 700 it would collect hundreds of times.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Signalled(BaseException):
    """A signal that came while no event loop was there to take it."""


def main() -> int:
    _use_utf_8()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _raise_signalled)
    try:
        return _run(arguments.parse(sys.argv[1:]))
    except (_Signalled, KeyboardInterrupt) as signalled:
        _finish("interrupted", None)
        return 128 + int(next(iter(signalled.args), signal.SIGINT))
    except Halt as halt:
        return _finish(halt.stop, halt.error)
    except Exception as error:
        if os.environ.get("ENKIBALL_TRACEBACK"):
            raise
        return _finish("error", failure_of(error))


def _use_utf_8() -> None:
    """Python takes its encoding for file names and arguments from the locale, and only a new start can change that."""
    if sys.getfilesystemencoding() != "utf-8":
        # Not PYTHONUTF8, which every hook and server would inherit.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if sys.flags.utf8_mode and (encoding := codecs.lookup(locale.getencoding()).name) not in ("utf-8", "ascii"):
        # The terminal still speaks the locale's encoding.
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and stream.isatty():
                stream.reconfigure(encoding=encoding, errors="replace")


def _typed_text(argument: str) -> str:
    raw = os.fsencode(argument)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode(locale.getencoding(), "replace")


@cache
def _report() -> "Report":
    from enki_tui.headless.report import Report

    return Report(arguments.output_format(sys.argv[1:]))


def _finish(stop: str, error: Failure | None) -> int:
    from enki_tui.core.entries import TurnEnd

    return _report().finish(TurnEnd(stop, error))


def _raise_signalled(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)
    raise _Signalled(number)


def _collect_from_now_on() -> None:
    gc.freeze()
    gc.enable()


def _run(flags: argparse.Namespace) -> int:
    terminal = None
    if flags.as_session:
        from enki_tui.attach.process import terminal_of_spawned_session

        terminal = terminal_of_spawned_session()
        vars(flags).update(terminal.changed_flags)
        if not terminal.messages[0]["in_browser"]:
            _use_utf_8()  # Only now are its streams a terminal.
    options = Options(**{f.name: getattr(flags, f.name) for f in dataclasses.fields(Options) if f.name in flags})
    flags.prompt = _typed_text(flags.prompt)
    if terminal:
        return _run_app(options, flags.prompt, terminal)
    if flags.running or flags.stop:
        from enki_tui.headless.running import list_running, stop_running

        return stop_running(flags.stop) if flags.stop else list_running()
    if flags.completion:
        from enki_tui.headless.completion import print_completion

        return print_completion(arguments.full_parser(), flags.completion)
    if flags.list_sessions is not None or flags.export is not None:
        from enki_tui.headless.stored_sessions import export, list_sessions

        if flags.export is None:
            return list_sessions(options, flags.list_sessions)
        return export(options, flags.export, flags.format or "markdown")
    if flags.replay is not None:
        from enki_tui.headless.stored_sessions import replay

        return replay(options, flags.replay)
    if flags.recheck is not None:
        from enki_tui.headless.recheck import run_recheck

        return run_recheck(options, flags.recheck)
    if flags.doctor or flags.list_tools or flags.list_models:
        from enki_tui.headless.inquiries import doctor, list_models, list_tools

        return (doctor if flags.doctor else list_tools if flags.list_tools else list_models)(options)
    if flags.login:
        from enki_tui.repl.login import run_login

        return run_login(options)
    if flags.acp:
        from enki_tui.acp.launch import run_acp

        return run_acp(options)
    if flags.headless:
        from enki_tui.headless.keeping import fork_from_caller

        caller = fork_from_caller() if flags.keep_running else None
        gc.disable()
        from enki_tui.headless.turn import run_headless

        _collect_from_now_on()
        return run_headless(options, flags.prompt, _report(), wait_for_stdin=flags.stdin, caller=caller)
    if flags.cli:
        from enki_tui.embedding import run_cli

        return run_cli(options, flags.prompt)
    if flags.web:
        from enki_tui.headless.output import print_text, print_to_stderr
        from enki_tui.web.launch import run_web

        return run_web(options, flags.prompt, sys.argv[1:], flags.host, flags.port, print_text, print_to_stderr)
    if options.detached:
        from enki_tui.headless.prompt import prompt_to_detach

        flags.prompt = prompt_to_detach(flags.prompt, wants_stdin=flags.stdin, seconds=options.timeout)
    return _show_app(options, flags.prompt, flags.attach)


def _show_app(options: Options, prompt: str, attach_to: str | None) -> int:
    """This forks. The first process only shows the app, and the second runs it."""
    from enki_tui.attach.launch import show_app, start_detached

    if options.detached:
        started = start_detached()
        return started if isinstance(started, int) else _run_app(options, prompt, started)
    if not (os.isatty(0) and os.isatty(1)):
        raise ConfigError("The full-screen app needs a terminal. For scripts and pipes, use --headless -c PROMPT.")
    shown = show_app(options, prompt, attach_to)
    return shown if isinstance(shown, int) else _run_app(shown[1], prompt, shown[0])


def _run_app(options: Options, prompt: str, terminal: "OwnTerminal") -> int:
    gc.disable()  # The app loads enough for two collections, which would find nothing.
    from enki_tui.tui.launch import run_app

    return run_app(options, prompt, _collect_from_now_on, terminal)
