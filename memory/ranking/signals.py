"""The evidence for each row: the signals that order the rows, and the floors that admit them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import weights as w
from .periods import nearness
from .pool import Pool
from .query import Query
from .table import Kind
from .wording import Wording

_MEANING_IN_SESSION = 1.5  # the cosine's weight against the words', in finding a session's best match
_FROM_SECOND_PREVIOUS = 0.6
_INSIDE = 0.999


class Evidence:
    """Every step is element by element, a maximum, or a sum in a fixed order, so row order changes nothing."""

    def __init__(self, pool: Pool, query: Query) -> None:
        self._pool, self._query = pool, query
        known = [word for word in query.words if any(word in rows.speakers for rows in pool.tables)]
        self._speakers = {word: said for word in known if (said := pool.said_by(word)) is not None}
        self.wording = Wording(pool, query, self._speakers.keys())
        self.cosines = pool.cosines(query.vector)
        self.is_fact: NDArray[np.bool_] = pool["kind"] == Kind.FACT.value
        self.exact = self.wording.exact()
        self.identified = self.wording.identified()
        self.uncommon = self.wording.rare(uncommon=True)
        self._dated = nearness(query.periods, pool["at"], pool.as_of) if query.periods else None

    def signals(self) -> dict[str, NDArray[Any]]:
        """The signals of `WEIGHTS` that this query gives rise to, but for the rows' own traits."""
        pool, query, cosines = self._pool, self._query, self.cosines
        words = self.wording.in_context()
        best = np.zeros(pool.size, np.float32)
        np.maximum.at(best, pool.first, words + _MEANING_IN_SESSION * cosines)
        signals = {"words": words, "session": best.take(pool.first), "opening": pool.opens}
        if query.vector is not None:
            above = np.maximum(cosines, w.CHANCE_COSINE) - w.CHANCE_COSINE
            passed = (above * pool["lends"]).take(pool.before) * _FROM_SECOND_PREVIOUS
            passed += above * pool["lends_next"]
            signals |= {"meaning": cosines, "reply": passed.take(pool.before)}
        signals["source"] = pool.live if query.to_assistant else pool["kind"] != Kind.ASSISTANT.value
        for name, said in self._speakers.items():  # the first that is named is the question's subject
            about = self.wording.naming(name)
            said[about[pool["speaker"][about] == 0]] = True  # a fact or a tool has no speaker to compare
            signals["speaker"] = said
            break
        if self._dated is not None:
            signals["date"] = self._dated
        if query.wants:
            signals["answer"] = pool["marks"] & query.wants[0] != 0
        return signals

    def scores(self) -> NDArray[np.float32]:
        scores: NDArray[np.float32] = self._pool["prior"].copy()
        for name, values in self.signals().items():
            scores += values * np.float32(w.WEIGHTS[name])
        return self.with_rules(scores)

    def with_rules(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        scores[self.exact] += w.EXACT
        if self.identified is not None:
            scores += self.identified * w.IDENTIFIER
        return scores

    def relevant(self) -> NDArray[np.bool_]:
        """The rows that may be served. Each needs evidence of its own: a neighbour's is not enough."""
        pool, coverage, is_fact = self._pool, self.wording.coverage, self.is_fact
        sure = coverage >= w.MOST_WORDS
        sure[self.uncommon] = True
        if self.identified is not None:
            sure |= self.identified > 0
        if self._dated is not None and self._query.only_periods:
            sure |= (self._dated > _INSIDE) & pool.live
        if self._query.vector is None:
            sure[self.wording.touched()] = True
            return sure
        if (pool.live > pool["embedded"]).any():
            touched = self.wording.touched()
            sure[touched[~pool["embedded"][touched]]] = True
        evidence = self.cosines + w.COVERAGE * coverage
        is_page = pool.live & ~is_fact
        crowd = math.log10(max(np.count_nonzero(is_page) / w.SMALL_WALL, 1))
        on_topic = ((sure | (evidence >= w.PAGE_FLOOR + w.CROWD * crowd)) & is_page).any()
        if on_topic:
            sure |= evidence >= max(w.PAGE_FLOOR - 0.1 * crowd, w.RELATED_FLOOR)
        sure |= is_fact & (evidence >= w.FACT_FLOOR)
        return sure
