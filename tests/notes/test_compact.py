"""Compaction tidies the tree, lists every move, and hides no answer."""

import time

from support import Case, note, put, read
from support.generators import dated, note_files

SAME = {"title": "Deploy order", "body": "API first."}
LONG_AGO = "2020-01-01T00:00:00Z"


def days_ago(days):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - days * 86400))


def edge(dst, rel="depends-on"):
    return {"rel": rel, "dst": dst}


class Compacting(Case):
    def setUp(self):
        super().setUp()
        self.configure(compactThreshold=100)

    def moves(self):
        reply = self.ok("compact")
        return {kind: reply[kind] for kind in ("merged", "superseded", "decayed") if reply[kind]}

    def decayed(self):
        return [entry["id"] for entry in self.ok("compact")["decayed"]]


class Merging(Compacting):
    def test_twins_merge_into_the_oldest_with_all_tags_and_edges(self):
        self.write(
            dated("a-new", days_ago(1), **SAME, repos=["api"], edges=[edge("y"), edge("z-old")], tags=["ops"]),
            dated("z-old", days_ago(2), **SAME, repos=["api"], edges=[edge("x"), edge("a-new")]),
            note("user", edges=[edge("a-new"), edge("z-old"), edge("a-new", "applies-to")]),
        )
        self.assertEqual(self.moves(), {"merged": [{"id": "a-new", "into": "z-old"}]})
        kept = self.node("z-old")
        self.assertEqual((kept["repos"], kept["tags"]), (["api"], ["ops"]))
        self.assertCountEqual(kept["edges"], [edge("x"), edge("y")])
        self.assertCountEqual(self.node("user")["edges"], [edge("z-old"), edge("z-old", "applies-to")])
        self.assertEqual(self.refused("get", "a-new")["successor"], "z-old")
        before = note_files(self)
        self.assertEqual((self.moves(), note_files(self)), ({}, before))

    def test_notes_of_different_repositories_are_never_merged(self):
        places = {"a": self.repo("api"), "b": self.repo("web"), "c": self.repo("other/api"), "global": self.cwd}
        for id, place in places.items():
            self.write(note(id, **SAME), cwd=place)
        self.write(note("by-name", **SAME, repos=["api"]), note("of-two", **SAME, repos=["api", "web"]))
        self.assertEqual(self.moves(), {})

    def test_twins_from_two_clones_of_one_repository_merge(self):
        api = self.repo("api")
        api.git("clone", "-q", ".", self.scratch / "second")
        self.write(dated("a", days_ago(2), **SAME), cwd=api)
        self.write(note("b", **SAME), cwd=self.scratch / "second")
        self.assertEqual(self.moves(), {"merged": [{"id": "b", "into": "a"}]})

    def test_notes_that_differ_in_type_title_or_body_stay_apart(self):
        changes = [{}, {"type": "system"}, {"title": "Deploy Order"}, {"body": "API first!"}, {"body": "API\nfirst."}]
        self.write(*(note(f"n{at}", **{**SAME, **change}) for at, change in enumerate(changes)))
        self.assertEqual(self.moves(), {})

    def test_an_idle_note_does_not_decay_with_the_twin_that_is_in_use(self):
        self.write(dated("a", **SAME), note("b", **SAME))
        self.assertEqual(self.moves(), {"merged": [{"id": "b", "into": "a"}]})

    def test_reading_a_twin_keeps_the_merged_note_from_decaying(self):
        self.write(dated("a", **SAME), dated("b", days_ago(200), **SAME))
        self.ok("get", "b")
        self.assertEqual(self.moves(), {"merged": [{"id": "b", "into": "a"}]})


class Decay(Compacting):
    def test_only_idle_unimportant_notes_that_nothing_points_at_decay(self):
        self.write(
            *(dated(f"idle-{type}", type=type) for type in ("constraint", "convention", "system", "fact")),
            dated("important", importance=8),
            dated("pointer", edges=[edge("pointed-at")], importance=7),
            dated("pointed-at"),
            dated("read"),
            dated("recent", days_ago(89)),
        )
        self.ok("get", "read")
        (self.store / "index.db").unlink()
        expected = ["idle-convention", "idle-system", "pointer"]
        self.assertEqual(self.moves(), {"decayed": [{"id": id, "lastSeen": LONG_AGO} for id in expected]})
        archived = [name.rpartition("/")[2] for name in note_files(self) if name.startswith("archive/")]
        self.assertCountEqual(archived, [f"{id}.md" for id in expected])

    def test_decay_days_is_a_setting(self):
        self.write(dated("a", days_ago(8)), dated("b", days_ago(6)))
        self.configure(decayDays=7)
        self.assertEqual(self.decayed(), ["a"])

    def test_undated_hand_written_notes_stay_untouched(self):
        for name in ("a", "b"):
            put(self.store / "notes" / "decision" / f"{name}.md", "# Deploy order\n\nAPI first.\n")
        before = note_files(self)
        self.assertEqual((self.moves(), note_files(self)), ({}, before))

    def test_a_note_just_changed_by_hand_does_not_decay(self):
        self.write(dated("reworded"), dated("tagged"), dated("moved-back"))
        self.ok("archive", "moved-back")
        folder = self.store / "notes" / "decision"
        put(folder / "reworded.md", read(folder / "reworded.md") + "Still true.\n")
        put(folder / "tagged.md", read(folder / "tagged.md").replace("repos:", "tags: [keep]\nrepos:"))
        (self.store / "notes" / "archive" / "decision" / "moved-back.md").rename(folder / "moved-back.md")
        self.assertEqual(self.decayed(), [])

    def test_a_note_just_written_again_does_not_decay(self):
        self.write(dated("same"), dated("changed"))
        self.write(note("same"), note("changed", body="New."))
        self.assertEqual(self.decayed(), [])

    def test_a_decayed_note_still_answers_labelled_and_ranked_lower(self):
        self.write(dated("a-old", body="Marmalade is orange."), note("b-new", body="Marmalade is bitter."))
        self.assertEqual(self.decayed(), ["a-old"])
        self.assertIn("1 archived", self.text("search", "marmalade"))
        nodes = self.ok("recall", "marmalade")["nodes"]
        self.assertEqual([(node["id"], node["archived"]) for node in nodes], [("b-new", 0), ("a-old", 1)])
        self.assertIn("archived", self.text("recall", "orange"))


class Reporting(Compacting):
    def test_text_output_lists_every_move(self):
        self.write(dated("idle-one"), note("twin-1", **SAME), note("twin-2", **SAME), note("replaced"))
        put(self.store / "notes" / "by-hand.md", "---\nsupersedes: replaced\n---\nNewer.\n")
        output = self.text("compact")
        self.assertEqual(sum(name.startswith("archive/") for name in note_files(self)), 3)
        for id in ("idle-one", "twin-1", "twin-2", "replaced", "by-hand"):
            self.assertIn(id, output)

    def test_a_malformed_file_is_listed_and_left_alone(self):
        self.write(note("a"))
        put(self.store / "notes" / "bad.md", "---\ntags: [a\n---\n")
        before, reply = note_files(self), self.ok("compact")
        self.assertEqual((len(reply["malformed"]), reply["indexed"], note_files(self)), (1, 1, before))
        self.assertIn("bad.md", str(reply["malformed"]))
        self.assertIn(reply["digest"], read(self.store / "ROUTING.md"))

    def test_a_large_write_merges_and_lists_the_moves_but_lets_nothing_decay(self):
        self.configure(compactThreshold=3)
        self.assertFalse(self.write(dated("idle-one"), note("a"), note("a", body="Again."))["compacted"])
        output = self.text("write", "--from-json", "-", stdin=[note("b", **SAME), note("c", **SAME), note("d")])
        self.assertIn("archived c: merged into b", output)
        self.assertIn("decision/idle-one.md", note_files(self))
