"""Run test files side by side, one process each, and print the counts.

python tests/run.py                      every folder but peers/ and clients/, which need other programs
python tests/run.py tests/peers          some folders, or single files
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).resolve().parent
MEMORY = "/dev/shm"


def run_file(path):
    """(passed, failed, skipped) of one file. A file that crashes or holds no test counts as a failure."""
    started = time.monotonic()
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), str(path.parent)])}
    command = [sys.executable, "-m", "unittest", path.stem]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    output = (done.stdout + done.stderr).decode("ascii", "backslashreplace")
    ran = re.search(r"Ran (\d+) tests? in \S+\s+(.*)\s*$", output)
    counts = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", ran[2])} if ran else {}
    total, skipped = int(ran[1]) if ran else 0, counts.get("skipped", 0)
    failed = counts.get("failures", 0) + counts.get("errors", 0) or int(done.returncode != 0 or not total)
    verdict = f"{path.parent.name}/{path.name}: {total} tests, {skipped} skipped, {time.monotonic() - started:.1f} s"
    print(f"FAILED {verdict}\n{output}" if failed else f"ok {verdict}", flush=True)
    return max(total - failed - skipped, 0), failed, skipped


def prefer_memory():
    """The tests make and flush very many small files."""
    if os.access(MEMORY, os.W_OK):
        disk = os.statvfs(MEMORY)
        if disk.f_bavail * disk.f_frsize > 2**31 and not disk.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("TMPDIR", MEMORY)


def usual_folders():
    return [folder for folder in TESTS.iterdir() if folder.is_dir() and folder.name not in ("peers", "clients")]


def main():
    if sys.platform == "linux":
        prefer_memory()
    places = [Path(name).resolve() for name in sys.argv[1:]] or usual_folders()
    files = [file for place in places for file in (sorted(place.glob("test_*.py")) if place.is_dir() else [place])]
    files.sort(key=lambda file: -file.stat().st_size)  # so that no long one starts last
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as built, ThreadPoolExecutor(os.cpu_count() + 1) as pool:  # 1 waits for the disk
        os.environ["BUILT_PROGRAM"] = os.path.realpath(built)
        subprocess.run([sys.executable, "-c", "import support"], cwd=TESTS, stdin=subprocess.DEVNULL, check=True)
        passed, failed, skipped = map(sum, zip(*pool.map(run_file, files)))
    print(f"{passed} passed, {failed} failed, {skipped} skipped in {time.monotonic() - started:.0f} s")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
