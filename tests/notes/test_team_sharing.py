"""What reaches a team folder, and what two people then see."""

import io
import subprocess
import sys
import tarfile
import unittest

from support import GIT, ROOT, Repo, note, posix_only, put, read, snapshot
from support.team import EDITED, SECRET, Person, Team

FILE = ".agent-memory/notes/decision/queue.md"


class Sharing(Team):
    def test_share_push_clone_recall(self):
        self.assertEqual(self.shared["files"], [FILE, ".agent-memory/README.md"])
        for person in (self.author, self.mate):
            self.assertEqual(person.recalled("why a queue"), [("queue", "team")])
            self.assertRegex(person.text("recall", "queue"), r"· team · observed · cited code unchanged")
            self.assertEqual(person.status(), [])
        self.assertEqual(list((self.author.store / "notes").rglob("*.md")), [])
        history = self.author.ok("history", "queue")
        self.assertIn("Orders wait", read(history["versions"][0]["path"]))
        self.assertEqual(history["teamFile"], FILE)

    def test_the_file_holds_nothing_of_one_machine_and_an_edit_changes_only_its_line(self):
        keys = [line.partition(":")[0] for line in read(self.mate.clone.path / FILE).split("---")[1].split("\n")]
        self.assertEqual([key for key in keys if key.isidentifier()], ["id", "type", "title", "created", "anchors"])
        self.assertNotIn("repo", read(self.mate.clone.path / FILE))
        self.mate.clone.commit()
        node = self.mate.node("queue")
        self.assertFalse(self.mate.write(node)["written"][0]["changed"])
        self.mate.ok("verify", "queue", "--confirm")
        self.assertEqual(self.mate.status(), [])
        edit = {"id": "queue", "body": node["body"].replace("One", "Uno")}
        self.mate.ok("write", "--source", "curate", "--from-json", "-", stdin=edit)
        self.assertEqual(self.mate.git("diff", "--numstat"), f"1\t1\t{FILE}")
        self.assertEqual(self.mate.git("diff", "--cached"), "")

    def test_both_people_get_the_same_warning_and_one_confirms_for_both(self):
        self.author.push({"src/a.py": "import os\n" + EDITED})
        self.mate.pull()
        warnings = [person.node("queue")["stale"] for person in (self.author, self.mate)]
        self.assertEqual(warnings[0], warnings[1])
        self.assertIn("src/a.py:20 changed (now src/a.py:21)", warnings[0]["note"])
        self.assertIn("+limit_20 = compute_the_limit(20, doubled)", self.mate.text("review"))
        self.mate.ok("verify", "queue", "--confirm")
        self.mate.push()
        self.author.pull()
        self.assertIsNone(self.author.node("queue")["stale"])

    def test_every_reader_takes_them_in_and_marks_them(self):
        self.author.share(note("no-fridays", type="constraint"))
        for arguments in (["search", "fridays"], ["get", "no-fridays"], ["tree"], ["list"], ["context"]):
            self.assertRegex(self.author.text(*arguments), r"(?s)no-fridays.*\bteam\b", arguments)
        self.assertIn("- no-fridays (team):", self.author.text("recall", "queue"))
        self.assertIn('"root":"team"', read(self.mate.ok("view")["path"]).replace(" ", ""))
        self.assertIn("no-fridays (team)", self.author.hook("SessionStart"))
        newcomer = Person(self.remote, "third")
        self.assertIn("- queue (team)", newcomer.hook("PostToolUse", tool_input={"file_path": "src/a.py"}))

    def test_links_cross_and_sharing_warns_of_one_that_teammates_cannot_follow(self):
        edges = [{"rel": "depends-on", "dst": dst} for dst in ("queue", "mine")]
        self.author.write(note("mine"), note("next", edges=edges))
        (warning,) = self.author.ok("share", "next")["warnings"]
        self.assertIn("next links to mine, which", warning)
        linked = {node["id"]: node["root"] for node in self.author.ok("get", "next")["nodes"]}
        self.assertEqual(linked, {"next": "team", "queue": "team", "mine": "personal"})

    def test_sharing_passes_the_redactor_and_lists_an_address_that_it_let_through(self):
        self.author.git("config", "user.email", "me@acme.test")
        self.author.write(note("who", body="Ask me@acme.test."))
        path = self.author.store / "notes" / "decision" / "who.md"
        put(path, read(path) + f"Or you@corp-mail.org, with {SECRET}.\n")
        reply = self.author.ok("share", "who")
        self.assertEqual((reply["shared"][0]["addresses"], len(reply["shared"][0]["redacted"])), (["me@acme.test"], 2))
        self.assertIn("me@acme.test", reply["warnings"][0])
        self.assertNotRegex(read(self.author.notes / "decision" / "who.md"), "ghp_|corp-mail")

    def test_share_moves_all_or_none(self):
        others = {"everywhere": {"scope": "global"}, "two": {"repos": ["api", "web"]}, "far": {"repos": ["web"]}}
        self.author.write(note("fine"), note("blocked"), *(note(id, **fields) for id, fields in others.items()))
        self.author.type_in("decision/blocked.md", "Another note.", "id: other\n")
        before = self.author.status()
        for id in (*others, "blocked", "absent"):
            self.assertIn(id, self.author.refused("share", "fine", id)["error"])
        self.assertIn("inside one", self.author.refused("share", "fine", cwd=self.author.outside)["error"])
        self.assertEqual((self.author.status(), self.author.node("fine")["root"]), (before, "personal"))

    def test_a_folder_that_git_ignores_is_pointed_out(self):
        put(self.mate.clone.path / ".gitignore", ".agent-memory/\n")
        self.mate.write(note("next"))
        self.assertIn("git ignores", self.mate.ok("share", "next")["warnings"][0])

    def test_a_write_to_an_ignored_folder_and_doctor_point_it_out_too(self):
        def warned(id):
            replies = self.mate.share(note(id)), self.mate.ok("remember", f"Mind the {id}", "--team")
            warnings = [" ".join(reply["warnings"]) for reply in replies]
            return ["git ignores" in text for text in (*warnings, self.mate.cli("doctor").out)]

        self.assertEqual(warned("walrus"), [False] * 3)
        for id, rule in {"zebra": ".agent-memory/", "newt": "*.md"}.items():
            with self.subTest(rule):
                put(self.mate.clone.path / ".gitignore", f"{rule}\n")
                self.assertEqual(warned(id), [True] * 3)
        self.assertNotIn("git ignores", " ".join(self.mate.write(note("mine"))["warnings"]))


class WhereAWriteGoes(Team):
    def call(self, tool, **arguments):
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        return self.mate.cli("mcp", stdin=request).json["result"]

    def test_nothing_goes_to_the_team_unless_someone_says_so(self):
        self.mate.write(note("mine"), note("claimed", root="team"))
        self.mate.ok("remember", "Queue")
        self.mate.ok(
            "import",
            put(
                self.mate.scratch / "in.json",
                '[{"id": "queue", "type": "fact", "title": "T", "body": "B", "team": true}]',
            ),
        )
        self.mate.ok("forget", "queue", "--yes")
        self.assertFalse(self.call("store_memory", key="queue", content="Mine").get("isError"))
        self.mate.ok("forget", "queue", "--yes")
        self.mate.write(note("queue", scope="global"))
        self.assertEqual(self.mate.status(), [])

    def test_each_way_of_saying_so(self):
        self.mate.share(note("by-flag"), note("not-this", team=False))
        self.mate.write(note("by-key", team=True))
        self.mate.ok("remember", "By remembering", "--team")
        self.call("write_notes", nodes=[note("by-tool", team=True)])
        names = sorted(line.rpartition("/")[2] for line in self.mate.status())
        self.assertEqual(names, ["by-flag.md", "by-key.md", "by-remembering.md", "by-tool.md"])

    def test_a_note_that_is_not_this_repositorys_alone_is_refused(self):
        for fields in ({"scope": "global"}, {"repos": ["web"]}, {"team": "yes"}):
            self.mate.refused("write", "--from-json", "-", stdin=note("a", **{"team": True, **fields}))
        self.mate.refused("remember", "Everywhere", "--team", "--global")
        self.mate.refused("remember", "Nowhere", "--team", cwd=self.mate.outside)
        self.assertEqual((self.mate.status(), self.mate.ok("list")["total"]), ([], 1))

    def test_with_one_id_in_both_the_teams_is_read_first_and_the_personal_one_is_written(self):
        self.mate.write(note("queue", team=False, type="constraint", body="A queue, a queue, my queue."))
        both = [("queue", "team"), ("queue", "personal")]
        self.assertEqual(self.mate.recalled("my queue"), both)
        self.assertEqual([(node["id"], node["root"]) for node in self.mate.ok("get", "queue")["nodes"]], both)
        self.assertIn("my queue", self.mate.text("context"))
        self.assertEqual([pair["ids"] for pair in self.mate.ok("review")["similar"]], [["queue", "queue"]])
        self.mate.write({"id": "queue", "body": "Still mine."})
        self.mate.ok("archive", "queue")
        self.assertEqual(self.mate.ok("review")["similar"], [])
        self.mate.ok("archive", "queue")
        self.mate.ok("remember", "Private", "--id", "queue")
        self.assertEqual(self.mate.status(), [])
        self.mate.share({"id": "queue", "title": "Now the team's"})
        self.assertEqual(self.mate.status(), [f"M {FILE}"])

    def test_a_personal_note_cannot_supersede_a_team_note(self):
        error = self.mate.refused("write", "--from-json", "-", stdin=note("mine", supersedes="queue"))["error"]
        self.assertIn('"team": true', error)

    def test_upkeep_leaves_the_folder_alone(self):
        for name in ("twin", "other-twin"):
            self.mate.type_in(
                f"decision/{name}.md", f"Old {SECRET}", "title: T\ncreated: 2020-01-01\nsupersedes: queue\n"
            )
        self.mate.write(note("personal-twin", title="T", body=f"Old {SECRET}"))
        before = snapshot(self.mate.notes)
        reply = self.mate.ok("compact")
        self.mate.cli("doctor", "--fix")
        self.assertEqual((reply["merged"], reply["decayed"], reply["superseded"]), ([], [], []))
        self.assertEqual(snapshot(self.mate.notes), before)
        self.assertIn("the first supersedes the second", self.mate.text("review"))


class Branches(Team):
    def edit(self, person, old, new):
        person.write({"id": "queue", "body": person.node("queue")["body"].replace(old, new)})
        person.clone.commit()

    def test_plain_git_merges_edits_to_different_parts(self):
        self.edit(self.author, "Orders wait", "All orders wait")
        self.author.push()
        self.mate.write({"id": "queue", "title": "A better title"})
        self.edit(self.mate, "rejected", "too slow")
        self.mate.pull()
        node = self.mate.node("queue")
        self.assertRegex(f"{node['title']} {node['body']}", r"(?s)A better title All orders.*too slow")

    def test_a_true_conflict_is_named_and_other_notes_work(self):
        self.edit(self.author, "One", "Eins")
        self.author.push()
        self.mate.share(note("other"))
        self.edit(self.mate, "One", "Uno")
        self.assertRaises(AssertionError, self.mate.pull)
        reply = self.mate.ok("recall", "other")
        self.assertEqual(reply["nodes"][0]["id"], "other")
        self.assertRegex(reply["warnings"][0], r"queue\.md: line \d+: unresolved merge conflict")
        self.assertIn("merge conflict", self.mate.refused("get", "queue")["error"])
        before = snapshot(self.mate.notes)
        self.assertIn(
            "conflict", self.mate.refused("write", "--team", "--from-json", "-", stdin=note("queue"))["error"]
        )
        self.assertEqual(snapshot(self.mate.notes), before)

    def test_a_conflict_inside_a_code_fence_is_named_and_an_example_of_one_is_not(self):
        self.author.write({"id": "queue", "body": "Start it so:\n\n```sh\nworker --threads 1\n```"})
        self.author.push()
        self.mate.pull()
        self.edit(self.author, "1", "2")
        self.author.push()
        self.edit(self.mate, "1", "3")
        self.assertRaises(AssertionError, self.mate.pull)
        reply = self.mate.ok("get", "queue")
        self.assertRegex(reply["warnings"][0], r"queue\.md: line \d+: merge conflict markers in a code fence")
        example = reply["nodes"][0]["body"]
        self.assertIn("code fence", self.mate.write({"id": "queue", "body": example + "\nMore"})["warnings"][0])
        self.assertEqual(self.author.write(note("queue", body=example))["warnings"], [])
        self.assertEqual(
            self.author.write(note("new", title="Markers", body=example + "\nMore", team=True))["failed"], []
        )
        self.assertEqual(self.author.ok("tree")["warnings"], [])
        put(self.author.clone.path / FILE, read(self.author.clone.path / FILE) + "<<<<<<< a\n=======\n>>>>>>> b\n")
        self.assertIn("unresolved merge conflict", self.author.refused("get", "queue")["error"])

    def test_a_reversal_on_a_branch_changes_nothing_on_main_until_it_is_merged(self):
        self.author.git("checkout", "-qb", "streams")
        self.author.share(note("streams", supersedes="queue"))
        self.author.clone.commit()
        self.assertEqual(self.author.recalled("orders wait"), [("streams", "team")])
        self.author.git("checkout", "-q", "main")
        self.assertIn("- queue (team)", self.author.hook("PostToolUse", tool_input={"file_path": "src/a.py"}))
        self.assertEqual(self.author.recalled("orders wait"), [("queue", "team")])
        self.author.git("merge", "-q", "streams")
        self.assertEqual(self.author.node("queue")["successor"], "streams")
        self.author.ok("restore", "queue")
        self.assertEqual((self.author.node("queue")["archived"], self.author.node("streams")["supersedes"]), (0, None))

    def test_two_worktrees_at_once_each_see_their_own(self):
        second = Repo(self.author.scratch / "second", self.author.env)
        self.author.git("worktree", "add", "-q", second.path)
        self.author.write({"id": "queue", "title": "In the second"}, cwd=second)
        command = [*self.author.command(), "search", "orders"]
        places = [self.author.clone, second] * 6
        running = [
            subprocess.Popen(command, cwd=place, env=self.author.env, stdout=subprocess.PIPE) for place in places
        ]
        titles = [[line for line in each.communicate()[0].decode().split("\n") if line[:2] == "- "] for each in running]
        expected = [[f"- queue: {title} [decision · api · team]"] for title in ("Title of queue", "In the second")]
        self.assertEqual(titles, expected * 6)
        self.assertEqual(self.author.found("orders", cwd=self.author.outside), ["queue"])

    def test_a_deleted_note_is_gone_for_the_teammate(self):
        self.mate.write(note("mine"))
        self.assertEqual(self.mate.found("orders"), ["queue"])
        self.assertIn("stays in every clone", self.author.ok("forget", "queue", "--yes")["warnings"][0])
        self.assertEqual(self.author.traces_of("Orders wait"), [])
        self.author.push()
        self.mate.pull()
        self.assertEqual((self.mate.found("orders"), self.mate.found("orders", cwd=self.mate.outside)), ([], []))

    def test_fifty_switches_leave_no_version_and_a_clean_status(self):
        self.mate.write(note("mine"))
        self.mate.git("checkout", "-qb", "other")
        self.edit(self.mate, "One", "Uno")
        for branch, word in [("main", "One"), ("other", "Uno")] * 25:
            self.mate.git("checkout", "-q", branch)
            self.assertIn(word, self.mate.node("queue")["body"])
        self.mate.git("checkout", "-q", "main")
        (self.mate.store / "cache" / "teams.json").unlink()
        self.mate.ok("index")
        self.assertEqual((snapshot(self.mate.store / "history"), self.mate.status()), ({}, []))


class Elsewhere(Team):
    def test_from_another_repository_they_are_found_as_last_seen_and_labelled(self):
        web = self.author.repo("web")
        self.author.ok("index", cwd=web)
        self.author.type_in("fact/later.md", "More orders.")
        self.assertIn("api (not this repository) · team, as last seen", self.author.text("recall", "orders", cwd=web))
        self.author.clone.path.rename(self.author.scratch / "gone")
        self.assertEqual(self.author.found("orders", cwd=web), ["queue"])
        for arguments in (
            ["archive", "queue"],
            ["verify", "queue", "--confirm"],
            ["share", "queue"],
            ["forget", "queue", "--yes"],
        ):
            self.assertIn("inside that repository", self.author.refused(*arguments, cwd=web)["error"])
        self.assertEqual(self.author.write(note("queue"), cwd=web)["written"][0]["root"], "personal")

    def test_a_fork_or_second_clone_has_each_note_once(self):
        self.author.git("clone", "-q", ".", "../fork")
        self.assertEqual(self.author.found("orders", cwd=self.author.scratch / "fork"), ["queue"])

    def test_engagements_stay_apart(self):
        client = {"env": {"AGENT_MEMORY_ENGAGEMENT": "acme"}}
        self.mate.write(note("mine"), cwd=self.mate.outside)
        self.mate.write(note("theirs"), **client)
        self.assertEqual(self.mate.found("orders", cwd=self.mate.outside, **client), ["queue"])
        self.assertEqual(self.mate.found("orders", cwd=self.mate.outside), [])
        put(self.author.clone.path / ".agent-memory-engagement", "acme")
        self.assertEqual(self.author.found("orders", cwd=self.author.outside), [])

    def test_with_no_usable_home_they_are_read_and_written(self):
        self.mate.lose_home()
        self.assertEqual(self.mate.recalled("orders"), [("queue", "team")])
        self.assertIn("- queue (team)", self.mate.hook("PostToolUse", tool_input={"file_path": "src/a.py"}))
        self.mate.share(note("next", body="See src/a.py:3", supersedes="queue"))
        self.mate.ok("verify", "next", "--confirm", "--strict")
        self.assertEqual(self.mate.recalled("orders"), [("next", "team")])
        self.assertIn("a-file", self.mate.refused("remember", "Mine")["error"])
        self.assertEqual([line for line in self.mate.status() if ".agent-memory/notes/" not in line], [])

    @posix_only
    def test_a_user_whom_the_system_does_not_know_gets_no_folder_named_tilde(self):
        unknown = {"prelude": "import pwd; pwd.getpwuid = {}.__getitem__", "env": {"HOME": None}}
        self.mate.share(note("next"), **unknown)
        self.assertEqual(self.mate.status(), ["?? .agent-memory/notes/decision/next.md"])

    def test_a_teammate_on_release_1_0_0_sees_no_error(self):
        archive = subprocess.run([GIT, "archive", "67df7b6", "agent_memory.py"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise unittest.SkipTest("this clone lacks the release's commit")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            old = put(self.scratch / "old.py", files.extractfile("agent_memory.py").read())
        self.mate.write(note("mine"))
        for arguments in (["remember", "Tabs"], ["recall", "orders"], ["compact"], ["verify"]):
            result = self.mate.spawn([sys.executable, "-IS", old, "--json", *arguments])
            self.assertEqual((result.code, result.json["warnings"]), (0, []))
        self.assertEqual((self.mate.status(), self.mate.found("orders")), ([], ["queue"]))
