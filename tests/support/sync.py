"""Machines, each with a home of its own, and the remote between them."""

import subprocess

from support import GIT, Case, Repo, Sandbox, put, read

BRANCH = "refs/heads/agent-memory"
SECRET = "ghp_" + "k3J9x" * 7 + "Q"


def objects_in(git_dir):
    """Every object of a repository, reachable or not, as text."""
    command = [GIT, "-C", str(git_dir), "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, input=b"", capture_output=True, check=True).stdout.decode("latin-1")


class Machine(Sandbox):
    def __init__(self):
        self.open_sandbox()

    def sync(self, *arguments, **options):
        return self.ok("sync", *arguments, **options)

    def file(self, id):
        (path,) = (self.store / "notes").rglob(f"{id}.md")
        return path

    def edit(self, id, old, new):
        text = read(self.file(id))
        assert old in text, text
        put(self.file(id), text.replace(old, new))

    def notes(self):
        """Each note file's bytes, by its path."""
        folder = self.store / "notes"
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*.md")}

    def history(self, id):
        return [read(path) for path in sorted((self.store / "history" / id).glob("*.md"))]

    def conflicts(self):
        return [conflict["id"] for conflict in self.ok("review")["conflicts"]]

    def traces(self, text):
        """Also in what git has packed."""
        packed = [str(path) for path in self.store.rglob("*.git") if text in objects_in(path)]
        return self.traces_of(text) + packed


class SyncCase(Case):
    """`laptop` and `desktop` have met `remote`, which is a folder."""

    def setUp(self):
        super().setUp()
        self.remote = self.scratch / "stick" / "memory"
        self.laptop, self.desktop = Machine(), Machine()

    def join(self, *machines):
        for machine in machines or (self.laptop, self.desktop):
            machine.sync(self.remote)

    def start_with(self, *notes):
        self.laptop.write(*notes)
        self.join()

    def settle(self, *machines):
        """Sync each in turn, and the first ones again. They must then be alike, with nothing left to do."""
        machines = machines or (self.laptop, self.desktop)
        replies = [machine.sync() for machine in (*machines, *machines[:-1])]
        for machine in machines[1:]:
            self.assertEqual(machine.notes(), machines[0].notes())
        return replies

    def remote_git(self, *arguments, **options):
        return Repo(self.remote, self.env).git(*arguments, **options)

    def remote_files(self):
        return self.remote_git("ls-tree", "-r", "--name-only", BRANCH).split("\n")

    def tamper(self, files):
        """Change the snapshot with git alone. A value is bytes, (mode, bytes), or None to remove the file."""
        lines = [
            f"commit {BRANCH}\ncommitter Test <test@example.com> 1700000000 +0000\ndata 0\nfrom {BRANCH}^0\n".encode()
        ]
        for path, content in files.items():
            mode, data = content if isinstance(content, tuple) else ("100644", content)
            removal = f"D {path}\n".encode()
            lines.append(
                removal if data is None else f"M {mode} inline {path}\ndata {len(data)}\n".encode() + data + b"\n"
            )
        self.remote_git("fast-import", "--quiet", stdin=b"".join(lines))
