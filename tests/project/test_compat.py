"""Stores and scripts made for the Node package @vib795/agent-memory 0.6.5 work unchanged."""

import json
import shutil

from support import COMPAT, Case, read, snapshot


def is_subset(expected, actual):
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(k in actual and is_subset(v, actual[k]) for k, v in expected.items())
    if isinstance(expected, list):
        return isinstance(actual, list) and len(expected) == len(actual) and all(map(is_subset, expected, actual))
    return type(expected) is type(actual) and expected == actual


class OriginalStore(Case):
    runs_pyz = True

    def test_every_recorded_answer_is_a_subset_of_ours(self):
        shutil.copytree(COMPAT / "node-store", self.store)
        for answer in json.loads(read(COMPAT / "node-answers.json")):
            with self.subTest(answer["args"]):
                result = self.cli(*answer["args"], "--json")
                self.assertEqual(result.code, answer["exit"])
                self.assertTrue(is_subset(answer["json"], result.json), result)
        self.assertEqual(snapshot(self.store / "notes"), snapshot(COMPAT / "node-store" / "notes"))

    def test_the_subset_check_can_fail(self):
        self.assertFalse(is_subset({"archived": 0}, {"archived": False}))
        self.assertFalse(is_subset({"nodes": [1]}, {"nodes": [1, 2]}))

    def test_the_same_input_gives_the_same_files(self):
        self.ok("write", "--from-json", COMPAT / "write-input.json", "--source", "remember")

        def undated(folder):
            left_out = (b"created:", b"updated:", b"accessed:", b"superseded_by:")  # the last is ours alone
            files = {name: data.splitlines() for name, data in snapshot(folder).items() if data}
            return {name: [line for line in lines if not line.startswith(left_out)] for name, lines in files.items()}

        ours, theirs = undated(self.store / "notes"), undated(COMPAT / "node-store" / "notes")
        self.assertEqual(ours.keys(), theirs.keys())
        for name in ours:
            # Quotes may differ: both quote more than YAML needs.
            self.assertEqual(*([line.replace(b'"', b"") for line in side[name]] for side in (ours, theirs)))
