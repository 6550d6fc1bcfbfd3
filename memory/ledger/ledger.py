"""The ledger's public face."""

import math
from collections.abc import Callable, Iterable

from sqlalchemy import ColumnElement, distinct, func, select, true

from ..content import check_name
from ..db.database import Database
from ..db.ledger_schema import events
from ..errors import InputError
from ..limits import check_count
from ..times import Time, to_unix
from ..walls import Actor
from . import rows
from .events import LedgerEvent, LedgerStats, Serve
from .outbox import Outbox

_FIELDS = [events.c[name] for name in LedgerEvent.model_fields]


class Ledger:
    """One event for each memory that was served. Get it from `Memory.ledger`."""

    def __init__(self, db: Database, outbox: Outbox, servable: Callable[[str], list[str]]) -> None:
        self._db = db
        self._servable = servable
        self._outbox = outbox

    @property
    def lost(self) -> int:
        """How many events this process could not write."""
        return self._outbox.lost

    def append(self, events: Iterable[LedgerEvent]) -> None:
        """Queue events. One whose `(retrieval_id, rank)` is stored already adds nothing."""
        given = list(events)
        if not all(isinstance(event, LedgerEvent) for event in given):
            raise InputError("append takes LedgerEvent values")
        for event in reversed(given):
            self._outbox.put(Serve.of(event))

    def flush(self) -> None:
        """Wait, for a bounded time, until this process's events are written."""
        self._outbox.flush()

    def events(self, *, namespace: str | None = None, limit: int = 100) -> list[LedgerEvent]:
        """The newest events first, of one wall or of all."""
        query = select(*_FIELDS).where(_wall(namespace)).order_by(events.c.ts_unix.desc(), events.c.n.desc())
        query = query.limit(min(check_count("limit", limit, most=None), (1 << 31) - 1))
        self.flush()
        with self._db.read() as conn:
            return [LedgerEvent(**row._mapping) for row in conn.execute(query)]

    def stats(self, namespace: str | None = None) -> LedgerStats:
        """Totals over one wall or all."""
        where, c = _wall(namespace), events.c
        self.flush()
        with self._db.snapshot() as conn:
            groups = conn.execute(
                select(c.kind, c.namespace, func.count()).where(where).group_by(c.kind, c.namespace)
            ).all()
            memories, retrievals, oldest, newest = conn.execute(
                select(
                    func.count(distinct(c.memory_id)),
                    func.count(distinct(c.retrieval_id)),
                    func.min(c.ts_unix),
                    func.max(c.ts_unix),
                ).where(where)
            ).one()
        by_kind: dict[str, int] = {}
        by_namespace: dict[str, int] = {}
        for kind, wall, count in sorted(groups):
            by_kind[kind] = by_kind.get(kind, 0) + count
            by_namespace[wall] = by_namespace.get(wall, 0) + count
        return LedgerStats(
            total=sum(by_kind.values()),
            by_kind=by_kind,
            by_namespace=by_namespace,
            distinct_memories=memories,
            distinct_retrievals=retrievals,
            oldest_ts_unix=oldest,
            newest_ts_unix=newest,
        )

    def never_served(self, namespace: str) -> list[str]:
        """The ids of a wall's servable memories that have no event, an operator's reads aside."""
        query = select(events.c.memory_id).where(_wall(namespace), events.c.actor != Actor.OPERATOR.value)
        self.flush()
        with self._db.read() as conn:
            served = set(conn.execute(query.distinct()).scalars())
        return [memory_id for memory_id in self._servable(namespace) if memory_id not in served]

    def prune(self, *, before_unix: Time) -> int:
        """Remove the events older than the cut-off, and say how many."""
        before = math.ceil(to_unix("before_unix", before_unix))
        self.flush()
        return rows.prune(self._db, before)


def _wall(namespace: str | None) -> ColumnElement[bool]:
    return true() if namespace is None else rows.in_wall(check_name("namespace", namespace))
