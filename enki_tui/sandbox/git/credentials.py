"""Lends one command the SSH agent, the signing agent and git's credential helper. No private key enters the sandbox."""

import asyncio
import contextlib
import glob
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.config.secrets import REMOVED
from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.git.config_files import Settings
from enki_tui.sandbox.git.user_settings import UserGit
from enki_tui.sandbox.policy import OWN_FILES, PathPolicy, real
from enki_tui.sandbox.process import kill_group, output_of, owned
from enki_tui.sandbox.report import Report
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.small_files import read_small
from enki_tui.sandbox.socket_address import short_address

_SECONDS = 60  # A helper may wait for the user to unlock a key ring.
_ASKED_FOR = ("protocol", "host", "path", "username")
_ANSWERED = (b"username=", b"password=")
_LONGEST_REQUEST = 8_000


@dataclass
class Credentials:
    """What a command gets on top of its usual mounts, variables and settings."""

    policy: PathPolicy
    user: UserGit
    report: Report
    mounts: list[Mount] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    git_settings: Settings = field(default_factory=list)
    ssh_settings: str = ""
    _passwords: set[bytes] = field(default_factory=set)

    @contextlib.asynccontextmanager
    async def lent(self, scratch: Scratch) -> AsyncIterator["Credentials"]:
        async with contextlib.AsyncExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix="credentials-", dir=scratch.folder))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            await self._lend_ssh_agent(folder, stack)
            await self._lend_gpg_agent(folder)
            await self._lend_helper(folder, stack)
            yield self

    def without_passwords(self, output: bytes) -> bytes:
        """Against accidents, such as a verbose git. A command that means to can still encode one."""
        for password in self._passwords:
            output = output.replace(password, REMOVED.encode())
        return output

    async def _lend_ssh_agent(self, folder: Path, stack: contextlib.AsyncExitStack) -> None:
        keys = self.policy.home / ".ssh"
        settings = "\n".join(_ssh_settings(keys / "config", keys))
        named = re.findall(r'(?im)^\s*identityfile[\s=]+"?([^"\n]+)', settings)
        named.append(dict(self.user.whole).get("user.signingkey", ""))
        files = [path for name in named if (path := Path(os.path.expanduser(name.strip()))).is_absolute()]
        private = [path.with_name(path.name.removesuffix(".pub")) for path in (*files, *sorted(keys.glob("id_*")))]
        private = list(dict.fromkeys(private))
        # With the public half beside its name, ssh and ssh-keygen know which of the agent's keys is meant.
        public = (Path(f"{path}.pub") for path in private)
        self.mounts += (Mount("read", path, real(path)) for path in public if path.is_file())
        if (keys / "known_hosts").is_file():
            self.mounts.append(Mount("read", OWN_FILES / "known_hosts", real(keys / "known_hosts")))
        agent: Path | None = Path(os.environ.get("SSH_AUTH_SOCK", ""))
        if not (agent and agent.is_socket()):
            agent = await self._temporary_agent(folder, list(filter(os.path.isfile, private)), stack)
        if agent:
            self.mounts.append(Mount("read", OWN_FILES / "ssh-agent", real(agent)))
            self.env["SSH_AUTH_SOCK"] = str(OWN_FILES / "ssh-agent")
        own = (
            f"IdentityAgent SSH_AUTH_SOCK\nUserKnownHostsFile {OWN_FILES}/known_hosts\nUpdateHostKeys no\nControlPath "
            "none"
        )
        self.ssh_settings = f"{own}\n{settings}"

    async def _temporary_agent(self, folder: Path, keys: list[Path], stack: contextlib.AsyncExitStack) -> Path | None:
        """For a user who runs none. It gets the keys that have no passphrase."""
        program = self.policy.find_program("ssh-agent")
        if not (program and keys):
            return None
        # With a command, the agent ends when that does, and `cat` ends with Enkiball.
        pipe = asyncio.subprocess.PIPE
        starting = asyncio.create_subprocess_exec(
            *(program, "-a", "./ssh-agent", "cat"),
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.DEVNULL,
            cwd=folder,
            env=self._host_environment(),
            start_new_session=True,
        )
        holder = await stack.enter_async_context(owned(starting, kill_group))
        assert holder.stdin and holder.stdout
        holder.stdin.write(b"\n")
        await holder.stdout.readline()
        variables = {"SSH_AUTH_SOCK": "./ssh-agent", "SSH_ASKPASS_REQUIRE": "never"}
        for key in keys:
            await self._output("ssh-add", "-q", str(key), cwd=folder, variables=variables)
        return folder / "ssh-agent"

    async def _lend_gpg_agent(self, folder: Path) -> None:
        if not any(Path(os.environ.get("GNUPGHOME") or self.policy.home / ".gnupg").glob("private-keys-v1.d/*")):
            return
        await self._output("gpgconf", "--launch", "gpg-agent")
        # That socket signs and decrypts, but exports no key.
        agent = Path(os.fsdecode(await self._output("gpgconf", "--list-dirs", "agent-extra-socket")).strip())
        if agent.is_socket():
            (home := folder / "gnupg").mkdir(mode=0o700)
            (home / "pubring.gpg").write_bytes(await self._output("gpg", "--batch", "--export"))
            self.mounts += (
                Mount("write", OWN_FILES / "gnupg", home),
                Mount("read", OWN_FILES / "gnupg/S.gpg-agent", agent),
            )
            self.env["GNUPGHOME"] = str(OWN_FILES / "gnupg")

    async def _lend_helper(self, folder: Path, stack: contextlib.AsyncExitStack) -> None:
        """Git's `cache` helper is a client for a Unix socket, at which the user's real helper answers."""
        address = stack.enter_context(short_address(folder / "helper"))
        server = await asyncio.start_unix_server(self._answer_git, address)
        stack.callback(server.close)
        self.mounts.append(Mount("read", OWN_FILES / "helper", folder / "helper"))
        self.git_settings += (("credential.helper", ""), ("credential.helper", f"cache --socket {OWN_FILES}/helper"))
        self.git_settings += (
            pair for pair in self.user.whole if re.fullmatch(r"credential\.(.+\.)?usehttppath", pair[0])
        )

    async def _answer_git(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            lines = (await reader.read(_LONGEST_REQUEST)).decode(errors="replace").split("\n")
            fields = dict(line.partition("=")[::2] for line in lines if line.isprintable())
            if fields.get("action") != "get":  # A command may not store or erase one.
                return
            request = "".join(f"{key}={fields[key]}\n" for key in _ASKED_FOR if key in fields)
            # Outside the workspace, an includeIf would not apply, so the settings are given as they are in it.
            settings = [pair for pair in self.user.whole if pair[0].startswith("credential.")]
            variables = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_COUNT": str(len(settings))}
            for number, (key, value) in enumerate(settings):
                variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
            filled = await self._output("git", "credential", "fill", stdin=request.encode(), variables=variables)
            answer = [line for line in filled.split(b"\n") if line.startswith(_ANSWERED)]
            for line in answer:
                if line.startswith(b"password=") and (password := line.removeprefix(b"password=")):
                    self._passwords.add(password)
                    self.report.warn(
                        f"Git's saved credentials for {fields.get('host', '')[:200]} were lent to the command."
                    )
            writer.write(b"".join(line + b"\n" for line in answer))
            await writer.drain()

    def _host_environment(self) -> dict[str, str]:
        return dict(os.environ) | {"PATH": os.pathsep.join(self.policy.safe_path()), "GIT_TERMINAL_PROMPT": "0"}

    async def _output(
        self,
        name: str,
        *arguments: str,
        stdin: bytes = b"",
        cwd: Path = Path("/"),
        variables: dict[str, str] | None = None,
    ) -> bytes:
        """What a program on the host prints, or nothing if it is missing or takes too long."""
        program = self.policy.find_program(name)
        if program is None:
            return b""
        env = self._host_environment() | (variables or {})
        with contextlib.suppress(OSError):
            return (await output_of([program, *arguments], cwd=cwd, seconds=_SECONDS, env=env, stdin=stdin)).stdout
        return b""


def _ssh_settings(file: Path, folder: Path, depth: int = 3) -> Iterator[str]:
    """The lines of the user's settings, with those of the files that they include."""
    for line in read_small(file).splitlines():
        if not (included := re.match(r"(?i)\s*include[\s=]+(.+)", line)):
            yield line
        elif depth:
            for pattern in included[1].split():
                for name in sorted(glob.glob(str(folder / os.path.expanduser(pattern.strip('"'))))):
                    yield from _ssh_settings(Path(name), folder, depth - 1)
