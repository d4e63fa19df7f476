"""Every difference between providers, as data. A server that matches no preset teaches its quirks by its errors."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

Api = Literal["chat", "responses", "anthropic", "auto"]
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

    @property
    def hosted(self) -> bool:
        return bool(self.key_variables)

    @property
    def port(self) -> int | None:
        return urlsplit(self.base_url).port

    def serves(self, url: str) -> bool:
        ours = urlsplit(self.base_url)
        theirs = urlsplit(url)
        return theirs.hostname in (ours.hostname, *self.other_hosts) if self.hosted else theirs.port == self.port


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "openai",
            "OpenAI",
            "https://api.openai.com/v1",
            "gpt-5.5",
            "auto",
            ("OPENAI_API_KEY",),
            quirks=Quirks(limit_field="max_completion_tokens", switch="effort"),
        ),
        Preset(
            "anthropic",
            "Anthropic",
            "https://api.anthropic.com/v1",
            "claude-sonnet-4-6",
            "anthropic",
            ("ANTHROPIC_API_KEY",),
        ),
        Preset(
            "deepseek",
            "DeepSeek",
            "https://api.deepseek.com/v1",
            "deepseek-chat",
            key_variables=("DEEPSEEK_API_KEY",),
            quirks=Quirks(switch="thinking", reasoning_with_calls=True),
        ),
        Preset(
            "kimi",
            "Kimi",
            "https://api.moonshot.cn/v1",
            "kimi-k2.6",
            key_variables=("KIMI_API_KEY", "MOONSHOT_API_KEY"),
            other_hosts=("api.moonshot.ai", "api.kimi.com"),
            quirks=Quirks(switch="thinking", reasoning_with_calls=True),
        ),
        Preset(
            "openrouter",
            "OpenRouter",
            "https://openrouter.ai/api/v1",
            "openrouter/auto",
            key_variables=("OPENROUTER_API_KEY",),
            quirks=Quirks(switch="reasoning"),
        ),
        Preset(
            "gemini",
            "Gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "gemini-flash-latest",
            key_variables=("GEMINI_API_KEY",),
            quirks=Quirks(switch="effort", signature_with_calls=True, image_types=(*_STILL_IMAGES, "image/webp")),
        ),
        Preset(
            "groq",
            "Groq",
            "https://api.groq.com/openai/v1",
            "openai/gpt-oss-120b",
            key_variables=("GROQ_API_KEY",),
            quirks=Quirks(switch="effort", omitted=("reasoning_content",), image_bytes=2_900_000),
        ),
        Preset(
            "mistral",
            "Mistral",
            "https://api.mistral.ai/v1",
            "mistral-medium-latest",
            key_variables=("MISTRAL_API_KEY",),
            quirks=Quirks(switch="effort", omitted=("stream_options",), short_ids=True, no_user_after_tool=True),
        ),
        Preset(
            "ollama", "Ollama", "http://127.0.0.1:11434/v1", quirks=Quirks(switch="effort", image_types=_STILL_IMAGES)
        ),
        Preset("lmstudio", "LM Studio", "http://127.0.0.1:1234/v1", quirks=Quirks(image_types=_STILL_IMAGES)),
        Preset("llamacpp", "llama.cpp", "http://127.0.0.1:8080/v1", quirks=Quirks(image_types=_STILL_IMAGES)),
        Preset("vllm", "vLLM", "http://127.0.0.1:8000/v1"),
    )
}
# Claude up to 4.5 knows only the budget.
BUDGET_THINKING_MODELS = re.compile(r"claude-(3|(opus|sonnet|haiku)-4([-.][015]\b|-20\d+|$))")
THINKING_BUDGETS = {"minimal": 1_024, "low": 2_048, "medium": 8_192, "high": 16_000, "xhigh": 24_000, "max": 30_000}

# Fits a laptop (2.7 GB), is Apache-2.0 and trained for tool calls, and has a long window that costs little memory.
DEFAULT_LOCAL_MODEL = "unsloth/Qwen3.5-4B-GGUF/Qwen3.5-4B-Q4_K_M.gguf"


def preset_named(name: str) -> Preset | None:
    return PRESETS.get(re.sub(r"[^a-z]", "", name.lower()).replace("moonshot", "kimi"))


def preset_for(name: str, url: str) -> Preset | None:
    """By the address of a hosted provider, else by the provider's name, else by a local server's usual port."""
    serving = [preset for preset in PRESETS.values() if preset.serves(url)]
    # People call any compatible server "openai", so that name says nothing.
    named = [preset for preset in [preset_named(name)] if preset and preset.name != "openai"]
    return next(iter([*(preset for preset in serving if preset.hosted), *named, *serving]), None)
