"""Puts approvals, the model's questions and MCP servers' forms to the editor, each tied to its call."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from acp import RequestError, schema
from acp.agent.connection import AgentSideConnection
from pydantic import ValidationError

from enki_tui.acp.outbox import Outbox
from enki_tui.acp.tool_calls import Content, diffs_of, text_content
from enki_tui.acp.updates import Updates
from enki_tui.core.approvals import Answer, Question
from enki_tui.core.entries import ToolCall, ToolResult
from enki_tui.core.errors import ToolError
from enki_tui.core.forms import Form, FormAnswer, FormField, ModelQuestion
from enki_tui.core.markdown import escaped, fenced
from enki_tui.core.text import one_line, plain, spelled_out

Option = tuple[str, str, Any]  # Its id, its label and its kind.
_NO_ANSWER = (RequestError, ValidationError, ConnectionError)
_FORMATS = ("email", "uri", "date", "date-time")
_IN_THE_CHAT = "The user can answer this only in their next message. End your reply with the question."


@dataclass
class _Asking:
    call_id: str  # The editor's.
    is_allowed: bool = False


class Questions:
    def __init__(
        self,
        connection: AgentSideConnection,
        capabilities: schema.ClientCapabilities,
        outbox: Outbox,
        updates: Updates,
        workspace: Path,
    ) -> None:
        self._connection = connection
        self._has_forms = bool(capabilities.elicitation and capabilities.elicitation.form is not None)
        self._outbox = outbox
        self._updates = updates
        self._workspace = workspace

    async def approve(self, question: Question) -> Answer:
        answers: list[Option] = [("once", "Allow once", "allow_once")]
        if question.always:
            answers.append(("always", "Always, in this session", "allow_always"))
        if question.rules:
            answers.append(("save", "Always, and save that", "allow_always"))
        if question.offers_public_hosts:
            answers.append(("public", "Any public host, for this command", "allow_always"))
        answers.append(("deny", "Deny", "reject_once"))
        subject = spelled_out(question.subject.replace("\t", "    "))
        content: list[Content] = [text_content(fenced(subject))]
        if question.is_diff:
            content = list(diffs_of(subject, self._workspace, self._workspace / question.path)) or content
        remarks = [question.heading, *question.reasons, *([question.about_always] if question.always else [])]
        content.append(text_content("\n\n".join(escaped(spelled_out(remark)) for remark in remarks)))
        title = f"{question.heading} {question.path or question.subject}"
        chosen = await self._choose(question, title, content, answers)
        return cast(Answer, chosen or "deny")

    async def ask(self, question: ModelQuestion) -> FormAnswer:
        if self._has_forms:
            choices = tuple((option, option) for option in question.options)
            fields = [FormField("chosen", "Choose", kind="array" if question.multiple else "string", choices=choices)]
            fields = [*(fields if choices else []), FormField("text", "Or in your own words" if choices else "Answer")]
            given = await self._fill_in(question, question.message, fields)
            if not isinstance(given, dict):
                return given
            chosen = given.get("chosen") or []
            return {"chosen": [chosen] if isinstance(chosen, str) else chosen, "text": str(given.get("text", ""))}
        if question.options and not question.multiple:
            options: list[Option] = [(str(place), each, "allow_once") for place, each in enumerate(question.options)]
            content = [text_content(escaped(plain(question.message)))]
            picked = await self._choose(
                question, question.message, content, [*options, ("other", "Answer in the chat", "reject_once")]
            )
            for option_id, label, _ in options:
                if option_id == picked:
                    return {"chosen": [label], "text": ""}
        raise ToolError(_IN_THE_CHAT)

    async def fill_in(self, form: Form) -> FormAnswer:
        message = f"The MCP server {form.server} asks: {form.message}"
        if form.fields and self._has_forms:
            given = await self._fill_in(form, message, form.fields)
            return form.defaults | given if isinstance(given, dict) else given
        if form.fields:
            self._updates.remark(f"{message}\nThis editor shows no forms, so that is declined.")
            return "decline"
        content = [text_content(escaped(plain(message))), *([text_content(fenced(form.url))] if form.url else [])]
        options = [("yes", form.yes_means.capitalize(), "allow_once"), ("no", "Decline", "reject_once")]
        return {} if await self._choose(form, message, content, options) == "yes" else "decline"

    async def _choose(
        self, request: Question | Form, title: str, content: Sequence[Content], options: Sequence[Option]
    ) -> str | None:
        offered = [schema.PermissionOption(option_id=key, name=name, kind=kind) for key, name, kind in options]
        with self._tied_to_a_call(request, title) as asking:
            call = schema.ToolCallUpdate(tool_call_id=asking.call_id, status="pending", content=list(content))
            await self._outbox.flush()
            try:
                outcome = (await self._connection.request_permission(request.session_id, call, offered)).outcome
            except _NO_ANSWER as error:
                self._updates.remark(f"The editor gave no answer ({one_line(str(error), 200)}), which counts as no.")
                return None
            chosen = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None
            asking.is_allowed = any(key == chosen and kind.startswith("allow") for key, _, kind in options)
        return next((key for key, _, _ in options if key == chosen), None)

    async def _fill_in(self, request: Form, message: str, fields: Sequence[FormField]) -> FormAnswer:
        wanted = {
            "type": "object",
            "properties": {item.name: _property_of(item) for item in fields},
            "required": [item.name for item in fields if item.required],
        }
        with self._tied_to_a_call(request, message) as asking:
            await self._outbox.flush()
            try:
                mode = schema.ElicitationFormSessionMode(
                    session_id=request.session_id,
                    tool_call_id=asking.call_id,
                    requested_schema=schema.ElicitationSchema.model_validate(wanted),
                )
                response = await self._connection.create_elicitation(plain(message), mode)
            except _NO_ANSWER as error:
                self._updates.remark(f"The editor gave no answer ({one_line(str(error), 200)}).")
                return "cancel"
            asking.is_allowed = isinstance(response, schema.AcceptElicitationResponse)
        if isinstance(response, schema.AcceptElicitationResponse):
            return dict(response.content or {})
        return "decline" if isinstance(response, schema.DeclineElicitationResponse) else "cancel"

    @contextlib.contextmanager
    def _tied_to_a_call(self, request: Question | Form, title: str) -> Iterator[_Asking]:
        """A subagent's call, or one that has gone to the background, is shown for as long as it asks."""
        calls = self._updates.calls
        is_a_subagents = isinstance(request, Question) and request.asker
        if not is_a_subagents and (known := calls.editors_id(request.call_id)):
            try:
                yield _Asking(known)
            finally:
                calls.resume(request.call_id)
            return
        name = request.tool if isinstance(request, Question) else ""
        stand_in = ToolCall(secrets.token_hex(8), name, "{}")
        asking = _Asking(calls.announce(stand_in, title))
        try:
            yield asking
        finally:
            calls.take(ToolResult(stand_in.id, name, "", "ok" if asking.is_allowed else "denied"))


def _property_of(item: FormField) -> dict[str, Any]:
    limits = {key: value for key, value in item.limits.items() if key != "format" or value in _FORMATS}
    described = {"type": item.kind, "title": item.title, "description": item.description or None, **limits}
    choices = [{"const": str(value), "title": label} for value, label in item.choices]
    if item.kind == "array":
        described["items"] = {"anyOf": choices}
    elif item.kind == "string" and choices:
        described["oneOf"] = choices
    return described | {"default": item.default}
