from tests.support.server import call


def test_a_command_makes_the_message_and_piped_input_follows(desk):
    desk.write_own("commands/check.md", "Check $1 closely.")
    assert desk.run("-c", "/check the-diff", piped="/method data").stderr == ""
    assert "Check the-diff closely.\n\n<stdin>\n/method data" in desk.server.requests[0].text


def test_the_method_is_switched_on_for_its_question(desk):
    assert desk.result("-c", "/method why so slow?")["ok"]
    sent = desk.server.requests[0]
    assert "Hypothesis" in sent.text and sent.messages[-1]["content"] == "why so slow?"


def test_what_makes_no_message_is_text_or_bad_usage(desk):
    assert "runs only in the app" in desk.run("-c", "/compact").stderr
    assert desk.run("-c", "/tmp is full").stderr == ""
    assert [request.messages[-1]["content"] for request in desk.server.requests] == ["/compact", "/tmp is full"]
    assert "/team TASK" in desk.result("-c", "/team", status=2)["error"]["message"]


def test_a_refused_change_to_another_system_names_the_flag_that_allows_it(desk):
    desk.write_own("skills/old/SKILL.md", "---\nname: old\ndescription: An old one\n---\nText")
    made = call("skill_delete", name="old")
    desk.server.script(made, "ok", made)
    assert "--allow skill_delete" in desk.run("-c", "go", "--toolset", "skill-admin").stderr
    assert "refused" not in desk.run("-c", "go", "--toolset", "skill-admin", "--allow", "skill_delete").stderr
