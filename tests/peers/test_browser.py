"""The `view` page in headless Chromium, driven through its DevTools pipe."""

import itertools
import json
import os
import select
import shutil
import subprocess
import unittest
from pathlib import Path

from support import Sandbox, note, posix_only, put

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe --window-size=1280,900"
).split()
PATIENCE_SECONDS = 120
HOSTILE = [
    "</script><script>window.ran = 1</script>",
    '"><img src=absent.png onerror="window.ran = 1">',
    "<!--<script>",
    "</title></text></svg><iframe src=absent.html>",
    "${window.ran = 1} {notes} &lt;b&gt; \\u003c",
]


class Browser:
    """One tab. Chromium reads commands from descriptor 3 and answers on 4, with NUL after each message."""

    def __init__(self, box):
        flags = [*FLAGS, f"--user-data-dir={box.scratch / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *flags, "about:blank"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=box.env, bufsize=0)
        self.numbers, self.unread, self.events, self.session = itertools.count(1), b"", [], {}

    def open_tab(self):
        target = self.send("Target.createTarget", url="about:blank")
        self.session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.send(f"{domain}.enable")

    def close(self):
        with self.process:
            self.process.stdin.close()  # Chromium ends when its pipe does
            try:
                self.process.wait(PATIENCE_SECONDS)
            finally:
                self.process.kill()

    def receive(self):
        while b"\0" not in self.unread:
            is_ready = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]
            chunk = self.process.stdout.read(1 << 20) if is_ready else b""
            assert chunk, "Chromium did not answer"
            self.unread += chunk
        message, _, self.unread = self.unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def send(self, method, **params):
        number = next(self.numbers)
        message = {"id": number, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self.receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def heard(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def load(self, url):
        for address in ("about:blank", url):  # or a change of fragment would load nothing
            self.events.clear()
            self.send("Page.navigate", url=address)
            while not self.heard("Page.loadEventFired"):
                self.receive()

    def value(self, expression):
        """The value of JavaScript, once the page has drawn what came before."""
        drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
        reply = self.send(
            "Runtime.evaluate", expression=f"{drawn}.then(() => {expression})", awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def each(self, selector, expression="node.textContent"):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => {expression})")

    def click(self, selector):
        (box,) = self.each(selector, "(node.scrollIntoView({block: 'center'}), node.getBoundingClientRect().toJSON())")
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def search(self, text):
        self.each("#search", "(node.focus(), node.select())")
        self.send("Input.insertText", text=text)

    def choose(self, selector, value):
        change = "node.dispatchEvent(new Event('input', {bubbles: true}))"
        self.each(selector, f"(node.value = {json.dumps(value)}, {change})")

    def listed(self):
        return sorted(self.each("nav a", "node.hash.slice(1)"))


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
            self.assertEqual(self.tab.each("main h2, main pre"), [text, text])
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

    def test_all_text_is_legible_in_light_and_dark(self):
        papers = set()
        for scheme in ("dark", "light"):
            self.tab.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
            backgrounds = self.tab.each("body, header", "getComputedStyle(node).backgroundColor")
            inks = self.tab.each("h2, pre, small, b, li a", "getComputedStyle(node).color")
            inks += self.tab.each("svg text", "getComputedStyle(node).fill")
            self.assertGreaterEqual(min(contrast(ink, paper) for ink in inks for paper in backgrounds), 4.5)
            mark = (self.tab.each(".stale", f"getComputedStyle(node).{part}") for part in ("color", "backgroundColor"))
            self.assertGreaterEqual(min(map(contrast, *mark)), 4.5)  # it has a background of its own
            papers.add(backgrounds[0])
        self.assertEqual(len(papers), 2)

    def test_two_thousand_notes_are_listed_searched_and_linked(self):
        edges = [{"rel": "depends-on", "dst": "hub"}]
        self.tab.load(page_of(note("hub"), *(note(f"n{number}", edges=edges) for number in range(1999))) + "#hub")
        self.assertEqual((len(self.tab.listed()), len(self.tab.each("main li a"))), (2000, 1999))
        self.tab.search("n1998")
        self.tab.click("nav a")
        self.assertEqual(self.tab.each("main h2"), ["Title of n1998"])
