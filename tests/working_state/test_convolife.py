"""`convolife` measures the context window from made-up transcripts of five clients."""

import json
import os
import re
import sqlite3
from contextlib import closing

from support import Case, put

USER = {"type": "user", "message": {"role": "user", "content": 'What does "usage" mean?'}}


def claude(tokens, **fields):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 90, "cache_read_input_tokens": tokens - 100}
    return {"type": "assistant", "message": {"usage": {**usage, "output_tokens": 777}}, **fields}


def codex(tokens):
    info = {
        "total_token_usage": {"total_tokens": 9_000_000},
        "last_token_usage": {"total_tokens": tokens},
        "model_context_window": 250_000,
    }
    return {"type": "event_msg", "payload": {"type": "token_count", "info": tokens and info}}


def copilot(tokens, kind="conversation-agent"):
    usage = {"inputTokens": tokens, "maxPromptTokens": 128_000, "interactionType": kind}
    return {"type": "session.usage_record", "data": {"usage": usage}}


def gemini(tokens):
    return {"type": "gemini", "tokens": {"input": 1, "total": tokens}, "model": "gemini-2.5-pro"}


def transcript(path, *events, modified=1_700_000_000):
    put(path, "".join(f"{event if isinstance(event, str) else json.dumps(event)}\n" for event in events))
    os.utime(path, (modified, modified))
    return path


class Measuring(Case):
    def life(self, *events, flags=()):
        return self.ok("convolife", "--transcript", transcript(self.cwd / "chat.jsonl", *events), *flags)

    def figures(self, *events, **options):
        reply = self.life(*events, **options)
        return reply["used"], reply["window"], reply["percent"]

    def test_claude_counts_the_input_of_the_last_reply(self):
        self.assertEqual(self.figures(claude(9000), claude(50_000), USER), (50_000, 200_000, 25))
        self.assertRegex(self.text("convolife", "--transcript", "chat.jsonl"), r"25%.*150,000 left")

    def test_codex_counts_the_last_turn_against_its_own_window(self):
        self.assertEqual(self.figures(codex(1000), codex(125_000), codex(None)), (125_000, 250_000, 50))

    def test_the_window_comes_from_the_flag_else_the_host_else_the_settings(self):
        self.configure(contextWindow=100_000)
        self.assertEqual(self.figures(codex(50_000), flags=["--window", "500000"]), (50_000, 500_000, 10))
        self.assertEqual(self.figures(codex(50_000)), (50_000, 250_000, 20))
        self.assertEqual(self.figures(claude(50_000)), (50_000, 100_000, 50))

    def test_copilot_and_gemini_count_the_main_chats_last_reply(self):
        self.assertEqual(self.figures(copilot(64_000), copilot(900, "conversation-subagent")), (64_000, 128_000, 50))
        self.assertIsNone(self.life(copilot(64_000), {"type": "session.compaction_complete"})["used"])
        self.assertEqual(self.figures(gemini(524_288), {"$set": {}}), (524_288, 1_048_576, 50))

    def test_a_window_that_goes_by_the_models_name_is_called_assumed(self):
        small = ("claude-opus-4-6", "claude-haiku-4-5-20251001", "claude-3-7-sonnet", "claude-opus-4-20250514", "other")
        for model in (*small, "claude-opus-4-7", "claude-sonnet-5", "us.anthropic.claude-opus-5-6"):
            reply = self.life({"message": {**claude(170_000)["message"], "model": model}})
            expected = (200_000, None) if model in small else (1_000_000, 400_000)
            self.assertEqual((reply["window"], reply["compactsAt"], reply["windowAssumed"]), (*expected, True), model)
        self.assertIn("assumed", self.text("convolife", "--transcript", "chat.jsonl"))
        self.assertFalse(self.life(codex(1000))["windowAssumed"])

    def test_the_window_that_claude_code_told_a_hook_is_used(self):
        event = {"hook_event_name": "PostToolUse", "session_id": "chat", "context_window": {"context_window_size": 500}}
        self.cli("hook", stdin=event)
        reply = self.life(claude(250))
        self.assertEqual((reply["percent"], reply["windowAssumed"]), (50, False))

    def test_more_than_the_usual_window_means_the_large_one(self):
        self.assertEqual(self.figures(claude(300_000)), (300_000, 1_000_000, 30))

    def test_advice_changes_at_forty_and_eighty_percent(self):
        roomy, filling, full = (self.life(claude(tokens))["advice"] for tokens in (79_000, 80_000, 160_000))
        self.assertNotIn("/compact", roomy)
        self.assertIn("/compact", filling)
        self.assertIn("checkpoint", full)
        self.configure(compactAtPercent=30)
        self.assertEqual(self.life(claude(79_000))["advice"], filling)

    def test_subagents_odd_lines_and_a_long_tool_result_are_passed_over(self):
        odd = ['["usage"]', {"message": {"usage": {"input_tokens": "many"}}}, {"message": {"usage": None}}]
        long = {"type": "user", "message": {"content": "x" * 3_000_000}}
        events = [claude(50_000), claude(900, isSidechain=True), *odd, long, json.dumps(claude(70_000))[:-9]]
        self.assertEqual(self.life(*events)["used"], 50_000)

    def test_it_is_null_when_it_cannot_know(self):
        compacted = [claude(150_000), {"type": "system", "subtype": "compact_boundary"}]
        for reply in (self.life(), self.life(USER, "not json"), self.life(*compacted), self.ok("convolife")):
            self.assertEqual((reply["used"], reply["percent"]), (None, None))
            self.assertIn("estimate", reply["advice"])

    def test_a_named_transcript_that_is_missing_is_an_error(self):
        self.assertIn("absent.jsonl", self.refused("convolife", "--transcript", "absent.jsonl")["error"])


class Finding(Case):
    def project(self, folder, host=None):
        return (host or self.home / ".claude") / "projects" / re.sub("[^A-Za-z0-9]", "-", str(folder))

    def rollout(self, name, folder, tokens, host=None, **options):
        path = (host or self.home / ".codex") / "sessions" / "2026" / "01" / "02" / f"rollout-{name}.jsonl"
        transcript(path, {"type": "session_meta", "payload": {"cwd": str(folder)}}, codex(tokens), **options)

    def used(self, cwd=None, **env):
        return self.ok("convolife", cwd=cwd, env=env)["used"]

    def test_the_latest_chat_of_this_folder_is_found_in_either_host(self):
        transcript(self.project(self.cwd) / "z.jsonl", claude(1000), modified=1_700_000_100)
        transcript(self.project(self.cwd) / "a.jsonl", claude(2000), modified=1_700_000_200)
        transcript(self.project(self.home) / "b.jsonl", claude(3000), modified=1_700_000_900)
        self.rollout("elsewhere", self.home, 4000, modified=1_700_000_900)
        self.assertEqual(self.used(), 2000)
        self.rollout("here", self.cwd, 5000, modified=1_700_000_300)
        self.assertEqual(self.used(), 5000)

    def test_a_subfolder_finds_the_chat_of_its_repository(self):
        api = self.repo(files={"src/a.py": ""})
        transcript(self.project(api.path) / "a.jsonl", claude(2000))
        self.assertEqual(self.used(api.path / "src"), 2000)

    def test_the_hosts_own_session_id_wins_and_another_chat_never_stands_in(self):
        transcript(self.project(self.home) / "mine.jsonl", claude(1000))
        transcript(self.project(self.cwd) / "other.jsonl", claude(2000), modified=1_700_000_900)
        self.rollout("thread", self.home, 3000)
        self.assertEqual(self.used(CLAUDE_CODE_SESSION_ID="mine"), 1000)
        self.assertEqual(self.used(CODEX_THREAD_ID="thread"), 3000)
        self.assertIsNone(self.used(CLAUDE_CODE_SESSION_ID="unwritten"))

    def test_a_host_folder_that_was_moved_is_followed(self):
        moved = self.scratch / "moved"
        transcript(self.project(self.cwd, moved) / "a.jsonl", claude(1000))
        self.rollout("a", self.cwd, 2000, moved)
        self.assertEqual((self.used(CLAUDE_CONFIG_DIR=moved), self.used(CODEX_HOME=moved)), (1000, 2000))

    def chats_in_every_client(self):
        """Each with a count of its own. Claude Code's is the latest."""
        start = {"type": "session.start", "data": {"context": {"cwd": str(self.cwd)}}}
        transcript(self.home / ".copilot" / "session-state" / "mine" / "events.jsonl", start, copilot(3000))
        for name, folder, tokens in (("outside", self.cwd, 4000), ("z", self.home, 4444)):
            project = put(self.home / ".gemini" / "tmp" / name / ".project_root", str(folder)).parent
            transcript(project / "chats" / "session-1.jsonl", gemini(tokens))
        self.rollout("thread", self.cwd, 2000)
        self.opencode(("old", self.cwd, 5555), ("new", self.cwd, 5000), ("new", self.cwd, 0), ("z", self.home, 55))
        transcript(self.project(self.cwd) / "a.jsonl", claude(1000), modified=4_000_000_000)

    def opencode(self, *replies):
        path = self.home / ".local" / "share" / "opencode" / "opencode.db"
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS message (session_id, data)")
            for chat, folder, tokens in replies:
                data = {"path": {"cwd": str(folder)}, "tokens": {"total": tokens}, "providerID": "p", "modelID": "m"}
                database.execute("INSERT INTO message VALUES (?, ?)", (chat, json.dumps(data)))

    def test_each_client_gets_its_own_count_and_one_we_cannot_read_gets_none(self):
        self.open_sandbox("a #1 100%")
        self.chats_in_every_client()
        for variable, value, used in (
            ("CLAUDECODE", "1", 1000),
            ("CODEX_THREAD_ID", "thread", 2000),
            ("COPILOT_AGENT_SESSION_ID", "mine", 3000),
            ("COPILOT_AGENT_SESSION_ID", "unwritten", None),
            ("COPILOT_CLI", "1", 3000),
            ("GEMINI_CLI", "1", 4000),
            ("OPENCODE", "1", 5000),
            ("CURSOR_AGENT", "1", None),
            ("TERM_PROGRAM", "vscode", None),
        ):
            reply = self.ok("convolife", env={variable: value})
            self.assertEqual((reply["used"], reply["chatAssumed"]), (used, False), variable)
        for unsure in ({}, {"CLAUDECODE": "1", "CURSOR_AGENT": "1"}, {"CLAUDECODE": "1", "GEMINI_CLI": "1"}):
            self.assertIn("the latest Claude Code chat here", self.text("convolife", env=unsure))

    def test_opencodes_window_is_in_its_settings_or_its_list_of_models(self):
        self.opencode(("chat", self.cwd, 5000))
        for name, window in ((".cache/opencode/models.json", 50_000), (".config/opencode/opencode.json", 20_000)):
            providers = {"p": {"models": {"m": {"limit": {"context": window}}}}}
            put(self.home / name, json.dumps({**providers, "provider": providers}))
            reply = self.ok("convolife", env={"OPENCODE": "1"})
            self.assertEqual((reply["window"], reply["windowAssumed"]), (window, False))
        self.opencode(("just-begun", self.cwd, 0))
        self.assertIsNone(self.used(OPENCODE="1"))
