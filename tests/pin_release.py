"""Record what a release writes and answers, in tests/release-<version>/, for test_release.py.

python tests/pin_release.py dist/agent-memory.pyz      on Linux or macOS

home/            a home that the release was used in; `dot-x` stands for `.x`
home.json        its links and executable files, which a checkout may not keep
repository.txt   the repository that the notes cite, for `git fast-import`
remote.txt       the folder that the home syncs with, likewise
answers.json     calls made in that home after `setup`, each with its reply
interface.json   commands, flags, MCP tools and `__all__`

Paths, and names made from them, are recorded as {{PLACEHOLDERS}}.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support import GIT, ROOT, WINDOWS, note, put, snapshot
from support.release import ADDRESS, DECISION, Home

SOURCE = "".join(f"value_{number} = compute({number})\n" for number in range(1, 21))
STAND_INS = {
    ".agents/lib/agent-memory/agent_memory.py": b'raise SystemExit("This stands in for the module of the release.")\n',
    ".agents/lib/agent-memory/data/words.txt": b"This stands in for the word table of the release.\n",
    ".agents/memory/view.html": b"<!doctype html>\n<title>This stands in for the page of the release.</title>\n",
}
HAND_WRITTEN = """\
---
# Agreed at the planning meeting.
id: on-call
type: convention
title: On-call changes on Monday  # not on Friday
reviewed: {by: platform, every: quarter}
cssclasses:
  - wide
---

Hand over at 10:00.\x20\x20
<!-- Check this after the summer. -->
"""
SYNCED_BODY = "First line.\n\nSecond line.\n\nThird line."
HANDOFF = {
    "id": "move-orders",
    "title": "Move orders to the queue",
    "agent": "codex",
    "status": "blocked",
    "orientation": "Intake is ported and pricing is not.",
    "decisions": [{"decision": "One queue", "why": "Order matters", "rejected": "A queue for each shop"}],
    "constraints": ["No downtime"],
    "protocol": ["Run the tests first"],
    "rejected": ["Polling"],
    "next_action": "Port src/pricing.py",
    "blocked_on": "The broker's quota",
    "changes": {"src/intake.py": "Reads from the queue"},
    "anchors": [{"path": "src/intake.py", "why": "The entry point"}],
    "questions": ["Who owns retries?"],
}


def shell(line, stdin="", files=None):
    """A command line, and files to put in the home before it."""
    return {"command": line.split(), "stdin": stdin, "files": files or {}}


def tool(name, **arguments):
    return {"tool": name, "arguments": arguments}


class ReleaseHome(Home):
    """The same, run by a release's .pyz."""

    def __init__(self, pyz):
        super().__init__()
        self.program = put(self.scratch / "agent-memory.pyz", pyz.read_bytes())

    def command(self, prelude=""):
        return [sys.executable, "-IS", self.program]

    def cli(self, *arguments, **options):
        """Never in a fork, which would run today's module in place of the release."""
        return self.spawn([*self.command(), *arguments], **options)

    def do(self, *calls):
        for call in calls:
            code, reply = self.answer(call)
            assert code == 0, (call, reply)


def write(*notes):
    return shell("write --from-json -", list(notes))


def save_notes(box):
    """Every type of note, every way into the archive, and every verdict on cited code."""
    cited = ("intake", "moved", "changed", "deleted")
    # The marker keeps the repository in the default store, whatever `engagement use` says.
    box.api.commit({".agent-memory-engagement": "default\n", **{f"src/{name}.py": SOURCE for name in cited}})
    box.api.commit({"src/repeated.py": SOURCE * 2})  # its anchor keeps only the widest window
    box.api.git("config", "user.email", ADDRESS)  # not recorded, so only own-emails vouches for it later
    queue = note(
        "queue-over-cron",
        title="Orders go through a queue, not a cron job",
        body="Why: confirmation is due within a minute (src/intake.py:10).",
        edges=[{"rel": "depends-on", "dst": "order-pipeline"}],
        aliases=["background jobs"],
        tags=["orders"],
        importance=8,
        supersedes="nightly-cron",
    )
    twin = {"type": "convention", "title": "Money is whole cents", "body": "Floats round."}
    box.do(
        write(note("nightly-cron"), {**queue, "body": "A first draft.", "supersedes": None}),
        write(queue),
        write(note("order-pipeline", type="system", body="Intake, then pricing: src/intake.py:3-6 and src/intake.py")),
        write(note("card-data", type="constraint", scope="global", edges=[{"rel": "applies-to", "dst": queue["id"]}])),
        write(note("guess", confidence="inferred", edges=[{"rel": "contradicts", "dst": "order-pipeline"}])),
        write(*(note(f"code-{name}", body=f"See src/{name}.py:10.") for name in (*cited[1:], "repeated"))),
        write(note("cents", **twin), note("cents-again", **twin, tags=["money"])),
        write(note("idle", created="2020-01-01"), note("put-away"), note("theirs", repos=["web"])),
        write(note("contact", type="fact", title="Müller → 東京: 'a' \"b\" #c", body=f"Alerts go to {ADDRESS}.")),
        write(note("markers", body="A conflict reads:\n\n<<<<<<< ours\none\n=======\ntwo\n>>>>>>> theirs")),
        tool("store_memory", key="Preferred editor", content="I prefer tabs to spaces."),
        shell("archive put-away"),
        shell("compact"),
    )
    box.api.git("checkout", "-qb", "abandoned")
    box.api.commit(message="abandoned")
    box.do(write(note("off-branch")))
    box.api.git("checkout", "-q", "main")
    box.api.git("branch", "-D", "abandoned")
    box.api.git("rm", "-q", "src/deleted.py")
    box.api.commit({"src/moved.py": "\n\n\n" + SOURCE, "src/changed.py": SOURCE.replace("compute(10)", "other(10)")})
    box.api.advance(10)
    put(box.store / "notes" / "convention" / "on-call.md", HAND_WRITTEN)
    from_notepad = "# Builds run at the café\r\n\r\nOn a €5 box.\r\n".encode("cp1252")
    put(box.store / "notes" / "system" / "Build server.md", from_notepad)


def save_working_state(box):
    put(box.api.path / "src" / "intake.py", SOURCE + "uncommitted = True\n")
    box.do(
        shell("handoff write --from-json -", {**HANDOFF, "next_action": "Port src/intake.py"}),
        shell("handoff write --from-json -", HANDOFF),
        shell("handoff write --from-json -", {"id": "old", "title": "Old", "next_action": "None", "status": "done"}),
        shell("checkpoint --from-json -", {"done": ["Chose a broker"]}),
        shell("checkpoint --from-json -", {"done": ["Ported intake"], "unfinished": ["Port pricing"]}),
        shell("progress backfill Half of the rows are copied"),
    )


def import_others(box):
    put(box.home / "vault" / "Refunds.md", "# Refunds take five days\n\n- depends_on [[Order pipeline]]\n")
    memory = {"key": "timezone", "content": "Works in UTC+1.", "tags": ["identity"], "importance": 7, "accessCount": 3}
    put(box.home / ".agent-memory" / "memories.json", json.dumps({"memories": [memory]}))
    box.do(shell("import ../home/vault"), shell("import ../home/.agent-memory"))


def share_and_import(box):
    """A team folder, and notes made from the repository's own pages."""
    box.api.commit({"docs/adr/0001-use-postgres.md": DECISION.format("1. Use Postgres", "Orders are rows.")})
    box.do(
        write(note("shared-rule", type="constraint", body="A draft for the team (src/intake.py:15).")),
        shell("share shared-rule"),
        shell("write --team --from-json -", [note("team-style", type="convention", paths=["src/*.py"])]),
        shell("import --here"),
    )
    box.api.commit(message="team notes")


def sync_with_another_machine(box):
    """Each side then has changes that the other lacks. Nothing that is synced may hold a path of this machine."""
    other = ReleaseHome(box.program)
    box.write(note("on-both", body=SYNCED_BODY), note("erased-there"), note("erased-here", body="Marmalade."))
    box.ok("handoff", "write", "--from-json", "-", stdin={"id": "synced", "title": "Synced", "next_action": "Wait"})
    box.ok("handoff", "done", "synced")
    for machine in (box, other):
        machine.ok("sync", box.remote.path)
    other.write({"id": "on-both", "body": SYNCED_BODY.replace("First", "Their")}, note("only-there"))
    other.ok("forget", "erased-there", "--yes")
    other.ok("sync")
    box.write({"id": "on-both", "body": SYNCED_BODY.replace("Third", "Our")})
    box.ok("forget", "erased-here", "--yes")


def install(box):
    """Into tools that have settings of the user's own, and a skill that is in the way."""
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo mine"}]}]}
    settings = {
        ".claude/settings.json": {"model": "mine", "hooks": hooks},
        ".claude.json": {"mcpServers": {"mine": {"command": "mine"}}},
        ".gemini/settings.json": {"theme": "mine"},
        ".agents/memory/config.json": {"staleReviewCommits": 11, "mine": "kept"},
    }
    for name, content in settings.items():
        put(box.home / name, json.dumps(content, indent=2) + "\n")
    put(box.home / ".codex" / "config.toml", '# My settings.\nmodel = "mine"\n')
    put(box.home / ".claude" / "skills" / "recall" / "SKILL.md", "---\nname: recall\n---\n\nMy own steps.\n")
    box.do(shell("setup --hooks --mcp --force"))


def use(box):
    save_notes(box)
    share_and_import(box)
    sync_with_another_machine(box)
    save_working_state(box)
    import_others(box)
    box.ok("engagement", "use", "acme")
    box.write(note("client-rule", type="constraint", body="A first draft."))
    box.write(note("client-rule", type="constraint"))
    box.ok("handoff", "write", "--from-json", "-", stdin={"id": "audit", "title": "Audit", "next_action": "Read"})
    install(box)
    box.do(shell("get queue-over-cron"), shell("view"), shell("hook", event("PostToolUse")))
    put(box.store / "notes" / "decision" / ".guess.md.4242.agent-memory-tmp", "---\nid: guess\ntype: dec")
    usage = {"type": "assistant", "message": {"usage": {"input_tokens": 120_000}}}
    put(box.home / "chat.jsonl", json.dumps(usage) + "\n")


def event(name):
    return {"hook_event_name": name, "session_id": "chat", "tool_input": {"file_path": "src/intake.py"}}


def readings(ids):
    """Calls that show what the store holds. A later release must give the same values."""
    return [
        shell("list --include-archived --limit 100 --sort importance"),  # first, since the others count as reads
        *(shell(f"get {id} --depth 0 --include-archived") for id in ids),
        *(shell(f"history {id}") for id in ("queue-over-cron", "put-away", "cents")),
        shell("tree --all"),
        shell("verify"),
        shell("verify --team --strict"),
        shell("import --here --dry-run"),
        shell("handoff list"),
        shell("handoff show"),
        shell("handoff show old"),
        shell("engagement show"),
        shell("engagement list"),
        shell("export --scope all --include-archived"),
        shell("import ../home/.agent-memory --dry-run"),
        shell("import ../home/vault --dry-run", files={"vault/Refunds.md": "# Refunds take a week\n"}),
        tool("read_handoff", id="move-orders"),
        tool("get_note", id="queue-over-cron"),
    ]


def other_calls():
    """The rest of the commands and tools, and refusals. A later release must give the same keys."""
    secret = note("new", body="Set password=" + "Xk29fjq81LmZ0pw", supersedes="guess")
    twin = {"title": "Deploys are on Tuesday", "body": "Never later."}
    faulty = {
        ".agents/memory/notes/fact/broken.md": "---\ntags: [open\n---\n",
        ".agents/memory/notes/fact/twin (copy).md": "---\nid: twin\n---\n\nA conflict copy.\n",
        ".agents/memory/notes/fact/newer.md": "---\nsupersedes: builds\n---\n\nBuilds vary.\n",
    }
    in_the_way = {
        ".cursor/mcp.json": "// A comment.\n{}\n",
        ".copilot/mcp-config.json": '{"mcpServers": {"agent-memory": {"command": "mine"}}}',
    }
    return [
        shell("context"),
        shell("hook", event("SessionStart")),
        shell("recall background jobs"),
        shell("recall --file src/intake.py --budget 1"),
        shell("recall"),
        shell("search queue --type decision --tag orders --repo orders-api --limit 3 --include-archived"),
        shell("get queue-over-cron --budget 1"),
        shell("get absent"),
        shell("get --absent"),
        shell("tree --all-repos"),
        shell("summary"),
        shell("review"),
        shell("verify --diff"),
        shell("sync"),
        shell("convolife --transcript ../home/chat.jsonl --window 200000"),
        shell("view --out ../view.html"),
        shell("export --out ../export.json"),
        shell("export --format hub"),
        shell("audit"),
        shell("doctor"),
        shell("doctor --fix"),
        shell("index"),
        shell("init"),
        tool("search_memory", query="tabs"),
        tool("get_relevant_context", user_query="background jobs"),
        tool("list_memories", sort="access"),
        tool("memory_summary"),
        tool("store_memory", key="Shell", content="I use zsh."),
        tool("store_memory", key="Shell", content="I use fish."),
        tool("update_memory", key="Preferred editor", new_content="I prefer spaces.", importance=6),
        tool("forget_memory", key="Shell"),
        tool("write_notes", nodes=[note("by-tool")]),
        tool("write_handoff", handoff={"id": "by-tool", "title": "By tool", "next_action": "Go on"}),
        shell("remember Reproducible --type system --title Builds --id builds --tag ci --importance 7 --global"),
        shell("write --from-json - --source test --repo orders-api", [secret, note("invalid", type="idea")]),
        shell("handoff write --from-json -", {**HANDOFF, "status": "active", "nodes": [note("by-handoff")]}),
        shell("handoff done by-tool"),
        shell("share builds"),
        shell("share by-handoff"),
        shell("checkpoint --from-json -", {"done": ["Ported pricing"]}),
        shell("progress backfill All rows are copied"),
        shell("progress backfill --done"),
        shell("verify code-moved --confirm"),
        shell("restore put-away"),
        shell("restore queue-over-cron --version 1"),
        shell("archive by-tool"),
        shell("forget by-tool"),
        shell("forget by-tool --yes"),
        shell("import -", {"nodes": [note("imported", scope="global"), note("invalid", type="idea")]}),
        write(note("twin", **twin), note("twin-again", **twin), note("unread", created="2020-01-01")),
        shell("compact", files=faulty),  # late, because the day decides what else decays
        shell("engagement use default"),
        shell("engagement purge acme"),
        shell("engagement purge acme --yes"),
        shell("setup --hooks --mcp --dry-run", files=in_the_way),
        shell("setup --mcp --force --dry-run"),
        shell("setup"),
        shell("uninstall --dry-run"),
        shell("uninstall"),
    ]


def interface_of(box):
    commands = {}
    for name in re.findall(r"(?m)^  (\w+(?: \w+)?)  ", box.text("--help")):
        usage, _, rows, *_ = box.text(*name.split(), "--help").split("\n\n")
        choices = re.findall(r"(?m): (\w+(?:, \w+)+)$", rows)
        commands[name] = {
            "usage": usage.removeprefix("usage: "),
            "flags": re.findall(r"(?m)^  (--[\w-]+)", rows),
            "choices": [choice for row in choices for choice in row.split(", ")],
        }
    script = "import sys; sys.path.append(sys.argv[1]); import agent_memory as m; print(m.__version__, *m.__all__)"
    version, *names = box.spawn([sys.executable, "-IS", "-c", script, box.program]).out.split()
    return {"version": version, "__all__": names, "commands": commands, "tools": box.mcp("tools/list")["tools"]}


def record(box, path, data):
    put(path, box.blanked(json.dumps(data, indent=1, ensure_ascii=False).encode()) + b"\n")


def record_home(box, release):
    special = {"links": {}, "executable": []}
    for name, data in sorted({**snapshot(box.home), **STAND_INS}.items()):
        if isinstance(data, str):
            special["links"][name] = data
        elif data is not None and "__pycache__" not in name:
            if os.access(box.home / name, os.X_OK):
                special["executable"].append(name)
            name = re.sub(r"reads/\w+", "reads/00000000", name)  # a hash of the machine's name
            name = re.sub(r"(^|/)\.", r"\1dot-", name)  # or git would obey the store's .gitignore
            assert not name.endswith(".db") or box.blanked(data) == data, "a placeholder would damage the index"
            put(release / "home" / box.blanked(name.encode()).decode(), box.blanked(data))
    record(box, release / "home.json", special)
    put(release / "repository.txt", box.api.git("fast-export", "main") + "\n")
    exported = subprocess.run([GIT, "-C", box.remote.path, "fast-export", "agent-memory"], capture_output=True).stdout
    assert box.blanked(exported) == exported, "a placeholder would change the remote's blobs"
    put(release / "remote.txt", re.sub(rb"reads/\w+", b"reads/00000000", exported))


def record_answers(box, release, interface):
    """From the recorded home, so that the release answers in just the place where a later one must."""
    box.lay_out(release).do(shell("setup"))
    ids = sorted(entry["id"] for entry in box.answer(readings([])[0])[1]["notes"])
    answers = {"readings": readings(ids), "others": other_calls()}
    calls = answers["readings"] + answers["others"]
    for call in calls:
        call["exit"], call["reply"] = box.answer(call)
    made = [call.get("tool") or " ".join(call["command"]) for call in calls]
    for name in [*interface["commands"], *(each["name"] for each in interface["tools"])]:
        assert name == "mcp" or any(f"{line} ".startswith(f"{name} ") for line in made), f"add a call of {name}"
    record(box, release / "answers.json", answers)


def main(pyz):
    box = ReleaseHome(pyz)
    interface = interface_of(box)
    release = ROOT / "tests" / f"release-{interface['version']}"
    if release.exists():
        sys.exit(f"{release} is pinned already; delete it first if that was a mistake")
    use(box)
    record(box, release / "interface.json", interface)
    record_home(box, release)
    record_answers(ReleaseHome(pyz), release, interface)
    print(release)


if __name__ == "__main__":
    if len(sys.argv) != 2 or WINDOWS:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
