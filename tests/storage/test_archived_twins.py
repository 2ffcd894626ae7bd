"""A sync that only copies files leaves a note both active and archived. The newer file is the note."""

import os
import shutil

from support import Case, note, put

EARLY, LATE = 1_600_000_000, 1_700_000_000


class Twins(Case):
    def setUp(self):
        super().setUp()
        self.active = self.store / "notes" / "decision" / "db.md"
        self.archived = self.store / "notes" / "archive" / "decision" / "db.md"

    def place(self, path, body, updated, file_time):
        put(path, f"---\nid: db\ntype: decision\ntitle: Database\nupdated: {updated}\n---\n\n{body}\n")
        os.utime(path, (file_time, file_time))

    def assert_wins(self, winner, loser):
        reply = self.ok("get", "db", "--include-archived")
        self.assertEqual(self.store / reply["nodes"][0]["path"], winner)
        (warning,) = reply["warnings"]
        self.assertIn(str(loser), warning)

    def bring_back(self, path, change):
        """Make a change, then copy the file from before it back, with its time, as the other machine would."""
        os.utime(path, (EARLY, EARLY))
        kept = shutil.copy2(path, self.scratch / "other-machine.md")
        change()
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(kept, path)

    def test_the_archived_file_wins_when_it_was_updated_later(self):
        self.place(self.active, "Old.", "2025-01-01", LATE)
        self.place(self.archived, "New.", "2025-06-01", EARLY)
        self.assert_wins(self.archived, self.active)

    def test_the_active_file_wins_when_it_was_updated_later(self):
        self.place(self.active, "New.", "2025-06-01", EARLY)
        self.place(self.archived, "Old.", "2025-01-01", LATE)
        self.assert_wins(self.active, self.archived)

    def test_between_equal_dates_the_later_file_time_wins(self):
        self.place(self.active, "Same.", "2025-01-01", EARLY)
        self.place(self.archived, "Same.", "2025-01-01", LATE)
        self.assert_wins(self.archived, self.active)
        os.utime(self.active, (LATE + 60, LATE + 60))
        self.assert_wins(self.active, self.archived)

    def test_a_note_that_was_archived_stays_archived(self):
        self.write(note("db"))
        self.bring_back(self.active, lambda: self.ok("archive", "db"))
        self.assert_wins(self.archived, self.active)
        self.assertEqual(self.found("body"), [])

    def test_a_note_that_was_superseded_stays_archived(self):
        self.write(note("db"))
        self.bring_back(self.active, lambda: self.write(note("new", supersedes="db")))
        self.assert_wins(self.archived, self.active)

    def test_a_note_that_was_restored_stays_active(self):
        self.write(note("db"))
        self.ok("archive", "db")
        self.bring_back(self.archived, lambda: self.ok("restore", "db"))
        self.assert_wins(self.active, self.archived)

    def test_restoring_the_winner_keeps_the_losers_text_in_history(self):
        self.place(self.active, "Marmalade.", "2025-01-01", EARLY)
        self.place(self.archived, "Walnut.", "2025-06-01", LATE)
        self.ok("restore", "db")
        self.assertEqual(self.found("walnut"), ["db"])
        self.assertEqual(len(self.traces_of("marmalade", self.store / "history")), 1)
