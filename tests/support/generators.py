"""Seeded notes and damaged files, and a quick way to ask a store many questions."""

import json
import os
import sys
from unittest import mock

import support

agent_memory = __import__("agent_memory")  # after support, which hides the real home

TYPES = ("constraint", "decision", "convention", "system", "fact")
LINKS = ("depends-on", "applies-to", "contradicts", "evidence-for")
# Text that YAML, Markdown or git would take for something else.
PIECES = [
    *"no yes null ~ true off y N .inf .NaN 007 0x1F 0o17 1e3 1_000 1.10 12:30 2026-12-25 2026-12-25T09:00:00Z".split(),
    *"- -- --- ... : :: # #2 ? ! !!str & &a * *a | |- > >- % ` ``` = << [ ] { } , ' '' \" \\ \\n \\u12 $& \\1".split(),
    *"cache queue Café Đà Nẵng миграция 连接池 キャッシュ 한국어 שלום 🎉 e\u0301 <b> <<<<<<< >>>>>>>".split(),
    *["a: b", "a #b", "- a", "[a, b]", "{a: b}", "C:\\new\\table", "a  b", "a\tb", "a\xa0b", "a\u200db", "a\ufeffb"],
    *["a\x1bb", "a\x7fb", "a\x9fb", "a\ufffeb", "a\U000e0001b", "a\U0010ffffb"],
]
BLOCKS = [
    *["---", "...", "id: other", "---\nid: other\n---", "    indented", "\ttabbed", "trailing  ", "", "# Heading"],
    *["<<<<<<< HEAD\nours\n=======\ntheirs\n>>>>>>> topic", "```\n<<<<<<< HEAD\n=======\n>>>>>>> topic\n```"],
    *["a\x0cb", "a\x85b", "a\u2028b", "a\x1ab"],
]


def line(rng):
    return rng.choice(["", " "]).join(rng.choices(PIECES, k=rng.choice([1, 1, 2, 3, 6])))


def lines(rng, most):
    return list(dict.fromkeys(line(rng) for _ in range(rng.randint(0, most))))


def paragraphs(rng):
    middle = [rng.choice(BLOCKS) if rng.random() < 0.5 else line(rng) for _ in range(rng.randint(0, 5))]
    return "\n".join([*middle, line(rng)]).lstrip("\n")


def any_note(rng, id):
    """Valid input for `write` that needs no normalising, so it must come back as it is."""
    repos = lines(rng, 2)
    targets = rng.sample(["007", "no", "null", "2026-12-25", "1e3", "other-note"], rng.randint(0, 3))
    return {
        "id": id,
        "type": rng.choice(TYPES),
        "title": line(rng),
        "body": paragraphs(rng),
        "scope": "repo" if repos else "global",
        "repos": sorted(repos),
        "confidence": rng.choice(["observed", "inferred"]),
        "source": line(rng),
        "edges": [{"rel": rng.choice(LINKS), "dst": target} for target in targets],
        "tags": [tag for tag in lines(rng, 3) if not tag.startswith("#")],
        "aliases": lines(rng, 3),
        "importance": rng.randint(1, 10),
        "key": line(rng) + rng.choice(["", " ", "\n", "\x85", "\u2028"]),
    }


def mutated(rng, data):
    """`data` after a few cuts, copies and stray characters."""
    for _ in range(rng.randint(1, 5)):
        start = rng.randint(0, len(data))
        end = min(start + rng.choice([0, 0, 1, 3, 20]), len(data))
        strays = [
            "\n",
            "\n  ",
            "\n- ",
            "\n  - ",
            "\n\t",
            "\r",
            "\0",
            ": ",
            " ",
            "\x0c",
            "\xa0",
            "\u2028",
            "\\U00110000",
        ]
        source = rng.randint(0, len(data))
        insert = rng.choice(
            [b"", rng.choice(PIECES).encode(), rng.choice(strays).encode(), rng.randbytes(2), data[source:][:30]]
        )
        data = data[:start] + insert + data[end:]
    return data


def call(sandbox, command, **arguments):
    """The reply of a command run in this process, for tests that run hundreds. A failure has `ok` false."""
    before = os.getcwd()
    os.chdir(sandbox.cwd)
    try:
        with mock.patch.dict(os.environ, sandbox.env):
            return agent_memory.call(command, **arguments)
    except agent_memory.AgentMemoryError as error:
        assert not str(error).startswith("unexpected"), error
        return {"error": str(error), **error.details}
    finally:
        os.chdir(before)


def answers(sandbox, words=("body", "title cache")):
    """What the reading commands say about every note."""
    tree = call(sandbox, "tree", all=True)
    assert tree["ok"], tree
    ids = [row["id"] for row in tree["lines"]]
    replies = {"tree": tree, "get": ids and call(sandbox, "get", ids=ids, depth=2, include_archived=True)}
    for query in words:
        replies[query] = call(sandbox, "search", words=query, limit=1000, include_archived=True)
    return replies


def rebuilt_answers(sandbox, **options):
    (sandbox.store / "index.db").unlink()
    return answers(sandbox, **options)


def note_files(sandbox):
    """The bytes of each file under notes/, by its path there."""
    return {name: data for name, data in support.snapshot(sandbox.store / "notes").items() if data is not None}


def dated(id, moment="2020-01-01T00:00:00Z", **fields):
    """Input for `write` that nobody has touched since `moment`."""
    return support.note(id, created=moment, updated=moment, accessed=moment, **fields)


MIB = 1024 * 1024
# Only Linux enforces a cap on address space.
MEMORY_CAP = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({512 * MIB},) * 2)" * (sys.platform == "linux")


def oversized():
    """(what it is, arguments, stdin, what the refusal must say) for input past each limit, made one at a time."""
    write = ("write", "--from-json", "-")

    def record(**fields):
        return json.dumps(support.note(**{"id": "a", **fields}), ensure_ascii=False).encode()

    yield "a note just over 1 MiB", write, record(body="a." * (MIB // 2) + "a"), "1 MiB"
    yield "a note over 1 MiB only in bytes", write, record(body="连" * (MIB // 3 + 1)), "1 MiB"
    yield "a note over 1 MiB by its aliases", write, record(aliases=["a" * 1000] * 1100), "1 MiB"
    yield "a note of 63 MiB with an emoji", write, record(body="a" * 63 * MIB + "🎉"), "1 MiB"
    yield "a title of 301", write, record(title="t" * 301), "300 characters"
    yield "a title of 1 MB", write, record(title="password=" * 111_000), "300 characters"
    yield "an id of 101", write, record(id="i" * 101), "100 characters"
    yield "an id of 1 MB", write, record(id="key=" * 250_000, title="T", body="B"), "100 characters"
    yield "a document over 64 MiB", write, b" " * 64 * MIB + b"[]", "64 MiB"
    yield "an import over 64 MiB", ("import", "-"), b" " * 64 * MIB + b"[]", "64 MiB"
    yield "nesting of 33", write, b"[" * 33 + b"]" * 33, "limit of 32"
    yield "nesting of a million", write, b'{"a":' * MIB, "limit of 32"
    yield "a handoff over 1 MiB", ("handoff", *write), record(next_action="a" * 2 * MIB), "1 MiB"
    yield "a depth of 17", ("get", "a", "--depth", "17"), b"", "16"
