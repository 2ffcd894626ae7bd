"""Writers, readers and compactions share one store while processes are killed at random.

python tests/bench/stress.py [--writes 2000] [--writers 8] [--seed 1]

Exits 1 if an acknowledged write is missing from the files or from `search`, if a note is half
written, or if a command that was not killed fails.
"""

import argparse
import collections
import itertools
import json
import random
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from support import Sandbox, note, snapshot
from support.generators import TYPES, call, dated

KILLED_SHARE = 0.2
# Most of a process's life is starting and waiting, so a kill is timed from its first change to a file.
KILL_TIMER = """
import os, signal, threading
timer = threading.Timer({delay}, os.kill, (os.getpid(), getattr(signal, "SIGKILL", 9)))
timer.daemon = True
def arm(event, arguments):
    if event == "open" and isinstance(arguments[0], str) and arguments[1] == "w" and not timer.ident:
        timer.start()
sys.addaudithook(arm)
"""


def body(word):
    return f"Start {word} {'filler ' * 200}end {word}."


class Stress(Sandbox):
    def __init__(self, writes, seed):
        self.open_sandbox()
        self.writes, self.seed = writes, seed
        self.acknowledged = []  # (id, the word that only this write holds)
        self.settled = []  # those whose note is not written again
        self.outcomes = []
        self.faults = []
        self.done = threading.Event()

    def attempt(self, rng, *arguments, stdin=b""):
        """The reply, or None if the process was killed or failed."""
        killer = rng.choices(["inside", "outside", ""], [KILLED_SHARE * 0.75, KILLED_SHARE * 0.25, 1 - KILLED_SHARE])[0]
        prelude = KILL_TIMER.format(delay=rng.uniform(0, 0.02)) if killer == "inside" else ""
        timeout = rng.uniform(0.01, 0.5) if killer == "outside" else 600
        try:
            result = self.cli("--json", *arguments, stdin=stdin, prelude=prelude, timeout=timeout)
        except subprocess.TimeoutExpired:
            result = None
        killed = killer and (not result or abs(result.code) == 9)
        self.outcomes.append((arguments[0], "killed" if killed else "finished"))
        if not killed and (not result or result.code):
            self.faults.append(f"{' '.join(arguments)} failed: {result}")
        return result.json if result and result.code == 0 else None

    def writer(self, number):
        rng = random.Random(f"{self.seed} {number}")
        for turn in itertools.count():
            if len(self.acknowledged) >= self.writes or len(self.faults) > 20:
                return
            word, kind = f"w{number}x{turn}z", rng.choice(["new"] * 5 + ["idle", "twin", "successor", "shared"])
            id = f"shared-{rng.randrange(4)}" if kind == "shared" else word
            fields = {"title": word, "body": body(word), "type": rng.choice(TYPES)}
            notes = [(dated if kind == "idle" else note)(id, **fields)]
            notes += [note(f"{id}-twin", **fields)] if kind == "twin" else []
            if kind == "successor" and self.settled:
                notes[0]["supersedes"] = rng.choice(self.settled[-20:])[0]
            if self.attempt(rng, "write", "--from-json", "-", stdin=notes):
                self.acknowledged.append((id, word))
                self.settled += [] if kind == "shared" else [(id, word)]

    def reader(self, number):
        rng = random.Random(f"{self.seed} reader {number}")
        while not self.done.wait(0.1):
            for id, word in rng.sample(self.settled[-20:], min(len(self.settled), 1)):
                reply = self.attempt(rng, "search", word, "--include-archived")
                if reply and id not in [hit["id"] for hit in reply["hits"]]:
                    self.faults.append(f"a reader did not find {id}")

    def compactor(self):
        rng = random.Random(f"{self.seed} compactor")
        while not self.done.wait(1):
            self.attempt(rng, rng.choice(["compact"] * 5 + ["index"]))

    def run(self, writers):
        with ThreadPoolExecutor(writers + 3) as pool:
            others = [pool.submit(self.reader, 0), pool.submit(self.reader, 1), pool.submit(self.compactor)]
            try:
                list(pool.map(self.writer, range(writers)))
            finally:
                self.done.set()
            for other in others:
                other.result()

    def lost(self):
        """Each acknowledged write that is gone. One that a later write replaced must be in history."""
        places, settled, lost = collections.defaultdict(set), set(self.settled), []
        for name, data in snapshot(self.store).items():
            if name.startswith(("notes/", "history/")) and name.endswith(".md"):
                word = re.search(r"Start (\w+)|$", data.decode())[1]
                if data.decode().endswith(f"{body(word)}\n"):
                    places[word].add(name.partition("/")[0])
                else:
                    self.faults.append(f"{name} is half written")
        for id, word in self.acknowledged:
            if "notes" in places[word]:
                hits = call(self, "search", words=word, include_archived=True)["hits"]
                lost += [] if id in [hit["id"] for hit in hits] else [f"{word} is not in search"]
            elif (id, word) in settled or not places[word]:
                lost.append(f"{word} is not in the files")
        return lost

    def check_health(self):
        tree = call(self, "tree", all=True)
        self.faults += tree["warnings"]
        failed = [check for check in call(self, "doctor")["checks"] if not check["ok"]]
        self.faults += [json.dumps(check) for check in failed if check["name"] != "temporary files"]
        (self.store / "index.db").unlink()
        if call(self, "tree", all=True) != tree:
            self.faults.append("a new index gives another tree")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for flag, default in (("--writes", 2000), ("--writers", 8), ("--seed", 1)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    stress, started = Stress(options.writes, options.seed), time.monotonic()
    stress.run(options.writers)
    for (command, outcome), count in sorted(collections.Counter(stress.outcomes).items()):
        print(f"{command:<10}{outcome:<10}{count:>6}")
    lost = stress.lost()
    stress.check_health()
    for line in lost + stress.faults:
        print(line)
    counts = f"{len(stress.acknowledged)} writes acknowledged, {len(lost)} lost, {len(stress.faults)} other faults"
    print(f"{counts}, in {time.monotonic() - started:.0f} s")
    return int(bool(lost or stress.faults))


if __name__ == "__main__":
    sys.exit(main())
