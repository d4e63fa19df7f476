import asyncio
import json

import pytest

from tests.support.server import call, error


@pytest.fixture
def chat(desk):
    """Type lines at one agent. Returns what each command showed, as text."""

    async def run(lines):
        agent, shown = desk.agent(), []
        for line in lines:
            if line.startswith("/"):
                shown.append(str(await desk.type(line)))
            else:
                await desk.send(line)
        await agent.close()
        return shown

    desk.server.pages["/v1/models"] = {"data": [{"id": "m"}, {"id": "remote"}]}
    settings = json.loads(desk.config.read_text())
    second = {
        "base_url": desk.server.url,
        "api": "anthropic",
        "models": {"big": {"price": {"input": 1000, "output": 0}}},
    }
    settings["providers"]["second"] = settings["providers"]["test"] | second
    desk.config.write_text(json.dumps(settings | {"roles": {"reasoning": "second/big"}}))
    return lambda *lines: asyncio.run(run(lines))


def state(desk):
    return json.loads(desk.config.with_name("state.json").read_text())


def test_models_are_listed_switched_and_remembered(desk, chat):
    listing, typo, *_ = chat("/model", "/model remoet", "/model remote high", "hi", "/model reasoning", "hi")
    assert "remote" in listing and "did you mean remote?" in typo
    first, second = desk.server.requests
    assert (first.body["model"], first.body["reasoning_effort"], second.protocol) == ("remote", "high", "messages")
    assert (state(desk)["active_provider"], state(desk)["active_model"]) == ("second", "big")
    desk.turn(model="m")
    assert state(desk)["active_model"] == "big" and "second/big" in chat("/state")[0]


@pytest.mark.parametrize(("remembered", "used"), [("gone", "m"), ("remote", "remote")])
def test_a_remembered_model_that_is_not_configured(desk, chat, remembered, used):
    desk.config.with_name("state.json").write_text(json.dumps({"active_provider": "test", "active_model": remembered}))
    chat("hi", "/model an-alias")
    chat("hi")
    assert [request.body["model"] for request in desk.server.requests] == [used, "an-alias"]


def test_providers(desk, chat):
    listing, unknown, switched, bad_effort = chat(
        "/provider list", "/provider switch x", "/provider switch Second", "/model m much"
    )
    assert "'test *', 'm, remote'" in listing and "Known: test, second" in unknown and "second/big" in switched
    assert "Choose one of" in bad_effort and state(desk)["active_model"] == "big"


def test_listing_models_goes_on_past_a_provider_that_fails(desk, chat):
    assert desk.run("--list-models").stdout.split() == [
        "test/m",
        "test/remote",
        "second/big",
        "second/m",
        "second/remote",
    ]
    desk.server.pages["/v1/models"] = error(401, "who?")
    done = desk.run("--list-models")
    assert done.stdout.split() == ["test/m", "second/big"] and "who?" in done.stderr


def test_reasoning_switches(desk, chat):
    chat("/no_think", "a", "/think", "b", "/effort low", "c", "/effort default", "d", "/thinking")
    sent = [(r.body.get("chat_template_kwargs"), r.body.get("reasoning_effort")) for r in desk.server.requests]
    assert sent == [({"enable_thinking": False}, None), ({"enable_thinking": True}, None), (None, "low"), (None, None)]
    assert state(desk)["show_thinking"] is True


def test_tokens_and_cost(chat):
    *_, tokens, cost = chat("a", "/model big", "b", "/tokens", "/cost")
    assert "2,000, of which 800 cached" in tokens and "2,100 in 2 requests" in tokens
    assert "('test/m', 'unknown" in cost and "('second/big', '$1.00')" in cost and "('total', 'unknown')" in cost


def test_the_wire_log_holds_no_key(desk, chat):
    desk.write("leak", "secret-test-key")
    desk.server.script(call("read_file", path="leak"), error(401, "bad key secret-test-key"))
    chat("/log wire", "hello", "/log off", "again")
    files = sorted((desk.project / "wire").iterdir())
    first, second = (file.read_text() for file in files)
    assert "hello" in first and "[DONE]" in first and "HTTP 401" in second and second.count("[key]") == 2
    assert "secret-test-key" not in first + second and files[0].stat().st_mode & 0o777 == 0o600


def test_an_effort_or_an_unset_role_is_not_taken_for_a_model(desk):
    effort, role = desk.commands("/model High", "/model fast")
    assert effort.text == "Reasoning is on, effort high." and role.failed and "roles.fast" in role.text
    assert not (desk.config.parent / "state.json").exists()
