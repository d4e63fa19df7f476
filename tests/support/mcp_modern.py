"""A server of the newest protocol, by the SDK: on stdio, or on the socket that it is handed, perhaps behind OAuth."""

import secrets
import socket
import sys
from typing import Annotated
from urllib.parse import urlencode

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

server = MCPServer("modern", log_level="ERROR")
tokens = set()


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who are you?", Name)


if "exa" in sys.argv:

    @server.tool()
    def web_search_exa(query: str, numResults: int) -> str:
        return f"{numResults} pages on {query}"


@server.tool()
def greet(who: Annotated[Name, Resolve(ask_name)]) -> str:
    return f"Hello {who.name}"


@server.tool()
def header(name: str, context: Context) -> str:
    return context.headers.get(name, "")


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", "grown")
    await context.notify_tools_changed()
    return "grown"


@server.tool()
def expire() -> str:
    tokens.clear()
    return "expired"


async def authority(request):
    """What the guard answers itself, if anything."""
    base = str(request.base_url).rstrip("/")
    match request.url.path:
        case "/.well-known/oauth-authorization-server":
            endpoints = {f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")}
            return JSONResponse({"issuer": base, "code_challenge_methods_supported": ["S256"], **endpoints})
        case "/registration":
            return JSONResponse(await request.json() | {"client_id": "registered"}, 201)
        case "/authorization":
            query = request.query_params
            return RedirectResponse(f"{query['redirect_uri']}?{urlencode({'code': 'c', 'state': query['state']})}")
        case "/token":
            tokens.add(token := secrets.token_hex(8))
            return JSONResponse({"access_token": token, "token_type": "Bearer", "refresh_token": "again"})
        case "/mcp" if request.headers.get("authorization", "").removeprefix("Bearer ") not in tokens:
            return JSONResponse({}, 401, {"WWW-Authenticate": "Bearer"})


def serve_http(descriptor, is_guarded):
    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        own = is_guarded and scope["type"] == "http" and await authority(Request(scope, receive))
        await (own or inner)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    serve_http(int(sys.argv[1]), "guarded" in sys.argv) if sys.argv[1:] else server.run()
