"""Who may replace a note, and how the replaced note remembers it."""

from support import Case, note, put, read
from support.generators import note_files
from support.mcp import Server

WRITE = ("write", "--from-json", "-")
CLAIMS = {"field": {"supersedes": "old"}, "edge": {"edges": [{"rel": "supersedes", "dst": "old"}]}}


class Ownership(Case):
    def setUp(self):
        super().setUp()
        self.web = self.repo("web")

    def refusal(self, record, cwd):
        """The error for a record that must leave every note as it was."""
        before = note_files(self)
        reply = self.refused(*WRITE, stdin=record, cwd=cwd)
        self.assertEqual(([entry["id"] for entry in reply["failed"]], note_files(self)), ([record["id"]], before))
        return reply["error"]

    def test_another_repositorys_note_is_refused(self):
        self.write(note("old"), cwd=self.repo("api"))
        for name, claim in CLAIMS.items():
            with self.subTest(name):
                self.assertRegex(self.refusal(note("new", **claim), self.web), r"\bold\b.*\bapi\b")

    def test_a_repository_of_the_same_name_is_another(self):
        self.write(note("old"), cwd=self.repo("elsewhere/web"))
        self.refusal(note("new", supersedes="old"), self.web)

    def test_calling_the_new_note_global_does_not_get_around_it(self):
        self.write(note("old"), cwd=self.repo("api"))
        self.refusal(note("new", scope="global", supersedes="old"), self.web)

    def test_adding_the_claim_in_an_update_does_not_get_around_it(self):
        self.write(note("old"), cwd=self.repo("api"))
        self.write(note("new"), cwd=self.web)
        self.refusal({"id": "new", "supersedes": "old"}, self.web)

    def test_a_repositorys_note_cannot_supersede_a_global_one(self):
        self.write(note("old", type="constraint", scope="global"))
        for name, claim in CLAIMS.items():
            with self.subTest(name):
                self.assertIn("global", self.refusal(note("new", **claim), self.web))

    def test_it_is_refused_over_mcp(self):
        self.write(note("old", type="constraint", scope="global"))
        Server(self, cwd=self.web).error("write_notes", nodes=[note("new", supersedes="old")])
        self.assertEqual(list(note_files(self)), ["constraint/old.md"])

    def test_the_rest_of_the_batch_is_saved(self):
        self.write(note("old", scope="global"))
        self.refused(*WRITE, stdin=[note("new", supersedes="old"), note("other")], cwd=self.web)
        self.assertCountEqual(note_files(self), ["decision/old.md", "decision/other.md"])

    def test_a_global_note_supersedes_a_global_one_from_anywhere(self):
        self.write(note("old", scope="global"))
        reply = self.write(note("new", scope="global", supersedes="old"), cwd=self.web)
        self.assertEqual(reply["superseded"], [{"id": "old", "by": "new"}])

    def test_a_second_clone_supersedes_its_repositorys_note(self):
        self.write(note("old"), cwd=self.web)
        self.web.git("clone", "-q", ".", self.scratch / "clone")
        reply = self.write(note("new", supersedes="old"), cwd=self.scratch / "clone")
        self.assertEqual(reply["superseded"], [{"id": "old", "by": "new"}])

    def test_a_claim_made_in_advance_does_not_reach_another_repositorys_new_note(self):
        self.write(note("new", supersedes="old"), cwd=self.web)
        self.write(note("old"), cwd=self.repo("api"))
        self.assertEqual(self.node("old")["archived"], 0)

    def test_compact_does_not_act_on_such_a_claim_typed_by_hand(self):
        self.write(note("theirs"), note("everyones", scope="global"), cwd=self.repo("api"))
        self.write(note("ours"), cwd=self.web)
        for id in ("theirs", "everyones", "ours"):
            put(self.store / "notes" / f"after-{id}.md", f"---\nrepos: [web]\nsupersedes: {id}\n---\nAfter {id}.\n")
        self.assertEqual(self.ok("compact", cwd=self.web)["superseded"], [{"id": "ours", "by": "after-ours"}])


class Remembering(Case):
    def supersede(self, claim="field"):
        self.write(note("old", body="Marmalade."), note("new", **CLAIMS[claim]))

    def test_the_archived_file_names_what_replaced_it(self):
        self.supersede()
        self.assertIn("\nsuperseded_by: new\n", read(self.store / "notes" / "archive" / "decision" / "old.md"))

    def test_it_points_there_after_the_edge_is_dropped(self):
        self.supersede("edge")
        self.write({"id": "new", "edges": []})
        self.assertEqual(self.refused("get", "old")["successor"], "new")
        self.assertEqual([node["id"] for node in self.ok("recall", "marmalade")["nodes"]], ["new"])

    def test_it_points_there_after_the_claim_goes_to_another_note_and_the_index_is_lost(self):
        self.supersede()
        self.write(note("other"), {"id": "new", "supersedes": "other"})
        (self.store / "index.db").unlink()
        self.assertEqual([self.node(id)["successor"] for id in ("old", "other")], ["new", "new"])

    def test_a_chain_is_followed_past_a_dropped_claim(self):
        self.supersede("edge")
        self.write({"id": "new", "edges": []}, note("newest", supersedes="new"))
        self.assertEqual(self.node("old")["successor"], "newest")

    def test_a_restored_note_no_longer_says_that_it_was_replaced(self):
        self.supersede()
        self.ok("restore", "old")
        self.assertNotIn("superseded_by", read(self.store / "notes" / "decision" / "old.md"))

    def test_a_forgotten_id_can_be_used_again(self):
        for claim in CLAIMS:
            with self.subTest(claim):
                self.open_sandbox()
                self.supersede(claim)
                self.ok("forget", "old", "--yes")
                self.assertEqual(self.write(note("old", body="Walnut."))["superseded"], [])
                self.ok("compact")
                self.assertEqual(self.found("walnut"), ["old"])

    def test_null_clears_the_claim_and_the_old_note_stays_archived(self):
        self.supersede()
        self.write({"id": "new", "supersedes": None})
        self.assertIsNone(self.node("new")["supersedes"])
        self.assertEqual(self.refused("get", "old")["successor"], "new")

    def test_null_for_any_other_field_means_not_given(self):
        given = {"tags": ["ops"], "aliases": ["other name"], "importance": 9, "confidence": "inferred", "key": "K"}
        given.update(edges=[{"rel": "depends-on", "dst": "b"}], repos=["api"], title="Kept", body="Kept too.")
        self.write(note("a", **given))
        self.write({"id": "a", **dict.fromkeys(given)})
        node = self.node("a")
        self.assertEqual({name: node[name] for name in given}, given)
