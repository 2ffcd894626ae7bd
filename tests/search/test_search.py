"""`search` finds what a person means, in any script, and a miss is a miss."""

import unittest

from support import Case, Sandbox, note, warnings_in

LIBRARY = {
    "generated-config": ("Generated files", "DO NOT edit app.config.ts by hand."),
    "commit-checks": ("Formatting", "The pre-commit step formats staged files."),
    "native-engine": ("The engine is written in C++", "It links statically."),
    "editor-tools": ("The editor is written in C#", "C# was chosen since the team knows C# well."),
    "firmware": ("The firmware is written in C", "Plain C, and only C."),
    "desktop-runtime": ("The desktop app targets .NET", "Long-term releases only."),
    "fishing": ("A safety net for deploys", "The net catches bad builds."),
    "pool-zh": ("故障记录", "重启redis后连接池已满"),
    "release-zh": ("发布流程", "每周二发布新版本"),
    "backup-ja": ("運用メモ", "データベースのバックアップは毎晩実行されます"),
    "deploy-ko": ("운영 규칙", "배포는 금요일에 하지 않습니다"),
    "cache-ko": ("캐시 만료", "캐시 삭제 금지"),
    "migrations-ru": ("Порядок", "Все миграции выполняются вручную"),
    "meeting-place": ("Lunch at the Café", "Ask for the crème brûlée."),
    "office-vi": ("Văn phòng Đà Nẵng", "Tầng ba."),
    "street-de": ("Die Hauptstraße", "Zweiter Eingang."),
    "lookup": ("Profile lookups", "Always go through getUserById, which caches."),
    "limits": ("Upload sizes", "MAX_UPLOAD_BYTES caps them; see parse_http_header and XMLHttpRequest."),
    "cluster": ("We run on Kubernetes", "Three nodes in each zone."),
    "retry-policy": ("Failed deliveries", "Webhooks are retried with exponential backoff."),
    "hashing": ("Checksums", "We use sha256 and oauth2 throughout, on ipv6."),
}


class Words(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.box = Sandbox().open_sandbox()
        cls.box.write(*(note(id, title=title, body=body) for id, (title, body) in LIBRARY.items()))

    def assert_first(self, expected):
        for question, id in expected.items():
            with self.subTest(question):
                self.assertEqual(self.box.found(question)[:1], [id])

    def test_operators_and_punctuation_are_plain_words(self):
        self.assert_first(
            {
                "DO NOT edit app.config.ts": "generated-config",
                "what's pre-commit?": "commit-checks",
                'NEAR("webhooks" OR': "retry-policy",
                "body:backoff AND ^(": "retry-policy",
            }
        )

    def test_no_question_is_an_error(self):
        for question in ('"', "*", "a:b", "'; DROP TABLE note; --", "%_\\", "🎉", "\u0301", "zq " * 3000):
            with self.subTest(question[:30]):
                reply = self.box.ok("search", question)
                self.assertGreaterEqual(reply["total"], len(reply["hits"]))

    def test_symbols_tell_languages_apart(self):
        self.assert_first({"C++": "native-engine", "c#": "editor-tools", "C": "firmware", ".NET": "desktop-runtime"})

    def test_chinese_is_found_without_spaces(self):
        self.assert_first(dict.fromkeys(["连接", "连接池", "redis", "池", "为什么连接池满了"], "pool-zh"))

    def test_japanese_is_found_in_either_width(self):
        self.assert_first(dict.fromkeys(["バックアップ", "毎晩", "ﾊﾞｯｸｱｯﾌﾟ"], "backup-ja"))

    def test_korean_is_found_with_or_without_a_particle(self):
        self.assert_first({"배포": "deploy-ko", "배포를": "deploy-ko", "캐시는": "cache-ko"})

    def test_inflections_match(self):
        self.assert_first({"миграция": "migrations-ru", "МИГРАЦИЙ": "migrations-ru", "retrying": "retry-policy"})

    def test_accents_are_optional(self):
        self.assert_first(
            {
                "cafe": "meeting-place",
                "CAFE\u0301": "meeting-place",
                "da nang": "office-vi",
                "hauptstrasse": "street-de",
            }
        )

    def test_identifiers_match_whole_in_part_or_in_another_style(self):
        self.assert_first(dict.fromkeys(["user by id", "getUser", "getuserbyid", "get_user_by_id"], "lookup"))
        self.assert_first(dict.fromkeys(["max bytes", "parseHttpHeader", "xml request"], "limits"))

    def test_a_name_matches_with_or_without_its_number(self):
        self.assert_first(dict.fromkeys(["sha256", "SHA-256", "oauth"], "hashing"))

    def test_a_star_asks_for_a_prefix(self):
        self.assert_first({"kube*": "cluster", "ku*": "cluster"})

    def test_a_note_is_found_by_its_own_id(self):
        self.assert_first({id: id for id in ("retry-policy", "meeting-place", "cache-ko")})

    def test_one_wrong_missing_extra_or_swapped_letter_is_forgiven(self):
        self.assert_first(dict.fromkeys(["kubernetis", "kubrnetes", "kuberrnetes", "kubenretes"], "cluster"))
        self.assert_first({"exponentail": "retry-policy", "wbhook": "retry-policy", "redsi": "pool-zh"})

    def test_a_miss_is_a_miss(self):
        for question in ("what is the zorblax", "how do we do it with a zorblax?", "火山", "вулкан"):
            with self.subTest(question):
                reply = self.box.ok("search", question)
                self.assertEqual((reply["hits"], reply["total"]), ([], 0))


class Ranking(Case):
    def test_titles_and_aliases_outrank_bodies_and_tags_are_searched(self):
        self.write(
            note("a", body="It mentions invoices once."),
            note("b", title="Invoices"),
            note("c", aliases=["invoices"]),
            note("d", tags=["ledger"]),
        )
        found = self.found("invoices")
        self.assertEqual((sorted(found[:2]), found[2:]), (["b", "c"], ["a"]))
        self.assertEqual(self.found("ledger"), ["d"])

    def test_any_word_matches_and_more_words_rank_higher(self):
        self.write(note("a", body="Queue workers."), note("b", body="Queue retries."), note("c"))
        self.assertEqual(self.found("queue", "retries", "zorblax"), ["b", "a"])

    def test_a_rare_word_outweighs_a_common_one_said_twice(self):
        common = [note(f"common-{number}", body=f"Queue, queue {number}.") for number in range(5)]
        self.write(*common, note("rare-word", body="Sharding is planned."))
        found = self.found("queue sharding")
        self.assertEqual((found[0], len(found)), ("rare-word", 6))

    def test_words_that_stand_together_outrank_the_same_words_apart(self):
        self.write(
            note("apart", body="Connection one two three four five six pool."),
            note("together", body="One two three connection pool four five six."),
        )
        first, second = self.ok("search", "connection pool")["hits"]
        self.assertEqual((first["id"], second["id"]), ("together", "apart"))
        self.assertGreater(first["score"], second["score"] * 1.01)  # more than being written a moment later gives

    def test_importance_and_recency_break_ties(self):
        self.write(
            note("a", body="Sharding.", importance=2),
            note("b", body="Sharding.", importance=9),
            note("c", body="Batching.", updated="2015-01-01T00:00:00Z"),
            note("d", body="Batching."),
        )
        self.assertEqual(self.found("sharding"), ["b", "a"])
        self.assertEqual(self.found("batching"), ["d", "c"])

    def test_importance_and_recency_never_bury_the_right_old_note(self):
        self.write(
            note("old", title="Why orders use a queue", importance=1, updated="2015-01-01T00:00:00Z"),
            note("new", title="Orders dashboard colours", importance=10),
        )
        self.assertEqual(self.found("why do orders use a queue"), ["old", "new"])


class Results(Case):
    def test_ten_hits_by_default_with_the_total_and_how_to_see_more(self):
        self.write(*(note(f"n{number}", body=f"Quota {number}.") for number in range(13)))
        reply = self.ok("search", "quota")
        self.assertEqual((len(reply["hits"]), reply["total"]), (10, 13))
        self.assertLessEqual({"id", "type", "title", "snippet", "score"}, reply["hits"][0].keys())
        scores = [hit["score"] for hit in reply["hits"]]
        self.assertEqual(scores, sorted(scores, reverse=True))
        self.assertRegex(self.text("search", "quota", "--limit", "2"), r"2 of 13.*--limit")

    def test_the_snippet_is_short_and_shows_the_match(self):
        filler = "Nothing of interest here. " * 40
        for id, question, shown in (("a", "turbine", "turbines"), ("b", "resume", "résumé"), ("c", "连接", "连接池")):
            with self.subTest(question):
                self.write(note(id, body=f"{filler}The {shown} part. {filler}"))
                snippet = self.ok("search", question)["hits"][0]["snippet"]
                self.assertIn(shown, snippet)
                self.assertLess(len(snippet), 200)

    def test_filters_narrow_the_hits_and_the_total(self):
        self.write(
            note("a", body="Quota a.", repos=["api"], tags=["Billing"]),
            note("b", body="Quota b.", repos=["web"], type="system"),
        )
        for flags, id in ((["--repo", "web"], "b"), (["--type", "system"], "b"), (["--tag", "billing"], "a")):
            with self.subTest(flags):
                reply = self.ok("search", "quota", *flags)
                self.assertEqual(([hit["id"] for hit in reply["hits"]], reply["total"]), ([id], 1))

    def test_archived_matches_are_counted_and_shown_on_request(self):
        self.write(note("old", body="Quota of five."), note("new", supersedes="old"))
        self.assertEqual(self.found("quota"), [])
        self.assertRegex(self.text("search", "quota"), r"1 archived.*--include-archived")
        self.assertEqual(self.found("quota", "--include-archived"), ["old"])

    def test_a_flag_that_was_given_is_not_advised(self):
        self.write(*(note(id, body="Quota.") for id in "abc"))
        for id in "bc":
            self.ok("archive", id)
        text = self.text("search", "quota", "--include-archived", "--limit", "1")
        self.assertRegex(text, r"1 of 3.*--limit")
        self.assertNotIn("--include-archived", text)

    def test_a_hit_is_labelled_with_its_repository_and_as_inferred(self):
        self.write(note("guess", body="Quota.", repos=["billing"], confidence="inferred"))
        self.assertRegex(self.text("search", "quota", cwd=self.repo("web")), r"guess.*billing.*inferred")

    def test_an_absent_store_is_a_miss_and_is_not_created(self):
        self.assertEqual(self.found("anything"), [])
        self.assertEqual(list(self.home.iterdir()), [])

    def test_search_works_where_sqlite_has_no_full_text_module(self):
        without = {"prelude": "agent_memory.FULL_TEXT_TABLE = 'CREATE VIRTUAL TABLE words USING absent(head, body)'"}
        self.write(*(note(id, title=title, body=body) for id, (title, body) in LIBRARY.items()), **without)
        expected = {"webhook retries": "retry-policy", "连接池": "pool-zh", "kube*": "cluster", "C++": "native-engine"}
        for question, id in expected.items():
            with self.subTest(question):
                self.assertEqual(self.found(question, **without)[:1], [id])
        self.assertEqual(self.found("what is the zorblax", **without), [])


class NearDuplicates(Case):
    def setUp(self):
        super().setUp()
        body = "Failed webhook deliveries are retried five times with exponential backoff."
        self.write(note("retries", title="Webhook deliveries are retried", body=body))
        body = "A failed webhook delivery is retried eight times, with exponential backoff and jitter."
        self.reworded = note("backoff", title="Retry failed webhook deliveries", body=body)

    def test_a_reworded_note_names_the_one_it_may_replace(self):
        self.assertRegex(" ".join(self.write(self.reworded)["warnings"]), r"backoff.*retries.*supersedes")

    def test_a_note_on_the_same_subject_with_another_point_is_not_named(self):
        other = note("signing", title="Webhook signatures", body="Each payload is signed so receivers can check it.")
        self.assertEqual(warnings_in(self.write(other)), [])

    def test_a_note_that_already_supersedes_it_gets_no_warning(self):
        self.assertEqual(warnings_in(self.write({**self.reworded, "supersedes": "retries"})), [])
