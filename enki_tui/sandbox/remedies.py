"""Tells the model what to do when it was the sandbox that made a command fail, and only then."""

import contextlib
import os
import re
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from enki_tui.config.shell_syntax import program_name, split
from enki_tui.sandbox.environment import withheld_variables
from enki_tui.sandbox.network.listening import listening_sockets
from enki_tui.sandbox.old_lines import without_old_lines
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import deepest, within
from enki_tui.sandbox.report import listed
from enki_tui.sandbox.sandbox import Finished

# With only a loopback interface, names do not resolve and other addresses are unreachable.
_NO_NETWORK = re.compile(
    r"network is unreachable|temporary failure (in name resolution|resolving)|name or service not known"
    r"|(could not|couldn't|unable to|failed to) (resolve|lookup) (host|proxy|address)|dns error|dial tcp: lookup"
    r"|(?-i:\b(EAI_AGAIN|ENOTFOUND|ENETUNREACH|UnknownHostException)\b)"
    r"|failed to connect to (?!127\.|0\.)\d+\.\d+\.\d+\.\d+",
    re.IGNORECASE,
)
_NO_PACKAGE_INDEX = "(from versions: none)"
_REFUSED = re.compile(r"connection refused|ECONNREFUSED|(failed to|couldn't|could not) connect", re.IGNORECASE)
_PORT = re.compile(r"(?:(?:localhost|127\.0\.0\.1|0\.0\.0\.0|::1\]?)['\"]?[:/, ]+|\bport[ =]|\s-p ?)(\d{2,5})\b")
_DENIED = re.compile(r"permission denied(?! \()|(?-i:\bEACCES\b)", re.IGNORECASE)
_NO_SOCKETS = re.compile(
    r"address family not supported|(?-i:\bEAFNOSUPPORT\b)|getaddrinfo\(\) thread failed", re.IGNORECASE
)
_NO_CREDENTIALS = re.compile(
    r"gpg failed to sign|couldn't load public key|couldn't get agent socket|permission denied \(.*publickey"
    r"|host key verification failed|could not read (username|password) for",
    re.IGNORECASE,
)
_READ_ONLY = re.compile(r"read-only file system|(?-i:\bEROFS\b)", re.IGNORECASE)
_BUSY = re.compile("device or resource busy", re.IGNORECASE)
_GIT_HOOKS = re.compile(r"\.git/hooks")
_USERS_GIT_SETTINGS = re.compile(r"[./]gitconfig\b")
_GIT_LOCK = re.compile(r"(index|HEAD|packed-refs)\.lock\b|\block ref\b")
_PUSH_UNRECORDED = re.compile(r"^error: (?:could not lock config file|update_ref failed).*", re.MULTILINE)
_MISSING = re.compile("no such file or directory|cannot access", re.IGNORECASE)
_CANNOT_CREATE = re.compile("cannot (create|touch|move)")
_ABSOLUTE_PATH = re.compile(r"(?<![\w./])/[\w.@+-]+(?:/[\w.@+-]+)*")
_MAY_HIDE_A_FAILURE = re.compile(r"[|;\n`]|\$\(|(?<![&>])&(?![&>])")
# What these print is the content of files, apart from their own errors, which start with their name.
_PRINTS_DATA = re.compile(
    r"(z|bz|xz|zstd)?(cat|grep)|egrep|fgrep|rg|head|tail|tac|nl|less|more|sed|g?awk|cut|sort|uniq|tr|wc|tee|jq|strings"
    r"|diff|echo|printf|ls|find|cd|pwd|sleep|true|false|exit|test|journalctl|dmesg"
    r"|git (log|show|diff|grep|blame|status|ls-files)"
    r"|file|stat|du|df|date|which|basename|dirname|realpath|readlink|column|paste|comm|cmp|rev|xxd|od|read|\w+sum"
)
_OPTION_OR_VALUE = re.compile(r"-.*|[\d.]+[smh]?|\{\}")
NEEDS_GIT = '.git is read-only in the sandbox. To change it, repeat the command with needs=["git"].'
NEEDS_MORE_THAN_READING = "In this mode commands can change nothing and have no network. Say what you would do instead."


def remedies(
    output_end: str, finished: Finished, permissions: Permissions, cwd: Path, started_ns: int
) -> Iterator[str]:
    error_lines = without_old_lines(
        _error_lines(output_end, finished), finished.command, cwd, started_ns, permissions.paths
    )
    access = finished.access
    unwritable = "\n".join(line for line in error_lines if _is_about_our_mounts(line, finished))
    denied = [line for line in error_lines if _DENIED.search(line)]
    has_network = access.network == "host"
    offline = not has_network and any(_is_about_the_network(line, finished) for line in error_lines)
    port = None if has_network else _port_of_the_host(error_lines, finished)
    if permissions.read_only and (unwritable or offline or port or (denied and access.is_weaker)):
        yield NEEDS_MORE_THAN_READING
    elif offline or port:
        yield _for_the_network(finished, permissions, port)
    elif any(map(_NO_CREDENTIALS.search, error_lines)) and "credentials" not in finished.needs:
        cure = "privileged=true" if access.is_weaker else '"credentials" in needs'
        yield (
            f"The sandbox has none of the user's keys or passwords. To sign or log in, repeat it with {cure}. Do not "
            "switch signing off."
        )
    elif unwritable:
        yield _for_a_write(unwritable, finished)
    elif not access.git and _failed_quietly_in_git(output_end, finished):
        yield NEEDS_GIT
    elif denied and access.is_weaker:
        yield (
            "The sandbox denies all but the granted folders, $TMPDIR and its own home. Work there, ask the user to "
            "/grant a folder, or as a last resort use privileged=true."
        )
    elif denied and permissions.hidden_globs():
        yield f"The user has hidden these from you: {listed(permissions.hidden_globs())}. Do not try to get round that."
        if "unable to index file" in output_end:
            yield "Git cannot add a hidden file that has changed. Add the other files by name."
    if finished.status and permissions.hidden_globs() and "Invalid cross-device link" in output_end:
        yield "A folder that holds a hidden file is a mount of its own. Move files with mv, and then use git add."
    unseen_paths = (path for path in _missing(error_lines, finished) if _is_unseen(path, finished, permissions))
    if not access.is_weaker and (unseen := next(unseen_paths, None)):
        yield (
            f"The sandbox does not show the host's {unseen}. If you need it, use read_file or list_dir on it, or make "
            "its folder the cwd; the user is then asked."
        )
    if missed := _missed_variables(output_end, finished, permissions):
        yield (
            f"The user has set {listed(missed)}, which commands do not get. They can pass one with --sandbox-env NAME."
        )


def _for_the_network(finished: Finished, permissions: Permissions, port: int | None) -> str:
    has_proxy = finished.access.network == "proxy"
    if has_proxy and ("network" in finished.needs or permissions.host_network):
        return "The user's network rules send all traffic through $HTTPS_PROXY, which this program did not use."
    if has_proxy and port:
        return (
            f"The sandbox has its own localhost. To reach port {port} of the host, ask the user for /grant network "
            f"localhost:{port} or --allow 'network(localhost:{port})', or repeat it with needs=[\"network\"]."
        )
    if has_proxy:
        return (
            "The sandbox reaches the network only through $HTTPS_PROXY, which this program did not use. Point it "
            'there, or else repeat it with needs=["network"].'
        )
    return 'The sandbox has no network. If the command requires it, repeat it with needs=["network"].'


def _for_a_write(unwritable: str, finished: Finished) -> str:
    if _USERS_GIT_SETTINGS.search(unwritable):
        return "The user's git settings are read-only. Use git -c KEY=VALUE, or the repository's own settings."
    if _GIT_HOOKS.search(unwritable):
        return "Git's hooks are always read-only in the sandbox. Changing them takes privileged=true."
    if not finished.access.git and _is_about_git(unwritable):
        return NEEDS_GIT
    return (
        "That place is read-only in the sandbox. Write in the workspace or /tmp (install packages into a "
        "virtualenv there), ask the user to /grant the folder, or as a last resort use privileged=true."
    )


def _missed_variables(output_end: str, finished: Finished, permissions: Permissions) -> list[str]:
    """The withheld variables that the command reads, or that it names as it fails."""
    named = set(re.findall(r"\$\{?(\w+)", finished.command)) - set(re.findall(r"(\w+)=", finished.command))
    if finished.status:
        named.update(re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", output_end[-2_000:]))
    if named.isdisjoint(os.environ):
        return []
    passed = {*permissions.passed_variables, *permissions.set_variables}
    return [name for name in withheld_variables(permissions.paths.home, passed) if name in named]


def _error_lines(output_end: str, finished: Finished) -> list[str]:
    """The lines that report a failure of this command, as opposed to those of a log that it prints."""
    if finished.status == 0 and not _MAY_HIDE_A_FAILURE.search(finished.command.strip()):
        # A push that cannot record what it has done still exits with 0.
        return _PUSH_UNRECORDED.findall(output_end) if re.search(r"\bgit\b.*\bpush\b", finished.command) else []
    signs = (_NO_NETWORK, _NO_SOCKETS, _NO_CREDENTIALS, _REFUSED, _READ_ONLY, _DENIED, _BUSY, _MISSING)
    lines = [
        line for line in output_end.splitlines() if _NO_PACKAGE_INDEX in line or any(s.search(line) for s in signs)
    ]
    if not lines:
        return []  # Most commands then never load the parser.
    commands = split(finished.command).words
    if not all(map(_prints_data, commands)):
        return lines
    programs = {words[0] for command in commands for words in (command, _wrapped_command(command)) if words}
    if re.search(r"[<>]|\bcd\b", finished.command):
        programs.add("bash")
    starts = tuple(f"{program}: " for program in programs)
    if finished.status:  # The error may follow a file that ends without a line break.
        return [line for line in lines if any(start in line for start in starts)]
    return [line for line in lines if line.startswith(starts)]


def _prints_data(words: tuple[str, ...]) -> bool:
    program = program_name(words[0])
    if program == "git":
        program += " " + next((word for word in words[1:] if not word.startswith("-")), "")
    if wrapped := _wrapped_command(words):
        return _prints_data(wrapped)
    return bool(_PRINTS_DATA.fullmatch(program))


def _wrapped_command(words: tuple[str, ...]) -> tuple[str, ...]:
    """The command that xargs, timeout or find runs."""
    program = program_name(words[0])
    if program in ("xargs", "timeout"):
        return tuple(dropwhile(_OPTION_OR_VALUE.fullmatch, words[1:]))
    if program == "find":
        return tuple(dropwhile(lambda word: not word.startswith("-exec"), words))[1:]
    return ()


def _is_about_the_network(line: str, finished: Finished) -> bool:
    if finished.access.network == "proxy":  # The proxy reports what it refuses or cannot reach.
        return bool(_NO_NETWORK.search(line))
    return bool(_NO_NETWORK.search(line) or _NO_SOCKETS.search(line)) or (
        _NO_PACKAGE_INDEX in line and "--no-index" not in finished.command
    )


def _port_of_the_host(error_lines: list[str], finished: Finished) -> int | None:
    """A port that refused the command's connection, although a program on the host listens on it."""
    refusals = [line for line in error_lines if _REFUSED.search(line)]
    if not refusals:
        return None
    listening = {each.port for each in listening_sockets()}
    named = map(int, _PORT.findall("\n".join([*refusals, finished.command])))
    return next((port for port in named if port in listening), None)


def _is_about_our_mounts(line: str, finished: Finished) -> bool:
    if _READ_ONLY.search(line):
        paths = _ABSOLUTE_PATH.findall(line)
        return not (paths and all(map(_is_read_only_on_the_host, paths)))
    if finished.access.is_weaker:
        return False
    # That is the error for moving or deleting a mount point.
    names = re.findall(r"[^\s/:'\"‘’]+(?=/?['\"’:]|$)", line) if _BUSY.search(line) else ()
    return any(path.name in names for path in finished.visible)


def _is_read_only_on_the_host(name: str) -> bool:
    for path in (Path(name), Path(name).parent):
        with contextlib.suppress(OSError):
            return bool(os.statvfs(path).f_flag & os.ST_RDONLY)
    return False


def _is_about_git(unwritable: str) -> bool:
    return bool(re.search(r"\.git\b", unwritable) or _GIT_LOCK.search(unwritable))


def _failed_quietly_in_git(output_end: str, finished: Finished) -> bool:
    return bool(finished.status and not output_end.strip() and re.search(r"\bgit stash\b", finished.command))


def _missing(error_lines: list[str], finished: Finished) -> Iterator[Path]:
    """What the command did not find, although the host has it. For a file to be created, that is its folder."""
    for line in filter(_MISSING.search, error_lines):
        for name in _ABSOLUTE_PATH.findall(line):
            is_output = _CANNOT_CREATE.search(line) or re.search(f">\\s*['\"]?{re.escape(name)}", finished.command)
            if os.path.lexists(name):
                yield Path(name)
            elif is_output and os.path.isdir(os.path.dirname(name)):
                yield Path(name).parent


def _is_unseen(path: Path, finished: Finished, permissions: Permissions) -> bool:
    if any(within(mounted, path) for mounted in finished.visible) or permissions.paths.access(path) == "private":
        return False
    holder = deepest(finished.visible, path)
    if holder == Path("/tmp"):
        return permissions.paths.access(permissions.paths.resolve(str(path))) == "outside"
    return holder is None
