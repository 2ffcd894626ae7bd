"""What `sync` carries, and how two machines' changes come together."""

import re
import shutil

from support import note, obey_file_modes, posix_only, put, read, snapshot
from support.sync import BRANCH, SECRET, Machine, SyncCase, objects_in

LINES = "First line.\nSecond line.\nThird line."
THREAD = {"id": "move", "title": "Move orders", "next_action": "Port pricing"}
FROM_STDIN = ("--from-json", "-")


def outcome(reply):
    return {key: reply[key] for key in ("sent", "received", "merged", "conflicts") if reply[key]}


class Carrying(SyncCase):
    def test_notes_arrive_with_their_bytes_history_and_reads_and_then_nothing_is_left_to_do(self):
        self.laptop.write(note("a"), note("a", body="Second text"))
        put(self.laptop.store / "notes" / "Ideas" / "My page.md", "# On db.internal\r\nText\r\n".encode("utf-16"))
        self.laptop.node("a")
        self.assertEqual(outcome(self.laptop.sync(self.remote)), {"sent": ["my-page", "a"]})
        self.assertEqual(sorted(self.desktop.sync(self.remote)["received"]), ["a", "my-page"])
        self.assertEqual(self.desktop.notes(), self.laptop.notes())
        self.assertEqual(self.desktop.history("a"), self.laptop.history("a"))
        self.assertEqual(self.desktop.ok("list", "--sort", "access")["notes"][0]["reads"], 1)
        tip = self.remote_git("rev-parse", BRANCH)
        self.assertEqual([outcome(reply) for reply in self.settle()], [{}, {}, {}])
        self.assertEqual(self.remote_git("rev-list", "--all"), tip)

    def test_working_state_arrives_whatever_the_clone_is_called(self):
        repo = self.repo()
        repo.git("clone", "-q", ".", self.scratch / "other-name")
        self.laptop.ok("handoff", "write", *FROM_STDIN, stdin=THREAD)
        self.laptop.ok("checkpoint", *FROM_STDIN, stdin={"done": ["Ported intake"]}, cwd=repo)
        self.laptop.ok("progress", "port", "Three of seven", cwd=repo)
        self.join()
        context = self.desktop.text("context", cwd=self.scratch / "other-name")
        self.assertRegex(context, r"(?s)Ported intake.*Three of seven.*Port pricing")
        self.assertIn("| move | Move orders |", read(self.desktop.home / ".agents" / "handoffs" / "index.md"))
        self.laptop.ok("progress", "port", "--done", cwd=repo)
        (self.laptop.home / ".agents" / "handoffs" / "move.md").unlink()
        self.settle()
        self.assertNotRegex(
            self.desktop.text("context", cwd=self.scratch / "other-name"), "Three of seven|Port pricing"
        )
        self.assertIn("Port pricing", self.desktop.text("handoff", "show", "move"))

    def test_working_state_goes_by_repository_and_not_by_name(self):
        first, namesake = self.repo("api"), self.desktop.repo("api", {"other": "project"})
        first.git("clone", "-q", ".", self.scratch / "clone")
        for machine, folder, task in ((self.laptop, first, "one"), (self.desktop, self.scratch / "clone", "two")):
            machine.ok("progress", task, "Ours", cwd=folder)
        self.desktop.ok("progress", "three", "Theirs", cwd=namesake)
        self.join()
        self.settle()
        for folder, tasks in ((first, ["one", "two"]), (namesake, ["three"])):
            self.assertEqual(sorted(re.findall(r"Progress on (\w+)", self.laptop.text("context", cwd=folder))), tasks)
        self.assertTrue(self.laptop.ok("progress", "two", "--done", cwd=first)["existed"])

    def test_a_task_that_two_clones_name_is_finished_at_once(self):
        first = self.repo("api")
        first.git("clone", "-q", ".", self.scratch / "clone")
        self.laptop.ok("progress", "port", "Ours", cwd=first)
        self.desktop.ok("progress", "port", "Theirs", cwd=self.scratch / "clone")
        self.join()
        self.settle()
        self.laptop.ok("progress", "port", "--done", cwd=first)
        self.assertNotIn("Progress on", self.laptop.text("context", cwd=first))

    def test_a_lost_task_comes_back_from_the_remote_that_has_it(self):
        other = self.scratch / "other-remote"
        self.laptop.sync(other)
        self.laptop.ok("progress", "one", "Half", cwd=self.cwd)
        self.laptop.sync(self.remote)
        shutil.rmtree(self.laptop.store / "progress")
        for remote in (other, self.remote):
            self.laptop.sync(remote)
        self.assertIn("Half", self.laptop.text("context", cwd=self.cwd))

    def test_a_lost_folder_of_tasks_comes_back(self):
        self.laptop.ok("progress", "one", "Half", cwd=self.cwd)
        self.join()
        self.settle()
        shutil.rmtree(self.laptop.store / "progress")
        self.laptop.sync()
        self.laptop.ok("progress", "two", "New", cwd=self.cwd)
        self.settle()
        for machine in (self.laptop, self.desktop):
            self.assertEqual(len(list((machine.store / "progress").rglob("*.md"))), 2)

    def test_a_task_whose_file_is_gone_leaves_its_text_in_history_everywhere(self):
        self.laptop.ok("progress", "one", "Half", cwd=self.cwd)
        self.join()
        shutil.rmtree(self.laptop.store / "progress")
        self.laptop.ok("progress", "two", "New", cwd=self.cwd)  # which makes the folder again
        for machine in (self.laptop, self.desktop):
            machine.sync()
            (kept,) = (machine.store / "history" / "_progress" / "progress-one").iterdir()
            self.assertIn("Half", read(kept))

    @posix_only
    def test_a_task_is_not_finished_elsewhere_while_its_text_cannot_be_kept(self):
        self.laptop.ok("progress", "one", "Half", cwd=self.cwd)
        self.join()
        self.laptop.ok("progress", "one", "--done", cwd=self.cwd)
        folder = self.laptop.store / "history" / "_progress"
        shutil.rmtree(folder)
        folder.mkdir(0o500)
        (withheld,) = self.laptop.ok("sync", preexec_fn=obey_file_modes)["withheld"]
        self.assertIn("permissions", withheld["reason"])
        folder.rmdir()
        folder.symlink_to(self.scratch / "unplugged")
        (withheld,) = self.laptop.sync()["withheld"]
        self.assertIn("a link", withheld["reason"])
        self.desktop.sync()
        self.assertEqual(len(list((self.desktop.store / "progress").rglob("*.md"))), 1)
        self.assertFalse((self.scratch / "unplugged").exists())

    @posix_only
    def test_tasks_behind_a_broken_link_are_not_finished(self):
        self.laptop.ok("progress", "one", "Half", cwd=self.cwd)
        self.join()
        shutil.rmtree(self.laptop.store / "progress")
        (self.laptop.store / "progress").symlink_to(self.scratch / "unplugged")
        self.settle()
        self.assertEqual(len(list((self.desktop.store / "progress").rglob("*.md"))), 1)
        self.assertFalse((self.scratch / "unplugged").exists())

    @posix_only
    def test_nothing_else_leaves_the_machine(self):
        vault, repo = self.scratch / "vault", self.repo()
        put(vault / "diary.md", "Private walrus")
        self.laptop.ok("setup")
        self.laptop.configure(decayDays=30)
        (self.laptop.store / "notes" / "vault").symlink_to(vault)
        self.laptop.write(note("a"), {"id": "diary", "body": "Still a walrus"}, cwd=self.cwd)
        self.laptop.write(note("client", body="Their walrus"), env={"AGENT_MEMORY_ENGAGEMENT": "acme"})
        self.laptop.write(note("ours", body="Team walrus", team=True), cwd=repo)
        self.laptop.ok("get", "diary")
        self.laptop.ok("view")
        self.laptop.sync(self.remote, cwd=repo)
        vault.rename(self.scratch / "unplugged")
        self.laptop.sync()
        self.assertEqual(self.remote_files(), ["agent-memory.json", "notes/decision/a.md"])
        self.assertNotRegex(objects_in(self.remote), f"walrus|diary|{self.laptop.scratch.name}")

    def test_two_engagements_never_share_a_remote(self):
        self.start_with(note("a"))
        client = {"env": {"AGENT_MEMORY_ENGAGEMENT": "acme"}}
        self.assertIn("no remote yet", self.laptop.refused("sync", code=2, **client)["error"])
        self.assertIn("another engagement", self.laptop.refused("sync", self.remote, **client)["error"])

    def test_a_file_with_a_credential_is_withheld_and_named_and_is_no_deletion(self):
        self.start_with(note("a"), note("b"))
        self.laptop.edit("a", "Body", SECRET)
        self.laptop.edit("b", "Body", "Text")
        put(self.laptop.home / ".agents" / "handoffs" / "typed.md", "password: marmalade\n")
        reply = self.laptop.sync()
        self.assertEqual([each["path"] for each in reply["withheld"]], ["notes/decision/a.md", "handoffs/typed.md"])
        self.assertNotRegex(objects_in(self.remote) + str(reply), f"{SECRET}|marmalade")
        self.assertEqual(outcome(self.desktop.sync()), {"received": ["b"]})
        self.laptop.ok("doctor", "--fix")
        self.settle()

    def test_machines_with_different_settings_keep_each_others_bytes(self):
        self.laptop.configure(keepAddresses=["*.internal"])
        self.start_with(note("a", body=f"Use db.internal.\n{LINES}"))
        self.desktop.write({"id": "a", "tags": ["db"]})
        self.laptop.edit("a", "Third", "Last")
        self.settle()
        self.assertIn("Use db.internal.", read(self.desktop.file("a")))
        self.assertIn("Use <redacted:internal-host>.", self.desktop.node("a")["body"])

    def test_a_dry_run_says_the_same_and_changes_nothing(self):
        self.laptop.write(note("a", body=LINES), note("old"))
        self.assertEqual(self.laptop.sync(self.remote, "--dry-run")["sent"], ["a", "old"])
        self.assertFalse(self.remote.exists())
        self.join()
        self.laptop.write(note("new"), {"id": "a", "body": "Ours"})
        self.laptop.ok("forget", "old", "--yes")
        self.desktop.write(note("other"), {"id": "a", "body": "Theirs"})
        self.laptop.sync()
        before = snapshot(self.desktop.home), snapshot(self.remote)
        rehearsed = self.desktop.sync("--dry-run")
        self.assertEqual((snapshot(self.desktop.home), snapshot(self.remote)), before)
        self.assertEqual({**rehearsed, "dryRun": False}, self.desktop.sync())
        self.assertEqual((rehearsed["conflicts"], rehearsed["forgotten"]), (["a"], ["old"]))


class Merging(SyncCase):
    def test_different_fields_and_lines_are_all_kept(self):
        self.start_with(note("a", body=LINES, tags=["kept", "dropped"]))
        self.laptop.write({"id": "a", "type": "system", "tags": ["kept", "left"], "body": "1st" + LINES[5:] + "\nLeft"})
        body = LINES.replace("Second", "2nd") + "\nRight"
        self.desktop.write({"id": "a", "title": "Renamed", "tags": ["kept", "dropped", "right"], "body": body})
        self.assertEqual(outcome(self.settle()[1]), {"sent": ["a"], "merged": ["a"]})
        merged = self.laptop.node("a")
        self.assertEqual((merged["path"], merged["title"]), ("notes/system/a.md", "Renamed"))
        self.assertEqual(sorted(merged["tags"]), ["kept", "left", "right"])
        lines = merged["body"].split("\n")
        self.assertEqual((lines[:3], sorted(lines[3:])), (["1st line.", "2nd line.", "Third line."], ["Left", "Right"]))
        self.assertEqual(self.laptop.conflicts(), [])

    def test_a_conflict_has_one_winner_and_is_listed_until_someone_settles_it(self):
        confirm, write = ("verify", "a", "--confirm"), ("write", "--from-json", '{"id": "a"}')
        for settle, later in ((confirm, "laptop"), (write, "desktop")):
            self.setUp()
            self.start_with(note("a", body=LINES))
            self.laptop.write({"id": "a", "body": LINES.replace("Second", "Left")})
            self.desktop.write({"id": "a", "body": LINES.replace("Second", "Right")})
            getattr(self, later).edit("a", 'updated: "2', 'updated: "3')
            self.assertEqual([reply["conflicts"] for reply in self.settle()], [[], ["a"], ["a"]])
            self.assertIn("Left" if later == "laptop" else "Right", read(self.laptop.file("a")))
            for machine in (self.laptop, self.desktop):
                (conflict,) = machine.ok("review")["conflicts"]
                texts = sorted(each["body"].split()[2] for each in (conflict, *conflict["others"]))
                self.assertEqual(texts, ["Left", "Right"])
                self.assertIn(f"--version {conflict['others'][0]['version']}", machine.text("review"))
            self.assertNotIn("<<<", read(self.laptop.file("a")))
            self.laptop.ok(*settle)
            self.settle()
            self.assertEqual(self.desktop.conflicts(), [])

    def test_the_text_that_loses_is_kept_whichever_machine_merges(self):
        self.start_with(note("a"))
        self.laptop.edit("a", "Body of a.", "Left")
        self.desktop.write({"id": "a", "body": "Right"})
        self.desktop.edit("a", 'updated: "2', 'updated: "3')
        self.settle()
        self.assertIn("Left", "".join(self.desktop.history("a")))

    def test_what_both_added_is_there_once_and_in_its_place(self):
        self.start_with(note("same", body="one"), note("beside", body="alpha\nbeta"), note("keys"))
        self.laptop.write({"id": "same", "body": "one\ntwo"}, {"id": "beside", "body": "intro\nalpha!\nbeta"})
        self.desktop.write({"id": "same", "body": "one\ntwo\nthree"}, {"id": "beside", "body": "alpha\nadded\nbeta"})
        self.laptop.edit("keys", "edges: []", "edges: []\nowner: ops")
        self.desktop.edit("keys", "edges: []", "edges: []\nticket: 7")
        self.settle()
        bodies = [self.laptop.node(id)["body"].split() for id in ("same", "beside")]
        self.assertEqual(bodies, [["one", "two", "three"], ["intro", "alpha!", "added", "beta"]])
        self.assertRegex(read(self.laptop.file("keys")), "owner: ops\nticket: 7|ticket: 7\nowner: ops")

    def test_two_blocks_that_start_alike_both_stay_whole(self):
        self.start_with(note("a", body="Steps:"))
        blocks = [f"\n\n```sh\nmake {target}\n```" for target in ("left", "right")]
        for machine, block in zip((self.laptop, self.desktop), blocks):
            machine.write({"id": "a", "body": f"Steps:{block}"})
        self.settle()
        self.assertIn(self.laptop.node("a")["body"], ["Steps:" + "".join(order) for order in (blocks, blocks[::-1])])

    def test_a_twin_that_was_edited_meanwhile_is_no_twin(self):
        self.start_with(note("a", title="Same", body="Same"), note("b", title="Same", body="Same"))
        self.laptop.ok("compact")
        self.desktop.write({"id": "b", "body": "Same, and a walrus"})
        self.settle()
        self.assertEqual(self.laptop.found("walrus"), ["b"])

    def test_a_clock_that_is_behind_loses_no_edit(self):
        self.start_with(note("a", updated="2090-01-01T00:00:00Z"))
        self.desktop.write({"id": "a", "body": "Later, by an earlier clock"})
        self.settle(self.desktop, self.laptop)
        self.assertEqual((self.laptop.node("a")["body"], self.laptop.conflicts()), ("Later, by an earlier clock", []))

    def test_a_superseded_note_stays_so_and_keeps_an_edit_made_meanwhile(self):
        self.start_with(note("old"))
        self.laptop.write(note("new", supersedes="old"))
        self.desktop.write({"id": "old", "body": "Edited meanwhile"})
        self.settle()
        old = self.desktop.node("old")
        self.assertEqual((old["successor"], old["body"]), ("new", "Edited meanwhile"))

    def test_of_two_notes_that_supersede_each_other_one_stands(self):
        self.start_with(note("a"), note("b"))
        self.laptop.write({"id": "a", "supersedes": "b"})
        self.desktop.write({"id": "b", "supersedes": "a"})
        self.settle()
        self.laptop.ok("compact")
        self.assertEqual(
            ([each["id"] for each in self.laptop.ok("list")["notes"]], self.laptop.conflicts()), (["a"], ["a"])
        )

    def test_two_new_notes_of_one_id_are_a_conflict_unless_they_say_the_same(self):
        self.laptop.write(note("same", tags=["left"]), note("differs", body="Left"))
        self.desktop.write(note("same", tags=["right"]), note("differs", body="Right"))
        self.join()
        self.settle()
        self.assertEqual(
            (sorted(self.laptop.node("same")["tags"]), self.laptop.conflicts()), (["left", "right"], ["differs"])
        )
        self.assertRegex(
            self.laptop.node("differs")["body"] + str(self.laptop.history("differs")), "Left.*Right|Right.*Left"
        )

    def test_an_older_copy_of_a_store_only_catches_up(self):
        for first, second in ((0, 1), (1, 0)):
            self.setUp()
            self.laptop.write(note("a"))
            shutil.copytree(self.laptop.store, self.desktop.store)
            self.laptop.write({"id": "a", "body": "Newer"})
            machines = (self.laptop, self.desktop)
            self.join(machines[first], machines[second])
            self.settle()
            self.assertEqual((self.desktop.node("a")["body"], self.desktop.conflicts()), ("Newer", []))

    def test_a_note_that_cannot_be_read_waits_until_it_is_mended(self):
        self.start_with(note("a", body=LINES))
        self.laptop.edit("a", "edges: []", "edges: [")
        self.laptop.edit("a", "First", "1st")
        self.desktop.edit("a", "Third", "3rd")
        self.desktop.sync()
        reply = self.laptop.sync()
        self.assertEqual([reply[key][0]["path"] for key in ("refused", "withheld")], ["notes/decision/a.md"] * 2)
        self.laptop.edit("a", "edges: [", "edges: []")
        self.settle()
        self.assertEqual(self.desktop.node("a")["body"], "1st line.\nSecond line.\n3rd line.")

    def test_one_days_checkpoints_join_and_a_handoffs_other_text_goes_to_history(self):
        self.join()
        for machine, side in ((self.laptop, "Left"), (self.desktop, "Right")):
            machine.ok("checkpoint", *FROM_STDIN, stdin={"done": [f"{side} done"]}, cwd=self.cwd)
            machine.ok("handoff", "write", *FROM_STDIN, stdin={**THREAD, "next_action": f"{side} next"})
        self.assertEqual(self.settle()[1]["conflicts"], ["handoffs/move.md"])
        for machine in (self.laptop, self.desktop):
            (day,) = (machine.store / "checkpoints").rglob("*.md")
            self.assertRegex(read(day), r"(?s)(Left|Right) done.*\n---\n\n# Checkpoint.*(?!\1)(Left|Right) done")
            self.assertTrue(machine.traces_of("Left next") and machine.traces_of("Right next"))
        self.assertEqual(self.laptop.ok("handoff", "show")["text"], self.desktop.ok("handoff", "show")["text"])


class Deleting(SyncCase):
    def assert_gone(self, *machines):
        for text in ("walrus", "secret-plan"):
            self.assertNotIn(text, objects_in(self.remote))
            self.assertEqual([trace for machine in machines for trace in machine.traces(text)], [])

    def test_forgetting_reaches_every_store_and_object_even_an_edit_made_meanwhile(self):
        third = Machine()
        self.start_with(note("secret-plan", body="First walrus"), note("secret-plan", body="Second walrus"), note("b"))
        self.join(third)
        self.desktop.node("secret-plan")
        self.desktop.write({"id": "secret-plan", "body": "Third walrus"})
        self.desktop.sync()
        third.edit("secret-plan", "Second", "Fourth")
        (third.store / "index.db").unlink()
        self.laptop.ok("forget", "secret-plan", "--yes")
        self.assertEqual(self.laptop.traces("walrus"), [])
        self.settle(self.laptop, self.desktop, third)
        self.assert_gone(self.laptop, self.desktop, third)
        self.assertEqual(list(third.notes()), ["decision/b.md"])

    def test_forgetting_reaches_the_text_wherever_it_has_got_to(self):
        twin = note("twin", title="Title of secret-plan", body="walrus", created="2090-01-01T00:00:00Z")

        def renamed():
            self.laptop.edit("secret-plan", "id: secret-plan", "id: renamed")
            return "renamed"

        def edited_without_a_trace():
            (self.laptop.store / "index.db").unlink()
            self.laptop.edit("secret-plan", "walrus", "seal")

        def twin_rewritten():
            self.laptop.write(twin)
            self.settle()
            self.laptop.write({"id": "twin", "title": "Another", "body": "seal"})

        def twin_merged_elsewhere():
            self.desktop.write(twin)
            self.desktop.ok("compact")
            self.desktop.sync()

        def unreadable_elsewhere():
            self.desktop.edit("secret-plan", "edges: []", "edges: [")

        for change in (renamed, edited_without_a_trace, twin_rewritten, twin_merged_elsewhere, unreadable_elsewhere):
            with self.subTest(change.__name__):
                self.setUp()
                self.start_with(note("secret-plan", body="walrus"))
                self.laptop.ok("forget", change() or "secret-plan", "--yes")
                self.settle()
                self.assert_gone(self.laptop, self.desktop)

    def test_another_note_that_took_the_id_meanwhile_is_spared(self):
        self.start_with(note("a", body="walrus"))
        self.desktop.file("a").unlink()
        self.desktop.write(note("a", body="Another note", created="2090-01-01T00:00:00Z"))
        self.laptop.ok("forget", "a", "--yes")
        self.settle()
        self.assertEqual(self.laptop.node("a")["body"], "Another note")
        self.assert_gone(self.laptop, self.desktop)

    def test_a_later_note_of_that_id_is_spared_even_with_the_same_text(self):
        same = note("a", created="2026-01-01T00:00:00Z")
        self.start_with(same)
        for _ in range(2):
            self.laptop.ok("forget", "a", "--yes")
            self.laptop.write(same)
            self.settle()
            self.assertEqual(list(self.desktop.notes()), ["decision/a.md"])
        late = Machine()
        late.write(note("a"), {"id": "a", "body": "Another note altogether"})
        self.laptop.ok("forget", "a", "--yes")
        self.laptop.sync()
        self.join(late)
        self.settle(self.desktop, self.laptop, late)
        self.assertEqual(self.laptop.node("a")["body"], "Another note altogether")

    def test_a_file_deleted_by_hand_is_archived_elsewhere_and_stays_deleted_here(self):
        self.start_with(note("a"))
        self.laptop.file("a").unlink()
        for machine in (self.laptop, self.desktop, self.laptop):
            machine.sync()
        self.assertEqual((self.laptop.notes(), list(self.desktop.notes())), ({}, ["archive/decision/a.md"]))
        self.desktop.ok("restore", "a")
        self.settle(self.desktop, self.laptop)

    def test_a_store_that_lost_all_its_notes_gets_them_back(self):
        self.start_with(*(note(f"n{number}") for number in range(11)))
        before = self.laptop.notes()
        shutil.rmtree(self.laptop.store / "notes")
        self.laptop.write(note("new"))
        self.settle()
        self.assertEqual(self.desktop.notes().keys() - before.keys(), {"decision/new.md"})

    def test_an_emptied_replaced_or_rolled_back_remote_deletes_nothing_and_revives_nothing(self):
        def emptied():
            self.tamper(dict.fromkeys(self.remote_files()))

        def without_notes():
            self.tamper(dict.fromkeys(self.remote_files()[1:]))

        def replaced():
            self.remote.rename(self.scratch / "lost")
            self.remote.mkdir()

        def rolled_back():
            self.remote.rename(self.scratch / "lost")
            (self.scratch / "backup").rename(self.remote)

        for mishap in (emptied, without_notes, replaced, rolled_back):
            with self.subTest(mishap.__name__):
                self.setUp()
                self.laptop.ok("progress", "finished", "Nearly", cwd=self.cwd)
                self.start_with(note("edited"), note("old"), note("secret-plan", body="walrus"))
                shutil.copytree(self.remote, self.scratch / "backup")
                self.laptop.write({"id": "edited", "body": "Newer"}, note("new", supersedes="old"))
                self.laptop.ok("forget", "secret-plan", "--yes")
                self.laptop.ok("progress", "finished", "--done", cwd=self.cwd)
                self.laptop.sync()
                latest = self.laptop.notes()
                mishap()
                self.join(self.desktop, self.laptop)  # the one that is behind comes first
                self.settle()
                self.assertEqual((self.desktop.notes(), self.desktop.conflicts()), (latest, []))
                self.assertEqual(list((self.desktop.store / "progress").rglob("*.md")), [])
                self.assert_gone(self.laptop, self.desktop)


class Arrivals(SyncCase):
    def test_what_is_not_allowed_is_named_and_the_rest_is_taken(self):
        self.start_with(note("a"))
        bad = {
            "config.json": b'{"keepAddresses": ["*"]}',
            "engagements/acme/notes/fact/x.md": b"Text",
            "notes/.hidden/x.md": b"Text",
            "notes/fact/back\\..\\x.md": b"Text",
            "notes/fact/large.md": b"x" * (4 * 1024 * 1024 + 1),
            "notes/fact/link.md": ("120000", b"/etc/hostname"),
            "notes/fact/marked.md": b"<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n",
            "notes/fact/token.md": SECRET.encode(),
            "notes/fact/twin.md": b"---\nid: a\n---\nA second file of one id",
        }
        self.tamper({**bad, "notes/fact/good.md": b"Added with git"})
        reply = self.desktop.sync()
        self.assertEqual(
            (reply["received"], sorted(each["path"] for each in reply["refused"])), (["good"], sorted(bad))
        )
        self.assertEqual(sorted(self.desktop.notes()), ["decision/a.md", "fact/good.md"])
        self.assertEqual(self.desktop.traces_of(SECRET) + self.desktop.traces_of("keepAddresses"), [])

    @posix_only
    def test_nothing_is_written_through_a_link(self):
        vault = self.scratch / "vault"
        vault.mkdir()
        put(self.laptop.store / "notes" / "vault" / "page.md", "Text")
        self.laptop.write(note("a"), note("a", body="Second"))
        for link in ("notes/vault", "notes/decision", "history"):
            (self.desktop.store / link).parent.mkdir(parents=True, exist_ok=True)
            (self.desktop.store / link).symlink_to(vault)
        self.join()
        self.assertEqual((snapshot(vault), self.desktop.node("page")["body"]), ({}, "Text"))
        self.laptop.sync()
        self.assertEqual(self.laptop.node("a")["archived"], 0)

    def test_a_later_format_is_left_alone(self):
        self.start_with(note("a"))
        self.tamper({"agent-memory.json": b'{"format": 2}'})
        self.assertIn("upgrade", self.desktop.refused("sync")["error"])


class Folders(SyncCase):
    def test_a_remembered_folder_that_is_gone_or_empty_is_an_error(self):
        self.start_with(note("a"))
        self.remote.rename(self.scratch / "unplugged")
        for _ in range(2):
            self.assertIn("gone or empty", self.laptop.refused("sync")["error"])
            self.remote.mkdir(exist_ok=True)
        self.assertEqual(snapshot(self.remote), {})

    def test_a_folder_that_holds_something_else_is_refused_and_not_remembered(self):
        self.start_with(note("a"))
        repo = self.repo()
        for folder in (repo.path, repo.path / ".git", put(self.cwd / "file", "Text"), self.laptop.store / "inside"):
            self.laptop.refused("sync", folder)
        self.assertEqual(self.laptop.sync()["remote"], str(self.remote))

    def test_another_branch_is_left_as_it_is(self):
        repo = self.repo(files={"a.txt": "Theirs"})
        repo.git("clone", "-q", "--bare", ".", self.remote)
        self.start_with(note("a"))
        self.laptop.ok("forget", "a", "--yes")
        self.settle()
        self.assertEqual(self.remote_git("for-each-ref", "--format=%(refname)").split(), [BRANCH, "refs/heads/main"])
        self.assertEqual(self.remote_git("show", "HEAD:a.txt"), "Theirs")
        self.remote_git("fsck", "--full")

    def test_a_copy_of_the_store_has_no_remote(self):
        self.laptop.sync(self.remote)
        shutil.copytree(self.laptop.store, self.desktop.store)
        self.desktop.refused("sync", code=2)

    def test_a_damaged_baseline_costs_nothing(self):
        self.start_with(note("a"), note("b"))
        self.laptop.write({"id": "a", "body": "Newer"})
        put(self.laptop.store / "sync" / "baseline.db", "Not a database" * 100)
        self.settle()
        self.assertEqual((self.desktop.node("a")["body"], self.desktop.conflicts()), ("Newer", []))
