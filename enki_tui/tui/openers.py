"""What the app does for a command that returns `Open`. Each screen is imported when it is first wanted."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from textual.app import App

from enki_tui.commands import clipboard
from enki_tui.commands.method import cited, experiment
from enki_tui.commands.registry import Registry
from enki_tui.config.files import save_setting
from enki_tui.core.entries import Reply
from enki_tui.core.text import counted
from enki_tui.core.timeline import local_time
from enki_tui.core.views import Listing, Open, Said, View
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.mcp_servers import McpServers
from enki_tui.runtime.model_choice import ModelChoice
from enki_tui.runtime.prompt import Prompt
from enki_tui.runtime.tasks import TaskActions
from enki_tui.tui.hosted import Hosted
from enki_tui.tui.keys import ACTIONS, NOT_IN_A_BROWSER, OF_THE_PROMPT, label
from enki_tui.tui.other_sessions import OtherSessions
from enki_tui.tui.own_editor import edited
from enki_tui.tui.pasting import paste_from_clipboard
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.screens.picker import Picker
from enki_tui.tui.screens.transcript_panel import TranscriptPanel
from enki_tui.tui.widgets import Choice

_SEARCHED_CHARACTERS = 2_000


@dataclass
class Openers:
    """One method for each screen. Each gets the command's argument, and ends when its screen closes."""

    controller: Controller
    chat: ChatScreen
    commands: Registry
    hosted: Hosted
    others: OtherSessions
    start_command: Callable[[str], None]
    start_interruptible: Callable[[Callable[[], Awaitable[View]]], None]

    @property
    def app(self) -> App[object]:
        return self.chat.app

    async def open(self, request: Open) -> View:
        openers: dict[str, Callable[[str], Awaitable[View]]] = {
            "login": self._login,
            "sessions": self._sessions,
            "running": self._running,
            "detach": self._detach,
            "review": self._review,
            "rewind": self._rewind,
            "history": self._history,
            "images": self._images,
            "mcp": self._mcp,
            "help": self._help,
            "evidence": self._evidence,
            "playback": self._playback,
            "tasks": lambda _: self._tasks(None),
            "agents": lambda _: self._tasks("agent"),
            "btw": self._btw,
            "palette": self._palette,
            "models": self._models,
            "theme": self._theme,
            "copy": self._copy,
            "selection": self._selection,
            "editor": self._editor,
            "paste": self._paste,
            "custom": self.hosted.custom_command,
            "debug": self.hosted.debug,
        }
        return await openers[request.screen](request.argument)

    async def _login(self, argument: str) -> View:
        from enki_tui.tui.screens.login import LoginScreen

        if not await self.app.push_screen_wait(LoginScreen(self.controller.config)):
            return None
        return Said(ModelChoice(self.controller).use_new_login())

    async def _sessions(self, query: str) -> View:
        from enki_tui.tui.screens.sessions import SessionsScreen

        line = await self.app.push_screen_wait(SessionsScreen(self.controller.session, self.others, query))
        view = await self.commands.run(line) if line else None
        return await self.open(view) if isinstance(view, Open) else view

    async def _running(self, text: str) -> View:
        match text.split(maxsplit=1):
            case []:
                return await self._sessions("")
            case [action, *prompt] if action.lower() == "new":
                self.others.start("".join(prompt))
            case [action, name] if action.lower() == "stop":
                other = await self.others.named(name)
                await asyncio.to_thread(other.stop)
                return Said(f"Stopped “{other.title or other.session_id}”.")
            case _:
                self.others.switch_to(await self.others.named(text))
        return None

    async def _detach(self, argument: str) -> None:
        session_id = self.controller.session.id
        if self.controller.has_work:
            words = f"Detached, and it goes on. To see it: enkiball --attach {session_id}"
        elif self.controller.session.can_be_resumed:
            words = f"Nothing was running, so the session has ended. To open it again: enkiball --attach {session_id}"
        else:
            words = "Nothing was running, so the session has ended."
        self.others.detachable().detach(words)

    async def _review(self, argument: str) -> View:
        from enki_tui.tui.screens.review import ReviewScreen

        scope, *paths = shlex.split(argument)
        review = self.controller.review
        changes = await review.changes(scope, paths)
        return await self.app.push_screen_wait(ReviewScreen(review, scope, paths, changes.patch, changes.remark))

    async def _rewind(self, argument: str) -> View:
        listing = await self.commands.run("/rewind list")
        if not isinstance(listing, Listing):
            return listing
        choices = [Choice(count, text) for count, text in listing.rows]
        count = await self.app.push_screen_wait(Picker("Edit and resend which message?", choices))
        return await self.commands.run(f"/revert {count}") if count else None

    async def _history(self, argument: str) -> None:
        earlier = list(dict.fromkeys(reversed(self.chat.prompt.earlier)))
        choices = [Choice(str(place), text[:_SEARCHED_CHARACTERS]) for place, text in enumerate(earlier)]
        if place := await self.app.push_screen_wait(Picker("What you have typed before", choices)):
            self.chat.prompt.restore([earlier[int(place)]])

    async def _images(self, argument: str) -> None:
        from enki_tui.tui.screens.images import ImageTray

        await self.app.push_screen_wait(ImageTray(self.controller.session))

    async def _mcp(self, argument: str) -> None:
        from enki_tui.tui.screens.mcp import McpScreen

        async def run_command(line: str) -> View:
            view = await self.commands.run(line)
            if not (isinstance(view, Said) and panel in self.app.screen_stack):
                return view
            panel.tell(view)
            return None

        panel = McpScreen(
            McpServers(self.controller), lambda line: self.start_interruptible(partial(run_command, line))
        )
        await self.app.push_screen_wait(panel)

    async def _tasks(self, kind: str | None) -> View:
        from enki_tui.tui.screens.tasks import TasksScreen

        tasks = TaskActions(self.controller)
        if not tasks.listed(kind):
            return await self.commands.run("/agents list" if kind else "/tasks list")
        await self.app.push_screen_wait(TasksScreen(tasks, kind))
        return None

    async def _evidence(self, citation: str) -> None:
        from enki_tui.tui.screens.playback import PlaybackScreen

        call, result, text = await cited(self.controller.session.record, citation)
        title = f"[E{result.id}] {local_time(result.time)}"
        entries = (Reply((call,), ""), replace(result, text=text))
        await self.app.push_screen_wait(PlaybackScreen([(title, entries)]))

    async def _playback(self, argument: str) -> None:
        from enki_tui.tui.screens.playback import PlaybackScreen

        place, steps = await experiment(self.controller.session.record, argument.split())
        pages = [
            (f"Turn {place}, step {count} of {len(steps)}, +{step.seconds:.1f} s", (step.opening, *step.rest))
            for count, step in enumerate(steps, 1)
        ]
        await self.app.push_screen_wait(PlaybackScreen(pages))

    async def _help(self, argument: str) -> None:
        from enki_tui.tui.screens.help import HelpScreen

        await self.app.push_screen_wait(HelpScreen(self.chat.keys, self.commands, in_browser=self.app.is_web))

    async def _btw(self, question: str) -> None:
        from enki_tui.tui.screens.btw import BtwScreen

        prompt = Prompt(question, await self.hosted.context_for_btw())
        await self.app.push_screen_wait(BtwScreen(partial(self.controller.ask_side_question, prompt)))

    async def _palette(self, argument: str) -> None:
        commands = [Choice(f"/{command.name}", f"/{command.name}", command.summary) for command in self.commands]
        left_out = (
            *OF_THE_PROMPT,
            "palette",
            "cancel",
            "quit",
            *((*NOT_IN_A_BROWSER, "paste") if self.app.is_web else ()),
        )
        actions = [action for action in ACTIONS if action not in left_out]
        keys = [Choice(action, label(self.chat.keys[action]), ACTIONS[action][1]) for action in actions]
        chosen = await self.app.push_screen_wait(Picker("Commands", [*commands, *keys]))
        if not chosen:
            return
        if chosen in ACTIONS:
            self.chat.call_later(self.chat.run_action, chosen)
        elif self.commands[chosen.removeprefix("/")].needs_arguments:
            self.chat.prompt.value = f"{chosen} {self.chat.prompt.value}"
        else:
            self.start_command(chosen)

    async def _models(self, argument: str) -> View:
        models = ModelChoice(self.controller)
        current = models.endpoint.name
        known = [current, *models.configured()]

        def choices(names: list[str]) -> list[Choice]:
            roles = [Choice(role, role, target) for role, target in self.controller.config.settings.roles if target]
            return [*(_choice(name, current) for name in dict.fromkeys(names)), *roles]

        async def add_served_models() -> None:
            offered = await models.offered()
            served = [f"{provider}/{name}" for provider, (names, _) in offered.items() for name in names]
            picker.offer(choices([*known, *served]))
            picker.remark("\n".join(f"{provider}: {error}" for provider, (_, error) in offered.items() if error))

        picker = Picker("Model", choices(known), current, remark="Asking the servers for more…")
        asking = self.chat.run_worker(add_served_models(), exit_on_error=False)
        chosen = await self.app.push_screen_wait(picker)
        asking.cancel()
        return await self.commands.run(f"/model {shlex.quote(chosen)}") if chosen else None

    async def _theme(self, name: str) -> View:
        app = self.app
        before = app.theme
        names = sorted(app.available_themes)
        if not name:
            choices = [_choice(theme, before) for theme in names]
            picker = Picker("Theme", choices, before, lambda theme: setattr(app, "theme", theme))
            chosen = await app.push_screen_wait(picker)
            name = chosen or ""
        if name.lower() not in names:
            app.theme = before
            if not name:
                return None
            return Said(f"There is no theme {name!r}. The themes are: {', '.join(names)}.", failed=True)
        app.theme = name.lower()
        await asyncio.to_thread(save_setting, self.controller.config.app_paths.config, "theme", app.theme)
        return Said(f"The theme is now {app.theme}{', but NO_COLOR is set' if app.no_color else ''}.")

    async def _copy(self, argument: str) -> View:
        texts = await asyncio.to_thread(clipboard.texts_to_copy, self.controller.session, argument)
        choices = [Choice(str(n), code, counted(code.count("\n") + 1, "line")) for n, code in enumerate(texts)]
        chosen = "0" if len(texts) == 1 else await self.app.push_screen_wait(Picker("Copy", choices))
        return Said(await self._copy_text(texts[int(chosen)])) if chosen else None

    async def _selection(self, text: str) -> None:
        message = await self._copy_text(text)
        if isinstance(self.app.screen, TranscriptPanel):
            self.app.screen.tell(message)
        else:
            self.chat.activity.flash(message)

    async def _copy_text(self, text: str) -> str:
        policy = self.controller.session.policy
        return await clipboard.copy(text, policy, self.app.copy_to_clipboard, in_browser=self.app.is_web)

    async def _editor(self, argument: str) -> None:
        self.chat.prompt.value = await edited(self.app, self.controller.session.policy, self.chat.prompt.value)

    async def _paste(self, argument: str) -> None:
        self.chat.prompt.paste(await paste_from_clipboard(self.controller.session, in_browser=self.app.is_web))


def _choice(name: str, current: str) -> Choice:
    return Choice(name, name, "in use" if name == current else "")
