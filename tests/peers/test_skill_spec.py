"""The Agent Skills reference validator accepts the skills, as written and as installed."""

import json
import sys
from pathlib import Path

from support import ROOT, note, put
from support.install import AWKWARD_HOME, SKILLS, Installing
from support.skills import HOSTILE_TITLES

VALIDATOR = Path(sys.executable).with_name("agentskills")


class SkillSpec(Installing):
    def assert_valid(self, folder):
        result = self.spawn([VALIDATOR, "validate", folder])
        self.assertEqual(result.code, 0, result)

    def test_the_validator_can_fail(self):
        path = put(self.cwd / "bad" / "SKILL.md", "---\nname: bad\ndescription: Fix: cache\n---\n")
        self.assertEqual(self.spawn([VALIDATOR, "validate", path.parent]).code, 1)

    def test_the_source_and_the_installed_skills_are_valid(self):
        self.open_sandbox(AWKWARD_HOME)
        self.install()
        for name in SKILLS:
            self.assert_valid(ROOT / "skills" / name)
            self.assert_valid(self.shared / name)

    def test_any_titles_and_any_limit_leave_recall_valid_and_read_back_as_the_digest(self):
        self.configure(digestChars=5000)
        self.install()
        for titles in (HOSTILE_TITLES, [f"{number} {'🎉 long ' * 40}" for number in range(30)]):
            repos = [f"repository-with-a-long-name-{number}" for number in range(len(titles))]
            self.write(*(note(f"n-{n}", title=title, scope="repo", repos=[repos[n]]) for n, title in enumerate(titles)))
            self.assert_valid(self.shared / "recall")
            properties = json.loads(self.spawn([VALIDATOR, "read-properties", self.shared / "recall"]).out)
            self.assertEqual(properties["description"], self.ok("doctor")["digest"])
