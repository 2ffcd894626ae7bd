"""`sync` may be killed at any step, meet another machine or a write, or find the remote full."""

import itertools
import shutil
import unittest
from concurrent.futures import ThreadPoolExecutor

from support import WINDOWS, note, obey_file_modes, posix_only, put, remove_tree
from support.faults import FAULTS, KILLED, SIZE_LIMIT
from support.races import meanwhile
from support.sync import Machine, SyncCase, objects_in

LINES = "First line.\nSecond line.\nThird line."
# Git's runs are steps too, so that the process can die before and after each.
AROUND_GIT = """
start_git = agent_memory.start_git
agent_memory.start_git = lambda *given, **named: (step("git"), start_git(*given, **named), step("after git"))[1]
"""


@unittest.skipIf(WINDOWS, "starts git thousands of times, which takes hours under Wine")
class Kills(SyncCase):
    def at_every_step(self, check, *arguments):
        """Kill the desktop's sync at each step in turn, each time from the same start."""
        folders = (self.remote.parent, self.laptop.home, self.desktop.home)
        for number, folder in enumerate(folders):
            shutil.copytree(folder, self.scratch / f"start-{number}")
        self.desktop.forks_preludes = True
        for step in itertools.count(1):
            prelude = f"FAULT_AT = {step}; KILL = {KILLED}\n{FAULTS}{AROUND_GIT}"
            result = self.desktop.cli("sync", *arguments, prelude=prelude)
            if result.code != KILLED:
                self.assertEqual(result.code, 0, result)
                break
            with self.subTest(f"{step}: {result.err}"):
                check()
            for number, folder in enumerate(folders):
                remove_tree(folder)
                shutil.copytree(self.scratch / f"start-{number}", folder)
        return step

    def test_while_merging_and_forgetting(self):
        self.start_with(note("both", body=LINES), note("clash"), note("erased", body="walrus"))
        self.laptop.write({"id": "both", "body": LINES + "\nLeft"}, {"id": "clash", "body": "Left", "type": "fact"})
        self.laptop.ok("forget", "erased", "--yes")
        self.laptop.sync()
        self.desktop.write({"id": "both", "body": "Right\n" + LINES}, {"id": "clash", "body": "Right"})

        def check():
            self.desktop.sync()
            self.laptop.sync()
            notes = self.laptop.notes()
            self.assertEqual((sorted(notes), notes), (["decision/both.md", "fact/clash.md"], self.desktop.notes()))
            self.assertTrue(notes["decision/both.md"].endswith(f"\n\nRight\n{LINES}\nLeft\n".encode()), notes)
            self.assertIn(b"sync_conflicts", notes["fact/clash.md"])
            texts = [notes["fact/clash.md"].decode(), *self.laptop.history("clash")]
            self.assertLessEqual({"Left", "Right"}, {text.split()[-1] for text in texts})
            self.assertEqual(("walrus" in objects_in(self.remote), self.desktop.traces("walrus")), (False, []))

        self.assertGreater(self.at_every_step(check), 40)

    def test_while_making_the_remote_with_an_edit_before_the_next_sync(self):
        self.remote.parent.mkdir()
        self.desktop.write(note("a"))

        def check():
            self.desktop.write({"id": "a", "body": "After the kill"})
            self.assertEqual(self.desktop.sync(self.remote)["conflicts"], [])
            self.assertIn("After the kill", objects_in(self.remote))

        self.assertGreater(self.at_every_step(check, self.remote), 15)

    def test_what_a_killed_git_leaves_is_cleared(self):
        self.start_with(note("a", body="walrus"))
        (pack,) = (self.remote / "objects" / "pack").glob("*.pack")
        put(pack.with_suffix(".keep"), "fast-import")
        put(pack.with_name("tmp_pack_x"), "walrus")
        put(self.remote / "refs" / "heads" / "agent-memory.lock", "")
        self.laptop.ok("forget", "a", "--yes")
        self.laptop.sync()
        self.assertEqual(("walrus" in objects_in(self.remote), self.traces_of("walrus", self.remote)), (False, []))


class Meetings(SyncCase):
    def test_another_machine_comes_first(self):
        self.start_with(note("a", body=LINES))
        self.laptop.write({"id": "a", "body": LINES + "\nLeft"})
        self.desktop.write({"id": "a", "body": "Right\n" + LINES})
        self.assertEqual(self.desktop.sync(prelude=meanwhile(self.laptop, "sync"))["merged"], ["a"])
        self.laptop.sync()
        self.assertEqual(self.laptop.node("a")["body"], f"Right\n{LINES}\nLeft")

    def test_several_machines_at_once(self):
        machines = [self.laptop, self.desktop, Machine(), Machine()]
        for number, machine in enumerate(machines):
            machine.write(note(f"n{number}"))
        with ThreadPoolExecutor(len(machines)) as pool:
            list(pool.map(lambda machine: machine.sync(self.remote), machines))
        self.settle(*machines)
        self.assertEqual(len(self.laptop.notes()), len(machines))

    def test_a_write_during_a_sync_does_not_wait_and_goes_with_the_next(self):
        self.start_with(note("a"))
        self.laptop.write({"id": "a", "body": "Before"})
        self.laptop.sync(prelude=meanwhile(self.laptop, "write", "--from-json", '{"id": "a", "body": "During"}'))
        self.settle()
        self.assertEqual((self.desktop.node("a")["body"], self.desktop.conflicts()), ("During", []))

    def test_a_forget_during_a_sync_leaves_no_copy(self):
        self.join()
        self.laptop.write(note("a", body="walrus"))
        self.laptop.sync(prelude=meanwhile(self.laptop, "forget", "a", "--yes"))
        self.assertEqual(("walrus" in objects_in(self.remote), self.laptop.traces("walrus")), (False, []))


@posix_only
class NoRoom(SyncCase):
    def assert_fails_and_then_finishes(self, mend=lambda: None, **options):
        before = self.remote_git("rev-list", "--all")
        self.assertNotIn("unexpected", self.laptop.refused("sync", **options)["error"])
        mend()
        self.assertEqual(self.remote_git("rev-list", "--all"), before)
        self.settle()
        self.assertEqual(len(self.desktop.notes()), 2)
        self.remote_git("fsck", "--full")

    def test_a_full_remote(self):
        self.start_with(note("a"))
        self.laptop.write(note("large", body=" ".join(str(number**5) for number in range(20000))))
        limit = f"KILL = 0; FAULT_AT = 50000\n{SIZE_LIMIT}".replace("\n", "\n    ")
        only_the_remote = f"replace = agent_memory.Remote.replace\ndef full(*given):\n    {limit}return replace(*given)"
        self.assert_fails_and_then_finishes(prelude=f"{only_the_remote}\nagent_memory.Remote.replace = full")

    def test_a_remote_that_cannot_be_written(self):
        self.start_with(note("a"))
        self.laptop.write(note("b"))
        packs = self.remote / "objects" / "pack"
        packs.chmod(0o500)
        self.assert_fails_and_then_finishes(lambda: packs.chmod(0o700), preexec_fn=obey_file_modes)
