"""Whatever a command overwrites can be had again, and nothing goes that nobody asked to remove."""

import os
import re
from pathlib import Path

from support import Case, Repo, note, posix_only, put, read, snapshot
from support.generators import dated, note_files
from support.mcp import HANDOFF
from support.team import Team

LONG = "Retry three times, with a backoff that doubles. Never retry a payment, as the walrus gateway charges twice."
SHORT = "Retry twice"
YEAR_AHEAD = "import time; clock = time.time; time.time = lambda: clock() + 365 * 86400"


class TeamText(Team):
    def versions(self, id="retry"):
        return [read(version["path"]) for version in self.author.ok("history", id)["versions"]]

    def test_text_that_was_never_committed_is_restored_into_the_teams_file(self):
        self.author.ok("remember", LONG, "--team", "--id", "retry")
        self.author.ok("remember", SHORT, "--id", "retry")
        self.assertEqual(self.author.node("retry")["body"], SHORT)
        self.author.ok("restore", "retry", "--version", "1")
        self.assertIn(LONG, read(self.author.notes / "fact" / "retry.md"))
        self.assertEqual(note_files(self.author), {})
        self.author.ok("restore", "retry", "--version", "2")
        self.assertEqual(self.author.node("retry")["body"], SHORT)

    def test_each_of_several_overwritten_texts_is_kept(self):
        for word in ("Marmalade", "Walnut", "Quince"):
            self.author.share(note("retry", body=word))
        self.assertEqual([text.split()[-1] for text in self.versions()], ["Marmalade", "Walnut"])

    def test_so_is_text_that_is_only_staged_or_typed_over_a_committed_note(self):
        self.author.share(note("retry", body=LONG))
        self.author.git("add", "-A")
        (file,) = self.author.notes.rglob("queue.md")
        put(file, read(file) + "Marmalade.\n")
        self.author.share({"id": "retry", "body": SHORT}, {"id": "queue", "body": SHORT})
        self.assertIn(LONG, self.versions()[-1])
        self.assertIn("Marmalade.", self.versions("queue")[-1])

    def test_so_is_text_in_a_folder_that_git_ignores(self):
        put(self.author.clone.path / ".gitignore", ".agent-memory/\n")
        self.author.share(note("retry", body=LONG))
        self.author.clone.commit()
        self.author.share({"id": "retry", "body": SHORT})
        self.assertIn(LONG, self.versions()[0])

    def test_so_is_text_in_a_repository_without_a_commit(self):
        self.author.git("init", "-q", self.scratch / "new")
        for text in (LONG, SHORT):
            self.author.ok("remember", text, "--team", "--id", "retry", cwd=self.scratch / "new")
        self.author.ok("restore", "retry", "--version", "1", cwd=self.scratch / "new")
        self.assertEqual(self.author.node("retry", cwd=self.scratch / "new")["body"], LONG)

    def test_text_that_git_holds_and_switching_branches_make_no_version(self):
        self.author.share(note("retry", body=LONG))
        self.author.clone.commit()
        self.author.git("checkout", "-q", "-b", "shorter")
        self.author.share({"id": "retry", "body": SHORT})
        self.author.clone.commit()
        for branch, text in (("main", LONG), ("shorter", SHORT), ("main", LONG)):
            self.author.git("checkout", "-q", branch)
            self.assertEqual(self.author.node("retry")["body"], text)
        self.assertEqual(self.versions(), [])

    def test_one_repositorys_text_is_not_restored_into_anothers_team_note(self):
        self.author.share(note("retry", body=LONG))
        self.author.share({"id": "retry", "body": SHORT})
        other = self.author.repo("web")
        self.author.share(note("retry"), cwd=other)
        self.author.cli("restore", "retry", "--version", "1", cwd=other)
        self.assertEqual(self.author.traces_of("walrus", other.path), [])


class ProgressOnBranches(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo()

    def worktree(self, name, *options):
        self.api.git("worktree", "add", "-q", *options, self.scratch / name)
        return Repo(self.scratch / name, self.env)

    def save(self, place, text):
        return self.ok("progress", "fix-tests", text, cwd=place)

    def resumed(self, *places):
        return [re.findall("Marmalade|Walnut|Quince", self.text("context", cwd=place)) for place in places]

    def test_each_worktree_resumes_with_its_own(self):
        places = self.api, self.worktree("one"), self.worktree("two")
        for place, text in zip(places, ("Marmalade", "Walnut", "Quince")):
            self.save(place, text)
        self.assertEqual(self.resumed(*places), [["Marmalade"], ["Walnut"], ["Quince"]])

    def test_a_worktree_keeps_its_task_when_its_branch_is_renamed(self):
        tree = self.worktree("one")
        self.save(tree, "Walnut")
        tree.git("branch", "-m", "other")
        self.assertEqual(self.resumed(tree, self.worktree("two")), [["Walnut"], []])
        self.assertTrue(self.ok("progress", "fix-tests", "--done", cwd=tree)["existed"])

    def test_so_does_each_that_is_on_no_branch(self):
        places = self.worktree("one", "--detach"), self.worktree("two", "--detach")
        self.save(places[0], "Marmalade")
        self.save(places[1], "Walnut")
        self.assertEqual(self.resumed(*places, self.api), [["Marmalade"], ["Walnut"], []])

    def test_branches_with_names_that_look_alike_stay_apart(self):
        places = [self.worktree(f"w{at}", "-b", name) for at, name in enumerate(("fix/a", "fix-a", "fix(a)"))]
        for place, text in zip(places, ("Marmalade", "Walnut", "Quince")):
            self.save(place, text)
        self.assertEqual(self.resumed(*places), [["Marmalade"], ["Walnut"], ["Quince"]])

    def test_a_new_worktree_is_not_handed_a_siblings_task(self):
        self.save(self.api, "Marmalade")
        self.save(self.worktree("one"), "Walnut")
        self.assertEqual(self.resumed(self.worktree("new"), self.worktree("loose", "--detach")), [[], []])

    def test_in_one_folder_the_branchs_own_comes_first(self):
        self.save(self.api, "Marmalade")
        self.api.git("checkout", "-q", "-b", "other")
        self.save(self.api, "Walnut")
        self.assertEqual(self.resumed(self.api)[0][0], "Walnut")
        self.api.git("checkout", "-q", "main")
        self.assertEqual(self.resumed(self.api)[0][0], "Marmalade")

    def test_finishing_on_one_branch_leaves_the_others_open(self):
        other = self.worktree("one")
        self.save(self.api, "Marmalade")
        self.save(other, "Walnut")
        finished = [self.ok("progress", "fix-tests", "--done", cwd=other)["existed"] for _ in range(2)]
        self.assertEqual((finished, self.resumed(self.api, other)), ([True, False], [["Marmalade"], []]))

    def test_a_replaced_or_finished_text_can_be_had_again(self):
        self.save(self.api, "Marmalade")
        self.save(self.api, "Walnut")
        self.ok("progress", "fix-tests", "--done", cwd=self.api)
        self.assertEqual(self.resumed(self.api), [[]])
        self.assertTrue(self.traces_of("Marmalade") and self.traces_of("Walnut"))


class Out(Case):
    def setUp(self):
        super().setUp()
        self.write(note("a"), note("a", body="Second"))
        self.file = self.store / "notes" / "decision" / "a.md"

    def assert_refused(self, *files, cwd=None):
        for file in files:
            path = Path(cwd or self.cwd, file)
            before = path.read_bytes()
            for command in ("export", "view"):
                with self.subTest(command=command, file=file):
                    self.assertIn("--out", self.refused(command, "--out", file, cwd=cwd)["error"])
                    self.assertEqual(path.read_bytes(), before)

    def test_a_notes_file_is_refused_however_it_is_named(self):
        self.assert_refused(self.file, os.path.relpath(self.file, self.cwd))
        self.assert_refused("a.md", cwd=self.file.parent)
        self.refused("export", "--out", "~/.agents/memory/notes/decision/a.md")

    def test_so_are_an_archived_note_a_version_and_the_settings(self):
        self.write(note("old"))
        self.ok("archive", "old")
        self.configure(decayDays=30)
        self.assert_refused(*self.store.rglob("old.md"), *self.store.glob("history/a/*"), self.store / "config.json")

    def test_so_are_a_handoff_a_checkpoint_and_a_task(self):
        for place in (self.cwd, self.repo(files={"Sessions/checkpoints/.gitkeep": ""})):
            replies = [
                self.ok("handoff", "write", "--from-json", "-", stdin=HANDOFF, cwd=place),
                self.ok("checkpoint", "--from-json", "-", stdin={"done": ["Parser"]}, cwd=place),
                self.ok("progress", "port", "Half", cwd=place),
            ]
            self.assert_refused(*(reply["path"] for reply in replies), cwd=place)

    def test_so_are_a_team_note_and_another_engagements(self):
        api = self.repo()
        self.write(note("ours", team=True), cwd=api)
        self.write(note("theirs"), env={"AGENT_MEMORY_ENGAGEMENT": "acme"})
        self.assert_refused(".agent-memory/notes/decision/ours.md", cwd=api)
        self.assert_refused(*api.path.rglob("ours.md"), *self.store.rglob("theirs.md"))

    @posix_only
    def test_so_are_a_link_to_a_note_and_a_page_in_a_linked_folder(self):
        page = put(self.scratch / "vault" / "page.md", "# Page\n\nText.\n")
        (self.store / "notes" / "vault").symlink_to(page.parent)
        (self.cwd / "link.json").symlink_to(self.file)
        self.assert_refused("link.json", page, self.store / "notes" / "vault" / "page.md")

    def test_no_new_file_is_made_among_the_notes(self):
        before = snapshot(self.store / "notes")
        self.refused("export", "--out", self.file.with_name("new.md"))
        self.assertEqual(snapshot(self.store / "notes"), before)

    def test_an_earlier_export_or_page_is_replaced(self):
        for command, name in (("export", "all.json"), ("view", "all.html")):
            for folder in (self.cwd, self.store):
                self.ok(command, "--out", put(folder / name, "Earlier"))
                self.assertIn("Title of a", read(folder / name))


class UnquotedText(Case):
    TEXTS = (
        "always run du -h before cleanup",
        "always run du -h",
        "-h prints sizes for people",
        "read the output of make --help first",
        "never run rm -rf in the root",
        "run npm test -- --watch while editing",
        "install tools with npm --global only",
        "call gh with --json when scripting",
        "start the job with --type batch at night",
        "the task is not --done before the review",
        "use tar - to stream it",
        "keep the offset at -1 for now",
        "plain words need no quotes",
    )

    def assert_saved_whole_or_refused(self, *command):
        for text in self.TEXTS:
            with self.subTest(text):
                self.setUp()
                result = self.cli(*command, *text.split())
                if result.code:
                    self.assertEqual((result.code, list(self.home.rglob("*.md"))), (2, []))
                    self.assertIn("quote", result.out + result.err)
                    self.text(*command, text)
                self.assertIn(text, self.text("context"))

    def test_a_note_is_saved_whole_or_refused_with_advice_that_works(self):
        self.assert_saved_whole_or_refused("remember")

    def test_so_is_progress(self):
        self.assert_saved_whole_or_refused("progress", "cleanup")

    def test_flags_before_or_after_the_text_are_still_flags(self):
        self.ok("remember", "--id", "rule", "never", "on", "Fridays", "--type", "constraint")
        self.assertEqual([self.node("rule")[key] for key in ("type", "body")], ["constraint", "never on Fridays"])

    def test_help_alone_is_still_help(self):
        for words in ("remember -h", "remember --help", "progress -h", "remember --id x --help"):
            self.assertIn("usage:", self.text(*words.split()))


class Decay(Case):
    forks_preludes = True

    def active(self):
        return sorted(each["id"] for each in self.ok("list", "--limit", 100)["notes"])

    def test_a_write_or_an_import_of_many_notes_lets_none_decay(self):
        self.write(dated("idle"))
        self.assertTrue(self.write(*(note(f"n{number}") for number in range(10)))["compacted"])
        self.ok("import", "-", stdin={"nodes": [note(f"m{number}") for number in range(10)]})
        self.assertEqual(len(self.active()), 21)
        self.assertEqual([each["id"] for each in self.ok("compact")["decayed"]], ["idle"])

    def test_nor_does_one_with_the_clock_a_year_ahead(self):
        self.write(note("in-use"))
        self.write(*(note(f"n{number}") for number in range(10)), prelude=YEAR_AHEAD)
        self.assertIn("in-use", self.active())

    def test_a_note_that_only_a_hook_delivered_is_in_use(self):
        api = self.repo(files={"send.py": "retries = 5\n"})
        prompt = "Failed webhook deliveries are retried by the sender"
        self.write(dated("asked", title=prompt), dated("on-file", paths=["send.py"]), dated("idle"), cwd=api)
        events = {
            "asked": {"hook_event_name": "UserPromptSubmit", "prompt": prompt},
            "on-file": {"hook_event_name": "PostToolUse", "tool_name": "Read", "tool_input": {"file_path": "send.py"}},
        }
        for id, event in events.items():
            event = {**event, "session_id": id, "cwd": os.fspath(api)}
            said = self.text("hook", stdin=event, cwd=api, prelude="agent_memory.HOOK_DEADLINE_SECONDS = 60")
            self.assertIn(f"- {id}:", said)
        self.ok("compact", cwd=api)
        self.assertEqual(self.active(), ["asked", "on-file"])


class DerivedFiles(Case):
    @posix_only
    def test_a_link_in_the_place_of_one_is_replaced_and_what_it_led_to_stays(self):
        self.write(note("a"))
        mine = put(self.cwd / "mine.txt", "{}")
        for name in ("ROUTING.md", "imported.json"):
            (self.store / name).symlink_to(mine)
        self.ok("index")
        self.ok("import", put(self.cwd / "pages" / "tabs.md", "# Tabs\n\nUse tabs in every file.\n").parent)
        self.assertEqual((read(mine), [path for path in self.store.iterdir() if path.is_symlink()]), ("{}", []))
