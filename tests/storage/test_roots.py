"""A further folder of notes needs only its kind and its row in `roots_of`. Every reader then takes it in."""

from support import Case, note, put, read, snapshot

WITH_SHELF = """
stores = agent_memory.roots_of
agent_memory.ROOT_KINDS["shelf"] = agent_memory.ROOT_KINDS["linked"]._replace(is_trusted=False, keeps_history=False)
shelf = agent_memory.Root("shelf", {base!r}, "notes")
def roots_of(workspace):
    agent_memory.grant(agent_memory.WRITE_NOTES, shelf.base)
    return [*stores(workspace), shelf]
agent_memory.roots_of = roots_of
"""


class AnotherRoot(Case):
    def setUp(self):
        super().setUp()
        self.shelf = self.scratch / "shelf"
        self.both = {"prelude": WITH_SHELF.format(base=str(self.shelf))}

    def shelve(self, id, body, frontmatter=""):
        text = f"---\nid: {id}\ncreated: 2020-01-01\n{frontmatter}---\n\n{body}\n"
        return put(self.shelf / "notes" / "decision" / f"{id}.md", text)

    def test_its_notes_are_found_and_links_cross(self):
        path = self.shelve("theirs", "Marmalade.", "edges: [{rel: depends-on, dst: mine}]\n")
        self.write(note("mine"), **self.both)
        nodes = self.ok("recall", "marmalade", **self.both)["nodes"]
        self.assertEqual([(node["id"], node["degree"]) for node in nodes], [("theirs", 1), ("mine", 1)])
        self.assertEqual(nodes[0]["file"], str(path))

    def test_one_id_at_one_path_in_both_roots_is_two_notes(self):
        self.write(note("db", body="Marmalade."))
        path = self.shelve("db", "Marmalade and walnuts.")
        self.assertEqual(self.found("marmalade", **self.both), ["db", "db"])
        self.assertEqual(self.node("db", **self.both)["body"], "Marmalade.")
        path.unlink()
        self.assertEqual((self.found("marmalade", **self.both), self.found("walnuts", **self.both)), (["db"], []))

    def test_a_root_that_is_no_longer_read_leaves_the_index(self):
        self.write(note("mine"))
        self.shelve("theirs", "Marmalade.", "edges: [{rel: depends-on, dst: mine}]\n")
        self.assertEqual(self.found("marmalade", **self.both), ["theirs"])
        self.assertEqual((self.found("marmalade"), self.ok("tree")["lines"][0]["degree"]), ([], 0))

    def test_upkeep_leaves_it_alone_and_its_claims_archive_nothing(self):
        self.write(note("mine"))
        self.shelve("theirs", "Idle for years.", "supersedes: mine\n")
        before = snapshot(self.shelf)
        reply = self.ok("compact", **self.both)
        self.assertEqual((reply["superseded"], reply["decayed"], snapshot(self.shelf)), ([], [], before))

    def test_a_write_edits_it_in_place_and_the_store_keeps_no_version(self):
        self.write(note("mine"))
        path = self.shelve("theirs", "First.")
        self.write({"id": "theirs", "body": "Second."}, **self.both)
        put(path, read(path).replace("Second.", "Third."))
        self.assertEqual(self.node("theirs", **self.both)["body"], "Third.")
        self.assertEqual(self.ok("history", "theirs", **self.both)["versions"], [])
