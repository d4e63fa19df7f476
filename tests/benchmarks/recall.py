"""How often `recall` shows the answer to a question: python -m tests.benchmarks.recall [--locomo FOLDER] [--embed]

The sessions in recall_sessions/ and their questions were written and labelled by a model that had not seen the search.
"""

import argparse
import contextlib
import json
import os
import re
import sqlite3
import sysconfig
import tempfile
from collections import defaultdict
from pathlib import Path

import yaml

from enki_tui.sessions.repository import INDEX
from tests.support.desk import Desk
from tests.support.server import Server, call
from tests.support.terminal import eventually

SESSIONS = Path(__file__).with_name("recall_sessions")
UNANSWERABLE = 5  # LoCoMo's category of questions that have no answer in the conversation.


def coding_sessions():
    """Each session's messages, and its questions, each with its kind and the texts that answer it."""
    for file in sorted(SESSIONS.glob("*.yaml")):
        session = yaml.safe_load(file.read_text())
        messages = [message for number, step in enumerate(session["steps"]) for message in messages_of(step, number)]
        yield with_remarks_joined(messages), [(q["kind"], q["ask"], q["evidence"]) for q in session["questions"]]


def messages_of(step, number):
    if "user" in step:
        return [{"role": "user", "content": step["user"]}]
    if text := step.get("say") or step.get("answer"):
        return [{"role": "assistant", "content": text}]
    if "read" in step:
        lines = Path(sysconfig.get_path("stdlib"), step["read"]).read_text().splitlines()
        numbered = "\n".join(f"{n}\t{line}" for n, line in enumerate(lines, 1))
        name, arguments, result = "read_file", {"path": step["read"]}, numbered
    elif "run" in step:
        name, arguments, result = "run_command", {"command": step["run"]}, step.get("output", "")
    else:
        name, arguments, result = "edit", {"path": step["edit"], "old": step["old"], "new": step["new"]}, "Edited."
    made = {"id": f"c{number}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": result},
    ]


def with_remarks_joined(messages):
    """What the agent says before a call is part of the same reply."""
    joined = []
    for message in messages:
        if "tool_calls" in message and joined[-1]["role"] == "assistant":
            message = message | {"content": joined.pop()["content"]}
        joined.append(message)
    return joined


def locomo(folder):
    for file in sorted(folder.glob("*.json")):
        data = json.loads(file.read_text())
        parts = (data[key] for key in data if re.fullmatch(r"session_\d+", key))
        said = {each["dia_id"]: each for part in parts for each in part}
        messages = [
            {"role": "assistant" if number % 2 else "user", "content": f"{each['speaker']}: {each['text']}"}
            for number, each in enumerate(said.values())
        ]
        questions = []
        for each in data["qa"]:
            texts = [said[key]["text"].strip() for key in each["evidence"] if key in said]
            if texts and each["category"] != UNANSWERABLE:
                questions.append(("all", each["question"], [end for t in texts for end in (t[:60], t[-60:])]))
        yield messages, questions


def is_embedded(desk):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(desk.config.parent / "sessions" / INDEX)) as db,
    ):
        total, done = db.execute("SELECT count(*), count(vector) FROM vectors").fetchone()
        return total == done > 0
    return False


def results(desk, messages, questions, embed):
    desk.configure(model={"context_window": 1_000_000}, memory={"local_embedder": embed})
    agent = desk.library(persist=True)
    agent.load_messages(messages)
    agent.compact()
    assert not embed or eventually(lambda: is_embedded(desk), 600)
    for _, question, _ in questions:
        desk.server.script(call("recall", query=question))
        agent.chat("Go on.")
        yield desk.server.requests.pop().results[0]
        agent.revert()


def main(options):
    os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
    hits = defaultdict(list)
    sizes = []
    for messages, questions in locomo(options.locomo) if options.locomo else coding_sessions():
        with tempfile.TemporaryDirectory() as folder:
            desk = Desk(Path(folder), server := Server())
            os.environ["HOME"] = str(desk.home)
            for (kind, _, evidence), shown in zip(
                questions, results(desk, messages, questions, options.embed), strict=True
            ):
                sizes.append(len(shown.encode()))
                for group in {kind, "all"}:
                    hits[group].append(any(text in shown for text in evidence))
            desk.clear_away()
            server.stop()
    for group, found in sorted(hits.items()):
        print(f"{group}: {sum(found) / len(found):.2f} of {len(found)} questions")
    print(f"a result has {sum(sizes) / len(sizes):.0f} bytes on average")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--locomo", type=Path, help="a folder with one JSON file for each conversation")
    parser.add_argument("--embed", action="store_true", help="with the local embedder")
    main(parser.parse_args())
