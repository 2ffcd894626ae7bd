"""The official MCP client drives every tool of the built program, in both eras of the protocol."""

import asyncio
import json
import sys

from mcp import Client, MCPError, StdioServerParameters
from support import PYZ, Case, note

TEXT = "Prefers Đà Nẵng → 🎉"
HANDOFF = {"id": "move-orders", "title": "Move orders", "next_action": "Port the pricing worker"}
# A tool, its arguments, and text that its reply must hold.
CALLS = [
    ("store_memory", {"key": "Home Town", "content": TEXT}, "preference"),
    ("search_memory", {"query": "home town", "limit": 1, "tags": ["preference"]}, TEXT),
    ("update_memory", {"key": "Home Town", "new_content": f"{TEXT} in spring", "importance": 7}, "Home Town"),
    ("list_memories", {"sort": "importance"}, f"{TEXT} in spring"),
    ("get_relevant_context", {"user_query": "where to meet?"}, TEXT),
    ("memory_summary", {}, "preference"),
    ("write_notes", {"nodes": [note("queue", edges=[{"rel": "depends-on", "dst": "db"}]), note("db")]}, "queue"),
    ("get_note", {"id": "queue", "depth": 1}, "Body of db."),
    ("write_handoff", {"handoff": HANDOFF}, "move-orders.md"),
    ("read_handoff", {"id": "move-orders"}, "Port the pricing worker"),
    ("forget_memory", {"key": "Home Town"}, "home-town"),
]


class OfficialClient(Case):
    async def drive(self, mode):
        server = StdioServerParameters(command=sys.executable, args=[str(PYZ), "mcp"], env=self.env, cwd=self.cwd)
        async with Client(server, mode=mode) as client:
            tools = (await client.list_tools()).tools
            self.assertCountEqual([tool.name for tool in tools], [name for name, _, _ in CALLS])
            self.assertEqual(
                [tool.name for tool in tools if tool.annotations.destructive_hint],
                ["write_notes", "write_handoff", "store_memory", "update_memory", "forget_memory"],
            )
            self.assertTrue((await client.call_tool("store_memory", {"key": 7})).is_error)
            with self.assertRaisesRegex(MCPError, "no_such_tool"):
                await client.call_tool("no_such_tool", {})
            for name, arguments, expected in CALLS:
                result = await client.call_tool(name, arguments)
                self.assertEqual((result.is_error, json.loads(result.content[0].text)["ok"]), (False, True), result)
                self.assertIn(expected, result.content[0].text, name)
            return client.protocol_version

    def check(self, mode, revision):
        self.assertEqual(asyncio.run(asyncio.wait_for(self.drive(mode), 300)), revision)
        self.assertCountEqual([entry["id"] for entry in self.ok("list")["notes"]], ["db", "queue"])

    def test_with_the_handshake(self):
        self.check("legacy", "2025-11-25")

    def test_stateless(self):
        self.check("2026-07-28", "2026-07-28")

    def test_a_client_that_asks_first_picks_the_stateless_revision(self):
        self.check("auto", "2026-07-28")
