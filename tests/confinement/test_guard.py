"""The guard stops a command that strays from its row of the table, from any front end, and binds nobody else."""

import ast
import json
import re
import sys

from support import GIT, LOAD, ROOT, Case, note, posix_only, put, read, snapshot

import agent_memory

SOURCE = read(ROOT / "agent_memory.py")
# Runs some code at the start of every command, where a careless `suppress` would hide an ordinary error.
SLIPPED_IN = """
import contextlib, socket, sqlite3, subprocess
start = agent_memory.Session.__init__
def stray(session, *arguments):
    start(session, *arguments)
    with contextlib.suppress(Exception):
        {}
agent_memory.Session.__init__ = stray
agent_memory.HOOK_DEADLINE_SECONDS = 60
"""
STRAYS = {
    "open('stray', 'w')": "may not write",
    "socket.socket()": "may not use socket",
    """subprocess.run([sys.executable, '-IS', '-c', 'open("stray", "w")'])""": "may not start or signal",
}


class Guarded(Case):
    forks_preludes = True

    def setUp(self):
        super().setUp()
        self.write(note("kept"))
        put(self.cwd / "mine.txt", "mine")
        self.note_file = str(self.store / "notes" / "decision" / "kept.md")
        self.before = self.files()

    def files(self):
        return snapshot(self.cwd), snapshot(self.store / "notes")

    def stopped(self, code, *arguments, **options):
        """The error of a command into which some code was slipped. No note and no file of the user's has changed."""
        error = self.refused(*arguments, prelude=SLIPPED_IN.format(code), **options)["error"]
        self.assertEqual(self.files(), self.before)
        return error


class EveryFrontEnd(Guarded):
    def test_a_command_is_stopped_and_the_next_one_works(self):
        for code, cause in STRAYS.items():
            with self.subTest(code):
                self.assertIn(f"`remember` {cause}", self.stopped(code, "remember", "New"))
        self.ok("remember", "New")

    def test_a_hook_is_stopped_in_its_thread_and_blocks_no_chat(self):
        event = {"hook_event_name": "SessionStart", "session_id": "s"}
        for code, cause in STRAYS.items():
            with self.subTest(code):
                result = self.cli("hook", stdin=event, prelude=SLIPPED_IN.format(code))
                self.assertEqual((result.code, result.out, self.files()), (0, "", self.before))
                self.assertIn(f"`hook` {cause}", result.err)

    def test_an_mcp_call_is_stopped_and_the_server_goes_on(self):
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "memory_summary"}}
        lines = json.dumps(call) + "\n" + json.dumps({"jsonrpc": "2.0", "id": 2, "method": "ping"}) + "\n"
        for code, cause in STRAYS.items():
            with self.subTest(code):
                replies = self.text("mcp", stdin=lines, prelude=SLIPPED_IN.format(code)).splitlines()
                stopped, pong = (json.loads(line)["result"] for line in replies)
                self.assertEqual((stopped["isError"], pong, self.files()), (True, {}, self.before))
                self.assertIn(f"`memory_summary` {cause}", stopped["content"][0]["text"])

    def test_call_raises_the_usual_error(self):
        for code, cause in STRAYS.items():
            with self.subTest(code):
                script = f"{LOAD}{SLIPPED_IN.format(code)}\nagent_memory.call('list')"
                result = self.spawn([sys.executable, "-IS", "-c", script])
                self.assertIn(f"AgentMemoryError: stopped, because `list` {cause}", result.err)
                self.assertEqual(self.files(), self.before)

    def test_each_command_and_tool_runs_under_its_own_row(self):
        script = f"""{LOAD}
for each in [*agent_memory.COMMANDS.values(), *agent_memory.TOOLS.values()]:
    print(agent_memory.execute(each._replace(function=lambda session: open("stray", "w")), {{}}).reply["error"])
"""
        stopped = re.findall(r"`(.+)` may not write", self.spawn([sys.executable, "-IS", "-c", script]).out)
        self.assertEqual(stopped, [*agent_memory.COMMANDS, *agent_memory.TOOLS])

    def test_a_program_that_imports_the_module_is_free_outside_a_call_and_in_its_own_threads(self):
        script = f"""{LOAD}
import socket, subprocess, threading
def do_anything(name):
    socket.socket().close()
    subprocess.run([sys.executable, "-IS", "-c", ""], check=True)
    open(name, "w").close()
in_call, done = threading.Event(), threading.Event()
def own_thread():
    in_call.wait()
    try:
        do_anything("during")
    finally:
        done.set()
threading.Thread(target=own_thread).start()
close = agent_memory.Session.close
agent_memory.Session.close = lambda session: (in_call.set(), done.wait(), close(session))
do_anything("before")
agent_memory.call("list")
agent_memory.main(["no-such-command"])
do_anything("after")
"""
        result = self.spawn([sys.executable, "-IS", "-c", script])
        self.assertEqual(sorted(snapshot(self.cwd)), ["after", "before", "during", "mine.txt"], result)


class Places(Guarded):
    def test_every_way_to_change_a_file_is_seen(self):
        ways = (
            "open('mine.txt', 'a')",
            "open('mine.txt', 'r+')",
            "open(b'stray', 'x')",
            "os.open('mine.txt', os.O_RDONLY | os.O_TRUNC)",
            "os.remove('mine.txt')",
            "os.truncate('mine.txt', 0)",
            "os.chmod('mine.txt', 0o400)",
            "os.utime('mine.txt')",
            "os.mkdir('stray')",
            "os.symlink(os.getcwd(), session.workspace.path('way-out'))",
            "os.replace('mine.txt', session.workspace.path('taken'))",
            "os.link('mine.txt', session.workspace.path('taken'))",
            "sqlite3.connect('stray')",
            "open(session.workspace.store + '-beside', 'w')",
            "open(session.workspace.path('..', 'stray'), 'w')",
            "agent_memory.write_atomically('stray', b'')",
        )
        for code in ways:
            with self.subTest(code):
                self.assertIn("may not write", self.stopped(code, "remember", "New"))

    def test_a_read_or_a_dry_run_changes_no_note(self):
        for arguments in (["recall", "body"], ["export"], ["compact", "--dry-run"]):
            for code in (f"os.remove({self.note_file!r})", f"agent_memory.replace_content({self.note_file!r}, b'')"):
                with self.subTest(arguments[0], code=code):
                    self.assertIn("may not write", self.stopped(code, *arguments))
        of_engagement = str(self.store / "engagements" / "acme" / "notes" / "a.md")
        self.assertIn("may not write", self.stopped(f"open({of_engagement!r}, 'w')", "recall", "body"))
        moving = "os.rename(session.workspace.store_of('acme'), session.workspace.path('elsewhere'))"
        self.assertIn("may not write", self.stopped(moving, "recall", "body"))

    def test_a_grant_counts_only_for_a_command_that_has_its_permission(self):
        code = "agent_memory.grant(agent_memory.WRITE_OUT_FILE, 'granted'); open('granted', 'w').close()"
        self.assertIn("may not write", self.stopped(code, "recall", "body"))
        self.ok("export", prelude=SLIPPED_IN.format(code))
        self.assertTrue((self.cwd / "granted").exists())

    @posix_only
    def test_a_link_in_a_team_folder_leads_to_nothing_that_may_be_written(self):
        api = self.repo()
        notes = put(api.path / ".agent-memory" / "notes" / "plain.md", "Plain.").parent
        (notes / "folder").symlink_to(self.cwd)
        (notes / "file.md").symlink_to(self.cwd / "mine.txt")
        for path in (notes / "folder" / "mine.txt", notes / "file.md"):
            for way in ("open({!r}, 'w')", "agent_memory.replace_content({!r}, b'')"):
                with self.subTest(path.name, way=way):
                    code = f"session.store.teams.here; {way.format(str(path))}"
                    self.assertIn("may not write", self.stopped(code, "remember", "New", "--team", cwd=api))

    def test_python_may_cache_the_modules_that_a_command_imports(self):
        cache = self.scratch / "bytecode"
        command = [sys.executable, "-X", f"pycache_prefix={cache}", *self.command()[1:], "recal"]
        self.assertIn("did you mean recall", self.spawn(command).err)
        self.assertTrue(list(cache.rglob("difflib*.pyc")))


class Git(Guarded):
    def test_a_project_is_only_read_and_only_sync_uses_a_transport(self):
        mirror = "sync_repository=session.workspace.path('sync', 'mirror.git')"
        calls = (
            "['commit', '-m', 'x']",
            "['config', 'core.pager', 'x']",
            "['remote', 'add', 'x', 'y']",
            "['diff', 'HEAD']",
            "['diff', '--no-ext-diff', '--no-textconv', '--output=stray']",
            "['cat-file', '--batch', '--filters']",
            f"['init', '--bare'], {mirror}",
            "['-c', 'alias.x=status', 'x']",
            "['update-ref', 'HEAD', 'HEAD']",
            f"['ls-remote', '.'], {mirror}",
            f"['push', '.'], {mirror}",
        )
        for call in calls:
            with self.subTest(call):
                self.assertIn("may not run git", self.stopped(f"agent_memory.start_git('.', {call})", "recall", "a"))

    def test_sync_changes_no_repository_but_the_one_it_was_given(self):
        code = "agent_memory.start_git('.', ['init', '--bare'], sync_repository='.')"
        self.assertIn("may not write", self.stopped(code, "sync", self.scratch / "stick"))

    def test_sync_to_a_folder_gets_no_transport_and_a_dry_run_pushes_nothing(self):
        stick = str(self.scratch / "stick")
        code = f"agent_memory.grant(agent_memory.WRITE_SYNC_FOLDER, {stick!r}); "
        code += f"agent_memory.start_git('.', ['fetch', '.'], sync_repository={stick!r})"
        self.assertIn("may not run git", self.stopped(code, "sync", stick))
        code = "agent_memory.start_git('.', ['push', '.'], sync_repository=session.workspace.path('sync'))"
        self.assertIn("may not run git", self.stopped(code, "sync", stick, "--dry-run"))

    def test_git_cannot_be_started_past_its_guards(self):
        self.assertIn("another program", self.stopped(f"subprocess.run([{GIT!r}, '--version'])", "recall", "a"))


class WhatAReviewerReads(Case):
    def test_the_table_has_each_command_and_tool_once(self):
        listed = [name for names in agent_memory.PERMISSIONS for name in names.split(", ")]
        self.assertCountEqual(listed, [*agent_memory.COMMANDS, *agent_memory.TOOLS])

    def test_audit_prints_that_table(self):
        prelude = "agent_memory.PERMISSIONS['handoff done'] = (agent_memory.WRITE_OUT_FILE,)"
        writes = self.ok("audit", prelude=prelude)["writes"]
        self.assertEqual(list(writes), ["any command", *agent_memory.PERMISSIONS])
        self.assertEqual(writes["handoff done"], [agent_memory.WRITE_OUT_FILE])

    def test_the_security_page_names_every_function_that_grants_a_place(self):
        granting = set()
        for function in ast.walk(ast.parse(SOURCE[SOURCE.index("\n# Base: ") :])):
            names = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
            if isinstance(function, ast.FunctionDef) and names & {"grant", "follow_links_to_write"}:
                granting.add(function.name)
        table = read(ROOT / "docs" / "security.md").partition("| Function ")[2].partition("\n\n")[0]
        documented = [name for cell in re.findall(r"(?m)^\| (.+?) \|", table) for name in re.findall(r"(\w+)`", cell)]
        self.assertCountEqual(documented, granting)
