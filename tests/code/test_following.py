"""A citation follows its code through renames and moves, with git's history or without it."""

import random
import shutil

from support import note, put, read
from support.cited_code import EDITED, FUNCTIONS, SHIP, SOURCE, TAX, Cited

COUNT_GIT = "sys.addaudithook(lambda event, arguments: event == 'subprocess.Popen' and print('GIT', file=sys.stderr))"


class Renames(Cited):
    def test_a_moved_folder_is_followed_unstaged_staged_committed_and_without_history_or_git(self):
        self.cite("pkg/a.py", "whole")
        (self.api.path / "src").mkdir()
        (self.api.path / "pkg").rename(self.api.path / "src" / "pkg")

        def assert_followed(cwd=self.api, **options):
            self.assertEqual(self.place(cwd=cwd, **options), ("moved", "src/pkg/a.py", SHIP))
            self.assertEqual(self.place("whole", cwd=cwd, **options), ("moved", "src/pkg/a.py", None))
            shutil.rmtree(self.store / "cache")
            for asked in ("src/pkg/a.py", "src"):
                nodes = self.ok("recall", "--file", asked, cwd=cwd, **options)["nodes"]
                self.assertCountEqual([(node["id"], node["stale"]) for node in nodes], [("n", None), ("whole", None)])

        assert_followed()
        self.api.git("add", "-A")
        assert_followed()
        self.api.commit()
        assert_followed()
        assert_followed(self.shallow_clone())
        assert_followed(env={"PATH": str(self.cwd)})

    def test_a_file_that_was_renamed_and_edited_says_where_the_line_is_now(self):
        self.file.unlink()
        put(self.api.path / "lib" / "b.py", "import os\n" + EDITED)
        for _ in ("unstaged", "committed"):
            self.assertEqual(self.anchor()["now"], {"path": "lib/b.py", "line": SHIP + 1})
            self.assertIn(f"pkg/a.py:{SHIP} changed (now lib/b.py:{SHIP + 1})", self.text("get", "n", cwd=self.api))
            self.api.commit()

    def test_a_twin_that_was_there_all_along_is_not_where_the_code_went(self):
        self.api.commit({"old/a.py": SOURCE})
        self.cite(f"pkg/a.py:{SHIP} again")
        self.api.commit({"pkg/a.py": SOURCE.replace(FUNCTIONS["ship"].splitlines(True)[6], "")})
        self.assertEqual([self.place(cwd=place)[0] for place in (self.api, self.shallow_clone())], ["changed"] * 2)
        self.file.unlink()
        self.assertEqual(self.place()[0], "deleted")

    def test_an_empty_file_is_followed_only_with_its_folder(self):
        self.api.commit({"pkg/__init__.py": ""})
        self.cite("pkg/__init__.py")
        (self.api.path / "pkg" / "__init__.py").unlink()
        for path, status in (("tests/__init__.py", "deleted"), ("src/pkg/__init__.py", "moved")):
            self.api.commit({path: ""})
            self.assertEqual(self.place()[0], status)

    def test_a_file_that_is_not_checked_out_is_unknown(self):
        library = self.repo("library", {"l.py": SOURCE})
        self.api.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.path, "library")
        self.api.commit()
        self.cite(f"library/l.py:{SHIP}", "inner")
        self.api.git("submodule", "deinit", "-q", "-f", "library")
        self.api.git("sparse-checkout", "set", "--cone", "docs")
        self.assertEqual([self.place(id)[0] for id in ("n", "inner")], ["unknown"] * 2)
        self.assertIn(
            "0 notes checked against cited code; 2 with no cited code, or",
            self.text("verify", cwd=self.api),
        )
        self.assertNotIn("No note needs", self.text("verify", cwd=self.api))
        self.assertIn("cannot be checked", self.refused("verify", "n", "--confirm", cwd=self.api)["error"])


class Moves(Cited):
    def move_out(self, name):
        rest = "\n\n".join(text for other, text in FUNCTIONS.items() if other != name)
        return {"pkg/a.py": rest, "pkg/other.py": f"import os\n{FUNCTIONS[name]}print(os)\n"}

    def test_a_function_that_went_to_another_file_has_moved_also_without_history(self):
        self.cite("pkg/a.py:21-33", "range")
        self.api.commit(self.move_out("ship"))
        for place in (self.api, self.shallow_clone()):
            self.assertEqual(self.place(cwd=place), ("moved", "pkg/other.py", 8))
            self.assertEqual(self.place("range", cwd=place), ("moved", "pkg/other.py", 2))
        self.assertEqual(len(self.ok("recall", "--file", "pkg/other.py", cwd=self.api)["nodes"]), 2)

    def test_so_has_a_short_one_and_one_that_moved_within_its_file(self):
        self.cite(f"pkg/a.py:{TAX}")
        put(self.file, "\n\n".join(FUNCTIONS[name] for name in ("price", "ship", "bill", "tax")))
        self.assertEqual(self.place(), ("moved", "pkg/a.py", 47))
        self.api.commit({**self.move_out("tax"), "pkg/other.py": f"import os\n\n{FUNCTIONS['tax']}"})
        self.assertEqual(self.place(), ("moved", "pkg/other.py", 4))

    def test_a_line_between_two_changes_is_not_changed(self):
        put(self.file, SOURCE.replace("ship(order, 4)", "ship(4)").replace("ship(order, 6)", "ship(6)"))
        self.assertEqual(self.place(), ("unchanged", "pkg/a.py", SHIP))
        cited = FUNCTIONS["ship"].splitlines(True)[6]
        put(self.file, SOURCE.replace(cited, f"'''\n{cited}'''\n"))
        self.assertEqual(self.place()[0], "changed")

    def test_code_that_is_cut_and_pasted_later_is_found_then(self):
        for status, (path, text) in zip(("changed", "moved"), self.move_out("ship").items()):
            put(self.api.path / path, text)
            self.assertEqual(self.place()[0], status)

    def test_code_that_was_cited_before_its_commit_and_then_squashed_is_followed_from_a_later_commit(self):
        self.api.git("checkout", "-qb", "work")
        self.api.commit({"b.txt": "b"})
        put(self.file, EDITED)
        self.cite(f"pkg/a.py:{SHIP} again")
        self.api.commit()
        self.api.git("checkout", "-q", "main")
        self.api.git("merge", "-q", "--squash", "work")
        self.api.commit()
        self.api.git("branch", "-D", "work")
        self.api.git("reflog", "expire", "--expire=now", "--all")
        self.api.git("gc", "-q", "--prune=now")
        self.api.commit({"pkg/a.py": "\n" * 9 + EDITED.replace("50", "500")})
        self.assertEqual(self.anchor()["now"], {"path": "pkg/a.py", "line": SHIP + 9})

    def test_git_is_asked_once_for_each_state_and_never_about_code_in_place(self):
        def runs_git():
            return "GIT" in self.cli("recall", "see", cwd=self.api, prelude=COUNT_GIT).err

        self.assertFalse(runs_git())
        for text, line in ((EDITED, SHIP), ("\n" + EDITED, SHIP + 1)):
            put(self.file, text)
            self.assertEqual([runs_git(), runs_git(), self.anchor()["now"]["line"]], [True, False, line])
        self.assertEqual(self.traces_of("compute_"), [])

    def test_whatever_is_done_to_other_lines_a_citation_ends_on_its_own(self):
        chance = random.Random(12)
        original = [f"value_{number} = compute({number}, {chance.random()})" for number in range(120)]
        self.api.commit({"pkg/a.py": "\n".join(original)})
        cited = {f"n-{number}": number for number in range(0, 120, 3)}
        self.write(*(note(id, body=f"pkg/a.py:{number + 1}") for id, number in cited.items()), cwd=self.api)
        lines = list(original)
        for step in range(25):
            at = chance.randrange(len(lines))
            edits = ([], [f"other_{step}()", lines[at]], [lines[at] + " + 1"], [f"log({step})", f"wait({step})"])
            lines[at : at + 1] = chance.choice(edits)
        self.file.unlink()
        self.api.commit({"lib/b.py": "\n".join(lines)})
        for node in self.ok("get", *cited, cwd=self.api)["nodes"]:
            (anchor,), text = node["anchors"], original[cited[node["id"]]]
            self.assertEqual(anchor["status"], "moved" if text in lines else "changed", anchor)
            if any(line.startswith(text) for line in lines):
                self.assertTrue(lines[anchor.get("now", anchor)["line"] - 1].startswith(text), anchor)


class Citations(Cited):
    def test_one_that_means_nothing_is_named_and_not_vouched_for(self):
        self.api.commit({"lib/other.py": "x\n"})
        faults = {"pkg/b.py:10": "names no file", "a.py:99999": "past the end", "other.py:1": "could be 2 files"}
        for citation, fault in faults.items():
            (warning,) = self.cite(citation)
            self.assertRegex(warning, f"^n: {citation} .*{fault}")
            self.assertNotIn("unchanged", self.text("get", "n", cwd=self.api))
        self.assertEqual(self.cite("example.com:443, node:18, 10:30, v1.2:3, docs/plan.md and Node.js"), [])

    def test_a_bare_name_that_one_file_has_is_resolved(self):
        self.assertEqual((self.cite("a.py:15"), self.place()), ([], ("unchanged", "pkg/a.py", 15)))

    def test_files_and_folders_are_matched_by_path_not_by_substring(self):
        self.api.commit({"pkg/data.py": "x\n", "vendor/pkg/a.py": "x\n"})
        self.cite("pkg/a.py:1 and pkg/data.py:1 and vendor/pkg/a.py:1")
        path = self.store / "notes" / "decision" / "n.md"
        put(path, read(path).replace("See pkg/a.py:1 and", "See"))
        anchors = self.node("n", cwd=self.api)["anchors"]
        self.assertEqual([anchor["path"] for anchor in anchors], ["pkg/data.py", "vendor/pkg/a.py"])
        self.cite("vendor/pkg/a.py:1", "vendored")
        self.assertEqual([node["id"] for node in self.ok("recall", "--file", "pkg", cwd=self.api)["nodes"]], ["n"])


class Decay(Cited):
    def test_intact_code_keeps_a_note_and_one_that_decayed_is_still_checked(self):
        self.cite(f"pkg/a.py:{SHIP}", "broken", created="2020-01-01")
        self.cite(f"pkg/a.py:{TAX}", "intact", created="2020-01-01")
        self.ok("archive", "n")
        put(self.file, EDITED)
        self.assertEqual(self.ok("compact")["decayed"], [])
        self.assertEqual([move["id"] for move in self.ok("compact", cwd=self.api)["decayed"]], ["broken"])
        self.assertEqual([doubt["id"] for doubt in self.ok("verify", cwd=self.api)["stale"]], ["broken"])
        event = {"hook_event_name": "PostToolUse", "tool_input": {"file_path": "pkg/a.py"}}
        self.assertRegex(self.cli("hook", stdin=event, cwd=self.api).out, "- broken: .*verify before trusting")
        self.ok("verify", "broken", "--confirm", cwd=self.api)
        self.assertEqual(self.node("broken")["archived"], 0)
