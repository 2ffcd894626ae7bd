"""Three stores with skewed clocks make random changes and syncs. SEQUENCE_SEEDS=100 in the environment tries more."""

import os
import random
import time
from unittest import mock

from support import OUTER_ENVIRONMENT, WINDOWS, put, read
from support.sync import Machine, SyncCase, objects_in

import agent_memory

SEEDS = int(OUTER_ENVIRONMENT.get("SEQUENCE_SEEDS", 1 if WINDOWS else 3))
STEPS = 70
SKEWS = (-40 * 86400, 0, 400 * 86400)


class Run:
    """Every text holds a word of its own, by which it can be found wherever it is."""

    def __init__(self, seed, remote):
        self.chance = random.Random(seed)
        self.remote = str(remote)
        self.machines = {Machine(): skew for skew in SKEWS}
        self.words = {}  # by id, every word that was acknowledged
        self.forgotten = set()
        self.superseded = set()
        self.log = []

    def call(self, machine, command, **arguments):
        self.log.append(f"{self.machines[machine]} {command} {arguments}")
        clock = agent_memory.timestamp
        skewed = lambda seconds=None: clock(time.time() + self.machines[machine] if seconds is None else seconds)  # noqa: E731
        with mock.patch.dict(os.environ, machine.env), mock.patch.object(agent_memory, "timestamp", skewed):
            return agent_memory.call(command, **arguments)

    def word(self, id):
        word = f"word{sum(map(len, self.words.values()))}x"
        self.words.setdefault(id, []).append(word)
        return word

    def create(self, machine, **fields):
        id = f"note-{len(self.words)}-x"
        body = f"Top.\n{self.word(id)}\nMiddle.\nBottom."
        self.call(machine, "write", from_json={"id": id, "type": "fact", "title": f"On {id}", "body": body, **fields})

    def changed(self, id, body):
        lines = body.split("\n")
        at = self.chance.randrange(len(lines))
        lines[at : at + self.chance.randrange(2)] = [self.word(id)]
        return "\n".join(lines)

    def edit(self, machine, id):
        body = read(machine.file(id)).partition("\n---\n\n")[2].strip()
        was_archived = "archive" in machine.file(id).parts
        fields = self.chance.choice([{}, {"type": "decision"}, {"tags": [self.chance.choice("abc")]}])
        self.call(machine, "write", from_json={"id": id, "body": self.changed(id, body), **fields})
        if was_archived and "archive" not in machine.file(id).parts:  # as a write does where no successor stands
            self.superseded.discard(id)

    def edit_by_hand(self, machine, id):
        head, rule, body = read(machine.file(id)).partition("\n---\n\n")
        self.log.append(f"{self.machines[machine]} by hand {id}")
        put(machine.file(id), head + rule + self.changed(id, body.strip()) + "\n")
        self.call(machine, "tree")

    def archive(self, machine, id):
        self.call(machine, "archive", id=[id])

    def supersede(self, machine, id):
        if "archive" not in machine.file(id).parts:
            self.create(machine, supersedes=id)
            self.superseded.add(id)

    def forget(self, machine, id):
        self.call(machine, "forget", id=id, yes=True)
        self.forgotten.add(id)

    def step(self):
        machine = self.chance.choice(list(self.machines))
        ids = sorted(path.rpartition("/")[2][:-3] for path in machine.notes())
        actions = [self.edit] * 6 + [self.edit_by_hand] * 3 + [self.archive, self.supersede, self.forget]
        dice = self.chance.random()
        if dice < 0.35:
            self.call(machine, "sync", remote=self.remote)
        elif dice < 0.42 or not ids:
            self.create(machine)
        else:
            self.chance.choice(actions)(machine, self.chance.choice(ids[-4:]))


class Lines(SyncCase):
    def test_without_a_conflict_each_sides_lines_are_kept_in_their_order(self):
        chance, merges = random.Random(1), 0

        def changed(lines, side):
            choices = [[[line]] * 9 + [[], [f"{side}{line}"], [line, f"{side}+{line}"]] for line in lines]
            return [each for options in choices for each in chance.choice(options)]

        for _ in range(500):
            base = [str(number) for number in range(chance.randint(4, 9))]
            sides = changed(base, "left"), changed(base, "right")
            text, is_conflict = agent_memory.merge_text(*map("\n".join, (base, *sides)))
            if is_conflict:
                self.assertEqual(text, "\n".join(sides[0]))
                continue
            merges += 1
            wanted = agent_memory.merge_list(base, *sides)
            self.assertEqual(sorted(text.split()), sorted(wanted), (base, sides))
            for side in sides:
                self.assertEqual(
                    [line for line in text.split() if line in side], [line for line in side if line in wanted]
                )
        self.assertGreater(merges, 300)


class Sequences(SyncCase):
    def test_they_converge_and_lose_and_revive_nothing(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.cwd)
        for seed in range(SEEDS):
            with self.subTest(seed):
                run = Run(seed, self.scratch / f"remote-{seed}")
                for _ in range(STEPS):
                    run.step()
                for machine in [*run.machines] * 2:
                    run.call(machine, "sync", remote=run.remote)
                self.check(run)

    def check(self, run):
        first, remote = next(iter(run.machines)), objects_in(run.remote)
        for machine in run.machines:
            notes = machine.notes()
            self.assertEqual(notes, first.notes())
            self.assertNotIn(b"<<<<", b"".join(notes.values()))
            everything = b"".join(path.read_bytes() for path in machine.store.rglob("*") if path.is_file())
            for id, words in run.words.items():
                steps = "\n".join(line for line in run.log if id in line or " sync " in line)
                if id in run.forgotten:
                    self.assertEqual(
                        [word for word in words if word.encode() in everything or word in remote], [], steps
                    )
                    continue
                kept = read(machine.file(id)) + "".join(machine.history(id))
                self.assertEqual([word for word in words if word not in kept], [], steps)
                if id in run.superseded:
                    self.assertIn("archive", machine.file(id).parts, steps)
