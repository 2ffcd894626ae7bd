"""`setup`, `uninstall` and the launcher: what goes where, and that nobody else's file is touched."""

import json
import os
import shutil
import sys
from pathlib import Path

from support import (
    PYZ,
    WINDOWS,
    Case,
    note,
    obey_file_modes,
    posix_only,
    put,
    read,
    snapshot,
    warnings_in,
    windows_only,
)
from support.install import (
    APPS,
    AWKWARD_HOME,
    BREAK_LINKS,
    EDITORS,
    EVERY_TOOL,
    LINKS_REFUSED,
    NO_BYTECODE,
    SKILLS,
    THEIR_SKILL,
    TOOLS,
    Installing,
)


def statuses(reply):
    return {tool["id"]: tool["status"] for tool in reply["targets"]}


class Placing(Installing):
    def test_an_empty_home_gets_the_program_skills_and_store_and_nothing_else(self):
        reply = self.install()
        self.assertEqual(os.listdir(self.home), [".agents"])
        self.assert_has_skills(self.shared)
        self.assertTrue((self.store / "ROUTING.md").is_file())
        for tool in reply["targets"]:
            self.assertEqual((tool["status"], tool["reason"][:9]), ("skipped", "not found"))

    def test_only_a_tool_that_does_not_read_the_shared_folder_gets_skills_of_its_own(self):
        self.have(*TOOLS)
        found = statuses(self.install())
        self.assert_has_skills(self.home / ".claude" / "skills")
        self.assertEqual([folder for folder in TOOLS if os.listdir(self.home / folder)], [".claude"])
        self.assertEqual(found["claude-code"], "installed")
        self.assertEqual({found[tool] for tool in ("codex", "copilot", "gemini", "opencode")}, {"covered"})

    def test_each_vs_code_and_profile_gets_prompt_files_made_from_the_skills(self):
        self.have(*EVERY_TOOL, f"{APPS}/Code/User/profiles/-5a1b")
        self.install()
        for editor in EDITORS[:3]:
            self.assert_has_prompts(self.prompts(editor))
        self.assert_has_prompts(self.prompts().parent / "profiles" / "-5a1b" / "prompts")
        for name in SKILLS:
            _, head, body = read(self.prompts() / f"{name}.prompt.md").split("---\n", 2)
            self.assertEqual({line.split(":")[0] for line in head.splitlines()}, {"name", "description", "agent"})
            self.assertEqual(body.strip(), read(self.shared / name / "SKILL.md").split("---\n", 2)[2].strip())

    def test_prompt_files_of_ours_go_from_an_editor_that_has_no_use_for_them(self):
        self.have(f"{APPS}/Code/User")
        self.install()
        for editor in ("Cursor", "Windsurf"):
            shutil.copytree(self.prompts(), self.prompts(editor))
        put(self.prompts("Cursor") / "recall.prompt.md", THEIR_SKILL)
        reply = self.install("--force")
        self.assertEqual((len(reply["removed"]), reply["conflicts"], reply["backups"]), (2 * len(SKILLS) - 1, [], []))
        self.assertEqual(snapshot(self.prompts("Cursor")), {"recall.prompt.md": THEIR_SKILL.encode()})
        self.assertEqual(os.listdir(self.prompts("Windsurf").parent), [])

    @posix_only
    def test_only_the_store_and_the_handoffs_are_private(self):
        self.home.chmod(0o755)
        self.install(umask=0o022)
        modes = {path.name: path.stat().st_mode & 0o777 for path in [self.store.parent, *self.store.parent.iterdir()]}
        self.assertEqual({name for name, mode in modes.items() if mode != 0o755}, {"memory", "handoffs"})
        self.assertEqual((modes["memory"], modes["handoffs"]), (0o700, 0o700))

    def test_the_microsoft_stores_python_is_named_by_setup_and_doctor(self):
        store_python = "sys.prefix = sys.base_prefix = 'C:/WindowsApps/PythonSoftwareFoundation.Python.3.12_qbz5n2'"
        self.assertEqual(self.install()["warnings"], [])
        self.assertRegex(self.install(prelude=store_python)["warnings"][0], "Microsoft Store.*AppData")
        self.assertRegex(self.text("doctor", prelude=store_python), "note launcher: .*Microsoft Store")

    def test_the_report_names_each_path_and_each_tool_skipped(self):
        self.have(".claude", ".codex", f"{APPS}/Code/User")
        report = self.install_text()
        for path in (self.launcher, self.library, self.store, self.prompts() / "recall.prompt.md"):
            self.assertIn(str(path), report)
        for name in SKILLS:
            self.assertIn(str(self.shared / name), report)
            self.assertIn(str(self.home / ".claude" / "skills" / name), report)
        for line in ("Claude Code: installed", "Codex: covered", "Gemini CLI: skipped, not found"):
            self.assertIn(line, report)

    def test_a_second_run_changes_nothing(self):
        self.have(*EVERY_TOOL)
        self.install("--all")
        before, config = self.outside_store(), read(self.store / "config.json")
        reply = self.install("--all")
        self.assertEqual((self.outside_store(), read(self.store / "config.json")), (before, config))
        self.assertEqual([row for row in reply["installed"] if row["changed"]] + reply["conflicts"], [])

    def test_a_second_run_repairs_what_was_lost_or_is_from_another_version(self):
        self.have(".claude/projects", f"{APPS}/Code/User/History")
        self.install()
        before = self.outside_store()
        shutil.rmtree(self.home / ".agents" / "lib")
        shutil.rmtree(self.shared / "handoff")
        (self.prompts() / "newchat.prompt.md").unlink()
        put(self.shared / "remember" / "SKILL.md", read(self.shared / "remember" / "SKILL.md") + "An older step.\n")
        self.launcher.chmod(0o644)
        self.install()
        after = self.outside_store()
        self.assertEqual(sorted(after), sorted(before))
        # Bytecode records when its source was written.
        self.assertEqual([name for name in before if after[name] != before[name] and not name.endswith(".pyc")], [])
        self.assertEqual(self.launch("tree").code, 0)

    def test_a_dry_run_names_what_a_real_one_does_and_changes_nothing(self):
        self.have(*EVERY_TOOL)
        put(self.shared / "handoff" / "SKILL.md", THEIR_SKILL)
        before = snapshot(self.home)
        planned = self.install("--all", "--force", "--dry-run")
        self.assertEqual(snapshot(self.home), before)
        done = self.install("--all", "--force")
        for kind in ("installed", "backups"):
            self.assertEqual(*([row["path"] for row in reply[kind]] for reply in (planned, done)))

    @posix_only
    def test_an_unwritable_folder_is_named_and_the_others_install(self):
        self.have(".claude", f"{APPS}/Code/User")
        (self.home / ".claude").chmod(0o555)
        result = self.cli("setup", prelude=NO_BYTECODE, preexec_fn=obey_file_modes)
        self.assertEqual(result.code, 1, result)
        self.assertIn(str(self.home / ".claude"), result.err)
        self.assert_has_skills(self.shared)
        self.assert_has_prompts(self.prompts())

    def test_the_shared_folder_is_not_called_installed_when_it_failed(self):
        self.have(".claude", ".codex")
        put(self.shared, "a file where the folder belongs")
        result = self.cli("setup", prelude=NO_BYTECODE)
        self.assertEqual(result.code, 1, result)
        self.assert_has_skills(self.home / ".claude" / "skills")
        self.assertNotIn("Shared skills folder: installed", result.out)
        self.assertNotIn("Codex: covered", result.out)

    @posix_only
    def test_the_command_is_linked_into_local_bin_only_when_that_is_on_path_and_the_name_is_free(self):
        self.have(".local/bin")
        link = self.home / ".local" / "bin" / "agent-memory"
        on_path = {"PATH": f"{link.parent}/:{self.env['PATH']}"}
        self.assertIn(f"export PATH={self.launcher.parent}", self.install_text())
        self.assertFalse(link.exists())
        put(link, "theirs")
        self.install("--force", env=on_path)
        self.ok("uninstall", env=on_path)
        self.assertEqual(read(link), "theirs")
        link.unlink()
        self.assertNotIn("export PATH", self.install_text(env=on_path))
        self.assertEqual(self.spawn("agent-memory tree", shell=True, env=on_path).code, 0)
        self.ok("uninstall")
        self.assertEqual(os.listdir(link.parent), [])


class Overrides(Installing):
    def moved_tools(self):
        """Each override with a folder of its own, and the files that `setup` must then write."""
        base = self.scratch / "moved"
        folders = {
            "CLAUDE_CONFIG_DIR": ("", ["skills/recall/SKILL.md", "settings.json", ".claude.json"]),
            "CODEX_HOME": ("", ["hooks.json", "config.toml"]),
            "COPILOT_HOME": ("", ["skills/recall/SKILL.md", "mcp-config.json"]),
            "GEMINI_CLI_HOME": (".gemini", ["settings.json"]),
            "VSCODE_PORTABLE": ("user-data/User", ["prompts/recall.prompt.md", "mcp.json"]),
            "VSCODE_APPDATA": ("VSCodium/User", ["prompts/recall.prompt.md", "mcp.json"]),
        }
        if sys.platform != "darwin":
            folders["APPDATA" if WINDOWS else "XDG_CONFIG_HOME"] = ("Claude", ["claude_desktop_config.json"])
        files = []
        for variable, (inner, names) in folders.items():
            (base / variable / inner).mkdir(parents=True)
            files += [base / variable / inner / name for name in names]
        return {variable: base / variable for variable in folders}, files

    def test_each_tool_is_found_where_its_own_variable_puts_it(self):
        self.have(".claude", ".codex", ".copilot", ".gemini")
        variables, files = self.moved_tools()
        before = snapshot(self.scratch / "moved")
        self.install("--hooks", "--mcp", env=variables)
        self.assertEqual([path for path in files if not path.is_file()], [])
        self.assertEqual([name for name in self.outside_store() if "/" in name and name[:7] != ".agents"], [])
        self.ok("uninstall", env=variables)
        self.assertEqual(snapshot(self.scratch / "moved"), before)

    def test_uninstall_finds_what_setup_added_under_a_variable_that_is_no_longer_set(self):
        profile = self.scratch / "work-profile"
        profile.mkdir()
        self.install("--hooks", "--mcp", env={"CLAUDE_CONFIG_DIR": profile})
        self.ok("uninstall")
        self.assertEqual(snapshot(profile), {})

    def test_a_stand_in_home_takes_everything_and_every_override_is_ignored(self):
        self.have(".claude")
        variables, _ = self.moved_tools()
        stand_in = self.scratch / "stand-in"
        for folder in (".claude", ".codex", f"{APPS}/Code/User"):
            (stand_in / folder).mkdir(parents=True)
        before = self.outside_store(), snapshot(self.scratch / "moved")
        self.install("--hooks", "--mcp", env={**variables, "AGENT_MEMORY_SKILLS_HOME": stand_in})
        self.assertEqual((self.outside_store(), snapshot(self.scratch / "moved")), before)
        self.assert_has_skills(stand_in / ".claude" / "skills")
        self.assert_has_prompts(stand_in / APPS / "Code" / "User" / "prompts")
        for name in (".claude.json", ".codex/config.toml", ".agents/bin/agent-memory"):
            self.assertTrue((stand_in / name).is_file(), name)

    def test_opencode_and_devin_are_found_under_the_xdg_folder(self):
        self.have("xdg/opencode", f"{APPS}/devin" if WINDOWS else "xdg/devin")
        found = statuses(self.install("--dry-run", env={"XDG_CONFIG_HOME": self.home / "xdg"}))
        self.assertEqual({tool for tool, status in found.items() if status != "skipped"}, {"opencode", "windsurf"})

    def test_an_empty_variable_counts_as_unset(self):
        self.have(".claude", ".gemini")
        empty = dict.fromkeys(("CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "AGENT_MEMORY_SKILLS_HOME"), "")
        found = statuses(self.install("--dry-run", env=empty))
        self.assertEqual((found["claude-code"], found["gemini"]), ("installed", "covered"))

    @windows_only
    def test_the_store_build_of_claude_desktop_is_found(self):
        folder = "AppData/Local/Packages/Claude_abc123/LocalCache/Roaming/Claude"
        self.have(folder)
        self.install("--mcp")
        self.assertTrue((self.home / folder / "claude_desktop_config.json").is_file())


class LinksAndCopies(Installing):
    def setUp(self):
        super().setUp()
        self.have(".claude")
        self.own = self.home / ".claude" / "skills"

    def mode_after_install(self, **options):
        (mode,) = {row["mode"] for row in self.install(**options)["installed"] if row["target"] == "claude-code"}
        self.write(note("a"))
        self.assertIn("1 note,", read(self.own / "recall" / "SKILL.md"))
        return mode

    @posix_only
    def test_skills_are_links_to_the_shared_folder(self):
        self.assertEqual(self.mode_after_install(), "link")
        self.assertEqual((self.own / "recall").resolve(), self.shared / "recall")

    @windows_only
    def test_skills_are_junctions_where_those_work_and_else_copies(self):
        mode = self.mode_after_install()
        self.assertEqual(mode, "junction" if (self.own / "recall").samefile(self.shared / "recall") else "copy")
        self.ok("uninstall")
        self.assertEqual(self.outside_store(), {".claude": None})

    def test_where_links_fail_copies_are_made_kept_current_and_removed(self):
        for prelude in (LINKS_REFUSED, BREAK_LINKS.format("pass")):
            with self.subTest(prelude):
                self.assertEqual(self.mode_after_install(prelude=prelude), "copy")
                self.assertEqual(snapshot(self.own), snapshot(self.shared))
                self.ok("uninstall")
                self.assertEqual(self.outside_store(), {".claude": None})
                self.ok("forget", "a", "--yes")

    @posix_only
    def test_a_skills_folder_that_is_a_link_to_the_other_stays_one(self):
        for names in ((".claude", ".agents"), (".agents", ".claude")):
            with self.subTest(names):
                self.open_sandbox()
                self.have(names[0], f"{names[1]}/skills")
                link, folder = (self.home / name / "skills" for name in names)
                link.symlink_to(folder)
                before = self.outside_store()
                self.assertEqual(self.install()["conflicts"], [])
                self.assert_has_skills(link)
                self.ok("uninstall")
                self.assertEqual(self.outside_store(), before)

    @posix_only
    def test_setup_repairs_a_home_that_was_renamed(self):
        self.install("--hooks", "--mcp")
        old = self.home
        self.open_sandbox("renamed")
        self.home.rmdir()
        old.rename(self.home)
        self.assertEqual(self.install()["conflicts"], [])
        self.assert_has_skills(self.home / ".claude" / "skills")
        self.assertEqual(self.traces_of(str(old)), [])


class OtherPeoplesFiles(Installing):
    def setUp(self):
        super().setUp()
        self.theirs = [self.home / ".claude" / "skills" / "handoff", self.prompts() / "recall.prompt.md"]
        put(self.theirs[0] / "SKILL.md", THEIR_SKILL)
        put(self.theirs[0] / "scripts" / "run.sh", "echo mine\n")
        put(self.theirs[1], THEIR_SKILL)

    def test_setup_and_uninstall_leave_them_and_name_the_conflict(self):
        put(self.launcher, "#!/bin/sh\necho another program\n")
        before = self.outside_store()
        installed = self.install_text()
        self.write(note("a"))
        removed = self.text("uninstall")
        self.assertEqual(self.outside_store(), before)
        for path in (*self.theirs, self.launcher):
            self.assertIn(f"conflict: {path}", installed)
            self.assertIn(f"kept {path}", removed)
        self.assertIn("--force", installed)

    def test_force_moves_them_to_a_backup_that_outlives_uninstall(self):
        folder = snapshot(self.theirs[0])
        backups = {Path(row["path"]): Path(row["backup"]) for row in self.install("--force")["backups"]}
        self.assert_has_skills(self.theirs[0].parent)
        self.assertIn("name: recall\n", read(self.theirs[1]))
        self.ok("uninstall")
        self.assertEqual(list(backups), self.theirs)
        self.assertEqual((snapshot(backups[self.theirs[0]]), read(backups[self.theirs[1]])), (folder, THEIR_SKILL))

    def test_a_foreign_skill_in_the_shared_folder_is_not_passed_on_to_a_tool(self):
        put(self.shared / "recall" / "SKILL.md", THEIR_SKILL)
        self.install()
        self.write(note("a"))
        self.assertEqual(read(self.shared / "recall" / "SKILL.md"), THEIR_SKILL)
        self.assertIn("1 note,", read(self.theirs[0].parent / "recall" / "SKILL.md"))

    def test_a_file_of_ours_that_the_user_replaced_is_theirs_from_then_on(self):
        self.install()
        mine = put(self.shared / "recall" / "SKILL.md", THEIR_SKILL)
        self.assertIn(f"conflict: {mine.parent}", self.install_text())
        self.write(note("a"))
        self.assertEqual(read(mine), THEIR_SKILL)

    def test_a_file_added_to_one_of_our_skills_survives_setup_and_uninstall(self):
        self.install()
        extra = put(self.shared / "remember" / "examples.md", "mine")
        self.install()
        self.ok("uninstall")
        self.assertEqual(snapshot(extra.parent), {"examples.md": b"mine"})

    @posix_only
    def test_force_takes_over_another_packages_links_without_touching_the_package(self):
        package = self.scratch / "node_modules" / "skills"
        registered = put(package / "recall" / "SKILL.md", THEIR_SKILL)
        self.have(".agents/skills", ".codex/skills")
        for folder in (".agents", ".claude", ".codex"):
            (self.home / folder / "skills" / "recall").symlink_to(registered.parent)
        self.configure(skillPaths=[str(registered)])
        before = snapshot(package)
        self.install("--force")
        self.write(note("a"))
        self.assertEqual(snapshot(package), before)
        self.assertIn("1 note,", read(self.home / ".claude" / "skills" / "recall" / "SKILL.md"))
        self.assertEqual(os.listdir(self.home / ".codex" / "skills"), [])


class Uninstalling(Installing):
    def assert_round_trip(self, **options):
        before = self.outside_store()
        self.install("--all", **options)
        self.ok("uninstall", **options)
        self.assertEqual(self.outside_store(), before)

    def test_a_home_with_every_tool_is_left_as_it_was(self):
        self.have(*EVERY_TOOL, ".claude/skills", f"{APPS}/Code/User/prompts", f"{APPS}/Code/User/profiles/a1")
        put(self.home / ".bashrc", "# mine\n")
        self.assert_round_trip()

    def test_folders_that_setup_made_for_a_half_present_tool_go_too(self):
        for folder in (".cursor", f"{APPS}/Cursor/User", ".codeium/windsurf", f"{APPS}/Code"):
            with self.subTest(folder):
                self.open_sandbox()
                self.have(folder)
                self.assert_round_trip()

    def test_notes_handoffs_and_settings_stay(self):
        self.configure(decayDays=7, mine="kept")
        self.install()
        self.write(note("a"))
        self.ok("handoff", "write", "--from-json", "-", stdin={"id": "t", "title": "T", "next_action": "Go"})
        self.ok("uninstall")
        self.assertEqual(warnings_in(self.ok("remember", "Tabs are preferred")), [])
        self.assertEqual(self.node("a")["title"], "Title of a")
        self.assertEqual([thread["id"] for thread in self.ok("handoff", "list")["threads"]], ["t"])
        self.assertLessEqual(
            {"decayDays": 7, "mine": "kept"}.items(), json.loads(read(self.store / "config.json")).items()
        )

    def test_a_dry_run_a_misspelt_flag_and_help_change_nothing(self):
        self.have(".claude")
        self.install("--hooks")
        before = snapshot(self.home)
        planned = self.ok("uninstall", "--dry-run")["removed"]
        self.refused("uninstall", "--dryrun", code=2)
        self.refused("uninstall", "--dry-run", "false", code=2)
        self.text("uninstall", "--help")
        self.assertEqual(snapshot(self.home), before)
        self.assertEqual(self.ok("uninstall")["removed"], planned)

    def test_with_nothing_installed_it_succeeds_and_creates_nothing(self):
        self.assertEqual(self.ok("uninstall")["removed"], [])
        self.assertEqual(snapshot(self.home), {})

    def test_the_pyz_removes_everything_after_the_library_or_all_of_agents_is_gone(self):
        for lost in (".agents/lib", ".agents"):
            with self.subTest(lost):
                self.open_sandbox()
                self.have(*EVERY_TOOL)
                before = self.outside_store()
                self.install("--all")
                shutil.rmtree(self.home / lost)
                self.assertEqual(self.pyz("uninstall").code, 0)
                self.assertEqual(self.outside_store(), before)

    @posix_only
    def test_what_cannot_be_removed_is_named_and_a_second_run_finishes(self):
        self.have(f"{APPS}/Code/User/History")
        before = self.outside_store()
        self.install()
        self.prompts().chmod(0o555)
        self.assertIn(str(self.prompts()), self.refused("uninstall", preexec_fn=obey_file_modes)["error"])
        self.prompts().chmod(0o755)
        self.ok("uninstall")
        self.assertEqual(self.outside_store(), before)


class Launcher(Installing):
    def setUp(self):
        self.open_sandbox(AWKWARD_HOME)

    def test_it_works_after_the_download_is_deleted_and_can_set_up_and_uninstall_itself(self):
        download = shutil.copy(PYZ, self.scratch / "download.pyz")
        self.assertEqual(self.spawn([sys.executable, download, "setup"]).code, 0)
        os.remove(download)
        self.assertEqual(self.launch("write", "--from-json", "-", stdin=note("a", body="Đà Nẵng → 🎉")).code, 0)
        self.assertIn("Đà Nẵng → 🎉", self.launch("get", "a").out)
        self.assertEqual([self.launch(*words).code for words in (["get", "b"], ["get", "--nope"])], [1, 2])
        self.assertIn(str(self.library), self.launch("--version").out)
        shutil.rmtree(self.shared)
        self.assertEqual(self.launch("setup").code, 0)
        self.assert_has_skills(self.shared)
        result = self.launch("uninstall")
        left = self.outside_store()
        if WINDOWS:  # cmd holds the running launcher open, so its empty folder may stay
            left.pop(".agents/bin", None)
        self.assertEqual((result.code, result.err, left), (0, "", {}))

    def test_a_projects_own_modules_and_python_variables_do_not_reach_it(self):
        self.install()
        for name in ("json.py", "agent_memory.py", "sitecustomize.py"):
            put(self.cwd / name, "raise SystemExit('the wrong module')")
        result = self.launch("tree", env={"PYTHONPATH": self.cwd, "PYTHONHOME": self.cwd})
        self.assertEqual((result.code, result.err), (0, ""))

    def test_without_the_library_it_says_what_to_run(self):
        self.install()
        shutil.rmtree(self.library)
        result = self.launch("tree")
        self.assertEqual(result.code, 1)
        self.assertIn("agent-memory.pyz setup", result.err)

    @posix_only
    def test_without_its_python_it_passes_over_an_old_one_to_a_new_one_or_says_what_to_run(self):
        self.install_with_a_python_that_then_goes()
        folder = self.scratch / "bin"
        put(folder / "python3", "#!/bin/sh\nexit 1\n").chmod(0o755)
        result = self.launch("tree", env={"PATH": folder})
        self.assertEqual(result.code, 1)
        self.assertRegex(result.err, r"Python 3\.9.*agent-memory\.pyz setup")
        (folder / "python").symlink_to(os.path.realpath(sys.executable))
        result = self.launch("write", "--from-json", "-", stdin=note("a"), env={"PATH": folder})
        self.assertEqual((result.code, self.found("title")), (0, ["a"]))

    @windows_only
    def test_without_its_python_the_cmd_script_finds_another_or_says_what_to_run(self):
        self.install_with_a_python_that_then_goes()
        result = self.launch("tree", env={"PATH": self.cwd, "WINEPATH": None})
        self.assertEqual(result.code, 1)
        self.assertIn("agent-memory.pyz setup", result.err)
        path = os.pathsep.join([os.path.dirname(sys.executable), self.env["PATH"]])
        self.assertTrue(self.launch("--json", "tree", env={"PATH": path}).json["ok"])

    @windows_only
    def test_the_cmd_script_is_ascii_with_crlf_and_has_a_twin_for_git_bash(self):
        self.install()
        script = Path(f"{self.launcher}.cmd").read_bytes()
        self.assertTrue(script.isascii())
        self.assertEqual(script.count(b"\n"), script.count(b"\r\n"))
        self.assertTrue(self.launcher.read_bytes().startswith(b"#!/bin/sh\n"))


class WhoseFile(Case):
    def test_the_digest_follows_our_skill_through_a_new_config_but_spares_one_the_user_put_there(self):
        self.ok("setup")
        skill = self.home / ".agents" / "skills" / "recall" / "SKILL.md"
        self.configure(decayDays=365)
        self.write(note("a"))
        self.assertIn("1 note,", read(skill))
        put(skill, "---\nname: recall\ndescription: Mine\n---\n")
        self.write(note("b"))
        self.assertIn("description: Mine", read(skill))

    def test_uninstall_leaves_a_library_folder_that_setup_did_not_make(self):
        mine = put(self.home / ".agents" / "lib" / "agent-memory" / "mine.txt", "mine")
        self.assertEqual(self.ok("uninstall")["removed"], [])
        self.assertTrue(mine.exists())
