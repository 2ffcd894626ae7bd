"""What import reads in a file: an ADR's status, whether it says anything, its title, and facts beside its text."""

import json

from support import Case, put

CONTEXT = "\n\n## Context\n\nOrders wait in line.\n"


class Pages(Case):
    def imported(self, files):
        """Of `import --here`: each file's note, and why the other files gave none."""
        self.cwd = self.repo(files=files)
        reply = self.ok("import", "--here")
        ids = [entry["id"] for entry in reply["written"]]
        nodes = self.ok("get", *ids, "--depth", "0", "--include-archived")["nodes"] if ids else []
        notes = {node["body"].rpartition("Source: ")[2].strip("`"): node for node in nodes}
        return notes, {entry["id"]: entry["why"] for entry in reply["skipped"]}


class Status(Pages):
    def assert_shown(self, statuses):
        """`statuses` gives what the title shows for each text below an ADR's heading."""
        files = {f"docs/adr/{at:04}-n.md": f"# Plan {at}\n\n{text}{CONTEXT}" for at, text in enumerate(statuses, 1)}
        notes, skipped = self.imported(files)
        self.assertEqual(skipped, {})
        shown = [notes[path]["title"].partition(" (")[2].removesuffix(")") for path in files]
        self.assertEqual(dict(zip(statuses, shown)), statuses)

    def test_it_is_found_in_a_table(self):
        self.assert_shown(
            {
                "| Status | Rejected |\n|---|---|\n| Date | 2024-01-02 |": "rejected",
                "| Field | Value |\n|---|---|\n| **Status** | Proposed |": "proposed",
                "| | |\n|:--|:--|\n| Date | 2024-01-02 |\n| Status: | `Deprecated` |": "deprecated",
                "| Date | Status | Author |\n|---|---|---|\n| 2024-01-02 | Draft | Ann |": "draft",
                "| Status | Date |\n|---|---|\n| Accepted | 2023 |\n| Obsolete | 2024 |": "obsolete",
                "## Status\n\n| Date | Status |\n|---|---|\n| 2024-01-02 | Withdrawn |": "withdrawn",
                "Status | Date\n--- | ---\nRejected | 2024-01-02": "rejected",
            }
        )

    def test_it_is_found_under_any_heading_of_that_name(self):
        headings = ("## 1. Status", "## 1.1 Status", "### 2) Status", "## **Status**", "## 📌 Status", "## STATUS:")
        self.assert_shown({f"{heading}\n\nRejected": "rejected" for heading in headings})

    def test_only_the_ticked_box_counts(self):
        self.assert_shown(
            {
                "## Status\n\n- [x] Proposed\n- [ ] Accepted\n- [ ] Rejected": "proposed",
                "## Status\n\n* [ ] Proposed\n* [ ] Accepted\n* [X] Rejected": "rejected",
                "## Status\n\n- [ ] Proposed\n- [x] Accepted\n- [ ] Superseded": "",
                "## Status\n\n☐ Accepted\n☑ Deprecated": "deprecated",
                "## Status\n\n[ ] Proposed [ ] Accepted [x] Rejected": "rejected",
                "Status: [ ] Proposed [x] Accepted [ ] Rejected": "",
            }
        )

    def test_any_word_but_accepted_is_shown(self):
        words = ("Pending", "Obsolete", "Not accepted", "Partly superseded", "On hold", "Under review", "Abgelehnt")
        forms = ("## Status\n\n{}", "**Status:** {} (2024-01-02)")
        self.assert_shown({form.format(word): word.lower() for word in words for form in forms})

    def test_an_accepted_one_shows_none(self):
        texts = (
            "## 1. Status\n\nAccepted",
            "## Status\n\n✅ **Accepted** on 2024-01-02 by the platform group",
            "## Status\n\nAccepted\n\nThe draft was rejected twice before.",
            "## Status\n\n<!-- Proposed | Accepted | Rejected -->\nAccepted",
            "## Status\n\n<!--\nProposed, accepted or\nrejected\n-->\nAccepted",
            "| Status | Accepted |\n|---|---|\n| Date | 2024-01-02 |",
            "| Date | Status |\n|---|---|\n| 2023 | Proposed |\n| 2024 | Accepted |",
            "| Date | Status |\n|---|---|\n| 2024-03-01 | Accepted |\n| 2023-01-02 | Proposed |",
            "Status: Accepted\n\n## Options\n\n| Option | Status |\n|---|---|\n| Cron | Rejected |",
            "Status: Accepted\n\n## Considered Options\n\n| Option | Status |\n|---|---|\n| Cron | Rejected |",
            "## Decision\n\nA queue.\n\n| Task | Status |\n|---|---|\n| Build it | Pending |",
            "## Status codes\n\nErrors give 503.",
        )
        self.assert_shown(dict.fromkeys(texts, ""))


class Templates(Pages):
    EMPTY = (
        "<rules>\n</rules>\n",
        "<project_context>\n\n</project_context>\n<style></style>\n",
        "<!-- Add your rules here -->\n",
        "# Project brief\n\n## Goals\n\n## Scope\n",
        "# Active context\n\n## Current focus\n\n[Describe what you are working on]\n\n## Next steps\n\n- TODO\n",
        "# {{title}}\n\n{{content}}\n",
        "# Stack\n\n- **Language:**\n- **Database:** TBD\n",
        "---\ndescription:\nglobs:\nalwaysApply: true\n---\n<rule>\n</rule>\n",
    )
    FILLED = (
        "<rules>\nUse tabs.\n</rules>\n",
        "Use tabs.\n",
        "用制表符\n",
        "# Stack\n\n- **Language:** Go\n- **Database:** TBD\n",
        "# Never deploy on a Friday\n",
        "# Rules\n\n## Never push to the main branch\n",
        "# Ports\n\n- Staging: 8443\n",
        "# Links\n\n- [Runbook](docs/runbook.md)\n",
        "# Work\n\n- [ ] Move billing to the queue\n",
        "TODO: move billing to the queue\n",
        "# Layout\n\n```html\n<main><slot /></main>\n```\n",
        '<rule name="indent" value="tabs" />\n',
        "# Regions\n\n[eu-west-1, us-east-2]\n",
        "---\ndescription: Components are small and typed\n---\n<rule>\n</rule>\n",
    )

    def rules(self, texts):
        return {f".claude/rules/r{at}.md": text for at, text in enumerate(texts)}

    def test_empty_tags_and_unfilled_templates_are_skipped_with_the_reason(self):
        files = self.rules(self.EMPTY)
        notes, skipped = self.imported(files)
        self.assertEqual(([files[path] for path in notes], set(skipped)), ([], set(files)))
        self.assertEqual([why for why in skipped.values() if "empty" not in why], [])

    def test_a_page_that_says_anything_is_kept(self):
        files = self.rules(self.FILLED)
        notes, skipped = self.imported(files)
        self.assertEqual(([files[path] for path in skipped], set(notes)), ([], set(files)))

    def test_a_plain_import_skips_them_too_until_they_are_filled_in(self):
        page = put(self.scratch / "vault" / "brief.md", "# Brief\n\n## Goals\n\n[Your goals]\n")
        self.assertRegex(self.text("import", page.parent), "brief.md.*empty template")
        self.assertEqual(self.ok("tree")["total"], 0)
        put(page, "# Brief\n\n## Goals\n\nSell marmalade.\n")
        self.ok("import", page.parent)
        self.assertEqual(self.found("marmalade"), ["brief"])


class Titles(Pages):
    def titles(self, files):
        notes, _ = self.imported({f".cursor/rules/{name}": text for name, text in files.items()})
        return [notes[f".cursor/rules/{name}"]["title"] for name in files]

    def test_a_heading_that_many_files_have_gives_way_to_the_description_or_the_files_name(self):
        files = {
            "a.mdc": "---\ndescription: Writing end-to-end tests\n---\n# Persona\n\nYou test.\n",
            "api-design.mdc": "# Persona\n\nYou design.\n",
            "go_style.mdc": "---\ndescription: Project rules\n---\n# Persona\n\nYou write Go.\n",
            "sql.mdc": "---\ndescription: Project rules\n---\n# Persona\n\nYou write SQL.\n",
            "b.mdc": "# Logging\n\nOne line for each event.\n",
        }
        self.assertEqual(self.titles(files), ["Writing end-to-end tests", "api design", "go style", "sql", "Logging"])

    def test_files_of_one_name_are_told_apart_by_their_folders(self):
        files = {f"{folder}/rules.mdc": f"# Persona\n\nYou write {folder} code.\n" for folder in ("web", "jobs")}
        self.assertEqual(self.titles(files), ["rules (web)", "rules (jobs)"])

    def test_a_plain_import_tells_them_apart_too(self):
        for name in ("cypress", "jest", "playwright"):
            put(self.scratch / "rules" / f"{name}.mdc", f"# Persona\n\nYou test with {name}.\n")
        self.ok("import", self.scratch / "rules")
        self.assertCountEqual([row["title"] for row in self.ok("list")["notes"]], ["cypress", "jest", "playwright"])


class FactsInFrontmatter(Case):
    def setUp(self):
        super().setUp()
        self.page = "---\nauthor: Ursula Le Guin\nyear: 1974\ngenres:\n  - utopia\n---\n# The Dispossessed\n"

    def assert_shown(self):
        for command in (["recall", "Le Guin"], ["get", "the-dispossessed"]):
            self.assertRegex(self.text(*command), r"(?s)author: Ursula Le Guin.*year: 1974.*utopia")

    def test_recall_and_get_show_them(self):
        self.ok("import", put(self.scratch / "vault" / "the-dispossessed.md", self.page))
        self.assert_shown()
        self.assertIn("Ursula Le Guin", json.dumps(self.node("the-dispossessed")["frontmatter"]))

    def test_so_they_do_for_a_repositorys_page(self):
        self.cwd = self.repo(files={"memory-bank/book.md": self.page})
        self.ok("import", "--here")
        self.assert_shown()

    def test_a_secret_among_them_is_not_shown_even_if_it_was_typed_into_the_store(self):
        token = "ghp_" + "k3J9x" * 7 + "Q"
        put(self.store / "notes" / "fact" / "ci.md", f"---\nowner: platform\nuses: {token}\n---\nThe runner.\n")
        shown = self.text("get", "ci") + json.dumps(self.ok("recall", "runner"))
        self.assertIn("owner: platform", shown)
        self.assertNotIn(token, shown)

    def test_our_own_bookkeeping_is_not_shown(self):
        self.ok("import", put(self.scratch / "vault" / "kiln.md", "---\ntags: [clay]\n---\n# Kiln\n\nIt is hot.\n"))
        self.assertFalse(self.node("kiln").get("frontmatter"))


class Observations(Case):
    def graph(self, **entities):
        lines = [
            json.dumps({"type": "entity", "name": name, "entityType": "system", "observations": observations})
            for name, observations in entities.items()
        ]
        return put(self.cwd / "memory.jsonl", "\n".join(lines))

    def test_objects_with_text_are_read_like_plain_ones(self):
        objects = [{"text": "Fired on Mondays", "timestamp": "2024-01-02"}, "Holds ten pots", {"text": "Is blue"}]
        self.ok("import", self.graph(kiln=objects))
        self.assertRegex(self.node("kiln")["body"], r"(?m)^- Fired on Mondays.*\n- Holds ten pots\n- Is blue$")

    def test_one_without_text_fails_by_name_and_the_other_entities_land(self):
        reply = self.refused("import", self.graph(kiln=[{"weight": 3}], loom=[{"text": "The warp is linen"}]))
        self.assertIn("observations", " ".join(reply["failed"][0]["errors"]))
        self.assertEqual([row["id"] for row in self.ok("list")["notes"]], ["loom"])
