"""What a person typed into a file stays there byte for byte, whatever the program does around it."""

from pathlib import Path

from support import Case, note, put, read, snapshot
from support.mcp import HANDOFF

TOKEN = "ghp_" + "k3J9x" * 7 + "Q"
SCRUBBED = "<redacted:github-token>"
IP, EMAIL, HOST = "10.20.30.40", "oncall@northwind-ops.net", "db1.prod.internal"
ADDRESSES = f"Reach {IP} or {HOST}, then tell {EMAIL}."
# Each encoding, with words that it can hold and a line end.
FORMS = {
    "utf-8": ("Café 連接", "\n"),
    "utf-8-sig": ("Café 連接", "\r\n"),
    "utf-16": ("Café 連接", "\r\n"),
    "cp1252": ("Café – €5", "\r\n"),
    "cp1251": ("Сервер базы", "\n"),
    "shift-jis": ("接続、本番サーバー", "\r\n"),
}
NOT_UNICODE = ("cp1252", "cp1251", "shift-jis")


def page(encoding="utf-8", body=ADDRESSES, fields="created: 2020-01-01"):
    """A decision as a person types it, in a layout that the program would not choose."""
    words, line_end = FORMS[encoding]
    head = f"# Ask {EMAIL}: {words}\nTitle:   'Primary at {IP}'  # {words}\n{fields}\ntype: decision\nhost: {HOST}\n"
    return f"---\n{head}---\n\n\n{words}  \n\t{body}\n\n\n".replace("\n", line_end).encode(encoding)


class ByHand(Case):
    def place(self, data, name="decision/db.md"):
        return put(self.store / "notes" / name, data)

    def place_every_form(self, fields="created: 2020-01-01"):
        """A note in each encoding, which is also its id. Returns the bytes by id."""
        typed = {encoding: page(encoding, f"{ADDRESSES} In {encoding}.", fields) for encoding in FORMS}
        for id, data in typed.items():
            self.place(data, f"decision/{id}.md")
        return typed

    def file(self, name="decision/db.md"):
        return (self.store / "notes" / name).read_bytes()

    def versions(self, id="db"):
        return [path.read_bytes() for path in sorted((self.store / "history" / id).glob("*.md"))]

    def assert_kept(self, before, after, encoding="utf-8"):
        """`after` is `before`, but for lines that were added to its frontmatter."""
        old, new = (data.decode(encoding, "replace").splitlines(keepends=True) for data in (before, after))
        self.assertEqual([line for line in new if line in old], old)
        self.assertEqual({line.endswith("\r\n") for line in new}, {old[0].endswith("\r\n")})
        self.assertEqual((after[:4], after[-60:]), (before[:4], before[-60:]))

    def assert_all_kept(self, typed, folder):
        for encoding, data in typed.items():
            with self.subTest(encoding):
                self.assert_kept(data, self.file(f"{folder}/{encoding}.md"), encoding)


class ChangesOfMetadata(ByHand):
    def test_archive_and_restore(self):
        typed = self.place_every_form()
        for id in typed:
            self.ok("archive", id)
        self.assert_all_kept(typed, "archive/decision")
        for id in typed:
            self.ok("restore", id)
        self.assertEqual({id: self.file(f"decision/{id}.md") for id in typed}, typed)

    def test_decay(self):
        typed = self.place_every_form()
        self.ok("compact")
        self.assert_all_kept(typed, "archive/decision")

    def test_a_tag(self):
        typed = self.place_every_form()
        self.write(*({"id": id, "tags": ["ops"]} for id in typed))
        self.assert_all_kept(typed, "decision")
        self.assertCountEqual(self.found("primary", "--tag", "ops"), typed)

    def test_being_superseded(self):
        typed = self.place_every_form()
        self.write(*(note(f"after-{id}", supersedes=id) for id in typed))
        self.assert_all_kept(typed, "archive/decision")

    def test_taking_over_a_twin(self):
        typed = self.place_every_form("created: 2020-01-01\nimportance: 9")
        for id, data in typed.items():
            twin = data.decode(id).replace("created: 2020", "tags: [ops]\ncreated: 2021")
            self.place(twin.encode(id), f"decision/twin-{id}.md")
        self.assertCountEqual([entry["into"] for entry in self.ok("compact")["merged"]], typed)
        self.assert_all_kept(typed, "decision")

    def test_being_merged_into_a_twin(self):
        typed = self.place_every_form()
        for id, data in typed.items():
            self.place(data.decode(id).replace("created: 2020", "created: 2019").encode(id), f"decision/twin-{id}.md")
        self.assertCountEqual([entry["id"] for entry in self.ok("compact")["merged"]], typed)
        self.assert_all_kept(typed, "archive/decision")

    def test_a_note_whose_link_follows_a_merge(self):
        self.write(*(note(id, title="Same", body="Same.") for id in "ab"))
        self.place(page(fields="edges: [{rel: depends-on, dst: b}]"))
        self.ok("compact")
        self.assertEqual(self.node("db")["edges"], [{"rel": "depends-on", "dst": "a"}])
        self.assert_kept(page(fields="").replace(b"\n\ntype", b"\ntype"), self.file())

    def test_a_new_type(self):
        self.place(page("cp1251"))
        self.write({"id": "db", "type": "system"})
        self.assert_kept(
            page("cp1251").replace(b"type: decision", b"type: system"), self.file("system/db.md"), "cp1251"
        )

    def test_confirming(self):
        self.place(page("cp1251"))
        self.ok("verify", "db", "--confirm")
        self.assert_kept(page("cp1251"), self.file(), "cp1251")

    def test_a_file_without_frontmatter(self):
        typed = f"# Сервер\r\n\r\n{ADDRESSES}  \r\n\r\n".encode("cp1251")
        self.place(typed)
        self.write({"id": "db", "tags": ["ops"]})
        self.ok("archive", "db")
        self.assertEqual(self.file("archive/decision/db.md")[-len(typed) :], typed)
        self.assertEqual(self.node("db")["tags"], ["ops"])

    def test_a_typed_credential_stays_in_its_own_file_and_reaches_no_other(self):
        typed = page(body=f"Push with {TOKEN}.")
        self.place(typed)
        self.write({"id": "db", "tags": ["ops"]})
        self.ok("archive", "db")
        self.assert_kept(typed, self.file("archive/decision/db.md"))
        self.assertEqual(self.traces_of(TOKEN, self.store), ["notes/archive/decision/db.md"])


class Masking(ByHand):
    def test_addresses_are_masked_in_all_output_and_in_the_index(self):
        self.place(page())
        self.write({"id": "db", "tags": ["ops"]})
        commands = "get db|search primary|recall primary|tree|list|history db|export|doctor|index|view"
        results = [self.cli("--json", *command.split()) for command in commands.split("|")] + [self.cli("get", "db")]
        printed = "".join(result.out + result.err for result in results)
        for address in (IP, EMAIL, HOST):
            self.assertNotIn(address, printed)
            holders = [name for name in self.traces_of(address, self.store) if not name.startswith("history/")]
            self.assertEqual(holders, ["notes/decision/db.md"])

    def test_writing_back_what_get_returned_does_not_replace_the_real_text(self):
        for encoding in ("utf-8", "shift-jis"):
            with self.subTest(encoding):
                self.open_sandbox()
                self.place(page(encoding))
                node = self.node("db")
                self.write({"id": "db", "title": node["title"], "body": node["body"], "tags": ["ops"]})
                self.assert_kept(page(encoding), self.file(), encoding)
                self.assertEqual(self.node("db")["tags"], ["ops"])

    def test_notes_that_differ_only_in_an_address_are_not_merged(self):
        for id, address in (("db", "10.0.1.5"), ("other", "10.0.2.9")):
            self.place(page(body=f"Never deploy to {address}."), f"decision/{id}.md")
        self.assertEqual(self.ok("compact")["merged"], [])


class History(ByHand):
    def test_an_overwritten_version_keeps_its_addresses_and_encoding(self):
        typed = self.place_every_form()
        self.write(*map(note, typed))
        for encoding, data in typed.items():
            with self.subTest(encoding):
                (version,) = self.versions(encoding)
                self.assert_kept(data, version, encoding)

    def test_a_restored_version_has_them_again(self):
        self.place(page("cp1251"))
        self.write(note("db"))
        self.ok("restore", "db", "--version", "1")
        self.assert_kept(page("cp1251"), self.file(), "cp1251")

    def test_a_version_loses_its_credential_and_nothing_else(self):
        self.place(page("cp1251", f"{ADDRESSES} Push with {TOKEN}."))
        self.write(note("db"))
        (version,) = self.versions()
        self.assert_kept(page("cp1251", f"{ADDRESSES} Push with {SCRUBBED}."), version, "cp1251")

    def test_an_unreadable_file_that_is_written_over_keeps_its_addresses(self):
        broken = f"---\ntags: [Сервер\n---\n{ADDRESSES}\n".encode("cp1251")
        self.place(broken)
        self.write(note("db"))
        self.assertEqual(self.versions(), [broken])


class Doctor(ByHand):
    def test_fix_leaves_addresses_in_notes_and_history(self):
        self.place(page())
        put(self.store / "history" / "db" / "000001-0a1b2c3d.md", page("cp1251"))
        self.ok("doctor", "--fix")
        self.assertEqual((self.file(), self.versions()), (page(), [page("cp1251")]))

    def test_fix_replaces_a_credential_and_no_other_byte(self):
        for encoding in FORMS:
            self.place(page(encoding, f"{ADDRESSES} Push with {TOKEN}."), f"decision/{encoding}.md")
        self.ok("doctor", "--fix")
        for encoding in FORMS:
            with self.subTest(encoding):
                expected = page(encoding, f"{ADDRESSES} Push with {SCRUBBED}.")
                self.assertEqual(self.file(f"decision/{encoding}.md"), expected)

    def test_a_read_names_each_file_that_is_not_unicode_and_no_other(self):
        paths = {encoding: self.place(page(encoding), f"decision/{encoding}.md") for encoding in FORMS}
        for attempt in ("as it is indexed", "from the index"):
            with self.subTest(attempt):
                warnings = "\n".join(text for text in self.ok("search", "primary")["warnings"] if "not UTF-8" in text)
                self.assertCountEqual([name for name, path in paths.items() if str(path) in warnings], NOT_UNICODE)

    def test_doctor_names_such_a_file_as_advice(self):
        path = self.place("# 接続\n\n本番サーバー\n".encode("shift-jis"))
        advice = "\n".join(check["detail"] for check in self.ok("doctor")["checks"] if check["advice"])
        self.assertIn(str(path), advice)
        self.assertIn("not UTF-8", advice)


class WorkingState(Case):
    TYPED = f"\nСервер базы: {ADDRESSES}\n".encode("cp1251")

    def hand_off(self, **fields):
        return Path(self.ok("handoff", "write", "--from-json", "-", stdin={**HANDOFF, **fields})["path"])

    def checkpoint(self, item):
        return Path(self.ok("checkpoint", "--from-json", "-", stdin={"done": [item]})["path"])

    def type_into(self, path, typed=TYPED):
        put(path, path.read_bytes() + typed)
        return path.read_bytes()

    def one_of_each(self):
        handoff, progress = self.hand_off(), Path(self.ok("progress", "port", "Half done")["path"])
        return [handoff, handoff.with_name("index.md"), self.checkpoint("Parser"), progress]

    def test_the_previous_handoff_is_kept_as_it_was_typed(self):
        typed = self.type_into(self.hand_off())
        path = self.hand_off(next_action="Port billing")
        self.assertEqual(path.with_name("move-orders.prev.md").read_bytes(), typed)

    def test_the_list_of_handoffs_keeps_what_was_typed_there(self):
        index = self.hand_off().with_name("index.md")
        self.type_into(index)
        self.hand_off(id="another")
        self.assertIn(self.TYPED, index.read_bytes())

    def test_a_second_checkpoint_keeps_what_was_typed_into_the_first(self):
        path = self.checkpoint("Morning")
        typed = self.type_into(path)
        self.checkpoint("Evening")
        self.assertEqual(path.read_bytes()[-len(typed) :], typed)

    def test_doctor_fix_leaves_addresses(self):
        paths = self.one_of_each()
        typed = [self.type_into(path) for path in paths]
        self.ok("doctor", "--fix")
        self.assertEqual([path.read_bytes() for path in paths], typed)

    def test_doctor_fix_replaces_a_credential_and_no_other_byte(self):
        paths = self.one_of_each()
        typed = [self.type_into(path, self.TYPED + f"Push with {TOKEN}.\r\n".encode()) for path in paths]
        self.ok("doctor", "--fix")
        expected = [data.replace(TOKEN.encode(), SCRUBBED.encode()) for data in typed]
        self.assertEqual([path.read_bytes() for path in paths], expected)

    def test_reading_masks_the_addresses_and_changes_no_file(self):
        for path in self.one_of_each():
            self.type_into(path)
        before = snapshot(self.home / ".agents" / "handoffs")
        self.assertNotIn(IP, self.text("context") + self.text("handoff", "show"))
        self.assertEqual(snapshot(self.home / ".agents" / "handoffs"), before)


class SentBack(Case):
    TYPED = "---\naliases: [10.0.1.5, 10.0.1.6]\n---\nUse 10.0.1.5\nAvoid 10.0.1.6\nTpyo\n"

    def setUp(self):
        super().setUp()
        self.path = put(self.store / "notes" / "a.md", self.TYPED)
        self.shown = self.node("a")

    def test_masked_lines_and_items_keep_their_text_when_others_change(self):
        body = self.shown["body"].replace("Tpyo", "Typo")
        reply = self.write({"id": "a", "body": body, "aliases": [*self.shown["aliases"], "new"]})
        self.assertIn("Use 10.0.1.5\nAvoid 10.0.1.6\nTypo\n", read(self.path))
        self.assertEqual((read(self.path).count("10.0.1."), reply["warnings"]), (4, []))

    def test_changing_a_masked_line_says_that_the_placeholder_was_saved(self):
        (warning,) = self.write({"id": "a", "body": self.shown["body"].replace("Use", "Try")})["warnings"]
        self.assertIn("placeholder", warning)

    def test_a_line_never_gets_the_address_of_another_that_is_masked_alike(self):
        put(self.path, "Staging\nhost 10.0.1.5\nProduction\nhost 10.0.2.9\n")
        reply = self.write({"id": "a", "body": self.node("a")["body"].split("\n", 2)[2]})
        self.assertEqual(("10.0.1.5" in read(self.path), "placeholder" in reply["warnings"][0]), (False, True))

    def test_a_redaction_in_one_field_leaves_the_others_that_were_sent_back(self):
        self.write({"id": "a", "title": "Hosts beside 10.0.9.9", "body": self.shown["body"]})
        self.assertIn("Use 10.0.1.5\nAvoid 10.0.1.6\n", read(self.path))

    def test_another_address_is_a_change_though_it_is_masked_alike(self):
        self.write({"id": "a", "body": "Use 10.0.9.8\nAvoid 10.0.9.9\nTpyo"})
        self.assertNotIn("Use 10.0.", read(self.path))

    def test_undoing_a_hand_edit_says_that_the_version_is_masked(self):
        put(self.path, self.TYPED.replace("Tpyo", "Junk"))
        self.assertIn("placeholder", self.ok("restore", "a", "--version", "1")["warnings"][0])
        self.assertEqual(len(self.traces_of("Use 10.0.1.5", self.store / "history")), 1)

    def test_a_credential_that_yaml_folded_is_scrubbed_without_touching_the_body(self):
        body = "日本語の文章です。\n".encode("shift_jis")
        put(self.path, b"---\nsource: >\n  password:\n  hunter2Xyz9\n---\n" + body)
        self.ok("doctor", "--fix")
        self.assertEqual((self.traces_of("hunter2Xyz9"), self.path.read_bytes().endswith(body)), ([], True))
