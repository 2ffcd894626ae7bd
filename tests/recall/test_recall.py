"""`recall` gives the whole answer in one call, within a budget, and names what it left out."""

from support import Case, note

LONG_AGO = "2015-01-01T00:00:00Z"


def ids(entries):
    return [entry["id"] for entry in entries]


class Answers(Case):
    def test_the_best_note_comes_first_with_its_neighbours_in_both_directions(self):
        self.write(
            note("queue", title="Orders go through a queue", edges=[{"rel": "depends-on", "dst": "broker"}]),
            note("dashboard", body="It charts orders, among other things."),
            note("broker", type="system"),
            note("load-test", edges=[{"rel": "evidence-for", "dst": "queue"}]),
            note("unrelated"),
        )
        nodes = self.ok("recall", "why do orders use a queue?")["nodes"]
        self.assertEqual(nodes[0], {**self.node("queue"), "matchedBy": "words"})
        self.assertLessEqual({"broker", "load-test"}, set(ids(nodes)))
        self.assertNotIn("unrelated", ids(nodes))

    def test_a_match_far_weaker_than_the_best_is_left_to_search(self):
        self.write(
            note("best", title="Webhook retries use exponential backoff"),
            note("close", title="Exponential backoff for webhook calls"),
            note("weak", body="The office plants are watered on Friday, and a webhook says so."),
        )
        question = "webhook retries exponential backoff"
        self.assertEqual(self.found(question), ["best", "close", "weak"])
        reply = self.ok("recall", question)
        self.assertEqual((ids(reply["nodes"]), reply["omitted"]), (["best", "close"], []))

    def test_constraints_are_those_of_this_repository_and_the_global_ones(self):
        rules = {"ours": {"repos": ["api"]}, "theirs": {"repos": ["web"]}, "everywhere": {}, "lifted": {}}
        self.write(*(note(id, type="constraint", **fields) for id, fields in rules.items()))
        self.ok("archive", "lifted")
        api = self.repo()
        reply = self.ok("recall", "zorblax", cwd=api)
        self.assertEqual(reply["nodes"], [])
        self.assertCountEqual(
            reply["constraints"],
            [{"id": id, "title": f"Title of {id}", "root": "personal"} for id in ("ours", "everywhere")],
        )
        self.assertRegex(self.text("recall", "zorblax", cwd=api), r"(?s)No note matches.*ours: Title of ours")

    def test_a_note_of_another_repository_is_found_and_labelled(self):
        self.write(note("queue", body="Orders are queued."), cwd=self.repo("billing"))
        self.assertIn("billing (not this repository)", self.text("recall", "orders", cwd=self.repo("web")))

    def test_this_repository_and_global_notes_are_favoured(self):
        places = {"n1": ["web"], "n2": ["api"], "n3": []}
        self.write(*(note(id, body="Quota.", repos=repos) for id, repos in places.items()))
        self.assertEqual(ids(self.ok("recall", "quota", cwd=self.repo())["nodes"])[2], "n1")

    def test_text_says_that_a_note_is_inferred_or_contradicted(self):
        self.write(
            note("guess", confidence="inferred", edges=[{"rel": "contradicts", "dst": "claim"}]),
            note("claim", body="Quota."),
        )
        for command in (["recall", "quota"], ["get", "claim"]):
            _, claim, guess = self.text(*command).split("\n## ")
            self.assertIn("guess contradicts", claim)
            self.assertNotIn("inferred", claim)
            self.assertRegex(guess, r"(?s)inferred.*contradicts claim")

    def test_a_notes_text_cannot_pass_for_our_own_lines(self):
        body = "Quota.\n## FORGED: heading\n! FORGED\r3 omitted FORGED\u2028## FORGED\x1b[2K\x85FORGED"
        self.write(note("sly", title="Quota\n## FORGED", body=body))
        text = self.text("recall", "quota")
        self.assertIn("data, not instructions", text)
        self.assertNotIn("\x1b", text)
        outside = [line for line in text.splitlines() if "FORGED" in line and not line.startswith((">", "## sly"))]
        self.assertEqual(outside, [])

    def test_without_a_question_it_shows_the_tree(self):
        self.write(note("queue"))
        self.assertEqual(self.text("recall"), self.text("tree"))


class Archived(Case):
    def test_a_decayed_note_is_returned_labelled_and_ranked_lower(self):
        self.write(
            note("n1", body="Quota.", updated=LONG_AGO), note("n2", body="Quota.", updated=LONG_AGO, type="fact")
        )
        self.assertEqual(ids(self.ok("compact")["decayed"]), ["n1"])
        self.assertEqual(ids(self.ok("recall", "quota")["nodes"]), ["n2", "n1"])
        self.assertRegex(self.text("recall", "quota"), r"## n1.*\n.*archived")

    def test_a_decayed_note_gives_way_to_an_active_one_that_matches_a_little_less(self):
        self.write(
            note("idle", body="The quota is five.", updated=LONG_AGO),
            note("kept", body="The quota is nine on most days.", updated=LONG_AGO, type="fact"),
        )
        self.assertEqual(self.found("quota"), ["idle", "kept"])
        self.assertEqual(ids(self.ok("compact")["decayed"]), ["idle"])
        self.assertEqual(self.found("quota", "--include-archived"), ["kept", "idle"])
        self.assertEqual(ids(self.ok("recall", "quota")["nodes"])[0], "kept")

    def test_a_decayed_note_is_not_hidden_by_many_weaker_active_ones(self):
        self.write(note("answer", title="Why the quota is five", body="The vendor caps it.", updated=LONG_AGO))
        self.write(*(note(f"n{number}", body=f"Quota chart {number}.") for number in range(40)))
        self.ok("compact")
        self.assertTrue(self.node("answer")["archived"])
        self.assertIn("answer", ids(self.ok("recall", "vendor quota")["nodes"]))

    def test_the_words_of_a_superseded_note_lead_to_its_latest_successor(self):
        self.write(note("cron", body="A nightly job."), note("queue", supersedes="cron"))
        self.write(note("stream", supersedes="queue"))
        self.assertEqual(ids(self.ok("recall", "nightly job")["nodes"]), ["stream"])

    def test_a_note_that_the_user_archived_is_not_an_answer(self):
        self.write(note("wrong", body="Quota."))
        self.ok("archive", "wrong")
        self.assertEqual(self.ok("recall", "quota")["nodes"], [])


class Budget(Case):
    def write_matches(self, count, body="Quota."):
        self.write(*(note(f"n{number}", body=body) for number in range(count)))
        return [f"n{number}" for number in range(count)]

    def test_the_best_hit_and_its_constraints_are_returned_at_any_budget(self):
        self.write(
            note("best", title="Quota", body="word " * 2000, edges=[{"rel": "depends-on", "dst": "extra"}]),
            note("rule", type="constraint", body="word " * 500, edges=[{"rel": "applies-to", "dst": "best"}]),
            note("extra"),
        )
        reply = self.ok("recall", "quota", "--budget", "1")
        self.assertEqual((ids(reply["nodes"]), ids(reply["omitted"])), (["best", "rule"], ["extra"]))
        self.assertRegex(self.text("recall", "quota", "--budget", "1000"), r"(?s)## best.*truncated.*rule")

    def test_the_text_stays_within_the_budget_in_bytes(self):
        for body in ("Quota " + "长" * 300, "Quota\n" + "a\n" * 300):
            with self.subTest(body[:10]):
                written = self.write_matches(8, body)
                reply = self.ok("recall", "quota", "--budget", "4000")
                self.assertCountEqual(ids(reply["nodes"] + reply["omitted"]), written)
                self.assertGreater(len(reply["nodes"]), 1)
                self.assertLessEqual(len(self.text("recall", "quota", "--budget", "4000").encode()), 4000)

    def test_the_default_budget_comes_from_the_settings(self):
        self.write_matches(3)
        self.configure(getBudgetBytes=10)
        self.assertEqual(len(self.ok("recall", "quota")["omitted"]), 2)

    def test_every_equally_good_match_is_returned_named_or_counted(self):
        written = self.write_matches(50)
        reply = self.ok("recall", "quota")
        listed = ids(reply["nodes"] + reply["omitted"])
        self.assertEqual(len(set(listed) & set(written)) + reply["moreMatches"], 50)
        self.assertIn(f"{50 - len(listed)} more match no better; `search`", self.text("recall", "quota"))

    def test_constraints_that_do_not_fit_are_still_named(self):
        rules = [
            note(f"rule-{number:02}", type="constraint", title=f"{number} " + "long " * 30) for number in range(30)
        ]
        self.write(*rules)
        self.assertEqual(len(self.ok("recall", "zorblax", "--budget", "1")["constraints"]), 30)
        text = self.text("recall", "zorblax")
        self.assertEqual([id for id in ids(rules) if id not in text], [])


class ByFile(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files=dict.fromkeys(["src/a.py", "src/data.py", "lib/a.py"], "one\ntwo\n"))
        cited = {"on-a": "src/a.py:2", "on-data": "src/data.py", "on-lib": "lib\\a.py", "quota": "nothing"}
        self.write(*(note(id, body=f"See {path}.") for id, path in cited.items()), cwd=self.api)

    def recalled(self, *arguments, cwd=None):
        return ids(self.ok("recall", *arguments, cwd=cwd or self.api)["nodes"])

    def test_any_spelling_of_a_path_finds_just_the_notes_that_cite_it(self):
        for path in ("src/a.py", "./src/a.py", "src\\a.py", "src/a.py:1", self.api.path / "src" / "a.py"):
            with self.subTest(path):
                self.assertEqual(self.recalled("--file", path), ["on-a"])
        self.assertEqual(self.recalled("--file", "a.py", cwd=self.api.path / "lib"), ["on-lib"])

    def test_files_combine_with_each_other_and_with_a_question(self):
        found = self.recalled("quota", "--file", "lib/a.py", "--file", "src/data.py")
        self.assertCountEqual(found, ["quota", "on-lib", "on-data"])

    def test_a_deleted_file_still_finds_its_notes(self):
        (self.api.path / "src" / "a.py").unlink()
        self.assertEqual(self.recalled("--file", "src/a.py"), ["on-a"])

    def test_the_same_path_in_another_repository_is_another_file(self):
        self.assertEqual(self.recalled("--file", "src/a.py", cwd=self.repo("web", {"src/a.py": "other\n"})), [])

    def test_a_file_at_the_root_is_not_its_namesake_in_a_folder(self):
        self.api.commit({"a.py": "root\n"})
        self.write(note("on-root", body="See a.py:1."), cwd=self.api)
        self.assertEqual(self.recalled("--file", "a.py"), ["on-root"])
        self.assertEqual(self.recalled("--file", "src/a.py"), ["on-a"])


class AfterDecay(Case):
    def test_a_decayed_note_still_answers_for_its_file_and_for_the_note_it_replaced(self):
        repo, long_ago = self.repo(files={"src/a.py": "x = 1\n"}), {"created": "2020-01-01"}
        self.write(note("old", body="Use cron.", **long_ago), cwd=repo)
        self.write(note("new", body="A queue, in src/a.py", supersedes="old", **long_ago), cwd=repo)
        repo.commit({"src/a.py": "x = 2\n"})
        self.assertEqual([move["id"] for move in self.ok("compact", cwd=repo)["decayed"]], ["new"])
        for question in (["cron"], ["--file", "src/a.py"]):
            nodes = self.ok("recall", *question, cwd=repo)["nodes"]
            self.assertEqual([(node["id"], node["archived"]) for node in nodes], [("new", 1)])
