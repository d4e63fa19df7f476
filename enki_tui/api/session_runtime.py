"""Many sessions for a server: one agent each, one send at a time, and listeners for those who watch."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self, Unpack

from enki_tui.api.display import DisplayOptions, Json, Projection, check, extract_display_images, to_display_messages
from enki_tui.api.enkiball import Enkiball, client_of
from enki_tui.api.exchange import Images, PathLike, TurnOptions, stopped_when_dropped
from enki_tui.api.log import log
from enki_tui.api.results import ChatResult
from enki_tui.api.store import SessionRecord, SessionStore
from enki_tui.core.events import Event
from enki_tui.core.ports import Blobs
from enki_tui.runtime.jobs import Job
from enki_tui.runtime.manager import SessionManager
from enki_tui.sessions.chat_form import Messages


class SessionBusy(RuntimeError):
    """Raised by `SessionRuntime.send_user_text` when the session already has a turn running."""


@dataclass
class _Send:
    """One call of `send_user_text`. It has no job while its session is being loaded, and is active even then."""

    job: Job[Any] | None = None
    was_stopped: bool = False

    @property
    def is_active(self) -> bool:
        return not self.was_stopped and (self.job is None or self.job.is_active)

    def stop(self) -> None:
        self.was_stopped = True
        if self.job:
            self.job.stop()


class SessionRuntime:
    """Many sessions for a server, each with an `Enkiball` that saves every step. Use it from one event loop."""

    def __init__(self, prepare: Callable[[Enkiball], object] | None = None, **options: Any) -> None:
        """`options` go to each Enkiball, and `prepare` gets each before its first turn, to register tools."""
        inspect.signature(Enkiball).bind(persist=True, **options)
        self._options = options
        self._options_by_session: dict[str, dict[str, Any]] = {}
        self._prepare = prepare
        self._manager = SessionManager[Enkiball](
            lambda agent: client_of(agent).controller, on_release=lambda agent: client_of(agent).cancel_background()
        )
        self._sends: dict[str, _Send] = {}
        self._listeners: dict[object, tuple[Callable[[Any, str], object], DisplayOptions | None]] = {}

    async def new_session(self, name: str | None = None, **options: Any) -> str:
        """Returns its id. `options`, such as `cwd` and `mcp_servers`, override the runtime's for this session."""
        self._refuse_if_closed()
        # Saved at once, so that the id still opens after a release or a restart.
        return await self._manager.add(partial(self._build, options, lambda agent: agent.save_session(name)))

    async def resume_session(self, session_id: str, **options: Any) -> Enkiball:
        """The session's agent, which is loaded if need be. FileNotFoundError if there is no such session.

        Options are not stored. After a restart, give those of `new_session` again, before any other call.
        """
        self._refuse_if_closed()
        wanted = self._options_by_session.get(session_id, {}) | options
        build = partial(self._build, wanted, lambda agent: agent.load_session(session_id))
        agent = await self._manager.get(session_id, build)
        if options and wanted != self._options_by_session.get(session_id, {}):
            raise ValueError(f"The session {session_id} is already loaded with other options. Release it first.")
        return agent

    async def release(self, session_id: str) -> None:
        """Stop its turn and free its memory. It stays saved, and the next use loads it again."""
        self.abort(session_id)
        self._sends.pop(session_id, None)
        await self._manager.release(session_id)

    def _refuse_if_closed(self) -> None:
        if self._manager.is_closed:
            raise RuntimeError("This SessionRuntime is closed.")

    def _build(self, options: dict[str, Any], open_session: Callable[[Enkiball], object]) -> Enkiball:
        agent = Enkiball(persist=True, **self._options | options)
        try:
            if self._prepare:
                self._prepare(agent)
            open_session(agent)
        except BaseException:
            agent.shutdown()
            raise
        if options:
            self._options_by_session[agent.session_store.current_session_id] = options
        return agent

    async def list_sessions(self, limit: int | None = None, *, cwd: PathLike | None = None) -> list[SessionRecord]:
        """Those of the runtime's folder, or of `cwd`. The newest first."""
        store = SessionStore(cwd or self._options.get("cwd"), session_dir=self._options.get("session_dir"))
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
                client = client_of(await self.resume_session(session_id))
                exchange = await asyncio.to_thread(client.turn, text, images, options)
                send.job = exchange.operation.job
                if send.was_stopped:
                    send.stop()
                async with exchange.operation:
                    async for event in exchange.operation:
                        if received := await exchange.atake(event):
                            await self._notify(received[0], session_id, client.controller.session.log.blobs)
                            yield received[0]
                        exchange.stop_if_asked()
            finally:
                if self._sends.get(session_id) is send:
                    del self._sends[session_id]
            yield exchange.result()

        return stopped_when_dropped(run(), send.stop)

    def is_busy(self, session_id: str) -> bool:
        return session_id in self._sends and self._sends[session_id].is_active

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
        """`listener(event, session_id)`, plain or async, gets every session's events. Returns its remover."""
        return self._listen(listener, None)

    def on_display_event(
        self, listener: Callable[[Json, str], object], **options: Unpack[DisplayOptions]
    ) -> Callable[[], object]:
        check(options)
        return self._listen(listener, options)

    def _listen(self, listener: Callable[[Any, str], object], options: DisplayOptions | None) -> Callable[[], object]:
        key = object()
        self._listeners[key] = (listener, options)
        return partial(self._listeners.pop, key, None)

    async def _notify(self, event: Event, session_id: str, blobs: Blobs) -> None:
        for listener, options in list(self._listeners.values()):
            shown: Event | Json | None = event
            if options is not None:
                project = partial(Projection(blobs, options).event, event)
                shown = await asyncio.to_thread(project) if getattr(event, "images", ()) else project()
            try:
                if shown and inspect.isawaitable(answer := listener(shown, session_id)):
                    await answer
            except Exception:  # A watcher's broken socket must not end another's turn.
                log.exception("A listener failed on an event of session %s", session_id)

    async def close(self) -> None:
        for session_id in list(self._sends):
            self.abort(session_id)
        await self._manager.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
