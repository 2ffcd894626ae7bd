"""What keeps costs flat: `sweepNotes`, finished handoffs left unread, and a start hook that cannot wait."""

import json
import os
import shutil

from support import Case, note, posix_only, put, read

COUNT_STAMPS = """
import atexit
stamp, stamped = agent_memory._file_stamp, []
agent_memory._file_stamp = lambda path, status: (stamped.append(path), stamp(path, status))[1]
atexit.register(lambda: print(len(stamped), file=sys.stderr))
"""
NEVER_ENDS = "import time; agent_memory.{} = lambda *arguments: time.sleep(600); agent_memory.HOOK_DEADLINE_SECONDS = 5"
NOTES, SWEPT = 30, 8


class SweepNotes(Case):
    def setUp(self):
        super().setUp()
        self.configure(sweepNotes=SWEPT)
        self.write(*(note(f"n{number:02}") for number in range(NOTES)))
        self.folder = self.store / "notes" / "decision"

    def edit_in_place(self, id):
        path = self.folder / f"{id}.md"
        put(path, read(path).replace("of " + id, "walrus"))

    def test_a_command_checks_only_so_many_files_even_after_a_write(self):
        for arguments in (["remember", "In a new folder"], ["search", "walrus"]) * 2:
            checked = int(self.cli(*arguments, prelude=COUNT_STAMPS).err.split()[-1])
            self.assertLessEqual(checked, SWEPT + 6, arguments)

    def test_added_renamed_and_deleted_files_are_seen_at_once(self):
        put(self.store / "notes" / "new" / "deep" / "first.md", "walrus")
        self.assertEqual(self.found("walrus"), ["first"])
        put(self.store / "notes" / "new" / "deep" / "second.md", "walrus")
        (self.store / "notes" / "new" / "deep" / "first.md").unlink()
        self.assertEqual(self.found("walrus"), ["second"])
        os.replace(put(self.cwd / "saved", "walrus"), self.folder / "n29.md")
        self.assertEqual(sorted(self.found("walrus")), ["n29", "second"])

    def test_a_note_that_is_returned_is_as_its_file_has_it(self):
        for id, command in {"n29": "get n29", "n28": "search n28", "n27": "recall n27", "n26": "tree"}.items():
            self.edit_in_place(id)
            self.assertRegex(self.text(*command.split()), f"{id}: Title walrus")

    def test_a_write_keeps_what_an_editor_overwrote(self):
        self.edit_in_place("n29")
        self.write({"id": "n29", "body": "Written"})
        self.assertEqual(
            [version["title"] for version in self.ok("history", "n29")["versions"]], ["Title of n29", "Title walrus"]
        )

    def test_a_command_that_has_written_does_not_start_over(self):
        self.edit_in_place("n29")
        reply = self.write(note("new"), {"id": "n29", "body": "Written"})
        self.assertEqual([entry["changed"] for entry in reply["written"]], [True, True])
        self.assertEqual(len(self.ok("history", "n29")["versions"]), 2)

    def test_a_file_that_is_mended_in_place_is_read_at_once(self):
        path = put(self.folder / "zz.md", "---\ntitle: Never closed")
        self.refused("get", "zz")
        put(path, "Mended")
        self.assertEqual(self.node("zz")["body"], "Mended")

    def test_any_other_edit_is_seen_within_one_round(self):
        self.edit_in_place("n29")
        self.assertEqual([self.found("walrus") for _ in range(NOTES // SWEPT + 1)][:: NOTES // SWEPT], [[], ["n29"]])

    def test_so_is_a_file_that_left_its_folders_time_alone(self):
        before = self.folder.stat()
        put(self.folder / "sly.md", "walrus")
        os.utime(self.folder, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.assertEqual([self.found("walrus") for _ in range(NOTES // SWEPT + 1)][-1], ["sly"])

    def test_sync_misses_no_edit(self):
        self.ok("sync", self.scratch / "remote")
        self.edit_in_place("n29")
        self.assertEqual(self.ok("sync")["sent"], ["n29"])

    def test_a_copy_of_the_store_goes_by_its_own_files(self):
        shutil.copytree(self.store, self.scratch / "copy")
        (self.scratch / "copy" / "notes" / "decision" / "n29.md").unlink()
        self.assertEqual(self.found("n29", env={"AGENT_MEMORY_HOME": self.scratch / "copy"}), [])

    @posix_only
    def test_a_linked_folder_is_watched_too(self):
        (self.store / "notes" / "vault").symlink_to(put(self.scratch / "vault" / "first.md", "walrus").parent)
        self.assertEqual([self.found("walrus"), self.found("walrus")], [["first"]] * 2)
        put(self.scratch / "vault" / "second.md", "walrus")
        self.assertEqual(len(self.found("walrus")), 2)

    def test_doctor_suggests_it_for_a_large_store(self):
        small = "agent_memory.MOST_SCANNED_QUICKLY = 20"
        self.assertNotIn("sweepNotes", self.text("doctor", prelude=small))
        self.configure()
        self.assertEqual(["sweepNotes" in self.text("doctor", prelude=each) for each in (small, "")], [True, False])


class Handoffs(Case):
    def test_the_list_has_a_limit_that_no_open_thread_loses_its_place_to(self):
        for number in range(30):
            head = f"status: {'done' if number else 'active'}\nupdated: 2026-01-{number + 1:02}T00:00:00Z"
            put(self.home / ".agents" / "handoffs" / f"t{number}.md", f"---\n{head}\n---\n\nstatus: done\n")
        reply = self.ok("handoff", "list", "--limit", "3")
        self.assertEqual(([thread["id"] for thread in reply["threads"]], reply["total"]), (["t29", "t28", "t0"], 30))
        self.assertIn("20 of 30", self.text("handoff", "list"))
        self.assertEqual([each["name"] for each in self.ok("context")["previous"]], ["t0"])


class StartHook(Case):
    def test_it_brings_the_constraints_when_the_index_or_the_history_takes_too_long(self):
        api, rule = self.repo(), {"type": "constraint"}
        self.write(note("ours", **rule), note("teams", team=True, **rule), note("choice"), cwd=api)
        self.write(note("anywhere", **rule), note("theirs", repos=["web"], **rule))
        api.advance(1)
        rules = self.store / "notes" / "constraint"
        shutil.copy(rules / "ours.md", rules / "ours (conflicted copy).md")
        event = {"hook_event_name": "SessionStart", "cwd": str(api.path)}
        slow = ("LiveIndex.open", "Repository._ask_first_commit")
        reply = self.cli("hook", stdin=event, prelude="\n".join(map(NEVER_ENDS.format, slow))).out
        lines = json.loads(reply)["hookSpecificOutput"]["additionalContext"].splitlines()
        self.assertCountEqual([line.split()[2].rstrip(":") for line in lines[3:]], ["anywhere", "ours", "teams"])

    def test_of_more_constraints_than_fit_it_brings_the_most_important(self):
        self.write(*(note(f"rule-{number}", type="constraint", importance=number + 1) for number in range(10)))
        too_long = note("rule-x", type="constraint", importance=9, body="Long text. " * 30)
        self.write(too_long, note("rule-y", type="constraint", importance=1))
        self.configure(contextBytes=500)
        event = {"hook_event_name": "SessionStart", "cwd": str(self.cwd)}
        reply = self.cli("hook", stdin=event, prelude=NEVER_ENDS.format("LiveIndex.open")).out
        lines = json.loads(reply)["hookSpecificOutput"]["additionalContext"].splitlines()
        self.assertEqual([line.split()[2] for line in lines[3:]], ["rule-9:", "rule-8:", "rule-7:", "rule-6:"])
