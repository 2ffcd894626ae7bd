"""Where imported notes come from, and what becomes of them when those files change, differ or are missing."""

import json

from support import Case, note, put
from support.sync import SyncCase

PARTS = {
    "Testing": ("marmalade", "fixtures", "coverage"),
    "Releases": ("changelog", "signing", "tags"),
    "Database": ("migrations", "indexes", "backups"),
    "Frontend": ("components", "styles", "bundles"),
}
GUIDE = "# CLAUDE.md\n\n" + "".join(
    f"## {part}: {name}\n\n"
    + f"Check the {word} of the {part.lower()} before you merge, and say in the message what you saw.\n" * 3
    + "\n"
    for part, words in PARTS.items()
    for name, word in zip(("Examples", "Validation", "Notes"), words)
)


def reasons(reply):
    return {entry["id"]: entry["why"] for entry in reply["skipped"]}


class Review(Case):
    def setUp(self):
        super().setUp()
        self.cwd = self.repo(files={"CLAUDE.md": GUIDE, "pay.py": "limit = compute_the_limit(5)\n"})
        self.assertEqual(self.ok("import", "--here")["imported"], 12)

    def test_sections_of_one_page_are_not_paired(self):
        reply = self.ok("review")
        self.assertEqual((reply["totals"]["similar"], reply["changedSources"]), (0, []))

    def test_a_note_of_the_users_that_repeats_a_section_is_still_paired(self):
        section = self.node(self.found("marmalade")[0])
        self.write(note("mine", type="convention", title=section["title"], body=section["body"].partition("Source")[0]))
        self.assertIn({"mine", section["id"]}, [set(pair["ids"]) for pair in self.ok("review")["similar"]])

    def test_a_changed_page_is_one_line_with_the_command_and_crowds_out_no_stale_note(self):
        self.write(note("limit", body="The limit is five (pay.py:1)."))
        self.cwd.commit({"CLAUDE.md": GUIDE.replace("merge", "push"), "pay.py": "limit = compute_the_limit(9)\n"})
        reply = self.ok("review")
        self.assertEqual(([doubt["id"] for doubt in reply["stale"]], reply["totals"]["stale"]), (["limit"], 1))
        self.assertEqual(reply["changedSources"], ["CLAUDE.md"])
        (line,) = [line for line in self.text("review").splitlines() if "CLAUDE.md" in line]
        self.assertIn("import --here", line)
        self.ok("import", "--here")
        self.assertEqual(self.ok("review")["changedSources"], [])

    def test_a_page_whose_text_went_to_other_files_is_one_line_until_it_is_imported_again(self):
        parts = {f".claude/rules/part{at}.md": f"## {text}" for at, text in enumerate(GUIDE.split("## ")[1:])}
        self.cwd.commit({"CLAUDE.md": "See the rules.\n", **parts})
        reply = self.ok("review")
        self.assertEqual((reply["stale"], reply["changedSources"]), ([], ["CLAUDE.md"]))
        self.ok("import", "--here")
        self.assertEqual(self.ok("review")["changedSources"], [])

    def test_a_renamed_page_is_still_followed_after_the_fix_that_review_advises(self):
        self.cwd.git("mv", "CLAUDE.md", "AGENTS.md")
        self.cwd.commit()
        self.assertEqual(self.ok("review")["stale"], [])
        self.assertIn("verify --fix", self.text("review"))
        self.ok("verify", "--fix")
        self.assertEqual((self.ok("import", "--here")["skipped"], self.ok("review")["similar"]), ([], []))

    def test_a_section_that_the_user_rewrote_is_reviewed_as_their_own(self):
        (id,) = self.found("marmalade")
        self.write({"id": id, "body": "Our limit is five (pay.py:1)."})
        self.cwd.commit({"pay.py": "limit = compute_the_limit(9)\n"})
        self.assertEqual([doubt["id"] for doubt in self.ok("review")["stale"]], [id])


class TwoMachines(SyncCase):
    def setUp(self):
        super().setUp()
        self.laptop.cwd = self.desktop.cwd = self.api = self.repo()
        self.import_on(self.laptop, "Deploy on Monday.")
        self.join()
        (self.id,) = self.desktop.found("monday")

    def import_on(self, machine, text):
        self.api.commit({"AGENTS.md": f"{text}\n"})
        return machine.ok("import", "--here")

    def test_a_page_imported_in_two_versions_is_still_updated_after_a_sync(self):
        self.import_on(self.laptop, "Deploy on Tuesday.")
        self.import_on(self.desktop, "Deploy on Wednesday.")
        self.settle()
        for machine, day in ((self.laptop, "Thursday"), (self.desktop, "Friday")):
            self.assertEqual(self.import_on(machine, f"Deploy on {day}.")["skipped"], [])
            self.assertEqual(machine.found(day), [self.id])

    def test_so_is_one_that_each_machine_imported_for_the_first_time(self):
        for machine, colour in ((self.laptop, "red"), (self.desktop, "green"), (self.laptop, "blue")):
            self.api.commit({".claude/rules/buttons.md": f"# Buttons\n\nThey are {colour}.\n"})
            if colour == "blue":
                self.settle()
            self.assertEqual(machine.ok("import", "--here")["skipped"], [])
        self.assertEqual(self.laptop.found("blue"), ["buttons"])

    def test_edits_to_different_lines_of_a_page_do_not_pass_for_a_rewrite(self):
        page = "Deploy on {}.\n\nOne.\n\nTwo.\n\nThree.\n\nRoll back by {}.".format
        self.import_on(self.laptop, page("Monday", "hand"))
        self.settle()
        self.import_on(self.laptop, page("Tuesday", "hand"))
        self.import_on(self.desktop, page("Monday", "script"))
        self.settle()
        self.assertEqual(self.import_on(self.laptop, page("Friday", "button"))["skipped"], [])
        self.assertIn(page("Friday", "button"), self.laptop.node(self.id)["body"])

    def test_what_the_user_rewrote_on_one_machine_is_left_alone_on_the_other(self):
        self.desktop.write({"id": self.id, "body": "My own words."})
        self.settle()
        self.assertIn("rewritten", reasons(self.import_on(self.laptop, "Deploy on Friday."))[self.id])
        self.assertEqual(self.laptop.node(self.id)["body"], "My own words.")


class Worktrees(Case):
    def setUp(self):
        super().setUp()
        self.cwd = self.repo(files={".gitignore": "CLAUDE.local.md\nmemory-bank/\n", "AGENTS.md": "Use tabs.\n"})
        self.local = put(self.cwd.path / "CLAUDE.local.md", "My sandbox is called walrus.\n")
        put(self.cwd.path / "memory-bank" / "context.md", "# Context\n\nThe walrus is shared.\n")
        self.ok("import", "--here")

    def test_the_notes_of_ignored_files_outlast_an_import_in_a_worktree_or_a_second_clone(self):
        self.cwd.git("worktree", "add", "-q", "-b", "topic", self.scratch / "topic")
        self.cwd.git("clone", "-q", ".", self.scratch / "clone")
        for name in ("topic", "clone"):
            with self.subTest(name):
                self.assertEqual(self.ok("review", cwd=self.scratch / name)["changedSources"], [])
                self.assertEqual(self.ok("import", "--here", cwd=self.scratch / name)["archived"], [])
                self.assertEqual(len(self.found("walrus")), 2)

    def test_an_ignored_file_that_is_deleted_where_it_was_imported_is_archived(self):
        self.local.unlink()
        self.assertEqual(self.ok("import", "--here")["archived"], self.found("sandbox", "--include-archived"))
        self.assertEqual(self.found("walrus"), ["context"])


class Places(Case):
    def setUp(self):
        super().setUp()
        self.cwd = self.repo(files={".gitignore": ".claude/\n"})

    def name_folder(self, settings, folder):
        put(settings, json.dumps({"autoMemoryDirectory": str(folder)}))

    def test_clines_rules_and_the_memory_of_subagents_are_read(self):
        files = {
            ".clinerules/style.md": "walrus",
            ".clinerules/web/forms.txt": "zebra",
            ".claude/agent-memory/reviewer/MEMORY.md": "newt",
            ".claude/agent-memory/tester/MEMORY.md": "otter",
            ".claude/agent-memory-local/reviewer/habits.md": "heron",
        }
        for path, word in files.items():
            put(self.cwd.path / path, f"Mind the {word}.\n")
        self.assertEqual(self.ok("import", "--here")["imported"], 5)
        nodes = [self.node(*self.found(word)) for word in files.values()]
        self.assertEqual([node["repos"] for node in nodes], [["api"]] * 5)
        self.assertEqual(len({node["title"] for node in nodes}), 5, [node["title"] for node in nodes])

    def test_clines_rules_may_be_one_file(self):
        put(self.cwd.path / ".clinerules", "Mind the walrus.\n")
        self.ok("import", "--here")
        self.assertEqual(self.node(*self.found("walrus"))["type"], "convention")

    def test_the_memory_folder_in_the_users_own_settings_is_read(self):
        put(self.home / "kept" / "ports.md", "# Ports\n\nStaging listens on 8443.\n")
        self.name_folder(self.home / ".claude" / "settings.json", "~/kept")
        self.ok("import", "--here")
        self.assertEqual(self.found("staging"), ["ports"])

    def test_a_folder_that_the_repository_names_is_read_if_it_lies_inside(self):
        put(self.cwd.path / "kept" / "ports.md", "# Ports\n\nStaging listens on 8443.\n")
        self.name_folder(self.cwd.path / ".claude" / "settings.local.json", self.cwd.path / "kept")
        self.assertEqual((self.ok("import", "--here")["skipped"], self.found("staging")), ([], ["ports"]))

    def test_one_outside_is_only_reported_until_the_user_names_it(self):
        put(self.cwd.path / "AGENTS.md", "Use tabs.\n")
        folder = put(self.home / "private" / "diary.md", "# Diary\n\nQuillhaven\n").parent
        for spelling in (folder, "~/private", "../home/private"):
            with self.subTest(spelling):
                self.name_folder(self.cwd.path / ".claude" / "settings.json", spelling)
                ((named, why),) = reasons(self.ok("import", "--here")).items()
                self.assertRegex(f"{named} {why}", "private .*outside")
                self.assertEqual(self.traces_of("Quillhaven", self.store), [])
        self.ok("import", "--here", folder)
        self.assertEqual(self.found("quillhaven"), ["diary"])


class DeletedPages(Case):
    def setUp(self):
        super().setUp()
        self.vault = self.scratch / "vault"
        put(self.vault / "kiln.md", "# Kiln\n\nIt is fired on Mondays.\n")
        put(self.vault / "shed" / "loom.md", "# Loom\n\nThe warp is linen.\n")
        self.assertEqual(self.ok("import", self.vault)["skipped"], [])

    def test_its_note_is_named_and_stays_until_it_is_archived(self):
        (self.vault / "shed" / "loom.md").unlink()
        self.assertRegex(self.text("import", self.vault), "loom.*gone.*archive")
        self.assertEqual(self.found("linen"), ["loom"])
        self.ok("archive", "loom")
        self.assertEqual(self.ok("import", self.vault)["skipped"], [])

    def test_a_renamed_page_or_one_of_another_folder_is_not_called_gone(self):
        (self.vault / "kiln.md").rename(self.vault / "oven.md")
        self.assertEqual(self.ok("import", self.vault)["skipped"], [])
        (self.vault / "oven.md").unlink()
        self.assertEqual(self.ok("import", self.vault / "shed")["skipped"], [])
