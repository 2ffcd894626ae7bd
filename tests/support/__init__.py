"""A scratch home, the built program and real git repositories, for every test and benchmark."""

import atexit
import functools
import gc
import importlib.util
import json
import os
import py_compile
import shutil
import signal
import stat
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import unittest
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
COMPAT = ROOT / "tests" / "compat"
WINDOWS = sys.platform == "win32"
GIT = shutil.which("git")
FORKS = sys.platform == "linux" and not os.environ.get("NO_FORKS")
RUN_PROGRAM = functools.partial(subprocess.run, capture_output=True)

posix_only = unittest.skipIf(WINDOWS, "needs POSIX")
windows_only = unittest.skipUnless(WINDOWS, "needs Windows")


def remove_tree(path):
    for folder, subfolders, names in os.walk(path):
        for name in subfolders + names:
            if not os.path.islink(os.path.join(folder, name)):
                os.chmod(os.path.join(folder, name), stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)


def clean_environment(home):
    """Nothing of the developer's own: no tool's folder, store or git identity."""
    kept = ("PATH", "SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP", "TMP", "TMPDIR", "WINEPREFIX", "WINEDEBUG", "WINEPATH")
    environment = {name: os.environ[name] for name in kept if name in os.environ}
    return {**environment, "HOME": str(home), "USERPROFILE": str(home), "GIT_CONFIG_NOSYSTEM": "1", "LANG": "C.UTF-8"}


SCRATCH = Path(tempfile.mkdtemp(prefix="agent-memory-test-")).resolve()
atexit.register(remove_tree, SCRATCH)
# Tests that import the module must not reach the real home either.
OUTER_ENVIRONMENT = dict(os.environ)
_environment = clean_environment(SCRATCH / "home")
os.environ.clear()
os.environ.update(_environment)
sys.path.insert(0, str(ROOT))
gc.set_threshold(100000)

BUILT = Path(OUTER_ENVIRONMENT.get("BUILT_PROGRAM", SCRATCH))  # tests/run.py builds one for all files
PYZ = BUILT / "agent-memory.pyz"
UNPACKED = BUILT / "program"  # the .pyz's content where bytecode is cached, which is several times faster
if not PYZ.exists():
    __import__("build_zipapp").build(PYZ)
    with zipfile.ZipFile(PYZ) as _archive:
        _archive.extractall(UNPACKED)
    py_compile.compile(str(UNPACKED / "agent_memory.py"), doraise=True)
# Like the installed command, it spares itself garbage collection and tearing Python down.
LOAD = f"import gc, os, sys; gc.set_threshold(100000); sys.path.append({str(UNPACKED)!r}); import agent_memory\n"
# For a prelude that plays another program in the middle of a command, which the command's guard would stop.
UNCONFINED = "import contextvars; unconfined = lambda *call, **options: contextvars.Context().run(*call, **options)\n"


@functools.cache
def unused_program():
    """The built module, loaded once. Only forks of this process run it, so each finds it as new."""
    spec = importlib.util.spec_from_file_location("agent_memory", UNPACKED / "agent_memory.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def reuse_bytecode(source, cache, **_):
    """Spares a forked `setup` compiling the module again. Tests that run the .pyz cover the real step."""
    compiled = Path(importlib.util.cache_from_source(UNPACKED / "agent_memory.py")).read_bytes()
    status = os.stat(source)
    put(Path(cache), compiled[:4] + struct.pack("<3I", 0, int(status.st_mtime), status.st_size) + compiled[16:])


def run_forked(arguments, input, cwd, env, timeout, prelude=""):
    """The command in a process of its own, like `subprocess.run`. Starting Python would be most of the suite's time."""
    program = unused_program()
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        os.pwrite(stdin.fileno(), input, 0)
        child = os.fork()
        if not child:
            try:
                gc.disable()  # it would copy every page of the parent's
                signal.alarm(timeout)
                py_compile.compile = reuse_bytecode
                for number, (name, file) in enumerate({"stdin": stdin, "stdout": stdout, "stderr": stderr}.items()):
                    os.dup2(file.fileno(), number)
                    setattr(sys, name, open(number, "w" if number else "r", encoding="utf-8"))  # noqa: SIM115
                os.chdir(cwd)
                os.environ.clear()
                os.environ.update(env)
                time.tzset()
                exec(UNCONFINED + prelude, {"agent_memory": program, "os": os, "sys": sys})
                os._exit(program.main(arguments))
            except BaseException:
                os.write(2, traceback.format_exc().encode())
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outputs = [os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0) for file in (stdout, stderr)]
    return subprocess.CompletedProcess(arguments, code, *outputs)


def obey_file_modes():
    """Root ignores file modes. Without these two Linux capabilities it is refused like anyone else."""
    if os.geteuid() == 0:
        import ctypes

        drop_from_bounding_set, dac_override, dac_read_search = 24, 1, 2
        for capability in (dac_override, dac_read_search):
            ctypes.CDLL(None).prctl(drop_from_bounding_set, capability, 0, 0, 0)


def note(id, **fields):
    """Input for `write`, with a title and body of its own unless they are given."""
    return {"id": id, "type": "decision", "title": f"Title of {id}", "body": f"Body of {id}.", **fields}


def warnings_in(reply):
    """A write's warnings, less the one that every note gets which is saved outside a repository."""
    return [warning for warning in reply["warnings"] if not warning.startswith("no repository was seen")]


def put(path, content):
    """Write text as UTF-8 with exactly its own line ends, or bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path):
    return Path(path).read_text(encoding="utf-8")


def snapshot(folder):
    """Each file's bytes, each link's target and each folder (as None), by relative path."""
    found = {}
    for parent, subfolders, names in os.walk(folder):
        for path in (Path(parent, name) for name in subfolders + names):
            content = os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes()
            found[path.relative_to(folder).as_posix()] = content
    return found


class Result:
    def __init__(self, process):
        self.code = process.returncode
        self.out = process.stdout.decode("utf-8")
        self.err = process.stderr.decode("utf-8", "replace")

    @property
    def json(self):
        return json.loads(self.out)

    def __repr__(self):
        return f"exit {self.code}\nstdout: {self.out[:3000]}\nstderr: {self.err[:3000]}"


class Repo:
    def __init__(self, path, environment):
        self.path = path
        self.environment = environment

    def __fspath__(self):
        return str(self.path)

    def git(self, *arguments, stdin=b""):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "core.autocrlf=false"]
        command = [GIT, *identity, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.path, env=self.environment, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode("utf-8", "replace").strip()

    def commit(self, files=None, message="change"):
        for name, content in (files or {}).items():
            put(self.path / name, content)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def advance(self, count):
        """Add empty commits to the current branch, in one process."""
        branch, head = self.git("symbolic-ref", "HEAD"), self.git("rev-parse", "HEAD")
        commit = f"commit {branch}\ncommitter Test <test@example.com> 1700000000 +0000\ndata 4\nmore\n"
        self.git("fast-import", "--quiet", stdin=(f"{commit}from {head}\n" + commit * (count - 1)).encode())


class Sandbox:
    """A home, a working folder outside any repository, and the program run inside them."""

    forks_preludes = False  # only where they replace functions, and need no new Python
    runs_pyz = bool(OUTER_ENVIRONMENT.get("RUN_PYZ"))  # each command is then the real file in a new Python

    def open_sandbox(self, home_name="home"):
        self.scratch = Path(tempfile.mkdtemp(dir=SCRATCH))
        self.home = self.scratch / home_name
        self.cwd = self.scratch / "outside"
        self.home.mkdir()
        self.cwd.mkdir()
        self.store = self.home / ".agents" / "memory"
        self.launcher = self.home / ".agents" / "bin" / "agent-memory"
        self.env = clean_environment(self.home)
        return self

    def command(self, prelude=""):
        """The program's command line. `prelude` is Python that runs first, with `agent_memory` imported."""
        return [
            sys.executable,
            "-IS",
            "-c",
            f"{LOAD}{UNCONFINED}{prelude}\n{'sys.exit' if prelude else 'os._exit'}(agent_memory.main())",
        ]

    def spawn(self, command, stdin=b"", cwd=None, env=None, run=RUN_PROGRAM, **options):
        """Run any program here. `stdin` is bytes, text, or data to send as JSON; None in `env` unsets."""
        if not isinstance(stdin, bytes):
            stdin = (stdin if isinstance(stdin, str) else json.dumps(stdin, ensure_ascii=False)).encode()
        environment = {name: str(value) for name, value in {**self.env, **(env or {})}.items() if value is not None}
        command = command if isinstance(command, str) else [str(word) for word in command]
        options = {"timeout": 600, "cwd": os.fspath(cwd or self.cwd), "env": environment, **options}
        return Result(run(command, input=stdin, **options))

    def cli(self, *arguments, prelude="", **options):
        if self.runs_pyz and not prelude:
            return self.pyz(*arguments, **options)
        is_plain = (self.forks_preludes or not prelude) and options.keys() <= {"stdin", "cwd", "env"}
        if is_plain and FORKS and threading.active_count() == 1:
            return self.spawn(arguments, run=run_forked, prelude=prelude, **options)
        return self.spawn([*self.command(prelude), *arguments], **options)

    def pyz(self, *arguments, **options):
        return self.spawn([sys.executable, PYZ, *arguments], **options)

    def ok(self, *arguments, **options):
        """The JSON reply of a command that must succeed."""
        result = self.cli("--json", *arguments, **options)
        assert result.code == 0 and result.json["ok"] is True, result
        return result.json

    def refused(self, *arguments, code=1, **options):
        """The JSON reply of a command that must fail cleanly."""
        result = self.cli("--json", *arguments, **options)
        assert result.code == code and result.json["ok"] is False, result
        assert "Traceback" not in result.err and not result.json["error"].startswith("unexpected"), result
        return result.json

    def text(self, *arguments, **options):
        result = self.cli(*arguments, **options)
        assert result.code == 0, result
        return result.out

    def write(self, *notes, **options):
        return self.ok("write", "--from-json", "-", stdin=list(notes), **options)

    def node(self, id, **options):
        return self.ok("get", id, "--depth", "0", "--include-archived", **options)["nodes"][0]

    def found(self, *arguments, **options):
        return [hit["id"] for hit in self.ok("search", *arguments, **options)["hits"]]

    def configure(self, **settings):
        put(self.store / "config.json", json.dumps(settings))

    def repo(self, name="api", files=None):
        """A new repository with one commit that no other repository shares."""
        repo = Repo(self.scratch / name, self.env)
        repo.path.mkdir(parents=True)
        repo.git("init", "-q", "--template=")
        repo.git("symbolic-ref", "HEAD", "refs/heads/main")
        repo.commit(files, message=f"start {name}")
        return repo

    def traces_of(self, text, folder=None):
        """The files under the home whose name or bytes hold `text`, in any case."""
        needle = text.lower().encode()
        files = snapshot(folder or self.home).items()
        return [
            name
            for name, data in files
            if needle in name.lower().encode() + (data if isinstance(data, bytes) else b"").lower()
        ]


class Case(Sandbox, unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.open_sandbox()
