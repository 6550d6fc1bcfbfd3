"""Which rows hold a term: a sorted bulk, and a short unsorted tail that takes new writes."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .terms import COUNT_MASK

_COUNT = np.uint64(COUNT_MASK)
_MIN_TAIL = 8192
_TAIL_SHARE = 64


@dataclass(frozen=True)
class Postings:
    """Immutable, so that a search needs no lock. `extended` shares the bulk with its parent."""

    terms: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    rows: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    tail_terms: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    tail_rows: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))

    @property
    def nbytes(self) -> int:
        return 12 * (len(self.terms) + len(self.tail_terms))

    def extended(self, terms: NDArray[np.uint64], rows: NDArray[np.int32]) -> "Postings":
        terms, rows = np.concatenate([self.tail_terms, terms]), np.concatenate([self.tail_rows, rows])
        if len(self.terms) and len(terms) < max(_MIN_TAIL, len(self.terms) // _TAIL_SHARE):
            return Postings(self.terms, self.rows, terms, rows)
        order = np.argsort(terms)
        terms, rows = terms[order], rows[order]
        if not len(self.terms):
            return Postings(terms, rows)
        places = np.searchsorted(self.terms, terms)
        return Postings(np.insert(self.terms, places, terms), np.insert(self.rows, places, rows))

    def find(self, term: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The rows that hold a term, and how often each does."""
        key = np.uint64(term)
        start, end = self.terms.searchsorted(key), self.terms.searchsorted(key | _COUNT, "right")
        terms, rows = self.terms[start:end], self.rows[start:end]
        if len(self.tail_terms):
            held = np.flatnonzero(self.tail_terms | _COUNT == key | _COUNT)
            terms, rows = (
                np.concatenate([terms, self.tail_terms[held]]),
                np.concatenate([rows, self.tail_rows[held]]),
            )
        return rows, (terms & _COUNT).astype(np.float32)
