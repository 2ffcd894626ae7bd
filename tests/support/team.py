"""Two people, each with a home and a clone of one bare remote."""

import os

from support import Case, Repo, Sandbox, note, put

SOURCE = "".join(f"limit_{line} = compute_the_limit({line})\n" for line in range(1, 41))
EDITED = SOURCE.replace("limit(20)", "limit(20, doubled)")
SECRET = "ghp_" + "k3J9x" * 7 + "Q"


def typed(body, frontmatter=""):
    return f"---\n{frontmatter}---\n\n{body}\n" if frontmatter else f"{body}\n"


class Person(Sandbox):
    """Every command runs in their clone, unless it is given another folder."""

    def __init__(self, remote, folder, *options):
        self.open_sandbox()
        self.outside = self.cwd
        Repo(self.scratch, self.env).git("clone", "-q", *options, remote.as_uri(), folder)
        self.cwd = self.clone = Repo(self.scratch / folder, self.env)
        self.git = self.clone.git
        self.notes = self.clone.path / ".agent-memory" / "notes"

    def share(self, *notes, **options):
        return self.ok("write", "--team", "--from-json", "-", stdin=list(notes), **options)

    def type_in(self, path, body, frontmatter=""):
        return put(self.notes / path, typed(body, frontmatter))

    def push(self, files=None):
        self.clone.commit(files)
        self.git("push", "-q", "origin", "HEAD")

    def pull(self):
        self.git("pull", "-q", "--no-rebase", "--no-edit", "origin", "main")

    def status(self):
        return self.git("status", "--porcelain", "-uall", "--ignored").splitlines()

    def recalled(self, question, **options):
        return [(node["id"], node["root"]) for node in self.ok("recall", question, **options)["nodes"]]

    def lose_home(self):
        nowhere = put(self.scratch / "a-file", "") / "home"
        self.env = {**self.env, "HOME": os.fspath(nowhere), "USERPROFILE": os.fspath(nowhere)}

    def hook(self, name, **event):
        event = {"hook_event_name": name, "session_id": os.urandom(4).hex(), **event}
        result = self.cli("hook", stdin=event, prelude="agent_memory.HOOK_DEADLINE_SECONDS = 60")
        return result.out and result.json["hookSpecificOutput"]["additionalContext"]


class Team(Case):
    """The author has pushed the team note `queue`, which cites code, and the teammate has cloned since."""

    def setUp(self):
        super().setUp()
        self.remote = self.scratch / "remote.git"
        self.repo("first", {"src/a.py": SOURCE}).git("clone", "-q", "--bare", ".", self.remote)
        self.author = Person(self.remote, "api")
        body = "Orders wait in a queue (src/a.py:20).\n\nOne.\n\nTwo.\n\nCron was rejected."
        self.author.write(note("queue", body=body))
        self.shared = self.author.ok("share", "queue")
        self.author.push()
        self.mate = Person(self.remote, "other-name")
