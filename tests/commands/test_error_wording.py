"""An error repeats the user's own words unchanged, and calls a field what the caller called it."""

from support import Case, note
from support.mcp import Server

WRITE = ("write", "--from-json", "-")


class Wording(Case):
    def test_an_id_that_holds_the_name_of_a_field(self):
        self.write(note("nobody", key="Nobody", repos=["api"]))
        error = self.refused(*WRITE, "--repo", "web", stdin=note("nobody", key="Nobody"))["error"]
        self.assertIn("nobody belongs to api", error)

    def test_a_refused_value_that_holds_the_name_of_a_field(self):
        for value in ("nobody knows", "a body of work"):
            with self.subTest(value):
                self.assertIn(value, self.refused(*WRITE, stdin=note("a", key="A", type=value))["error"])

    def test_the_memory_tools_still_call_the_body_content(self):
        error = Server(self).error("store_memory", key="nobody", content="a\0b")
        self.assertIn("content", error)
        self.assertNotRegex(error, r"\bbody\b|nocontent")
