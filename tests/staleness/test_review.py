"""`review` lists all that needs a person, and is empty once that is settled."""

from support import Case, note, put, warnings_in

FILLERS = ("Agreed with finance after the trial ended.", "Sales asked for this during spring planning.")
DISAGREEING = {
    ("Free accounts get 5 masks", "Free accounts get 50 masks"): "another number",
    ("Sessions expire after two hours", "A session expires after 1.5 hours"): "another number",
    ("The ledger is stored in Postgres", "The ledger is stored in MySQL"): "another name",
    ("Format the code with `black`", "Format the code with `ruff`"): "another name",
    ("Workers retry failed webhooks", "Workers don't retry failed webhooks"): "opposite",
    ("Timeout is 30s", "Timeout is 60s"): "another number",
    ("We use Postgres", "We use MySQL"): "another name",
    ("Always squash pull requests", "Never squash pull requests"): "opposite",
}
UNRELATED = [
    ("Free accounts get 5 masks", "Premium teams can export 50 reports"),
    ("Billing runs on Postgres", "Search indexes live in Elasticsearch"),
    ("Rule 1", "Rule 2"),
    ("Sprint 12 retro notes", "Sprint 13 retro notes"),
    ("Install steps for Windows", "Install steps for Linux"),
]


class Likeness(Case):
    def save(self, titles, bodies=FILLERS):
        self.open_sandbox()
        self.write(note("first", title=titles[0], body=bodies[0]))
        return warnings_in(self.write(note("second", title=titles[1], body=bodies[1]))), self.ok("review")["similar"]

    def test_the_same_claim_with_another_number_name_or_negation_is_named_on_write_and_in_review(self):
        cases = [(titles, FILLERS, why) for titles, why in DISAGREEING.items()]
        cases.append((("Mask quota", "The quota of masks"), next(iter(DISAGREEING)), "another number"))
        for titles, bodies, why in cases:
            with self.subTest(titles):
                (warning,), (pair,) = self.save(titles, bodies)
                self.assertRegex(warning, f"second has .*{why}.* first")
                self.assertEqual((sorted(pair["ids"]), why in pair["why"]), (["first", "second"], True))

    def test_other_notes_are_left_in_peace(self):
        for titles in UNRELATED:
            self.assertEqual(self.save(titles), ([], []), titles)

    def test_notes_that_differ_in_a_cited_line_repeat_rather_than_disagree(self):
        bodies = [f"Every price is counted in whole cents (src/money.py:{line})." for line in (10, 20)]
        self.assertIn("much in common", self.save(("Money is in cents", "Prices are cents"), bodies)[1][0]["why"])

    def test_less_in_common_is_enough_for_notes_that_cite_the_same_lines(self):
        api = self.repo(files={"a.py": "x = 1\ny = 2\n"})
        self.write(note("a", title="Prices are whole cents", body="Floats would round them badly (a.py:1)."), cwd=api)
        for line, count in ((2, 0), (1, 1)):
            self.write(
                note("b", title="Count money as integers", body=f"Never floats; use cents, a.py:{line}"), cwd=api
            )
            whys = [pair["why"] for pair in self.ok("review", cwd=api)["similar"]]
            self.assertEqual(whys.count("one has much in common with the other"), count)


class Reviewing(Case):
    def test_each_kind_is_listed_until_it_is_settled(self):
        api = self.repo(files={"a.py": "limit = 5\n"})
        first, second = next(iter(DISAGREEING))
        self.write(
            note("cites", title="The limit", body="It is set at a.py:1"),
            note("five", title=first, body=FILLERS[0]),
            note("fifty", title=second, body=FILLERS[1]),
            note("links", title="Deploys", body="By hand", edges=[{"rel": "depends-on", "dst": "absent"}]),
            note("theirs", title=first, repos=["web"], edges=[{"rel": "depends-on", "dst": "gone"}]),
            cwd=api,
        )
        broken = put(self.store / "notes" / "fact" / "broken.md", "<<<<<<< ours\nA\n=======\nB\n>>>>>>> theirs\n")
        api.commit({"a.py": "limit = 6\n"})
        reply = self.ok("review", cwd=api)
        self.assertEqual(reply["totals"], {"stale": 1, "similar": 1, "dangling": 1, "unreadable": 1, "conflicts": 0})
        link = {"id": "links", "root": "personal", "rel": "depends-on", "dst": "absent", "sound": []}
        self.assertEqual(reply["dangling"], [link])
        self.assertEqual(reply["unreadable"][0]["path"], str(broken))
        self.assertRegex(self.text("review", cwd=api), r"(?s)data, not.*\+limit = 6.*5 masks.*absent.*broken\.md")
        broken.unlink()
        self.write({"id": "links", "edges": []}, {"id": "five", "edges": {"evidence-for": "fifty"}}, cwd=api)
        self.ok("verify", "cites", "--confirm", cwd=api)
        self.assertRegex(
            self.text("review", cwd=api), "^Nothing needs a person here.\n1 note checked.*; 3 with no cited code"
        )
        self.assertEqual(self.ok("archive", "five", "fifty")["ids"], ["five", "fifty"])
        self.assertEqual(self.found("masks"), ["theirs"])

    def test_many_alike_notes_give_a_bounded_reply_that_counts_the_rest(self):
        for number in range(300):
            put(self.store / "notes" / "fact" / f"n-{number}.md", f"# Free accounts get {number} masks\n")
        text = self.text("review", "--budget", "4000")
        self.assertLessEqual(len(text.encode()), 4000)
        total = self.ok("review")["totals"]["similar"]
        self.assertIn(f"\n{total - text.count('another number')} omitted", text)
