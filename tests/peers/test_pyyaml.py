"""PyYAML reads the frontmatter that we write to the same values, and we read what it writes."""

import random
import re

import yaml
from generators import any_note, call, line
from support import Case, note, put, read


def frontmatter(path):
    return yaml.safe_load(re.match(r"(?s)---\n(.*?\n)---\n", read(path))[1])


class PyYaml(Case):
    def sample(self, seed):
        rng = random.Random(seed)
        self.configure(compactThreshold=1000)
        return [any_note(rng, id) for id in ["yes", "0o17", "1e10", "2026-01-31", *map(str, range(400))]]

    def test_reads_any_note_to_the_values_that_were_written(self):
        notes = self.sample(1)
        self.write(*notes)
        for given in notes:
            path = self.store / "notes" / given["type"] / f"{given['id']}.md"
            fields = {"tags": [], "aliases": [], "importance": 5, "body": given["body"], **frontmatter(path)}
            self.assertEqual({name: fields[name] for name in given}, given)
            self.assertIsInstance(fields["created"], str)

    def test_reads_commits_and_anchors_as_text(self):
        api = self.repo("007", {"1.10/no.py": "x = 1\ny = 2\n"})
        self.write(note("a", body="See 1.10/no.py:2", captured_sha="1234567", supersedes="null"), cwd=api)
        fields = frontmatter(self.store / "notes" / "decision" / "a.md")
        self.assertEqual((fields["repos"], fields["captured_sha"], fields["supersedes"]), (["007"], "1234567", "null"))
        self.assertEqual([(anchor["path"], anchor["line"]) for anchor in fields["anchors"]], [("1.10/no.py", 2)])

    def test_reads_any_handoff_to_the_values_that_were_written(self):
        rng, repo = random.Random(2), self.repo("no")
        repo.git("checkout", "-q", "-b", "1.10")
        self.cwd = repo.path
        place = {"name": "no", "path": str(repo.path), "branch": "1.10", "head": repo.git("rev-parse", "HEAD")}
        for _ in range(150):
            given = {"id": "007", "title": line(rng), "agent": line(rng), "status": "blocked"}
            fields = frontmatter(call(self, "handoff write", from_json={**given, "next_action": "Go on."})["path"])
            self.assertEqual({name: fields[name] for name in [*given, "repos"]}, {**given, "repos": [place]})

    def test_a_rewrite_keeps_the_meaning_of_keys_that_are_not_ours(self):
        theirs = {"owner": "a: b", "review": {"by": ["x", {"y": None}], "text": "one\n\n# two\n"}, "count": 7}
        for style in ({}, {"default_flow_style": None}, {"default_style": '"'}, {"indent": 4, "width": 10}):
            path = put(self.store / "notes" / "decision" / "a.md", f"---\n{yaml.safe_dump(theirs, **style)}---\nText.")
            self.write(note("a"))
            self.assertEqual({name: frontmatter(path)[name] for name in theirs}, theirs)

    def test_we_read_notes_that_it_has_saved_again(self):
        notes = self.sample(3)
        styles = [{}, {"default_flow_style": None}, {"width": 20, "indent": 4}, {"allow_unicode": True}]
        for number, given in enumerate(notes):
            del given["body"], given["key"]
            text = yaml.safe_dump(given, **styles[number % len(styles)])
            put(self.store / "notes" / f"{given['id']}.md", f"---\n{text}---\nText.\n")
        nodes = self.ok("get", *(given["id"] for given in notes), "--depth", "0")["nodes"]
        for given, node in zip(notes, nodes):
            self.assertEqual({name: node[name] for name in given}, given)
