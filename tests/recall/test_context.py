"""What `context` tells a new chat beside the constraints: topics, files it could not read, this branch's work."""

import json
import re

from support import Case, note, put


class Memory(Case):
    def test_it_names_the_topics_of_this_repository_within_the_budget(self):
        api = self.repo()
        self.write(note("elsewhere"), cwd=self.repo("web"))
        self.write(note("rule", type="constraint"), *(note(f"n-{number}") for number in range(9)), cwd=api)
        reply = self.ok("context", cwd=api)
        self.assertCountEqual(reply["topics"], [f"Title of n-{number}" for number in range(9)])
        self.assertRegex(reply["text"], r"9 other notes.*\nTopics: Title of n-")
        small = self.ok("context", "--budget", "700", cwd=api)
        self.assertLess(len(small["topics"]), 9)
        self.assertRegex(small["text"], r"(?s)Body of rule.*\[Previous session\]\nNone\.$")

    def test_a_constraint_that_cannot_be_read_is_named_first_and_also_by_the_hook(self):
        for name in ("constraint/no-fridays", "archive/decision/old", *(f"a/{number}" for number in range(90))):
            put(self.store / "notes" / f"{name}.md", "<<<<<<< ours\nA\n=======\nB\n>>>>>>> theirs\n")
        said = self.cli("hook", stdin={"hook_event_name": "SessionStart"}).json["hookSpecificOutput"]
        for text in (self.text("context"), said["additionalContext"]):
            self.assertRegex(text, r"! Not readable.*: notes/constraint/no-fridays\.md, .* more")
            self.assertNotIn("old", text)


class Branches(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo()

    def save(self, text, cwd=None):
        return self.ok("checkpoint", "--from-json", json.dumps({"done": [text]}), cwd=cwd or self.api)["path"]

    def previous(self, cwd=None):
        return self.text("context", cwd=cwd or self.api).partition("[Previous session]\n")[2]

    def test_each_branch_and_worktree_gets_its_own_last_checkpoint(self):
        tree = self.scratch / "tree"
        self.api.git("worktree", "add", "-q", "-b", "fix(ui)", tree)
        self.save("Older on main")
        self.save("Newer on main")
        self.save("On the fix", tree)
        for cwd, text in ((self.api, "Newer on main"), (tree, "On the fix")):
            self.assertEqual(re.findall(r"> - (.*)", self.previous(cwd)), [text])
            self.assertNotIn("another branch", self.previous(cwd))

    def test_it_is_found_in_the_file_of_an_earlier_day(self):
        today = self.store / self.save("On main")
        today.rename(today.with_name("2020-01-01-checkpoint.md"))
        self.api.git("checkout", "-q", "--detach")
        self.save("On no branch")
        self.api.git("checkout", "-q", "main")
        self.assertIn("On main", self.previous())

    def test_a_branch_with_none_gets_the_newest_of_another_and_is_told_so(self):
        self.save("Older")
        self.save("Newer")
        self.api.git("checkout", "-q", "-b", "new")
        self.assertRegex(self.previous(), r"(?s)^Last checkpoint, from another branch.*\(branch main\).*Newer")

    def test_this_branchs_progress_comes_first(self):
        self.ok("progress", "mine", "On main", cwd=self.api)
        self.api.git("checkout", "-q", "-b", "other")
        self.ok("progress", "theirs", "On other", cwd=self.api)
        self.api.git("checkout", "-q", "main")
        self.assertRegex(self.previous(), r"(?s)^Open progress:.*On main.*Open progress, from another branch.*On other")
