"""Each preset against what its vendor publishes: the types of its SDK, and the price catalogues."""

import json
import subprocess
from dataclasses import replace
from datetime import date
from pathlib import Path

import genai_prices
import pytest
from PIL import Image

from enki_tui.config.efforts import EFFORTS
from enki_tui.config.presets import PRESETS, quirks_of
from tests.support.clouds import BEDROCK_PATH, VERTEX_PATH, from_bedrock, from_vertex, serve
from tests.support.programs import do_without
from tests.support.server import Say, delta, stream_of

pytestmark = pytest.mark.heavy

ROOT = Path(__file__).parents[2]
CHAT = "openai.types.chat.completion_create_params:CompletionCreateParamsStreaming"
RESPONSES = "openai.types.responses.response_create_params:ResponseCreateParamsStreaming"
MESSAGES = "anthropic.types.message_create_params:MessageCreateParamsStreaming"
OWN_CHAT = {
    "openrouter": "openrouter.components:ChatRequestTypedDict",
    "mistral": "mistralai.client.models:ChatCompletionStreamRequestTypedDict",
    "groq": "groq.types.chat.completion_create_params:CompletionCreateParams",
}
# These vendors' client for Chat is OpenAI's, with the fields that their documentation adds.
ADDED_FIELDS = {
    "deepseek": {"thinking", "reasoning_content"},
    "kimi": {"thinking", "reasoning_content"},
    "gemini": {"extra_content"},
    "ollama": {"reasoning"},
    **{name: {"chat_template_kwargs", "reasoning_content"} for name in ("lmstudio", "llamacpp", "vllm")},
}
# How each streams its reasoning on Chat, which must go back in a form that it takes.
DETAIL = {"type": "reasoning.text", "text": "hm", "signature": "sealed", "format": "anthropic-claude-v1", "index": 0}
THOUGHTS = {
    "openrouter": {"reasoning": "hm", "reasoning_details": [DETAIL]},
    "mistral": {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
    **{name: {"reasoning": "hm"} for name in ("groq", "ollama")},
    **{name: {} for name in ("openai", "azure", "gemini")},
}
# The providers' names in genai-prices, and the prefixes in LiteLLM's table.
CATALOGUED = {
    "openai": ("openai", ""),
    "anthropic": ("anthropic", ""),
    "deepseek": ("deepseek", "deepseek/"),
    "kimi": ("moonshotai", "moonshot/"),
    "gemini": ("google", "gemini/"),
    "groq": ("groq", "groq/"),
    "mistral": ("mistral", "mistral/"),
    "azure": ("azure", "azure/"),
    "bedrock": ("aws", ""),
    "vertex": ("google", "vertex_ai/"),
}


@pytest.fixture(scope="module")
def sdks():
    folder = ROOT / ".venv/vendors"
    if not (folder / "bin/python").exists():
        do_without("the vendors' SDKs are not installed: run .ci/vendors")
    return folder


def faults(sdks, typed_bodies):
    program = [sdks / "bin/python", "-I", ROOT / "tests/support/sdk_types.py"]
    done = subprocess.run(program, input=json.dumps(typed_bodies), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return sorted({fault for found in json.loads(done.stdout) for fault in found})


def without(value, fields):
    if isinstance(value, dict):
        return {name: without(item, fields) for name, item in value.items() if name not in fields}
    return [without(item, fields) for item in value] if isinstance(value, list) else value


def requests_of_a_session(desk, name, api):
    """With reasoning, images, calls that work and fail, each effort, and a summary."""
    preset = PRESETS[name]
    model = preset.model or "m"
    # Messages' newest version, which its SDK has, has dropped the temperature.
    settings = {"max_tokens": 5_000, "thinking": True} | ({} if api == "anthropic" else {"temperature": 1})
    provider = {"api": None if api == "anthropic" else api, "project": "p", "models": {model: settings}}
    desk.configure(name=name, provider=provider, toolsets=["web", "ops"])
    Image.new("RGB", (8, 8)).save(desk.project / "a.png")
    calls = [("read_image", {"path": "a.png"}), ("read_file", {"path": "missing"})]
    replies = [Say("Looking.", calls, "hm"), Say("Seen.", thinking="hm"), *[Say("ok")] * (len(EFFORTS) + 1)]
    if api == "chat":
        made = [{"id": f"c{n}", "function": {"name": c[0], "arguments": json.dumps(c[1])}} for n, c in enumerate(calls)]
        thought = delta(**THOUGHTS.get(name, {"reasoning_content": "hm"}))
        endings = (delta("tool_calls", tool_calls=made), delta("stop", content="Seen."))
        replies[:2] = (stream_of(thought, ending) for ending in endings)
    serve(desk.server, BEDROCK_PATH.format(model), from_bedrock, *replies)
    serve(desk.server, VERTEX_PATH.format("p", "global", model), from_vertex, *replies)
    desk.server.script(*replies)
    desk.result("-c", "look", "--image", "a.png")
    assert [desk.go_on(effort=effort).stop for effort in EFFORTS] == ["done"] * len(EFFORTS)
    desk.command("/compact")
    requests = [*desk.server.requests, *desk.server.side_requests]
    assert len(requests) == len(EFFORTS) + 3 and requests[1].raw.count(b"iVBORw0KGgo") == 2
    return [request.body for request in requests]


ROUTES = [
    (name, api)
    for name, preset in PRESETS.items()
    for api in (("responses", "chat") if preset.api == "auto" else (preset.api,))
]


@pytest.mark.parametrize(("name", "api"), ROUTES)
def test_the_requests_have_the_types_of_the_vendors_sdk(desk, sdks, monkeypatch, name, api):
    monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], other_hosts=("127.0.0.1",)))
    bodies = requests_of_a_session(desk, name, api)
    if name in ("bedrock", "vertex"):  # The SDK moves these between the body and the address.
        bodies = [without(body, {"anthropic_version"}) | {"model": "m", "stream": True} for body in bodies]
    kind = {"responses": RESPONSES, "anthropic": MESSAGES, "chat": OWN_CHAT.get(name, CHAT)}[api]
    assert faults(sdks, [(kind, without(body, ADDED_FIELDS.get(name, ()))) for body in bodies]) == []


@pytest.mark.parametrize("kind", [CHAT, MESSAGES, *OWN_CHAT.values()])
def test_the_check_finds_unknown_keys_and_wrong_values_at_any_depth(sdks, kind):
    part = {"type": "text", "text": "hi", "colour": "red"}
    body = {"model": 1, "stream": True, "max_tokens": 9, "extra": 0, "messages": [{"role": "user", "content": [part]}]}
    expected = ["body.extra is unknown", "body.messages.0.content.0.colour is unknown", "body.model cannot be 1"]
    assert faults(sdks, [(kind, body)]) == expected


def test_every_hosted_preset_but_the_router_is_catalogued():
    assert {name for name, preset in PRESETS.items() if preset.hosted} - CATALOGUED.keys() == {"openrouter"}


@pytest.mark.parametrize("name", CATALOGUED)
def test_the_default_model_is_current_and_its_figures_are_the_catalogues(sdks, name):
    preset = PRESETS[name]
    provider, prefix = CATALOGUED[name]
    priced = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), preset.model, provider_id=provider)
    assert priced.total_price and not priced.model.deprecated
    tiers = [tier.start for tier in getattr(priced.model_price.input_mtok, "tiers", ())]
    assert quirks_of(preset, preset.model).input_tier == min(tiers, default=None)
    (table,) = sdks.glob("lib/*/site-packages/litellm/model_prices_and_context_window_backup.json")
    table = json.loads(table.read_text())
    # Only this table has output limits. It can be a release behind, and then the model's predecessor stands in.
    family = prefix + preset.model.rstrip("0123456789")
    listed = table.get(prefix + preset.model) or table[max(key for key in table if key.rstrip("0123456789") == family)]
    assert listed.get("deprecation_date", "9999") > date.today().isoformat()
    assert preset.window in (priced.model.context_window, listed["max_input_tokens"])
    assert preset.most_output == listed["max_output_tokens"]
