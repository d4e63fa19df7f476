import pytest

from enki_tui import Feature


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("system_prompt", ["a"], TypeError),
        ("model", 4, TypeError),
        ("max_steps", "3", ValueError),
        ("max_steps", -1, ValueError),
        ("on_approval", True, TypeError),
        ("features", [Feature], TypeError),
    ],
)
def test_the_constructor_names_a_wrong_argument(desk, name, value, kind):
    with pytest.raises(kind, match=name):
        desk.library(**{name: value})


@pytest.mark.parametrize("persist", [False, True])
def test_a_wrong_argument_spoils_no_later_call(desk, server, persist):
    agent = desk.library(persist=persist)
    store = agent.session_store
    agent.chat("one")
    takers = [agent.switch_model, agent.switch_provider, agent.save_session, agent.compact]
    takers += [store.rename_current, store.begin_new, lambda value: setattr(agent, "system_prompt", value)]
    for take in (*takers, lambda value: agent.chat("go", system_context=value)):
        with pytest.raises(TypeError, match="must be a str, not int"):
            take(5)
    with pytest.raises(ValueError, match="empty"):
        agent.model = " "
    agent.chat("two")
    assert server.requests[-1].extends(server.requests[0]) and not agent.state_path.exists()
    assert len(agent.save_session().messages) == 5


def test_a_hook_can_be_removed_twice(desk):
    agent = desk.library()
    remove = agent.add_hook("UserPromptSubmit", lambda event: False)
    remove(), remove()
    assert agent.chat("go").content == "ok"
