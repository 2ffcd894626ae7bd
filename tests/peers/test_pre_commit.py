"""The real `pre-commit` installs our hook from a clone of this project, and stops a commit with it."""

import sys

from support import GIT, ROOT, put
from support.team import EDITED, Team


class PreCommit(Team):
    def test_a_commit_that_breaks_a_team_note_is_stopped_until_the_note_is_confirmed(self):
        import setuptools

        names = ["agent_memory.py", "pyproject.toml", "README.md", ".pre-commit-hooks.yaml"]
        paths = [*(ROOT / name for name in names), *ROOT.glob("skills/*/SKILL.md"), *ROOT.glob("data/*.*")]
        project = self.repo("project", {path.relative_to(ROOT): path.read_bytes() for path in paths})
        config = f"repos:\n- repo: {project.path}\n  rev: {project.git('rev-parse', 'HEAD')}\n"
        self.mate.clone.commit({".pre-commit-config.yaml": config + "  hooks:\n  - id: agent-memory-verify\n"})
        # pip builds with this environment's setuptools, and so needs no index. Its switch reads the wrong way round.
        offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PYTHONPATH": setuptools.__path__[0] + "/.."}
        result = self.mate.spawn([sys.executable, "-m", "pre_commit", "install", "--install-hooks"], env=offline)
        self.assertEqual(result.code, 0, result)

        commit = [GIT, "-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "-qam", "Double it"]
        put(self.mate.clone.path / "src/a.py", EDITED)
        result = self.mate.spawn(commit)
        self.assertEqual((result.code, "queue (team): src/a.py:20 changed" in result.err), (1, True), result)
        self.mate.ok("verify", "queue", "--confirm")
        result = self.mate.spawn(commit)
        self.assertEqual((result.code, "Passed" in result.err), (0, True), result)
