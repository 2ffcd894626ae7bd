"""The .pyz: the same bytes from the same sources, and nothing in it but them."""

import ast
import os
import shutil
import sys
import zipfile

from support import PYZ, ROOT, Case, note, posix_only, put, read

MAKE_THE_TABLE = ("build_words.py", "requirements.txt")


class Build(Case):
    def test_another_checkout_at_another_time_with_crlf_gives_the_same_bytes(self):
        checkout = self.scratch / "Đà Nẵng checkout"
        with zipfile.ZipFile(PYZ) as archive:  # the sources as they were when this run began
            sources = {name: archive.read(name) for name in archive.namelist() if name != "__main__.py"}
        for name, data in sorted(sources.items(), reverse=True):
            os.utime(put(checkout / name, data.replace(b"\n", b"\r\n")), (1e9, 1e9))
        for name in ("skills/recall/.DS_Store", "skills/recall/SKILL.md~", "__pycache__/agent_memory.pyc"):
            put(checkout / name, "litter")
        shutil.copy(ROOT / "build_zipapp.py", checkout)
        result = self.spawn([sys.executable, checkout / "build_zipapp.py"], env={"TZ": "Asia/Tokyo"})
        self.assertEqual(result.code, 0, result)
        self.assertTrue((checkout / "dist" / "agent-memory.pyz").read_bytes() == PYZ.read_bytes())

    def test_it_holds_the_module_as_source_the_skills_the_data_and_a_tiny_main(self):
        skills = [f"skills/{name}/SKILL.md" for name in os.listdir(ROOT / "skills")]
        data = [f"data/{name}" for name in os.listdir(ROOT / "data") if name not in MAKE_THE_TABLE]
        with zipfile.ZipFile(PYZ) as archive:
            self.assertCountEqual(archive.namelist(), ["__main__.py", "agent_memory.py", *skills, *data])
            self.assertLess(len(archive.read("__main__.py").splitlines()), 20)
            for name in ("agent_memory.py", *skills, *data):
                self.assertTrue(archive.read(name).decode() == read(ROOT / name), name)

    def test_exit_codes_pass_through(self):
        results = self.pyz("write", "--from-json", "-", stdin=note("a")), self.pyz("get", "b"), self.pyz("get")
        self.assertEqual([result.code for result in results], [0, 1, 2])

    @posix_only
    def test_it_runs_as_a_program(self):
        (self.scratch / "python3").symlink_to(os.path.realpath(sys.executable))
        self.assertIn(str(PYZ), self.spawn([PYZ, "--version"], env={"PATH": self.scratch}).out)

    def test_python_can_import_the_module_from_it(self):
        code = f"import sys; sys.path.append({str(PYZ)!r}); import agent_memory; agent_memory.call('setup')"
        self.assertEqual(self.spawn([sys.executable, "-IS", "-c", code]).err, "")
        self.assertTrue((self.home / ".agents" / "skills" / "recall" / "SKILL.md").is_file())

    def test_an_old_python_gets_one_sentence(self):
        code = f"import runpy, sys; sys.version_info = (3, 8, 10); runpy.run_path({str(PYZ)!r}, run_name='__main__')"
        result = self.spawn([sys.executable, "-c", code])
        self.assertEqual((result.code, result.out), (1, ""))
        self.assertRegex(result.err, r"\A[^\n]*3\.9[^\n]*3\.8\.\r?\n\Z")

    def test_main_uses_no_syntax_that_python_2_7_lacks(self):
        with zipfile.ZipFile(PYZ) as archive:
            nodes = list(ast.walk(ast.parse(archive.read("__main__.py"))))
        newer = (ast.JoinedStr, ast.NamedExpr, ast.AnnAssign, ast.Starred, ast.keyword, ast.ImportFrom, ast.FunctionDef)
        self.assertEqual([node for node in nodes if isinstance(node, newer)], [])
