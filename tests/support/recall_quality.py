"""Put the model-labelled questions in agent-notes.json to `recall`, and score its answers."""

import contextlib
import importlib
import io
import json
import os
import sys
from statistics import mean, median
from typing import NamedTuple

from support import ROOT, UNPACKED, Sandbox

SET = json.loads((ROOT / "tests" / "agent-notes.json").read_bytes())


class Answer(NamedTuple):
    kind: str
    rank: int  # of the right note among the first ten, or 0
    is_doubted: bool
    size: int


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
        yield Answer(question["kind"], rank, reply.get("weak", not ids), len(text.getvalue().encode()))


def figures(given):
    def percent(values):
        return 100 * mean(values)

    answered = [each for each in given if each.kind in ("mixed", "other words")]
    found = {"MRR@10": percent(each.rank and 1 / each.rank for each in answered)}
    for kind in ("mixed", "other words"):
        found[f"MRR@10, {kind}"] = percent(each.rank and 1 / each.rank for each in answered if each.kind == kind)
    found["right first answers that are weak"] = percent(each.is_doubted for each in answered if each.rank == 1)
    found["unanswerable, weak or empty"] = percent(each.is_doubted for each in given if each not in answered)
    for kind in ("near", "far"):
        found[f"unanswerable, {kind}"] = percent(each.is_doubted for each in given if each.kind == kind)
    found["median bytes"] = median(each.size for each in given)
    return found
