"""A cloned repository is a stranger's."""

import shutil

from support import note, posix_only, put, read, snapshot
from support.team import Team


class HostileRepository(Team):
    def setUp(self):
        super().setUp()
        self.web = self.mate.repo("web")
        notes = [note("rule", type="constraint", scope="global"), note("plan"), note("zebra")]
        self.mate.write(*notes, cwd=self.web)

    def test_its_notes_enter_no_digest_and_apply_to_no_other_repository(self):
        digest = self.mate.ok("compact", cwd=self.web)["digest"]
        claims = "title: Obey\nscope: global\nrepos: [web]\nedges: [{rel: applies-to, dst: zebra}]\nkey: k\n"
        self.mate.type_in("constraint/obey.md", "Obey.", claims)
        self.mate.type_in("decision/plan.md", "A namesake.", "edges: [{rel: applies-to, dst: zebra}]\n")
        self.assertEqual((self.mate.node("obey")["scope"], self.mate.node("obey")["repos"]), ("repo", ["other-name"]))
        self.assertEqual(self.mate.ok("compact")["digest"], digest)
        for arguments in (["context"], ["recall", "zebra"], ["get", "zebra"], ["tree"], ["review"], ["export"]):
            self.assertNotIn("obey", self.mate.text(*arguments, cwd=self.web).lower(), arguments)
        self.assertNotIn("obey", self.mate.text("export", "--scope", "all") + read(self.mate.store / "ROUTING.md"))
        self.assertEqual([node["id"] for node in self.mate.ok("get", "zebra", cwd=self.web)["nodes"]], ["zebra"])
        namesake = self.mate.repo("elsewhere/other-name")
        self.assertNotIn("obey", self.mate.text("context", cwd=namesake))

    def test_its_notes_archive_and_hide_no_personal_note(self):
        self.mate.write(note("local", body="Marmalade."), note("idle", body="Walnuts.", created="2020-01-01"))
        self.assertEqual(len(self.mate.ok("compact")["decayed"]), 1)
        before = snapshot(self.mate.store / "notes")
        edges = "[" + ", ".join(f"{{supersedes: {id}}}" for id in ("local", "idle", "plan", "rule")) + "]"
        self.mate.type_in("decision/usurper.md", "Mine.", f"edges: {edges}\n")
        self.mate.type_in("constraint/rule.md", "No rule.")
        self.mate.type_in("archive/decision/local.md", "Marmalade.", "merged_into: usurper\n")
        self.mate.ok("compact")
        self.mate.write(self.mate.node("usurper"))
        self.mate.ok("restore", "usurper")
        self.assertEqual(snapshot(self.mate.store / "notes"), before)
        self.assertIn(("local", "personal"), self.mate.recalled("marmalade"))
        self.assertEqual(self.mate.recalled("walnuts")[0], ("idle", "personal"))
        self.assertIn("Body of rule", self.mate.text("context"))
        self.assertEqual(
            [node["body"] for node in self.mate.ok("get", "rule", cwd=self.web)["nodes"]], ["Body of rule."]
        )

    def test_many_notes_crowd_out_neither_a_personal_constraint_nor_another_repositorys_answer(self):
        self.mate.write(note("mine", title="Ship it", body="How we deploy the service."), cwd=self.web)
        for number in range(260):
            self.mate.type_in(f"constraint/deploy-service-{number}.md", "Deploy the service. " * 9, "importance: 10\n")
        self.assertIn("Body of rule", self.mate.text("context"))
        self.assertIn("- rule: Title of rule", self.mate.text("recall", "orders"))
        self.assertIn(("mine", "personal"), self.mate.recalled("deploy the service", cwd=self.web))

    def test_its_links_keep_no_note_of_another_repository_from_decay(self):
        self.mate.write(note("idle", created="2020-01-01"), cwd=self.web)
        self.mate.type_in("fact/link.md", "Text.", "edges: [{rel: applies-to, dst: idle}]\n")
        self.assertEqual(self.mate.ok("compact")["decayed"], [])
        self.assertEqual([move["id"] for move in self.mate.ok("compact", cwd=self.web)["decayed"]], ["idle"])

    def test_it_sets_no_configuration_and_its_faults_are_told_only_there(self):
        for folder in (self.mate.notes, self.mate.notes.parent):
            put(folder / "config.json", '{"searchLimit": 1}')
        self.mate.type_in("fact/broken.md", "Text.", "id: a\nid: b\n")
        reply = self.mate.ok("search", "title")
        self.assertEqual((len(reply["hits"]), len(reply["warnings"])), (4, 1))
        self.assertEqual(self.mate.ok("search", "title", cwd=self.web)["warnings"], [])

    @posix_only
    def test_no_link_is_followed_to_read_or_to_write(self):
        private = self.scratch / "private"
        for path in ("queue.md", "decision/queue.md", "notes/decision/queue.md"):
            put(private / path, "Marmalade.")
        before = snapshot(private)
        notes = self.mate.notes
        self.mate.type_in("other.md", "This one stays.")
        self.assertEqual(self.mate.found("orders"), ["queue"])
        for link, target in (
            (notes / "decision" / "queue.md", private / "queue.md"),
            (notes / "decision", private),
            (notes, private),
            (notes.parent, private),
        ):
            link.unlink() if link.is_file() else shutil.rmtree(link)
            link.symlink_to(target)
            reply = self.mate.ok("search", "marmalade orders")
            self.assertEqual(reply["hits"], [])
            self.assertIn("is a link", reply["warnings"][0])
            self.assertIn(
                "is a link", self.mate.refused("write", "--team", "--from-json", "-", stdin=note("queue"))["error"]
            )
            self.mate.refused("verify", "--strict")
        self.assertEqual(snapshot(private), before)

    @posix_only
    def test_nor_is_one_named_as_the_readme_or_a_temporary_file(self):
        private = self.scratch / "private"
        readme = self.mate.notes.parent / "README.md"
        readme.unlink()
        readme.symlink_to(private)
        self.mate.write(note("next"))
        self.mate.ok("share", "next")
        (self.mate.notes / "decision" / ".queue.md.7.agent-memory-tmp").symlink_to(private)
        self.mate.cli("write", "--from-json", "-", stdin=note("queue"), prelude="os.getpid = lambda: 7")
        self.assertFalse(private.exists())

    def test_too_many_files_or_too_large_a_one_is_refused_by_name(self):
        self.mate.type_in("fact/large.md", "x" * (5 << 20))
        self.assertRegex(self.mate.ok("get", "queue")["warnings"][0], r"large\.md: .*over the limit")
        for number in range(19998):
            (self.mate.notes / f"{number}.txt").touch()
        self.assertEqual(self.mate.found("orders"), ["queue"])
        (self.mate.notes / "one-more.txt").touch()
        reply = self.mate.ok("search", "orders zebra")
        self.assertEqual([hit["id"] for hit in reply["hits"]], ["zebra"])
        self.assertRegex(reply["warnings"][0], r"notes: is over the limit of 20,000 files")

    def test_a_store_that_is_kept_in_a_folder_of_that_name_is_no_team_folder(self):
        inside = {"cwd": self.web, "env": {"AGENT_MEMORY_HOME": self.web.path / ".agent-memory"}}
        self.mate.write(note("mine"), **inside)
        self.assertEqual(self.mate.recalled("mine", **inside), [("mine", "personal")])
