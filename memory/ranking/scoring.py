"""Lists the relevant memories of a reader's walls, from the best down."""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..entry import Entry
from ..tiers import ORDER, Tier
from . import weights as w
from .pool import Pool
from .query import Query
from .signals import Evidence
from .table import Kind, Rows

__all__ = ["DECIMALS", "Lane", "Match", "Query", "Ranking"]

DECIMALS = 4
_STEPS = 10**DECIMALS
_FIRST_BATCH = 24
_BATCH_GROWTH = 16


class Match(NamedTuple):
    entry: Entry
    score: float
    similarity: float | None
    span: tuple[int, int]  # the bytes of its best passage


class Lane(NamedTuple):
    """Memories of a kind that chat turns must not crowd out."""

    places: Sequence[int]  # its first is served by the first of these places, and so on
    matches: Iterator[Match]


class Ranking:
    def __init__(
        self,
        tables: Sequence[Rows],
        query: Query,
        as_of: float,
        session: str | None = None,
        tiers: Set[Tier] | None = None,
    ) -> None:
        self._pool = pool = Pool(tables, as_of, session)
        self._embedded = query.vector is not None
        self._evidence = evidence = Evidence(pool, query)
        self._relevant = evidence.relevant()
        if tiers is not None:  # a fact of another tier can still lead to one of these
            self._relevant &= evidence.is_fact | np.isin(pool["tier"], [ORDER[tier] for tier in tiers])
        self._rows = self._relevant.nonzero()[0]
        scores = evidence.scores() if len(self._rows) else evidence.cosines
        self._scores = np.rint(scores * np.float32(_STEPS / w.SCORE_UNIT))

    def best(self) -> Iterator[Match]:
        """Each relevant entry once, by score, then in the order of writing."""
        return self._walk(self._rows)

    def favoured(self) -> Iterator[Match]:
        """As `best`, but only facts that are, or may lead to, canon or a correction."""
        if any(len(rows.favoured) for rows in self._pool.tables):
            facts = self._facts()
            slots = np.concatenate([rows.favoured for rows in self._pool.tables])
            yield from self._walk(facts[np.isin(self._pool["slot"][facts], slots)])

    def lanes(self) -> list[Lane]:
        evidence, facts = self._evidence, self._facts()
        lanes = [(w.FACT_PLACES, facts)] if len(facts) < len(self._rows) else []
        lanes.append((w.RARE_PLACES, evidence.uncommon))
        held = evidence.exact if evidence.identified is None else (evidence.identified == 1).nonzero()[0]
        lanes.append((w.TOOL_PLACES, held[self._pool["kind"][held] == Kind.TOOL.value]))
        return [Lane(places, self._walk(rows[self._relevant[rows]])) for places, rows in lanes if len(rows)]

    def similarity(self, fact: Entry) -> float | None:
        """The cosine of a fact that is served because something else matched."""
        row = self._pool.row_of(fact)
        return None if row is None else self._match(row).similarity

    def _facts(self) -> NDArray[np.intp]:
        return (self._relevant & self._evidence.is_fact).nonzero()[0]

    def _match(self, row: int) -> Match:
        entry, span, embedded = self._pool.passage(row)
        cosine = min(max(self._evidence.cosines.item(row), -1.0), 1.0)
        similarity = round(cosine, DECIMALS) if embedded and self._embedded else None
        return Match(entry, self._scores.item(row) / _STEPS, similarity, span)

    def _walk(self, rows: NDArray[np.intp]) -> Iterator[Match]:
        seen, size = set(), _FIRST_BATCH
        while len(rows):  # most searches end within the first batch, so the rest is sorted late
            scores = self._scores[rows]
            within = scores >= np.partition(scores, -size)[-size] if len(rows) > size else scores == scores
            batch = rows[within]
            for row in batch[np.lexsort((batch, self._pool["n"][batch], -scores[within]))].tolist():
                match = self._match(row)
                if match.entry not in seen:
                    seen.add(match.entry)
                    yield match
            rows, size = rows[~within], size * _BATCH_GROWTH
