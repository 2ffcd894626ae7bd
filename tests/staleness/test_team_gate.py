"""`verify --strict`, `--since` and `--format github`, as a pull request's check runs them."""

import re
import shlex

from support import ROOT, note, put, read
from support.team import EDITED, SECRET, SOURCE, Person, Team

SINCE = ("verify", "--strict", "--since", "origin/main")


class Gate(Team):
    def test_changed_code_fails_in_a_shallow_clone_with_no_home_until_the_note_is_confirmed(self):
        def check():
            runner = Person(self.remote, "ci", "--depth", "1")
            runner.lose_home()
            return runner.cli("verify", "--strict", "--format", "github")

        self.assertEqual(check().code, 0)
        self.author.push({"src/a.py": EDITED})
        result = check()
        self.assertEqual(result.code, 1)
        self.assertRegex(result.out, r"^::error file=src/a.py,line=20,endLine=20,title=agent-memory::queue .*--confirm")
        self.assertRegex(self.author.text("verify", "--format", "github"), "^::warning file=src/a.py,line=20")
        self.author.ok("verify", "queue", "--confirm")
        self.author.push()
        self.assertEqual(check().code, 0)

    def test_age_and_moved_code_pass_and_a_personal_note_can_be_left_out(self):
        self.mate.write(note("old"), note("mine", body="See src/a.py:35"))
        self.mate.clone.commit({"src/a.py": "\n\n" + SOURCE})
        self.mate.clone.advance(120)
        self.assertEqual([doubt["id"] for doubt in self.mate.ok("verify", "--strict")["stale"]], ["old"])
        put(self.mate.clone.path / "src/a.py", SOURCE.replace("(35)", "(36)"))
        self.mate.refused("verify", "--strict")
        self.mate.ok("verify", "--strict", "--team")

    def test_what_cannot_be_checked_fails(self):
        self.mate.refused("verify", "--strict", cwd=self.mate.outside)
        anchor = "anchors: [{path: ../outside.py, line: 1, hash: 1-ab}]\n"
        cases = {
            "has no anchor": ("See src/a.py:3.", ""),
            "cannot be checked in": ("See ../outside.py:1.", anchor),
            "names no file": ("See src/absent.py:3.", ""),
            "has the same id": ("Text.", "id: queue\n"),
            "holds a secret": (f"Use {SECRET}", ""),
            "given twice": ("Text.", "id: a\nid: b\n"),
        }
        for cause, content in cases.items():
            self.mate.type_in("fact/typed.md", *content)
            result = self.mate.cli(*SINCE)
            self.assertEqual((result.code, cause in result.out, SECRET in result.out + result.err), (1, True, False))
        self.mate.type_in("fact/typed.md", f"Use {SECRET}")
        self.mate.refused("verify", "typed", "--strict")
        self.mate.ok("verify", "queue", "--strict")
        self.mate.type_in("fact/typed.md", "See src/a.py:3, and example.com:443.")
        self.mate.ok("verify", "typed", "--confirm")
        self.mate.ok(*SINCE)

    def test_since_blames_a_branch_only_for_what_it_changed(self):
        self.author.share(note("other", body="See src/a.py:35"))
        self.author.type_in("fact/broken.md", "Text.", "id: a\nid: b\n")
        self.author.push({"src/a.py": EDITED})
        self.author.git("checkout", "-qb", "work")
        self.author.clone.commit({"src/a.py": "import os\n" + EDITED})
        self.author.ok(*SINCE)
        for text, blamed in (
            (EDITED.replace("(35)", "(36)"), "other"),
            (EDITED.replace("doubled", "tripled"), "queue"),
        ):
            self.author.clone.commit({"src/a.py": text})
            self.assertEqual([failure["id"] for failure in self.author.refused(*SINCE)["failures"]], [blamed])
        self.author.clone.commit({"src/a.py": EDITED})
        path = self.author.notes / "decision" / "queue.md"
        put(path, read(path) + "More.\n")
        self.assertEqual([failure["id"] for failure in self.author.refused(*SINCE)["failures"]], ["queue"])

    def test_since_sees_a_deletion_of_a_file_that_was_renamed_before_the_base(self):
        self.author.git("mv", "src/a.py", "src/b.py")
        self.author.push()
        self.author.ok(*SINCE)
        self.author.git("rm", "-q", "src/b.py")
        (failure,) = self.author.refused(*SINCE)["failures"]
        self.assertEqual(failure["path"], ".agent-memory/notes/decision/queue.md")

    def test_since_sees_a_change_in_a_submodule(self):
        inner = self.author.repo("api/lib", {"b.py": SOURCE})
        self.author.share(note("inner", body="See lib/b.py:20"))
        self.author.push()
        self.author.ok(*SINCE)
        inner.commit({"b.py": EDITED})
        self.author.clone.commit()
        self.assertEqual(self.author.refused(*SINCE)["failures"][0]["id"], "inner")

    def test_since_fails_where_git_cannot_compare(self):
        self.author.git("--git-dir", self.remote, "config", "uploadpack.allowFilter", "true")
        self.author.git("checkout", "-qb", "work")
        self.author.push({"src/a.py": EDITED})
        runner = Person(self.remote, "ci", "--filter=tree:0", "--branch", "work")
        runner.git(*runner.refused(*SINCE)["error"].split("`")[1].split()[1:])
        self.assertEqual(runner.refused(*SINCE)["failures"][0]["id"], "queue")

    def test_since_says_what_to_fetch_and_that_works(self):
        self.author.git("checkout", "-qb", "work")
        self.author.push({"src/a.py": EDITED})
        for revision in ("origin/main", "main", "HEAD^1", self.author.git("rev-parse", "main")):
            runner = Person(self.remote, "ci", "--depth", "1", "--branch", "work")
            check = ("verify", "--strict", "--since", revision)
            runner.git(*shlex.split(runner.refused(*check)["error"].partition(": git ")[2]))
            self.assertEqual(runner.refused(*check)["failures"][0]["id"], "queue")
        self.assertIn("no merge base", runner.refused("verify", "--since=--all")["error"])

    def test_the_manuals_workflow_checks_the_merge_of_a_pull_request(self):
        depth, command = re.search(r"fetch-depth: (\d+)\n.*\.pyz (.+)", read(ROOT / "docs" / "teams.md")).groups()
        for branch, text, code in (("beside", SOURCE.replace("(18)", "(0)"), 0), ("breaks", EDITED, 1)):
            self.author.git("checkout", "-qb", branch, "main")
            self.author.clone.commit({"src/a.py": text})
            self.author.git("checkout", "-qb", f"merge-{branch}", "main")
            self.author.git("merge", "-q", "--no-ff", "--no-edit", branch)
            self.author.git("push", "-q", "origin", "HEAD")
            result = Person(self.remote, "ci", "--depth", depth, "--branch", f"merge-{branch}").pyz(*command.split())
            self.assertEqual((result.code, result.out.count("::error file=src/a.py,line=20")), (code, code), result)

    def test_a_note_cannot_write_a_workflow_command(self):
        self.mate.type_in("fact/a,b.md", "See src/a.py:3.", 'title: "100%0A::error::x\\n::stop-commands::x"\n')
        first, _ = self.mate.text("verify", "--format", "github").splitlines()
        self.assertRegex(first, r"^::warning file=.agent-memory/notes/fact/a%2Cb.md,title=agent-memory::.*100%250A")
