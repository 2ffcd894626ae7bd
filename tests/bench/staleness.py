"""Cite random lines at an old commit, then compare our verdicts on them with git's own rename-aware diff."""

import argparse
import difflib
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
CLOSE = 3
SOURCE = r"[\w./-]+\.(py|pyx|js|jsx|ts|tsx|go|rs|c|h|cc|cpp|hpp|java|kt|cs|rb|php|swift|scala|sh|lua|pl|sql)"
# Each share, by the counts that it is made of.
SHARES = {
    "changed lines flagged": ("changed flagged", "changed"),
    "untouched lines flagged": ("untouched flagged", "untouched"),
    "  of those, in renamed files": ("renamed flagged", "renamed"),
    "lines near a change flagged": ("near flagged", "near"),
    f"`now` within {CLOSE} lines of git's hunk": ("now close", "mapped"),
    f"  of those, within {CLOSE} of the same offset": ("now at offset", "mapped"),
    "flagged lines that --confirm follows": ("confirmed", "flagged"),
    "  of those, to unrelated code": ("unrelated", "confirmed"),
}


def lines_of(path):
    return [line.rstrip() for line in path.read_bytes().split(b"\n")]


def random_lines(repo, seed):
    paths = [path for path in repo.git("ls-files").splitlines() if re.fullmatch(SOURCE, path)]
    files = {path: lines_of(repo.path / path) for path in paths if not (repo.path / path).is_symlink()}
    lines = [(path, at, line) for path in files for at, line in enumerate(files[path], 1) if line.strip()]
    return random.Random(seed).sample(lines, min(CITATIONS, len(lines)))


def lines_in(start, count):
    first = int(start) + (count == "0")
    return range(first, first + int(count or 1))


def changes(repo, old, new):
    """For each file that differs: its new path or None, and its hunks as ranges of old and new lines."""
    diff = repo.git("diff", "-M", "-l0", "--text", "--ignore-space-at-eol", "-U0", old, new)
    files = {}
    for part in re.split(r"(?m)^diff --git a/", diff)[1:]:
        source, _, target = part.partition("\n")[0].partition(" b/")
        heads = re.findall(r"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", part)
        hunks = [(lines_in(*head[:2]), lines_in(*head[2:])) for head in heads]
        files[source] = (None if "\ndeleted file mode" in part[:1000] else target, hunks)
    return files


class Truth:
    """What git says of a line: `changed`, `untouched` (no change within NEARBY lines), or `near`: either is fair."""

    def __init__(self, files, path, line):
        self.path, hunks = files.get(path, (path, []))
        self.is_renamed = self.path != path
        self.hunk = next(((old, new) for old, new in hunks if line in old), None)
        is_near = any(old.start - NEARBY <= line < old.stop + NEARBY for old, _ in hunks)
        self.kind = "changed" if self.hunk else "near" if is_near else "untouched"
        if self.hunk:
            old, self.region = self.hunk
            self.line = self.region.start + min(line - old.start, len(self.region) - 1)
        else:
            self.line = line + sum(len(new) - len(old) for old, new in hunks if old.stop <= line)
            self.region = range(self.line, self.line + 1)

    def is_close(self, path, line, region):
        return path == self.path and bool(region) and region.start - CLOSE <= line < region.stop + CLOSE


def has_reappeared(repo, anchor, text, old_lines, line):
    """Whether the line stands at the anchor's new place with a neighbour, or else is the only one of its kind."""
    lines = lines_of(repo.path / anchor["path"])
    at = anchor["line"] - 1
    sides = [(lines[at - 1 : at], old_lines[line - 2 : line - 1]), (lines[at + 1 : at + 2], old_lines[line : line + 1])]
    return lines[at] == text and (lines.count(text) == 1 or any(new == old for new, old in sides))


def judge(truth, node, is_moved):
    """The counts that one citation adds to."""
    (anchor,) = node["anchors"]
    is_flagged = bool(node["stale"])
    if truth.kind == "changed" and is_moved:
        return ["reappeared"]
    kinds = [truth.kind] + ["renamed"] * (truth.kind == "untouched" and truth.is_renamed)
    counts = kinds + [f"{kind} flagged" for kind in kinds if is_flagged] + ["flagged"] * is_flagged
    if truth.kind == "changed" and truth.region:
        now = anchor.get("now", {"path": None, "line": 0})
        counts += ["mapped"] + ["now close"] * truth.is_close(**now, region=truth.region)
        counts += ["now at offset"] * truth.is_close(**now, region=range(truth.line, truth.line + 1))
    return counts


def judge_confirming(truth, box, id, text, repo):
    """Code is related if it looks like the old line or starts with it, and is in git's hunk where git names one."""
    result = box.cli("--json", "verify", id, "--confirm", cwd=repo)
    if result.code:
        return []
    (anchor,) = result.json["nodes"][0]["anchors"]
    landed = lines_of(repo.path / anchor["path"])[anchor["line"] - 1]
    is_alike = difflib.SequenceMatcher(None, text.strip(), landed.strip(), autojunk=False).ratio() >= 0.5
    is_alike = is_alike or landed.strip().startswith(text.strip().partition(b"=")[0])
    is_in_hunk = anchor["path"] == truth.path and anchor["line"] in truth.region
    is_related = is_alike and (is_in_hunk or not truth.path)
    if not is_related:
        print(f"unrelated: {text.strip()} -> {anchor['path']}:{anchor['line']} {landed.strip()}", file=sys.stderr)
    return ["confirmed"] + ["unrelated"] * (not is_related)


def one_round(source, number, tally):
    box = Sandbox().open_sandbox()
    repo = Repo(box.scratch / "clone", box.env)
    Repo(box.cwd, box.env).git("-c", "safe.directory=*", "clone", "-q", "--shared", source, repo.path)
    commits = repo.git("rev-list", "--first-parent", "HEAD").split()
    back = min(max(LATER) + 50 * number, len(commits) - 1)
    repo.git("checkout", "-q", commits[back])
    cited = {f"line-{at}": place for at, place in enumerate(random_lines(repo, number))}
    old_lines = {path: lines_of(repo.path / path) for path, _, _ in cited.values()}
    box.write(*(note(id, body=f"See {path}:{line}") for id, (path, line, _) in cited.items()), cwd=repo)
    for later in LATER:
        commit = commits[max(back - later, 0)]
        repo.git("checkout", "-q", commit)
        files = changes(repo, commits[back], commit)
        for node in box.ok("get", *cited, "--depth", "0", cwd=repo)["nodes"]:
            path, line, text = cited[node["id"]]
            truth = Truth(files, path, line)
            is_moved = not node["stale"] and has_reappeared(repo, node["anchors"][0], text, old_lines[path], line)
            counts = judge(truth, node, is_moved)
            if node["stale"] and later == max(LATER):  # last, as it changes the notes
                counts += judge_confirming(truth, box, node["id"], text, repo)
            tally.update((later, count) for count in counts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="+")
    parser.add_argument("--rounds", type=int, default=1, help="each starts 50 commits earlier, with its own lines")
    arguments = parser.parse_args()
    if not all(map(os.path.isdir, arguments.repositories)):
        parser.error('no such folder; run make bench-staleness REPO="path/to/a/clone path/to/another"')
    for repository in arguments.repositories:
        tally = Counter()
        for number in range(arguments.rounds):
            one_round(os.path.abspath(repository), number, tally)
        print(f"\n{repository:<44}" + "".join(f"{f'{later} commits later':>24}" for later in LATER))
        for label, (part, whole) in SHARES.items():
            pairs = [(tally[later, part], tally[later, whole]) for later in LATER]
            cells = [f"{some} of {total} ({some / total:.1%})" if total else "-" for some, total in pairs]
            if whole in ("flagged", "confirmed"):
                cells[:-1] = ["-"] * len(cells[:-1])
            print(f"{label:<44}" + "".join(f"{cell:>24}" for cell in cells))
        print(
            f"{'changed for git, but moved unchanged':<44}"
            + "".join(f"{tally[later, 'reappeared']:>24}" for later in LATER)
        )


if __name__ == "__main__":
    main()
