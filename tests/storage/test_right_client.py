"""A repository stays with its engagement, and nothing of a client's reaches another store."""

import json
import os
import shutil

from support import Case, Repo, note, posix_only, put, read

MARKER = ".agent-memory-engagement"
ACME = {"AGENT_MEMORY_ENGAGEMENT": "acme"}
HANDOFF = {"id": "move", "title": "Marmalade", "next_action": "Start"}


class Clients(Case):
    forks_preludes = True

    def chosen(self, cwd, **options):
        return self.ok("engagement", "show", cwd=cwd, **options)["engagement"]

    def hook(self, name, cwd, **event):
        event = {"hook_event_name": name, "session_id": os.urandom(4).hex(), "cwd": os.fspath(cwd), **event}
        return self.cli("hook", stdin=event, prelude="agent_memory.HOOK_DEADLINE_SECONDS = 60").out

    def serve(self, *calls, **options):
        """One server's replies to these calls, each a tool's name and its arguments."""
        lines = ""
        for number, (name, arguments) in enumerate(calls):
            call = {"id": number, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
            lines += json.dumps({"jsonrpc": "2.0", **call}, default=os.fspath) + "\n"
        replies = self.text("mcp", stdin=lines, **options).splitlines()
        return [json.loads(json.loads(line)["result"]["content"][0]["text"]) for line in replies]

    def save_everything(self, **options):
        self.ok("remember", "Marmalade merger", "--type", "constraint", **options)
        self.ok("checkpoint", "--from-json", "-", stdin={"done": ["Marmalade"]}, **options)
        self.ok("progress", "port", "Marmalade", **options)
        self.ok("handoff", "write", "--from-json", "-", stdin=HANDOFF, **options)

    def stores_with(self, text):
        traces = self.traces_of(text, self.store)
        return sorted({name.split("/")[1] if name.startswith("engagements/") else "default" for name in traces})


def store(key, content="Marmalade", **arguments):
    return "store_memory", {"key": key, "content": content, **arguments}


class WhatAMarkerDoesNotReach(Clients):
    def test_a_clone_under_another_clients_marker_is_that_clients(self):
        api = self.repo("api", {"a.py": ""})
        api.git("remote", "add", "origin", "https://example.com/api.git")
        api.commit({MARKER: "acme"})
        self.assertEqual(self.chosen(api), "acme")
        put(self.scratch / "beta" / MARKER, "beta")
        api.git("clone", "-q", ".", self.scratch / "beta" / "api")
        clone = Repo(self.scratch / "beta" / "api", self.env)
        clone.git("remote", "set-url", "origin", "https://example.com/api.git")
        clone.git("checkout", "-q", "HEAD~1")
        self.assertEqual(self.chosen(clone), "beta")

    def test_one_that_is_not_committed_says_nothing_of_other_clones(self):
        ours, theirs = self.repo("ours"), self.repo("theirs")
        for repo in (ours, theirs):
            repo.git("remote", "add", "origin", "https://example.com/library.git")
        put(theirs.path / MARKER, "acme")
        self.assertEqual((self.chosen(theirs), self.chosen(ours)), ("acme", "default"))

    def test_one_above_a_worktree_leaves_the_main_tree_alone(self):
        library = self.repo("library")
        tree = put(self.scratch / "acme" / MARKER, "acme").parent / "library"
        library.git("worktree", "add", "-q", tree)
        self.assertEqual((self.chosen(tree), self.chosen(library)), ("acme", "default"))

    @posix_only
    def test_one_above_a_link_to_a_subfolder_leaves_the_other_folders_alone(self):
        mono = self.repo("mono", {"acme/a.py": "", "own/a.py": ""})
        link = put(self.scratch / "clients" / MARKER, "acme").parent / "api"
        link.symlink_to(mono.path / "acme")
        self.assertEqual(self.chosen(link, env={"PWD": link}), "acme")
        self.assertEqual([self.chosen(mono.path / name) for name in ("acme", "own")], ["acme", "default"])


class CommittedMarker(Clients):
    def setUp(self):
        super().setUp()
        self.write(note("mine", type="constraint", title="Walnut"))
        self.api = self.repo(files={"src/a.py": "one\n"})
        self.api.git("branch", "older")
        self.api.commit({MARKER: "acme\n"})

    def work_then_go_back(self):
        self.write(note("theirs", type="constraint"), cwd=self.api)
        self.api.git("checkout", "-q", "older")

    def test_an_older_branch_writes_to_the_same_engagement(self):
        self.work_then_go_back()
        self.save_everything(cwd=self.api.path / "src")
        self.assertTrue(self.serve(store("stored", folder=self.api))[0]["ok"])
        self.assertEqual(self.stores_with("marmalade"), ["acme"])

    def test_a_chat_on_it_opens_with_the_clients_notes_alone(self):
        self.work_then_go_back()
        said = self.hook("SessionStart", self.api)
        self.assertEqual(("theirs" in said, "Walnut" in said), (True, False))

    def test_a_read_a_hook_or_a_tool_call_is_enough_for_it_to_be_remembered(self):
        visits = {
            "read": lambda repo: self.ok("tree", cwd=repo),
            "hook": lambda repo: self.hook("SessionStart", repo),
            "tool": lambda repo: self.serve(("list_memories", {"folder": repo})),
        }
        for name, visit in visits.items():
            with self.subTest(name):
                repo = self.repo(name)
                repo.commit({MARKER: "acme\n"})
                visit(repo)
                repo.git("checkout", "-q", "HEAD~1")
                self.assertEqual(self.chosen(repo), "acme")

    def test_a_read_is_enough_also_before_there_is_any_store(self):
        shutil.rmtree(self.store)
        self.ok("recall", "anything", cwd=self.api)
        self.api.git("checkout", "-q", "older")
        self.save_everything(cwd=self.api)
        self.assertEqual(self.stores_with("marmalade"), ["acme"])

    def test_it_holds_in_a_worktree_a_second_clone_and_a_renamed_folder(self):
        self.api.git("remote", "add", "origin", "https://example.com/acme/api.git")
        self.work_then_go_back()
        self.api.git("worktree", "add", "-q", "--detach", self.scratch / "feature")
        self.api.git("clone", "-q", ".", self.scratch / "second")
        Repo(self.scratch / "second", self.env).git("remote", "set-url", "origin", "git@example.com:acme/api")
        self.assertEqual([self.chosen(self.scratch / name) for name in ("feature", "second")], ["acme", "acme"])
        self.assertEqual(self.chosen(self.api.path.rename(self.scratch / "renamed")), "acme")

    def test_it_beats_engagement_use_but_not_the_variable(self):
        self.work_then_go_back()
        self.ok("engagement", "use", "globex")
        self.assertEqual(self.chosen(self.api), "acme")
        self.assertEqual(self.chosen(self.api, env={"AGENT_MEMORY_ENGAGEMENT": "initech"}), "initech")
        self.assertEqual(self.chosen(self.api), "acme")

    def test_a_marker_that_names_another_or_default_ends_it(self):
        self.work_then_go_back()
        for name in ("globex", "default"):
            marker = put(self.api.path / MARKER, f"{name}\n")
            self.assertEqual(self.chosen(self.api), name)
            marker.unlink()
            self.assertEqual(self.chosen(self.api), name)

    def test_a_purge_ends_it(self):
        self.work_then_go_back()
        self.ok("engagement", "purge", "acme", "--yes", cwd=self.api)
        self.assertEqual((self.chosen(self.api), self.traces_of("acme")), ("default", []))

    def test_no_other_repository_is_drawn_in(self):
        self.work_then_go_back()
        web = self.repo("web")
        self.write(note("once"), cwd=web, env=ACME)
        self.assertEqual([self.chosen(each) for each in (web, self.repo("elsewhere/api"), self.cwd)], ["default"] * 3)

    def test_the_marker_of_one_folder_holds_for_that_folder_alone(self):
        mono = self.repo("mono", {"acme/a.py": "", "globex/a.py": "", "own/a.py": ""})
        mono.commit({f"acme/{MARKER}": "acme", f"globex/{MARKER}": "globex"})
        for _ in range(2):
            chosen = [self.chosen(mono.path / name) for name in ("acme", "globex", "own", ".")]
            self.assertEqual(chosen, ["acme", "globex", "default", "default"])
            mono.git("checkout", "-q", "main~1")


@posix_only
class LinkedIntoAClientsFolder(Clients):
    def setUp(self):
        super().setUp()
        self.write(note("mine", type="constraint", title="Walnut"))
        self.api = self.repo("disk/api", {"src/a.py": "one\n"})
        self.link = put(self.scratch / "clients" / "acme" / MARKER, "acme\n").parent / "api"
        self.link.symlink_to(self.api.path)
        self.in_shell = {"cwd": self.link / "src", "env": {"PWD": self.link / "src"}}

    def test_a_command_that_came_by_the_link_writes_to_the_clients_store(self):
        self.save_everything(**self.in_shell)
        self.assertEqual(self.stores_with("marmalade"), ["acme"])

    def test_so_does_a_server_that_is_given_the_link_or_started_in_it(self):
        self.serve(store("by-folder", folder=self.link))
        self.serve(store("by-start"), **self.in_shell)
        self.assertEqual((self.stores_with("marmalade"), len(self.found("marmalade", env=ACME))), (["acme"], 2))

    def test_a_hook_that_is_given_the_link_says_nothing_of_the_default_store(self):
        self.write(note("theirs", type="constraint"), env=ACME)
        said = self.hook("SessionStart", self.link)
        self.assertEqual(("theirs" in said, "Walnut" in said), (True, False))

    def test_from_then_on_the_real_folder_is_the_clients_too(self):
        self.ok("tree", **self.in_shell)
        self.save_everything(cwd=self.api)
        self.assertEqual(self.stores_with("marmalade"), ["acme"])

    def test_a_linked_folder_that_is_no_repository_is_the_clients_too(self):
        link = self.link.with_name("papers")
        link.symlink_to(self.cwd)
        self.assertEqual(self.chosen(link, env={"PWD": link}), "acme")

    def test_a_marker_in_the_repository_itself_wins(self):
        put(self.api.path / MARKER, "globex\n")
        self.assertEqual(self.chosen(**self.in_shell), "globex")

    def test_a_pwd_that_is_out_of_date_counts_for_nothing(self):
        self.assertEqual(self.chosen(self.repo("own"), env={"PWD": self.link}), "default")

    def test_a_note_that_cites_its_code_from_above_stays_out_of_the_default_store(self):
        self.cli("remember", "Marmalade, see acme/api/src/a.py:1", cwd=self.scratch / "clients")
        self.assertNotIn("default", self.stores_with("marmalade"))


class TwoClients(Clients):
    def setUp(self):
        super().setUp()
        self.acme = self.repo("clients/acme", {MARKER: "acme\n", "a.py": "one\n"})
        self.globex = self.repo("clients/globex", {MARKER: "globex\n", "a.py": "one\n"})
        self.above = self.scratch / "clients"


class OneServer(TwoClients):
    def test_after_a_call_for_another_client_every_write_without_a_folder_is_refused(self):
        writes = [
            store("second"),
            ("write_notes", {"nodes": [note("a", body="Marmalade.")]}),
            ("write_handoff", {"handoff": HANDOFF}),
            ("update_memory", {"key": "first", "new_content": "Marmalade"}),
            ("forget_memory", {"key": "first"}),
        ]
        replies = self.serve(
            store("first", "Walnut"), ("list_memories", {"folder": self.globex}), *writes, cwd=self.acme
        )
        self.assertEqual(["folder" in reply.get("error", "") for reply in replies], [False] * 2 + [True] * 5)
        self.assertEqual((self.stores_with("marmalade"), self.found("walnut", env=ACME)), ([], ["first"]))

    def test_a_server_that_was_started_outside_does_not_fall_back_to_the_default_store(self):
        _, reply = self.serve(store("first", "Walnut", folder=self.acme), store("second"))
        self.assertEqual(("folder" in reply["error"], self.stores_with("marmalade")), (True, []))

    def test_nor_does_a_clients_store_get_what_may_be_meant_for_the_default_one(self):
        _, reply = self.serve(("list_memories", {"folder": self.repo("own")}), store("second"), cwd=self.acme)
        self.assertIn("folder", reply["error"])

    def test_a_write_that_names_its_folder_still_goes_there(self):
        self.serve(store("a", "Walnut", folder=self.globex), store("b", folder=self.acme), cwd=self.acme)
        self.assertEqual((self.stores_with("walnut"), self.stores_with("marmalade")), (["globex"], ["acme"]))

    def test_another_folder_of_the_same_client_asks_for_nothing(self):
        web = self.repo("web", {MARKER: "acme\n"})
        self.serve(("list_memories", {"folder": web}), store("second"), cwd=self.acme)
        self.assertEqual(self.stores_with("marmalade"), ["acme"])

    def test_it_is_refused_also_when_the_other_clients_folder_has_since_gone(self):
        prelude = (
            "import shutil; call = agent_memory.Server._call_tool\n"
            "def call_then_remove(*arguments):\n"
            f"    reply = call(*arguments)\n"
            f"    unconfined(shutil.rmtree, {str(self.scratch / 'job')!r}, True); return reply\n"
            "agent_memory.Server._call_tool = call_then_remove"
        )
        job = put(self.scratch / "job" / MARKER, "globex\n").parent
        self.serve(("list_memories", {"folder": job}), store("second"), cwd=self.acme, prelude=prelude)
        self.assertEqual(self.stores_with("marmalade"), [])


class FromOutside(TwoClients):
    def test_a_note_that_cites_a_clients_code_reaches_no_other_store(self):
        for cwd, path in ((self.above, "acme/a.py:1"), (self.globex, "../acme/a.py:1")):
            with self.subTest(path):
                self.assertIn("acme", json.dumps(self.refused("remember", f"Marmalade, see {path}", cwd=cwd)))
                self.refused("write", "--from-json", "-", stdin=note("a", body=f"Marmalade, see {path}"), cwd=cwd)
                self.serve(store("a", f"Marmalade, see {path}", folder=cwd))
                self.assertEqual(self.stores_with("marmalade"), [])

    def test_nor_does_an_update_that_cites_it(self):
        text = "Marmalade, see acme/a.py:1"
        update = "update_memory", {"key": "a", "new_content": text}
        replies = self.serve(store("a", "Walnut"), update, store("a", text, overwrite=True), cwd=self.above)
        self.assertEqual(
            ([reply["ok"] for reply in replies], self.stores_with("marmalade")), ([True, False, False], [])
        )

    def test_reading_a_clients_file_brings_none_of_its_notes_into_another_store_or_chat(self):
        self.write(note("own", title="Marmalade", body="See a.py:1."), cwd=self.acme)
        self.ok("remember", "Marmalade for the team, see a.py:1", "--team", cwd=self.acme)
        for cwd in (self.above, self.globex):
            self.write(note("any"), cwd=cwd)
            file = str(self.acme.path / "a.py")
            said = self.hook("PostToolUse", cwd, tool_name="Read", tool_input={"file_path": file})
            self.assertNotIn("Marmalade", said + self.text("recall", "--file", file, cwd=cwd))
        self.assertEqual(self.stores_with("marmalade"), ["acme"])


class ImportedBackup(Clients):
    def setUp(self):
        super().setUp()
        self.write(note("mine", body="Walnut."))
        self.save_everything(env=ACME)
        self.backup = self.scratch / "backup"
        shutil.copytree(self.home / ".agents", self.backup / ".agents")
        shutil.rmtree(self.store)

    def test_clients_notes_are_skipped_and_named_from_whichever_folder_it_is_read(self):
        shutil.copytree(self.backup / ".agents" / "memory", self.scratch / "plain" / "memory")
        shutil.copytree(self.backup / ".agents" / "memory", self.scratch / "renamed" / "memory-2026")
        for folder in ("plain", "plain/memory", "renamed", "backup/.agents"):
            with self.subTest(folder):
                shutil.rmtree(self.store, ignore_errors=True)
                reply = self.ok("import", self.scratch / folder)
                self.assertEqual((self.found("walnut"), self.stores_with("marmalade")), (["mine"], []))
                self.assertRegex(json.dumps(reply["skipped"]), "engagements|acme")

    def test_they_do_not_enter_another_clients_store_either(self):
        self.ok("import", self.backup / ".agents", env={"AGENT_MEMORY_ENGAGEMENT": "globex"})
        self.assertEqual(self.stores_with("marmalade"), [])

    def test_a_clients_own_folder_can_be_imported_into_its_store(self):
        self.ok("import", self.backup / ".agents" / "memory" / "engagements" / "acme", env=ACME)
        self.assertEqual((len(self.found("marmalade", env=ACME)), self.stores_with("marmalade")), (1, ["acme"]))

    def test_an_ordinary_folder_of_that_name_is_read(self):
        put(self.scratch / "wiki" / "engagements" / "pricing.md", "# Pricing\n\nWe bill quince by the day.\n")
        self.ok("import", self.scratch / "wiki")
        self.assertEqual(len(self.found("quince")), 1)


class Digest(Clients):
    def setUp(self):
        super().setUp()
        self.ok("setup")
        self.write(note("mine", title="Walnut harvest"), cwd=self.repo("orchard"))
        self.skill = self.home / ".agents" / "skills" / "recall" / "SKILL.md"
        self.client = put(self.scratch / "client" / MARKER, "acme\n").parent
        self.assertIn("Walnut", read(self.skill))

    def assert_counts_only(self):
        self.assertNotRegex(read(self.skill), "Walnut|orchard")
        self.assertRegex(read(self.skill), r"\d notes?")

    def test_it_has_only_counts_from_the_first_read_in_a_clients_folder(self):
        self.ok("recall", "anything", cwd=self.client)
        self.assert_counts_only()
        self.write(note("more", title="Walnut prices"))
        self.assert_counts_only()

    def test_a_command_that_finds_nothing_counts_too(self):
        self.refused("get", "missing", cwd=self.client)
        self.assert_counts_only()

    def test_a_tool_that_only_reads_counts_too(self):
        self.serve(("search_memory", {"query": "anything", "folder": self.client}))
        self.assert_counts_only()

    def test_a_read_for_a_client_that_the_variable_names_counts_too(self):
        self.ok("tree", env=ACME)
        self.assert_counts_only()

    def test_a_marker_that_names_default_leaves_the_titles(self):
        put(self.client / MARKER, "default\n")
        self.ok("tree", cwd=self.client)
        self.assertIn("Walnut", read(self.skill))

    def test_the_titles_return_once_the_client_is_purged(self):
        self.ok("tree", cwd=self.client)
        self.ok("engagement", "purge", "acme", "--yes")
        self.assertIn("Walnut", read(self.skill))
