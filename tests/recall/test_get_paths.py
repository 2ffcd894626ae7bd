"""The text of `get` names the file of each note that was asked for, so that a person can open it."""

from support import Case, note, put


class Paths(Case):
    def test_each_note_that_was_asked_for(self):
        self.write(note("a"), note("b", type="fact"))
        text = self.text("get", "a", "b")
        self.assertIn(str(self.store / "notes" / "decision" / "a.md"), text)
        self.assertIn(str(self.store / "notes" / "fact" / "b.md"), text)

    def test_a_file_with_a_name_of_its_own(self):
        path = put(self.store / "notes" / "work" / "Team Café notes.md", "Text.\n")
        self.assertIn(str(path), self.text("get", "team-cafe-notes"))

    def test_an_archived_note(self):
        self.write(note("a"))
        self.ok("archive", "a")
        path = self.store / "notes" / "archive" / "decision" / "a.md"
        self.assertIn(str(path), self.text("get", "a", "--include-archived"))

    def test_a_note_of_an_engagement(self):
        acme = {"AGENT_MEMORY_ENGAGEMENT": "acme"}
        self.write(note("a"), env=acme)
        path = self.store / "engagements" / "acme" / "notes" / "decision" / "a.md"
        self.assertIn(str(path), self.text("get", "a", env=acme))

    def test_the_json_still_gives_the_path_within_the_store(self):
        self.write(note("a"))
        self.assertEqual(self.node("a")["path"], "notes/decision/a.md")
