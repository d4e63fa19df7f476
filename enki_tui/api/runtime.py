"""Many sessions for a server: one agent each, one send at a time, and listeners for those who watch."""

import asyncio
import inspect
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, TypeVar, Unpack

from enki_tui.api.display import DisplayOptions, Json, Projection, check, extract_display_images, to_display_messages
from enki_tui.api.driver import log
from enki_tui.api.enkiball import Enkiball
from enki_tui.api.exchange import Exchange, Images, TurnOptions, stopped_when_dropped
from enki_tui.api.results import ChatResult
from enki_tui.api.store import SessionRecord, SessionStore
from enki_tui.core.events import Event
from enki_tui.core.ports import Blobs
from enki_tui.sessions.chat_form import Messages
from enki_tui.sessions.repository import new_id

Result = TypeVar("Result")


class SessionBusy(RuntimeError):
    """The session has a turn running."""


@dataclass
class _Send:
    """It counts from before its session is loaded."""

    exchange: Exchange | None = None
    was_stopped: bool = False

    @property
    def is_at_work(self) -> bool:
        operation = self.exchange and self.exchange.operation
        return not (self.was_stopped or (operation and (operation.stopping or operation.ended.done())))

    def stop(self) -> None:
        self.was_stopped = True
        if self.exchange:
            self.exchange.operation.stop()


class SessionRuntime:
    """Use it from one event loop. Every step of its sessions is saved as it happens."""

    def __init__(self, prepare: Callable[[Enkiball], object] | None = None, **options: Any) -> None:
        """`options` go to each Enkiball, and `prepare` gets each before its first turn, to register tools."""
        inspect.signature(Enkiball).bind(persist=True, **options)
        self._options, self._prepare = options, prepare
        self._agents: dict[str, Enkiball] = {}
        self._changing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._sends: dict[str, _Send] = {}
        self._is_closed = False
        self._listeners: dict[object, tuple[Callable[[Any, str], object], DisplayOptions | None]] = {}

    async def new_session(self, name: str | None = None) -> str:
        """Gives its id."""

        async def begin() -> str:
            # Saved at once, so that the id still opens after a release or a restart.
            agent = await asyncio.to_thread(self._build, lambda agent: agent.save_session(name))
            self._agents[session_id := agent.session_store.current_session_id] = agent
            return session_id

        self._refuse_if_closed()
        return await self._change(new_id(), begin)

    async def resume_session(self, session_id: str) -> Enkiball:
        """The session's agent, which is loaded if need be. FileNotFoundError if there is no such session."""

        async def load() -> Enkiball:
            if session_id not in self._agents:
                self._agents[session_id] = await asyncio.to_thread(self._build, lambda a: a.load_session(session_id))
            return self._agents[session_id]

        self._refuse_if_closed()
        is_ready = session_id in self._agents and session_id not in self._changing
        return self._agents[session_id] if is_ready else await self._change(session_id, load)

    async def release(self, session_id: str) -> None:
        """Stop its turn and free its memory. It stays saved, and the next use loads it again."""

        async def unload() -> None:
            if agent := self._agents.pop(session_id, None):
                await asyncio.to_thread(agent.shutdown)

        self.abort(session_id)
        self._sends.pop(session_id, None)
        await self._change(session_id, unload)

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise RuntimeError("This SessionRuntime is closed.")

    async def _change(self, session_id: str, change: Callable[[], Awaitable[Result]]) -> Result:
        """One at a time, and to its end even if the client has gone, or the log would stay locked."""

        async def in_its_turn() -> Result:
            async with lock:
                return await change()

        lock = self._changing.setdefault(session_id, asyncio.Lock())
        return await asyncio.shield(in_its_turn())

    def _build(self, begin: Callable[[Enkiball], object]) -> Enkiball:
        agent = Enkiball(persist=True, **self._options)
        try:
            if self._prepare:
                self._prepare(agent)
            begin(agent)
        except BaseException:
            agent.shutdown()
            raise
        return agent

    async def list_sessions(self, limit: int | None = None) -> list[SessionRecord]:
        """The newest first."""
        store = SessionStore(self._options.get("cwd"), session_dir=self._options.get("session_dir"))
        return (await asyncio.to_thread(store.list_sessions))[:limit]

    def send_user_text(
        self,
        session_id: str,
        text: str,
        images: Images = None,
        *,
        busy_behavior: Literal["reject", "interrupt"] = "reject",
        **options: Unpack[TurnOptions],
    ) -> AsyncGenerator[Event | ChatResult]:
        """The turn's events, and then its result. Leaving early interrupts it."""
        if busy_behavior not in ("reject", "interrupt"):
            raise ValueError('busy_behavior must be "reject" or "interrupt".')
        send = _Send()

        async def run() -> AsyncGenerator[Event | ChatResult]:
            if self.is_busy(session_id) and busy_behavior == "reject":
                raise SessionBusy(f"The session is busy: {session_id}")
            self.abort(session_id)
            self._sends[session_id] = send
            try:
                agent = await self.resume_session(session_id)
                exchange = send.exchange = await asyncio.to_thread(agent._turn, text, images, options)
                if send.was_stopped:
                    send.stop()
                async with exchange.operation:
                    async for event in exchange.operation:
                        if heard := await exchange.atake(event):
                            await self._tell(heard[0], session_id, agent._driver.agent.session.blobs)
                            yield heard[0]
                        exchange.stop_if_asked()
            finally:
                if self._sends.get(session_id) is send:
                    del self._sends[session_id]
            yield exchange.result()

        return stopped_when_dropped(run(), send.stop)

    def is_busy(self, session_id: str) -> bool:
        return session_id in self._sends and self._sends[session_id].is_at_work

    def abort(self, session_id: str) -> bool:
        """Interrupt the running turn, and say whether there was one."""
        if was_busy := self.is_busy(session_id):
            self._sends[session_id].stop()
        return was_busy

    async def get_messages(self, session_id: str) -> Messages:
        agent = await self.resume_session(session_id)
        return await asyncio.to_thread(lambda: agent.messages)

    async def get_display_messages(self, session_id: str, **options: Unpack[DisplayOptions]) -> list[Json]:
        return await asyncio.to_thread(to_display_messages, await self.resume_session(session_id), **options)

    async def get_display_images(self, session_id: str, **options: Unpack[DisplayOptions]) -> list[Json]:
        return extract_display_images(await self.get_display_messages(session_id, **options))

    def on_event(self, listener: Callable[[Event, str], object]) -> Callable[[], object]:
        """`listener(event, session_id)`, plain or async, hears every session. Call what is returned to remove it."""
        return self._listen(listener, None)

    def on_display_event(
        self, listener: Callable[[Json, str], object], **options: Unpack[DisplayOptions]
    ) -> Callable[[], object]:
        check(options)
        return self._listen(listener, options)

    def _listen(self, listener: Callable[[Any, str], object], options: DisplayOptions | None) -> Callable[[], object]:
        self._listeners[key := object()] = listener, options
        return partial(self._listeners.pop, key, None)

    async def _tell(self, event: Event, session_id: str, blobs: Blobs) -> None:
        for listener, options in list(self._listeners.values()):
            told: Event | Json | None = event
            if options is not None:
                project = partial(Projection(blobs, options).event, event)
                told = await asyncio.to_thread(project) if getattr(event, "images", ()) else project()
            try:
                if told and inspect.isawaitable(answer := listener(told, session_id)):
                    await answer
            except Exception:  # A watcher's broken socket must not end another's turn.
                log.exception("A listener failed on an event of session %s", session_id)

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.gather(*map(self.release, {*self._agents, *self._changing}))
        await asyncio.gather(*map(self.release, list(self._agents)))  # Those that were being made.

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
