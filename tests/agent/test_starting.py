import json


def test_a_resume_names_the_flags_that_it_lacks(desk):
    desk.configure(provider={"models": {"m": {"context_window": 9_000}, "small": {"context_window": 90_000}}})
    flags = ("--model", "small", "--toolset", "ops,web")
    desk.run("-c", "one", *flags)
    assert desk.run("-c", "two", "--continue", *flags).stderr == ""
    said = desk.run("-c", "three", "--continue").stderr
    assert "--toolset web,ops" in said and "last with test/small, and test/m is in use" in said
    assert desk.run("-c", "four", "--continue").stderr == ""


def test_a_misspelt_key_that_leaves_no_model_is_named(desk):
    desk.config.write_text(json.dumps({"providers": {"mine": {"baseurl": desk.server.url, "models": {"m": {}}}}}))
    message = desk.result("-c", "go", status=2)["error"]["message"]
    assert "key providers.mine.baseurl: this key is unknown and has no effect (did you mean base_url?)" in message


def test_the_library_takes_a_model_under_its_full_name(desk):
    desk.configure(provider={"models": {"m": {}, "small": {}}})
    agent = desk.library()
    agent.switch_model("test/small")
    assert agent.model == "small"
    agent.switch_model("vendor/small")
    assert agent.model == "vendor/small"
