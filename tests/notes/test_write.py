"""`write` and `remember` save what they acknowledge, and drop nothing in silence."""

import hashlib
import json
import stat

from support import Case, note, posix_only, put, read, snapshot, warnings_in
from support.generators import note_files

EDGE = {"rel": "depends-on", "dst": "queue"}


class Input(Case):
    def send(self, document):
        return self.cli("--json", "write", "--from-json", "-", stdin=document)

    def errors(self, *notes):
        failed = self.refused("write", "--from-json", "-", stdin=list(notes))["failed"]
        self.assertEqual(len(failed), len(notes))
        return [" ".join(entry["errors"]) for entry in failed]

    def test_takes_a_note_a_list_or_nodes(self):
        for id, document in {"a": note("a"), "b": [note("b")], "c": {"nodes": [note("c")]}}.items():
            reply = self.send(document).json
            written = [[entry[key] for key in ("id", "type", "created", "redacted")] for entry in reply["written"]]
            self.assertEqual(written, [[id, "decision", True, []]])
            self.assertEqual((reply["failed"], reply["compacted"]), ([], False))
        self.assertEqual(sorted(note_files(self)), ["decision/a.md", "decision/b.md", "decision/c.md"])

    def test_fills_in_defaults_times_and_the_content_hash(self):
        self.write(note("a", body="\r\nOne  \r\ntwo\r\n"))
        node = self.node("a")
        self.assertEqual((node["scope"], node["confidence"], node["importance"]), ("global", "observed", 5))
        self.assertRegex(node["created"], r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")
        self.assertEqual(node["content_hash"], hashlib.sha256(b"decision\0Title of a\0One\ntwo").hexdigest())

    def test_reads_files_as_shells_and_editors_save_them(self):
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"):
            with self.subTest(encoding):
                text = json.dumps(note(encoding, body="Café – €5"), ensure_ascii=False, indent=2)
                path = put(self.cwd / "in put.json", f"\n{text}\n\n".replace("\n", "\r\n").encode(encoding))
                self.ok("write", "--from-json", path)
                self.assertIn("Café – €5", read(self.store / "notes" / "decision" / f"{encoding}.md"))

    def test_good_notes_land_when_others_fail(self):
        reply = self.refused("write", "--from-json", "-", stdin=[note("a"), note("b", type="idea"), 7, note("c")])
        self.assertEqual([entry["id"] for entry in reply["written"]], ["a", "c"])
        self.assertEqual([entry["id"] for entry in reply["failed"]], ["b", None])
        self.assertEqual(sorted(self.found("body")), ["a", "c"])

    def test_names_every_error_at_once(self):
        bad = {"id": "Bad Id", "type": "idea", "confidence": "sure", "importance": 11, "edges": [{"rel": "likes"}]}
        (errors,) = self.errors(bad)
        for field in (*bad, "title", "body"):
            self.assertRegex(errors, rf"\b{field} ")

    def test_a_missing_repository_is_named_with_the_other_errors(self):
        (errors,) = self.errors(note("a", type="idea", scope="repo"))
        self.assertIn("type", errors)
        self.assertIn("repos", errors)

    def test_broken_json_is_named_with_its_line_and_saves_nothing(self):
        good = json.dumps(note("a"))
        for text, line in ((f"[\n{good},\n{{'id': 1}}]", 3), (f"{good}\n{good}", 2), (f"[\n{good[:-9]}", 2)):
            self.assertIn(f"line {line}", self.refused("write", "--from-json", "-", stdin=text)["error"])
        self.assertIn("nowhere.json", self.refused("write", "--from-json", "nowhere.json")["error"])
        self.assertEqual(note_files(self), {})

    def test_empty_or_fenced_input_gets_its_true_cause(self):
        self.assertIn("empty", self.refused("write", "--from-json", "-", stdin="\n")["error"])
        fenced = f"```json\n{json.dumps(note('a'))}\n```\n"
        self.assertIn("fence", self.refused("write", "--from-json", "-", stdin=fenced)["error"])
        self.assertEqual(note_files(self), {})

    def test_plain_meanings_are_normalised(self):
        table = [
            ({"repos": "web"}, {"repos": ["web"], "scope": "repo"}),
            ({"repos": "api, web"}, {"repos": ["api", "web"]}),
            ({"type": " Decision ", "confidence": "INFERRED"}, {"type": "decision", "confidence": "inferred"}),
            ({"edges": EDGE}, {"edges": [EDGE]}),
            ({"edges": {"depends_on": ["queue"]}}, {"edges": [EDGE]}),
            ({"edges": [EDGE, {"Dst": "queue", "Rel": "Depends-On"}]}, {"edges": [EDGE]}),
            ({"title": "First\r\nsecond\n"}, {"title": "First second"}),
            ({"title": 404}, {"title": "404"}),
            ({"tags": "a, b", "aliases": "why, and when?"}, {"tags": ["a", "b"], "aliases": ["why, and when?"]}),
            ({"importance": "8", "edges": None, "supersedes": ""}, {"importance": 8, "edges": [], "supersedes": None}),
            ({"created": "2026-01-31T10:00:00.5+01:00"}, {"created": "2026-01-31T09:00:00Z"}),
        ]
        self.configure(compactThreshold=100)
        self.write(*(note(f"n{at}", **given) for at, (given, _) in enumerate(table)))
        nodes = self.ok("get", *(f"n{at}" for at in range(len(table))))["nodes"]
        self.assertEqual([{key: node[key] for key in row[1]} for node, row in zip(nodes, table)], [r[1] for r in table])

    def test_unclear_values_are_refused_by_field(self):
        table = [
            *[("repos", {"name": "web"}), ("repos", [["web"]]), ("tags", {"a": 1}), ("scope", "team")],
            *[("edges", "queue"), ("edges", [{"dst": "queue"}]), ("edges", [EDGE, {"rel": "likes", "dst": "b"}])],
            *[("body", {"why": "x"}), ("body", " \n"), ("body", "a\0b"), ("title", " "), ("title", ["a"])],
            *[("importance", 0), ("importance", "high"), ("supersedes", ["b", "c"]), ("created", "01/02/2026")],
        ]
        for (field, value), errors in zip(table, self.errors(*(note("a", **{field: value}) for field, value in table))):
            self.assertIn(field, errors, value)
        self.assertEqual(note_files(self), {})

    def test_a_number_that_is_none_is_refused_for_what_it_is(self):
        for number in ("NaN", "Infinity", "-Infinity", "1e999"):
            with self.subTest(number):
                result = self.send(f'{{"importance": {number}, {json.dumps(note("a"))[1:]}')
                self.assertEqual((result.code, note_files(self)), (1, {}))
                self.assertRegex(result.out, "importance.*1.*10")
                self.assertNotRegex(result.out, "twice|unexpected")

    def test_an_unknown_field_is_left_out_and_named(self):
        for field, given in {
            "rationale": note("a", rationale="marmalade"),
            "why": note("b", edges=[{**EDGE, "why": "marmalade"}]),
        }.items():
            with self.subTest(field):
                self.assertRegex(" ".join(self.write(given)["warnings"]), rf"\b{field} .*left out")
                self.assertEqual(self.node(given["id"])["body"], given["body"])
                self.assertEqual(self.traces_of("marmalade"), [])

    def test_a_second_list_of_notes_or_a_field_given_twice_is_refused(self):
        fields = json.dumps(note("a"))[1:-1]
        for cause, document in {
            "more than nodes": {"nodes": [note("a")], "notes": [note("b")]},
            "body.* twice": f'{{"Body": "marmalade", {fields}}}',
            "title.* twice": f'{{"title": "marmalade", {fields}}}',
        }.items():
            with self.subTest(cause):
                self.assertRegex(self.refused("write", "--from-json", "-", stdin=document)["error"], cause)
                self.assertEqual(note_files(self), {})

    def test_ids_that_are_unsafe_on_any_system_are_refused(self):
        ids = [
            "con",
            "nul",
            "aux",
            "prn",
            "com1",
            "lpt9",
            "NUL",
            "../x",
            "..\\x",
            "a/b",
            "c:x",
            "a.md",
            ".",
            "é",
            "a b",
        ]
        for errors in self.errors(*map(note, ids)):
            self.assertIn("id must", errors)
        self.assertEqual([name for name in snapshot(self.scratch) if name.endswith(".md")], [])
        self.write(note("console"), note("null"), note("archive"), note("index"))
        self.assertEqual(len(self.found("body")), 4)

    def test_a_note_cannot_point_at_itself(self):
        for errors in self.errors(note("queue", edges=[EDGE]), note("a", supersedes="a")):
            self.assertIn("itself", errors)

    def test_an_edge_may_come_before_its_target(self):
        self.write(note("a", edges=[EDGE]))
        self.write(note("queue"))
        node = self.node("queue")
        self.assertEqual((node["inbound"], node["degree"]), ([{"rel": "depends-on", "src": "a"}], 1))

    def test_a_note_about_merge_conflicts_can_be_read_back(self):
        markers = "<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> topic"
        for title, body in (("Plain", markers), ("What <<<<<<< means", markers), ("Use ```", f"```\n{markers}\n```")):
            with self.subTest(title):
                self.write(note("a", title=title, body=body))
                self.assertEqual(self.node("a")["body"], body)

    @posix_only
    def test_the_store_is_private_and_ignored_by_git(self):
        self.write(note("a"), umask=0)
        self.write(note("a", body="Again."), umask=0)
        self.ok("get", "a", umask=0)
        for path in [self.store, *self.store.rglob("*")]:
            self.assertEqual(stat.S_IMODE(path.stat().st_mode), 0o700 if path.is_dir() else 0o600, path)
        self.assertEqual(read(self.store / ".gitignore").strip(), "*")


class Updates(Case):
    def test_an_update_keeps_the_fields_it_omits(self):
        kept = {"edges": [EDGE], "repos": ["api", "web"], "scope": "repo", "tags": ["ops"], "confidence": "inferred"}
        kept.update(aliases=["other name"], importance=9, created="2020-01-01T00:00:00Z", supersedes="old", key="K")
        self.write(note("a", **kept))
        reply = self.write(note("a", body="New."))
        node = self.node("a")
        self.assertFalse(reply["written"][0]["created"])
        self.assertEqual({key: node[key] for key in [*kept, "body"]}, {**kept, "body": "New."})
        self.assertGreater(node["updated"], node["created"])

    def test_an_empty_list_clears_a_field(self):
        self.write(note("a", edges=[EDGE], tags=["ops"]), note("queue"))
        self.write(note("a", edges=[], tags=[]))
        self.assertEqual((self.node("a")["tags"], self.node("queue")["inbound"]), ([], []))

    def test_a_failed_update_changes_nothing(self):
        self.write(note("a"))
        before = note_files(self)
        self.refused("write", "--from-json", "-", stdin=[note("a", body=""), note("a", body="New.", importance=99)])
        self.assertEqual(note_files(self), before)

    def test_another_type_leaves_one_file_in_the_new_folder(self):
        self.write(note("a"))
        self.write(note("a", type="constraint"))
        self.assertEqual(list(note_files(self)), ["constraint/a.md"])
        self.assertEqual(self.node("a")["type"], "constraint")

    def test_what_get_returns_can_be_edited_and_written_back(self):
        self.write(note("a", edges=[EDGE], tags=["ops"], repos=["api"]))
        self.assertEqual(self.write({**self.node("a"), "body": "Edited."})["warnings"], [])
        self.assertEqual([self.node("a")[key] for key in ("body", "edges")], ["Edited.", [EDGE]])

    def test_a_new_note_gets_its_repository_and_head_unless_it_is_global(self):
        api = self.repo("api")
        self.write(note("a"), note("b", scope="global"), cwd=api)
        self.ok("write", "--from-json", "-", "--repo", "web", "--source", "review", stdin=note("c"))
        a, b, c = self.ok("get", "a", "b", "c")["nodes"]
        self.assertEqual((a["scope"], a["repos"], a["captured_sha"]), ("repo", ["api"], api.git("rev-parse", "HEAD")))
        self.assertEqual((b["scope"], b["repos"], b["captured_sha"]), ("global", [], None))
        self.assertEqual((c["repos"], c["source"]), (["web"], "review"))

    def test_another_repository_cannot_take_an_id_by_accident(self):
        api, web, namesake = self.repo("api"), self.repo("web"), self.repo("other/api")
        self.write(note("deploy-order"), cwd=api)
        before = note_files(self)
        for place, extra in ((web, {}), (web, {"scope": "repo"}), (web, {"repos": []}), (namesake, {})):
            with self.subTest(place=place.path.name, **extra):
                other = note("deploy-order", body="Another.", **extra)
                error = self.refused("write", "--from-json", "-", stdin=other, cwd=place)["error"]
                for part in ("belongs to api", "another id", '"repos"'):
                    self.assertIn(part, error)
                self.assertEqual(note_files(self), before)
        self.write(note("deploy-order", body="Shared.", repos=["api", "web"]), cwd=web)
        for place in (api, web):
            self.assertEqual(self.ok("tree", cwd=place)["total"], 1)


class Superseding(Case):
    def active(self):
        return sorted(name for name in note_files(self) if not name.startswith("archive/"))

    def test_a_field_or_an_edge_archives_the_target_at_once(self):
        self.write(note("a"), note("c"))
        self.write(note("b", supersedes="a"), note("d", edges=[{"rel": "supersedes", "dst": "c"}]))
        self.assertEqual(self.active(), ["decision/b.md", "decision/d.md"])
        for old, new in ("ab", "cd"):
            self.assertEqual(self.refused("get", old)["successor"], new)
            self.assertEqual(self.node(old)["body"], f"Body of {old}.")

    def test_the_field_is_not_an_edge(self):
        self.write(note("a"), note("b", supersedes="a"))
        nodes = self.ok("get", "b", "--include-archived")["nodes"]
        self.assertEqual([(node["id"], node["edges"], node["degree"]) for node in nodes], [("b", [], 0)])

    def test_superseding_back_swaps_the_two_and_keeps_both_texts(self):
        for claim in (lambda id: {"supersedes": id}, lambda id: {"edges": [{"rel": "supersedes", "dst": id}]}):
            self.open_sandbox()
            self.write(note("a"), note("b", **claim("a")))
            self.write(note("a", **claim("b")))
            self.ok("compact")
            self.assertEqual(self.active(), ["decision/a.md"])
            self.assertEqual([self.node(id)["body"] for id in "ab"], ["Body of a.", "Body of b."])

    def test_a_chain_names_the_note_that_is_active_now(self):
        self.write(note("c", supersedes="b"), note("b", supersedes="a"), note("a"))
        self.assertEqual(self.active(), ["decision/c.md"])
        self.assertEqual(self.refused("get", "a")["successor"], "c")

    def test_a_circle_leaves_one_note_active(self):
        self.write(note("a", supersedes="b"), note("b", supersedes="c"), note("c", supersedes="a"))
        self.ok("compact")
        self.assertEqual(len(self.active()), 1)

    def test_a_successor_that_fails_archives_nothing(self):
        self.write(note("a"))
        self.refused("write", "--from-json", "-", stdin=note("b", supersedes="a", body=""))
        self.assertEqual(self.active(), ["decision/a.md"])

    def test_editing_a_superseded_note_says_that_it_stays_archived(self):
        self.write(note("a"), note("newer", supersedes="a"))
        self.assertIn("newer", self.write(note("a", body="Edited."))["warnings"][0])
        self.assertEqual((self.active(), self.node("a")["body"]), (["decision/newer.md"], "Edited."))


class Lookalikes(Case):
    def test_the_same_content_or_title_is_saved_with_a_warning_that_names_the_first(self):
        for title, body in (("Deploy order: API first", "Body of first."), ("deploy ORDER – api first!", "Other.")):
            self.open_sandbox()
            self.write(note("first", title="Deploy order: API first"))
            (warning,) = warnings_in(self.write(note("second", title=title, body=body)))
            self.assertIn(" first", warning)
            self.assertEqual(len(note_files(self)), 2)

    def test_unrelated_titles_are_no_collision(self):
        titles = {
            "连接池已满": "重启",
            "部署顺序": "先发布",
            "🎉": "party",
            "🔥": "fire",
            "C++": "templates",
            "C#": "linq",
        }
        notes = [note(f"n{at}", title=title, body=body) for at, (title, body) in enumerate(titles.items())]
        self.assertEqual(warnings_in(self.write(*notes)), [])


class Remember(Case):
    def remember(self, *arguments, **options):
        return self.ok("remember", *arguments, **options)["written"][0]["id"]

    def test_one_line_becomes_a_fact_with_the_rest_inferred(self):
        node = self.node(self.remember("I prefer tabs in Makefiles. Spaces break them."))
        self.assertEqual((node["type"], node["importance"], node["scope"]), ("fact", 6, "global"))
        self.assertEqual(node["body"], "I prefer tabs in Makefiles. Spaces break them.")
        self.assertIn("preference", node["tags"])
        self.assertIn("tabs", node["id"])

    def test_the_title_comes_from_code_only_if_there_is_no_prose(self):
        code = "```sql\nDROP TABLE orders;\n```"
        titles = [self.node(self.remember(text))["title"] for text in (f"{code}\nNever run this.", code)]
        self.assertEqual(titles, ["Never run this", "DROP TABLE orders;"])

    def test_flags_win_over_inference(self):
        flags = "--type constraint --title Fridays --id fri --tag a --tag b --importance 2 --global".split()
        node = self.node(self.remember("Never release on a Friday", *flags, cwd=self.repo()))
        fields = [node[key] for key in ("id", "type", "title", "tags", "importance", "scope")]
        self.assertEqual(fields, ["fri", "constraint", "Fridays", ["a", "b"], 2, "global"])

    def test_an_alias_finds_it_and_outlasts_saying_it_again(self):
        id = self.remember("Staging resets nightly", "--alias", "where did my data go, again?", "--alias", "wipe")
        self.remember("Staging resets nightly")
        self.assertEqual(
            (self.found("wipe"), self.node(id)["aliases"]), ([id], ["where did my data go, again?", "wipe"])
        )

    def test_different_texts_never_share_a_note(self):
        texts = ["Deploy order. API first.", "Deploy order. Web first.", "连接池已满", "部署顺序", "🎉", "con", "../x"]
        ids = [self.remember(text) for text in texts]
        self.assertEqual([node["body"] for node in self.ok("get", *ids)["nodes"]], texts)

    def test_the_same_text_twice_is_one_note(self):
        self.assertEqual(self.remember("Staging resets nightly"), self.remember("Staging resets nightly"))
        self.assertEqual(len(note_files(self)), 1)

    def test_the_same_text_in_two_repositories_is_known_in_both(self):
        places = [self.repo("api"), self.repo("web")]
        for place in places:
            self.remember("Run make first", cwd=place)
        self.assertEqual([self.ok("tree", cwd=place)["total"] for place in places], [1, 1])

    def test_blank_text_saves_nothing(self):
        self.assertNotEqual(self.cli("remember", "  ").code, 0)
        self.assertEqual(note_files(self), {})


class Inline(Case):
    def test_the_json_itself_is_an_argument(self):
        body = "It's Müller → 東京, $HOME and `id`."
        self.ok("write", "--from-json", json.dumps(note("a", body=body), ensure_ascii=False).replace("'", "\\u0027"))
        self.ok("write", f"--from-json=\n {json.dumps([note('b', body='x' * 5000)])}")
        self.assertEqual((self.node("a")["body"], len(self.node("b")["body"])), (body, 5000))

    def test_handoffs_and_checkpoints_take_it_too(self):
        self.ok("handoff", "write", "--from-json", '{"id": "t", "title": "Marmalade", "next_action": "Go"}')
        self.ok("checkpoint", "--from-json", '{"done": ["Walnut"]}')
        self.assertRegex(self.text("context"), r"(?s)Walnut.*Marmalade")

    def test_a_file_of_such_a_name_comes_first(self):
        put(self.cwd / "[draft].json", json.dumps(note("a")))
        self.assertEqual(self.ok("write", "--from-json", "[draft].json")["written"][0]["id"], "a")

    def test_a_fault_is_named_without_repeating_the_input(self):
        error = self.refused("write", "--from-json", '{"id": "a", "body": "marmalade",}')["error"]
        self.assertEqual(error, "--from-json: line 1: not valid JSON; remove the trailing comma")
