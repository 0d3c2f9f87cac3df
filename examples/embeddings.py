"""Measures what smaller sentence embeddings do to a search, by their size in bytes.

pip install sentence-transformers
python examples/embeddings.py [out/embeddings]

The texts are docstrings from the standard library of the Python that runs this (copyright the Python Software
Foundation and others, PSF License). The model is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0), which is
downloaded on the first run. The embeddings are kept in the folder for later runs.
"""

import ast
import hashlib
import sys
import sysconfig
from pathlib import Path

import numpy as np

import isotrope as iso

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DOCSTRINGS, TOKENS = 2000, 64
# A shorter part of a docstring says too little to search by.
FEWEST_WORDS = 5
NOT_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test", "lib2to3"}
# The numbers kept of each vector, by the bits that each is stored in.
SIZES = {32: (384, 256), 8: (384, 256, 128), 4: (384, 256, 128, 64), 1: (384, 256)}
FITS = {
    "Centred": lambda k: iso.PCA(k),
    "Not centred": lambda k: iso.PCA(k, center=False),
    "Not centred, rotated": lambda k: iso.PCA(k, center=False, rotation="random"),
    "Half whitened": lambda k: iso.Whitening("pca", k, power=0.25),
}


def docstrings():
    """Return some docstrings' summaries, and the paragraphs that follow those. No text comes twice."""
    root, pairs = Path(sysconfig.get_path("stdlib")), {}
    for file in sorted(root.rglob("*.py")):
        if NOT_LIBRARY & set(file.relative_to(root).parts):
            continue
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                parts = [part.split() for part in (ast.get_docstring(node) or "").split("\n\n")[:2]]
                if len(parts) == 2 and min(map(len, parts)) >= FEWEST_WORDS:
                    pairs.setdefault(" ".join(parts[0]), " ".join(parts[1]))
    distinct = list({body: summary for summary, body in pairs.items()}.items())
    chosen = np.random.default_rng(0).permutation(len(distinct))[:DOCSTRINGS]
    return [distinct[at][1] for at in chosen], [distinct[at][0] for at in chosen]


def embedded(texts, folder):
    file = folder / f"{hashlib.sha256(repr((MODEL, TOKENS, texts)).encode()).hexdigest()[:16]}.npy"
    if not file.exists():
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(MODEL)
        encoder.max_seq_length = TOKENS
        np.save(file, encoder.encode(texts))
    return np.load(file)


def cell(model, documents, queries, bits):
    kept = iso.recall(model, documents, queries, bits=bits)
    answered = iso.recall(model, documents, queries, bits=bits, relevant=np.arange(len(queries)))
    return f"{kept:.2f} ({answered:.2f})"


def main(folder="out/embeddings"):
    Path(folder).mkdir(parents=True, exist_ok=True)
    queries, documents = (embedded(texts, Path(folder)) for texts in docstrings())
    print(f"{len(queries):,} queries and documents from Python {sys.version.split()[0]}.\n")
    print("| Bytes | k | Bits | No fit |", " | ".join(FITS), "|\n" + "|---" * (4 + len(FITS)) + "|")
    settings = [(k * bits // 8, k, bits) for bits in SIZES for k in SIZES[bits]]
    for size, k, bits in sorted(settings, reverse=True):
        plain = cell(None, documents, queries, bits) if k == documents.shape[1] else ""
        # Only the documents are fitted, so the queries are new rows.
        fitted = [cell(make(k).fit(documents), documents, queries, bits) for make in FITS.values()]
        print(f"| {size:,} | {k} | {bits} | {plain} |", " | ".join(fitted), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
