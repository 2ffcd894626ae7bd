"""Changed code is noticed even beside a copy of it, and its note is marked wherever it is named."""

import json
import os
import re

from support import GIT, Case, Repo, note, posix_only, put, read

SOURCE = "".join(f"value_{line} = compute({line})\n" for line in range(1, 61))
WARNING = "verify before trusting"
# A file's start, a function's first and last lines, a statement in it, and the file's end.
LANGUAGES = {
    "pay.py": ("import fees\n\n", "def NAME(order):\n", "\n", "    STEP\n", ""),
    "method.py": ("class Till:\n", "    @logged\n    def NAME(self, order):\n", "\n", "        STEP\n", ""),
    "wrapped.py": ("", "async def NAME(\n    order,\n) -> int:\n", "\n", "    STEP\n", ""),
    "pay.js": ("'use strict';\n\n", "function NAME(order) {\n", "}\n\n", "  STEP;\n", ""),
    "pay.ts": ("", "export const NAME = async (order: Order) => {\n", "};\n\n", "  STEP;\n", ""),
    "pay.go": ("package pay\n\n", "func (t *Till) NAME(order Order) {\n", "}\n\n", "\tSTEP\n", ""),
    "pay.rs": ("impl Till {\n", "    pub fn NAME(&self, order: Order) {\n", "    }\n\n", "        STEP;\n", "}\n"),
    "Pay.java": ("class Pay {\n", "    void NAME(Order order) {\n", "    }\n\n", "        STEP;\n", "}\n"),
    "Pay.cs": ("class Pay\n{\n", "    void NAME(Order order)\n    {\n", "    }\n\n", "        STEP;\n", "}\n"),
    "pay.c": ("#include <pay.h>\n\n", "static int\nNAME(struct order *order)\n{\n", "}\n\n", "\tSTEP;\n", ""),
    "gnu.c": ("", "int NAME (struct order *order)\n{\n", "}\n\n", "  STEP;\n", ""),
    "pay.rb": ("class Till\n", "  def NAME order\n", "  end\n\n", "    STEP\n", "end\n"),
    "pay.sh": ("#!/bin/sh\n", "NAME() {\n", "}\n\n", "  STEP\n", ""),
    "pay.test.js": ("", "test('NAME', () => {\n", "});\n\n", "  STEP;\n", ""),
}
CITED = "step_7 = apply(order, 7)"


def program(path, *names, edited=""):
    """A file with functions of these names and one body, too long for a line's neighbours to tell them apart."""
    start, first, last, statement, end = LANGUAGES[path]
    body = "".join(statement.replace("STEP", f"step_{step} = apply(order, {step})") for step in range(15))
    bodies = {name: body.replace(CITED, "step_7 = refund(order)") if name == edited else body for name in names}
    return start + "".join(first.replace("NAME", name) + bodies[name] + last for name in names) + end


def line_in(text):
    return text[: text.index(CITED)].count("\n") + 1


class InRepository(Case):
    forks_preludes = True

    def anchors(self, id, cwd=None, **options):
        node = self.node(id, cwd=cwd or self.api, **options)
        return [(anchor["line"], anchor["status"]) for anchor in node["anchors"]]


class CopiedFunction(InRepository):
    ORDERS = (("charge", "charge_legacy"), ("charge_legacy", "charge"))

    def setUp(self):
        super().setUp()
        self.api = self.repo(files={path: program(path, "charge") for path in LANGUAGES})
        places = {path: f"{path}:{line_in(program(path, 'charge'))}" for path in LANGUAGES}
        self.ids = {path: path.lower().replace(".", "-") for path in LANGUAGES}
        self.write(*(note(self.ids[path], body=f"See {places[path]}.") for path in LANGUAGES), cwd=self.api)

    def rewrite(self, *names, edited=""):
        for path in LANGUAGES:
            put(self.api.path / path, program(path, *names, edited=edited))

    def statuses(self, cwd=None):
        nodes = self.ok("get", *self.ids.values(), "--budget", "100000", cwd=cwd or self.api)["nodes"]
        return {node["id"]: node["anchors"][0]["status"] for node in nodes}

    def assert_all(self, *expected, cwd=None):
        statuses = self.statuses(cwd)
        self.assertEqual(len(statuses), len(LANGUAGES))
        self.assertEqual({id: status for id, status in statuses.items() if status not in expected}, {})

    def shallow_clone(self):
        clone = Repo(self.scratch / os.urandom(4).hex(), self.env)
        self.api.git("clone", "-q", "--depth", "1", self.api.path.as_uri(), clone.path)
        return clone

    def drop_scopes(self):
        """Leave the anchors as release 1.1.0 made them, with no seventh part in their hashes."""
        count = 0
        for file in (self.store / "notes").rglob("*.md"):
            text, changes = re.subn(r"(\b\d+(?:-[0-9a-f]*){5})-[0-9a-f]+", r"\1", read(file))
            put(file, text)
            count += changes
        self.assertEqual(count, len(LANGUAGES))

    def test_an_edit_of_the_original_is_a_change_with_the_copy_above_or_below(self):
        for names in self.ORDERS:
            with self.subTest(names):
                self.rewrite(*names, edited="charge")
                self.assert_all("changed")
                self.api.commit()
                self.assert_all("changed")

    def test_so_it_is_in_a_shallow_clone(self):
        for names in self.ORDERS:
            with self.subTest(names):
                self.rewrite(*names, edited="charge")
                self.api.commit()
                self.assert_all("changed", cwd=self.shallow_clone())

    def test_so_it_is_when_the_copy_was_made_and_mended_in_an_earlier_commit(self):
        self.rewrite("charge_legacy", "charge")
        self.api.commit()
        self.ok("verify", "--fix", cwd=self.api)
        self.rewrite("charge_legacy", "charge", edited="charge")
        self.assert_all("changed")

    def test_so_it_is_for_an_older_anchor_with_the_copy_below(self):
        self.drop_scopes()
        self.assert_all("unchanged")
        self.rewrite("charge", "charge_legacy", edited="charge")
        self.assert_all("changed")

    def test_so_it_is_for_an_older_anchor_with_the_copy_above(self):
        self.drop_scopes()
        self.rewrite("charge_legacy", "charge", edited="charge")
        self.assert_all("changed")

    def test_an_older_anchor_still_follows_its_code_also_in_a_shallow_clone(self):
        self.drop_scopes()
        self.api.commit({path: "\n\n" + program(path, "charge") for path in LANGUAGES})
        self.assert_all("moved")
        self.assert_all("moved", cwd=self.shallow_clone())

    def test_strict_fails_and_fix_does_not_cite_the_copy(self):
        self.write(note("range", body="See pay.py:10-13."), cwd=self.api)
        self.ok("share", "pay-py", "range", cwd=self.api)
        self.api.commit()
        self.ok("verify", "--strict", cwd=self.api)
        for names in self.ORDERS:
            with self.subTest(names):
                self.api.commit({"pay.py": program("pay.py", *names, edited="charge")})
                self.assertEqual(self.cli("--json", "verify", "--fix", cwd=self.api).json["recited"], [])
                stale = self.refused("verify", "--strict", cwd=self.api)["stale"]
                self.assertCountEqual([entry["id"] for entry in stale], ["pay-py", "range"])

    def test_a_copy_alone_or_an_edit_of_the_copy_is_no_change(self):
        for names in self.ORDERS:
            for edited in ("", "charge_legacy"):
                with self.subTest(names=names, edited=edited):
                    self.rewrite(*names, edited=edited)
                    self.assert_all("moved" if names[1] == "charge" else "unchanged")

    def test_a_function_that_is_only_renamed_is_no_change(self):
        self.rewrite("take_payment")
        self.assert_all("unchanged")

    def test_a_copy_in_another_file_is_not_followed_either(self):
        edited = program("pay.py", "charge", edited="charge")
        self.api.commit({"pay.py": edited, "legacy.py": program("pay.py", "charge")})
        self.assertEqual(self.anchors("pay-py"), [(11, "changed")])


class CopyThatStartsAlike(InRepository):
    def assert_changed(self, path, start, original, copy, indent="    "):
        body = "".join(f"{indent}step_{step} = apply(order, {step})\n" for step in range(15))
        self.api = self.repo(files={path: start + original + body})
        self.write(note("cited", body=f"See {path}:{line_in(start + original + body)}."), cwd=self.api)
        self.api.commit({path: start + original + body.replace(CITED, "refund(order)") + copy + body})
        self.assertEqual([status for _, status in self.anchors("cited")], ["changed"])

    def test_a_method_of_the_same_name_in_another_class(self):
        method = "    def charge(self):\n"
        self.assert_changed("a.py", "", f"class Till:\n{method}", f"class OldTill:\n{method}", " " * 8)

    def test_a_method_of_the_same_name_for_another_receiver(self):
        self.assert_changed("a.go", "", "func (t *Till) charge() {\n", "}\nfunc (t *OldTill) charge() {\n")

    def test_a_private_method(self):
        self.assert_changed("a.js", "class A {\n", "  #charge(order) {\n", "  }\n  #chargeLegacy(order) {\n")

    def test_a_function_that_holds_unindented_text(self):
        query = '    query = """\nwith paid as (select 1)\nSELECT total\nFROM orders\nfor update\n"""\n'
        self.assert_changed("a.py", "", f"def charge(order):\n{query}", f"def charge_legacy(order):\n{query}")

    def test_a_function_that_holds_a_label(self):
        self.assert_changed("a.c", "", "int charge(void)\n{\nretry:\n", "}\nint charge_legacy(void)\n{\nretry:\n")

    def test_an_item_of_a_list(self):
        self.assert_changed("a.yml", "jobs:\n", "  - name: charge\n", "  - name: charge-legacy\n")

    def test_a_method_whose_header_goes_on_at_its_own_indent(self):
        rest = "<T>(order: T)\n    where\n        T: Priced,\n    {\n"
        original, copy = f"    fn charge{rest}", f"    }}\n    fn charge_legacy{rest}"
        self.assert_changed("a.rs", "impl Till {\n", original, copy, " " * 8)

    def test_a_method_with_a_clause_or_label_at_its_own_indent(self):
        for clause in ("rescue", "else", "ensure", "catch", "begin", "throws Refusal", "noexcept", "retry:"):
            with self.subTest(clause):
                self.open_sandbox()
                self.assert_changed("a.cc", "class Till {\n", f"  charge()\n  {clause}\n", f"  old()\n  {clause}\n")


class EditAboveABlock(InRepository):
    def assert_moved(self, path, start, added, opening, indent=" " * 8):
        """Put `added` before the block that holds the cited line. It looks like a header, but encloses nothing."""
        block = opening + "".join(f"{indent}step_{step} = apply(order, {step})\n" for step in range(15))
        self.api = self.repo(files={path: start + block})
        self.write(note("cited", body=f"See {path}:{line_in(start + block)}."), cwd=self.api)
        self.api.commit({path: start + added + block})
        self.assertEqual(self.anchors("cited"), [(line_in(start + added + block), "moved")])

    def test_a_call_before_a_condition(self):
        self.assert_moved("a.py", "def charge(order):\n", "    log(order)\n", "    if order:\n")

    def test_a_call_of_several_lines_before_an_expression_of_several(self):
        self.assert_moved("a.rs", "fn charge() {\n", "    log(\n        order,\n    );\n", "    let total = prices\n")

    def test_parameters_that_were_put_on_lines_of_their_own(self):
        self.assert_moved("a.py", "def charge(\n    order,\n", "    retries=3,\n", "):\n    for item in order:\n")

    def test_a_function_before_code_at_the_top_level(self):
        for opening in ("if ready:", "for item in order:", "while ready:", "try:", "with lock:", "try {"):
            with self.subTest(opening):
                self.open_sandbox()
                self.assert_moved("a.py", "def charge():\n    pass\n", "def tax():\n    pass\n", f"{opening}\n", "    ")

    def test_a_function_before_the_next_ones_comment(self):
        self.assert_moved("a.js", "function charge() {\n}\n", "function tax() {\n}\n", "/**\n", " * ")


class Marked(InRepository):
    PROMPT = "Make the webhook sender retry failed deliveries"

    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"a.py": SOURCE, "docs/guide.md": "Text\n"})
        title = "Failed webhook deliveries are retried by the sender"
        self.write(
            note("broken", type="constraint", title=title, body="See a.py:10.", paths=["docs/**"]),
            note("sound", type="constraint", body="See a.py:40."),
            note("queue", title="Orders wait in a queue"),
            cwd=self.api,
        )
        self.api.commit({"a.py": SOURCE.replace("compute(10)", "other(10)")})

    def hook(self, name, **event):
        event = {"hook_event_name": name, "session_id": os.urandom(4).hex(), **event}
        result = self.cli("hook", stdin=event, cwd=self.api, prelude="agent_memory.HOOK_DEADLINE_SECONDS = 60")
        return result.json["hookSpecificOutput"]["additionalContext"]

    def tool(self, name, **arguments):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        result = json.loads(self.text("mcp", stdin=json.dumps(call) + "\n", cwd=self.api))["result"]
        return json.loads(result["content"][0]["text"])

    def assert_marks(self, text, id="broken"):
        self.assertRegex(text, rf"{id}.*{WARNING}")
        self.assertNotRegex(text, rf"sound.*{WARNING}")

    def flagged(self, entries):
        return [entry["id"] for entry in entries if entry.get("codeChanged")]

    def test_every_hook_marks_it(self):
        self.assert_marks(self.hook("SessionStart"))
        self.assert_marks(self.hook("UserPromptSubmit", prompt=self.PROMPT))
        for file in ("a.py", "docs/guide.md"):
            self.assert_marks(self.hook("PostToolUse", tool_name="Read", tool_input={"file_path": file}))

    def test_every_list_marks_it_in_text_and_in_json(self):
        lists = {
            "recall orders queue": "constraints",
            "recall zorblax": "constraints",
            "recall": "lines",
            "tree": "lines",
            "tree --all-repos": "lines",
            "search webhook": "hits",
            "list": "notes",
        }
        for command, key in lists.items():
            with self.subTest(command):
                self.assert_marks(self.text(*command.split(), cwd=self.api))
                self.assertEqual(self.flagged(self.ok(*command.split(), cwd=self.api)[key]), ["broken"])

    def test_the_tools_mark_it(self):
        constraints = self.tool("get_relevant_context", user_query="orders queue")["constraints"]
        self.assertEqual(self.flagged(constraints), ["broken"])
        self.assertEqual(self.tool("search_memory", query="webhook")["results"][0]["stale"]["status"], "changed")
        self.assertEqual([each["id"] for each in self.tool("list_memories")["memories"] if "stale" in each], ["broken"])

    def test_a_team_note_and_a_note_whose_file_is_deleted_are_marked_too(self):
        self.ok("remember", "See docs/guide.md:1", "--id", "shared", "--type", "constraint", "--team", cwd=self.api)
        (self.api.path / "docs" / "guide.md").unlink()
        self.assert_marks(self.text("recall", "orders queue", cwd=self.api), "shared")

    def test_a_note_that_is_only_named_for_want_of_room_is_marked(self):
        link = [{"rel": "depends-on", "dst": "long"}]
        self.write(note("long", body="See a.py:50. " + "Word. " * 900), {"id": "queue", "edges": link}, cwd=self.api)
        put(self.api.path / "a.py", SOURCE.replace("compute(50)", "other(50)"))
        for command in ("get queue", "recall orders queue"):
            with self.subTest(command):
                reply = self.ok(*command.split(), "--budget", "1000", cwd=self.api)
                self.assertEqual(self.flagged(reply["omitted"]), ["long"])

    def test_a_title_among_a_chats_opening_topics_is_marked(self):
        self.write(note("cache", title="Prices are cached", body="See a.py:50."), cwd=self.api)
        put(self.api.path / "a.py", SOURCE.replace("compute(50)", "other(50)"))
        self.assertRegex(self.hook("SessionStart"), "Prices are cached.{0,20}changed")

    def test_the_mark_goes_once_the_note_is_confirmed_and_moved_code_gets_none(self):
        self.ok("verify", "broken", "--confirm", cwd=self.api)
        put(self.api.path / "a.py", "import os\n" + read(self.api.path / "a.py"))
        self.assertNotIn(WARNING, self.text("tree", cwd=self.api) + self.hook("UserPromptSubmit", prompt=self.PROMPT))

    def test_another_repositorys_file_of_that_name_marks_nothing(self):
        web = self.repo("web", {"a.py": "other\n"})
        self.assertNotIn("sound", self.flagged(self.ok("tree", "--all-repos", cwd=web)["lines"]))


class OneFile(InRepository):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"a.py": SOURCE, "src/b.py": SOURCE})

    def cite(self, place, id="cited"):
        self.write(note(id, body=f"See {place} for it."), cwd=self.api)


class SharingAnOldNote(OneFile):
    def test_the_reply_says_which_note_loses_its_warning(self):
        self.write(note("old"), cwd=self.api)
        self.cite("a.py:10")
        self.api.advance(150)
        self.write(note("fresh"), cwd=self.api)
        self.assertIsNotNone(self.node("old", cwd=self.api)["stale"])
        warnings = self.ok("share", "old", "cited", "fresh", cwd=self.api)["warnings"]
        self.assertEqual([warning.split()[0] for warning in warnings if "150 commits" in warning], ["old"])

    def test_a_note_whose_code_has_changed_keeps_its_warning(self):
        self.cite("a.py:10")
        self.api.commit({"a.py": SOURCE.replace("compute(10)", "other(10)")})
        self.cli("share", "cited", cwd=self.api)
        self.assertEqual(self.node("cited", cwd=self.api)["stale"]["status"], "changed")


class SeveralLinesAndColumns(OneFile):
    def fixed(self, places, files):
        """Each citation as `verify --fix` leaves it once the files are so."""
        self.write(*(note(f"n{at}", body=f"See {place} for it.") for at, place in enumerate(places)), cwd=self.api)
        self.api.commit(files)
        self.ok("verify", "--fix", cwd=self.api)
        bodies = [self.node(f"n{at}")["body"] for at in range(len(places))]
        self.assertEqual([self.ok("verify", cwd=self.api)[key] for key in ("stale", "movable")], [[], []])
        return {place: body.removeprefix("See ").removesuffix(" for it.") for place, body in zip(places, bodies)}

    def test_a_change_of_any_listed_line_is_noticed(self):
        self.cite("a.py:20,35,50-52")
        for line, at in ((20, 0), (35, 1), (51, 2)):
            put(self.api.path / "a.py", SOURCE.replace(f"compute({line})", "other()"))
            statuses = [status for _, status in self.anchors("cited")]
            self.assertEqual(statuses, ["changed" if each == at else "unchanged" for each in range(3)])

    def test_fix_moves_every_line_and_keeps_the_column(self):
        moves = {
            "a.py:20,25": "a.py:22,27",
            "a.py:20,22": "a.py:22,24",
            "`a.py:20,25-27,40`": "`a.py:22,27-29,42`",
            "(a.py:25,20),": "(a.py:27,22),",
            "a.py:10:5": "a.py:12:5",
            "`a.py:10:5` and a.py:10:9 and a.py:10": "`a.py:12:5` and a.py:12:9 and a.py:12",
            "a.py:20, 25 times": "a.py:22, 25 times",
        }
        self.assertEqual(self.fixed(moves, {"a.py": "import os\n\n" + SOURCE}), moves)

    def test_only_the_lines_that_moved_are_changed(self):
        moves = {"a.py:10,40": "a.py:10,41", "a.py:10:5": "a.py:10:5"}
        self.assertEqual(self.fixed(moves, {"a.py": SOURCE.replace("value_25", "\nvalue_25")}), moves)

    def test_they_follow_a_renamed_file(self):
        self.api.commit({"old.py": SOURCE.replace("value", "price")})
        moves = {"old.py:20,25": "lib/new.py:20,25", "old.py:10:5": "lib/new.py:10:5"}
        self.write(*(note(f"n{at}", body=place) for at, place in enumerate(moves)), cwd=self.api)
        (self.api.path / "old.py").unlink()
        self.api.commit({"lib/new.py": SOURCE.replace("value", "price")})
        self.ok("verify", "--fix", cwd=self.api)
        self.assertEqual([self.node(id)["body"] for id in ("n0", "n1")], list(moves.values()))

    def test_a_list_of_which_only_the_first_line_was_anchored_is_not_left_half_moved(self):
        self.cite("a.py:20")
        file = self.store / "notes" / "decision" / "cited.md"
        put(file, read(file).replace("See a.py:20", "See a.py:20,25"))  # as release 1.1.0 saved it
        self.api.commit({"a.py": "import os\n\n" + SOURCE})
        self.cli("verify", "--fix", cwd=self.api)
        self.assertRegex(self.node("cited")["body"], "a.py:(22,27|20,25) ")

    def test_a_changed_line_stays_flagged_when_the_other_is_moved(self):
        self.cite("a.py:20,40")
        self.api.commit({"a.py": "import os\n\n" + SOURCE.replace("compute(40)", "other(40)")})
        self.cli("verify", "--fix", cwd=self.api)
        self.assertEqual(self.node("cited", cwd=self.api)["stale"]["status"], "changed")


@posix_only
class AnotherOwnersRepository(OneFile):
    """Git's own switch for tests makes it take the folder for another user's."""

    def setUp(self):
        super().setUp()
        self.cite("a.py:10")
        self.write(note("plain"), cwd=self.api)
        self.api.commit({"a.py": SOURCE.replace("compute(10)", "other(10)")})
        self.api.advance(149)
        git = put(self.scratch / "bin" / "git", f'#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec "{GIT}" "$@"\n')
        git.chmod(0o755)
        self.distrust = {"PATH": f"{git.parent}{os.pathsep}{self.env['PATH']}"}
        if self.spawn([git, "status"], cwd=self.api).code == 0:
            self.skipTest("this git trusts every owner")

    def test_safe_directory_in_the_environment_is_obeyed(self):
        settings = (
            {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": self.api.path},
            {"GIT_CONFIG_PARAMETERS": "'safe.directory=*'"},
        )
        self.assertIsNone(self.node("plain", cwd=self.api, env=self.distrust)["stale"])
        for setting in settings:
            with self.subTest(setting):
                options = {"cwd": self.api, "env": {**self.distrust, **setting}}
                if self.spawn(["git", "status"], **options).code:
                    self.skipTest("this git takes safe.directory from files alone")
                self.assertIn("other(10)", self.text("verify", "--diff", **options))
                self.assertEqual(self.node("plain", **options)["stale"]["commits"], 150)


class RecallForAFolder(OneFile):
    def setUp(self):
        super().setUp()
        self.cite("a.py:10", "top")
        self.cite("src/b.py", "deep")
        self.write(note("uncited", body="We run Node.js 20.1, e.g. on example.com."), cwd=self.api)
        self.write(note("theirs", body="See a.py:1."), cwd=self.repo("web", {"a.py": SOURCE}))

    def recalled(self, path, folder="."):
        return sorted(node["id"] for node in self.ok("recall", "--file", path, cwd=self.api.path / folder)["nodes"])

    def test_the_top_gives_the_notes_that_cite_any_file_however_it_is_spelled(self):
        for path, folder in ((".", "."), ("./", "."), (self.api.path, "."), ("..", "src"), ("../api", ".")):
            with self.subTest(path):
                self.assertEqual(self.recalled(path, folder), ["deep", "top"])

    def test_a_dot_in_a_subfolder_gives_that_folders_notes(self):
        self.assertEqual(self.recalled(".", "src"), ["deep"])

    def test_a_team_note_and_one_whose_file_is_gone_are_among_them(self):
        self.ok("share", "deep", cwd=self.api)
        (self.api.path / "a.py").unlink()
        self.assertEqual(self.recalled("."), ["deep", "top"])
