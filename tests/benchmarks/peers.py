"""How to configure and start each agent against the scripted model, with telemetry and updates off."""

import json
from dataclasses import dataclass

WINDOW = 100_000_000  # Nobody compacts during a measurement.


@dataclass
class Agent:
    files: dict
    env: dict
    headless: list
    app: list
    ready: str  # on screen once the prompt is drawn
    read: object
    shell: object


def enkiball(command, url):
    provider = {"api_key": "k", "base_url": url, "models": {"m": {"context_window": WINDOW}}}
    return Agent(
        files={
            ".config/enkiball/enki.json": json.dumps({"providers": {"p": provider}}),
            ".config/enkiball/state.json": json.dumps({"active_provider": "p", "active_model": "m"}),
        },
        env={},
        headless=[command, "--headless", "-c"],
        app=[command],
        ready="",
        read=lambda path: ("read_file", {"path": path}),
        shell=lambda line: ("run_command", {"command": line}),
    )


def pi(peers, url, project):
    command = f"{peers}/pi/node_modules/.bin/pi"
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "k"}
    provider["models"] = [{"id": "mock", "contextWindow": WINDOW}]
    settings = {"defaultProvider": "p", "defaultModel": "mock", "enableInstallTelemetry": False}
    return Agent(
        files={
            ".pi/agent/models.json": json.dumps({"providers": {"p": provider}}),
            ".pi/agent/settings.json": json.dumps(settings),
        },
        env={"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"},
        headless=[command, "-p"],
        app=[command],
        ready="mock",
        read=lambda path: ("read", {"path": path}),
        shell=lambda line: ("bash", {"command": line}),
    )


def codex(peers, url, project):
    command = f"{peers}/codex/node_modules/.bin/codex"
    features = ["apps", "plugins", "remote_plugin", "daemon_updates", "daemon_auto_start", "in_app_updates"]
    config = f"""
        model = "mock"
        model_provider = "p"
        model_context_window = {WINDOW}
        approval_policy = "never"
        sandbox_mode = "workspace-write"
        check_for_update_on_startup = false
        web_search = "disabled"
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"
        features = {{ {", ".join(f"{name} = false" for name in features)} }}
        model_providers.p = {{ name = "p", base_url = "{url}", wire_api = "responses", env_key = "KEY" }}
        projects."{project}".trust_level = "trusted"
    """
    return Agent(
        files={".codex/config.toml": config},
        env={"KEY": "k"},
        headless=[command, "exec"],
        app=[command, "--no-daemon"],
        ready="›",
        read=lambda path: ("exec_command", {"cmd": f"cat {path}"}),  # It has no tool for reading.
        shell=lambda line: ("exec_command", {"cmd": line}),
    )


def opencode(peers, url, project):
    command = f"{peers}/opencode/node_modules/.bin/opencode"
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": "k"}}
    provider["models"] = {"m": {"limit": {"context": WINDOW, "output": 4096}}}
    config = {"model": "p/m", "small_model": "p/m", "autoupdate": False, "share": "disabled"}
    config |= {"enabled_providers": ["p"], "provider": {"p": provider}}
    config["permission"] = {"bash": "allow", "edit": "allow", "doom_loop": "allow"}
    off = {
        f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    }
    return Agent(
        files={".config/opencode/opencode.json": json.dumps(config)},
        env=off | {"OPENCODE_PURE": "1", "npm_config_offline": "true"},
        headless=[command, "run"],
        app=[command],
        ready="ctrl+p",
        read=lambda path: ("read", {"filePath": path}),
        shell=lambda line: ("bash", {"command": line, "description": "run"}),
    )


PEERS = {"pi": pi, "codex": codex, "opencode": opencode}
