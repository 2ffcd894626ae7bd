"""Handoffs, progress and checkpoints come back whole, under the right label, and the last one written is shown."""

import os
import re
from pathlib import Path

from support import Case, posix_only, put, read
from support.mcp import HANDOFF

# 26 hours apart, so that their dates always differ.
FAR_EAST, FAR_WEST = {"TZ": "EAST-14"}, {"TZ": "WEST+12"}
YEAR_2037 = 2_120_000_000


class OneHandoffIdInTwoRepositories(Case):
    def setUp(self):
        super().setUp()
        self.folder = self.home / ".agents" / "handoffs"
        self.api = self.repo("api")
        self.hand_off(self.api, "Marmalade")

    def hand_off(self, cwd, *next_actions):
        for next_action in next_actions:
            thread = {**HANDOFF, "next_action": next_action}
            reply = self.ok("handoff", "write", "--from-json", "-", stdin=thread, cwd=cwd)
        return reply

    def test_the_thread_goes_on_in_the_same_file_with_a_warning(self):
        reply = self.hand_off(self.repo("web"), "Walnut")
        self.assertEqual(Path(reply["path"]), self.folder / "move-orders.md")
        self.assertEqual(self.ok("handoff", "show", "move-orders")["next_action"], "Walnut")
        self.assertRegex(" ".join(reply["warnings"]), r"\bapi\b")

    def test_the_first_text_outlasts_further_writes(self):
        self.hand_off(self.repo("web"), "Second", "Third", "Fourth")
        self.assertTrue(self.traces_of("marmalade"))

    def test_a_repository_of_the_same_name_is_another(self):
        self.hand_off(self.repo("elsewhere/api"), "Second", "Third")
        self.assertTrue(self.traces_of("marmalade"))

    def test_taking_turns_loses_no_text_that_the_other_left(self):
        web = self.repo("web")
        self.hand_off(web, "Walnut")
        self.hand_off(self.api, "Quince")
        self.hand_off(web, "Fourth", "Fifth")
        lost = [word for word in ("marmalade", "walnut", "quince") if not self.traces_of(word)]
        self.assertEqual(lost, [])

    def test_the_kept_text_is_not_listed_as_a_thread(self):
        self.hand_off(self.repo("web"), "Second", "Third")
        self.assertEqual([thread["id"] for thread in self.ok("handoff", "list")["threads"]], ["move-orders"])
        self.assertEqual(read(self.folder / "index.md").count("move-orders"), 1)

    def test_a_worktree_of_the_same_repository_gets_no_warning(self):
        self.api.git("worktree", "add", "-q", self.scratch / "feature")
        self.assertEqual(self.hand_off(self.scratch / "feature", "Walnut")["warnings"], [])


class Progress(Case):
    def test_it_is_labelled_as_progress(self):
        self.ok("progress", "p", "half done")
        reply = self.ok("context")
        self.assertEqual([entry["kind"] for entry in reply["previous"]], ["progress"])
        self.assertRegex(reply["text"], r"(?m)^Open progress")
        self.assertNotIn("handoff", reply["text"].lower())

    def test_a_rule_and_a_heading_in_a_code_fence_cut_nothing(self):
        self.ok("progress", "p", "Applied:\n```yaml\nkind: Service\n---\n# the worker\nkind: Job\n```\nNext: Marmalade")
        self.assertRegex(self.text("context"), r"(?s)Service.*the worker.*Job.*Marmalade")

    def test_a_rule_and_a_heading_typed_into_the_file_cut_nothing(self):
        path = Path(self.ok("progress", "p", "Walnut")["path"])
        put(path, read(path) + "\n---\n\n# Later\n\nMarmalade\n")
        self.assertRegex(self.text("context"), r"(?s)Walnut.*Later.*Marmalade")


class Checkpoints(Case):
    def checkpoint(self, item, **options):
        return Path(self.ok("checkpoint", "--from-json", "-", stdin={"done": [item]}, **options)["path"])

    def shown(self, **options):
        return re.findall("First|Second|Third", self.text("context", **options))

    def test_a_long_run_of_blank_lines_is_read_in_linear_time(self):
        for path in (self.checkpoint("Parser"), Path(self.ok("progress", "p", "Half")["path"])):
            put(path, read(path) + "\n" * 900_000 + "Marmalade\n")
        self.assertEqual(self.text("context", "--budget", 10**7, timeout=30).count("Marmalade"), 2)

    @posix_only
    def test_the_last_written_is_shown_after_flying_west(self):
        self.checkpoint("First", env=FAR_EAST)
        self.checkpoint("Second", env=FAR_WEST)
        self.assertEqual((self.shown(env=FAR_WEST), self.shown(env=FAR_EAST)), (["Second"], ["Second"]))
        self.checkpoint("Third", env=FAR_EAST)
        self.assertEqual(self.shown(), ["Third"])

    @posix_only
    def test_so_it_is_in_a_repositorys_own_folder(self):
        api = self.repo(files={"Sessions/checkpoints/.gitkeep": ""})
        self.checkpoint("First", env=FAR_EAST, cwd=api)
        self.checkpoint("Second", env=FAR_WEST, cwd=api)
        self.assertEqual(self.shown(cwd=api), ["Second"])

    def test_one_written_with_the_clock_ahead_does_not_hide_later_ones(self):
        path = self.checkpoint("First")
        ahead = path.rename(path.with_name("2037-03-07-checkpoint.md"))
        put(ahead, re.sub(r"\d{4}-\d\d-\d\d", "2037-03-07", read(ahead)))
        os.utime(ahead, (YEAR_2037, YEAR_2037))
        self.checkpoint("Second")
        self.assertEqual(self.shown(), ["Second"])


class WhatIsAlreadyThere(Case):
    def hand_off(self, **fields):
        return self.ok("handoff", "write", "--from-json", "-", stdin={**HANDOFF, **fields})

    def test_no_text_of_a_handoff_is_lost_wherever_it_was_written(self):
        words = ["marmalade", "walnut", "quince", "medlar"]
        for word in words:
            self.hand_off(next_action=word)
        self.assertEqual([word for word in words if not self.traces_of(word)], [])

    def test_a_hand_edit_is_kept_when_the_same_handoff_is_sent_again(self):
        path = Path(self.hand_off()["path"])
        put(path, path.read_bytes().replace(b"status:", b"owner: marmalade\nstatus:"))
        self.hand_off()
        self.assertTrue(self.traces_of("marmalade"))

    def test_a_list_of_threads_that_a_crash_has_zeroed_is_made_anew(self):
        index = put(self.home / ".agents" / "handoffs" / "index.md", bytes(99))
        self.hand_off()
        self.assertIn(b"| move-orders |", index.read_bytes())

    def test_a_checkpoint_goes_to_a_days_file_and_not_to_one_that_someone_named(self):
        repo = self.repo(files={"Sessions/checkpoints/2fa-rollout-checkpoint.md": "# Theirs\n"})
        self.ok("checkpoint", "--from-json", "-", stdin={"done": ["Marmalade"]}, cwd=repo)
        self.assertEqual(repo.git("status", "--porcelain", "-uno"), "")
        self.assertIn("Marmalade", self.text("context", cwd=repo))

    @posix_only
    def test_a_credential_behind_a_linked_handoffs_folder_is_named_and_left(self):
        page = put(self.home / "vault" / "wifi.md", "password=hunter2Xy9\n")
        (self.home / ".agents").mkdir()
        (self.home / ".agents" / "handoffs").symlink_to(page.parent)
        self.assertRegex(str(self.refused("doctor", "--fix")["checks"]), r"wifi\.md holds a secret; take it out")
        self.assertEqual(page.read_bytes(), b"password=hunter2Xy9\n")
