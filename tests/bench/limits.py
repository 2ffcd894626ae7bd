"""Time the refusal of input past each limit, and the write of a 1 MiB note of awkward patterns.

python tests/bench/limits.py [WORD]      only the rows whose name holds WORD

Each run is capped at 512 MB on Linux. Exits 1 if a row is too slow or has the wrong result.
"""

import random
import statistics
import string
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from speed import FLOOR
from support import Sandbox, note, remove_tree
from support.generators import MEMORY_CAP, MIB, oversized

REFUSAL_SECONDS, WRITE_FLOORS = 1, 200
REPEATED = [
    *[
        "a",
        "a.",
        "a-",
        "a_",
        "aB",
        "a ",
        " ",
        "\n",
        "a\n",
        "\t",
        "1",
        "1.",
        "10.",
        "10.0.0.1 ",
        "a:",
        "a/",
        "a@",
        "EdDsa",
        "a:b1c@",
        'variable "password" {',
        "../",
    ],
    *['"', "'", "`", "`a` ", "```\n", "\\", "<", "<a>", "[[", "---\n", "# ", "<<<<<<< a\n", "<redacted:"],
    *[
        "password=",
        "password: ",
        'password="',
        "password is ",
        "password=hunter22 ",
        "key",
        "key=",
        "token=a(",
        "<token>",
    ],
    *["://", "://a:", "a@b.co ", "a.local ", "curl ", "mysql ", "Bearer ", "Cookie: a=", "sk-", "eyJ", "--password "],
    *["-----BEGIN " + "PRIVATE KEY-----\n", "连接池", "キャッシュ", "한국어 ", "é", "e\u0301", "🎉", "я"],
    *["src/a.py:1 ", "a.py", "src/a.py:1-99999 ", "C:\\a\\"],
]


def bodies():
    for unit in REPEATED:
        yield ascii(unit)[:30], unit * (MIB // len(unit.encode()))
    rng = random.Random(1)
    yield "different words", " ".join(f"{rng.getrandbits(32):x}" for _ in range(MIB // 8))
    yield "different keys", " ".join(f"key {rng.getrandbits(36):x}Z" for _ in range(MIB // 12))
    yield (
        "different tokens",
        "key\n" + "\n".join(f"{''.join(rng.choices('aeimnprstw', k=5))}1" for _ in range(MIB // 7)),
    )
    yield "different short words", " ".join(f"token {number:x}ab-cd" for number in range(MIB // 12))
    yield (
        "different cells",
        "| a | key |\n|---|---|\n" + "".join(f"|a{number}b|c{number}d|\n" for number in range(MIB // 12)),
    )
    yield "different names", " ".join(f"getUser{number}ById" for number in range(MIB // 12))
    yield "random characters", "".join(rng.choices(string.printable[:95], k=MIB))
    yield (
        "random words",
        "".join(rng.choice(string.ascii_letters + "0123456789") if at % 15 else " " for at in range(MIB)),
    )
    for cue in ("user", "token", "password"):
        values = (f"{''.join(rng.choices('aeimnprstw', k=5))}1" if at % 13 else cue for at in range(MIB // 6))
        yield f"random values after {cue}", " ".join(values)
    signed = string.ascii_letters + string.digits + "!#$%"
    yield "random passwords", " ".join("".join(rng.choices(signed, k=8)) for _ in range(MIB // 8))
    yield "random list of keys", "Keys:" + "".join(f"\n- {rng.getrandbits(96):x}" for _ in range(MIB // 24))
    yield "random settings", " ".join(f"pwd={rng.getrandbits(16):x}" for _ in range(MIB // 8))
    yield "different Chinese", "".join(chr(rng.randrange(0x4E00, 0x9FFF)) for _ in range(MIB // 3))
    yield "different paths", " ".join(f"src/f{number}.py:{number}" for number in range(MIB // 12))
    yield "different lines", " ".join(f"src/a.py:{number}" for number in range(MIB // 10))
    yield "different emails", " ".join(f"u{number}@acme.test" for number in range(MIB // 14))


def notes():
    for name, body in bodies():
        yield name, note("a", body="x" + body.encode()[: MIB - 2].decode("utf-8", "ignore") + "x")
    for field in ("tags", "aliases", "repos"):
        yield f"many {field}", note("a", **{field: [f"name-{number:05}" for number in range(20_000)]})
    yield "many edges", note("a", edges=[{"rel": "depends-on", "dst": f"n{number}"} for number in range(20_000)])


def timed(sandbox, arguments, stdin, **options):
    """Seconds taken, and the error or "" for success. The store is new, but for one note to compare with."""
    remove_tree(sandbox.store)
    sandbox.write(note("neighbour"))
    started = time.perf_counter()
    try:
        result = sandbox.cli("--json", *arguments, stdin=stdin, prelude=MEMORY_CAP, timeout=30, **options)
        error = result.json.get("error", "") if result.out else f"exit {result.code}"
    except subprocess.TimeoutExpired:
        error = "stopped"
    return time.perf_counter() - started, error


def floor():
    """Seconds, measured for each row, as a shared machine's speed drifts."""
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run(FLOOR, check=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def row(name, values, allowed, fault):
    verdict = f"MISS {fault[:80]}" if fault or max(values) >= allowed else "ok"
    print(f"{name:<36}{''.join(f'{value:>9.2f}' for value in values):<20}{verdict}", flush=True)
    return verdict != "ok"


def main(word=""):
    sandbox, misses = Sandbox().open_sandbox(), []
    repo = sandbox.repo(files={"src/a.py": "".join(f"x{number} = 1\n" for number in range(5000))})
    print(f"{f'Refused within {REFUSAL_SECONDS} s':<36}{'seconds':>9}")
    for name, arguments, stdin, expected in oversized():
        if word in name:
            seconds, error = timed(sandbox, arguments, stdin)
            misses.append(row(name, [seconds], REFUSAL_SECONDS, "" if expected in error else error or "accepted"))
    print(f"\n{f'1 MiB written within {WRITE_FLOORS} floors':<36}{'outside':>9}{'in repo':>9}")
    for name, given in notes():
        if word in name:
            runs = [timed(sandbox, ("write", "--from-json", "-"), given, cwd=place) for place in (None, repo)]
            unit = floor()
            misses.append(row(name, [seconds / unit for seconds, _ in runs], WRITE_FLOORS, runs[0][1] or runs[1][1]))
    print(f"\n{sum(misses)} of {len(misses)} missed")
    return int(any(misses) or not misses)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
