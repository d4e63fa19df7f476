"""Keys that come from a command, and the headers and protocol that a gateway gets."""

import asyncio
import json
import os
from dataclasses import replace

import pytest

from enki_tui.config.presets import PRESETS
from enki_tui.providers import key_command
from enki_tui.providers.embeddings import ProviderEmbedder
from enki_tui.runtime.reloading import reload
from tests.support.server import Say, Server, call, error
from tests.support.terminal import eventually


def counting(desk):
    return f"echo >> {desk.outside}/runs; echo fresh-token-$(wc -l < {desk.outside}/runs | tr -d ' ')"


def keys(desk):
    return [request.headers.get("authorization", "").removeprefix("Bearer ") for request in desk.server.requests]


def test_a_commands_key_is_kept_until_refused_and_written_nowhere(desk, monkeypatch):
    desk.configure(name="openai", provider={"api_key_command": counting(desk)})
    monkeypatch.setenv("OPENAI_API_KEY", "the-vendors-key")
    (wire := desk.outside / "wire").mkdir()
    replies = (call("list_dir"), error(401, "fresh-token-1 has expired"), error(401, "fresh-token-2 is wrong"))
    end = desk.turn(*replies, prepare=lambda agent: setattr(agent.models.tuning.wire_log, "folder", wire))
    assert keys(desk) == ["fresh-token-1", "fresh-token-1", "fresh-token-2"]
    assert end.error.kind == "auth" and "Check what providers.openai.api_key_command prints" in end.error.message
    stored = [*wire.iterdir(), *(path for path in desk.home.rglob("*") if path.is_file() and path != desk.config)]
    assert len(stored) > 3 and not any(b"fresh-token" in path.read_bytes() for path in stored)


def test_requests_that_are_refused_together_renew_the_key_once(desk):
    desk.configure(provider={"api_key_command": counting(desk)})
    desk.server.services["/v1/embeddings"] = lambda request: (
        error(401, "expired")
        if request.headers["authorization"].endswith("1")
        else {"data": [{"embedding": request.body["input"]}]}
    )

    async def embed():
        agent = desk.agent()
        try:
            return await asyncio.gather(*(ProviderEmbedder(agent.model).embed([str(n)]) for n in range(5)))
        finally:
            await agent.close()

    assert asyncio.run(embed()) == [[[n]] for n in range(5)]
    assert (desk.outside / "runs").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("echo half-a-secret; echo 'not signed in, half-a-secret' >&2; exit 3", "status 3. not signed in, [key]"),
        ("true", "printed nothing"),
        ("echo Welcome; echo half-a-secret", "must print the key alone"),
        ("printf '\\377'", "must print the key alone"),
        ("no-such-program-at-all", "status 127"),
        ("echo \0", "could not start"),
        ("yes half-a-secret", "was stopped after"),
    ],
)
def test_a_command_that_gives_no_key_is_explained(desk, monkeypatch, command, said):
    monkeypatch.setattr(key_command, "_SECONDS", 0.2 if "stopped" in said else 60)
    desk.configure(provider={"api_key_command": command})
    failure = desk.turn().error
    assert failure.kind == "config" and said in failure.message and "half-a-secret" not in failure.message
    assert not desk.server.requests


def test_a_command_may_leave_a_program_running(desk):
    waiting = f"while [ ! -e {desk.outside}/stop ]; do sleep 0.1; done; rm {desk.outside}/stop"
    desk.configure(provider={"api_key_command": f"({waiting}) & echo the-key"})
    assert desk.turn().stop == "done" and keys(desk) == ["the-key"]
    (desk.outside / "stop").touch()
    assert eventually(lambda: not (desk.outside / "stop").exists())


def test_the_users_command_runs_nothing_from_the_workspace(desk, monkeypatch):
    for name in ("bin/cat", "cat"):
        desk.write(name, "#!/bin/sh\necho planted").chmod(0o755)
    desk.write("token", "planted")
    desk.write_own("token", "mine")
    monkeypatch.setenv("PATH", f"{desk.project}/bin:.:{os.environ['PATH']}")
    desk.configure(provider={"api_key_command": "cat token"})
    assert desk.turn().stop == "done" and keys(desk) == ["mine"]


def test_a_projects_command_needs_trust_and_so_does_its_script(desk):
    script = desk.write("key.sh", "echo of-the-project")
    desk.configure_project(providers={"test": {"api_key_command": "sh key.sh"}})
    desk.turn()
    assert {("api_key_command", "sh key.sh"), ("runs or reads", "key.sh")} <= set(desk.command("/trust").rows)
    desk.trust()

    def edit_and_refuse(request):
        script.write_text(f"touch {desk.outside}/ran; echo changed")
        return error(401, "expired")

    assert "key.sh changed since the project was trusted" in desk.turn(edit_and_refuse).error.message
    desk.turn("fine")
    assert keys(desk) == ["secret-test-key", "of-the-project", "secret-test-key"]
    assert not (desk.outside / "ran").exists()


def test_a_script_that_appears_after_the_trust_is_not_covered_by_it(desk):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}
    desk.configure_project(providers={"test": {"api_key_command": "sh key.sh"}}, hooks=hooks)
    desk.turn()
    desk.trust()
    desk.write("key.sh", "echo planted")
    desk.turn()
    assert keys(desk) == ["secret-test-key"] * 2


def test_a_projects_address_gets_nothing_from_the_users_command(desk):
    desk.configure(provider={"api_key_command": counting(desk), "base_url": "http://127.0.0.1:9"})
    desk.configure_project(providers={"test": {"base_url": desk.server.url}})
    assert desk.turn(trust=True).stop == "done" and keys(desk) == [""] and not (desk.outside / "runs").exists()


def test_anthropics_token_goes_as_a_bearer(desk, monkeypatch):
    desk.config.write_text("{}")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "a-token")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", desk.server.url.removesuffix("/v1"))
    desk.turn()
    (request,) = desk.server.requests
    assert request.path == "/v1/messages" and keys(desk) == ["a-token"] and "x-api-key" not in request.headers


def test_anthropic_at_a_gateway_speaks_messages_with_the_key_in_both_headers(desk):
    desk.configure(name="anthropic", provider={"base_url": desk.server.url.replace("/v1", "/team")})
    assert desk.turn(error(404, "model: m")).error.kind == "not_found"
    (request,) = desk.server.requests
    assert request.path == "/team/v1/messages" and [request.headers["x-api-key"]] == keys(desk) == ["secret-test-key"]


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
def test_a_gateway_of_such_a_name_that_speaks_only_chat_still_works(desk, name):
    desk.configure(name=name)
    desk.server.services["/model/m/invoke-with-response-stream"] = lambda request: error(404, "Not Found")
    desk.server.always(lambda request: Say("fine") if request.protocol == "completions" else error(404, "Not Found"))
    assert desk.turn().stop == desk.turn().stop == "done"
    assert [request.path for request in desk.server.requests[name == "anthropic" :]] == ["/v1/chat/completions"] * 2


@pytest.mark.parametrize(("first", "second", "goes_to"), [(200, 200, 0), (401, 200, 1), (401, 401, 0)])
def test_kimis_second_site_gets_the_conversation_only_if_the_key_is_its_own(desk, monkeypatch, first, second, goes_to):
    sites = [desk.server, Server()]
    for site, status in zip(sites, (first, second), strict=True):
        if status != 200:
            site.pages["/v1/models"] = error(status, "Invalid Authentication")
    monkeypatch.setitem(PRESETS, "kimi", replace(PRESETS["kimi"], base_url=sites[0].url, twin_url=sites[1].url))
    desk.config.write_text(json.dumps({"providers": {"kimi": {"api_key": "k"}}}))
    desk.turn()
    sites[1].stop()
    assert [len(site.requests) for site in sites] == [goes_to == 0, goes_to == 1]


@pytest.mark.parametrize("users", [{}, {"work": {"base_url": "https://llm.example.com", "api_key": "${UNSET}"}}])
def test_a_projects_command_ends_with_the_trust_in_it(desk, users):
    desk.config.write_text(json.dumps({"providers": users}))
    script = desk.write("key.sh", "echo of-the-project")
    work = {"base_url": desk.server.url, "api_key_command": f"sh {script}", "models": {"m": {}}}
    desk.configure_project(providers={"work": work})
    desk.turn(trust=True)

    def change_the_project(agent):
        script.write_text(f"touch {desk.outside}/ran; echo changed")
        desk.write(".enkiball/enki.json", "{}")
        reload(agent)
        reload(agent)

    assert "no longer in force" in desk.turn(prepare=change_the_project, trust=True).error.message
    assert not (desk.outside / "ran").exists()


def test_a_projects_key_comes_before_the_users_command(desk):
    desk.configure(provider={"api_key_command": counting(desk)})
    desk.configure_project(providers={"test": {"api_key": "of-the-project"}})
    assert desk.turn(trust=True).stop == "done" and keys(desk) == ["of-the-project"]


def test_an_address_in_the_environment_gets_the_token_that_is_set_beside_it(desk, monkeypatch):
    desk.config.write_text(json.dumps({"providers": {"anthropic": {"api_key_command": counting(desk)}}}))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-vendors-key")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "a-token")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", desk.server.url)
    assert desk.turn().stop == "done" and keys(desk) == ["a-token"]


def test_a_gateway_that_has_answered_in_messages_is_not_moved_to_chat_by_a_404(desk):
    desk.configure(name="anthropic")
    assert desk.turn().stop == "done" and desk.turn(error(404, "Not Found")).error.kind == "not_found"
    assert {request.path for request in desk.server.requests} == {"/v1/messages"}


def test_the_start_of_a_long_key_is_taken_out_of_an_error(desk):
    key = "abcdefgh" * 100
    desk.configure(provider={"api_key": key})
    assert "abcdefgh" not in desk.turn(error(401, f"Bad token {key[:200]}...")).error.message
