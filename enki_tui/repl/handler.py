"""Runs one line for the REPL, or for a program's own loop: a message, a slash command or a shell command."""

import contextlib
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any

from rich.console import Console

from enki_tui.api.custom_commands import CommandContext, CommandFunction
from enki_tui.api.custom_tools import CustomTool
from enki_tui.api.enkiball import Enkiball, client_of
from enki_tui.api.exchange import Exchange
from enki_tui.api.host import Host
from enki_tui.api.operation import Operation, call_back
from enki_tui.commands.builtin import COPY_COMMAND, builtin_commands
from enki_tui.commands.clipboard import copy, texts_to_copy
from enki_tui.commands.debug import DEBUG_COMMAND, run_cell
from enki_tui.commands.lines import as_meant, shell_command_in, taken_back
from enki_tui.commands.planning import as_approval
from enki_tui.commands.registry import opening
from enki_tui.commands.sessions import SESSION_COMMANDS
from enki_tui.core.approvals import Answer, Question
from enki_tui.core.entries import ToolResult, UserMessage
from enki_tui.core.errors import ConfigError, failure_of
from enki_tui.core.events import Event, ToolStarted
from enki_tui.core.forms import Form, FormAnswer, ModelQuestion
from enki_tui.core.views import Draft, Offer, Open, Printed, Quit, Redraw, Said, Send, View
from enki_tui.repl.forms import answered, filled_in
from enki_tui.repl.keys import Keyboard
from enki_tui.repl.login import asked_provider
from enki_tui.repl.printer import Printer
from enki_tui.repl.questions import approval, chosen_command
from enki_tui.runtime.extensions import Extensions
from enki_tui.runtime.model_choice import ModelChoice
from enki_tui.runtime.onboarding import try_and_save


class CommandHandler:
    """Runs the lines of the REPL. A program with a prompt of its own calls `handle` for each. See docs/repl.md."""

    def __init__(
        self,
        console: Console,
        agent: Enkiball,
        debug_scope: dict[str, Any] | None = None,
        btw_context: Callable[[], str | None] | None = None,
    ) -> None:
        self.console = console
        self.agent = agent
        self.host = Host(agent, debug_scope={} if debug_scope is None else debug_scope, btw_context=btw_context)
        self.host.debug_scope.setdefault("agent", agent)
        self.draft = ""  # What the next prompt should start with.
        self._returned = ""
        self.has_failed = False  # Whether any turn has.
        self._client = client_of(agent)
        self._controller = self._client.controller
        self._session = self._controller.session
        self._session_id = self._session.id
        self._printer = Printer(console, lambda: agent.show_thinking)
        self._keyboard = Keyboard(console)
        self.registry = builtin_commands(self._controller)
        for command in (DEBUG_COMMAND, COPY_COMMAND, opening("theme", "", "The app's colours")):
            self.registry.add(command)
        self.registry.overriding = self.host.commands.as_commands

    def register_command(
        self, name: str, func: CommandFunction, help_text: str = "", completions: Iterable[str] | None = None
    ) -> None:
        """`func(argv, context)` returns False to end the program."""
        self.host.commands.register(name, func, help_text, completions)

    def unregister_command(self, name: str) -> bool:
        return self.host.commands.unregister(name)

    def list_custom_commands(self) -> list[str]:
        return self.host.commands.names

    def handle(self, line: str, prompt_session: Any = None, *, is_typed: bool = True) -> bool:
        """Run a line that the user typed, and say whether to go on. It may be /debug, so give it no other's text."""
        self._session_id = self._session.id
        line = as_approval(as_meant(line, self._returned), self._session)
        self._returned = ""
        goes_on = self._guarded(partial(self._handle, line, prompt_session, is_typed))
        self._follow_session()
        return goes_on is not False

    def say(self, text: str, *, failed: bool = False) -> None:
        self._printer.present(Said(text, failed))

    def redraw(self) -> None:
        self._printer.replay(self._session.transcript())

    def _follow_session(self) -> None:
        if self._session_id != self._session.id:
            self._session_id = self._session.id
            self._guarded(self.redraw)
            if self.host.on_session_change:
                self._guarded(partial(self.host.on_session_change, self._session_id))

    def _guarded(self, work: Callable[[], object]) -> object:
        try:
            with self._asking():
                return work()
        except KeyboardInterrupt:
            self.say("Interrupted.")
        except Exception as error:  # Also one of the embedding program's, which must not end the session.
            self.say(failure_of(error).message, failed=True)
        return None

    def _handle(self, line: str, prompt_session: Any, is_typed: bool) -> bool:
        registry = self.registry
        if shell_command := shell_command_in(line):
            run = partial(self._controller.run_user_command, shell_command, is_typed=is_typed)
            self._operate(run, interruptible=True)
        elif registry.is_command(line):
            command = registry.named_in(line)
            if command in SESSION_COMMANDS and command.name != "history" and self._controller.config.options.in_library:
                self.agent.persist = True
                self._session_id = self._session.id
            if command is None and " " in line:
                self.draft = line  # It may have been a message, such as "/tmp is full".
            interruptible = bool(command and command.interruptible)
            view = self._operate(partial(registry.run, line.strip()), interruptible=interruptible)
            self._follow_session()
            return self._act_on(view, prompt_session)
        elif line.strip():
            self.draft = line  # Until it is sent, so that a failing input_transform loses nothing.
            text, context = self.host.transformed(line, self._controller)
            self._converse(self._client.turn(text, None, {"system_context": context}))
            self._offer_the_plan(prompt_session)
        return True

    def _offer_the_plan(self, prompt_session: Any) -> None:
        if self._session.proposed_plan:
            self._handle("/plan", prompt_session, False)

    def _act_on(self, view: View, prompt_session: Any) -> bool:
        config = self._controller.config
        match view:
            case Quit():
                return False
            case Open("custom", line):
                context = CommandContext(self.agent, self.console, self.agent.session_store, prompt_session)
                return self.host.commands.run(line, context)
            case Open("debug", source):
                self._printer.present(Printed(run_cell(source, self.host.debug_scope)))
            case Open("btw", question):
                system_context = self.host.context_for_btw()
                self._converse(
                    self._client.turn(question, None, {"system_context": system_context}, side_question=True)
                )
            case Open("copy", argument):
                self._run_and_present(partial(self._copy, "\n\n".join(texts_to_copy(self._session, argument))))
            case Open("login"):
                if given := asked_provider(config, self._printer, self._keyboard):
                    self._run_and_present(partial(self._log_in, *given))
            case Open():
                raise ConfigError(f"That needs the full-screen app. The settings are in {config.app_paths.config}.")
            case Send():
                self._converse(self._client.turn(view.text, None, {}))
                self._offer_the_plan(prompt_session)
            case Draft():
                self.draft = view.text
            case Redraw() if view.then_send:
                return self._act_on(Send(view.then_send), prompt_session)
            case Offer():
                return self._handle(chosen_command(view, self._printer, self._keyboard) or "", prompt_session, False)
            case Redraw():
                self.say(view.text)
                self.draft = self._returned = "\n".join(taken_back(self._session, view.returned))
            case None:
                pass
            case _:
                self._printer.present(view)
        return True

    def _run_and_present(self, work: Callable[[], Awaitable[View]]) -> None:
        self._act_on(self._operate(work, interruptible=True), None)

    async def _copy(self, text: str) -> View:
        return Said(await copy(text, self._session.policy, self._printer.send_to_clipboard))

    async def _log_in(self, name: str, provider: dict[str, str], model: str) -> View:
        await try_and_save(self._controller.config, name, provider, model)
        return Said(ModelChoice(self._controller).use_new_login())

    def _converse(self, exchange: Exchange) -> None:
        exchange.logs_alerts = False
        with self.host.turn_lock or contextlib.nullcontext(), contextlib.closing(exchange.follow()) as following:
            self._watch(exchange.operation, (received and received[0] for received in following))
        exchange.operation.job.result()
        self.has_failed |= bool(exchange.progress.end and exchange.progress.end.error)

    def _operate(self, work: Callable[[], Awaitable[View]], *, interruptible: bool) -> View:
        with self._client.operation(lambda _: work(), interruptible=interruptible) as operation:
            self._watch(operation, operation)
        return Said("Interrupted.") if operation.job.is_stopping else operation.job.result()

    def _watch(self, operation: Operation[Any], events: Iterable[Event | None]) -> None:
        with contextlib.ExitStack() as listening, self._printer.working():
            listening.enter_context(self._keyboard.listening())
            for event in events:
                if isinstance(event, UserMessage):  # The prompt has shown it.
                    self.draft = ""
                else:
                    self._printer.on_event(event)
                if isinstance(event, ToolStarted | ToolResult) and self._runs_here(event.name):
                    self._printer.draw()
                    listening.close()  # It may call input().
                    if isinstance(event, ToolResult):
                        listening.enter_context(self._keyboard.listening())
                if self._keyboard.saw_escape():
                    operation.job.stop()

    def _runs_here(self, name: str) -> bool:
        tool = Extensions(self._controller).custom_tools.get(name)
        return isinstance(tool, CustomTool) and tool.blocks_its_caller

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        """Meanwhile, this thread's keyboard answers approvals and forms."""
        thread = threading.current_thread()

        def answer(question: Question) -> Answer:
            if threading.current_thread() is not thread:  # A turn in the background has no terminal.
                return "deny"
            self._printer.make_way()
            given = approval(question, self._printer, self._keyboard, lambda: self.agent.interrupted)
            if given is None:
                self.agent.interrupt()
            return given or "deny"

        def fill_in(form: Form) -> FormAnswer:
            if threading.current_thread() is not thread:
                return "decline"
            self._printer.make_way()
            if isinstance(form, ModelQuestion):
                if (given := answered(form, self._printer, self._keyboard)) == "cancel":
                    self.agent.interrupt()
                return given
            return filled_in(form, self._printer, self._keyboard, lambda: self.agent.interrupted)

        with contextlib.ExitStack() as handlers:
            if self._keyboard.is_there:  # A handler of the program's own was added earlier, and so comes first.
                requests = self._controller.requests
                handlers.callback(requests.add_handler(Question, lambda question: call_back(partial(answer, question))))
                handlers.callback(requests.add_handler(Form, lambda form: call_back(partial(fill_in, form))))
                handlers.callback(requests.add_handler(ModelQuestion, lambda form: call_back(partial(fill_in, form))))
            yield
