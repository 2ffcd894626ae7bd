"""A folder that is linked into the store is someone's own: only a write to one of its notes changes it."""

import os

from support import Case, note, posix_only, put, read, snapshot
from support.generators import dated, note_files
from support.mcp import Server

TOKEN = "ghp_" + "k3J9x" * 7 + "Q"
ACME = {"AGENT_MEMORY_ENGAGEMENT": "acme"}


@posix_only
class Vault(Case):
    def setUp(self):
        super().setUp()
        self.vault = self.scratch / "vault"
        self.kiln = put(self.vault / "kiln.md", "# Kiln\n\nFire the walnut glaze slowly.\n")
        (self.store / "notes").mkdir(parents=True)
        (self.store / "notes" / "vault").symlink_to(self.vault)

    def page(self, name, fields, body="Same."):
        put(self.vault / name, f"---\n{fields}\n---\n\n{body}\n")

    def untouched_by(self, run, *arguments, **options):
        """What `run` returns. It must leave the vault as it was."""
        before = snapshot(self.vault)
        try:
            return run(*arguments, **options)
        finally:
            self.assertEqual(snapshot(self.vault), before)


class Refusals(Vault):
    def test_archive_is_refused_and_names_the_file(self):
        self.assertIn("vault/kiln.md", self.untouched_by(self.refused, "archive", "kiln")["error"])
        self.assertEqual(self.found("walnut"), ["kiln"])

    def test_forget_is_refused_and_names_the_file(self):
        self.assertIn("vault/kiln.md", self.untouched_by(self.refused, "forget", "kiln", "--yes")["error"])

    def test_forget_by_path_is_refused_too(self):
        reply = self.untouched_by(self.refused, "forget", "notes/vault/kiln.md", "--yes")
        self.assertIn("vault/kiln.md", reply["error"])

    def test_forget_over_mcp_is_refused_too(self):
        self.assertIn("vault/kiln.md", self.untouched_by(Server(self).error, "forget_memory", key="kiln"))

    def test_a_refused_forget_leaves_the_history(self):
        self.write({"id": "kiln", "body": "Fire it fast."})
        self.refused("forget", "kiln", "--yes")
        self.assertEqual(len(self.ok("history", "kiln")["versions"]), 1)

    def test_a_page_deep_in_the_vault_is_protected_too(self):
        put(self.vault / "studio" / "2026" / "wheel.md", "Centre the clay.\n")
        self.assertIn("studio/2026/wheel.md", self.untouched_by(self.refused, "archive", "wheel")["error"])

    def test_superseding_a_page_saves_the_new_note_and_names_the_file(self):
        reply = self.untouched_by(self.write, note("new", supersedes="kiln"))
        self.assertIn("vault/kiln.md", " ".join(reply["warnings"]))
        self.assertEqual(self.node("new")["body"], "Body of new.")


class Upkeep(Vault):
    def test_an_idle_page_does_not_decay(self):
        self.page("idle.md", "type: decision\ncreated: 2020-01-01")
        self.assertEqual(self.untouched_by(self.ok, "compact")["decayed"], [])

    def test_two_pages_with_one_text_are_not_merged(self):
        self.page("a.md", "title: Same\ncreated: 2020-01-01")
        self.page("b.md", "title: Same\ncreated: 2021-01-01")
        self.assertEqual(self.untouched_by(self.ok, "compact")["merged"], [])

    def test_a_page_is_not_merged_into_an_older_note(self):
        self.write(dated("mine", type="fact", title="Same", body="Same."))
        self.page("theirs.md", "title: Same\ncreated: 2021-01-01")
        self.assertEqual(self.untouched_by(self.ok, "compact")["merged"], [])

    def test_a_page_does_not_take_over_a_newer_notes_tags(self):
        self.write(note("mine", type="fact", title="Same", body="Same.", tags=["ops"]))
        self.page("theirs.md", "title: Same\ncreated: 2020-01-01")
        self.assertEqual(self.untouched_by(self.ok, "compact")["merged"], [])

    def test_a_pages_link_to_a_merged_note_is_not_rewritten(self):
        self.write(*(note(id, title="Same", body="Same.") for id in "ab"))
        self.page("user.md", "edges: [{rel: depends-on, dst: b}]")
        self.assertEqual(self.untouched_by(self.ok, "compact")["merged"], [{"id": "b", "into": "a"}])

    def test_a_claim_typed_by_hand_does_not_move_a_page(self):
        put(self.store / "notes" / "new.md", "---\nsupersedes: kiln\n---\nNewer.\n")
        self.assertEqual(self.untouched_by(self.ok, "compact")["superseded"], [])

    def test_restoring_a_note_does_not_edit_the_page_that_claims_it(self):
        self.write(note("old"))
        self.ok("archive", "old")
        self.page("new.md", "supersedes: old")
        self.untouched_by(self.ok, "restore", "old")
        self.assertEqual(self.node("old")["archived"], 0)

    def test_doctor_fix_scrubs_the_store_and_not_the_vault(self):
        self.page("ci.md", "title: CI", f"Push with {TOKEN} to 10.20.30.40.")
        put(self.vault / "broken.md", f"---\ntags: [{TOKEN}\n---\n")
        put(self.store / "notes" / "mine.md", f"Push with {TOKEN}.")
        self.untouched_by(self.cli, "doctor", "--fix")
        self.assertEqual(self.traces_of(TOKEN), [])

    def test_doctor_fix_renames_no_page(self):
        put(self.vault / "keys" / f"{TOKEN}.md", "Rotated.")
        self.untouched_by(self.cli, "doctor", "--fix")


class ExplicitWrites(Vault):
    def test_a_write_edits_the_page_in_place(self):
        self.write({"id": "kiln", "body": "Fire it fast."})
        self.assertIn("Fire it fast.", read(self.kiln))

    def test_it_stays_in_place_when_its_type_changes(self):
        self.write({"id": "kiln", "type": "constraint"})
        self.assertEqual((list(snapshot(self.vault)), list(note_files(self))), (["kiln.md"], ["vault"]))
        self.assertEqual(self.node("kiln")["type"], "constraint")


class OneIdInBoth(Vault):
    def setUp(self):
        super().setUp()
        put(self.store / "notes" / "workshop" / "kiln.md", "# Our kiln\n\nOrder marmalade bricks.\n")

    def test_both_are_found(self):
        for word, title in (("walnut", "Kiln"), ("marmalade", "Our kiln")):
            self.assertEqual([hit["title"] for hit in self.ok("search", word)["hits"]], [title])

    def test_get_gives_the_stores(self):
        self.assertEqual(self.node("kiln")["title"], "Our kiln")

    def test_a_warning_names_the_pair(self):
        (warning,) = self.ok("get", "kiln")["warnings"]
        self.assertIn("vault/kiln.md", warning)
        self.assertIn("workshop/kiln.md", warning)

    def test_a_write_goes_to_the_stores(self):
        self.untouched_by(self.write, {"id": "kiln", "body": "Order plain bricks."})
        self.assertEqual(self.node("kiln")["body"], "Order plain bricks.")

    def test_forgetting_the_stores_leaves_the_page(self):
        self.untouched_by(self.ok, "forget", "notes/workshop/kiln.md", "--yes")
        self.assertEqual((self.traces_of("marmalade"), self.node("kiln")["title"]), ([], "Kiln"))


@posix_only
class Purge(Case):
    def setUp(self):
        super().setUp()
        self.acme = self.store / "engagements" / "acme"
        self.project = self.scratch / "project"
        put(self.project / "src" / "main.py", "print()\n")
        put(self.project / "notes" / "plan.md", "The plan.\n")

    def link(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(self.project)

    def assert_only_the_link_goes(self):
        before = snapshot(self.project)
        reply = self.ok("engagement", "purge", "acme", "--yes")
        self.assertEqual(snapshot(self.project), before)
        self.assertFalse(os.path.lexists(self.acme))
        self.assertEqual(reply["remains"], [str(self.project)])

    def test_an_engagement_that_is_a_link(self):
        self.link(self.acme)
        self.assert_only_the_link_goes()

    def test_an_engagement_whose_notes_are_a_link(self):
        self.link(self.acme / "notes")
        self.assert_only_the_link_goes()

    def test_an_engagement_with_a_link_among_its_notes(self):
        self.write(note("a"), env=ACME)
        self.link(self.acme / "notes" / "vault")
        self.assert_only_the_link_goes()

    def test_the_text_says_what_remains(self):
        self.link(self.acme / "notes")
        self.assertIn(str(self.project), self.text("engagement", "purge", "acme", "--yes"))

    def test_without_links_nothing_remains(self):
        self.write(note("a"), env=ACME)
        self.assertEqual(self.ok("engagement", "purge", "acme", "--yes")["remains"], [])
