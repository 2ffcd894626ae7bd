"""The manual says what the program does."""

import re
import shutil
import sys
import unittest

from support import PYZ, ROOT, Case, posix_only, read

# isort: split
import reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_SCREEN = read(ROOT / "README.md").partition("\n## Figures\n")[0]
FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```$")


def blocks(text, language):
    return [body for name, body in FENCED.findall(text) if name == language]


def undated(text):
    return re.sub(r"\d{4}-\d\d-\d\d", "DATE", text)


def headings(page):
    titles = re.findall(r"(?m)^#+ (.+)", FENCED.sub("", read(page)))
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@posix_only
class Readme(Case):
    def setUp(self):
        """The working folder is a clone that also holds a copied .pyz, and `python` is this one."""
        super().setUp()
        for name in ("build_zipapp.py", "agent_memory.py"):
            shutil.copy(ROOT / name, self.cwd)
        for name in ("skills", "data"):
            shutil.copytree(ROOT / name, self.cwd / name)
        shutil.copy(PYZ, self.cwd)
        programs = self.scratch / "bin"
        programs.mkdir()
        for name in ("python", "python3"):
            (programs / name).symlink_to(sys.executable)
        self.env["PATH"] = f"{programs}:{self.env['PATH']}"

    def shell(self, lines):
        result = self.spawn(["sh", "-ec", "\n".join(lines)])
        self.assertEqual((result.code, result.err), (0, ""), result)
        return result.out

    def test_it_sets_up_and_the_example_prints_what_is_shown(self):
        steps = [line for block in blocks(FIRST_SCREEN, "sh") for line in block.splitlines()]
        steps.remove("make test")
        (example,) = blocks(FIRST_SCREEN, "console")
        typed = re.findall(r"(?m)^\$ (.*)", example)
        repo = self.repo("orders", {"src/pay.py": "MAX_ATTEMPTS = 3\n"})
        printed = self.shell([*steps, f"cd '{repo.path}'", "echo EXAMPLE", *typed]).partition("EXAMPLE\n")[2]
        self.assertEqual(undated(printed), undated(re.sub(r"(?m)^\$ .*\n", "", example)))

        event = {"hook_event_name": "PreToolUse", "session_id": "chat", "cwd": str(repo.path), "tool_name": "Bash"}
        answer = self.spawn([self.launcher, "hook"], {**event, "tool_input": {"command": "npm install left-pad"}}).json
        self.assertEqual(
            [answer["hookSpecificOutput"]["permissionDecisionReason"] + "\n"], blocks(FIRST_SCREEN, "text")
        )

    def test_a_copy_of_the_file_and_a_clone_each_set_up(self):
        # pip needs a package index, so tests/peers/test_packaging.py tries that way.
        printed = self.shell(re.findall(r"`(python [^`]+)`", FIRST_SCREEN))
        self.assertEqual(printed.count("Launcher: installed"), 2)
        self.assertTrue(self.launcher.is_file())
        self.assertEqual((self.cwd / "dist" / PYZ.name).read_bytes(), PYZ.read_bytes())


class Pages(unittest.TestCase):
    def test_the_reference_is_in_step_with_the_tables(self):
        text = read(reference.PAGE)
        self.assertTrue(text == reference.refreshed(text), "run: python tests/reference.py")

    def test_the_reference_names_every_command_tool_setting_and_variable(self):
        module, text = reference.agent_memory, read(reference.PAGE)
        variables = re.findall(r"AGENT_MEMORY_[A-Z_]+", read(ROOT / "agent_memory.py"))
        names = [*module.COMMANDS, *module.TOOLS, *map(reference.setting_key, module.Limits._fields), *variables]
        self.assertEqual([name for name in names if f"`{name}`" not in text], [])

    def test_every_relative_link_resolves(self):
        broken = set()
        for page in PAGES:
            for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", FENCED.sub("", read(page))):
                path, _, heading = link.partition("#")
                target = page.parent / path if path else page
                if not target.exists() or (heading and heading not in headings(target)):
                    broken.add(f"{page.name}: {link}")
        self.assertEqual(sorted(broken), [])

    def test_the_readme_links_to_every_page(self):
        text = read(ROOT / "README.md")
        self.assertEqual([page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text], [])
