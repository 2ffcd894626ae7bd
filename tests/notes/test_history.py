"""Every overwritten text can be brought back, and only `forget` erases one."""

from support import Case, note, posix_only, put, read, snapshot
from support.generators import dated, note_files


class History(Case):
    def versions(self, id="a"):
        return [(entry["version"], entry["title"]) for entry in self.ok("history", id)["versions"]]

    def test_lists_overwritten_versions_oldest_first(self):
        self.write(dated("a", title="Take 1"))
        self.assertEqual(self.versions(), [])
        self.write(*(note("a", title=f"Take {number}") for number in range(2, 14)))
        self.assertEqual(self.versions(), [(number, f"Take {number}") for number in range(1, 13)])
        self.assertEqual(self.ok("history", "a")["versions"][0]["updated"], "2020-01-01T00:00:00Z")

    def test_writing_the_same_note_again_adds_no_version(self):
        self.write(dated("a"))
        self.write(note("a"))
        self.assertEqual(self.versions(), [])

    def test_restore_undoes_junk_and_can_itself_be_undone(self):
        edges = [{"rel": "depends-on", "dst": "b"}]
        self.write(note("a", body="Marmalade.", edges=edges, tags=["ops"]))
        self.write(note("a", type="fact", title="junk", body="junk", edges=[], tags=[]))
        self.ok("restore", "a", "--version", "1")
        node = self.node("a")
        self.assertEqual([node[key] for key in ("body", "edges", "tags")], ["Marmalade.", edges, ["ops"]])
        self.assertEqual((list(note_files(self)), self.found("marmalade")), (["decision/a.md"], ["a"]))
        self.ok("restore", "a", "--version", "2")
        self.assertEqual(self.node("a")["body"], "junk")

    def test_restore_undoes_junk_from_an_editor(self):
        for junk in (b"junk", b"", b"\0\1\2\xff" * 9, b"---\ntags: [a\n---\n", b"---\nid: other\n---\nOther.\n"):
            with self.subTest(junk):
                self.open_sandbox()
                self.write(note("a"))
                put(self.store / "notes" / "decision" / "a.md", junk)
                self.ok("restore", "a", "--version", "1")
                self.assertEqual(self.node("a")["body"], "Body of a.")
                kept = [data for name, data in snapshot(self.store).items() if name.endswith(".md")]
                self.assertTrue(any(junk in data for data in kept))

    def test_a_hand_written_note_is_restored_as_it_was_read(self):
        put(self.store / "notes" / "constraint" / "No Friday Releases.md", "Nobody is on call.\n")
        before = self.node("no-friday-releases")
        self.write(note("no-friday-releases", type="constraint", body="junk"))
        self.ok("restore", "no-friday-releases", "--version", "1")
        after = self.node("no-friday-releases")
        self.assertEqual(*([node[key] for key in ("type", "title", "body")] for node in (after, before)))

    def test_a_hand_edit_that_no_command_has_seen_is_kept_too(self):
        self.write(note("a", title="First"))
        path = self.store / "notes" / "decision" / "a.md"
        put(path, read(path).replace("First", "By hand"))
        self.write(note("a", title="Third"))
        self.assertEqual(self.versions(), [(1, "First"), (2, "By hand")])

    def test_writing_over_an_unreadable_file_keeps_its_bytes(self):
        broken = b"---\nid: a\ntags: [x\n---\nYears of thought.\n"
        put(self.store / "notes" / "decision" / "a.md", broken)
        self.write(note("a"))
        self.assertIn(broken, snapshot(self.store / "history" / "a").values())

    def test_history_outlives_the_index_and_the_file(self):
        self.write(note("a", body="First."), note("a", body="Second."))
        (self.store / "index.db").unlink()
        (self.store / "notes" / "decision" / "a.md").unlink()
        self.assertIn("--version", self.refused("restore", "a")["error"])
        self.ok("restore", "a", "--version", "1")
        self.assertEqual(self.node("a")["body"], "First.")

    def test_an_unknown_note_or_version_changes_nothing(self):
        self.write(note("a"), note("a", body="Second."))
        before = snapshot(self.store / "notes"), snapshot(self.store / "history")
        self.assertIn("history a", self.refused("restore", "a", "--version", "2")["error"])
        self.refused("restore", "a", "--version", "0", code=2)
        for command in (["history"], ["restore"], ["archive"], ["forget", "--yes"]):
            for id in ("missing", "../notes"):
                self.assertIn(id, self.refused(*command, id)["error"])
        self.assertEqual((snapshot(self.store / "notes"), snapshot(self.store / "history")), before)


class Archive(Case):
    def test_archive_hides_a_note_and_restore_brings_back_the_same_file(self):
        self.write(note("a"))
        before = note_files(self)
        for _ in range(2):
            self.ok("archive", "a")
        self.assertEqual((list(note_files(self)), self.found("body")), (["archive/decision/a.md"], []))
        self.assertEqual(self.found("body", "--include-archived"), ["a"])
        self.ok("restore", "a")
        self.assertEqual((note_files(self), self.found("body")), (before, ["a"]))

    def test_a_restored_note_stays_through_the_next_compaction(self):
        self.write(dated("idle"), note("old"), note("new", supersedes="old"))
        self.ok("compact")
        self.assertEqual(self.found("body"), ["new"])
        for id in ("idle", "old"):
            self.ok("restore", id)
        self.ok("compact")
        self.assertEqual(sorted(self.found("body")), ["idle", "new", "old"])

    def test_writing_an_archived_note_makes_it_active(self):
        self.write(note("a"))
        self.ok("archive", "a")
        self.write(note("a"))
        self.assertEqual(list(note_files(self)), ["decision/a.md"])


class Forget(Case):
    def test_without_yes_nothing_is_erased(self):
        self.write(note("a"))
        self.assertIn("--yes", self.refused("forget", "a")["error"])
        self.refused("forget", "a", "--yes", "false", code=2)
        self.assertEqual(self.found("body"), ["a"])

    def test_no_byte_of_the_note_remains(self):
        skill = put(self.home / "skill" / "SKILL.md", "---\nname: recall\ndescription: x\n---\n")
        self.ok("init", "--skills", skill)
        self.write(note("zorblax", body="zorblax one"), note("zorblax", body="zorblax two"), note("other"))
        folder = self.store / "notes" / "decision"
        put(folder / "zorblax (conflicted copy).md", read(folder / "zorblax.md"))
        for command in (["get", "zorblax"], ["view"], ["compact"]):
            self.ok(*command)
        self.assertGreater(len(self.traces_of("zorblax")), 6)
        self.ok("forget", "zorblax", "--yes")
        self.assertEqual(self.traces_of("zorblax"), [])
        self.assertEqual(self.found("body"), ["other"])

    def test_erases_archived_unreadable_and_deleted_notes_too(self):
        self.write(*(note(id, body=f"zorblax {id} {take}") for id in "abc" for take in (1, 2)))
        self.ok("archive", "a")
        put(self.store / "notes" / "decision" / "b.md", "---\ntags: [zorblax\n---\n")
        (self.store / "notes" / "decision" / "c.md").unlink()
        for id in "abc":
            self.ok("forget", id, "--yes")
        self.assertEqual(self.traces_of("zorblax"), [])

    def test_other_notes_keep_their_edges_history_and_read_counts(self):
        self.write(note("a"), note("a-b"), note("a-b", edges=[{"rel": "depends-on", "dst": "a"}]))
        self.ok("get", "a-b")
        before = note_files(self)["decision/a-b.md"]
        self.ok("forget", "a", "--yes")
        self.assertEqual(note_files(self), {"decision/a-b.md": before})
        self.assertEqual(len(self.ok("history", "a-b")["versions"]), 1)
        self.assertEqual(self.ok("list")["notes"][0]["reads"], 1)

    @posix_only
    def test_a_linked_note_loses_its_link_and_the_file_that_stays_is_named(self):
        target = put(self.home / "vault" / "a.md", "zorblax\n")
        (self.store / "notes").mkdir(parents=True)
        (self.store / "notes" / "a.md").symlink_to(target)
        reply = self.ok("forget", "a", "--yes")
        self.assertEqual(snapshot(self.store / "notes"), {})
        self.assertEqual(read(target), "zorblax\n")
        self.assertIn(str(target), " ".join(reply["warnings"]))


class WhatForgetReaches(Case):
    def test_a_twin_that_was_merged_in_goes_too(self):
        self.write(*(note(id, title="Same", body="Marmalade.") for id in "ab"))
        self.ok("compact")
        self.assertIn("b.md", self.refused("forget", "a")["error"])
        self.ok("forget", "a", "--yes")
        self.assertEqual(self.traces_of("marmalade"), [])
