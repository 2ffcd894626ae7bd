"""`compact --dry-run` gives the reply of a real run and changes nothing."""

from support import Case, note, put, snapshot
from support.generators import dated

SAME = {"title": "Same", "body": "Same."}


def comparable(reply):
    return {name: value for name, value in reply.items() if name not in ("at", "dryRun")}


class DryRun(Case):
    def fill(self):
        """A note to supersede, one to merge, one to decay, and a file that cannot be read."""
        self.write(note("replaced"), note("twin-1", **SAME), note("twin-2", **SAME), dated("idle", repos=["api"]))
        put(self.store / "notes" / "by-hand.md", "---\nsupersedes: replaced\n---\nNewer.\n")
        put(self.store / "notes" / "bad.md", "---\ntags: [a\n---\n")

    def assert_foretells_the_real_run(self):
        before = snapshot(self.home)
        planned = self.ok("compact", "--dry-run")
        after = snapshot(self.home)
        self.assertEqual([name for name in {**before, **after} if before.get(name, 0) != after.get(name, 0)], [])
        self.assertIs(planned["dryRun"], True)
        self.assertEqual(comparable(planned), comparable(self.ok("compact")))
        return {kind: [entry["id"] for entry in planned[kind]] for kind in ("superseded", "merged", "decayed")}

    def test_every_kind_of_move_with_the_digest_that_would_follow(self):
        self.ok("setup")
        self.fill()
        self.ok("tree")
        moves = self.assert_foretells_the_real_run()
        self.assertEqual(moves, {"superseded": ["replaced"], "merged": ["twin-2"], "decayed": ["idle"]})

    def test_an_edit_that_no_command_has_seen_is_left_for_the_next(self):
        self.fill()
        put(self.store / "notes" / "decision" / "replaced.md", "Reworded by hand.\n")
        self.assert_foretells_the_real_run()
        self.assertTrue(self.traces_of("Body of replaced", self.store / "history"))

    def test_without_an_index(self):
        self.fill()
        (self.store / "index.db").unlink()
        self.assert_foretells_the_real_run()

    def test_a_note_that_is_superseded_is_not_also_merged_or_decayed(self):
        self.write(dated("old", **SAME), note("twin", **SAME))
        put(self.store / "notes" / "by-hand.md", "---\nsupersedes: old\n---\nNewer.\n")
        self.assertEqual(self.assert_foretells_the_real_run(), {"superseded": ["old"], "merged": [], "decayed": []})

    def test_an_idle_note_that_takes_over_a_fresh_twin_does_not_decay(self):
        self.write(dated("old", **SAME), note("twin", **SAME))
        self.assertEqual(self.assert_foretells_the_real_run(), {"superseded": [], "merged": ["twin"], "decayed": []})

    def test_inside_a_repository(self):
        self.fill()
        self.cwd = self.repo().path
        self.assert_foretells_the_real_run()

    def test_it_creates_no_store(self):
        self.ok("compact", "--dry-run")
        self.assertEqual(snapshot(self.home), {})

    def test_the_text_lists_every_move(self):
        self.fill()
        text = self.text("compact", "--dry-run")
        self.assertEqual([id for id in ("replaced", "by-hand", "twin-1", "twin-2", "idle") if id not in text], [])
