"""Which folders are one repository, and what works where git is absent."""

import os
import shutil

from support import Case, Repo, note, put


class Identity(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"src/a.py": "one\n"})

    def save(self, cwd=None, id="ours"):
        self.write(note(id), cwd=cwd or self.api)
        return self.node(id)

    def visible(self, cwd):
        return [line["id"] for line in self.ok("tree", cwd=cwd)["lines"]]

    def test_a_new_note_gets_the_plain_name_and_head(self):
        node = self.save(self.api.path / "src")
        self.assertEqual(
            (node["scope"], node["repos"], node["captured_sha"]), ("repo", ["api"], self.api.git("rev-parse", "HEAD"))
        )

    def test_head_is_found_when_packed_or_detached(self):
        first, second = self.api.git("rev-parse", "HEAD"), self.api.commit()
        self.api.git("pack-refs", "--all")
        self.assertEqual(self.save(id="packed")["captured_sha"], second)
        self.api.git("checkout", "-q", first)
        self.assertEqual(self.save(id="detached")["captured_sha"], first)

    def test_a_worktree_is_the_same_repository_with_its_own_head(self):
        tree = Repo(self.scratch / "feature", self.env)
        self.api.git("worktree", "add", "-q", tree.path)
        head = tree.commit()
        node = self.save(tree)
        self.assertEqual((node["repos"], node["captured_sha"]), (["api"], head))
        self.assertEqual(self.visible(self.api), ["ours"])

    def test_a_second_clone_sees_and_updates_the_notes(self):
        self.save()
        self.api.git("clone", "-q", ".", self.scratch / "copy")
        self.assertEqual(self.visible(self.scratch / "copy"), ["ours"])
        self.write(note("ours", body="Changed."), cwd=self.scratch / "copy")
        self.assertEqual(self.node("ours")["repos"], ["api"])

    def test_a_renamed_folder_keeps_its_notes(self):
        self.save()
        self.assertEqual(self.visible(self.api.path.rename(self.scratch / "renamed")), ["ours"])

    def test_another_project_in_the_folder_that_one_left_is_separate(self):
        self.save()
        self.api.path.rename(self.scratch / "renamed")
        self.api.path.mkdir()
        self.api.git("init", "-q", "--template=")
        self.api.commit(message="another project")
        self.assertEqual(self.visible(self.api), [])

    def test_every_spelling_of_a_remote_is_one_repository(self):
        self.api.git("remote", "add", "origin", "https://example.com/team/api.git")
        self.save()
        other = self.repo("other")
        remotes = {
            "git@example.com:team/api.git": ["ours"],
            "ssh://git@example.com:2222/team/api": ["ours"],
            "https://user@EXAMPLE.com/team/api/": ["ours"],
            "https://example.com/rivals/api.git": [],
        }
        for remote, expected in remotes.items():
            with self.subTest(remote):
                other.git("config", "remote.origin.url", remote)
                self.assertEqual(self.visible(other), expected)
        self.assertEqual(self.traces_of("example.com"), [])

    def test_unrelated_repositories_of_one_name_are_separate(self):
        self.save()
        namesake = self.repo("elsewhere/api")
        self.assertEqual(self.save(namesake, "theirs")["repos"], ["api"])
        self.assertEqual((self.visible(self.api), self.visible(namesake)), (["ours"], ["theirs"]))
        self.assertIn("not this repository", self.text("get", "ours", cwd=namesake))

    def test_a_note_with_only_a_name_matches_every_repository_of_that_name(self):
        text = "---\nid: old\ntype: system\ntitle: Old\nscope: repo\nrepos: [api]\n---\n\nText.\n"
        put(self.store / "notes" / "system" / "old.md", text)
        for place, expected in ((self.api, ["old"]), (self.repo("elsewhere/api"), ["old"]), (self.repo("web"), [])):
            self.assertEqual(self.visible(place), expected)

    def test_a_repository_inside_another_is_its_own(self):
        self.save()
        self.assertEqual(self.visible(self.repo("api/vendor/lib")), [])

    def test_notes_outlive_a_first_commit_and_a_first_remote(self):
        fresh = Repo(self.cwd, self.env)
        fresh.git("init", "-q", "--template=")
        self.assertIsNone(self.save(fresh)["captured_sha"])
        fresh.commit()
        self.assertEqual(self.visible(fresh), ["ours"])
        fresh.git("remote", "add", "origin", "https://example.com/team/fresh.git")
        self.assertEqual(self.visible(fresh), ["ours"])

    def test_an_orphan_branch_is_known_by_its_remote(self):
        self.api.git("remote", "add", "origin", "https://example.com/team/api.git")
        self.save()
        self.api.git("checkout", "-q", "--orphan", "pages")
        self.api.commit(message="site")
        self.assertEqual(self.visible(self.api), ["ours"])

    def test_a_damaged_repository_or_cache_stops_nothing(self):
        self.save()
        self.api.advance(10)
        for junk in ('{"state": 5}', '{"state": []}', "[", "\0"):
            for path in self.store.glob("cache/*"):
                put(path, junk)
            with self.subTest(junk):
                self.assertEqual(self.node("ours", cwd=self.api)["stale"]["commits"], 10)
        put(self.api.path / ".git" / "HEAD", "junk")
        put(self.cwd / ".git", "gitdir: nowhere")
        for id, place in (("bad-head", self.api), ("bad-link", self.cwd)):
            self.assertIsNone(self.save(place, id)["captured_sha"])


class WithoutGit(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"a.py": "one\n"})
        folders = self.env["PATH"].split(os.pathsep)
        path = os.pathsep.join(folder for folder in folders if not shutil.which("git", path=folder))
        self.bare = {"cwd": self.api, "env": {"PATH": path}}

    def test_notes_get_their_repository_commit_and_anchors(self):
        self.write(note("cited", body="See a.py:1."), **self.bare)
        put(self.api.path / "a.py", "two\n")
        node = self.node("cited", **self.bare)
        self.assertEqual((node["repos"], node["captured_sha"]), (["api"], self.api.git("rev-parse", "HEAD")))
        self.assertEqual(node["stale"]["status"], "changed")
        self.assertEqual(self.ok("tree", cwd=self.api)["total"], 1)

    def test_a_note_that_cannot_be_checked_gets_no_warning(self):
        self.write(note("plain"), cwd=self.api)
        self.api.advance(20)
        self.assertIsNone(self.node("plain", **self.bare)["stale"])
        self.assertEqual(self.ok("tree", **self.bare)["total"], 1)
        self.assertEqual(self.node("plain", cwd=self.api)["stale"]["commits"], 20)

    def test_work_is_carried_over_and_the_health_check_passes(self):
        thread = {"id": "move", "title": "Move it", "next_action": "Start"}
        self.ok("handoff", "write", "--from-json", "-", stdin=thread, **self.bare)
        self.ok("checkpoint", "--from-json", "-", stdin={"done": ["Planned"]}, **self.bare)
        for options in (self.bare, {"cwd": self.api}):
            self.assertRegex(self.text("context", **options), r"(?s)branch main.*Planned.*Move it")
        self.ok("doctor", **self.bare)
