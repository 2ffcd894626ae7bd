"""What a plain import makes of pages, what it leaves alone, and YAML that it does not read."""

import re
import shutil

from support import Case, note, put, read
from support.imports import Importing
from support.mcp import Server

LONG = "The cache is warmed at start, and holds prices for ten minutes before they are fetched again."


class Pages(Importing):
    def imported(self, files, name="."):
        self.ok("import", self.source(files, name))
        return self.notes()

    def test_titles_say_something_and_ids_stay_as_released(self):
        notes = self.imported(
            {
                "feedback_db.md": "---\nname: feedback-db\ndescription: Tests use a real database\n---\nNo mocks.",
                "AGENTS.md": "# AGENTS.md\n\nUse tabs.",
                "Kiln.md": "## Albums\n\nNone yet.",
                "web.mdc": "---\ndescription: Typed components\nglobs: [*.{ts,tsx}, web/**]\n---\nNo any.",
            }
        )
        titles = {node["id"]: title for title, node in notes.items()}
        expected = {"feedback-db": "Tests use a real database", "agents": "Agent instructions for source"}
        self.assertEqual(titles, {**expected, "kiln": "Kiln", "web": "Typed components"})
        self.assertEqual(notes["Typed components"]["paths"], ["*.{ts,tsx}", "web/**"])

    def test_the_facts_in_an_index_are_kept(self):
        notes = self.imported({"MEMORY.md": "- [Cache](cache.md)\n- Staging is shared\n", "cache.md": LONG})
        self.assertCountEqual([node["body"] for node in notes.values()], [LONG, "- Staging is shared"])

    def test_what_an_index_says_of_a_page_goes_with_it(self):
        index = "- [Never on Fridays](cache.md) — do not use it\n- [Port](empty.md) — it is 5433"
        self.imported({"MEMORY.md": index, "cache.md": "Use it. Do not ask.", "empty.md": ""})
        self.assertEqual(self.node("cache")["body"], "Never on Fridays: do not use it\n\nUse it. Do not ask.")
        self.assertEqual(self.found("5433"), ["memory"])

    def test_a_like_page_from_another_folder_takes_no_note_of_a_deleted_one(self):
        self.imported({"monday.md": f"# Monday\n{LONG}"})
        shutil.rmtree(self.scratch / "source")
        self.ok("import", put(self.scratch / "other" / "tuesday.md", f"# Tuesday\n{LONG}"))
        self.assertCountEqual(self.notes(), ["Monday", "Tuesday"])

    def test_another_tools_map_of_paths_stays_as_it_is(self):
        self.imported({"api.md": "---\npaths:\n  /users:\n    get: x\n---\nText"})
        self.assertIn("paths:\n  /users:\n    get: x\n", read(self.node("api")["file"]))

    def test_what_release_1_0_imported_is_followed_unless_it_has_changed_since(self):
        self.imported({"cache.md": LONG, "queue.md": "One line."})
        for path in (self.store / "notes").rglob("*.md"):
            put(path, re.sub(r"(?m)^imported_.*\n", "", read(path)))
        self.write({"id": "queue", "body": "Mine."})
        reply = self.ok("import", self.scratch / "source")
        self.assertEqual((reply["imported"], self.node("queue")["body"]), (0, "Mine."))
        (self.scratch / "source" / "cache.md").rename(self.scratch / "source" / "prices.md")
        self.assertEqual(len(self.imported({})), 2)

    def test_two_pages_from_one_template_are_not_merged(self):
        self.imported(dict.fromkeys(["Kiln.md", "Loom.md"], "# Overview\n\nTo be written."))
        self.assertEqual(self.ok("compact")["merged"], [])

    def test_only_a_whole_line_outside_a_fence_is_a_link_and_it_archives_no_note_of_the_users(self):
        self.write(note("mine"))
        body = "```\n- supersedes [[Kiln]]\n```\n- supersedes [[Kiln]] in most workshops\n- supersedes [[mine]]\n"
        reply = self.ok("import", self.source({"Kiln.md": "Old.", "Oven.md": body}))
        self.assertEqual((reply["superseded"], self.ok("compact")["superseded"]), ([], []))

    def test_a_permalink_and_a_quoted_relation_make_a_link(self):
        pages = {
            "Plan.md": "---\npermalink: design/warm-start\n---\nText.",
            "Other.md": '- "depends on" [[design/warm-start]]',
        }
        self.assertEqual(self.imported(pages)["Other"]["edges"], [{"rel": "depends-on", "dst": "plan"}])

    def test_a_vaults_properties_are_searched(self):
        self.imported({"Film.md": '---\nstudio: "[[Example Pictures]]"\n---\nSeen twice.'})
        self.assertEqual((self.found("example pictures"), self.found("studio")), (["film"], []))

    def test_a_moved_folder_with_edited_and_renamed_pages_updates_its_notes(self):
        self.imported({"cache.md": LONG, "queue.md": "Orders wait in one line.", "ports.md": "8080"})
        moved = self.scratch / "moved"
        shutil.move(self.scratch / "source", moved)
        put(moved / "ports.md", "9090")
        (moved / "cache.md").unlink()
        put(moved / "prices.md", LONG.replace("ten", "five"))
        self.ok("import", moved)
        self.assertEqual((self.ok("tree")["total"], self.found("five"), self.found("9090")), (3, ["cache"], ["ports"]))


class LeftAlone(Importing):
    def why(self, reply):
        return [entry["why"] for entry in reply["skipped"]]

    def test_a_page_with_the_name_of_the_users_note_gets_another_id_every_time(self):
        self.write(note("debugging"))
        counts = [self.ok("import", self.source({"debugging.md": text}))["imported"] for text in ("A", "A", "B")]
        self.assertEqual((counts, self.ok("tree")["total"]), ([1, 0, 1], 2))
        self.assertEqual(self.node("debugging")["body"], note("debugging")["body"])

    def test_an_older_export_or_an_undated_one_does_not_roll_a_note_back(self):
        self.write(note("queue", body="First"))
        export = self.ok("export")
        self.write(note("queue", body="Second"))
        for nodes in (export["nodes"], [note("queue")], [note("queue", updated="2020-01-01")]):
            self.assertEqual(len(self.why(self.import_json(nodes))), 1)
        self.assertIn("skipped queue: the note here is newer", self.text("import", "-", stdin=nodes))
        self.assertEqual(self.node("queue")["body"], "Second")

    def test_an_old_record_does_not_supersede_a_newer_note(self):
        self.write(note("cron"))
        reply = self.import_json([note("queue", supersedes="cron", updated="2020-01-01")])
        self.assertEqual(
            (len(self.why(reply)), self.ok("compact")["superseded"], self.node("cron")["archived"]), (1, [], 0)
        )

    def test_a_page_does_not_replace_what_the_user_made_of_it(self):
        self.ok("import", self.source({"cache.md": LONG}))
        self.write({"id": "cache", "body": "Mine."})
        self.assertIn("rewritten", self.why(self.ok("import", self.source({"cache.md": "New."})))[0])
        self.assertEqual(self.node("cache")["body"], "Mine.")

    def test_a_teammate_who_imports_an_export_is_warned_of_changed_code(self):
        self.cwd = self.repo(files={"a.py": "limit = 5\n"})
        self.write(note("limit", body="Five, in a.py:1."))
        export, theirs = self.ok("export", "--repo", "api"), {"AGENT_MEMORY_HOME": self.scratch / "theirs"}
        self.ok("import", "-", stdin=export, env=theirs)
        self.assertEqual(self.ok("verify", env=theirs)["stale"], [])
        self.cwd.commit({"a.py": "limit = 6\n"})
        self.assertEqual([doubt["id"] for doubt in self.ok("verify", env=theirs)["stale"]], ["limit"])


class Frontmatter(Importing):
    def test_what_yaml_means_is_read(self):
        cases = {
            "tags: &id001\n- a\n- b": ("tags", ["a", "b"]),
            "title: !!str 007": ("title", "007"),
            "og:image: x.png\naliases: [a]": ("aliases", ["a"]),
            '"title" : Quoted': ("title", "Quoted"),
            "key: >\n  Steps:\n    - one\n    - two": ("key", "Steps:\n  - one\n  - two"),
            "title: *nix tips: part one": ("title", "*nix tips: part one"),
        }
        for number, (lines, (name, value)) in enumerate(cases.items()):
            with self.subTest(lines):
                self.ok("import", self.source({f"p{number}.md": f"---\n{lines}\n---\nText {number}"}, f"p{number}.md"))
                self.assertEqual(self.node(f"p{number}")[name], value)

    def test_the_rest_is_refused_by_import_and_opens_with_a_warning_in_the_store(self):
        cases = {
            "base: &base\n  title: T\n<<: *base": 4,
            "tags: &all [a]\naliases: *all": 3,
            "title: !secret name": 2,
            "tags: &a [a, b": 2,
            "og:image: x\ntags: a\ntags: b": 2,
            '{"title": "JSON"}': 2,
            "? title\n: Explicit": 2,
            'summary: "one\ntitle: two"': 2,
            'og:image: "open\nsite: x': 2,
        }
        for number, (lines, line) in enumerate(cases.items()):
            with self.subTest(lines):
                text = f"---\n{lines}\n---\nText"
                self.assertIn(f"line {line}:", self.refused("import", self.source({"a.md": text}, "a.md"))["error"])
                path = put(self.store / "notes" / f"n{number}.md", text)
                self.assertIn(f"n{number}.md: line {line}:", str(self.ok("get", f"n{number}")["warnings"]))
                self.write({"id": f"n{number}", "importance": 7})
                self.assertIn(lines, read(path))
                path.unlink()

    def test_a_page_that_opens_with_a_rule_is_a_page(self):
        for number, block in enumerate(
            ["Just prose\n---", "Note: read this\n\nThen go on\n---", "Note: read this", "![a](b.png)\n---"]
        ):
            self.ok("import", self.source({f"p{number}.md": f"---\n{block}\nText"}, f"p{number}.md"))
            self.assertEqual(self.node(f"p{number}")["body"], f"---\n{block}\nText")

    def test_a_list_sent_as_the_text_of_its_json_is_a_list(self):
        server, tags = Server(self), '["kitchen", "heat"]'
        server.call("write_notes", nodes=[note("a", tags=tags)])
        self.assertEqual(
            [self.node("a")["tags"], server.call("store_memory", key="b", content="B", tags=tags)["tags"]],
            [["kitchen", "heat"]] * 2,
        )


class Indexes(Case):
    def test_what_one_index_says_of_another_is_kept(self):
        put(self.cwd / "mem" / "MEMORY.md", "- [Backend](sub/MEMORY.md) — deploys need the zebra flag\n")
        put(self.cwd / "mem" / "sub" / "MEMORY.md", "The backend is in Go.\n")
        self.ok("import", "mem")
        self.assertEqual(len(self.found("zebra")), 1)
