"""config.json is the user's file: read as meant, never overwritten, and never guessed at."""

import json

from support import Case, note, put, read
from support.generators import call, dated, note_files

CENTURY = 36500


class Config(Case):
    def setUp(self):
        super().setUp()
        self.config = self.store / "config.json"
        self.skill = put(self.home / "SKILL.md", "---\nname: recall\ndescription: x\n---\n")
        self.write(dated("idle"))

    def test_without_a_file_the_defaults_apply(self):
        self.assertEqual(self.ok("recall", "idle")["budget"], 8192)
        self.assertEqual(self.ok("compact")["decayed"], [])  # it was just read
        self.assertFalse(self.write(*(note(f"a{number}") for number in range(9)))["compacted"])
        self.assertTrue(self.write(*(note(f"b{number}") for number in range(10)))["compacted"])

    def test_ordinary_ways_to_save_and_type_it_are_read(self):
        text = '{\n\t"getBudgetBytes": 1234,\n\t"owner": "Café"\n}\n\n'
        saved = [text.replace("\n", "\r\n").encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")]
        typed = [text.replace("1234", number) for number in ('"1234"', "1234.0", "1.234e3", '" 1234 "', '"1,234"')]
        for content in [*saved, *typed, text.lower(), text.upper()]:
            with self.subTest(content):
                put(self.config, content)
                reply = call(self, "recall", question="idle")
                self.assertEqual((reply["budget"], reply["warnings"]), (1234, []))

    def test_an_empty_file_is_no_fault(self):
        put(self.config, "\n")
        self.assertEqual(self.ok("tree")["warnings"], [])

    def test_a_broken_file_is_named_with_its_line_and_never_overwritten(self):
        for content, line in (
            (f'{{\n  "decayDays": {CENTURY},\n}}', 2),
            (f'{{\n  // keep everything\n  "decayDays": {CENTURY}\n}}', 2),
            (f'{{\n  "decayDays": {CENTURY},\n  "skillPaths": ["C:\\Users\\me"]\n}}', 3),
            ("[]", 1),
            ("\0" * 40, 1),
        ):
            with self.subTest(content):
                put(self.config, content)
                for command, arguments in (
                    ("search", {"words": "idle"}),
                    ("write", {"from_json": note("new")}),
                    ("init", {"skills": str(self.skill)}),
                    ("compact", {}),
                ):
                    reply = call(self, command, **arguments)
                    self.assertTrue(reply["ok"], reply)
                    self.assertIn(f"config.json: line {line}", reply["warnings"][0])
                self.assertIn("config", call(self, "doctor", fix=True)["error"])
                self.assertEqual(read(self.config), content)
                self.assertIn("decision/idle.md", note_files(self))

    def test_setup_leaves_a_broken_file_alone(self):
        put(self.config, '{"decayDays": 400,}')
        self.assertIn("config.json", self.pyz("setup").err)
        self.assertEqual(read(self.config), '{"decayDays": 400,}')

    def test_nothing_decays_under_a_value_that_cannot_be_used(self):
        for value in ("never", "1 year", "1.000", 0, -1, 0.5, None, False, [400], float("nan"), float("inf")):
            with self.subTest(value):
                call(self, "write", from_json=dated(f"idle-{len(note_files(self))}", body=str(value)))
                self.configure(decayDays=value)
                reply = call(self, "compact")
                self.assertEqual(reply["decayed"], [])
                self.assertIn("decayDays", reply["warnings"][0])

    def test_nothing_decays_when_the_key_is_spelled_another_way(self):
        for key in ("DecayDays", "decay_days", "decay-days", "decay days"):
            self.configure(**{key: CENTURY})
            self.assertEqual(call(self, "compact")["decayed"], [], key)

    def test_huge_values_are_no_error(self):
        self.configure(decayDays=10**11, treeLines=10**11, digestChars=10**11, getBudgetBytes=10**11)
        self.assertEqual((self.ok("compact")["decayed"], self.ok("tree")["shown"]), ([], 1))

    def test_unknown_keys_are_kept_when_the_file_is_updated(self):
        theirs = {"owner": "Đà Nẵng", "nested": {"a": [1, None]}, "decayDays": 400}
        self.configure(**theirs)
        self.ok("init", "--skills", self.skill)
        self.assertEqual(json.loads(read(self.config)), {**theirs, "skillPaths": [str(self.skill)]})
