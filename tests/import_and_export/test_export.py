"""Export: what leaves, what is removed first, and that it comes back the same."""

import json
import re

from support import COMPAT, Case, note, put, read, snapshot
from support.mcp import Server

PADDING = "This sentence makes the note long enough for one identifier to be a small part of it. " * 2
# Numbers that their issuers reserve for tests, fiction and documentation.
IDENTIFIERS = {
    "phone": ["+1 202 555 0143", "(202) 555-0143", "202-555-0143", "202.555.0143", "+44 20 7946 0958", "+12025550143"],
    "card": ["4111" + "1" * 12, " ".join(["4242"] * 4), "5555-5555-5555-4444", "3782 822463 10005"],
    "ssn": ["078-05-" + "1120"],
    "ip": ["203.0.113.7", "198.51.100.24", "2001:db8:85a3::8a2e:370:7334"],
}
NOT_IDENTIFIERS = [
    *("2026-12-25", "25.12.2026", "12/25/2026", "2026-12-25 09:30:00 +0100", "2026-12-25T09:30:00+05:30"),
    *("20261225093000", "1766655000", "1766655000123", "call 2026-12-25", "call at 2026 12 25"),
    *("1.2.3", "v1.2.3.4", "version 4.18.0.305", "10.0.19045.3803", "120.0.6099.109", "1.0.0+20261225"),
    *("Chrome/120.0.0.0", "section 3.1.2.4", "127.0.0.1", "255.255.255.0"),
    *("4111111111111111" + "ab" * 12, "550e8400-e29b-41d4-a716-446655440000", "12345678-1234-1234-1234-123456789012"),
    *("order 4111111111111112", "order #4111111111111111", "ORD-202-555-0143", "order 112-1234567-1234567"),
    *("invoice no. 202-555-0143", "ISBN 978-3-16-148410-0", "ports 8080 8081 8082 8083", "sizes 256 512 1024"),
    *("1,234,567,890", "3.14159265358979", "+10000000 rows", "the call took 1500000 ns", "CVE-2026-1234567"),
]


class Export(Case):
    def exported(self, *flags):
        return {node["id"]: node for node in self.ok("export", *flags)["nodes"]}

    def test_only_active_global_notes_leave_unless_more_is_asked_for(self):
        self.write(note("everywhere"), note("local", repos=["api"]), note("old"))
        self.ok("archive", "old")
        for flags, ids in {
            "": ["everywhere"],
            "--scope repo": ["local"],
            "--scope all": ["everywhere", "local"],
            "--include-archived": ["everywhere", "old"],
        }.items():
            self.assertCountEqual(self.exported(*flags.split()), ids, flags)

    def test_the_file_has_the_originals_shape_and_nothing_of_this_checkout(self):
        repo = self.repo(files={"src/a.py": "x = 1\n"})
        self.write(note("a", body="See src/a.py:1"), cwd=repo)
        self.text("export", "--scope", "all", "--out", "out.json")
        text, theirs = read(self.cwd / "out.json"), json.loads(read(COMPAT / "node-export.json"))
        ours = json.loads(text)
        self.assertLessEqual(theirs["nodes"][0].keys(), ours["nodes"][0].keys())
        self.assertLessEqual(theirs["redaction"].keys(), ours["redaction"].keys())
        self.assertNotRegex(text, f"captured_sha|{self.scratch.name}|{repo.git('rev-parse', 'HEAD')}")

    def test_stdout_is_the_document_and_the_receipt_goes_to_stderr(self):
        self.write(note("a"))
        result = self.cli("export")
        self.assertEqual([node["id"] for node in result.json["nodes"]], ["a"])
        self.assertRegex(result.err, "(?i)names.*prose.*not detected")

    def test_personal_identifiers_are_removed_and_counted_and_the_store_keeps_them(self):
        values = [(kind, value) for kind in IDENTIFIERS for value in IDENTIFIERS[kind]]
        self.write(*(note(f"n{number}", body=f"{PADDING}It is {value}.") for number, (_, value) in enumerate(values)))
        before, reply = snapshot(self.store / "notes"), self.ok("export")
        bodies = {node["id"]: node["body"] for node in reply["nodes"]}
        for number, (kind, value) in enumerate(values):
            self.assertEqual(bodies[f"n{number}"], f"{PADDING}It is <redacted:{kind}>.", value)
        counts = {row["kind"]: row["count"] for row in reply["redaction"]["redactions"]}
        self.assertEqual(counts, {kind: len(IDENTIFIERS[kind]) for kind in IDENTIFIERS})
        self.assertEqual(snapshot(self.store / "notes"), before)

    def test_dates_versions_hashes_and_order_numbers_stay(self):
        bodies = [f"{PADDING}See {text} here." for text in NOT_IDENTIFIERS]
        self.write(*(note(f"n{number}", body=body) for number, body in enumerate(bodies)))
        kept = [node["body"] for node in self.exported().values()]
        self.assertEqual([text for text, body in zip(NOT_IDENTIFIERS, bodies) if body not in kept], [])

    def test_identifiers_go_from_every_field_in_both_formats(self):
        put(self.home / ".gitconfig", "[user]\n\temail = me@acme.test\n")
        phone = "202-555-0143"
        fields = {"title": f"Ring {phone}", "tags": [phone], "aliases": [phone], "source": "me@acme.test"}
        self.write(note("a", body=PADDING + "Write to me@acme.test.", **fields))
        self.ok("remember", f"Ring {phone} first. {PADDING}")
        Server(self).call("store_memory", key="me@acme.test", content=PADDING)
        for format in ("nodes", "hub"):
            with self.subTest(format):
                result = self.cli("export", "--format", format)
                self.assertIn("Write to <redacted:email>.", result.out)
                self.assertEqual(re.findall(".*(?:555-0143|me.example).*", result.out + result.err), [])

    def test_a_note_with_eight_identifiers_or_over_thirty_percent_is_withheld(self):
        def phones(count):
            return "".join(f"Desk {desk} has 202-555-014{desk}. {PADDING}" for desk in range(count))

        dense = note("dense", title="Desk", body="Try 202-555-0143 or 202-555-0144")
        self.write(note("seven", body=phones(7)), note("eight", body=phones(8)), dense)
        reply = self.ok("export")
        receipt = reply["redaction"]
        self.assertEqual([node["id"] for node in reply["nodes"]], ["seven"])
        self.assertCountEqual([entry["id"] for entry in receipt["withheld"]], ["dense", "eight"])
        self.assertEqual((receipt["scanned"], receipt["exported"]), (3, 1))
        self.assertRegex(self.text("export", "--out", "out.json"), "(?s)dense.*eight")

    def test_export_then_import_into_an_empty_store_gives_the_same_notes_and_edges(self):
        self.ok("write", "--from-json", COMPAT / "write-input.json")
        extras = {"tags": ["a b", "no"], "aliases": ["Why: this?"], "importance": 9, "confidence": "inferred"}
        self.write(note("rich", title="Đà Nẵng → 🎉", body="---\n\n    code\n", **extras), note("shelved"))
        self.ok("archive", "shelved")
        Server(self).call("store_memory", key="Release Day", content="Never on a Friday")
        flags, path = ("--scope", "all", "--include-archived"), self.cwd / "out.json"
        self.ok("export", *flags, "--out", path)
        before = {id: {**node, "source": "import"} for id, node in self.exported(*flags).items()}
        self.assertEqual(len(before), 13)
        self.open_sandbox().ok("import", path)
        self.assertEqual(self.exported(*flags), before)

    def test_the_hub_format_gives_back_the_memories_that_came_in(self):
        theirs = json.loads(read(COMPAT / "hub-memories.json"))
        self.ok("import", COMPAT / "hub-memories.json")
        self.write(note("queue"))
        self.ok("export", "--format", "hub", "--out", "memories.json")
        document = json.loads(read(self.cwd / "memories.json"))
        self.assertEqual(document.keys(), theirs.keys())
        ours = {memory["key"]: memory for memory in document["memories"]}
        for memory in theirs["memories"]:
            self.assertEqual(ours[memory["key"]].keys(), memory.keys())
            for name in ("content", "tags", "importance", "accessCount"):
                self.assertEqual(ours[memory["key"]][name], memory[name])
            self.assertEqual(ours[memory["key"]]["createdAt"][:19], memory["createdAt"][:19])
        self.assertEqual(ours["queue"]["content"], "Title of queue\n\nBody of queue.")
        self.assertEqual(len({memory["id"] for memory in ours.values()}), 6)

    def test_a_folder_is_not_replaced_by_the_file(self):
        put(self.cwd / "out" / "keep.txt", "x")
        self.assertIn("--out", self.refused("export", "--out", "out")["error"])
        self.assertEqual(snapshot(self.cwd / "out"), {"keep.txt": b"x"})
