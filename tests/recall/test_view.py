"""`view` writes one file that needs nothing else. What the page does is tested in peers/test_browser.py."""

import json
import stat
from html.parser import HTMLParser

from support import Case, note, posix_only, put, read, snapshot


class Page(HTMLParser):
    """A page's tags with their attributes, and the notes in its data block."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.data = [], ""
        self.feed(read(path))
        self.notes = {entry["id"]: entry for entry in json.loads(self.data)}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.tags and self.tags[-1][1].get("type") == "application/json":
            self.data += data


class View(Case):
    def page(self, **options):
        return Page(self.ok("view", **options)["path"])

    def test_it_goes_into_the_store_and_is_no_note(self):
        self.assertIn(str(self.store / "view.html"), self.text("view"))
        self.assertEqual((self.page().notes, snapshot(self.cwd)), ({}, {}))

    def test_out_names_the_only_file_written(self):
        self.assertEqual(self.ok("view", "--out", "my page.html")["path"], str(self.cwd / "my page.html"))
        self.assertEqual((list(snapshot(self.cwd)), snapshot(self.home)), (["my page.html"], {}))
        self.assertIn(str(self.home), self.refused("view", "--out", self.home)["error"])

    def test_it_refers_to_no_other_file_and_forbids_loading_any(self):
        tags = self.page().tags
        self.assertEqual([tag for tag, attributes in tags if attributes.keys() & {"src", "href", "action"}], [])
        (policy,) = [each["content"] for _, each in tags if each.get("http-equiv") == "Content-Security-Policy"]
        self.assertIn("default-src 'none'", policy)
        self.assertNotRegex(read(self.store / "view.html"), r"@import|url\(")

    def test_markup_in_a_note_adds_no_tag_and_arrives_whole(self):
        empty, text = self.page().tags, "</script><!--<script><img src=x> {notes} &amp; \\u003c Đà 🎉"
        self.write(note("sly", title=text, body=text))
        page = self.page()
        self.assertEqual((page.tags, page.notes["sly"]["title"], page.notes["sly"]["body"]), (empty, text, text))

    def test_it_holds_every_repository_and_marks_what_is_stale(self):
        api = self.repo(files={"a.py": "one\n"})
        self.write(note("cited", body="See a.py:1."), note("theirs", repos=["web"]), cwd=api)
        put(api.path / "a.py", "two\n")
        notes = self.page(cwd=api).notes
        self.assertIn("a.py", notes["cited"]["stale"])
        self.assertIsNone(notes["theirs"]["stale"])

    def test_a_secret_typed_by_hand_stays_out_and_viewing_is_not_reading(self):
        secret = "ghp_" + "k3J9x" * 7 + "Q"
        put(self.store / "notes" / "typed.md", f"# Typed\n\nUse {secret}\n")
        self.assertIn("<redacted:", self.page().notes["typed"]["body"])
        self.assertEqual(
            (self.traces_of(secret), self.ok("summary")["mostRead"]), ([".agents/memory/notes/typed.md"], [])
        )

    def test_forgetting_a_note_takes_it_out_of_the_page_in_the_store(self):
        self.write(note("private", body="Zorblax."))
        self.ok("view")
        self.ok("forget", "private", "--yes")
        self.assertEqual(self.traces_of("zorblax"), [])

    @posix_only
    def test_the_page_is_private_like_the_notes(self):
        self.ok("view")
        self.assertEqual(stat.S_IMODE((self.store / "view.html").stat().st_mode), 0o600)
