"""Commands work beside a long reader, and on an old SQLite without FTS5."""

import contextlib
import sqlite3

from support import Case, note

# Up to SQLite 3.36, a virtual table that fails inside a transaction leaves its name taken until a rollback.
OLD_SQLITE_WITHOUT_FTS5 = r"""
import re, sqlite3
class Old(sqlite3.Connection):
    def execute(self, sql, *values):
        table = re.search(r"(?is)create virtual table (?:if not exists )?(\S+)\s+using fts5", sql)
        if not table:
            return super().execute(sql, *values)
        if self.in_transaction:
            super().execute(f"CREATE TABLE {table[1]}(left_behind)")
        raise sqlite3.OperationalError("no such module: fts5")
connect = sqlite3.connect
sqlite3.connect = lambda *arguments, **options: connect(*arguments, factory=Old, **options)
"""
# Any patience of a second or more becomes an hour, so that waiting shows as a timeout on a machine of any speed.
ENDLESS_PATIENCE = """
import sqlite3
connect = sqlite3.connect
def patient(database, timeout=5, **options):
    return connect(database, timeout=3600 if timeout >= 1 else timeout, **options)
sqlite3.connect = patient
"""
WITHOUT_WAITING = {"prelude": ENDLESS_PATIENCE, "timeout": 30}


class BesideAReader(Case):
    @contextlib.contextmanager
    def long_read(self):
        with contextlib.closing(sqlite3.connect(self.store / "index.db", isolation_level=None)) as db:
            db.execute("BEGIN")
            db.execute("SELECT count(*) FROM sqlite_master").fetchall()
            yield

    def test_remember_does_not_wait_and_its_note_is_found_during_and_after(self):
        self.write(note("a"))
        with self.long_read():
            self.ok("remember", "Marmalade", "--id", "b", **WITHOUT_WAITING)
            self.assertEqual(self.found("marmalade", **WITHOUT_WAITING), ["b"])
        self.assertEqual(self.found("marmalade"), ["b"])

    def test_an_update_does_not_wait_and_leaves_one_earlier_version(self):
        self.write(note("a", body="Walnut."))
        with self.long_read():
            self.write(note("a", body="Marmalade."), **WITHOUT_WAITING)
        self.assertEqual((self.found("walnut"), self.found("marmalade")), ([], ["a"]))
        self.assertEqual(len(self.ok("history", "a")["versions"]), 1)


class OldSqliteWithoutFts5(Case):
    def test_notes_are_saved_and_found(self):
        self.write(note("a", body="Retries back off."), note("b"), prelude=OLD_SQLITE_WITHOUT_FTS5)
        self.assertEqual(self.found("retries", prelude=OLD_SQLITE_WITHOUT_FTS5), ["a"])

    def test_the_index_is_rebuilt_and_doctor_says_what_is_lacking(self):
        self.write(note("a"))
        (self.store / "index.db").unlink()
        self.assertEqual(self.ok("index", prelude=OLD_SQLITE_WITHOUT_FTS5)["indexed"], 1)
        self.assertIn("lacks FTS5", self.text("doctor", prelude=OLD_SQLITE_WITHOUT_FTS5))
