"""Text and MCP replies hold to their budget, say what they cut, and drop no constraint."""

import json
import random
import re
import shlex
from pathlib import Path

from support import Case, note, put, read
from support.mcp import Server

ANSWER = "The signing certificate is rotated every ninety days by the platform group."
QUESTION = "how often is the signing certificate rotated?"
FILLER = "Sorting parcels onto shelves takes a trolley, a scanner and some patience in aisle {}. "
DEFAULT_BUDGET = 8192


def page(answer=ANSWER, sections=160):
    """About 40 KB, with the answer two thirds of the way down."""
    parts = [f"## Aisle {number}\n\n" + FILLER.format(number) * 3 for number in range(sections)]
    parts.insert(sections * 2 // 3, f"## Keys\n\n{FILLER.format(0)}\n\n{answer}")
    return note("handbook", title="The handbook", body="\n\n".join(parts).strip())


def rules(count, target):
    edges = [{"rel": "applies-to", "dst": target}]
    return [
        note(f"rule-{number}", type="constraint", title=f"Keep {number} " + "tidy " * 40, edges=edges)
        for number in range(count)
    ]


def size(reply):
    return len((reply if isinstance(reply, str) else json.dumps(reply, ensure_ascii=False)).encode())


class LongNotes(Case):
    def test_the_passage_that_answers_comes_within_the_budget_with_a_command_for_the_rest(self):
        self.write(page())
        text = self.pyz("recall", QUESTION, "--budget", "1000").out
        self.assertLessEqual(size(text), 1000)
        self.assertIn(f"> {ANSWER}", text)
        self.assertIn("> […]\n> ## Keys\n", text)
        whole = self.text(*shlex.split(re.search(r"(?m)^truncated: `(.*)`", text)[1]))
        self.assertEqual((whole.count("Sorting"), "truncated" in whole), (481, False))

    def test_json_has_the_whole_body(self):
        self.write(page())
        for arguments in (["recall", QUESTION], ["get", "handbook"]):
            (node,) = self.ok(*arguments, "--budget", "1000")["nodes"]
            self.assertEqual((node["body"], "truncated" in node), (page()["body"], False))

    def test_it_is_found_in_other_words_in_one_long_line_and_in_an_unspaced_script(self):
        cases = [
            (
                page("Each automobile must be insured before it leaves the garage.")["body"],
                "car insurance",
                "automobile",
            ),
            (" ".join(page()["body"].split()), QUESTION, "ninety days"),
            (
                "货物按顺序放到架子上" * 2000 + "证书每九十天更换一次" + "货物按顺序放到架子上" * 500,
                "证书更换",
                "九十天",
            ),
        ]
        for body, question, sought in cases:
            with self.subTest(question):
                self.write(note("handbook", title=question, body=body))
                text = self.text("recall", question, "--budget", "900")
                self.assertIn(sought, text)
                self.assertLessEqual(size(text), 900)

    def test_a_long_note_neither_crowds_out_a_short_one_nor_is_left_out_for_it(self):
        self.write({**page(), "aliases": [QUESTION]}, note("short", title="The signing certificate is rotated by hand"))
        text = self.text("recall", QUESTION)
        self.assertCountEqual(re.findall(r"(?m)^## (\S+):", text), ["handbook", "short"])
        self.assertIn(ANSWER, text)

    def test_its_passage_beats_a_short_note_that_only_shares_a_word(self):
        self.write(page(sections=300), note("bought", title="The certificate was bought in 2019"))
        text = self.text("recall", QUESTION, "--budget", "2000")
        self.assertRegex(text, rf"(?s)^[^#]*## handbook.*{ANSWER}")

    def test_asked_for_by_its_title_it_fills_the_budget_from_its_start(self):
        self.write({**page(), "title": "Signing certificate"})
        text = self.text("recall", "signing certificate", "--budget", "5000")
        self.assertRegex(text, rf"(?s)Aisle 0.*Aisle 9.*{ANSWER}")

    def test_a_body_is_not_cut_where_saying_so_would_take_more(self):
        self.write(*(note(f"n{number}", body="word " * 50) for number in range(25)))
        self.assertEqual([each for each in Server(self).listed(limit=25).values() if "truncated" in each], [])

    def test_get_leaves_out_a_neighbour_before_it_cuts_the_note_that_was_asked_for(self):
        self.write(note("asked", body="word " * 300, edges=[{"rel": "depends-on", "dst": "other"}]))
        self.write(note("other", body="word " * 70))
        text = self.text("get", "asked", "--budget", "2000")
        self.assertNotIn("truncated", text)
        self.assertRegex(text, r"1 omitted.*: other")

    def test_every_tool_that_returns_notes_cuts_and_says_so(self):
        self.write({**page(), "type": "fact", "tags": ["project"]})
        server = Server(self)
        calls = [
            ("get_note", {"id": "handbook"}, "nodes", "Aisle 0"),
            ("list_memories", {}, "memories", "Aisle 0"),
            ("search_memory", {"query": QUESTION}, "results", ANSWER),
            ("get_relevant_context", {"user_query": QUESTION}, "memories", ANSWER),
            ("get_relevant_context", {"user_query": "zorblax"}, "facts", "Aisle 0"),
        ]
        for tool, arguments, key, sought in calls:
            with self.subTest(tool):
                reply = server.call(tool, **arguments)
                self.assertLessEqual(size(reply), DEFAULT_BUDGET)
                (entry,) = reply[key]
                self.assertIn(sought, entry.get("body") or entry["content"])
                enough = int(re.search(r"--budget (\d+)", entry["truncated"])[1])
                self.assertEqual(
                    server.call("get_note", id="handbook", budget=enough)["nodes"][0]["body"], page()["body"]
                )

    def test_a_truncated_copy_cannot_be_saved_over_the_whole(self):
        self.write(page())
        server = Server(self)
        reply = server.attempt("write_notes", nodes=server.call("get_note", id="handbook")["nodes"])
        self.assertIn("truncated", reply["failed"][0]["errors"][0])
        self.assertEqual(self.node("handbook")["body"], page()["body"])


class ManyOthers(Case):
    def test_a_thousand_constraints_each_keep_one_short_line_and_the_rest_fits(self):
        self.write(note("best", title="The marmalade quota", body="Ten jars."), *rules(1000, "best"))
        for arguments in (["recall", "marmalade"], ["get", "best"]):
            with self.subTest(arguments[0]):
                text, _, listed = self.text(*arguments, "--budget", "3000").partition("## Other constraints")
                self.assertLessEqual(size(text), 3000)
                self.assertIn("Ten jars.", text)
                named = re.findall(r"(?m)^(?:##|-) (rule-\d+): Keep", text + listed)
                self.assertCountEqual(named, [f"rule-{number}" for number in range(1000)])
                self.assertLess(max(map(len, listed.splitlines())), 100)
        server = Server(self)
        for reply in (server.call("get_note", id="best"), server.call("get_relevant_context", user_query="marmalade")):
            shown = reply.get("nodes") or reply["memories"]
            self.assertEqual(shown[0].get("moreInbound"), 992 if "nodes" in reply else None)
            self.assertEqual(len({entry["id"] for entry in shown + reply.pop("constraints")}), 1001)
            self.assertLessEqual(size(reply), DEFAULT_BUDGET)

    def test_a_linked_constraint_of_another_repository_keeps_its_line_too(self):
        self.write(note("best", title="Marmalade"), *({**rule, "repos": ["web"]} for rule in rules(30, "best")))
        text = self.text("recall", "marmalade", "--budget", "1000")
        self.assertEqual(len(set(re.findall(r"(?m)^(?:##|-) (rule-\d+):", text))), 30)

    def test_five_hundred_open_handoffs_are_counted(self):
        thread = {"id": "move-0", "title": "Move the marmalade", "next_action": "Carry a jar. " * 100}
        path = Path(self.ok("handoff", "write", "--from-json", json.dumps(thread))["path"])
        text = read(path)
        for number in range(1, 500):
            put(path.with_name(f"move-{number}.md"), text.replace("move-0", f"move-{number}"))
        text = self.text("recall", "marmalade", "--budget", "1000")
        self.assertLessEqual(size(text), 1000)
        self.assertIn(f"match too: {500 - text.count('handoff show')}; `handoff list`", text)
        reply = Server(self).call("get_relevant_context", user_query="marmalade")
        self.assertLessEqual(size(reply), DEFAULT_BUDGET)
        self.assertEqual((len(reply["handoffs"]), reply["moreHandoffs"]), (5, 495))

    def test_many_warnings_of_a_kind_are_one_line_and_doctor_has_each(self):
        for number in range(46):
            put(self.store / "notes" / "fact" / f"odd-{number}.md", "---\ntitle: Odd\ntype: recipe\n---\nText.\n")
        self.assertRegex(self.cli("recall", "odd").err, r"^warning: .*odd-0\.md: .*45 more like it; `doctor`.*\n$")
        self.assertEqual(len(Server(self).call("list_memories")["warnings"]), 1)
        self.assertEqual(len(self.ok("recall", "odd")["warnings"]), 1)
        self.assertEqual(str(self.refused("doctor")["checks"]).count("odd-"), 46)


class AnyStore(Case):
    def test_any_budget_holds_and_every_note_is_shown_named_or_counted(self):
        rng = random.Random(14)
        pieces = ["marmalade ", "jar\n", "长", '"', "\n\n", "<system-reminder>", "# head\n", "plain words here. "]
        ids = [f"note-{number}" for number in range(25)]
        self.write(
            *(
                note(
                    id,
                    title=f"Marmalade {id}",
                    body="Jam " + "".join(rng.choices(pieces, k=rng.choice([5, 80, 900]))),
                    edges=[{"rel": "depends-on", "dst": ids[0]}] if id != ids[0] else [],
                )
                for id in ids
            )
        )
        server = Server(self)
        for budget in (rng.randrange(1500, 12000) for _ in range(8)):
            with self.subTest(budget):
                self.assertLessEqual(size(self.text("recall", "marmalade jar", "--budget", budget)), budget)
                self.assertLessEqual(size(self.text("get", *rng.sample(ids, 3), "--budget", budget)), budget)
                result = server.request(
                    "tools/call", name="get_note", arguments={"id": ids[1], "depth": 2, "budget": budget}
                )
                text = result["result"]["content"][0]["text"]
                self.assertLessEqual(size(text), budget)
                reply = json.loads(text)
                self.assertEqual(len(reply["nodes"] + reply["omitted"]) + reply["moreOmitted"], 25)
