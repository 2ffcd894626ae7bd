"""A home as a release left it, with its paths as placeholders."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path

from support import GIT, ROOT, SCRATCH, WINDOWS, Repo, Sandbox, put, snapshot

REPOSITORY = "orders-api"
ADDRESS = "me@orders.example"
DECISION = "# {}\n\n## Status\n\nAccepted\n\n## Decision\n\n{}\n"


class Home(Sandbox):
    """A sandbox with one repository, in which calls are made and a recorded release is laid out."""

    def __init__(self):
        self.open_sandbox()
        self.api = Repo(self.scratch / REPOSITORY, {**self.env, "GIT_DEFAULT_HASH": "sha1"})
        self.api.path.mkdir()
        self.api.git("init", "-q", "--template=")
        self.api.git("symbolic-ref", "HEAD", "refs/heads/main")
        self.remote = Repo(self.scratch / "stick", self.api.environment)
        self.env["PATH"] += os.pathsep + str(self.home / ".local" / "bin")

    def placeholders(self):
        def digest(path):
            return hashlib.sha256(str(path).encode()).hexdigest()[:12]

        return {
            "{{SCRATCH}}": self.scratch.as_posix(),
            "{{PYTHON}}": Path(sys.executable).as_posix(),
            "{{GIT}}": Path(GIT).as_posix(),
            "{{REPOSITORY-HASH}}": digest(self.api.path),
            "{{PAGE-HASH}}": digest(self.home / "vault" / "Refunds.md"),
            "{{HUB-HASH}}": digest(self.home / ".agent-memory" / "memories.json"),
        }

    def filled(self, data):
        for placeholder, value in self.placeholders().items():
            data = data.replace(placeholder.encode(), value.encode())
        return data

    def blanked(self, data):
        for placeholder, value in self.placeholders().items():
            data = data.replace(value.encode(), placeholder.encode())
        for path in (SCRATCH, ROOT, sys.base_prefix):
            assert os.fsencode(path) not in data, f"{path} would be recorded"
        return data

    def lay_out(self, release):
        self.api.git("fast-import", "--quiet", stdin=(release / "repository.txt").read_bytes())
        self.api.git("reset", "-q", "--hard")
        if (release / "remote.txt").exists():
            self.remote.path.mkdir()
            self.remote.git("init", "-q", "--bare", "--template=")
            self.remote.git("fast-import", "--quiet", stdin=(release / "remote.txt").read_bytes())
        special = json.loads(self.filled((release / "home.json").read_bytes()))
        for name, data in snapshot(release / "home").items():
            name = re.sub(r"(^|/)dot-", r"\1.", self.filled(name.encode()).decode())
            if data is None:
                (self.home / name).mkdir(0o700)
            else:
                put(self.home / name, self.filled(data)).chmod(0o700 if name in special["executable"] else 0o600)
        remote_record = self.store / "sync" / "remote.json"
        if WINDOWS and remote_record.exists():  # its paths are compared as text, and were recorded on Linux
            paths = json.loads(remote_record.read_bytes())
            put(remote_record, json.dumps({key: os.path.normpath(path) for key, path in paths.items()}))
        if not WINDOWS:
            for name, target in special["links"].items():
                (self.home / name).parent.mkdir(parents=True, exist_ok=True)
                (self.home / name).symlink_to(target)
        return self

    def mcp(self, method, **params):
        """The result of one request to a new server."""
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        messages = [
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": method, "params": params},
        ]
        lines = "".join(json.dumps({"jsonrpc": "2.0", **message}) + "\n" for message in messages)
        return json.loads(self.text("mcp", stdin=lines, cwd=self.api).splitlines()[-1])["result"]

    def answer(self, call):
        """The exit code (for a tool, 1 if it is an error) and the reply of a call in the repository."""
        if "tool" in call:
            result = self.mcp("tools/call", name=call["tool"], arguments=call["arguments"])
            return int(result.get("isError", False)), json.loads(result["content"][0]["text"])
        for name, text in call["files"].items():
            put(self.home / name, text)
        flags = [] if call["command"] == ["hook"] else ["--json"]
        result = self.cli(*call["command"], *flags, stdin=call["stdin"], cwd=self.api)
        assert result.out, result
        return result.code, result.json
