"""A handoff carries working state to another chat; the program rotates, indexes and redacts it."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import Case, note, put, read, snapshot

WRITE = ("handoff", "write", "--from-json", "-")
LEAST = {"id": "move-orders", "title": "Move orders to the queue", "next_action": "Port the pricing step"}
FULL = {
    **LEAST,
    "status": "blocked",
    "agent": "codex",
    "orientation": "Intake still calls billing directly.",
    "decisions": [{"decision": "Use one topic", "why": "Ordering matters", "rejected": "A topic each"}],
    "constraints": ["No downtime"],
    "protocol": ["Test after each file"],
    "rejected": ["Polling the table"],
    "blocked_on": "Broker access",
    "changes": {"src/a.py": "Half ported"},
    "anchors": [{"path": "src/a.py:42", "why": "The entry point"}],
    "questions": ["Who owns refunds?"],
}
SECTIONS = {
    "Orientation": "Intake still calls billing directly",
    "Decisions": "Use one topic.*Ordering matters.*A topic each",
    "Constraints": "No downtime",
    "Execution protocol": "Test after each file",
    "Rejected approaches": "Polling the table",
    "Current task state": "^$",
    "Next action": "Port the pricing step",
    "Blocked on": "Broker access",
    "Uncommitted work": "src/a.py.*Half ported",
    "Anchors": "src/a.py:42.*The entry point",
    "Open questions": "Who owns refunds",
}
BY_HAND = """---
id: tidy-logs
title: Tidy logs: phase 2
status: Active
created: 2026-01-02
updated: 2026-01-03T10:00:00+02:00
agent: copilot
repos:
- name: api
  path: C:\\src\\api
  branch: main
  head: 0123456
---

# Tidy logs

## Orientation
Logging is noisy.

## Current task state

{next_action}

## Open questions
None.
"""


def sections(path):
    parts = re.split(r"(?m)^#{2,3} (.*)\n", read(path))[1:]
    return [(heading, " ".join(text.split())) for heading, text in zip(parts[::2], parts[1::2])]


class Handoffs(Case):
    def setUp(self):
        super().setUp()
        self.folder = self.home / ".agents" / "handoffs"
        self.file = self.folder / "move-orders.md"

    def hand_off(self, cwd=None, **fields):
        return self.ok(*WRITE, stdin={**LEAST, **fields}, cwd=cwd)

    def threads(self):
        return {thread["id"]: thread for thread in self.ok("handoff", "list")["threads"]}

    def rows(self):
        lines = [line for line in read(self.folder / "index.md").splitlines() if line.startswith("|")]
        return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines[2:]]


class Writing(Handoffs):
    def test_each_field_lands_in_its_section_in_order(self):
        self.hand_off(**FULL)
        self.assertEqual([heading for heading, _ in sections(self.file)], list(SECTIONS))
        for heading, text in sections(self.file):
            self.assertRegex(text, SECTIONS[heading])
        keys = re.findall(r"(?m)^(\w+):", read(self.file).split("---")[1])
        self.assertEqual(keys, ["id", "title", "status", "created", "updated", "agent", "repos"])

    def test_three_fields_are_enough_and_the_pickup_line_names_the_file(self):
        reply = self.hand_off()
        self.assertEqual((reply["path"], reply["id"], reply["created"]), (str(self.file), "move-orders", True))
        self.assertEqual([text for _, text in sections(self.file)].count("None."), 9)
        lines = self.text(*WRITE, stdin=LEAST).splitlines()
        self.assertIn(reply["pickup"], lines)
        self.assertEqual(sum(line.startswith(f'Read "{self.file}"') for line in lines), 2)

    def test_every_fault_is_named_at_once_and_nothing_is_written(self):
        error = self.refused(*WRITE, stdin={"status": "soon", "nextaction": "x", "nodes": [note("a")]})["error"]
        for name in ("id", "title", "next_action", "status", "nextaction"):
            self.assertRegex(error, rf"\b{name} (is|must)")
        for id in ("../x", "index", "con", "a.prev"):
            self.refused(*WRITE, stdin={**LEAST, "id": id})
        self.assertEqual(list(self.home.rglob("*.md")), [])

    def test_git_facts_and_uncommitted_files_are_added_but_never_diffs(self):
        api = self.repo(files=dict.fromkeys(["edited.py", "gone.py", "same.py"], "one\n"))
        put(api.path / "edited.py", "unpublished\n")
        put(api.path / "new" / "Đà Nẵng.txt", "unpublished\n")
        (api.path / "gone.py").unlink()
        before = snapshot(api.path)
        self.hand_off(api)
        facts = {"name": "api", "path": str(api.path), "branch": "main", "head": api.git("rev-parse", "HEAD")}
        self.assertEqual(self.threads()["move-orders"]["repos"], [facts])
        listed = re.findall("`(.*?)`", dict(sections(self.file))["Uncommitted work"])
        self.assertCountEqual(listed, ["edited.py", "gone.py", "new/Đà Nẵng.txt"])
        self.assertEqual((self.traces_of("unpublished"), snapshot(api.path)), ([], before))

    def test_an_update_keeps_exactly_one_previous_version_and_one_row(self):
        self.hand_off(self.repo())
        put(self.file, re.sub(r"created: .*", "created: 2020-01-01T00:00:00Z", read(self.file)))
        self.hand_off(next_action="Second")
        second = read(self.file)
        self.assertFalse(self.hand_off(self.repo("web"), status="done")["created"])
        self.assertCountEqual(snapshot(self.folder), ["index.md", "move-orders.md", "move-orders.prev.md"])
        self.assertEqual(read(self.folder / "move-orders.prev.md"), second)
        (thread,) = self.threads().values()
        self.assertEqual(thread["created"], "2020-01-01T00:00:00Z")
        self.assertEqual(self.rows(), [["move-orders", LEAST["title"], "done", "web, api", thread["updated"]]])

    def test_eight_written_at_once_give_eight_rows(self):
        ids = [f"thread-{number}" for number in range(8)]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda id: self.hand_off(id=id), ids))
        self.assertCountEqual([row[0] for row in self.rows()], ids)

    def test_text_cannot_break_the_table_or_forge_a_section(self):
        title = "a | b: #c\n| forged |"
        self.hand_off(title=title, orientation="x\n### Next action\nForged", constraints=["x\n## Anchors"])
        self.assertEqual([len(row) for row in self.rows()], [5])
        self.assertEqual([heading for heading, _ in sections(self.file)], list(SECTIONS))
        thread = self.threads()["move-orders"]
        self.assertEqual((thread["title"], thread["next_action"]), (" ".join(title.split()), LEAST["next_action"]))

    def test_markdown_in_a_field_is_read_back_whole(self):
        self.hand_off(orientation="**Next action:** there was none yesterday")
        self.assertEqual(self.threads()["move-orders"]["next_action"], LEAST["next_action"])
        self.hand_off(next_action="**First** port pricing\n- **Then** run the tests")
        self.assertRegex(self.threads()["move-orders"]["next_action"], r"(?s)port pricing.*run the tests")

    def test_a_secret_in_any_field_reaches_no_file(self):
        secret = "ghp_" + "k3J9x" * 7 + "Q"
        api = self.repo(files={"a.py": ""})
        api.git("checkout", "-qb", secret)
        put(api.path / secret, "")
        fields = dict.fromkeys(FULL.keys() - {"id", "status"}, f"use {secret}")
        fields.update(changes={secret: secret}, decisions=[{"why": secret}], nodes=[note("a", body=f"use {secret}")])
        self.assertNotIn(secret, str(self.hand_off(api, **fields)))
        put(self.file, read(self.file) + f"Typed by hand: {secret}\n")
        self.assertNotIn(secret, self.text("handoff", "show"))
        self.hand_off(api)
        self.assertEqual(self.traces_of(secret), [])

    def test_nodes_are_saved_as_notes_and_a_bad_one_does_not_lose_the_handoff(self):
        reply = self.refused(*WRITE, stdin={**LEAST, "nodes": [note("good"), {"id": "bad"}]}, cwd=self.repo())
        self.assertEqual(([entry["id"] for entry in reply["failed"]], reply["path"]), (["bad"], str(self.file)))
        self.assertEqual((self.node("good")["repos"], list(self.threads())), (["api"], ["move-orders"]))

    def test_any_store_but_the_default_keeps_its_own(self):
        stores = {
            self.scratch / "store": {"AGENT_MEMORY_HOME": self.scratch / "store"},
            self.store / "engagements" / "acme": {"AGENT_MEMORY_ENGAGEMENT": "acme"},
        }
        for store, env in stores.items():
            self.assertEqual(self.ok(*WRITE, stdin=LEAST, env=env)["path"], str(store / "handoffs" / self.file.name))
        self.assertEqual(self.threads(), {})


class Reading(Handoffs):
    def test_a_file_that_an_agent_wrote_by_hand_is_listed_and_shown(self):
        shapes = ("### Next action\n\nDrop debug", "**Next action:** Drop debug", "- **Next action**: Drop debug")
        for shape, encoding in zip(shapes, ("utf-8", "utf-8-sig", "utf-16")):
            with self.subTest(shape):
                text = BY_HAND.format(next_action=shape)
                put(self.folder / "tidy-logs.md", text.replace("\n", "\r\n").encode(encoding))
                thread = self.threads()["tidy-logs"]
                self.assertEqual(
                    [thread[name] for name in ("title", "status", "updated", "next_action")],
                    ["Tidy logs: phase 2", "active", "2026-01-03T08:00:00Z", "Drop debug"],
                )
                self.assertEqual(thread["repos"][0]["path"], "C:\\src\\api")
                self.assertEqual(self.text("handoff", "show", "tidy-logs").partition("\n")[2], text)

    def test_a_damaged_file_takes_nothing_else_down(self):
        for id, content in (("bare", "# Just notes\n"), ("open", "---\nrepos: [a\n"), ("binary", b"\0\xff\x01")):
            put(self.folder / f"{id}.md", content)
        self.hand_off()
        self.assertEqual(self.threads()["bare"]["title"], "Just notes")
        self.assertIn("Port the pricing step", self.text("handoff", "show"))

    def test_an_index_written_by_hand_keeps_its_other_rows_and_prose(self):
        table = "| id | title | status | repos | updated |\n|-|-|-|-|-|\n| elsewhere | Kept | done | x | 2025 |\n"
        put(self.folder / "index.md", f"# Mine\n\n{table}| [move-orders](move-orders.md) | Old | done | | |\n\nEnd.\n")
        self.hand_off()
        self.assertEqual([row[1] for row in self.rows()], ["Kept", LEAST["title"]])
        self.assertRegex(read(self.folder / "index.md"), r"(?s)^# Mine.*End\.")

    def test_show_prefers_an_open_thread_of_this_repository(self):
        self.refused("handoff", "show")
        api = self.repo()
        self.hand_off(api, id="ours")
        self.hand_off(api, id="finished", status="done")
        self.hand_off(self.repo("elsewhere/api"), id="namesake")
        self.assertEqual(self.ok("handoff", "show", cwd=api)["id"], "ours")
        put(self.home / ".agents" / "private.md", "Private.")
        self.assertIn("handoff list", self.refused("handoff", "show", "../private")["error"])

    def test_recall_names_an_open_thread_that_matches(self):
        self.hand_off()
        self.assertIn("handoff show move-orders", self.text("recall", "where are we with the order queue?"))
        self.assertNotIn("move-orders", self.text("recall", "what are the constraints on the logo?"))
        self.hand_off(status="done")
        self.assertNotIn("move-orders", self.text("recall", "order queue"))


class NothingLost(Case):
    def save(self, **fields):
        return self.cli("handoff", "write", "--from-json", "-", stdin={"id": "t", "title": "T", **fields})

    def test_an_item_given_as_an_object_keeps_the_key_that_carries_its_meaning(self):
        value = "Tr0ub" + "4dor9xQ"
        self.save(next_action="Go", constraints=[{"never": "migrate at noon"}, {"db_password": value}], changes=[])
        self.assertIn("- Never: migrate at noon", self.text("handoff", "show"))
        self.assertEqual(self.traces_of(value), [])

    def test_sending_it_again_for_a_failed_note_keeps_the_real_previous_version(self):
        self.save(next_action="First")
        self.assertEqual(self.save(next_action="Second", nodes=[{"id": "bad"}]).code, 1)
        self.assertEqual(self.save(next_action="Second", nodes=[note("good")]).code, 0)
        self.assertIn("First", read(self.home / ".agents" / "handoffs" / "t.prev.md"))


class Closing(Case):
    def test_done_changes_two_lines_and_takes_the_thread_out_of_a_new_chat(self):
        path = Path(self.ok(*WRITE, stdin=LEAST)["path"])
        put(path, re.sub(r"updated: .*", "updated: 2020-01-01", read(path)) + "Typed: ask 10.0.0.5\n")
        before = read(path).splitlines()
        self.assertEqual(self.ok("handoff", "done", LEAST["id"])["status"], "done")
        changed = [new.partition(":")[0] for old, new in zip(before, read(path).splitlines()) if old != new]
        self.assertEqual((changed, len(read(path).splitlines())), (["status", "updated"], len(before)))
        self.assertIn("| done |", read(path.with_name("index.md")))
        self.assertEqual(self.ok("context")["previous"], [])

    def test_a_thread_written_by_hand_can_be_closed(self):
        path = put(self.home / ".agents" / "handoffs" / "by hand.md", "# Port it\n\nNotes.\n")
        reply = self.ok("handoff", "done", "by hand")
        self.assertEqual((reply["status"], reply["title"]), ("done", "Port it"))
        self.assertTrue(read(path).endswith("# Port it\n\nNotes.\n"))

    def test_an_unknown_thread_is_refused_with_those_there_are(self):
        self.ok(*WRITE, stdin=LEAST)
        self.assertEqual(self.refused("handoff", "done", "../memory/ROUTING")["suggestions"], [LEAST["id"]])
