"""A process may die, or the disk fill, at any file operation: what was acknowledged stays whole."""

import itertools
import shutil

from support import Case, note, posix_only, snapshot
from support.faults import FAULTS, KILLED, SIZE_LIMIT
from support.generators import answers, call, dated, note_files, rebuilt_answers

ORDER_OF_FLUSHES = """
import os
fsync, replace = os.fsync, os.replace
os.fsync = lambda descriptor: (print("flush", os.fstat(descriptor).st_ino, file=sys.stderr), fsync(descriptor))
os.replace = lambda old, new: (print("rename", os.stat(old).st_ino, file=sys.stderr), replace(old, new))
"""


def text(name):
    return f"Start of {name}. {'Filler words. ' * 20}End of {name}."


def outline(state):
    """Each note without its times."""
    keys = ("type", "title", "body", "archived", "edges", "repos", "scope", "supersedes", "path")
    return {node["id"]: [node[key] for key in keys] for node in state["get"]["nodes"]}


class Interrupted:
    """Runs `arguments` on a store that holds `notes`, once for each point at which it can fail."""

    stdin = b""
    forks_preludes = True

    def setUp(self):
        super().setUp()
        self.write(*self.notes)
        self.saved = shutil.copytree(self.store, self.scratch / "saved")
        self.before = outline(answers(self))
        self.forget_reads()
        self.ok(*self.arguments, stdin=self.stdin)
        self.after = outline(answers(self))
        self.assertNotEqual(self.before, self.after)

    def forget_reads(self):
        """Looking at the notes must not keep one from decaying."""
        shutil.rmtree(self.store / "reads")

    def run_with(self, prelude, at, kill):
        shutil.rmtree(self.store)
        shutil.copytree(self.saved, self.store)
        call(self, "tree")  # the copies have new times, and catching up with them is not under test
        prelude = f"FAULT_AT, KILL = {at}, {kill}{prelude}"
        result = self.cli("--json", *self.arguments, stdin=self.stdin, prelude=prelude)
        with self.subTest(at=at, fault=result.err.partition("\n")[0]):
            self.check(result, kill)
        return result

    def check(self, result, kill):
        state = answers(self, words=["filler"])
        now = outline(state)
        self.assertEqual((state["tree"]["warnings"], state["filler"]["total"]), ([], len(now)))
        self.assertEqual(state, rebuilt_answers(self, words=["filler"]))
        self.assertEqual(len(note_files(self).keys() & {row[-1][len("notes/") :] for row in now.values()}), len(now))
        self.assertLessEqual(self.before.keys(), now.keys())
        for id, row in now.items():
            self.assertIn(row[:3], [side[id][:3] for side in (self.before, self.after) if id in side])
        kept = [data.decode() for name, data in snapshot(self.store).items() if name.endswith(".md")]
        for given in self.notes:
            self.assertTrue(any(given["body"] in file for file in kept), given)
        self.assertEqual([file for file in kept if file.count("Start of") != file.count("End of")], [])
        if not kill:
            self.check_reply(result, now)
        self.forget_reads()
        self.assertTrue(self.again()["ok"])
        self.assertEqual(outline(answers(self, words=[])), self.after)

    def check_reply(self, result, now):
        if result.code == 0:
            self.assertEqual(now, self.after)
        else:
            self.assertEqual(result.code, 1)
            self.assertIn("disk space", result.json["error"])
        for entry in result.json.get("written", []):
            self.assertEqual(now[entry["id"]][:3], self.after[entry["id"]][:3])
        self.assertEqual([name for name in note_files(self) if not name.endswith(".md")], [])

    def every_operation(self, kill):
        met = set()
        for at in itertools.count(1):
            result = self.run_with(FAULTS, at, kill)
            if "fault at" not in result.err:
                break
            met.add(result.err.split()[2])
        self.assertEqual(result.code, 0)
        self.assertLessEqual({"open", "write", "os.rename", "os.mkdir", "commit"}, met)

    def test_killed_at_every_file_operation(self):
        self.every_operation(KILLED)

    def test_disk_full_at_every_file_operation(self):
        self.every_operation(0)


class Write(Interrupted, Case):
    notes = (note("retyped", body=text("one")), note("replaced", body=text("two")))
    stdin = (note("retyped", type="system", body=text("three")), note("new", body=text("four"), supersedes="replaced"))
    arguments = ("write", "--from-json", "-")

    def again(self):
        return call(self, "write", from_json=list(self.stdin))

    @posix_only
    def test_cut_short_by_the_system_in_a_note_or_inside_sqlite(self):
        self.forks_preludes = False  # a fork writes its reply to a file, which the limit would cut too
        codes = {self.run_with(SIZE_LIMIT, at, kill).code for at in (0, 300, 2000, 20000, 50000) for kill in (0, 1)}
        self.assertLess(min(codes), 0)
        self.assertLessEqual({0, 1}, codes)


class Compact(Interrupted, Case):
    notes = (
        dated("first", title="Same", body=text("twin"), repos=["api"]),
        note("second", title="Same", body=text("twin"), repos=["web"]),
        dated("idle", body=text("idle"), edges=[{"rel": "depends-on", "dst": "second"}]),
    )
    arguments = ("compact",)

    def again(self):
        return call(self, "compact")


class Restore(Interrupted, Case):
    notes = (
        note("a", type="constraint", body=text("one")),
        note("a", body=text("two")),
        note("b", body=text("three"), supersedes="a"),
    )
    arguments = ("restore", "a", "--version", "1")

    def again(self):
        return call(self, "restore", id="a", version=1)


class Flushing(Case):
    @posix_only
    def test_a_note_and_its_folder_are_flushed_around_the_rename(self):
        events = self.cli("write", "--from-json", "-", stdin=note("a"), prelude=ORDER_OF_FLUSHES).err.splitlines()
        path = self.store / "notes" / "decision" / "a.md"
        renamed = events.index(f"rename {path.stat().st_ino}")
        self.assertIn(f"flush {path.stat().st_ino}", events[:renamed])
        self.assertIn(f"flush {path.parent.stat().st_ino}", events[renamed:])


class FullDisk(Case):
    def test_reads_work_and_are_current(self):
        self.write(note("a"))
        (self.store / "notes" / "decision" / "a.md").write_bytes(b"Edited by hand.")
        self.assertEqual(self.node("a", prelude=f"FAULT_AT, KILL = 1, 0{FAULTS}")["body"], "Edited by hand.")
        self.assertEqual(self.ok("history", "a")["versions"][0]["title"], "Title of a")
