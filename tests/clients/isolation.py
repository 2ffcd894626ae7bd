"""Run a command where an AI client can reach neither a network nor the developer's home.

python tests/clients/isolation.py COMMAND...

The command gets network, mount and process namespaces of its own, with loopback alone. Empty folders cover the
home and the places that hold sockets and system-wide client settings. It runs without privileges or variables.
"""

import fcntl
import os
import pwd
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = "/mnt"  # not the temporary folder, which Codex's sandbox leaves writable
COVERED = (
    "/tmp",
    "/var/tmp",
    "/run",
    "/etc/claude-code",
    "/etc/codex",
    "/etc/gemini-cli",
    "/etc/github-copilot",
    "/etc/opencode",
)
NOBODY = "65534"
SET_INTERFACE_FLAGS, UP_AND_RUNNING = 0x8914, 0x41


def faults():
    """Each way in which this process is not isolated."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        yield "it has a network interface other than loopback"
    if b"AGENT_MEMORY_ISOLATED=1" not in read_if_allowed("/proc/1/environ").split(b"\0"):
        yield "it is not in a process namespace that isolation.py made"
    if os.geteuid() == 0 or "CapEff:\t0000000000000000" not in Path("/proc/self/status").read_text():
        yield "it has root's privileges"
    if not os.path.ismount(SCRATCH):
        yield f"{SCRATCH} is not a scratch folder"


def read_if_allowed(path):
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def require():
    found = list(faults())
    if found:
        raise SystemExit(f"No AI client is started here, as {'; '.join(found)}. Run `make test-clients`.")


def mount(*arguments):
    subprocess.run(["mount", "--no-canonicalize", *map(str, arguments)], check=True)


def cover(folders, needed):
    """Put an empty folder over each of `folders`, and bring back the `needed` ones within them."""
    handles = {path: os.open(path, os.O_RDONLY) for path in needed if any(map(path.is_relative_to, folders))}
    for folder in filter(os.path.isdir, folders):
        mount("-t", "tmpfs", "-o", "mode=1777", "scratch", folder)
    for path, handle in handles.items():
        path.mkdir(parents=True, exist_ok=True)
        mount("--bind", f"/proc/{os.getpid()}/fd/{handle}", path)


def run_inside(home, node, command):
    """As the first process of the new namespaces, while it still has privileges."""
    if os.getpid() != 1:
        raise SystemExit("--inside is for isolation.py's own use")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP_AND_RUNNING))
    python = Path(sys.executable).resolve()
    cover([SCRATCH, home, *COVERED], [ROOT, Path(sys.base_prefix).resolve(), Path(node).parent.parent])
    environment = {
        "PATH": f"{Path(node).parent}:{python.parent}:/usr/bin:/bin",
        "TMPDIR": SCRATCH,
        "PYTHONDONTWRITEBYTECODE": "1",
        "AGENT_MEMORY_ISOLATED": "1",
    }
    user = ["--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"] if os.geteuid() == 0 else []
    os.chdir(ROOT)
    os.execve(
        shutil.which("setpriv"), ["setpriv", *user, "--inh-caps=-all", "--ambient-caps=-all", *command], environment
    )


def run_isolated(command):
    node = shutil.which("node")
    if not node or int(subprocess.check_output([node, "-p", "parseInt(process.versions.node)"])) < 24:
        raise SystemExit("The clients need Node.js 24 or newer on PATH.")
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    namespaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    inside = [os.path.realpath(sys.executable), __file__, "--inside", pwd.getpwuid(os.geteuid()).pw_dir]
    return subprocess.run(["unshare", *user, *namespaces, *inside, os.path.realpath(node), *command]).returncode


if __name__ == "__main__":
    if sys.argv[1:2] == ["--inside"]:
        run_inside(sys.argv[2], sys.argv[3], sys.argv[4:])
    sys.exit(run_isolated(sys.argv[1:]))
