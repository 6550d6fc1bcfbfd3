"""Who speaks before and after whom: the live rows of each session, linked in order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_SESSION = -1


class Threads(NamedTuple):
    """Row 0 is never live, and stands for "none". Links pass over a dead row as if it were not there."""

    live: NDArray[np.bool_]
    before: NDArray[np.intp]
    after: NDArray[np.intp]
    first: NDArray[np.intp]  # of the row's session; a fact is its own
    last: NDArray[np.intp]  # by session number

    def extended(self, live: NDArray[np.bool_], sessions: NDArray[np.int32]) -> "Threads":
        """A copy with more rows. Both arguments cover the old rows too."""
        start, end = len(self.live), len(live)
        none = np.zeros(end - start, np.intp)
        before, after = np.concatenate([self.before, none]), np.concatenate([self.after, none])
        first, last = np.concatenate([self.first, np.arange(start, end)]), self.last
        rows = (live[start:] & (sessions[start:] != NO_SESSION)).nonzero()[0] + start
        if len(rows):
            rows = rows[sessions[rows].argsort(kind="stable")]
            numbers = sessions[rows]
            last = np.concatenate([last, np.zeros(max(0, numbers[-1] + 1 - len(last)), np.intp)])
            edges = np.concatenate([[True], numbers[1:] != numbers[:-1], [True]])
            leads, ends = edges[:-1], edges[1:]
            before[rows[1:]] = rows[:-1]
            before[rows[leads]] = joined = last[numbers[leads]]
            after[before[rows]] = rows
            after[0] = 0
            first[rows] = np.where(joined, first[joined], rows[leads])[leads.cumsum() - 1]
            last[numbers[ends]] = rows[ends]
        return Threads(np.concatenate([self.live, live[start:]]), before, after, first, last)


_NO_ROWS = np.zeros(0, np.intp)
NO_THREADS = Threads(np.zeros(0, np.bool_), _NO_ROWS, _NO_ROWS, _NO_ROWS, _NO_ROWS)
