"""Random work in several repositories on three machines, with mishaps. SEQUENCE_SEEDS=100 tries more."""

import random
import re
import shutil

from support import OUTER_ENVIRONMENT, WINDOWS, Repo, read, remove_tree
from support.sync import Machine, SyncCase, objects_in

SEEDS = int(OUTER_ENVIRONMENT.get("SEQUENCE_SEEDS", 1 if WINDOWS else 2))
STEPS = 60
PROJECTS = ("shop", "blog", "client")
WORD = r"word\d+x"


class Desk(Machine):
    """It has a clone of each project, and a worktree of the shop. The client's marker is not on the branch `old`."""

    def __init__(self, name, origins, remotes):
        super().__init__()
        self.name, self.remotes = name, remotes
        self.places = {project: Repo(self.scratch / project, self.env) for project in PROJECTS}
        for project, clone in self.places.items():
            origins[project].git("clone", "-q", ".", clone.path)
        self.worktree = self.scratch / f"work-{name}"
        self.places["shop"].git("worktree", "add", "-q", self.worktree)
        self.client_store = self.store / "engagements" / "acme"
        self.backup = self.scratch / "backup"
        self.sync_both()
        self.back_up()

    def sync_both(self):
        self.sync(self.remotes[0])
        self.sync(self.remotes[1], cwd=self.places["client"])

    def back_up(self):
        remove_tree(self.backup)
        shutil.copytree(self.store, self.backup)

    def store_of(self, project):
        return self.client_store if project == "client" else self.store

    def files(self, project):
        """Each note's file in the project's store, by the number in its title."""
        files = sorted((self.store_of(project) / "notes").rglob("*.md"))
        return [(int(re.search(r"Subject (\d+)", read(file))[1]), file) for file in files]


class Run:
    """A note is known by its title, as its id may change. Every text holds a word of its own."""

    def __init__(self, seed, origins, scratch):
        self.chance = random.Random(seed)
        self.remotes = scratch / f"remote-{seed}", scratch / f"clients-remote-{seed}"
        self.desks = [Desk(name, origins, self.remotes) for name in "abc"]
        self.subjects = []  # each note's project, first id and words
        self.forgotten = set()
        self.tasks = {}  # by worktree, every word of its progress
        self.count = 0
        self.log = []

    def word(self):
        self.count += 1
        return f"word{self.count}x"

    def place(self, desk, project):
        return desk.worktree if project == "shop" and self.chance.random() < 0.5 else desk.places[project]

    def create(self, desk):
        """The id is new to this store and to the project, but another project may have it on another machine."""
        project = self.chance.choice(("shop", "blog", *PROJECTS))
        taken = {file.stem for _, file in desk.files(project)} | {id for of, id, _ in self.subjects if of == project}
        id = next(f"topic-{number}" for number in range(STEPS) if f"topic-{number}" not in taken)
        number, word = len(self.subjects), self.word()
        fields = {"id": id, "title": f"Subject {number}", "body": f"It was first written as {word}."}
        fields["created"] = f"{self.chance.randrange(2000, 2020)}-01-01T00:00:{number:02}Z"  # it decides who is renamed
        desk.write({**fields, "type": self.chance.choice(("fact", "constraint"))}, cwd=self.place(desk, project))
        self.subjects.append((project, id, [word]))
        return f"{number} {project} {id} {word}"

    def edit(self, desk):
        number, file = self.chance.choice(desk.files("shop") + desk.files("client"))
        project, _, words = self.subjects[number]
        words.append(self.word())
        body = read(file).partition("\n---\n\n")[2] + words[-1]
        desk.write({"id": file.stem, "body": body}, cwd=self.place(desk, project))
        return f"{number} {file.stem} {words[-1]}"

    def forget(self, desk):
        number, file = self.chance.choice(desk.files("shop") + desk.files("client"))
        desk.ok("forget", file.stem, "--yes", cwd=self.place(desk, self.subjects[number][0]))
        self.forgotten.add(number)
        return f"{number} {file.stem}"

    def progress(self, desk):
        self.tasks.setdefault(desk, []).append(self.word())
        desk.ok("progress", "fix-tests", self.tasks[desk][-1], cwd=desk.worktree)

    def switch_branch(self, desk):
        client = desk.places["client"]
        client.git("checkout", "-q", "old" if (client.path / ".agent-memory-engagement").exists() else "main")

    def sync(self, desk):
        desk.sync_both()

    def back_up(self, desk):
        desk.back_up()

    def restore(self, desk):
        """What was never synced would be the user's own loss, so each mishap comes after a sync."""
        desk.sync_both()
        replaces = self.chance.random() < 0.5
        if replaces:
            remove_tree(desk.store)
        shutil.copytree(desk.backup, desk.store, dirs_exist_ok=True)
        desk.sync_both()
        return "in its place" if replaces else "over it"

    def lose_folder(self, desk):
        desk.sync_both()
        folder = self.chance.choice(("notes", "notes/fact", "history", "progress", "engagements/acme/notes"))
        remove_tree(desk.store / folder)
        desk.sync_both()
        return folder

    def step(self):
        desk = self.chance.choice(self.desks)
        work = [self.create] * 6 + [self.edit] * 5 + [self.sync] * 4 + [self.progress, self.switch_branch] * 2
        action = self.chance.choice(work + [self.forget, self.restore] * 2 + [self.back_up, self.lose_folder])
        if action in (self.edit, self.forget) and not desk.files("shop") + desk.files("client"):
            action = self.create
        self.log.append(f"{desk.name} {action.__name__}")
        self.log[-1] += f" {action(desk) or ''}"


def words_under(folder, *left_out):
    files = (path for path in folder.rglob("*") if path.is_file() and set(left_out).isdisjoint(path.parts))
    return set(re.findall(WORD, "".join(path.read_bytes().decode("latin-1") for path in files)))


class Sequences(SyncCase):
    def test_they_converge_and_lose_revive_and_misplace_nothing(self):
        origins = {project: self.repo(project) for project in PROJECTS}
        origins["client"].git("branch", "old")
        origins["client"].commit({".agent-memory-engagement": "acme\n"})
        for seed in range(SEEDS):
            with self.subTest(seed):
                run = Run(seed, origins, self.scratch)
                for _ in range(STEPS):
                    run.step()
                for desk in run.desks * 2:
                    desk.sync_both()
                steps = "\n".join(["", *run.log])
                for desk in run.desks:
                    self.check_notes(run, desk, steps)
                    self.check_places(run, desk, steps)

    def check_notes(self, run, desk, steps):
        for project in ("shop", "client"):
            here, first = (
                [(file.name, read(file)) for _, file in each.files(project)] for each in (desk, run.desks[0])
            )
            self.assertEqual(here, first, steps)
        everywhere = words_under(desk.home).union(re.findall(WORD, "".join(map(objects_in, run.remotes))))
        for number, (project, _, words) in enumerate(run.subjects):
            files = [file for subject, file in desk.files(project) if subject == number]
            if number in run.forgotten:
                self.assertEqual(everywhere.intersection(words), set(), steps)
                continue
            self.assertEqual(["archive" in file.parts for file in files], [False], f"note {number}{steps}")
            history = words_under(desk.store_of(project) / "history" / files[0].stem)
            self.assertEqual(history.union(re.findall(WORD, read(files[0]))), set(words), steps)

    def check_places(self, run, desk, steps):
        clients = {word for project, _, words in run.subjects if project == "client" for word in words}
        ours = words_under(desk.store, "engagements").union(re.findall(WORD, objects_in(run.remotes[0])))
        theirs = words_under(desk.client_store).union(re.findall(WORD, objects_in(run.remotes[1])))
        self.assertEqual((ours & clients, theirs - clients), (set(), set()), steps)
        self.assertEqual({word for words in run.tasks.values() for word in words} - ours, set(), steps)
        for project, place in [*desk.places.items(), ("shop", desk.worktree)]:
            context = desk.text("context", "--budget", 100000, cwd=place)
            own = {number for number, subject in enumerate(run.subjects) if subject[0] == project} - run.forgotten
            self.assertEqual(set(map(int, re.findall(r"Subject (\d+)", context))), own, steps)
        self.assertEqual(re.findall(WORD, context.partition("[Previous")[2]), run.tasks.get(desk, [])[-1:], steps)
