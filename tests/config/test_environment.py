import json

import pytest

from enki_tui.agent.setup import Setup
from enki_tui.config.options import Options
from enki_tui.core.errors import ConfigError


@pytest.fixture
def chosen(desk, monkeypatch):
    def choose(providers=(), model=None, **variables):
        desk.config.write_text(json.dumps({"providers": dict(providers), "roles": {"fast": "deepseek/quick"}}))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return Setup.load(Options(model=model)).endpoint()

    return choose


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"OPENAI_API_KEY": "k"}, "openai/gpt-6.2-sol https://api.openai.com/v1 auto"),
        ({"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "http://box:1"}, "openai/gpt-6.2-sol http://box:1/v1 chat"),
        (
            {"OPENAI_API_KEY": "k", "OPENAI_ENDPOINT": "Chat", "OPENAI_MODEL": "x"},
            "openai/x https://api.openai.com/v1 chat",
        ),
        (
            {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": "http://box"},
            "anthropic/claude-sonnet-5-6 http://box/v1 anthropic",
        ),
        ({"MOONSHOT_API_KEY": "k"}, "kimi/kimi-k2.6 https://api.moonshot.ai/v1 chat"),
        (
            {"OPENAI_API_KEY": "other", "DEEPSEEK_API_KEY": "k", "MODEL_PROVIDER": "DeepSeek"},
            "deepseek/deepseek-flash https://api.deepseek.com/v1 chat",
        ),
    ],
)
def test_the_environment_alone_is_enough(chosen, variables, expected):
    endpoint = chosen(**variables)
    assert (f"{endpoint.name} {endpoint.base_url} {endpoint.api}", endpoint.api_key) == (expected, "k")


def test_shared_settings_and_roles(chosen):
    variables = {"MODEL_TIMEOUT_MS": "1500", "MODEL_MAX_OUTPUT_TOKENS": "80", "DEEPSEEK_FALLBACK_MODEL": "spare"}
    endpoint = chosen(model="fast", DEEPSEEK_API_KEY="k", **variables)
    provider = endpoint.provider_settings
    assert (endpoint.model, endpoint.model_settings.max_tokens, provider.timeout, provider.fallback_model) == (
        "quick",
        80,
        1.5,
        "spare",
    )


def test_the_environment_overrides_the_file_but_no_gateway_gets_the_vendors_key(chosen):
    old_release = {"api_key": "", "base_url": "https://api.openai.com/v1", "models": {"gpt-4o": {}}}
    assert chosen({"openai": old_release}, OPENAI_API_KEY="vendor").api_key == "vendor"
    assert chosen({"openai": old_release | {"api_key": "stale"}}).api_key == "vendor"
    assert chosen({"openai": old_release | {"api_key": "own", "base_url": "https://gateway.example"}}).api_key == "own"


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"MODEL_PROVIDER": "kimi"}, "Set KIMI_API_KEY"),
        ({"KIMI_API_KEY": "k", "MODEL_MAX_RETRIES": "many"}, "MODEL_MAX_RETRIES"),
        ({"KIMI_API_KEY": "k", "MODEL_TIMEOUT_MS": "1s"}, "MODEL_TIMEOUT_MS"),
        ({"OPENAI_API_KEY": "your-openai-api-key"}, "placeholder"),
        ({}, "--local"),
    ],
)
def test_what_is_wrong_is_named(chosen, variables, said):
    with pytest.raises(ConfigError, match=said):
        chosen(**variables)


def test_the_config_folders_dotenv_is_read_and_a_projects_is_not(desk, chosen):
    lines = '\ufeffexport KIMI_API_KEY = "k"  # mine\r\n\r\nKIMI_MODEL=from-file\r\n\r\nkey sk-secret\r\n'
    desk.write(desk.config.with_name(".env"), lines)
    desk.write(".env", "OPENAI_API_KEY=theirs")
    endpoint = chosen(KIMI_MODEL="from-process")
    assert (endpoint.name, endpoint.api_key) == ("kimi/from-process", "k")
    (warning,) = Setup.load(Options()).events.take_held_warnings()
    assert "line 5" in warning and "sk-secret" not in warning


def test_a_local_server_chosen_by_name_is_remembered_although_it_is_not_configured(desk):
    state = {"active_provider": "ollama", "active_model": "q"}
    desk.config.with_name("state.json").write_text(json.dumps(state))
    assert Setup.load(Options()).endpoint().name == "test/m"
    desk.config.with_name("state.json").write_text(json.dumps(state | {"unlisted_model": "q"}))
    assert Setup.load(Options()).endpoint().name == "ollama/q"


def test_a_preset_needs_only_its_name(chosen):
    assert chosen(model="ollama/qwen3:8b").base_url == "http://127.0.0.1:11434/v1"
    assert chosen({"LM Studio": {"models": {"m": {}}}}).base_url == "http://127.0.0.1:1234/v1"
    assert (
        chosen(
            {"mine": {"api_key": "k", "base_url": "https://api.mistral.ai/v1/chat/completions", "models": {"m": {}}}}
        ).preset.name
        == "mistral"
    )
