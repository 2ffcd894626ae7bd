"""What a write says of redaction, `keepAddresses`, and notes that were stored before a scan could find them."""

from support import Case, note, put, read, snapshot, warnings_in
from support.made_up_secrets import made_up

HOSTS = "Write to `a.prod.internal`, read from `b.prod.internal`."
MASKED_HOSTS = "Write to `<redacted:internal-host>`, read from `<redacted:internal-host>`."
VALUE = made_up("‹a20›")


class SayingWhatWent(Case):
    def test_the_reply_shows_each_changed_line_as_saved_and_names_the_setting(self):
        record = note("db", body=f"Two databases.\n{HOSTS}\nThat is all.")
        result = self.cli("write", "--from-json", "-", stdin=record)
        self.assertEqual(result.out.splitlines()[1:], [f"> {MASKED_HOSTS}"])
        self.assertIn("keepAddresses", result.err)
        self.assertEqual(self.write({**record, "id": "other"})["written"][0]["redactedLines"], [MASKED_HOSTS])

    def test_a_credential_brings_no_word_of_addresses_and_a_long_line_is_shown_at_the_change(self):
        reply = self.write(note("a", body="word " * 500 + f"and the password is {VALUE} " + "word " * 500))
        (line,) = reply["written"][0]["redactedLines"]
        self.assertRegex(line, r"^….{0,100}the password is <redacted:password>.{0,200}…$")
        self.assertEqual(warnings_in(reply), [])

    def test_two_texts_that_redaction_makes_the_same(self):
        self.ok("remember", "Never deploy to 10.0.1.5")
        self.assertIn("redaction made the two the same", self.cli("remember", "Never deploy to 10.0.2.9").err)
        self.write(note("a", title="Target", body="10.0.1.5"))
        warnings = self.write(note("b", title="Target", body="10.0.2.9"))["warnings"]
        self.assertIn("redaction made the two the same", " ".join(warnings))

    def test_no_id_or_title_is_made_from_a_generated_value(self):
        doubtful = "0123456789abcdef" * 2  # with no cue near, it stays in the body
        (entry,) = self.ok("remember", f"Staging wants {doubtful} today")["written"]
        saved = self.node(entry["id"])
        self.assertEqual((saved["id"], saved["title"]), ("staging-wants-today", "Staging wants … today"))
        self.assertIn(doubtful, saved["body"])


class KeepAddresses(Case):
    TEXT = "ssh ci@a.prod.internal, 10.1.2.3 or ops@team.corp; not b.dev.internal, 10.2.0.9 or eve@a.prod.internal"
    KEPT = ("*.PROD.internal", "10.1.0.0/16", "*@team.corp")

    def test_only_what_is_listed_stays(self):
        self.configure(keepAddresses=self.KEPT)
        self.write(note("a", body=self.TEXT))
        kept, _, rest = self.node("a")["body"].partition(";")
        self.assertEqual(kept, self.TEXT.partition(";")[0])
        self.assertEqual(rest, " not <redacted:internal-host>, <redacted:private-ip> or <redacted:email>")
        self.assertEqual(self.ok("audit")["keepAddresses"], list(self.KEPT))

    def test_it_never_keeps_a_credential_or_reaches_an_export(self):
        self.configure(keepAddresses=["*", "*@*"])
        self.write(note("a", body=f"postgres://app:{VALUE}@db.internal/orders " + "and more words " * 20))
        self.assertIn("<redacted:url-password>@db.internal", self.node("a")["body"])
        self.assertNotIn("db.internal", self.text("export"))

    def test_a_repository_cannot_set_it(self):
        settings = '{"keepAddresses": ["*"]}'
        repo = self.repo(files={"config.json": settings, ".agent-memory/config.json": settings})
        self.write(note("a", body=HOSTS), cwd=repo)
        self.assertEqual(self.node("a")["body"], MASKED_HOSTS)

    def test_changing_it_shows_at_once_and_is_no_edit(self):
        self.configure(keepAddresses=["*.prod.internal"])
        self.write(note("a", body=HOSTS))
        files = snapshot(self.store / "notes")
        for kept, shown in (([], MASKED_HOSTS), (["*.internal"], HOSTS)):
            self.configure(keepAddresses=kept)
            self.assertEqual(self.node("a")["body"], shown)
        self.assertEqual((snapshot(self.store / "notes"), self.ok("history", "a")["versions"]), (files, []))

    def test_text_that_an_editor_overwrote_meanwhile_is_kept(self):
        path = put(self.store / "notes" / "fact" / "a.md", "Host is 10.0.0.5")
        self.node("a")
        put(path, "Host is gone for good")
        self.configure(keepAddresses=["*.internal"])
        self.assertEqual(len(self.ok("history", "a")["versions"]), 1)

    def test_a_bad_entry_is_named_and_keeps_nothing(self):
        for entry in ("10.0.0.0/99", "a.internal, b.internal", 7):
            self.configure(keepAddresses=["*.prod.internal", entry])
            reply = self.write(note("a", body=HOSTS))
            self.assertIn("keepAddresses must list patterns", reply["warnings"][0])
            self.assertEqual(self.node("a")["body"], MASKED_HOSTS)


class StoredAlready(Case):
    def test_a_doubtful_value_is_masked_and_named_and_its_file_is_left(self):
        text = f"---\nid: vpn\n---\nThe admin login takes {VALUE} for now.\npassword: marmalade\n"
        path = put(self.store / "notes" / "fact" / f"admin login {VALUE}.md", text)
        put(self.store / "notes" / "fact" / f"Use {VALUE} to login.md", "---\nid: named\ntitle: Named\n---\nText")
        self.assertEqual(self.ok("get", "vpn", "named")["warnings"], [])
        self.assertNotRegex(self.node("vpn")["body"], f"{VALUE}|marmalade")
        checks = {check["name"]: check for check in self.ok("doctor", "--fix")["checks"]}
        self.assertIn("admin login", checks["possible secrets"]["detail"])
        self.assertEqual(read(path), text)

    def test_doctor_scrubs_what_is_sure_and_nothing_beside_it(self):
        rest = f"\nThe admin login takes {VALUE}x on db.internal.\n"
        path = put(self.store / "notes" / "fact" / "db.md", f"DB_PASSWORD_RO={VALUE}{rest}")
        self.ok("doctor", "--fix")
        self.assertEqual(read(path), f"DB_PASSWORD_RO=<redacted:secret>{rest}")

    def test_a_doubt_in_an_earlier_version_is_kept_and_named(self):
        put(self.store / "notes" / "fact" / "db.md", "password: marmalade\n")
        self.write({"id": "db", "body": "Ask the platform team."})
        (version,) = self.ok("history", "db")["versions"]
        self.assertIn("marmalade", read(version["path"]))
        self.assertIn(version["path"], self.text("doctor"))
