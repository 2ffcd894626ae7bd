"""Notes typed in an editor or touched by a sync tool are read as meant, and keep what is not ours."""

import os

from support import Case, note, obey_file_modes, posix_only, put, read
from support.generators import call, note_files

EDGES = [{"rel": "depends-on", "dst": "x"}, {"rel": "applies-to", "dst": "y"}]
CONFLICT = "<<<<<<< HEAD\ntitle: Ours\n=======\ntitle: Theirs\n>>>>>>> topic\n"


def document(frontmatter, body="Text."):
    return f"---\n{frontmatter}\n---\n\n{body}\n"


class HandEdits(Case):
    def place(self, name, content):
        return put(self.store / "notes" / name, content)

    def assert_read_as(self, content, expected, name="a.md", id="a", warnings=0):
        with self.subTest(content):
            path = self.place(name, content)
            before, reply = note_files(self), call(self, "get", ids=[id], include_archived=True)
            after = note_files(self)
            path.unlink()
            self.assertEqual((reply["ok"], len(reply["warnings"]), after), (True, warnings, before), reply)
            self.assertEqual({key: reply["nodes"][0][key] for key in expected}, expected)


class Freshness(HandEdits):
    def test_the_next_command_sees_an_edit_an_addition_and_a_deletion(self):
        self.write(note("edited", body="apple"), note("deleted", body="cherry"))
        path = self.store / "notes" / "decision" / "edited.md"
        put(path, read(path).replace("apple", "melon"))
        self.assertEqual((self.found("melon"), self.found("apple")), (["edited"], []))
        self.place("added.md", "banana")
        self.assertEqual(self.found("banana"), ["added"])
        path.with_name("deleted.md").unlink()
        self.assertEqual(self.found("cherry"), [])

    @posix_only
    def test_an_edit_that_keeps_the_size_and_the_time_is_seen(self):
        path = self.place("a.md", "apple")
        status = path.stat()
        self.ok("tree")
        put(path, "melon")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        self.assertEqual(self.found("melon"), ["a"])

    def test_moving_a_file_into_the_archive_archives_it(self):
        self.write(note("a"))
        (self.store / "notes" / "archive").mkdir(exist_ok=True)
        (self.store / "notes" / "decision").rename(self.store / "notes" / "archive" / "decision")
        self.assertTrue(self.refused("get", "a")["archived"])

    def test_files_of_editors_and_systems_are_no_notes(self):
        for name in (".obsidian/x.md", ".trash/x.md", "._a.md", ".a.md.swp", "a.md~", "a.md.bak", "Thumbs.db", "a.png"):
            self.place(name, b"\0\1\2")
        reply = self.ok("tree")
        self.assertEqual((reply["total"], reply["warnings"]), (0, []))

    @posix_only
    def test_a_linked_vault_is_read_and_written_in_place_and_a_loop_ends(self):
        target = put(self.home / "vault" / "a.md", "apple")
        self.write(note("b"))
        (self.store / "notes" / "vault").symlink_to(target.parent)
        (target.parent / "back").symlink_to(self.store / "notes")
        (self.store / "notes" / "gone.md").symlink_to(self.home / "nowhere")
        self.assertEqual(self.write({"id": "a", "body": "melon"})["warnings"], [])
        self.assertIn("melon", read(target))
        self.assertEqual(self.ok("tree")["total"], 2)

    @posix_only
    def test_a_link_to_a_file_in_the_store_is_a_note_unless_that_file_is_one(self):
        for name, target in (("draft.md", ".drafts/x.md"), ("text.md", "y.txt"), ("again.md", "z.md")):
            file = self.place(target, "apple")
            (self.store / "notes" / name).symlink_to(file)
        self.assertCountEqual(self.found("apple"), ["draft", "text", "z"])


class Reading(HandEdits):
    def test_encodings_and_line_ends(self):
        text = document("id: a\ntype: decision\ntitle: Café – €5\ntags:\n  - x", "Naïve\n\n“two”")
        expected = {"type": "decision", "title": "Café – €5", "tags": ["x"], "body": "Naïve\n\n“two”"}
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"):
            for ending in ("\n", "\r\n", "\r"):
                data = text.replace("\n", ending).encode(encoding)
                self.assert_read_as(data, expected, warnings=int(encoding == "cp1252"))  # it could be another

    def test_titles(self):
        for typed, title in {
            "Fix: cache": "Fix: cache",
            "'it''s: #1'": "it's: #1",
            '"tab\\tand \\"quote\\" \\u00e9" # why': 'tab\tand "quote" é',
            '"C:\\Users\\me"': "C:\\Users\\me",
            "Cache # a comment": "Cache",
            "C# and issue #2": "C# and issue #2",
            ">-\n  folded\n  lines": "folded lines",
            "|\n  kept # too\n": "kept # too",
            "wrapped\n  by an editor": "wrapped by an editor",
            "\n  on the next line": "on the next line",
            '"quoted and\n  wrapped"': "quoted and wrapped",
            "[WIP] cache": "[WIP] cache",
            '"Fast" is relative': '"Fast" is relative',
            "Fix:\n  cache": "Fix: cache",
            **{same: same for same in ("no", "2026-12-25", "007", "1.10", "*bold*", "@team", "`make` first", "50%")},
        }.items():
            self.assert_read_as(document(f"title: {typed}\ntype: system"), {"title": title, "type": "system"})

    def test_lists(self):
        for typed in (
            *[" [a, b]", " [ 'a' , \"b\", ]", " [a,\n  b]", " [\n  a, # first\n  b\n]", " a, b", " [a, b] # two"],
            *["\n  - a\n  - b", "\n- a\n- b", "\n\t- a\n\t- b", " # two\n  - a # first\n\n  # then\n  - 'b'"],
        ):
            self.assert_read_as(document(f"repos:{typed}\ntags:{typed}"), {"repos": ["a", "b"], "tags": ["a", "b"]})
        self.assert_read_as(document("tags: #a #b\naliases:\nrepos: ~"), {"aliases": [], "scope": "global"})

    def test_edges(self):
        for typed in (
            "\n  - dst: x\n    rel: depends-on\n  - rel: applies-to\n    dst: y",
            "\n- rel: depends-on # why\n  dst: 'x'\n\n# next\n- Rel: Applies-To\n  Dst: y",
            "\n  - {rel: depends-on, dst: x}\n  - { dst: y, rel: applies-to }",
            ' [{rel: depends-on, dst: x}, {"rel":"applies-to","dst":"y"}]',
            '\n  -\n    rel: depends-on\n    dst: x\n  -   rel: applies-to\n      dst: "[[y]]"',
        ):
            self.assert_read_as(document(f"edges:{typed}\ntitle: After"), {"edges": EDGES, "title": "After"})

    def test_keys_fences_and_spacing(self):
        for text in (
            document("Type: Decision\nTITLE: T"),
            document("# about\n\ntype :   decision  \n\n'title':\tT\n# end"),
            document("  type: decision\n  title: T"),
            document("type:decision\ntitle:T"),
            document("type:\xa0decision\ntitle:\xa0T"),
            "\n\n---  \ntype: decision\ntitle: T\n---\t\nText.",
            "---\ntype: decision\ntitle: T\n...\nText.\n\n\n\x1a",
        ):
            self.assert_read_as(text, {"type": "decision", "title": "T", "body": "Text."})

    def test_dates(self):
        for typed in (
            "2026-01-31",
            "2026/1/31",
            "2026-01-31 00:00",
            "2026-01-31T01:00:00+01:00",
            "'2026-01-31T00:00Z'",
        ):
            self.assert_read_as(document(f"created: {typed}"), {"created": "2026-01-31T00:00:00Z"})

    def test_id_title_and_type_come_from_name_heading_and_folder(self):
        for name, content, id, type, title in (
            ("decision/use-redis.md", "# Why Redis\n\nFast.", "use-redis", "decision", "Why Redis"),
            ("Team Café_notes.md", "No heading.", "team-cafe-notes", "fact", "Team Café notes"),
            ("work/Constraints/2026/a.md", document("tags: [x]", "## Deep"), "a", "constraint", "Deep"),
            ("archive/system/a.md", "---\n---\n# Old", "a", "system", "Old"),
            ("decision/any name.md", document("id: a\ntype: system\ntitle: T"), "a", "system", "T"),
            ("a.md", "", "a", "fact", "a"),
        ):
            self.assert_read_as(content, {"id": id, "type": type, "title": title}, name, id)

    def test_names_in_other_scripts_are_different_notes(self):
        for name in ("连接池.md", "部署.md", "план.md"):
            self.place(name, "Text.")
        self.assertCountEqual([row["title"] for row in self.ok("tree")["lines"]], ["连接池", "部署", "план"])

    def test_rules_and_examples_in_a_body_are_text(self):
        for body in (
            "---\n\nA rule, then prose.\n\n---\nMore.",
            f"Example:\n```\n{CONFLICT}```",
            f"Example:\n~~~\n{CONFLICT}~~~",
            f"```js `release 1.0.0 took this for a fence`\n{CONFLICT}End",
            "Head\n=======\nText",
        ):
            self.assert_read_as(body, {"body": body})

    def test_written_titles_come_back_as_those_strings(self):
        titles = ["no", "2026-12-25", "007", "a #2", "null", "[x]", "a: b", "'q'", "---"]
        self.write(*(note(f"n{at}", title=title) for at, title in enumerate(titles)))
        (self.store / "index.db").unlink()
        self.assertEqual([row["title"] for row in self.ok("tree")["lines"]], titles)


class Keeping(HandEdits):
    FOREIGN = (
        "owner: Platform team  # ask first",
        "review:\n  by: [a, b]\n  # inner\n  notes: |\n    one\n\n    # two\n  when: &date 2026-01-31",
        "Due Date: *date",
        "links:\n- one\n- two",
    )
    COMMENTS = ("# top", "# beside the type", "# inside a list", "# on an edge", "# last")

    def test_unknown_keys_and_comments_survive_every_rewrite(self):
        ours = "# top\nid: a\ntype: decision # beside the type\ntitle: T\ncreated: 2020-01-01\ntags:\n  # inside a list"
        ours += "\n  - x\nedges:\n  - rel: depends-on # on an edge\n    dst: x"
        self.place("a.md", document("\n".join([ours, *self.FOREIGN, "# last"])).replace("\n", "\r\n"))
        for command, arguments in (
            ("compact", {}),
            ("restore", {"id": "a"}),
            ("write", {"from_json": [note("a", type="system", tags=[], edges=[])]}),
            ("write", {"from_json": [note("twin", type="system", title="Title of a", body="Body of a.", tags="t")]}),
            ("compact", {}),
            ("verify", {"ids": ["a"], "confirm": True}),
            ("archive", {"id": "a"}),
            ("restore", {"id": "a", "version": 1}),
            ("write", {"from_json": [note("b", supersedes="a")]}),
        ):
            self.assertTrue(call(self, command, **arguments)["ok"])
            (path,) = (self.store / "notes").rglob("a.md")
            for part in self.FOREIGN + self.COMMENTS:
                self.assertEqual(read(path).count(part), 1, f"{part} after {command}")

    def test_an_unknown_key_inside_an_edge_survives(self):
        path = self.place("decision/a.md", document("edges:\n  - rel: depends-on\n    dst: x\n    why: marmalade"))
        self.write(note("a"))
        self.assertIn("marmalade", read(path))

    def test_a_value_that_cannot_be_used_is_named_with_its_line_and_survives(self):
        path = self.place("decision/a.md", document("title: T\nimportance: very high\ncreated: 01/02/2026"))
        warnings = self.ok("get", "a")["warnings"]
        self.assertRegex(" ".join(warnings), r"a\.md: line 3: importance .*a\.md: line 4: created")
        self.write(note("a"))
        self.assertIn("importance: very high\n# created: 01/02/2026\n", read(path))

    def test_one_mistyped_edge_does_not_take_the_others_with_it(self):
        self.place("a.md", document("edges:\n  - {rel: depends-on, dst: x}\n  - {rel: relates-to, dst: y}"))
        reply = self.ok("get", "a")
        self.assertIn("relates-to", reply["warnings"][0])
        self.assertEqual(reply["nodes"][0]["edges"], EDGES[:1])

    def test_reads_change_no_byte_and_no_time(self):
        path = self.place("a.md", document("Title: 'Odd'   # form").encode("utf-16"))
        before = note_files(self), path.stat().st_mtime_ns
        for command in ("get a", "search odd", "recall odd", "tree", "context", "export", "index", "doctor --fix"):
            self.ok(*command.split())
        self.assertEqual((note_files(self), path.stat().st_mtime_ns), before)


class Unreadable(HandEdits):
    def test_each_kind_is_named_with_its_line_and_other_notes_work(self):
        broken = {
            "list": (document("id: list\ntags: [a, b\ntitle: T"), 3),
            "quote": (document('id: quote\n\nsource: "open'), 4),
            "fence": ("---\nid: fence\ntitle: T\n", 1),
            "twice": (document("title: One\ntitle: Two"), 3),
            "merge-head": (document(f"id: merge-head\n{CONFLICT}"), 3),
            "merge-body": (document("id: merge-body", CONFLICT), 5),
            "merge-after-example": (f"```\n{CONFLICT}```\n{CONFLICT}", 8),
            "binary": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), 1),
            "zeroes": (bytes(4096), 1),
        }
        self.write(note("good"))
        for name, (content, _) in broken.items():
            self.place(f"{name}.md", content)
        before, said = note_files(self), {"doctor": str(self.refused("doctor", "--fix")["checks"])}
        for command in ("get good", "search body", "recall body", "tree", "list", "summary", "context", "index"):
            said[command] = " ".join(self.ok(*command.split())["warnings"])
        said["text"] = self.cli("tree").err
        for name, (_, line) in broken.items():
            with self.subTest(name):
                self.assertEqual([command for command in said if f"{name}.md: line {line}:" not in said[command]], [])
        self.assertEqual(note_files(self), before)

    def test_asking_for_it_gives_the_cause_and_mending_it_ends_the_warning(self):
        self.place("a.md", document("tags: [a, b"))
        self.assertIn("a.md: line 2", self.refused("get", "a")["error"])
        self.place("a.md", document("tags: [a, b]"))
        self.assertEqual(self.ok("get", "a")["warnings"], [])

    @posix_only
    def test_a_file_or_folder_without_permission_is_named_until_it_has_it(self):
        self.write(note("a"), note("b", type="fact"), note("c", type="system"))
        closed = [self.store / "notes" / "decision" / "a.md", self.store / "notes" / "fact"]
        for mode, total, expected in ((0, 1, closed), (0o700, 3, [])):
            for path in closed:
                path.chmod(mode)
            reply = self.ok("tree", preexec_fn=obey_file_modes)
            named = [path for path in closed if f"{path}: " in " ".join(reply["warnings"])]
            self.assertEqual((reply["total"], named), (total, expected), reply)

    @posix_only
    def test_a_pipe_or_a_link_to_itself_stops_nothing(self):
        self.write(note("a"))
        os.mkfifo(self.store / "notes" / "pipe.md")
        (self.store / "notes" / "loop.md").symlink_to("loop.md")
        self.assertEqual(self.found("body", timeout=60), ["a"])


class Copies(HandEdits):
    def copy_of_db(self, name):
        self.open_sandbox()
        self.write(note("db", body="Original."))
        text = read(self.store / "notes" / "decision" / "db.md").replace("Original.", "Copy.")
        return self.place(name, text), text

    def test_the_active_properly_named_file_wins_and_the_other_is_reported_and_left_alone(self):
        names = ["db (conflicted copy).md", "db.sync-conflict-20260131-ABC.md", "db 2.md", "Copy of db.md"]
        for name in [*(f"decision/{name}" for name in names), "archive/decision/db.md", "backup/db.md", "db.md"]:
            with self.subTest(name):
                path, text = self.copy_of_db(name)
                reply = call(self, "get", ids=["db"])
                self.assertEqual(reply["nodes"][0]["body"], "Original.")
                self.assertIn(str(path), reply["warnings"][0])
                call(self, "write", from_json=note("db", body="Updated."))
                call(self, "compact")
                checks = call(self, "doctor", fix=True)["checks"]
                self.assertIn(str(path), " ".join(check["detail"] for check in checks))
                self.assertEqual((call(self, "get", ids=["db"])["nodes"][0]["body"], read(path)), ("Updated.", text))

    def test_a_conflict_copy_does_not_revive_a_note_that_was_put_away(self):
        for command, stdin in ((["archive", "db"], b""), (["write", "--from-json", "-"], note("b", supersedes="db"))):
            with self.subTest(command[0]):
                path, text = self.copy_of_db("decision/db (conflicted copy).md")
                self.ok(*command, stdin=stdin)
                self.ok("compact")
                node = self.node("db")
                self.assertEqual((node["archived"], node["body"]), (1, "Original."))
                self.assertEqual(read(path), text)

    def test_a_copy_does_not_hide_a_write_that_changes_the_type(self):
        self.copy_of_db("old/db.md")
        self.write(note("db", type="system", body="Updated."))
        self.assertEqual(self.node("db")["body"], "Updated.")

    def test_a_new_note_does_not_overwrite_a_file_that_holds_another_id(self):
        self.place("decision/a.md", document("id: renamed", "Mine."))
        self.write(note("a"))
        self.assertEqual([self.node(id)["body"] for id in ("renamed", "a")], ["Mine.", "Body of a."])
