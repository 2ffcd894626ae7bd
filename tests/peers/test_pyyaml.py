"""PyYAML reads the frontmatter that we write to the same values, and we read what it writes."""

import random
import re

import yaml
from support import Case, note, put, read
from support.generators import agent_memory, any_note, call, line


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


def dumped(rng, value):
    """One of PyYAML's many ways to write a mapping."""
    return yaml.dump(
        value,
        Dumper=yaml.SafeDumper,
        default_style=rng.choice([None, None, '"', "'", ">", "|"]),
        default_flow_style=rng.choice([False, False, None]),
        width=rng.choice([12, 40, 80]),
        indent=rng.choice([2, 4]),
        allow_unicode=rng.random() < 0.5,
    )


def any_entry(rng, name, value):
    text = dumped(rng, {name: value})
    flow = yaml.safe_dump([value], default_flow_style=True, width=rng.choice([12, 999])).strip()[1:-1]
    inline = flow.replace("\n", "\n  ")
    block = "".join(f"  {each}\n" for each in dumped(rng, {name: value}).splitlines())
    tag = "!!seq" if isinstance(value, list) else "!!str"
    forms = [
        f"{name}: {inline} # remark\n",
        f'"{name}" : {inline}\n',
        f"'{name}':\n  {inline}\n",
        f"{name}: &the-{name} {inline}\n",
        f"{name}: {tag} {inline}\n",
        f"{name}:\n  {tag} &the-{name}\n  {inline}\n",
        f"&key-{name} {name}: {inline}\n",
        f"{name}: !custom {inline}\n",
        f"of-{name}: &the-{name} {inline}\n{name}: *the-{name}\n",
        f"of-{name}: &the-{name}\n{block}<<: *the-{name}\n",
        f"? {name}\n: {inline}\n",
        f"og:{name}: x\n{text}",
        f'of-{name}: "one\nimportance: 2\ntwo: three"\n{text}',
    ]
    return rng.choice(forms) if rng.random() < 0.25 else text


class TextLoader(yaml.SafeLoader):
    """Every scalar as its text, as we read it."""


def as_written(loader, tag, node):
    if isinstance(node, yaml.ScalarNode):
        return node.value
    return (loader.construct_sequence if isinstance(node, yaml.SequenceNode) else loader.construct_mapping)(node, True)


TextLoader.yaml_constructors = {}
TextLoader.add_multi_constructor("", as_written)


class AnyValidYaml(Case):
    def test_each_field_is_read_as_pyyaml_reads_it_or_reported(self):
        rng = random.Random(15)
        outcomes = []
        for _ in range(3000):
            given = any_note(rng, "a")
            names = rng.sample(["title", "source", "tags", "aliases", "edges", "type"], 3)
            text = "".join(any_entry(rng, name, given[name]) for name in names)
            if rng.random() < 0.05:
                text = yaml.safe_dump({name: given[name] for name in names}, default_flow_style=True)
            try:
                expected = yaml.load(text, TextLoader)
            except yaml.YAMLError:
                continue
            try:
                parsed = agent_memory.parse_note(f"---\n{text}---\nText.\n", "notes/a.md")
            except agent_memory.ParseError:
                parsed = None
            is_read = parsed and not parsed.unsupported and not parsed.faults
            outcomes.append(bool(is_read))
            if is_read:
                readers = agent_memory.FILE_READERS
                fields = {name: readers[name](value) for name, value in expected.items() if name in readers}
                self.assertEqual({name: getattr(parsed.note, name) for name in parsed.given}, fields, text)
        self.assertGreater(sum(outcomes), 1700)
        self.assertGreater(outcomes.count(False), 300)
