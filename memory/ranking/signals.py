"""The evidence for each row: the signals that order the rows, and the floors that admit them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import weights as w
from .marks import TIME
from .periods import nearness
from .pool import Pool
from .query import Query
from .table import Kind
from .wording import Wording

_MEANING_IN_SESSION = 1.5  # the cosine's weight against the words', in finding a session's best match
_FROM_SECOND_PREVIOUS = 0.6
_INSIDE = 0.999
_MOST_NAMES = 8
_ASKING = (w.TO_NEXT + w.TO_ANSWER) / 2  # only a short question lends the next turn more


class Evidence:
    """Each step is element by element, a maximum or a sum in a fixed order: row order changes nothing."""

    def __init__(self, pool: Pool, query: Query, as_of: float) -> None:
        self._pool, self._query = pool, query
        self.cosines = pool.cosines(query.vector)  # first, as it empties the CPU's cache
        named = ((word, pool.said_by(word)) for word in pool.names(query.words)[:_MOST_NAMES])
        self._speakers = {word: said for word, said in named if said is not None}
        self.wording = Wording(pool, query, self._speakers.keys())
        self.exact = self.wording.exact()
        self.identified = self.wording.identified()
        self.uncommon = self.wording.rare(uncommon=True)
        self._dated = nearness(query.periods, pool["at"], as_of) if query.periods else None

    def signals(self) -> dict[str, NDArray[Any]]:
        """The signals of `WEIGHTS` that this query gives rise to, beyond those in the pool's `prior`."""
        pool, query, cosines = self._pool, self._query, self.cosines
        words = self.wording.in_context()
        match = words + _MEANING_IN_SESSION * cosines
        best = np.zeros(pool.size, np.float32)
        np.maximum.at(best, pool.first, match)
        meaning = cosines / max(cosines[cosines.argmax()], np.float32(w.GOOD_COSINE))
        signals: dict[str, NDArray[Any]] = {"words": words, "meaning": meaning, "session": best[pool.first]}
        if (phrases := self.wording.phrases()) is not None:
            signals["phrase"] = phrases
        if query.vector is not None and pool.pages:
            above = cosines - w.CHANCE_COSINE
            above *= above > 0
            passed = (above * pool["lends"])[pool.before] * _FROM_SECOND_PREVIOUS
            passed += above * pool["lends_next"]
            signals["reply"] = passed[pool.before]
        if query.to_assistant:
            signals["source"] = pool["kind"] == Kind.ASSISTANT.value
        for name, said in self._speakers.items():  # the first that is named is the question's subject
            about = self.wording.naming(name)
            said[about[pool["speaker"][about] == 0]] = True  # a fact or a tool has no speaker to compare
            signals["speaker"] = said
            break
        if self._dated is not None:
            signals["date"] = self._dated
        if query.asks_when:
            signals["when"] = pool["marks"] & TIME != 0
        return signals

    def scores(self) -> NDArray[np.float32]:
        scores = self._pool.prior.copy()
        for name, values in self.signals().items():
            scores += values * np.float32(w.WEIGHTS[name])
        return self.with_rules(scores)

    def with_rules(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        scores[self.exact] += w.EXACT
        if self.identified is not None:
            scores += self.identified * w.IDENTIFIER
        return scores

    def relevant(self) -> NDArray[np.bool_]:
        """The rows that may be served. A neighbour's match is not enough, unless the row answers it."""
        pool, coverage, sure = self._pool, self.wording.coverage, self._certain()
        if self._query.vector is None:
            return sure
        evidence = self.cosines + w.COVERAGE * coverage
        if pool.pages:
            most_words, topic, related = _floors(min(max(pool.pages, w.SMALL_WALL), w.LARGE_WALL))
            topic = w.TOPIC_FLOORS[0] if self._speakers else topic
            on_topic = ((sure | (coverage >= most_words) | (evidence >= topic)) & pool.is_page).nonzero()[0]
            if len(on_topic):
                sure |= (evidence >= related) & pool.is_page
                sure[on_topic] = True
                sure[pool.after[on_topic[pool["lends_next"][on_topic] > _ASKING]]] = True
                sure[pool.blanks] = False
        if len(pool.facts):
            sure |= pool.is_fact & ((evidence >= w.FACT_FLOOR) | (coverage >= w.FACT_WORDS))
        return sure

    def _certain(self) -> NDArray[np.bool_]:
        """The rows that are relevant whatever their cosine."""
        pool, wording = self._pool, self.wording
        sure = np.zeros(pool.size, np.bool_) if self.identified is None else self.identified > 0
        sure[self.uncommon] = True
        if len(alone := wording.rare(uncommon=False)):
            alone = alone[(pool["words"][alone] > w.SHORT_WORDS) & (wording.coverage[alone] >= w.LONE_WORD)]
            sure[alone] = True
        if self._dated is not None and self._query.only_periods:
            sure |= (self._dated > _INSIDE) & pool.live
        if self._query.vector is None:
            sure[wording.touched()] = True
        elif pool.lacks_vectors:
            touched = wording.touched()
            sure[touched[~pool["embedded"][touched]]] = True
        return sure


def _floors(pages: int) -> list[float]:
    crowd = math.log(pages / w.SMALL_WALL, w.LARGE_WALL / w.SMALL_WALL)
    return [
        max(small + crowd * (large - small), 0.01)
        for small, large in (w.MOST_WORDS, w.TOPIC_FLOORS, w.RELATED_FLOORS)
    ]
