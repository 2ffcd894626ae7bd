"""The .pyz, and `pip install` from a wheel, a clone or a git URL, give the same working command, skills included."""

import shutil
import sys
import zipfile

from support import PYZ, ROOT, WINDOWS
from support.install import SKILLS, Installing

SOURCES = ("agent_memory.py", "build_zipapp.py", "pyproject.toml", "README.md", "tests/run.py")
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_CACHE_DIR": "1"}


class Packaging(Installing):
    def setUp(self):
        super().setUp()
        self.have(".claude")
        names = [*SOURCES, *(f"skills/{name}/SKILL.md" for name in SKILLS)]
        names += [f"data/{path.name}" for path in (ROOT / "data").iterdir()]
        self.clone = self.repo("clone", {name: (ROOT / name).read_bytes() for name in names})
        self.venv = self.scratch / "venv"
        self.scripts = self.venv / ("Scripts" if WINDOWS else "bin")

    def succeed(self, *command, **options):
        result = self.spawn(command, **options)
        self.assertEqual(result.code, 0, result)
        return result.out

    def pip_install(self, source):
        """Into a fresh environment, with this one's pip and setuptools lent for the build alone."""
        import setuptools

        self.succeed(sys.executable, "-m", "venv", "--without-pip", self.venv)
        tools = {**OFFLINE, "PYTHONPATH": setuptools.__path__[0] + "/.."}
        self.succeed(self.scripts / "python", "-m", "pip", "install", "--no-build-isolation", source, env=tools)
        shutil.rmtree(self.clone.path / "skills")

    def assert_works(self):
        program, before = self.scripts / "agent-memory", self.outside_store()
        self.assertIn(str(self.venv), self.succeed(program, "--version"))
        self.succeed(program, "setup", "--hooks", "--mcp")
        self.assert_has_skills(self.home / ".claude" / "skills")
        self.succeed(program, "remember", "Deploys go through Đà Nẵng")
        self.assertIn("Đà Nẵng", self.succeed(program, "recall", "deploys"))
        self.assert_recalls_shares_and_syncs(program)
        thread = {"id": "t", "title": "T", "next_action": "Port the parser"}
        self.succeed(program, "handoff", "write", "--from-json", "-", stdin=thread)
        self.assertIn("Port the parser", self.succeed(program, "handoff", "show"))
        self.assertNotIn("setup`", self.succeed(program, "doctor"))
        self.assertEqual(self.spawn([program, "get", "missing"]).code, 1)
        self.venv.rename(self.scratch / "away")  # what setup installed must not need the environment
        self.assertNotIn("setup`", self.succeed(self.launcher, "doctor"))
        (self.scratch / "away").rename(self.venv)
        self.succeed(program, "uninstall")
        shutil.rmtree(self.home / ".agents" / "handoffs")
        self.assertEqual(self.outside_store(), before)

    def assert_recalls_shares_and_syncs(self, program):
        orders, stick = self.repo("orders"), self.scratch / "stick"
        self.succeed(program, "remember", "Retry payments three times. The bank locks the card.", cwd=orders.path)
        answer = self.succeed(program, "recall", "how often may we repeat a failed charge?", cwd=orders.path)
        self.assertIn("Retry payments three times", answer)  # with no word in common, so perhaps as a weak answer
        self.assertNotIn("Deploys", answer)
        self.succeed(program, "share", "retry-payments-three-times", cwd=orders.path)
        self.assertEqual(len(list(orders.path.glob(".agent-memory/notes/*/retry-payments-three-times.md"))), 1)
        elsewhere = {"AGENT_MEMORY_HOME": self.scratch / "other-store"}
        self.succeed(program, "sync", stick)
        self.succeed(program, "sync", stick, env=elsewhere)
        self.assertIn("Đà Nẵng", self.succeed(program, "recall", "deploys", env=elsewhere))

    def test_a_wheel_built_from_the_source_archive(self):
        self.succeed(
            sys.executable, "-m", "build", "--no-isolation", "--outdir", self.scratch / "dist", self.clone.path
        )
        (wheel,) = (self.scratch / "dist").glob("*-py3-none-any.whl")
        with zipfile.ZipFile(wheel) as archive:
            self.assertEqual([name for name in archive.namelist() if name.endswith(".py")], ["agent_memory.py"])
            (metadata,) = (archive.read(name) for name in archive.namelist() if name.endswith("METADATA"))
        self.assertNotIn(b"Requires-Dist", metadata)
        self.pip_install(wheel)
        self.assert_works()

    def test_a_clone(self):
        self.pip_install(self.clone.path)
        self.assert_works()

    def test_a_git_url(self):
        self.pip_install(f"git+{self.clone.path.as_uri()}")
        self.assert_works()

    def test_the_one_file(self):
        before = self.outside_store()
        self.succeed(sys.executable, PYZ, "setup")
        self.succeed(self.launcher, "remember", "Deploys go through Đà Nẵng")
        self.assert_recalls_shares_and_syncs(self.launcher)
        self.succeed(sys.executable, PYZ, "uninstall")
        self.assertEqual(self.outside_store(), before)
