"""Input that is huge in an unusual way is refused or cut by name, in bounded time and memory."""

import json

from support import Case, note, put
from support.generators import MEMORY_CAP, MIB, note_files
from support.mcp import HANDOFF

BOUNDED = {"prelude": MEMORY_CAP, "timeout": 60}
WRITE = ("write", "--from-json", "-")
PING = b'{"jsonrpc": "2.0", "id": 8, "method": "ping"}\n'


def names(count):
    return [f"n{number}" for number in range(count)]


def empty_lists():
    return b"[" + b"[]," * 8_000_000 + b"[]]"


class Oversize(Case):
    def refusal(self, *arguments, stdin):
        """The error of a short reply that names a limit."""
        reply = self.refused(*arguments, stdin=stdin, **BOUNDED)
        self.assertLess(len(json.dumps(reply)), 3000)
        self.assertIn("limit", reply["error"])
        self.assertNotIn("out of memory", reply["error"])
        self.assertEqual(note_files(self), {})
        return reply["error"]


class Lists(Oversize):
    def test_tags_in_one_string(self):
        self.assertIn("tags", self.refusal(*WRITE, stdin=note("a", tags=",".join(names(100_000)))))

    def test_hash_tags_in_one_string(self):
        self.assertIn("tags", self.refusal(*WRITE, stdin=note("a", tags=" #".join(names(20_001)))))

    def test_repositories_in_one_string(self):
        self.assertIn("repos", self.refusal(*WRITE, stdin=note("a", repos=",".join(names(20_001)))))

    def test_edges_in_one_object(self):
        self.assertIn("edges", self.refusal(*WRITE, stdin=note("a", edges={"depends-on": names(20_001)})))

    def test_imported_tags_in_one_string(self):
        self.assertIn("tags", self.refusal("import", "-", stdin=[note("a", tags=",".join(names(20_001)))]))


class Keys(Oversize):
    HUGE = "key=" * (7 * MIB // 4)

    def test_the_name_of_a_notes_field(self):
        self.refusal(*WRITE, stdin=note("a", **{self.HUGE: "x"}))

    def test_the_name_of_an_edges_field(self):
        self.refusal(*WRITE, stdin=note("a", edges=[{"rel": "depends-on", "dst": "b", self.HUGE: "x"}]))

    def test_the_name_of_a_handoffs_field(self):
        self.refusal("handoff", *WRITE, stdin={**HANDOFF, self.HUGE: "x"})

    def test_the_key_of_an_imported_memory(self):
        self.refusal("import", "-", stdin={"memories": [{"key": self.HUGE, "content": "Text"}]})


class Batches(Oversize):
    def test_a_batch_stops_after_a_thousand_failures_and_says_how_many_were_not_read(self):
        for command in (WRITE, ("import", "-")):
            with self.subTest(command[0]):
                reply = self.refused(*command, stdin=[{}] * 300_000, **BOUNDED)
                self.assertEqual(len(reply["failed"]), 1000)
                said = " ".join([reply["error"], *reply["warnings"]])
                self.assertIn("limit", said)
                self.assertRegex(said, "299,?000")

    def test_what_came_before_the_stop_is_saved_and_nothing_after(self):
        self.refused(*WRITE, stdin=[note("before"), *[{}] * 1000, note("after")], **BOUNDED)
        self.assertEqual(list(note_files(self)), ["decision/before.md"])

    def test_fewer_failures_stop_nothing(self):
        self.refused(*WRITE, stdin=[*[{}] * 999, note("after")], **BOUNDED)
        self.assertEqual(list(note_files(self)), ["decision/after.md"])

    def test_millions_of_empty_lists(self):
        self.refusal(*WRITE, stdin=empty_lists())


class OverMcp(Oversize):
    CALL = b'"method": "tools/call", "params": {"name": "write_notes", "arguments": {"nodes": %s}}'

    def assert_refused_and_alive(self, message):
        result = self.cli("mcp", stdin=message + b"\n" + PING, **BOUNDED)
        self.assertEqual((result.code, result.err), (0, ""))
        refusal, answer = map(json.loads, result.out.splitlines())
        self.assertEqual((refusal["id"], answer["id"], answer["result"]), (7, 8, {}))
        self.assertIn("limit", json.dumps(refusal))

    def test_millions_of_empty_lists_are_refused_under_the_requests_id(self):
        self.assert_refused_and_alive(b'{"jsonrpc": "2.0", "id": 7, %s}' % (self.CALL % empty_lists()))

    def test_also_when_the_id_comes_last(self):
        self.assert_refused_and_alive(b'{%s, "jsonrpc": "2.0", "id": 7}' % (self.CALL % empty_lists()))


class TitleTypedByHand(Case):
    TITLE = "Marmalade " * 50_000 + "end"

    def setUp(self):
        super().setUp()
        self.typed = f"---\ntype: constraint\ntitle: {self.TITLE}\n---\n\nWalnut.\n".encode()
        self.path = put(self.store / "notes" / "constraint" / "long.md", self.typed)

    def test_it_is_cut_to_300_characters(self):
        title = self.node("long", **BOUNDED)["title"]
        self.assertIn(len(title), range(280, 301))
        self.assertTrue(self.TITLE.startswith(title[:280]))

    def test_no_output_holds_more_of_it(self):
        for command in ("get long", "search walnut", "recall walnut", "tree", "list", "summary", "context"):
            with self.subTest(command):
                self.assertLess(len(json.dumps(self.ok(*command.split(), **BOUNDED))), 5000)

    def test_a_warning_names_the_file_and_the_limit(self):
        (warning,) = self.ok("tree", **BOUNDED)["warnings"]
        for part in (str(self.path), "title", "300"):
            self.assertIn(part, warning)

    def test_it_stays_whole_in_its_file(self):
        self.cli("doctor", "--fix", **BOUNDED)
        self.write({"id": "long", "tags": ["ops"]}, **BOUNDED)
        self.ok("archive", "long", **BOUNDED)
        self.assertTrue(f"\ntitle: {self.TITLE}\n".encode() in note_files(self)["archive/constraint/long.md"])
