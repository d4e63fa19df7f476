"""The folders that are searched for skills, in order of precedence, and which of them the tools may read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from enki_tui.config.claude_settings import users_folder
from enki_tui.features.skills.registry import BUILT_IN, SkillRegistry, Source
from enki_tui.features.skills.skill import Skill
from enki_tui.sandbox.policy import PathPolicy, real, within

_AGENT_FOLDERS = (".enkiball", ".agents", ".claude")


@dataclass
class Shelves:
    """Knows the skill folders of a workspace, and keeps the registry of the skills in them up to date."""

    config_folder: Path
    policy: PathPolicy
    named: Callable[[], Sequence[str]]
    enabled: Callable[[], Sequence[str] | None]
    is_denied: Callable[[Path], bool]
    only_named: bool = False

    def __post_init__(self) -> None:
        self.registry = SkillRegistry()
        self.rescan()

    @property
    def own(self) -> dict[str, Path]:
        """The folders that Enkiball may write skills to."""
        return {"user": real(self.config_folder / "skills"), "project": self.policy.workspace / ".enkiball/skills"}

    @property
    def fetched(self) -> Path:
        return real(self.config_folder) / "fetched-skills"

    def is_ours(self, skill: Skill) -> bool:
        """Whether it lies in one of Enkiball's own folders, and so was not written for another agent."""
        folders = (*self.own.values(), self.policy.home / ".enkiball")
        return skill.source == BUILT_IN or any(within(skill.root, folder) for folder in folders)

    def rescan(self, *, keep_last_good: bool = False) -> None:
        self.registry.sources = list(self._sources())
        self.registry.enabled = self.enabled()
        self.registry.reload(keep_last_good=keep_last_good)
        self.policy.lend(self._folders_to_mount())

    def _sources(self) -> Iterator[Source]:
        workspace = self.policy.workspace
        home = self.policy.home
        yield from (Source(workspace / Path(name).expanduser()) for name in self.named())
        if self.only_named:
            return
        if workspace != home:
            yield from (Source(workspace / name / "skills", "project", self._is_in_project) for name in _AGENT_FOLDERS)
        yield Source(self.config_folder / "skills", "user")
        yield from (Source(home / name / "skills", "user") for name in _AGENT_FOLDERS)
        if users_folder() != Path.home() / ".claude":
            yield Source(users_folder() / "skills", "user")
        for clone in sorted(self.fetched.glob("[!.]*/")):
            for folder in (clone, *(clone / name / "skills" for name in _AGENT_FOLDERS)):
                yield Source(folder, "fetched", partial(within, folder=clone))
        yield Source(Path(__file__).with_name("built_in"), BUILT_IN)

    def _is_in_project(self, target: Path) -> bool:
        is_granted = within(target, self.policy.workspace) and self.policy.access(target) in ("read", "write")
        return is_granted and not self.is_denied(target)

    def _folders_to_mount(self) -> Iterable[Path]:
        # Each folder adds a mount to every command, so a folder that holds only skills is mounted as a whole.
        sources = [real(source.folder) for source in self.registry.sources]
        whole = [self.fetched, *(folder for folder in sources if folder.name == "skills")]
        for skill in self.registry.skills:
            if skill.has_folder and skill.source != BUILT_IN:
                yield next((folder for folder in whole if within(skill.root, folder)), skill.root)
