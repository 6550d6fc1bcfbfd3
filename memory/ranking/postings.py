"""Which rows hold a term: a sorted bulk, and a short sorted tail that takes new writes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .terms import COUNT_MASK

_COUNT = np.uint64(COUNT_MASK)
_MIN_TAIL = 4096
_TAIL_SHARE = 128


class Found(NamedTuple):
    """One element for each row that holds one of the terms. A row's terms come in the order asked."""

    which: NDArray[np.intp]  # the term's place among those asked for
    rows: NDArray[np.intp]
    counts: NDArray[np.float32]

    def where(self, keep: NDArray[np.bool_]) -> "Found":
        return Found(self.which[keep], self.rows[keep], self.counts[keep])


class _Run(NamedTuple):
    terms: NDArray[np.uint64]
    rows: NDArray[np.int32]

    def merged(self, other: "_Run") -> "_Run":
        if not len(self.terms):
            return other
        size = len(self.terms) + len(other.terms)
        places = self.terms.searchsorted(other.terms) + np.arange(len(other.terms))
        old = np.ones(size, np.bool_)
        old[places] = False
        run = _Run(np.empty(size, np.uint64), np.empty(size, np.int32))
        run.terms[places], run.rows[places] = other
        run.terms[old], run.rows[old] = self
        return run

    def find(self, keys: NDArray[np.uint64], offset: int) -> Found:
        starts, ends = self.terms.searchsorted(keys), self.terms.searchsorted(keys | _COUNT, "right")
        sizes = ends - starts
        places = (ends - sizes.cumsum()).repeat(sizes)
        places += np.arange(len(places))
        return Found(
            np.arange(len(keys)).repeat(sizes),
            self.rows[places] + np.intp(offset),
            self.terms[places].astype(np.uint8).astype(np.float32),
        )


_EMPTY = _Run(np.empty(0, np.uint64), np.empty(0, np.int32))
NOTHING = _EMPTY.find(_EMPTY.terms, 0)


@dataclass(frozen=True, slots=True)
class Postings:
    """Immutable, so that a search needs no lock. `extended` shares the bulk with its parent."""

    bulk: _Run = _EMPTY
    tail: _Run = _EMPTY

    @property
    def nbytes(self) -> int:
        return 12 * (len(self.bulk.terms) + len(self.tail.terms))

    def extended(self, terms: NDArray[np.uint64], rows: NDArray[np.int32]) -> "Postings":
        order = terms.argsort()
        tail = self.tail.merged(_Run(terms[order], rows[order]))
        if len(tail.terms) < max(_MIN_TAIL, len(self.bulk.terms) // _TAIL_SHARE):
            return Postings(self.bulk, tail)
        return Postings(self.bulk.merged(tail))

    def find(self, keys: NDArray[np.uint64], offset: int) -> list[Found]:
        """`offset` is added to each row."""
        return [run.find(keys, offset) for run in (self.bulk, self.tail) if len(run.terms)]
