"""The one owner of a running session: it starts, queues and interrupts turns, whichever front ends watch."""

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from enki_tui.agent.build import build_agent
from enki_tui.config.rule_syntax import NETWORK
from enki_tui.core.approvals import Question
from enki_tui.core.entries import Notice, TurnEnd, UserMessage
from enki_tui.core.errors import failure_of
from enki_tui.core.events import Emit, Event, Idle
from enki_tui.core.feature import Feature
from enki_tui.core.inbox import check_prompt
from enki_tui.core.subscribers import Unsubscribe
from enki_tui.core.text import inside_notice, well_formed
from enki_tui.features.tasks.reports import is_worth_a_turn
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.jobs import Job, JobQueue
from enki_tui.runtime.presence import Presence
from enki_tui.runtime.prompt import Prompt
from enki_tui.runtime.requests import Requests
from enki_tui.runtime.review import Review
from enki_tui.runtime.session_actions import SessionActions
from enki_tui.runtime.side_work import run_side_question, run_user_command
from enki_tui.runtime.status import SessionStatus, status_of

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """One with a person at it, who can be asked at any time."""

    listener: Emit
    features: Sequence[Feature] = ()  # They wrap each turn that `send` starts.
    turn_lock: Callable[[], AbstractAsyncContextManager[Any]] = contextlib.nullcontext  # Held during each such turn.


class Controller:
    """Use it on its event loop. Only `new_job`, `queue`, `subscribe`, `interrupt` and `suspend` suit any thread.

    Front ends leave `agent` alone. It is for the use cases in this package, and for the slash commands.
    """

    def __init__(self, config: Configuration, loop: asyncio.AbstractEventLoop) -> None:
        self.config = config
        self.loop = loop
        self._events = config.setup.events
        self._events.loop = loop
        self._front_ends: list[FrontEnd] = []
        self.requests = Requests(
            self._events.emit,
            session_id=lambda: self.session.id,
            is_attached=lambda: bool(self._front_ends),
            allows_approval=config.options.approval,
        )
        self.agent = build_agent(config.setup, self.requests)
        self.session = SessionActions(self.agent)
        self.review = Review(self.agent)
        self.presence = Presence(self.agent, self.requests)
        self.queue = JobQueue(lambda: self.agent.busy)
        self._turn: Job[TurnEnd | None] | None = None  # The one that answers what `send` has queued.
        self._commands: set[Job[Any]] = set()
        self._side_questions: set[Job[Any]] = set()
        self._report_waiter: asyncio.Task[None] | None = None

    def subscribe(self, listener: Emit) -> Unsubscribe:
        return self._events.subscribe(listener)

    def set_fallback(self, listener: Emit | None) -> Emit | None:
        """It gets the events that come while nobody is subscribed. Returns the one that it replaces."""
        return self._events.set_fallback(listener)

    def report_between_turns(self) -> None:
        """A task's end is then an event at once. Otherwise it waits for the next turn, unless somebody is attached."""
        self.agent.features.tasks.reports_between_turns = True

    def attach(self, front_end: FrontEnd) -> Unsubscribe:
        """Subscribe for a person. Then requests wait for an answer, and the session starts turns by itself.

        A request that is waiting when the last front end leaves stays in `status`, for the next.
        """

        def on_event(event: Event) -> None:
            front_end.listener(event)
            if is_worth_a_turn(event) and self._turn is None and self._report_waiter is None:
                self._report_waiter = asyncio.create_task(self._answer_reports())

        def detach() -> None:
            unsubscribe()
            if front_end in self._front_ends:
                self._front_ends.remove(front_end)

        self._front_ends.append(front_end)
        unsubscribe = self.subscribe(on_event)
        return detach

    @property
    def has_turn(self) -> bool:
        """Whether a turn that `send` started is running or waiting to."""
        return self._turn is not None

    @property
    def has_work(self) -> bool:
        """Whether anything is running or waiting, which the session's end would cut short."""
        jobs = (self._turn, self._report_waiter, self._commands, self._side_questions, self.queue.pending)
        return any((*jobs, self.agent.busy, self.requests.waiting, self.agent.features.tasks.live()))

    def status(self) -> SessionStatus:
        requests = tuple(pending.request for pending in self.requests.waiting.values())
        return status_of(self.agent, busy=self.has_turn or self.agent.busy, requests=requests)

    def warm_up(self) -> None:
        self.agent.warm_up()

    def send(self, text: str, context: str = "") -> Job[TurnEnd | None]:
        """Queue a message, with the attached images. The running turn gets it at its next step, or else one starts."""
        self._queue_message(text, context)
        return self._turn or self._start_turn(time.monotonic())

    def take_back(self) -> list[UserMessage]:
        """Withdraw the messages that the model has not seen yet."""
        return self.agent.inbox.take_back()

    def _queue_message(self, text: str, context: str) -> UserMessage:
        check_prompt(text, context)
        agent = self.agent
        message = UserMessage(well_formed(text), tuple(agent.attachments.take(agent.session.blobs)))
        if context:
            agent.inbox.put_with_context(message, Notice(inside_notice(context)))
        else:
            agent.inbox.put(message)
        return message

    def _start_turn(self, busy_since: float) -> Job[TurnEnd | None]:
        async def work() -> TurnEnd | None:
            async with contextlib.AsyncExitStack() as locks:
                for front_end in self._front_ends.copy():
                    await locks.enter_async_context(front_end.turn_lock())
                # Only now, since whoever held such a lock may have had turns of their own to run.
                self.queue.add(job, wait=True)
                await job.wait_for_its_turn()
                await self.session.reopen()
                if not self.agent.inbox:
                    return None
                return await self.agent.run_turn([feature for one in self._front_ends for feature in one.features])

        job = self._turn = Job(self.loop, work)
        job.ended.add_done_callback(lambda _: self._after_turn(job, busy_since))
        job.start()
        return job

    def _after_turn(self, job: Job[TurnEnd | None], busy_since: float) -> None:
        self._turn = None
        if not self._front_ends:
            return
        try:
            end = job.result()
        except Exception as error:  # From outside the loop, which would have reported it.
            end = TurnEnd("error", failure_of(error))
            self._events.emit(end)
        if end and end.stop == "done" and self.agent.inbox and not job.is_stopping:
            self._start_turn(busy_since)
        else:
            self._events.emit(Idle(time.monotonic() - busy_since, interrupted=job.was_cancelled))

    async def _answer_reports(self) -> None:
        """A task's report that comes during /compact or a command of the user's waits for its end."""
        try:
            await self.agent.wait_until_idle()
        finally:
            self._report_waiter = None
        if self._front_ends and self._turn is None and self.agent.inbox:
            self._start_turn(time.monotonic())

    def new_job(self, work: Callable[[], Awaitable[Result]], *, interruptible: bool = True) -> Job[Result]:
        """For a caller who waits for the result. Add it to `queue`, and start it."""

        async def reopened() -> Result:
            await self.session.reopen()
            return await work()

        return Job(self.loop, reopened, interruptible=interruptible)

    async def run_prompt(self, prompt: Prompt, outer: Sequence[Feature] = ()) -> TurnEnd:
        """The work of a job: one turn for this message."""
        self.agent.features.goals.change(self.agent.as_turn(), until=prompt.until, text=prompt.goal)
        self.agent.attachments += prompt.images
        message = self._queue_message(prompt.text, prompt.context)
        try:
            return await self.agent.run_turn(outer)
        finally:  # A turn that ended early must leave nothing to the next, but for what a person has queued.
            if self._front_ends:
                self.agent.inbox.withdraw(message)
            else:
                self.agent.inbox.clear()

    async def run_side_question(self, prompt: Prompt, listener: Emit, outer: Sequence[Feature] = ()) -> TurnEnd:
        """The work of a job: one turn that the conversation does not keep. Its events go to `listener` alone."""
        images = prompt.images.take(self.agent.session.blobs)
        return await run_side_question(self.agent, prompt.text, prompt.context, images, outer, listener)

    async def run_user_command(self, command: str, *, is_typed: bool = False) -> None:
        """The work of a job: `!COMMAND`. One that a person has typed at the prompt needs no approval."""
        await run_user_command(self.agent, command, is_typed=is_typed)

    async def run_command(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Run slow work of the user's outside the queue. `interrupt_all` makes this raise CancelledError."""
        return await self._run_beside_the_queue(work, self._commands)

    async def ask_side_question(self, prompt: Prompt, listener: Emit) -> TurnEnd:
        """`run_side_question` at once, also during a turn. Cancel the caller to interrupt it."""
        return await self._run_beside_the_queue(lambda: self.run_side_question(prompt, listener), self._side_questions)

    async def _run_beside_the_queue(self, work: Callable[[], Awaitable[Result]], group: set[Job[Any]]) -> Result:
        job = self.new_job(work)
        group.add(job)
        job.ended.add_done_callback(lambda _: group.discard(job))
        job.start()
        try:
            await job.wait()
        finally:
            job.stop()
        if job.was_cancelled:
            raise asyncio.CancelledError
        return cast(Result, job.result())

    def interrupt(self) -> None:
        """Stop the job that is running, and leave those that wait behind it."""
        for job in self.queue.pending[:1]:
            job.stop()

    def interrupt_all(self) -> None:
        """For Esc or a signal: stop the turn and the user's commands. A repeat also cuts their clean-up short."""
        for job in {*self.queue.pending[:1], *self._commands, *filter(None, [self._turn])}:
            job.stop(again=True)

    def is_from_side_question(self, request_id: str) -> bool:
        pending = self.requests.waiting.get(request_id)
        return pending is not None and pending.job in self._side_questions

    async def interrupt_asker(self, request_id: str) -> None:
        """Stop the work that a waiting request belongs to, in place of answering it."""
        pending = self.requests.waiting.get(request_id)
        if pending is None:
            return
        if pending.job and pending.job in self._side_questions:
            pending.job.stop(again=True)
            return
        self.interrupt_all()
        if isinstance(pending.request, Question) and pending.request.tool == NETWORK:
            self.requests.answer(request_id, "deny")  # A background command outlives the turn.
        if isinstance(pending.request, Question) and pending.request.asker:  # Subagents may run while no turn does.
            tasks = self.agent.features.tasks
            await tasks.stop(tasks.live("agent"))

    def suspend(self) -> concurrent.futures.Future[None]:
        """Stop all work, close the connections and unlock the log. The next job opens them again."""

        async def work() -> None:
            await self._stop_all(stopped)
            try:
                await self.agent.rest()
            finally:
                self.session.release()

        stopped = self.queue.pending
        for job in stopped:
            job.stop()
        return asyncio.run_coroutine_threadsafe(work(), self.loop)

    async def close(self) -> None:
        """Like `suspend`, for good: an unsaved session is deleted."""
        try:
            await self._stop_all(self.queue.pending)
        finally:
            try:
                await self.agent.close()
            finally:
                await self.presence.close()

    async def _stop_all(self, queued: Sequence[Job[Any]]) -> None:
        if self._report_waiter:
            self._report_waiter.cancel()
        jobs = [*queued, *self._commands, *self._side_questions, *filter(None, [self._turn])]
        for job in jobs:
            job.stop()
        for job in jobs:
            await job.wait()
