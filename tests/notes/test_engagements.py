"""One whole store for each client, and nothing of one in another."""

import shutil
from pathlib import Path

from support import COMPAT, Case, note, put, read, snapshot
from support.mcp import HANDOFF, Server

MARKER = ".agent-memory-engagement"
ACME = {"AGENT_MEMORY_ENGAGEMENT": "acme"}


class Selection(Case):
    def chosen(self, **options):
        return self.ok("engagement", "show", **options)["engagement"]

    def test_the_variable_beats_the_nearest_marker_which_beats_the_pointer(self):
        inner = self.cwd / "client" / "src"
        inner.mkdir(parents=True)
        self.assertEqual(self.chosen(cwd=inner), "default")
        self.ok("engagement", "use", "pointed")
        self.assertEqual(self.chosen(cwd=inner), "pointed")
        put(self.cwd / MARKER, "far\n")
        self.assertEqual(self.chosen(cwd=inner), "far")
        put(inner.parent / MARKER, "near")
        self.assertEqual(self.chosen(cwd=inner), "near")
        self.assertEqual(self.chosen(cwd=inner, env=ACME), "acme")
        self.assertEqual(self.chosen(cwd=inner, env={"AGENT_MEMORY_ENGAGEMENT": "default"}), "default")

    def test_use_says_when_a_marker_overrules_it_and_default_switches_back(self):
        marker = put(self.cwd / MARKER, "acme")
        self.assertIn("acme", self.ok("engagement", "use", "globex")["warnings"][0])
        marker.unlink()
        self.ok("engagement", "use", "default")
        self.assertEqual(self.chosen(), "default")

    def test_a_marker_saved_by_notepad_or_powershell_is_read(self):
        for encoding in ("utf-8-sig", "utf-16"):
            put(self.cwd / MARKER, "acme \r\n".encode(encoding))
            self.assertEqual(self.chosen(), "acme")

    def test_a_bad_marker_is_refused_and_never_falls_back(self):
        self.write(note("private"))
        before = snapshot(self.home)
        for text in ("../../x", "Acme Corp", "", "-acme", "a" * 65, "acme\nglobex", "con", "a/b", "\0\1\2"):
            with self.subTest(text):
                marker = put(self.cwd / MARKER, text)
                for command in (["remember", "Walrus"], ["get", "private"]):
                    self.assertIn(MARKER, self.refused(*command)["error"])
        self.assertIn(MARKER, Server(self).error("list_memories"))
        marker.unlink()
        marker.mkdir()
        self.refused("remember", "Walrus")
        self.assertEqual(snapshot(self.home), before)

    def test_a_bad_name_is_refused_from_the_variable_the_pointer_and_the_commands(self):
        self.write(note("private"))
        for name in ("..", "Acme Corp"):
            self.assertIn(
                "AGENT_MEMORY_ENGAGEMENT", self.refused("tree", env={"AGENT_MEMORY_ENGAGEMENT": name})["error"]
            )
            self.refused("engagement", "use", name)
            self.refused("engagement", "purge", name, "--yes")
        put(self.store / ".engagement", "../x")
        self.assertIn(".engagement", self.refused("tree")["error"])
        self.ok("engagement", "use", "default")
        self.assertEqual(self.found("private"), ["private"])

    def test_a_read_leaves_the_store_empty_and_the_first_write_fills_it(self):
        self.write(note("mine"))
        for command in ("tree", "search mine", "context", "summary", "handoff list"):
            self.ok(*command.split(), env=ACME)
        self.assertEqual(list((self.store / "engagements" / "acme").rglob("*.md")), [])
        self.write(note("a"), note("b"), env=ACME)
        self.assertTrue((self.store / "engagements" / "acme" / "notes" / "decision" / "a.md").is_file())
        listed = self.ok("engagement", "list", env=ACME)["engagements"]
        self.assertEqual(
            [(e["name"], e["notes"], e["active"]) for e in listed], [("default", 1, False), ("acme", 2, True)]
        )

    def test_a_running_server_follows_a_switch(self):
        server = Server(self)
        server.call("store_memory", key="mine", content="Text")
        self.ok("engagement", "use", "acme")
        server.call("store_memory", key="theirs", content="Text")
        self.assertEqual(list(server.listed()), ["theirs"])


class Apart(Case):
    def work_on(self, word, **options):
        """Leave `word` in every kind of file that a store has. Returns the paths of the working state."""
        linked = note(f"{word}-db", type="constraint", edges=[{"rel": "applies-to", "dst": "plan"}], repos=[word])
        self.write(note("plan", title=f"First {word}"), linked, **options)
        self.write(note("plan", title=f"Second {word}"), **options)
        replies = [
            self.ok("handoff", "write", "--from-json", "-", stdin={**HANDOFF, "title": word}, **options),
            self.ok("checkpoint", "--from-json", "-", stdin={"done": [word]}, **options),
            self.ok("progress", "task", word, **options),
        ]
        for command in (f"get {word}-db", "compact", "view", "doctor --fix", "setup"):
            self.ok(*command.split(), **options)
        return [Path(reply["path"]) for reply in replies]

    def test_notes_handoffs_checkpoints_and_progress_stay_in_their_own_store(self):
        self.work_on("walrus")
        for path in self.work_on("quokka", env=ACME):
            self.assertIn(self.store / "engagements" / "acme", path.parents)
        for env, own, other in (({}, "walrus", "quokka"), (ACME, "quokka", "walrus")):
            for command in ("context", "handoff show", "handoff list", "list", "history plan", "export --scope all"):
                self.assertRegex(self.text(*command.split(), env=env), f"(?s)^(?!.*{other}).*{own}", command)

    def test_skill_descriptions_show_no_stores_topics_once_a_variable_has_chosen_a_client(self):
        (self.home / ".claude").mkdir()
        self.work_on("walrus")
        skill = self.home / ".agents" / "skills" / "recall" / "SKILL.md"
        before = read(skill)
        self.assertIn("walrus", before)
        self.cli("init", "--skills", skill, env=ACME)
        self.work_on("quokka", env=ACME)
        self.assertNotRegex(read(skill), "walrus|quokka")
        self.assertEqual([name for name in self.traces_of("quokka") if "engagements/acme/" not in name], [])

    def test_purge_leaves_no_trace_of_the_client_and_the_other_stores_whole(self):
        self.write(note("mine"))
        self.write(note("theirs"), env={"AGENT_MEMORY_ENGAGEMENT": "globex"})
        self.ok("engagement", "use", "numbat")
        self.work_on("quokka", cwd=self.repo("quokka-api"))
        self.ok("import", COMPAT / "hub-memories.json")
        self.ok("engagement", "purge", "numbat", "--yes")
        self.assertEqual([self.traces_of(word) for word in ("quokka", "numbat", "ticketing")], [[], [], []])
        self.assertEqual(self.found("body"), ["mine"])
        self.assertEqual(self.found("body", env={"AGENT_MEMORY_ENGAGEMENT": "globex"}), ["theirs"])

    def test_purge_says_what_it_would_delete_and_needs_a_plain_yes(self):
        self.write(note("mine"))
        self.write(note("a"), note("b"), env=ACME)
        before = snapshot(self.home)
        self.assertRegex(self.refused("engagement", "purge", "acme")["error"], "acme.*2 notes.*--yes")
        for flags in (["--yes", "false"], ["--yes=false"], ["--y"]):
            self.refused("engagement", "purge", "acme", *flags, code=2)
        self.text("engagement", "purge", "acme", "--yes", "--help")
        for name in ("default", "nobody"):
            self.assertIn(name, self.refused("engagement", "purge", name, "--yes")["error"])
        self.assertEqual(snapshot(self.home), before)


class OtherWaysAcross(Case):
    def test_a_worktree_uses_the_store_of_the_tree_it_was_made_from(self):
        repo = self.repo()
        put(repo.path / ".agent-memory-engagement", "acme\n")
        repo.git("worktree", "add", "-q", self.scratch / "elsewhere")
        self.assertEqual(self.ok("engagement", cwd=self.scratch / "elsewhere")["engagement"], "acme")

    def test_a_copy_of_the_store_does_not_write_its_topics_into_the_skills(self):
        self.ok("setup")
        copy = shutil.copytree(self.store, self.scratch / "copy")
        self.ok("remember", "Marmalade merger", env={"AGENT_MEMORY_HOME": copy})
        self.assertEqual(self.traces_of("marmalade"), [])
