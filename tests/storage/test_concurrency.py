"""Several agents share one store: writers take turns, readers never wait, and no lock goes stale."""

import contextlib
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

from support import Case, note, put, read, windows_only
from support.generators import answers, dated, note_files, rebuilt_answers

# Stops before the first note is moved or replaced, with the lock held, until a line arrives on stdin.
PAUSE = """
import os
replace = os.replace
def paused(old, new):
    if "notes" in new.split(os.sep):
        os.replace = replace
        print("paused", file=sys.stderr, flush=True)
        sys.stdin.readline()
    replace(old, new)
os.replace = paused
"""
# Says so when it first has to wait, for the lock or for a file that is in use.
WAITING = """
import time
sleep = time.sleep
def announce(seconds):
    time.sleep = sleep
    print("waiting", file=sys.stderr, flush=True)
time.sleep = announce
"""
# An editor saves the note after the command has read it, and before the command writes it.
EDITOR = """
commit = agent_memory.NoteStore.commit
def after_an_edit(library, *changes):
    agent_memory.NoteStore.commit = commit
    with open(os.environ["EDITED"], "a") as file:
        file.write("Marmalade")
    commit(library, *changes)
agent_memory.NoteStore.commit = after_an_edit
"""


class Shared(Case):
    def start(self, *arguments, prelude, until):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*self.command(prelude), *arguments], cwd=self.cwd, env=self.env, **pipes)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        self.assertEqual(process.stderr.readline().strip(), until.encode())
        return process

    def finish(self, process):
        output = process.communicate(b"\n", timeout=120)
        self.assertEqual(process.returncode, 0, output)

    def at_once(self, work):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(work, range(8)))


class Writers(Shared):
    def test_eight_writers_create_a_store_and_lose_nothing(self):
        def work(writer):
            for turn in range(2):
                id = f"w{writer}-{turn}"
                self.write(note(id, body=f"word{writer}x{turn}"))
                self.assertEqual(self.found(f"word{writer}x{turn}")[:1], [id])

        self.at_once(work)
        self.assertEqual(len(note_files(self)), 16)
        self.assertEqual(answers(self), rebuilt_answers(self))

    def test_eight_updates_of_one_note_each_keep_their_version(self):
        replies = self.at_once(lambda writer: self.write(note("shared", title=f"By {writer}")))
        titles = [version["title"] for version in self.ok("history", "shared")["versions"]]
        self.assertCountEqual([*titles, self.node("shared")["title"]], [f"By {writer}" for writer in range(8)])
        self.assertEqual(sum(reply["written"][0]["created"] for reply in replies), 1)

    def test_a_write_during_compaction_waits_and_is_not_undone(self):
        self.write(dated("idle"))
        compaction = self.start("compact", prelude=PAUSE, until="paused")
        writer = self.start("remember", "Marmalade", "--id", "idle", prelude=WAITING, until="waiting")
        self.finish(compaction)
        self.finish(writer)
        self.assertEqual((self.found("marmalade"), list(note_files(self))), (["idle"], ["decision/idle.md"]))

    def test_a_writer_that_waits_too_long_says_why_and_a_killed_one_leaves_no_lock(self):
        self.configure(lockSeconds=1)
        holder = self.start("remember", "Never acknowledged", prelude=PAUSE, until="paused")
        self.assertIn("another agent-memory process", self.refused("remember", "Blocked")["error"])
        holder.kill()
        holder.wait()
        self.configure(lockSeconds=60)
        self.write(note("a"))
        self.assertEqual([row["id"] for row in self.ok("tree")["lines"]], ["a"])

    def test_an_edit_by_hand_during_a_write_of_another_note_is_seen(self):
        self.write(note("a"))
        writer = self.start("remember", "Another", prelude=PAUSE, until="paused")
        put(self.store / "notes" / "decision" / "a.md", "Marmalade")
        self.finish(writer)
        self.assertEqual(self.found("marmalade"), ["a"])

    def test_an_edit_by_hand_during_a_change_of_the_same_note_is_not_overwritten(self):
        for id, arguments in {"a": ["remember", "Ours", "--id", "a"], "b": ["archive", "b"]}.items():
            with self.subTest(arguments[0]):
                self.write(note(id))
                path = self.store / "notes" / "decision" / f"{id}.md"
                before = read(path)
                result = self.cli(*arguments, prelude=EDITOR, env={"EDITED": path})
                self.assertEqual((result.code, read(path)), (1, before + "Marmalade"))
                self.assertIn("changed by another program", result.out + result.err)
                self.ok(*arguments)


class Readers(Shared):
    def test_a_reader_is_current_while_a_writer_holds_the_lock(self):
        self.write(note("a"))
        writer = self.start("remember", "Pending", prelude=PAUSE, until="paused")
        put(self.store / "notes" / "by-hand.md", "Body typed meanwhile.")
        self.assertCountEqual(self.found("body"), ["a", "by-hand"])
        self.ok("doctor")  # the writer's temporary file is no leftover
        self.finish(writer)

    def test_eight_readers_heal_one_damaged_index_and_every_read_is_counted(self):
        self.write(note("a"))
        put(self.store / "index.db", "garbage")
        self.assertEqual(self.at_once(lambda _: self.node("a")["body"]), ["Body of a."] * 8)
        self.assertEqual(self.ok("list")["notes"][0]["reads"], 8)

    def test_a_note_that_moves_during_a_read_is_not_missed(self):
        self.write(note("a", type="decision"), note("b", type="system"))
        # As another process would: once one folder has been listed, the other's note moves into it.
        move = f"""
import contextlib, os
scandir, notes = os.scandir, {str(self.store / "notes")!r}
def racing(place):
    with scandir(place) as listing:
        entries = list(listing)
    for here, there, name in (("decision", "system", "b.md"), ("system", "decision", "a.md")):
        if any(entry.name in ("a.md", "b.md") and entry.name != name for entry in entries):
            os.scandir = scandir
            unconfined(os.replace, os.path.join(notes, there, name), os.path.join(notes, here, name))
    return contextlib.nullcontext(entries)
os.scandir = racing
"""
        self.assertCountEqual(self.found("body", prelude=move), ["a", "b"])
        self.assertEqual(len({name.partition("/")[0] for name in note_files(self)}), 1)

    def test_another_program_with_the_index_open_does_not_stop_a_rebuild(self):
        self.write(note("a"), note("b"))
        with contextlib.closing(sqlite3.connect(self.store / "index.db")) as db:
            db.execute("SELECT count(*) FROM sqlite_master").fetchall()
            self.ok("forget", "a", "--yes")
        self.assertEqual((self.found("body"), self.traces_of("Title of a")), (["b"], []))


@windows_only
class OpenFiles(Shared):
    def setUp(self):
        super().setUp()
        self.write(note("a"))
        self.path = self.store / "notes" / "decision" / "a.md"

    def test_a_write_waits_for_a_program_that_holds_the_note_briefly(self):
        with self.path.open("rb"):
            writer = self.start("remember", "Marmalade", "--id", "a", prelude=WAITING, until="waiting")
        self.finish(writer)
        self.assertIn("Marmalade", read(self.path))

    def test_a_note_that_stays_open_is_named_and_unharmed(self):
        before = note_files(self)
        with self.path.open("rb"):
            error = self.refused("remember", "Marmalade", "--id", "a")["error"]
            self.assertEqual(self.node("a")["body"], "Body of a.")
        self.assertRegex(error, r"a\.md.*[Cc]lose")
        self.assertEqual(note_files(self), before)

    def test_a_lock_file_that_a_scanner_has_open_stops_no_write(self):
        with (self.store / ".lock").open("rb"):
            self.write(note("b"))
        self.assertCountEqual(self.found("body"), ["a", "b"])
