"""Every difference between providers, as data. A server that matches no preset teaches its quirks by its errors."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlsplit

Api = Literal["chat", "responses", "anthropic", "auto"]
CloudName = Literal["azure", "bedrock", "vertex"]
_STILL_IMAGES = ("image/png", "image/jpeg")


@dataclass(frozen=True)
class Quirks:
    """How a provider departs from its protocol. The request builders read these fields."""

    has_responses: bool = True
    streams: bool = True
    limit_field: str = "max_tokens"
    most_output: int | None = None
    omitted: tuple[str, ...] = ()  # Fields never sent, as NAME, or as NAME=JSON where only that value was refused.
    # How Chat Completions switches reasoning: the chat template's flag, an effort of "none", or an object.
    switch: Literal["template", "effort", "thinking", "reasoning"] = "template"
    thinking_budget: bool | None = None  # Messages: a token budget, not adaptive thinking. None goes by the name.
    reasoning_with_calls: bool = False  # Each message with calls must have reasoning_content, if only a space.
    signature_with_calls: bool = False  # Calls from other models need Gemini's stand-in signature.
    short_ids: bool = False  # Call ids of exactly nine letters and digits.
    no_user_after_tool: bool = False
    alternating_roles: bool = False
    image_types: tuple[str, ...] = (*_STILL_IMAGES, "image/webp", "image/gif")
    image_bytes: int = 3_750_000  # Five megabytes as base64.
    image_side: int = 2_000
    rejected_images: tuple[str, ...] = ()
    stale_thinking_through: int = 0  # An entry's id. Signed thinking up to there no longer verifies.
    old_images_through: tuple[int, int] = (0, 0)  # An entry's id, and how many of its images are left out too.
    avoids_responses: bool = False  # It refused a request there without saying why, so Chat gets a try.
    has_messages: bool = True  # Only a gateway whose protocol was guessed is found to lack them.
    messages_worked: bool = False  # Such a gateway has answered there, so a later 404 is about something else.
    reasoning_always: bool = False  # Every assistant message must have reasoning_content.
    chat_reasons_with_tools: bool = True  # If not, Responses is used, or else reasoning is switched off.
    refused_efforts: tuple[str, ...] = ()
    usual_output: int | None = None  # The limit to send where the provider's own default is too small to work with.
    affordable_output: int | None = None  # What the account's credit last sufficed for.
    caches: bool = False  # It should report cache hits, so the user is told if it does not.
    cache_key: bool = False  # Chat: it takes prompt_cache_key.
    cache_control: bool = False  # Chat: it caches only when asked to, with a top-level cache_control.
    cache_surcharge: bool = False  # Writing to the cache costs extra, unless prompt_cache_options switches it off.
    input_tier: int | None = None  # Past so many input tokens, a request costs more or is refused.


@dataclass(frozen=True)
class Preset:
    """A known provider: its address, its usual model, the variables that hold its key, and its quirks."""

    name: str
    title: str
    base_url: str
    model: str = ""
    api: Api = "chat"
    key_variables: tuple[str, ...] = ()  # Empty for a server of the user's own.
    other_hosts: tuple[str, ...] = ()
    quirks: Quirks = Quirks()
    window: int | None = None  # Of `model`, and of any other that neither the server nor the catalogue knows.
    most_output: int | None = None  # Of `model`.
    former_models: tuple[str, ...] = ()  # Earlier defaults, which the set-up screen has saved for their users.
    host_pattern: str = ""  # More hosts. A group in it is the region.
    url_variables: tuple[str, ...] = ()  # The vendor's own, beside NAME_BASE_URL.
    twin_url: str = ""  # A second site, with keys of its own.
    cloud: CloudName | None = None  # Its vendor's library can sign in, in place of a key.

    @property
    def hosted(self) -> bool:
        return bool(self.key_variables or self.cloud)

    @property
    def port(self) -> int | None:
        return urlsplit(self.base_url).port

    def serves(self, url: str) -> bool:
        ours = urlsplit(self.base_url)
        theirs = urlsplit(url)
        if self.host_pattern and re.fullmatch(self.host_pattern, theirs.hostname or ""):
            return True
        return theirs.hostname in (ours.hostname, *self.other_hosts) if self.hosted else theirs.port == self.port


BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_OPENAI_QUIRKS = Quirks(limit_field="max_completion_tokens", switch="effort", caches=True, cache_key=True)
PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "openai",
            "OpenAI",
            "https://api.openai.com/v1",
            "gpt-6.2-sol",
            "auto",
            ("OPENAI_API_KEY",),
            other_hosts=("us.api.openai.com", "eu.api.openai.com"),
            quirks=_OPENAI_QUIRKS,
            window=1_050_000,
            most_output=128_000,
            former_models=("gpt-5.5",),
        ),
        Preset(
            "anthropic",
            "Anthropic",
            "https://api.anthropic.com/v1",
            "claude-sonnet-5-6",
            "anthropic",
            ("ANTHROPIC_API_KEY", BEARER_VARIABLE),
            window=1_000_000,
            most_output=128_000,
            former_models=("claude-sonnet-4-6",),
        ),
        Preset(
            "deepseek",
            "DeepSeek",
            "https://api.deepseek.com/v1",
            "deepseek-flash",
            key_variables=("DEEPSEEK_API_KEY",),
            quirks=Quirks(switch="thinking", reasoning_with_calls=True, reasoning_always=True, caches=True),
            window=1_000_000,
            most_output=393_216,
            former_models=("deepseek-chat",),
        ),
        Preset(
            "kimi",
            "Kimi",
            "https://api.moonshot.ai/v1",
            "kimi-k2.6",
            key_variables=("KIMI_API_KEY", "MOONSHOT_API_KEY"),
            other_hosts=("api.moonshot.cn", "api.kimi.com"),
            twin_url="https://api.moonshot.cn/v1",
            quirks=Quirks(switch="thinking", reasoning_with_calls=True, caches=True, cache_key=True),
            window=262_144,
            most_output=262_144,
        ),
        Preset(
            "openrouter",
            "OpenRouter",
            "https://openrouter.ai/api/v1",
            "openrouter/auto",
            key_variables=("OPENROUTER_API_KEY",),
            quirks=Quirks(switch="reasoning", cache_key=True),
        ),
        Preset(
            "gemini",
            "Gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "gemini-flash-latest",
            key_variables=("GEMINI_API_KEY",),
            quirks=Quirks(
                switch="effort",
                signature_with_calls=True,
                image_types=(*_STILL_IMAGES, "image/webp"),
                refused_efforts=("xhigh", "max"),
            ),
            window=1_048_576,
            most_output=65_536,
        ),
        Preset(
            "groq",
            "Groq",
            "https://api.groq.com/openai/v1",
            "openai/gpt-oss-120b",
            key_variables=("GROQ_API_KEY",),
            quirks=Quirks(
                limit_field="max_completion_tokens",
                switch="effort",
                omitted=("reasoning_content", "stream_options"),
                image_bytes=2_900_000,
                refused_efforts=("minimal", "xhigh", "max"),
                usual_output=16_384,
            ),
            window=131_072,
            most_output=65_536,
        ),
        Preset(
            "mistral",
            "Mistral",
            "https://api.mistral.ai/v1",
            "mistral-medium-latest",
            key_variables=("MISTRAL_API_KEY",),
            quirks=Quirks(
                switch="effort",
                omitted=("stream_options",),
                short_ids=True,
                no_user_after_tool=True,
                caches=True,
                cache_key=True,
            ),
            window=262_144,
            most_output=262_144,
        ),
        Preset(
            "azure",
            "Azure OpenAI",
            "",
            "gpt-6.2-sol",
            "auto",
            ("AZURE_OPENAI_API_KEY",),
            quirks=_OPENAI_QUIRKS,
            window=1_050_000,
            most_output=128_000,
            host_pattern=r"[\w-]+\.(?:openai|cognitiveservices|services\.ai)\.azure\.com",
            url_variables=("AZURE_OPENAI_ENDPOINT",),
            cloud="azure",
        ),
        Preset(
            "bedrock",
            "Amazon Bedrock",
            "",
            "global.anthropic.claude-sonnet-5-6",
            "anthropic",
            ("AWS_BEARER_TOKEN_BEDROCK",),
            window=1_000_000,
            most_output=128_000,
            host_pattern=r"bedrock-runtime(?:-fips)?\.([a-z]{2}(?:-gov)?-[a-z]+-\d)\.amazonaws\.com",
            url_variables=("ANTHROPIC_BEDROCK_BASE_URL",),
            cloud="bedrock",
        ),
        Preset(
            "vertex",
            "Vertex AI",
            "",
            "claude-sonnet-5-6",
            "anthropic",
            window=1_000_000,
            most_output=128_000,
            host_pattern=r"(?:([a-z0-9-]+)-)?aiplatform(?:\.([a-z]+)\.rep)?\.googleapis\.com",
            url_variables=("ANTHROPIC_VERTEX_BASE_URL",),
            cloud="vertex",
        ),
        Preset(
            "ollama", "Ollama", "http://127.0.0.1:11434/v1", quirks=Quirks(switch="effort", image_types=_STILL_IMAGES)
        ),
        Preset("lmstudio", "LM Studio", "http://127.0.0.1:1234/v1", quirks=Quirks(image_types=_STILL_IMAGES)),
        Preset("llamacpp", "llama.cpp", "http://127.0.0.1:8080/v1", quirks=Quirks(image_types=_STILL_IMAGES)),
        Preset("vllm", "vLLM", "http://127.0.0.1:8000/v1"),
    )
}
_ELSEWHERE = ""  # At a server that has no preset, such as a gateway.
# What goes by the model's name: the preset at which it holds (or any but a local server's), the name, and the quirks.
_MODEL_QUIRKS: tuple[tuple[str | None, str, dict[str, Any]], ...] = (
    (None, r"claude", {"caches": True}),
    (None, r"\bgpt-[5-9]", {"caches": True, "cache_key": True, "input_tier": 272_000}),
    (None, r"\bgpt-(5\.[6-9]|[6-9])", {"cache_surcharge": True}),
    (_ELSEWHERE, r"\bgpt-[5-9]", {"limit_field": "max_completion_tokens", "switch": "effort"}),
    # Its own routers and presets may choose Claude.
    ("openrouter", r"claude|anthropic/|^openrouter/|@preset/", {"cache_control": True}),
    ("groq", r"gpt-oss", {"refused_efforts": ("none", "minimal", "xhigh", "max")}),
    ("mistral", r"mistral-medium", {"refused_efforts": ("minimal", "low", "medium", "xhigh", "max")}),
)
# Claude up to 4.5 knows only the budget.
BUDGET_THINKING_MODELS = re.compile(r"claude-(3|(opus|sonnet|haiku)-4([-.][015]\b|[-@]20\d+|$))")
THINKING_BUDGETS = {"minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_000, "xhigh": 24_000, "max": 30_000}

# Fits a laptop (2.7 GB), is Apache-2.0 and trained for tool calls, and has a long window that costs little memory.
DEFAULT_LOCAL_MODEL = "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf"


def presets_for_login() -> dict[str, Preset]:
    """Those for which a key, an address and a model are enough. A cloud needs a region or a project."""
    return {name: preset for name, preset in PRESETS.items() if not preset.cloud}


def quirks_of(preset: Preset | None, model: str) -> Quirks:
    """What is known of a model at a provider before any request."""
    if preset and not preset.hosted:
        return preset.quirks
    quirks = preset.quirks if preset else Quirks()
    if preset and preset.most_output and model == preset.model:
        quirks = replace(quirks, most_output=preset.most_output)
    for only_at, pattern, changes in _MODEL_QUIRKS:
        if only_at in (None, preset.name if preset else _ELSEWHERE) and re.search(pattern, model, re.IGNORECASE):
            quirks = replace(quirks, **changes)
    return quirks


def preset_named(name: str) -> Preset | None:
    return PRESETS.get(re.sub(r"[^a-z]", "", name.lower()).replace("moonshot", "kimi"))


def preset_for(name: str, url: str) -> Preset | None:
    """By the address of a hosted provider, else by the provider's name, else by a local server's usual port."""
    serving = [preset for preset in PRESETS.values() if preset.serves(url)]
    # People call any compatible server "openai", so that name says nothing.
    named = [preset for preset in [preset_named(name)] if preset and preset.name != "openai"]
    return next(iter([*(preset for preset in serving if preset.hosted), *named, *serving]), None)
