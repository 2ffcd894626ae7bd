"""`doctor` on an installation: each fault fails its check, names a fix, and that fix works."""

import shutil

from support import note, obey_file_modes, posix_only, put, read, warnings_in
from support.install import APPS, AWKWARD_HOME, EVERY_TOOL, THEIR_SKILL, Installing


class Doctor(Installing):
    def setUp(self):
        self.open_sandbox(AWKWARD_HOME)
        self.have(*EVERY_TOOL)

    def faults(self, **options):
        return {
            check["name"]: check["detail"] for check in self.refused("doctor", **options)["checks"] if not check["ok"]
        }

    def details(self, **options):
        return "\n".join(check["detail"] for check in self.ok("doctor", **options)["checks"])

    def assert_setup_mends(self, name, path):
        detail = self.faults()[name]
        self.assertRegex(detail, r"\bsetup\b")
        self.assertIn(str(path).replace("\\", "/"), detail.replace("\\", "/"))
        self.install()
        self.ok("doctor")

    def test_a_fresh_installation_passes_every_check_without_advice_to_set_up(self):
        self.install("--hooks", "--mcp")
        before, reply = self.outside_store(), self.ok("doctor")
        names = " ".join(check["name"] for check in reply["checks"])
        for subject in ("python", "sqlite", "fts5", "store", "notes", "index", "launcher", "Claude Code", "VS Code"):
            self.assertIn(subject, names)
        self.assertEqual([check for check in reply["checks"] if "setup`" in check["detail"]], [])
        self.assertLessEqual({"stale", "gap", "digest"}, reply.keys())
        self.assertEqual(self.outside_store(), before)

    def test_before_setup_it_says_to_run_it_and_creates_nothing(self):
        self.assertIn("setup", self.faults()["store"])
        self.assertFalse((self.home / ".agents").exists())

    def test_a_store_used_without_setup_is_healthy_with_advice(self):
        self.write(note("a"))
        self.assertIn("setup", self.details())

    def test_each_lost_part_is_named_and_setup_brings_it_back(self):
        self.install()
        for name, path in (
            ("launcher", self.launcher),
            ("launcher", self.library),
            ("launcher", self.library / "agent_memory.py"),
            ("skills: Shared skills folder", self.shared / "recall"),
            ("skills: VS Code", self.prompts() / "handoff.prompt.md"),
        ):
            with self.subTest(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                self.assert_setup_mends(name, path)

    def test_a_damaged_program_is_named(self):
        self.install()
        module = self.library / "agent_memory.py"
        put(module, b"")
        self.assertIn(str(module), self.cli("doctor").out)

    def test_a_tool_installed_after_setup_is_noticed(self):
        (self.home / ".claude").rmdir()
        self.install()
        self.have(".claude")
        self.assert_setup_mends("skills: Claude Code", self.home / ".claude" / "skills")

    def test_a_tool_removed_after_setup_is_no_fault_and_no_lasting_warning(self):
        self.install()
        shutil.rmtree(self.home / APPS / "Code")
        self.ok("doctor")
        self.install()
        self.assertEqual(warnings_in(self.write(note("a"))), [])

    @posix_only
    def test_a_broken_link_is_named(self):
        self.install()
        shutil.rmtree(self.shared / "remember")
        self.assertIn("broken link", self.faults()["skills: Claude Code"])
        self.assert_setup_mends("skills: Claude Code", self.home / ".claude" / "skills" / "remember")

    @posix_only
    def test_a_launcher_that_cannot_run_is_named(self):
        self.install()
        self.launcher.chmod(0o644)
        self.assert_setup_mends("launcher", self.launcher)

    def test_a_python_that_is_gone_fails_the_launcher_and_each_registered_server(self):
        gone = self.install_with_a_python_that_then_goes("--mcp")
        faults = self.faults()
        for tool in ("Claude Code", "Claude Desktop", "Codex", "Copilot CLI", "VS Code", "Cursor", "Gemini CLI"):
            self.assertIn(str(gone), faults[f"mcp: {tool}"])
        self.assert_setup_mends("launcher", gone)

    def test_the_users_own_skill_is_advice_that_names_force(self):
        put(self.shared / "handoff" / "SKILL.md", THEIR_SKILL)
        self.install()
        self.assertRegex(self.details(), r"handoff.*--force")

    def test_a_skill_from_another_version_is_named(self):
        self.install()
        path = self.shared / "handoff" / "SKILL.md"
        put(path, read(path).replace("# Handoff", "# Older handoff"))
        self.assertRegex(self.cli("doctor").out, r"handoff.*setup")

    def test_notes_written_in_any_store_leave_the_skills_current(self):
        self.install()
        client = {"AGENT_MEMORY_ENGAGEMENT": "acme"}
        put(self.store / "notes" / "fact" / "by-hand.md", "# Added by hand\n")
        self.write(note("theirs"), env=client)
        self.assertNotIn("setup`", self.details(env=client) + self.details())

    def test_text_output_shows_the_fault_and_exits_1(self):
        self.install()
        self.launcher.unlink()
        result = self.cli("doctor")
        self.assertEqual(result.code, 1)
        self.assertRegex(result.out, r"(?m)^FAIL launcher: .*setup")
        self.assertIn("launcher", result.err)

    @posix_only
    def test_a_read_only_store_names_the_sandbox_settings(self):
        self.install()
        self.store.chmod(0o500)
        self.assertRegex(self.faults(preexec_fn=obey_file_modes)["store"], "allowWrite.*writable_roots")
