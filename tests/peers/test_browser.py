"""The `view` page in headless Chromium, driven through its DevTools pipe."""

import base64
import re
import unittest
from pathlib import Path

from support import Sandbox, note, posix_only, put
from support.browser import CHROMIUM, Browser

HOSTILE = [
    "</script><script>window.ran = 1</script>",
    '"><img src=absent.png onerror="window.ran = 1">',
    "<!--<script>",
    "</title></text></svg><iframe src=absent.html>",
    "${window.ran = 1} {notes} &lt;b&gt; \\u003c",
]


def page_of(*notes):
    """The address of a page of these notes, made in a repository whose one file has since changed."""
    box = Sandbox().open_sandbox()
    api = box.repo(files={"a.py": "one\n"})
    box.write(*notes, cwd=api)
    put(api.path / "a.py", "two\n")
    return Path(box.ok("view", cwd=api)["path"]).as_uri()


def contrast(*colours):
    """The WCAG ratio of two `rgb(r, g, b)` colours."""
    levels = []
    for colour in colours:
        parts = [int(part) / 255 for part in colour[4:-1].split(",")]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        levels.append(0.05 + sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear)))
    return max(levels) / min(levels)


@posix_only
@unittest.skipUnless(CHROMIUM, "needs Chromium on PATH")
class ViewPage(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.tab = Browser(Sandbox().open_sandbox())
        cls.addClassCleanup(cls.tab.close)
        cls.tab.open_tab()
        cls.url = page_of(
            note("queue", body="See a.py:1.", edges=[{"rel": "depends-on", "dst": "broker"}], supersedes="cron"),
            note("broker", type="system", body="Near the Café. 连接池", aliases=["message bus"]),
            note("theme", type="convention", repos=["web"], tags=["styling"]),
            note("rule", type="constraint", scope="global", edges=[{"rel": "applies-to", "dst": "queue"}]),
            note("taste", type="fact", scope="global"),
            note("cron"),
        )

    def setUp(self):
        self.tab.load(self.url + "#queue")

    def tearDown(self):
        self.assertEqual(self.tab.heard("Runtime.exceptionThrown", "Log.entryAdded"), [])
        requests = [event["request"]["url"] for event in self.tab.heard("Network.requestWillBeSent")]
        self.assertEqual([url.rpartition("/")[2] for url in requests], ["view.html"])

    def test_hostile_text_stays_text_everywhere_it_is_shown(self):
        edges = [{"rel": "depends-on", "dst": "constructor"}]
        notes = [
            note(f"n{at}", title=text, body=text, tags=[text], repos=[f"<i>{at}"], edges=edges)
            for at, text in enumerate(HOSTILE)
        ]
        self.tab.load(page_of(note("constructor"), *notes))
        for at, text in enumerate(HOSTILE):
            self.tab.click(f"nav a[href='#n{at}']")
            self.assertEqual(self.tab.each("main h2, main .body"), [text, text])
        self.tab.click("nav a[href='#constructor']")
        self.assertCountEqual(self.tab.each("main li a"), HOSTILE)
        self.assertEqual((self.tab.value("window.ran"), self.tab.each("img, iframe, i")), (None, []))

    def test_filters_combine_and_a_repository_includes_the_global_notes(self):
        self.assertEqual(self.tab.listed(), ["broker", "queue", "rule", "taste", "theme"])
        self.tab.choose("#repo", "api")
        self.assertEqual(self.tab.listed(), ["broker", "queue", "rule", "taste"])
        self.tab.choose("#type", "decision")
        self.assertEqual(self.tab.listed(), ["queue"])
        self.tab.click("#archived")
        self.assertEqual(self.tab.listed(), ["cron", "queue"])

    def test_search_reads_bodies_aliases_and_tags_in_any_case_or_script(self):
        expected = {"CAFE near": ["broker"], "连接": ["broker"], "bus": ["broker"], "styling": ["theme"], "(*": []}
        for words, ids in expected.items():
            self.tab.search(words)
            self.assertEqual(self.tab.listed(), ids)

    def test_a_neighbour_in_the_graph_opens_when_clicked(self):
        self.assertCountEqual(
            self.tab.each("svg a", "node.getAttribute('href')"), ["#queue", "#broker", "#rule", "#cron"]
        )
        self.tab.click("svg a[href='#broker'] circle")
        self.assertEqual(self.tab.each("main h2"), ["Title of broker"])
        self.tab.click("svg a[href='#queue'] text")
        self.assertEqual(self.tab.each("main h2"), ["Title of queue"])

    def test_a_stale_note_is_marked_explained_and_can_be_singled_out(self):
        self.assertEqual(self.tab.each("nav .stale", "node.closest('a').hash"), ["#queue"])
        self.assertRegex(self.tab.each("main p.stale")[0], r"a\.py.*verify before trusting")
        self.tab.click("#stale")
        self.assertEqual(self.tab.listed(), ["queue"])

    def test_a_question_finds_its_note_first(self):
        title = "Orders go through a queue, not a cron job"
        self.tab.load(
            page_of(note("jobs", title="Why cron was chosen"), note("right", title=title), note("queue-size"))
        )
        for words in ("why was the queue chosen over cron for orders", "queue, cron", "orders queues", "ord"):
            self.tab.search(words)
            self.assertEqual((self.tab.each("nav a", "node.hash")[0], self.tab.each("main h2")), ("#right", [title]))
            self.assertTrue(self.tab.value("document.title").startswith(title))

    def test_reloading_and_going_back_bring_the_same_note_search_and_filters(self):
        self.tab.search("queue or broker")
        self.tab.choose("#repo", "api")
        self.tab.click("#archived")
        self.tab.click("nav a[href='#queue']")
        at_hit = self.tab.state()
        self.tab.click("svg a[href='#rule'] circle")
        at_neighbour = self.tab.state()
        self.assertEqual((at_hit[:2], at_neighbour[:2]), ((["Title of queue"], ["#queue"]), (["Title of rule"], [])))
        self.tab.reload()
        self.assertEqual(self.tab.state(), at_neighbour)
        self.tab.search("theme")
        self.tab.go_back()
        self.assertEqual(self.tab.state(), at_hit)

    def test_an_address_that_names_no_note_says_so(self):
        self.tab.load(self.url + "#no-such-note")
        self.assertEqual(self.tab.state()[:2], ([], []))
        self.assertIn("There is no note “no-such-note”", self.tab.each("main")[0])

    def test_in_a_narrow_window_a_note_that_the_graph_leads_to_is_on_screen(self):
        self.addCleanup(self.tab.send, "Emulation.clearDeviceMetricsOverride")
        for width in (720, 375):
            self.tab.resize(width, 667)
            self.tab.load(self.url + "#queue")
            self.tab.click("svg a[href='#broker'] circle")
            self.assertEqual(self.tab.each("main h2"), ["Title of broker"])
            for box in self.tab.each("main h2, main .body, svg text", "node.getBoundingClientRect().toJSON()"):
                self.assertTrue(
                    0 <= box["left"] < box["right"] <= width and 0 <= box["top"] < box["bottom"] <= 667, box
                )
                self.assertGreater(box["height"], 11)

    def test_markdown_is_rendered_and_the_rest_is_shown_as_written(self):
        written = "2**10 and 2**20, src/**/*.py and tests/**, __init__, f(**a, **b), [x](javascript:alert(1))"
        body = f"{written}\n\n## Steps\n\n3. Run **this** `a|b`:\n   ```sh\n   # make\n   ```\n4. [Read](https://example.com/a)"
        self.tab.load(page_of(note("a", body=f"{body}\n\n| Key | Value |\n|---|--:|\n| `a|b` | |\n| c | d \\| e |")))
        shown = {part: self.tab.each(f".body {part}") for part in ("> p", "h3", "b", "li pre", "th", "td")}
        expected = [[written], ["Steps"], ["this"], ["# make"], ["Key", "Value"], ["a|b", "", "c", "d | e"]]
        self.assertEqual(list(shown.values()), expected)
        self.assertEqual(self.tab.each(".body li", "node.value"), [3, 4])
        self.assertEqual(self.tab.each(".body a", "node.href"), ["https://example.com/a"])

    def test_an_archived_note_is_hinted_at_and_leads_to_its_successor(self):
        self.tab.search("cron")
        self.assertEqual((self.tab.listed(), self.tab.each("#hints")), ([], ["1 archived note matches. Show"]))
        self.tab.click("#hints button")
        self.assertRegex(self.tab.each(".banner")[0], "^Superseded by Title of queue")
        self.tab.click(".banner a")
        self.assertEqual(self.tab.each("main h2"), ["Title of queue"])

    def test_notes_of_another_repository_do_not_pass_for_fresh(self):
        self.assertIn("Not checked here", self.tab.each("nav a[href='#theme']")[0])
        self.tab.choose("#repo", "web")
        self.tab.click("#stale")
        self.assertRegex(self.tab.each("#hints")[0], "^Not checked here: 1 note ")

    def test_the_keys_alone_lead_to_a_note_and_back(self):
        self.tab.load(self.url)
        titles = self.tab.each("nav a", "node.firstChild.textContent")
        self.tab.press("ArrowDown", "ArrowDown", "ArrowUp", "Enter")
        self.assertEqual((self.tab.each("main h2"), self.tab.value("document.activeElement.id")), (titles[1:2], "note"))
        self.tab.press("Escape", "ArrowDown", "Tab")
        self.assertEqual((self.tab.each("main h2"), self.tab.value("document.activeElement.id")), (titles[2:3], "note"))
        self.tab.press("/")
        self.assertEqual(self.tab.value("[document.activeElement.id, document.activeElement.value]"), ["search", ""])

    def test_team_notes_diffs_age_and_the_review_list(self):
        box = Sandbox().open_sandbox()
        box.cwd = api = box.repo(files={"a.py": "limit = 1\n"})
        twins = [note(name, title="Same", body="Same") for name in ("twin", "double")]
        box.write(note("cited", body="See a.py:1.", team=True), note("aged"), *twins)
        api.advance(20)
        put(api.path / "a.py", "limit = 2\n")
        self.tab.load(Path(box.ok("view")["path"]).as_uri() + "#aged")
        self.assertEqual((self.tab.each("main .stale"), self.tab.each("main .mark")), ([], ["not confirmed lately"]))
        self.tab.choose("#root", "team")
        self.assertEqual((self.tab.listed(), self.tab.each("main span.stale")), (["cited"], ["code changed"]))
        self.assertEqual(self.tab.each(".removed, .added"), ["-limit = 1\n", "+limit = 2\n"])
        self.tab.click("#review")
        self.assertEqual(self.tab.each("main h3"), ["The code has changed: 1", "These may say the same: 1"])
        self.assertCountEqual(self.tab.each(".finding a", "node.hash"), ["#cited", "#twin", "#double"])

    def show(self, box, address=""):
        self.tab.load(Path(box.ok("view")["path"]).as_uri() + address)

    def in_repository(self):
        box = Sandbox().open_sandbox()
        box.cwd = box.repo(files={"a.py": "limit = 1\n"})
        return box

    def test_each_thing_to_review_says_what_is_wrong_and_what_to_do_there_and_on_its_note(self):
        box = self.in_repository()
        box.write(
            note("three", title="A job is retried 3 times", team=True),
            note("five", title="A job is retried 5 times"),
            note("cited", body="See a.py:1."),
            note("loose", edges=[{"rel": "depends-on", "dst": "gone"}]),
        )
        put(box.store / "notes" / "torn.md", "<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n")
        put(box.cwd.path / "a.py", "limit = 2\n")
        self.show(box, "#!review")
        headings = ["The code has changed", "These contradict each other", "Links to no note", "Files to fix by hand"]
        self.assertEqual(self.tab.each("main h3, #review"), ["To review: 4", *(f"{text}: 1" for text in headings)])
        prompts = self.tab.each(".finding .prompt code")
        for prompt, pattern in zip(
            prompts, ["^/curate.*“cited”", "^/curate.*five.*contradict", "“loose” to “gone”", "doctor"]
        ):
            self.assertRegex(prompt, pattern)
        self.assertRegex(self.tab.each(".finding")[1], "3 times team.*different number.*supersede.*Commit")
        for prompt, id in zip(prompts, ("cited", "five", "loose")):
            self.tab.click(f"nav a[href='#{id}']")
            self.assertEqual(self.tab.each(".finding .prompt code"), [prompt])
        self.assertEqual(self.tab.each("nav a[href='#five'] .mark"), ["to review"])
        self.tab.click(".prompt button")
        self.assertEqual(
            [*self.tab.each(".prompt button"), self.tab.value("String(getSelection())")], ["Copied", prompts[2]]
        )

    def test_a_contradiction_says_how_the_two_notes_differ(self):
        for first, second, problem in (
            ("Deploys run on Fridays", "Deploys never run on Fridays", "They claim opposite things"),
            ("Sessions are stored in Redis", "Sessions are stored in Postgres", "They give a different name"),
        ):
            self.tab.load(page_of(note("first", title=first), note("second", title=second)) + "#!review")
            self.assertIn(problem, self.tab.each(".finding")[0])

    def test_pairs_that_do_not_fit_on_the_page_are_counted(self):
        box = self.in_repository()
        for number in range(600):
            put(box.store / "notes" / f"twin-{number}.md", "---\nscope: global\n---\n# Same\n\nSame.\n")
        total = box.ok("review")["totals"]["similar"]
        self.show(box, "#!review")
        self.assertEqual(self.tab.each("main h3, #review"), [f"To review: {total}", "These may say the same: 2000"])
        self.assertRegex(self.tab.each("main article > small")[0], f"^{total - 2000} more pairs")

    def test_a_finding_goes_to_the_right_one_of_two_notes_with_one_id(self):
        box = self.in_repository()
        box.write(note("queue", body="Mine.", edges=[{"rel": "depends-on", "dst": "gone"}]))
        team = box.cwd.path / ".agent-memory" / "notes"
        put(team / "queue.md", "# The broker\n\nOurs.\n")
        put(team / "cron.md", "# Nightly jobs\n")
        put(team / "timer.md", "---\nsupersedes: cron\n---\n# Systemd units\n")
        self.show(box, "#!review")
        headings = ["Two notes have one id: 1", "Superseded, but still in use: 1", "Links to no note: 1"]
        self.assertEqual(self.tab.each("main h3"), headings)
        self.assertEqual(self.tab.each(".finding blockquote small")[:2], ["queue (team)", "queue"])
        self.assertRegex(self.tab.each(".finding")[1], "Archive “cron”")
        self.assertEqual(self.tab.each(".finding a")[-1], "Title of queue")

    def test_the_page_claims_nothing_that_is_not_so(self):
        box = self.in_repository()
        box.write(note("old", commands=["make*"]), note("cited", body="See a.py:1.", commands=["make*"]))
        box.ok("archive", "old")
        box.write(note("amended"))
        box.cwd.git("commit", "--amend", "-m", "Another message")
        box.cwd.git("reflog", "expire", "--expire=now", "--all")
        box.cwd.git("gc", "--quiet", "--prune=now")
        put(box.cwd.path / "a.py", "limit = 2\n")
        box.ok("subscribe", put(box.scratch / "handbook" / "torn.md", "<<<<<<< a\n=======\n>>>>>>> b\n").parent)
        for id in ("old", "cited"):
            self.show(box, f"#{id}")
            self.assertRegex(self.tab.each(".trigger")[0], "^If it were")
        self.show(box, "#!review")
        self.assertIn("Git history was rewritten: 1", self.tab.each("main h3"))
        self.assertIn("whoever keeps", self.tab.each(".finding")[-1])

    def test_a_long_note_is_printed_whole(self):
        self.tab.load(page_of(note("long", body="A paragraph.\n\n" * 300)))
        pdf = base64.b64decode(self.tab.send("Page.printToPDF")["data"])
        self.assertGreater(len(re.findall(rb"/Type /Page\b", pdf)), 5)

    def test_only_out_of_date_lists_changed_code_first_and_just_what_is_to_review(self):
        box = self.in_repository()
        box.write(note("ancient", type="constraint"))
        box.cwd.advance(100)
        box.write(note("aged"), note("cited", body="See a.py:1."), note("idle", body="Unused, at a.py:1."))
        box.cwd.advance(17)
        notes = box.store / "notes"
        (notes / "archive" / "decision").mkdir(parents=True)
        (notes / "decision" / "idle.md").rename(notes / "archive" / "decision" / "idle.md")
        put(box.cwd.path / "a.py", "limit = 2\n")
        self.show(box)
        self.tab.click("#stale")
        self.assertEqual(self.tab.each("nav a", "node.hash"), ["#cited", "#idle", "#ancient"])
        self.tab.click("#review")
        self.assertEqual((self.tab.each("#count"), box.ok("view")["stale"]), (["3 of 4 notes"], 3))
        self.assertLessEqual({"The code has changed: 2", "Not confirmed for a long time: 1"}, set(self.tab.each("h3")))

    def test_in_a_narrow_window_back_leads_to_the_list_where_it_was(self):
        self.addCleanup(self.tab.send, "Emulation.clearDeviceMetricsOverride")
        self.tab.resize(375, 667)
        self.tab.load(page_of(*(note(f"n{number:02}") for number in range(50))))
        seen = "document.elementFromPoint(100, 333).closest('nav a, main').getAttribute('href')"
        for go_back in (self.tab.go_back, lambda: self.tab.click("#back")):
            self.tab.click("nav a[href='#n30']")
            self.assertEqual((self.tab.each("main h2"), self.tab.value(seen)), (["Title of n30"], None))
            go_back()
            self.assertEqual(self.tab.value(seen), "#n30")

    def test_a_sync_conflict_shows_the_difference_however_late_in_the_note(self):
        laptop, desktop = Sandbox().open_sandbox(), Sandbox().open_sandbox()
        start, remote = "Much was agreed before. " * 100, laptop.scratch / "remote"
        laptop.write(note("limit", body=f"{start}The limit is ten."))
        for box in (laptop, desktop):
            box.ok("sync", remote)
        for box, number in ((laptop, "twenty"), (desktop, "thirty")):
            box.write({"id": "limit", "body": f"{start}The limit is {number} a day."})
        for box in (laptop, desktop):
            box.ok("sync")
        for address in ("#limit", "#!review"):
            self.show(desktop, address)
            self.assertCountEqual(self.tab.each(".difference mark"), ["twenty ", "thirty "])
        self.assertRegex(desktop.text("review"), "(?s)limit is (twenty|thirty).*limit is (twenty|thirty)")

    def test_the_subject_of_a_question_outweighs_its_filler_words(self):
        queues = [note(f"q{at}", body="Work waits in a queue.") for at in range(3)]
        others = [note("friday", title="Releases never go out on Friday"), note("way", title="The way to pick things")]
        self.tab.load(page_of(note("right", title="Orders use a queue"), *queues, *others))
        for words, id in {
            "why did we go with a queue": "#right",
            "which way do queues work": "#q0",
            "go": "#friday",
        }.items():
            self.tab.search(words)
            self.assertIn(self.tab.each("nav a", "node.hash")[0], (id, "#right") if "queue" in words else [id])

    def test_after_a_reload_the_keys_scroll_a_long_note(self):
        url = page_of(note("long", body="A line.\n\n" * 300), note("other"))
        for address, key in (("#long", "PageDown"), ("#long", "ArrowDown"), ("", "PageDown")):
            self.tab.load(url + address)
            self.tab.reload()
            self.tab.press(key)
            self.tab.value("new Promise(done => setTimeout(done, 500))")  # the browser scrolls smoothly
            self.assertEqual(self.tab.each("main h2"), ["Title of long"])
            self.assertGreater(self.tab.each("main", "node.scrollTop")[0], 0)

    def test_rules_italics_and_task_boxes_are_rendered_but_not_globs_or_names(self):
        written = "*.py and *.js, a*b*c, snake_case_name, _private, *args, **kwargs, 2 * 3 * 4"
        body = f"{written}\n\n---\n\nIt is *very* and _truly_ so.\n\n- [x] Done\n- [ ] Open\n* * *"
        self.tab.load(page_of(note("a", body=body)))
        self.assertEqual(self.tab.each(".body > p")[0], written)
        self.assertEqual((self.tab.each(".body em"), len(self.tab.each(".body hr"))), (["very", "truly"], 2))
        self.assertEqual(
            self.tab.each(".body input", "[node.checked, node.parentNode.textContent]"),
            [[True, " Done"], [False, " Open"]],
        )

    def test_a_filter_that_hides_the_matches_says_so(self):
        self.tab.choose("#type", "fact")
        self.tab.search("broker")
        self.assertEqual(self.tab.each("#hints"), ["The filters hide 1 matching note. Clear them"])
        self.assertNotIn("No note matches", self.tab.each("main")[0])
        self.tab.click("#hints button")
        self.assertEqual(self.tab.listed(), ["broker"])

    def test_the_organisations_notes_commands_and_usage_are_shown(self):
        box = self.in_repository()
        rule = put(
            box.scratch / "handbook" / "rule.md", "---\ncommands: [npm install*]\nrepos: [web]\n---\n# Use pnpm\n"
        )
        box.write(note("mine"))
        box.ok("subscribe", rule.parent)
        box.ok("recall", "pnpm")
        self.show(box)
        self.tab.choose("#root", "org")
        self.assertEqual((self.tab.listed(), self.tab.each("main .mark")), (["rule"], ["organisation"]))
        self.assertEqual(self.tab.each(".trigger code"), ["npm install*"])
        self.assertRegex(self.tab.each("#usage")[0], "^Last 30 days: 1 question asked")

    def test_all_text_is_legible_in_light_and_dark(self):
        papers = set()
        for scheme in ("dark", "light"):
            self.tab.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
            backgrounds = self.tab.each("body, header", "getComputedStyle(node).backgroundColor")
            inks = self.tab.each("h2, .body, pre span, small, b, li a, #review", "getComputedStyle(node).color")
            inks += self.tab.each("svg text", "getComputedStyle(node).fill")
            self.assertGreaterEqual(min(contrast(ink, paper) for ink in inks for paper in backgrounds), 4.5)
            mark = (self.tab.each(".stale", f"getComputedStyle(node).{part}") for part in ("color", "backgroundColor"))
            self.assertGreaterEqual(min(map(contrast, *mark)), 4.5)  # it has a background of its own
            papers.add(backgrounds[0])
        self.assertEqual(len(papers), 2)

    def test_two_thousand_notes_are_listed_searched_and_linked(self):
        edges = [{"rel": "depends-on", "dst": "hub"}]
        self.tab.load(page_of(note("hub"), *(note(f"n{number}", edges=edges) for number in range(1999))) + "#hub")
        self.assertEqual(len(self.tab.each("main li a")), 1999)
        for _ in range(10):
            self.tab.each("#results", "node.scrollTop = node.scrollHeight")
            self.tab.value("0")
        self.assertEqual(len(self.tab.listed()), 2000)
        self.tab.search("n1998")
        self.tab.click("nav a")
        self.assertEqual(self.tab.each("main h2"), ["Title of n1998"])
