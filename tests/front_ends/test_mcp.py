"""The MCP server, spoken to over real stdio."""

import json
import shutil
import sys
import zipfile

from support import PYZ, Case, note, put, snapshot, warnings_in
from support.mcp import HANDOFF, META, READERS, STATELESS, WRITERS, Served, Server

HUB_ARGUMENTS = {
    "store_memory": "key content tags? importance? overwrite? scope?",
    "search_memory": "query limit? tags?",
    "get_relevant_context": "user_query",
    "update_memory": "key new_content? tags? importance?",
    "list_memories": "tags? sort? limit?",
    "forget_memory": "key",
    "memory_summary": "",
}


class Protocol(Served):
    def test_initialize_echoes_a_known_revision_and_otherwise_offers_the_newest(self):
        known = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
        for asked in [*known, "2026-07-28", "1999-01-01", None, ["x"]]:
            result = self.server.request("initialize", protocolVersion=asked, capabilities={})["result"]
            self.assertEqual(result["protocolVersion"], asked if asked in known else known[-1])
            self.assertEqual(result["capabilities"], {"tools": {}})
        self.assertEqual(result["serverInfo"], {"name": "agent-memory", "version": self.ok("--version")["version"]})

    def test_notifications_responses_and_blank_lines_get_no_reply(self):
        for method in ("notifications/initialized", "notifications/cancelled", "no/such", "tools/list"):
            self.server.send({"jsonrpc": "2.0", "method": method})
        self.server.send({"jsonrpc": "2.0", "id": 9, "result": {}})
        self.server.send(b" \r")
        self.assertEqual(self.server.request("ping")["result"], {})

    def test_a_request_id_comes_back_as_it_was_sent(self):
        for id in (0, -1, "", "Đà", 2**53 + 1):
            reply = self.server.exchange({"jsonrpc": "2.0", "id": id, "method": "ping"})
            self.assertEqual(reply, {"jsonrpc": "2.0", "id": id, "result": {}})

    def test_a_batch_gets_one_reply_for_each_request(self):
        ping = {"jsonrpc": "2.0", "method": "ping"}
        replies = self.server.exchange([{**ping, "id": 1}, ping, {**ping, "id": 2}])
        self.assertEqual([reply["id"] for reply in replies], [1, 2])

    def test_stateless_requests_need_no_handshake_and_carry_the_required_fields(self):
        called = self.server.request("tools/call", name="memory_summary", _meta=STATELESS)["result"]
        listed = self.server.request("tools/list", _meta=STATELESS)["result"]
        discovered = self.server.request("server/discover", _meta=STATELESS)["result"]
        for result in (called, listed, discovered):
            self.assertEqual(result["resultType"], "complete")
            self.assertEqual(result["_meta"][META + "serverInfo"]["name"], "agent-memory")
        for result in (listed, discovered):
            self.assertEqual((result["ttlMs"], result["cacheScope"]), (0, "private"))
        self.assertIs(called["isError"], False)
        self.assertIn("2026-07-28", discovered["supportedVersions"])
        self.assertIn("tools", discovered["capabilities"])

    def test_a_stateless_request_needs_a_known_revision_and_capabilities(self):
        error = self.server.request("tools/list", _meta={**STATELESS, META + "protocolVersion": "2099-01-01"})["error"]
        self.assertEqual((error["code"], error["data"]["requested"]), (-32022, "2099-01-01"))
        self.assertIn("2026-07-28", error["data"]["supported"])
        incomplete = self.server.request("tools/list", _meta={META + "protocolVersion": "2026-07-28"})
        self.assertEqual(incomplete["error"]["code"], -32602)

    def test_a_progress_token_alone_does_not_make_a_request_stateless(self):
        self.assertEqual(self.server.request("ping", _meta={"progressToken": 1})["result"], {})

    def test_a_malformed_line_gets_an_error_and_the_server_goes_on(self):
        lines = {
            -32700: [b"not json", b'{"id": 1,', b"\xff\xfe\x00", b"[" * 100_000],
            -32600: [
                b"7",
                b"null",
                b"[]",
                b"{}",
                b'{"id": 1}',
                b'{"id": 1, "method": 5}',
                b'{"id": {}, "method": "x"}',
            ],
            -32601: [b'{"id": 1, "method": "resources/list"}', b'{"id": 1, "method": "\\ud83d"}'],
            -32602: [
                b'{"id": 1, "method": "tools/call", "params": %s}' % params
                for params in (b"[]", b"{}", b'{"name": "x"}', b'{"name": []}', b'{"name":"get_note","arguments":7}')
            ],
        }
        for code, line in [(number, text) for number, texts in lines.items() for text in texts]:
            with self.subTest(line[:80]):
                self.assertEqual(self.server.exchange(line)["error"]["code"], code)
        self.assertEqual(self.server.request("ping")["result"], {})

    def test_a_call_with_arguments_nested_too_deep_is_answered_under_its_own_id(self):
        # A client waits for ever for a reply that has no id.
        nested = json.loads("[" * 40 + "]" * 40)
        reply = self.server.request("tools/call", name="write_notes", arguments={"nodes": nested})
        self.assertIn("32", json.dumps(reply))

    def test_a_wrong_argument_is_a_tool_error_that_names_it(self):
        wrong = {
            "key": [7, " ", None],
            "content": [{}, "", None],
            "tags": [[1], {}],
            "importance": [0, 11, "top", True],
        }
        for name, values in {**wrong, "overwrite": ["false"]}.items():
            for value in values:
                with self.subTest(name=name, value=value):
                    self.assertIn(name, self.server.error("store_memory", **{"key": "k", "content": "c", name: value}))
        self.assertIn("sort", self.server.error("list_memories", sort="size"))
        self.assertIn("limit", self.server.error("search_memory", query="x", limit=-1))
        self.assertIn("depth", self.server.error("get_note", id="x", depth=17))
        self.assertIn("note", self.server.error("write_notes", nodes="x"))
        self.assertIn("next_action", self.server.error("write_handoff", handoff={"id": "a", "title": "A"}))
        self.assertEqual(self.server.listed(), {})

    def test_the_hubs_tools_keep_their_names_and_arguments(self):
        schemas = {tool["name"]: tool["inputSchema"] for tool in self.server.request("tools/list")["result"]["tools"]}
        for name, arguments in HUB_ARGUMENTS.items():
            schema = schemas[name]
            offered = {argument + "?" * (argument not in schema["required"]) for argument in schema["properties"]}
            self.assertEqual(offered, {*arguments.split(), "folder?"}, name)

    def test_annotations_mark_readers_and_the_tools_that_can_overwrite(self):
        hints = {tool["name"]: tool["annotations"] for tool in self.server.request("tools/list")["result"]["tools"]}
        self.assertEqual(hints.keys(), READERS | WRITERS)
        self.assertEqual({name for name in hints if hints[name].get("readOnlyHint")}, READERS)
        self.assertEqual({name for name in hints if hints[name].get("destructiveHint", True)}, WRITERS)
        self.assertEqual({name for name in hints if hints[name].get("openWorldHint", True)}, set())


class Memories(Served):
    def test_a_memory_is_a_fact_of_the_repository_that_it_is_stored_in(self):
        stored = Server(self, cwd=self.repo()).call("store_memory", key="Editor", content="Uses Helix", importance=7)
        node = self.node(stored["id"])
        self.assertEqual(
            [node[name] for name in ("type", "scope", "repos", "key", "body", "importance")],
            ["fact", "repo", ["api"], "Editor", "Uses Helix", 7],
        )

    def test_an_existing_key_is_an_error_unless_overwritten_and_then_the_old_text_is_kept(self):
        self.remember("editor", "Uses Helix")
        self.assertIn("overwrite", self.server.error("store_memory", key="editor", content="Uses Kakoune"))
        self.assertEqual(self.server.listed()["editor"]["content"], "Uses Helix")
        self.remember("editor", "Uses Kakoune", overwrite=True)
        self.assertEqual(self.server.listed()["editor"]["content"], "Uses Kakoune")
        self.ok("restore", "editor", "--version", "1")
        self.assertEqual(self.server.listed()["editor"]["content"], "Uses Helix")

    def test_a_key_is_any_text_and_no_two_keys_share_a_note(self):
        keys = [
            "release-day",
            "Release Day",
            "release_day",
            "release day",
            "RELEASE-DAY",
            "release-day ",
            "a\nb",
            "a b",
        ]
        keys += ["编辑器", "数据库", "🎉", "?", "../x", "con", "no", "007", "a: #b", "'", "C++", "C#", "null", "a\tb"]
        keys += ["caf\u00e9", "cafe\u0301", "k" * 400 + "1", "k" * 400 + "2"]
        for number, key in enumerate(keys):
            self.remember(key, f"first {number}")
        for number, key in enumerate(keys):
            self.server.call("update_memory", key=key, new_content=f"second {number}")
        self.server.close()
        (self.store / "index.db").unlink()
        contents = {key: memory["content"] for key, memory in Server(self).listed(limit=99).items()}
        self.assertEqual(contents, {key: f"second {number}" for number, key in enumerate(keys)})

    def test_memories_with_the_same_content_keep_their_keys_through_compaction(self):
        for key in ("dark mode", "dark  mode", "Dark mode"):
            self.remember(key, "on")
        self.ok("compact")
        self.assertEqual(self.server.listed().keys(), {"dark mode", "dark  mode", "Dark mode"})

    def test_a_notes_id_works_as_its_key_and_an_update_keeps_what_it_omits(self):
        self.write(note("queue", tags=["orders"]), cwd=self.repo())
        self.server.call("update_memory", key="queue", importance=9)
        self.server.call("update_memory", key="queue", new_content="Use the queue.")
        node = self.node("queue")
        self.assertEqual(
            [node[name] for name in ("type", "title", "repos", "tags", "importance", "body")],
            ["decision", "Title of queue", ["api"], ["orders"], 9, "Use the queue."],
        )

    def test_an_update_can_replace_and_clear_the_tags(self):
        id = self.remember("Lunch Hour", "Noon", tags=["food"])["id"]
        for tags in (["calendar"], []):
            self.server.call("update_memory", key=id, tags=tags)
            self.assertEqual(self.server.listed()["Lunch Hour"]["tags"], tags)

    def test_a_missing_key_is_named(self):
        self.assertIn("nobody", self.server.error("update_memory", key="nobody", new_content="x"))
        self.assertIn("nobody", self.server.error("forget_memory", key="nobody"))

    def test_search_gives_five_unless_told_and_filters_by_any_of_the_tags(self):
        for number in range(7):
            self.remember(f"k{number}", f"Walrus number {number}", tags=[f"t{number}"])
        reply = self.server.call("search_memory", query="walrus")
        self.assertEqual((len(reply["results"]), reply["total"]), (5, 7))
        self.assertEqual(len(self.server.search("walrus", limit=6)), 6)
        self.assertCountEqual(self.server.search("walrus", tags=["t1", "t4"]), ["k1", "k4"])
        self.assertEqual(self.server.search("what is the zorblax"), [])

    def test_list_gives_twenty_unless_told_and_sorts_three_ways(self):
        old = [note(f"n{number}", type="fact", updated="2020-01-01T00:00:00Z") for number in range(21)]
        old[3]["importance"] = 10
        self.write(*old, note("newest", type="fact", tags=["fresh"]))
        self.server.call("get_note", id="n7")
        self.assertEqual(len(self.server.listed()), 20)
        for sort, first in {"recent": "newest", "importance": "n3", "access": "n7"}.items():
            self.assertEqual(list(self.server.listed(sort=sort, limit=1)), [first])
        self.assertEqual(list(self.server.listed(tags=["fresh", "other"])), ["newest"])

    def test_context_adds_constraints_and_standing_facts_to_the_answer(self):
        self.write(note("queue", body="Orders use a queue."), note("no-daemons", type="constraint"))
        for tag in ("identity", "project", "preference", "food"):
            self.remember(tag, f"Something on {tag}", tags=[tag])
        reply = self.server.call("get_relevant_context", user_query="why a queue?")
        self.assertEqual([memory["key"] for memory in reply["memories"]], ["queue"])
        self.assertEqual([entry["id"] for entry in reply["constraints"]], ["no-daemons"])
        self.assertCountEqual([memory["key"] for memory in reply["facts"]], ["identity", "project", "preference"])

    def test_forget_erases_every_version_and_only_that_memory(self):
        self.remember("Quokka Plan", "The wombat merger")
        self.remember("other", "Stays")
        self.server.call("update_memory", key="Quokka Plan", new_content="The numbat merger")
        self.assertEqual(self.server.search("numbat"), ["Quokka Plan"])
        self.server.call("forget_memory", key="Quokka Plan")
        self.assertEqual([self.traces_of(word) for word in ("quokka", "wombat", "numbat")], [[], [], []])
        self.assertEqual(list(self.server.listed()), ["other"])

    def test_the_summary_is_the_one_that_the_command_gives(self):
        self.remember("editor", "Prefers Helix")
        summary = self.server.call("memory_summary")
        self.assertEqual(summary, {"notice": summary["notice"], **self.ok("summary")})
        self.assertIn("preference", json.dumps(summary))

    def test_half_an_emoji_is_saved_or_refused_cleanly(self):
        call = b'{"id":1,"method":"tools/call","params":{"name":"store_memory","arguments":%s}}'
        reply = self.server.exchange(call % b'{"key":"cut \\ud83d","content":"cut \\ud83d"}')
        self.assertNotIn("unexpected", reply["result"]["content"][0]["text"])


class NotesAndHandoffs(Case):
    def test_typed_notes_take_the_current_repository_and_come_back_with_their_neighbours(self):
        server = Server(self, cwd=self.repo())
        server.call("write_notes", nodes=[note("queue", edges=[{"rel": "depends-on", "dst": "db"}]), note("db")])
        nodes = server.call("get_note", id="db")["nodes"]
        self.assertEqual([(node["id"], node["repos"]) for node in nodes], [("db", ["api"]), ("queue", ["api"])])
        self.assertEqual(len(server.call("get_note", id="db", depth=0)["nodes"]), 1)
        self.assertIn("queue", server.attempt("get_note", id="queu")["suggestions"])

    def test_good_notes_land_when_another_fails(self):
        self.assertIn("bad", Server(self).error("write_notes", nodes=[note("good"), note("bad", type="rumour")]))
        self.assertEqual(self.found("body"), ["good"])

    def test_a_handoff_is_written_and_read_back(self):
        server = Server(self)
        self.assertIn("handoff", server.error("read_handoff"))
        written = server.call("write_handoff", handoff={**HANDOFF, "nodes": [note("queue")]})
        self.assertIn(written["path"], written["pickup"])
        for arguments in ({}, {"id": "move-orders"}):
            self.assertIn("Port the pricing worker", server.call("read_handoff", **arguments)["text"])
        self.assertEqual(self.found("queue"), ["queue"])

    def test_the_readers_change_no_note(self):
        self.ok("handoff", "write", "--from-json", "-", stdin={**HANDOFF, "nodes": [note("queue")]})
        before, server = snapshot(self.store / "notes"), Server(self)
        needed = {"search_memory": "query", "get_relevant_context": "user_query", "get_note": "id"}
        for tool in READERS:
            server.call(tool, **({needed[tool]: "queue"} if tool in needed else {}))
        self.assertEqual(snapshot(self.store / "notes"), before)


class Surroundings(Case):
    def test_text_makes_an_exact_round_trip_through_a_cp1252_pipe(self):
        text = "Đà Nẵng → 🎉"
        server = Server(self, [sys.executable, str(PYZ)], env={"PYTHONIOENCODING": "cp1252"})
        server.call("store_memory", key=text, content=text)
        self.assertEqual(server.listed()[text]["content"], text)

    def test_two_servers_and_the_command_line_see_each_others_writes(self):
        servers = {"first": Server(self), "second": Server(self)}
        for name, server in servers.items():
            server.call("store_memory", key=name, content=f"Walrus {name}")
        self.write(note("third", body="Walrus"))
        put(self.store / "notes" / "fact" / "fourth.md", "Walrus by hand")
        for keys in (self.found("walrus"), *(server.search("walrus") for server in servers.values())):
            self.assertCountEqual(keys, ["first", "second", "third", "fourth"])
        self.ok("forget", "first", "--yes")
        self.assertNotIn("first", servers["first"].search("walrus"))

    def test_warnings_and_debug_output_stay_off_stdout(self):
        put(self.store / "config.json", "{,}")
        put(self.store / "notes" / "fact" / "broken.md", "---\ntags: [a, b\n---\ntext")
        calls = [{"name": "list_memories"}, {"name": "forget_memory", "arguments": {"key": "x"}}]
        lines = [json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}) for call in calls]
        # Also with a BOM, CRLF and no last line end, as PowerShell sends them.
        replies = self.text("mcp", stdin="\ufeff" + "\r\n".join(lines), env={"AGENT_MEMORY_DEBUG": "1"}).splitlines()
        self.assertEqual([json.loads(reply)["result"]["isError"] for reply in replies], [False, True])
        self.assertIn("broken.md", replies[0])

    def test_a_running_server_survives_its_program_being_replaced(self):
        (self.home / ".claude").mkdir()
        self.ok("setup")
        program = shutil.copy(PYZ, self.scratch / "copy.pyz")
        server = Server(self, [sys.executable, str(program)])
        server.request("ping")
        with zipfile.ZipFile(program, "w") as archive:
            archive.writestr("agent_memory.py", "raise SystemExit('another version')")
        self.assertEqual(warnings_in(server.call("store_memory", key="editor", content="Uses Helix")), [])
        self.assertEqual(server.search("helix"), ["editor"])
        server.call("write_handoff", handoff=HANDOFF)
