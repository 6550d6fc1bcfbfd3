"""Scores a query against the rows of a reader's walls, and lists the relevant ones in order."""

import math
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..entry import Entry
from ..errors import StoreError
from ..tiers import ORDER, Tier
from .embedder import SCALE, Embedder
from .table import Rows
from .terms import query_terms

K1, B = 1.2, 0.75
WORDS_WEIGHT, MEANING_WEIGHT = 0.5, 1.0
PAGE_FLOOR, FACT_FLOOR = 0.3, 0.2
COVERAGE_FLOOR = 0.6
DECIMALS = 4
_FIRST_BATCH = 64


@dataclass(frozen=True)
class Query:
    terms: list[int]
    vector: NDArray[np.float32] | None

    @classmethod
    def of(cls, text: str, embedder: Embedder | None) -> "Query":
        return cls(query_terms(text), embedder.query(text) if embedder and text.strip() else None)


class Match(NamedTuple):
    entry: Entry
    score: float
    similarity: float | None
    span: tuple[int, int]  # the bytes of its best passage


class Ranking:
    """The relevant passages, ready to be walked from the best down."""

    def __init__(
        self,
        tables: Sequence[Rows],
        query: Query,
        as_of: float,
        session: str | None = None,
        tiers: Set[Tier] | None = None,
    ) -> None:
        self._tables = tables = [rows for rows in tables if rows.count]
        self._query = query
        self._favoured = frozenset().union(*(rows.favoured for rows in tables))
        self._cosines = [_cosines(rows, query) for rows in tables]
        live = [rows.columns["alive"] & (rows.columns["at"] <= as_of) for rows in tables]
        words, coverage = _bm25(tables, live, query.terms)
        top = max((float(w.max()) for w in words), default=0.0) or 1.0
        self._scores, self._relevant = [], []
        for index, rows in enumerate(tables):
            cosine, is_fact = self._cosines[index], rows.columns["session"] < 0
            self._scores.append(
                np.round(WORDS_WEIGHT * words[index] / top + MEANING_WEIGHT * cosine, DECIMALS)
            )
            relevant = coverage[index] >= COVERAGE_FLOOR if query.vector is not None else coverage[index] > 0
            relevant |= cosine >= np.where(is_fact, FACT_FLOOR, PAGE_FLOOR)
            if session is not None:
                relevant &= rows.columns["session"] == rows.sessions.get(session, -2)
            if tiers is not None:  # a fact of another tier can still lead to one of these
                relevant &= is_fact | np.isin(rows.columns["tier"], [ORDER[tier] for tier in tiers])
            self._relevant.append(np.flatnonzero(relevant & live[index]))

    def best(self) -> Iterator[Match]:
        """Each relevant entry once, by score, then in the order of writing."""
        return self._walk(self._relevant)

    def favoured(self) -> Iterator[Match]:
        """As `best`, but only facts that are, or may lead to, canon or a correction."""
        if not self._favoured:
            return iter(())
        slots = np.fromiter(self._favoured, np.int64)
        pairs = zip(self._tables, self._relevant, strict=True)
        return self._walk([found[np.isin(rows.columns["slot"][found], slots)] for rows, found in pairs])

    def similarity(self, fact: Entry) -> float | None:
        """The cosine of a fact that is served because something else matched."""
        for index, rows in enumerate(self._tables):
            if 0 <= fact.row < rows.count and rows.owners[fact.row] is fact:
                return self._match(index, fact.row).similarity
        return None

    def _match(self, index: int, row: int) -> Match:
        rows = self._tables[index]
        embedded = self._query.vector is not None and rows.vectors is not None
        return Match(
            rows.owners[row],
            round(float(self._scores[index][row]), DECIMALS),
            round(min(max(float(self._cosines[index][row]), -1.0), 1.0), DECIMALS) if embedded else None,
            (int(rows.columns["start"][row]), int(rows.columns["end"][row])),
        )

    def _walk(self, chosen: list[NDArray[np.intp]]) -> Iterator[Match]:
        if not chosen:
            return
        table = np.repeat(np.arange(len(chosen)), [len(found) for found in chosen])
        row = np.concatenate(chosen)
        score = np.concatenate([scores[found] for scores, found in zip(self._scores, chosen, strict=True)])
        n = np.concatenate(
            [rows.columns["n"][found] for rows, found in zip(self._tables, chosen, strict=True)]
        )
        bar = np.partition(score, -_FIRST_BATCH)[-_FIRST_BATCH] if len(score) > _FIRST_BATCH else -np.inf
        seen = set()
        for above in (True, False):  # most searches end within the first batch, so the rest is sorted late
            part = np.flatnonzero((score >= bar) == above)
            for at in part[np.lexsort((row[part], n[part], -score[part]))].tolist():
                if (number := int(n[at])) not in seen:
                    seen.add(number)
                    yield self._match(int(table[at]), int(row[at]))


def _cosines(rows: Rows, query: Query) -> NDArray[np.float32]:
    if query.vector is None or rows.vectors is None:
        return np.zeros(rows.count, np.float32)
    if rows.vectors.shape[1] != len(query.vector):
        raise StoreError(
            f"the store holds vectors of {rows.vectors.shape[1]} numbers, but the embedder gives "
            f"{len(query.vector)}; run `troth reindex`"
        )
    return (rows.vectors @ query.vector) / np.float32(SCALE * SCALE)


def _bm25(
    tables: Sequence[Rows], live: Sequence[NDArray[np.bool_]], terms: Sequence[int]
) -> tuple[list[NDArray[np.float32]], list[NDArray[np.float32]]]:
    """Each row's BM25 score, and the share of the query's weight that it holds."""
    scores = [np.zeros(rows.count, np.float32) for rows in tables]
    coverage = [np.zeros(rows.count, np.float32) for rows in tables]
    total = sum(int(np.count_nonzero(mask)) for mask in live)
    length = sum(
        float(t.columns["words"][m].sum(dtype=np.float64)) for t, m in zip(tables, live, strict=True)
    )
    if not length:
        return scores, coverage
    asked = 0.0
    for term in terms:
        found = []
        for rows, mask in zip(tables, live, strict=True):
            held, counts = rows.postings.find(term)
            found.append((held[mask[held]], counts[mask[held]]))
        holders = sum(len(held) for held, _ in found)
        weight = math.log(1 + (total - max(holders, 1) + 0.5) / (max(holders, 1) + 0.5))
        asked += weight
        for index, (held, counts) in enumerate(found):
            damping = K1 * (1 - B + B * total / length * tables[index].columns["words"][held])
            scores[index][held] += weight * counts * (K1 + 1) / (counts + damping)
            coverage[index][held] += weight
    return scores, [share / np.float32(asked or 1) for share in coverage]
