"""Put the model-labelled questions in agent-notes.json to `recall` and the prompt hook, and score them."""

import contextlib
import importlib
import io
import itertools
import json
import os
import re
import sys
from statistics import mean, median
from typing import NamedTuple
from unittest import mock

from support import ROOT, UNPACKED, Sandbox

SET = json.loads((ROOT / "tests" / "agent-notes.json").read_bytes())


class Answer(NamedTuple):
    kind: str
    rank: int  # of the right note among the first ten, or 0
    is_doubted: bool
    size: int
    does_hook_speak: bool
    is_delivered: bool = False


def brought_by_hook(agent_memory, prompt):
    """The ids of the notes that the prompt hook brings in a new chat."""
    event = {"hook_event_name": "UserPromptSubmit", "session_id": prompt, "prompt": prompt}
    stdin = io.TextIOWrapper(io.BytesIO(json.dumps(event).encode()))
    with mock.patch("sys.stdin", stdin), contextlib.redirect_stdout(io.StringIO()) as reply:
        agent_memory.main(["hook"])
    return re.findall(r"\\n- ([a-z0-9-]+):", reply.getvalue())


def answers(program=UNPACKED, in_repository=True):
    box = Sandbox().open_sandbox()
    os.environ.update(box.env)
    os.chdir(box.cwd)
    sys.path.insert(0, os.fspath(program))
    agent_memory = importlib.import_module("agent_memory")
    folders = {}
    for name in dict.fromkeys(note["repos"][0] for note in SET["notes"]):
        folders[name] = box.repo(name) if in_repository else box.cwd
        os.chdir(folders[name])
        agent_memory.call("write", from_json=[note for note in SET["notes"] if note["repos"] == [name]])
    for question in SET["questions"]:
        os.chdir(folders[question["repo"]])
        reply = agent_memory.call("recall", question=question["q"])
        ids = [entry["id"] for entry in reply["nodes"] + reply["omitted"]][:10]
        rank = ids.index(question["note"]) + 1 if question.get("note") in ids else 0
        with contextlib.redirect_stdout(io.StringIO()) as text:
            agent_memory.main(["recall", "--", question["q"]])
        brought = brought_by_hook(agent_memory, question["q"])
        is_weak, size = reply.get("weak", not ids), len(text.getvalue().encode())
        yield Answer(question["kind"], rank, is_weak, size, bool(brought), question.get("note") in brought)
    for prompt, folder in zip(SET["small talk"], itertools.cycle(folders.values())):
        os.chdir(folder)
        yield Answer("small talk", 0, True, 0, bool(brought_by_hook(agent_memory, prompt)))


def figures(answers):
    def percent(values):
        return 100 * mean(values)

    given = [each for each in answers if each.kind != "small talk"]
    answered = [each for each in given if each.kind in ("mixed", "other words")]
    found = {"MRR@10": percent(each.rank and 1 / each.rank for each in answered)}
    for kind in ("mixed", "other words"):
        found[f"MRR@10, {kind}"] = percent(each.rank and 1 / each.rank for each in answered if each.kind == kind)
    found["right note first"] = percent(each.rank == 1 for each in answered)
    found["right note in the first five"] = percent(0 < each.rank <= 5 for each in answered)
    found["right first answers that are weak"] = percent(each.is_doubted for each in answered if each.rank == 1)
    found["unanswerable, weak or empty"] = percent(each.is_doubted for each in given if each not in answered)
    for kind in ("near", "far"):
        found[f"unanswerable, {kind}"] = percent(each.is_doubted for each in given if each.kind == kind)
    found["median bytes"] = median(each.size for each in given)
    found["hook brings the right note"] = percent(each.is_delivered for each in answered)
    found["hook speaks, unanswerable"] = percent(each.does_hook_speak for each in given if each not in answered)
    found["hook speaks, small talk"] = percent(each.does_hook_speak for each in answers if each not in given)
    return found
