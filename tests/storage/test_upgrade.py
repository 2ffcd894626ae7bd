"""An older release's index may hold the only copy of text that an editor overwrote."""

import contextlib
import json
import sqlite3

from support import Case, note, put

# Of the index that release 1.0.0 writes: its mark, and the two tables that hold the text.
OLD_LAYOUT = """
PRAGMA user_version = 2072574029;
CREATE TABLE note(number INTEGER PRIMARY KEY, id TEXT UNIQUE, degree INT, type TEXT, type_order INT, archived INT,
    scope TEXT, owners TEXT, importance INT, updated TEXT, seen TEXT, size INT, captured_sha TEXT, title TEXT);
CREATE TABLE document(number INTEGER PRIMARY KEY, fields TEXT);
"""
PATH = "notes/decision/queue.md"


class FromTheFirstRelease(Case):
    def indexed(self, body):
        """Leave an index that last saw the note `queue` with this body."""
        fields = {
            "id": "queue",
            "title": "Use a queue",
            "body": body,
            "type": "decision",
            "tags": ["ops"],
            "path": PATH,
        }
        self.store.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self.store / "index.db")) as db, db:
            db.executescript(OLD_LAYOUT)
            db.execute("INSERT INTO note(number, id, type, archived) VALUES (1, 'queue', 'decision', 0)")
            db.execute("INSERT INTO document VALUES (1, ?)", [json.dumps(fields)])

    def typed(self, body):
        put(self.store / PATH, f"---\nid: queue\ntype: decision\ntitle: Use a queue\ntags: [ops]\n---\n\n{body}\n")

    def version_count(self):
        return len(self.ok("history", "queue")["versions"])

    def test_text_that_was_edited_by_hand_can_be_restored(self):
        self.indexed("Marmalade.")
        self.typed("Walnut.")
        self.assertEqual(self.node("queue")["body"], "Walnut.")
        self.ok("restore", "queue", "--version", "1")
        node = self.node("queue")
        expected = ["decision", "Use a queue", "Marmalade.", ["ops"]]
        self.assertEqual([node[name] for name in ("type", "title", "body", "tags")], expected)

    def test_it_is_kept_once_whichever_command_comes_first(self):
        for command in ("search queue", "remember Tabs", "index", "compact", "doctor --fix", "setup"):
            with self.subTest(command):
                self.open_sandbox()
                self.indexed("Marmalade.")
                self.typed("Walnut.")
                self.ok(*command.split())
                self.assertEqual(self.version_count(), 1)
                self.assertEqual(len(self.traces_of("marmalade", self.store / "history")), 1)

    def test_a_write_to_that_note_keeps_both_earlier_texts(self):
        self.indexed("Marmalade.")
        self.typed("Walnut.")
        self.write(note("queue"))
        kept = [len(self.traces_of(word, self.store / "history")) for word in ("marmalade", "walnut")]
        self.assertEqual(kept, [1, 1])

    def test_it_is_kept_when_the_edit_broke_the_file(self):
        self.indexed("Marmalade.")
        put(self.store / PATH, "---\ntags: [ops\n---\n")
        self.ok("restore", "queue", "--version", "1")
        self.assertEqual(self.node("queue")["body"], "Marmalade.")

    def test_a_note_that_was_not_edited_gets_no_version(self):
        self.indexed("Marmalade.")
        self.typed("Marmalade.")
        self.assertEqual(self.version_count(), 0)

    def test_an_address_that_the_old_index_masked_is_no_edit(self):
        self.indexed("Reach <redacted:private-ip>.")
        self.typed("Reach 10.20.30.40.")
        self.assertEqual(self.version_count(), 0)

    def test_forget_leaves_nothing_of_the_old_index(self):
        self.indexed("Marmalade.")
        self.typed("Walnut.")
        self.ok("forget", "queue", "--yes")
        self.assertEqual(self.traces_of("marmalade") + self.traces_of("walnut"), [])
