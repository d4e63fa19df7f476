"""The presets' default models: their figures, and what happens once one is retired."""

import asyncio
import json

import pytest

from enki_tui.config.options import Options
from enki_tui.config.presets import PRESETS
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.onboarding import try_and_save
from tests.support.server import call, error


def serving(desk, *names):
    retired = error(400, "The supported API model names are others.")
    desk.server.pages["/v1/models"] = {"data": [{"id": name} for name in names]}
    desk.server.always(lambda request: "fine" if request.body["model"] in names else retired)


@pytest.mark.parametrize(
    ("models", "listed", "chosen"),
    [
        ({}, ["deepseek-embed", "deepseek-v9-pro", "deepseek-v9-flash", "deepseek-v10-flash"], "deepseek-v10-flash"),
        ({}, ["deepseek-flash-0324", "deepseek-flash-9", "deepseek-flash-pro-10"], "deepseek-flash-9"),
        ({}, ["text-embedding", "something"], "something"),
        ({"deepseek-chat": {}}, ["deepseek-v9-flash", "deepseek-flash"], "deepseek-flash"),
    ],
)
def test_a_retired_default_is_replaced_by_a_listed_model(desk, models, listed, chosen):
    desk.configure(name="deepseek", provider={"models": models})
    serving(desk, *listed)
    done = desk.run("-c", "go")
    assert done.returncode == 0 and f"no longer served, so deepseek/{chosen} is used" in done.stderr
    assert [request.body["model"] for request in desk.server.requests[1:]] == [chosen]


@pytest.mark.parametrize(("models", "options"), [({"mine": {}}, {}), ({}, {"model": "deepseek-flash"})])
def test_a_model_that_the_user_named_is_not_replaced(desk, models, options):
    desk.configure(name="deepseek", provider={"models": models})
    serving(desk, "deepseek-next")
    assert desk.turn(**options).error.kind == "not_found" and len(desk.server.requests) == 1


def test_the_set_up_tries_a_tool_and_saves_the_model_that_answered(desk):
    serving(desk, "deepseek-next")
    provider = {"base_url": desk.server.url, "api_key": "k"}
    asyncio.run(try_and_save(Configuration(Options()), "deepseek", provider, PRESETS["deepseek"].model))
    assert all(request.body["tools"] for request in desk.server.requests)
    assert json.loads(desk.config.read_text())["providers"]["deepseek"]["models"] == {"deepseek-next": {}}


def test_the_default_has_its_window_and_output_limit_from_the_first_request(desk):
    desk.configure(name="gemini", provider={"models": {}})
    windows = []
    desk.turn(call("list_dir"), prepare=lambda agent: windows.append(agent.model.window))
    assert windows == [1_048_576] and not desk.warnings
    desk.configure(name="gemini", provider={"models": {"gemini-flash-latest": {"max_tokens": 100_000}}})
    desk.turn()
    assert desk.server.requests[-1].body["max_tokens"] == 65_536


def test_a_model_that_nobody_knows_gets_its_presets_window(desk):
    desk.configure(name="gemini", provider={"models": {"gemini-pro-latest": {}}})
    agents = []
    desk.turn(prepare=agents.append)
    assert agents[0].model.window == 1_048_576 and not desk.warnings


def test_the_replacement_keeps_the_effort_of_the_retired_model(desk):
    desk.configure(name="deepseek", provider={"models": {"deepseek-chat": {"reasoning_effort": "high"}}})
    serving(desk, "deepseek-flash")
    assert desk.turn().stop == "done" and desk.server.requests[-1].body["reasoning_effort"] == "high"
