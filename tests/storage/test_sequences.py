"""Random sequences of commands and hand edits, checked after every step against a simple model.

No text is lost unless it is forgotten or a scrubbed credential, none comes back, and no byte outside the store
changes but by a write to that very note.

For a long run: SEQUENCE_SEEDS=500 python tests/run.py tests/storage/test_sequences.py
Add SEQUENCE_FIRST=321 to start at that seed.
"""

import functools
import json
import os
import random
import re
import time
from collections import Counter, namedtuple
from unittest import mock

from support import OUTER_ENVIRONMENT, WINDOWS, Case, put, remove_tree
from support.generators import TYPES, call
from support.made_up_secrets import made_up

FIRST = int(OUTER_ENVIRONMENT.get("SEQUENCE_FIRST", 0))
USUAL_SEEDS = 8
SEEDS = int(OUTER_ENVIRONMENT.get("SEQUENCE_SEEDS", USUAL_SEEDS))
LENGTH = 80
DAY = 24 * 60 * 60

OWN_IDS = ["ash", "birch", "cedar", "elm", "fir", "oak"]
LINKED_IDS = [] if WINDOWS else ["kiln", "wheel"]
IDS = OWN_IDS + LINKED_IDS
STORE = "home/.agents/memory/"
NOTES, HISTORY, VAULT = f"{STORE}notes/", f"{STORE}history/", "vault/"

IP, EMAIL, TOKEN = "10.20.30.40", "oncall@northwind-ops.net", made_up("ghp_‹a36›")
MASKS = {IP: "<redacted:private-ip>", EMAIL: "<redacted:email>", TOKEN: "<redacted:github-token>"}
WORDS = {"utf-8": "Café 連接", "utf-16-le": "Café 連接", "cp1251": "Сервер базы", "shift-jis": "サーバー表示"}

# Each step is a method of Sequence, and how often it is tried.
WRITING = {"write": 5, "tag": 2, "retype": 2, "send_back": 2, "supersede": 5, "make_twin": 7, "import_file": 3}
BY_HAND = {"type_by_hand": 6, "reword_by_hand": 3, "delete_index": 1}
UPKEEP = {"archive": 2, "restore": 3, "restore_version": 3, "forget": 3, "compact": 4, "doctor": 2, "look": 2}
STEPS = {**WRITING, **BY_HAND, **UPKEEP}
# What must really have happened, besides each step.
OUTCOMES = [
    *["superseded", "claim refused", "revived", "stayed archived", "merged", "decayed", "scrubbed", "dry run"],
    *["twin erased", "overwritten by hand", *(f"{encoding} kept in history" for encoding in WORDS)],
    *(["page written", "page refused"] if LINKED_IDS else []),
]


class Text(namedtuple("Text", "marker body encoding line_end")):
    """What a note says, and in which bytes. The marker is in its title and body, and in no other text."""

    @property
    def title(self):
        return f"About {self.marker}"

    def encode(self, text):
        return text.replace("\n", self.line_end).encode(self.encoding)

    def is_in(self, data):
        return self.encode(self.body) in data and markers_in(data) == {self.marker}

    def scrubbed(self):
        return self._replace(body=self.body.replace(TOKEN, MASKS[TOKEN]))

    def masked(self):
        """As the index has it, which is all that is left once an editor has overwritten the file."""
        body = self.body
        if not self.encoding.startswith("utf"):
            body = body.encode(self.encoding).decode("cp1252", "replace")
        for secret, mask in MASKS.items():
            body = body.replace(secret, mask)
        return Text(self.marker, body, "utf-8", "\n")


class Note:
    """The model of a note. With no repositories it is global."""

    def __init__(self, text, type, repos, archived=False):
        self.text, self.type, self.repos, self.archived = text, type, set(repos), archived
        self.tags = set()
        # These are read from its file after each step.
        self.path, self.claims, self.merged_into, self.superseded_by = None, set(), set(), set()


Version = namedtuple("Version", "id text data")


def as_ascii(data):
    """Enough of any of our encodings to find ids, markers and secrets."""
    return data.replace(b"\0", b"").decode("ascii", "replace")


@functools.lru_cache(256)
def markers_in(data):
    return frozenset(re.findall(r"mark\d{4}x", as_ascii(data)))


def ids_after(keys, data):
    return set(re.findall(rf"\b(?:{keys}): \"?(\w+)", as_ascii(data))) & set(IDS)


class Sequence:
    """One store and its model. A step returns False if there was nothing to do it to."""

    def __init__(self, case, seed, tally):
        self.case, self.rng, self.tally = case.open_sandbox(), random.Random(seed), tally
        self.log = []
        self.now = 1_800_000_000
        self.markers = (f"mark{number:04}x" for number in range(10_000))
        self.notes = {}  # by id
        self.indexed = {}  # by id, the text that the last command saw
        self.owed = []  # (id, text) that this step must leave in history
        self.versions = {}  # by path; each stays as it is until it is forgotten
        self.forgotten = set()  # markers
        self.named = set()  # the paths outside the store that this step may change
        self.has_run = False  # whether this step ran a command
        self.files = {}  # the bytes of every file, in the store or not, as of the last check
        (case.store / "notes").mkdir(parents=True)
        if LINKED_IDS:
            (case.scratch / VAULT).mkdir()
            (case.store / "notes" / "vault").symlink_to(case.scratch / VAULT)
        for id in LINKED_IDS:
            self.type_by_hand(id)
        self.files = self.read_files()

    def play(self):
        self.check()
        for number, step in enumerate(self.rng.choices(list(STEPS), list(STEPS.values()), k=LENGTH), 1):
            self.log.append(f"{number}. {step}")
            self.now += 60
            if getattr(self, step)() is not False:
                self.tally[step] += 1
            self.check()

    # What must hold after every step.

    def read_files(self):
        files, top = {}, str(self.case.scratch)
        for folder, _, names in os.walk(top):
            for path in (os.path.join(folder, name) for name in names):
                with open(path, "rb") as file:
                    files[path[len(top) + 1 :].replace(os.sep, "/")] = file.read()
        return files

    def check(self):
        before, self.files = self.files, self.read_files()
        changed = {path for path in {*before, *self.files} if before.get(path) != self.files.get(path)}
        outside = {path for path in changed if not path.startswith(STORE)} - self.named
        assert not outside, f"changed outside the store: {outside}"
        self.check_notes()
        self.check_history()
        self.check_traces(changed)
        if self.has_run:
            self.indexed = {id: note.text for id, note in self.notes.items()}
        self.owed, self.named, self.has_run = [], set(), False

    def check_traces(self, changed):
        for path, data in self.files.items():
            if path.startswith(STORE):
                assert not markers_in(data) & self.forgotten, f"{path} has {markers_in(data) & self.forgotten}"
        for path in changed & self.files.keys():
            if path.startswith(STORE) and not path.startswith(NOTES):
                secrets, text = [TOKEN] if path.startswith(HISTORY) else MASKS, as_ascii(self.files[path])
                assert not any(secret in text for secret in secrets), f"{path} has a secret"

    def check_notes(self):
        paths = [path for path in self.files if path.startswith((NOTES, VAULT))]
        by_id = {path.rpartition("/")[2].removesuffix(".md"): path for path in paths}
        assert len(paths) == len(by_id) and by_id.keys() == self.notes.keys(), f"{paths} for {list(self.notes)}"
        for id, note in self.notes.items():
            note.path = by_id[id]
            data = self.files[note.path]
            assert note.text.is_in(data), f"{note.path} should have {note.text}, and has {data}"
            assert note.archived == ("/archive/" in note.path), f"{note.path}: archived should be {note.archived}"
            note.claims = ids_after("supersedes|dst", data)
            note.merged_into, note.superseded_by = ids_after("merged_into", data), ids_after("superseded_by", data)

    def check_history(self):
        for path, version in self.versions.items():
            assert self.files.get(path) == version.data, f"{path} was lost or changed; it had {version.text}"
        # A change of metadata may add a version too.
        allowed = self.owed + [(id, note.text.scrubbed()) for id, note in self.notes.items()]
        for path, data in self.files.items():
            if path.startswith(HISTORY) and path not in self.versions:
                id = path.split("/")[-2]
                texts = [text for owner, text in allowed if owner == id and text.is_in(data)]
                assert texts, f"{path} should not be there, or not like this: {data}"
                self.versions[path] = Version(id, texts[0], data)
                self.tally[f"{texts[0].encoding} kept in history"] += IP in texts[0].body
        for id, text in self.owed:
            kept = [version.text for version in self.versions.values() if version.id == id]
            assert text in kept + [each.masked() for each in kept], f"the history of {id} lacks {text}"

    # The rules.

    def may_supersede(self, by, id):
        """Never a linked page."""
        return id not in LINKED_IDS and self.speaks_for(by, id)

    def speaks_for(self, by, id):
        """A global note, or one of every repository that the other is of."""
        ours, theirs = self.notes[by].repos, self.notes[id].repos
        return not ours or (bool(theirs) and ours >= theirs)

    def claimants(self, id):
        return {by for by, note in self.notes.items() if id in note.claims and self.may_supersede(by, id)}

    def active_successors(self, id):
        """The active notes that a merge or a standing claim leads to, through any archived ones."""
        reached = sorted(self.claimants(id) | self.notes[id].merged_into)
        for other in reached:
            note = self.notes.get(other)
            if note and note.archived:
                reached += sorted((self.claimants(other) | note.merged_into) - {*reached, id})
        return {other for other in reached if other in self.notes and not self.notes[other].archived}

    def revive(self, id):
        if self.notes[id].archived:
            self.notes[id].archived = bool(self.active_successors(id))
            self.tally["stayed archived" if self.notes[id].archived else "revived"] += 1

    def overwrite(self, id, text):
        """The program read the old text from its file, so history gets those very bytes."""
        if self.notes[id].text != text:
            self.owed.append((id, self.notes[id].text.scrubbed()))
        self.notes[id].text = text

    def settle(self, by, id):
        if id in self.notes and not self.notes[id].archived and self.may_supersede(by, id):
            self.notes[id].archived = True
            self.tally["superseded"] += 1

    def assert_unclaimed(self, ids):
        self.check()
        for by in sorted(self.notes.keys() - LINKED_IDS):
            assert not self.notes[by].claims & ids, f"{by} still claims one of {ids}"

    # Tools for the steps.

    def run(self, command, ok=True, **arguments):
        """Any command notices what an editor has overwritten since the last one. With `ok` None it may fail."""
        self.log.append(f"      {command} {arguments}")
        for id, text in self.indexed.items():
            if text.marker != self.notes[id].text.marker:
                self.owed.append((id, text.masked()))
                self.tally["overwritten by hand"] += 1
        self.has_run = True
        reply = call(self.case, command, **arguments)
        assert ok in (None, bool(reply.get("ok"))), reply
        assert not any(secret in json.dumps(reply) for secret in MASKS), reply
        return reply

    def pick(self, condition=lambda note: True):
        ids = [id for id, note in self.notes.items() if condition(note)]
        return self.rng.choice(ids) if ids else None

    def new_text(self):
        marker = next(self.markers)
        return Text(marker, f"# About {marker}\n\nIt says {marker}.", "utf-8", "\n")

    def new_repos(self):
        return self.rng.choice([[], [], [], ["api"], ["web"]])

    def name_page(self, id):
        if id in LINKED_IDS:
            self.named.add(f"{VAULT}{id}.md")
            self.tally["page written"] += 1

    def refused_for_page(self, id, command, arguments):
        """Run a command of upkeep, which a linked page is safe from."""
        reply = self.run(command, ok=id not in LINKED_IDS, **arguments)
        if id in LINKED_IDS:
            assert f"{id}.md" in reply["error"], reply
            self.tally["page refused"] += 1
        return id in LINKED_IDS

    def record(self, id, text, type):
        repos = {} if id in self.notes else {"repos": self.new_repos()}
        return {"id": id, "type": type or self.rng.choice(TYPES), "title": text.title, "body": text.body, **repos}

    def take(self, record, text):
        """A record with a new text was written or imported."""
        id = record["id"]
        if id in self.notes:
            self.overwrite(id, text._replace(line_end=self.notes[id].text.line_end))
            self.notes[id].type = record["type"]
            self.revive(id)
        else:
            self.notes[id] = Note(text, record["type"], record["repos"])

    def update(self, id, **fields):
        self.run("write", from_json={"id": id, **fields})
        self.name_page(id)
        self.revive(id)

    # Steps that write.

    def write(self, id=None, text=None, type=None):
        id, text = id or self.rng.choice(IDS), text or self.new_text()
        record = self.record(id, text, type)
        self.run("write", from_json=record)
        self.name_page(id)
        self.take(record, text)

    def import_file(self):
        """A record that is dated after the note replaces it. An undated one leaves the user's own note alone."""
        id, text = self.rng.choice(IDS), self.new_text()
        record = self.record(id, text, None)
        is_left_alone = id in self.notes and self.rng.random() < 0.3 and self.node(id)["source"] != "import"
        if not is_left_alone:
            record["updated"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self.check()
        self.files["export.json"] = json.dumps({"nodes": [record]}).encode()
        path = put(self.case.scratch / "export.json", self.files["export.json"])
        self.log.append(f"      export.json has {record}")
        if is_left_alone:
            assert self.run("import", path=str(path))["imported"] == 0
        if is_left_alone or self.refused_for_page(id, "import", {"path": str(path)}):
            return False
        return self.take(record, text)

    def tag(self, id=None, **fields):
        id, tag = id or self.pick(), self.rng.choice(["ops", "web", "db"])
        if not id:
            return False
        self.notes[id].tags = {tag}
        return self.update(id, tags=[tag], **fields)

    def send_back(self):
        """An agent reads a note, masked, and sends it back with a tag."""
        id = self.pick(lambda note: IP in note.text.body)
        if not id:
            return False
        node = self.node(id)
        self.check()
        return self.tag(id, title=node["title"], body=node["body"])

    def node(self, id):
        return self.run("get", ids=[id], depth=0, include_archived=True)["nodes"][0]

    def retype(self):
        id = self.pick()
        if not id:
            return False
        self.notes[id].type = self.rng.choice([type for type in TYPES if type != self.notes[id].type])
        return self.update(id, type=self.notes[id].type)

    def supersede(self):
        by, id = self.pick(), self.pick()
        if by == id or id in self.notes[by].claims:
            return False
        if self.notes[by].archived and self.active_successors(by) - {id}:  # it may take its own place back
            return False
        as_field = {"id": by, "supersedes": id, "edges": []}
        as_edge = {"id": by, "supersedes": None, "edges": [{"rel": "supersedes", "dst": id}]}
        is_refused = not self.speaks_for(by, id) and not self.notes[id].archived
        self.run("write", ok=not is_refused, from_json=self.rng.choice([as_field, as_edge]))
        if is_refused:
            self.tally["claim refused"] += 1
            return False
        self.name_page(by)
        self.notes[by].archived = False
        self.settle(by, id)
        self.check()
        assert self.notes[by].claims == {id}, f"{by} claims {self.notes[by].claims}"
        return True

    def make_twin(self):
        """Give a second note the same type and text, for `compact` to merge."""
        original, id = self.notes.get(self.pick(lambda note: not note.archived)), self.rng.choice(IDS)
        texts = [self.indexed.get(id), id in self.notes and self.notes[id].text]
        if not original or original.text.marker in [text.marker for text in texts if text]:
            return False
        is_plain = original.text == original.text.masked() and MASKS[IP] not in original.text.body
        make = self.write if is_plain else self.type_by_hand
        make(id, original.text, original.type)
        for step in [self.compact, self.forget][: self.rng.choice([0, 0, 1, 1, 2])]:  # while they are still alike
            self.check()
            step()
        return True

    # Steps without the program.

    def save(self, path, data):
        self.log.append(f"      {path} = {data}")
        self.files[path] = data
        os.utime(put(self.case.scratch / path, data), (self.now - 0.5,) * 2)  # no person saves twice in one tick

    def type_by_hand(self, id=None, text=None, type=None):
        """Save a whole file, over the note of that id if there is one."""
        rng = self.rng
        id, type, repos = id or rng.choice(IDS), type or rng.choice(TYPES), self.new_repos()
        if not text:
            text, encoding = self.new_text(), rng.choice(list(WORDS))
            body = f"{text.body}\n\t{WORDS[encoding]}  \nReach {IP}, then tell {EMAIL}."
            body += rng.choice(["", f"\nPush with {TOKEN} at night."])
            text = Text(text.marker, body, encoding, rng.choice(["\n", "\r\n"]))
        claim = rng.choice([other for other in self.notes if other != id] + [None] * 20)
        head = f"---\n# Ask {EMAIL}\ntype:  {type}\nrepos: {repos}\ncreated: 202{rng.randint(0, 5)}-01-01\n"
        head += f"supersedes: {claim}\n---\n\n" if claim else "---\n\n"
        folder = VAULT if id in LINKED_IDS else NOTES + rng.choice([f"{type}/", "inbox/"])
        path = self.notes[id].path if id in self.notes else f"{folder}{id}.md"
        if rng.random() < 0.3 and f"/{type}/" in path:  # no frontmatter: the folder gives the type
            head, repos = "", []
        mark = "\ufeff" if text.encoding == "utf-16-le" else ""
        self.save(path, text.encode(f"{mark}{head}{text.body}\n"))
        self.notes[id] = Note(text, type, repos, archived="/archive/" in path)

    def reword_by_hand(self):
        """Change the text in place, and leave the rest of the file."""
        id = self.pick()
        if not id:
            return False
        note, marker = self.notes[id], next(self.markers)
        old = note.text
        note.text = old._replace(marker=marker, body=old.body.replace(old.marker, marker))
        return self.save(note.path, self.files[note.path].replace(old.encode(old.marker), old.encode(marker)))

    def delete_index(self):
        self.look()
        self.check()
        (self.case.store / "index.db").unlink()
        self.indexed = {}

    # Steps of upkeep.

    def look(self):
        rows = self.run("list", include_archived=True, limit=100)["notes"]
        listed = {row["id"]: (row["title"], row["type"], set(row["tags"]), bool(row["archived"])) for row in rows}
        model = {id: (note.text.title, note.type, note.tags, note.archived) for id, note in self.notes.items()}
        self.case.assertEqual(listed, model)

    def archive(self):
        id = self.pick()
        if not id or self.refused_for_page(id, "archive", {"id": id}):
            return False
        self.notes[id].archived = True
        return True

    def restore(self):
        id = self.pick(lambda note: note.archived)
        if not id:
            return False
        self.run("restore", id=id)
        return self.restored(id)

    def restore_version(self):
        if not self.versions:
            return False
        path = self.rng.choice(sorted(self.versions))
        id, text, data = self.versions[path]
        paths = sorted(other for other, version in self.versions.items() if version.id == id)
        self.run("restore", id=id, version=paths.index(path) + 1)
        self.name_page(id)
        note = self.notes.setdefault(id, Note(text, None, []))
        self.overwrite(id, text)
        node = call(self.case, "get", ids=[id], depth=0)["nodes"][0]  # the model keeps no metadata of versions
        note.type, note.tags = node["type"], set(node["tags"])
        note.repos = set(node["repos"] if node["scope"] == "repo" else [])
        note.claims = ids_after("supersedes|dst", data)
        return self.restored(id)

    def restored(self, id):
        self.notes[id].archived = False
        for target in self.notes[id].claims:
            self.settle(id, target)
        self.assert_unclaimed({id})

    def forget(self):
        keepers = [id for note in self.notes.values() for id in note.merged_into if id in self.notes]
        ids = [*self.notes, *keepers * 20, *sorted({version.id for version in self.versions.values()})]
        id = self.rng.choice(ids) if ids else None
        if not id or self.refused_for_page(id, "forget", {"id": id, "yes": True}):
            return False
        held = [(version.id, version.text) for version in self.versions.values()] + self.owed
        held += [(other, note.text) for other, note in self.notes.items()]
        markers = {text.marker for owner, text in held if owner == id}
        chain = [id]
        for keeper in chain:
            chain += [twin for twin, note in self.notes.items() if keeper in note.merged_into and twin not in chain]
        gone = {id} | {twin for twin in chain[1:] if self.notes[twin].text.marker in markers}
        self.tally["twin erased"] += len(gone) - 1
        # Where the erased notes had a text only masked, its address cannot be compared, so other notes keep theirs.
        whole = [text for owner, text in held if owner == id] + [self.notes[twin].text for twin in gone - {id}]
        only_masked = markers - {text.marker for text in whole if IP in text.body}
        twins = {each.id for each in self.versions.values() if ids_after("merged_into", each.data) & gone}
        self.notes = {other: note for other, note in self.notes.items() if other not in gone}

        def stays(owner, text):
            if text.marker in only_masked and IP in text.body and owner not in twins:
                return True
            return text.marker not in markers or (owner in self.notes and self.notes[owner].text.marker == text.marker)

        self.versions = {path: version for path, version in self.versions.items() if stays(version.id, version.text)}
        self.owed = [(owner, text) for owner, text in self.owed if stays(owner, text)]
        self.forgotten |= markers - {each.text.marker for each in [*self.notes.values(), *self.versions.values()]}
        return self.assert_unclaimed(gone)

    def compact(self):
        """The reply says what moved. The model allows each move or not, and the files must then agree."""
        self.now += self.rng.choice([0, 0, 0, 100 * DAY])
        planned = None
        if self.rng.random() < 0.5:
            planned = call(self.case, "compact", dry_run=True)
            assert self.read_files() == self.files, "the dry run changed a file"
        reply = self.run("compact")
        if planned:
            self.case.assertEqual({**planned, "at": None, "dryRun": False}, {**reply, "at": None})
            self.tally["dry run"] += bool(reply["superseded"] or reply["merged"] or reply["decayed"])
        for move in reply["superseded"]:
            assert move["by"] in self.claimants(move["id"]), move
            self.settle(move["by"], move["id"])
        active = {id for id, note in self.notes.items() if not note.archived}
        assert not [id for id in active if self.claimants(id) & active], "a claim was passed over"
        for move in reply["merged"]:
            twin, keeper = self.notes[move["id"]], self.notes[move["into"]]
            assert {move["id"], move["into"]} <= active.difference(LINKED_IDS), move
            assert (twin.type, twin.text.body) == (keeper.type, keeper.text.body), move
            keeper.tags |= twin.tags
            keeper.repos = keeper.repos | twin.repos if keeper.repos and twin.repos else set()
            twin.archived = True
        for move in reply["decayed"]:
            assert move["id"] not in LINKED_IDS and self.notes[move["id"]].type not in ("constraint", "fact"), move
            self.notes[move["id"]].archived = True
        self.tally.update(merged=len(reply["merged"]), decayed=len(reply["decayed"]))
        self.check()
        for move in reply["merged"]:
            assert self.notes[move["id"]].merged_into == {move["into"]}, move

    def doctor(self):
        assert self.run("doctor", ok=None, fix=True)["fixed"]
        for id, note in self.notes.items():
            if id not in LINKED_IDS and TOKEN in note.text.body:
                note.text = note.text.scrubbed()
                self.tally["scrubbed"] += 1


class Sequences(Case):
    def play(self, seed, tally):
        sequence = Sequence(self, seed, tally)
        # The clock is the sequence's own, so that a seed always gives the same run and notes can grow old.
        gmtime = time.gmtime
        with mock.patch.multiple(time, time=lambda: sequence.now, gmtime=lambda at=None: gmtime(at or sequence.now)):
            try:
                sequence.play()
            except Exception as error:
                steps = "\n".join(sequence.log)
                raise AssertionError(f"seed {seed}, at the last of these steps:\n{steps}\n{error}") from error
        remove_tree(self.scratch)

    def test_no_text_is_lost_none_comes_back_and_nothing_outside_changes(self):
        tally = Counter()
        for seed in range(FIRST, FIRST + SEEDS):
            with self.subTest(seed=seed):
                self.play(seed, tally)
        if SEEDS >= USUAL_SEEDS:
            self.assertEqual({name: tally[name] for name in [*STEPS, *OUTCOMES] if tally[name] < 3}, {})
