"""Distil words.txt from a sentence model: `make words`. It takes about ten minutes on two cores.

The model, the teacher, turns whole texts into vectors. Each word gets a vector such that the sum over a text's
words points the way that the teacher's does.
"""

import base64
import collections
import html
import random
import re
import subprocess
import sys
import zlib
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
import agent_memory  # noqa: E402

SEED = 1
TEACHER = "sentence-transformers/all-MiniLM-L6-v2"
TEACHER_LICENCE = "Apache-2.0"
# Debian packages, their licences, and how many texts each gives at most. None is the source of a question set.
CORPUS = {
    "wordnet-base": ("WordNet 3.0", 18000),
    "postgresql-doc-15": ("PostgreSQL", 9000),
    "sqlite3-doc": ("public domain", 5000),
    "apache2-doc": ("Apache-2.0", 5000),
    "nodejs-doc": ("MIT", 6000),
    "cmake-doc": ("BSD-3-Clause", 3000),
    "llvm-14-doc": ("Apache-2.0 WITH LLVM-exception", 5000),
    "python-pytest-doc": ("MIT", 2000),
    "sphinx-doc": ("BSD-2-Clause", 2000),
    "twisted-doc": ("MIT", 3000),
}
SHORTEST_TEXT, LONGEST_TEXT = 8, 30  # words
EXTRA_WORDS = 3000  # the corpus's commonest among those that the teacher knows only in pieces
STEPS, BATCH = 500, 256
RIDGE = 10.0
DIMENSIONS = 192
CUT = 0.9816  # of a normal distribution, the best for four levels
LENGTH_POWER = 0.75


def unpacked(package, folder):
    """The package's files and its version."""
    place = folder / package
    if not place.is_dir():
        place.mkdir(parents=True)
        subprocess.run(["apt-get", "download", "-qq", package], cwd=place, check=True)
    (archive,) = place.glob("*.deb")
    subprocess.run(["dpkg-deb", "--extract", archive, place / "files"], check=True)
    version = subprocess.run(["dpkg-deb", "--field", archive, "Version"], check=True, capture_output=True, text=True)
    return sorted(path for path in (place / "files").rglob("*") if not path.is_symlink()), version.stdout.strip()


def paragraphs_in(path):
    if path.suffix == ".html" and path.is_file():
        page = path.read_text("utf-8", "replace")
        if not re.search(r'<html[^>]* lang="(?!en)', page):
            for markup in re.findall(r"(?s)<p(?: [^>]*)?>(.*?)(?=</?p\b)", page):
                yield html.unescape(re.sub(r"<[^>]*>", "", markup))
    elif path.stem == "data" and path.parent.name == "wordnet":
        for line in path.read_text().splitlines():
            entry, bar, gloss = line.partition(" | ")
            if bar:
                yield f"{entry.split()[4].replace('_', ' ')}: {gloss}"


def read_corpus(folder, rng):
    """Openings of paragraphs, and a credit for each package."""
    texts, credits = [], []
    for package, (licence, most) in CORPUS.items():
        files, version = unpacked(package, folder)
        paragraphs = sorted({" ".join(text.split()) for path in files for text in paragraphs_in(path)})
        usable = [text.split() for text in paragraphs if text.isascii() and text.count(" ") + 1 >= SHORTEST_TEXT]
        for words in rng.sample(usable, min(most, len(usable))):
            texts.append(" ".join(words[: rng.randint(SHORTEST_TEXT, LONGEST_TEXT)]))
        credits.append(f"{package} {version} ({licence})")
    return texts, credits


def choose_vocabulary(teacher, texts):
    known = {token for token in teacher.tokenizer.get_vocab() if re.fullmatch(r"(##)?[a-z0-9]+", token)}
    counts = collections.Counter(word for text in texts for word in sorted(set(agent_memory.content_words(text))))
    lacking = [word for word, _ in counts.most_common() if word not in known and re.fullmatch(r"[a-z]{2,16}", word)]
    return sorted(known.union(lacking[:EXTRA_WORDS]))


def occurrences(texts, vocabulary):
    """A sparse matrix of how often each text holds each entry, split as the program splits it."""
    numbers = {entry: number for number, entry in enumerate(vocabulary)}
    cells = [
        (row, numbers[piece])
        for row, text in enumerate(texts)
        for word in dict.fromkeys(agent_memory.content_words(text))
        for piece in agent_memory.word_pieces(word, numbers.__contains__)
    ]
    size = (len(texts), len(vocabulary))
    return torch.sparse_coo_tensor(torch.tensor(cells).T, torch.ones(len(cells)), size).coalesce()


def encoded(teacher, texts):
    return teacher.encode(texts, batch_size=128, convert_to_tensor=True, normalize_embeddings=True).clone()


def features_of(teacher, vocabulary, centre):
    """What the teacher makes of each entry alone, and what it starts from."""
    alone = encoded(teacher, [entry.removeprefix("##") for entry in vocabulary]) - centre
    inputs = teacher[0].auto_model.get_input_embeddings().weight.detach()
    tokens = teacher.tokenizer.get_vocab()
    parts = [[entry] if entry in tokens else teacher.tokenizer.tokenize(entry) for entry in vocabulary]
    start = torch.stack([inputs[[tokens[part] for part in each]].mean(0) for each in parts])
    is_suffix = torch.tensor([[float(entry.startswith("##"))] for entry in vocabulary])
    return torch.cat([alone, start - start.mean(0), is_suffix], 1)


def fit_shared(features, counts, targets):
    """One map from features to direction, and one to weight, so that words outside the corpus gain too."""
    direction = torch.nn.Linear(features.shape[1], targets.shape[1], bias=False)
    torch.nn.init.eye_(direction.weight)
    weight = torch.nn.Sequential(
        torch.nn.Linear(features.shape[1], 64), torch.nn.GELU(), torch.nn.Linear(64, 1), torch.nn.Softplus()
    )
    optimiser = torch.optim.Adam([*direction.parameters(), *weight.parameters()], lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        rows = torch.randint(len(targets), (BATCH,))
        batch = counts.index_select(0, rows).coalesce()
        used, columns = batch.indices()[1].unique(return_inverse=True)
        vectors = direction(features[used]) * weight(features[used])
        sums = torch.zeros(BATCH, targets.shape[1]).index_add(
            0, batch.indices()[0], vectors[columns] * batch.values()[:, None]
        )
        loss = 1 - torch.cosine_similarity(sums, targets[rows]).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return (direction(features) * weight(features)).detach()


def corrected(vectors, counts, targets):
    """Add to each word what the texts that hold it still lack: ridge regression, by conjugate gradients."""
    by_text, by_word = counts.to_sparse_csr(), counts.T.coalesce().to_sparse_csr()
    sums = by_text @ vectors
    lacking = torch.nn.functional.normalize(targets) * sums.norm(dim=1, keepdim=True) - sums
    correction = torch.zeros_like(vectors)
    step = residual = by_word @ lacking
    for _ in range(40):
        effect = by_word @ (by_text @ step) + RIDGE * step
        error = residual.square().sum()
        length = error / (step * effect).sum()
        correction += length * step
        residual = residual - length * effect
        step = residual + residual.square().sum() / error * step
    return vectors + correction


def reduced(vectors, counts):
    """The main directions, turned at random so that each dimension holds about as much as any other."""
    weights = (1 + counts.sum(0).to_dense()) ** 0.25
    axes = torch.linalg.svd(vectors * weights[:, None], full_matrices=False).Vh[:DIMENSIONS]
    return vectors @ axes.T @ torch.linalg.qr(torch.randn(DIMENSIONS, DIMENSIONS)).Q


def table_lines(vocabulary, vectors):
    lengths = vectors.norm(dim=1)
    spread = vectors / lengths[:, None] * DIMENSIONS**0.5
    codes = torch.bucketize(spread, torch.tensor([-CUT, 0, CUT]))
    scales = lengths**LENGTH_POWER / torch.tensor(agent_memory.LEVELS, dtype=torch.float)[codes].norm(dim=1)
    scales = (255 * scales / scales.max()).round().clamp(min=1).int()
    packed = (codes.reshape(len(codes), -1, 4) * torch.tensor([64, 16, 4, 1])).sum(2)
    for entry, scale, row in zip(vocabulary, scales.tolist(), packed.tolist()):
        yield f"{entry} {scale} {base64.b64encode(bytes(row)).decode()}\n"


def main(folder):
    torch.manual_seed(SEED)
    texts, credits = read_corpus(folder, random.Random(SEED))
    teacher = SentenceTransformer(TEACHER, device="cpu")
    vocabulary = choose_vocabulary(teacher, texts)
    counts = occurrences(texts, vocabulary)
    targets = encoded(teacher, texts)
    centre = targets.mean(0)
    targets -= centre
    vectors = corrected(fit_shared(features_of(teacher, vocabulary, centre), counts, targets), counts, targets)
    print(f"cosine to the teacher, on the corpus: {torch.cosine_similarity(counts @ vectors, targets).mean():.3f}")
    body = "".join(table_lines(vocabulary, reduced(vectors, counts)))
    header = [
        "Word vectors for agent-memory, made by data/build_words.py. They are data: nothing here is run.",
        f"Teacher: {TEACHER}. Licence: {TEACHER_LICENCE}.",
        f"Corpus: {len(texts)} paragraph openings from these Debian packages. No text of theirs is in this file.",
        *(f"  {credit}" for credit in credits),
        f"A line is a word or ##suffix, a scale, and {DIMENSIONS} numbers of two bits each in base64.",
        f"CRC-32 of the lines: {zlib.crc32(body.encode()):08x}",
    ]
    (HERE / "words.txt").write_bytes(("".join(f"# {line}\n" for line in header) + "\n" + body).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
