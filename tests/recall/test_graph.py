"""Browsing: `get`, `tree`, `list` and `summary`."""

import json
import random
import re

from support import Case, note, put, snapshot

# Logs each statement that SQLite runs, and a null for each thousand steps of its virtual machine.
WATCH_SQL = """
import json, sqlite3
connect = sqlite3.connect
def log(statement=None):
    print("sql", json.dumps(statement), file=sys.stderr)
def watched(*arguments, **options):
    database = connect(*arguments, **options)
    database.set_trace_callback(log)
    database.set_progress_handler(log, 1000)
    return database
sqlite3.connect = watched
"""


def linked(id, *targets, **fields):
    return note(id, edges=[{"rel": "depends-on", "dst": target} for target in targets], **fields)


def ids(entries):
    return [entry["id"] for entry in entries]


class Get(Case):
    def depths(self, *arguments):
        nodes = self.ok("get", *arguments)["nodes"]
        self.assertEqual(len(nodes), len(set(ids(nodes))))
        return {node["id"]: node["depth"] for node in nodes}

    def test_depth_counts_links_in_both_directions(self):
        self.write(linked("a", "b"), linked("b", "c"), linked("c", "d", "not-written-yet"), note("d"))
        self.assertEqual(self.depths("b", "--depth", "0"), {"b": 0})
        self.assertEqual(self.depths("b"), {"b": 0, "a": 1, "c": 1})
        self.assertEqual(self.depths("b", "--depth=2"), {"b": 0, "a": 1, "c": 1, "d": 2})

    def test_several_roots_come_first_as_asked_and_once_each(self):
        self.write(linked("a", "b"), note("b"), linked("c", "b"))
        self.assertEqual(list(self.depths("c", "a", "c").items()), [("c", 0), ("a", 0), ("b", 1)])

    def test_a_graph_full_of_cycles_gives_each_note_at_its_shortest_distance(self):
        chance, names = random.Random(1), [f"n{number}" for number in range(40)]
        links = {name: {names[at - 1], chance.choice(names)} - {name} for at, name in enumerate(names)}
        self.write(*(linked(name, *sorted(targets)) for name, targets in links.items()))
        expected, queue = {"n0": 0}, ["n0"]
        for name in queue:
            for other in names:
                if other not in expected and (other in links[name] or name in links[other]):
                    expected[other] = expected[name] + 1
                    queue.append(other)
        self.assertEqual(self.depths("n0", "--depth", "16"), expected)

    def test_a_depth_past_the_limit_is_refused_by_name(self):
        self.assertRegex(self.refused("get", "a", "--depth", "17", code=2)["error"], r"--depth.*16")

    def test_over_budget_the_deepest_go_first_then_the_least_connected_never_a_constraint(self):
        big = {"body": "word " * 200}
        self.write(
            linked("root", "hub", "leaf", **big),
            linked("hub", "deep", "rule", **big),
            note("leaf", **big),
            linked("deep", "x", "y", "z", **big),
            note("rule", type="constraint", **big),
        )
        for budget, omitted in ((6000, []), (4500, ["deep"]), (3500, ["deep", "leaf"]), (0, ["deep", "leaf", "hub"])):
            with self.subTest(budget):
                reply = self.ok("get", "root", "--depth", "2", "--budget", budget)
                self.assertCountEqual(ids(reply["omitted"]), omitted)
                self.assertCountEqual(ids(reply["nodes"]) + omitted, ["root", "hub", "leaf", "deep", "rule"])

    def test_text_counts_the_omitted_notes_that_it_cannot_name_and_json_names_all(self):
        leaves = [f"leaf-{number}" for number in range(205)]
        self.write(note("root"), *(linked(leaf, "root") for leaf in leaves))
        self.assertCountEqual(ids(self.ok("get", "root", "--budget", "0")["omitted"]), leaves)
        last = self.text("get", "root", "--budget", "900").splitlines()[-1]
        self.assertRegex(last, rf"^\d+ omitted.*--budget.*and {int(last.split()[0]) - last.count('leaf-')} more$")

    def test_a_miss_suggests_close_ids(self):
        self.write(note("deploy-order"), note("other"))
        for typed in ("deploy", "deplyo-order", "deploy_order"):
            self.assertEqual(self.refused("get", typed)["suggestions"], ["deploy-order"])
        self.assertEqual(self.refused("get", "zorblax")["suggestions"], [])

    def test_an_archived_note_names_its_successor_and_is_walked_only_on_request(self):
        self.write(note("old"), linked("user", "old"), note("new", supersedes="old"))
        self.assertIn("new", self.refused("get", "old")["error"])
        self.assertIn("replaced by new", self.text("get", "old", "--include-archived"))
        self.assertEqual(self.depths("user"), {"user": 0})
        self.assertEqual(self.depths("user", "--include-archived"), {"user": 0, "old": 1})

    def test_the_supersedes_field_is_no_link(self):
        self.write(note("old"), note("new", supersedes="old"))
        (node,) = self.ok("get", "new", "--include-archived")["nodes"]
        self.assertEqual((node["edges"], node["degree"], self.node("old")["inbound"]), ([], 0, []))

    def test_removing_a_link_shows_at_its_other_end(self):
        self.write(linked("a", "b"), note("b"))
        self.assertEqual(self.node("b")["inbound"], [{"rel": "depends-on", "src": "a"}])
        self.write(linked("a"))
        self.assertEqual([line["degree"] for line in self.ok("tree")["lines"]], [0, 0])


class Traversal(Case):
    def watched(self, *arguments):
        """Each note's depth, the statements that were run, and how many steps they took."""
        result = self.cli("--json", "get", *arguments, "--budget", 10**7, prelude=WATCH_SQL)
        log = [json.loads(entry) for entry in re.findall(r"(?m)^sql (.*)", result.err)]
        depths = {node["id"]: node["depth"] for node in result.json["nodes"]}
        return depths, [" ".join(entry.split()) for entry in log if entry], 1000 * log.count(None)

    def test_it_is_one_recursive_query_with_union_and_a_depth_bound(self):
        self.write(*(linked(id, target) for id, target in zip("abcdefgh", "bcdefgha")))
        depths, statements, _ = self.watched("a", "--depth", "3")
        self.assertEqual(depths, {"a": 0, "b": 1, "h": 1, "c": 2, "g": 2, "d": 3, "f": 3})
        (walk,) = [statement for statement in statements if "WITH RECURSIVE" in statement]
        self.assertRegex(walk, r"\bUNION SELECT .*depth \+ 1 .*WHERE depth < (3|\?)")

    def test_two_thousand_links_with_cycles_are_walked_to_the_limit_in_bounded_work(self):
        ring, tail = [f"ring-{at}" for at in range(2000)], [f"tail-{at}" for at in range(20)]
        links = {"hub": ring, **{id: [ring[at - 1]] for at, id in enumerate(ring)}}
        links.update({id: [nearer] for id, nearer in zip(tail, [ring[0], *tail])})
        for id, targets in links.items():
            edges = "".join(f"  - rel: depends-on\n    dst: {target}\n" for target in targets)
            put(self.store / "notes" / "fact" / f"{id}.md", f"---\nedges:\n{edges}---\nText of {id}.\n")
        self.ok("index")
        depths, _, steps = self.watched("hub", "--depth", "16")
        self.assertEqual(depths, {"hub": 0, **dict.fromkeys(ring, 1), **dict(zip(tail, range(2, 17)))})
        link_ends = 2 * sum(map(len, links.values()))
        self.assertTrue(0 < steps < 50 * 16 * link_ends, steps)  # each link is followed once at each depth


class Tree(Case):
    def test_active_first_then_by_type_then_by_degree(self):
        self.write(
            note("a", type="fact"),
            note("b", type="system"),
            note("c", type="convention"),
            note("d"),
            linked("e", "a"),
            note("f", type="constraint", supersedes="g"),
            note("g", type="constraint"),
        )
        self.assertEqual(ids(self.ok("tree")["lines"]), list("fedcbag"))

    def test_it_shows_one_repository_and_the_global_notes(self):
        self.write(note("a", repos=["api"]), note("b", repos=["web"]), note("c"), note("d", repos=["api", "web"]))
        api = self.repo()
        self.assertEqual(ids(self.ok("tree", cwd=api)["lines"]), ["a", "c", "d"])
        self.assertEqual(ids(self.ok("tree", "--repo", "web", cwd=api)["lines"]), ["b", "c", "d"])

    def test_over_the_limit_archived_notes_go_then_the_least_connected_never_a_constraint(self):
        loose = [note(f"loose-{number}") for number in range(5)]
        self.write(note("rule", type="constraint"), linked("hub", "x", type="fact"), linked("old", "x", "y"), *loose)
        self.ok("archive", "old")
        self.configure(treeLines=4)
        reply, lines = self.ok("tree"), self.text("tree").splitlines()
        self.assertEqual(ids(reply["lines"]), ["rule", "hub"])
        self.assertCountEqual(ids(reply["omitted"]), [*ids(loose), "old"])
        self.assertEqual(len(lines), 4)
        self.assertRegex(lines[-1], r"6 omitted.*tree --all.*loose-0.*old")
        self.assertEqual(len(self.ok("tree", "--all")["lines"]), 8)
        self.configure(treeLines=1)
        self.assertEqual(ids(self.ok("tree")["lines"]), ["rule"])


class ListAndSummary(Case):
    def setUp(self):
        super().setUp()
        self.write(
            note("a", updated="2020-01-01T00:00:00Z", importance=9, tags=["ops", "db"], repos=["api"]),
            note("b", updated="2022-01-01T00:00:00Z", importance=1, tags=["ops"], type="fact"),
            note("c", updated="2021-01-01T00:00:00Z", supersedes="gone"),
            note("gone", tags=["ops"], importance=10),
        )

    def listed(self, *flags):
        reply = self.ok("list", *flags)
        return ids(reply["notes"]), reply["total"]

    def test_list_sorts_filters_and_gives_the_total(self):
        self.assertEqual(self.listed(), (["b", "c", "a"], 3))
        self.assertEqual(self.listed("--sort", "importance", "--limit", "2"), (["a", "c"], 3))
        self.assertEqual(self.listed("--tag", "ops"), (["b", "a"], 2))
        self.assertEqual(self.listed("--tag", "ops", "--type", "decision"), (["a"], 1))
        self.assertRegex(self.text("list", "--limit", "1"), r"1 of 3.*--limit")

    def test_read_counts_outlive_the_index_and_change_no_note(self):
        before = snapshot(self.store / "notes")
        for id in "cca":
            self.ok("get", id)
        (self.store / "index.db").unlink()
        self.assertEqual(self.listed("--sort", "access"), (["c", "a", "b"], 3))
        self.assertEqual(ids(self.ok("summary")["mostRead"]), ["c", "a"])
        self.assertEqual(snapshot(self.store / "notes"), before)

    def test_summary_counts_active_notes(self):
        reply = self.ok("summary")
        self.assertEqual((reply["total"], reply["archived"], reply["repos"]), (3, 1, {"api": 1}))
        self.assertEqual((reply["types"]["decision"], reply["types"]["fact"]), (2, 1))
        self.assertEqual(reply["topTags"], [{"tag": "ops", "count": 2}, {"tag": "db", "count": 1}])
        self.assertEqual(ids(reply["mostImportant"]), ["a", "c", "b"])
        self.assertRegex(self.text("summary"), r"(?s)3 notes.*ops 2")
