"""The agent for Harbor, which runs Terminal-Bench and other benchmarks: `harbor run -a enki_tui.harbor:Enkiball`.

Only Harbor imports this. It copies this very installation into each task's container.
"""

import json
import shlex
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from harbor.agents.agent_auth_resolution import ModelApiFormat, ModelConnectionSpec, ProviderAccess
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from enki_tui import __version__
from enki_tui.config.presets import preset_named
from enki_tui.core.text import to_json
from enki_tui.sessions.record import Record
from enki_tui.sessions.trajectory import as_trajectory

_INSTALLED = "/installed-agent/enkiball"
_COMMAND = f"{_INSTALLED}/venv/bin/python -I -m enki_tui"
_CONFIG_FOLDER = "enkiball"  # Among the trial's logs, so that a run that times out leaves its session too.
_USUAL_FOLDER = '"${XDG_CONFIG_HOME:-$HOME/.config}/enkiball"'
_EVENTS = "events.jsonl"
_KEY_VARIABLE = "ENKIBALL_MODEL_API_KEY"
_OUR_NAMES = {"amazon-bedrock": "bedrock", "vertex_ai": "vertex", "moonshot": "kimi", "openai-responses": "openai"}
_APIS = {ModelApiFormat.ANTHROPIC_MESSAGES: "anthropic", ModelApiFormat.OPENAI_RESPONSES: "responses"}
_WITH_ITS_PYTHON = (
    "python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv venv"
    " && venv/bin/pip install -q -r requirements.txt"
)
_WITH_UV = (
    'rm -rf venv && export UV_UNMANAGED_INSTALL="$PWD/uv" UV_PYTHON_INSTALL_DIR="$PWD/python"'
    " && curl -LsSf https://astral.sh/uv/install.sh | sh && uv/uv venv --python 3.12 venv"
    " && uv/uv pip install -q --python venv -r requirements.txt"
)


class EnkiballOptions(InstalledAgentOptions):
    flags: str = ""  # More of the command's, such as "--max-cost 2".


class Enkiball(BaseInstalledAgent):
    """The container is the sandbox, so commands run directly in it, and servers stay up for the verifier."""

    capabilities = AgentCapabilities(atif=True, base_url=True, reasoning_effort=True, mcp_servers=True, skills=True)
    options_model = EnkiballOptions
    MODEL_CONNECTION = ModelConnectionSpec(
        base_url_destination_names={"default": None},
        agent_provider_access=ProviderAccess(["OPENAI_API_KEY"], ["OPENAI_BASE_URL"]),
        supported_api_formats=[ModelApiFormat.OPENAI_CHAT_COMPLETIONS, *_APIS],
    )

    @staticmethod
    def name() -> str:
        return "enkiball"

    def version(self) -> str:
        return __version__

    async def install(self, environment: BaseEnvironment) -> None:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary, "enkiball")
            shutil.copytree(Path(__file__).parent, folder / "site/enki_tui", ignore=lambda *_: ["__pycache__"])
            (folder / "requirements.txt").write_text("\n".join(self._requirements()))
            await self.exec_as_root(environment, f"mkdir -p {_INSTALLED}")
            await environment.upload_dir(folder, _INSTALLED)
        if (await environment.exec(f"cd {_INSTALLED} && {_WITH_ITS_PYTHON}", user="root")).return_code:
            await self.ensure_system_dependencies(environment, ("curl", "ca_certificates"))
            await self.exec_as_root(environment, f"cd {_INSTALLED} && {_WITH_UV}")
        on_the_path = f'echo {_INSTALLED}/site > "$(echo venv/lib/python3*/site-packages)/enkiball.pth"'
        await self.exec_as_root(environment, f"cd {_INSTALLED} && {on_the_path} && chmod -R a+rX .")
        await self.exec_as_agent(environment, f"{_COMMAND} --version")

    def _requirements(self) -> list[str]:
        """With the extra of the model's cloud, if it is in one."""
        extra = f"; extra == '{self._provider_name}'"
        required = (line.replace('"', "'").removesuffix(extra) for line in metadata.requires("enki-tui") or ())
        return [line for line in required if "extra ==" not in line]

    @property
    def _provider_name(self) -> str:
        name = self.model_connection.provider or "server"
        name = _OUR_NAMES.get(name, name)
        return preset.name if (preset := preset_named(name)) else name

    def _settings(self) -> dict[str, Any]:
        connection = self.model_connection
        provider = {"api_key": f"${{{_KEY_VARIABLE}}}"} if connection.api_key else {}
        if preset_named(self._provider_name):
            address = connection.user_supplied_base_url
        else:
            address = connection.execution_base_url or connection.inference_base_url
        if address:
            provider["base_url"] = address
            provider |= {"api": api} if (api := _APIS.get(connection.model_api_format)) else {}
        servers = {
            server.name: {"command": server.command, "args": server.args}
            if server.transport == "stdio"
            else {"type": server.transport, "url": server.url, "headers": server.headers}
            for server in self.mcp_servers
        }
        return {
            "providers": {self._provider_name: provider},
            "mcp": {"servers": servers},
            "skill_dirs": [self.skills_dir] if self.skills_dir else [],
            "checkpoints": False,  # Nobody is there to undo anything.
            "titles": False,
        }

    @with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if not self.model_name:
            raise ValueError("Enkiball needs a model: give --model PROVIDER/NAME.")
        connection = self.model_connection
        logs = self.environment_logs_dir
        folder = logs / _CONFIG_FOLDER
        # A link, since XDG_CONFIG_HOME would also move the settings of the task's own programs.
        sessions = shlex.quote(str(folder / "sessions"))
        await self.exec_as_agent(
            environment, f"mkdir -p {sessions} {_USUAL_FOLDER} && ln -sfn {sessions} {_USUAL_FOLDER}/sessions"
        )
        with tempfile.TemporaryDirectory() as temporary:
            for name, text in (("enki.json", json.dumps(self._settings())), ("prompt.md", instruction)):
                Path(temporary, name).write_text(text, "utf-8")
                await environment.upload_file(Path(temporary, name), str(folder / name))
        flags = ["--headless", "--stdin", "--privileged", "--keep-running", "--output-format", "stream-json"]
        flags += ["--config", str(folder / "enki.json"), "--max-steps", "0"]
        flags += ["--model", f"{self._provider_name}/{connection.model_id or self.model_name}"]
        flags += ["--effort", self.options.reasoning_effort] if self.options.reasoning_effort else []
        flags += shlex.split(self.options.flags)
        prompt, events = (shlex.quote(str(path)) for path in (folder / "prompt.md", logs / _EVENTS))
        variables = {**connection.env, **({_KEY_VARIABLE: connection.api_key} if connection.api_key else {})}
        # With 3, a limit has ended the work. That is for the verifier to judge, and no fault of the agent's.
        command = f"{_COMMAND} {shlex.join(flags)} < {prompt} > {events} || [ $? = 3 ]"
        await self.exec_as_agent(environment, command, env=variables)

    def populate_context_post_run(self, context: AgentContext) -> None:
        try:
            self._report(context)
        except Exception as error:  # Or it would end the whole job.
            self.logger.warning("Enkiball's session could not be exported: %r", error)
            context.metadata = {"export_error": repr(error)}

    def _report(self, context: AgentContext) -> None:
        logs = (self.logs_dir / _CONFIG_FOLDER).glob("sessions/*/*.jsonl")
        trajectory = as_trajectory(Record(max(logs, key=lambda log: log.stat().st_mtime)))
        totals = trajectory["final_metrics"]
        last_line = (self.logs_dir / _EVENTS).read_bytes().rstrip().rpartition(b"\n")[2]
        result = json.loads(last_line) if last_line.startswith(b'{"type":"result"') else {}
        if result.get("cost_usd") is not None:
            totals["total_cost_usd"] = result["cost_usd"]
        (self.logs_dir / "trajectory.json").write_bytes(to_json(trajectory))
        context.n_input_tokens = totals["total_prompt_tokens"]
        context.n_cache_tokens = totals["total_cached_tokens"]
        context.n_output_tokens = totals["total_completion_tokens"]
        context.cost_usd = totals.get("total_cost_usd")
        context.metadata = {"stop": result.get("stop", "killed")}
