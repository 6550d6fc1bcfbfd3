"""One wall's passages as columns, a row for each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..entry import Entry
from ..errors import StoreError
from ..tiers import ORDER, Tier
from .features import PASSAGE, Features, vector_count
from .postings import Postings

_COLUMNS: dict[str, type] = {
    "alive": np.bool_,  # false once forgotten, sealed or revoked: such a row affects no score
    "n": np.int64,
    "at": np.float64,
    "tier": np.int8,
    "session": np.int32,  # -1 for a fact
    "slot": np.int64,  # a fact's slot, hashed; only compared, so the hash seed does not matter
    "start": np.uint32,
    "end": np.uint32,
    "words": np.float32,
}
_GROWTH = 1.5
_NO_PASSAGES = bytes(PASSAGE.itemsize)  # a sealed entry has one dead row


@dataclass(frozen=True)
class Rows:
    """The table at one moment. Later rows do not show in it, so a search needs no lock."""

    count: int = 0
    owners: Sequence[Entry] = ()
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)
    vectors: NDArray[np.float32] | None = None
    postings: Postings = field(default_factory=Postings)
    sessions: dict[str, int] = field(default_factory=dict)
    favoured: frozenset[int] = frozenset()  # the slots that hold canon or a correction
    latest: float = -np.inf  # the greatest `at`


class Table:
    """One thread at a time appends, drops and publishes."""

    def __init__(self) -> None:
        self.rows = Rows()
        self._owners: list[Entry] = []
        self._columns: dict[str, NDArray[Any]] = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self._vectors: NDArray[np.float32] | None = None
        self._sessions: dict[str, int] = {}
        self._new_postings: list[tuple[NDArray[np.uint64], NDArray[np.int32]]] = []
        self._new_favoured: set[int] = set()

    @property
    def nbytes(self) -> int:
        width = sum(column.itemsize for column in self._columns.values())
        width += 0 if self._vectors is None else 4 * self._vectors.shape[1]
        return len(self._owners) * width + self.rows.postings.nbytes

    def reserve(self, count: int) -> None:
        """Make room for `count` rows in all. Room that is never written takes no memory."""
        used, room = len(self._owners), len(self._columns["n"])
        if count > room:
            room = int(count * _GROWTH) + 8
            self._columns = {name: _moved(column, used, room) for name, column in self._columns.items()}
            if self._vectors is not None:
                self._vectors = _moved(self._vectors, used, room)

    def append(self, entries: Sequence[Entry], features: Sequence[Features | None]) -> None:
        packed = [f.passages if f else _NO_PASSAGES for f in features]
        passages = np.frombuffer(b"".join(packed), PASSAGE)
        counts = [len(p) // PASSAGE.itemsize for p in packed]
        first = len(self._owners)
        self.reserve(first + len(passages))
        for entry, count in zip(entries, counts, strict=True):
            entry.row = len(self._owners)
            self._owners += [entry] * count
            if not entry.is_page and (entry.tier is Tier.CANON or entry.corrected):
                self._new_favoured.add(hash(entry.slot))
        numbers = self._sessions
        by_entry: dict[str, list[Any]] = {
            "alive": [f is not None for f in features],
            "n": [e.n for e in entries],
            "at": [e.at for e in entries],
            "tier": [ORDER[e.tier] for e in entries],
            "session": [
                -1 if e.session is None else numbers.setdefault(e.session, len(numbers)) for e in entries
            ],
            "slot": [0 if e.is_page else hash(e.slot) for e in entries],
        }
        new = slice(first, len(self._owners))
        for name, values in by_entry.items():
            self._columns[name][new] = values if len(values) == len(passages) else np.repeat(values, counts)
        for name in ("start", "end", "words"):
            self._columns[name][new] = passages[name]
        terms = np.frombuffer(b"".join(f.terms for f in features if f), "<u8")
        self._new_postings.append(
            (terms, np.repeat(np.arange(new.start, new.stop, dtype=np.int32), passages["terms"]))
        )
        self._store_vectors([(e.row, f) for e, f in zip(entries, features, strict=True) if f and f.vectors])

    def _store_vectors(self, embedded: list[tuple[int, Features]]) -> None:
        if not embedded:
            return
        rows = [row for first, f in embedded for row in range(first, first + vector_count(f.passages))]
        values = np.frombuffer(b"".join(f.vectors or b"" for _, f in embedded), "<i2")
        if self._vectors is None:
            self._vectors = np.zeros((len(self._columns["n"]), len(values) // len(rows)), np.float32)
        if len(values) != len(rows) * self._vectors.shape[1]:
            raise StoreError("the stored vectors have different lengths; run `troth reindex`")
        self._vectors[rows] = values.reshape(len(rows), -1)

    def drop(self, entry: Entry) -> None:
        """Take an entry out of ranking."""
        row = entry.row
        while row < len(self._owners) and self._owners[row] is entry:
            self._columns["alive"][row] = False
            if self._vectors is not None:
                self._vectors[row] = 0
            row += 1

    def publish(self) -> None:
        """Let searches see what was appended."""
        old, count = self.rows, len(self._owners)
        postings = old.postings
        if self._new_postings:
            terms, rows = (np.concatenate(part) for part in zip(*self._new_postings, strict=True))
            self._new_postings = []
            postings = postings.extended(terms, rows)
        favoured = old.favoured | self._new_favoured if self._new_favoured - old.favoured else old.favoured
        self._new_favoured = set()
        self.rows = Rows(
            count,
            self._owners,
            {name: column[:count] for name, column in self._columns.items()},
            None if self._vectors is None else self._vectors[:count],
            postings,
            self._sessions,
            favoured,
            float(self._columns["at"][old.count : count].max(initial=old.latest)),
        )


def _moved(array: NDArray[Any], used: int, room: int) -> NDArray[Any]:
    larger = np.zeros((room, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger
