"""`sync` with a URL: git's own HTTP backend, behind a server on loopback."""

import base64
import os
import subprocess
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support import GIT, WINDOWS, note, put
from support.races import meanwhile
from support.sync import BRANCH, SECRET, SyncCase, objects_in

PROGRAMS = subprocess.run([GIT, "--exec-path"], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.strip()
LOGIN = "Basic " + base64.b64encode(b"me:marmalade").decode()


class Backend(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.needs_login and self.headers.get("Authorization") != LOGIN:
            self.wfile.write(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        request = {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query, "REMOTE_USER": "me"}
        request.update({f"HTTP_{name.upper().replace('-', '_')}": value for name, value in self.headers.items()})
        request.update(CONTENT_TYPE=self.headers.get("Content-Type", ""), GIT_HTTP_EXPORT_ALL="1")
        environment = {**os.environ, **request, "GIT_PROJECT_ROOT": server.folder}
        reply = subprocess.run([GIT, "http-backend"], input=body, env=environment, capture_output=True).stdout
        server.bytes += len(body) + len(reply)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


@unittest.skipIf(WINDOWS or not os.path.exists(f"{PROGRAMS}/git-http-backend"), "needs git's HTTP backend, on POSIX")
class Server(SyncCase):
    def setUp(self):
        super().setUp()
        self.repo(files={"a.txt": "Theirs"}).git("clone", "-q", "--bare", ".", self.remote)
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Backend)
        self.server.folder, self.server.needs_login, self.server.bytes = str(self.remote.parent), False, 0
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        self.addCleanup(self.server.server_close)
        self.addCleanup(self.server.shutdown)
        self.url = f"http://127.0.0.1:{self.server.server_port}/memory"

    def join(self, *machines):
        for machine in machines or (self.laptop, self.desktop):
            machine.sync(self.url, "--allow-network")

    def test_a_url_needs_the_flag_once_and_audit_then_reports_it(self):
        self.assertIn("--allow-network", self.laptop.refused("sync", self.url)["error"])
        self.assertEqual((self.server.bytes, self.laptop.ok("audit")["usesNetwork"]), (0, False))
        self.start_with(note("a"))
        self.settle()
        self.assertEqual(self.laptop.ok("audit")["syncRemotes"], {"default": self.url})
        self.assertIn(f"over the network to {self.url}", self.laptop.text("audit"))

    def test_no_other_command_reaches_the_server(self):
        self.start_with(note("a"))
        self.server.bytes = 0
        for command in (
            "remember Tabs",
            "recall tabs",
            "context",
            "review",
            "doctor --fix",
            "compact",
            "forget a --yes",
        ):
            self.laptop.ok(*command.split())
        self.assertEqual(self.server.bytes, 0)

    def test_a_credential_in_a_url_is_refused_and_not_repeated(self):
        for login in ("me:marmalade@", f"{SECRET}@"):
            reply = self.laptop.refused("sync", self.url.replace("//", f"//{login}"), "--allow-network")
            self.assertIn("credential", reply["error"])
            self.assertNotIn(login, str(reply))
        self.assertEqual(self.server.bytes, 0)

    def test_the_users_own_credentials_are_used_and_nothing_is_asked(self):
        self.server.needs_login = True
        asker = put(self.scratch / "ask", f"#!/bin/sh\n: > {self.scratch}/asked\n")
        asker.chmod(0o755)
        put(self.laptop.home / ".gitconfig", f"[core]\naskPass = {asker}\n")
        reply = self.laptop.refused(
            "sync", self.url, "--allow-network", env={"GIT_ASKPASS": asker, "SSH_ASKPASS": asker}
        )
        self.assertEqual(("prompts disabled" in reply["error"], (self.scratch / "asked").exists()), (True, False))
        put(
            self.laptop.home / ".gitconfig",
            '[credential]\nhelper = "!f() { echo username=me; echo password=marmalade; }; f"\n',
        )
        self.join(self.laptop)

    def test_the_users_protocol_policy_holds(self):
        self.laptop.refused("sync", self.url, "--allow-network", env={"GIT_ALLOW_PROTOCOL": "ssh"})
        put(self.laptop.home / ".gitconfig", "[protocol]\nallow = never\n")
        self.assertIn("not allowed", self.laptop.refused("sync", self.url, "--allow-network")["error"])
        self.assertEqual(self.server.bytes, 0)
        self.laptop.sync(self.scratch / "folder")

    def test_a_forgotten_text_is_in_no_commit_that_the_server_can_reach_and_other_branches_stay(self):
        main = self.remote_git("rev-parse", "main")
        self.start_with(note("a", body="walrus"), note("b"))
        self.laptop.ok("forget", "a", "--yes")
        self.settle()
        self.remote_git("gc", "-q", "--prune=now")
        self.assertNotIn("walrus", objects_in(self.remote))
        self.assertEqual(self.laptop.traces("walrus") + self.desktop.traces("walrus"), [])
        self.assertEqual(
            (self.remote_git("rev-parse", "main"), self.remote_git("rev-list", "--count", BRANCH)), (main, "1")
        )

    def test_another_machine_comes_first(self):
        self.start_with(note("a"))
        self.laptop.write(note("left"))
        self.desktop.write(note("right"))
        self.assertEqual(self.desktop.sync(prelude=meanwhile(self.laptop, "sync"))["received"], ["left"])
        self.assertEqual(self.laptop.sync()["received"], ["right"])

    def test_only_what_changed_crosses_the_network(self):
        self.start_with(note("large", body=" ".join(str(number**5) for number in range(20000))))
        for number in range(2):
            self.server.bytes = 0
            self.laptop.write(note(f"small-{number}"))
            self.settle()
            self.assertLess(self.server.bytes, 30000)

    def test_a_server_that_refuses_or_is_down_loses_nothing(self):
        self.start_with(note("a"))
        self.laptop.write(note("b"))
        self.remote_git("config", "receive.denyNonFastForwards", "true")
        self.assertIn("force-push", self.laptop.refused("sync")["error"])
        self.remote_git("config", "receive.denyNonFastForwards", "false")
        self.settle()
        self.server.shutdown()
        self.server.server_close()
        self.assertIn("Nothing is lost", self.laptop.refused("sync")["error"])
        self.assertEqual(len(self.desktop.notes()), 2)
