"""What must hold for any note and any bytes, on seeded samples."""

import random

from support import COMPAT, Case, put, snapshot
from support.generators import agent_memory, answers, any_note, call, mutated, rebuilt_answers

BY_HAND = b"""---
# comment
id: by-hand
Type: Decision # why
title: >-
  folded
  title
repos: ['api', "web"]
tags:
- a
- b
edges:
  - dst: x
    rel: depends-on
  - {rel: applies-to, dst: y}
anchors:
  - path: a.py
    line: 3
    repo: api
    hash: abc
importance: 7
created: 2026-01-31T09:00:00+01:00
review:
  by: [a, {b: c}]
---
Body.
"""
SAMPLES = [BY_HAND] * 8 + [data for _, data in sorted(snapshot(COMPAT / "node-store" / "notes").items()) if data]
PATH = "notes/decision/sample.md"


def parse(data):
    return agent_memory.parse_note(agent_memory.decode(data), PATH).note


def fields(note):
    """All but the comments, which a rewrite may move to the key above or below."""
    return note._replace(foreign="")


class Properties(Case):
    def test_any_note_comes_back_from_its_file_as_it_was_written(self):
        rng = random.Random(1)
        notes = [any_note(rng, f"n{number}") for number in range(250)]
        self.configure(compactThreshold=1000)
        self.write(*notes)
        (self.store / "index.db").unlink()
        nodes = self.ok("get", *(given["id"] for given in notes), "--depth", "0")["nodes"]
        for given, node in zip(notes, nodes):
            self.assertEqual({name: node[name] for name in given}, given)
        self.assertEqual(len(nodes), len(notes))

    def readable(self, samples):
        """The samples that parse, as notes. Any error but our own fails the test."""
        for data in samples:
            try:
                yield data, parse(data)
            except agent_memory.AgentMemoryError as error:
                self.assertRegex(str(error), r"^line \d+: ", data)
            except Exception as error:
                self.fail(f"{error!r} on {data!r}")

    def test_the_parser_raises_only_our_error_on_any_bytes(self):
        rng = random.Random(2)
        starts = [b"", b"---\n", b"\xff\xfe", b"\xfe\xff", b"\xff\xfe\0\0", b"\xef\xbb\xbf---\n"]
        samples = [rng.choice(starts) + rng.randbytes(rng.randint(0, 60)) for _ in range(3000)]
        for key in ("title", "tags", "edges", "anchors", "created", "importance", "id"):
            samples += [f"---\n{key}: ".encode() + mutated(rng, mutated(rng, b"")) + b"\n---\n" for _ in range(600)]
        self.assertTrue(1000 < len(list(self.readable(samples))) < len(samples))

    def test_a_mutated_note_is_refused_or_survives_a_rewrite(self):
        rng = random.Random(3)
        notes = list(self.readable(mutated(rng, rng.choice(SAMPLES)) for _ in range(3000)))
        self.assertGreater(len(notes), 1000)
        for data, note in notes:
            rewritten = agent_memory.render_note(note)
            again = [fields(other) for _, other in self.readable([rewritten])]
            self.assertEqual(again, [fields(note)], f"{data!r} became {rewritten!r}")

    def test_a_change_to_any_readable_file_reads_back_as_meant_and_keeps_the_rest(self):
        rng, checked = random.Random(6), 0
        changes = [
            {"tags": ("a", "1: b")},
            {"tags": (), "edges": ()},
            {"archived_by": "user"},
            {"title": "Ünïcode: 東京", "importance": 9},
            {"repos": ("web",), "scope": "global"},
            {"body": "# New\n\n<<<<<<< ours\n=======\n>>>>>>> theirs"},
        ]
        for _ in range(3000):
            text = mutated(rng, rng.choice([*SAMPLES, b"# Plain\n\nText."])).decode("cp1252", "ignore")
            text = text.replace("\n", rng.choice(["\n", "\r\n"])) + "Café"
            for data, note in self.readable([text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))]):
                self.assertEqual(agent_memory.rewrite_note_file(data, PATH, note), data)
                meant = note._replace(**rng.choice(changes))
                result = agent_memory.rewrite_note_file(data, PATH, meant)
                self.assertEqual(fields(parse(result)), fields(meant), f"{data!r} became {result!r}")
                if meant.body == note.body and "é" in note.body:
                    self.assertEqual(result[-4:], data[-4:])
                checked += 1
        self.assertGreater(checked, 1000)

    def test_no_file_takes_the_store_down(self):
        rng = random.Random(4)
        for number in range(200):
            sample = rng.choice(SAMPLES).replace(b"id: ", b"id: n%d-" % number, 1)
            put(self.store / "notes" / f"n{number}.md", mutated(rng, sample))
        state = answers(self)
        self.assertGreater(min(state["tree"]["total"], len(state["tree"]["warnings"])), 30)
        self.assertEqual(state, rebuilt_answers(self))
        for command in ("compact", "export", "view", "context", "index"):
            self.ok(command)
        self.assertEqual(self.ok("tree")["total"], state["tree"]["total"])
        self.assertIn("notes", self.refused("doctor", "--fix")["error"])

    def test_any_json_is_saved_or_refused_by_name(self):
        rng = random.Random(5)
        values = [None, True, 0, -1, 1e308, 10**400, "", " ", "a", "\ud800", [], {}, [[]], [None], [{}], {"a": {}}]
        values += [[{"rel": [], "dst": {}}], {"depends-on": None}, {"rel": None, "dst": None}, "0001-01-01T00:00+23"]
        names = [*any_note(rng, "a"), "supersedes", "created", "updated", "captured_sha", "anchors", "", "\ud800"]
        records = [{**any_note(rng, "a"), name: value} for name in names for value in values] + values
        reply = call(self, "write", from_json=records)
        self.assertEqual(len(reply["written"]) + len(reply["failed"]), len(records))
        self.assertEqual(answers(self), rebuilt_answers(self))
