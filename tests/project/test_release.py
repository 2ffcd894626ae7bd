"""A home that an earlier release wrote is whole after `setup`, and all that the release offered is still there.

pin_release.py records a release. A later one may add keys, flags, tools, files and warnings, and reword its texts.
"""

import json
import re
import unittest

from support import ROOT, WINDOWS, Sandbox, posix_only, read, snapshot
from support.release import DECISION, Home

import agent_memory

# The program's own words and measures, as opposed to what the user saved.
FREE_TO_CHANGE = {"warnings", "note", "reason", "notice", "snippet", "bytes", "ruleSet"}
ROWS_OF_AUDIT = ".writes."  # its keys are the rows of the table of permissions
# What `setup` may replace, or any command make again. Every other file is the user's.
REMADE = re.compile(
    r"\.agents/(bin|lib|skills)/|\.claude/skills/|\.local/bin/|.*/(index\.db|ROUTING\.md|installed\.json)$"
    r"|\.agents/memory/(config\.json|view\.html|cache/|hooks/|reads/)|.*\.agent-memory-tmp$"
)
JSON_SETTINGS = (".claude/settings.json", ".claude.json", ".codex/hooks.json", ".gemini/settings.json")
SETTINGS = (*JSON_SETTINGS, ".codex/config.toml")


def keys_of(value, place=""):
    """Every key at any depth, once bare and once with the type of its value unless that is null."""
    found = set()
    if isinstance(value, dict):
        for key, item in value.items():
            found |= {f"{place}.{key}"} | keys_of(item, f"{place}.{key}")
            if item is not None:
                found.add(f"{place}.{key}: {type(item).__name__}")
    elif isinstance(value, list):
        for item in value:
            found |= keys_of(item, f"{place}[]")
    return found


def values_of(value, place=""):
    """Every value by its place. List items that have an id go by it, so their order does not count."""
    if isinstance(value, dict):
        found = {}
        for key in value.keys() - FREE_TO_CHANGE:
            found.update(values_of(value[key], f"{place}.{key}"))
        return found
    if isinstance(value, list):
        found = {f"{place} length": len(value)}
        for position, item in enumerate(value):
            label = item.get("id", position) if isinstance(item, dict) else position
            found.update(values_of(item, f"{place}[{label}]"))
        return found
    return {place: value.replace("\\", "/") if WINDOWS and isinstance(value, str) else value}


def name_of(call):
    return call.get("tool") or " ".join(call["command"])


class Upgrade:
    """The tests of one release, whose folder is `release`."""

    maxDiff = None

    def setUp(self):
        self.box = Home().lay_out(self.release)

    def recorded(self, name):
        return json.loads(self.box.filled((self.release / name).read_bytes()))

    def upgrade(self):
        self.box.ok("setup", cwd=self.box.api)

    def assert_users_files_are_as_in(self, before):
        files = [name for name, data in before.items() if data is not None]
        theirs = [name for name in files if not REMADE.match(name) and name not in SETTINGS]
        self.assertIn(".agents/memory/notes/convention/on-call.md", theirs)
        after = snapshot(self.box.home)
        self.assertEqual([name for name in theirs if after.get(name) != before[name]], [])

    def test_neither_setup_nor_reading_nor_repair_changes_a_byte_of_the_users(self):
        before = snapshot(self.box.home)
        self.upgrade()
        self.assert_users_files_are_as_in(before)
        for command in (["recall", "queue"], ["context"], ["verify"], ["index"], ["doctor", "--fix"]):
            self.box.ok(*command, cwd=self.box.api)
        self.assert_users_files_are_as_in(before)
        config = json.loads(read(self.box.store / "config.json"))
        self.assertEqual((config["staleReviewCommits"], config["mine"]), (11, "kept"))

    def test_notes_history_handoffs_and_verdicts_read_the_same(self):
        self.upgrade()
        for call in self.recorded("answers.json")["readings"]:
            with self.subTest(name_of(call)):
                code, reply = self.box.answer(call)
                self.assertEqual(code, call["exit"], reply)
                self.assertEqual(keys_of(call["reply"]) - keys_of(reply), set())
                then, now = values_of(call["reply"]), values_of(reply)
                self.assertEqual({place: now.get(place, "missing") for place in then}, then)

    def test_every_other_answer_has_its_keys_and_exit_code(self):
        self.upgrade()
        for call in self.recorded("answers.json")["others"]:
            with self.subTest(name_of(call)):
                code, reply = self.box.answer(call)
                self.assertEqual(code, call["exit"], reply)
                missing = keys_of(call["reply"]) - keys_of(reply)
                self.assertEqual({key for key in missing if not key.startswith(ROWS_OF_AUDIT)}, set())

    def test_a_new_chat_is_told_the_same(self):
        self.upgrade()
        context = self.box.text("context", cwd=self.box.api)
        rule_and_fact = ("Body of card-data.", "I prefer tabs to spaces.")
        checkpoint_progress_and_handoff = ("Ported intake", "Half of the rows are copied", "Port src/pricing.py")
        for text in (*rule_and_fact, *checkpoint_progress_and_handoff):
            self.assertIn(text, context)
        self.assertNotIn("Chose a broker", context)  # the checkpoint before the last

    def test_an_earlier_version_and_an_archived_note_come_back(self):
        self.upgrade()
        self.box.ok("restore", "queue-over-cron", "--version", "1", cwd=self.box.api)
        self.assertEqual(self.box.node("queue-over-cron", cwd=self.box.api)["body"], "A first draft.")
        self.box.ok("restore", "put-away", cwd=self.box.api)
        self.assertIn("put-away", self.box.found("put-away", cwd=self.box.api))

    def test_the_repository_is_known_by_its_identity_and_not_its_name(self):
        self.upgrade()
        renamed = self.box.api.path.rename(self.box.scratch / "renamed")
        self.assertEqual(self.box.node("code-changed", cwd=renamed)["stale"]["status"], "changed")
        self.assertIn("Ported intake", self.box.text("context", cwd=renamed))
        namesake = self.box.repo(self.box.api.path.name, {".agent-memory-engagement": "default\n"})
        self.assertTrue(self.box.node("code-changed", cwd=namesake)["elsewhere"])
        self.assertNotIn("Ported intake", self.box.text("context", cwd=namesake))

    def test_the_engagement_is_still_in_use_outside_the_repository(self):
        self.upgrade()
        self.assertEqual([entry["id"] for entry in self.box.ok("list")["notes"]], ["client-rule"])
        self.assertEqual(len(self.box.ok("history", "client-rule")["versions"]), 1)
        self.assertEqual(self.box.ok("handoff", "show")["id"], "audit")

    def settings(self):
        paths = {name: self.box.home / name for name in JSON_SETTINGS}
        return {name: json.loads(read(path)) for name, path in paths.items() if path.exists()}

    def hook_counts(self):
        return {
            (name, event): sum(len(group["hooks"]) for group in groups)
            for name, settings in self.settings().items()
            for event, groups in settings.get("hooks", {}).items()
        }

    def test_hooks_and_servers_are_neither_lost_nor_doubled(self):
        before = self.hook_counts()
        self.upgrade()
        after = self.hook_counts()
        self.assertEqual({place: after.get(place) for place in before}, before)
        self.assertCountEqual(self.settings()[".claude.json"]["mcpServers"], ["mine", "agent-memory"])
        self.assertEqual(read(self.box.home / ".codex" / "config.toml").count("[mcp_servers.agent-memory]"), 1)

    def test_uninstall_leaves_just_the_users_own_settings(self):
        self.upgrade()
        self.box.ok("uninstall", cwd=self.box.api)
        hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo mine"}]}]}
        self.assertEqual(
            self.settings(),
            {
                ".claude/settings.json": {"model": "mine", "hooks": hooks},
                ".claude.json": {"mcpServers": {"mine": {"command": "mine"}}},
                ".gemini/settings.json": {"theme": "mine"},
            },
        )
        self.assertEqual(read(self.box.home / ".codex" / "config.toml"), '# My settings.\nmodel = "mine"\n')

    @posix_only
    def test_the_commands_that_the_release_gave_to_hosts_start_the_new_program(self):
        server = json.loads(read(self.box.home / ".claude.json"))["mcpServers"]["agent-memory"]
        self.upgrade()
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        self.assertEqual(self.box.spawn([server["command"], *server["args"]], stdin=ping).json["result"], {})
        for launcher in (self.box.launcher, self.box.home / ".local" / "bin" / "agent-memory"):
            self.assertIn(agent_memory.__version__, self.box.spawn([launcher, "--version"]).out)

    def test_every_command_still_has_its_flags_and_their_choices(self):
        for name, command in self.recorded("interface.json")["commands"].items():
            with self.subTest(name):
                words = re.findall(r"[\w-]+", self.box.text(*name.split(), "--help"))
                expected = [*name.split(), *command["flags"], *command["choices"]]
                self.assertEqual([word for word in expected if word not in words], [])

    def test_every_tool_still_takes_its_arguments_and_needs_no_more(self):
        schemas = {tool["name"]: tool["inputSchema"] for tool in self.box.mcp("tools/list")["tools"]}
        for tool in self.recorded("interface.json")["tools"]:
            with self.subTest(tool["name"]):
                then, now = tool["inputSchema"], schemas[tool["name"]]
                self.assertLessEqual(set(now.get("required", [])), set(then["required"]))
                for name, argument in then["properties"].items():
                    self.assertEqual(now["properties"][name]["type"], argument["type"], name)
                    if "enum" in now["properties"][name]:
                        self.assertLessEqual(set(argument["enum"]), set(now["properties"][name]["enum"]), name)

    def test_the_module_still_exports_its_names(self):
        for name in self.recorded("interface.json")["__all__"]:
            self.assertIn(name, agent_memory.__all__)
            self.assertTrue(callable(getattr(agent_memory, name)), name)


class FromRelease1_0_0(Upgrade, unittest.TestCase):
    release = ROOT / "tests" / "release-1.0.0"


class FromRelease1_1_0(Upgrade, unittest.TestCase):
    release = ROOT / "tests" / "release-1.1.0"

    def test_team_notes_still_pass_the_check_and_keep_their_bytes(self):
        self.upgrade()
        self.assertEqual(self.box.ok("verify", "--team", "--strict", "--fix", cwd=self.box.api)["checked"], 1)
        self.assertEqual(self.box.api.git("status", "--porcelain"), "")

    def test_an_imported_page_is_still_followed(self):
        self.upgrade()
        page = DECISION.format("1. Use Postgres", "Orders are JSON rows.")
        self.box.api.commit({"docs/adr/0001-use-postgres.md": page})
        written = self.box.ok("import", "--here", cwd=self.box.api)["written"]
        self.assertEqual([(entry["id"], entry["created"]) for entry in written], [("use-postgres", False)])

    def test_sync_goes_on_from_the_baseline(self):
        self.upgrade()
        reply = self.box.ok("sync", cwd=self.box.api)
        self.assertEqual((reply["merged"], reply["conflicts"], reply["received"]), (["on-both"], [], ["only-there"]))
        self.assertCountEqual(reply["forgotten"], ["erased-here", "erased-there"])
        self.assertEqual(self.box.node("on-both", cwd=self.box.api)["body"], "Their line.\n\nSecond line.\n\nOur line.")

    def test_a_new_machine_gets_every_note_from_the_remote(self):
        self.upgrade()
        self.box.ok("sync", cwd=self.box.api)
        other = Sandbox().open_sandbox()
        other.ok("sync", self.box.remote.path)
        self.assertEqual(*(note_files(machine) for machine in (other, self.box)))
        self.assertEqual(other.traces_of("marmalade"), [])


def note_files(machine):
    return {path.name: path.read_bytes() for path in (machine.store / "notes").rglob("*.md")}


class Comparing(unittest.TestCase):
    def test_a_lost_or_retyped_key_is_noticed_and_an_added_one_is_not(self):
        then = keys_of({"nodes": [{"archived": 0, "stale": None}]})
        self.assertEqual(then - keys_of({"nodes": [{"archived": 1, "stale": {}, "root": "team"}]}), set())
        self.assertEqual(then - keys_of({"nodes": [{"archived": 0}]}), {".nodes[].stale"})
        self.assertEqual(then - keys_of({"nodes": [{"archived": False, "stale": None}]}), {".nodes[].archived: int"})

    def test_a_changed_value_is_noticed_and_a_new_order_or_wording_is_not(self):
        first, second = {"id": "a", "body": "One."}, {"id": "b", "reason": "changed"}
        then = values_of([first, second])
        self.assertEqual(values_of([{**second, "reason": "was edited"}, first]), then)
        self.assertNotEqual(values_of([{**first, "body": "Two."}, second]), then)
