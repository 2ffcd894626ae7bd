"""`verify --diff` shows what changed, and `--confirm` and `--fix` move a citation only to its own code."""

from support import note, put, read
from support.cited_code import EDITED, FUNCTIONS, SHIP, SOURCE, TAX, Cited

PADDING = "".join(f"import module_{number}\n" for number in range(190))


class Showing(Cited):
    def diff(self, *flags):
        (doubt,) = self.ok("verify", "--diff", *flags, cwd=self.api)["stale"]
        return doubt["anchors"][0]["diff"]

    def test_only_the_hunks_that_touch_the_cited_lines_are_given(self):
        put(self.file, PADDING + EDITED.replace("compute_bill", "other_bill"))
        around = [f"     ship_{step} = compute_ship(order, {step})" for step in (3, 4, 6, 7)]
        change = ["-    ship_5 = compute_ship(order, 5)", "+    ship_5 = compute_ship(order, 50)"]
        self.assertEqual(self.diff().split("\n"), ["@@ -25 +215 @@", *around[:2], *change, *around[2:]])
        self.assertRegex(self.text("verify", "--diff", cwd=self.api), r"(?s)> See pkg/a.py:27 for it.*\n\+    ship_5")

    def test_a_short_line_that_was_edited_and_pushed_down_is_found_and_shown(self):
        for rest in ("", "\ndef fetch(url, retries={}):\n    pass\n"):
            self.api.commit({"pkg/a.py": "TIMEOUT = 30\n" + rest.format(3)})
            self.cite(f"pkg/a.py:1 of {len(rest)}")
            put(self.file, "import time\n\nTIMEOUT = 10\n" + rest.format(5))
            self.assertIn("+TIMEOUT = 10", self.diff())
            error = self.refused("verify", "n", "--confirm", cwd=self.api)["error"]
            self.assertIn("--at pkg/a.py:1=pkg/a.py:3", error)

    def test_the_edit_of_a_like_line_nearby_is_not_taken_for_the_cited_ones(self):
        self.api.commit({"pkg/a.py": "if a:\n    wait = 30\nelse:\n    wait = 60\n"})
        self.cite("pkg/a.py:2")
        put(self.file, "if a:\n    log(a)\n    wait = fast_wait()\nelse:\n    wait = 90\n")
        self.assertIn("--at pkg/a.py:2=pkg/a.py:3", self.refused("verify", "n", "--confirm", cwd=self.api)["error"])

    def test_a_short_line_that_is_still_there_is_not_taken_for_a_like_new_one(self):
        self.api.commit({"pkg/a.py": "import os\nPORT = 80\nDEBUG = 0\nPORT = 80\n"})
        self.cite("pkg/a.py:2")
        put(self.file, "import sys\nPORT = 80\nPORT = 8080\nDEBUG = 0\nPORT = 80\n")
        self.assertIn("--at pkg/a.py:2=pkg/a.py:2", self.refused("verify", "n", "--confirm", cwd=self.api)["error"])

    def test_a_short_line_that_now_stands_in_another_section_has_changed(self):
        self.api.commit({"a.toml": "[prod]\ntls = true\nport = 1\n"})
        self.cite("a.toml:2")
        put(self.api.path / "a.toml", "[prod]\ntls = false\nport = 2\n[dev]\ntls = true\nport = 3\n")
        self.assertEqual(self.anchor()["status"], "changed")

    def test_a_short_line_is_found_in_a_next_hunk_that_has_not_grown(self):
        self.api.commit({"pkg/a.py": "TTL = 30\n\nA = 1\nB = 2\n"})
        self.cite("pkg/a.py:1")
        put(self.file, "import time\n\nTTL = 10\nC = 3\n")
        self.assertIn("+TTL = 10", self.diff())

    def test_a_deleted_file_shows_the_cited_lines_and_counts_the_rest(self):
        self.file.unlink()
        self.assertRegex(self.diff(), r"(?s)^@@.*\n-… 24 lines\n.*-    ship_5 = .*\n-… 19 lines$")

    def test_a_secret_is_redacted_also_where_the_hunk_holds_only_a_part_of_it(self):
        body = [f"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cK{row:02}" for row in range(20)]
        key = "\n".join(["-----BEGIN " + "PRIVATE KEY-----", *body, "-----END " + "PRIVATE KEY-----", ""])
        self.api.commit({"pkg/a.py": key})
        self.cite("pkg/a.py:11")
        put(self.file, key.replace("cK09", "xY09"))
        self.assertNotIn("MIIE", self.diff())

    def test_with_no_commit_that_holds_the_cited_code_it_says_so_and_confirming_needs_a_place(self):
        put(self.file, EDITED)
        self.cite(f"pkg/a.py:{SHIP} again")
        put(self.file, EDITED.replace("50", "500"))
        self.assertIsNone(self.diff())
        self.assertIn("there is no diff", self.text("verify", "--diff", cwd=self.api))
        self.assertIn("--at", self.refused("verify", "n", "--confirm", cwd=self.api)["error"])

    def test_the_text_stays_within_its_budget_and_names_what_it_left_out(self):
        self.write(*(note(f"n-{number}", body=f"pkg/a.py:{SHIP}") for number in range(60)), cwd=self.api)
        put(self.file, EDITED)
        for command in (["verify", "--diff"], ["review"]):
            text = self.text(*command, "--budget", "5000", cwd=self.api)
            shown = text.count("\n+    ship_5")
            self.assertTrue(len(text.encode()) <= 5000 and shown > 3, text)
            self.assertRegex(text, rf"\n{61 - shown} omitted .*: n-\d+, ")

    def test_no_program_that_the_repository_names_is_run(self):
        put(self.api.path / ".gitattributes", "*.py filter=x diff=x\n")
        for setting in ("filter.x.clean", "diff.x.textconv", "diff.x.command", "diff.external"):
            self.api.git("config", setting, f"touch '{self.scratch / 'ran'}'; cat")
        put(self.file, EDITED)
        self.assertIn("+    ship_5", self.diff())
        self.file.rename(self.file.with_suffix(".txt"))
        self.diff()
        self.assertFalse((self.scratch / "ran").exists())


class Confirming(Cited):
    def confirm(self, *arguments):
        return self.ok("verify", "n", "--confirm", *arguments, cwd=self.api)

    def test_a_line_that_changed_and_moved_is_followed_in_the_text_too(self):
        self.cite(f"pkg/a.py:{SHIP}, [it](pkg/a.py#L26-L28) and pkg/a.py:{TAX}", title=f"At `pkg/a.py:{SHIP}`")
        put(self.file, PADDING + EDITED)
        self.assertEqual(self.confirm()["stale"], [])
        node = self.node("n", cwd=self.api)
        self.assertEqual(node["body"], "See pkg/a.py:217, [it](pkg/a.py#L216-L218) and pkg/a.py:207 for it.")
        self.assertEqual(node["title"], "At `pkg/a.py:217`")
        self.assertEqual({anchor["status"] for anchor in node["anchors"]}, {"unchanged"})

    def test_code_that_is_gone_or_unrecognisable_is_refused_until_its_place_is_given(self):
        self.cite(f"pkg/a.py:{TAX}", "sound")
        rewritten = SOURCE.replace(FUNCTIONS["ship"], "class Courier:\n    fee = 3\n    days = 2\n")
        before = read(self.store / "notes" / "decision" / "sound.md")
        for text in (None, SOURCE.replace(FUNCTIONS["ship"], ""), rewritten):
            self.file.unlink() if text is None else put(self.file, "\n" + text)
            error = self.refused("verify", "sound", "n", "--confirm", cwd=self.api)["error"]
            self.assertRegex(error, rf"nothing was confirmed.*n: pkg/a.py:{SHIP} .*--at .?pkg/a.py:{SHIP}=.*rewrite")
        self.assertEqual(read(self.store / "notes" / "decision" / "sound.md"), before)
        for wrong in ("pkg/a.py:27=pkg/b.py:1", "pkg/a.py:27=pkg/a.py:999", "pkg/a.py:28=pkg/a.py:1"):
            self.refused("verify", "n", "--confirm", "--at", wrong, cwd=self.api)
        self.refused("verify", "n", "--at", "a=b", code=2, cwd=self.api)
        self.confirm("--at", f"a.py:{SHIP}=pkg/a.py:22-24")
        self.assertEqual((self.node("n")["body"], self.place()[0]), ("See pkg/a.py:22-24 for it.", "unchanged"))

    def test_a_line_that_took_the_place_of_the_cited_one_is_not_taken_for_it(self):
        self.api.commit({"pkg/a.py": f"{SOURCE}READ_TIMEOUT = 30\n{PADDING}"})
        self.cite("pkg/a.py:49")
        for stranger in ("import logging", "WRITE_TIMEOUT = 30"):
            put(self.file, f"{SOURCE}{stranger}\n{PADDING}READ_TIMEOUT = 60\n")
            self.refused("verify", "n", "--confirm", cwd=self.api)
        put(self.file, f"{SOURCE}READ_TIMEOUT = settings.get('read', default=45)\n{PADDING}")
        self.assertEqual(self.confirm()["stale"], [])

    def test_a_line_that_was_cited_without_an_anchor_is_followed_from_the_captured_commit(self):
        head = self.api.git("rev-parse", "HEAD")
        put(
            self.store / "notes" / "decision" / "n.md", f"---\nrepos: [api]\ncaptured_sha: '{head}'\n---\npkg/a.py:27\n"
        )
        self.api.commit({"pkg/a.py": PADDING + SOURCE})
        self.assertEqual(self.confirm()["recited"], [{"id": "n", "old": "pkg/a.py:27", "new": "pkg/a.py:217"}])

    def test_a_rewrite_that_repeats_the_old_number_does_not_vouch_for_what_stands_there(self):
        put(self.file, PADDING + EDITED)
        (warning,) = self.cite(f"pkg/a.py:{SHIP}, reworded,")
        self.assertIn("now pkg/a.py:217", warning)
        self.assertEqual(self.anchor()["now"]["line"], 217)
        self.assertEqual((self.cite("pkg/a.py:217"), self.place()[0]), ([], "unchanged"))


class Fixing(Cited):
    def test_it_updates_what_only_moved_and_confirms_nothing(self):
        self.cite(f"pkg/a.py:{TAX} and pkg/a.py:{SHIP}", created="2020-01-01", id="both")
        self.cite("pkg/a.py:2, then pkg/a.py:3, all in pkg/a.py, not pkg/a.pyi", "neighbours")
        self.file.unlink()
        self.api.commit({"my src/a.py": "\n" + EDITED})
        before = self.node("both", cwd=self.api)
        self.assertIn("In 1 note, cited code only moved", self.text("verify", cwd=self.api))
        reply = self.ok("verify", "--fix", cwd=self.api)
        self.assertEqual((reply["confirmed"], reply["movable"], len(reply["stale"])), ([], [], 2))
        after = self.node("both", cwd=self.api)
        self.assertEqual(after["body"], "See `my src/a.py:18` and pkg/a.py:27 for it.")
        for name in ("updated", "captured_sha", "stale"):
            self.assertEqual(after[name], before[name])
        moved = "See `my src/a.py:3`, then `my src/a.py:4`, all in `my src/a.py`, not pkg/a.pyi for it."
        self.assertEqual(self.node("neighbours")["body"], moved)
        self.assertEqual(self.ok("verify", "--fix", cwd=self.api)["recited"], [])
        self.assertEqual(len(self.ok("history", "both")["versions"]), 1)

    def test_no_other_word_of_the_note_changes(self):
        self.api.commit({"build": SOURCE})
        others = "lib/a.py, ~/x/a.py and `git show v1:pkg/a.py:2`. The build is slow"
        self.cite(f"`build`, pkg/a.py:2, pkg/a.py:2-9, {others}")
        self.api.git("mv", "pkg", "src")
        self.api.git("mv", "build", "src")
        self.ok("verify", "--fix", cwd=self.api)
        self.assertEqual(self.node("n")["body"], f"See `src/build`, src/a.py:2, src/a.py:2-9, {others} for it.")

    def test_a_citation_is_not_moved_onto_the_spelling_of_one_that_stays(self):
        self.cite(f"pkg/a.py:{SHIP - 20}, then pkg/a.py:{SHIP}")
        put(self.file, "\n" * 20 + EDITED)
        self.assertIn("would read alike", self.ok("verify", "--fix", cwd=self.api)["warnings"][0])
        self.ok("verify", "n", "--confirm", cwd=self.api)
        self.assertEqual(self.node("n")["body"], f"See pkg/a.py:{SHIP}, then pkg/a.py:{SHIP + 20} for it.")


class ToolHook(Cited):
    def touch(self, tool, path="pkg/a.py", chat="chat"):
        event = {"hook_event_name": "PostToolUse", "session_id": chat, "tool_name": tool, "tool_input": {"path": path}}
        result = self.cli("hook", stdin=event, cwd=self.api, prelude="agent_memory.HOOK_DEADLINE_SECONDS = 60")
        return result.out and result.json["hookSpecificOutput"]["additionalContext"]

    def test_an_edit_that_breaks_a_note_is_told_of_once(self):
        self.assertNotIn("verify", self.touch("Read"))
        put(self.file, "\n" + SOURCE)
        self.assertEqual(self.touch("Edit"), "")
        for text, is_told in ((EDITED, True), (EDITED.replace("50", "500"), False)):
            put(self.file, text)
            self.assertEqual("changed code that saved notes cite" in self.touch("Edit"), is_told)
        self.assertRegex(self.touch("Edit", chat="edits-unread"), r"(?s)This edit.*- n: Title of n")

    def test_a_note_that_was_stale_before_is_marked_and_no_edit_is_blamed(self):
        self.api.commit({"pkg/a.py": EDITED})
        for tool in ("Read", "Edit"):
            said = self.touch(tool, chat=tool)
            self.assertRegex(said, r"- n: Title of n \[pkg/a.py:27 changed.*verify before trusting\]\n> .*$")
            self.assertEqual(self.touch("Edit", chat=tool), "")

    def test_a_file_in_a_moved_folder_brings_its_notes(self):
        self.api.git("mv", "pkg", "src")
        self.assertIn("- n: Title of n", self.touch("Read", "src/a.py"))
