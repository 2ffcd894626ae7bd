"""`forget` erases every copy of one note's text and no other text, or else changes nothing."""

import shutil

from support import Case, note, obey_file_modes, posix_only, put, read, snapshot
from support.generators import dated, note_files
from support.mcp import Server

SAME = {"type": "fact", "title": "Same", "body": "Marmalade."}


class Forgetting(Case):
    def texts(self):
        return snapshot(self.store / "notes"), snapshot(self.store / "history")


class OneIdForSeveralFiles(Forgetting):
    def setUp(self):
        super().setUp()
        self.api = put(self.store / "notes" / "api" / "setup.md", "# Setup\n\nMarmalade.\n")
        self.web = put(self.store / "notes" / "web" / "setup.md", "# Setup\n\nWalnut.\n")

    def assert_names_both(self, error):
        for name in ("api/setup.md", "web/setup.md"):
            self.assertIn(name, error.replace("\\", "/"))

    def test_the_id_is_refused_and_the_files_are_named(self):
        before = self.texts()
        self.assert_names_both(self.refused("forget", "setup", "--yes")["error"])
        self.assertEqual(self.texts(), before)

    def test_it_is_refused_when_their_titles_differ_too(self):
        put(self.web, "# Web\n\nWalnut.\n")
        self.assert_names_both(self.refused("forget", "setup", "--yes")["error"])

    def test_it_is_refused_over_mcp(self):
        self.assert_names_both(Server(self).error("forget_memory", key="setup"))

    def test_a_folder_named_for_conflicts_does_not_make_a_file_a_conflict_copy(self):
        self.web.parent.rename(self.store / "notes" / "merge-conflicts")
        self.assertIn("merge-conflicts", self.refused("forget", "setup", "--yes")["error"])

    def test_a_path_from_the_store_erases_that_file_alone(self):
        self.ok("forget", "notes/web/setup.md", "--yes")
        self.assertEqual((self.traces_of("walnut"), list(note_files(self))), ([], ["api/setup.md"]))

    def test_a_full_path_erases_that_file_alone(self):
        self.ok("tree")
        self.ok("forget", self.api, "--yes")
        self.assertEqual((self.traces_of("marmalade"), self.found("walnut")), ([], ["setup"]))

    def test_a_path_needs_yes_too(self):
        self.assertIn("--yes", self.refused("forget", "notes/web/setup.md")["error"])
        self.assertTrue(self.web.exists())

    def test_a_path_that_is_no_note_of_the_store_is_refused(self):
        outside = put(self.cwd / "setup.md", "Mine.")
        settings = put(self.store / "config.json", "{}")
        for path in (outside, "notes/../../../../outside/setup.md", "config.json", "notes/web"):
            self.refused("forget", path, "--yes")
        self.assertTrue(all(path.exists() for path in (outside, settings, self.api, self.web)))

    def test_a_true_twin_and_a_conflict_copy_go_with_the_note(self):
        put(self.web, read(self.api))
        put(self.api.with_name("setup (conflicted copy).md"), "# Setup\n\nMarmalade, edited elsewhere.\n")
        self.ok("forget", "setup", "--yes")
        self.assertEqual(self.traces_of("marmalade"), [])


class Merges(Forgetting):
    def setUp(self):
        """c was merged into b, and later b into a. Both b and c once said something else."""
        super().setUp()
        self.write(dated("b", "2021-01-01", body="Walnut."), dated("c", "2022-01-01", body="Quince."))
        self.write(note("b", **SAME), note("c", **SAME))
        self.assertEqual(self.ok("compact")["merged"], [{"id": "c", "into": "b"}])
        self.write(dated("a", "2020-01-01", **SAME))
        self.assertEqual(self.ok("compact")["merged"], [{"id": "b", "into": "a"}])

    def test_the_text_goes_along_the_whole_chain(self):
        self.ok("forget", "a", "--yes")
        self.assertEqual(self.traces_of("marmalade"), [])

    def test_without_yes_every_file_of_the_chain_is_named(self):
        error = self.refused("forget", "a")["error"]
        self.assertEqual([name for name in ("a.md", "b.md", "c.md") if name not in error], [])

    def test_what_the_twins_said_before_can_still_be_restored(self):
        self.ok("forget", "a", "--yes")
        for id, body in (("b", "Walnut."), ("c", "Quince.")):
            self.ok("restore", id, "--version", "1")
            self.assertEqual(self.node(id)["body"], body)

    def test_a_twin_that_was_given_other_text_by_hand_stays(self):
        twin = self.store / "notes" / "archive" / "fact" / "b.md"
        put(twin, read(twin).replace("Marmalade.", "Damson."))
        self.ok("forget", "a", "--yes")
        self.assertEqual((self.traces_of("marmalade"), list(note_files(self))), ([], ["archive/fact/b.md"]))


@posix_only
class AllOrNothing(Forgetting):
    def setUp(self):
        super().setUp()
        self.write(note("a", body="First."), note("a", **SAME), note("b", **SAME))
        self.ok("compact")

    def assert_nothing_changes_with_read_only(self, folder):
        before = self.texts()
        (self.store / folder).chmod(0o500)
        self.refused("forget", "a", "--yes", preexec_fn=obey_file_modes)
        self.assertEqual(self.texts(), before)

    def test_the_notes_folder_is_read_only(self):
        self.assert_nothing_changes_with_read_only("notes/fact")

    def test_a_merged_twins_folder_is_read_only(self):
        self.assert_nothing_changes_with_read_only("notes/archive/fact")

    def test_a_conflict_copys_folder_is_read_only(self):
        put(self.store / "notes" / "old" / "a (conflicted copy).md", read(self.store / "notes" / "fact" / "a.md"))
        self.assert_nothing_changes_with_read_only("notes/old")

    def test_the_history_folder_is_read_only(self):
        self.assert_nothing_changes_with_read_only("history/a")


class CopiesBySyncTools(Case):
    NAMES = ("{}-LAPTOP{}", "{} (conflicted copy 2026-01-31){}", "{}.sync-conflict-20260131-ABC{}", "{} 2{}")

    def setUp(self):
        super().setUp()
        self.write(note("a", title="Marmalade"), note("b"))

    def copies_of(self, name):
        path = self.store / name
        return [shutil.copy(path, self.store / shape.format(path.stem, path.suffix)) for shape in self.NAMES]

    def test_forget_removes_copies_of_the_index(self):
        self.copies_of("index.db")
        self.ok("forget", "a", "--yes")
        self.assertEqual((self.traces_of("marmalade"), self.found("body")), ([], ["b"]))

    def test_forget_removes_copies_of_the_page_and_of_the_routing_file(self):
        self.ok("view")
        self.ok("index")
        self.copies_of("view.html")
        self.copies_of("ROUTING.md")
        self.ok("forget", "a", "--yes")
        self.assertEqual(self.traces_of("marmalade"), [])

    def test_doctor_fix_removes_copies_of_the_index(self):
        copies = self.copies_of("index.db")
        self.ok("doctor", "--fix")
        self.assertEqual([path.name for path in copies if path.exists()], [])

    def test_other_files_in_the_store_stay(self):
        theirs = [put(self.store / name, "Mine.") for name in ("contacts.db", "index.md", "notes/index-cards.db")]
        self.ok("forget", "a", "--yes")
        self.ok("doctor", "--fix")
        self.assertEqual([read(path) for path in theirs], ["Mine."] * 3)


class OnlyThatText(Case):
    def type_note(self, name, text):
        return put(self.store / "notes" / name, text)

    def test_files_that_are_only_named_like_the_index_stay(self):
        self.write(note("a"))
        mine = [put(self.store / name, "Mine.") for name in ("index.dbml", "photo-index.db", "index.db-howto.md")]
        self.ok("forget", "a", "--yes")
        self.ok("doctor", "--fix")
        self.assertEqual([path for path in mine if not path.exists()], [])

    def test_a_page_about_conflicts_is_no_conflict_copy(self):
        self.type_note("Git.md", "Marmalade.")
        other = self.type_note("Git (resolving conflicts).md", "Walnut.")
        self.ok("forget", "git", "--yes")
        self.assertEqual((self.traces_of("marmalade"), other.exists()), ([], True))

    def test_other_sync_tools_copies_go_too(self):
        self.type_note("plan.md", "Marmalade.")
        for mark in ("conflicted", "SFConflict laptop 2026-01-01-12-00-00", "# Edit conflict 2026-01-01 abc #"):
            self.type_note(f"plan ({mark}).md", f"Marmalade, {mark}.")
        self.ok("tree")
        put(self.store / "index_conflict-20260101-1200.db", (self.store / "index.db").read_bytes())
        self.ok("forget", "plan", "--yes")
        self.assertEqual(self.traces_of("marmalade"), [])

    def test_notes_that_two_machines_made_under_one_id_are_two(self):
        for type, day in (("decision", "2026-01-01"), ("fact", "2026-02-02")):
            self.type_note(f"{type}/setup.md", f"---\nid: setup\ncreated: {day}\n---\nA {type} of its own.")
        self.ok("forget", "notes/decision/setup.md", "--yes")
        self.assertEqual(self.node("setup")["body"], "A fact of its own.")

    def test_history_that_differs_only_in_an_address_stays(self):
        self.type_note("a.md", "# Deploy\n\nUse 10.0.1.5")
        self.type_note("b.md", "# Deploy\n\nUse 10.0.7.9")
        self.write({"id": "b", "body": "Rewritten."})
        self.ok("forget", "a", "--yes")
        self.assertEqual((len(self.traces_of("10.0.7.9")), self.traces_of("10.0.1.5")), (1, []))

    def test_two_pages_of_one_name_are_still_two_when_both_are_archived(self):
        self.type_note("api/setup.md", "Marmalade.")
        self.type_note("web/setup.md", "Walnut.")
        for _ in range(2):
            self.ok("archive", "setup")
        self.assertIn("different notes", self.refused("forget", "setup", "--yes")["error"])

    def test_an_editors_backup_is_named(self):
        self.write(note("a"))
        backup = self.type_note("decision/a.md.orig", "Body of a.")
        self.assertIn(str(backup), self.ok("forget", "a", "--yes")["warnings"][0])

    @posix_only
    def test_nothing_goes_behind_a_linked_history_or_a_link_inside_a_vault(self):
        self.write(note("a"))
        vault = put(self.home / "vault" / "page.md", "Walnut.").parent
        (vault / "p.md").symlink_to(put(self.home / "p.md", "Marmalade."))
        (self.store / "notes" / "vault").symlink_to(vault)
        (self.store / "history").mkdir()
        (self.store / "history" / "a").symlink_to(vault)
        self.refused("forget", "p", "--yes")
        self.ok("forget", "a", "--yes")
        self.assertEqual(sorted(path.name for path in vault.iterdir()), ["p.md", "page.md"])
