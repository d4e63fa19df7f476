"""Joins the flags, the settings and the remembered state."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from enki_tui.agent.path_policy import path_policy
from enki_tui.agent.projects import ProjectParts, ignored, project_after, project_at_the_start
from enki_tui.agent.reserved_ports import reserved_ports
from enki_tui.agent.rule_warnings import without_effect, without_their_tool
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.claude_settings import ClaudeSettings
from enki_tui.config.claude_texts import ClaudeTexts
from enki_tui.config.endpoints import Endpoint, Endpoints, NoUsableModel, local_model_name
from enki_tui.config.files import UnknownKeyWarning, load_settings, load_state, save_provider, save_setting, save_state
from enki_tui.config.hook_settings import Hook
from enki_tui.config.layers import Layers, load_layers
from enki_tui.config.options import Options
from enki_tui.config.project import Project
from enki_tui.config.rule_syntax import hide_rules
from enki_tui.config.secrets import FETCHED_KEYS, scrubbed
from enki_tui.config.settings import ProviderSettings, Settings, State
from enki_tui.config.trust import TrustStore
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.errors import ConfigError
from enki_tui.core.subscribers import Subscribers
from enki_tui.features.permissions import Rules, needs_allowed_by
from enki_tui.features.tasks.roles import Role, roles_in
from enki_tui.plugins.loading import Plugins, load_plugins
from enki_tui.sandbox.permissions import Permissions
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.tools.toolsets import BUILT_IN_PLUGINS
from enki_tui.tools.worktrees.python import editable_folders

_HEADLESS_MAX_STEPS = 500
_SHORT_TEXT = 100
_scrubbed_before = lru_cache(maxsize=256)(scrubbed)  # The audit log has the same names in every line.
_HOLDS_A_SECRET = re.compile("KEY|TOKEN|SECRET|PASSW")


_WAYS_TO_A_MODEL = """Any one of these will do:
  - run `enkiball` in a terminal, which finds a local server or opens a set-up screen
  - set OPENAI_API_KEY, ANTHROPIC_API_KEY, DEEPSEEK_API_KEY or KIMI_API_KEY, also in {app_paths.dotenv}
  - name a model of a running local server: --model ollama/NAME
  - use the built-in model, which needs no account: --local
  - add a provider to {app_paths.config}"""


@dataclass
class Setup:
    """The options, settings and plug-ins in force. A reload changes it in place."""

    options: Options
    app_paths: AppPaths
    layers: Layers
    state: State
    events: Subscribers = field(default_factory=Subscribers)
    project: Project = field(default_factory=Project)
    claude: ClaudeSettings = field(default_factory=ClaudeSettings)  # The project's.
    claude_texts: ClaudeTexts = field(default_factory=ClaudeTexts)  # The same.
    plugins: Plugins = field(default_factory=Plugins)
    _secrets: tuple[Layers | None, Sequence[str]] = (None, ())
    _this_run: Endpoint | None = None
    _in_place_of: ProviderSettings | None = None  # What the files said of its provider. An edit of that counts.
    _of_the_files: list[str] = field(default_factory=list)  # The warnings of the last reading.

    @classmethod
    def load(cls, options: Options) -> "Setup":
        app_paths = AppPaths.find(options.config, options.state, options.session_dir)
        warnings: list[str] = []
        parts = project_at_the_start(options, TrustStore(app_paths.trust), warnings.append)
        may_create = options.config is None or options.in_library
        layers = load_layers(app_paths, *parts, warnings.append, create=may_create)
        state = load_state(app_paths.state, warnings.append)
        setup = cls(options, app_paths, layers, state, _of_the_files=warnings)
        setup.project, setup.claude, setup.claude_texts = parts
        setup.warn(*warnings)
        setup._load_plugins()
        if setup.awaits_trust:
            setup.warn(ignored(parts, in_library=options.in_library))
        if options.local:
            configured = setup.settings.providers.get("local")
            provider = configured if configured and configured.local else ProviderSettings()
            setup.use_for_this_run(
                "local", provider.model_copy(update={"local": options.local}), local_model_name(options.local)
            )
        return setup

    def _load_plugins(self) -> None:
        def model_can_write(path: Path) -> bool:
            policy = self._path_policy()
            return not policy.unrestricted and policy.access(real(path)) == "write"

        self.plugins = load_plugins(
            BUILT_IN_PLUGINS, self.settings.plugins, model_can_write, self.warn, with_installed=self.options.plugins
        )
        if self.plugins.add_presets(self.warn):  # The environment may hold a key for one of them.
            self.layers = load_layers(self.app_paths, *self.project_parts, self.warn, create=False)

    def warn(self, *texts: str) -> None:
        for text in texts:
            self.events.warn(text)

    def reload(self) -> list[str]:
        """Gives the warnings that are new. After a ConfigError nothing has changed."""
        warnings: list[str] = []
        store = TrustStore(self.app_paths.trust)
        parts = project_after(self.project_parts, self.options, store, warnings.append)
        layers = load_layers(self.app_paths, *parts, warnings.append, create=False)
        if layers.users_claude.is_broken and not self.layers.users_claude.is_broken:
            errors: list[str] = []
            ClaudeSettings.of_user(errors.append, whole=layers.endpoints.settings.claude_settings)
            raise ConfigError(" ".join(errors))
        permissions = layers.endpoints.settings.permissions
        providers = layers.endpoints.settings.providers
        Rules(permissions.allow, permissions.deny, parts.own.workspace, permissions.ask)
        if self._this_run and providers.get(self._this_run.provider) == self._in_place_of:
            providers[self._this_run.provider] = self._this_run.provider_settings
        self.layers = layers
        self.project, self.claude, self.claude_texts = parts
        earlier = self._of_the_files
        self._of_the_files = warnings
        return [warning for warning in warnings if warning not in earlier]

    @property
    def project_parts(self) -> ProjectParts:
        return ProjectParts(self.project, self.claude, self.claude_texts)

    @property
    def trusted_scripts(self) -> list[str]:
        return [name for part in self.project_parts if part.is_trusted for name in part.scripts]

    def trust(self) -> None:
        """For later runs too. It counts from the next reading of the files."""
        TrustStore(self.app_paths.trust).add([part for part in self.project_parts if part.awaits_trust])

    def distrust(self) -> None:
        TrustStore(self.app_paths.trust).remove(self.project_parts)
        for part in self.project_parts:
            part.is_trusted = False

    @property
    def awaits_trust(self) -> bool:
        return any(part.awaits_trust for part in self.project_parts)

    def untrusted_scripts(self, hook: Hook) -> list[str]:
        """Blocking."""
        if hook.of_claude:
            return self.claude.changed_scripts(hook)
        unseen = set(self.project.unseen_scripts) & set(self.project.scripts_by_hook.get(hook.command_line, ()))
        return sorted({*self.project.changed_scripts(hook), *unseen})

    def rules(self) -> Rules:
        options = self.options
        kept = self.settings.permissions
        deny = dict.fromkeys((*kept.deny, *options.deny, *hide_rules((*self.settings.sandbox.hide, *options.hide))))
        with_copies = self.worktree.with_copies if self.worktree else list
        return Rules(
            (*kept.allow, *options.allow), with_copies(list(deny)), self.project.workspace, with_copies(kept.ask)
        )

    @cached_property
    def worktree(self) -> SessionWorktree | None:
        return SessionWorktree.around(self.project.workspace)

    def unmatched_rules(self, tools: Collection[str]) -> list[str]:
        rules = self.rules()
        return [
            *without_their_tool(rules, self.layers.hooks, tools),
            *without_effect(rules, is_sandboxed=self._is_sandboxed),
        ]

    @property
    def _is_sandboxed(self) -> bool:
        return self.options.sandbox and not self.options.privileged

    def save_rules(self, rules: Sequence[str]) -> None:
        """In the user's file as it is now, with nothing of the project's."""
        saved = load_settings(self.app_paths.config, lambda _: None, create=True).permissions
        allow = list(dict.fromkeys((*saved.allow, *rules)))
        save_setting(self.app_paths.config, "permissions", saved.model_dump(exclude_unset=True) | {"allow": allow})

    def denies_reading(self, path: Path) -> bool:
        """By a rule, or by --hide."""
        return self.rules().withholds("read_file", path)

    def roles(self) -> dict[str, Role]:
        texts = self.layers.texts.items()
        own = {name.removeprefix("agents/"): text for name, text in texts if name.startswith("agents/")}
        return roles_in(own, self.settings.enabled_agents, self.warn)

    def prompt(self, name: str) -> str:
        """What the user or the project has put in the place of a built-in template, if anything."""
        return self.layers.texts.get(f"prompts/{name}", "").replace("\r\n", "\n").strip()

    @property
    def endpoints(self) -> Endpoints:
        return self.layers.endpoints

    @property
    def settings(self) -> Settings:
        return self.endpoints.settings

    def use_for_this_run(self, name: str, provider: ProviderSettings, model: str) -> None:
        self._in_place_of = self.settings.providers.get(name)
        self.settings.providers[name] = provider
        self._this_run = self.endpoints.endpoint(name, model)

    def save_provider(self, name: str, keys: dict[str, Any], model: str) -> None:
        save_provider(self.app_paths.config, name, keys, model)
        self.layers = load_layers(self.app_paths, *self.project_parts, lambda _: None, create=False)
        self.remember(active_provider=name, active_model=model)
        in_force = self.settings.providers[name]
        if any(getattr(in_force, key) != value for key, value in keys.items()):
            self.warn(f"From the next start, {name.upper()}_* variables override what was saved. Unset them.")
        # What was just tested is what this run uses, whatever the environment says.
        self.use_for_this_run(name, self.settings.providers[name].model_copy(update=keys), model)

    def remember(self, **choices: Any) -> None:
        """Only these keys change in state.json, which other instances write too."""
        self.state = self.state.model_copy(update=choices)
        save_state(self.app_paths.state, load_state(self.app_paths.state, lambda _: None).model_copy(update=choices))

    def secrets(self) -> list[str]:
        if self._secrets[0] is not self.layers:  # Each call's audit asks.
            variables = self.endpoints.variables.items()
            self._secrets = self.layers, [value for name, value in variables if _HOLDS_A_SECRET.search(name)]
        keys = (provider.api_key or "" for provider in self.settings.providers.values())
        prometheus = self.settings.prometheus
        return [*self._secrets[1], *keys, *FETCHED_KEYS, prometheus.token, prometheus.alertmanager_token]

    def scrub(self, text: str) -> str:
        return (_scrubbed_before if len(text) < _SHORT_TEXT else scrubbed)(text, tuple(self.secrets()))

    @property
    def max_steps(self) -> int:
        choices = (self.options.max_steps, self.settings.max_steps)
        return next((n for n in choices if n is not None), _HEADLESS_MAX_STEPS if self.options.headless else 0)

    def endpoint(self) -> Endpoint:
        try:
            return self._this_run or self.endpoints.choose(self.state, self.options.model)
        except NoUsableModel as error:
            reason = ". ".join(
                [error.reason, *(warning for warning in self._of_the_files if isinstance(warning, UnknownKeyWarning))]
            )
            raise NoUsableModel(reason, _WAYS_TO_A_MODEL.format(app_paths=self.app_paths)) from None

    def permissions(self) -> Permissions:
        options = self.options
        sandbox = self.settings.sandbox
        for name in options.sandbox_env:
            if name not in os.environ:
                raise ConfigError(f"--sandbox-env {name}: there is no such environment variable. Give a name alone.")
        if options.hide and not self._is_sandboxed:
            raise ConfigError(
                "Files cannot be hidden from commands without the sandbox. Leave out one of the two options."
            )
        self.warn(*(f"sandbox.env: {name} is not set" for name in sandbox.env if name not in os.environ))
        return Permissions(
            self._path_policy(),
            mode=options.mode or self.settings.mode,
            risk=options.risk or self.settings.risk,
            sandboxed=self._is_sandboxed,
            backend=sandbox.backend,
            host_network=(options.sandbox_network or sandbox.network) == "host",
            needs=needs_allowed_by(rule.text for rule in self.rules().allow),
            passed_variables=(*sandbox.env, *options.sandbox_env, *options.required_variables),
            required_variables=tuple(options.required_variables),
            set_variables=options.set_variables,
            python_path=editable_folders(self.worktree.origin, self.worktree.top, self.worktree.tree)
            if self.worktree
            else (),
            hidden_globs=lambda: self.rules().hidden_globs,
            denies_hosts=lambda: self.rules().restricts_connections,
            reserved_ports=self._reserved_ports,
        )

    def _reserved_ports(self) -> set[int]:
        settings = self.settings.model_dump(mode="json", exclude={"permissions", "system_prompt"})
        # An untrusted project's servers start as soon as the user trusts it.
        servers = [self.project.servers, [str(server.get("url")) for server in self.options.mcp_servers.values()]]
        return reserved_ports([settings, *servers], self.endpoints.variables)

    def _path_policy(self) -> PathPolicy:
        return path_policy(self.options, self.settings.sandbox, self.app_paths, self.worktree, self.warn)
