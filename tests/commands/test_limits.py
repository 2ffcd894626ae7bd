"""Input past a limit is refused by name in bounded memory, and input at the limit is taken."""

import json

from support import Case, note, put
from support.generators import MEMORY_CAP, MIB, note_files, oversized


class Limits(Case):
    def sparse(self, path, size):
        with put(path, "").open("wb") as file:
            file.truncate(size)
        return path

    def test_input_past_each_limit_is_refused_by_name(self):
        for name, arguments, stdin, expected in oversized():
            with self.subTest(name):
                code = 2 if "--depth" in arguments else 1
                reply = self.refused(*arguments, stdin=stdin, prelude=MEMORY_CAP, code=code)
                self.assertIn(expected, reply["error"])
                self.assertLess(len(json.dumps(reply)), 3000)
        self.assertEqual(note_files(self), {})

    def test_input_at_each_limit_is_taken(self):
        largest = note("i" * 100, title="é" * 300, body="word " * (MIB // 5) + "x" * (MIB % 5))
        self.write(largest, prelude=MEMORY_CAP)
        node = self.ok("get", largest["id"], "--depth", "16", prelude=MEMORY_CAP)["nodes"][0]
        self.assertTrue({name: node[name] for name in largest} == largest)
        padded = json.dumps(note("padded", extra=json.loads("[" * 31 + "]" * 31))).encode().ljust(64 * MIB)
        self.assertTrue(self.ok("write", "--from-json", "-", stdin=padded, prelude=MEMORY_CAP)["written"])

    def test_a_note_past_a_limit_does_not_stop_the_others(self):
        reply = self.refused("write", "--from-json", "-", stdin=[note("big", body="a" * 2 * MIB), note("small")])
        self.assertEqual(([entry["id"] for entry in reply["failed"]], self.found("body")), (["big"], ["small"]))

    def test_remember_and_updates_have_the_same_limits(self):
        self.assertIn("300", self.refused("remember", "Text", "--title", "t" * 301)["error"])
        self.assertIn("100", self.refused("remember", "Text", "--id", "i" * 101)["error"])
        node = self.node(self.ok("remember", "word " * 1000)["written"][0]["id"])
        self.assertEqual(node["body"], ("word " * 1000).strip())
        update = {"id": node["id"], "title": "t" * 301}
        self.assertIn("300", self.refused("write", "--from-json", "-", stdin=update)["error"])

    def test_a_huge_file_is_refused_without_being_read(self):
        path = self.sparse(self.cwd / "huge.json", 600 * MIB)
        for arguments in (("write", "--from-json"), ("import",)):
            self.assertRegex(self.refused(*arguments, path, prelude=MEMORY_CAP)["error"], r"huge\.json.*64 MiB")

    def test_files_in_the_store_past_a_limit_are_named_and_other_notes_work(self):
        self.write(note("good"))
        self.sparse(self.store / "notes" / "huge.md", 600 * MIB)
        put(self.store / "config.json", "[" * 100_000)
        put(self.store / "notes" / "flow.md", f"---\nedges: {'[' * 100_000}\n---\n")
        block = "".join(f"{' ' * depth}- \n" for depth in range(1, 1500))
        put(self.store / "notes" / "block.md", f"---\nedges:\n{block}---\n")
        reply = self.ok("search", "body", prelude=MEMORY_CAP)
        self.assertEqual([hit["id"] for hit in reply["hits"]], ["good"])
        for name in ("config.json", "block.md", "flow.md", "huge.md"):
            self.assertRegex("\n".join(reply["warnings"]), f"{name}.* limit of")

    def test_an_mcp_message_past_the_limit_is_refused_and_the_server_goes_on(self):
        ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
        result = self.cli("mcp", stdin=b" " * 64 * MIB + ping + ping, prelude=MEMORY_CAP)
        refusal, answer = map(json.loads, result.out.splitlines())
        self.assertIn("64 MiB", refusal["error"]["message"])
        self.assertEqual(answer["result"], {})
