"""The approvals and forms that wait for an answer."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from enki_tui.core.approvals import Answer, Question
from enki_tui.core.events import Emit, RequestClosed
from enki_tui.core.forms import Form, FormAnswer, ModelQuestion
from enki_tui.core.tool import CURRENT_CALL_ID
from enki_tui.runtime.jobs import CURRENT_JOB, Job

AnyRequest = TypeVar("AnyRequest", Question, Form, ModelQuestion)
Handler = Callable[[Any], Awaitable[Any]]


@dataclass(frozen=True)
class Pending:
    """A request that waits for a person."""

    request: Question | Form
    job: Job[Any] | None  # The one whose call asks.
    answer: asyncio.Future[Answer | FormAnswer]


class Requests:
    """Publishes each request as an event. A handler answers it if there is one; else it waits for `answer`."""

    def __init__(
        self, emit: Emit, session_id: Callable[[], str], is_attached: Callable[[], bool], *, allows_approval: bool
    ) -> None:
        self.waiting: dict[str, Pending] = {}  # By request id, the oldest first.
        self._emit = emit
        self._session_id = session_id
        self._is_attached = is_attached
        self._allows_approval = allows_approval
        self._handlers: dict[type, list[Handler]] = {Question: [], Form: [], ModelQuestion: []}

    def add_handler(
        self, kind: type[AnyRequest], handler: Callable[[AnyRequest], Awaitable[Any]]
    ) -> Callable[[], None]:
        """Answer in a person's place, until what is returned is called. Of several, the earliest is asked."""
        self._handlers[kind].append(handler)
        return lambda: self._handlers[kind].remove(handler)

    def answer(self, request_id: str, answer: Answer | FormAnswer) -> bool:
        """False if the request no longer waits: another front end was quicker, or its call was interrupted."""
        pending = self.waiting.pop(request_id, None)
        if pending is None or pending.answer.done():
            return False
        pending.answer.set_result(answer)
        return True

    @property
    def is_attached(self) -> bool:
        return self._is_attached()

    @property
    def can_approve(self) -> bool:
        return self._allows_approval and (self.is_attached or bool(self._handlers[Question]))

    @property
    def can_fill_in(self) -> bool:
        return self.is_attached or bool(self._handlers[Form])

    @property
    def can_be_asked(self) -> bool:
        return self.is_attached or bool(self._handlers[ModelQuestion])

    async def approve(self, question: Question) -> Answer:
        return cast(Answer, await self._ask(question))

    async def fill_in(self, form: Form) -> FormAnswer:
        return cast(FormAnswer, await self._ask(form))

    async def _ask(self, request: Question | Form) -> object:
        request = replace(
            request, session_id=self._session_id(), call_id=CURRENT_CALL_ID.get(), request_id=secrets.token_hex(8)
        )
        try:
            if handlers := self._handlers[type(request)].copy():
                self._emit(request)
                return await handlers[0](request)
            pending = Pending(request, CURRENT_JOB.get(), asyncio.get_running_loop().create_future())
            self.waiting[request.request_id] = pending
            self._emit(request)
            return await pending.answer
        finally:
            self.waiting.pop(request.request_id, None)
            self._emit(RequestClosed(request.session_id, request.request_id))
