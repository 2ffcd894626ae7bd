"""A note is checked against the code it cites; without citations, by how far the history has moved."""

import os
import shutil

from support import COMPAT, Case, Repo, note, posix_only, put, read

LINES = [f"value_{number} = compute({number})\n" for number in range(1, 81)]
SOURCE = "".join(LINES)
EDITED = SOURCE.replace("compute(40)", "other(40)")


class InRepository(Case):
    def setUp(self):
        super().setUp()
        self.api = self.repo(files={"src/a.py": SOURCE})
        self.file = self.api.path / "src" / "a.py"

    def cite(self, place="src/a.py:40", id="cited", **fields):
        self.write(note(id, body=f"See {place} for the rule.", **fields), cwd=self.api)

    def state(self, id="cited", cwd=None):
        """The verdict, and each anchor's line and status."""
        node = self.node(id, cwd=cwd or self.api)
        return node["stale"] and node["stale"]["status"], [(each["line"], each["status"]) for each in node["anchors"]]

    def listed(self, *arguments):
        return [entry["id"] for entry in self.ok(*arguments, cwd=self.api)["stale"]]


class Anchors(InRepository):
    def test_each_way_of_citing_gives_an_anchor(self):
        self.api.commit(dict.fromkeys(["Makefile", "my docs/a b.md", "文档/说明.md", "app/[id]/(shop)/p.tsx"], SOURCE))
        places = {
            "src/a.py": ("src/a.py", None),
            "(src/a.py:40),": ("src/a.py", 40),
            "`src\\a.py:40-55`": ("src/a.py", 40),
            "[here](./src/a.py#L7)": ("src/a.py", 7),
            "src/a.py:12:5": ("src/a.py", 12),
            "src/a.py:14–16": ("src/a.py", 14),
            "见src/a.py:9。": ("src/a.py", 9),
            "Makefile:3": ("Makefile", 3),
            "`my docs/a b.md:2`": ("my docs/a b.md", 2),
            "文档/说明.md:4": ("文档/说明.md", 4),
            "`app/[id]/(shop)/p.tsx:6`": ("app/[id]/(shop)/p.tsx", 6),
            f"`{self.file}:8`": ("src/a.py", 8),
        }
        notes = [note(f"n{at}", body=f"See {place} for it.") for at, place in enumerate(places)]
        self.write(*notes, cwd=self.api)
        nodes = self.ok("get", *(each["id"] for each in notes), cwd=self.api)["nodes"]
        self.assertEqual(
            {place: node["anchors"] for place, node in zip(places, nodes)},
            {place: [{"path": path, "line": line, "status": "unchanged"}] for place, (path, line) in places.items()},
        )

    def test_the_cited_code_is_never_stored(self):
        self.cite()
        self.assertEqual(self.state(), (None, [(40, "unchanged")]))
        self.assertEqual(self.traces_of("compute("), [])

    def test_unchanged_code_is_trusted_however_many_commits_pass(self):
        self.cite()
        self.api.commit({"src/a.py": SOURCE.replace("compute(70)", "other(70)")})
        self.api.advance(150)
        self.assertEqual(self.state(), (None, [(40, "unchanged")]))
        self.assertIn("0 days old, cited code unchanged", self.text("get", "cited", cwd=self.api))

    def test_lines_inserted_above_give_the_new_line_and_no_warning(self):
        self.cite()
        for source in ("a\nb\nc\n" + SOURCE, "".join([*LINES[:39], "a\nb\nc\n", *LINES[39:]])):
            put(self.file, source)
            self.assertEqual(self.state(), (None, [(43, "moved")]))
        text = self.text("recall", "rule", cwd=self.api)
        self.assertIn("src/a.py:43", text)
        self.assertNotIn("verify", text)

    def test_a_changed_line_warns_committed_or_not_until_it_is_changed_back(self):
        self.cite()
        put(self.file, EDITED)
        self.assertEqual(self.state(), ("changed", [(40, "changed")]))
        self.api.commit()
        self.assertRegex(self.text("recall", "rule", cwd=self.api), r"src/a\.py.*verify before trusting")
        put(self.file, SOURCE)
        self.assertEqual(self.state(), (None, [(40, "unchanged")]))

    def test_a_deleted_file_warns_committed_or_not(self):
        self.cite()
        self.file.unlink()
        self.assertEqual(self.state(), ("changed", [(40, "deleted")]))
        self.api.commit()
        self.assertRegex(self.text("get", "cited", cwd=self.api), r"src/a\.py.*deleted.*verify before trusting")

    def test_a_range_or_a_whole_file_warns_for_a_change_anywhere_inside(self):
        for id, place in (("inside", "src/a.py:30-45"), ("outside", "src/a.py:10-20"), ("whole", "src/a.py")):
            self.cite(place, id)
        put(self.file, EDITED)
        self.assertCountEqual(self.listed("verify"), ["inside", "whole"])

    def test_a_changed_line_is_not_mistaken_for_its_twin_elsewhere(self):
        twins = "".join([*LINES[:9], LINES[39], *LINES[10:]])
        put(self.file, twins)
        self.cite()
        put(self.file, "other(40)".join(twins.rsplit("compute(40)", 1)))
        self.assertEqual(self.state(), ("changed", [(40, "changed")]))

    def test_a_change_in_one_of_two_copies_of_a_file_is_not_a_move_to_the_other(self):
        put(self.file, SOURCE + SOURCE)
        self.cite()
        put(self.file, "new\n" + SOURCE + SOURCE)
        self.assertEqual(self.state(), (None, [(41, "moved")]))
        put(self.file, EDITED + SOURCE)
        self.assertEqual(self.state(), ("changed", [(40, "changed")]))

    def test_a_changed_line_is_not_mistaken_for_a_twin_with_some_of_the_same_neighbours(self):
        for shared, lines in {"above": LINES[34:40], "below": LINES[39:45], "around": LINES[37:42]}.items():
            with self.subTest(shared):
                twin = "".join(["start\n", *lines, "end\n"])
                put(self.file, SOURCE + twin)
                self.cite(id=shared)
                put(self.file, EDITED + twin)
                self.assertEqual(self.state(shared), ("changed", [(40, "changed")]))

    def test_one_changed_citation_among_sound_ones_warns(self):
        self.cite("src/a.py:10 and src/a.py:40")
        put(self.file, EDITED)
        self.assertEqual(self.state(), ("changed", [(10, "unchanged"), (40, "changed")]))

    def test_a_crlf_checkout_is_no_change(self):
        self.cite("src/a.py:40")
        self.cite("src/a.py", "whole")
        put(self.file, SOURCE.replace("\n", "\r\n"))
        self.assertEqual(self.state(), (None, [(40, "unchanged")]))
        self.assertEqual(self.state("whole"), (None, [(None, "unchanged")]))

    def test_a_rebase_and_a_squash_merge_raise_no_warning(self):
        self.api.git("checkout", "-qb", "feature")
        self.api.commit({"src/a.py": EDITED})
        self.cite()
        self.api.git("checkout", "-q", "main")
        self.api.commit({"other.txt": "x"})
        self.api.git("rebase", "-q", "main", "feature")
        self.assertEqual(self.state(), (None, [(40, "unchanged")]))
        self.api.git("checkout", "-q", "main")
        self.api.git("merge", "-q", "--squash", "feature")
        self.api.commit()
        self.api.git("branch", "-D", "feature")
        self.assertEqual(self.state(), (None, [(40, "unchanged")]))

    def test_a_notes_second_repository_or_any_other_place_raises_no_warning(self):
        self.cite(repos=["api", "web"])
        self.cite("nothing", "plain", repos=["api", "web"])
        web = self.repo("web", {"src/a.py": "different\n"})
        web.advance(20)
        for place in (web, self.repo("docs"), self.cwd):
            self.assertEqual(self.state(cwd=place), (None, [(40, "unknown")]))
            self.assertEqual(self.state("plain", cwd=place), (None, []))
        self.assertRegex(self.text("get", "cited"), r"api, web.*\d{4}-\d\d-\d\d")

    def assert_never_opened(self, *places):
        spy = "sys.addaudithook(lambda e, a: e == 'open' and 'x.toml' in str(a[0]) and __import__('os')._exit(9))"
        self.write(note("cited", body="See " + " and ".join(places)), cwd=self.api, prelude=spy)
        node = self.node("cited", cwd=self.api, prelude=spy)
        self.assertEqual((node["stale"], node["anchors"]), (None, []))

    def test_a_path_outside_the_repository_is_not_opened(self):
        outside = put(self.home / ".config" / "x.toml", "a = 1\n")
        put(self.api.path / ".git" / "x.toml", "a = 1\n")
        self.assert_never_opened("~/.config/x.toml", "../home/.config/x.toml:1", f"`{outside}`", ".git/x.toml")

    @posix_only
    def test_a_link_that_leaves_the_repository_or_a_pipe_is_not_opened(self):
        (self.api.path / "linked").symlink_to(put(self.home / "x.toml", "a = 1\n").parent)
        os.mkfifo(self.api.path / "x.toml")
        self.assert_never_opened("linked/x.toml:1", "x.toml")

    def test_an_anchor_edited_to_point_outside_is_unknown(self):
        self.cite()
        put(self.scratch / "x.toml", EDITED)
        path = self.store / "notes" / "decision" / "cited.md"
        put(path, read(path).replace("src/a.py", "../x.toml"))
        self.assertEqual(self.state(), (None, [(40, "unknown")]))

    def test_an_update_that_leaves_the_text_alone_keeps_the_warning(self):
        self.cite()
        put(self.file, EDITED)
        self.write({"id": "cited", "tags": ["ops"]}, cwd=self.api)
        self.assertEqual(self.state()[0], "changed")
        self.write({"id": "cited", "repos": ["api", "web"]}, cwd=self.api)
        self.assertEqual(self.state()[0], "changed")

    def test_a_citation_removed_by_hand_no_longer_warns(self):
        self.cite()
        put(self.file, EDITED)
        path = self.store / "notes" / "decision" / "cited.md"
        put(path, read(path).replace("See src/a.py:40", "Ask the team"))
        self.assertIsNone(self.state()[0])

    def test_rewriting_the_text_anchors_it_afresh(self):
        self.cite()
        put(self.file, EDITED)
        self.cite("src/a.py:40 and src/a.py:50")
        self.assertEqual(self.state(), (None, [(40, "unchanged"), (50, "unchanged")]))


class CommitCounts(InRepository):
    def setUp(self):
        super().setUp()
        self.api.commit()
        self.cite("nothing")

    def test_a_note_is_stale_from_the_tenth_commit(self):
        self.api.advance(9)
        self.assertEqual(self.state(), (None, []))
        self.api.advance(1)
        expected = {"status": "stale", "commits": 10, "note": "captured 10 commits ago — verify before trusting"}
        self.assertEqual(self.node("cited", cwd=self.api)["stale"], expected)
        self.configure(staleAnnotateCommits=11)
        self.assertEqual(self.state(), (None, []))

    def test_the_count_is_gits_own_across_merges_and_long_histories(self):
        captured = self.api.git("rev-parse", "HEAD")
        self.api.git("checkout", "-qb", "side", "HEAD~1")
        self.api.advance(12)
        self.api.git("checkout", "-q", "main")
        self.api.git("merge", "-q", "--no-edit", "side")
        for more in (1, 1100):
            self.api.advance(more)
            expected = int(self.api.git("rev-list", "--count", f"{captured}..HEAD"))
            self.assertEqual(self.node("cited", cwd=self.api)["stale"]["commits"], expected)

    def test_a_commit_that_left_the_history_says_so(self):
        self.api.git("commit", "-q", "--amend", "--allow-empty", "-m", "reworded")
        self.assertEqual(self.state(), ("rewritten", []))
        self.assertRegex(self.text("verify", cwd=self.api), r"cited.*history rewritten.*verify")

    def test_a_shallow_clone_raises_no_warning(self):
        self.cite(id="anchored")
        self.api.advance(3)
        self.api.git("clone", "-q", "--depth", "1", self.api.path.as_uri(), self.scratch / "shallow")
        shallow = self.scratch / "shallow"
        self.assertEqual(self.state(cwd=shallow), (None, []))
        self.assertEqual(self.state("anchored", cwd=shallow), (None, [(40, "unchanged")]))

    def test_a_clone_that_is_merely_behind_is_not_called_rewritten(self):
        behind = Repo(self.scratch / "behind", self.env)
        self.api.git("clone", "-q", ".", behind.path)
        self.api.commit()
        self.cite("nothing", "newer")
        behind.git("fetch", "-q")
        self.assertEqual(self.state("newer", cwd=behind), (None, []))

    def test_verify_and_doctor_list_a_note_from_the_hundredth_commit(self):
        self.api.advance(99)
        self.assertEqual(self.listed("verify"), [])
        self.api.advance(1)
        self.assertEqual((self.listed("verify"), self.listed("doctor")), (["cited"], ["cited"]))

    def test_tree_and_doctor_say_when_nothing_was_captured_for_fifty_commits(self):
        self.api.advance(49)
        self.assertNotIn("nothing captured", self.text("tree", cwd=self.api))
        self.api.advance(1)
        for command in ("tree", "doctor"):
            self.assertIn("50 commits with nothing captured", self.text(command, cwd=self.api))
        self.cite("nothing new", "fresh")
        self.assertNotIn("nothing captured", self.text("tree", cwd=self.api))

    def test_a_repository_without_notes_has_a_gap_of_its_whole_history(self):
        web = self.repo("web")
        web.advance(59)
        self.assertIn("60 commits with nothing captured", self.text("tree", cwd=web))


class Confirm(InRepository):
    def test_only_the_named_note_is_stamped_and_it_can_go_stale_again(self):
        self.cite()
        self.cite(id="other")
        head = self.api.commit({"src/a.py": EDITED})
        self.ok("verify", "cited", "--confirm", cwd=self.api)
        self.assertEqual(self.listed("verify"), ["other"])
        self.assertEqual(self.node("cited")["captured_sha"], head)
        put(self.file, SOURCE)
        self.assertEqual(self.listed("verify"), ["cited"])

    def test_confirming_moved_code_keeps_watching_that_code(self):
        self.cite()
        put(self.file, "new\n" * 20 + SOURCE)
        self.ok("verify", "cited", "--confirm", cwd=self.api)
        put(self.file, "new\n" * 20 + EDITED)
        self.assertEqual(self.state()[0], "changed")

    def test_it_needs_known_ids_of_this_repository_or_changes_nothing(self):
        self.cite()
        self.write(note("theirs", repos=["web"]))
        put(self.file, EDITED)
        self.refused("verify", "--confirm", code=2, cwd=self.api)
        self.refused("verify", "cited", "absent", "--confirm", cwd=self.api)
        self.assertIn("web", self.refused("verify", "cited", "theirs", "--confirm", cwd=self.api)["error"])
        self.assertEqual(self.listed("verify"), ["cited"])

    def test_it_gives_anchors_to_a_note_that_the_original_wrote(self):
        shutil.copytree(COMPAT / "node-store", self.store)
        path = next(path for path in sorted(self.store.glob("notes/decision/*.md")) if "scope: repo" in read(path))
        put(path, read(path) + "\nSee src/a.py:40.\n")
        before = self.node(path.stem)
        repo = self.repo(before["repos"][0], {"src/a.py": SOURCE})
        self.assertEqual(self.state(path.stem, repo)[1], [])
        self.ok("verify", path.stem, "--confirm", cwd=repo)
        put(repo.path / "src" / "a.py", EDITED)
        self.assertEqual(self.state(path.stem, repo), ("changed", [(40, "changed")]))
        after = self.node(path.stem)
        for name in ("content_hash", "edges", "repos", "created", "source"):
            self.assertEqual(after[name], before[name])


class Retitling(Case):
    def test_a_new_title_does_not_clear_a_warning(self):
        repo = self.repo(files={"a.py": "x = 1\n"})
        self.write(note("a", body="See a.py:1"), cwd=repo)
        put(repo.path / "a.py", "x = 2\n")
        self.write({"id": "a", "title": "Another title"}, cwd=repo)
        self.assertEqual(self.node("a", cwd=repo)["stale"]["status"], "changed")
