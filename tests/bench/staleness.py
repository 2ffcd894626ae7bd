"""Cite random lines at an old commit, then compare our verdicts on them with git's own diff."""

import argparse
import os
import random
import re
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from support import Repo, Sandbox, note

CITATIONS = 200
LATER = (10, 200)
NEARBY = 5
SOURCE = r"[\w./-]+\.(py|pyx|js|jsx|ts|tsx|go|rs|c|h|cc|cpp|hpp|java|kt|cs|rb|php|swift|scala|sh|lua|pl|sql)"


def random_lines(repo, seed):
    paths = [path for path in repo.git("ls-files").splitlines() if re.fullmatch(SOURCE, path)]
    files = {path: (repo.path / path).read_bytes() for path in paths if not (repo.path / path).is_symlink()}
    lines = [(path, at) for path, data in files.items() for at, line in enumerate(data.split(b"\n"), 1) if line.strip()]
    return random.Random(seed).sample(lines, min(CITATIONS, len(lines)))


def truth(repo, old, new, path, line):
    """`changed`, `untouched` (no change within NEARBY lines), or `near` a change, where either verdict is fair."""
    diff = repo.git("diff", "--no-renames", "--text", "-U0", old, new, "--", path)
    hunks = [(int(start), int(count or 1)) for start, count in re.findall(r"(?m)^@@ -(\d+)(?:,(\d+))? ", diff)]
    if any(start <= line < start + count for start, count in hunks):
        return "changed"
    spans = [(start, start + count - 1) if count else (start + 1, start) for start, count in hunks]
    return "near" if any(first - NEARBY <= line <= last + NEARBY for first, last in spans) else "untouched"


def one_round(source, number, tally):
    box = Sandbox().open_sandbox()
    repo = Repo(box.scratch / "clone", box.env)
    Repo(box.cwd, box.env).git("-c", "safe.directory=*", "clone", "-q", "--shared", source, repo.path)
    commits = repo.git("rev-list", "--first-parent", "HEAD").split()
    back = min(max(LATER) + 50 * number, len(commits) - 1)
    repo.git("checkout", "-q", commits[back])
    cited = {f"line-{at}": place for at, place in enumerate(random_lines(repo, number))}
    box.write(*(note(id, body=f"See {path}:{line}") for id, (path, line) in cited.items()), cwd=repo)
    for later in LATER:
        commit = commits[max(back - later, 0)]
        repo.git("checkout", "-q", commit)
        by_count = int(repo.git("rev-list", "--count", f"{commits[back]}..HEAD")) >= 10
        for node in box.ok("get", *cited, "--depth", "0", cwd=repo)["nodes"]:
            kind = truth(repo, commits[back], commit, *cited[node["id"]])
            tally.update(
                {(later, kind, "all"): 1, (later, kind, "ours"): bool(node["stale"]), (later, kind, "count"): by_count}
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository")
    parser.add_argument("--rounds", type=int, default=1, help="each starts 50 commits earlier, with its own lines")
    arguments = parser.parse_args()
    if not os.path.isdir(arguments.repository):
        parser.error("no such folder; run make bench-staleness REPO=path/to/a/clone")
    tally = Counter()
    for number in range(arguments.rounds):
        one_round(os.path.abspath(arguments.repository), number, tally)
    print(f"{'commits later':<15}{'cited lines':<13}{'count':>6}{'flagged by anchors':>22}{'by commit count':>20}")
    for later in LATER:
        for kind in ("changed", "untouched", "near"):
            total = tally[later, kind, "all"]
            flagged = [tally[later, kind, rule] for rule in ("ours", "count")]
            ours, count = (f"{hits} ({hits / total:.1%})" if total else "-" for hits in flagged)
            print(f"{later:<15}{kind:<13}{total:>6}{ours:>22}{count:>20}")


if __name__ == "__main__":
    main()
