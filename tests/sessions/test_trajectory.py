"""The export as ATIF. tests/harbor puts it through Harbor's own validator."""

import json

from tests.support.server import Say, call


def exported(desk):
    return json.loads(desk.run("--export", desk.logs[0].stem, "--format", "atif").stdout)


def test_each_reply_is_a_step_with_its_calls_results_and_tokens(desk):
    desk.write("a.txt", "content")
    desk.turn(Say("Look.", [("read_file", {"path": "a.txt"}), ("grep", "{broken")], "Hm."), "Done.", prompt="task")
    trajectory = exported(desk)
    steps = trajectory["steps"]
    assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))
    user, first, last = (step for step in steps if step["source"] != "system")
    assert (user["message"], first["reasoning_content"], last["message"]) == ("task", "Hm.", "Done.")
    read, broken = first["observation"]["results"]
    assert read["source_call_id"] == first["tool_calls"][0]["tool_call_id"] and "content" in read["content"]
    assert first["tool_calls"][1]["arguments"] == {} and broken["extra"] == {"status": "failed"}
    paid = first["metrics"]["prompt_tokens"] + last["metrics"]["prompt_tokens"]
    assert trajectory["final_metrics"]["total_prompt_tokens"] == paid > 0


def test_a_subagent_is_embedded_and_a_reverted_turn_left_out(desk):
    desk.turn(call("agent", prompt="count"), "Three.", "Done.")
    desk.go_on(prompt="a mistake")
    desk.command("/revert chat")
    trajectory = exported(desk)
    (child,) = trajectory["subagent_trajectories"]
    (result,) = (step["observation"]["results"][0] for step in trajectory["steps"] if "observation" in step)
    assert result["subagent_trajectory_ref"] == [{"trajectory_id": child["trajectory_id"]}]
    assert child["steps"][-1]["message"] == "Three." and "a mistake" not in json.dumps(trajectory)
