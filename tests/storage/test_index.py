"""index.db is only a cache: whatever happens to it, the answers come from the notes."""

import contextlib
import random
import shutil
import sqlite3

from support import COMPAT, Case, note, obey_file_modes, posix_only, put, read, snapshot
from support.generators import LINKS, TYPES, answers, call, note_files, rebuilt_answers

WORDS = "cache queue deploy order retry timeout 连接池 миграция getUserById src/app.py".split()
PAGE = 4096
WITHOUT_FTS5 = """
import sqlite3
class Plain(sqlite3.Connection):
    def execute(self, sql, *values):
        if "fts5" in sql.lower():
            raise sqlite3.OperationalError("no such module: fts5")
        return super().execute(sql, *values)
connect = sqlite3.connect
sqlite3.connect = lambda *arguments, **options: connect(*arguments, factory=Plain, **options)
"""


def random_note(rng, id, ids):
    others = [other for other in ids if other != id]
    return note(
        id,
        type=rng.choice(TYPES[:3]),
        title=rng.choice(WORDS[:2]),
        body=" ".join(rng.choices(WORDS, k=rng.choice([1, 1, 30]))),
        repos=rng.sample(["api", "web"], rng.randint(0, 2)),
        tags=rng.sample(WORDS, rng.randint(0, 2)),
        edges=[{"rel": rng.choice(LINKS), "dst": other} for other in rng.sample(others, rng.randint(0, 2))],
    )


class Indexed(Case):
    def setUp(self):
        super().setUp()
        self.index = self.store / "index.db"

    def fill(self, count=9):
        rng, ids = random.Random(1), [f"n{number}" for number in range(count)]
        self.write(*(random_note(rng, id, ids) for id in ids))
        return answers(self)

    def alter(self, sql):
        with contextlib.closing(sqlite3.connect(self.index)) as db:
            db.executescript(sql)

    def failed_checks(self):
        return {check["name"]: check["detail"] for check in call(self, "doctor")["checks"] if not check["ok"]}


class Disposable(Indexed):
    def test_deleting_it_changes_no_answer(self):
        self.fill()
        self.write(note("n0", body="cache again", scope="global", supersedes="n1"))
        self.ok("get", "n2")
        commands = "tree --all|list --sort access|summary|context|search cache retry|history n0|recall queue|get n0"
        for command in commands.split("|"):
            before = self.ok(*command.split())
            self.index.unlink()
            self.assertEqual(self.ok(*command.split()), before)

    def test_after_any_sequence_of_changes_it_answers_as_a_new_one(self):
        for seed in range(2):
            rng, ids = random.Random(seed), [f"n{number}" for number in range(7)]
            self.open_sandbox()
            self.write(*(random_note(rng, id, ids) for id in ids))
            for step in range(60):
                self.change(rng, ids)
                if step % 6 == 5:
                    kept, index = answers(self, words=WORDS[:7:2]), (self.store / "index.db").read_bytes()
                    self.assertEqual(kept, rebuilt_answers(self, words=WORDS[:7:2]), f"seed {seed}, step {step}")
                    put(self.store / "index.db", index)  # so that any drift can add up

    def change(self, rng, ids):
        id, other = rng.sample(ids, 2)
        name, data = rng.choice(sorted(note_files(self).items()) or [("new.md", b"")])
        path = put(self.store / "notes" / name, data) if rng.random() < 0.2 else self.store / "notes" / name
        elsewhere = self.store / "notes" / rng.choice(["", "system", "archive/decision"]) / f"{id}.md"
        rng.choice(
            [
                *[lambda: call(self, "write", from_json=random_note(rng, id, ids))] * 4,
                lambda: call(self, "write", from_json=[random_note(rng, id, ids), note(other, supersedes=id)]),
                lambda: call(self, "archive", id=id),
                lambda: call(self, "restore", id=id, version=rng.choice([None, 1])),
                lambda: call(self, "compact"),
                lambda: put(path, data + b"Typed by hand: retry.\n"),
                lambda: put(path, data.replace(b"id: n", f"id: {id}\nwas: n".encode(), 1)),
                lambda: put(path, data.replace(b"repos: [", b"repos: [[", 1)),
                lambda: put(path.with_name(f"{path.stem} (conflicted copy).md"), data),
                lambda: put(elsewhere, f"# cache\n\n{rng.choice(WORDS)}"),
                lambda: put(path, data).replace(put(elsewhere, "")),
                lambda: path.unlink(missing_ok=True),
            ]
        )()

    def test_the_index_command_rebuilds_and_reports(self):
        before = self.fill()
        self.alter("UPDATE note SET title = 'wrong'")
        self.assertEqual((self.ok("index")["indexed"], answers(self)), (9, before))
        put(self.store / "notes" / "bad.md", "---\ntags: [a\n---\n")
        self.assertIn("bad.md", self.ok("index")["warnings"][0])

    def test_a_store_copied_with_its_index_answers_from_its_own_files(self):
        self.fill()
        shutil.copytree(self.store, self.scratch / "copy")
        shutil.rmtree(self.store)
        self.assertEqual(self.ok("tree", env={"AGENT_MEMORY_HOME": self.scratch / "copy"})["total"], 9)
        self.assertEqual(self.ok("tree")["total"], 0)


class Healing(Indexed):
    def test_garbage_is_replaced_unasked(self):
        before, good = self.fill(), self.index.read_bytes()
        for garbage in (b"", b"not a database", random.Random(1).randbytes(9000), good[:100], good[: len(good) // 2]):
            put(self.index, garbage)
            self.assertEqual(answers(self), before)
            self.assertEqual(len(self.index.read_bytes()), len(good))

    def test_another_programs_database_is_replaced_unasked(self):
        shutil.copytree(COMPAT / "node-store", self.store)
        before = answers(self)
        self.index.unlink()
        self.alter("PRAGMA journal_mode = WAL; CREATE TABLE nodes(id); INSERT INTO nodes VALUES ('zorblax')")
        self.assertEqual(answers(self), before)
        self.assertEqual(self.traces_of("zorblax"), [])

    def test_damage_to_any_one_page_changes_no_answer_and_loses_no_write(self):
        before, good = self.fill(), self.index.read_bytes()
        added = self.store / "notes" / "decision" / "added.md"
        for start in range(0, len(good), PAGE):
            with self.subTest(page=start // PAGE):
                damaged = good[:start] + random.Random(start).randbytes(PAGE) + good[start + PAGE :]
                put(self.index, damaged)
                self.assertEqual(answers(self), before)
                put(self.index, damaged)
                self.assertTrue(call(self, "write", from_json=note("added", body="marmalade"))["ok"])
                self.assertEqual(call(self, "search", words="marmalade")["total"], 1)
                added.unlink()

    def test_a_stray_journal_or_a_folder_in_its_place_stops_nothing(self):
        before = self.fill()
        put(self.store / "index.db-journal", random.Random(1).randbytes(5000))
        self.assertEqual(answers(self), before)
        self.index.unlink()
        self.index.mkdir()
        self.assertEqual(answers(self), before)
        self.write(note("added", body="marmalade"))
        self.assertEqual(self.found("marmalade"), ["added"])

    def test_without_fts5_search_still_finds_and_ranks(self):
        plain = {"prelude": WITHOUT_FTS5}
        self.write(note("a", body="Retries back off."), note("b", title="Retries", body="重启后连接池已满"), **plain)
        self.write(note("a", body="Retries stop after Kubernetes restarts."), **plain)
        for words, ids in {
            "retries": ["b", "a"],
            "连接池": ["b"],
            "kube*": ["a"],
            "back": [],
            "restart": ["a"],
        }.items():
            self.assertEqual(self.found(words, **plain), ids, words)
        self.assertEqual(self.ok("recall", "when do retries stop", **plain)["nodes"][0]["id"], "a")
        self.assertIn("lacks FTS5", self.text("doctor", **plain))
        self.assertEqual(self.found("retries"), ["b", "a"])


class Doctor(Indexed):
    def test_drift_is_reported_and_fixed(self):
        before = self.fill()
        for sql in (
            "UPDATE document SET fields = replace(fields, 'cache', 'wrong')",
            "DELETE FROM note WHERE id = 'n1'",
            "DELETE FROM words",
        ):
            with self.subTest(sql):
                self.assertEqual(self.failed_checks(), {})
                self.alter(sql)
                self.assertIn("doctor --fix", self.failed_checks()["index"])
                self.ok("doctor", "--fix")
                self.assertEqual(answers(self), before)

    def test_leftover_temporary_files_are_reported_and_removed_but_not_the_users(self):
        self.write(note("a"))
        theirs = put(self.store / "notes" / "draft.tmp", "Mine.")
        self.cli("remember", "Lost on the way", prelude="import os; os.replace = lambda *_: os._exit(9)")
        (leftover,) = self.traces_of("Lost on the way")
        self.assertIn(leftover.rpartition("/")[2], str(self.failed_checks()))
        self.ok("doctor", "--fix")
        self.assertEqual((self.traces_of("Lost on the way"), read(theirs)), ([], "Mine."))

    def test_a_dangling_edge_is_reported_and_kept(self):
        self.write(note("a", edges=[{"rel": "depends-on", "dst": "not-yet"}]))
        before = note_files(self)
        self.assertIn("not-yet", self.text("doctor", "--fix"))
        self.assertEqual(note_files(self), before)


@posix_only
class ReadOnly(Indexed):
    def freeze(self):
        for path in [self.store.parent, *self.store.parent.rglob("*")]:
            path.chmod(0o500 if path.is_dir() else 0o400)

    def test_reads_are_current_whatever_the_index_holds(self):
        for name, spoil in {
            "behind": lambda path: None,
            "missing": lambda path: path.unlink(),
            "garbage": lambda path: put(path, "garbage"),
            "damaged": lambda path: put(path, path.read_bytes()[: -PAGE * 4] + b"\xff" * PAGE * 4),
        }.items():
            with self.subTest(name):
                self.open_sandbox()
                self.write(note("a", body="apple"), note("b", body="apple"))
                put(self.store / "notes" / "decision" / "a.md", "melon")
                spoil(self.store / "index.db")
                self.freeze()
                before = snapshot(self.home)
                self.assertEqual(self.found("apple", preexec_fn=obey_file_modes), ["b"])
                self.assertEqual(self.node("a", preexec_fn=obey_file_modes)["body"], "melon")
                self.assertEqual(snapshot(self.home), before)

    def test_every_reading_command_works_inside_a_repository(self):
        api = self.repo(files={"a.py": "x = 1\n"})
        self.write(note("a", body="See a.py:1"), cwd=api)
        api.advance(12)
        self.freeze()
        for command in ("get a", "recall see", "tree", "list", "summary", "context", "verify", "history a", "export"):
            self.assertEqual(self.ok(*command.split(), cwd=api, preexec_fn=obey_file_modes)["warnings"], [])

    def test_a_write_names_the_setting_that_allows_the_store_and_handoffs(self):
        self.write(note("a"))
        self.freeze()
        for command in ("remember x", "write --from-json -", "archive a", "compact", "forget a --yes"):
            error = self.refused(*command.split(), stdin=note("b"), preexec_fn=obey_file_modes)["error"]
            for part in ("allowWrite", "writable_roots", str(self.store), str(self.store.parent / "handoffs")):
                self.assertIn(part, error)

    def test_a_home_where_no_store_can_be_made_reads_as_empty(self):
        self.home.chmod(0o500)
        self.assertEqual(self.found("x", preexec_fn=obey_file_modes), [])
        self.assertIn("allowWrite", self.refused("remember", "x", preexec_fn=obey_file_modes)["error"])

    def test_an_index_that_cannot_be_written_does_not_stop_a_write(self):
        self.write(note("a"))
        self.index.chmod(0o400)
        self.write(note("b", supersedes="a"), preexec_fn=obey_file_modes)
        self.assertEqual(self.found("body", preexec_fn=obey_file_modes), ["b"])
