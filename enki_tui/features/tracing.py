"""OpenTelemetry spans for turns, requests and calls, in the GenAI conventions. They hold no message's text."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode

from enki_tui.core.entries import Reply
from enki_tui.core.errors import Halt, failure_of
from enki_tui.core.feature import CallModel, CallTool, Feature, RunTurn
from enki_tui.core.ports import Request
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.sessions.family import main_log

_EXPORT_SECONDS = 2


class Tracing(Feature):
    wraps_side_requests = True

    def __init__(self, endpoint: str, headers: dict[str, str], warn: Callable[[str], None]) -> None:
        """Without an endpoint, the exporter reads the standard variables."""
        self._url = endpoint and endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._headers = headers
        self._provider: TracerProvider | None = None
        library_log = logging.getLogger("opentelemetry")
        if not library_log.handlers:  # Python would print its complaints over the app.
            library_log.addHandler(_FirstComplaint(warn))

    @contextlib.contextmanager
    def _span(self, turn: Turn, operation: str, subject: str, attributes: dict[str, Any]) -> Iterator[Span]:
        if self._provider is None:
            service = Resource.create({"service.name": "enkiball"}).merge(OTELResourceDetector().detect())
            self._provider = TracerProvider(resource=service, shutdown_on_exit=False)
            exporter = OTLPSpanExporter(self._url or None, headers=self._headers or None, timeout=_EXPORT_SECONDS)
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        session = main_log(turn.log.path).stem
        with self._provider.get_tracer("enkiball").start_as_current_span(
            f"{operation} {subject}",
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes={"gen_ai.operation.name": operation, "gen_ai.conversation.id": session, **attributes},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except Exception as error:
                _failed(span, error.stop if isinstance(error, Halt) else failure_of(error).kind)
                raise

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        name = turn.name or "enkiball"
        provider = turn.model.name.partition("/")[0]
        with self._span(turn, "invoke_agent", name, {"gen_ai.agent.name": name, "gen_ai.provider.name": provider}):
            await proceed()

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        provider, _, model = request.model.name.partition("/")
        with self._span(turn, "chat", model, {"gen_ai.provider.name": provider, "gen_ai.request.model": model}) as span:
            reply = await proceed(request)
            span.set_attribute("gen_ai.response.finish_reasons", ["tool_calls" if reply.calls else reply.finish])
            if usage := reply.usage:
                span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
                span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
                span.set_attribute("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens)
            return reply

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        name = context.call.name[:100]
        about = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": context.call.id, "gen_ai.tool.type": "function"}
        with self._span(context.turn, "execute_tool", name, about) as span:
            if (outcome := await proceed(context)).status != "ok":
                _failed(span, outcome.status)
            return outcome

    async def rest(self) -> None:
        provider = self._provider
        self._provider = None
        if provider:
            await asyncio.to_thread(provider.shutdown)


def _failed(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


class _FirstComplaint(logging.Handler):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(logging.ERROR)
        self._warn: Callable[[str], None] | None = warn

    def emit(self, record: logging.LogRecord) -> None:
        warn = self._warn
        self._warn = None
        if warn:
            warn(f"Traces are being lost: {record.getMessage()[:200]}")
