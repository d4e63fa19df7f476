"""A scratch home and project, with ways to run Enkiball in them: in this process, as a command, or in a terminal."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from enki_tui import Enkiball
from enki_tui.commands.builtin import builtin_commands
from enki_tui.config.options import Options
from enki_tui.core.approvals import Question
from enki_tui.core.entries import History, ToolResult
from enki_tui.core.events import Alert
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller, FrontEnd
from enki_tui.runtime.prompt import Prompt
from enki_tui.sessions.running import sessions_in
from tests.support.programs import need
from tests.support.server import Say
from tests.support.terminal import Terminal

ENKIBALL = str(Path(sys.executable).with_name("enkiball"))


def _running_loop():
    """None outside one: only jobs need it."""
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop()


class Desk:
    def __init__(self, root, server):
        self.server = server
        self.home, self.project, self.outside = root / "home", root / "project", root / "outside"
        self.config = self.home / ".config/enkiball/enki.json"
        for folder in (self.config.parent, self.project, self.outside):
            folder.mkdir(parents=True)
        self.events, self.questions = [], []
        self._processes, self._terminals, self._libraries = [], [], []
        self.configure()

    def configure(self, model=(), provider=(), name="test", **top):
        models = {"m": {"context_window": 400_000, **dict(model)}}
        provider = {
            "api_key": "secret-test-key",
            "base_url": self.server.url,
            "models": models,
            "max_retries": 0,
            **dict(provider),
        }
        self.config.write_text(json.dumps({"providers": {name: provider}, **top}))

    def write(self, name, content="x"):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def write_own(self, name, content):
        """In the config folder."""
        return self.write(self.config.parent / name, content)

    def configure_project(self, **top):
        return self.write(".enkiball/enki.json", json.dumps(top))

    def trust(self):
        return self.command(self.command("/trust").options[0].command)

    def git(self, *arguments, cwd=None):
        need("git")
        argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *map(str, arguments)]
        return subprocess.run(argv, cwd=cwd or self.project, check=True, capture_output=True, text=True).stdout

    def repository(self):
        self.git("init", "-q", "-b", "main")
        self.git("commit", "-q", "--allow-empty", "-m", "first")

    @property
    def logs(self):
        return sorted(self.config.parent.glob("sessions/*/*.jsonl"))

    def agent(self, answers=None, approver=None, **options):
        """With `answers`, somebody is there to give them, in order. `self.controller` is then this agent's."""

        async def answer(question):
            self.questions.append(question)
            return answers[len(self.questions) - 1]

        self.controller = Controller(Configuration(Options(**options)), _running_loop())
        if approver or answers is not None:
            self.controller.requests.add_handler(Question, approver or answer)
        return self.controller.agent

    async def send(self, text="go", listener=None, outer=()):
        """One turn of the latest agent, in the caller's task."""
        controller = self.controller
        unsubscribe = controller.subscribe(listener or self.events.append)
        try:
            return await controller.run_prompt(Prompt(text), outer)
        finally:
            unsubscribe()

    def attend(self):
        """Be a person at the latest agent, so that its subagents outlive a turn."""
        return self.controller.attach(FrontEnd(lambda event: None))

    async def type(self, line):
        """A slash command of the latest agent."""
        return await builtin_commands(self.controller).run(line)

    def library(self, **options):
        self._libraries.append(Enkiball(**options))
        return self._libraries[-1]

    def turn(self, *replies, prompt="go", prepare=lambda agent: None, outer=(), **options):
        """Run one turn in this process, and return its closing event."""

        async def run():
            agent = self.agent(**options)
            try:
                prepare(agent)
                self.controller.config.take_warnings()
                return await self.send(prompt, outer=outer)
            finally:
                await agent.close()

        if replies:
            self.server.script(*replies)
        self.events.clear()
        return asyncio.run(run())

    def command(self, line, **options):
        """Run a slash command in the newest session, and return its view."""
        return self.commands(line, **options)[0]

    def commands(self, *lines, **options):

        async def run():
            agent = self.agent(**{"continue_newest": "resume" not in options} | options)
            self.controller.config.take_warnings()
            self.controller.subscribe(self.events.append)
            try:
                return [await self.type(line) for line in lines]
            finally:
                await agent.close()

        return asyncio.run(run())

    def go_on(self, *replies, **options):
        return self.turn(*replies, continue_newest=True, **options)

    @property
    def histories(self):
        return [event for event in self.events if isinstance(event, History)]

    @property
    def results(self):
        return [event for event in self.events if isinstance(event, ToolResult)]

    @property
    def warnings(self):
        return [event.text for event in self.events if isinstance(event, Alert)]

    def use(self, tool, options=(), /, **arguments):
        """Have the model make one call, and return its result."""
        end = self.turn(Say(calls=[(tool, arguments)]), **dict(options))
        assert end.stop == "done", end
        assert self.server.requests[-1].results == [self.results[0].text]
        return self.results[0]

    def sh(self, command, options=(), /, **arguments):
        return self.use("run_command", options, command=command, **arguments)

    def start(self, *arguments, **popen):
        popen = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen
        self._processes.append(subprocess.Popen([ENKIBALL, *map(str, arguments)], encoding="utf-8", **popen))
        return self._processes[-1]

    def run(self, *arguments, piped=None, **popen):
        process = self.start(*arguments, **popen | ({} if piped is None else {"stdin": subprocess.PIPE}))
        stdout, stderr = process.communicate(piped, timeout=60)
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def result(self, *arguments, status=0, **options):
        done = self.run(*arguments, "--output-format", "json", **options)
        assert done.returncode == status, done
        return json.loads(done.stdout)

    def open(self, *arguments, showing="sandbox", env=(), command=(ENKIBALL,), **size):
        need("tmux", *["bwrap"] * (showing == "sandbox"))
        env = {name: os.environ[name] for name in ("HOME", "PATH", "ENKIBALL_TOKENIZER") if name in os.environ} | {
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            **dict(env),
        }
        self._terminals.append(Terminal([*command, *arguments], self.project, env, **size))
        self._terminals[-1].wait_for(showing)
        return self._terminals[-1]

    def open_program(self, source, showing):
        (program := self.outside / "program.py").write_text(textwrap.dedent(source))
        return self.open(showing=showing, command=[sys.executable, str(program)])

    def clear_away(self):
        for library in self._libraries:
            library.shutdown()
        for terminal in self._terminals:
            terminal.close()
        for process in self._processes:
            with process:
                process.kill()
        for session in sessions_in(self.config.parent / "running"):  # They outlive their terminals.
            if session.is_live and session.pid != os.getpid():
                session.stop()
