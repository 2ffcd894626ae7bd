"""Build dist/agent-memory.pyz. The bytes depend on the sources alone, so anyone can reproduce its hash."""

from __future__ import annotations

import hashlib
import io
import sys
import zipapp
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SOURCES = (
    "agent_memory.py",
    "data/launcher.cmd",
    "data/launcher.sh",
    "data/team-readme.md",
    "data/view.css",
    "data/view.html",
    "data/view.js",
    "data/words.txt",
)

# Python 2.7 and 3.6 must be able to parse this. It compiles the module itself because importing
# from a zip compiles it twice.
MAIN = """\
import sys

if sys.version_info < (3, 9):
    sys.exit("agent-memory needs Python 3.9 or newer, and this is Python %d.%d." % tuple(sys.version_info[:2]))

import os

module = sys.modules["agent_memory"] = type(sys)("agent_memory")
module.__file__ = os.path.join(os.path.dirname(__file__), "agent_memory.py")
module.__loader__ = __loader__
exec(compile(__loader__.get_data(module.__file__), module.__file__, "exec"), vars(module))
sys.exit(module.main())
"""


def build(target: Path, with_words: bool = True) -> None:
    sources = [ROOT / name for name in SOURCES if with_words or name != "data/words.txt"]
    sources += ROOT.glob("skills/*/SKILL.md")
    files = {path.relative_to(ROOT).as_posix(): path.read_bytes().replace(b"\r\n", b"\n") for path in sources}
    files["__main__.py"] = MAIN.encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as bundle:  # not compressed: zlib's output differs between builds
        for name, data in sorted(files.items()):
            entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
            entry.create_system = 3
            entry.external_attr = 0o100644 << 16
            bundle.writestr(entry, data)
    archive.seek(0)
    target.parent.mkdir(parents=True, exist_ok=True)
    zipapp.create_archive(archive, str(target), interpreter="/usr/bin/env python3")


if __name__ == "__main__":
    outputs = [word for word in sys.argv[1:] if word != "--no-words"]
    if len(outputs) > 1 or any(word.startswith("-") for word in outputs):
        sys.exit("usage: python build_zipapp.py [--no-words] [OUTPUT]   (default: dist/agent-memory.pyz)")
    output = Path(outputs[0]) if outputs else ROOT / "dist" / "agent-memory.pyz"
    build(output, with_words="--no-words" not in sys.argv)
    sys.stdout.buffer.write(f"{hashlib.sha256(output.read_bytes()).hexdigest()}  {output}\n".encode())
