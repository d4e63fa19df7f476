"""A Harbor environment without Docker: this machine's programs, read-only, around a root folder of the trial's own.

It shares the network, which has the package index and the scripted model, and nothing ends a command's children.
"""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

import psutil
from harbor.environments.base import BaseEnvironment, ExecResult

OWN = ("app", "logs", "tests", "solution", "installed-agent", "tmp")


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        """There is no image to check."""

    async def start(self, force_build):
        self.root = Path(tempfile.mkdtemp(prefix="root-", dir=self.trial_paths.trial_dir.parent))
        for name in (*OWN, "logs/agent", "logs/verifier", "logs/artifacts", "tmp/home"):
            (self.root / name).mkdir(exist_ok=True)
        shutil.copytree(self.environment_dir, self.root / "app", dirs_exist_ok=True)

    async def stop(self, delete):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.path.samefile(f"/proc/{process.pid}/root/app", self.root / "app"):
                    process.send_signal(signal.SIGKILL)
        shutil.rmtree(self.root, ignore_errors=True)

    def _inside(self, path):
        return self.root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._inside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._inside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._inside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        shared = (path for path in Path("/").iterdir() if path.name not in (*OWN, "dev", "proc") and path.is_dir())
        mounts = [word for path in shared for word in ("--ro-bind", path, path)]
        mounts += [word for name in OWN for word in ("--bind", self.root / name, f"/{name}")]
        variables = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
        process = await asyncio.create_subprocess_exec(
            *("bwrap", *mounts, "--dev", "/dev", "--bind", "/proc", "/proc", "--chdir", cwd or "/app"),
            *("bash", "-c", command),
            env=variables
            | {"XDG_CACHE_HOME": "/tmp/home", "XDG_CONFIG_HOME": "/tmp/home"}
            | (self._merge_env(env) or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await process.communicate()
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)
