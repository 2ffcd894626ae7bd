"""A note belongs to the repository of its code, and a file's notes come from the repository that holds the file."""

import json
import os
import re

from support import Case, Repo, note, posix_only, put

SOURCE = "".join(f"fee_{line} = compute_the_fee({line})\n" for line in range(1, 31))
EDITED = SOURCE.replace("fee(10)", "fee(10, doubled)")
PNPM = "In this repo use pnpm"


class Chats(Case):
    forks_preludes = True

    def hook(self, name, cwd, **event):
        """What a new chat in this folder is told."""
        event = {"hook_event_name": name, "session_id": os.urandom(4).hex(), "cwd": os.fspath(cwd), **event}
        result = self.cli("hook", stdin=event, prelude="agent_memory.HOOK_DEADLINE_SECONDS = 60")
        return result.out and result.json["hookSpecificOutput"]["additionalContext"]

    def opening(self, cwd):
        return self.hook("SessionStart", cwd)

    def on_reading(self, file, cwd):
        return self.hook("PostToolUse", cwd, tool_name="Read", tool_input={"file_path": os.fspath(file)})

    def assert_notes_on(self, file, cwd, expected):
        """Both when the agent asks, and when it only reads the file."""
        recalled = [node["id"] for node in self.ok("recall", "--file", file, cwd=cwd)["nodes"]]
        announced = re.findall(r"(?m)^- ([\w-]+)", self.on_reading(file, cwd))
        self.assertEqual(
            {"recall": sorted(recalled), "hook": sorted(announced)}, {"recall": expected, "hook": expected}
        )

    def visible(self, cwd):
        return sorted(line["id"] for line in self.ok("tree", cwd=cwd)["lines"])

    def place_of(self, id):
        node = self.node(id)
        return node["scope"], node["repos"]

    def anchors(self, id, cwd):
        return [(each["path"], each["line"], each["status"]) for each in self.node(id, cwd=cwd)["anchors"]]

    def rule(self, id, cwd, *flags, **fields):
        return self.ok("write", *flags, "--from-json", "-", stdin=note(id, type="constraint", **fields), cwd=cwd)

    def checkpoint(self, text, cwd):
        self.ok("checkpoint", "--from-json", "-", stdin={"done": [text]}, cwd=cwd)

    def tool(self, name, folder=None, **arguments):
        """The reply of a server that was started outside any repository."""
        arguments = {**arguments, "folder": os.fspath(folder)} if folder else arguments
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        result = json.loads(self.text("mcp", stdin=json.dumps(call) + "\n"))["result"]
        return json.loads(result["content"][0]["text"])


class FromOneStarter(Chats):
    def setUp(self):
        super().setUp()
        self.starter = self.repo("starter", {"src/pay.py": SOURCE})
        self.shop = self.clone("shop", "https://example.com/team/shop.git")
        self.rule("no-floats", self.shop, body="Money is in cents; see src/pay.py:10.")
        self.checkpoint("Ported the basket", self.shop)

    def clone(self, folder, origin):
        self.starter.git("clone", "-q", "--template=", ".", self.scratch / folder)
        repo = Repo(self.scratch / folder, self.env)
        repo.git("remote", "set-url", "origin", origin)
        return repo

    def assert_shared_with(self, cwd):
        self.assertRegex(self.opening(cwd), "(?s)no-floats.*Ported the basket")
        self.assert_notes_on("src/pay.py", cwd, ["no-floats"])

    def test_two_projects_share_no_constraint_checkpoint_progress_or_note_on_a_file(self):
        self.ok("progress", "basket", "Half of the basket", cwd=self.shop)
        blog = self.clone("blog", "https://example.com/team/blog.git")
        self.assertEqual((self.opening(blog), self.visible(blog)), ("", []))
        self.assert_notes_on("src/pay.py", blog, [])
        self.rule("no-drafts", blog)
        self.checkpoint("Ported the feed", blog)
        self.assertNotRegex(self.opening(blog), "no-floats|basket")
        self.assertNotRegex(self.opening(self.shop), "no-drafts|feed")
        self.assert_shared_with(self.shop)

    def test_they_are_apart_also_in_folders_of_one_name(self):
        blog = self.clone("elsewhere/shop", "git@example.com:team/blog.git")
        self.checkpoint("Ported the feed", blog)
        self.assertNotRegex(self.opening(blog), "no-floats|basket")
        self.assertNotIn("feed", self.opening(self.shop))

    def test_each_has_its_own_team_notes(self):
        blog = self.clone("blog", "https://example.com/team/blog.git")
        self.rule("of-shop", self.shop, "--team")
        self.rule("of-blog", blog, "--team")
        self.assertEqual((self.visible(self.shop), self.visible(blog)), (["no-floats", "of-shop"], ["of-blog"]))

    def test_a_fork_a_moved_host_and_a_second_clone_share(self):
        origins = {
            "fork": "https://example.com/someone/shop.git",
            "moved": "git@git.example.org:platform/retail/Shop",
            "second": "https://example.com/team/shop.git",
        }
        for folder, origin in origins.items():
            with self.subTest(folder):
                self.assert_shared_with(self.clone(folder, origin))

    def test_what_is_saved_in_a_fork_shows_in_the_original(self):
        fork = self.clone("fork", "https://example.com/someone/shop.git")
        self.rule("from-fork", fork)
        self.checkpoint("Ported the till", fork)
        self.assertRegex(self.opening(self.shop), "(?s)from-fork.*Ported the till")

    def test_a_worktree_and_a_clone_of_the_folder_share(self):
        self.shop.git("worktree", "add", "-q", self.scratch / "feature")
        self.shop.git("clone", "-q", ".", self.scratch / "local-copy")
        for folder in ("feature", "local-copy"):
            with self.subTest(folder):
                self.assert_shared_with(self.scratch / folder)

    def test_the_same_folder_keeps_everything_when_its_origin_is_changed_or_removed(self):
        self.shop.git("remote", "set-url", "origin", "https://example.org/other/storefront.git")
        self.assert_shared_with(self.shop)
        self.shop.git("remote", "remove", "origin")
        self.assert_shared_with(self.shop)

    def test_once_each_has_its_own_origin_their_new_checkpoints_are_apart(self):
        projects = [self.clone(name, "https://example.com/team/starter.git") for name in ("wiki", "chat")]
        for project in projects:
            self.checkpoint("Cloned the starter", project)
            project.git("remote", "set-url", "origin", f"https://example.com/team/{project.path.name}.git")
        for project in projects:
            self.checkpoint(f"Built the {project.path.name}", project)
        self.assertEqual(
            [re.findall(r"Built the (\w+)", self.opening(each)) for each in projects], [["wiki"], ["chat"]]
        )

    def test_what_was_saved_before_a_project_had_an_origin_stays_its_own(self):
        blog = self.clone("blog", "unused")
        blog.git("remote", "remove", "origin")
        self.rule("no-drafts", blog)
        self.checkpoint("Ported the feed", blog)
        blog.git("remote", "add", "origin", "https://example.com/team/blog.git")
        self.assertRegex(self.opening(blog), "(?s)no-drafts.*Ported the feed")
        self.assertNotRegex(self.opening(blog), "no-floats|basket")


class TwoRepositories(Chats):
    """`shop` and `blog` lie side by side in the folder `above`, and have a file of one name."""

    def setUp(self):
        super().setUp()
        self.shop = self.repo("work/shop", {"src/pay.py": SOURCE})
        self.blog = self.repo("work/blog", {"src/pay.py": SOURCE, "feed.py": SOURCE})
        self.above = self.scratch / "work"


class TheSameText(TwoRepositories):
    def save(self, id, cwd, **fields):
        self.write(note(id, type="convention", title="Indentation", body="Indent with tabs.", **fields), cwd=cwd)

    def test_in_two_repositories_it_is_not_merged_and_each_changes_alone(self):
        self.save("of-shop", self.shop)
        self.save("of-blog", self.blog)
        self.assertEqual(self.ok("compact")["merged"], [])
        self.write({"id": "of-shop", "body": "Indent with spaces."}, cwd=self.shop)
        self.assertEqual((self.visible(self.blog), self.node("of-blog")["body"]), (["of-blog"], "Indent with tabs."))

    def test_it_is_not_merged_with_a_global_note_a_wider_one_or_that_of_a_namesake(self):
        self.save("of-shop", self.shop)
        self.save("everywhere", self.shop, scope="global")
        self.save("of-both", self.shop, repos=["shop", "blog"])
        self.save("of-namesake", self.repo("elsewhere/shop"))
        self.assertEqual(self.ok("compact")["merged"], [])

    def test_it_is_still_merged_within_a_repository_and_its_worktrees(self):
        self.shop.git("worktree", "add", "-q", self.scratch / "feature")
        for id, cwd in (("first", self.shop), ("second", self.scratch / "feature"), ("of-blog", self.blog)):
            self.save(id, cwd)
        self.assertEqual(len(self.ok("compact")["merged"]), 1)
        self.assertEqual(self.place_of("of-blog"), ("repo", ["blog"]))

    def test_remembered_in_two_repositories_it_is_two_notes(self):
        for repo in (self.shop, self.blog):
            self.ok("remember", "Indent with tabs", "--type", "convention", cwd=repo)
        self.ok("compact")
        ((of_shop,), (of_blog,)) = self.visible(self.shop), self.visible(self.blog)
        self.assertEqual([self.place_of(of_shop), self.place_of(of_blog)], [("repo", ["shop"]), ("repo", ["blog"])])


class ReadingFromAbove(TwoRepositories):
    def setUp(self):
        super().setUp()
        self.write(note("of-shop", body="See src/pay.py:10."), cwd=self.shop)
        self.write(note("of-blog", body="See src/pay.py:10."), cwd=self.blog)

    def test_a_file_has_the_notes_of_the_repository_that_holds_it(self):
        self.assert_notes_on("shop/src/pay.py", self.above, ["of-shop"])
        self.assert_notes_on(self.blog.path / "src" / "pay.py", self.above, ["of-blog"])
        self.assert_notes_on("../shop/src/pay.py", self.blog, ["of-shop"])

    def test_team_notes_and_rules_for_its_path_come_too(self):
        self.rule("shared", self.shop, "--team", body="See src/pay.py:20.")
        self.rule("for-sources", self.shop, paths=["src/**"])
        self.assert_notes_on("shop/src/pay.py", self.above, ["for-sources", "of-shop", "shared"])
        self.assert_notes_on("blog/src/pay.py", self.above, ["of-blog"])

    def test_a_team_note_comes_from_a_repository_that_no_command_has_run_in(self):
        docs = self.repo("work/docs", {"build.py": SOURCE})
        docs.commit({".agent-memory/notes/decision/typed.md": "# Typed by a teammate\n\nSee build.py:3.\n"})
        self.assert_notes_on("docs/build.py", self.above, ["typed"])

    def test_a_shell_command_that_names_both_files_gets_the_notes_of_both(self):
        command = {"command": "cat shop/src/pay.py; cd blog && cat src/pay.py"}
        self.assertRegex(self.hook("PostToolUse", self.above, tool_input=command), "(?s)of-shop.*of-blog")

    def test_a_note_is_judged_against_its_own_repositorys_file(self):
        put(self.shop.path / "src" / "pay.py", EDITED)
        self.assertIn("verify before trusting", self.on_reading("shop/src/pay.py", self.above))
        self.assertNotIn("verify before trusting", self.on_reading("../blog/src/pay.py", self.shop))
        (node,) = self.ok("recall", "--file", "../shop/src/pay.py", cwd=self.blog)["nodes"]
        self.assertEqual(node["stale"]["status"], "changed")

    def test_asking_for_a_repositorys_folder_gives_its_notes(self):
        for folder in ("shop", "shop/src/"):
            nodes = self.ok("recall", "--file", folder, cwd=self.above)["nodes"]
            self.assertEqual([node["id"] for node in nodes], ["of-shop"], folder)

    def test_a_file_that_is_missing_from_one_repository_gets_no_note_of_the_other(self):
        self.write(note("on-feed", body="See feed.py:1."), cwd=self.blog)
        self.assert_notes_on("shop/feed.py", self.above, [])


class SavingFromAbove(TwoRepositories):
    def assert_is_shops(self, id):
        self.assertEqual(self.place_of(id), ("repo", ["shop"]))
        self.assertEqual(self.anchors(id, self.shop), [("src/pay.py", 10, "unchanged")])
        self.assertNotIn(id, self.visible(self.blog))

    def test_a_note_belongs_to_the_repository_whose_file_it_cites(self):
        self.assertEqual(self.rule("cents", self.above, body="See shop/src/pay.py:10.")["warnings"], [])
        self.assert_is_shops("cents")
        self.assertEqual(("cents" in self.opening(self.shop), self.opening(self.blog)), (True, ""))
        self.assert_notes_on("src/pay.py", self.shop, ["cents"])
        self.assert_notes_on("shop/src/pay.py", self.above, ["cents"])

    def test_so_it_does_however_it_is_saved_and_cited(self):
        self.ok("remember", "Cents, see ./shop/src/pay.py:10", "--id", "remembered", cwd=self.above)
        self.tool("write_notes", self.above, nodes=[note("written", body="See shop/src/pay.py#L10.")])
        self.tool("store_memory", self.above, key="stored", content="Cents, see shop/src/pay.py:10")
        self.write(note("full-path", body=f"See `{self.shop.path / 'src' / 'pay.py'}:10`."))
        self.write(note("from-sibling", body="See ../shop/src/pay.py:10."), cwd=self.blog)
        for id in ("remembered", "written", "stored", "full-path", "from-sibling"):
            with self.subTest(id):
                self.assert_is_shops(id)

    def test_it_is_still_watched_after_an_update_from_either_folder(self):
        self.write(note("cents", body="See shop/src/pay.py:10."), cwd=self.above)
        for cwd in (self.above, self.shop):
            self.write({"id": "cents", "body": f"See shop/src/pay.py:10, {len(os.fspath(cwd))}."}, cwd=cwd)
            self.assert_is_shops("cents")
        put(self.shop.path / "src" / "pay.py", EDITED)
        self.assertEqual(self.anchors("cents", self.shop), [("src/pay.py", 10, "changed")])

    def test_its_citation_is_mended_when_the_code_moves(self):
        self.write(note("cents", body="See shop/src/pay.py:10."), cwd=self.above)
        self.shop.commit({"src/pay.py": "import os\n\n" + SOURCE})
        self.ok("verify", "--fix", cwd=self.shop)
        self.assertIn("src/pay.py:12", self.node("cents")["body"])
        self.assertEqual(self.anchors("cents", self.shop), [("src/pay.py", 12, "unchanged")])

    def test_one_that_cites_both_belongs_to_both_and_each_watches_its_own_file(self):
        self.write(note("both", body="See shop/src/pay.py:10 and blog/feed.py:3."), cwd=self.above)
        self.assertEqual(self.place_of("both"), ("repo", ["blog", "shop"]))
        self.assertIn(("src/pay.py", 10, "unchanged"), self.anchors("both", self.shop))
        self.assertIn(("feed.py", 3, "unchanged"), self.anchors("both", self.blog))
        self.assert_notes_on("shop/src/pay.py", self.above, ["both"])

    def test_a_stored_memory_that_cites_both_belongs_to_both_too(self):
        self.tool("store_memory", self.above, key="both", content="See shop/src/pay.py:10 and blog/feed.py:3.")
        self.assertEqual(self.place_of("both"), ("repo", ["blog", "shop"]))

    def test_the_other_repositorys_file_of_the_same_path_does_not_get_such_a_note(self):
        self.write(note("both", body="See shop/src/pay.py:10 and blog/feed.py:3."), cwd=self.above)
        self.assert_notes_on("blog/src/pay.py", self.above, [])

    def test_each_note_of_one_write_goes_to_its_own_repository(self):
        self.write(note("a", body="See shop/src/pay.py:10."), note("b", body="See blog/feed.py."), cwd=self.above)
        self.assertEqual((self.visible(self.shop), self.visible(self.blog)), (["a"], ["b"]))

    def test_a_team_note_is_never_put_in_the_repository_that_it_is_not_about(self):
        record = note("cents", body="See shop/src/pay.py:10.")
        self.cli("write", "--team", "--from-json", "-", stdin=record, cwd=self.above)
        self.assertEqual((self.visible(self.blog), (self.above / ".agent-memory").exists()), ([], False))

    def test_a_save_that_becomes_global_for_want_of_a_repository_says_so(self):
        replies = [
            self.write(note("uncited"), cwd=self.above),
            self.write(note("ambiguous", body="See src/pay.py:10."), cwd=self.above),
            self.ok("remember", "Releases wait for Monday", cwd=self.above),
            self.tool("write_notes", self.above, nodes=[note("written")]),
            self.tool("store_memory", self.above, key="stored", content=PNPM),
        ]
        for reply in replies:
            self.assertRegex(" ".join(reply["warnings"]), "no repository.*global")
        self.assertIn("global", repr(self.cli("remember", "Backups run nightly", cwd=self.above)))

    def test_one_that_is_meant_to_be_global_stays_so_in_silence(self):
        reply = self.ok("remember", "Cents, as in shop/src/pay.py:10", "--global", "--id", "cents", cwd=self.above)
        self.assertEqual((reply["warnings"], self.place_of("cents")), ([], ("global", [])))

    @posix_only
    def test_a_repository_that_is_linked_into_the_folder_counts_too(self):
        (self.cwd / "store").symlink_to(self.shop.path)
        self.write(note("cents", body="See store/src/pay.py:10."))
        self.assert_is_shops("cents")
        self.assert_notes_on("store/src/pay.py", self.cwd, ["cents"])


class Submodule(Chats):
    def setUp(self):
        super().setUp()
        self.app = self.repo("app", {"main.py": SOURCE})
        self.lib = self.add_submodule(self.app, self.repo("lib", {"fees.py": SOURCE}), "vendor/lib")
        self.rule("of-app", self.app)
        self.rule("of-lib", self.lib, body="See fees.py:10.")

    def add_submodule(self, parent, child, path):
        parent.git("-c", "protocol.file.allow=always", "clone", "-q", "--template=", child.path, path)
        parent.git("config", "-f", ".gitmodules", f"submodule.{path}.path", path)
        parent.git("config", "-f", ".gitmodules", f"submodule.{path}.url", child.path)
        parent.commit()
        git_folder = (parent.path / path / ".git").rename(self.scratch / f"{child.path.name}.git")
        relative = os.path.relpath(git_folder, parent.path / path).replace(os.sep, "/")
        put(parent.path / path / ".git", f"gitdir: {relative}\n")
        return Repo(parent.path / path, self.env)

    def test_a_chat_inside_gets_the_parents_constraints_too(self):
        self.rule("of-team", self.app, "--team")
        expected = ["of-app", "of-lib", "of-team"]
        self.assertEqual(sorted(set(re.findall(r"of-[a-z]+", self.opening(self.lib)))), expected)
        self.assertEqual(self.visible(self.lib), expected)
        for reply in (
            self.ok("recall", "x", cwd=self.lib),
            self.tool("get_relevant_context", self.lib, user_query="x"),
        ):
            self.assertEqual(sorted(each["id"] for each in reply["constraints"]), expected)

    def test_a_submodule_of_a_submodule_gets_those_of_both_parents(self):
        inner = self.add_submodule(self.lib, self.repo("inner"), "third party/inner")
        self.assertEqual(self.visible(inner), ["of-app", "of-lib"])

    def test_a_prompt_inside_brings_the_parents_note(self):
        self.write(note("retries", title="Failed webhook deliveries are retried by the sender"), cwd=self.app)
        prompt = "Make the webhook sender retry failed deliveries"
        self.assertIn("- retries", self.hook("UserPromptSubmit", self.lib, prompt=prompt))

    def test_the_parents_constraint_is_judged_against_the_parents_file(self):
        self.rule("on-main", self.app, body="See main.py:10.")
        self.assertNotIn("verify before trusting", self.opening(self.lib))
        put(self.app.path / "main.py", EDITED)
        self.assertRegex(self.opening(self.lib), "on-main.*verify before trusting")

    def test_what_is_saved_inside_is_the_submodules_and_its_own_clone_has_nothing_of_the_parent(self):
        self.assertEqual(self.place_of("of-lib"), ("repo", ["lib"]))
        self.assertEqual((self.visible(self.app), self.visible(self.scratch / "lib")), (["of-app"], ["of-lib"]))

    def test_its_file_has_the_notes_that_were_saved_on_either_side(self):
        self.write(note("from-app", body="See vendor/lib/fees.py:10."), cwd=self.app)
        self.assert_notes_on("vendor/lib/fees.py", self.app, ["from-app", "of-lib"])
        self.assert_notes_on("fees.py", self.lib, ["from-app", "of-lib"])

    def test_a_checkpoint_inside_does_not_replace_the_parents(self):
        self.checkpoint("Ported the basket", self.app)
        self.checkpoint("Ported the fees", self.lib)
        self.assertEqual([word in self.opening(self.app) for word in ("basket", "Ported the fees")], [True, False])

    def test_a_clone_that_merely_lies_inside_gets_nothing_of_the_outer_one(self):
        self.assertEqual(self.opening(self.repo("app/vendor/other")), "")


class NestedWorktree(Chats):
    FILE = ".claude/worktrees/x/src/pay.py"

    def setUp(self):
        super().setUp()
        self.shop = self.repo("shop", {"src/pay.py": SOURCE, ".gitignore": ".claude/\n"})
        self.rule("cents", self.shop, body="See src/pay.py:10.")
        self.shop.git("worktree", "add", "-q", ".claude/worktrees/x")
        self.tree = Repo(self.shop.path / ".claude" / "worktrees" / "x", self.env)

    def test_its_file_has_its_notes_when_read_from_the_main_tree(self):
        self.rule("shared", self.shop, "--team", body="See src/pay.py:20.")
        self.rule("for-sources", self.shop, paths=["src/*.py"])
        self.assert_notes_on(self.FILE, self.shop, ["cents", "for-sources", "shared"])

    def test_a_team_note_that_only_its_branch_has_comes_with_its_file(self):
        self.rule("on-branch", self.tree, "--team", body="See src/pay.py:20.")
        self.assert_notes_on(self.FILE, self.shop, ["cents", "on-branch"])

    def test_the_note_is_judged_against_the_copy_that_was_read(self):
        put(self.shop.path / self.FILE, EDITED)
        self.assertIn("verify before trusting", self.on_reading(self.FILE, self.shop))
        self.assertNotIn("verify before trusting", self.on_reading("src/pay.py", self.shop))

    def test_a_note_that_cites_its_file_outlives_it(self):
        self.write(note("fees", body=f"See {self.FILE}:20."), cwd=self.shop)
        self.shop.git("worktree", "remove", self.tree.path)
        self.assertEqual(self.anchors("fees", self.shop), [("src/pay.py", 20, "unchanged")])
        self.assert_notes_on("src/pay.py", self.shop, ["cents", "fees"])


class FilesOfOneName(Chats):
    def test_a_packages_note_does_not_come_with_another_packages_file(self):
        mono = self.repo("mono", {"web/src/main.py": SOURCE, "api/src/main.py": SOURCE})
        self.write(note("of-web", body="See src/main.py:1."), cwd=mono.path / "web")
        self.assert_notes_on("api/src/main.py", mono, [])
        self.assert_notes_on("src/main.py", mono.path / "api", [])
        self.assert_notes_on("web/src/main.py", mono, ["of-web"])

    def test_a_note_on_a_file_at_the_top_does_not_come_with_a_deeper_one(self):
        web = self.repo("web", {"src/main.py": SOURCE, "api/src/main.py": SOURCE})
        self.write(note("of-web", body="See src/main.py:1."), cwd=web)
        self.assert_notes_on("api/src/main.py", web, [])

    def test_a_repositorys_note_does_not_come_with_another_repositorys_file(self):
        web = self.repo("web", {"src/main.py": SOURCE})
        self.write(note("of-web", body="See src/main.py:1."), cwd=web)
        self.rule("shared", web, "--team", body="See src/main.py:1.")
        for folder in ("api", "web/api"):
            with self.subTest(folder):
                api = self.repo(folder, {"src/main.py": SOURCE})
                self.assert_notes_on(api.path / "src" / "main.py", web, [])
                self.assert_notes_on("src/main.py", api, [])


class StoredMemories(TwoRepositories):
    def store_in(self, folder, key="packages", content=PNPM, **arguments):
        return self.tool("store_memory", folder, key=key, content=content, **arguments)

    def test_it_opens_only_its_own_repositorys_chats(self):
        self.store_in(self.shop.path / "src")
        self.assertEqual(self.place_of("packages"), ("repo", ["shop"]))
        self.assertEqual(("pnpm" in self.opening(self.shop), self.opening(self.blog)), (True, ""))
        self.assertEqual(self.tool("get_relevant_context", self.blog, user_query="hello")["facts"], [])

    def test_it_is_global_if_it_is_about_the_user_or_scope_says_so(self):
        cases = {
            "name": ({"content": "My name is Dana"}, "global"),
            "editor": ({"content": "I prefer short answers"}, "global"),
            "identity": ({"tags": ["identity", "project"]}, "global"),
            "preference": ({"tags": ["Preference"]}, "global"),
            "for-project": ({"tags": ["preference", "project"]}, "repo"),
            "said-global": ({"scope": "global"}, "global"),
            "said-repo": ({"tags": ["identity"], "scope": "repo"}, "repo"),
        }
        for key, (arguments, scope) in cases.items():
            with self.subTest(key):
                self.assertEqual(self.store_in(self.shop, key, **arguments)["scope"], scope)
        self.assertEqual(self.visible(self.blog), sorted(key for key in cases if cases[key][1] == "global"))

    def test_a_rule_for_this_repository_is_not_taken_for_a_preference_of_the_user(self):
        rules = ["In this repo always use pnpm", "This project prefers pnpm", "We never use npm in this codebase"]
        scopes = [self.store_in(self.shop, f"rule-{at}", rule)["scope"] for at, rule in enumerate(rules)]
        self.assertEqual(dict(zip(rules, scopes)), dict.fromkeys(rules, "repo"))

    def test_the_hubs_tools_and_export_reach_it_from_anywhere(self):
        self.store_in(self.shop)
        for folder in (self.blog, self.cwd):
            self.assertEqual(self.tool("search_memory", folder, query="pnpm")["results"][0]["key"], "packages")
            self.assertEqual(self.tool("list_memories", folder)["memories"][0]["key"], "packages")
            self.assertIn(PNPM, json.dumps(self.tool("get_relevant_context", folder, user_query="use pnpm")))
            self.assertIn(PNPM, self.text("export", "--format", "hub", cwd=folder))
        self.assertTrue(self.tool("forget_memory", self.blog, key="packages")["ok"])
        self.assertEqual(self.visible(self.shop), [])

    def test_a_key_that_another_repository_has_is_an_error_that_names_it(self):
        self.store_in(self.shop)
        self.assertIn("shop", self.store_in(self.blog, content="Use yarn")["error"])
        self.assertEqual(self.node("packages")["body"], PNPM)

    def test_overwriting_or_updating_from_elsewhere_keeps_its_repository_and_says_so(self):
        self.store_in(self.shop)
        for reply in (
            self.store_in(self.blog, content="Use yarn", overwrite=True),
            self.tool("update_memory", self.blog, key="packages", new_content="Use bun"),
        ):
            self.assertEqual((reply["repos"], "shop" in " ".join(reply["warnings"])), (["shop"], True))
        self.assertEqual(self.visible(self.blog), [])

    def test_overwriting_a_global_one_keeps_it_global_and_says_so_unless_scope_is_given(self):
        self.store_in(self.shop, scope="global")
        self.assertIn("global", self.store_in(self.shop, content="Use yarn", overwrite=True)["warnings"][0])
        self.assertEqual(self.visible(self.blog), ["packages"])
        self.store_in(self.shop, overwrite=True, scope="repo")
        self.assertEqual((self.visible(self.shop), self.visible(self.blog)), (["packages"], []))

    def test_scope_repo_without_a_repository_and_an_unknown_scope_are_refused(self):
        self.assertIn("folder", self.store_in(None, scope="repo")["error"])
        self.assertIn("global", self.store_in(self.shop, scope="everywhere")["error"])
        self.assertEqual(self.found("pnpm"), [])
