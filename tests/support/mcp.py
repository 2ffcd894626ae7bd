"""A client of the MCP server, over real stdio."""

import json
import subprocess
import threading

from support import Case

META = "io.modelcontextprotocol/"
STATELESS = {META + "protocolVersion": "2026-07-28", META + "clientCapabilities": {}}
READERS = {"search_memory", "get_relevant_context", "list_memories", "memory_summary", "get_note", "read_handoff"}
WRITERS = {"store_memory", "update_memory", "forget_memory", "write_notes", "write_handoff"}
HANDOFF = {"id": "move-orders", "title": "Move orders to the queue", "next_action": "Port the pricing worker"}


class Server:
    """A running server. Every line that it prints is read as protocol, so a stray one fails the test."""

    def __init__(self, case, command=None, cwd=None, env=None):
        self.process = subprocess.Popen(
            [*(command or case.command()), "mcp"],
            cwd=cwd or case.cwd,
            env={**case.env, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.last_id = 0
        self.watchdog = threading.Timer(600, self.process.kill)
        self.watchdog.daemon = True
        self.watchdog.start()
        case.addCleanup(self.close)

    def close(self):
        if self.process.returncode is None:
            rest, errors = self.process.communicate()
            self.watchdog.cancel()
            assert (self.process.returncode, rest, errors) == (0, b"", b""), (self.process.returncode, rest, errors)

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message, ensure_ascii=False).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def exchange(self, message):
        self.send(message)
        return json.loads(self.process.stdout.readline().decode("utf-8"))

    def request(self, method, **params):
        self.last_id += 1
        reply = self.exchange({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
        assert (reply["jsonrpc"], reply["id"]) == ("2.0", self.last_id), reply
        return reply

    def attempt(self, tool, **arguments):
        result = self.request("tools/call", name=tool, arguments=arguments)["result"]
        (content,) = result["content"]
        reply = json.loads(content["text"])
        assert content["type"] == "text" and result["isError"] is not reply["ok"], result
        return reply

    def call(self, tool, **arguments):
        reply = self.attempt(tool, **arguments)
        assert reply["ok"], reply
        return reply

    def error(self, tool, **arguments):
        reply = self.attempt(tool, **arguments)
        assert not reply["ok"] and not reply["error"].startswith("unexpected"), reply
        return reply["error"]

    def search(self, query, **options):
        return [memory["key"] for memory in self.call("search_memory", query=query, **options)["results"]]

    def listed(self, **options):
        return {memory["key"]: memory for memory in self.call("list_memories", **options)["memories"]}


class Served(Case):
    def setUp(self):
        super().setUp()
        self.server = Server(self)

    def remember(self, key, content, **options):
        return self.server.call("store_memory", key=key, content=content, **options)
