"""web_search, through OpenAI's hosted search, Exa or a SearXNG server."""

import contextlib
import json

import httpx2
from pydantic import Field

from enki_tui.config.settings import SearchEngine, WebSettings
from enki_tui.core.entries import SideRequest
from enki_tui.core.errors import EnkiballError, ToolError
from enki_tui.core.text import one_line, plain
from enki_tui.core.time_limits import in_time
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.mcp.one_call import call_once
from enki_tui.providers.loose import objects, record, string
from enki_tui.providers.model import ProviderModel
from enki_tui.tools.typed import Arguments, TypedTool
from enki_tui.tools.web.download import download
from enki_tui.tools.web.hosts import host_of

_EXA = "https://mcp.exa.ai/mcp"
_MOST_RESULTS = 8
_HOSTED_SECONDS = 180  # A model reads the pages before it answers.


class SearchArguments(Arguments):
    query: str = Field(min_length=1, max_length=2_000)
    provider: SearchEngine | None = Field(None, description="Only if the usual one fails")


class WebSearch(TypedTool[SearchArguments]):
    """Searches the web with the engine that the call or the settings choose."""

    name = "web_search"
    description = "Search the web."
    arguments = SearchArguments

    def __init__(self, settings: WebSettings, openai: ProviderModel | None) -> None:
        self._settings = settings
        self._openai = openai

    def _engine(self, args: SearchArguments) -> SearchEngine:
        if chosen := args.provider or self._settings.search:
            return chosen
        if self._settings.searxng_url:
            return "searxng"
        return "openai" if self._openai else "exa"

    def effects(self, args: SearchArguments) -> Effects:
        settings = self._settings
        is_the_users_choice = self._engine(args) != "exa" or settings.search == "exa" or settings.exa_url
        return Effects(hosts=() if is_the_users_choice else (host_of(_EXA),))

    async def run(self, args: SearchArguments, context: CallContext) -> Outcome:
        engine = self._engine(args)
        settings = self._settings
        try:
            if engine == "exa":
                asked = {"query": args.query, "numResults": _MOST_RESULTS}
                text = await call_once(settings.exa_url or _EXA, "web_search_exa", asked, settings.timeout)
            elif engine == "openai":
                text = await self._hosted(args.query, context)
            else:
                text = await self._searxng(args.query)
        except (EnkiballError, TimeoutError, httpx2.InvalidURL) as error:
            raise ToolError(f"The search with {engine} failed: {str(error) or 'it took too long.'}") from None
        return Outcome(plain(text).strip() or "Nothing was found.", display={"summary": engine})

    async def _searxng(self, query: str) -> str:
        settings = self._settings
        if not settings.searxng_url:
            raise ToolError("No SearXNG server is configured (web.searxng_url).")
        base = httpx2.URL(settings.searxng_url)
        url = base.copy_with(path=base.path.rstrip("/").removesuffix("/search") + "/search")
        page = await download(url.copy_merge_params({"q": query, "format": "json"}), None, settings.timeout)
        with contextlib.suppress(ValueError, RecursionError):
            if page.status == 200:
                found = objects(record(json.loads(page.content)).get("results"))[:_MOST_RESULTS]
                return "\n\n".join(
                    f"{_link(one.get('title'), one.get('url'))}\n{one_line(string(one.get('content')), 500)}"
                    for one in found
                )
        raise ToolError(f"SearXNG answered HTTP {page.status}, with no JSON. Its search.formats must include json.")

    async def _hosted(self, query: str, context: CallContext) -> str:
        model = self._openai
        if model is None:
            raise ToolError("No OpenAI provider is configured.")
        question = f"Search the web, and answer with sources: {query}"
        searching = model.transport.with_sdk(lambda sdk: sdk.search(model.endpoint.model, question))
        answer = await in_time(searching, _HOSTED_SECONDS)
        context.turn.record(SideRequest("search", model.name, answer.usage))
        return "\n".join([*answer.texts, "", *dict.fromkeys(_link(*source) for source in answer.sources)])


def _link(title: object, url: object) -> str:
    return f"{one_line(string(title), 200)} <{one_line(string(url), 2_000)}>"
