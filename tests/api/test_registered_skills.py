import pytest

from tests.support.server import call


def test_it_is_offered_triggered_and_enforced_like_one_from_a_file(desk, server):
    agent, other = desk.library(skill_dirs=[]), desk.library()
    agent.register_skill("skill", "Anything", "Be brief.", license=None)
    keys = {"triggers": ["退款", "a: b"], "allowed_tools": ["Read"], "enforce_tools": True}
    agent.register_skill("refunds", 'Use when: "money" goes back\n---', "---\nAsk for the order. 🙂", **keys)
    refunds, plain = agent.skills
    assert (refunds.description, refunds.triggers) == ('Use when: "money" goes back\n---', ("退款", "a: b"))
    assert plain.license is None and other.skills == ()
    server.script(call("write_file", path="a", content="x"), call("skill", name="skill"))
    agent.chat("我要退款")
    first, second, third = server.requests
    assert "- skill: Anything" in first.text and "---\nAsk for the order. 🙂" in first.text
    assert "allows only: Read" in second.results[0] and "Be brief." in third.results[0]


def test_it_hides_one_of_its_name_until_it_is_unregistered(desk):
    desk.write_own("skills/fix-it/SKILL.md", "---\ndescription: Mine\n---\nFrom the file.")
    agent = desk.library()
    assert not agent.unregister_skill("fix-it") and not agent.unregister_skill("../x")
    agent.register_skill("Fix_it", "The program's", "From the program.")
    assert len(agent.reload_skills()) == 1 and agent.load_skill("fix-it") == "From the program."
    assert agent.unregister_skill("fix-it") and agent.load_skill("fix-it") == "From the file."


@pytest.mark.parametrize(
    ("name", "description", "body", "cause"),
    [
        ("../a", "d", "b", "cannot be a skill's name"),
        ("FIRST", "d", "b", "registered already"),
        ("a", "", "b", "no description"),
        ("a", "d", "b" * 4_000_001, "4,000,000 bytes"),
    ],
    ids=["name", "repeated", "description", "size"],
)
def test_a_bad_one_is_a_value_error(desk, name, description, body, cause):
    agent = desk.library()
    agent.register_skill("first", "d", "b")
    with pytest.raises(ValueError, match=cause):
        agent.register_skill(name, description, body)
    assert [skill.name for skill in agent.reload_skills()] == ["first"] and agent.skill_diagnostics == ()
