"""The command line's flags."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from enki_tui import __version__
from enki_tui.config.efforts import EFFORTS
from enki_tui.config.options import WEB_PORT
from enki_tui.config.presets import DEFAULT_LOCAL_MODEL
from enki_tui.core.errors import ConfigError
from enki_tui.core.goals import ENDS_A_GOAL, Goal

_FORMATS = ("text", "json", "stream-json")
_WEB_HOST = "127.0.0.1"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See enkiball --help.")


def output_format(argv: Sequence[str]) -> str:
    """Found apart from the other flags, so that a mistake in those is still reported in this format."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--output-format", choices=_FORMATS, default="text")
    try:
        return str(parser.parse_known_args(argv)[0].output_format)
    except ConfigError:
        return "text"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = full_parser()
    flags = parser.parse_intermixed_args(argv)
    if flags.local and " " in flags.local and not flags.local.endswith(".gguf"):  # --local "fix the bug"
        flags.prompt = [flags.local, *flags.prompt]
        flags.local = DEFAULT_LOCAL_MODEL
    for name in ("worktree", "attach"):
        if " " in (value := getattr(flags, name) or ""):  # --worktree "fix the bug"
            flags.prompt = [value, *flags.prompt]
            setattr(flags, name, "")
    if flags.list_sessions:  # --list-sessions two words
        flags.list_sessions = " ".join([flags.list_sessions, *flags.prompt])
    flags.headless = flags.headless or flags.command is not None
    flags.interactive = not flags.headless
    if flags.cli + flags.web + flags.acp + flags.headless > 1:
        parser.error("give only one of --acp, --cli, --web and --headless (which -c implies)")
    if not flags.web and (flags.host, flags.port) != (None, None):
        parser.error("--host and --port need --web")
    flags.host = _WEB_HOST if flags.host is None else flags.host
    flags.port = WEB_PORT if flags.port is None else flags.port
    if flags.command is not None and flags.prompt:
        parser.error("give the prompt once, in quotes: either after -c or by itself")
    flags.prompt = flags.command or " ".join(flags.prompt)
    if flags.interactive and flags.goal and flags.goal.lower() not in ENDS_A_GOAL:
        flags.prompt = flags.prompt or flags.goal
    if flags.resume is not None and flags.continue_newest:
        parser.error("give either --continue or --resume")
    if not flags.save_session and (flags.resume is not None or flags.continue_newest):
        parser.error("--no-session cannot go with --continue or --resume")
    needs_headless = flags.json_schema or flags.keep_running or flags.output_format != "text"
    if not flags.headless and (needs_headless or (flags.stdin and not flags.detached)):
        parser.error("--stdin, --json-schema, --keep-running and --output-format need --headless")
    flags.browse = flags.resume == ""
    flags.resume = flags.resume or None
    if flags.browse and flags.headless:
        parser.error("with --headless, --resume needs an ID; --list-sessions shows them")
    if flags.local and flags.model:
        parser.error("give either --local or --model")
    if flags.format and flags.export is None:
        parser.error("--format needs --export; for a headless run there is --output-format")
    _check_detaching(flags, parser)
    _check_acp(flags, parser)
    return flags


def _check_detaching(flags: argparse.Namespace, parser: _Parser) -> None:
    attaches = flags.attach is not None
    if (flags.detached or attaches) and (flags.cli or flags.web or flags.headless):
        parser.error("--detach and --attach are for the full-screen app, so leave out --cli, --web, --headless and -c")
    if attaches and (
        flags.detached or flags.resume or flags.browse or flags.continue_newest or flags.worktree is not None
    ):
        parser.error("--attach cannot go with --detach, --resume, --continue or --worktree")
    if flags.detached:
        flags.prompt = flags.prompt or (Goal(flags.until).as_prompt if flags.until else "")
        if flags.browse or not flags.prompt.strip():
            parser.error("--detach needs a PROMPT, and with --resume an ID")
        if not flags.save_session:
            parser.error("--detach cannot go with --no-session: its result would be lost")


def _check_acp(flags: argparse.Namespace, parser: _Parser) -> None:
    chooses_a_session = flags.resume or flags.browse or flags.continue_newest or flags.detached or flags.cwd
    has_a_prompt = flags.prompt or flags.images
    if flags.acp and (chooses_a_session or has_a_prompt or (flags.attach, flags.worktree) != (None, None)):
        parser.error("with --acp the editor chooses the folder, the session and the prompt, so leave those out")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return number


class _Once(argparse.Action):
    """A second value would replace the first, which would then never be checked."""

    def __call__(
        self, parser: argparse.ArgumentParser, flags: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        if getattr(flags, self.dest) is not None:
            raise argparse.ArgumentError(self, 'give it once, with its parts joined by && or "and"')
        setattr(flags, self.dest, value)


def _some_text(text: str) -> str:
    if not text.strip():  # An unset variable in a script would otherwise make any run a success.
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _names(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def full_parser() -> _Parser:
    parser = _Parser(prog="enkiball", usage="enkiball [options] [PROMPT]", allow_abbrev=False)
    parser.description = "A terminal agent for long tasks. With no options it opens the full-screen app."
    parser.add_argument("prompt", nargs="*", metavar="PROMPT", help="a message or slash command to send at once")

    add = parser.add_argument_group("other front ends").add_argument
    add("--cli", action="store_true", help="line by line, in the terminal's own scrollback")
    add("--web", action="store_true", help="serve the app to a browser")
    add("--acp", action="store_true", help="serve an editor by the Agent Client Protocol, over stdin and stdout")
    add("--host", help=f"the address for --web (default: {_WEB_HOST})")
    add("--port", type=_port, help=f"the port for --web; 0 picks a free one (default: {WEB_PORT})")
    add("--as-session", action="store_true", help=argparse.SUPPRESS)  # See attach/process.py.

    add = parser.add_argument_group("headless").add_argument
    add("--headless", action="store_true", help="run one turn and exit")
    add("-c", "-p", dest="command", metavar="PROMPT", help="the prompt; implies --headless")
    add("--output-format", choices=_FORMATS, default="text")
    add("--json-schema", type=Path, metavar="FILE", help="the final reply must be JSON that fits this schema")
    add("--stdin", action="store_true", help="wait for piped input however long it takes")
    add("--keep-running", action="store_true", help="leave background commands alive after the turn")

    add = parser.add_argument_group("long tasks").add_argument
    add(
        "--until",
        action=_Once,
        type=_some_text,
        metavar="COMMAND",
        help="send the model back until this passes in the sandbox",
    )
    add(
        "--goal",
        action=_Once,
        type=_some_text,
        metavar="TEXT",
        help="send the model back until the log shows that this holds",
    )
    add("--detach", dest="detached", action="store_true", help="start on PROMPT in the background, and print the id")
    add("--attach", nargs="?", const="", metavar="ID", help="show a session that is running, or that ended unwatched")
    add("--running", action="store_true", help="list this machine's live sessions, and exit")
    add("--stop", type=_some_text, metavar="ID", help="end a live session, or the commands that it left, and exit")
    add("--worktree", nargs="?", const="", metavar="NAME", help="work in a git worktree, on a branch of this name")

    add = parser.add_argument_group("sessions").add_argument
    add("--continue", dest="continue_newest", action="store_true", help="resume the newest session of this folder")
    add("--resume", nargs="?", const="", metavar="ID", help="resume that session; with no ID, choose one")
    add("--no-session", dest="save_session", action="store_false", help="save nothing")

    add = parser.add_argument_group("model and limits").add_argument
    add("--config", type=Path, metavar="PATH", help="the settings file (default: ~/.config/enkiball/enki.json)")
    add("--login", action="store_true", help="set up a provider, and exit")
    add("--model", metavar="[PROVIDER/]NAME", help="for this run only")
    add(
        "--effort", type=str.lower, choices=EFFORTS, metavar="LEVEL", help=f"how deeply to reason: {', '.join(EFFORTS)}"
    )
    add(
        "--local", nargs="?", const=DEFAULT_LOCAL_MODEL, metavar="GGUF", help="serve a model here: a file or a hub name"
    )
    add("--image", dest="images", type=Path, action="append", default=[], metavar="PATH", help="attach to the prompt")
    add("--system-prompt", metavar="TEXT", help="replaces the built-in prompt")
    add(
        "--toolset", dest="toolsets", type=_names, action="extend", default=[], metavar="NAME[,NAME]", help="more tools"
    )
    add("--max-steps", type=_count, metavar="N", help="model requests a turn; 0 is no limit (headless default: 500)")
    add("--max-cost", type=_positive, metavar="USD", help="make no more requests once this run has cost so much")
    add("--timeout", type=_positive, metavar="SEC", help="the longest a turn may take")

    add = parser.add_argument_group("permissions").add_argument
    add("--cwd", type=Path, metavar="DIR", help="the workspace (default: this folder)")
    add(
        "--dir-permission",
        dest="dir_permissions",
        action="append",
        default=[],
        metavar="DIR",
        help="also read and write",
    )
    add("--ro-permission", dest="ro_permissions", action="append", default=[], metavar="DIR", help="also read")
    add(
        "--mode", type=str.lower, choices=("auto", "plan", "ask"), help="plan is read-only; ask asks before each change"
    )
    add("--risk", type=str.lower, choices=("strict", "auto", "danger"), help="strict is read-only")
    add("--allow", action="append", default=[], metavar="RULE", help="answer with yes, as 'network(pypi.org)' does")
    add("--deny", action="append", default=[], metavar="RULE", help="refuse, as 'run_command(git push*)' does")
    add("--trust", action="store_true", help="use the project's own settings, hooks and servers for this run")
    add("--no-approval", dest="approval", action="store_false", help="refuse instead of asking")
    add("--sandbox-network", type=str.lower, choices=("none", "host"), help="the network of every command")
    add("--sandbox-env", action="append", default=[], metavar="NAME", help="pass this variable to commands")
    add("--hide", action="append", default=[], metavar="GLOB", help="keep these files from all tools and commands")
    add("--no-sandbox", dest="sandbox", action="store_false", help="run commands on the host (for containers)")
    add("--privilleged", "--privileged", dest="privileged", action="store_true", help="no sandbox and no path limits")

    add = parser.add_argument_group("print and exit").add_argument
    add("--list-tools", action="store_true", help="the model's tools")
    add("--list-models", action="store_true", help="the configured models, and those that their servers list")
    add(
        "--list-sessions", nargs="?", const="", metavar="QUERY", help="this folder's sessions, or those that hold QUERY"
    )
    add("--export", metavar="ID", help="that session, as Markdown unless --format says otherwise")
    add(
        "--format",
        type=str.lower,
        choices=("markdown", "html", "atif"),
        help="for --export; atif is Harbor's trajectory",
    )
    add("--replay", metavar="ID", help="that session with its tools' whole results; nothing is run")
    add("--recheck", metavar="ID", help="make that session's observations again, read-only; exit 1 if any differs")
    add("--doctor", action="store_true", help="check the sandbox, config, provider and tools")
    add("--completion", choices=("bash", "zsh", "fish"), help="the script that completes these flags in that shell")
    add("--version", action="version", version=f"enkiball {__version__}")
    return parser
