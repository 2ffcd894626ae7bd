"""By whatever way a secret comes in, it reaches no file, file name, index or message."""

import json
from pathlib import Path

from support import Case, note, put, read, snapshot
from support.made_up_secrets import made_up
from support.mcp import HANDOFF, Server

# Lower-case letters and digits, so that a slug, a tag or a word in the index made from it is found too.
CORE = made_up("q7‹l34›")
TOKEN = f"ghp_{CORE}"
ID_SHAPED_TOKEN = f"xai-{CORE}{CORE}"
BROKEN_SCAN = """
find = agent_memory.Redactor._find
agent_memory.Redactor._find = lambda self, text: 1 / 0 if "walrus" in text else find(self, text)
"""


class Secrets(Case):
    def assert_not_in(self, text):
        self.assertNotIn(CORE[:12], str(text).lower())

    def assert_no_trace(self):
        self.assertEqual(self.traces_of(CORE[:12]), [])

    def quietly(self, *arguments, **options):
        """Run a command that may succeed or refuse, but may neither crash nor repeat the secret."""
        result = self.cli("--json", *arguments, **options)
        self.assert_not_in(result.out + result.err)
        self.assertNotRegex(result.out + result.err, "unexpected [A-Z]|Traceback")
        return result

    def send(self, command, document, *arguments, **options):
        return self.quietly(*command.split(), "--from-json", "-", *arguments, stdin=document, **options)


class WaysIn(Secrets):
    def test_only_the_value_is_replaced_and_the_writer_is_told(self):
        (entry,) = self.write(note("ci", body=f"CI pushes with {TOKEN} to 10.0.0.5 and 10.0.0.6."))["written"]
        self.assertEqual(entry["redacted"], [{"kind": "github-token", "count": 1}, {"kind": "private-ip", "count": 2}])
        body = "CI pushes with <redacted:github-token> to <redacted:private-ip> and <redacted:private-ip>."
        self.assertEqual(self.node("ci")["body"], body)
        self.assertEqual(self.write(note("ci", body=body))["written"][0]["redacted"], [])
        self.assert_no_trace()

    def test_any_field_of_a_note_valid_or_not(self):
        names = "id type title body scope repos confidence supersedes source captured_sha created updated accessed"
        names += " tags aliases importance key anchors repo_ids edges owner"
        for secret in (TOKEN, ID_SHAPED_TOKEN):
            fields = [{name: value} for name in names.split() for value in (secret, [secret], {secret: secret})]
            fields += [{secret: 1}, {"edges": [{"rel": secret, "dst": "a"}]}, {"body": f"See src/{secret}.py:1"}]
            fields += [{"edges": [{"rel": "depends-on", "dst": secret}]}, {"title": "x " * 140 + secret}]
            reply = self.send("write", [{**note(f"n{number}"), **extra} for number, extra in enumerate(fields)]).json
            self.assertTrue(reply["written"] and reply["failed"])
            self.assert_no_trace()

    def test_a_token_that_an_error_would_change_to_lower_case(self):
        key = made_up("AKIA‹u16›")
        records = [note("a", **{key: 1}), note("b", type=key), note("c", tags=[key]), note(key)]
        reply = self.send("write", records)
        self.assertNotIn(key[:12].lower(), reply.out.lower())
        self.assertEqual(self.traces_of(key[:12]), [])

    def test_flags_and_arguments(self):
        self.assertEqual(self.send("write", note("a"), "--source", TOKEN).code, 0)
        self.send("write", note("b"), "--repo", TOKEN)
        for arguments in (
            ["remember", TOKEN],
            ["remember", "word " * 12 + TOKEN],
            ["remember", "Fine", "--title", TOKEN, "--tag", TOKEN],
            ["remember", "Fine", "--id", ID_SHAPED_TOKEN],
            ["remember", "Fine", "--type", TOKEN],
            ["remember", f"--{TOKEN}"],
            ["progress", ID_SHAPED_TOKEN, "Half done"],
            ["write", "--from-json", TOKEN],
            ["engagement", "use", ID_SHAPED_TOKEN],
            ["handoff", "show", TOKEN],
            ["tree", "--repo", TOKEN],
            *([command, ID_SHAPED_TOKEN] for command in ("get", "history", "archive", "import")),
            [TOKEN],
        ):
            with self.subTest(" ".join(arguments).replace(CORE, "…")):
                self.quietly(*arguments)
        self.assert_no_trace()

    def test_input_that_is_not_json_and_a_debug_traceback(self):
        self.assertEqual(self.send("write", f'{{"id": "a", "body": {TOKEN}').code, 1)
        result = self.cli("import", TOKEN, env={"AGENT_MEMORY_DEBUG": "1"})
        self.assertIn("Traceback", result.err)
        self.assert_not_in(result.err)

    def test_a_repositorys_name_remote_branch_and_cited_code(self):
        repo = self.repo(ID_SHAPED_TOKEN, {"a.py": f"TOKEN = '{TOKEN}'\n"})
        repo.git("remote", "add", "origin", f"https://ci:{TOKEN}@example.com/acme/api.git")
        repo.git("checkout", "-q", "-b", TOKEN)
        self.write(note("a", body="See a.py:1"), cwd=repo)
        self.ok("handoff", "write", "--from-json", "-", stdin=HANDOFF, cwd=repo)
        self.ok("checkpoint", "--from-json", "-", stdin={"done": ["Tidied"]}, cwd=repo)
        self.ok("progress", "tidy", "Half done", cwd=repo)
        self.assertEqual([node["id"] for node in self.ok("recall", "see", cwd=repo)["nodes"]], ["a"])
        self.assert_no_trace()

    def test_every_part_of_a_handoff_and_its_previous_version(self):
        handoff = dict.fromkeys(["title", "agent", "orientation", "next_action", "blocked_on"], TOKEN)
        handoff.update({name: [TOKEN] for name in ("constraints", "protocol", "rejected", "questions")})
        handoff.update(id="thread", changes={TOKEN: TOKEN}, anchors=[{"path": TOKEN, "why": TOKEN}])
        handoff.update(decisions=[dict.fromkeys(["decision", "why", "rejected"], TOKEN)], nodes=[note("a", body=TOKEN)])
        self.assertEqual([self.send("handoff write", handoff).code for _ in range(2)], [0, 0])
        for wrong in ({"id": ID_SHAPED_TOKEN}, {"status": TOKEN}, {TOKEN: "x"}):
            self.send("handoff write", {**HANDOFF, **wrong})
        self.assert_no_trace()

    def test_checkpoints_and_progress_in_the_store_and_in_a_repository(self):
        repo = self.repo(files={"Sessions/checkpoints/.keep": ""})
        checkpoint = {name: [TOKEN] for name in ("done", "decisions", "unfinished")}
        for cwd in (self.cwd, repo):
            for result in (self.send("checkpoint", checkpoint, cwd=cwd), self.quietly("progress", "a", TOKEN, cwd=cwd)):
                self.assertIn("<redacted:github-token>", read(result.json["path"]))
        self.assertEqual(self.traces_of(CORE, self.scratch), [])

    def test_every_import_format(self):
        entity = {"type": "entity", "name": TOKEN, "entityType": TOKEN, "observations": [TOKEN]}
        relation = {"type": "relation", "from": TOKEN, "to": f"{TOKEN} two", "relationType": "depends on"}
        stray = {**relation, "from": "x" * 4990 + " " + TOKEN, "relationType": TOKEN}
        memories = [{"key": TOKEN, "content": TOKEN, "tags": [TOKEN]}, {"key": TOKEN + "x"}]
        sources = {
            "export.json": json.dumps({"nodes": [note("a", body=TOKEN), note(ID_SHAPED_TOKEN)]}),
            "memories.json": json.dumps({"memories": memories}),
            "memory.jsonl": "\n".join([*map(json.dumps, (entity, relation, stray)), f'{{"name": {TOKEN}']),
            f"{TOKEN}.md": f"---\nname: {TOKEN}\nowner: x # {TOKEN}\ntype: {TOKEN}\n---\n- depends_on [[{TOKEN}]]",
            "settings.md": f"---\nlogin:\n  password: {CORE}\n---\nText",
        }
        for name, text in sources.items():
            with self.subTest(name[-11:]):
                self.assertGreater(self.quietly("import", put(self.cwd / name, text)).json["imported"], 0)
                self.assert_no_trace()

    def test_every_mcp_tool(self):
        server = Server(self)
        replies = [
            server.call("store_memory", key=TOKEN, content=TOKEN, tags=[TOKEN]),
            server.error("store_memory", key=TOKEN, content="Again"),
            server.call("store_memory", key=ID_SHAPED_TOKEN, content="Another"),
            server.call("update_memory", key=TOKEN, new_content=f"Now {TOKEN}"),
            server.call("search_memory", query=TOKEN),
            server.call("get_relevant_context", user_query=TOKEN),
            server.call("write_notes", nodes=[note("a", title=TOKEN)]),
            server.call("write_handoff", handoff={**HANDOFF, "orientation": TOKEN}),
            server.error("get_note", id=TOKEN),
            server.error("read_handoff", id=TOKEN),
            server.error("forget_memory", key=TOKEN + "x"),
            server.call("list_memories", **{TOKEN: 1}),
            server.error("list_memories", folder=TOKEN),
            server.request("tools/call", name=TOKEN),
            server.request(TOKEN),
            server.call("list_memories"),
            server.call("memory_summary"),
        ]
        self.assert_not_in(replies)
        self.assert_no_trace()

    def test_a_lone_value_whose_key_or_title_calls_it_a_credential(self):
        server = Server(self)
        for key in ("db_password", "Wifi password", "stripe api key", "password for staging", "GitHub token"):
            with self.subTest(key):
                server.call("store_memory", key=key, content=CORE)
                server.call("update_memory", key=key, new_content=CORE + "2")
                self.assert_not_in(server.listed()[key])
        server.call("store_memory", key="password manager", content="KeePassXC")
        self.assertEqual(server.listed()["password manager"]["content"], "KeePassXC")

    def test_an_update_that_omits_the_title_is_still_judged_by_it(self):
        self.write(note("db", title="Database password", body="Ask the platform team."))
        self.write({"id": "db", "body": CORE})
        self.assert_no_trace()

    def test_a_secret_that_only_appears_once_text_is_tidied(self):
        records = [note("a", title=f"the password\nis {CORE}"), note("b", body=f"password: |\r\n  {CORE}\r\n")]
        self.assertEqual(self.send("write", records).code, 0)
        self.assert_no_trace()


class TypedByHand(Secrets):
    def type_note(self, name, text):
        return put(self.store / "notes" / "decision" / name, text)

    def test_it_stays_in_its_file_alone_until_doctor_scrubs_it(self):
        self.ok("setup")
        text = f"---\nid: ci\ntitle: Walrus {TOKEN}\ntags: [{TOKEN}]\nowner: ops # {TOKEN}\n---\nPush with {TOKEN}.\n"
        path = self.type_note("ci.md", text)
        for command in ("get ci", "search walrus", "recall walrus", "tree", "list", "summary", "context", "compact"):
            self.assertEqual(self.quietly(*command.split()).code, 0)
        for command in ("export --scope all", "view", "history ci", "index"):
            self.assertEqual(self.quietly(*command.split()).code, 0)
        self.assertEqual(self.traces_of(CORE), [path.relative_to(self.home).as_posix()])
        report = self.quietly("doctor").json
        self.assertIn("ci.md", " ".join(check["detail"] for check in report["checks"] if not check["ok"]))
        self.assertEqual(read(path), text)
        self.quietly("doctor", "--fix")
        self.assert_no_trace()
        self.assertRegex(read(path), r"(?s)owner: ops.*Push with <redacted:github-token>\.")
        self.ok("doctor")

    def test_overwriting_or_archiving_the_note_does_not_copy_it_to_history(self):
        self.type_note("ci.md", f"Push with {TOKEN}.".encode("utf-16"))
        self.type_note("cd.md", f"Deploy with {TOKEN}.")
        self.type_note("broken.md", f"---\ntags: [a, {TOKEN}\n---\n{TOKEN}")
        self.send("write", [note("ci"), note("broken")])
        self.ok("archive", "cd")
        self.assertEqual(self.traces_of(CORE[:12]), [".agents/memory/notes/archive/decision/cd.md"])
        self.ok("restore", "ci", "--version", "1")
        self.assertEqual(self.node("ci")["body"], "Push with <redacted:github-token>.")

    def test_a_note_that_cannot_be_read_is_not_quoted_and_is_scrubbed_too(self):
        for number, line in enumerate([f"tags: [a, {TOKEN}", f"{TOKEN}", f"type: {TOKEN}", f"id: {ID_SHAPED_TOKEN}"]):
            self.type_note(f"n{number}.md", f"---\n{line}\n---\nText")
        self.assertTrue(self.quietly("tree").json["warnings"])
        self.assertEqual([name for name in self.traces_of(CORE[:12]) if not name.endswith(".md")], [])
        self.quietly("doctor", "--fix")
        self.assert_no_trace()

    def test_a_file_name_reaches_neither_the_index_nor_any_output(self):
        path = self.type_note(f"{TOKEN}.md", "Walrus migration")
        for command in ("index", "search walrus", "tree"):
            self.quietly(*command.split())
        self.assertEqual(self.traces_of(CORE), [path.relative_to(self.home).as_posix()])
        self.assertEqual(self.quietly("doctor").code, 1)
        self.quietly("doctor", "--fix")
        self.assert_no_trace()
        self.assertEqual(len(self.found("walrus")), 1)

    def test_handoffs_checkpoints_progress_and_history_are_covered_too(self):
        replies = [self.send("handoff write", HANDOFF).json, self.send("checkpoint", {"done": ["Tidied"]}).json]
        self.write(note("a"), note("a", body="Second"))
        paths = [reply["path"] for reply in (*replies, self.ok("progress", "tidy", "Half done"))]
        paths = [Path(path) for path in (*paths, *(self.store / "history" / "a").iterdir())]
        for path in paths:
            put(path, read(path).replace("Move orders", TOKEN).replace("Title of", TOKEN) + f"\n{TOKEN}\n")
        for command in ("handoff list", "handoff show", "context", "history a", "recall pricing"):
            self.assertEqual(self.quietly(*command.split()).code, 0)
        report = self.quietly("doctor").out
        self.assertEqual([path.name for path in paths if path.name not in report], [])
        self.quietly("doctor", "--fix")
        self.assert_no_trace()


class OwnAddress(Case):
    def test_the_git_identity_is_kept_and_other_addresses_go(self):
        put(self.home / ".gitconfig", "[user]\n\temail = me@acme.test\n")
        self.write(note("a", body="Commit as Me@Acme.test, not as you@acme.test or some@acme.test."))
        self.assertEqual(self.node("a")["body"], "Commit as Me@Acme.test, not as <redacted:email> or <redacted:email>.")

    def test_a_repositorys_identity_is_no_secret_when_read_from_elsewhere(self):
        repo = self.repo()
        repo.git("config", "user.email", "work@acme.test")
        self.write(note("a", body="Commit as work@acme.test."), cwd=repo)
        (self.store / "index.db").unlink()
        self.cli("doctor", "--fix")
        self.assertEqual(self.node("a")["body"], "Commit as work@acme.test.")


class FailedScan(Case):
    def test_if_the_scan_fails_the_write_fails(self):
        self.write(note("a"))
        before = snapshot(self.store / "notes")
        for command, stdin in {
            "write --from-json -": note("a", body="walrus"),
            "import -": [note("b", body="walrus")],
            "remember walrus": "",
            "handoff write --from-json -": {**HANDOFF, "orientation": "walrus"},
            "checkpoint --from-json -": {"done": ["walrus"]},
            "progress tidy walrus": "",
        }.items():
            with self.subTest(command):
                result = self.cli(*command.split(), stdin=stdin, prelude=BROKEN_SCAN)
                self.assertEqual(result.code, 1)
                self.assertNotRegex(result.out + result.err, "walrus|Traceback")
        self.assertEqual(self.traces_of("walrus"), [])
        self.assertEqual(snapshot(self.store / "notes"), before)


class ByTheirNeighbours(Case):
    def test_a_first_word_goes_when_the_title_or_id_calls_it_a_password(self):
        value = "Xr0ub" + "4dor9xQ"
        self.ok("remember", value, "--id", "admin-password")
        self.write(note("mail", title="SMTP password", body=f"{value} (rotated monthly)"))
        self.write(note("policy", title="SMTP password", body="Stored in the vault."))
        self.assertEqual((self.traces_of(value), self.node("policy")["body"]), ([], "Stored in the vault."))

    def test_one_field_does_not_excuse_the_next(self):
        self.write(note("a", tags=["release", "10.20.30.40"]))
        self.assertEqual(self.traces_of("10.20.30.40"), [])
