"""The plain ways to rank whole messages, against which Troth's recall is read."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from benchmarks.corpora import Corpus, K
from troth.memory.ranking.terms import STOP_WORDS, term, words

K1, B = 1.2, 0.75
NAMES = ("MiniLM alone", "BM25, stemmed, no stop words", "BM25 + MiniLM, scores added")


def texts_of(corpus: Corpus) -> list[str]:
    """Other stores have no field for the speaker, so the name goes in the text."""
    return [f"{m['name']}: {m['content']}" if m.get("name") else m["content"] for m in corpus.messages]


def recalls(corpus: Corpus, vectors: Mapping[str, NDArray[np.float32]]) -> list[list[float]]:
    """For each question, the recall of each of `NAMES`."""
    texts, refs = texts_of(corpus), [message["id"] for message in corpus.messages]
    matrix, counts = np.array([vectors[text] for text in texts]), [Counter(_terms(text)) for text in texts]
    lengths = np.array([count.total() for count in counts])
    damping = K1 * (1 - B + B * lengths / lengths.mean())
    held: dict[int, NDArray[np.float32]] = defaultdict(lambda: np.zeros(len(texts), np.float32))
    for place, count in enumerate(counts):
        for key, times in count.items():
            held[key][place] = times
    found = []
    for question in corpus.questions:
        cosines, bm25 = matrix @ vectors[question.text], np.zeros(len(texts))
        for key in sorted(set(_terms(question.text))):
            holders = np.count_nonzero(held[key])
            bm25 += (
                np.log1p((len(texts) - holders + 0.5) / (holders + 0.5)) * held[key] / (held[key] + damping)
            )
        scores = (cosines, bm25, cosines + bm25 / (bm25.max() or 1))
        found.append([question.recall(refs[at] for at in np.argsort(-s, kind="stable")[:K]) for s in scores])
    return found


def _terms(text: str) -> list[int]:
    return [term(word) for word in words(text) if word not in STOP_WORDS]
