"""Import from every format: damaged records, ordinary variants of the files, and running it twice."""

import json
import shutil

from support import COMPAT, Case, note, read, snapshot
from support.imports import SAVED_AS, Importing
from support.mcp import Server

HUB = json.loads(read(COMPAT / "hub-memories.json"))
EXPORT = json.loads(read(COMPAT / "node-export.json"))
GRAPH = [
    {"type": "entity", "name": "Order Service", "entityType": "service", "observations": ["Runs in Zürich", "In Go"]},
    {"type": "entity", "name": "Ledger (EU)", "entityType": "database", "observations": ["Lags two seconds"]},
    {"type": "relation", "from": "Order Service", "to": "Ledger (EU)", "relationType": "depends_on"},
    {"type": "relation", "from": "Order Service", "to": "Payments Team", "relationType": "owned by"},
]
PAGES = {
    "MEMORY.md": "- [Testing](feedback_testing.md): real databases\n",
    "feedback_testing.md": "---\nname: Real databases\ndescription: No mocks\ntype: feedback\n---\nMocks hid a bug.\n",
    "user_role.md": "---\nname: Role\ndescription: Backend\nmetadata:\n  type: user\n---\nWorks in Zürich.\n",
    "design/Cache Plan.md": "---\ntitle: The cache\ntags:\n- speed\npermalink: design/cache-plan\n---\n"
    "- depends_on [[Plain]]\n- inspired_by [[Elsewhere]]\n",
    "Plain.md": "# A plain page\n\nNo frontmatter here.\n",
    ".obsidian/snippet.md": "Settings of the editor\n",
}


def json_lines(items):
    return "".join(json.dumps(item, ensure_ascii=False) + "\n" for item in items)


def indented(document):
    return json.dumps(document, ensure_ascii=False, indent=2)


# For each format: its files, the one to import, and how many notes they give.
FORMATS = {
    "export": ({"export.json": indented(EXPORT)}, "export.json", 9),
    "hub": ({"memories.json": indented(HUB)}, "memories.json", 5),
    "graph": ({"memory.jsonl": json_lines(GRAPH)}, "memory.jsonl", 2),
    "markdown": (PAGES, ".", 4),
}


class EveryFormat(Importing):
    def files(self):
        return {name: data for name, data in snapshot(self.store).items() if name != "index.db"}

    def test_a_dry_run_and_a_second_run_change_nothing_and_the_source_is_untouched(self):
        for format, (files, name, count) in FORMATS.items():
            with self.subTest(format):
                path, repo = self.open_sandbox().source(files, name), self.repo()
                source = snapshot(self.scratch / "source")
                self.assertEqual(self.ok("import", path, "--dry-run")["imported"], count)
                self.assertEqual(snapshot(self.home), {})
                self.assertEqual(self.ok("import", path, cwd=repo)["imported"], count)
                after = self.files()
                self.assertEqual(self.ok("import", path)["imported"], 0)
                self.assertEqual(self.files(), after)
                self.assertEqual(snapshot(self.scratch / "source"), source)
                for node in self.notes().values():
                    self.assertEqual((node["source"], "api" in node["repos"]), ("import", False))
                self.assertEqual(self.traces_of(repo.git("rev-parse", "HEAD")[:7]), [])

    def test_other_encodings_and_line_ends_give_the_same_notes(self):
        for format, (files, name, count) in FORMATS.items():
            self.ok("import", self.open_sandbox().source(files, name))
            for variant, save in SAVED_AS.items():
                with self.subTest(format=format, variant=variant):
                    reply = self.ok("import", self.source(files, name, save), "--dry-run")
                    self.assertEqual((reply["imported"], reply["unchanged"]), (0, count))

    def test_a_file_that_is_none_of_them_is_refused_by_name(self):
        files = {"empty.json": "", "package.json": '{"name": "app", "version": "1.0.0"}', "a.csv": "key,content\na,b"}
        files.update({"cut.json": indented(HUB)[:400], "photo.png": "\x89PNG\0\0", "bare/a.txt": "x", "n.json": "7"})
        for name in [*files, "bare", "missing.json"]:
            with self.subTest(name):
                self.assertIn(name.split("/")[0], self.refused("import", self.source(files, name))["error"])
        self.assertEqual(self.notes(), {})


class Exports(Importing):
    def test_the_originals_export_arrives_whole(self):
        self.import_json(EXPORT)
        notes = self.notes()
        for node in EXPORT["nodes"]:
            self.assertEqual({name: notes[node["title"]][name] for name in node}, {**node, "source": "import"})

    def test_damaged_records_are_reported_and_the_rest_land(self):
        nodes = [note("first"), note("bad", type="rumour"), 7, None, {"id": "bare"}, note("first", body="x"), note("z")]
        reply = self.import_json({"nodes": nodes}, self.refused)
        self.assertEqual([entry["id"] for entry in reply["failed"]], ["bad", None, None, "bare", "first"])
        self.assertCountEqual(self.found("body"), ["first", "z"])

    def test_a_replaced_note_goes_to_history(self):
        self.write(note("queue", body="Local text"))
        self.import_json([note("queue", body="Imported text", updated="2099-01-01")])
        self.assertEqual(self.node("queue")["body"], "Imported text")
        self.ok("restore", "queue", "--version", "1")
        self.assertEqual(self.node("queue")["body"], "Local text")

    def test_a_commit_in_the_file_is_not_taken_for_one_of_ours(self):
        self.import_json([note("queue", captured_sha="ab12" * 10, repos=["api"])])
        self.assertIsNone(self.node("queue")["captured_sha"])

    def test_old_notes_do_not_decay_on_arrival(self):
        self.import_json([note("old", created="2019-01-01T00:00:00Z", updated="2019-01-02T00:00:00Z")])
        self.assertEqual(self.ok("compact")["decayed"], [])

    def test_a_superseded_note_is_archived_and_a_second_run_leaves_it_so(self):
        nodes = [note("old"), note("new", supersedes="old")]
        self.assertEqual([self.import_json(nodes)["imported"] for _ in range(2)], [2, 0])
        self.assertTrue(self.node("old")["archived"])


class HubMemories(Importing):
    def test_each_memory_is_found_under_its_old_key_with_all_that_it_had(self):
        self.assertEqual(self.ok("import", COMPAT / "hub-memories.json")["imported"], 5)
        server = Server(self)
        listed = server.listed()
        for memory in HUB["memories"]:
            kept, key = ("content", "tags", "importance", "accessCount"), memory["key"]
            self.assertEqual([listed[key][name] for name in kept], [memory[name] for name in kept])
            self.assertIn(key, server.search(key))
            self.assertEqual(server.search(memory["content"])[0], key)
            self.assertIn("exists", server.error("store_memory", key=key, content="Again"))
            node = self.node(listed[key]["id"])
            self.assertEqual([node["type"], node["scope"]], ["fact", "global"])
            self.assertEqual([node["created"], node["updated"]], ["2026-12-25T06:14:26Z"] * 2)

    def test_damaged_memories_are_reported_and_the_rest_land(self):
        damaged = [{"key": "no content"}, {"content": "No key"}, "text", {"key": "a", "content": {"b": 1}}]
        reply = self.import_json({"memories": [*damaged, *HUB["memories"]]}, self.refused)
        self.assertEqual((reply["imported"], len(reply["failed"])), (5, 4))

    def test_a_failure_names_the_memory_by_its_key(self):
        reply = self.import_json({"memories": [{"key": "Lunch Hour", "content": ""}]}, self.refused)
        self.assertEqual(reply["failed"][0]["id"], "Lunch Hour")

    def test_other_spellings_of_the_same_data_give_the_same_notes(self):
        memory = HUB["memories"][1]
        self.import_json({"memories": [memory]})
        variants = [{"importance": "9"}, {"importance": 9.0}, {"tags": "task"}, {"extra": {"a": None}}]
        variants += [{"accessCount": None}, {"createdAt": "2026-12-25T07:14:26+01:00"}, {"id": 7}]
        documents = [{"memories": [{**memory, **variant}]} for variant in variants]
        documents += [[memory], {"Memories": [{name.upper(): value for name, value in memory.items()}]}]
        for document in documents:
            with self.subTest(document):
                self.assertEqual(self.import_json(document)["unchanged"], 1)

    def test_the_command_is_suggested_until_it_has_been_run(self):
        path = self.home / ".agent-memory" / "memories.json"

        def suggestions():
            outputs = [self.text("setup"), self.text("doctor"), str(Server(self).call("memory_summary"))]
            return ["agent-memory import" in output and "memories.json" in output for output in outputs]

        self.assertEqual(suggestions(), [False] * 3)
        path.parent.mkdir()
        shutil.copy(COMPAT / "hub-memories.json", path)
        self.ok("import", path, "--dry-run")
        self.assertEqual(suggestions(), [True] * 3)
        self.assertEqual(self.ok("import", "~/.agent-memory")["imported"], 5)
        self.assertEqual(suggestions(), [False] * 3)


class ReferenceServer(Importing):
    def test_our_relations_become_edges_and_others_stay_in_the_body(self):
        self.import_json(json_lines(GRAPH))
        notes = self.notes()
        service = notes["Order Service"]
        self.assertEqual(service["edges"], [{"rel": "depends-on", "dst": notes["Ledger (EU)"]["id"]}])
        self.assertRegex(service["body"], "(?s)Runs in Zürich.*In Go.*\n.*owned by Payments Team")

    def test_a_damaged_line_is_named_and_the_rest_land(self):
        lines = json_lines(GRAPH).splitlines()
        for position, damage in ((0, '{"type": "entity", "na'), (2, "\0\0\0"), (4, '{"type":')):
            with self.subTest(repr(damage)):
                text = "\n".join([*lines[:position], damage, *lines[position:]])
                reply = self.refused("import", self.source({"memory.json": text}, "memory.json"), "--dry-run")
                self.assertEqual(reply.get("imported"), 2)
                self.assertRegex(reply["error"], rf"line {position + 1}\b")

    def test_an_entity_without_a_name_and_a_relation_between_strangers_are_reported(self):
        damaged = [{"type": "entity", "observations": ["Lost"]}, {**GRAPH[2], "from": "A", "to": "B"}]
        reply = self.import_json(json_lines(damaged + GRAPH), self.refused)
        self.assertEqual((reply["imported"], len(reply["failed"])), (2, 2))

    def test_names_are_free_text_and_never_share_a_note(self):
        names = ["C++", "C#", "c", "订单", "账本", "con", "../x", "Ledger", "ledger", "x" * 150, "x" * 151]
        self.import_json(json_lines({**GRAPH[1], "name": name} for name in names))
        self.assertCountEqual(self.notes(), names)

    def test_the_order_and_the_wrapping_of_the_lines_do_not_matter(self):
        graph = [*GRAPH, {**GRAPH[1], "name": "ledger eu", "observations": ["Another thing"]}]
        self.import_json(json_lines(graph))
        grouped = {"entities": [*graph[:2], graph[4]], "relations": graph[2:4]}
        for name, document in {"reversed": json_lines(graph[::-1]), "list": graph, "grouped": grouped}.items():
            with self.subTest(name):
                self.assertEqual(self.ok("import", "-", "--dry-run", stdin=document)["written"], [])


class Markdown(Importing):
    def test_pages_of_claude_code_obsidian_and_basic_memory(self):
        self.ok("import", self.source(PAGES))
        notes = self.notes()
        self.assertCountEqual(notes, ["Real databases", "Role", "The cache", "A plain page"])
        self.assertRegex(notes["Real databases"]["body"], "(?s)No mocks.*Mocks hid a bug")
        self.assertEqual([notes[title]["type"] for title in ("Real databases", "Role")], ["convention", "fact"])
        self.assertEqual(notes["The cache"]["tags"], ["speed"])
        self.assertEqual(notes["The cache"]["edges"], [{"rel": "depends-on", "dst": notes["A plain page"]["id"]}])
        self.assertIn("inspired_by [[Elsewhere]]", notes["The cache"]["body"])

    def test_a_link_finds_its_page_by_title_or_permalink(self):
        for target in ("The cache", "design/cache-plan", "Cache Plan|the plan"):
            with self.subTest(target):
                self.ok("import", self.source({**PAGES, "Other.md": f"# Other\n- depends_on [[{target}]]"}))
                notes = self.notes()
                self.assertEqual(notes["Other"]["edges"], [{"rel": "depends-on", "dst": notes["The cache"]["id"]}])

    def test_damaged_pages_are_named_and_the_rest_land(self):
        reply = self.refused("import", self.source({**PAGES, "a.md": "---\ntags: [a, b\n---\nx", "b.md": "\0\1\2" * 9}))
        self.assertEqual((reply["imported"], [entry["id"] for entry in reply["failed"]]), (4, ["a.md", "b.md"]))
        self.assertIn("line 2", reply["error"])

    def test_frontmatter_that_means_something_else_in_a_vault_does_not_stop_a_page(self):
        lines = ["id: 202401011200", "id: Some Page", "source: [a, b]", "created: last spring", "importance: high"]
        lines += ["scope: team", "tags: '#a #b'", "aliases:", "type: [book]", "description: Use this: always"]
        pages = {f"p{number}.md": f"---\n{line}\n---\nText {number}" for number, line in enumerate(lines)}
        self.assertEqual(self.ok("import", self.source(pages))["imported"], len(lines))

    def test_pages_of_one_name_stay_apart_when_another_is_added_later(self):
        self.ok("import", self.source({"web/Setup.md": "# Web\nRun the bundler"}))
        id = self.notes()["Web"]["id"]
        self.ok("import", self.source({"api/Setup.md": "# API\nRun the migrations"}))
        notes = self.notes()
        self.assertEqual((sorted(notes), notes["Web"]["id"]), (["API", "Web"], id))

    def test_the_memory_folders_of_two_projects_do_not_overwrite_each_other(self):
        self.source({f"{name}/feedback_testing.md": f"# Tests of {name}\nText" for name in ("api", "web")})
        for name in ("api", "web"):
            self.ok("import", self.scratch / "source" / name)
        self.assertCountEqual(self.notes(), ["Tests of api", "Tests of web"])

    def test_a_single_page_in_a_windows_code_page(self):
        self.ok("import", self.source({"Café.md": "Meet in Zürich"}, "Café.md", lambda text: text.encode("cp1252")))
        self.assertEqual([node["body"] for node in self.notes().values()], ["Meet in Zürich"])


class LocalNotes(Case):
    def test_a_copied_store_brings_its_notes_but_no_old_version_and_no_client(self):
        old = {"AGENT_MEMORY_HOME": self.scratch / "old"}
        self.write(note("a", body="Old text."), note("a", body="New text."), env=old)
        self.write(note("b"), env={**old, "AGENT_MEMORY_ENGAGEMENT": "acme"})
        self.assertEqual(self.ok("import", self.scratch / "old")["imported"], 1)
        self.assertEqual((self.node("a")["body"], self.ok("tree")["total"]), ("New text.", 1))

    def test_a_note_that_an_import_supersedes_is_named_beforehand_and_after(self):
        self.write(note("old"))
        for flags, archived in ((["--dry-run"], 0), ([], 1)):
            reply = self.ok("import", "-", *flags, stdin=[note("new", supersedes="old")])
            self.assertEqual(reply["superseded"], [{"id": "old", "by": "new"}])
            self.assertEqual(self.node("old")["archived"], archived)

    def test_an_entity_does_not_replace_the_users_note_of_that_name(self):
        self.write(note("redis", type="constraint"))
        entity = {"type": "entity", "name": "Redis", "entityType": "tool", "observations": ["A cache"]}
        self.assertEqual([self.ok("import", "-", stdin=entity)["imported"] for _ in range(2)], [1, 0])
        self.assertEqual((self.node("redis")["type"], self.ok("tree")["total"]), ("constraint", 2))

    def test_a_memory_is_not_lost_over_its_importance(self):
        reply = self.ok("import", "-", stdin={"memories": [{"key": "lunch", "content": "At noon", "importance": 11}]})
        self.assertIn("importance", reply["warnings"][0])
        self.assertEqual(self.node("lunch")["body"], "At noon")
