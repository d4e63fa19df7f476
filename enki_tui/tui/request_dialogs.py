"""Shows a session's waiting approvals and forms, one at a time."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from textual.screen import Screen

from enki_tui.core.approvals import Question
from enki_tui.core.forms import Form, ModelQuestion
from enki_tui.runtime.controller import Controller
from enki_tui.tui.indicators import Indicators
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.widgets.working import start


class RequestDialogs:
    """Keeps a dialog open for the oldest request that waits."""

    def __init__(self, controller: Controller, chat: ChatScreen, indicators: Indicators) -> None:
        self._controller = controller
        self._chat = chat
        self._indicators = indicators
        self._shown_id: str | None = None
        self._answer: asyncio.Future[Any] | None = None

    def update(self) -> None:
        """Call it when a request has come or closed."""
        waiting = self._controller.requests.waiting
        if self._shown_id in waiting or (self._shown_id is None and not waiting):
            return
        if self._answer:
            self._answer.cancel()  # That closes its dialog, if the request ended in some other way.
        self._shown_id = next(iter(waiting), None)
        if self._shown_id:
            self._answer = asyncio.get_running_loop().create_future()
            self._answer.add_done_callback(partial(self._send_answer, self._shown_id))
            self._chat.app.push_screen(self._dialog_for(waiting[self._shown_id].request, self._answer))
        self._indicators.set_waiting_for_user(bool(waiting))

    def _send_answer(self, request_id: str, answer: asyncio.Future[Any]) -> None:
        if not answer.cancelled():
            self._controller.requests.answer(request_id, answer.result())

    def _dialog_for(self, request: Question | Form, answer: asyncio.Future[Any]) -> Screen[None]:
        def interrupt() -> None:
            start(self._chat, partial(self._controller.interrupt_asker, request.request_id), alone=False)

        if isinstance(request, ModelQuestion):
            from enki_tui.tui.screens.question import QuestionScreen

            return QuestionScreen(request, answer, self._chat, interrupt)
        if isinstance(request, Form):
            from enki_tui.tui.screens.form import FormScreen

            return FormScreen(request, answer, self._chat)

        from enki_tui.tui.screens.approval import ApprovalScreen

        if self._controller.is_from_side_question(request.request_id):
            request = replace(request, asker="/btw")
        return ApprovalScreen(request, answer, self._chat, interrupt)
