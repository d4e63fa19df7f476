"""The protocol's reference server, over each transport."""

import pytest

from enki_tui.core.events import ToolOutput
from enki_tui.core.forms import Form
from enki_tui.core.views import Send
from tests.support.mcp_servers import everything_at, npm_program, offered, serve
from tests.support.server import Say, call

pytestmark = pytest.mark.needs("node", "unshare")


@pytest.fixture(params=["stdio", "sse", "streamableHttp"])
def everything(request, desk):
    if request.param == "stdio":
        yield serve(desk, all={"command": "node", "args": [npm_program("server-everything"), "stdio"]})
    else:
        with everything_at(request.param) as url:
            yield serve(desk, all={"url": url, "type": request.param})


def test_tools_resources_progress_and_a_question(everything, desk, server):
    forms = []

    async def answer(form):
        forms.append(form)
        return {"name": "Ada"}

    calls = [
        ("mcp__all__echo", {"message": "你好"}),
        ("mcp__all__get-tiny-image", {}),
        ("mcp__all__get-structured-content", {"location": "Chicago"}),
        ("mcp__all__trigger-long-running-operation", {"duration": 0.6, "steps": 3}),
        ("mcp__all__get-sum", {"a": "one"}),
        ("mcp__all__resources", {}),
        ("mcp__all__resources", {"uri": "demo://resource/dynamic/text/7"}),
    ]
    end = desk.turn(
        Say(calls=calls),
        call("mcp__all__trigger-elicitation-request"),
        prepare=lambda agent: desk.controller.requests.add_handler(Form, answer),
    )
    echo, image, structured, long, wrong, listing, resource, asked = desk.results
    assert (end.stop, desk.warnings) == ("done", [])
    assert echo.text == "Echo: 你好"
    assert len(image.images) == 1 and b"data:image/png" in server.requests[1].raw
    assert structured.text.count("humidity") == 1
    assert long.ok and "1/3\n" in [event.text for event in desk.events if isinstance(event, ToolOutput)]
    assert not wrong.ok and "number" in wrong.text
    assert "demo://resource/dynamic/text/{resourceId}" in listing.text and "Resource 7" in resource.text
    assert "Ada" in asked.text and forms[0].fields[0].required
    assert "says of itself" in server.requests[0].text and len(offered(server.requests[0])) > 10
    assert server.requests[2].extends(server.requests[1])


def test_a_prompt_is_a_command(everything, desk):
    assert desk.commands("/mcp start all", "/mcp__all__args-prompt 'New York'")[1] == Send(
        "What's weather in New York?"
    )


@pytest.mark.parametrize(("transport", "path"), [("sse", "/sse"), ("streamableHttp", "/mcp")])
def test_a_bare_address_is_enough(desk, transport, path):
    with everything_at(transport) as url:
        serve(desk, all={"url": url.replace(path, path.upper())})  # Its routes ignore case, and our guess does not.
        assert desk.use("mcp__all__echo", message="hi").text == "Echo: hi"
