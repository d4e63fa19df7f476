"""The sessions browser. It ends with the command that goes to the chosen session, or with None."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container
from textual.content import Content
from textual.screen import Screen
from textual.widgets import Input, OptionList, Static

from enki_tui.core.errors import ConfigError, failure_of
from enki_tui.core.text import counted, one_line, plain
from enki_tui.core.timeline import local_time, on_the_line, turns_of
from enki_tui.runtime.session_actions import SessionActions
from enki_tui.sessions.index import Listed
from enki_tui.sessions.record import Record
from enki_tui.sessions.running import Running
from enki_tui.tools.disk import in_thread
from enki_tui.tui.other_sessions import OtherSessions
from enki_tui.tui.screens.picker import LIST_BINDINGS, Confirmation, Picker, TextQuestion
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints, Transcript
from enki_tui.tui.widgets.field import Field
from enki_tui.tui.widgets.working import is_at_work, start

_MOST_SHOWN = 200
_PAUSE_SECONDS = 0.06  # Keys that come faster cause no search and no preview.
_ENTRIES_READ_AHEAD = 220
_REFRESH_SECONDS = 1


class SessionsScreen(Screen[str | None], inherit_bindings=False):
    """Searches the folder's sessions, below the machine's live ones, with a preview of the highlighted one."""

    CSS_PATH = "sessions.tcss"
    AUTO_FOCUS = "Input"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (100, "wide")]
    BINDINGS = [
        *LIST_BINDINGS,
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("ctrl+r", "rename", priority=True),
        Binding("ctrl+t,ctrl+f", "fork", priority=True),
        Binding("ctrl+s", "export", priority=True),
        Binding("ctrl+x", "delete", priority=True),
        Binding("ctrl+o", "start", priority=True),
        Binding("ctrl+k", "stop", priority=True),
    ]

    def __init__(self, session: SessionActions, others: OtherSessions, query: str = "") -> None:
        super().__init__()
        self._session = session
        self._others = others
        self._elsewhere: dict[str, Running] = {}
        self._listed: dict[str, Listed] = {}
        self._listed_for: str | None = None
        self._input = Field(query, "Search all that was said and done", compact=True, select_on_focus=False)
        self._list = ChoiceList()
        self._preview = Transcript()
        self._remark = Static(id="remark")
        self._list.can_focus = False

    def compose(self) -> ComposeResult:
        yield Static("Sessions", id="heading")
        yield self._input
        with Container(id="panes"):
            yield from (self._list, self._preview)
        yield self._remark
        fork = "Ctrl+F" if self.app.is_web else "Ctrl+T"  # A browser keeps Ctrl+T.
        keys = {"Enter": "open", "Ctrl+O": "new", "Ctrl+K": "stop", "Ctrl+R": "rename", fork: "fork"}
        keys |= {"Ctrl+S": "export", "Ctrl+X": "delete"}
        yield KeyHints(*keys.items(), ("Esc", "back"))

    def on_mount(self) -> None:
        self.on_input_changed()
        self.set_interval(_REFRESH_SECONDS, self._refresh_running)

    async def _refresh_running(self) -> None:
        running = await self._others_that_fit(self._listed_for or "")
        if running != self._elsewhere and self._listed_for is not None:
            self._elsewhere = running
            self._fill_list()

    async def _others_that_fit(self, query: str) -> dict[str, Running]:
        words = query.lower().split()
        return {
            each.session_id: each
            for each in reversed(await self._others.listed())
            if each.session_id != self._session.id
            and (
                each.session_id in self._listed
                or all(word in f"{each.title} {each.workspace}".lower() for word in words)
            )
        }

    def _fill_list(self) -> None:
        # Not by their last sign of life, or the rows would change places under the cursor.
        running = sorted(self._elsewhere.values(), key=lambda each: (each.is_live, each.session_id), reverse=True)
        stored = [item for item in self._listed.values() if item.id not in self._elsewhere][:_MOST_SHOWN]
        self._list.choices = [
            *map(_running_choice, running),
            *(_choice(item, depth, self._session.id) for item, depth in _as_tree(stored)),
        ]

    def on_input_changed(self) -> None:
        self._attempt(self._search, "search")

    def _attempt(self, work: Callable[[], Awaitable[None]], group: str) -> None:
        async def run() -> None:
            try:
                await work()
            except Exception as error:
                self._remark.update(Content.styled(one_line(failure_of(error).message, 400), "$error"))

        if not (group == "action" and is_at_work(self, group)):  # A key pressed twice opens one dialog.
            start(self, run, group)

    async def _search(self, said: str = "") -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        query = self._input.value
        index = self._session.store.index
        present = self._session.id
        self._remark.update("Searching… (the first search reads every session)" if query else "")
        listed = await in_thread(lambda stop: index.listing(query, stop))
        self._listed = {item.id: item for item in listed}
        self._elsewhere = await self._others_that_fit(query)
        self._fill_list()
        if query != self._listed_for:
            newest = next((item.id for item in listed if item.id != present), "")
            self._list.go_to(self._list.choices[0].value if self._elsewhere else newest)
        self._listed_for = query
        found = counted(len(listed), "session")
        if len(listed) > _MOST_SHOWN:
            found += f"; the newest {_MOST_SHOWN} are shown"
        if live := sum(each.is_live for each in self._elsewhere.values()):
            found = f"{live} more running on this machine · {found} here"
        none = "No session here holds that." if query else "There is no saved session in this folder yet."
        self._remark.update(
            Content(plain(said or next(iter(index.unreadable.values()), found if listed or live else none)))
        )
        self._highlighted()

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    @on(OptionList.OptionHighlighted)
    def _highlighted(self) -> None:
        self._attempt(self._show_preview, "preview")

    async def _show_preview(self) -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        if (choice := self._list.chosen) is None:
            return self._preview.start_over()
        store = self._session.store
        if other := self._elsewhere.get(choice.value):
            record = Record(store.path_for(other.session_id, other.workspace))
            if not record.path.exists() and choice.value in self._listed:  # It began in a folder above its own.
                record = await asyncio.to_thread(store.find, choice.value)
        else:
            record = await asyncio.to_thread(store.find, choice.value)
        line = on_the_line(record.backwards())
        self._preview.start_over(chain(await asyncio.to_thread(lambda: list(islice(line, _ENTRIES_READ_AHEAD))), line))
        self._preview.highlight = ""
        self._preview.highlight = next(iter(self._input.value.replace('"', " ").split()), "")
        await self._preview.find()
        return None

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _resume(self) -> None:
        async def resume() -> None:
            if self._listed_for != self._input.value:
                await self._search()
            if (choice := self._list.chosen) and choice.value == self._session.id:
                self.dismiss(None)
            elif choice:
                self.dismiss(f"/{'running' if choice.value in self._elsewhere else 'resume'} {choice.value}")

        self._attempt(resume, "search")

    def _chosen(self) -> Listed:
        if (choice := self._list.chosen) is None:
            raise ConfigError("No session is chosen.")
        if choice.value not in self._listed:
            raise ConfigError("That session is another folder's, or has no message yet.")
        return self._listed[choice.value]

    def action_start(self) -> None:
        self.dismiss("/running new")

    def action_stop(self) -> None:
        async def stop() -> None:
            other = self._elsewhere.get(self._list.chosen.value) if self._list.chosen else None
            if not (other and other.is_live):
                raise ConfigError("Only another session that is running can be stopped.")
            name = one_line(other.title or other.session_id, 50)
            if await self.app.push_screen_wait(Confirmation(f"Stop “{name}”?", "Its turn is interrupted, and saved.")):
                await asyncio.to_thread(other.stop)
                await self._search(f"Stopped “{name}”.")

        self._attempt(stop, "action")

    def action_rename(self) -> None:
        async def rename() -> None:
            item = self._chosen()
            if name := await self.app.push_screen_wait(TextQuestion("Rename", item.name, item.title)):
                await self._session.rename(item.id, name)
                await self._search()

        self._attempt(rename, "action")

    def action_fork(self) -> None:
        async def fork() -> None:
            record = await asyncio.to_thread(self._session.store.find, self._chosen().id)
            turns = turns_of(await asyncio.to_thread(record.outline))
            choices = [Choice(str(n), f"{n:>3}  {one_line(t.opening.text, 100)}") for n, t in enumerate(turns, 1)]
            if turn := await self.app.push_screen_wait(Picker("Fork after which turn?", choices, str(len(turns)))):
                self.dismiss(f"/session fork {turn} {record.id}")

        self._attempt(fork, "action")

    def action_export(self) -> None:
        async def export() -> None:
            record = await asyncio.to_thread(self._session.store.find, self._chosen().id)
            path = await asyncio.to_thread(self._session.export, record)
            self._remark.update(Content(plain(f"Exported to {path}")))

        self._attempt(export, "action")

    def action_delete(self) -> None:
        async def delete() -> None:
            item = self._chosen()
            question = Confirmation(f"Delete “{one_line(item.title, 50)}”?", "That cannot be undone.")
            if await self.app.push_screen_wait(question):
                await self._search(await self._session.delete(item.id))

        self._attempt(delete, "action")


def _as_tree(listed: Sequence[Listed]) -> Iterator[tuple[Listed, int]]:
    """Each fork under its parent. A family stands where its newest member would."""
    waiting = {item.id: item for item in listed}

    def family(item: Listed, depth: int) -> Iterator[tuple[Listed, int]]:
        del waiting[item.id]
        yield item, depth
        for fork in [other for other in waiting.values() if other.forked_from == item.id]:
            yield from family(fork, depth + 1)

    while waiting:
        root = next(iter(waiting.values()))
        seen = set[str]()
        while root.forked_from in waiting and root.id not in seen:
            seen.add(root.id)
            root = waiting[root.forked_from]
        yield from family(root, 0)


def _choice(item: Listed, depth: int, present: str) -> Choice:
    facts = " · ".join(filter(None, (local_time(item.updated), counted(item.turns, "turn"), item.match)))
    return Choice(item.id, item.title, "open now" if item.id == present else "", facts, depth)


def _running_choice(other: Running) -> Choice:
    mark = "●" if other.is_live else "○"
    facts = " · ".join(filter(None, (other.standing, other.cost, Path(other.workspace).name, other.last_line)))
    return Choice(other.session_id, f"{mark} {other.title or 'New session'}", below=facts)
