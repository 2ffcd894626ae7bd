"""What the program says of a repository is what git says. Where git cannot be asked, it says that."""

import os
import shlex
import shutil

from support import GIT, Case, Repo, note, posix_only, put
from support.mcp import HANDOFF


class WithGit(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"a.py": "one\n"})

    def git_replaced_by(self, script):
        """Variables under which `git` is this shell script."""
        program = put(self.scratch / "programs" / "git", f"#!/bin/sh\n{script}\n")
        program.chmod(0o700)
        return {"PATH": f"{program.parent}{os.pathsep}{self.env['PATH']}"}


class Failures(WithGit):
    def test_a_commit_that_arrives_with_a_fetch_is_not_called_rewritten(self):
        behind = Repo(self.scratch / "behind", self.env)
        self.api.git("clone", "-q", ".", behind.path)
        self.api.commit()
        self.write(note("a"), cwd=self.api)
        self.node("a", cwd=behind)
        behind.git("fetch", "-q")
        self.assertIsNone(self.node("a", cwd=behind)["stale"])

    def note_on_another_branch(self):
        self.api.git("checkout", "-qb", "side")
        self.api.commit()
        self.write(note("a"), cwd=self.api)
        self.api.git("checkout", "-q", "main")
        self.api.advance(12)
        self.write(note("b"), cwd=self.api)

    @posix_only
    def test_a_git_that_fails_is_no_sign_of_a_rewritten_history(self):
        self.note_on_another_branch()
        self.assertIsNone(self.node("a", cwd=self.api, env=self.git_replaced_by("exit 128"))["stale"])

    @posix_only
    def test_once_git_works_again_its_answer_counts(self):
        self.note_on_another_branch()
        self.node("a", cwd=self.api, env=self.git_replaced_by("exit 128"))
        stale = self.node("a", cwd=self.api)["stale"]
        self.assertEqual((stale["status"], stale["commits"]), ("stale", 12))

    @posix_only
    def test_a_failure_to_find_the_first_commit_is_not_remembered(self):
        self.write(note("ours"), cwd=self.api)
        copy = shutil.copytree(self.api.path, self.scratch / "copy")  # only the first commit ties it to the original
        failing = f'case "$*" in *--max-parents*) exit 128;; esac\nexec {shlex.quote(GIT)} "$@"'
        self.ok("tree", cwd=copy, env=self.git_replaced_by(failing))
        self.assertEqual(self.ok("tree", cwd=copy)["total"], 1)


class Remotes(WithGit):
    """`other` shares no commit with `api`, so only its remote can make it the same repository."""

    def setUp(self):
        super().setUp()
        self.write(note("ours"), cwd=self.api)
        self.other = self.repo("other")
        self.url, self.mirror = self.api.path.as_posix(), (self.scratch / "mirror").as_posix()

    def assert_remote_is(self, url, visible):
        self.assertEqual(os.path.abspath(self.other.git("ls-remote", "--get-url", "origin")), os.path.abspath(url))
        self.assertEqual([line["id"] for line in self.ok("tree", cwd=self.other)["lines"]], visible)

    def test_of_several_urls_the_first_counts(self):
        for url in (self.url, self.mirror):
            self.other.git("config", "--add", "remote.origin.url", url)
        self.assert_remote_is(self.url, ["ours"])

    def test_a_later_url_does_not_count(self):
        for url in (self.mirror, self.url):
            self.other.git("config", "--add", "remote.origin.url", url)
        self.assert_remote_is(self.mirror, [])

    def test_a_short_name_from_the_repositorys_settings_is_expanded(self):
        self.other.git("config", f"url.{self.scratch.as_posix()}/.insteadOf", "team/")
        self.other.git("config", "remote.origin.url", "team/api")
        self.assert_remote_is(self.url, ["ours"])

    def test_a_short_name_from_the_users_settings_is_expanded(self):
        put(self.home / ".gitconfig", f'[url "{self.scratch.as_posix()}/"]\n\tinsteadOf = team/\n')
        self.other.git("config", "remote.origin.url", "team/api")
        self.assert_remote_is(self.url, ["ours"])

    def test_an_included_file_is_read_and_a_change_to_it_is_seen(self):
        self.other.git("config", "include.path", "remotes.config")
        for url, visible in ((self.url, ["ours"]), (self.mirror, [])):
            self.other.git("config", "--file", ".git/remotes.config", "remote.origin.url", url)
            self.assert_remote_is(url, visible)

    def test_a_comment_after_the_url_is_no_part_of_it(self):
        settings = self.other.path / ".git" / "config"
        put(settings, settings.read_bytes() + f'[remote "origin"]\n\turl = {self.url} ; moved here\n'.encode())
        self.assert_remote_is(self.url, ["ours"])


class EmptyGitFolder(WithGit):
    def test_inside_a_repository_the_enclosing_one_counts(self):
        (self.api.path / "vendor" / ".git").mkdir(parents=True)
        self.write(note("a"), cwd=self.api.path / "vendor")
        node = self.node("a")
        self.assertEqual((node["repos"], node["captured_sha"]), (["api"], self.api.git("rev-parse", "HEAD")))

    def test_elsewhere_there_is_no_repository(self):
        (self.cwd / ".git").mkdir()
        self.write(note("a"))
        node = self.node("a")
        self.assertEqual((node["scope"], node["repos"]), ("global", []))


class UncommittedWork(WithGit):
    def setUp(self):
        super().setUp()
        put(self.api.path / "a.py", "two\n")

    def reported(self, changes=None, **options):
        thread = {**HANDOFF, "changes": changes or {}}
        self.ok("handoff", "write", "--from-json", "-", stdin=thread, **{"cwd": self.api, **options})
        text = self.ok("handoff", "show")["text"]
        return text.partition("### Uncommitted work")[2].partition("###")[0].strip().lower()

    @posix_only
    def test_a_repository_of_another_owner(self):
        env = self.git_replaced_by(f'GIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shlex.quote(GIT)} "$@"')
        if self.spawn(["git", "status"], cwd=self.api, env=env).code == 0:
            self.skipTest("this git does not check owners")
        self.assertIn("could not be read", self.reported(env=env))

    def test_a_repository_whose_index_is_damaged(self):
        put(self.api.path / ".git" / "index", "junk")
        self.assertIn("could not be read", self.reported())

    def test_a_machine_without_git(self):
        folders = [folder for folder in self.env["PATH"].split(os.pathsep) if not shutil.which("git", path=folder)]
        self.assertIn("could not be read", self.reported(env={"PATH": os.pathsep.join(folders)}))

    def test_the_changes_that_the_agent_described_are_still_listed(self):
        put(self.api.path / ".git" / "index", "junk")
        reported = self.reported({"a.py": "half ported"})
        self.assertIn("half ported", reported)
        self.assertIn("could not be read", reported)

    def test_a_clean_repository_and_a_plain_folder_have_none(self):
        self.api.commit()
        self.assertEqual([self.reported(cwd=place) for place in (self.api, self.cwd)], ["none."] * 2)
