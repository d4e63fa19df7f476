"""Gives the skills what they need from the settings, the models and the rules."""

from collections.abc import Sequence

from enki_tui.agent.inline import expand
from enki_tui.agent.models import Models
from enki_tui.agent.setup import Setup
from enki_tui.config.rule_syntax import rule_error
from enki_tui.config.settings import Roles
from enki_tui.config.tool_names import ROLES
from enki_tui.core.entries import UserMessage
from enki_tui.core.ports import Model
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.features.permissions import surely_fits
from enki_tui.features.skills import Shelves, Skill, Skills
from enki_tui.features.tasks import Assignment, Delegation
from enki_tui.sandbox.policy import PathPolicy


def skills_of(setup: Setup, policy: PathPolicy, models: Models, delegation: Delegation) -> Skills:
    options = setup.options

    def named() -> Sequence[str]:
        if options.skill_dirs is not None:
            return options.skill_dirs
        return setup.settings.skill_dirs if options.all_skills else [str(setup.app_paths.folder / "skills")]

    def model_for(preference: str) -> Model | None:
        """Only a role: a third party's skill must not choose where the conversation goes."""
        model = models.of_role(preference.lower()) if preference.lower() in Roles.model_fields else None
        return model and models.within_the_cost_limit(model)

    def fits_a_rule(rules: Sequence[str], context: CallContext) -> bool:
        return surely_fits([rule for rule in rules if not rule_error(rule)], context, policy)

    async def run_apart(context: CallContext, skill: Skill) -> Outcome:
        """In the role that it names, or else in a fork."""
        said = (m.text for m in reversed(context.turn.log.conversation.messages) if isinstance(m, UserMessage))
        request = f"${skill.name} {context.args.args}" if context.args.args else next(said, "")
        prompt = f"Follow ${skill.name} for this request of the user's: {request}"
        role = (skill.agent or "").lower()
        role = role if role in delegation.roles() else ROLES.get(role, role)
        is_known = role in delegation.roles()
        assignment = Assignment(
            prompt,
            delegation.role(role * is_known),
            skill.name,
            fork=not is_known,
            title=request,
            progress=context.progress,
        )
        return await delegation.run(context.turn, assignment)

    shelves = Shelves(
        setup.app_paths.folder,
        policy,
        named,
        lambda: setup.settings.enabled_skills,
        setup.denies_reading,
        only_named=not options.all_skills,
    )
    if faults := shelves.registry.faults:
        setup.warn(f"{faults[0]} /skills names {len(faults) - 1} more faults." if len(faults) > 1 else faults[0])
    return Skills(shelves, model_for, fits_a_rule, run_apart, expand)
