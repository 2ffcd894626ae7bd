"""The administrator's policy: what it forbids and adds, that no user lifts it, and that a broken one fails closed."""

import json
import os
import random
import re
import string
import unittest

from support import WINDOWS, Case, chats, note, posix_only, put, read

import agent_memory

TOKEN = "zq-plum-4417"  # no built-in rule takes this for a secret
PATTERNS = {"secretPatterns": {"Acme token": r"\bzq-[a-z]{2,8}-[0-9]{4}\b"}}
URL = "nowhere://server/memory.git"  # git has no such transport, so even a broken guard would reach nothing


class Governed(Case):
    """The machine's file lies in the scratch folder, since only an administrator can write the real one."""

    forks_preludes = True

    def setUp(self):
        super().setUp()
        self.machine_file = self.scratch / "etc" / "policy.json"
        self.extra_file = self.scratch / "extra.json"

    def cli(self, *arguments, prelude="", **options):
        moved = f"agent_memory.machine_policy_file = lambda: {str(self.machine_file)!r}\n"
        return super().cli(*arguments, prelude=moved + prelude, **options)

    def deploy(self, **policy):
        put(self.machine_file, json.dumps(policy))

    def add_extra(self, **policy):
        self.env["AGENT_MEMORY_POLICY"] = str(put(self.extra_file, json.dumps(policy)))

    def have_chat(self, text):
        self.cwd = self.repo()
        chats.claude(self.home, os.path.realpath(self.cwd), "a", [(chats.START, chats.Typed(text))])
        self.configure(chats=True)


class Forbidding(Governed):
    def test_sync_to_a_url_is_refused_whatever_the_user_says_and_a_folder_still_works(self):
        self.write(note("a"))
        self.deploy(allowNetwork=False)
        self.add_extra(allowNetwork=True)
        self.configure(allowNetwork=True)
        self.assertIn(str(self.machine_file), self.refused("sync", URL, "--allow-network")["error"])
        self.assertEqual(self.ok("sync", self.scratch / "stick")["sent"], ["a"])

    def test_a_remembered_url_is_refused_too(self):
        self.write(note("a"))
        record = {"remote": URL, "store": os.path.realpath(self.store), "home": str(self.home)}
        put(self.store / "sync" / "remote.json", json.dumps(record))
        self.assertTrue(self.ok("audit")["usesNetwork"])
        self.add_extra(allowNetwork=False)
        for flags in ([], ["--dry-run"]):
            self.assertIn("forbids sync to a URL", self.refused("sync", *flags)["error"])
        self.assertFalse(self.ok("audit")["usesNetwork"])

    def test_the_guard_stops_a_transfer_and_a_chat_even_if_later_code_forgets_to_ask(self):
        self.have_chat("Hello")
        self.deploy(allowNetwork=False, allowChats=False)
        forgetful = "agent_memory.current_policy = lambda: lax\nlax = agent_memory.Policy()\n"
        forgetful += "lax.allows_network = lax.allows_chats = True"
        reply = self.refused("sync", URL, "--allow-network", prelude=forgetful)
        self.assertIn("may not run git", reply["error"])
        self.assertIn("may not read past chats", self.refused("chats", "list", prelude=forgetful)["error"])

    def test_past_chats_are_not_read_and_cannot_be_turned_on(self):
        self.have_chat("The marmalade server is slow")
        self.assertIn("marmalade", self.text("chats", "search", "marmalade"))
        self.deploy(allowChats=False)
        self.add_extra(allowChats=True)
        for arguments in (["chats", "search", "marmalade"], ["chats", "review"], ["setup", "--chats"]):
            self.assertIn("forbids reading past chats", self.refused(*arguments)["error"])
        self.assertNotIn("chat", self.text("recall", "marmalade server"))
        self.assertFalse(self.ok("audit")["readsChats"])
        self.assertIn("setup --no-chats", self.text("doctor"))
        self.ok("setup", "--no-chats")
        self.assertEqual(self.traces_of("marmalade", self.store), [])
        self.assertFalse(json.loads(read(self.store / "config.json"))["chats"])


class Adding(Governed):
    def test_the_companys_token_is_redacted_wherever_text_is_saved(self):
        self.have_chat(f"Use {TOKEN} for the orchard")
        self.add_extra(**PATTERNS)
        self.write(note("a", title=f"Use {TOKEN}", body=f"It is {TOKEN}.", tags=[TOKEN]))
        self.ok("remember", f"The gate takes {TOKEN}")
        self.ok("remember", f"The shed takes {TOKEN}", "--team")
        self.ok("progress", "port", f"Tried {TOKEN}")
        self.ok("handoff", "write", "--from-json", "-", stdin={"id": "t", "title": "Move", "next_action": TOKEN})
        self.assertIn("<redacted:acme-token>", self.text("chats", "search", "orchard"))
        self.assertEqual(self.node("a")["body"], "It is <redacted:acme-token>.")
        self.assertNotIn(TOKEN, self.refused("get", f"x {TOKEN}")["error"])
        self.assertEqual(self.traces_of(TOKEN, self.home / ".agents") + self.traces_of(TOKEN, self.cwd.path), [])

    def test_a_new_pattern_masks_what_was_saved_before_holds_it_back_from_sync_and_doctor_scrubs_it(self):
        self.have_chat(f"Use {TOKEN} for the orchard")
        self.write(note("a", body=f"It is {TOKEN}."))
        self.assertIn(TOKEN, self.text("chats", "search", "orchard") + self.text("get", "a"))
        self.deploy(**PATTERNS)
        for arguments in (["get", "a"], ["export"], ["chats", "search", "orchard"]):
            self.assertNotIn(TOKEN, self.text(*arguments))
        self.assertEqual(self.ok("sync", self.scratch / "stick")["sent"], [])
        self.ok("doctor", "--fix")
        self.assertEqual(self.traces_of(TOKEN, self.store), [])

    def test_a_users_kept_addresses_exempt_no_pattern_even_one_named_as_an_address(self):
        self.deploy(secretPatterns={"internal-host": r"vault[0-9]{1,2}\.corp"})
        self.configure(keepAddresses=["*"])
        self.write(note("a", body="Ask vault7.corp or ops@vault8.corp now."))
        self.assertNotIn("vault", self.node("a")["body"])

    def test_a_pattern_counts_whatever_it_is_called(self):
        for name in ("comments_api_key", "$token", "//token"):
            self.deploy(secretPatterns={name: PATTERNS["secretPatterns"]["Acme token"]})
            self.write(note("a", body=f"It is {TOKEN}."))
            self.assertEqual(self.traces_of(TOKEN, self.store), [])

    def test_a_pattern_that_matches_a_replys_key_does_not_break_the_reply(self):
        self.deploy(secretPatterns={"odd": r"\berror\b"})
        self.assertIn("no note", self.refused("get", "nope")["error"])

    def test_addresses_and_subscriptions_come_from_the_machines_file_alone(self):
        for name in ("ours", "other"):
            put(self.scratch / name / f"{name}.md", f"# Rule of {name}\n")
        self.deploy(keepAddresses=["10.1.0.0/16"], subscriptions=[str(self.scratch / "ours")])
        self.add_extra(keepAddresses=["*"], subscriptions=[str(self.scratch / "other")])
        self.configure(keepAddresses=["10.2.0.0/16"])
        self.write(note("a", body="Hosts at 10.1.3.4:80, 10.2.3.4:80 and 10.3.3.4:80."))
        self.assertEqual(self.node("a")["body"], "Hosts at 10.1.3.4:80, 10.2.3.4:80 and <redacted:private-ip>:80.")
        self.assertEqual(self.found("rule"), ["ours"])
        self.assertIn("policy", self.refused("subscribe", self.scratch / "ours", "--remove")["error"])
        self.ok("engagement", "use", "acme")
        self.assertEqual([entry["source"] for entry in self.ok("subscribe")["subscriptions"]], ["policy"])

    def test_audit_prints_the_policy_in_force(self):
        self.assertEqual(self.ok("audit")["policy"]["files"], [])
        self.deploy(allowChats=False, _comment="Ticket 7")
        self.add_extra(**PATTERNS)
        reply = self.ok("audit")
        files = [str(self.machine_file), str(self.extra_file)]
        rest = {"error": None, "allowNetwork": True, "allowChats": False, "keepAddresses": [], "subscriptions": []}
        self.assertEqual(reply["policy"], {"files": files, **rest, **PATTERNS})
        self.assertIn("acme-token", reply["redactionKinds"])
        self.assertIn('"allowChats": false', self.text("audit"))

    def test_the_file_is_read_as_notepad_and_powershell_save_it(self):
        for encoding in ("utf-8-sig", "utf-16"):
            put(self.machine_file, '{\r\n  "allowChats": false\r\n}\r\n'.encode(encoding))
            policy = self.ok("audit")["policy"]
            self.assertEqual((policy["error"], policy["allowChats"], policy["allowNetwork"]), (None, False, True))


class Broken(Governed):
    def test_each_kind_of_fault_is_named_with_its_file(self):
        faults = {
            "": "line 1",
            '{"allowNetwork": false,}': "line 1",
            "[]": "expected an object",
            '{"allowNetwork": "false"}': "at allowNetwork: expected",
            '{"allownetwork": false}': "at allownetwork: the keys are",
            '{"subscriptions": ["handbook"]}': "full path",
            '{"secretPatterns": {"a": 7}}': "pattern a",
            '{"keepAddresses": ["10.0.0.0/88"]}': "keepAddresses",
            '{"secretPatterns": {"slow": "(a+)+b"}}': "pattern slow: .*bounded repeats",
            "[" * 100000: "recursion",
        }
        for text, cause in faults.items():
            with self.subTest(text[:40]):
                put(self.machine_file, text)
                error = self.refused("remember", "Tabs, not spaces")["error"]
                self.assertIn(str(self.machine_file), error)
                self.assertRegex(error, f"(?i){cause}|stack")

    def test_its_sound_patterns_and_subscriptions_still_hold(self):
        self.write(note("a", body=f"It is {TOKEN}."))
        handbook = put(self.scratch / "handbook" / "rule.md", "# A rule\n").parent
        patterns = {"bad": "(", "_comment": "Ours (see the wiki)", **PATTERNS["secretPatterns"]}
        self.deploy(allowChat=False, secretPatterns=patterns, subscriptions=[str(handbook)])
        self.assertEqual((self.node("a")["body"], self.found("rule")), ("It is <redacted:acme-token>.", ["rule"]))

    def test_the_sound_entries_of_a_list_still_hold(self):
        self.write(note("a"))
        handbook = put(self.scratch / "handbook" / "rule.md", "# A rule\n").parent
        self.deploy(subscriptions=["near", str(handbook)], keepAddresses=["a b", "10.1.0.0/16"])
        policy = self.ok("audit")["policy"]
        self.assertEqual((policy["keepAddresses"], self.found("rule")), (["10.1.0.0/16"], ["rule"]))
        self.assertIn('"near"', policy["error"])

    def test_a_trial_by_the_variable_finds_the_faults_that_the_machines_file_would_have(self):
        for setting in ({"keepAddresses": ["a b"]}, {"subscriptions": ["handbook"]}):
            self.add_extra(**setting)
            self.assertIn(next(iter(setting)), self.ok("audit")["policy"]["error"])

    @posix_only
    def test_a_link_to_a_share_that_is_gone_is_no_absent_policy(self):
        self.machine_file.parent.symlink_to(self.scratch / "share")
        self.assertFalse(self.ok("audit")["policy"]["allowNetwork"])
        (self.scratch / "share").mkdir()
        self.assertTrue(self.ok("audit")["policy"]["allowNetwork"])
        self.machine_file.symlink_to(self.scratch / "gone.json")
        self.assertFalse(self.ok("audit")["policy"]["allowNetwork"])

    def test_nothing_is_saved_synced_or_read_of_chats_but_notes_are_read_and_the_fault_is_told(self):
        self.have_chat("Hello")
        self.write(note("a", type="constraint"))
        self.env["AGENT_MEMORY_POLICY"] = str(self.extra_file)  # it does not exist
        writes = [
            ["remember", "Tabs"],
            ["archive", "a"],
            ["progress", "port", "Half"],
            ["sync", self.scratch / "stick"],
            ["sync", URL, "--allow-network"],
            ["chats", "list"],
            ["export"],
            ["view"],
        ]
        for arguments in writes:
            self.assertIn(str(self.extra_file), self.refused(*arguments)["error"])
        self.assertIn("policy", self.refused("doctor")["error"])
        self.assertIn(str(self.extra_file), self.ok("recall", "title")["warnings"][0])
        self.assertRegex(self.ok("context")["text"], "(?s)policy is not readable.*Title of a")
        policy = self.ok("audit")["policy"]
        self.assertEqual((policy["allowNetwork"], policy["allowChats"]), (False, False))


class Patterns(unittest.TestCase):
    def is_accepted(self, pattern):
        try:
            agent_memory._check_secret_pattern(pattern)
        except (ValueError, OverflowError, re.error):
            return False
        return True

    def test_the_usual_shapes_of_tokens_are_accepted(self):
        usual = r"""acme_[A-Za-z0-9]{32} \bACME-\d{4}-[A-Z]{2,6}-\w{10,200}\b (?i)corp[-_]?key[0-9a-f]{16,64}
            x1\.[\w-]{10,200}\.[\w-]{10,200}\.[\w-]{10,200} key[a-z]{20,40}end tok/[^\s]{8,64}={0,2} mật_[0-9]{6}"""
        self.assertEqual([pattern for pattern in usual.split() if not self.is_accepted(pattern)], [])

    def test_what_could_be_slow_is_no_pattern_or_would_redact_ordinary_text_is_refused(self):
        others = r"""acme_\w+ acme.* acme\d{3,} (acme){2} acme|corp (?=acme)\w{4} (abcd)\1 acme\d{1,3}? acme\d{2}{2}
            \w{1,60}\w{1,60}\w{2,60}x a{2,90}b?a{2,90}c (?i)[a-z]{2,99}[A-Z]{2,99}! acme\d{99999999999} acme[ acme[z-a]
            acme\d{5,2} \d? \b \w{32,990}\b \b[0-9a-f]{40}\b \b\d{4}\b constraint \bzq q
            [Ā-ž]{2,99}[ā-ż]{2,99}! [\u0100-\u0200]{2,99}[\u0100-\u0200]{2,99}!"""
        self.assertEqual([pattern for pattern in ["", *others.split()] if self.is_accepted(pattern)], [])

    def test_no_text_makes_the_check_fail_in_another_way(self):
        chance = random.Random(30)
        pieces = [*string.punctuation, "abcd", r"\d", "[a-f]", "{2,4}", r"\b", "é", "\n"]
        samples = ["".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(2000)]
        accepted = [sample for sample in samples if "[[" not in sample and self.is_accepted(sample)]
        self.assertTrue(accepted)
        self.assertEqual([sample for sample in accepted if re.compile(sample).groups or re.match(sample, "")], [])


class Place(Case):
    def test_the_machines_file_is_where_no_variable_moves_it(self):
        moved = dict.fromkeys(("ProgramFiles", "ProgramW6432", "ProgramData", "XDG_CONFIG_DIRS"), self.scratch)
        place = re.search(r"Policy: none at (.*)", self.text("audit", env=moved))[1]
        expected = r"C:\\Program Files\\" if WINDOWS else "(/etc|/Library/Application Support)/"
        self.assertRegex(place, rf"^{expected}agent-memory.policy\.json")
