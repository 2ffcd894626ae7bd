"""A host may start the server anywhere and add arguments of its own. `folder` says which project a call is about."""

from support import Case, note, put, warnings_in
from support.mcp import Server


class StartedAtHome(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"a.py": "x = 1\n"})
        self.server = Server(self, cwd=self.home)

    def test_folder_gives_a_note_its_repository_and_anchors(self):
        reply = self.server.call("write_notes", nodes=[note("a", body="See a.py:1")], folder=str(self.api.path))
        node = self.node("a", cwd=self.api)
        self.assertEqual((reply["warnings"], node["repos"], node["anchors"][0]["status"]), ([], ["api"], "unchanged"))

    def test_folder_chooses_the_engagement_for_that_call_alone(self):
        put(self.api.path / ".agent-memory-engagement", "acme\n")
        self.server.call("store_memory", key="client", content="Marmalade", folder=str(self.api.path))
        self.assertEqual(self.server.search("marmalade"), [])
        self.assertEqual(self.server.search("marmalade", folder=str(self.api.path)), ["client"])

    def test_without_it_the_reply_says_that_no_repository_was_seen(self):
        self.assertIn("no repository was seen", self.server.call("write_notes", nodes=[note("a")])["warnings"][0])
        self.assertEqual(Server(self, cwd=self.api).call("write_notes", nodes=[note("a")])["warnings"], [])

    def test_a_folder_that_is_relative_or_missing_is_refused_and_nothing_is_saved(self):
        for folder in (".", str(self.scratch / "gone")):
            self.assertIn("full path", self.server.error("write_notes", nodes=[note("a")], folder=folder))
        self.assertEqual(self.found("body"), [])

    def test_an_argument_that_a_host_adds_is_passed_over_and_any_other_is_named(self):
        self.assertEqual(
            warnings_in(self.server.call("store_memory", key="a", content="A", wait_for_previous=True)), []
        )
        (warning,) = warnings_in(self.server.call("store_memory", key="b", content="B", tag=["x"]))
        self.assertRegex(warning, r'"tag" was ignored.*tags')
