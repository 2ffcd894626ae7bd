"""Ranking quality: save each corpus with `write`, ask its questions with `search`."""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import mean

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from support import Sandbox

import agent_memory


def ranks_in(corpus):
    """For each question, the rank of its first relevant note among ten hits, or None."""
    box = Sandbox().open_sandbox()
    box.configure(compactThreshold=10**9)  # merging identical notes would take ids away from the labels
    box.write(*(
        {"id": note["id"], "type": "fact", "title": note["title"][:300], "body": note["body"].strip() or note["title"]}
        for note in corpus["notes"]
    ))  # fmt: skip
    os.environ.update(box.env)
    os.chdir(box.cwd)
    for query in corpus["queries"]:
        hits = agent_memory.call("search", words=query["q"], limit=10)["hits"]
        yield next((rank for rank, hit in enumerate(hits, 1) if hit["id"] in query["relevant"]), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder of question sets")
    data = parser.parse_args().data
    files = sorted(Path(data).resolve().glob("*.json")) if data else []
    if not files:
        parser.error("no question set found; run make bench-retrieval DATA=folder")
    print(f"{'set':<18}{'questions':>10}{'recall@1':>10}{'recall@5':>10}{'MRR@10':>10}")
    scores = []
    for path in files:
        question_set = json.loads(path.read_bytes())
        ranks = [rank for corpus in question_set["corpora"] for rank in ranks_in(corpus)]
        first, top_five = (100 * mean(rank is not None and rank <= top for rank in ranks) for top in (1, 5))
        scores.append(100 * mean(1 / rank if rank else 0 for rank in ranks))
        print(f"{question_set['name']:<18}{len(ranks):>10}{first:>10.1f}{top_five:>10.1f}{scores[-1]:>10.1f}")
    print(f"{'mean':<48}{mean(scores):>10.1f}")


if __name__ == "__main__":
    main()
